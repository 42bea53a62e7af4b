"""Compares the output images of a quantized model with those of its float model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from . import _inspection
from .errors import Error, escape_control_characters
from .model import Model

_MAX_CROP_SIZE = 512  # of the part of an image that is compared, as the float model is slow


@dataclass(frozen=True)
class QualityMetrics:
    """PSNR in dB of 8-bit images."""

    psnr: float  # over all of them
    worst_psnr: float
    worst_image: str
    image_count: int

    def __str__(self) -> str:
        return (
            f"agrees with the float model to {self.psnr:.1f} dB on {self.image_count} images; "
            f"the worst is {escape_control_characters(self.worst_image)} with {self.worst_psnr:.1f} dB"
        )


def list_images(directory: Path) -> list[Path]:
    suffixes = {suffix for suffix, image_format in Image.registered_extensions().items() if image_format in Image.OPEN}
    candidates = (
        path for path in directory.rglob("*") if path.suffix.lower() in suffixes and not path.name.startswith(".")
    )
    image_paths = sorted(path for path in candidates if path.is_file())
    if not image_paths:
        raise Error(f"there is no image in {directory}. Give a directory of typical input images.")
    return image_paths


def _read_image(path: Path) -> Image.Image:
    try:
        with Image.open(path) as file:
            image = ImageOps.exif_transpose(file)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise Error(f"cannot read the image {path}: {error}. Remove it from the directory.") from error
    if image.mode.startswith("I"):  # convert() would clip 16 bits to 8
        image = Image.fromarray((np.asarray(image) // 257).astype(np.uint8))
    return image.convert("L" if image.mode in ("1", "L", "LA") else "RGB")


def _crop_center(image: Image.Image) -> Image.Image:
    width, height = (min(size, _MAX_CROP_SIZE) for size in image.size)
    left, top = (image.width - width) // 2, (image.height - height) // 2
    return image.crop((left, top, left + width, top + height))


def _compute_psnr(squared_error: float) -> float:
    return 10 * math.log10(255**2 / squared_error) if squared_error else math.inf


def compare_models(quantized_bytes: bytes, float_bytes: bytes, image_paths: Sequence[Path]) -> QualityMetrics:
    """Both are .octavo files, and both get the images as an application would pass them."""
    model, reference = Model(quantized_bytes), Model(_inspection.copy_image_mapping(float_bytes, quantized_bytes))
    errors, is_flat = {}, True
    for path in image_paths:
        pixels = np.asarray(_crop_center(_read_image(path)))
        actual, expected = model.run_image(pixels), reference.run_image(pixels)
        if actual.shape != expected.shape:
            raise Error(
                f"the float model gives the shape {expected.shape} for {path}, and the quantized one {actual.shape}."
            )
        errors[path] = float(np.mean(np.square(actual.astype(np.float32) - expected)))
        is_flat = is_flat and np.ptp(expected, axis=(0, 1)).max() <= 1
    if is_flat:
        raise Error("even the float model gives only blank images. Check the options --range, --mean and --deviation.")
    worst_path = max(errors, key=errors.__getitem__)
    return QualityMetrics(
        _compute_psnr(sum(errors.values()) / len(errors)),
        _compute_psnr(errors[worst_path]),
        worst_path.name,
        len(errors),
    )
