import copy
import sys

import networks
import numpy as np
import octavo
import pytest
import torch
from octavo import release
from PIL import Image
from reference import run_in_pytorch
from torch.ao import quantization


def test_a_match_reports_its_metrics(upscaler, upscaler_path):
    x = networks.make_input()
    expected = run_in_pytorch(upscaler, x)
    result = octavo.verify(upscaler, upscaler_path, x)
    assert result
    assert result.first_divergence is None
    assert result.max_error == pytest.approx(np.abs(octavo.Model(upscaler_path).run(x) - expected).max(), abs=1e-6)


def test_a_function_is_accepted_as_the_source(upscaler_path):
    x = networks.make_input().numpy()
    exact_output = octavo.Model(upscaler_path).run(x)
    result = octavo.verify(lambda _: exact_output + np.ptp(exact_output) / 50, upscaler_path, x)
    assert not result
    assert result.psnr == pytest.approx(20 * np.log10(50), abs=0.01)
    assert not octavo.verify(lambda _: exact_output * np.nan, upscaler_path, x)
    assert not octavo.verify(lambda _: exact_output[..., 1:], upscaler_path, x)


@pytest.mark.parametrize("layer, convert", [(0, copy.copy), (2, networks.convert_eager), (4, copy.copy)])
def test_a_stale_file_is_traced_to_the_layer_that_changed(upscaler, layer, convert, path):
    octavo.convert(convert(upscaler), path)
    changed_model = copy.deepcopy(upscaler)
    changed_model.module[layer].bias.data += 0.1
    result = octavo.verify(convert(changed_model), path, networks.make_input().numpy())
    assert not result
    assert result.first_divergence == f"module.{layer}"
    assert f"first diverging at module.{layer}" in str(result)


@pytest.fixture(scope="module")
def deep_network(tmp_path_factory):
    """Its gain propagates a single tie that rounds the other way to the entire output."""
    torch.manual_seed(0)
    model = networks.Residual(block_count=6)
    prepared_model = (
        networks.update_statistics(networks.prepare_fx(model), networks.make_input(None, 40, 40))
        .apply(quantization.disable_observer)
        .eval()
    )
    file = tmp_path_factory.mktemp("deep") / "deep.octavo"
    octavo.convert(prepared_model, file)
    return prepared_model, file, networks.make_input(None, 40, 40)


def find_output_quantizer(prepared_model, layer):
    (node,) = (node for node in prepared_model.graph.nodes if node.target == layer)
    return prepared_model.get_submodule(next(iter(node.users)).target)


def test_a_deep_network_matches_despite_amplified_ties(deep_network, tmp_path):
    prepared_model, file, x = deep_network
    prepared_model = copy.deepcopy(prepared_model)
    prepared_model.head.bias.data += (
        5e-4 * find_output_quantizer(prepared_model, "head").scale
    )  # as another order of summing might
    result = octavo.verify(prepared_model, file, x)
    assert result and result.psnr < 40
    assert not octavo.verify(prepared_model, file, x, min_psnr=40)
    expected = run_in_pytorch(prepared_model, x)
    assert octavo.verify(lambda _: expected, file, x.numpy())
    assert not octavo.verify(lambda _: expected[..., ::-1], file, x.numpy())

    np.save(tmp_path / "x.npy", x.numpy())
    options = ["--verify", tmp_path / "x.npy", "--expect", tmp_path / "y.npy"]
    np.save(tmp_path / "y.npy", expected)
    octavo.convert(prepared_model, tmp_path / "right.octavo", options=options)
    np.save(tmp_path / "y.npy", expected[..., ::-1])
    with pytest.raises(octavo.Error, match="differs from the expected"):
        octavo.convert(prepared_model, tmp_path / "wrong.octavo", options=options)


def widen_range(quantizer):
    observer = quantizer.activation_post_process
    observer.min_val, observer.max_val = observer.min_val * 1.05, observer.max_val * 1.05


# The file stores the first layer's result, and fuses the second's into the addition.
@pytest.mark.parametrize(
    "layer, inject_error", [("blocks.1.0", quantization.disable_fake_quant), ("blocks.1.2", widen_range)]
)
def test_one_wrong_quantizer_of_a_deep_network_is_named(deep_network, layer, inject_error, path):
    prepared_model, file, x = deep_network
    changed_model = copy.deepcopy(prepared_model)
    inject_error(find_output_quantizer(changed_model, layer))
    octavo.convert(changed_model, path)
    for result in (octavo.verify(prepared_model, path, x), octavo.verify(changed_model, file, x)):
        assert not result
        assert result.first_divergence == layer


@pytest.mark.parametrize("convert", [copy.copy, networks.convert_fx])
@pytest.mark.parametrize("network", [networks.Attention, networks.TransposedUpscaler, networks.ShuffleNetwork])
def test_moved_quantizers_and_quantized_weights_still_match(network, convert, path):
    model = convert(networks.prepare_fx(network()))
    octavo.convert(model, path)
    assert octavo.verify(model, path, networks.make_input(network(), batch_size=2))


@pytest.mark.skipif("x86" not in torch.backends.quantized.supported_engines, reason="needs PyTorch's x86 engine")
def test_the_reference_avoids_pytorchs_quantized_kernels(path, monkeypatch):
    monkeypatch.setattr(torch.backends.quantized, "engine", "x86")
    model = networks.convert_eager(networks.prepare_eager(networks.TransposedUpscaler()))
    octavo.convert(model, path)
    assert octavo.verify(model, path, networks.make_input(model), min_psnr=50)


def test_the_reference_is_the_modules_own_forward(path):
    class Normalized(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.uses_batch_statistics = networks.make_conv(3, 4), False

        def forward(self, x):
            statistics = torch.zeros(4), torch.ones(4)
            return torch.nn.functional.batch_norm(self.conv(x), *statistics, training=self.uses_batch_statistics)

    octavo.convert(model := Normalized(), path, options=["--allow-unquantized"])
    assert octavo.verify(model, path, networks.make_input())
    model.uses_batch_statistics = True
    assert not octavo.verify(model, path, networks.make_input())


@pytest.fixture
def run_release(upscaler, tmp_path, path, monkeypatch):
    np.save(tmp_path / "x.npy", networks.make_input().numpy())
    torch.save(upscaler.state_dict(), tmp_path / "model.ckpt")
    common_arguments = [
        "networks:Upscaler",
        "--checkpoint",
        tmp_path / "model.ckpt",
        "--input",
        tmp_path / "x.npy",
        "-o",
        path,
    ]

    def run(*arguments):
        monkeypatch.setattr(
            sys, "argv", ["release", *map(str, common_arguments), "--size", "16x16", *map(str, arguments)]
        )
        return release.main()

    return run


def test_a_release_requires_a_match_and_the_time_limit(run_release, tmp_path, path, capsys):
    np.save(tmp_path / "wrong.npy", np.ones((1, 3, 40, 48), np.float32))
    assert run_release("--expected", tmp_path / "wrong.npy") == 1
    assert run_release("--max-ms", 0) == 1
    assert not path.exists()
    assert run_release() == 0
    assert octavo.Model(path).outputs
    assert "slower than the limit" in capsys.readouterr().err


def test_a_slower_model_does_not_replace_the_released_one(run_release, upscaler_path, path, monkeypatch):
    path.write_bytes(released_bytes := upscaler_path.read_bytes())
    monkeypatch.setattr(release, "_benchmark_models", lambda models, size: [1.2, 1.0])
    assert run_release() == 1
    assert path.read_bytes() == released_bytes
    assert run_release("--max-slowdown", 25) == 0
    assert path.read_bytes() != released_bytes


def test_a_release_requires_the_minimum_quality(tmp_path, path, monkeypatch, capsys):
    model = torch.nn.Sequential(networks.make_conv(3, 3))
    model[0].weight.data = torch.eye(3)[..., None, None] * torch.ones(3, 3) / 9
    model[0].bias.data.zero_()
    torch.export.save(torch.export.export(model, (networks.make_input(),)), tmp_path / "float.pt2")
    monkeypatch.setattr(networks, "Blur", lambda: copy.deepcopy(model), raising=False)
    (image_directory := tmp_path / "pictures").mkdir()

    def run(training_input):
        prepared_model = networks.prepare_fx(model)
        for _ in range(3):
            prepared_model(training_input)
        torch.save(prepared_model.state_dict(), tmp_path / "int8.ckpt")
        arguments = ["networks:Blur", "--checkpoint", tmp_path / "int8.ckpt", "-o", path]
        arguments += ["--float", tmp_path / "float.pt2", "--pictures", image_directory]
        monkeypatch.setattr(sys, "argv", ["release", *map(str, arguments), "--size", "16x16", "--options=--range 1"])
        return release.main()

    assert run(networks.make_input()) == 1
    assert "no image in" in capsys.readouterr().err
    Image.fromarray(np.random.default_rng(0).integers(64, 192, (24, 32, 3), np.uint8)).save(
        image_directory / "noise.png"
    )
    assert run(networks.make_input() * 500) == 1  # converts exactly, to scales that are far too coarse
    assert "below --min-quality" in capsys.readouterr().err
    assert not path.exists()
    assert run(networks.make_input()) == 0
    assert "the worst is noise.png" in capsys.readouterr().out
