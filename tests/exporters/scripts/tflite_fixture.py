"""Converts with TensorFlow's converter and records its interpreter's output."""

import numpy as np
import tensorflow as tf
from fixture import create_fixture_directory, save_expected_output

RANDOM = np.random.default_rng(1)


def make_images(count, height, width):
    return RANDOM.random((count, height, width, 3), np.float32)


def save_model(name, converter):
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    directory = create_fixture_directory(name)
    (directory / "model.tflite").write_bytes(converter.convert())
    return directory


def record_output(directory, x):
    interpreter = tf.lite.Interpreter(str(directory / "model.tflite"))
    input_index = interpreter.get_input_details()[0]["index"]
    interpreter.resize_tensor_input(input_index, x.shape, strict=True)
    interpreter.allocate_tensors()
    interpreter.set_tensor(input_index, x)
    interpreter.invoke()
    y = interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
    # TFLite's fixed-point kernels round twice, so single elements are off by one quantized value: allow half the scale.
    save_expected_output(directory, x, y, tolerance=float(np.diff(np.unique(y)).min()) / 2)
