"""Attention as PyTorch models write it. tests/converter/attention_test.cpp covers the variants in ONNX."""

import json

import networks
import numpy as np
import octavo
import pytest
import torch
import torch.nn.functional as F
from torch import nn

WINDOW, HEAD_COUNT, CHANNEL_COUNT = 4, 2, 8


def partition_windows(x):
    batch_size, height, width, channel_count = x.shape
    x = x.view(batch_size, height // WINDOW, WINDOW, width // WINDOW, WINDOW, channel_count)
    return x.transpose(2, 3).reshape(-1, WINDOW * WINDOW, channel_count)


def merge_windows(x, height, width):
    x = x.reshape(-1, height // WINDOW, width // WINDOW, WINDOW, WINDOW, CHANNEL_COUNT)
    return x.transpose(2, 3).reshape(-1, height, width, CHANNEL_COUNT)


def split_heads(x):
    return x.view(x.shape[0], x.shape[1], HEAD_COUNT, CHANNEL_COUNT // HEAD_COUNT).transpose(1, 2)


class ShiftedWindowAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(CHANNEL_COUNT, 3 * CHANNEL_COUNT)
        self.bias = nn.Parameter(torch.randn(HEAD_COUNT, WINDOW**2, WINDOW**2))

    def forward(self, x):
        batch_size, height, width, _ = x.shape
        regions = torch.zeros(1, height, width, 1)
        regions[:, -1:] = 1
        regions[:, :, -2:] = 2
        regions[:, -1:, -2:] = 3
        regions = partition_windows(regions)
        mask = torch.where(regions == regions.transpose(1, 2), 0.0, -torch.inf).repeat(batch_size, 1, 1)
        windows = partition_windows(torch.roll(x, (-1, -2), (1, 2)))
        q, k, v = map(split_heads, self.qkv(windows).chunk(3, -1))
        y = F.scaled_dot_product_attention(q, k, v, self.bias + mask[:, None])
        return torch.roll(merge_windows(y.transpose(1, 2), height, width), (1, 2), (1, 2))


class OverlappingAttention(nn.Module):
    def forward(self, x):
        keys = F.unfold(x.permute(0, 3, 1, 2), WINDOW + 2, padding=1, stride=WINDOW).transpose(1, 2)
        keys = keys.reshape(-1, CHANNEL_COUNT, (WINDOW + 2) ** 2)
        weights = torch.einsum("wic,wcj->wij", partition_windows(x), keys).softmax(-1)
        return merge_windows(torch.einsum("wij,wcj->wic", weights, keys), *x.shape[1:3])


class UnshuffledKeyAttention(nn.Module):
    """Each key is a 2x2 block of pixels of the shifted window, as in SRFormer."""

    def __init__(self, shift):
        super().__init__()
        self.shift, self.keys = shift, nn.Linear(CHANNEL_COUNT, CHANNEL_COUNT // 4)

    def forward(self, x):
        batch_size, height, width, _ = x.shape
        regions = torch.zeros(1, height, width, 1)
        regions[:, -self.shift :] = 1
        regions[:, :, -self.shift :] = 2
        regions[:, -self.shift :, -self.shift :] = 3
        regions = partition_windows(regions)
        key_regions = regions.view(-1, WINDOW, WINDOW)[:, 1::2, 1::2].reshape(-1, 1, WINDOW**2 // 4)
        mask = torch.where(regions == key_regions, 0.0, -torch.inf).repeat(batch_size, 1, 1)
        windows = partition_windows(torch.roll(x, (-self.shift, -self.shift), (1, 2)))
        keys = self.keys(windows).reshape(-1, WINDOW // 2, 2, WINDOW // 2, 2, CHANNEL_COUNT // 4)
        keys = split_heads(keys.transpose(2, 3).reshape(-1, WINDOW**2 // 4, CHANNEL_COUNT))
        y = F.scaled_dot_product_attention(split_heads(windows), keys, keys, mask[:, None])
        return torch.roll(merge_windows(y.transpose(1, 2), height, width), (self.shift, self.shift), (1, 2))


class PooledKeyAttention(nn.Module):
    def forward(self, x):
        keys = F.avg_pool2d(x.permute(0, 3, 1, 2), 2 * WINDOW).flatten(2)
        return ((x.flatten(1, 2) @ keys).softmax(-1) @ keys.transpose(1, 2)).reshape(x.shape)


class GramAttention(nn.Module):
    def forward(self, x):
        v = x.reshape(x.shape[0], -1, CHANNEL_COUNT).transpose(1, 2)
        weights = (F.normalize(v, dim=-1) @ F.normalize(v.tanh(), dim=-1).transpose(1, 2) * 3).softmax(-1)
        return (weights @ v).transpose(1, 2).reshape(x.shape)


class Transformer(nn.Module):
    def __init__(self, *layers):
        super().__init__()
        self.first, self.last = nn.Conv2d(3, CHANNEL_COUNT, 3, padding=1), nn.Conv2d(CHANNEL_COUNT, 3, 1)
        self.layers = nn.ModuleList(layers)

    def forward(self, x):
        height, width = x.shape[2:]
        y = self.first(F.pad(x, (0, -width % WINDOW, 0, -height % WINDOW), "replicate")).permute(0, 2, 3, 1)
        for layer in self.layers:
            y = y + layer(F.layer_norm(y, [CHANNEL_COUNT]))
        return x + 0.05 * self.last(y.permute(0, 3, 1, 2))[:, :, :height, :width]


@pytest.mark.parametrize(
    "make_layers",
    [
        lambda: (ShiftedWindowAttention(), OverlappingAttention(), GramAttention()),
        lambda: (UnshuffledKeyAttention(shift=2), UnshuffledKeyAttention(shift=1)),
    ],
    ids=["windows_and_channels", "unshuffled_keys"],
)
def test_one_file_serves_every_size(make_layers, path):
    model = Transformer(*make_layers()).eval()
    octavo.convert(model, path, options=["--allow-unquantized"])
    for batch_size, height, width in ((1, 4, 4), (2, 13, 30), (1, 64, 8)):
        x = networks.make_input(None, height, width, batch_size)
        with torch.no_grad():
            np.testing.assert_allclose(octavo.Model(path).run(x.numpy()), model(x), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("layer_type", [ShiftedWindowAttention, PooledKeyAttention])
def test_a_program_exported_at_one_size_converts(layer_type, path):
    model, x = Transformer(layer_type()).eval(), networks.make_input(None, 64, 72, 1)
    octavo.convert(torch.export.export(model, (x,)), path, options=["--allow-unquantized"])
    with torch.no_grad():
        np.testing.assert_allclose(octavo.Model(path).run(x.numpy()), model(x), rtol=1e-4, atol=1e-5)


def test_prepared_attention_trains_and_runs_in_integers(path):
    model = octavo.prepare_qat(Transformer(ShiftedWindowAttention(), GramAttention()), True, options=["--range", "1"])
    x = networks.make_input(None, 16, 24, 1)
    model.train()(x).square().mean().backward()
    assert model.layers[0].qkv.weight.grad.any() and model.layers[0].bias.grad.any()
    summary = json.loads(octavo.convert(model, path, options=["--range", "1", "--require-int8", "--json"]))
    assert summary["int8_attention_layers"] == 2
    with torch.no_grad():
        np.testing.assert_allclose(octavo.Model(path).run(x.numpy()), model.eval()(x), atol=2e-3)


def test_an_einsum_that_only_multiplies_is_not_attention(path):
    class Gate(nn.Module):
        def forward(self, x):
            return torch.einsum("bchw,bc->bchw", x, x.mean((2, 3)))

    x = networks.make_input(None, 9, 14, 1)
    octavo.convert(Gate(), path, example=x, options=["--allow-unquantized"])
    np.testing.assert_allclose(octavo.Model(path).run(x.numpy()), Gate()(x), rtol=1e-5)


def test_sorted_tokens_are_rejected(path):
    class SortingLayer(nn.Module):
        def forward(self, x):
            return x.sort(1).values

    with pytest.raises(octavo.Error, match="orders its pixels or tokens by their content"):
        octavo.convert(Transformer(SortingLayer()), path, options=["--allow-unquantized"])
