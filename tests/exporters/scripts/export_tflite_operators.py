# /// script
# requires-python = "==3.11.*"
# dependencies = ["tensorflow==2.19.1", "tf-keras==2.19.0"]
# ///
"""Calibrated .tflite files that cover the operators that the importer supports, and two files that it rejects."""

import tensorflow as tf
import tf_keras as keras
from tf_keras import layers
from tflite_fixture import RANDOM, make_images, record_output, save_model

SIZE = (11, 14)


def apply_conv(x, channel_count=4, kernel_size=3, **options):
    return layers.Conv2D(channel_count, kernel_size, padding="same", bias_initializer="random_normal", **options)(x)


def build_activations(x):
    slopes = keras.initializers.RandomUniform(-0.5, 0.5, seed=1)
    x, y = apply_conv(x * 4 - 2), apply_conv(x)
    results = [function(x) for function in (tf.tanh, tf.sigmoid, tf.nn.silu, tf.nn.relu6, tf.abs)]
    results += [x * tf.nn.relu6(x + 3) * (1 / 6), layers.PReLU(slopes, shared_axes=[1, 2])(x)]
    results += [tf.nn.gelu(x, approximate=True)]
    return tf.concat([*results, x - y, tf.maximum(x, y), tf.minimum(x, 0.5), tf.clip_by_value(y, -1, 1)], 3)


def build_threshold(x):
    y = apply_conv(x)
    return tf.where(x[..., :1] > 0.5, y, -y)


def build_arithmetic(x):
    a, b = apply_conv(x, 1), apply_conv(x, 1, activation="sigmoid")
    results = [tf.nn.elu(a), tf.exp(a), tf.sqrt(b), tf.math.rsqrt(b), tf.square(a), tf.math.squared_difference(a, b)]
    mask = tf.logical_and(a >= -0.2, tf.logical_not(tf.logical_or(b < 0.4, b <= a)))
    results += [a / b, tf.add_n([a, b, a]), tf.cast(mask, tf.float32), tf.cast(tf.not_equal(a, -a), tf.float32)]
    results += [tf.clip_by_value(a, 0, 1), a - tf.reduce_max(a, [1, 2], keepdims=True)]
    # Several of these stay float32; the last operator quantizes the output, whose scale sets the tolerance.
    return tf.nn.leaky_relu(tf.concat(results, 3), 0.5)


def build_shuffles(x):
    x = tf.transpose(tf.reshape(apply_conv(x, 6), (1, *SIZE, 2, 3)), (0, 1, 2, 4, 3))
    x = tf.gather(tf.reshape(x, (1, *SIZE, 6)), [5, 0, 3], axis=3)
    return tf.concat([tf.stack(tf.unstack(x, axis=3)[::-1], 3), x[..., ::-1], x[..., 1][..., None]], 3)


def build_padded_to_a_multiple(x):
    size = tf.shape(x)
    pads = [[0, 0], [0, -size[1] % 4], [0, (size[2] + 3) // 4 * 4 - size[2]], [0, 0]]
    return layers.UpSampling2D(4)(layers.MaxPooling2D(4)(tf.pad(apply_conv(x), pads, "REFLECT")))[
        :, : size[1], : size[2]
    ]


def build_dilated(x):
    return layers.DepthwiseConv2D(3, dilation_rate=3, padding="same")(apply_conv(x, dilation_rate=2, activation="relu"))


def build_windows(x):
    x = apply_conv(x, 6)
    pads = [[0, 0], [1, 1], [1, 0], [0, 0]]
    padded = [tf.pad(x, pads, mode) for mode in ("CONSTANT", "REFLECT", "SYMMETRIC")]
    first, remainder = tf.split(tf.concat([*padded, tf.pad(x, pads, constant_values=0.5)], 3), [6, -1], 3)
    a, b, c = tf.split(remainder, 3, 3)
    return tf.concat([c, first, tf.slice(a, [0, 0, 0, 1], [-1, -1, -1, 3]), b[..., ::2]], 3)[:, 1:-1, ::2]


def build_convolutions(x):
    x = apply_conv(apply_conv(x, 8, (1, 5)), 6, dilation_rate=(2, 3))
    x = layers.DepthwiseConv2D((3, 2), padding="same", depth_multiplier=2)(apply_conv(x, 4, strides=(1, 2), groups=2))
    x = tf.concat([layers.AveragePooling2D(3, 2, "same")(x), layers.MaxPooling2D((2, 3), 2, "same")(x)], 3)
    return tf.nn.depth_to_space(apply_conv(tf.nn.space_to_depth(x, 2), 8, 1), 2)


def build_transposed(x):
    for kernel_size, strides, padding in ((3, 2, "same"), ((2, 5), (3, 1), "valid")):
        x = layers.Conv2DTranspose(3, kernel_size, strides, padding, bias_initializer="random_normal")(x)
    return x


def build_skip_connection(x):
    size = tf.shape(x)
    weights = RANDOM.normal(0, 0.3, (4, 3, 2, 4)).astype("float32")
    return tf.concat(
        [x, tf.nn.conv2d_transpose(apply_conv(x, strides=3), weights, [size[0], size[1], size[2], 2], 3)], 3
    )


def build_resizes(x):
    downsampled, size = apply_conv(x, 2, strides=3), tf.shape(x)[1:3]
    modes = ({}, {"align_corners": True}, {"half_pixel_centers": True})
    methods = (tf.compat.v1.image.resize_bilinear, tf.compat.v1.image.resize_nearest_neighbor)
    return layers.UpSampling2D((1, 2))(
        tf.concat([resize(downsampled, size, **mode) for resize in methods for mode in modes], 3)
    )


def build_attention(x):
    x = apply_conv(x, 8)
    gate = layers.Dense(8, activation="sigmoid")(layers.Dense(4)(layers.GlobalAveragePooling2D()(x)))
    return layers.Dense(5)(x * layers.Reshape((1, 1, 8))(gate))


def build_detector(x):
    fine_head = apply_conv(x * 8 - 4, 6, strides=2)
    return tf.nn.softmax(
        tf.concat([layers.Reshape((-1, 3))(y) for y in (fine_head, apply_conv(fine_head, 3, strides=2))], 1)
    )


def build_classifier(x):
    return layers.Dense(40)(layers.Flatten()(apply_conv(x, strides=4, activation="relu")))


def make_converter(network, size, is_calibrated=True, batch_size=1):
    keras.utils.set_random_seed(1)
    image = keras.Input((*size, 3), batch_size=batch_size)
    converter = tf.lite.TFLiteConverter.from_keras_model(keras.Model(image, network(image)))
    if is_calibrated:
        converter.representative_dataset = lambda: ([make_images(1, *SIZE)] for _ in range(8))
    return converter


STATIC_SIZE_NETWORKS = (
    build_activations,
    build_threshold,
    build_windows,
    build_convolutions,
    build_transposed,
    build_attention,
    build_detector,
    build_classifier,
)
for network in (*STATIC_SIZE_NETWORKS, build_arithmetic, build_shuffles):
    record_output(
        save_model(f"tflite_{network.__name__.removeprefix('build_')}", make_converter(network, SIZE)),
        make_images(1, *SIZE),
    )
for network in (
    build_transposed,
    build_skip_connection,
    build_resizes,
    build_padded_to_a_multiple,
    build_dilated,
    build_detector,
):
    record_output(
        save_model(
            f"tflite_free_{network.__name__.removeprefix('build_')}",
            make_converter(network, (None, None), batch_size=None),
        ),
        make_images(1, 7, 9),
    )
record_output(
    save_model("tflite_batched_dilated", make_converter(build_dilated, SIZE, batch_size=None)), make_images(2, *SIZE)
)


def build_four_bit_weights(x):
    weights = RANDOM.uniform(-1, 1, (3, 3, 3, 5)).astype("float32")
    fake_quantize = tf.quantization.fake_quant_with_min_max_args
    y = tf.nn.conv2d(fake_quantize(x, 0, 1), fake_quantize(weights, -1, 1, num_bits=4, narrow_range=True), 1, "SAME")
    return fake_quantize(y, -6, 6)


# Packed two per byte, and stored after the FlatBuffer.
function = tf.function(build_four_bit_weights, input_signature=[tf.TensorSpec((1, *SIZE, 3))])
packing_converter = tf.lite.TFLiteConverter.from_concrete_functions([function.get_concrete_function()], function)
packing_converter._experimental_low_bit_qat = packing_converter._experimental_use_buffer_offset = True
record_output(save_model("tflite_4_bit_weights", packing_converter), make_images(1, *SIZE))

REJECTED_CASES = (
    ("dynamic_range", lambda x: apply_conv(apply_conv(x, 12), 12), False, "dynamically quantized"),
    ("unknown_operators", lambda x: tf.math.cumsum(tf.sin(apply_conv(x)), 1), True, "SIN.*CUMSUM|CUMSUM.*SIN"),
)
for name, network, is_calibrated, error_pattern in REJECTED_CASES:
    (save_model(f"tflite_{name}", make_converter(network, SIZE, is_calibrated)) / "expected_error.txt").write_text(
        error_pattern + "\n"
    )
