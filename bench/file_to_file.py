#!/usr/bin/env python3
"""Compares octavo-run's file-to-file time with octavo-bench's inference time. Needs Pillow."""

import argparse
import json
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from PIL import Image

LARGE_SIZE = (3000, 2000)
SMALL_SIZE = (320, 240)
SMALL_FILE_COUNT = 50


def tile_image(tile: Image.Image, size: tuple[int, int], offset: int = 0) -> Image.Image:
    image = Image.new("RGB", size)
    for y in range(-offset, size[1], tile.height):
        for x in range(-offset, size[0], tile.width):
            image.paste(tile, (x, y))
    return image


def measure_overhead(
    options: argparse.Namespace, input_path: Path, output_path: Path, size: tuple[int, int], file_count: int
) -> str:
    """Alternates between the two tools, so that a change in machine speed affects both equally."""
    common_arguments = [options.model, "--threads", str(options.threads)]
    bench_command = [
        options.bin / "octavo-bench",
        *common_arguments,
        "--size",
        f"{size[0]}x{size[1]}",
        "--runs",
        str(file_count),
        "--json",
    ]
    inference_times_ms, total_times_ms = [], []
    for _ in range(options.rounds):
        inference_times_ms.append(file_count * json.loads(subprocess.check_output(bench_command))["median_ms"])
        shutil.rmtree(output_path, ignore_errors=True)
        start_time = time.perf_counter()
        subprocess.run([options.bin / "octavo-run", "-q", *common_arguments, input_path, "-o", output_path], check=True)
        total_times_ms.append((time.perf_counter() - start_time) * 1e3)
    inference_ms, total_ms = statistics.median(inference_times_ms), statistics.median(total_times_ms)
    return f"{total_ms:.0f} ms, {total_ms / inference_ms:.2f} times the network's {inference_ms:.0f} ms"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("photo", type=Path, help="repeated to fill each input")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--bin", type=Path, default=Path("build/bin"))
    options = parser.parse_args()
    tile = Image.open(options.photo).convert("RGB")
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        tile_image(tile, LARGE_SIZE).save(directory / "large.jpg", quality=92)
        for extension in ["png", "jpg", "tif"]:
            summary = measure_overhead(
                options, directory / "large.jpg", directory / f"result.{extension}", LARGE_SIZE, 1
            )
            print(f"{LARGE_SIZE[0]}x{LARGE_SIZE[1]}, jpg to {extension}: {summary}", flush=True)
        (directory / "small").mkdir()
        for i in range(SMALL_FILE_COUNT):
            tile_image(tile, SMALL_SIZE, 7 * i).save(directory / "small" / f"{i}.png")
        summary = measure_overhead(options, directory / "small", directory / "results", SMALL_SIZE, SMALL_FILE_COUNT)
        print(f"{SMALL_FILE_COUNT} of {SMALL_SIZE[0]}x{SMALL_SIZE[1]}, png to png: {summary}")


if __name__ == "__main__":
    main()
