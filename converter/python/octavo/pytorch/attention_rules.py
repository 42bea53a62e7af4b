"""The operators of attention layers, as the ONNX nodes that PyTorch's own exporters write for them."""

import operator
from typing import Any

import torch

from .layout_rules import INT64_MAX
from .onnx_graph import UnsupportedOperator, Value, get_rank
from .operators import expand_pair
from .translator import RULES, Translator, register_rule


@register_rule("roll")
def _translate_roll(graph: Translator, x: Value, shifts: Any, axes: list[int]) -> str:
    if not axes:
        raise UnsupportedOperator("without dimensions")
    name = x.name
    for shift, axis in zip(graph.specialize(shifts), axes, strict=True):
        if graph.is_static(x, axis):
            shift %= x.sample.shape[axis]
        bounds = ((-shift, INT64_MAX), (0, -shift))
        parts = [graph.add_node("Slice", name, [start], [end], [axis]) for start, end in bounds] if shift else [name]
        name = graph.add_node("Concat", *parts, axis=axis)
    return name


@register_rule("im2col")
def _translate_unfold(graph: Translator, x: Value, *arguments: Any) -> str:
    if get_rank(x) != 4:
        raise UnsupportedOperator(f"on a tensor of rank {get_rank(x)}, not batch x channels x height x width")
    kernel, dilation, padding, stride = map(expand_pair, graph.specialize(arguments))
    name = graph.add_node("Pad", x, [0, 0, *padding] * 2)
    for i in (0, 1):
        end = graph.call_operator(
            operator.add, graph.get_size(x, 2 + i), 2 * padding[i] - dilation[i] * (kernel[i] - 1)
        )
        starts = graph.add_node("Range", *(graph.cast(number, torch.int64) for number in (0, end, stride[i])))
        indices = graph.add_node("Add", starts, torch.arange(kernel[i])[:, None] * dilation[i])
        name = graph.add_node("Gather", name, indices, axis=2 + 2 * i)
    name = graph.add_node("Transpose", name, perm=[0, 1, 2, 4, 3, 5])
    return graph.add_node("Reshape", name, [0, graph.result.shape[1], -1])


@register_rule("scaled_dot_product_attention")
def _translate_attention(graph: Translator, queries: Any, keys: Any, values: Any, mask: Any, *options: Any) -> str:
    dropout, is_causal, scale, _ = graph.specialize(options)
    if dropout:
        raise UnsupportedOperator(f"with dropout_p={dropout}, which is random even in evaluation mode")
    scale = graph.get_static_size(queries, -1) ** -0.5 if scale is None else scale
    return graph.add_node("Attention", queries, keys, values, mask, is_causal=is_causal, scale=float(scale))


@register_rule("sort", "argsort", "topk")
def _reject_sorting(*_: Any) -> str:
    raise UnsupportedOperator(
        "(the model orders its pixels or tokens by their content, as ATD does, so it has no fixed windows)"
    )


RULES["octavo::einsum"] = lambda graph, equation, a, b: graph.add_node("Einsum", a, b, equation=equation)
