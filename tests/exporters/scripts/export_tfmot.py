# /// script
# requires-python = "==3.11.*"
# dependencies = ["tensorflow==2.19.1", "tf-keras==2.19.0", "tensorflow-model-optimization==0.8.1"]
# ///
"""tensorflow-model-optimization's quantize_model at a dynamic size, to .tflite with uint8 input and output."""

import numpy as np
import tensorflow as tf
import tensorflow_model_optimization as tfmot
import tf_keras as keras
from tf_keras import layers
from tflite_fixture import make_images, record_output, save_model

keras.utils.set_random_seed(1)
image = keras.Input((None, None, 3), name="image")
skip = layers.ReLU()(layers.BatchNormalization(momentum=0.5)(layers.Conv2D(8, 3, padding="same")(image)))
x = layers.DepthwiseConv2D(3, strides=2, padding="same")(skip)
x = layers.Conv2D(10, 1, activation="relu")(x)
x = layers.Conv2DTranspose(8, 4, strides=2, padding="same")(x)
x = layers.Conv2D(3, 3, padding="same")(layers.Add()([skip, x]))
model = tfmot.quantization.keras.quantize_model(keras.Model(image, x))
model.compile(keras.optimizers.Adam(1e-2), "mse")
data = make_images(64, 16, 16)
model.fit(data, data * 8 - 4, batch_size=2, epochs=4, verbose=0)

converter = tf.lite.TFLiteConverter.from_keras_model(model)
converter.inference_input_type = converter.inference_output_type = tf.uint8
record_output(save_model("tfmot", converter), (make_images(1, 12, 10) * 255).astype(np.uint8))
