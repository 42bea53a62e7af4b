# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.10.0", "nvidia-modelopt==0.49.0", "onnx", "requests", "huggingface_hub"]
# ///
"""NVIDIA ModelOpt's default int8 recipe, through torch.onnx.export."""

import modelopt.torch.quantization as mtq
import torch
from fixture import create_fixture_directory
from torch_network import EXAMPLE, calibrate, make_pretrained_model, record_output, train

model = mtq.quantize(make_pretrained_model(), mtq.INT8_DEFAULT_CFG, calibrate)
train(model.train()).eval()
directory = create_fixture_directory("modelopt")
record_output(directory, model)
torch.onnx.export(model, (EXAMPLE,), directory / "model.onnx", opset_version=17, dynamo=False)
