"""Quantization-aware training that starts from the calibrator's result and quantizes exactly where Octavo does."""

import copy
import json
import tempfile
import warnings
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from .conversion import convert, parse_size_option
from .errors import Error
from .model import Model
from .pytorch.inference import run_module
from .pytorch.sources import find_inputs, open_source
from .qat_attention import add_attention_quantizers, calibrate_attention
from .qat_fused import detach_fused_layers
from .qat_layers import QuantizedLayer, make_trainable

Module = TypeVar("Module", bound=nn.Module)

_MAX_ERROR_RATIO = 2  # of the prepared copy's RMS error to the calibrated model's; ties alone make them differ


def prepare_qat(model: Module, pictures: Any, *, example: Any = None, options: Sequence[str] = ()) -> Module:
    """Returns a trainable copy of `model` whose convolutions and linear layers quantize inputs and weights to int8.

    Attention layers quantize their queries, keys and values.

    `pictures`, `example` and `options` are as `calibrate`, `example` and `options` of `convert`; a model that works on
    0..255 needs `options=["--range", "255"]`. With `pictures=None` nothing is calibrated: the copy computes in float
    until the state dict of a prepared model is loaded into it.
    """
    if not isinstance(model, nn.Module) or isinstance(model, torch.jit.ScriptModule):
        raise Error(f"prepare_qat needs a torch.nn.Module written in Python, not {type(model).__name__}.")
    if any(isinstance(module, QuantizedLayer) for module in model.modules()):
        raise Error("the model is prepared already. Pass the float model.")
    prepared_model = _copy_model(model)
    inputs = None
    try:
        with open_source(prepared_model) as source:
            inputs = find_inputs(source, example, parse_size_option(options))
    except Error:
        if pictures is not None:
            raise
    for module in detach_fused_layers(prepared_model, inputs) if inputs else list(prepared_model.modules()):
        make_trainable(module)
    if inputs:
        add_attention_quantizers(prepared_model, inputs)
    if pictures is not None and inputs:
        _load_calibration(prepared_model, pictures, inputs, options)
        calibrate_attention(prepared_model, inputs)
    return prepared_model


def _copy_model(model: Module) -> Module:
    # Weight normalization keeps a computed tensor, which deepcopy rejects.
    tensors = (item for module in model.modules() for item in vars(module).values() if isinstance(item, torch.Tensor))
    return copy.deepcopy(model, {id(tensor): tensor.detach().clone() for tensor in tensors if not tensor.is_leaf})


def _run_on_cpu(model: nn.Module, inputs: Sequence[torch.Tensor]) -> NDArray[Any]:
    with open_source(model) as source:
        return np.concatenate([output.flatten().numpy() for output in run_module(source.module, inputs)])


def _load_calibration(model: nn.Module, images: Any, inputs: Sequence[torch.Tensor], options: Sequence[str]) -> None:
    """The model still computes in float, and its layers have the names that it will be trained under."""
    with tempfile.TemporaryDirectory() as directory:
        calibration_path, model_path = Path(directory, "layers.json"), Path(directory, "model.octavo")
        # Training may recover a PSNR for which the converter would reject the calibrated model.
        psnr_options = [] if any(option.startswith("--min-psnr") for option in options) else ["--min-psnr", "0"]
        options = [*options, *psnr_options, "--save-calibration", str(calibration_path)]
        convert(model, model_path, example=inputs, calibrate=images, options=options)
        layers = json.loads(calibration_path.read_text())
        calibrated_output = np.concatenate(
            [y.flatten() for y in Model(model_path).run_all(*(x.numpy() for x in inputs))]
        )
    expected = _run_on_cpu(model, inputs)
    is_exact = _load_layers(model, layers)
    calibrated_error, copy_error = (
        np.sqrt(np.mean(np.square(y - expected))) for y in (calibrated_output, _run_on_cpu(model, inputs))
    )
    if copy_error > _MAX_ERROR_RATIO * calibrated_error + 1e-5 * np.abs(expected).max():
        message = (
            f"the prepared copy has an RMS error of {copy_error:.3g} against the float model, where the calibrated "
            f"model has {calibrated_error:.3g}."
        )
        if is_exact:
            raise Error(f"{message} If forward() changes its weights, compute them once before calling prepare_qat.")
        warnings.warn(f"{message} Only a Conv2d that is called once starts from the fitted weights.", stacklevel=3)


def _load_layers(model: nn.Module, layers: list[dict[str, Any]]) -> bool:
    """Returns whether each quantized layer has exactly the calibrated weights."""
    calls = defaultdict(list)
    for layer in layers:
        calls[layer["name"].rpartition("/")[0]].append(layer)
    modules = {name: module for name, module in model.named_modules() if isinstance(module, QuantizedLayer)}
    if float_layers := [repr(name) for name in calls if name not in modules]:
        warnings.warn(
            f"{', '.join(float_layers)} convolve in a forward() of their own, so they train in float. Use nn.Conv2d "
            "there, or pass calibrate= to octavo.convert, which quantizes what is still float.",
            stacklevel=4,
        )
    results = [modules[name].load_calibration(layer_calls) for name, layer_calls in calls.items() if name in modules]
    return all(results)
