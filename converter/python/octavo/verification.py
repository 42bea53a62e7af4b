"""Compares a converted model with its source."""

import math
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _inspection
from .conversion import Checkpoint, as_source, is_non_pytorch_file
from .errors import Error, escape_control_characters
from .model import Model, read_model

DEFAULT_MIN_PSNR = 40.0


@dataclass(frozen=True)
class Verification:
    """True in a condition if the model matches its source. The metrics are those of the worst output."""

    passed: bool
    max_error: float
    psnr: float  # in dB, against the value range of the source's output
    first_divergence: str | None = None  # on a mismatch with a PyTorch source, the layer where it starts

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        location = (
            f", first diverging at {escape_control_characters(self.first_divergence)}" if self.first_divergence else ""
        )
        return f"{'match' if self else 'MISMATCH'}: max error {self.max_error:.3g}, PSNR {self.psnr:.1f} dB{location}"


def _as_list(arrays: Any) -> list[Any]:
    return list(arrays) if isinstance(arrays, list | tuple) else [arrays]


def _compute_errors(expected: NDArray[Any], actual: NDArray[Any]) -> tuple[float, float]:
    if expected.shape != actual.shape:
        return math.inf, -math.inf
    expected = expected.astype(np.float64)
    difference = np.abs(actual - expected)
    if not np.isfinite(difference).all():
        return math.inf, -math.inf
    rms = math.sqrt(np.mean(np.square(difference)))
    value_range = float(max(expected.max(), 0) - min(expected.min(), 0)) or 1.0
    return float(difference.max()), 20 * math.log10(value_range / rms) if rms else math.inf


def _compare_outputs(expected: Sequence[Any], actual: Sequence[NDArray[Any]], min_psnr: float) -> Verification:
    if len(expected) != len(actual):
        raise Error(f"the source has {len(expected)} outputs and the converted model has {len(actual)}.")
    errors, psnrs = zip(
        *(_compute_errors(np.asarray(a), b) for a, b in zip(expected, actual, strict=True)), strict=True
    )
    return Verification(min(psnrs) >= min_psnr, max(errors), min(psnrs))


def _is_pytorch(source: Any) -> bool:
    torch, spandrel = map(sys.modules.get, ("torch", "spandrel"))  # whoever holds a model has imported its package
    return (
        isinstance(source, Path)
        or not callable(source)
        or bool(torch and isinstance(source, torch.nn.Module | torch.export.ExportedProgram))
        or bool(spandrel and isinstance(source, spandrel.ModelBase))
    )


def _is_within_rounding_noise(
    expected: Sequence[Any], actual: Sequence[NDArray[Any]], model_bytes: bytes, arrays: Sequence[NDArray[Any]]
) -> bool:
    """Whether each output's error is about as small as the change that rounding its ties the other way causes."""
    perturbed_outputs = Model(_inspection.perturb_scales(model_bytes)).run_all(*arrays)
    margin_db = 20 * math.log10(_inspection.SENSITIVITY_MARGIN)
    return all(
        _compute_errors(np.asarray(expected_output), actual_output)[1]
        >= min(DEFAULT_MIN_PSNR, _compute_errors(perturbed_output, actual_output)[1] - margin_db)
        for expected_output, actual_output, perturbed_output in zip(expected, actual, perturbed_outputs, strict=True)
    )


def _verify_outputs(
    expected: Sequence[Any],
    actual: list[NDArray[Any]],
    model_bytes: bytes,
    arrays: Sequence[Any],
    min_psnr: float | None,
) -> Verification:
    result = _compare_outputs(expected, actual, DEFAULT_MIN_PSNR if min_psnr is None else min_psnr)
    if result or min_psnr is not None or result.max_error == math.inf:
        return result
    return replace(result, passed=_is_within_rounding_noise(expected, actual, model_bytes, arrays))


def verify(
    source: Any,
    converted: str | os.PathLike[str],
    inputs: Any,
    *,
    checkpoint: Checkpoint | None = None,
    ignore: Sequence[str] = (),
    min_psnr: float | None = None,
) -> Verification:
    """Runs `source` and the .octavo file `converted` on `inputs`: an array or tensor, or one for each input.

    `source`, `checkpoint` and `ignore` are as for `convert`, and a PyTorch model is compared layer by layer. For
    another framework, `source` is a function from the input arrays to the output arrays. `min_psnr` is a lower limit
    on the outputs' PSNR in dB.
    """
    source, model_bytes = as_source(source), read_model(converted)
    if is_non_pytorch_file(source):
        raise Error(f"to verify against {source}, pass a function that runs it in its own framework.")
    if not _is_pytorch(source):
        arrays = _as_list(inputs)
        return _verify_outputs(
            _as_list(source(*arrays)), Model(model_bytes).run_all(*arrays), model_bytes, arrays, min_psnr
        )

    from .pytorch.sources import convert_to_inputs, find_inputs, open_source  # noqa: I001 (first, as it checks for torch)
    from .pytorch.divergence import LayerComparison, export_if_equivalent
    from .pytorch.inference import run_module

    tensors = convert_to_inputs(inputs)
    arrays = [tensor.numpy() for tensor in tensors]
    outputs = Model(model_bytes).run_all(*arrays)
    with open_source(source, checkpoint, ignore) as opened_source:
        expected = run_module(opened_source.module, find_inputs(opened_source, tensors, None))
        result = _compare_outputs(expected, outputs, -math.inf if min_psnr is None else min_psnr)
        if result.max_error == math.inf:
            return replace(result, passed=False)
        program = export_if_equivalent(opened_source.module, tensors)
        comparison = program and LayerComparison(program, model_bytes, arrays, outputs)
        if not comparison or not comparison.has_same_quantizers:
            return _verify_outputs(expected, outputs, model_bytes, arrays, min_psnr)
        divergence = comparison.find_first_divergence()
        return replace(result, passed=result.passed and divergence is None, first_divergence=divergence)
