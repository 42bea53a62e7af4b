# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.10.0", "aimet-torch==2.42.0", "onnx", "onnxscript"]
# ///
"""AIMET's simulation, exported as Q/DQ and as a float model with each version of the .encodings file."""

import aimet_torch
from aimet_torch.batch_norm_fold import fold_all_batch_norms
from aimet_torch.model_preparer import prepare_model
from fixture import create_fixture_directory
from torch_network import EXAMPLE, calibrate, make_pretrained_model, record_output, train

model = prepare_model(make_pretrained_model())
fold_all_batch_norms(model, tuple(EXAMPLE.shape))
simulation = aimet_torch.QuantizationSimModel(model, EXAMPLE)
simulation.compute_encodings(calibrate)
train(simulation.model.train()).eval()

for version in ("0.6.1", "1.0.0", "2.0.0"):
    directory = create_fixture_directory(f"aimet_encodings_{version[0]}")
    record_output(directory, simulation.model)
    simulation.onnx.export((EXAMPLE,), str(directory / "model.onnx"), encoding_version=version, dynamo=False)

directory = create_fixture_directory("aimet_qdq")
record_output(directory, simulation.model)
aimet_torch.onnx.export(simulation.model, (EXAMPLE,), str(directory / "model.onnx"), opset_version=21, dynamo=False)
