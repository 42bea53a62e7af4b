"""Convolutions, matrix products, pooling and resampling."""

import operator
from typing import Any

import torch

from .onnx_graph import OCTAVO_DOMAIN, UnsupportedOperator, Value, get_rank, list_values
from .operators import expand_pair
from .translator import DECOMPOSITIONS, RULES, Translator, register_rule

aten = torch.ops.aten


def _add_image_node(graph: Translator, op_type: str, x: Any, *inputs: Any, **attributes: Any) -> str:
    if get_rank(x) != 4:
        raise UnsupportedOperator(f"on a tensor of rank {get_rank(x)}, not batch x channels x height x width")
    return graph.add_node(op_type, graph.cast(x), *inputs, **attributes)


@register_rule("convolution")
def _translate_convolution(graph: Translator, x: Any, weights: Any, bias: Any, *arguments: Any) -> str:
    if isinstance(weights, Value):
        raise UnsupportedOperator("with weights that depend on the input")
    stride, padding, dilation, is_transposed, output_padding, groups = graph.specialize(arguments)
    kernel, dilation = list(weights.shape[2:]), expand_pair(dilation)
    if isinstance(padding, str):
        totals = [d * (k - 1) * (padding == "same") for d, k in zip(dilation, kernel, strict=False)]
        pads = [total // 2 for total in totals] + [total - total // 2 for total in totals]
    else:
        pads = expand_pair(padding) * 2
    attributes = dict(kernel_shape=kernel, strides=expand_pair(stride), pads=pads, dilations=dilation, group=groups)
    if is_transposed:
        attributes["output_padding"] = expand_pair(output_padding)
    return _add_image_node(graph, "ConvTranspose" if is_transposed else "Conv", x, weights, bias, **attributes)


RULES["conv2d"] = lambda graph, *arguments: _translate_convolution(graph, *arguments[:6], False, 0, arguments[6])


@register_rule("conv_transpose2d", table=DECOMPOSITIONS)
def _decompose_conv_transpose(graph: Translator, x: Any, weights: Any, bias: Any, *arguments: Any) -> Any:
    stride, padding, output_padding, (groups, _), dilation = map(expand_pair, arguments)
    call, operands = graph.call_operator, (x, weights, bias, stride, padding, dilation, True)
    if not list_values(output_padding):
        return call(aten.convolution.default, *operands, output_padding, groups)
    # output_size= makes the padding depend on the size. More of it only appends rows and columns, which are cropped.
    max_padding = [max(pair) - 1 for pair in zip(stride, dilation, strict=True)]
    y = call(aten.convolution.default, *operands, max_padding, groups)
    for axis, limit, amount in zip((2, 3), max_padding, output_padding, strict=True):
        end = call(operator.add, graph.get_size(y, axis), call(operator.sub, amount, limit))
        y = call(aten.slice.Tensor, y, axis, 0, end)
    return y


@register_rule("linear", "octavo::linear")
def _translate_linear(graph: Translator, x: Any, weights: Any, bias: Any) -> str:
    if get_rank(x) == 2:
        return graph.add_node("Gemm", x, weights, bias, transB=1)
    product = graph.add_node("MatMul", x, graph.add_node("Transpose", weights, perm=[1, 0]))
    return product if bias is None else graph.add_node("Add", product, bias)


@register_rule("addmm")
def _translate_addmm(graph: Translator, bias: Any, x: Any, weights: Any, beta: Any, alpha: Any) -> str:
    return graph.add_node("Gemm", x, weights, bias, alpha=float(alpha), beta=float(beta))


@register_rule("matmul", "mm", "bmm", "octavo::matmul")
def _translate_matmul(graph: Translator, a: Any, b: Any) -> str:
    return graph.add_node("MatMul", a, b)


@register_rule("max_pool2d", "avg_pool2d")
def _translate_pool(graph: Translator, x: Value, *arguments: Any) -> str:
    kernel, stride, padding, *options = graph.specialize(arguments)
    strides, pads = expand_pair(stride or kernel), expand_pair(padding) * 2
    window = dict(kernel_shape=expand_pair(kernel), strides=strides, pads=pads)
    if "max" in graph.operation:
        dilation, ceil_mode = options
        return _add_image_node(graph, "MaxPool", x, **window, dilations=expand_pair(dilation), ceil_mode=ceil_mode)
    ceil_mode, count_include_pad, divisor = options
    if divisor is not None:
        raise UnsupportedOperator(f"with divisor_override={divisor}")
    return _add_image_node(graph, "AveragePool", x, **window, ceil_mode=ceil_mode, count_include_pad=count_include_pad)


@register_rule("octavo::adaptive_max_pool2d", "adaptive_avg_pool2d", "_adaptive_avg_pool2d")
def _translate_adaptive_pool(graph: Translator, x: Value, size: Any) -> str:
    op_type = "MaxPool" if "max" in graph.operation else "AveragePool"
    if expand_pair(size) == [1, 1]:
        return _add_image_node(graph, f"Global{op_type}", x)
    return _add_image_node(graph, f"Adaptive{op_type}", x, expand_pair(size), domain=OCTAVO_DOMAIN)


RULES["max_pool2d_with_indices"] = lambda *arguments: [_translate_pool(*arguments), ""]
RULES["adaptive_max_pool2d"] = lambda *arguments: [_translate_adaptive_pool(*arguments), ""]


@register_rule("octavo::interpolate")
def _translate_resize(graph: Translator, x: Value, size: Any, factors: Any, mode: str, align_corners: bool) -> str:
    scales = graph.cast([1, 1, *graph.specialize(factors)], torch.float64) if factors else None
    sizes = None if factors else [graph.get_size(x, 0), graph.get_size(x, 1), *size]
    coordinates = "align_corners" if align_corners else "asymmetric" if mode == "nearest" else "half_pixel"
    attributes = dict(mode=mode.removeprefix("bi").removesuffix("-exact"), coordinate_transformation_mode=coordinates)
    return _add_image_node(graph, "Resize", x, None, scales, sizes, rule="pytorch", **attributes)


@register_rule("grid_sampler", "grid_sampler_2d")
def _translate_grid_sample(graph: Translator, x: Any, grid: Any, mode: int, padding: int, align_corners: bool) -> str:
    modes = dict(mode=("linear", "nearest", "cubic")[mode], padding_mode=("zeros", "border", "reflection")[padding])
    return _add_image_node(graph, "GridSample", x, grid, align_corners=align_corners, rule="pytorch", **modes)
