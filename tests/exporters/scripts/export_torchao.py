# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.10.0", "torchao==0.16.0", "onnx", "onnxscript==0.7.2"]
# ///
"""torchao's PT2E QAT with its x86 quantizer, through the dynamo exporter, with the weights as external data."""

import torch
from fixture import create_fixture_directory
from torch_network import BATCHES, make_pretrained_model, record_output, train
from torchao.quantization import pt2e
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_qat_pt2e
from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

dynamic_shapes = ({axis: torch.export.Dim.DYNAMIC for axis in (0, 2, 3)},)
x86_quantizer = x86.X86InductorQuantizer().set_global(x86.get_default_x86_inductor_quantization_config(is_qat=True))
model = torch.export.export(
    make_pretrained_model().train(), (BATCHES[0],), dynamic_shapes=dynamic_shapes, strict=True
).module(check_guards=False)
model = convert_pt2e(train(prepare_qat_pt2e(model, x86_quantizer)))
pt2e.move_exported_model_to_eval(model)
directory = create_fixture_directory("torchao")
record_output(directory, model)
program = torch.onnx.export(model, (BATCHES[0],), dynamic_shapes=dynamic_shapes, dynamo=True)
# The exporter notes each node's source file and line, which would put this machine's paths in the fixture.
for node in program.model.graph:
    node.metadata_props.clear()
program.save(directory / "model.onnx", external_data=True)
