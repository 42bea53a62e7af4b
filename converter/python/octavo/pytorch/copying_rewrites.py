"""Replaces views, and the operators that use them internally, by operators that copy.

To decide whether a view of windows is possible, torch.export compares products of symbolic strides, which takes it
minutes for an attention network. The graph differs from the model if that modifies a tensor through a view.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from .operators import list_leaves


@torch.library.custom_op("octavo::reshape", mutates_args=())
def _reshape(x: torch.Tensor, shape: list[int]) -> torch.Tensor:
    return x.reshape(shape).clone(memory_format=torch.contiguous_format)


@torch.library.custom_op("octavo::permute", mutates_args=())
def _permute(x: torch.Tensor, axes: list[int]) -> torch.Tensor:
    return x.permute(axes).clone(memory_format=torch.contiguous_format)


@torch.library.custom_op("octavo::matmul", mutates_args=())
def _matmul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return a @ b


@torch.library.custom_op("octavo::linear", mutates_args=())
def _linear(x: torch.Tensor, weights: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    return functional.linear(x, weights, bias)


def _allocate_reshaped(x: torch.Tensor, shape: list[Any]) -> torch.Tensor:
    is_inferred = [isinstance(size, int) and size == -1 for size in shape]
    if any(is_inferred):
        index = is_inferred.index(True)
        shape = [*shape[:index], math.prod(x.shape) // -math.prod(shape), *shape[index + 1 :]]
    return x.new_empty(shape)


_reshape.register_fake(_allocate_reshaped)
_permute.register_fake(lambda x, axes: x.new_empty([x.shape[axis] for axis in axes]))
_matmul.register_fake(lambda a, b: a.new_empty(*a.shape[:-1], b.shape[-1]))
_linear.register_fake(lambda x, weights, _: x.new_empty(*x.shape[:-1], len(weights)))


def _rewrite_reshape(_: Any, x: torch.Tensor, *shape: Any, **kwargs: Any) -> Any:
    sizes = list_leaves(shape)
    return _reshape(x, sizes) if sizes and all(isinstance(n, int | torch.SymInt) for n in sizes) else NotImplemented


def _rewrite_transpose(_: Any, input: torch.Tensor, dim0: int, dim1: int) -> Any:
    axes = list(range(input.dim()))
    axes[dim0], axes[dim1] = axes[dim1], axes[dim0]
    return _permute(input, axes)


def _rewrite_matmul(_: Any, input: torch.Tensor, other: torch.Tensor) -> Any:
    """Leaves products that may broadcast the first operand."""
    may_broadcast = input.dim() != other.dim() or any(
        isinstance(a, int) and a == 1 and b != 1 for a, b in zip(input.shape[:-2], other.shape[:-2], strict=True)
    )
    return NotImplemented if may_broadcast or input.dim() < 2 else _matmul(input, other)


def _rewrite_linear(_: Any, input: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> Any:
    return _linear(input, weight, bias) if weight.dim() == 2 else NotImplemented


COPYING_REWRITES: dict[str, Callable[..., Any]] = {"view": _rewrite_reshape, "reshape": _rewrite_reshape}
COPYING_REWRITES |= {"transpose": _rewrite_transpose, "matmul": _rewrite_matmul, "linear": _rewrite_linear}
COPYING_REWRITES["permute"] = lambda _, x, *axes, dims=(): _permute(x, list_leaves((axes, dims)))
COPYING_REWRITES["contiguous"] = lambda _, x, **__: x
