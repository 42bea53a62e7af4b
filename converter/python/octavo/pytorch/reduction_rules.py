"""Sums, means, extrema and normalizations."""

import operator
from typing import Any

import torch

from .onnx_graph import UnsupportedOperator, Value, get_dtype, get_rank
from .size_rules import count_elements
from .translator import DECOMPOSITIONS, RULES, Translator, make_unary_rule, register_rule

aten = torch.ops.aten


def _normalize_axes(x: Any, axes: Any) -> list[int]:
    axes = [axes] if isinstance(axes, int) else axes or range(get_rank(x))
    return sorted(axis % max(get_rank(x), 1) for axis in axes)


def _add_reduction(graph: Translator, op_type: str, x: Value, axes: Any = None, keepdim: bool = False) -> str:
    dtype = get_dtype(graph.result[0] if isinstance(graph.result, tuple) else graph.result)
    if dtype != torch.float32 and not x.is_size:
        raise UnsupportedOperator(f"in {dtype}; call float() first")
    return graph.add_node(f"Reduce{op_type}", graph.cast(x, dtype), _normalize_axes(x, axes), keepdims=keepdim)


@register_rule("argmax", "argmin")
def _translate_arg_extremum(graph: Translator, x: Value, axis: int | None, keepdim: bool) -> str:
    if axis is None:
        raise UnsupportedOperator("without a dimension")
    return graph.add_node(f"Arg{graph.operation[-3:].title()}", graph.cast(x), axis=axis, keepdims=keepdim)


@register_rule("max", "min")
def _translate_extremum(graph: Translator, x: Any, *arguments: Any) -> Any:
    """torch.max and torch.min take one tensor, two tensors, or a tensor and a dimension."""
    if len(arguments) == 1:
        return RULES[f"{graph.operation}imum"](graph, x, *arguments)
    values = _add_reduction(graph, graph.operation.title(), x, *arguments)
    return [values, _translate_arg_extremum(graph, x, *arguments)] if arguments else values


RULES["mean"] = lambda graph, *arguments: _add_reduction(graph, "Mean", *arguments[:-1])  # the last one is dtype
RULES["sum"] = lambda graph, *arguments: _add_reduction(graph, "Sum", *arguments[:-1])
RULES["amax"] = lambda graph, *arguments: _add_reduction(graph, "Max", *arguments)
RULES["amin"] = lambda graph, *arguments: _add_reduction(graph, "Min", *arguments)
RULES["softmax"] = RULES["_softmax"] = make_unary_rule("Softmax", "axis")
RULES["log_softmax"] = RULES["_log_softmax"] = make_unary_rule("LogSoftmax", "axis")


@register_rule("linalg_vector_norm")
def _translate_vector_norm(graph: Translator, x: Value, order: Any, axes: Any, keepdim: bool, _: Any) -> str:
    if order not in (1, 2):
        raise UnsupportedOperator(f"with ord={order}, not 1 or 2")
    return _add_reduction(graph, f"L{int(order)}", x, axes, keepdim)


@register_rule("var", "std", "var_mean", "std_mean", table=DECOMPOSITIONS)
def _decompose_variance(graph: Translator, x: Any, *options: Any) -> Any:
    """The overloads take `unbiased` alone, or the dimensions, `unbiased` or a correction, and `keepdim`."""
    axes, correction, keepdim = options if len(options) == 3 else (None, options[0], False)
    call, axes = graph.call_operator, _normalize_axes(x, axes)
    correction = 1 if correction is None else float(correction)
    deviations = call(aten.sub.Tensor, x, call(aten.mean.dim, x, axes, True))
    result = call(aten.mean.dim, call(aten.pow.Tensor_Scalar, deviations, 2), axes, keepdim)
    if correction:
        count = count_elements(graph, x, axes)
        result = call(aten.mul.Scalar, result, call(operator.truediv, count, call(operator.sub, count, correction)))
    if graph.operation.startswith("std"):
        result = call(aten.sqrt.default, result)
    return (result, call(aten.mean.dim, x, axes, keepdim)) if graph.operation.endswith("mean") else result


def _add_channel_norm(graph: Translator, op_type: str, x: Value, *operands: Any, **attributes: Any) -> str:
    gamma, beta, *statistics = operands
    ones = torch.ones(graph.get_static_size(x, 1))
    gamma, beta = ones if gamma is None else gamma, ones * 0 if beta is None else beta
    return graph.add_node(op_type, x, *map(graph.cast, (gamma, beta, *statistics)), **attributes)


@register_rule("batch_norm", "_native_batch_norm_legit_functional", "instance_norm")
def _translate_batch_norm(graph: Translator, x: Value, *arguments: Any) -> str:
    gamma, beta, mean, variance, uses_input_statistics, _, epsilon = arguments[:7]
    if not uses_input_statistics:
        return _add_channel_norm(graph, "BatchNormalization", x, gamma, beta, mean, variance, epsilon=epsilon)
    if graph.operation != "instance_norm":
        raise UnsupportedOperator("with the statistics of the batch, which mixes its items; use instance_norm")
    return _add_channel_norm(graph, "InstanceNormalization", x, gamma, beta, epsilon=epsilon)


@register_rule("group_norm")
def _translate_group_norm(graph: Translator, x: Value, groups: Any, gamma: Any, beta: Any, eps: float, *_: Any) -> str:
    groups = graph.specialize(groups)
    return _add_channel_norm(graph, "GroupNormalization", x, gamma, beta, num_groups=groups, epsilon=eps)


@register_rule("layer_norm")
def _translate_layer_norm(graph: Translator, x: Value, shape: Any, gamma: Any, beta: Any, eps: float, *_: Any) -> str:
    # A single gamma broadcasts, so a norm over the pixels leaves their number free.
    gamma = torch.ones(1) if gamma is None else gamma
    return graph.add_node("LayerNormalization", x, gamma, beta, axis=-len(shape), epsilon=eps)


@register_rule("rms_norm")
def _translate_rms_norm(graph: Translator, x: Value, shape: Any, gamma: Any, eps: float | None) -> str:
    gamma, eps = torch.ones(1) if gamma is None else gamma, torch.finfo(torch.float32).eps if eps is None else eps
    return graph.add_node("RMSNormalization", x, gamma, axis=-len(shape), epsilon=eps)


# As torch.export decomposes them; the other two results are statistics for the backward pass.
RULES["native_layer_norm"] = lambda *args: [_translate_layer_norm(*args), None, None]
RULES["native_group_norm"] = lambda *args: [_translate_group_norm(*args[:2], args[7], *args[2:4], args[8]), None, None]
RULES["_native_batch_norm_legit_no_training"] = lambda *args: [RULES["batch_norm"](*args[:6], 0, *args[6:]), None, None]
