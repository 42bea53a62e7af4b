"""Writes a float ONNX model that blurs an image and upscales it by 2: float_upscaler.py OUT.onnx."""

import sys

import numpy as np
import onnx
from onnx import helper, numpy_helper

weights = np.zeros((12, 3, 3, 3), np.float32)
for channel in range(12):
    weights[channel, channel // 4] = np.outer([1, 6, 1], [1, 6, 1]) / 64

graph = helper.make_graph(
    [
        helper.make_node("Conv", ["small", "weights"], ["phases"], pads=[1, 1, 1, 1]),
        helper.make_node("DepthToSpace", ["phases"], ["large"], blocksize=2, mode="CRD"),
    ],
    "upscaler",
    [helper.make_tensor_value_info("small", onnx.TensorProto.FLOAT, [1, 3, "height", "width"])],
    [helper.make_tensor_value_info("large", onnx.TensorProto.FLOAT, [1, 3, None, None])],
    [numpy_helper.from_array(weights, "weights")],
)
onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), sys.argv[1])
