"""Layers that compute as Octavo's int8 kernels do, and pass gradients straight through each quantizer."""

from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import parametrize

_MAX_WEIGHT = 127
_RESIDUAL_SCALE_RATIO = 8  # as in converter/calibrate/layer.h
_RANGE_LEARNING_RATE_FACTOR = 200  # a range has to change much more than a weight
_MAX_LOG_RANGE_FACTOR = 0.3  # so that training on low-contrast images cannot remove calibration's entire headroom
_MAX_IMAGE_CHANNEL_COUNT = 4  # an input with no more is probably the image itself, whose range is known
_FLOAT_BITS, _INT8_BITS, _EXTENDED_BITS = 0, 8, 11  # bits of the input


def _quantize_input(x: Tensor) -> Tensor:
    """To -128..127. With a zero point of 0, this would look like a quantizer that has never seen data."""
    return torch.fake_quantize_per_tensor_affine(x, 1.0, 128, 0, 255)


def _quantize_weight(x: Tensor) -> Tensor:
    return torch.fake_quantize_per_tensor_affine(x, 1.0, 0, -_MAX_WEIGHT, _MAX_WEIGHT)


class QuantizedLayer(nn.Module):
    """`weight` and `bias` keep their meaning. Each input channel is quantized with its own scale, and each weight is
    multiplied by that scale and then quantized. The accumulators are exact in float32, as they are in the kernels.

    Changing one input scale would requantize the weights. So `zoom` multiplies all input scales together, which trades
    clipping for rounding error and leaves the quantized weights as they are, and `gain` scales each output. The names
    of the parameters and buffers are keys of saved state dicts; `input_step` and `weight_step` are the scales.
    """

    weight: Tensor
    bias: Any  # always a parameter, but optional in the classes of PyTorch
    gain: Tensor
    zoom: Tensor | None
    input_step: Tensor
    input_offset: Tensor  # the zero point as int8
    weight_step: Tensor
    input_bits: Tensor
    _input_bits: int  # the same as a Python number, which tracing can branch on
    _channel_shape: tuple[int, ...] = (-1, 1, 1)

    def _get_channel_counts(self) -> tuple[int, int]:
        raise NotImplementedError

    def _compute_outer_product(self, input_factors: Tensor, output_factors: Tensor) -> Tensor:
        """The products of the two, shaped to broadcast over `weight`."""
        raise NotImplementedError

    def _apply_weights(self, x: Tensor, weight: Tensor, *arguments: Any) -> Tensor:
        raise NotImplementedError

    def _pad_input(self, x: Tensor) -> Tensor:
        return x

    def _concatenate_residual(
        self, x: Tensor, residual: Tensor, weight: Tensor, residual_weight: Tensor
    ) -> tuple[Tensor, Tensor]:
        return torch.cat([x, residual], -len(self._channel_shape)), torch.cat([weight, residual_weight], 1)

    def add_quantizers(self) -> None:
        input_count, output_count = self._get_channel_counts()
        weight = self.weight.detach()
        if self.bias is None:
            self.bias = nn.Parameter(weight.new_zeros(output_count))
        self.gain = nn.Parameter(weight.new_ones(output_count))
        self.zoom = nn.Parameter(weight.new_zeros(1)) if input_count > _MAX_IMAGE_CHANNEL_COUNT else None
        self.register_buffer("input_step", weight.new_ones(input_count))
        self.register_buffer("input_offset", weight.new_zeros(input_count))
        self.register_buffer("weight_step", weight.new_ones(output_count))
        self.register_buffer("input_bits", weight.new_full((), _FLOAT_BITS, dtype=torch.int32))
        self._input_bits = _FLOAT_BITS
        self.register_load_state_dict_post_hook(QuantizedLayer.restore_bits)  # type: ignore[no-untyped-call]

    @torch.no_grad()
    def load_calibration(self, calls: list[dict[str, Any]]) -> bool:
        """Loads what `octavo-convert --save-calibration` wrote for each call. Returns whether it has the weights."""
        scales = torch.tensor([call["steps"] for call in calls], dtype=torch.float64)
        zero_points = torch.tensor([call["zero_points"] for call in calls])
        negative_range, positive_range = (scales * zero_points).amax(0), (scales * (255 - zero_points)).amax(0)
        scale = (negative_range + positive_range) / 255
        self.input_step.copy_(scale)
        self.input_offset.copy_((negative_range / scale).round() - 128)
        self._input_bits = _EXTENDED_BITS if any(call["wide"] for call in calls) else _INT8_BITS
        self.input_bits.fill_(self._input_bits)
        if len(calls) == 1 and self._load_weights(calls[0]):
            return True
        self.weight_step.copy_(self._compute_max_weights().clamp(min=1e-30) / _MAX_WEIGHT)
        return False

    def _load_weights(self, call: dict[str, Any]) -> bool:
        return False

    def _compute_max_weights(self) -> Tensor:
        return (self.weight * self._compute_outer_product(self.input_step, self.gain)).abs().flatten(1).amax(1)

    def restore_bits(self, _: Any) -> None:
        """Runs after a state dict is loaded."""
        self._input_bits = int(self.input_bits)

    def _compute_range_factor(self) -> Tensor | float:
        if self.zoom is None:
            return 1.0
        # Unlike tanh, softsign keeps a gradient near its limits.
        return torch.exp(
            _MAX_LOG_RANGE_FACTOR
            * functional.softsign(self.zoom * (_RANGE_LEARNING_RATE_FACTOR / _MAX_LOG_RANGE_FACTOR))
        )

    def forward(self, x: Tensor, *arguments: Any) -> Tensor:
        x, shape = self._pad_input(x), self._channel_shape
        bias: Tensor = self.bias.view(shape)
        if self._input_bits == _FLOAT_BITS:
            return self._apply_weights(x, self.weight, *arguments) + bias
        # The accumulators are too large for float16.
        with torch.autocast(x.device.type, enabled=False):
            weight = _quantize_weight(self.weight * self._compute_outer_product(self.input_step, 1 / self.weight_step))
            range_factor = self._compute_range_factor()
            offset = self.input_offset.view(shape)
            scaled_input = x.float() * (1 / (self.input_step * range_factor)).view(shape) + offset
            quantized_input = _quantize_input(scaled_input)
            x = quantized_input - offset
            if self._input_bits == _EXTENDED_BITS:
                residual = _quantize_input((quantized_input - scaled_input) * _RESIDUAL_SCALE_RATIO)
                residual_weight = _quantize_weight(weight / -_RESIDUAL_SCALE_RATIO)
                x, weight = self._concatenate_residual(x, residual, weight, residual_weight)
            accumulators = self._apply_weights(x, weight, *arguments)
            return accumulators * (self.weight_step * self.gain * range_factor).view(shape) + bias


class QuantizedConv2d(QuantizedLayer, nn.Conv2d):
    def _get_channel_counts(self) -> tuple[int, int]:
        return self.in_channels, self.out_channels

    def _compute_outer_product(self, input_factors: Tensor, output_factors: Tensor) -> Tensor:
        products = output_factors.view(self.groups, -1, 1) * input_factors.view(self.groups, 1, -1)
        return products.view(self.out_channels, -1, 1, 1)

    def _pad_input(self, x: Tensor) -> Tensor:
        if self.padding_mode == "zeros":
            return x
        if isinstance(self.padding, str):
            totals = [
                d * (k - 1) * (self.padding == "same") for d, k in zip(self.dilation, self.kernel_size, strict=True)
            ]
        else:
            totals = [2 * amount for amount in self.padding]
        return functional.pad(
            x, [n for total in totals[::-1] for n in (total // 2, total - total // 2)], self.padding_mode
        )

    def _apply_weights(self, x: Tensor, weight: Tensor, *arguments: Any) -> Tensor:
        padding = self.padding if self.padding_mode == "zeros" else 0
        return functional.conv2d(x, weight, None, self.stride, padding, self.dilation, self.groups)

    def _load_weights(self, call: dict[str, Any]) -> bool:
        self.weight_step.copy_(torch.tensor(call["scales"]))
        quantized_weight = (
            torch.tensor(call["weights"]).view(self.out_channels, *self.kernel_size, -1).permute(0, 3, 1, 2)
        )
        self.weight.copy_(
            quantized_weight.to(self.weight) * self._compute_outer_product(1 / self.input_step, self.weight_step)
        )
        self.bias += torch.tensor(call["biases"]).to(self.bias)
        return True


class QuantizedConvTranspose2d(QuantizedLayer, nn.ConvTranspose2d):
    def _get_channel_counts(self) -> tuple[int, int]:
        return self.in_channels, self.out_channels

    def _compute_outer_product(self, input_factors: Tensor, output_factors: Tensor) -> Tensor:
        products = input_factors.view(self.groups, -1, 1) * output_factors.view(self.groups, 1, -1)
        return products.view(self.in_channels, -1, 1, 1)

    def _compute_max_weights(self) -> Tensor:
        weight = (self.weight * self._compute_outer_product(self.input_step, self.gain)).abs()
        return weight.reshape(self.groups, -1, *weight.shape[1:]).amax((1, 3, 4)).flatten()

    def _concatenate_residual(
        self, x: Tensor, residual: Tensor, weight: Tensor, residual_weight: Tensor
    ) -> tuple[Tensor, Tensor]:
        return torch.cat([x, residual], -3), torch.cat([weight, residual_weight])

    def _apply_weights(self, x: Tensor, weight: Tensor, *arguments: Any) -> Tensor:
        stride, padding, kernel, dilation = (
            list(map(int, pair)) for pair in (self.stride, self.padding, self.kernel_size, self.dilation)
        )
        output_padding = list(self.output_padding)
        if (output_size := arguments[0]) is not None:
            geometry = zip(output_size[-2:], x.shape[-2:], stride, padding, kernel, dilation, strict=True)
            output_padding = [size - ((n - 1) * s - 2 * p + d * (k - 1) + 1) for size, n, s, p, k, d in geometry]
        return functional.conv_transpose2d(x, weight, None, stride, padding, output_padding, self.groups, dilation)

    def forward(self, x: Tensor, output_size: list[int] | None = None) -> Tensor:
        return super().forward(x, output_size)


class QuantizedLinear(QuantizedLayer, nn.Linear):
    _channel_shape = (-1,)

    def _get_channel_counts(self) -> tuple[int, int]:
        return self.in_features, self.out_features

    def _compute_outer_product(self, input_factors: Tensor, output_factors: Tensor) -> Tensor:
        return output_factors.view(-1, 1) * input_factors

    def _apply_weights(self, x: Tensor, weight: Tensor, *arguments: Any) -> Tensor:
        return functional.linear(x, weight)


class FrozenBatchNorm2d(nn.BatchNorm2d):
    """Uses its stored statistics in training too, as the converted model will. Its weight and bias still learn."""

    def forward(self, x: Tensor) -> Tensor:
        return functional.batch_norm(x, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps)


_REPLACEMENTS: dict[type[nn.Module], type[nn.Module]] = {
    nn.Conv2d: QuantizedConv2d,
    nn.ConvTranspose2d: QuantizedConvTranspose2d,
    nn.Linear: QuantizedLinear,
    nn.BatchNorm2d: FrozenBatchNorm2d,
}


def _materialize_weight(module: nn.Module) -> None:
    """Calibration sets each weight individually, so a parametrization such as weight norm has to be removed."""
    if parametrize.is_parametrized(module, "weight"):
        weight = nn.Parameter(cast(Tensor, module.weight).detach().clone())
        # The class is the original's too, so the property cannot be deleted from it.
        module.__class__ = parametrize.type_before_parametrizations(module)
        del module.parametrizations
        module.weight = weight
    elif hasattr(module, "weight_g"):
        nn.utils.remove_weight_norm(module)
    elif hasattr(module, "weight_orig") and hasattr(module, "weight_u"):
        nn.utils.remove_spectral_norm(module)


def make_trainable(module: nn.Module) -> None:
    """Changes the module's class in place, which keeps its hooks, its attributes and every reference to it."""
    for base_type, replacement in _REPLACEMENTS.items():
        # A subclass that overrides any of these may compute something else.
        methods = (name for name in vars(base_type) if name.endswith("forward"))
        if not isinstance(module, base_type) or any(
            getattr(type(module), n) is not getattr(base_type, n) for n in [*methods, "forward"]
        ):
            continue
        if isinstance(module, nn.BatchNorm2d) and not module.track_running_stats:
            return
        _materialize_weight(module)
        module_type = type(module)
        module.__class__ = (
            replacement if module_type is base_type else type(module_type.__name__, (replacement, module_type), {})
        )
        if isinstance(module, QuantizedLayer):
            module.add_quantizers()
        return
