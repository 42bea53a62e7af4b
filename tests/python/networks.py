"""Tiny networks with the features of real ones, and each of PyTorch's ways to quantize them."""

import copy

import torch
import torch.nn.functional as F
from torch import nn
from torch.ao import quantization
from torch.ao.quantization import quantize_fx


def make_conv(in_channels, out_channels, kernel_size=3, **options):
    return nn.Conv2d(in_channels, out_channels, kernel_size, padding=kernel_size // 2, **options)


class Upscaler(nn.Sequential):
    def __init__(self):
        super().__init__(make_conv(3, 8), nn.ReLU(), make_conv(8, 8), nn.ReLU(), make_conv(8, 12), nn.PixelShuffle(2))


class TransposedUpscaler(nn.Sequential):
    """Has both operators whose quantized kernels PyTorch gets wrong."""

    def __init__(self):
        super().__init__(
            make_conv(1, 8), nn.PReLU(8), make_conv(8, 4, 1), nn.PReLU(), nn.ConvTranspose2d(4, 1, 5, 2, 2, 1)
        )
        nn.init.uniform_(self[1].weight, -0.5, 0.5)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.head, self.gate, self.tail = make_conv(3, 8), make_conv(8, 8), make_conv(11, 12)

    def forward(self, x):
        features = F.leaky_relu(self.head(x), 0.1)
        gate = self.gate(F.max_pool2d(features, 3, 2))
        gate = F.interpolate(gate, (x.size(2), x.size(3)), mode="bilinear")
        residual = self.tail(torch.cat([features * torch.sigmoid(gate), x], 1))
        return F.pixel_shuffle(residual, 2) + F.interpolate(x, scale_factor=2.0)


class Residual(nn.Module):
    def __init__(self, block_count):
        super().__init__()
        self.head, self.tail = make_conv(3, 16), make_conv(16, 3)
        self.blocks = nn.ModuleList(
            nn.Sequential(make_conv(16, 16), nn.ReLU(), make_conv(16, 16)) for _ in range(block_count)
        )
        for block in self.blocks:
            nn.init.normal_(block[0].weight, std=0.2)
            nn.init.normal_(block[2].weight, std=0.1)

    def forward(self, x):
        x = self.head(x)
        for block in self.blocks:
            x = x + block(x)
        return self.tail(x)


class ShuffleNetwork(nn.Module):
    """The converter moves quantizers across a channel shuffle, and averaging quantized values gives many ties."""

    def __init__(self):
        super().__init__()
        self.head, self.tail = make_conv(3, 8), make_conv(8, 3)

    def forward(self, x):
        x = F.channel_shuffle(F.silu(self.head(x)), 2)
        return self.tail(F.avg_pool2d(x, 2) + F.max_pool2d(x, 2))


class FloatSubgraph(nn.Module):
    """Written for eager mode, with batch norm, a float subgraph and a residual."""

    fusions = [["body.0", "body.1", "body.2"], ["body.3", "body.4"]]

    def __init__(self):
        super().__init__()
        self.quant, self.dequant = quantization.QuantStub(), quantization.DeQuantStub()
        self.body = nn.Sequential(
            *(make_conv(3, 8, bias=False), nn.BatchNorm2d(8, eps=0.01), nn.ReLU(), make_conv(8, 8), nn.BatchNorm2d(8)),
            *(quantization.DeQuantStub(), nn.SiLU(), quantization.QuantStub()),
            *(make_conv(8, 3, padding_mode="reflect"), nn.LeakyReLU(0.2)),
        )
        nn.init.uniform_(self.body[1].weight, -1, 1)
        self.skip = torch.ao.nn.quantized.FloatFunctional()

    def forward(self, x):
        x = self.quant(x)
        return self.dequant(self.skip.add(x, self.body(x)))


class CroppingUpscaler(nn.Module):
    """Computes with its input's size in ways that torch.export can follow."""

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(make_conv(3, 8), nn.ReLU(inplace=True), nn.Dropout(), make_conv(8, 12))

    def forward(self, x):
        y = F.pixel_shuffle(self.body(x), 2) + F.interpolate(x, scale_factor=2.0)
        return y[:, :, : x.size(2) * 2 - 3, : x.size(3) // 2]


def make_input(model=None, height=20, width=24, batch_size=1):
    first_layer = (
        next((module for module in model.modules() if hasattr(module, "in_channels")), None) if model else None
    )
    return torch.rand(batch_size, first_layer.in_channels if first_layer else 3, height, width)


def update_statistics(model, x):
    """Updates the observers and batch norms, which is all that conversion depends on."""
    with torch.no_grad():
        for _ in range(2):
            model(x)
    return model


def prepare_eager(model, qconfig=None):
    model = copy.deepcopy(model).train()
    if hasattr(model, "fusions"):
        quantization.fuse_modules_qat(model, model.fusions, inplace=True)
    else:
        model = quantization.QuantWrapper(model)
    model.qconfig = qconfig or quantization.get_default_qat_qconfig()
    for module in model.modules():
        if isinstance(module, nn.ConvTranspose2d):  # eager mode cannot convert either with per-channel weights
            module.qconfig = quantization.default_qat_qconfig
        if isinstance(module, nn.PReLU):
            module.qconfig = quantization.QConfig(model.qconfig.activation, quantization.MinMaxObserver)
    return update_statistics(quantization.prepare_qat(model), make_input(model, batch_size=2))


def convert_eager(prepared_model):
    return quantization.convert(copy.deepcopy(prepared_model).eval())


def prepare_fx(model):
    x = make_input(model, batch_size=2)
    qconfig = quantization.get_default_qat_qconfig_mapping()
    return update_statistics(quantize_fx.prepare_qat_fx(copy.deepcopy(model).train(), qconfig, (x,)), x)


def convert_fx(prepared_model):
    return quantize_fx.convert_fx(copy.deepcopy(prepared_model).eval())


def prepare_pt2e(model, is_size_free=True):
    from torchao.quantization.pt2e.quantize_pt2e import prepare_qat_pt2e
    from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

    x = make_input(model, batch_size=2)
    shapes = [dict.fromkeys((0, 2, 3), torch.export.Dim.AUTO)] if is_size_free else None
    exported = torch.export.export(copy.deepcopy(model).train(), (x,), dynamic_shapes=shapes, strict=True).module()
    quantizer = x86.X86InductorQuantizer().set_global(x86.get_default_x86_inductor_quantization_config(is_qat=True))
    return update_statistics(prepare_qat_pt2e(exported, quantizer), x)


def convert_pt2e(prepared_model):
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e

    return convert_pt2e(copy.deepcopy(prepared_model))
