"""Translates an opened source to Q/DQ ONNX, for every input size where possible and otherwise for the example's."""

from dataclasses import dataclass
from typing import Any

import onnx

from .sources import Source, find_inputs, open_source  # isort: skip
from ..errors import Error
from .capture import ExportError
from .guard_analysis import BatchDependenceError, export_checked_program, find_coverage
from .inference import has_only_observers
from .model_probe import ModelProbe
from .program_translation import ProgramTranslator

__all__ = ["Translation", "open_source", "translate_source"]

_FLOAT_MODEL_ADVICE = """\
The PyTorch model is still float. Quantize it, as in octavo.convert(model, path, calibrate="photos/") or calibrate=True,
or train what octavo.prepare_qat returns. PyTorch's own convert() changes nothing unless its prepare_qat() ran first."""
_OBSERVERS_ONLY_ADVICE = """\
The PyTorch model holds observers but no fake quantizers, so it still computes in float. After calibrating, call
convert, convert_fx or convert_pt2e, and pass the result."""


@dataclass
class Translation:
    model: onnx.ModelProto
    advice_if_float: str  # for the converter's error on a model without quantizers
    warning: str


def _translate_free_size(probe: ModelProbe) -> tuple[onnx.ModelProto | None, str]:
    """Returns no model if it would serve one size only, and the reason if it does not serve every size."""
    try:
        coverage = find_coverage(probe)
    except ExportError as error:
        return None, str(error)
    translator = ProgramTranslator(coverage.program)
    if translator.specialization_reason or not coverage.has_other_sizes:
        return None, translator.specialization_reason or coverage.restriction or "the model runs at no other size"
    return translator.build_model(coverage.conditions), coverage.restriction


def translate_source(source: Source, example: Any = None, size: tuple[int, int] | None = None) -> Translation:
    """`size` is the height and width at which to run the model if there is no `example`."""
    probe = ModelProbe(source.module, find_inputs(source, example, size))
    # As for an ONNX file, the converter frees the size of a static export where its graph allows that.
    model, reason = _translate_free_size(probe) if probe.has_images and not source.is_static else (None, "")
    metadata, warning = dict(source.metadata), ""
    if model is None:
        translator = ProgramTranslator(export_checked_program(probe, is_size_free=False))
        if translator.specialization_reason:
            raise BatchDependenceError(translator.specialization_reason)
        model = translator.build_model()
        metadata |= {"octavo.fixed_size": reason} if reason else {}
    if reason:
        if example is None and size is None and not source.exported_inputs:
            raise Error(
                f"{reason}, so one graph cannot serve every size. Name the size to convert for, with --size WxH or "
                "octavo.convert(model, path, example=x), or compute the same way for all sizes."
            )
        scope = "" if "octavo.fixed_size" in metadata else " and for those that take the same branch"
        warning = f"{reason}, so the result is only for the example's size{scope}."
    onnx.helper.set_model_props(model, metadata)
    advice = _OBSERVERS_ONLY_ADVICE if has_only_observers(source.module) else _FLOAT_MODEL_ADVICE
    return Translation(model, advice, warning)
