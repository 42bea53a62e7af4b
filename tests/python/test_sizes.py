"""Python that torch.export would specialize or drop: each model matches at other shapes, or is rejected."""

import math
import warnings

import networks
import numpy as np
import octavo
import pytest
import pytorch_models
import torch
import torch.nn.functional as F
from torch import nn

FLOAT_OPTIONS = ["--allow-unquantized"]


class ConvThenFunction(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.conv = function, networks.make_conv(3, 4)

    def forward(self, x):
        return self.function(self.conv(x))


def assert_matches_model(model, path, shapes):
    for batch_size, height, width in shapes:
        x = networks.make_input(None, height, width, batch_size)
        with torch.no_grad():
            np.testing.assert_allclose(octavo.Model(path).run(x.numpy()), model(x), rtol=1e-4, atol=1e-5)


def mutate_through_data(x):
    x.data.mul_(2)
    y = x + 1
    y.data = y.data.clamp(max=1.1)
    return y - x


def mutate_through_views(x):
    earlier_view = x[:, 1:3]
    x[:, :2] = x[:, 2:] * 3
    x[:, -1] += 1
    x[:, 1:3] = x[:, :1] + x[:, 2:3]
    x.permute(0, 2, 3, 1)[..., 0].neg_()
    x[:, [3, 0]] = x[:, :2] + 1
    return x + earlier_view.repeat(1, 2, 1, 1)


def pad_and_crop_if_needed(x):
    height, width = x.shape[2:]
    if height % 4 or width % 4:
        x = F.pad(x, (0, -width % 4, 0, -height % 4), "reflect")
    x = F.interpolate(F.avg_pool2d(x, 4), scale_factor=8)
    return x if x.shape[2:] == (2 * height, 2 * width) else x[:, :, : 2 * height, : 2 * width]


def compute_size_with_builtins(x):
    assert x.shape[2] > 2
    height = input_height = x.shape[2]
    height += 3 + int(x.shape[3] % 8 != 0)
    size = int(np.floor(input_height * 0.7)), int(math.ceil(float(x.shape[3]) / 8) * 8)
    return F.interpolate(x, size, mode="bilinear")[:, :, : min(height // 2, 40)].reshape(len(x), 4, -1, size[1])


class Norm(torch.autograd.Function):
    @staticmethod
    def forward(context, x, epsilon):
        y = x - x.mean(1, keepdim=True)
        context.save_for_backward(y)
        return y.div_((y.square().mean(1, keepdim=True) + epsilon).sqrt())


class Multiply(torch.autograd.Function):
    @staticmethod
    def forward(x, factor=2):
        return x * factor

    @staticmethod
    def setup_context(context, inputs, output):
        pass


def apply_custom_functions(x, norm=Norm.apply):
    return Multiply.apply(norm(x, 0.1))


@pytest.mark.parametrize(
    "function",
    [
        mutate_through_data,
        mutate_through_views,
        pad_and_crop_if_needed,
        compute_size_with_builtins,
        apply_custom_functions,
    ],
)
def test_one_file_matches_at_every_size(function, path):
    model = ConvThenFunction(function)
    octavo.convert(model, path, options=FLOAT_OPTIONS)
    assert_matches_model(model, path, [(1, 16, 24), (3, 30, 11), (2, 90, 8)])
    assert "int" not in globals()


@pytest.mark.parametrize("pool", [F.max_pool2d, F.avg_pool2d])
def test_sizes_after_a_pool_that_drops_its_last_window_at_some_sizes_are_exact(pool, path):
    def pool_and_crop(x):
        y = pool(x, 2, 3, 1, ceil_mode=True)
        return y[:, :, : y.shape[2] // 2 * 2, : y.shape[3] // 2 * 2]

    model = ConvThenFunction(pool_and_crop)
    octavo.convert(model, path, example=networks.make_input(None, 12, 25), options=FLOAT_OPTIONS)
    assert_matches_model(model, path, [(1, size, size + 1) for size in range(16, 22)])


def test_a_branch_that_matters_only_at_even_widths_is_not_dropped(path):
    def crop_and_unshuffle(x):
        y = F.interpolate(x, scale_factor=0.9, mode="nearest-exact")
        if y.shape[3] % 3:
            y = y[..., :-1]
        return F.pixel_unshuffle(y[:, :1, : y.shape[2] // 2 * 2, : y.shape[3] // 2 * 2], 2)

    model = ConvThenFunction(crop_and_unshuffle)
    with pytest.warns(UserWarning, match="only for the example's size"):
        octavo.convert(model, path, example=networks.make_input(None, 12, 24), options=FLOAT_OPTIONS)
    assert_matches_model(model, path, [(1, 14, 14)])
    with pytest.raises(octavo.Error, match="depends on the input's shape"):
        octavo.Model(path).run(networks.make_input(None, 19, 25).numpy())


@pytest.mark.parametrize(
    "function, rejected_width",
    [
        (lambda x: x * 2 if x.shape[3] > 1000 else x, 1001),
        (lambda x: x * 2 if x.shape[3] == 777 else x, 777),
        (lambda x: x * 2 if x.shape[3] < 30 else x, 30),
        (lambda x: F.pad(x, (0, 1)) if x.shape[3] % 16 == 5 else x, 37),
        (lambda x: x * 2 if x.shape[2] % 8 == 0 and x.shape[3] % 8 == 0 else x, 16),
    ],
)
def test_a_branch_on_the_size_becomes_a_size_condition(function, rejected_width, path):
    model = ConvThenFunction(function)
    with pytest.raises(octavo.Error, match=r"test_sizes.py:\d+ depends on the input's shape.*--size WxH"):
        octavo.convert(model, path, options=FLOAT_OPTIONS)
    with pytest.warns(UserWarning, match="only for the example's size and for those that take the same branch"):
        octavo.convert(model, path, options=[*FLOAT_OPTIONS, "--size", "24x20"])
    assert_matches_model(model, path, [(2, 20, 24), (1, 13, 26)])
    with pytest.raises(octavo.Error, match=r"test_sizes.py:\d+ depends on the input's shape"):
        octavo.Model(path).run(networks.make_input(None, 16, rejected_width).numpy())


@pytest.mark.parametrize(
    "function",
    [lambda x: x * float(np.sqrt(x.shape[2])), lambda x: x * 2 if math.sqrt(x.shape[2] * x.shape[3]) > 900 else x],
)
def test_a_non_symbolic_function_specializes_the_size(function, path):
    model = ConvThenFunction(function)
    with pytest.raises(octavo.Error, match=r"test_sizes.py:\d+.*--size WxH"):
        octavo.convert(model, path, options=FLOAT_OPTIONS)
    with pytest.warns(UserWarning, match="only for the example's size"):
        octavo.convert(model, path, options=[*FLOAT_OPTIONS, "--size", "24x20"])
    assert_matches_model(model, path, [(2, 20, 24)])
    with pytest.raises(octavo.Error):
        octavo.Model(path).run(networks.make_input(height=30).numpy())


def test_an_unprobed_branch_becomes_a_size_condition(path):
    model = ConvThenFunction(lambda x: x * 2 if x.shape[3] * 7 + 9 == 1409 + x.shape[3] % 2 else x + 1)
    octavo.convert(model, path, options=FLOAT_OPTIONS)
    assert_matches_model(model, path, [(2, 20, 11)])
    with pytest.raises(octavo.Error, match=r"test_sizes.py:\d+ depends on the input's shape"):
        octavo.Model(path).run(networks.make_input(width=200).numpy())


@pytest.mark.parametrize(
    "condition, height, width",
    [(lambda h, w: w * 7 + 9 == 1409 + w % 2, 8, 200), (lambda h, w: h * w > 500_000, 720, 720)],
)
def test_a_guard_inside_another_branch_becomes_a_size_condition(condition, height, width, path):
    model = ConvThenFunction(lambda x: x * 2 if x.shape[3] % 8 == 0 and condition(*x.shape[2:]) else x)
    octavo.convert(model, path, options=FLOAT_OPTIONS)
    assert_matches_model(model, path, [(2, 20, 11), (1, 20, 16), (1, height, width + 1)])
    with pytest.raises(octavo.Error, match=r"test_sizes.py:\d+ depends on the input's shape"):
        octavo.Model(path).run(networks.make_input(None, height, width).numpy())


def test_an_assertion_on_the_batch_size_is_accepted(path):
    def limit_batch_size(x):
        assert x.shape[0] <= 100
        return x

    octavo.convert(model := ConvThenFunction(limit_batch_size), path, options=FLOAT_OPTIONS)
    assert_matches_model(model, path, [(3, 20, 11)])


@pytest.mark.parametrize(
    "function, shape",
    [(lambda x: x if x.shape[3] % 8 == 0 else x * 2, (1, 20, 21)), (lambda x: x / float(x.shape[2]), (1, 21, 24))],
)
def test_the_guards_of_an_exported_program_are_stored(function, shape, path):
    model, file = ConvThenFunction(function), path.with_suffix(".pt2")
    dynamic_shapes = [dict.fromkeys((2, 3), torch.export.Dim.AUTO)]
    torch.export.save(torch.export.export(model, (networks.make_input(),), dynamic_shapes=dynamic_shapes), file)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        octavo.convert(file, path, options=FLOAT_OPTIONS)
    assert_matches_model(model, path, [(1, 20, 24)])
    with pytest.raises(octavo.Error):
        assert_matches_model(model, path, [shape])


def test_conv_transpose_accepts_a_symbolic_output_size(path):
    class Autoencoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.down, self.up = nn.Conv2d(3, 4, 3, 2, 1), nn.ConvTranspose2d(4, 3, 3, 2, 1)

        def forward(self, x):
            return self.up(self.down(x), output_size=x.size())

    octavo.convert(model := Autoencoder(), path, options=FLOAT_OPTIONS)
    assert_matches_model(model, path, [(1, 16, 24), (2, 15, 22), (1, 12, 9)])


@pytest.mark.parametrize(
    "function, message",
    [
        (lambda x: x / x.max().item(), r"item\(\) at .*test_sizes.py:\d+.*values of a tensor"),
        (lambda x: x - float(x.mean()), r"float\(\) at .*values of a tensor"),
        (lambda x: x if x.mean() > -9 else -x, "an `if` at .*values of a tensor"),
        (lambda x: torch.from_numpy(x.numpy() * 2) + x, r"numpy\(\) at .*values of a tensor"),
        (lambda x: x / len(x), "batch"),
        (lambda x: x + 1 if x.shape[0] > 4 else x, "batch"),
        (lambda x: x + 1 if x.shape[0] > 100 else x, "batch"),
        (lambda x: x + 1 if x.shape[0] == 5000 else x, "batch"),
        (lambda x: x + 1 if x.numel() > 10**9 else x, "batch"),
        (lambda x: x + 1 if x.shape[0] > 4 and x.shape[2] > 100 else x, "batch"),
        (lambda x: x + 1 if x.shape[3] % 8 == 7 and x.shape[0] > 100 else x, "batch"),
        (lambda x: torch.cat([item[None] * index for index, item in enumerate(x, 1)]), "batch"),
        (lambda x: torch.stack([item + (index > 99) for index, item in enumerate(x)]), "batch"),
        (lambda x: x / x.shape[0], "batch"),
        (lambda x: x[:1], "batch"),
        (lambda x: F.batch_norm(x, torch.zeros(4), torch.ones(4), training=True), "statistics of the batch"),
        (lambda x: x + torch.randn(4, 1, 1), "random"),
    ],
)
def test_dependence_on_values_or_batch_size_is_rejected(function, message, path):
    with pytest.raises(octavo.Error, match=message):
        octavo.convert(ConvThenFunction(function), path, example=networks.make_input(), options=FLOAT_OPTIONS)


@pytest.mark.filterwarnings("ignore")
def test_random_models_match_or_are_rejected(path):
    outcomes = [pytorch_models.check_seed(seed, path)[1] for seed in range(4, 8)]
    assert outcomes.count("correct") >= 3
