"""Seeded random ONNX models, and ONNX Runtime as their oracle."""

import numpy as np
import onnx
import onnxruntime
from harness import RandomGenerator
from onnx import helper, numpy_helper
from onnxruntime.capi import onnxruntime_pybind11_state as errors

QUANTIZATION_MODES = ["float", "everywhere", "float", "inputs", "float", "mixed"]
FLOAT, UINT8, INT8, INT32, INT64, BOOL = 1, 2, 3, 6, 7, 9
SLICE_END = 2**63 - 1


class OnnxModelBuilder(RandomGenerator):
    """Builds a graph one operator at a time. Each of `feature_maps` is a tuple (name, channels, height, width)."""

    def __init__(self, seed):
        super().__init__(seed)
        self.quantization_mode = "exact" if self.is_exact else QUANTIZATION_MODES[seed % len(QUANTIZATION_MODES)]
        self.nodes, self.constants, self.feature_maps = [], [], []
        self.shared_quantization = self.draw_quantization_params()
        self.has_scalar_input = False

    def add_constant(self, value):
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def add_op(self, op_type, *inputs, **attributes):
        names = [item if isinstance(item, str) else self.add_constant(item) for item in inputs]
        self.nodes.append(helper.make_node(op_type, names, [f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def draw_quantization_params(self):
        zero_point = self.draw_choice(
            np.uint8(self.draw_integer(60, 190)), np.int8(self.draw_integer(-40, 40)), np.uint8(0), np.int8(0)
        )
        return np.float32(self.rng.uniform(0.01, 0.04)), zero_point

    def add_qdq(self, x):
        scale, zero_point = (
            self.shared_quantization if self.draw_integer(0, 3) == 0 else self.draw_quantization_params()
        )
        quantized_values = self.add_op("QuantizeLinear", x, scale, zero_point)
        if self.draw_integer(0, 5) == 0:
            quantized_values = self.add_op(
                "Clip", quantized_values, zero_point.dtype.type(3), zero_point.dtype.type(120)
            )
        return self.add_op("DequantizeLinear", quantized_values, scale, zero_point)

    def add_weights(self, shape, axis, fan_in):
        if self.quantization_mode == "float" or (self.quantization_mode == "mixed" and self.draw_integer(0, 4) == 0):
            return self.add_constant(self.rng.normal(size=shape) / np.sqrt(fan_in))
        scale = self.rng.uniform(0.5, 1.5, shape[axis]) / 70 / np.sqrt(fan_in)
        dtype = self.draw_choice(np.int8, np.int8, np.uint8)
        quantized_values = self.rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape).astype(dtype)
        zero_points = (self.rng.integers(100, 150, shape[axis]) * (dtype == np.uint8)).astype(dtype)
        return self.add_op("DequantizeLinear", quantized_values, scale, zero_points, axis=axis)

    def prepare_conv_input(self, x):
        return self.add_qdq(x) if self.quantization_mode == "inputs" else x

    def draw_channel_constants(self, channel_count, low=-1.5):
        return self.rng.uniform(low, 1.5, self.draw_choice((channel_count, 1, 1), (1, channel_count, 1, 1), ()))

    def add_spatial_size(self, x):
        return self.add_op("Slice", self.add_op("Shape", x), [2], [4])

    def add_extent(self, x, axis):
        return self.add_op("Gather", self.add_op("Shape", x), [axis])

    def concat_sizes(self, *sizes):
        return self.add_op("Concat", *sizes, axis=0)

    def add_casts(self, x, *types):
        for target_type in types:
            x = self.add_op("Cast", x, to=target_type)
        return x

    def add_conv(self, x, c, h, w):
        group_count = self.draw_choice(1, 1, 1, c, 2 if c % 2 == 0 else 1)
        kernel, strides, dilations = (
            [self.draw_choice(*options) for _ in "yx"] for options in ((1, 2, 3, 3), (1, 1, 1, 1, 2), (1, 1, 2))
        )
        out_channels = (
            group_count * self.draw_choice(1, 2, 4) if group_count > 1 else self.draw_choice(1, 3, 4, 8, 12, c)
        )
        pads = [self.draw_integer(0, 2) for _ in range(4)]
        attributes = {"pads": pads, "dilations": dilations}
        size = [
            (extent + pads[i] + pads[i + 2] - (kernel[i] - 1) * dilations[i] - 1) // strides[i] + 1
            for i, extent in enumerate((h, w))
        ]
        if self.draw_integer(0, 2) or min(size) < 2:
            attributes, size = (
                {"auto_pad": self.draw_choice("SAME_UPPER", "SAME_LOWER")},
                [-(-h // strides[0]), -(-w // strides[1])],
            )
        weights = self.add_weights(
            (out_channels, c // group_count, *kernel), 0, c // group_count * kernel[0] * kernel[1]
        )
        bias = self.rng.normal(size=out_channels) / 4
        return (
            self.add_op(
                "Conv", self.prepare_conv_input(x), weights, bias, group=group_count, strides=strides, **attributes
            ),
            out_channels,
            *size,
        )

    def add_conv_transpose(self, x, c, h, w):
        group_count = self.draw_choice(1, 1, c)
        kernel, strides, dilations = (
            [self.draw_choice(*options) for _ in "yx"] for options in ((1, 2, 3, 4, 5), (1, 2, 2, 3), (1, 1, 2))
        )
        pads, output_padding, out_channels = (
            [self.draw_integer(0, 3) for _ in range(4)],
            [self.draw_integer(0, extent - 1) for extent in strides],
            self.draw_integer(1, 3),
        )
        size = [
            (extent - 1) * strides[i] + (kernel[i] - 1) * dilations[i] + 1 + output_padding[i] - pads[i] - pads[i + 2]
            for i, extent in enumerate((h, w))
        ]
        if min(size) < 2:
            return x, c, h, w
        weights = self.add_weights((c, out_channels, *kernel), self.draw_choice(0, 1), c // group_count * 2)
        attributes = {
            "group": group_count,
            "strides": strides,
            "dilations": dilations,
            "pads": pads,
            "output_padding": output_padding,
        }
        bias = self.rng.normal(size=out_channels * group_count) / 4
        return (
            self.add_op("ConvTranspose", self.prepare_conv_input(x), weights, bias, **attributes),
            out_channels * group_count,
            *size,
        )

    def add_activation(self, x, c, h, w):
        unary_op_types = [
            "Relu",
            "LeakyRelu",
            "Sigmoid",
            "Tanh",
            "HardSwish",
            "HardSigmoid",
            "Elu",
            "Abs",
            "Neg",
            "Gelu",
            "Mish",
        ]
        batch_norm_parameters = [self.rng.uniform(low, 1.5, c) for low in (-1.5, -1, -1, 0.5)]
        emit_op = self.draw_choice(
            lambda: self.add_op(self.draw_choice(*unary_op_types), x),
            lambda: self.add_op(self.draw_choice(*unary_op_types), x),
            lambda: self.add_op("Clip", x, self.draw_choice(0.0, -0.7), self.draw_choice(1.0, 0.31)),
            lambda: self.add_op("PRelu", x, self.draw_channel_constants(c)),
            lambda: self.add_op("Mul", x, self.add_op("Sigmoid", x)),
            lambda: self.add_op("BatchNormalization", x, *batch_norm_parameters),
            lambda: self.add_op(
                self.draw_choice("Add", "Sub", "Mul", "Min", "Max"),
                *self.draw_choice(list, reversed)([x, self.draw_channel_constants(c)]),
            ),
            lambda: self.add_op("Div", x, self.draw_channel_constants(c, 0.5)),
            lambda: self.add_op("Div", self.draw_channel_constants(c), self.add_op("Add", self.add_op("Abs", x), 1.0)),
            lambda: self.add_op(
                "Where",
                self.add_op(self.draw_choice("Less", "GreaterOrEqual"), x, 0.1234),
                x,
                self.add_op("Mul", x, -0.3),
            ),
            lambda: self.add_op("Softmax", x, axis=1),
        )
        return emit_op(), c, h, w

    def draw_second_operand(self, x, h, w, channel_count=None):
        """Returns an earlier feature map, resized to h x w, and its channel count."""
        second_operand, c, *size = self.draw_choice(
            *(feature_map for feature_map in self.feature_maps if channel_count in (None, feature_map[1]))
        )
        if size != [h, w] or self.draw_integer(0, 3):
            sizes = self.add_op(
                "Concat",
                self.add_op("Slice", self.add_op("Shape", second_operand), [0], [2]),
                self.add_spatial_size(x),
                axis=0,
            )
            second_operand = self.add_op(
                "Resize", second_operand, "", "", sizes, mode=self.draw_choice("linear", "linear", "nearest")
            )
        return second_operand, c

    def add_binary_op(self, x, c, h, w):
        second_operand = self.draw_choice(
            lambda: self.draw_second_operand(x, h, w, c)[0],
            lambda: self.draw_second_operand(x, h, w, c)[0],
            lambda: self.add_op(self.draw_choice("GlobalAveragePool", "GlobalMaxPool"), x),
            lambda: self.add_op(self.draw_choice("ReduceMean", "ReduceMax"), x, [1]),
        )()
        return (
            self.add_op(
                self.draw_choice("Add", "Add", "Sub", "Mul", "Max"),
                *self.draw_choice(list, reversed)([x, second_operand]),
            ),
            c,
            h,
            w,
        )

    def add_concat(self, x, c, h, w):
        operands = [self.draw_second_operand(x, h, w) for _ in range(self.draw_integer(1, 2))]
        return (
            self.add_op("Concat", x, *(name for name, _ in operands), axis=1),
            c + sum(channel_count for _, channel_count in operands),
            h,
            w,
        )

    def add_shuffle(self, x, c, h, w):
        if c % 4 == 0 and self.draw_integer(0, 1):
            return (
                self.add_op("DepthToSpace", x, blocksize=2, mode=self.draw_choice("CRD", "DCR")),
                c // 4,
                2 * h,
                2 * w,
            )
        size = self.add_spatial_size(x)
        if c % 4 == 0:
            reshaped_blocks = self.add_op("Reshape", x, self.add_op("Concat", [0, c // 4, 2, 2], size, axis=0))
            shape = self.add_op("Concat", [0, -1], self.add_op("Mul", size, 2), axis=0)
            return (
                self.add_op("Reshape", self.add_op("Transpose", reshaped_blocks, perm=[0, 1, 4, 2, 5, 3]), shape),
                c // 4,
                2 * h,
                2 * w,
            )
        if h % 2 == 0 and w % 2 == 0:
            return self.add_op("SpaceToDepth", x, blocksize=2), 4 * c, h // 2, w // 2
        channel_indices = self.rng.permutation(c)[: self.draw_integer(1, c)]
        return self.add_op("Gather", x, channel_indices, axis=1), len(channel_indices), h, w

    def add_resize(self, x, c, h, w):
        scales = [self.draw_choice(2.0, 2.0, 3.0, 1.5, 1.0, 0.75, 1.3, 8 / 7, 0.6) for _ in "yx"]
        mode = self.draw_choice("nearest", "nearest", "linear", "cubic")
        coordinate_mode = self.draw_choice("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel")
        nearest_mode = self.draw_choice("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
        attributes = {"mode": mode, "coordinate_transformation_mode": coordinate_mode, "nearest_mode": nearest_mode}
        size = [int(np.float32(extent) * np.float32(scale)) for extent, scale in zip((h, w), scales, strict=True)]
        if self.draw_integer(0, 1):
            return self.add_op("Resize", x, "", [1.0, 1.0, *scales], **attributes), c, *size
        target_size = self.add_casts(
            self.add_op("Floor", self.add_op("Mul", self.add_casts(self.add_spatial_size(x), FLOAT), scales)), INT64
        )
        sizes = self.concat_sizes(self.add_op("Shape", x, end=2), target_size)
        return self.add_op("Resize", x, "", "", sizes, **attributes), c, *size

    def add_size_dependent_offset(self, x, axis, extent):
        """Returns a tensor in [0, 4] that depends nonlinearly on x.shape[axis], and its value at `extent`."""
        dynamic_extent, modulus = self.add_extent(x, axis), self.draw_choice(2, 3, 4)
        remainder = self.add_op("Mod", dynamic_extent, [modulus])
        emit_condition = self.draw_choice(
            lambda: (self.add_op("Not", self.add_op("Equal", remainder, [0])), extent % modulus != 0),
            lambda: (self.add_casts(remainder, BOOL), extent % modulus != 0),
            lambda: (self.add_op("Greater", dynamic_extent, [9]), extent > 9),
            lambda: (
                self.add_op("And", self.add_op("LessOrEqual", dynamic_extent, [11]), self.add_casts(remainder, BOOL)),
                extent <= 11 and extent % modulus != 0,
            ),
        )
        condition, is_true = emit_condition()
        return self.draw_choice(
            lambda: (self.add_casts(condition, INT64), int(is_true)),
            lambda: (
                self.add_op("Where", condition, self.add_op("Sub", [modulus], remainder), [0]),
                (modulus - extent % modulus) * is_true,
            ),
            lambda: (self.add_op("Mod", self.add_op("Neg", dynamic_extent), [modulus]), -extent % modulus),
            lambda: (
                self.add_op("Abs", self.add_op("Mod", self.add_op("Neg", dynamic_extent), [modulus], fmod=1)),
                extent % modulus,
            ),
            lambda: (self.add_op("Min", self.add_op("Div", dynamic_extent, [5]), [3]), min(extent // 5, 3)),
            lambda: (
                self.add_op(
                    "Mod",
                    self.add_casts(
                        self.add_op("Round", self.add_op("Div", self.add_casts(dynamic_extent, FLOAT), 2.0)), INT64
                    ),
                    [3],
                ),
                round(extent / 2) % 3,
            ),
        )()

    def add_dynamic_pad_or_slice(self, x, c, h, w):
        (row_offset, row_offset_value), (column_offset, column_offset_value) = (
            self.add_size_dependent_offset(x, 2, h),
            self.add_size_dependent_offset(x, 3, w),
        )
        if self.draw_integer(0, 1) or min(h, w) < 7:
            pads = self.concat_sizes([0, 0], row_offset, [0, 0, 0, 0], column_offset)
            return (
                self.add_op("Pad", x, pads, mode=self.draw_choice("edge", "constant", "wrap")),
                c,
                h + row_offset_value,
                w + column_offset_value,
            )
        ends = self.concat_sizes(
            [SLICE_END],
            self.add_op("Sub", self.draw_choice([-1], self.add_op("Sub", self.add_extent(x, 3), [1])), column_offset),
        )
        return (
            self.add_op("Slice", x, self.concat_sizes(row_offset, [0]), ends, [2, 3]),
            c,
            h - row_offset_value,
            w - 1 - column_offset_value,
        )

    def add_integer_casts(self, x, c, h, w):
        """Casts only floats that are in the integer type's range, since ONNX leaves other cases undefined."""
        # Few thresholds, so that float32 error rarely crosses one.
        small_integers = self.add_casts(self.add_op("Clip", self.add_op("Mul", x, 2.317), -9.0, 9.0), INT64)
        large_integers = self.add_casts(self.add_op("Mul", small_integers, 97), self.draw_choice(INT32, INT64))
        mask = self.add_op("Greater", x, 0.123)
        integer_result = self.draw_choice(
            lambda: self.add_casts(large_integers, self.draw_choice(UINT8, INT8)),
            lambda: self.add_casts(large_integers, UINT8, INT8),
            lambda: self.add_casts(large_integers, INT8, UINT8, INT32),
            lambda: self.add_op("Add", self.add_casts(large_integers, INT64), self.add_casts(mask, INT64)),
            lambda: self.add_op(self.draw_choice("Or", "Xor", "And"), mask, self.add_casts(large_integers, INT8, BOOL)),
        )()
        return self.add_op("Mul", self.add_casts(integer_result, FLOAT), 0.01), c, h, w

    def add_shape_derived_tensor(self, x, c, h, w):
        """Combines x with tensors that are computed only from its shape."""

        def add_coordinates(axis):
            extent = self.add_op("Squeeze", self.add_extent(x, axis), [0])
            values = self.add_op(
                "Div", self.add_casts(self.add_op("Range", 0, extent, 1), FLOAT), self.add_casts(extent, FLOAT)
            )
            return self.add_op("Unsqueeze", values, [1]) if axis == 2 else values

        filled_tensor = self.add_op(
            "ConstantOfShape", self.add_op("Shape", x), value=numpy_helper.from_array(np.float32([0.7]))
        )
        plane_shape = self.concat_sizes(self.add_extent(x, 0), [1], self.add_spatial_size(x))
        if self.draw_integer(0, 2) == 0:
            extra_channel = self.add_op(
                "Expand",
                self.draw_choice(lambda: add_coordinates(2), lambda: add_coordinates(3), lambda: 0.3)(),
                plane_shape,
            )
            return self.add_op("Concat", x, extra_channel, axis=1), c + 1, h, w
        emit_op = self.draw_choice(
            lambda: self.add_op("Add", x, self.add_op("Mul", add_coordinates(2), add_coordinates(3))),
            lambda: self.add_op("Mul", filled_tensor, self.add_op("GlobalAveragePool", x)),
            lambda: self.add_op("Where", self.add_op("Less", x, 0.123), filled_tensor, x),
            lambda: self.add_op(
                "Mul", x, self.add_op("Div", 9.0, self.add_casts(self.add_extent(x, self.draw_choice(1, 2, 3)), FLOAT))
            ),
            lambda: self.add_op("Mul", self.add_op("ReduceMean", x, [2]), self.add_op("ReduceMax", x, [3])),
            lambda: self.add_op("Sub", x, self.add_op("Slice", x, [-1], [SLICE_END], [self.draw_choice(2, 3)])),
            lambda: self.add_op(
                "Expand", self.add_op("ReduceMean", x, [self.draw_choice(1, 2, 3)]), self.add_op("Shape", x)
            ),
        )
        return emit_op(), c, h, w

    def add_channel_rearrangement(self, x, c, h, w):
        batch_size, size = self.add_extent(x, 0), self.add_spatial_size(x)
        if c % 2 == 0 and self.draw_integer(0, 1):
            # ShuffleNet's split, which folds channels into the batch.
            channel_pairs = self.add_op(
                "Reshape", x, self.concat_sizes(self.add_op("Mul", batch_size, [c // 2]), [2, -1])
            )
            channel_halves = self.add_op(
                "Reshape",
                self.add_op("Transpose", channel_pairs, perm=[1, 0, 2]),
                self.concat_sizes([2, -1, c // 2], size),
            )
            return self.add_op("Gather", channel_halves, self.draw_integer(0, 1)), c // 2, h, w
        if self.draw_integer(0, 1):
            return self.add_op("Slice", x, [-1], [-SLICE_END], [1], [-1]), c, h, w
        # x[:, first:] = -x[:, :c - first], as PyTorch's dynamo exporter writes it.
        first_channel = self.draw_integer(0, c - 1)
        updates = self.add_op("Neg", self.add_op("Slice", x, [0], [c - first_channel], [1]))
        data, updates = (self.add_op("Transpose", tensor, perm=[1, 0, 2, 3]) for tensor in (x, updates))
        scatter_output = self.add_op("ScatterND", data, np.arange(first_channel, c)[:, None], updates)
        return self.add_op("Transpose", scatter_output, perm=[1, 0, 2, 3]), c, h, w

    def add_batch_op(self, x, c, h, w):
        """Most of these operators mix batch items, and must be rejected unless the batch size is fixed."""
        emit_op = self.draw_choice(
            lambda: self.add_op("Sub", x, self.add_op("Mul", self.add_op("Slice", x, [0], [1], [0]), 0.5)),
            lambda: self.add_op("Div", x, self.add_casts(self.add_extent(x, 0), FLOAT)),
            lambda: self.add_op("Sub", x, self.add_op("ReduceMean", x)),
            lambda: self.add_op("Slice", x, [0], self.add_extent(x, 0), [0]),
            lambda: self.add_op(
                "Reshape", self.add_op("Relu", self.add_op("Reshape", x, [1, c, -1])), self.add_op("Shape", x)
            ),
            lambda: self.add_op("Expand", x, [2, 1, 1, 1]),
        )
        return emit_op(), c, h, w

    def add_scalar_input_op(self, x, c, h, w):
        """Uses the second input, which is one scalar per batch item."""
        self.has_scalar_input = True
        scalar_tensor = self.add_op("Reshape", "s", [-1, 1, 1, 1])
        if self.draw_integer(0, 1):
            return self.add_op("Mul", x, scalar_tensor), c, h, w
        return (
            self.add_op(
                "Concat",
                x,
                self.add_op("Tile", scalar_tensor, self.concat_sizes([1, 1], self.add_spatial_size(x))),
                axis=1,
            ),
            c + 1,
            h,
            w,
        )

    def add_pad_or_slice(self, x, c, h, w):
        if self.draw_integer(0, 1) and min(h, w) > 5:
            stride = self.draw_integer(1, 2)
            slice_output = self.add_op("Slice", x, [1, -4], [-1, 2**62], [2, 3], [stride, 1])
            return slice_output, c, -(-(h - 2) // stride), 4
        mode = self.draw_choice("constant", "constant", "reflect", "edge", "wrap")
        top, left, bottom, right = (self.draw_integer(0, min(2, h - 1, w - 1)) for _ in range(4))
        channel_padding = self.draw_choice(0, 0, 2) * (mode == "constant")
        pad_output = self.add_op(
            "Pad", x, [0, 0, top, left, 0, channel_padding, bottom, right], self.draw_choice(0.0, 0.0, 0.37), mode=mode
        )
        return pad_output, c + channel_padding, h + top + bottom, w + left + right

    def add_pool(self, x, c, h, w):
        op_type, stride = self.draw_choice("MaxPool", "AveragePool"), self.draw_integer(1, 2)
        pool_output = self.add_op(op_type, x, kernel_shape=[3, 3], pads=[1] * 4, strides=[stride] * 2)
        return pool_output, c, -(-h // stride), -(-w // stride)

    def add_channels_last_matmul(self, x, c, h, w):
        channels_last_tensor = self.add_op(
            "Add", self.add_op("Transpose", x, perm=[0, 2, 3, 1]), self.rng.normal(size=c) / 4
        )
        matmul_output = self.add_op(
            "MatMul", self.prepare_conv_input(channels_last_tensor), self.add_weights((c, 4), 1, c)
        )
        return (
            self.add_op(
                "Transpose", self.add_op("Concat", channels_last_tensor, matmul_output, axis=3), perm=[0, 3, 1, 2]
            ),
            c + 4,
            h,
            w,
        )

    def slice_axis(self, x, axis, start, end, stride=1):
        return self.add_op("Slice", x, [start], [end], [axis], [stride])

    def concat_pixels(self, x, c, h, w):
        """Circular padding, a roll, zero padding, or two feature maps concatenated along a spatial axis."""
        axis, border_size = self.draw_choice(2, 3), self.draw_integer(1, min(h, w, 3) - 1)
        extent = (h, w)[axis - 2]
        tail, head = self.slice_axis(x, axis, -border_size, SLICE_END), self.slice_axis(x, axis, 0, border_size)
        operands, added_extent = self.draw_choice(
            ([tail, x, head], 2 * border_size),
            ([tail, self.slice_axis(x, axis, 0, -border_size)], 0),
            ([self.add_op("Expand", 0.0, self.add_op("Shape", tail)), x], border_size),
            ([x, self.add_op("Neg", x)], extent),
        )
        return (
            self.add_op("Concat", *operands, axis=axis),
            c,
            h + added_extent * (axis == 2),
            w + added_extent * (axis == 3),
        )

    def assign_pixels(self, x, c, h, w):
        """x[:, :, start:end:step] = -x[:, :, start:end:step], as PyTorch's dynamo exporter writes it."""
        axis = self.draw_choice(2, 3)
        if min(h, w) < 5 or self.draw_integer(0, 3) == 0:
            updates = self.add_op("Neg", self.slice_axis(x, axis, -1, SLICE_END))
            indices = self.add_op("Expand", self.draw_choice(0, 1, -2), self.add_op("Shape", updates))
            return self.add_op("ScatterElements", x, indices, updates, axis=axis), c, h, w
        bounds = self.draw_choice(0, 1, 2, -4), self.draw_choice(-1, -2, SLICE_END), self.draw_choice(1, 1, 2, 3)
        all_indices = self.add_op("Range", 0, self.add_op("Gather", self.add_op("Shape", x), axis), 1)
        indices = self.add_op("Unsqueeze", self.slice_axis(all_indices, 0, *bounds), [-1])
        permutation = [2, 1, 0, 3] if axis == 2 else [3, 1, 2, 0]
        updates = self.add_op("Neg", self.slice_axis(x, axis, *bounds))
        data, updates = (self.add_op("Transpose", tensor, perm=permutation) for tensor in (x, updates))
        return self.add_op("Transpose", self.add_op("ScatterND", data, indices, updates), perm=permutation), c, h, w

    def pool_channels(self, x, c, h, w):
        kernel, stride = self.draw_integer(1, c), self.draw_integer(1, 2)
        pads = [self.draw_integer(0, kernel - 1) for _ in range(2)]
        out_channels = (c + sum(pads) - kernel) // stride + 1
        op_type = self.draw_choice("MaxPool", "AveragePool")
        options = {"count_include_pad": self.draw_integer(0, 1)} if op_type == "AveragePool" else {}
        if self.draw_integer(0, 1):
            options |= {
                "kernel_shape": [kernel, 3, 1],
                "strides": [stride, 1, 1],
                "pads": [pads[0], 1, 0, pads[1], 1, 0],
            }
            return (
                self.add_op("Squeeze", self.add_op(op_type, self.add_op("Unsqueeze", x, [1]), **options), [1]),
                out_channels,
                h,
                w,
            )
        pixels = self.add_op("Transpose", self.add_op("Reshape", x, [0, c, -1]), perm=[0, 2, 1])
        pool_output = self.add_op(op_type, pixels, kernel_shape=[kernel], strides=[stride], pads=pads, **options)
        shape = self.concat_sizes([0, out_channels], self.add_spatial_size(x))
        return self.add_op("Reshape", self.add_op("Transpose", pool_output, perm=[0, 2, 1]), shape), out_channels, h, w

    def raise_to_power(self, x, c, h, w):
        positive_values, bounded_values = self.add_op("Add", self.add_op("Sigmoid", x), 0.1), self.add_op("Tanh", x)
        base, exponent = self.draw_choice(
            (positive_values, bounded_values),
            (self.add_op("Relu", bounded_values), positive_values),
            (positive_values, self.draw_channel_constants(c)),
            (bounded_values, self.rng.integers(0, 12, (c, 1, 1)).astype(np.float32)),
            (1.7, bounded_values),
        )
        return self.add_op("Pow", base, exponent), c, h, w

    def rescale_exactly(self, x, c):
        """Arithmetic whose float32 result is fully specified, and is equal or adjacent to an integer."""
        divisor = self.draw_divisor()
        divisors = np.float32([self.draw_divisor() for _ in range(c)]).reshape(c, 1, 1)
        rounded_values = self.add_op("Clip", self.add_op("Round", x), 0.0, 255.0)
        quantized_values = self.add_op("QuantizeLinear", x, 1.0, np.uint8(0))
        dequantized_values = self.add_op("DequantizeLinear", quantized_values, 1 / divisor, np.uint8(0))
        weights = self.add_op("DequantizeLinear", self.rng.integers(-2, 3, (c, c, 1, 1)).astype(np.int8), 1.0)
        accumulators = self.add_op("Conv", self.add_op("DequantizeLinear", quantized_values, 1.0, np.uint8(0)), weights)
        return self.draw_choice(
            lambda: self.add_op(
                "Div", self.draw_choice(x, rounded_values, accumulators), self.draw_choice(divisor, divisors)
            ),
            lambda: self.add_op(
                "Mul", self.add_op("Div", self.draw_choice(x, rounded_values, accumulators), divisor), divisor
            ),
            lambda: self.add_op("Mul", dequantized_values, divisor),
            lambda: self.add_op("Mul", self.add_op("Add", self.add_op("Mul", x, 1 / divisor), 3.0), divisor),
            lambda: self.add_op(
                "Sub", self.add_op("Mul", self.add_op("Clip", self.add_op("Div", x, 99.0), 0.0, 1.0), divisor), 3.0
            ),
            lambda: self.add_op("Div", self.add_op("Mul", x, divisor), self.add_op("Add", self.add_op("Abs", x), 1.0)),
            lambda: self.add_op("Mul", self.add_op("Add", dequantized_values, self.add_op("Div", x, divisor)), divisor),
        )()

    def discretize(self, x, c, h, w):
        """Maps integers to integers through a discontinuous operator."""
        value, divisor = self.rescale_exactly(x, c), self.draw_divisor()
        integers = self.add_casts(value, self.draw_choice(INT32, INT64))
        comparison = self.draw_choice("Less", "LessOrEqual", "Equal", "Greater", "GreaterOrEqual")
        mask = self.add_op(
            comparison, value, self.draw_choice(x, self.add_op("Round", value), float(self.draw_integer(0, 9)))
        )
        large_values = self.add_op(
            "Add", self.add_op("Mul", self.add_op("Clip", x, -999.0, 999.0), 0.5), self.draw_choice(5e6, -5e6, 9e6)
        )
        small_values = self.add_op("Sub", self.add_op("Mod", self.add_op("Abs", x), 7.0, fmod=1), 3.0)
        result = self.draw_choice(
            lambda: self.add_op(self.draw_choice("Floor", "Ceil", "Round"), value),
            lambda: self.add_op(self.draw_choice("Floor", "Ceil", "Round"), value),
            lambda: self.add_op(
                "Sub",
                self.add_op(self.draw_choice("Floor", "Ceil", "Round"), large_values),
                self.add_op("Round", large_values),
            ),
            lambda: self.add_casts(integers, FLOAT),
            lambda: self.add_casts(self.add_op("Clip", value, 0.0, 255.0), UINT8, FLOAT),
            lambda: self.add_casts(
                self.add_op(self.draw_choice("Div", "Mod"), self.add_casts(value, INT64), int(divisor)), FLOAT
            ),
            lambda: self.add_op("Floor", self.add_op("Mul", self.add_op("Mod", x, 1 / divisor, fmod=1), 4 * divisor)),
            lambda: self.add_op("Where", mask, x, 77.0),
            lambda: self.add_op(
                "Add", x, self.add_op("Floor", self.add_op("ReduceSum", self.add_casts(mask, FLOAT), [2, 3]))
            ),
            lambda: self.add_op("Floor", self.add_op("Pow", small_values, self.add_op("Add", small_values, 3.0))),
        )()
        return self.add_op("Clip", result, -9999.0, 9999.0), c, h, w

    def find_extremum(self, x, c, h, w):
        """Adds the index or the row of an extremum, on values with ties."""
        value, op_type = self.rescale_exactly(x, c), self.draw_choice("ArgMax", "ArgMin")
        if self.draw_integer(0, 1):
            index = self.add_op(op_type, value, axis=self.draw_integer(1, 3), select_last_index=self.draw_integer(0, 1))
            return self.add_op("Add", x, self.add_casts(index, FLOAT)), c, h, w
        index = self.add_casts(self.add_op(op_type, self.add_op("Reshape", value, [0, c, -1]), axis=2), FLOAT)
        row = self.add_op(
            "Floor", self.add_op("Div", index, self.draw_choice(float(w), self.add_casts(self.add_extent(x, 3), FLOAT)))
        )
        return self.add_op("Add", x, self.add_op("Unsqueeze", row, [3])), c, h, w

    def sample_nearest(self, x, c, h, w):
        """Samples at multiples of 1/8, many of which are ties between two pixels or out of bounds."""
        coordinate_channels = self.add_op("Transpose", self.add_op("Gather", x, [0, c - 1], axis=1), perm=[0, 2, 3, 1])
        grid = self.add_op(
            "Div", self.add_op("Mod", self.add_op("Sub", coordinate_channels, [100.0, 150.0]), 29.0, fmod=1), 8.0
        )
        options = {"padding_mode": self.draw_choice("reflection", "reflection", "zeros", "border")}
        return (
            self.add_op("GridSample", x, grid, mode="nearest", align_corners=self.draw_integer(0, 1), **options),
            c,
            h,
            w,
        )

    def add_detection_head(self, feature_maps):
        def add_flatten(x, c):
            channels_last_tensor = self.add_op("Transpose", x, perm=[0, 2, 3, 1])
            if layout == "rows":
                return self.add_op(
                    "Reshape",
                    channels_last_tensor,
                    [0, -1, 1 if any(channel_count % 2 for _, channel_count, *_ in feature_maps) else 2],
                )
            return self.add_op("Flatten", channels_last_tensor if layout == "last" else x)

        layout = self.draw_choice("rows", "last", "first")
        return self.add_op("Concat", *(add_flatten(x, c) for x, c, *_ in feature_maps), axis=1)

    def build_graph(self):
        shape = (self.draw_integer(1, 2), self.draw_choice(1, 3, 4), self.draw_integer(6, 12), self.draw_integer(6, 12))
        layer_generators = [self.add_conv, self.add_activation, self.add_binary_op] * 3 + [
            self.add_conv_transpose,
            self.add_concat,
            self.add_shuffle,
        ] * 2
        layer_generators += [
            self.add_resize,
            self.add_pad_or_slice,
            self.add_pool,
            self.add_channels_last_matmul,
            self.add_channel_rearrangement,
            self.add_scalar_input_op,
        ]
        layer_generators += [self.add_resize, self.add_dynamic_pad_or_slice, self.add_shape_derived_tensor] * 2 + [
            self.add_batch_op
        ] * self.draw_integer(0, 1)
        # An integer cast amplifies quantization differences, so only float models use it.
        layer_generators += [self.add_integer_casts] * (self.quantization_mode == "float")
        layer_generators += [self.concat_pixels, self.assign_pixels, self.pool_channels, self.raise_to_power]
        if self.is_exact:
            layer_generators = (
                [self.discretize] * 6 + [self.find_extremum] * 2 + [self.sample_nearest, self.add_shuffle]
            )
            layer_generators += [self.concat_pixels, self.assign_pixels]
        feature_map = ("x", *shape[1:])
        for _ in range(self.draw_integer(2, 5 if self.is_exact else 10)):
            should_quantize = self.quantization_mode == "everywhere" or (
                self.quantization_mode == "mixed" and self.draw_integer(0, 2)
            )
            if should_quantize or (
                not self.feature_maps and self.quantization_mode == "inputs" and self.draw_integer(0, 1)
            ):
                feature_map = (self.add_qdq(feature_map[0]), *feature_map[1:])
            self.feature_maps.append(feature_map)
            if np.prod(feature_map[1:]) > 20000 or feature_map[1] > 48 or min(feature_map[2:]) < 2:
                break
            feature_map = self.draw_choice(*layer_generators)(
                *self.draw_choice(feature_map, feature_map, feature_map, *self.feature_maps[-2:])
            )
        last_feature_map, extra_feature_map = self.feature_maps[-1], self.draw_choice(*self.feature_maps)
        outputs = [
            self.add_op("Identity", last_feature_map[0]),
            self.add_op("Transpose", extra_feature_map[0], perm=[0, 2, 3, 1]),
        ]
        outputs = [
            outputs[0],
            *self.draw_choice([], [], outputs[1:], [self.add_detection_head([last_feature_map, extra_feature_map])]),
        ]
        return shape, outputs

    def serialize_model(self, outputs, shape):
        """Returns the model's bytes, with `shape` as the declared input shape."""
        inputs = [("x", shape), ("s", shape[:1])][: 1 + self.has_scalar_input]
        graph = helper.make_graph(
            self.nodes,
            "random",
            [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, dimensions) for name, dimensions in inputs],
            [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs],
            self.constants,
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9).SerializeToString()


class ReferenceModel:
    """The reference always runs with a dynamic size and batch, even if the converted model declares static ones."""

    def __init__(self, seed):
        self.builder = builder = OnnxModelBuilder(seed)
        self.input_shape, outputs = builder.build_graph()
        batch_size, channel_count, height, width = self.input_shape
        self.additional_shapes = [
            (trial_batch_size, channel_count, builder.draw_integer(5, 20), builder.draw_integer(5, 20))
            for trial_batch_size in (batch_size, 3)
        ]
        self.additional_shapes.append((batch_size % 2 + 1, channel_count, height, width))
        declared_shape = (
            builder.draw_choice(batch_size, "n"),
            channel_count,
            *builder.draw_choice((height, width), ("h", "w"), ("h", "w")),
        )
        self.model_bytes = builder.serialize_model(outputs, declared_shape)
        self.has_unit_batch = declared_shape[0] == 1
        # A value within float32 error of a rounding tie may be off by one level, which later layers propagate.
        self.rms_tolerance = {"float": 0, "exact": None}.get(builder.quantization_mode, 0.01)
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        self.session = onnxruntime.InferenceSession(
            builder.serialize_model(outputs, ("n", channel_count, "h", "w")), options
        )

    def draw_inputs(self, shape):
        shapes = [shape, shape[:1]][: 1 + self.builder.has_scalar_input]
        return [self.builder.draw_input(input_shape) for input_shape in shapes]

    def run_inference(self, inputs):
        """Returns the outputs, or None if ONNX Runtime rejects the inputs."""
        if self.has_unit_batch and len(inputs[0]) > 1:
            item_outputs = [self.run_inference([array[i : i + 1] for array in inputs]) for i in range(len(inputs[0]))]
            return (
                None if None in item_outputs else [np.concatenate(arrays) for arrays in zip(*item_outputs, strict=True)]
            )
        try:
            return self.session.run(None, dict(zip("xs", inputs, strict=False)))
        except (errors.Fail, errors.InvalidArgument, errors.RuntimeException):
            return None
