"""Rewrites a model from ONNX Runtime's static quantizer as an int8 .tflite with the same weights and scales.

It supports the operators of most of the benchmark's networks. A float32 model stays in float32.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema
from graphs import QDQ_OP_TYPES, get_attributes, load_static_graph, parse_convolution

TENSOR_TYPES = {"float32": schema.TensorType.FLOAT32, "int32": schema.TensorType.INT32, "int8": schema.TensorType.INT8}
CHANNELS_LAST_AXES = [0, 3, 1, 2]  # the NHWC index of each NCHW axis
CLIP_OPERATORS = {(0, 1): "RELU_0_TO_1", (0, 6): "RELU6"}
SAME, VALID = schema.Padding.SAME, schema.Padding.VALID


@dataclass(frozen=True)
class QuantizationParams:
    """The quantization parameters of an int8 tensor."""

    scale: float
    zero_point: int


@dataclass(frozen=True)
class Tensor:
    index: int
    shape: tuple[int, ...]
    quantization: QuantizationParams | None  # None for float32


class ModelWriter:
    def __init__(self) -> None:
        self.graph = schema.SubGraphT(tensors=[], operators=[])
        self.model = schema.ModelT(version=3, operatorCodes=[], subgraphs=[self.graph], buffers=[schema.BufferT()])

    def add_tensor(self, shape: Any, dtype: str, scales: Any = None, zero_point: int = 0, axis: int = 0) -> int:
        tensor = schema.TensorT(shape=list(shape), type=TENSOR_TYPES[dtype], name=str(len(self.graph.tensors)))
        if scales is not None:
            scales = np.ravel(scales).tolist()
            tensor.quantization = schema.QuantizationParametersT(
                scale=scales, zeroPoint=[zero_point] * len(scales), quantizedDimension=axis
            )
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def add_constant(self, array: Any, scales: Any = None, zero_point: int = 0, axis: int = 0) -> int:
        array = np.array(array, np.int32) if isinstance(array, list) else np.ascontiguousarray(array)
        index = self.add_tensor(array.shape, array.dtype.name, scales, zero_point, axis)
        self.graph.tensors[index].buffer = len(self.model.buffers)
        self.model.buffers.append(schema.BufferT(data=np.frombuffer(array.tobytes(), np.uint8)))
        return index

    def add_activation_tensor(self, shape: Any, quantization: QuantizationParams | None) -> Tensor:
        index = (
            self.add_tensor(shape, "int8", quantization.scale, quantization.zero_point)
            if quantization
            else self.add_tensor(shape, "float32")
        )
        return Tensor(index, tuple(shape), quantization)

    def add_operator(
        self, op: str, inputs: list[int], shape: Any, quantization: QuantizationParams | None, options: Any = None
    ) -> Tensor:
        output_tensor, builtin_code = (
            self.add_activation_tensor(shape, quantization),
            getattr(schema.BuiltinOperator, op),
        )
        self.model.operatorCodes.append(
            schema.OperatorCodeT(deprecatedBuiltinCode=min(builtin_code, 127), builtinCode=builtin_code)
        )
        operator = schema.OperatorT(opcodeIndex=len(self.graph.operators), inputs=inputs, outputs=[output_tensor.index])
        if options is not None:
            operator.builtinOptions = options
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__[:-1])
        self.graph.operators.append(operator)
        return output_tensor

    def convert_type(self, x: Tensor, quantization: QuantizationParams | None) -> Tensor:
        return (
            x
            if x.quantization == quantization
            else self.add_operator("QUANTIZE" if quantization else "DEQUANTIZE", [x.index], x.shape, quantization)
        )

    def add_reshape(self, x: Tensor, shape: Any) -> Tensor:
        return self.add_operator("RESHAPE", [x.index, self.add_constant(list(shape))], shape, x.quantization)

    def add_slice(self, x: Tensor, begin: list[int], shape: Any) -> Tensor:
        return self.add_operator(
            "SLICE", [x.index, self.add_constant(begin), self.add_constant(list(shape))], shape, x.quantization
        )

    def serialize_model(self, input_tensor: Tensor, output_tensor: Tensor) -> bytes:
        self.graph.inputs, self.graph.outputs = [input_tensor.index], [output_tensor.index]
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())


class Translator:
    def __init__(self, path: Path, shape: list[int], use_float_prelu: bool) -> None:
        self.graph, self.use_float_prelu, self.writer = load_static_graph(path, shape), use_float_prelu, ModelWriter()
        self.shapes, self.constants = self.graph.shapes, self.graph.constants
        self.producers = {name: node for node in self.graph.nodes for name in node.output}
        quantize_nodes = [node for node in self.graph.nodes if node.op_type == "QuantizeLinear"]
        self.quantization_by_tensor = {node.input[0]: self.get_quantization(node) for node in quantize_nodes}
        self.input_tensor = self.writer.add_activation_tensor(self.get_channels_last_shape(self.graph.input_name), None)
        self.tensors = {self.graph.input_name: self.input_tensor}

    def get_quantization(self, node: onnx.NodeProto) -> QuantizationParams:
        scale, zero_point = (self.constants[name] for name in node.input[1:])
        return QuantizationParams(scale.item(), zero_point.item() - (128 if zero_point.dtype == np.uint8 else 0))

    def get_channels_last_shape(self, name: str) -> list[int]:
        if len(self.shapes[name]) != 4:
            raise NotImplementedError(f"tensor {name} has rank {len(self.shapes[name])}; to_tflite.py requires rank 4")
        batch_size, channel_count, height, width = self.shapes[name]
        return [batch_size, height, width, channel_count]

    def get_weights_and_scales(self, name: str) -> tuple[Any, Any]:
        """Returns the constant's values, and their scales if they are quantized."""
        if name in self.constants:
            return self.constants[name], None
        quantized_name, scales_name = self.producers[name].input[:2]
        return self.constants[quantized_name], self.constants[scales_name]

    def is_constant(self, name: str) -> bool:
        """Returns whether the tensor is a constant, possibly followed by Q/DQ."""
        node = self.producers.get(name)
        return name in self.constants or (
            node is not None and node.op_type in QDQ_OP_TYPES and self.is_constant(node.input[0])
        )

    def add_constant_operand(self, name: str) -> Tensor:
        """Adds a constant that is broadcast against a feature map."""
        constant_name = name
        while constant_name not in self.constants:
            constant_name = self.producers[constant_name].input[0]
        array, quantization = (
            self.constants[constant_name],
            self.get_quantization(self.producers[name]) if constant_name != name else None,
        )
        if quantization and array.dtype == np.float32:
            array = np.clip(np.rint(array / quantization.scale) + quantization.zero_point, -128, 127)
        elif array.dtype == np.uint8:
            array = array.astype(np.int32) - 128
        array = np.array(array, np.int8 if quantization else np.float32, ndmin=4).transpose(0, 2, 3, 1)
        index = (
            self.writer.add_constant(array, quantization.scale, quantization.zero_point)
            if quantization
            else self.writer.add_constant(array)
        )
        return Tensor(index, array.shape, quantization)

    def get_tensor(self, name: str) -> Tensor:
        if name not in self.tensors:
            self.tensors[name] = (
                self.add_constant_operand(name) if self.is_constant(name) else self.translate_node(name)
            )
        return self.tensors[name]

    def translate_node(self, name: str) -> Tensor:
        node = self.producers[name]
        writer, op, x, attributes = self.writer, node.op_type, self.get_tensor(node.input[0]), get_attributes(node)
        if op in ("DequantizeLinear", "Identity"):
            return x
        if op == "QuantizeLinear":
            # TFLite fixes a sigmoid's output quantization, and its converter would not requantize it.
            follows_sigmoid = (
                x.quantization
                and node.input[0] in self.producers
                and self.producers[node.input[0]].op_type == "Sigmoid"
            )
            return x if follows_sigmoid else writer.convert_type(x, self.get_quantization(node))
        shape, quantization = self.get_channels_last_shape(name), self.quantization_by_tensor.get(name)
        if op in ("Conv", "ConvTranspose"):
            return self.translate_convolution(node, x, shape, quantization)
        if op in ("Add", "Sub", "Mul", "Div", "Concat"):
            return self.translate_multi_input(
                op, [self.get_tensor(input_name) for input_name in node.input], shape, quantization
            )
        if op == "Pow" and self.constants[node.input[1]] == 2:
            return self.translate_multi_input("Mul", [x, x], shape, quantization)
        if op in ("GlobalAveragePool", "ReduceMean"):
            axes = writer.add_constant([CHANNELS_LAST_AXES[axis] for axis in attributes.get("axes", [2, 3])])
            options = schema.ReducerOptionsT(keepDims=True)
            x = x if quantization else writer.convert_type(x, None)
            return writer.add_operator("MEAN", [x.index, axes], shape, x.quantization and quantization, options)
        if op in ("Slice", "Split", "Pad"):
            return x if list(x.shape) == shape else self.translate_slice_or_pad(node, name, x, shape)
        if op == "DepthToSpace":
            # TFLite's DEPTH_TO_SPACE uses DCR order, not CRD. XNNPACK runs either as one transpose.
            block_size, (_, height, width, _) = attributes["blocksize"], x.shape
            x = writer.add_reshape(x, [height, width, shape[3], block_size, block_size])
            permutation = writer.add_constant([0, 3, 1, 4, 2])
            x = writer.add_operator(
                "TRANSPOSE", [x.index, permutation], [height, block_size, width, block_size, shape[3]], x.quantization
            )
            return writer.add_reshape(x, shape)
        if op == "MaxPool":
            (stride_y, stride_x), (height, width) = attributes["strides"], attributes["kernel_shape"]
            options = schema.Pool2DOptionsT(VALID, stride_x, stride_y, width, height)
            return writer.add_operator("MAX_POOL_2D", [x.index], shape, x.quantization, options)
        if op == "Resize":
            inputs = [x.index, writer.add_constant(shape[1:3])]
            if attributes["mode"] == b"nearest":
                return writer.add_operator(
                    "RESIZE_NEAREST_NEIGHBOR", inputs, shape, x.quantization, schema.ResizeNearestNeighborOptionsT()
                )
            options = schema.ResizeBilinearOptionsT(halfPixelCenters=True)
            return writer.add_operator("RESIZE_BILINEAR", inputs, shape, x.quantization, options)
        return self.translate_activation(node, x, quantization if x.quantization else None)

    def translate_multi_input(
        self, op: str, operands: list[Tensor], shape: list[int], quantization: QuantizationParams | None
    ) -> Tensor:
        quantization = quantization if op != "Div" and all(operand.quantization for operand in operands) else None
        if op == "Concat" or not quantization:
            converted_operands = {
                operand: self.writer.convert_type(operand, quantization) for operand in dict.fromkeys(operands)
            }
            operands = [converted_operands[operand] for operand in operands]
        options = schema.ConcatenationOptionsT(axis=3) if op == "Concat" else getattr(schema, f"{op}OptionsT")()
        name = "CONCATENATION" if op == "Concat" else op.upper()
        return self.writer.add_operator(name, [operand.index for operand in operands], shape, quantization, options)

    def translate_slice_or_pad(self, node: onnx.NodeProto, name: str, x: Tensor, shape: list[int]) -> Tensor:
        begin = [0] * 4
        if node.op_type == "Slice":
            for start, axis in zip(self.constants[node.input[1]], self.constants[node.input[3]], strict=True):
                begin[CHANNELS_LAST_AXES[axis]] = int(start) % x.shape[CHANNELS_LAST_AXES[axis]]
        elif node.op_type == "Split":
            axis, preceding_outputs = get_attributes(node)["axis"], node.output[: list(node.output).index(name)]
            begin[CHANNELS_LAST_AXES[axis]] = sum(self.shapes[output_name][axis] for output_name in preceding_outputs)
        else:
            pads = self.constants[node.input[1]].reshape(2, 4).T[[0, 2, 3, 1]].astype(np.int32)
            if pads.max() > 0:
                inputs = [x.index, self.writer.add_constant(pads)]
                if get_attributes(node).get("mode") == b"reflect":
                    return self.writer.add_operator(
                        "MIRROR_PAD", inputs, shape, x.quantization, schema.MirrorPadOptionsT()
                    )
                return self.writer.add_operator("PAD", inputs, shape, x.quantization)
            begin = (-pads[:, 0]).tolist()
        return self.writer.add_slice(x, begin, shape)

    def translate_activation(self, node: onnx.NodeProto, x: Tensor, quantization: QuantizationParams | None) -> Tensor:
        writer = self.writer
        if node.op_type == "Sigmoid":
            return writer.add_operator(
                "LOGISTIC", [x.index], x.shape, x.quantization and QuantizationParams(1 / 256, -128)
            )
        if node.op_type == "Relu":
            return writer.add_operator("RELU", [x.index], x.shape, x.quantization)
        if node.op_type == "Clip":
            op = CLIP_OPERATORS[tuple(self.constants[bound_name].item() for bound_name in node.input[1:])]
            return writer.add_operator(op, [x.index], x.shape, x.quantization)
        if node.op_type in ("Sqrt", "Tanh"):
            return writer.add_operator(node.op_type.upper(), [writer.convert_type(x, None).index], x.shape, None)
        if node.op_type == "LeakyRelu":
            options = schema.LeakyReluOptionsT(alpha=get_attributes(node)["alpha"])
            return writer.add_operator("LEAKY_RELU", [x.index], x.shape, quantization, options)
        if node.op_type != "PRelu":
            raise NotImplementedError(f"to_tflite.py has no translation of {node.op_type}")
        slopes = self.constants[node.input[1]].reshape(1, 1, -1)
        if self.use_float_prelu or not quantization:
            return writer.add_operator(
                "PRELU", [writer.convert_type(x, None).index, writer.add_constant(slopes)], x.shape, None
            )
        scale = np.abs(slopes).max() / 127
        return writer.add_operator(
            "PRELU",
            [x.index, writer.add_constant(np.rint(slopes / scale).astype(np.int8), scale)],
            x.shape,
            quantization,
        )

    def translate_convolution(
        self, node: onnx.NodeProto, x: Tensor, shape: list[int], quantization: QuantizationParams | None
    ) -> Tensor:
        writer = self.writer
        weights, scales = self.get_weights_and_scales(node.input[1])
        layer = parse_convolution(node, self.shapes)
        if scales is None:
            x, quantization = writer.convert_type(x, None), None
        is_depthwise = layer.group_count == layer.input_shape[0] > 1
        permutation = (1, 2, 3, 0) if layer.is_transposed or is_depthwise else (0, 2, 3, 1)
        kernel = writer.add_constant(weights.transpose(permutation), scales, axis=3 if is_depthwise else 0)
        if len(node.input) > 2:
            bias = writer.add_constant(*self.get_weights_and_scales(node.input[2]))
        elif x.quantization:
            bias = writer.add_constant(np.zeros(shape[3], np.int32), x.quantization.scale * scales)
        else:
            bias = writer.add_constant(np.zeros(shape[3], np.float32))
        option_fields = {"strideH": layer.strides[0], "strideW": layer.strides[1]}
        input_size, output_size = (
            np.array(tensor_shape[1:]) for tensor_shape in (layer.input_shape, layer.output_shape)
        )
        unstrided_size, strided_size = (output_size, input_size) if layer.is_transposed else (input_size, output_size)
        required_size = (strided_size - 1) * layer.strides + (np.array(layer.kernel_shape) - 1) * layer.dilations + 1
        padding = np.maximum(required_size - unstrided_size, 0)
        is_same_padding = (strided_size == -(-unstrided_size // layer.strides)).all() and (
            padding // 2 == layer.pad_begin
        ).all()
        if layer.is_transposed:
            uncropped_shape = shape if is_same_padding else [1, *required_size.tolist(), shape[3]]
            options = schema.TransposeConvOptionsT(padding=SAME if is_same_padding else VALID, **option_fields)
            y = writer.add_operator(
                "TRANSPOSE_CONV",
                [writer.add_constant(uncropped_shape), kernel, x.index, bias],
                uncropped_shape,
                quantization,
                options,
            )
            return y if uncropped_shape == shape else writer.add_slice(y, [0, *layer.pad_begin, 0], shape)
        if not is_same_padding and any(layer.pad_begin):
            pads = np.array([[0, 0], *zip(layer.pad_begin, layer.pad_begin, strict=True), [0, 0]], np.int32)
            x = writer.add_operator(
                "PAD", [x.index, writer.add_constant(pads)], (x.shape + pads.sum(1)).tolist(), x.quantization
            )
        option_fields |= {"dilationHFactor": layer.dilations[0], "dilationWFactor": layer.dilations[1]}
        option_fields["padding"] = SAME if is_same_padding else VALID
        if is_depthwise:
            options = schema.DepthwiseConv2DOptionsT(depthMultiplier=shape[3] // layer.group_count, **option_fields)
            return writer.add_operator("DEPTHWISE_CONV_2D", [x.index, kernel, bias], shape, quantization, options)
        return writer.add_operator(
            "CONV_2D", [x.index, kernel, bias], shape, quantization, schema.Conv2DOptionsT(**option_fields)
        )


def translate_model(path: Path, shape: list[int], use_float_prelu: bool = False) -> bytes:
    """The input and output are float32 NHWC. `use_float_prelu` can be faster, since XNNPACK may lack an int8 PReLU."""
    translator = Translator(path, shape, use_float_prelu)
    # Topological order keeps the recursion shallow.
    for name in translator.producers:
        if not translator.is_constant(name):
            translator.get_tensor(name)
    output_tensor = translator.writer.convert_type(translator.get_tensor(translator.graph.output_name), None)
    return translator.writer.serialize_model(translator.input_tensor, output_tensor)
