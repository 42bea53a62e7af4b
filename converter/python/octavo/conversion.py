"""Converts any supported source to an .octavo file."""

import argparse
import os
import re
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from . import tools
from .errors import Error, escape_control_characters

Checkpoint = str | os.PathLike[str] | Mapping[str, Any]

_PYTORCH_SUFFIXES = (".pt", ".pt2", ".pth", ".ckpt", ".safetensors")


def as_source(model: Any) -> Any:
    return Path(model) if isinstance(model, str | os.PathLike) else model


def is_non_pytorch_file(source: Any) -> bool:
    """Whether `source` is a path that octavo-convert reads without Python."""
    return isinstance(source, Path) and source.suffix.lower() not in _PYTORCH_SUFFIXES


def parse_size(text: str) -> tuple[int, int]:
    """The height and width in WxH."""
    match = re.fullmatch(r"([1-9]\d{0,4})[xX]([1-9]\d{0,4})", text)
    if not match:
        raise Error(f"--size takes a width and a height, as in 640x360, not '{text}'.")
    return int(match[2]), int(match[1])


def parse_size_option(options: Sequence[str]) -> tuple[int, int] | None:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--size", nargs="?", const="")
    text = parser.parse_known_args(list(map(str, options)))[0].size
    return None if text is None else parse_size(text)


def _as_array(item: Any) -> Any:
    if hasattr(item, "detach"):  # a tensor, on any device
        item = item.detach().cpu()
        item = item.float() if item.is_floating_point() else item
    elif hasattr(item, "getbands"):  # a PIL image, whose elements may be palette indices or CMYK
        item = item if item.mode in ("L", "I;16") else item.convert("RGB")
    array = np.asarray(item)
    is_image = array.ndim in (2, 3) and array.dtype in (np.uint8, np.uint16)
    if not is_image and (array.ndim > 4 or array.dtype.kind not in "fiu"):
        raise Error(
            "calibrate= takes paths, batches of the model's input, or height x width x channels images of uint8 or "
            f"uint16, not {array.dtype}{list(array.shape)}."
        )
    if array.dtype.kind != "f":
        return array
    return array.astype(np.float32)[None] if array.ndim == 3 else array.astype(np.float32)


def _make_calibration_options(calibrate: Any, directory: Path) -> list[str | Path]:
    """Saves the arrays and images of `calibrate` into `directory`."""
    if calibrate is None or isinstance(calibrate, bool):
        return ["--quantize"] if calibrate else []
    is_single_item = (
        isinstance(calibrate, str | os.PathLike) or hasattr(calibrate, "shape") or hasattr(calibrate, "getbands")
    )
    paths = []
    for index, item in enumerate([calibrate] if is_single_item else calibrate):
        if isinstance(item, str | os.PathLike):
            paths.append(Path(item).absolute())
            continue
        input_arrays = item if isinstance(item, tuple | list) else [item]  # one for each input
        for input_index, array in enumerate(input_arrays):
            input_directory = directory / str(input_index) if len(input_arrays) > 1 else directory
            input_directory.mkdir(parents=True, exist_ok=True)
            np.save(input_directory / f"{index:08}.npy", np.array(_as_array(array), order="C"))
    paths += [directory] if directory.exists() else []
    if not paths:
        raise Error("calibrate= is empty. Pass a directory of images, or arrays.")
    return [argument for path in paths for argument in ("--calibrate", path)]


def convert(
    model: Any,
    path: str | os.PathLike[str],
    *,
    calibrate: Any = None,
    checkpoint: Checkpoint | None = None,
    ignore: Sequence[str] = (),
    example: Any = None,
    options: Sequence[str] = (),
) -> str:
    """Writes `model` to `path` as an .octavo file, and returns the converter's summary. The model is left unchanged.

    `model` is a PyTorch module (float, or quantized in eager mode, FX or PT2E; prepared or converted), a spandrel
    descriptor, or the path of any file that octavo-convert takes. `calibrate` quantizes what is still float: it is a
    directory of images, any number of images or input batches, or True for generated images alone. With a
    `checkpoint`, a file or a state dict, `model` is the float model that the checkpoint came from, and `ignore` lists
    prefixes of keys that belong to other networks. `example` is an input, or a tuple of them, for a model that cannot
    run on a guessed one. `options` go to octavo-convert.
    """
    source, output_path = as_source(model), Path(path).absolute()
    for input_path in (source, as_source(checkpoint)):
        if (
            isinstance(input_path, Path)
            and input_path.exists()
            and output_path.exists()
            and output_path.samefile(input_path)
        ):
            raise Error(f"the output would overwrite {input_path}. Choose another path.")
    if is_non_pytorch_file(source) and (checkpoint is not None or example is not None):
        raise Error("`checkpoint` and `example` apply only to PyTorch models.")
    with tempfile.TemporaryDirectory() as directory:
        arguments: list[Any] = [
            "-o",
            output_path,
            *_make_calibration_options(calibrate, Path(directory, "calibration")),
            *options,
        ]
        if is_non_pytorch_file(source):
            return tools.run_tool("octavo-convert", [source.absolute(), *arguments])

        from .pytorch.translation import open_source, translate_source

        with open_source(source, checkpoint, ignore) as opened_source:
            translation = translate_source(opened_source, example, parse_size_option(options))
        if translation.warning:
            warnings.warn(escape_control_characters(translation.warning), stacklevel=2)
        onnx_path = Path(directory, f"{output_path.stem}.onnx")
        onnx_path.write_bytes(translation.model.SerializeToString())
        try:
            return tools.run_tool("octavo-convert", [onnx_path, *arguments])
        except Error as error:
            if not re.search("never quanti[sz]ed", str(error)):
                raise
            raise Error(f"{error}\n{translation.advice_if_float}") from None
