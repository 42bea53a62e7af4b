"""Quantizes the queries, keys and values of attention layers during training.

Attention is not a module of its own, so the calls that compute it are intercepted while their module runs.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from .pytorch.attention_detector import FUSED_ATTENTION, MATRIX_PRODUCTS, AttentionDetector
from .pytorch.inference import call_module, isolate_state
from .pytorch.operators import get_operator_name

_MAX_OPERAND_COUNT = 16  # in one module
_MAX_LEVEL = 127
_INITIAL_HEADROOM = 2  # the ranges start from one example input


class _OperandMode(TorchFunctionMode):
    """Quantizes each operand in turn with the next of `ranges`, unless that is 0. `observed` receives their maxima."""

    def __init__(self, ranges: Tensor, observed: Tensor | None) -> None:
        super().__init__()
        self._ranges, self._observed = ranges, observed
        self._operand_count = 0
        self._has_scores = self._is_normalized = False

    def _quantize_operand(self, x: Tensor, is_observed: bool = True) -> Tensor:
        index, self._operand_count = self._operand_count, self._operand_count + 1
        if index >= _MAX_OPERAND_COUNT:
            return x
        if self._observed is not None and is_observed:
            self._observed[index] = x.detach().abs().max()
        if (scale := float(self._ranges[index]) / _MAX_LEVEL) == 0:
            return x
        return torch.fake_quantize_per_tensor_affine(x.float(), scale, 128, 0, 255).to(x.dtype)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, args = get_operator_name(func).strip("_"), list(args)
        if name == FUSED_ATTENTION:
            args[:3] = map(self._quantize_operand, args[:3])
        elif name == "normalize":
            args[:1], self._is_normalized = map(self._quantize_operand, args[:1]), True
        elif name in MATRIX_PRODUCTS and len(args) >= 2 and all(map(torch.is_tensor, args[-2:])):
            if self._has_scores:
                args[-1], self._is_normalized = self._quantize_operand(args[-1]), False
            else:
                # Attention between channels normalizes over pixels, which Octavo does after the product.
                is_observed = self._observed is not None
                is_observed = is_observed and (not self._is_normalized or args[-2].shape[-1] < args[-2].shape[-2])
                args[-2:] = (self._quantize_operand(x, is_observed) for x in args[-2:])
            self._has_scores = not self._has_scores
        return func(*args, **kwargs or {})


class _QuantizedAttention(nn.Module):
    """`attention_ranges` has the maximum magnitude of each operand, in call order. Training can only extend them."""

    attention_ranges: Tensor
    observed_ranges: Tensor | None = None  # set during calibration

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        observed = torch.zeros_like(self.attention_ranges) if self.training else self.observed_ranges
        with _OperandMode(self.attention_ranges.clone(), observed):
            result = super().forward(*args, **kwargs)
        if self.training and observed is not None:
            self.attention_ranges.copy_(self.attention_ranges.maximum(observed * (self.attention_ranges > 0)))
        return result


def _find_attention_modules(model: nn.Module, inputs: Sequence[Tensor]) -> set[nn.Module]:
    """Those whose own forward() multiplies the result of a softmax by another tensor."""
    stack: list[nn.Module] = []

    def leave_module(*_: Any) -> None:
        stack.pop()

    with isolate_state(model), AttentionDetector(lambda: stack[-1]) as detector:
        for module in model.modules():
            module.register_forward_pre_hook(lambda module, _: stack.append(module))
            module.register_forward_hook(leave_module)
        call_module(model.eval(), inputs)
    return set(detector.scopes)


def add_attention_quantizers(model: nn.Module, inputs: Sequence[Tensor]) -> None:
    """They pass their operands through until calibrate_attention() or a state dict sets their ranges."""
    device = next((parameter.device for parameter in model.parameters()), None)
    for module in _find_attention_modules(model, inputs):
        module.__class__ = type(type(module).__name__, (_QuantizedAttention, type(module)), {})
        module.register_buffer("attention_ranges", torch.zeros(_MAX_OPERAND_COUNT, device=device))


def calibrate_attention(model: nn.Module, inputs: Sequence[Tensor]) -> None:
    modules = [module for module in model.modules() if isinstance(module, _QuantizedAttention)]
    if not modules:
        return
    ranges = {module: torch.zeros(_MAX_OPERAND_COUNT) for module in modules}
    with isolate_state(model):
        for module in modules:
            module.observed_ranges = ranges[module]
        call_module(model.eval(), inputs)
    for module in modules:
        module.attention_ranges.copy_(ranges[module] * _INITIAL_HEADROOM)
