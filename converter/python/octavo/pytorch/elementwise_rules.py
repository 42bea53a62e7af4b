"""Activations, arithmetic and comparisons on tensors."""

import math
from typing import Any

import torch

from .onnx_graph import UnsupportedOperator, Value, get_dtype, get_rank, list_values
from .translator import RULES, Rule, Translator, make_unary_rule, register_rule


def _cast_operands(graph: Translator, *items: Any) -> list[str]:
    """To the type that the operator computes in, which must be float32 or bool unless it computes on sizes."""
    dtype = get_dtype(graph.result)
    if dtype not in (torch.float32, torch.bool) and not all(value.is_size for value in list_values(items)):
        raise UnsupportedOperator(f"on {dtype}")
    return graph.cast_like_result(*items)


def _make_rule(op_type: str) -> Rule:
    def translate_operator(graph: Translator, *operands: Any) -> str:
        if op_type in _LOGICAL_OP_TYPES and graph.result.dtype != torch.bool:
            raise UnsupportedOperator(f"on {graph.result.dtype}")
        names = map(graph.cast, operands) if op_type in COMPARISONS.values() else _cast_operands(graph, *operands)
        return graph.add_node(op_type, *names)

    return translate_operator


COMPARISONS = {"gt": "Greater", "lt": "Less", "ge": "GreaterOrEqual", "le": "LessOrEqual", "eq": "Equal"}
_LOGICAL_OP_TYPES = ("And", "Or", "Xor", "Not")
_SAME_NAMES = "Abs Ceil Erf Exp Floor HardSwish Log Mish Mul Neg Reciprocal Relu Selu Sigmoid Sign Sqrt Tanh"
_OP_TYPES = {name.lower(): name for name in _SAME_NAMES.split()} | COMPARISONS
_OP_TYPES |= {"silu": "Swish", "maximum": "Max", "minimum": "Min", "true_divide": "Div"}
for _pattern in ("logical_{}", "bitwise_{}", "__{}__"):
    _OP_TYPES |= {_pattern.format(name.lower()): name for name in _LOGICAL_OP_TYPES}
RULES.update({name: _make_rule(op_type) for name, op_type in _OP_TYPES.items()})


def _add_sum(graph: Translator, op_type: str, a: Any, b: Any, alpha: Any = 1) -> str:
    lhs, rhs = _cast_operands(graph, a, b)
    if graph.result.dtype == torch.bool:
        return graph.add_node("Or", lhs, rhs if alpha else lhs)
    rhs = rhs if alpha == 1 else graph.add_node("Mul", rhs, *_cast_operands(graph, alpha))
    return graph.add_node(op_type, lhs, rhs)


RULES["add"] = lambda graph, *arguments: _add_sum(graph, "Add", *arguments)
RULES["sub"] = lambda graph, *arguments: _add_sum(graph, "Sub", *arguments)
RULES["rsub"] = lambda graph, a, b, alpha: _add_sum(graph, "Sub", b, a, alpha)
RULES["ne"] = lambda graph, a, b: graph.add_node("Not", RULES["eq"](graph, a, b))
RULES["rsqrt"] = lambda graph, x: graph.add_node("Reciprocal", RULES["sqrt"](graph, x))
RULES["expm1"] = lambda graph, x: graph.add_node("Sub", RULES["exp"](graph, x), 1)
RULES["log1p"] = lambda graph, x: graph.add_node("Log", RULES["add"](graph, x, 1))
RULES["log2"] = lambda graph, x: graph.add_node("Div", RULES["log"](graph, x), math.log(2))
RULES["log10"] = lambda graph, x: graph.add_node("Div", RULES["log"](graph, x), math.log(10))
RULES["log_sigmoid"] = lambda graph, x: graph.add_node("Neg", graph.add_node("Softplus", graph.add_node("Neg", x)))
RULES["leaky_relu"] = lambda graph, x, slope: graph.add_node("LeakyRelu", x, alpha=float(graph.specialize(slope)))
RULES["celu"] = lambda graph, x, alpha: graph.add_node("Celu", x, alpha=float(graph.specialize(alpha)))
RULES["hardsigmoid"] = make_unary_rule("HardSigmoid", alpha=1 / 6, beta=0.5)
RULES["gelu"] = make_unary_rule("Gelu", "approximate")


@register_rule("elu")
def _translate_elu(graph: Translator, x: Value, *parameters: Any) -> str:
    alpha, gamma, input_scale = map(float, graph.specialize(parameters))
    if input_scale != 1:  # CELU, as torch.export decomposes it
        if gamma != 1 or not math.isclose(alpha * input_scale, 1):
            raise UnsupportedOperator(f"with input_scale={input_scale}")
        return graph.add_node("Celu", x, alpha=alpha)
    return graph.add_node("Elu", x, alpha=alpha) if gamma == 1 else graph.add_node("Selu", x, alpha=alpha, gamma=gamma)


@register_rule("softplus")
def _translate_softplus(graph: Translator, x: Value, *parameters: Any) -> str:
    beta, threshold = graph.specialize(parameters)
    scaled_input = x if beta == 1 else graph.add_node("Mul", x, beta)
    result = graph.add_node("Softplus", scaled_input)
    result = result if beta == 1 else graph.add_node("Div", result, beta)
    if threshold >= 15:  # above this, softplus(x) equals x in float32
        return result
    return graph.add_node("Where", graph.add_node("Greater", scaled_input, threshold), x, result)


@register_rule("round")
def _translate_round(graph: Translator, x: Value, decimals: int = 0) -> str:
    if decimals:
        raise UnsupportedOperator(f"with decimals={decimals}")
    return graph.add_node("Round", *_cast_operands(graph, x))


@register_rule("div")
def _translate_div(graph: Translator, a: Any, b: Any, rounding_mode: str | None = None) -> str:
    if rounding_mode:
        raise UnsupportedOperator(f"with rounding_mode='{rounding_mode}'")
    return graph.add_node("Div", *_cast_operands(graph, a, b))


@register_rule("pow", "square")
def _translate_pow(graph: Translator, base: Any, exponent: Any = 2) -> str:
    if not isinstance(base, Value) and get_rank(base) == 0 and base > 0:
        return graph.add_node("Exp", graph.add_node("Mul", *_cast_operands(graph, exponent, math.log(base))))
    return graph.add_node("Pow", *_cast_operands(graph, base, exponent))


@register_rule("clamp", "clip", "hardtanh", "clamp_min")
def _translate_clamp(graph: Translator, x: Any, low: Any, high: Any = None) -> str:
    result, *limits = (None if item is None else _cast_operands(graph, item)[0] for item in (x, low, high))
    if not list_values([low, high]) and get_rank(low) == get_rank(high) == 0:
        return graph.add_node("Clip", result, *limits)
    for op_type, limit in zip(("Max", "Min"), limits, strict=True):
        result = graph.add_node(op_type, result, limit) if limit else result
    return str(result)


@register_rule("prelu", "_prelu_kernel")
def _translate_prelu(graph: Translator, x: Value, slopes: Any) -> str:
    return graph.add_node("PRelu", x, graph.specialize(slopes).reshape(-1, *[1] * (get_rank(x) - 2)))


@register_rule("where")
def translate_where(graph: Translator, condition: Any, *choices: Any) -> str:
    if not choices:
        raise UnsupportedOperator("as a search for indices")
    return graph.add_node("Where", graph.cast(condition, torch.bool), *_cast_operands(graph, *choices))


RULES["relu6"] = lambda graph, x, *_: _translate_clamp(graph, x, 0, 6)
RULES["clamp_max"] = lambda graph, x, high: _translate_clamp(graph, x, None, high)
RULES["masked_fill"] = lambda graph, x, mask, fill_value: translate_where(graph, mask, fill_value, x)


@register_rule("to", "_to_copy", "type_as", "clone", "contiguous", "detach", "alias", "lift_fresh_copy")
def _translate_cast(graph: Translator, x: Any, *_: Any) -> Any:
    if not isinstance(x, Value):
        return graph.result  # a constant that only takes its type from the input
    if (dtype := get_dtype(graph.result)) in (torch.float16, torch.bfloat16):
        raise UnsupportedOperator(f"{dtype}, whose rounding Octavo does not have; leave the model in float32")
    return graph.cast(x, dtype)
