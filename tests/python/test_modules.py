import copy

import networks
import octavo
import pytest
import torch
from reference import assert_close, assert_converts, run_in_pytorch
from torch import nn
from torch.ao import quantization

ROUTES = {
    "eager": (networks.prepare_eager, networks.convert_eager),
    "fx": (networks.prepare_fx, networks.convert_fx),
    "pt2e": (networks.prepare_pt2e, networks.convert_pt2e),
}


@pytest.mark.parametrize(
    "route, network",
    [("eager", network) for network in (networks.Upscaler, networks.TransposedUpscaler, networks.FloatSubgraph)]
    + [("fx", network) for network in (networks.TransposedUpscaler, networks.Attention, networks.FloatSubgraph)]
    + [("pt2e", network) for network in (networks.Attention, networks.CroppingUpscaler)],
)
def test_prepared_and_converted_modules_match_pytorch_at_a_new_size(route, network, path):
    prepare, convert = ROUTES[route]
    model = network()
    prepared_model, x = prepare(model), networks.make_input(model, 18, 22, batch_size=3)
    assert_converts(prepared_model, path, x)
    assert_converts(convert(prepared_model), path, x)


def test_a_prepared_fx_model_quantizes_after_prelu(path):
    prepared_model = networks.prepare_fx(
        nn.Sequential(
            networks.make_conv(3, 8), nn.PReLU(8), networks.make_conv(8, 8), nn.PReLU(8), networks.make_conv(8, 3)
        )
    )
    assert_converts(prepared_model, path, networks.make_input(), options=["--require-int8"])


def test_the_tolerance_fails_a_network_without_its_quantizers(upscaler):
    x, float_model = networks.make_input(), copy.deepcopy(upscaler).apply(quantization.disable_fake_quant)
    with pytest.raises(AssertionError, match="elements differ"):
        assert_close(run_in_pytorch(float_model, x), run_in_pytorch(upscaler, x))


def test_a_disabled_quantizer_returns_a_copy(upscaler, path):
    class DisabledQuantizer(nn.Module):
        def __init__(self):
            super().__init__()
            self.network, self.quantizer = upscaler, quantization.default_fused_act_fake_quant()
            self.quantizer.disable_fake_quant()

        def forward(self, x):
            y = self.network(x)
            return self.quantizer(y).mul_(2) + y

    assert_converts(DisabledQuantizer(), path, networks.make_input())


def test_a_float_module_converts_on_request(path):
    model = networks.Attention()
    with pytest.raises(octavo.Error, match=r"(?s)never quanti[sz]ed.*calibrate="):
        octavo.convert(model, path)
    assert_converts(model, path, networks.make_input(), options=["--allow-unquantized"])


def test_calibrate_accepts_tensors_iterators_and_images(path):
    model, x = networks.Upscaler(), networks.make_input(None, 32, 32, batch_size=8)
    images = [(item.permute(1, 2, 0) * 255).byte().numpy() for item in x]
    for data in (x, iter(x), images):
        octavo.convert(model, path, calibrate=data, options=["--require-int8"])
        assert octavo.verify(model, path, x[:1])
    with pytest.raises(octavo.Error, match="calibrate= is empty"):
        octavo.convert(model, path, calibrate=[])


@pytest.mark.parametrize("is_size_free", [False, True])
def test_a_saved_exported_program_converts(is_size_free, path):
    model, x, file = (
        networks.convert_pt2e(networks.prepare_pt2e(networks.Upscaler(), is_size_free)),
        networks.make_input(batch_size=2),
        path.with_suffix(".pt2"),
    )
    shapes = [dict.fromkeys((0, 2, 3), torch.export.Dim.AUTO)] if is_size_free else None
    torch.export.save(torch.export.export(model, (x,), dynamic_shapes=shapes), file)
    assert_converts(file, path, x, run_in_pytorch(model, x), options=["--require-int8"])
    file.write_bytes(file.read_bytes()[:999])
    with pytest.raises(octavo.Error, match="not a readable exported program"):
        octavo.convert(file, path)


def test_a_graph_exported_for_one_size_converts(path):
    model = networks.Attention()
    assert_converts(
        networks.convert_pt2e(networks.prepare_pt2e(model, is_size_free=False)),
        path,
        networks.make_input(model, batch_size=2),
    )


@pytest.mark.parametrize("backend, version", [("fbgemm", 0), ("qnnpack", 0), ("qnnpack", 1)])
def test_other_default_qconfigs_convert(backend, version, path):
    assert_converts(
        networks.prepare_eager(networks.FloatSubgraph(), quantization.get_default_qat_qconfig(backend, version)),
        path,
        networks.make_input(),
    )


def test_the_model_and_the_random_state_are_unchanged(path):
    model = networks.prepare_eager(networks.FloatSubgraph()).double()
    original_state, tensors, random_state = (
        copy.deepcopy(model.state_dict()),
        list(model.parameters()),
        torch.get_rng_state(),
    )
    hook_counts = [(len(module._forward_hooks), len(module._forward_pre_hooks)) for module in model.modules()]
    octavo.convert(model, path)
    torch.testing.assert_close(model.state_dict(), original_state, rtol=0, atol=0)
    assert all(a is b and a.requires_grad for a, b in zip(tensors, model.parameters(), strict=True))
    assert all(module.training for module in model.modules())
    assert hook_counts == [(len(module._forward_hooks), len(module._forward_pre_hooks)) for module in model.modules()]
    assert torch.equal(random_state, torch.get_rng_state())


def test_conversion_is_reproducible_and_ignores_the_callers_modes(upscaler, path):
    octavo.convert(upscaler, path)
    first_bytes = path.read_bytes()
    with torch.inference_mode(), torch.autocast("cpu"):
        octavo.convert(upscaler, path)
    assert path.read_bytes() == first_bytes


def test_a_data_parallel_model_converts(upscaler, path):
    x = networks.make_input()
    assert_converts(nn.DataParallel(upscaler), path, x, run_in_pytorch(upscaler, x))


class FunctionWrapper(nn.Module):
    def __init__(self, network, function):
        super().__init__()
        self.network, self.function = network, function

    def forward(self, x):
        return self.function(self.network, x)


def test_a_model_with_two_inputs_and_outputs_converts(upscaler, path):
    class TwoInputs(nn.Module):
        def __init__(self):
            super().__init__()
            self.network = upscaler

        def forward(self, a, b):
            return {"sum": self.network(a + b), "first": self.network(a)}

    inputs = networks.make_input() / 2, networks.make_input() / 2
    with pytest.raises(octavo.Error, match="2 inputs.*example"):
        octavo.convert(TwoInputs(), path)
    octavo.convert(TwoInputs(), path, example=inputs)
    assert octavo.verify(TwoInputs(), path, inputs)
    assert len(octavo.Model(path).outputs) == 2


@pytest.mark.parametrize(
    "function, message",
    [
        (lambda f, x: torch.cumsum(f(x.sin()), 2), r"(?s)sin.*cumsum"),
        (lambda f, x: f(x) + torch.ones(5, 7), "does not run in PyTorch.*must match"),
    ],
)
def test_untranslatable_models_are_rejected(upscaler, function, message, path):
    with pytest.raises(octavo.Error, match=message):
        octavo.convert(FunctionWrapper(upscaler, function), path)
    assert not path.exists()
    assert upscaler.training


def test_control_characters_in_a_layer_name_are_escaped(upscaler, path):
    model = nn.Sequential()
    model.add_module("\x1b[2J", FunctionWrapper(upscaler, lambda f, x: f(x).sin()))
    with pytest.raises(octavo.Error, match=r"sin \(in \\x1b\[2J\)"):
        octavo.convert(model, path)


def test_convert_without_prepare_raises_an_error(path):
    model = quantization.convert(quantization.QuantWrapper(networks.Upscaler()).eval())
    with pytest.raises(octavo.Error, match=r"(?s)still float.*prepare_qat"):
        octavo.convert(model, path)


@pytest.mark.parametrize(
    "qconfig, message",
    [
        (quantization.get_default_qat_qconfig(), "'quant.activation_post_process' has never seen data"),
        (quantization.get_default_qat_qconfig(version=0), "never seen data"),
        (quantization.get_default_qconfig(), "observers but no fake quantizers"),
    ],
)
def test_incomplete_quantization_raises_an_error(qconfig, message, path):
    model = quantization.QuantWrapper(networks.Upscaler())
    model.qconfig = qconfig
    with pytest.raises(octavo.Error, match=message):
        octavo.convert(quantization.prepare_qat(model), path)
