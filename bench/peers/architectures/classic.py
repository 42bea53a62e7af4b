"""Nine small upscalers, denoisers and edge detectors, nearly all of whose work is in dense convolutions."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

ActivationFactory = Callable[[int], nn.Module]


def make_same_conv(in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1) -> nn.Module:
    return nn.Conv2d(in_channels, out_channels, kernel_size, stride, kernel_size // 2)


def make_relu(channel_count: int) -> nn.Module:
    return nn.ReLU()


def make_leaky_relu(channel_count: int) -> nn.Module:
    return nn.LeakyReLU(0.05)


def make_conv_stack(
    channel_counts: list[int], make_activation: ActivationFactory, kernel_size: int = 3, stride: int = 1
) -> list[nn.Module]:
    """Returns a convolution and an activation per pair of channel counts. Batch norms are assumed to be folded."""
    return [
        layer
        for in_channels, out_channels in pairwise(channel_counts)
        for layer in (make_same_conv(in_channels, out_channels, kernel_size, stride), make_activation(out_channels))
    ]


class ResidualBlock(nn.Module):
    def __init__(self, branch: list[nn.Module], skip: nn.Module | None = None) -> None:
        super().__init__()
        self.branch, self.skip = nn.Sequential(*branch), skip or nn.Sequential()

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.branch(x) + self.skip(x)
        return result


class ConcatWithInput(nn.Sequential):
    def forward(self, input: Tensor) -> Tensor:
        x = input
        for layer in self:
            x = layer(x)
        return torch.cat([x, input], 1)


class RepeatChannels(nn.Module):
    """Repeats each channel 9 times, so that a pixel shuffle by 3 yields nearest-neighbor upscaling."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x[:, index // 9 : index // 9 + 1] for index in range(27)], 1)


def build_espcn() -> nn.Module:
    return nn.Sequential(
        *make_conv_stack([3, 64], make_relu, 5),
        *make_conv_stack([64, 32], make_relu),
        make_same_conv(32, 27),
        nn.PixelShuffle(3),
    )


def build_fsrcnn() -> nn.Module:
    stages = (([1, 56], 5), ([56, 12], 1), ([12] * 5, 3), ([12, 56], 1))
    layers = [
        layer
        for channel_counts, kernel_size in stages
        for layer in make_conv_stack(channel_counts, nn.PReLU, kernel_size)
    ]
    return nn.Sequential(*layers, nn.ConvTranspose2d(56, 1, 9, stride=3, padding=4, output_padding=2))


def build_abpn() -> nn.Module:
    return nn.Sequential(
        ResidualBlock([*make_conv_stack([3, *[28] * 5, 27], make_relu), make_same_conv(27, 27)], RepeatChannels()),
        nn.PixelShuffle(3),
    )


def build_quicksrnet() -> nn.Module:
    return nn.Sequential(*make_conv_stack([3, *[32] * 6, 12], lambda _: nn.Hardtanh(0, 1)), nn.PixelShuffle(2))


def build_compact() -> nn.Module:
    return ResidualBlock(
        [*make_conv_stack([3, *[64] * 17], nn.PReLU), make_same_conv(64, 12), nn.PixelShuffle(2)],
        nn.Upsample(scale_factor=2),
    )


class SpatialAttention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.reduce_conv, self.skip_conv, self.expand_conv = (
            make_same_conv(64, 16, 1),
            make_same_conv(16, 16, 1),
            make_same_conv(16, 64, 1),
        )
        self.pooled_branch = nn.Sequential(
            nn.Conv2d(16, 16, 3, 2), nn.MaxPool2d(7, 3), *make_conv_stack([16] * 3, make_relu), make_same_conv(16, 16)
        )

    def forward(self, x: Tensor) -> Tensor:
        reduced_features = self.reduce_conv(x)
        pooled_features = functional.interpolate(self.pooled_branch(reduced_features), x.shape[2:], mode="bilinear")
        return x * torch.sigmoid(self.expand_conv(pooled_features + self.skip_conv(reduced_features)))


class ConcatStageOutputs(nn.Module):
    """Runs the stages in sequence and concatenates a projection of each stage's output."""

    def __init__(self, stages: list[nn.Module], projections: list[nn.Module]) -> None:
        super().__init__()
        self.stages, self.projections = nn.ModuleList(stages), nn.ModuleList(projections)

    def forward(self, x: Tensor) -> Tensor:
        stage_outputs = []
        for stage, projection in zip(self.stages, self.projections, strict=True):
            x = stage(x)
            stage_outputs.append(projection(x))
        return torch.cat(stage_outputs, 1)


def make_distillation_block() -> nn.Module:
    refinements = [nn.Sequential(ResidualBlock([make_same_conv(64, 64)]), make_leaky_relu(64)) for _ in range(3)]
    projections: list[nn.Module] = [
        nn.Sequential(*make_conv_stack([64, 32], make_leaky_relu, kernel_size)) for kernel_size in (1, 1, 1, 3)
    ]
    return nn.Sequential(
        ConcatStageOutputs([nn.Sequential(), *refinements], projections), make_same_conv(128, 64, 1), SpatialAttention()
    )


def build_rfdn() -> nn.Module:
    blocks = ConcatStageOutputs(
        [make_distillation_block(), make_distillation_block()], [nn.Sequential(), nn.Sequential()]
    )
    body = ResidualBlock([blocks, *make_conv_stack([128, 64], make_leaky_relu, 1), make_same_conv(64, 64)])
    return nn.Sequential(make_same_conv(3, 64), body, make_same_conv(64, 48), nn.PixelShuffle(4))


def build_sheet_edges() -> nn.Module:
    layers: list[nn.Module] = []
    for in_channels, out_channels in pairwise([1, 6, 16, 25, 50, 25, 16, 6, 1]):
        layers += [
            nn.ConvTranspose2d(in_channels, out_channels, 5)
            if in_channels < out_channels
            else nn.Conv2d(in_channels, out_channels, 5),
            nn.ReLU() if out_channels > 1 else nn.Sigmoid(),
        ]
    return nn.Sequential(*layers)


def build_bn_silu() -> nn.Module:
    return ResidualBlock([*make_conv_stack([3, 32, 32, 32], lambda _: nn.SiLU()), make_same_conv(32, 3)])


def build_unet() -> nn.Module:
    def make_downsampling_layers(channel_count: int) -> list[nn.Module]:
        return [
            *make_conv_stack([channel_count, 2 * channel_count], make_relu, stride=2),
            *make_conv_stack([2 * channel_count] * 2, make_relu),
        ]

    quarter_resolution_level = ConcatWithInput(
        *make_downsampling_layers(64), nn.ConvTranspose2d(128, 64, 4, 2, 1), nn.ReLU()
    )
    half_resolution_level = ConcatWithInput(
        *make_downsampling_layers(32),
        quarter_resolution_level,
        *make_conv_stack([128, 64], make_relu),
        nn.ConvTranspose2d(64, 32, 2, 2),
    )
    return ResidualBlock(
        [
            *make_conv_stack([3, 32], make_relu),
            half_resolution_level,
            *make_conv_stack([64, 32], make_relu),
            make_same_conv(32, 3),
        ]
    )


NETWORKS: dict[str, Callable[[], nn.Module]] = {
    "espcn_x3": build_espcn,
    "fsrcnn_x3": build_fsrcnn,
    "abpn_x3": build_abpn,
    "quicksrnet_x2": build_quicksrnet,
    "compact_x2": build_compact,
    "rfdn_x4": build_rfdn,
    "sheet_edges": build_sheet_edges,
    "bn_silu": build_bn_silu,
    "unet": build_unet,
}
GRAYSCALE_NETWORKS = {"fsrcnn_x3", "sheet_edges"}
