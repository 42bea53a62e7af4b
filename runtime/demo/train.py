"""Trains the demo's x3 upscaler with quantization-aware training, and writes upscaler.onnx and photo.png."""

import argparse
import math
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw
from skimage import data
from torch import Tensor, nn
from torch.nn import functional

SCALE = 3
CHANNEL_COUNT = 24
PATCH_SIZE = 32
BATCH_SIZE = 8
# README.md has their credits and terms. The astronaut is held out.
TRAINING_PHOTOS = ("coffee", "chelsea", "rocket", "camera", "immunohistochemistry", "brick", "text", "coins")

TrainingPair = tuple[Tensor, Tensor]


def fake_quantize_uint8(x: Tensor, range_max: float) -> Tensor:
    return torch.fake_quantize_per_tensor_affine(x, range_max / 255, 0, 0, 255)


class QuantizableConv(nn.Module):
    """A 3x3 convolution that fake-quantizes its input and weights after `enable_quantization` is called."""

    weight_scales: Tensor

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(in_channels, out_channels, 3, padding=1)
        self.register_buffer("weight_scales", torch.ones(out_channels))
        self.zero_points = torch.zeros(out_channels, dtype=torch.int32)
        self.input_max = 1.0
        self.is_quantized = False

    def enable_quantization(self) -> None:
        self.weight_scales = self.conv.weight.detach().abs().amax((1, 2, 3)) / 127
        self.is_quantized = True

    def forward(self, x: Tensor) -> Tensor:
        weight: Tensor = self.conv.weight
        if self.is_quantized:
            x = fake_quantize_uint8(x, self.input_max)
            weight = torch.fake_quantize_per_channel_affine(weight, self.weight_scales, self.zero_points, 0, -128, 127)
        else:
            self.input_max += 0.01 * (float(x.detach().max()) - self.input_max)
        return functional.conv2d(x, weight, self.conv.bias, padding=1)


class Upscaler(nn.Module):
    """Learns the residual of nearest-neighbor upscaling, so that the 8-bit range covers only the residual."""

    def __init__(self) -> None:
        super().__init__()
        self.first_layer = QuantizableConv(3, CHANNEL_COUNT)
        self.layers = [
            self.first_layer,
            QuantizableConv(CHANNEL_COUNT, CHANNEL_COUNT),
            QuantizableConv(CHANNEL_COUNT, CHANNEL_COUNT),
            QuantizableConv(CHANNEL_COUNT, 3 * SCALE**2),
        ]
        self.remaining_layers = nn.Sequential(*(module for layer in self.layers[1:] for module in (nn.ReLU(), layer)))
        # Zero-mean filters ignore brightness, which otherwise takes most of a short training to learn.
        self.first_layer.conv.weight.data -= self.first_layer.conv.weight.data.mean((2, 3), keepdim=True)
        self.first_layer.conv.weight.data *= 3

    def enable_quantization(self) -> None:
        self.first_layer.input_max = 1.0
        for layer in self.layers:
            layer.enable_quantization()

    def forward(self, x: Tensor) -> Tensor:
        residual = self.remaining_layers(self.first_layer(x))
        quantized_input = fake_quantize_uint8(x, 1.0)
        y = residual + torch.cat([quantized_input[:, c : c + 1] for c in range(3) for _ in range(SCALE**2)], 1)
        return functional.pixel_shuffle(fake_quantize_uint8(y, 1.0) if self.first_layer.is_quantized else y, SCALE)


def load_photo(name: str) -> Image.Image:
    return Image.fromarray(getattr(data, name)()).convert("RGB")


def to_tensor(image: Image.Image) -> Tensor:
    return torch.from_numpy(np.array(image)).permute(2, 0, 1) / 255


def downscale_image(image: Image.Image) -> tuple[Image.Image, Image.Image]:
    """Returns the downscaled image and the region of the original that it covers."""
    width, height = image.width // SCALE, image.height // SCALE
    reference_image = image.crop((0, 0, width * SCALE, height * SCALE))
    return reference_image.resize((width, height), Image.Resampling.BICUBIC), reference_image


def draw_shapes(palette_image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Draws overlapping ellipses and lines, since the photos lack sharp edges at many angles."""
    canvas = Image.new("RGB", (1024, 1024))
    image_draw, palette = ImageDraw.Draw(canvas), np.array(palette_image).reshape(-1, 3)
    for _ in range(1200):
        x, y = rng.uniform(0, 1024, 2)
        dx, dy = rng.uniform(2, 11, 2) ** 2
        color = tuple(int(c) for c in rng.permutation(palette[rng.integers(len(palette))]))
        if rng.random() < 0.7:
            image_draw.ellipse((x - dx, y - dy, x + dx, y + dy), color)
        else:
            image_draw.line((x - dx, y - dy, x + dx, y + dy), color, int(rng.integers(2, 14)))
    return canvas.resize((384, 384), Image.Resampling.BICUBIC)


def make_training_pairs(rng: np.random.Generator) -> list[TrainingPair]:
    photos = [load_photo(name) for name in TRAINING_PHOTOS]
    downscaled_photos = [
        photo.resize((photo.width * 2 // 3, photo.height * 2 // 3), Image.Resampling.LANCZOS) for photo in photos[:4]
    ]
    images = photos + downscaled_photos + [draw_shapes(photo, rng) for photo in photos[:6]]
    return [
        (to_tensor(low_resolution), to_tensor(high_resolution))
        for low_resolution, high_resolution in map(downscale_image, images)
    ]


def sample_batch(pairs: list[TrainingPair], rng: np.random.Generator) -> TrainingPair:
    input_patches: list[Tensor] = []
    target_patches: list[Tensor] = []
    for index in rng.integers(len(pairs), size=BATCH_SIZE):
        y, x = (int(rng.integers(size - PATCH_SIZE + 1)) for size in pairs[index][0].shape[1:])
        channel_order, rotation_count = torch.from_numpy(rng.permutation(3)), int(rng.integers(4))
        for patches, image, scale in zip((input_patches, target_patches), pairs[index], (1, SCALE), strict=True):
            patch = image[:, y * scale : (y + PATCH_SIZE) * scale, x * scale : (x + PATCH_SIZE) * scale]
            patches.append(patch[channel_order].rot90(rotation_count, (1, 2)))
    return torch.stack(input_patches).contiguous(memory_format=torch.channels_last), torch.stack(target_patches)


def train_model(step_count: int) -> Upscaler:
    torch.manual_seed(1)
    rng = np.random.default_rng(1)
    pairs, model = make_training_pairs(rng), Upscaler()
    optimizer = torch.optim.Adam(model.parameters(), betas=(0.9, 0.99))
    for step in range(step_count):
        if step == step_count * 9 // 10:
            model.enable_quantization()
        optimizer.param_groups[0]["lr"] = 1.5e-3 * (1 + math.cos(math.pi * step / step_count)) * min(1, step / 100)
        low_resolution, high_resolution = sample_batch(pairs, rng)
        loss = functional.smooth_l1_loss(model(low_resolution), high_resolution, beta=0.02)
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        if step % 1000 == 0:
            print(f"step {step}: loss {loss.item():.5f}", flush=True)
    return model.eval()


def compute_psnr(actual: Tensor, expected: Tensor) -> float:
    return -10 * math.log10(functional.mse_loss(actual, expected).item())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=12000)
    parser.add_argument("--output", type=Path, default=Path(__file__).parent, help="output directory")
    args = parser.parse_args()
    torch.set_num_threads(1)
    model = train_model(args.steps)

    photo, reference_image = downscale_image(load_photo("astronaut"))
    photo.save(args.output / "photo.png", optimize=True)
    x, ground_truth = to_tensor(photo)[None], to_tensor(reference_image)
    torch.onnx.export(
        model,
        (x,),
        args.output / "upscaler.onnx",
        input_names=["image"],
        output_names=["upscaled"],
        dynamic_axes={"image": {2: "height", 3: "width"}, "upscaled": {2: "tall", 3: "wide"}},
        opset_version=17,
        dynamo=False,
    )
    bicubic_image = to_tensor(photo.resize(reference_image.size, Image.Resampling.BICUBIC))
    model_psnr, bicubic_psnr = compute_psnr(model(x)[0], ground_truth), compute_psnr(bicubic_image, ground_truth)
    print(f"RGB PSNR on the held-out photo: {model_psnr:.2f} dB; bicubic {bicubic_psnr:.2f} dB")


if __name__ == "__main__":
    main()
