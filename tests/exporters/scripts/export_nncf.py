# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.10.0", "nncf==3.4.0", "torchao==0.16.0", "onnx", "setuptools"]
# ///
"""NNCF's default quantization: exported as it is, which gives FakeQuantize nodes, and stripped, which gives Q/DQ."""

import os

os.environ["NNCF_CI"] = "1"  # turns NNCF's telemetry off
os.environ["NNCF_EXTENSION_LOAD_TIMEOUT"] = "0"  # it compiles its kernels on first use, which can take minutes

import nncf  # noqa: E402
import torch  # noqa: E402
from fixture import create_fixture_directory  # noqa: E402
from torch_network import BATCHES, EXAMPLE, make_pretrained_model, record_output, train  # noqa: E402

model = nncf.quantize(make_pretrained_model(), nncf.Dataset([batch[:1] for batch in BATCHES]), subset_size=len(BATCHES))
train(model.train()).eval()
for name, exported_model in (("nncf", model), ("nncf_stripped", nncf.strip(model, example_input=EXAMPLE))):
    directory = create_fixture_directory(name)
    record_output(directory, exported_model)
    torch.onnx.export(exported_model, (EXAMPLE,), directory / "model.onnx", opset_version=17, dynamo=False)
