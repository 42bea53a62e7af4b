"""The demo's upscaler as a float PyTorch model, which is the one trained network that the tests can rely on."""

from pathlib import Path

import numpy as np
import onnx
import torch
from PIL import Image
from torch import nn

DEMO_DIRECTORY = Path(__file__).parents[2] / "runtime/demo"


class Upscaler(nn.Module):
    def __init__(self):
        super().__init__()
        layers = [nn.Conv2d(3, 24, 3, padding=1)]
        for out_channels in (24, 24, 27):
            layers += [nn.ReLU(), nn.Conv2d(24, out_channels, 3, padding=1)]
        self.body = nn.Sequential(*layers, nn.PixelShuffle(3))

    def forward(self, x):
        return self.body(x) + nn.functional.interpolate(x, scale_factor=3.0)


def load_upscaler():
    """The export holds the float weights, in front of their quantizers."""
    graph = onnx.load(DEMO_DIRECTORY / "upscaler.onnx").graph
    initializers = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    model = Upscaler()
    for conv, name in zip(model.body[:-1:2], ["first", "rest.1", "rest.3", "rest.5"], strict=True):
        conv.load_state_dict({key: torch.tensor(initializers[f"{name}.conv.{key}"]) for key in ("weight", "bias")})
    return model.eval()


def write_photos(directory):
    """Writes four crops of the demo's photo. Returns a fifth as the test image."""
    directory.mkdir()
    crops = np.split(np.asarray(Image.open(DEMO_DIRECTORY / "photo.png").convert("RGB")), 5)
    for index in (0, 2, 3, 4):
        Image.fromarray(crops[index]).save(directory / f"{index}.png")
    return crops[1]
