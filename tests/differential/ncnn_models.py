"""Random ncnn models. Each applies one family of layers to the input, and then a convolution."""

import itertools
import struct
import zlib

import numpy as np
from harness import RandomGenerator

AUTO_VALUE = -233
LAYER_FAMILIES = {}


def register_family(function):
    LAYER_FAMILIES[function.__name__.removeprefix("add_")] = function
    return function


class NcnnModelBuilder(RandomGenerator):
    """A layer family maps the input blob to a blob of rank 3, and updates `channel_count`."""

    def __init__(self, family, seed):
        super().__init__([zlib.crc32(family.encode()), seed])
        self.layers, self.weights, self.blob_count = [], b"", 1
        self.input_channel_count = self.channel_count = self.draw_choice(4, 8, 12)
        self.size_multiple, self.declares_channel_count = 1, False
        add_convolution(self, LAYER_FAMILIES[family](self, "in0"))

    def add_layer(self, layer_type, inputs, parameters=None, output_count=1):
        inputs = [inputs] if isinstance(inputs, str) else inputs
        outputs = [f"b{self.blob_count + index}" for index in range(output_count)]
        self.blob_count += output_count
        pairs = [self.format_parameter(*pair) for pair in (parameters or {}).items()]
        name = f"layer{len(self.layers)}"
        self.layers.append(" ".join(map(str, [layer_type, name, len(inputs), output_count, *inputs, *outputs, *pairs])))
        return outputs if output_count > 1 else outputs[0]

    def format_parameter(self, key, value):
        if not isinstance(value, list):
            return f'{key}="{value}"' if isinstance(value, str) else f"{key}={value}"
        elements = ",".join(map(str, value))
        return self.draw_choice(
            f"{-23300 - key}={len(value)},{elements}", f"{key}={elements}" + "," * (len(value) == 1)
        )

    def add_split(self, blob, output_count=2):
        return self.add_layer("Split", blob, output_count=output_count)

    def write_float32(self, value_count, low=-1):
        self.weights += self.rng.uniform(low, 1, value_count).astype("<f4").tobytes()

    def write_tagged_weights(self, value_count):
        values = self.rng.normal(0, 0.3, value_count).astype("<f4")
        codebook = self.rng.normal(0, 0.3, 256).astype("<f4")
        tag, data = self.draw_choice(
            (0, values.tobytes()),
            (0x0002C056, values.tobytes()),
            (0x01306B47, values.astype("<f2").tobytes()),
            (0x01348B83, values.view("<u2")[1::2].tobytes()),
            (1, codebook.tobytes() + self.rng.bytes(value_count)),
        )
        self.weights += struct.pack("<I", tag) + data + bytes(-len(data) % 4)

    def add_constant(self, *shape):
        self.write_float32(np.prod(shape), low=0.5)
        return self.add_layer("MemoryData", [], dict(enumerate(reversed(shape))))

    def draw_activation(self):
        activation_type = self.draw_integer(0, 6)
        values = {2: [0.1], 3: [-0.5, 0.7], 6: [0.25, 0.4]}.get(activation_type)
        return {9: activation_type} | ({10: values} if values else {})

    def draw_integer_parameters(self, keys, low, high):
        """Omits each parameter with probability 1/4, to test its default."""
        return {key: self.draw_integer(low, high) for key in keys if self.draw_integer(0, 3)}

    def save_model(self, directory):
        input_layer = "Input in0 0 1 in0" + f" 2={self.input_channel_count}" * self.declares_channel_count
        lines = ["7767517", f"{len(self.layers) + 1} {self.blob_count}", input_layer, *self.layers]
        (directory / "model.param").write_text("\n".join(lines) + "\n")
        (directory / "model.bin").write_bytes(self.weights)
        return directory / "model.param"

    def create_input(self, batch_size):
        size = [self.draw_integer(20, 40) // self.size_multiple * self.size_multiple for _ in range(2)]
        return self.rng.normal(size=(batch_size, self.input_channel_count, *size)).astype(np.float32)


def add_filter_layer(builder, blob, layer_type, parameters):
    group_count = builder.draw_choice(
        *(count for count in (1, 1, 2, builder.channel_count) if builder.channel_count % count == 0)
    )
    output_count, has_bias = group_count * builder.draw_integer(1, 3), builder.draw_integer(0, 1)
    parameters |= (
        {1: builder.draw_integer(2, 3)}
        | builder.draw_integer_parameters([11], 2, 3)
        | builder.draw_integer_parameters([2, 12, 3, 13], 1, 2)
    )
    weight_count = (
        output_count * builder.channel_count // group_count * parameters[1] * parameters.get(11, parameters[1])
    )
    builder.write_tagged_weights(weight_count)
    builder.write_float32(output_count * has_bias)
    builder.channel_count = output_count
    if group_count > 1:
        layer_type, parameters[7] = layer_type + "DepthWise", group_count
    return builder.add_layer(layer_type, blob, parameters | {0: output_count, 5: has_bias, 6: weight_count})


@register_family
def add_convolution(builder, blob):
    explicit_padding = builder.draw_integer_parameters([4, 14, 15, 16], 0, 2)
    padding = builder.draw_choice(explicit_padding, explicit_padding | {18: 0.5}, {4: AUTO_VALUE}, {4: -234})
    return add_filter_layer(builder, blob, "Convolution", padding | builder.draw_activation())


@register_family
def add_deconvolution(builder, blob):
    padding = builder.draw_integer_parameters([4, 14, 15, 16, 18, 19], 0, 1)
    return add_filter_layer(builder, blob, "Deconvolution", padding | builder.draw_activation())


@register_family
def add_activations(builder, blob):
    activations = [
        ("Clip", {0: -1.5}), ("CELU", {0: 0.7}), ("ELU", {}), ("SELU", {}), ("GELU", {0: builder.draw_integer(0, 1)}),
        ("Erf", {}), ("HardSwish", {}), ("HardSigmoid", {0: 0.3}), ("Mish", {}), ("Swish", {}), ("TanH", {}),
        ("Softplus", {}), ("Sigmoid", {}), ("ReLU", {0: builder.draw_choice(0.0, 0.2)}), ("AbsVal", {}), ("Noop", {}),
        ("Dropout", {0: 0.5}), ("Power", {0: 2.0, 1: 0.5, 2: 0.3}),
        *(("UnaryOp", {0: op_type}) for op_type in (0, 1, 2, 3, 4, 7, 16, 18, 20)),
    ]  # fmt: skip
    copies = builder.add_split(blob, len(activations))
    results = [builder.add_layer(name, copy, values) for copy, (name, values) in zip(copies, activations, strict=True)]
    return builder.add_layer("Eltwise", results, {0: 1, 1: [round(builder.rng.uniform(0.1, 0.5), 2) for _ in results]})


@register_family
def add_arithmetic(builder, blob):
    channel_count = builder.channel_count
    for op_type in builder.rng.permutation(10)[:4]:
        blob = builder.add_layer("Clip", builder.add_layer("Softplus", blob), {0: 0.2, 1: 3.0})
        blob = builder.add_layer("UnaryOp", blob, {0: builder.draw_choice(0, 5, 6, 15)})
        if op_type in (6, 9) or builder.draw_integer(0, 2) == 0:
            blob = builder.add_layer("BinaryOp", blob, {0: op_type, 1: 1, 2: 1.5})
        else:
            shape = builder.draw_choice([1], [channel_count], [channel_count, 1], [channel_count, 1, 1])
            blob = builder.add_layer(
                "BinaryOp", [blob, builder.add_constant(*shape)][:: builder.draw_choice(1, -1)], {0: op_type}
            )
    sigmoid_input, tanh_input = builder.add_split(blob)
    return builder.add_layer(
        "Eltwise",
        [builder.add_layer("Sigmoid", sigmoid_input), builder.add_layer("TanH", tanh_input)],
        {0: builder.draw_integer(0, 2)},
    )


@register_family
def add_channel_affines(builder, blob):
    channel_count, has_bias, slope_count = (
        builder.channel_count,
        builder.draw_integer(0, 1),
        builder.draw_choice(1, builder.channel_count),
    )
    builder.write_float32(channel_count * (2 + has_bias) + slope_count)
    blob = builder.add_layer(
        "Bias", builder.add_layer("Scale", blob, {0: channel_count, 1: has_bias}), {0: channel_count}
    )
    blob = builder.add_layer("PReLU", blob, {0: slope_count})
    builder.write_float32(4 * channel_count, low=0.1)
    return builder.add_layer("BatchNorm", blob, {0: channel_count, 1: 0.01})


@register_family
def add_channel_attention(builder, blob):
    channel_count = builder.channel_count
    blob, pooled_blob = builder.add_split(blob)
    pooled_blob = builder.add_layer("Pooling", pooled_blob, {0: builder.draw_integer(0, 1), 4: 1})
    builder.write_tagged_weights(channel_count * channel_count)
    builder.write_float32(channel_count)
    gains = builder.add_layer(
        "InnerProduct",
        pooled_blob,
        {0: channel_count, 1: 1, 2: channel_count * channel_count} | builder.draw_activation(),
    )
    layer_type, parameters = builder.draw_choice(("Scale", {0: AUTO_VALUE}), ("BinaryOp", {0: 2}))
    return builder.add_layer(layer_type, [blob, gains], parameters)


@register_family
def add_pooling(builder, blob):
    pad_mode = builder.draw_integer(0, 3)
    parameters = {
        0: builder.draw_integer(0, 1),
        1: builder.draw_integer(3, 4),
        5: pad_mode,
        6: builder.draw_integer(0, 1),
    }
    parameters |= builder.draw_integer_parameters([11], 3, 4) | builder.draw_integer_parameters([2, 12], 1, 2)
    return builder.add_layer(
        "Pooling", blob, parameters | builder.draw_integer_parameters([3, 13, 14, 15] * (pad_mode < 2), 0, 1)
    )


@register_family
def add_adaptive_pooling(builder, blob):
    blob = builder.add_layer("Pooling", blob, {0: builder.draw_integer(0, 1), 7: 1, 8: 15, 18: AUTO_VALUE})
    blob = builder.add_layer("Pooling", blob, {0: builder.draw_integer(0, 1), 7: 1, 8: 7, 18: 9})
    return builder.add_layer("BinaryOp", [blob, builder.add_constant(7)])  # broadcast along the width


def draw_resize_parameters(builder):
    return {0: builder.draw_integer(1, 3), 6: builder.draw_integer(0, 1)}


@register_family
def add_interp_by_scale(builder, blob):
    scales = (0.5, 0.7, 0.75, 1.0, 1.3, 1.5, 2.0, 3.0)
    return builder.add_layer(
        "Interp",
        blob,
        draw_resize_parameters(builder) | {1: builder.draw_choice(*scales), 2: builder.draw_choice(*scales)},
    )


@register_family
def add_interp_to_size(builder, blob):
    sizes = builder.draw_choice(
        {3: 17, 4: 45}, {9: "+(//(0w,3),2),max(floor(*(0h,0.7)),20)"}, {9: "ceil(/(*(0w,3),2))"}
    )
    blob, reference_blob = builder.add_split(builder.add_layer("Interp", blob, draw_resize_parameters(builder) | sizes))
    downscaled_blob = builder.add_layer("Pooling", blob, {1: 2, 2: 2})
    return builder.add_layer("Interp", [downscaled_blob, reference_blob], draw_resize_parameters(builder) | {5: 1})


@register_family
def add_block_shuffles(builder, blob):
    builder.size_multiple = builder.draw_choice(2, 4)
    builder.channel_count *= builder.size_multiple**2 // 4
    blob = builder.add_layer("Reorg", blob, {0: builder.size_multiple, 1: builder.draw_integer(0, 1)})
    return builder.add_layer("PixelShuffle", blob, {0: 2, 1: builder.draw_integer(0, 1)})


@register_family
def add_padding(builder, blob):
    parameters = builder.draw_integer_parameters(range(4), 0, 3) | {4: builder.draw_integer(0, 2), 5: 0.25}
    if parameters[4] == 0:
        builder.declares_channel_count, parameters[7], parameters[8] = True, 1, 2
        builder.channel_count += 3
    return builder.add_layer("Padding", blob, parameters)


@register_family
def add_crops(builder, blob):
    builder.declares_channel_count = True
    offsets = builder.draw_integer_parameters([0, 1, 6, 7], 0, 2)
    blob = builder.add_layer(
        "Crop", blob, offsets | {2: 1, 3: AUTO_VALUE, 4: builder.draw_choice(AUTO_VALUE, 19), 5: 3}
    )
    builder.channel_count = 3
    bounds = {
        9: [builder.draw_choice(1, AUTO_VALUE), 2],
        10: [builder.draw_choice(-1, 0, AUTO_VALUE), 2**31 - 1],
        11: [-1, 1],
    }
    blob, reference_blob = builder.add_split(
        builder.add_layer("Crop", blob, builder.draw_choice(bounds, {19: "1", 20: "-(0w,2)", 21: "2"}))
    )
    return builder.add_layer(
        "Crop",
        [blob, builder.add_layer("Pooling", reference_blob, {1: 3})],
        builder.draw_integer_parameters([0, 1], 0, 2),
    )


@register_family
def add_channel_selection(builder, blob):
    builder.declares_channel_count = True
    parameters = builder.draw_choice({0: [AUTO_VALUE] * 3}, {0: [1, 2, AUTO_VALUE]}, {2: [1, -1]})
    blob, channel_slice = builder.add_split(
        builder.add_layer("Concat", builder.add_layer("Slice", blob, parameters, output_count=3)[::-1])
    )
    channel_slice = builder.add_layer("Sigmoid", builder.add_layer("Crop", channel_slice, {9: [1], 10: [3], 11: [0]}))
    blob = builder.add_layer(
        "CopyTo", [blob, channel_slice], builder.draw_choice({2: 1}, {9: [builder.draw_choice(0, -2)], 11: [0]})
    )
    blob = builder.add_layer("ShuffleChannel", blob, {0: 2, 1: builder.draw_integer(0, 1)})
    builder.channel_count *= 2
    return builder.add_layer(
        "Tile", builder.add_layer("Flip", blob, {0: [0]}), builder.draw_choice({0: 0, 1: 2}, {2: [2, 1, 1]})
    )


@register_family
def add_permutations(builder, blob):
    """Splits the channels into two axes, then applies a permutation of the four axes and its inverse."""
    builder.declares_channel_count = True
    permutations = list(itertools.permutations(range(4)))
    order_type = builder.draw_integer(0, 23)
    blob = builder.add_layer("Reshape", blob, builder.draw_choice({0: 0, 1: 0, 11: -1, 2: 2}, {6: "0w,0h,//(0c,2),2"}))
    blob = builder.add_layer(
        "Softmax", builder.add_layer("Permute", blob, {0: order_type}), {0: builder.draw_integer(-4, 3), 1: 1}
    )
    blob = builder.add_layer("Permute", blob, {0: permutations.index(tuple(np.argsort(permutations[order_type])))})
    return builder.add_layer("Reshape", blob, {0: 0, 1: 0, 2: -1})


@register_family
def add_token_layers(builder, blob):
    """The layers that pnnx emits for a linear layer on channels-last tensors."""
    builder.declares_channel_count = True
    channel_count, is_affine = builder.channel_count, builder.draw_integer(0, 1)
    blob, reference_blob = builder.add_split(blob)
    layer_type, array_count = builder.draw_choice(("LayerNorm", 2), ("RMSNorm", 1))
    builder.write_float32(channel_count * array_count * is_affine)
    blob = builder.add_layer(layer_type, builder.add_layer("Permute", blob, {0: 3}), {0: channel_count, 2: is_affine})
    blob = builder.add_layer("Reshape", blob, {0: channel_count, 1: -1})
    builder.write_tagged_weights(5 * channel_count)
    builder.write_tagged_weights(5)
    blob = builder.add_layer(
        "Gemm", blob, {0: 0.5, 1: 3.0, 3: builder.draw_integer(0, 1), 5: 1, 6: 1, 8: 5, 9: channel_count, 10: 4}
    )
    builder.write_tagged_weights(30)
    blob = builder.add_layer("InnerProduct", blob, {0: 6, 2: 30})
    builder.channel_count = 6
    return builder.add_layer("Permute", builder.add_layer("Reshape", [blob, reference_blob], {6: "6,1w,1h"}), {0: 4})


@register_family
def add_normalizations(builder, blob):
    channel_count, is_affine, is_shared = builder.channel_count, builder.draw_integer(0, 1), builder.draw_integer(0, 1)
    builder.write_float32(4 * channel_count * is_affine + (1 if is_shared else channel_count))
    blob = builder.add_layer("InstanceNorm", blob, {0: channel_count, 2: is_affine})
    blob = builder.add_layer("GroupNorm", blob, {0: 2, 1: channel_count, 2: 0.1, 3: is_affine})
    axes = builder.draw_choice({}, {0: 1}, {0: 1, 4: 0})
    return builder.add_layer(
        "Normalize",
        blob,
        axes | {1: is_shared, 2: 2.0, 3: 1 if is_shared else channel_count, 9: builder.draw_integer(0, 2)},
    )


@register_family
def add_reduction(builder, blob):
    blob, reduced_blob = builder.add_split(blob)
    axes, keeps_axes = builder.draw_choice([0], [1], [-1], [1, 2]), builder.draw_integer(0, 1)
    parameters = {0: builder.draw_choice(0, 1, 2, 3, 4, 5, 7, 8), 1: 0, 2: 0.1, 3: axes, 4: keeps_axes, 5: 1}
    reduced_blob = builder.add_layer("Reduction", reduced_blob, parameters)
    if keeps_axes:
        reduced_blob = builder.add_layer("Squeeze", reduced_blob, {3: axes})
    blob, mean_input = builder.add_split(
        builder.add_layer("BinaryOp", [blob, builder.add_layer("ExpandDims", reduced_blob, {3: axes})])
    )
    return builder.add_layer(
        "BinaryOp", [blob, builder.add_layer("Flatten", builder.add_layer("Reduction", mean_input, {0: 3}))], {0: 1}
    )


@register_family
def add_grid_sample(builder, blob):
    """The DySample pattern, with two channel groups folded into the batch."""
    channel_count, is_permuted = builder.channel_count, builder.draw_integer(0, 1)
    blob, grid = builder.add_split(blob)
    builder.write_tagged_weights(4 * channel_count)
    grid = builder.add_layer("Convolution", grid, {0: 4, 1: 1, 6: 4 * channel_count})
    grid = builder.add_layer("Reshape", grid, {6: "0w,0h,2,2", 12: 0, 13: 0})
    blob = builder.add_layer("Reshape", blob, {6: "0w,0h,-1,2", 12: 0, 13: 0})
    parameters = {1: builder.draw_integer(1, 2), 2: builder.draw_integer(0, 1), 3: is_permuted}
    blob = builder.add_layer(
        "GridSample", [blob, grid if is_permuted else builder.add_layer("Permute", grid, {0: 3})], parameters
    )
    return builder.add_layer("Reshape", blob, {6: "0w,0h,-1,1", 12: 0, 13: 0})
