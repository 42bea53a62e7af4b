# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.10.0", "brevitas==0.13.4", "onnx", "onnxscript", "onnxoptimizer"]
# ///
"""Brevitas QCDQ: narrow-range weights, at 8 bits and at 4."""

from functools import partial

from brevitas import nn as qnn
from brevitas.export import export_onnx_qcdq
from brevitas.quant import Int8ActPerTensorFloat, Int8WeightPerChannelFloat
from fixture import create_fixture_directory
from torch_network import EXAMPLE, Network, record_output, train

for name, bit_width in (("brevitas", 8), ("brevitas_4_bit", 4)):
    settings = {
        "input_quant": Int8ActPerTensorFloat,
        "input_bit_width": bit_width,
        "weight_quant": Int8WeightPerChannelFloat,
        "weight_bit_width": bit_width,
    }
    model = train(Network(partial(qnn.QuantConv2d, **settings), partial(qnn.QuantConvTranspose2d, **settings))).eval()
    directory = create_fixture_directory(name)
    record_output(directory, model)
    export_onnx_qcdq(model, args=EXAMPLE, export_path=str(directory / "model.onnx"), opset_version=13, dynamo=False)
