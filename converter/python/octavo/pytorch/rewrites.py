"""Replaces calls that torch.export would specialize to one size, or trace slowly.

A rewrite takes the called function and its arguments. It returns NotImplemented to leave the call as it is.
"""

import re
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.nn import functional

from .operators import expand_pair, get_operator_name, is_symbolic, is_traced, list_leaves

_RESIZE_MODES = {"upsample_nearest2d": "nearest", "_upsample_nearest_exact2d": "nearest-exact"}
_RESIZE_MODES |= {"upsample_bilinear2d": "bilinear", "upsample_bicubic2d": "bicubic"}


@torch.library.custom_op("octavo::adaptive_max_pool2d", mutates_args=())
def _adaptive_max_pool(x: torch.Tensor, size: list[int]) -> torch.Tensor:
    """PyTorch's operator takes no symbolic size."""
    return functional.adaptive_max_pool2d(x, (size[0], size[1]))


@torch.library.custom_op("octavo::interpolate", mutates_args=())
def _interpolate(
    x: torch.Tensor, size: list[int] | None, factors: list[float] | None, mode: str, align_corners: bool
) -> torch.Tensor:
    """To find the shape of PyTorch's operator, torch.export runs its entire decomposition on symbolic sizes."""
    return functional.interpolate(x, size, factors, mode, align_corners or None)


@torch.library.custom_op("octavo::einsum", mutates_args=())
def _einsum(equation: str, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """PyTorch's decomposition merges dimensions that the converter has to tell apart."""
    return torch.einsum(equation, a, b).contiguous()


@torch.library.custom_op("octavo::fill_region", mutates_args=())
def _fill_region(x: torch.Tensor, starts: list[int], ends: list[int], fill_value: float) -> torch.Tensor:
    result = x.clone()
    result[tuple(map(slice, starts, ends))] = fill_value
    return result


def _allocate_einsum_result(equation: str, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    input_labels, output_labels = equation.split("->")
    sizes = dict(zip(input_labels.replace(",", ""), (*a.shape, *b.shape), strict=True))
    return a.new_empty([sizes[label] for label in output_labels])


def _scale_size(x: torch.Tensor, factors: Any) -> list[Any]:
    pairs = zip(x.shape[2:], factors, strict=True)
    return [size * int(factor) if factor % 1 == 0 else torch.sym_int(size * factor) for size, factor in pairs]


_adaptive_max_pool.register_fake(lambda x, size: x.new_empty(*x.shape[:-2], *size))
_einsum.register_fake(_allocate_einsum_result)
_fill_region.register_fake(lambda x, *_: torch.empty_like(x))
_interpolate.register_fake(lambda x, size, factors, *_: x.new_empty(*x.shape[:2], *size or _scale_size(x, factors)))


def _rewrite_interpolate(_: Any, x: torch.Tensor, size: Any, scale_factor: Any, mode: str, **options: Any) -> Any:
    if x.dim() != 4 or mode not in _RESIZE_MODES.values() or options["antialias"]:
        return NotImplemented
    size, factors = (None if item is None else expand_pair(item) for item in (size, scale_factor))
    if options["recompute_scale_factor"]:
        size, factors = _scale_size(x, factors), None
    return _interpolate(x, size, factors, mode, bool(options["align_corners"]))


def _rewrite_upsample(func: Any, x: torch.Tensor, size: Any, *options: Any) -> Any:
    """One overload takes a size or a list of factors. The other takes the size, and the factors that gave it."""
    mode = _RESIZE_MODES[get_operator_name(func)]
    align_corners, *factors = options if mode.startswith("bi") else (False, *options)
    factors = [factor for factor in list_leaves(factors) if factor is not None]
    if factors and (len(factors) != 2 or size and list(size) != _scale_size(x, factors)):
        return NotImplemented
    return _interpolate(x, None if factors else expand_pair(size), factors or None, mode, align_corners)


def _rewrite_adaptive_max_pool(func: Any, input: torch.Tensor, output_size: Any, return_indices: bool = False) -> Any:
    if return_indices or not is_symbolic(output_size):
        return NotImplemented
    size = [old if new is None else new for old, new in zip(input.shape[-2:], expand_pair(output_size), strict=True)]
    result = _adaptive_max_pool(input, size)
    return (result, None) if str(func).startswith("aten.") else result


def _rewrite_pool(
    func: Any, input: torch.Tensor, kernel_size: Any, stride: Any = None, padding: Any = 0, *args: Any, **kwargs: Any
) -> Any:
    """A global pool is often written with x.shape[2:] as its kernel."""
    is_max = "max" in get_operator_name(func)
    options = dict(zip(("dilation", "ceil_mode") if is_max else ("ceil_mode",), args, strict=False)) | kwargs
    if options.get("return_indices"):
        return NotImplemented
    sizes, kernels, paddings = input.shape[-2:], expand_pair(kernel_size), expand_pair(padding)
    if is_symbolic(kernel_size):
        if any(paddings) or not all(statically_known_true(a == b) for a, b in zip(sizes, kernels, strict=True)):
            return NotImplemented
        return input.amax((-2, -1), True) if is_max else functional.adaptive_avg_pool2d(input, 1)
    if not options.get("ceil_mode"):
        return NotImplemented
    result = func(input, kernel_size, stride or kernel_size, padding, *args, **kwargs)
    strides, dilations = expand_pair(stride or kernel_size), expand_pair(options.get("dilation", 1))
    for i in (-2, -1):
        # ceil_mode drops a window that starts in the padding. torch.export assumes that it does so at all sizes or at
        # none, and later size arithmetic would inherit that. This crop removes nothing, but has the exact size.
        if strides[i] + paddings[i] > dilations[i] * (kernels[i] - 1) + 1:
            result = result.narrow(i, 0, (sizes[i] + paddings[i] - 1) // strides[i] + 1)
    return result


def _rewrite_linspace(_: Any, start: Any, end: Any, steps: Any, dtype: Any = None, **kwargs: Any) -> Any:
    if dtype not in (None, torch.float32) or not is_symbolic((start, end, steps)):
        return NotImplemented
    return torch.arange(steps, dtype=torch.float32) * ((end - start) / torch.sym_max(steps - 1, 1)) + start


def _rewrite_einsum(_: Any, equation: str, *operands: Any, **__: Any) -> Any:
    """Only a matrix product of two traced tensors, with all dimensions labeled, can be part of attention."""
    tensors, equation = list_leaves(operands), equation.replace(" ", "")
    if len(tensors) != 2 or not all(map(is_traced, tensors)) or not re.fullmatch(r"\w+,\w+->\w+", equation):
        return NotImplemented
    a, b, result = map(set, re.split(",|->", equation))
    is_matrix_product = len(a - b) == len(b - a) == len(a & b - result) == 1
    return _einsum(equation, *tensors) if is_matrix_product else NotImplemented


def assign_number(x: torch.Tensor, index: Any, number: Any) -> Any:
    """Returns a copy of `x` after `x[index] = number`, or NotImplemented unless `index` is constant bounds.

    Attention masks are built with such assignments, and a graph with one has to be traced again to remove it.
    """
    items = list(index) if isinstance(index, tuple) else [index]
    slices = [slice(item, item + 1 or None) if type(item) is int else item for item in items]
    has_constant_bounds = all(isinstance(item, slice) and item.step is None for item in slices)
    if not has_constant_bounds or is_traced(slices) or not isinstance(number, int | float):
        return NotImplemented
    slices += [slice(None)] * (x.dim() - len(slices))
    ends = [sys.maxsize if item.stop is None else item.stop for item in slices]
    return _fill_region(x, [item.start or 0 for item in slices], ends, float(number))


REWRITES: dict[str, Callable[..., Any]] = {"avg_pool2d": _rewrite_pool, "max_pool2d": _rewrite_pool}
REWRITES |= {
    "adaptive_max_pool2d": _rewrite_adaptive_max_pool,
    "linspace": _rewrite_linspace,
    "einsum": _rewrite_einsum,
}
REWRITES |= {"interpolate": _rewrite_interpolate} | dict.fromkeys(_RESIZE_MODES, _rewrite_upsample)
