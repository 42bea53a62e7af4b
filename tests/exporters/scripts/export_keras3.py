# /// script
# requires-python = "==3.11.*"
# dependencies = ["tensorflow==2.19.1", "keras==3.16.0"]
# ///
"""A calibrated Keras 3 U-Net as .tflite. Its UpSampling2D becomes TILE between RESHAPEs, not a resize."""

import keras
import tensorflow as tf
from keras import layers
from tflite_fixture import make_images, record_output, save_model

for name, batch_size in (("tflite_keras3", 1), ("tflite_keras3_batched", None)):
    keras.utils.set_random_seed(1)
    image = keras.Input((12, 16, 3), batch_size=batch_size)
    skip = layers.Conv2D(6, 3, padding="same", activation="relu")(layers.Rescaling(2, -1)(image))
    x = layers.SeparableConv2D(8, 3, padding="same", activation="hard_swish")(layers.MaxPooling2D()(skip))
    upsamplers = (
        layers.UpSampling2D(),
        layers.UpSampling2D(2, None, "bilinear"),
        layers.Conv2DTranspose(4, 3, 2, "same"),
    )
    x = layers.Concatenate()([skip, *(upsample(x) for upsample in upsamplers)])
    x = layers.Conv2D(3, 3, dilation_rate=2, activation="hard_sigmoid")(layers.ZeroPadding2D(2)(x))
    converter = tf.lite.TFLiteConverter.from_keras_model(keras.Model(image, layers.Cropping2D(1)(x)))
    converter.representative_dataset = lambda: ([make_images(1, 12, 16)] for _ in range(8))
    record_output(save_model(name, converter), make_images(1, 12, 16))
