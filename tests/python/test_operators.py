"""Each rule against PyTorch, on the float output of a quantized convolution and at a size that was not traced."""

import functools
import re

import networks
import numpy as np
import octavo
import pytest
import torch
import torch.nn.functional as F
from octavo import tools
from octavo.pytorch.translation import open_source, translate_source
from reference import assert_converts
from torch import nn


def pad_to_multiple(x):
    height, width = x.shape[2:]
    padded_input = F.pad(x, (0, (4 - width % 4) % 4, 0, -height % 4), mode="reflect")
    return F.interpolate(F.avg_pool2d(padded_input, 4), scale_factor=4.0)[:, :, :height, :width]


def compute_in_place(x):
    y = x.clone()
    y += 1
    return y.mul_(x).relu_() - x


def assign_rows(x):
    y = x.clone()
    y[:, :, 1:-2] = x[:, :, 3:] * 2
    y[..., ::2] += 1
    y[:, :, -1] = 0
    return y


def shuffle_by_view(x):
    batch_size, channel_count, height, width = x.shape
    return (
        x.view(batch_size, 2, channel_count // 2, height, width).transpose(1, 2).reshape(batch_size, -1, height, width)
    )


def make_coordinates(x):
    height, width = x.shape[2:]
    rows, columns = torch.meshgrid(torch.linspace(-1, 1, height), torch.arange(width) / width, indexing="ij")
    return torch.stack([columns, rows])[None].expand(x.shape[0], -1, -1, -1)


def fake_quantize(x):
    return torch.fake_quantize_per_tensor_affine(x, 1 / 32, 128, 0, 255)


def wrap_channels_last(function):
    return lambda x: function(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


GAINS = torch.tensor([1.0, -2, 0.5, 3])

FUNCTIONS = {
    "exponential": lambda x: [F.elu(x, 0.5), F.selu(x), F.celu(x, 2), F.mish(x), F.softsign(x), x.expm1()],
    "tables": lambda x: [
        fake_quantize(f(fake_quantize(x))) for f in (nn.Softplus(2), F.logsigmoid, lambda y: (y + 9).log())
    ],
    "gates": lambda x: [x.relu(), F.leaky_relu(x), F.prelu(x, GAINS), F.glu(x, 1), F.threshold(x, 0.1, 2), x.erf()],
    "powers": lambda x: [x**3, x.square(), (x.abs() + 1).rsqrt(), (x.abs() + 1) ** -1.5, 2**x, x.reciprocal()],
    "rounding": lambda x: [(x * 8).floor(), (x * 8).ceil(), (x * 8).round(), x.sign(), x.lerp(x * x, 0.3)],
    "logic": lambda x: [x * y for y in ((x > 0) + (x > -1), (x < 1) & (x >= 0), (x > 0) ^ (x > 1), ~(x != 0))],
    "sums": lambda x: [x.sum(1, True), x.sum((2, 3)), x.mean((1, 2, 3), True), x.amin(1), x.max(1, True)[0]],
    "variances": lambda x: [x.std((2, 3), keepdim=True), x.var(1, False), F.normalize(x), x.norm(1, 1, True)],
    "logits": lambda x: [x.log_softmax(1), x[:, 1:2].squeeze(1)],
    "indices": lambda x: [x.argmax(1, True).float(), x.min(1, True)[1].float()],
    "norms": lambda x: [
        F.group_norm(x, 2, GAINS, -GAINS),
        F.instance_norm(x, weight=GAINS),
        F.batch_norm(x, GAINS, GAINS.abs()),
        wrap_channels_last(lambda y: F.layer_norm(y, [4], GAINS, GAINS))(x),
        wrap_channels_last(lambda y: F.rms_norm(y, [4], GAINS, 1e-3))(x),
        F.layer_norm(x, x.shape[1:]),
    ],
    "adaptive": lambda x: [F.adaptive_avg_pool2d(x, (3, 5)), F.adaptive_max_pool2d(x, (x.shape[2] // 4, None))],
    "gathers": lambda x: [
        x[:, 0],
        x.flip(1),
        x[:, [2, 0]],
        x[:, :1].expand(-1, 3, -1, -1),
        torch.stack(x.unbind(1), 1),
    ],
    "filled": lambda x: [
        torch.cat([x, torch.full_like(x[:, :1], 0.3)], 1),
        x * x.shape[3],
        x[:, :2] + make_coordinates(x),
    ],
    "sampling": lambda x: [
        F.grid_sample(x, (make_coordinates(x) + x[:, :2] / 9).permute(0, 2, 3, 1), align_corners=False)
    ],
    "products": lambda x: [wrap_channels_last(lambda y: F.linear(y, torch.eye(3, 4) * GAINS, GAINS[:3]))(x)],
    "activations": lambda x: [F.relu6(x * 9), F.hardtanh(x, -0.1, 0.2), F.silu(x), F.hardswish(x), F.hardsigmoid(x)],
    "smooth": lambda x: [x.tanh(), F.gelu(x), F.gelu(x, approximate="tanh"), x.exp(), x.abs().sqrt(), x.softmax(1)],
    "arithmetic": lambda x: [1 - x, x / 3, -x, x**2, torch.add(x, x, alpha=2), 2 / (x + 9), compute_in_place(x)],
    "limits": lambda x: [x.clamp(min=0.1), x.clamp(max=0), torch.max(x, x * x), torch.min(x, -x)],
    "threshold": lambda x: [torch.where(x > 0.1, torch.ones(x.shape), torch.zeros_like(x)), (x <= 0).float()],
    "channels": lambda x: [*x.chunk(2, 1), *x.split([1, 3], 1), x[:, -1:], x.narrow(1, 1, 2), shuffle_by_view(x)],
    "repeats": lambda x: [x.repeat(1, 2, 1, 1), x.repeat_interleave(2, 1), F.channel_shuffle(x, 2)],
    "assignments": lambda x: [assign_rows(x)],
    "shuffles": lambda x: [F.pixel_shuffle(x, 2), F.pixel_unshuffle(x, 2)],
    "pads": lambda x: [F.pad(x, (1, 2, 3, 0), mode) for mode in ("constant", "reflect", "replicate", "circular")],
    "crops": lambda x: [x[:, :, 1:-2, ::2], x[..., : x.size(3) // 2], pad_to_multiple(x)],
    "pools": lambda x: [F.max_pool2d(x, 3, 2, 1, ceil_mode=True), F.avg_pool2d(x, (2, 3), padding=1)],
    "global": lambda x: [x * F.adaptive_avg_pool2d(x, 1), x - x.mean((2, 3), keepdim=True), x.amax((-1, -2), True)],
    "head": lambda x: [F.linear(F.adaptive_max_pool2d(x, 1).flatten(1), torch.eye(3, 4), torch.ones(3))],
    "resizes": lambda x: [
        *(F.interpolate(x, scale_factor=1.7, mode=mode) for mode in ("nearest", "bilinear", "bicubic")),
        F.interpolate(x, scale_factor=2.0, mode="nearest-exact"),
        F.interpolate(x, scale_factor=1.3, mode="bilinear", align_corners=True),
        F.interpolate(x, scale_factor=0.7, mode="bilinear", recompute_scale_factor=True),
        F.interpolate(x, (x.shape[2] * 2 - 1, 9), mode="bicubic", align_corners=True),
    ],
    "convolutions": lambda x: [
        F.conv_transpose2d(x, torch.arange(-16.0, 16).reshape(4, 2, 2, 2) / 32, stride=2),
        F.conv2d(x, torch.arange(32.0).reshape(2, 4, 2, 2) / 32, padding="same"),
        F.conv2d(x, torch.arange(24.0).reshape(4, 2, 3, 1) / 32, None, (2, 1), (2, 0), 2, 2),
    ],
}


class OperatorHarness(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.weights = torch.randn(4, 3, 3, 3) / 4

    def forward(self, x):
        # Powers of two keep the convolution exact, so only the operators under test can differ.
        x = torch.fake_quantize_per_tensor_affine(x, 1 / 256, 0, 0, 255)
        weights = torch.fake_quantize_per_tensor_affine(self.weights, 1 / 128, 0, -128, 127)
        return self.function(F.conv2d(x, weights, padding=1))


@functools.cache
def translate_function(name):
    """Returns the model and its ONNX translation, which two tests share because exporting is slow."""
    torch.manual_seed(0)
    model = OperatorHarness(FUNCTIONS[name])
    with open_source(model) as source:
        return model, translate_source(source).model


@pytest.mark.parametrize("name", FUNCTIONS)
def test_float_operators_match_pytorch(name, path):
    (model, translation), x = translate_function(name), networks.make_input(None, 14, 18, batch_size=2)
    path.with_suffix(".onnx").write_bytes(translation.SerializeToString())
    octavo.convert(path.with_suffix(".onnx"), path, options=["--keep-float"])
    for actual, expected in zip(octavo.Model(path).run_all(x.numpy()), model(x), strict=True):
        np.testing.assert_allclose(actual, expected.numpy(), rtol=1e-4, atol=1e-5)


# The lifter's operators that no PyTorch operator is renamed to: by the operator that is emitted instead.
EQUIVALENT_OPERATORS = {
    "Gelu": ["BiasGelu", "FastGelu"],
    "Swish": ["QuickGelu"],
    "Mish": ["TanhOfSoftplus"],
    "Abs": ["Softsign"],  # PyTorch writes it out
    "Add": ["Sum", "Mean"],
    "Where": ["ThresholdedRelu"],
    "Identity": ["Dropout"],
    "Cast": ["CastLike", "ZeroOfType"],
    "Softmax": ["FlatSoftmax"],
    "Reshape": ["Flatten"],
    "Slice": ["Split"],
    "Expand": ["ConstantOfShape"],
    "ScatterND": ["ScatterElements"],
    "Gather": ["GatherND"],
    "LogSoftmax": ["FlatLogSoftmax"],
    "ReduceL2": ["LpNormalization"],
    "ReduceSum": ["ReduceSumSquare"],
    "InstanceNormalization": ["MeanVarianceNormalization"],
    "RMSNormalization": ["SimplifiedLayerNormalization"],
    "QuantizeLinear": ["FakeQuantize", "Quant", "IntQuant"],
    "Shape": ["Size", "ReduceProd", "Mod"],  # only on sizes
    "Resize": ["Upsample"],
    "Conv": ["FusedConv"],
    "Gemm": ["FusedGemm"],
}


# ONNX's forms for integers and dynamic quantization. The PyTorch front end writes Q/DQ around the float operator.
INTEGER_FORMS = re.compile(r"QLinear.*|QGemm|.*Integer.*|Dynamic.*")


def test_every_operator_of_the_lifter_comes_from_pytorch():
    """A new operator of the lifter needs a rule and a line in FUNCTIONS, which compares it with PyTorch."""
    emitted_operators = {node.op_type for name in FUNCTIONS for node in translate_function(name)[1].graph.node}
    assert emitted_operators >= EQUIVALENT_OPERATORS.keys()
    supported_operators = set(tools.run_tool("octavo-convert", ["--list-operators"]).split())
    equivalent_operators = {name for names in EQUIVALENT_OPERATORS.values() for name in names}
    equivalent_operators |= {"RequireSize"}  # see test_sizes.py
    equivalent_operators |= {"Attention", "Einsum", "Roll", "Unfold"}  # see test_attention.py
    assert (
        sorted(
            name
            for name in supported_operators - emitted_operators - equivalent_operators
            if not INTEGER_FORMS.fullmatch(name)
        )
        == []
    )


def test_vector_and_scalar_inputs_convert(path):
    class Denoiser(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = networks.make_conv(4, 3)

        def forward(self, x, noise_level, strength):
            plane = noise_level.view(-1, 1, 1, 1).expand(-1, 1, *x.shape[2:])
            return x - strength * self.conv(torch.cat([x, plane], 1))

    decoder = nn.Sequential(nn.Linear(5, 24), nn.Unflatten(1, (4, 2, 3)), nn.ConvTranspose2d(4, 3, 2, 2))
    for model, example, inputs in (
        (
            Denoiser(),
            (networks.make_input(), torch.rand(1, 1), 0.5),
            (networks.make_input(None, 9, 7, 2), torch.rand(2, 1), torch.tensor(0.3)),
        ),
        (decoder, None, (torch.randn(3, 5),)),
    ):
        octavo.convert(model, path, example=example, options=["--allow-unquantized"])
        actual = octavo.Model(path).run(*(x.numpy() for x in inputs))
        np.testing.assert_allclose(actual, model(*inputs).detach(), atol=1e-5)


class QuantizedOperators(nn.Module):
    """Operators that take and give quantized tensors once converted."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.swish = networks.make_conv(3, 4), nn.BatchNorm2d(4), nn.Hardswish()
        self.ops = nn.ModuleList(torch.ao.nn.quantized.FloatFunctional() for _ in range(5))

    def forward(self, x):
        x = self.swish(self.norm(self.conv(x)))
        y = self.ops[1].add_scalar(self.ops[0].mul_scalar(x, 0.5), 0.3).clamp(0.2, 0.9)
        x = self.ops[3].cat([self.ops[2].add_relu(x, y), F.pad(x, (1, 1, 1, 1), "reflect")[:, :, 2:, 2:]], 1)
        return self.ops[4].mul(x, torch.sigmoid(x))


def test_quantized_operators_match_pytorch(path):
    assert_converts(networks.convert_eager(networks.prepare_eager(QuantizedOperators())), path, networks.make_input())


def test_a_quantized_linear_head_matches_pytorch(path):
    model = nn.Sequential(networks.make_conv(3, 8), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 16))
    prepared_model = networks.prepare_eager(model)
    for source in (prepared_model, networks.convert_eager(prepared_model)):
        assert_converts(source, path, networks.make_input(batch_size=2))
