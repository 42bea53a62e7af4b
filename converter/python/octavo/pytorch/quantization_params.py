"""A quantizer's parameters, and the operator that represents it in an exported graph."""

from dataclasses import dataclass
from typing import Any

import torch

from ..errors import Error


def make_unobserved_error(name: str) -> Error:
    subject = f"the quantizer '{name}'" if name else "a quantizer"
    return Error(
        f"{subject} has never seen data, so it has no scale. Train or calibrate the prepared model before converting."
    )


@torch.library.custom_op("octavo::fake_quantize", mutates_args=())
def fake_quantize(
    x: torch.Tensor, scale: torch.Tensor, zero_point: torch.Tensor, qmin: int, qmax: int, axis: int | None
) -> torch.Tensor:
    """torch.export cannot trace PyTorch's own fake quantizers with symbolic sizes."""
    return QuantizationParams(scale, zero_point, qmin, qmax, axis).fake_quantize(x)


fake_quantize.register_fake(lambda x, *_: x.new_empty(x.shape))


@dataclass(frozen=True)
class QuantizationParams:
    scale: torch.Tensor
    zero_point: torch.Tensor
    qmin: int
    qmax: int
    axis: int | None = None

    @staticmethod
    def from_arguments(
        scale: Any, zero_point: Any, qmin: Any, qmax: Any, axis: int | None = None
    ) -> "QuantizationParams":
        shape = () if axis is None else (-1,)
        scales = torch.as_tensor(scale).detach().float().reshape(shape).clone()
        zero_points = torch.as_tensor(0 if zero_point is None else zero_point).detach().float().round().int()
        return QuantizationParams(scales, zero_points.reshape(shape).expand_as(scales), int(qmin), int(qmax), axis)

    @staticmethod
    def from_tensor(tensor: torch.Tensor) -> "QuantizationParams":
        limits = torch.iinfo(tensor.dtype)
        if tensor.qscheme() in (torch.per_tensor_affine, torch.per_tensor_symmetric):
            return QuantizationParams.from_arguments(tensor.q_scale(), tensor.q_zero_point(), limits.min, limits.max)
        scales, zero_points = tensor.q_per_channel_scales(), tensor.q_per_channel_zero_points()
        axis = tensor.q_per_channel_axis()
        return QuantizationParams.from_arguments(scales, zero_points, limits.min, limits.max, axis)

    @property
    def is_8_bit(self) -> bool:
        return (self.qmin >= 0 and self.qmax <= 255) or (self.qmin >= -128 and self.qmax <= 127)

    def broadcast_to(self, parameter: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
        """Shapes the scale or the zero point to broadcast against `x`."""
        return parameter.reshape([-1 if axis == self.axis else 1 for axis in range(x.dim())])

    def fake_quantize(self, x: torch.Tensor) -> torch.Tensor:
        limits = self.qmin, self.qmax
        if self.axis is None:
            return torch.fake_quantize_per_tensor_affine(x, float(self.scale), int(self.zero_point), *limits)
        return torch.fake_quantize_per_channel_affine(x, self.scale, self.zero_point, self.axis, *limits)

    def quantize(self, x: torch.Tensor) -> torch.Tensor:
        return (x / self.broadcast_to(self.scale, x)).round() + self.broadcast_to(self.zero_point, x)

    def dequantize(self, x: torch.Tensor) -> torch.Tensor:
        return (x.float() - self.broadcast_to(self.zero_point, x)) * self.broadcast_to(self.scale, x)
