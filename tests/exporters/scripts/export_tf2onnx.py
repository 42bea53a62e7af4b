# /// script
# requires-python = "==3.11.*"
# dependencies = ["tensorflow==2.19.1", "tf2onnx==1.17.0", "setuptools"]
# ///
"""tf.quantization.quantize_and_dequantize on each convolution's input and weights, through tf2onnx."""

import numpy as np
import tensorflow as tf
import tf2onnx
from fixture import create_fixture_directory, save_expected_output


def fake_quantize(x, limit):
    return tf.quantization.quantize_and_dequantize(x, -limit, limit, range_given=True)


def make_noise(*shape):
    return np.random.default_rng(shape).normal(0, 0.2, shape).astype(np.float32)


# Per tensor, with the range taken from the values. Per channel, tf2onnx transposes the weights but not the axes
# that it reduces them over, and so writes an invalid model.
def make_weights(*shape):
    return tf.quantization.quantize_and_dequantize_v2(make_noise(*shape), 0, 0, narrow_range=True)


def apply_conv(x, limit, output_channel_count, stride=1):
    x = tf.nn.conv2d(fake_quantize(x, limit), make_weights(3, 3, x.shape[3], output_channel_count), stride, "SAME")
    return tf.nn.bias_add(x, make_noise(output_channel_count))


signature = [tf.TensorSpec((1, 12, 10, 3), name="image")]


def run_network(image):
    skip = tf.nn.relu(apply_conv(image, 1.0, 8))
    x = tf.nn.leaky_relu(apply_conv(skip, 4.0, 10, stride=2), 0.1)
    x = tf.nn.conv2d_transpose(fake_quantize(x, 8.0), make_weights(4, 4, 8, 10), skip.shape, 2, "SAME")
    return tf.nn.depth_to_space(apply_conv(x + skip, 12.0, 4), 2)


directory = create_fixture_directory("tf2onnx")
test_input = np.random.default_rng(1).random(signature[0].shape, np.float32)
save_expected_output(directory, test_input, run_network(tf.constant(test_input)).numpy())
tf2onnx.convert.from_function(tf.function(run_network), signature, opset=17, output_path=str(directory / "model.onnx"))
