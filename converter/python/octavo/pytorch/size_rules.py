"""Sizes, and Python's arithmetic on them."""

import math
import operator
from typing import Any

import torch

from .elementwise_rules import COMPARISONS, translate_where
from .onnx_graph import get_dtype, get_onnx_type, get_rank
from .translator import DECOMPOSITIONS, SIZE_RULES, Rule, Translator, register_rule

DECOMPOSITIONS["sym_size"] = Translator.get_size


@register_rule("sym_numel", table=DECOMPOSITIONS)
def count_elements(graph: Translator, x: Any, axes: Any = None) -> Any:
    count: Any = 1
    for axis in range(get_rank(x)) if axes is None else axes:
        count = graph.call_operator(operator.mul, count, graph.get_size(x, axis))
    return count


def _make_rule(op_type: str) -> Rule:
    return lambda graph, *numbers: graph.add_node(op_type, *graph.cast_like_result(*numbers))


def _make_float64_rule(*op_types: str) -> Rule:
    """ONNX's integer division truncates, where Python's floors."""

    def translate_size(graph: Translator, *numbers: Any) -> str:
        names = [graph.cast(number, torch.float64) for number in numbers]
        for op_type in op_types:
            names = [graph.add_node(op_type, *names)]
        return graph.add_node("Cast", *names, to=get_onnx_type(get_dtype(graph.result)))

    return translate_size


def _translate_remainder(graph: Translator, a: Any, b: Any) -> Any:
    call = graph.call_operator
    return call(operator.sub, a, call(operator.mul, call(operator.floordiv, a, b), b)).name


_OP_TYPES: dict[Any, str] = {operator.add: "Add", operator.sub: "Sub", operator.mul: "Mul", operator.abs: "Abs"}
_OP_TYPES |= {torch.sym_min: "Min", torch.sym_max: "Max"}
_OP_TYPES |= {operator.and_: "And", operator.or_: "Or", torch.sym_not: "Not"}
_FLOAT64_OP_TYPES: dict[Any, str] = {getattr(operator, name): op_type for name, op_type in COMPARISONS.items()}
_FLOAT64_OP_TYPES |= {math.floor: "Floor", math.ceil: "Ceil", round: "Round", operator.pow: "Pow"}
_FLOAT64_OP_TYPES |= {operator.truediv: "Div", operator.floordiv: "Div Floor", operator.ne: "Equal Not"}
_FLOAT64_OP_TYPES |= dict.fromkeys((math.trunc, torch.sym_int, torch.sym_float, operator.pos), "")
SIZE_RULES.update({function: _make_rule(op_type) for function, op_type in _OP_TYPES.items()})
SIZE_RULES.update({function: _make_float64_rule(*names.split()) for function, names in _FLOAT64_OP_TYPES.items()})
SIZE_RULES[operator.mod] = _translate_remainder
SIZE_RULES[operator.neg] = lambda graph, a: SIZE_RULES[operator.sub](graph, 0, a)
SIZE_RULES[torch.sym_ite] = translate_where
