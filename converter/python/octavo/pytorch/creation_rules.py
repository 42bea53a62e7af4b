"""Tensors that are created from sizes: filled ones and coordinates."""

import operator
import sys
from typing import Any

import torch

from .onnx_graph import Value
from .translator import RULES, Translator, register_rule


def _add_fill(graph: Translator, shape: Any, fill_value: Any) -> str:
    if "empty" in graph.operation:
        graph.result.zero_()
    return graph.add_node("Expand", *graph.cast_like_result(fill_value), shape)


def _register_fills(name: str, *fill_value: int) -> None:
    """Registers torch.NAME, torch.NAME_like and Tensor.new_NAME. Without a `fill_value`, it is the next argument."""
    RULES[name] = lambda graph, shape, *arguments: _add_fill(graph, shape, (*fill_value, *arguments)[0])
    RULES[f"{name}_like"] = lambda graph, x, *arguments: RULES[name](graph, graph.add_node("Shape", x), *arguments)
    RULES[f"new_{name}"] = lambda graph, _, *arguments: RULES[name](graph, *arguments)


_register_fills("zeros", 0)
_register_fills("empty", 0)
_register_fills("ones", 1)
_register_fills("full")
RULES.update(fill=RULES["full_like"], zero=RULES["zeros_like"])
RULES["scalar_tensor"] = lambda graph, number, *_: graph.cast_like_result(number)[0]


@register_rule("copy")
def _translate_copy(graph: Translator, destination: Any, source: Any, *_: Any) -> str:
    if isinstance(source, Value) and not source.is_size and source.sample.shape == graph.result.shape:
        return graph.cast_like_result(source)[0]
    return _add_fill(graph, graph.add_node("Shape", destination), source)


@register_rule("octavo::fill_region")
def _translate_fill_region(graph: Translator, x: Value, starts: list[int], ends: list[int], fill_value: float) -> str:
    is_inside = graph.cast(True, torch.bool)
    for axis, (start, end) in enumerate(zip(starts, ends, strict=True)):
        if (start, end) == (0, sys.maxsize):
            continue
        length = graph.get_size(x, axis)
        indices = graph.add_node("Range", *(graph.cast(number, torch.int64) for number in (0, length, 1)))
        indices = graph.add_node("Reshape", indices, [-1] + [1] * (len(starts) - axis - 1))
        for op_type, bound in (("GreaterOrEqual", start), ("Less", end)):
            index = graph.cast(graph.call_operator(operator.add, length, bound) if bound < 0 else bound, torch.int64)
            is_inside = graph.add_node("And", is_inside, graph.add_node(op_type, indices, index))
    return graph.add_node("Where", is_inside, *graph.cast_like_result(fill_value), x)


@register_rule("arange")
def _translate_arange(graph: Translator, *arguments: Any) -> str:
    numbers = arguments[:-4]  # the last four are dtype, layout, device and pin_memory
    start, end, step = [0, *numbers, 1] if len(numbers) == 1 else [*numbers, 1][:3]
    return graph.add_node("Range", *graph.cast_like_result(start, end, step))
