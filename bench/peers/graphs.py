"""ONNX graph utilities: static shape inference, removal of Q/DQ nodes, and convolution geometry."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

Shapes = dict[str, list[int]]
QDQ_OP_TYPES = ("QuantizeLinear", "DequantizeLinear")


def get_attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


@dataclass
class StaticGraph:
    """A graph specialized to one input size. Nodes that do not depend on input values are folded, except Q/DQ."""

    input_name: str
    output_name: str
    nodes: list[onnx.NodeProto]
    constants: dict[str, Any]
    shapes: Shapes


def load_static_graph(path: Path, shape: list[int]) -> StaticGraph:
    """Infers shapes node by node: whole-graph inference in ONNX fails after a Pad or Slice with dynamic bounds."""
    model = onnx.load(path)
    opset = next(entry.version for entry in model.opset_import if not entry.domain)
    graph = StaticGraph(model.graph.input[0].name, model.graph.output[0].name, [], {}, {})
    types: dict[str, onnx.TypeProto] = {}

    def declare_tensor(name: str, element_type: int, dimensions: Any) -> None:
        graph.shapes[name] = list(dimensions)
        types[name] = helper.make_tensor_type_proto(element_type, graph.shapes[name])

    def define_constant(name: str, value: Any) -> None:
        graph.constants[name] = value = np.asarray(value)
        declare_tensor(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)

    declare_tensor(graph.input_name, onnx.TensorProto.FLOAT, shape)
    for tensor in model.graph.initializer:
        define_constant(tensor.name, numpy_helper.to_array(tensor))
    for node in model.graph.node:
        inputs = [name for name in node.input if name]
        constant_inputs = {name: graph.constants[name] for name in inputs if name in graph.constants}
        if node.op_type == "Shape":
            attributes = get_attributes(node)
            define_constant(
                node.output[0],
                np.array(graph.shapes[inputs[0]][attributes.get("start") : attributes.get("end")], np.int64),
            )
        elif constant_inputs.keys() == set(inputs) and node.op_type not in QDQ_OP_TYPES:
            values = ReferenceEvaluator(node, opsets={"": opset}).run(None, constant_inputs)
            for name, value in zip(node.output, values, strict=True):
                define_constant(name, value)
        else:
            graph.nodes.append(node)
            # Only inputs of rank 0 or 1 can determine a shape, and weights are slow to copy.
            shape_inputs = {
                name: numpy_helper.from_array(value) for name, value in constant_inputs.items() if value.ndim < 2
            }
            schema = onnx.defs.get_schema(node.op_type, opset)
            output_types = onnx.shape_inference.infer_node_outputs(
                schema, node, {name: types[name] for name in inputs}, shape_inputs
            )
            for name, type_proto in output_types.items():
                declare_tensor(
                    name,
                    type_proto.tensor_type.elem_type,
                    [dimension.dim_value for dimension in type_proto.tensor_type.shape.dim],
                )
    return graph


def remove_quantization(path: Path) -> onnx.ModelProto:
    """Recovers the float32 network from the output of ONNX Runtime's static quantizer."""
    model = onnx.load(path)
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    producers = {name: node.op_type for node in model.graph.node for name in node.output}
    outputs = {output.name for output in model.graph.output}
    aliases: dict[str, str] = {}
    nodes = []
    for node in model.graph.node:
        node.input[:] = [aliases.get(name, name) for name in node.input]
        if node.op_type not in QDQ_OP_TYPES:
            nodes.append(node)
            continue
        input_name, output_name, scale = node.input[0], node.output[0], constants[node.input[1]]
        zero_point = constants[node.input[2]] if len(node.input) > 2 else np.zeros_like(scale, np.uint8)
        if node.op_type == "DequantizeLinear" and input_name in constants:
            broadcast_shape = [
                -1 if axis == get_attributes(node).get("axis", 1) else 1 for axis in range(constants[input_name].ndim)
            ]
            scale, zero_point = (
                value.reshape(broadcast_shape if value.size > 1 else []) for value in (scale, zero_point)
            )
            constants[output_name] = np.asarray(
                (constants[input_name].astype(np.float32) - zero_point) * scale, np.float32
            )
        elif (
            producers.get(input_name) in ("Conv", "ConvTranspose", "Add")
            and zero_point == np.iinfo(zero_point.dtype).min
        ):
            # The quantizer removes a Relu or Clip and relies on saturation to the quantized range.
            range_max = round(255 * scale.item(), 3)
            clip_bounds = {f"{output_name}.min": 0, f"{output_name}.max": range_max} if range_max in (1, 6) else {}
            constants |= {name: np.array(bound, np.float32) for name, bound in clip_bounds.items()}
            nodes.append(helper.make_node("Clip" if clip_bounds else "Relu", [input_name, *clip_bounds], [output_name]))
        elif output_name in outputs:
            nodes.append(helper.make_node("Identity", [input_name], [output_name]))
        else:
            aliases[output_name] = input_name
    used_names = {name for node in nodes for name in node.input}
    initializers = [numpy_helper.from_array(value, name) for name, value in constants.items() if name in used_names]
    graph = helper.make_graph(nodes, model.graph.name, model.graph.input, model.graph.output, initializers)
    opsets = [entry for entry in model.opset_import if not entry.domain]
    return helper.make_model(graph, opset_imports=opsets, ir_version=model.ir_version)


@dataclass
class Convolution:
    is_transposed: bool
    group_count: int
    input_shape: list[int]  # channels, height, width
    output_shape: list[int]
    kernel_shape: list[int]
    strides: list[int]
    dilations: list[int]
    pad_begin: list[int]

    def count_multiply_adds(self) -> int:
        pixel_count = math.prod((self.input_shape if self.is_transposed else self.output_shape)[1:])
        return (
            pixel_count * math.prod(self.kernel_shape) * self.input_shape[0] * self.output_shape[0] // self.group_count
        )


def parse_convolution(node: onnx.NodeProto, shapes: Shapes) -> Convolution:
    attributes = get_attributes(node)
    return Convolution(
        is_transposed=node.op_type == "ConvTranspose",
        group_count=attributes.get("group", 1),
        input_shape=shapes[node.input[0]][1:],
        output_shape=shapes[node.output[0]][1:],
        kernel_shape=shapes[node.input[1]][2:],
        strides=attributes.get("strides", [1, 1]),
        dilations=attributes.get("dilations", [1, 1]),
        pad_begin=attributes.get("pads", [0] * 4)[:2],
    )
