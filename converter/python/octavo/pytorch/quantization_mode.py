"""Runs every form of PyTorch quantization as float operators and one fake quantizer.

torch.export takes no quantized tensors, so they are simulated: a float tensor carries its scale and zero point as an
attribute, and each operator on it is dequantize, float operator, quantize. That also keeps PyTorch's quantized kernels
out of verification: its PReLU is wrong on every engine, its transposed convolution on x86, and fbgemm saturates.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from .operators import get_operator_name, is_in_place, list_leaves, map_leaves, map_tensors
from .quantization_params import QuantizationParams, fake_quantize, make_unobserved_error

_QUANTIZATION = "octavo_quantization"  # attribute of a simulated quantized tensor: (scale, zero point, dtype)
_DEQUANTIZED = "octavo_dequantized"  # attribute of PT2E's integers: (scale, zero point, the real values)
_DTYPES = {12: torch.qint8, 13: torch.quint8, 14: torch.qint32}  # TorchScript passes a dtype as a number
_VIEW_OPERATORS = {"__getitem__", "slice", "select", "narrow", "chunk", "split", "view", "reshape", "flatten"}
_VIEW_OPERATORS |= {"permute", "transpose", "squeeze", "unsqueeze", "contiguous", "detach", "data", "dropout"}
# PyTorch chooses a new scale for the results of these. Other operators keep that of their input.
_RESCALING_OPERATORS = {"sigmoid", "tanh", "hardsigmoid", "quantized::add_scalar", "quantized::mul_scalar"}


def _convolve(x: torch.Tensor, packed_params: Any) -> torch.Tensor:
    weight, bias = torch.ops.quantized.conv2d_unpack(packed_params)
    names = ("stride", "padding", "dilation", "transpose", "output_padding", "groups")
    options = [getattr(torch.ops.quantized, f"conv2d_{name}")(packed_params) for name in names]
    options[3] = bool(options[3])  # transpose is an integer there
    return torch.convolution(x, weight.dequantize(), bias, *options)


def _apply_linear(x: torch.Tensor, packed_params: Any) -> torch.Tensor:
    weight, bias = torch.ops.quantized.linear_unpack(packed_params)
    return functional.linear(x, weight.dequantize(), bias)


# The operators in the namespace "quantized" that take their result's scale and zero point, without those two.
_DEFINITIONS: dict[str, Callable[..., torch.Tensor]] = {
    "conv2d": lambda x, packed_params, *_: _convolve(x, packed_params),
    "conv_transpose2d": _convolve,
    "conv2d_add": lambda x, other, packed_params: _convolve(x, packed_params) + other,
    "linear": _apply_linear,
    "batch_norm": lambda x, gamma, beta, mean, var, eps: functional.batch_norm(x, mean, var, gamma, beta, eps=eps),
    "instance_norm": lambda x, gamma, beta, eps: functional.instance_norm(x, weight=gamma, bias=beta, eps=eps),
    "layer_norm": lambda x, shape, weight, bias, eps: functional.layer_norm(x, shape, weight, bias, eps),
    "leaky_relu": lambda x, negative_slope, inplace: functional.leaky_relu(x, negative_slope),
    "elu": torch.ops.aten.elu,
    **{name: getattr(functional, name) for name in ("group_norm", "prelu", "hardswish", "celu")},
    **{name: getattr(torch, name) for name in ("add", "mul", "cat", "sigmoid", "softmax", "matmul")},
}
_DEFINITIONS["batch_norm2d"] = _DEFINITIONS["batch_norm"]
# Those that do not take them.
_FLOAT_FORMS: dict[str, Callable[..., torch.Tensor]] = {
    "quantized::max_pool2d": torch.max_pool2d,
    "quantized::clamp": torch.clamp,
    "quantized::threshold": torch.threshold,
    "quantized::relu6": functional.relu6,
    "quantized::mul_scalar": torch.mul,
}


def _find_quantization(arguments: Any) -> Any:
    return next((getattr(x, _QUANTIZATION) for x in list_leaves(arguments) if hasattr(x, _QUANTIZATION)), None)


def _replace_cuda_device(item: Any) -> Any:
    return torch.device("cpu") if isinstance(item, str | torch.device) and str(item).startswith("cuda") else item


class QuantizationMode(TorchFunctionMode):
    """`quantize=False` skips the quantizers, so two runs can be compared without ties that amplify float error."""

    def __init__(self, quantize: bool = True) -> None:
        super().__init__()
        self._is_enabled = quantize

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = dict(kwargs or {}), get_operator_name(func)
        namespace, _, operation = name.rpartition("::")
        if name == "cuda":  # the model may name the device that it trained on
            return args[0]
        if name == "to" or "device" in kwargs:
            args, kwargs = map_leaves(_replace_cuda_device, (args, kwargs))
        if name.endswith(("dropout", "dropout2d")):  # also where the model or a recorded graph asks for training mode
            return args[0]
        if "fake_quantize" in name and not namespace and "_affine" in name:
            return self._run_fake_quantize("per_channel" in name, *args, **kwargs)
        if name == "fused_moving_avg_obs_fake_quant":
            return self._run_fused_fake_quantize(*args, **kwargs)
        if namespace == "quantized_decomposed" and operation.endswith(("per_tensor", "per_channel")):
            return self._run_decomposed(operation, *args)
        if name == "quantize_per_tensor":
            return self._quantize(*args, **kwargs)
        if name == "dequantize":
            return map_tensors(self._dequantize, args[0])
        if (quantization := _find_quantization(args)) is None:
            return func(*args, **kwargs)
        if name in ("is_quantized", "q_scale", "q_zero_point"):
            return {"q_scale": quantization[0], "q_zero_point": quantization[1]}.get(name, True)
        if name in ("quantized::add", "quantized::mul") and len(args) + len(kwargs) == 2:
            x, number = args if isinstance(args[0], torch.Tensor) else args[::-1]
            with self:
                return getattr(torch.ops.quantized, f"{operation}_scalar")(x, number)
        if namespace == "quantized" and (operation in _DEFINITIONS or operation.removesuffix("_relu") in _DEFINITIONS):
            return self._run_definition(operation, list(args), kwargs, quantization)
        return self._run_float_form(name, func, args, kwargs, quantization)

    def _fake_quantize(self, x: torch.Tensor, params: QuantizationParams) -> torch.Tensor:
        if not self._is_enabled:
            return x.clone()
        return fake_quantize(x, params.scale, params.zero_point, params.qmin, params.qmax, params.axis)  # type: ignore[no-any-return]

    def _run_fake_quantize(self, is_per_channel: bool, input: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
        names = ["scale", "zero_point", *(["axis"] if is_per_channel else []), "quant_min", "quant_max"]
        keywords = dict(zip(names, args, strict=False)) | kwargs
        parameters = (keywords.get(name) for name in ("scale", "zero_point", "quant_min", "quant_max", "axis"))
        return self._fake_quantize(input, QuantizationParams.from_arguments(*parameters))

    def _run_fused_fake_quantize(self, x: torch.Tensor, observer_enabled: Any, is_enabled: Any, *state: Any) -> Any:
        if not is_enabled.item():
            return x.clone()
        observed_min, _, scale, zero_point, _, qmin, qmax, axis, *flags = state
        if not observed_min.numel() or observed_min.isinf().any():
            raise make_unobserved_error("")
        # The operator derives the scale and zero point from the observed range on every call, in place.
        zeros, observer_enabled = torch.zeros(observed_min.numel(), 1), torch.zeros_like(observer_enabled)
        torch.ops.aten.fused_moving_avg_obs_fake_quant(zeros, observer_enabled, is_enabled, *state[:7], 0, *flags)
        axis = axis if any(flags[:1]) else None
        return self._fake_quantize(x, QuantizationParams.from_arguments(scale, zero_point, qmin, qmax, axis))

    def _run_decomposed(self, operation: str, x: torch.Tensor, scale: Any, zero_point: Any, *arguments: Any) -> Any:
        """PT2E's operators. The integers between the two are computed too, and pruned unless something reads them."""
        axis, (qmin, qmax, dtype) = arguments[0] if operation.endswith("per_channel") else None, arguments[-3:]
        params = QuantizationParams.from_arguments(scale, zero_point, qmin, qmax, axis)
        parameters = params.scale.tolist(), params.zero_point.tolist()
        if operation.startswith("quantize"):
            y = self._fake_quantize(x, params)
            integers = params.quantize(y).to(dtype)
            setattr(integers, _DEQUANTIZED, (parameters, y))
            return integers
        source_parameters, y = getattr(x, _DEQUANTIZED, (None, x))
        if source_parameters == parameters:
            return y.clone()
        limits = torch.iinfo(dtype)  # stored integers need not keep to qmin..qmax
        values = params.dequantize(x)
        params = QuantizationParams(params.scale, params.zero_point, limits.min, limits.max, axis)
        return self._fake_quantize(values, params) if params.is_8_bit else values

    def _quantize(self, input: torch.Tensor, scale: Any, zero_point: Any, dtype: Any) -> torch.Tensor:
        dtype = _DTYPES.get(dtype, dtype)
        limits = torch.iinfo(dtype)
        y = self._fake_quantize(input, QuantizationParams.from_arguments(scale, zero_point, limits.min, limits.max))
        setattr(y, _QUANTIZATION, (float(scale), int(zero_point), dtype))
        return y

    def _dequantize(self, x: torch.Tensor) -> torch.Tensor:
        if x.is_quantized:  # weights
            return self._fake_quantize(x.dequantize(), QuantizationParams.from_tensor(x))
        return x.clone() if hasattr(x, _QUANTIZATION) else x.float()

    def _run_definition(self, operation: str, args: list[Any], kwargs: dict[str, Any], quantization: Any) -> Any:
        if keywords := [key for key in kwargs if key.endswith(("scale", "zero_point"))]:
            scale, zero_point = (kwargs.pop(key) for key in sorted(keywords))
        else:
            index = 1 if operation in ("elu", "celu") else len(args) - 2
            scale, zero_point = args.pop(index), args.pop(index)
        has_relu = operation not in _DEFINITIONS
        definition = _DEFINITIONS[operation.removesuffix("_relu") if has_relu else operation]
        with self:  # dequantizes the weights
            result = definition(*map_tensors(torch.dequantize, args), **kwargs)
        parameters = quantization[:2] if scale is None else (scale, zero_point)
        return self._quantize(result.relu() if has_relu else result, parameters[0], parameters[1], quantization[2])

    def _run_float_form(self, name: str, func: Any, args: Any, kwargs: dict[str, Any], quantization: Any) -> Any:
        if name == "quantized::add_scalar":
            result = args[0] + round(args[1] / quantization[0]) * quantization[0]
        else:
            result = _FLOAT_FORMS.get(name, func)(*args, **kwargs)
        if name.removesuffix("_") in _RESCALING_OPERATORS:
            sample = func(torch.quantize_per_tensor(torch.zeros(1), *quantization), *args[1:])
            quantization = sample.q_scale(), sample.q_zero_point(), sample.dtype

        def requantize(y: torch.Tensor) -> torch.Tensor:
            if not y.is_floating_point():
                return y
            if name not in _VIEW_OPERATORS:
                y = y.copy_(self._quantize(y, *quantization)) if y is args[0] else self._quantize(y, *quantization)
            setattr(y, _QUANTIZATION, quantization)
            return y

        if is_in_place(name):
            requantize(args[0])
            return result
        return map_tensors(requantize, result) if any(map(torch.is_tensor, list_leaves(result))) else result
