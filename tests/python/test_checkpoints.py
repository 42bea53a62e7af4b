import argparse
from pathlib import Path

import networks
import numpy as np
import octavo
import pytest
import torch
from reference import assert_converts, run_in_pytorch
from torch import nn
from torch.ao import quantization

FIXTURE_DIRECTORY = Path(__file__).parent / "fixtures"


def assert_restores(float_model, trained_model, path, prefix=""):
    x = networks.make_input(float_model)
    if any(key.endswith("fake_quant_enabled") for key in trained_model.state_dict()):
        x = x * 2 - 0.5  # past the trained range, where a wrong guess of the integer range shows
    state = {prefix + key: item for key, item in trained_model.state_dict().items()}
    torch.save({"state_dict": state, "epoch": 3}, path.with_suffix(".ckpt"))
    assert_converts(float_model, path, x, run_in_pytorch(trained_model, x), checkpoint=path.with_suffix(".ckpt"))


@pytest.mark.parametrize("backend, version", [("x86", 1), ("x86", 0), ("qnnpack", 1), ("qnnpack", 0)])
def test_the_integer_range_is_recovered(backend, version, path):
    assert_restores(
        networks.FloatSubgraph(),
        networks.prepare_eager(networks.FloatSubgraph(), quantization.get_default_qat_qconfig(backend, version)),
        path,
    )


@pytest.mark.parametrize(
    "network, prefix",
    [(networks.Upscaler, ""), (networks.Upscaler, "_orig_mod.module."), (networks.FloatSubgraph, "model.")],
)
def test_eager_checkpoints_restore_with_key_prefixes(network, prefix, path):
    prepared_model = networks.prepare_eager(network())
    assert_restores(network(), prepared_model, path, prefix)
    assert_restores(network(), networks.convert_eager(prepared_model), path, prefix)


def test_fx_checkpoints_restore(path):
    prepared_model = networks.prepare_fx(networks.Attention())
    assert_restores(networks.Attention(), prepared_model, path)
    assert_restores(networks.Attention(), networks.convert_fx(prepared_model), path, "net.")


def test_qint8_activations_restore(path, monkeypatch):
    monkeypatch.setattr(torch.backends.quantized, "engine", "qnnpack")
    signed_qconfig = quantization.qconfig.default_symmetric_qnnpack_qat_qconfig
    prepared_model = networks.prepare_eager(networks.Upscaler(), signed_qconfig)
    assert_restores(networks.Upscaler(), prepared_model, path)
    converted_model, x = networks.convert_eager(prepared_model), networks.make_input()
    octavo.convert(networks.Upscaler(), path, checkpoint=converted_model.state_dict())
    assert octavo.Model(path).run(x.numpy()).min() < 0
    assert octavo.verify(converted_model, path, x, min_psnr=50)

    state = {
        key: item * 0 if key.endswith("zero_point") else item for key, item in converted_model.state_dict().items()
    }
    with pytest.raises(octavo.Error, match="could be either"):
        octavo.convert(model := networks.Upscaler(), path, checkpoint=state)
    model.qconfig = signed_qconfig
    octavo.convert(model, path, checkpoint=state)
    assert octavo.Model(path).run(x.numpy()).min() < 0


def test_stubs_around_each_layer_restore(path):
    def build_model():
        return nn.Sequential(networks.make_conv(3, 4), nn.SiLU(), nn.ConvTranspose2d(4, 3, 3))

    model = build_model()
    for layer in (0, 2):
        model[layer].qconfig = quantization.default_qat_qconfig
    prepared_model = networks.update_statistics(
        quantization.prepare_qat(quantization.add_quant_dequant(model)), networks.make_input()
    )
    assert_restores(build_model(), prepared_model, path)
    assert_restores(build_model(), networks.convert_eager(prepared_model), path)


def test_a_prepared_model_loads_its_checkpoint(path):
    assert_restores(networks.prepare_pt2e(networks.Upscaler()), networks.prepare_pt2e(networks.Upscaler()), path)


@pytest.mark.parametrize("stage", ["prepared", "converted"])
def test_lightning_checkpoints_restore(stage, path):
    from fixtures.lightning_network import Denoiser

    arrays = np.load(FIXTURE_DIRECTORY / "lightning.npz")
    checkpoint = FIXTURE_DIRECTORY / f"lightning_{stage}.ckpt"
    assert_converts(Denoiser(), path, torch.tensor(arrays["input"]), arrays[stage], checkpoint=checkpoint)


def test_unused_and_missing_keys_are_rejected(upscaler, path):
    state = {**upscaler.state_dict(), "critic.weight": torch.ones(2)}
    with pytest.raises(octavo.Error, match=r"Nothing uses 'critic.weight'.*ignore="):
        octavo.convert(networks.Upscaler(), path, checkpoint=state)
    x = networks.make_input()
    assert_converts(networks.Upscaler(), path, x, run_in_pytorch(upscaler, x), checkpoint=state, ignore=["critic."])
    del state["module.2.bias"]
    with pytest.raises(octavo.Error, match="lacks 'module.2.bias'"):
        octavo.convert(networks.Upscaler(), path, checkpoint=state, ignore=["critic."])


def test_unusable_checkpoints_raise_an_error_with_the_cause(upscaler, path):
    wider_model = networks.Upscaler()
    wider_model[0] = networks.make_conv(3, 9)
    with pytest.raises(octavo.Error, match="'module.0.weight' has the shape"):
        octavo.convert(wider_model, path, checkpoint=upscaler.state_dict())
    with pytest.raises(octavo.Error, match="still float"):
        octavo.convert(networks.Upscaler(), path, checkpoint=networks.Upscaler().state_dict())
    with pytest.raises(octavo.Error, match="slopes of PReLU"):
        octavo.convert(
            networks.TransposedUpscaler(),
            path,
            checkpoint=networks.convert_eager(networks.prepare_eager(networks.TransposedUpscaler())).state_dict(),
        )
    with pytest.raises(octavo.Error, match=r"(?s)no graph.*checkpoint="):
        octavo.convert(FIXTURE_DIRECTORY / "lightning_converted.ckpt", path)


calls = []


def record_call():
    calls.append(1)


class CallsOnLoad:
    def __reduce__(self):
        return record_call, ()


def test_a_checkpoint_runs_no_code(upscaler, path):
    file = path.with_suffix(".ckpt")
    torch.save({"state_dict": upscaler.state_dict(), "a": argparse.Namespace(rate=1), "b": CallsOnLoad()}, file)
    x = networks.make_input()
    assert_converts(networks.Upscaler(), path, x, run_in_pytorch(upscaler, x), checkpoint=file)
    assert not calls
