"""The architectures that image applications load today, at their published widths but with fewer blocks."""

from collections.abc import Callable

import torch
from spandrel.architectures import ESRGAN, PLKSR, RCAN, SAFMN, SPAN, DRUNet, MoSR, NAFNet, RealCUGAN, SwiftSRGAN
from torch import Tensor, nn


def make_conv_batch_norm(
    in_channels: int, out_channels: int, kernel_size: int, stride: int = 1, group_count: int = 1
) -> list[nn.Module]:
    return [
        nn.Conv2d(in_channels, out_channels, kernel_size, stride, kernel_size // 2, groups=group_count, bias=False),
        nn.BatchNorm2d(out_channels),
    ]


def make_double_conv(in_channels: int, out_channels: int) -> nn.Module:
    return nn.Sequential(
        *make_conv_batch_norm(in_channels, out_channels, 3),
        nn.ReLU(),
        *make_conv_batch_norm(out_channels, out_channels, 3),
        nn.ReLU(),
    )


class UNetLevel(nn.Module):
    """One level of a U-Net, with all the levels below it."""

    def __init__(self, in_channels: int, channel_count: int, inner_level_count: int) -> None:
        super().__init__()
        inner_channel_count = 2 * channel_count
        inner_level = (
            UNetLevel(channel_count, inner_channel_count, inner_level_count - 1)
            if inner_level_count > 1
            else make_double_conv(channel_count, inner_channel_count)
        )
        self.encoder = make_double_conv(in_channels, channel_count)
        self.inner_levels = nn.Sequential(
            nn.MaxPool2d(2), inner_level, nn.ConvTranspose2d(inner_channel_count, channel_count, 2, 2)
        )
        self.decoder = make_double_conv(inner_channel_count, channel_count)

    def forward(self, x: Tensor) -> Tensor:
        skip = self.encoder(x)
        result: Tensor = self.decoder(torch.cat([skip, self.inner_levels(skip)], 1))
        return result


class InvertedResidual(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, stride: int, expansion_ratio: int) -> None:
        super().__init__()
        hidden_channels = in_channels * expansion_ratio
        expansion_layers = (
            [*make_conv_batch_norm(in_channels, hidden_channels, 1), nn.ReLU6()] if expansion_ratio > 1 else []
        )
        depthwise_layers = [
            *make_conv_batch_norm(hidden_channels, hidden_channels, 3, stride, group_count=hidden_channels),
            nn.ReLU6(),
        ]
        self.branch = nn.Sequential(
            *expansion_layers, *depthwise_layers, *make_conv_batch_norm(hidden_channels, out_channels, 1)
        )
        self.has_skip = stride == 1 and in_channels == out_channels

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.branch(x)
        return x + y if self.has_skip else y


def build_inverted_residuals() -> nn.Module:
    """MobileNetV2 with an output stride of 16 and a segmentation head."""
    layers = [*make_conv_batch_norm(3, 32, 3, 2), nn.ReLU6(), InvertedResidual(32, 16, 1, 1)]
    in_channels = 16
    for channel_count, block_count, stride in ((24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1)):
        for index in range(block_count):
            layers.append(InvertedResidual(in_channels, channel_count, 1 if index else stride, 6))
            in_channels = channel_count
    return nn.Sequential(*layers, nn.Conv2d(in_channels, 21, 1))


def build_span() -> nn.Module:
    """The inference form: each group of training branches is reparameterized as one 3x3 convolution."""
    model: nn.Module = SPAN.SPAN(num_in_ch=3, num_out_ch=3, img_range=1.0)
    for name, module in list(model.named_modules()):
        if isinstance(fused_conv := getattr(module, "eval_conv", None), nn.Module):
            model.set_submodule(name, fused_conv)
    return model


class ChannelNorm(nn.Module):
    def __init__(self, channel_count: int) -> None:
        super().__init__()
        self.gain, self.offset = (
            nn.Parameter(torch.ones(channel_count, 1, 1)),
            nn.Parameter(torch.zeros(channel_count, 1, 1)),
        )

    def forward(self, x: Tensor) -> Tensor:
        centered_input = x - x.mean(1, keepdim=True)
        return self.gain * (centered_input / (centered_input.pow(2).mean(1, keepdim=True) + 1e-6).sqrt()) + self.offset


def build_nafnet() -> nn.Module:
    """The original has the same layer norm as a Python function, which TorchScript cannot save."""
    model: nn.Module = NAFNet.NAFNet(width=32, enc_blk_nums=[1] * 4, dec_blk_nums=[1] * 4)
    for name, gain in list(model.named_parameters()):
        if name.endswith(("norm1.weight", "norm2.weight")):
            model.set_submodule(name.removesuffix(".weight"), ChannelNorm(len(gain)))
    return model


class PartialChannelConv(nn.Module):
    def __init__(self, layer: nn.Conv2d, channel_count: int) -> None:
        super().__init__()
        self.layer, self.split_sizes = layer, [layer.in_channels, channel_count - layer.in_channels]

    def forward(self, x: Tensor) -> Tensor:
        conv_input, passthrough = torch.split(x, self.split_sizes, 1)
        return torch.cat([self.layer(conv_input), passthrough], 1)


def build_realplksr() -> nn.Module:
    """The original assigns to a slice, which exports as a ScatterND that would slow only the peers."""
    model = PLKSR.RealPLKSR(n_blocks=4)
    for block in model.feats:
        if hasattr(block, "lk"):
            block.lk = PartialChannelConv(block.lk.conv, block.refine.in_channels)
    result: nn.Module = model
    return result


NETWORKS: dict[str, Callable[[], nn.Module]] = {
    "rrdb": lambda: ESRGAN.ESRGAN(num_blocks=3),
    "pooled_unet": lambda: nn.Sequential(UNetLevel(3, 64, 3), nn.Conv2d(64, 3, 1)),
    "span": build_span,
    "rcan": lambda: RCAN.RCAN(scale=2, n_resgroups=2, n_resblocks=4),
    "mosr": lambda: MoSR.MoSR(n_block=4),
    "drunet": lambda: DRUNet.DRUNet(in_nc=3, out_nc=3, nb=2),
    "swift_srgan": lambda: SwiftSRGAN.SwiftSRGAN(num_blocks=8),
    "nafnet": build_nafnet,
    "inverted_residuals": build_inverted_residuals,
    "realplksr": build_realplksr,
    "safmn": lambda: SAFMN.SAFMN(dim=36),
    "realcugan": RealCUGAN.UpCunet2x,
}
# PyTorch cannot export adaptive pooling whose output size depends on the input size.
FIXED_SIZE = {"safmn"}
