"""calibrate= and prepare_qat, compared with PyTorch's float result on an image that they have not seen."""

import io
import json

import numpy as np
import octavo
import pretrained
import pytest
import torch
from torch import nn
from torch.nn import functional


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return tmp_path_factory.mktemp("calibration") / "photos"


@pytest.fixture(scope="module")
def x(photos):
    return torch.tensor(pretrained.write_photos(photos)[:32, 40:120]).permute(2, 0, 1)[None] / 255


def compute_psnr(actual, expected, peak=None):
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    return 20 * np.log10((peak or np.ptp(expected)) / max(np.sqrt(np.mean((actual - expected) ** 2)), 1e-12))


def calibrate_model(model, path, images, *options, **keywords):
    options = ["--json", "--require-int8", "--threads", "1", *options]
    return json.loads(octavo.convert(model, path, calibrate=images, options=options, **keywords))


@torch.no_grad()
def compute_file_psnr(model, path, *inputs, peak=None):
    return compute_psnr(octavo.Model(path).run(*(x.contiguous().numpy() for x in inputs)), model(*inputs), peak)


class MixedLayers(nn.Module):
    """One of each kind of layer that reads or feeds a convolution differently."""

    def __init__(self, channel_count=3):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(channel_count, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8), nn.PReLU(8))
        self.down = nn.Sequential(nn.Conv2d(8, 8, 3, 2, 1, groups=8), nn.SiLU(), nn.Conv2d(8, 8, 3, 1, 2, 2, groups=2))
        self.attention = nn.Linear(8, 8)
        self.up = nn.ConvTranspose2d(8, 6, 4, 2, 1)
        self.fuse = nn.Conv2d(14, 8, 3, padding=1)
        self.tail = nn.utils.parametrizations.weight_norm(nn.Conv2d(8, 12, 3, padding=1, padding_mode="reflect"))
        self.stem[1].running_mean.normal_(0, 0.2)
        self.stem[1].running_var.uniform_(0.05, 1)

    def forward(self, x):
        features = self.stem(x)
        downsampled = self.down(features)
        downsampled = downsampled * self.attention(downsampled.mean((2, 3))).sigmoid()[:, :, None, None]
        return functional.pixel_shuffle(self.tail(self.fuse(torch.cat([self.up(downsampled), features], 1)).relu()), 2)


def test_a_calibrated_upscaler_keeps_its_psnr_and_smooth_gradients(photos, x, path):
    model = pretrained.load_upscaler()
    summary = calibrate_model(model, path, photos)
    assert compute_file_psnr(model, path, x, peak=1) > 50
    assert summary["calibration"]["psnr"] > 50
    ramp = torch.linspace(0.4, 0.45, 2000).expand(1, 3, 4, -1).contiguous()
    assert len(np.unique((octavo.Model(path).run(ramp.numpy())[0, 0, 6] * 65535).round())) > 1000


def test_the_value_range_of_an_upscaler_is_detected(photos, x, path):
    model = pretrained.load_upscaler()
    with torch.no_grad():
        for conv in model.body[:-1:2]:
            conv.bias *= 255
    assert "0..255" in calibrate_model(model, path, photos)["pictures"]
    assert compute_file_psnr(model, path, x * 255, peak=255) > 50


def test_each_channel_has_its_own_scale_and_zero_point(photos, x, path):
    """One scale would lose the small channels, and one zero point as padding would spoil the border."""
    model = nn.Sequential(nn.Conv2d(3, 8, 1), nn.Conv2d(8, 8, 3, padding=1, groups=8))
    magnitudes = torch.logspace(-2, 2, 8)
    with torch.no_grad():
        model[0].weight.abs_().mul_((magnitudes * torch.tensor([1, -1]).repeat(4)).view(-1, 1, 1, 1))
        model[0].bias.zero_()
        model[1].weight.div_(magnitudes.view(-1, 1, 1, 1))
    assert calibrate_model(model, path, photos)["nodes"] == 3
    assert compute_file_psnr(model, path, x) > 55


@pytest.mark.parametrize("channel_count", [1, 4])
def test_mixed_layer_types_calibrate(channel_count, photos, x, path):
    model = MixedLayers(channel_count).eval()
    summary = calibrate_model(model, path, photos)
    assert any(layer["wide"] and "attention" in layer["name"] for layer in summary["calibration"]["layers"])
    assert compute_file_psnr(model, path, torch.cat([x, x.flip(3)], 1)[:, :channel_count]) > 45


class GuidedFilter(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(5, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 3, 1))

    def forward(self, image, guide, strength):
        return self.body(torch.cat([image * strength, functional.avg_pool2d(guide, 2)], 1))


def test_non_image_inputs_need_calibration_arrays(photos, x, path, tmp_path):
    def make_inputs(strength):
        return torch.rand(1, 3, 32, 32), 9 * torch.randn(1, 2, 64, 64), torch.full((1, 1, 1, 1), strength)

    model, directory = GuidedFilter().eval(), tmp_path / "arrays"
    with pytest.raises(octavo.Error, match="subdirectories"):
        calibrate_model(model, path, photos, example=make_inputs(1.0))
    for index, arrays in enumerate(zip(*(make_inputs(10.0 * k) for k in (5, 1, 2, 4, 3)), strict=True)):
        (directory / str(index)).mkdir(parents=True)
        np.save(directory / str(index) / "all.npy", torch.cat(arrays).numpy())
    calibrate_model(model, path, directory, example=make_inputs(1.0))
    assert compute_file_psnr(model, path, *make_inputs(35.0)) > 45


def test_a_fixed_size_classifier_with_a_large_linear_layer_calibrates(photos, x, path):
    model = nn.Sequential(nn.Conv2d(3, 6, 3, 2, 1), nn.ReLU(), nn.Flatten(), nn.Linear(6 * 16 * 16, 40)).eval()
    calibrate_model(model, path, photos, example=x[..., :32])
    assert compute_file_psnr(model, path, x[..., :32]) > 45


def test_the_converted_model_matches_the_trained_copy(photos, x, path):
    model = MixedLayers().eval()
    original_state = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    prepared_model = octavo.prepare_qat(model, photos, options=["--threads", "1"]).train()
    with torch.no_grad():
        assert 45 < compute_psnr(prepared_model(x), model(x)) < 80

    optimizer = torch.optim.Adam(prepared_model.parameters(), 3e-3)
    losses = []
    for _ in range(10):
        optimizer.zero_grad()
        losses.append(functional.mse_loss(prepared_model(x), 0.5 * model(x).detach()))
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < 0.7 * losses[0]
    assert all(parameter.grad.abs().sum() > 0 for parameter in prepared_model.parameters())
    assert all(torch.equal(tensor, original_state[name]) for name, tensor in model.state_dict().items())

    file = io.BytesIO()
    torch.save(prepared_model.state_dict(), file)
    loaded_model = octavo.prepare_qat(MixedLayers(), None)
    loaded_model.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    octavo.convert(loaded_model, path, options=["--require-int8"])
    # Far closer than any other quantization of these weights would be.
    assert compute_file_psnr(prepared_model, path, x) > 70


class Reparameterized(nn.Module):
    """Trains two branches, and in evaluation mode writes their sum into a third layer."""

    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.conv3x3, self.fused = (nn.Conv2d(in_channels, out_channels, 3, padding=1) for _ in range(2))
        self.conv1x1 = nn.Conv2d(in_channels, out_channels, 1)

    def forward(self, x):
        if self.training:
            return self.conv3x3(x) + self.conv1x1(x)
        self.fused.weight.data = (self.conv3x3.weight + functional.pad(self.conv1x1.weight, (1, 1, 1, 1))).detach()
        self.fused.bias.data = (self.conv3x3.bias + self.conv1x1.bias).detach()
        return self.fused(x)


def test_a_reparameterized_block_trains_in_its_fused_form(photos, x, path):
    def build_model():
        return nn.Sequential(Reparameterized(3, 8), nn.SiLU(), Reparameterized(8, 3))

    model = build_model().eval()
    prepared_model = octavo.prepare_qat(model, photos, options=["--threads", "1"]).train()
    with torch.no_grad():
        assert 45 < compute_psnr(prepared_model(x), model(x)) < 80
    optimizer = torch.optim.Adam(prepared_model.parameters(), 1e-2)
    prepared_model(x).square().mean().backward()
    optimizer.step()
    assert all(parameter.grad is not None for parameter in prepared_model.parameters() if parameter.requires_grad)

    loaded_model = octavo.prepare_qat(build_model(), None)
    loaded_model.load_state_dict(prepared_model.state_dict())
    octavo.convert(loaded_model, path, options=["--require-int8"])
    assert compute_file_psnr(prepared_model, path, x) > 70 and compute_file_psnr(model, path, x) < 40


def test_prepare_qat_rejects_a_copy_that_differs_from_the_calibrated_model(photos, x):
    class WeightOverwriter(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = nn.Conv2d(3, 3, 3)

        def forward(self, x):
            self.conv.weight.data = self.conv.weight.data * 2
            return self.conv(x)

    with pytest.raises(octavo.Error, match="prepared copy has an RMS error"):
        octavo.prepare_qat(WeightOverwriter(), photos)


def test_calibration_works_with_generated_images_alone(x, path):
    model = pretrained.load_upscaler()
    calibrate_model(model, path, True)
    assert compute_file_psnr(model, path, x, peak=1) > 45


def test_prepare_qat_warns_about_functional_convolutions(photos, x):
    class Functional(nn.Module):
        def forward(self, x):
            return functional.conv2d(x, torch.ones(3, 3, 1, 1))

    with pytest.warns(UserWarning, match="'1'.* train in float"):
        prepared_model = octavo.prepare_qat(nn.Sequential(nn.Conv2d(3, 3, 1), Functional()), photos)
    with pytest.raises(octavo.Error, match="prepared already"):
        octavo.prepare_qat(prepared_model, photos)
