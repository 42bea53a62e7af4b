"""Operators that only move elements."""

import itertools
import operator
from collections.abc import Iterable
from typing import Any

import torch

from .elementwise_rules import translate_where
from .onnx_graph import UnsupportedOperator, Value, get_dtype, get_rank, get_sample
from .translator import DECOMPOSITIONS, RULES, Translator, make_unary_rule, register_rule

aten = torch.ops.aten

INT64_MAX = 2**63 - 1
_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


@register_rule("cat", "concat", "concatenate")
def _translate_cat(graph: Translator, tensors: list[Any], axis: int) -> str:
    # PyTorch skips empty vectors, and a split can leave a tensor without channels.
    tensors = [x for x in tensors if get_rank(x) == graph.result.dim()]
    tensors = [x for x in tensors if get_sample(x).shape[axis] or not graph.is_static(x, axis)]
    return graph.add_node("Concat", *graph.cast_like_result(*tensors), axis=axis % graph.result.dim())


@register_rule("stack", table=DECOMPOSITIONS)
def _decompose_stack(graph: Translator, tensors: list[Any], axis: int) -> Any:
    tensors = [graph.call_operator(aten.unsqueeze.default, x, axis) for x in tensors]
    return graph.call_operator(aten.cat.default, tensors, axis)


@register_rule("slice")
def _translate_slice(graph: Translator, x: Any, axis: int, start: Any, end: Any, step: Any = 1) -> str:
    start, end = start or 0, INT64_MAX if end is None else end
    if (start, end, step) == (0, INT64_MAX, 1):
        return graph.cast(x, get_dtype(x))
    return graph.add_node("Slice", x, [start], [end], [axis % get_rank(x)], [step])


@register_rule("select")
def _translate_select(graph: Translator, x: Any, axis: int, index: Any) -> str:
    axis %= get_rank(x)
    if axis and graph.is_static(x, axis) or get_rank(x) == 1:
        return graph.add_node("Gather", x, graph.cast(index, torch.int64), axis=axis)
    if isinstance(index, Value):
        index = graph.call_operator(operator.mod, index, graph.get_size(x, axis))
    end = graph.call_operator(operator.add, index, 1) or None
    return graph.add_node("Squeeze", _translate_slice(graph, x, axis, index, end), [axis])


@register_rule("split", "split_with_sizes", "chunk", "tensor_split", table=DECOMPOSITIONS)
def _decompose_split(graph: Translator, x: Any, sections: Any, axis: int) -> list[Any]:
    chunks = getattr(torch, graph.operation)(torch.empty(graph.get_static_size(x, axis)), graph.specialize(sections))
    bounds = itertools.pairwise([0, *itertools.accumulate(map(len, chunks))])
    return [graph.call_operator(aten.slice.Tensor, x, axis, start, end) for start, end in bounds]


@register_rule("unbind", table=DECOMPOSITIONS)
def _decompose_unbind(graph: Translator, x: Any, axis: int) -> list[Any]:
    return [graph.call_operator(aten.select.int, x, axis, index) for index in range(graph.get_static_size(x, axis))]


def _parse_index_list(indices: list[Any]) -> tuple[int, torch.Tensor]:
    """The axis and the indices of x[:, [2, 1, 0]] and the like."""
    (axis, index), *other_indices = ((axis, index) for axis, index in enumerate(indices) if index is not None)
    if other_indices or isinstance(index, Value) or index.dim() != 1:
        raise UnsupportedOperator("with anything but one constant list of indices")
    return axis, index.nonzero().flatten() if index.dtype == torch.bool else index


@register_rule("index_select")
def _translate_gather(graph: Translator, x: Any, axis: int, indices: Any) -> str:
    return graph.add_node("Gather", x, graph.specialize(indices).reshape(-1).long(), axis=axis)


@register_rule("repeat", "tile")
def _translate_repeat(graph: Translator, x: Any, repeats: list[Any]) -> str:
    if (new_axis_count := len(repeats) - get_rank(x)) > 0:
        x = graph.add_node("Unsqueeze", x, list(range(new_axis_count)))
    return graph.add_node("Tile", x, [1] * -new_axis_count + repeats)


@register_rule("expand", "broadcast_to")
def _translate_expand(graph: Translator, x: Any, shape: list[Any], *_: Any) -> str:
    old_shape = [None] * (len(shape) - get_rank(x)) + list(get_sample(x).shape)
    factors = [1 if new in (-1, old) else new for new, old in zip(shape, old_shape, strict=True)]
    return graph.add_node("Expand", x, factors)


@register_rule("flip")
def _translate_flip(graph: Translator, x: Value, axes: list[int]) -> str:
    return graph.add_node("Slice", x, [-1] * len(axes), [-INT64_MAX] * len(axes), axes, [-1] * len(axes))


@register_rule("pad")
def _translate_pad(graph: Translator, x: Value, amounts: list[Any], mode: str, fill_value: Any = None) -> str:
    # PyTorch lists (before, after) from the last dimension; ONNX lists every before, then every after.
    amounts = [*amounts, *[0] * (2 * get_rank(x) - len(amounts))]
    fill_value = graph.cast(fill_value, get_dtype(x)) if fill_value else None
    return graph.add_node("Pad", x, amounts[-2::-2] + amounts[::-2], fill_value, mode=_PAD_MODES[mode])


@register_rule("permute", "octavo::permute")
def _translate_permute(graph: Translator, x: Value, axes: Iterable[int]) -> str:
    return graph.add_node("Transpose", x, perm=[axis % get_rank(x) for axis in axes])


@register_rule("transpose", "t")
def _translate_transpose(graph: Translator, x: Value, first_axis: int = 0, second_axis: int = -1) -> str:
    axes = list(range(get_rank(x)))
    axes[first_axis], axes[second_axis] = axes[second_axis], axes[first_axis]
    return _translate_permute(graph, x, axes)


@register_rule("flatten")
def _translate_flatten(graph: Translator, x: Value, first_axis: int, last_axis: int) -> str:
    rank = max(get_rank(x), 1)
    trailing_sizes = [graph.get_size(x, axis) for axis in range(last_axis % rank + 1, rank)]
    return graph.add_node("Reshape", x, [0] * (first_axis % rank) + [-1] + trailing_sizes)


@register_rule("squeeze")
def _translate_squeeze(graph: Translator, x: Value, axes: Any = None) -> str:
    if axes is None:
        raise UnsupportedOperator("without a dimension, which would depend on the batch size")
    axes = [axis for axis in ([axes] if isinstance(axes, int) else axes) if x.sample.shape[axis] == 1]
    return graph.add_node("Squeeze", x, axes) if axes else x.name


@register_rule("view", "reshape", "_unsafe_view", "octavo::reshape")
def _translate_reshape(graph: Translator, x: Any, shape: Any) -> str:
    if not isinstance(shape, list | tuple):
        raise UnsupportedOperator("as another type")
    return graph.add_node("Reshape", x, shape)


RULES["index"] = lambda graph, x, indices: _translate_gather(graph, x, *_parse_index_list(indices))
RULES["constant_pad_nd"] = lambda graph, x, amounts, value: _translate_pad(graph, x, amounts, "constant", value)
RULES["reflection_pad2d"] = lambda graph, x, amounts: _translate_pad(graph, x, amounts, "reflect")
RULES["replication_pad2d"] = lambda graph, x, amounts: _translate_pad(graph, x, amounts, "replicate")
RULES["unsqueeze"] = lambda graph, x, axis: graph.add_node("Unsqueeze", x, [axis])
RULES["expand_as"] = lambda graph, x, other: graph.add_node("Expand", x, graph.add_node("Shape", other))
RULES["pixel_shuffle"] = make_unary_rule("DepthToSpace", "blocksize", mode="CRD")
RULES["pixel_unshuffle"] = make_unary_rule("SpaceToDepth", "blocksize", mode="CRD")


def _add_scatter(graph: Translator, base: Any, updates: Any, axis: int, indices: Any) -> str:
    """`base` with `updates` at the `indices` along `axis`. ScatterND indexes the first axis, so that is moved there."""
    axis %= get_rank(base)
    if axis == 0 and get_rank(base) > 1 and not graph.is_static(base, axis):
        raise UnsupportedOperator("along the batch, as in x[:1] = y")
    axes = [axis, *(other_axis for other_axis in range(get_rank(base)) if other_axis != axis)]
    base, updates = (graph.add_node("Transpose", name, perm=axes) for name in graph.cast_like_result(base, updates))
    result = graph.add_node("ScatterND", base, graph.add_node("Unsqueeze", indices, [-1]), updates)
    return graph.add_node("Transpose", result, perm=[axes.index(i) for i in sorted(axes)])


@register_rule("slice_scatter")
def _translate_slice_scatter(graph: Translator, base: Any, updates: Any, axis: int, *bounds: Any) -> str:
    start, end, step = bounds[0] or 0, INT64_MAX if bounds[1] is None else bounds[1], bounds[2]
    if (start, end, step) == (0, INT64_MAX, 1):
        return graph.cast_like_result(updates)[0]
    indices = graph.add_node("Range", *(graph.cast(n, torch.int64) for n in (0, graph.get_size(base, axis), 1)))
    return _add_scatter(graph, base, updates, axis, graph.add_node("Slice", indices, [start], [end], [0], [step]))


@register_rule("select_scatter")
def _translate_select_scatter(graph: Translator, base: Any, updates: Any, axis: int, index: Any) -> str:
    updates = graph.call_operator(aten.unsqueeze.default, updates, axis)
    return _add_scatter(graph, base, updates, axis, graph.specialize([index]))


@register_rule("index_put")
def _translate_index_put(graph: Translator, base: Any, indices: list[Any], updates: Any, accumulate: bool) -> str:
    if accumulate:
        raise UnsupportedOperator("with accumulate=True")
    mask = indices[0]
    if get_dtype(mask) == torch.bool and get_sample(mask).shape == graph.result.shape and get_rank(updates) == 0:
        return translate_where(graph, mask, updates, base)
    axis, index = _parse_index_list(indices)
    shape = [len(index) if i == axis else graph.get_size(base, i) for i in range(get_rank(base))]
    return _add_scatter(graph, base, graph.call_operator(aten.expand.default, updates, shape), axis, index.long())
