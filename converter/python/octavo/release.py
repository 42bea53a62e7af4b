"""Converts a model, checks its results, image quality and speed, and replaces the released file if all pass."""

import argparse
import importlib
import json
import os
import shlex
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from . import quality, tools
from .conversion import convert, is_non_pytorch_file
from .errors import Error
from .model import Model
from .verification import DEFAULT_MIN_PSNR, verify

_BENCHMARK_ROUND_COUNT = 3


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m octavo.release", description=__doc__)
    add_argument = parser.add_argument
    add_argument(
        "model",
        help="a TorchScript, ONNX or TFLite file; with --checkpoint, module:callable that builds the float model",
    )
    add_argument(
        "-o", "--output", type=Path, required=True, help="the .octavo file; one that exists is the baseline for speed"
    )
    add_argument("--input", type=Path, action="append", help="a .npy file to verify on; one for each input")
    add_argument(
        "--expected", type=Path, action="append", help="the source's output as .npy; needed for ONNX and TFLite"
    )
    add_argument("--checkpoint", type=Path)
    add_argument("--ignore", action="append", default=[], metavar="PREFIX", help="checkpoint keys of other networks")
    add_argument("--options", type=shlex.split, default=[], help="for octavo-convert, as one string")
    add_argument("--min-psnr", type=float, help="a floor for the agreement with the source on --input, in dB")
    add_argument("--float", help="the float model: a file, or with --float-checkpoint, module:callable")
    add_argument("--float-checkpoint", type=Path)
    add_argument("--pictures", type=Path, metavar="DIRECTORY", help="on which to compare with the float model")
    add_argument(
        "--min-quality", type=float, default=DEFAULT_MIN_PSNR, help="of that comparison, in dB (default %(default)s)"
    )
    add_argument("--size", default="640x360", help="of the benchmark (default %(default)s)")
    add_argument(
        "--max-slowdown", type=float, default=10, help="against the baseline, in percent (default %(default)s)"
    )
    add_argument("--max-ms", type=float, help="a limit on the time itself")
    arguments = parser.parse_args()
    if (arguments.float is None) != (arguments.pictures is None):
        parser.error("--float and --pictures go together")
    if not arguments.input and not arguments.pictures:
        parser.error("give --float and --pictures to check the quality, --input to check the conversion, or both")
    return arguments


def _resolve_source(reference: str, checkpoint: Path | None) -> Any:
    if checkpoint is None:
        return Path(reference)
    module, _, name = reference.partition(":")
    try:
        builder = getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError, ValueError) as error:
        raise Error(f"with a checkpoint, the model is module:callable, as in network:Espcn ({error}).") from error
    return builder()


def _load_arrays(paths: list[Path]) -> list[Any]:
    try:
        return [np.load(path) for path in paths]
    except (ValueError, EOFError) as error:
        raise Error(f"--input and --expected take .npy files from numpy.save ({error}).") from error


def _benchmark_models(models: list[Path], size: str) -> list[float]:
    """Alternates between the models, so that a period of system load does not bias the result against one of them."""
    rounds = [
        [json.loads(tools.run_tool("octavo-bench", [model, "--size", size, "--json"]))["median_ms"] for model in models]
        for _ in range(_BENCHMARK_ROUND_COUNT if len(models) > 1 else 1)
    ]
    return [min(times) for times in zip(*rounds, strict=True)]


def _check_speed(candidate_path: Path, release_path: Path, arguments: argparse.Namespace) -> None:
    time_ms, *baseline = _benchmark_models(
        [candidate_path, release_path] if release_path.exists() else [candidate_path], arguments.size
    )
    print(f"{time_ms:.2f} ms at {arguments.size}" + "".join(f"; the released model takes {t:.2f} ms" for t in baseline))
    if arguments.max_ms is not None and time_ms > arguments.max_ms:
        raise Error(f"the model is slower than the limit of {arguments.max_ms} ms.")
    if baseline and time_ms > baseline[0] * (1 + arguments.max_slowdown / 100):
        raise Error(f"the model is {time_ms / baseline[0] - 1:.0%} slower. If that is intended, raise --max-slowdown.")


def _check_conversion(source: Any, candidate_path: Path, inputs: list[Any], arguments: argparse.Namespace) -> None:
    reference = (lambda *_: _load_arrays(arguments.expected)) if arguments.expected else source
    checkpoint_options: dict[str, Any] = {"checkpoint": arguments.checkpoint, "ignore": arguments.ignore}
    result = verify(reference, candidate_path, inputs, min_psnr=arguments.min_psnr, **checkpoint_options)
    print(result)
    if not result:
        raise Error("the converted model does not match its source.")


def _check_quality(candidate_path: Path, image_paths: list[Path], example: Any, arguments: argparse.Namespace) -> None:
    source, reference = (
        _resolve_source(arguments.float, arguments.float_checkpoint),
        candidate_path.with_suffix(".float"),
    )
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)  # the options that determine the graph
    parser.add_argument("--size")
    parser.add_argument("--outputs", nargs="+")
    parser.add_argument("--resize-by-factor", action="store_true")
    graph_options = parser.parse_known_args(arguments.options)[0]
    options = ["--allow-unquantized", "--keep-float"]
    options += ["--resize-by-factor"] if graph_options.resize_by_factor else []
    options += ["--size", graph_options.size] if graph_options.size else []
    options += ["--outputs", *graph_options.outputs] if graph_options.outputs else []
    checkpoint_options: dict[str, Any] = {"checkpoint": arguments.float_checkpoint, "ignore": arguments.ignore}
    example = None if is_non_pytorch_file(source) else example
    convert(source, reference, example=example, options=options, **checkpoint_options)
    metrics = quality.compare_models(candidate_path.read_bytes(), reference.read_bytes(), image_paths)
    print(metrics)
    if metrics.psnr < arguments.min_quality:
        raise Error(
            f"the PSNR of {metrics.psnr:.1f} dB is below --min-quality {arguments.min_quality:g}. Calibrate the float "
            "model, or train what octavo.prepare_qat returns. If the images look right, lower --min-quality."
        )


def _release_model(arguments: argparse.Namespace) -> None:
    source = _resolve_source(arguments.model, arguments.checkpoint)
    if is_non_pytorch_file(source) and arguments.input and not arguments.expected:
        raise Error("give the output of the model's own framework for the input with --expected.")
    inputs, release_path = _load_arrays(arguments.input or []), arguments.output.absolute()
    image_paths = quality.list_images(arguments.pictures) if arguments.pictures else []
    if release_path.exists():
        Model(release_path)  # never replace something that is not a model
    checkpoint_options: dict[str, Any] = {"checkpoint": arguments.checkpoint, "ignore": arguments.ignore}
    with tempfile.TemporaryDirectory(dir=release_path.parent) as directory:
        candidate_path = Path(directory, f"{release_path.stem}.octavo")
        example = None if is_non_pytorch_file(source) else inputs or None
        print(convert(source, candidate_path, example=example, options=arguments.options, **checkpoint_options), end="")
        if inputs:
            _check_conversion(source, candidate_path, inputs, arguments)
        if image_paths:
            _check_quality(candidate_path, image_paths, inputs or None, arguments)
        else:
            print("The image quality is unchecked. To check it, give --float and --pictures.")
        _check_speed(candidate_path, release_path, arguments)
        os.replace(candidate_path, release_path)
    print(f"released {arguments.output}")


def main() -> int:
    try:
        _release_model(_parse_arguments())
    except (Error, OSError) as error:
        print(f"error: {error}\nNothing was released.", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
