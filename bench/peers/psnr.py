"""Measures the PSNR of a super-resolution model on a directory of images, PNG to PNG through octavo-run.

Follows the usual protocol for Set5: Pillow's bicubic downscale, BT.601 luma, and a border of `scale` pixels cropped.
"""

import argparse
import statistics
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image


def compute_luma_psnr(actual: Image.Image, expected: Image.Image, border_width: int) -> float:
    difference = (np.asarray(actual, np.float64) - np.asarray(expected, np.float64)) @ [65.481, 128.553, 24.966] / 255
    return float(
        10 * np.log10(255**2 / np.mean(difference[border_width:-border_width, border_width:-border_width] ** 2))
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="any model that octavo-convert accepts")
    parser.add_argument("image_directory", type=Path, help="directory of the ground-truth images")
    parser.add_argument("--scale", type=int, default=4)
    parser.add_argument("--bin", type=Path, default=Path("build/bin"))
    args = parser.parse_args()
    paths = sorted(path for path in args.image_directory.iterdir() if path.suffix.lower() in (".png", ".bmp", ".jpg"))
    if not paths:
        parser.error(f"{args.image_directory} has no PNG, BMP or JPEG file")
    scores: dict[str, list[float]] = {}
    with tempfile.TemporaryDirectory() as temporary_directory:
        model_path, input_path, output_path = (
            Path(temporary_directory) / name for name in ("model.octavo", "small.png", "large.png")
        )
        subprocess.run(
            [args.bin / "octavo-convert", args.model, "-o", model_path], check=True, stdout=subprocess.DEVNULL
        )
        for path in paths:
            image = Image.open(path).convert("RGB")
            width, height = image.width // args.scale, image.height // args.scale
            reference_image = image.crop((0, 0, width * args.scale, height * args.scale))
            downscaled_image = reference_image.resize((width, height), Image.Resampling.BICUBIC)
            downscaled_image.save(input_path)
            subprocess.run([args.bin / "octavo-run", model_path, input_path, "-o", output_path, "--quiet"], check=True)
            upscaled_images = (
                Image.open(output_path).convert("RGB"),
                downscaled_image.resize(reference_image.size, Image.Resampling.BICUBIC),
            )
            if upscaled_images[0].size != reference_image.size:
                parser.error(
                    f"the output size is {upscaled_images[0].size}, expected {reference_image.size}; set --scale"
                )
            scores[path.stem] = [
                compute_luma_psnr(upscaled_image, reference_image, args.scale) for upscaled_image in upscaled_images
            ]
    means = [statistics.mean(column) for column in zip(*scores.values(), strict=True)]
    print("| Image | Octavo, dB | Bicubic, dB |\n|---|---|---|")
    for name, (octavo_psnr, bicubic_psnr) in [*scores.items(), ("**Mean**", means)]:
        print(f"| {name} | {octavo_psnr:.2f} | {bicubic_psnr:.2f} |")


if __name__ == "__main__":
    main()
