import os
import subprocess
import sys
from pathlib import Path

import networks
import numpy as np
import octavo
import pytest
import torch
from octavo import tools
from reference import assert_close, assert_converts, run_in_pytorch

FIXTURE_DIRECTORY = Path(__file__).parent / "fixtures"
HAS_TORCHSCRIPT = hasattr(torch.jit, "load")
needs_torchscript = pytest.mark.skipif(not HAS_TORCHSCRIPT, reason="this PyTorch has no TorchScript")


@needs_torchscript
@pytest.mark.parametrize("method", ["traced", "scripted", "frozen"])
@pytest.mark.parametrize(
    "network, prepare, convert",
    [
        (networks.FloatSubgraph, networks.prepare_eager, networks.convert_eager),
        (networks.Attention, networks.prepare_fx, networks.convert_fx),
    ],
)
def test_files_match_pytorch_at_a_new_size(method, network, prepare, convert, tmp_path, path):
    model = convert(prepare(network()))
    script = torch.jit.trace(model, networks.make_input()) if method == "traced" else torch.jit.script(model)
    torch.jit.save(torch.jit.freeze(script) if method == "frozen" else script, tmp_path / "model.pt")
    x = networks.make_input(None, 15, 21)
    assert_converts(tmp_path / "model.pt", path, x, run_in_pytorch(model, x))


@needs_torchscript
def test_a_prepared_script_keeps_its_observers_enabled(path):
    prepared_model, x = networks.prepare_fx(networks.Upscaler()), networks.make_input()
    script = torch.jit.script(prepared_model)
    assert_converts(script, path, x, run_in_pytorch(prepared_model, x))
    assert script.activation_post_process_0.observer_enabled


@needs_torchscript
@pytest.mark.parametrize("method", ["traced", "scripted"])
def test_files_from_pytorch_1_7_convert(method, path):
    arrays = np.load(FIXTURE_DIRECTORY / "old_torchscript.npz")
    assert_converts(FIXTURE_DIRECTORY / f"old_{method}.pt", path, torch.tensor(arrays["input"]), arrays["output"])


class SizeBranch(torch.nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, x):
        assert x.size(2) > 1 and x.size(3) > 1
        return self.network(x) if x.size(2) > 4 else x


@needs_torchscript
def test_a_branch_on_the_size_becomes_a_size_condition(upscaler, path):
    model, x = networks.convert_eager(upscaler), networks.make_input(height=5)
    assert_converts(torch.jit.script(SizeBranch(model)), path, x, run_in_pytorch(model, x))
    with pytest.raises(octavo.Error, match="depends on the input's shape"):
        octavo.Model(path).run(networks.make_input(height=4).numpy())


@needs_torchscript
def test_octavo_convert_calls_the_package(upscaler, tmp_path, path):
    model, x, file = networks.convert_eager(upscaler), networks.make_input(), tmp_path / "my modèl.pt"
    file.write_bytes(torch.jit.trace(model, x).save_to_buffer())
    tools.run_tool("octavo-convert", [file, "-o", path])
    assert_close(octavo.Model(path).run(x.numpy()), run_in_pytorch(model, x))


@needs_torchscript
def test_invalid_files_raise_an_error_with_the_cause(upscaler, tmp_path, path):
    file = tmp_path / "model.pt"
    with pytest.raises(octavo.Error, match="cannot read"):
        octavo.convert(file, path)
    script_bytes = torch.jit.script(networks.Upscaler()).save_to_buffer()
    for content, message in (
        (script_bytes, "still float"),
        (script_bytes[:999], "not a readable"),
        (b"", "not a readable"),
    ):
        file.write_bytes(content)
        with pytest.raises(octavo.Error, match=message):
            octavo.convert(file, path)
    with pytest.raises(octavo.Error, match="would overwrite"):
        octavo.convert(file, file)
    assert not path.exists()


@pytest.mark.skipif(HAS_TORCHSCRIPT, reason="this PyTorch has TorchScript")
def test_the_error_names_a_pytorch_that_loads_torchscript(path):
    with pytest.raises(octavo.Error, match=r"is TorchScript.*PyTorch 2\.10"):
        octavo.convert(FIXTURE_DIRECTORY / "old_traced.pt", path)


def test_the_error_for_missing_torch_names_the_package(tmp_path):
    arguments = ["-m", "octavo.export", FIXTURE_DIRECTORY / "old_traced.pt", tmp_path / "model.onnx"]
    environment = {**os.environ, "PYTHONPATH": str(Path(octavo.__file__).parents[1])}
    process = subprocess.run(
        [sys.executable, "-S", *arguments], env=environment, capture_output=True, text=True
    )  # no site-packages
    assert process.returncode == 1
    assert "pip install torch" in process.stderr
    assert "Traceback" not in process.stderr
