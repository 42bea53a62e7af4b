"""Initializes, quantizes and exports a PyTorch network with random weights."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.ao import quantization
from torch.ao.quantization import quantize_fx


def normalize_output_rms(layer: Any, _: object, output: Tensor) -> Tensor:
    gain = output.square().mean().rsqrt()
    for parameter in layer.parameters():
        parameter *= gain
    return output * gain


def create_initialized_model(build_model: Callable[[], nn.Module], image: Any) -> nn.Module:
    """Scales each layer to an output RMS of 1, since vanishing activations would hide an incorrect layer."""
    torch.manual_seed(0)
    # The wrapper keeps optional arguments of forward() from becoming inputs.
    model = nn.Sequential(build_model()).eval()
    layers = [layer for layer in model.modules() if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d | nn.Linear)]
    hooks = [layer.register_forward_hook(normalize_output_rms) for layer in layers if layer.weight.requires_grad]
    with torch.no_grad():
        for parameter in model.parameters():
            # Zero gains would disable entire branches, and uniform gains would be constant-folded.
            if parameter.requires_grad and parameter.min() == parameter.max():
                parameter.add_(0.2 * torch.randn_like(parameter))
        model(torch.tensor(image))
    for hook in hooks:
        hook.remove()
    return model


def quantize_model(model: nn.Module, calibration_images: list[Any]) -> nn.Module:
    """Applies PyTorch's post-training quantization, with its default settings for this processor."""
    engine = "x86" if "x86" in torch.backends.quantized.supported_engines else "qnnpack"
    torch.backends.quantized.engine = engine
    qconfig_mapping = quantization.get_default_qconfig_mapping(engine)
    prepared_model = quantize_fx.prepare_fx(
        copy.deepcopy(model), qconfig_mapping, (torch.tensor(calibration_images[0]),)
    )
    with torch.no_grad():
        for image in calibration_images:
            prepared_model(torch.tensor(image))
    quantized_model: nn.Module = quantize_fx.convert_fx(prepared_model)
    return quantized_model


@torch.no_grad()
def write_onnx(model: nn.Module, image: Any, path: str, has_dynamic_size: bool) -> None:
    dynamic_axes = {"image": {2: "h", 3: "w"}} if has_dynamic_size else None
    example_inputs = (torch.tensor(image),)
    torch.onnx.export(
        model, example_inputs, path, opset_version=17, dynamo=False, input_names=["image"], dynamic_axes=dynamic_axes
    )


def write_traced(model: nn.Module, image: Any, path: str) -> None:
    trace: Any = torch.jit.trace
    with torch.no_grad():
        trace(model, torch.tensor(image), check_trace=False).save(path)
