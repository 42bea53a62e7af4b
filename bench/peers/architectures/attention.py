"""Upscalers with window or channel attention, at their published widths. Only SwinIR-light has its full depth."""

from collections.abc import Callable

from spandrel.architectures import DAT, HAT, SwinIR
from torch import nn

# The input size is fixed, as in most published ONNX files, so that the peers get the attention masks as constants.
IMAGE_SIZE = 128


def build_swinir(channel_count: int, group_count: int, upsampler: str) -> nn.Module:
    model: nn.Module = SwinIR.SwinIR(
        img_size=IMAGE_SIZE,
        embed_dim=channel_count,
        depths=[6] * group_count,
        num_heads=[6] * group_count,
        window_size=8,
        mlp_ratio=2,
        upscale=2,
        upsampler=upsampler,
    )
    return model


NETWORKS: dict[str, Callable[[], nn.Module]] = {
    "swinir_light": lambda: build_swinir(60, 4, "pixelshuffledirect"),
    "swinir": lambda: build_swinir(180, 1, "pixelshuffle"),
    "hat": lambda: HAT.HAT(
        img_size=IMAGE_SIZE, embed_dim=180, depths=[2], num_heads=[6], window_size=16, mlp_ratio=2, upscale=2
    ),
    "dat": lambda: DAT.DAT(
        img_size=IMAGE_SIZE, embed_dim=180, depth=[4], num_heads=[6], split_size=[8, 32], expansion_factor=2, upscale=2
    ),
}
