"""Seeded random TFLite models, and LiteRT's own kernels as their oracle."""

from dataclasses import dataclass

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from harness import RandomGenerator

TENSOR_TYPES = {"float32": 0, "int32": 2, "bool": 6, "int8": 9, "uint8": 3, "float64": 10}
NOMINAL_SCALE = 0.04  # every quantized tensor has approximately this scale
SAME, VALID = 0, 1


@dataclass(frozen=True)
class FeatureMap:
    index: int
    h: int
    w: int
    c: int


class TfliteModelBuilder(RandomGenerator):
    """Builds a graph one operator at a time. Tensor sizes are those at `input_shape`."""

    def __init__(self, seed):
        super().__init__(seed)
        self.is_int8 = seed % 3 == 2 and not self.is_exact
        self.has_dynamic_size = self.draw_integer(0, 2) > 0
        self.input_shape = (1, self.draw_integer(6, 14), self.draw_integer(6, 14), self.draw_choice(1, 3, 4))
        self.operator_names, self.feature_maps = [], []
        self.graph = schema.SubGraphT()
        self.graph.tensors, self.graph.operators = [], []
        self.buffers = [schema.BufferT()]

    def add_tensor(self, shape, dtype, scales=None, zero_point=0, axis=0):
        tensor = schema.TensorT()
        tensor.name, tensor.shape, tensor.type = f"t{len(self.graph.tensors)}", list(shape), TENSOR_TYPES[dtype]
        if scales is not None:
            tensor.quantization = schema.QuantizationParametersT()
            tensor.quantization.scale, tensor.quantization.zeroPoint = list(scales), [zero_point] * len(scales)
            tensor.quantization.quantizedDimension = axis
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def add_constant(self, value, **quantization):
        array = np.asarray(value)
        array = array.astype({"float64": "float32", "int64": "int32"}.get(array.dtype.name, array.dtype))
        index = self.add_tensor(array.shape, array.dtype.name, **quantization)
        self.graph.tensors[index].buffer = len(self.buffers)
        self.buffers.append(schema.BufferT())
        self.buffers[-1].data = np.frombuffer(array.tobytes(), np.uint8)
        return index

    def add_feature_map(self, h, w, c, quantization=None, dtype=None):
        """An int8 feature map uses `quantization` (scale, zero point), or random parameters if it is None."""
        dtype = dtype or ("int8" if self.is_int8 else "float32")
        scale, zero_point = quantization or (NOMINAL_SCALE * self.rng.uniform(0.8, 1.2), self.draw_integer(-20, 20))
        index = self.add_tensor((1, h, w, c), dtype, [scale] if dtype == "int8" else None, zero_point)
        if self.has_dynamic_size:
            self.graph.tensors[index].shapeSignature = [-1, -1, -1, c]
        return FeatureMap(index, h, w, c)

    def get_quantization(self, x):
        parameters = self.graph.tensors[x.index].quantization
        return parameters and (parameters.scale[0], parameters.zeroPoint[0])

    def add_op(self, name, inputs, output, options_type=None, **fields):
        """Inputs are feature maps, tensor indices, or lists and arrays, which become constants."""
        operator = schema.OperatorT()
        if name not in self.operator_names:
            self.operator_names.append(name)
        operator.opcodeIndex = self.operator_names.index(name)
        indices = [self.add_constant(x) if isinstance(x, list | np.ndarray) else x for x in [*inputs, output]]
        *operator.inputs, output_index = [x.index if isinstance(x, FeatureMap) else x for x in indices]
        operator.outputs = [output_index]
        if options_type:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options_type}Options")
            operator.builtinOptions = getattr(schema, f"{options_type}OptionsT")(**fields)
        self.graph.operators.append(operator)
        return output

    def add_scale_preserving_op(self, name, x, other_inputs, size, options_type=None, **fields):
        """Adds an operator whose output has the quantization parameters of x."""
        return self.add_op(
            name,
            [x, *other_inputs],
            self.add_feature_map(*size, quantization=self.get_quantization(x)),
            options_type,
            **fields,
        )

    def add_shape_op(self, name, inputs, shape, options_type=None, dtype="int32", **fields):
        return self.add_op(name, inputs, self.add_tensor(shape, dtype), options_type, **fields)

    def add_spatial_size(self, x):
        shape = self.add_shape_op("SHAPE", [x], [4], "Shape", outType=TENSOR_TYPES["int32"])
        return self.add_shape_op("STRIDED_SLICE", [shape, [1], [3], [1]], [2], "StridedSlice")

    def add_weights_and_bias(self, x, shape, axis, fan_in):
        weights, bias = self.rng.normal(size=shape) / np.sqrt(fan_in), self.rng.normal(size=shape[axis]) / 4
        if not self.is_int8:
            return [weights, bias]
        scales = self.rng.uniform(2.5, 3.5, shape[axis]) / np.sqrt(fan_in) / 127
        broadcast_shape = [-1 if dimension == axis else 1 for dimension in range(4)]
        quantized_values = np.clip(np.round(weights / scales.reshape(broadcast_shape)), -127, 127).astype(np.int8)
        bias_scales = scales * self.get_quantization(x)[0]
        return [
            self.add_constant(quantized_values, scales=scales, axis=axis),
            self.add_constant(np.round(bias / bias_scales).astype(np.int32), scales=bias_scales),
        ]

    def draw_window_params(self, x, dilations=(1, 1)):
        kernel, stride = [self.draw_integer(1, 3) for _ in "yx"], [self.draw_choice(1, 1, 2) for _ in "yx"]
        padding = self.draw_choice(SAME, VALID) if min(x.h, x.w) > 6 else SAME
        size_reductions = [
            (kernel_size - 1) * dilation * (padding == VALID)
            for kernel_size, dilation in zip(kernel, dilations, strict=True)
        ]
        size = [
            -(-(extent - reduction) // axis_stride)
            for extent, reduction, axis_stride in zip((x.h, x.w), size_reductions, stride, strict=True)
        ]
        fields = {"padding": padding, "strideH": stride[0], "strideW": stride[1]}
        return kernel, size, {**fields, "fusedActivationFunction": self.draw_choice(0, 0, 1, 2, 3)}

    def add_conv(self, x):
        dilations = [self.draw_choice(1, 1, 2) for _ in "yx"]
        kernel, size, fields = self.draw_window_params(x, dilations)
        fields |= {"dilationHFactor": dilations[0], "dilationWFactor": dilations[1]}
        tap_count = kernel[0] * kernel[1]
        if self.draw_integer(0, 2):
            out_channels = self.draw_choice(1, 3, 4, 8)
            inputs = [x, *self.add_weights_and_bias(x, (out_channels, *kernel, x.c), 0, tap_count * x.c)]
            return self.add_op("CONV_2D", inputs, self.add_feature_map(*size, out_channels), "Conv2D", **fields)
        depth_multiplier = self.draw_integer(1, 2)
        inputs = [x, *self.add_weights_and_bias(x, (1, *kernel, x.c * depth_multiplier), 3, tap_count)]
        output = self.add_feature_map(*size, x.c * depth_multiplier)
        return self.add_op(
            "DEPTHWISE_CONV_2D", inputs, output, "DepthwiseConv2D", depthMultiplier=depth_multiplier, **fields
        )

    def add_conv_transpose(self, x):
        kernel, stride, out_channels, padding = (
            self.draw_integer(2, 4),
            self.draw_integer(1, 2),
            self.draw_integer(1, 3),
            self.draw_choice(SAME, VALID),
        )
        output_padding = (kernel - stride) * (padding == VALID)
        shape = [1, x.h * stride + output_padding, x.w * stride + output_padding, out_channels]
        output_shape = shape
        if self.has_dynamic_size:
            input_shape = self.add_shape_op("SHAPE", [x], [4], "Shape", outType=TENSOR_TYPES["int32"])
            scaled_shape = self.add_shape_op("MUL", [input_shape, [1, stride, stride, 0]], [4], "Mul")
            output_shape = self.add_shape_op(
                "ADD", [scaled_shape, [0, output_padding, output_padding, out_channels]], [4], "Add"
            )
        weights, bias = self.add_weights_and_bias(x, (out_channels, kernel, kernel, x.c), 0, x.c * kernel)
        fields = {"padding": padding, "strideH": stride, "strideW": stride}
        return self.add_op(
            "TRANSPOSE_CONV",
            [output_shape, weights, x, bias],
            self.add_feature_map(*shape[1:]),
            "TransposeConv",
            **fields,
        )

    def add_pool(self, x):
        kernel, size, fields = self.draw_window_params(x)
        name = self.draw_choice("MAX_POOL_2D", "AVERAGE_POOL_2D")
        return self.add_scale_preserving_op(
            name, x, [], (*size, x.c), "Pool2D", filterHeight=kernel[0], filterWidth=kernel[1], **fields
        )

    def add_resize_to_size(self, x, target_size, h, w):
        name, options_type = self.draw_choice(
            ("RESIZE_BILINEAR", "ResizeBilinear"), ("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor")
        )
        align_corners, half_pixel_centers = self.draw_choice((False, False), (True, False), (False, True))
        return self.add_scale_preserving_op(
            name,
            x,
            [target_size],
            (h, w, x.c),
            options_type,
            alignCorners=align_corners,
            halfPixelCenters=half_pixel_centers,
        )

    def add_resize(self, x):
        numerators, denominators = (
            [self.draw_choice(*options) for _ in "yx"] for options in ((2, 3, 8, 5), (1, 1, 2, 7, 3))
        )
        size = [
            extent * numerator // denominator
            for extent, numerator, denominator in zip((x.h, x.w), numerators, denominators, strict=True)
        ]
        if min(size) < 2 or max(size) > 60:
            return x
        if not self.has_dynamic_size:
            return self.add_resize_to_size(x, size, *size)
        target_size = self.add_shape_op(
            "FLOOR_DIV",
            [self.add_shape_op("MUL", [self.add_spatial_size(x), numerators], [2], "Mul"), denominators],
            [2],
        )
        return self.add_resize_to_size(x, target_size, *size)

    def add_pad(self, x):
        if self.draw_integer(0, 1) or not self.has_dynamic_size:
            pads = self.rng.integers(0, 2, (4, 2)) * np.array([[0], [1], [1], [0]])
            size = (x.h + int(pads[1].sum()), x.w + int(pads[2].sum()), x.c)
            if self.draw_integer(0, 1):
                return self.add_scale_preserving_op(
                    "MIRROR_PAD", x, [pads], size, "MirrorPad", mode=self.draw_integer(0, 1)
                )
            return self.add_scale_preserving_op("PAD", x, [pads], size)
        # Pads to a multiple, with a condition that skips sizes that are already multiples.
        multiple = self.draw_choice(2, 3, 4, 8)
        remainder = self.add_shape_op("FLOOR_MOD", [self.add_spatial_size(x), [multiple]], [2])
        needs_padding = self.draw_choice(
            lambda: self.add_shape_op("NOT_EQUAL", [remainder, [0]], [2], dtype="bool"),
            lambda: self.add_shape_op("GREATER", [remainder, [0]], [2], dtype="bool"),
            lambda: self.add_shape_op("CAST", [remainder], [2], dtype="bool"),
        )()
        pad_sizes = self.add_shape_op(
            "SELECT_V2", [needs_padding, self.add_shape_op("SUB", [[multiple], remainder], [2], "Sub"), [0]], [2]
        )
        end_pads = self.add_shape_op("CONCATENATION", [[0], pad_sizes, [0]], [4], "Concatenation")
        pads = self.add_shape_op("PACK", [[0] * 4, end_pads], [4, 2], "Pack", valuesCount=2, axis=1)
        return self.add_scale_preserving_op("PAD", x, [pads], (x.h + -x.h % multiple, x.w + -x.w % multiple, x.c))

    def add_crop(self, x):
        if min(x.h, x.w) < 6:
            return self.add_scale_preserving_op("REVERSE_V2", x, [[3]], (x.h, x.w, x.c))
        stride, first_channel = self.draw_integer(1, 2), self.draw_integer(0, x.c - 1)
        bounds = [[0, 1, -4, first_channel], [0, -1, 0, 0], [1, stride, 1, 1]]
        size = (-(-(x.h - 2) // stride), 4, x.c - first_channel)
        return self.add_scale_preserving_op("STRIDED_SLICE", x, bounds, size, "StridedSlice", beginMask=1, endMask=13)

    def add_shuffle(self, x):
        if x.c % 4 == 0:
            return self.add_scale_preserving_op(
                "DEPTH_TO_SPACE", x, [], (2 * x.h, 2 * x.w, x.c // 4), "DepthToSpace", blockSize=2
            )
        if x.h % 2 == 0 and x.w % 2 == 0:
            return self.add_scale_preserving_op(
                "SPACE_TO_DEPTH", x, [], (x.h // 2, x.w // 2, 4 * x.c), "SpaceToDepth", blockSize=2
            )
        if self.draw_integer(0, 1):
            return self.add_scale_preserving_op("REVERSE_V2", x, [[self.draw_choice(3, -1)]], (x.h, x.w, x.c))
        channel_indices = self.rng.integers(0, x.c, self.draw_integer(1, 4))
        return self.add_scale_preserving_op(
            "GATHER", x, [channel_indices], (x.h, x.w, len(channel_indices)), "Gather", axis=3
        )

    def add_activation(self, x):
        name = self.draw_choice(
            "RELU", "RELU6", "RELU_N1_TO_1", "HARD_SWISH", "ABS", "LOGISTIC", "TANH", "LEAKY_RELU", "GELU"
        )
        quantization = {"LOGISTIC": (1 / 256, -128), "TANH": (1 / 128, 0)}.get(name)
        options = {
            "LEAKY_RELU": ("LeakyRelu", {"alpha": 0.3}),
            "GELU": ("Gelu", {"approximate": self.draw_choice(False, True)}),
        }
        options_type, fields = options.get(name, (None, {}))
        return self.add_op(name, [x], self.add_feature_map(x.h, x.w, x.c, quantization), options_type, **fields)

    def add_reduction(self, x):
        axes = self.draw_choice([1, 2], [1, 2], [3], [1], [2], *[[0, 1, 2]] * (self.draw_integer(0, 3) == 0))
        size = [1 if axis in axes else extent for axis, extent in enumerate((x.h, x.w, x.c), 1)]
        name = self.draw_choice("MEAN", "REDUCE_MAX", "REDUCE_MIN", *["SUM"] * (axes == [3] or not self.is_int8))
        return self.add_scale_preserving_op(name, x, [axes], size, "Reducer", keepDims=True)

    def draw_second_operand(self, x, channel_count=None):
        """Returns an earlier feature map, resized to the size of x."""
        second_operand = self.draw_choice(
            *(feature_map for feature_map in self.feature_maps if channel_count in (None, feature_map.c))
        )
        return (
            second_operand
            if second_operand == x
            else self.add_resize_to_size(
                second_operand, self.add_spatial_size(x) if self.has_dynamic_size else [x.h, x.w], x.h, x.w
            )
        )

    def draw_constant_operand(self, shape):
        if not self.is_int8:
            return self.rng.normal(size=shape)
        return self.add_constant(self.rng.integers(-30, 30, shape).astype(np.int8), scales=[NOMINAL_SCALE])

    def add_binary_op(self, x):
        second_operand = self.draw_choice(
            lambda: self.draw_second_operand(x, x.c),
            lambda: self.add_reduction(x),
            lambda: self.draw_constant_operand([x.c]),
            lambda: self.draw_constant_operand(
                [1 if self.has_dynamic_size else x.h, 1 if self.has_dynamic_size else x.w, x.c]
            ),
        )()
        name = self.draw_choice("Add", "Sub", "Mul")
        inputs = self.draw_choice([x, second_operand], [second_operand, x])
        return self.add_op(
            name.upper(),
            inputs,
            self.add_feature_map(x.h, x.w, x.c),
            name,
            fusedActivationFunction=self.draw_choice(0, 0, 1),
        )

    def add_concat(self, x):
        second_operand = self.draw_second_operand(x)
        if self.is_int8:
            second_operand = self.add_op(
                "QUANTIZE", [second_operand], self.add_feature_map(x.h, x.w, second_operand.c, self.get_quantization(x))
            )
        return self.add_scale_preserving_op(
            "CONCATENATION",
            x,
            [second_operand],
            (x.h, x.w, x.c + second_operand.c),
            "Concatenation",
            axis=self.draw_choice(3, -1),
        )

    def add_integer_casts(self, x):
        size = (x.h, x.w, x.c)
        # Few thresholds, so that float32 error rarely crosses one.
        value = self.add_op(
            "MUL", [self.add_op("TANH", [x], self.add_feature_map(*size)), [3.713]], self.add_feature_map(*size), "Mul"
        )
        value = self.add_op("CAST", [value], self.add_feature_map(*size, dtype="int32"))
        value = self.add_op("MUL", [value, [111]], self.add_feature_map(*size, dtype="int32"), "Mul")
        for dtype in (*self.draw_choice([], ["uint8"], ["int8"], ["bool"]), "float32"):
            output = self.add_feature_map(*size, dtype=dtype)
            self.graph.tensors[output.index].quantization = None
            value = self.add_op("CAST", [value], output)
        return self.add_op("MUL", [value, [0.01]], self.add_feature_map(*size), "Mul")

    def add_fill(self, x):
        size = (x.h, x.w, x.c)
        shape = self.add_shape_op("SHAPE", [x], [4], "Shape", outType=TENSOR_TYPES["int32"])
        filled_tensor = self.add_op("FILL", [shape, np.array(0.7)], self.add_feature_map(*size))
        return self.add_op("MUL", [filled_tensor, self.add_reduction(x)], self.add_feature_map(*size), "Mul")

    def add_dynamic_slice(self, x):
        """SLICE with computed sizes, in which -1 selects the remainder of an axis."""
        first_channel = self.draw_integer(0, x.c - 1)
        cropped_size = self.add_shape_op("SUB", [self.add_spatial_size(x), [1, 1]], [2], "Sub")
        sizes = self.add_shape_op("CONCATENATION", [[-1], cropped_size, [-1]], [4], "Concatenation")
        return self.add_scale_preserving_op(
            "SLICE", x, [[0, 1, 0, first_channel], sizes], (x.h - 1, x.w - 1, x.c - first_channel)
        )

    def concat_pixels(self, x):
        axis = self.draw_choice(1, 2)
        size = (1, x.w, x.c) if axis == 1 else (x.h, 1, x.c)
        bounds = [[0, -(axis == 1), -(axis == 2), 0], [0] * 4, [1] * 4]
        last_slice = self.add_scale_preserving_op("STRIDED_SLICE", x, bounds, size, "StridedSlice", endMask=15)
        size = (x.h + (axis == 1), x.w + (axis == 2), x.c)
        return self.add_scale_preserving_op("CONCATENATION", last_slice, [x], size, "Concatenation", axis=axis)

    def add_elementwise_op(self, name, x, *other_inputs, dtype="float32"):
        """An element-wise operator on unquantized tensors."""
        options_type = name.title() if name in ("ADD", "SUB", "MUL", "DIV") else None
        return self.add_op(name, [x, *other_inputs], self.add_feature_map(x.h, x.w, x.c, dtype=dtype), options_type)

    def raise_to_power(self, x):
        base = self.add_elementwise_op(
            "CAST", self.add_elementwise_op("CAST", self.add_elementwise_op("LOGISTIC", x), dtype="float64")
        )
        return self.add_elementwise_op(
            "POW", self.add_elementwise_op("ADD", base, [0.1]), self.add_elementwise_op("TANH", x)
        )

    def discretize(self, x):
        """Maps integers to integers through a discontinuous operator."""
        divisor = self.draw_divisor()
        value = self.draw_choice(
            lambda: self.add_elementwise_op("DIV", x, [divisor]),
            lambda: self.add_elementwise_op("MUL", self.add_elementwise_op("DIV", x, [divisor]), [divisor]),
            lambda: self.add_elementwise_op(
                "MUL",
                self.add_elementwise_op("ADD", self.add_elementwise_op("MUL", x, [1 / divisor]), [3.0]),
                [divisor],
            ),
            lambda: self.add_elementwise_op(
                "MUL", self.add_elementwise_op("RELU_0_TO_1", self.add_elementwise_op("DIV", x, [99.0])), [divisor]
            ),
        )()
        comparison = self.draw_choice("LESS", "LESS_EQUAL", "EQUAL", "NOT_EQUAL", "GREATER", "GREATER_EQUAL")

        def find_extremum():
            name = self.draw_choice("Max", "Min")
            index = self.add_tensor((1, x.h, x.w), "int32")
            self.add_op(f"ARG_{name.upper()}", [value, [3]], index, f"Arg{name}", outputType=TENSOR_TYPES["int32"])
            index = self.add_op("EXPAND_DIMS", [index, [3]], self.add_feature_map(x.h, x.w, 1, dtype="int32"))
            return self.add_elementwise_op("ADD", x, self.add_elementwise_op("CAST", index))

        def divide_integers():
            integers = self.add_elementwise_op("CAST", value, dtype="int32")
            name = self.draw_choice("DIV", "FLOOR_DIV", "FLOOR_MOD")
            return self.add_elementwise_op(
                "CAST", self.add_elementwise_op(name, integers, [self.draw_choice(7, -7, 41)], dtype="int32")
            )

        output = self.draw_choice(
            lambda: self.add_elementwise_op(self.draw_choice("FLOOR", "CEIL", "ROUND"), value),
            lambda: self.add_elementwise_op("CAST", self.add_elementwise_op("CAST", value, dtype="int32")),
            lambda: self.add_elementwise_op(
                "SELECT_V2",
                self.add_elementwise_op(comparison, value, self.add_elementwise_op("ROUND", value), dtype="bool"),
                x,
                [77.0],
            ),
            lambda: self.add_elementwise_op("FLOOR_DIV", x, [self.draw_choice(divisor, -divisor, 0.1, 1 / 3)]),
            lambda: self.add_elementwise_op(
                "FLOOR",
                self.add_elementwise_op("MUL", self.add_elementwise_op("FLOOR_MOD", x, [1 / divisor]), [4 * divisor]),
            ),
            find_extremum,
            divide_integers,
        )()
        return self.add_elementwise_op("SUB", self.add_elementwise_op("FLOOR_MOD", output, [1001.0]), [300.0])

    def build_graph(self):
        x = self.add_feature_map(*self.input_shape[1:], dtype="float32")
        if self.is_int8:
            x = self.add_op("QUANTIZE", [x], self.add_feature_map(*self.input_shape[1:]))
        layer_generators = [self.add_conv, self.add_resize, self.add_binary_op] * 2 + [
            self.add_conv_transpose,
            self.add_pool,
            self.add_pad,
            self.add_crop,
        ]
        layer_generators += [self.add_shuffle, self.add_activation, self.add_concat] + [
            self.add_integer_casts,
            self.add_fill,
        ] * (not self.is_int8)
        layer_generators += [self.add_dynamic_slice, self.concat_pixels] + [self.raise_to_power] * (not self.is_int8)
        if self.is_exact:
            layer_generators = [self.discretize] * 6 + [self.add_dynamic_slice, self.concat_pixels, self.add_shuffle]
        # LiteRT's fixed-point kernels are sometimes off by one level, which a deep model would amplify.
        for _ in range(self.draw_integer(1, 3 if self.is_int8 or self.is_exact else 8)):
            self.feature_maps.append(x)
            if x.h * x.w * x.c > 10000 or min(x.h, x.w) < 2:
                break
            x = self.draw_choice(*layer_generators)(x)
        output = self.add_op(
            "DEQUANTIZE" if self.is_int8 else "NEG", [x], self.add_feature_map(x.h, x.w, x.c, dtype="float32")
        )
        return self.serialize_model(output)

    def serialize_model(self, output):
        """The first tensor is the input."""
        self.graph.inputs, self.graph.outputs = [0], [output.index]
        model = schema.ModelT()
        model.version, model.subgraphs, model.buffers, model.operatorCodes = 3, [self.graph], self.buffers, []
        for name in self.operator_names:
            builtin_code = getattr(schema.BuiltinOperator, name)
            model.operatorCodes.append(
                schema.OperatorCodeT(deprecatedBuiltinCode=min(builtin_code, 127), builtinCode=builtin_code)
            )
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())


class ReferenceModel:
    def __init__(self, seed):
        self.builder = builder = TfliteModelBuilder(seed)
        self.model_bytes, self.input_shape = builder.build_graph(), builder.input_shape
        # A static-size model contains constants for that size, and is invalid at any other.
        random_shapes = [
            (batch_size, builder.draw_integer(5, 24), builder.draw_integer(5, 24), self.input_shape[3])
            for batch_size in (1, 2, 3)
        ]
        self.additional_shapes = random_shapes if builder.has_dynamic_size else []
        self.rms_tolerance = None if builder.is_exact else NOMINAL_SCALE * builder.is_int8

    def draw_inputs(self, shape):
        return [self.builder.draw_input(shape)]

    def run_inference(self, inputs):
        """Returns the outputs, or None if LiteRT rejects the inputs."""
        resolver_type = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        interpreter = Interpreter(
            model_content=self.model_bytes, num_threads=1, experimental_op_resolver_type=resolver_type
        )
        try:
            interpreter.resize_tensor_input(self.builder.graph.inputs[0], inputs[0].shape)
            interpreter.allocate_tensors()
            interpreter.set_tensor(self.builder.graph.inputs[0], inputs[0])
            interpreter.invoke()
            return [interpreter.get_tensor(index) for index in self.builder.graph.outputs]
        except (RuntimeError, ValueError):
            return None
