"""Weights without code, which spandrel identifies."""

import sys

import networks
import numpy as np
import octavo
import pytest
import spandrel
import torch
from octavo import tools
from safetensors.torch import save_file
from spandrel.architectures.Compact import Compact
from test_checkpoints import CallsOnLoad, calls

FLOAT_OPTIONS = ["--allow-unquantized"]


@pytest.fixture(scope="module")
def descriptor():
    torch.manual_seed(0)
    return spandrel.ModelLoader().load_from_state_dict(Compact(num_feat=8, num_conv=1, upscale=2).state_dict())


def save_in_legacy_format(state, file):
    torch.save({"params": state, "hook": CallsOnLoad()}, file, _use_new_zipfile_serialization=False)


def assert_matches(descriptor, path, height=9, width=14):
    x = networks.make_input(None, height, width)
    np.testing.assert_allclose(octavo.Model(path).run(x.numpy()), descriptor(x), atol=1e-5)


@pytest.mark.parametrize(
    "name, save",
    [
        ("model.pth", lambda state, file: torch.save({"params_ema": state, "hook": CallsOnLoad()}, file)),
        ("legacy.pth", save_in_legacy_format),
        (
            "model.ckpt",
            lambda state, file: torch.save({"state_dict": {f"module.{k}": v for k, v in state.items()}}, file),
        ),
        ("model.SafeTensors", save_file),
    ],
)
def test_weight_files_convert_without_running_code(descriptor, name, save, tmp_path, path):
    save(descriptor.model.state_dict(), tmp_path / name)
    assert "0..1 (stated" in octavo.convert(tmp_path / name, path, options=FLOAT_OPTIONS)
    assert_matches(descriptor, path)
    assert not calls


def test_octavo_convert_takes_weights(descriptor, tmp_path, path):
    save_file(descriptor.model.state_dict(), tmp_path / "my modèl.safetensors")
    tools.run_tool("octavo-convert", [tmp_path / "my modèl.safetensors", "-o", path, *FLOAT_OPTIONS])
    assert_matches(descriptor, path)


def test_the_size_requirements_of_a_descriptor_are_applied(descriptor, path, monkeypatch):
    monkeypatch.setattr(descriptor, "size_requirements", spandrel.SizeRequirements(minimum=16, multiple_of=8))
    octavo.convert(descriptor, path, options=FLOAT_OPTIONS)
    for size in ((3, 5), (16, 24), (21, 17)):
        assert_matches(descriptor, path, *size)
    assert octavo.verify(descriptor, path, networks.make_input())


def test_extra_architectures_that_fail_to_import_do_not_affect_the_others(descriptor, tmp_path, path, monkeypatch):
    (tmp_path / "spandrel_extra_arches.py").write_text("import torch\ntorch.jit.removed_function")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "spandrel_extra_arches", raising=False)
    octavo.convert(descriptor.model.state_dict(), path, options=FLOAT_OPTIONS)
    assert_matches(descriptor, path)
    with pytest.raises(octavo.Error, match="spandrel_extra_arches.*removed_function"):
        octavo.convert(networks.Attention().state_dict(), path)


def test_unusable_files_raise_an_error_with_the_cause(descriptor, tmp_path, path):
    file = tmp_path / "model.pth"
    torch.save(networks.Attention().state_dict(), file)
    with pytest.raises(octavo.Error, match=r"(?s)no architecture that spandrel.*checkpoint="):
        octavo.convert(file, path)
    file.write_bytes(file.read_bytes()[:2000])
    with pytest.raises(octavo.Error, match="damaged or incomplete"):
        octavo.convert(file, path)
    torch.save(descriptor.model, file)
    with pytest.raises(octavo.Error, match="pickled module|running code"):
        octavo.convert(file, path)
    assert not path.exists()
