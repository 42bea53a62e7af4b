"""Runs a converted model."""

from __future__ import annotations

import functools
import operator
import os
import sys
import threading
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from .errors import Error

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

    from . import _core

# octavo_channels, by channel count
_CHANNEL_LAYOUTS = {1: 0, 2: 1, 3: 2, 4: 4}
_BGR_CHANNEL_LAYOUTS = {**_CHANNEL_LAYOUTS, 3: 3, 4: 5}
# octavo_colour
_COLOR_MODES = {None: 0, "luma": 1, "each-channel": 2}
# octavo_alpha and octavo_border
_ALPHA_MODES = {"bilinear": 0, "model": 1}
_BORDER_MODES = {"default": 0, "wrap": 1}
_MAX_INT32 = 2**31 - 1
# Added noise takes an image in 0..1 above 1, but not above this.
_MAX_FLOAT_SAMPLE = 4


@dataclass(frozen=True)
class Port:
    """An input or output. For an integer one, real value = (element - zero_point) * scale."""

    name: str
    dtype: str
    layout: str
    channels: int
    scale: float
    zero_point: int


def read_model(path: str | os.PathLike[str]) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}.") from error


def _as_contiguous(array: NDArray[Any]) -> NDArray[Any]:
    """The array itself, unless it is strided, misaligned, byte-swapped or of another float type."""
    dtype = np.dtype(np.float32) if array.dtype.kind == "f" else array.dtype.newbyteorder("=")
    if array.dtype == dtype and array.flags.c_contiguous and array.flags.aligned:
        return array
    return np.array(array, dtype, order="C")


def _convert_pillow_image(image: Any) -> NDArray[Any]:
    """To gray or RGB, with or without alpha. The image's own array may hold palette indices or CMYK."""
    if image.mode == "F" or image.mode.startswith("I"):
        samples = np.asarray(image)
        if image.mode != "I":
            return samples
        # Pillow opens some 16-bit files with 32-bit samples.
        if samples.min() < 0 or samples.max() > 65535:
            raise Error("the image has 32-bit integers beyond 0..65535. Scale them to floats in 0..1.")
        return samples.astype(np.uint16 if samples.max() > 255 else np.uint8)
    has_alpha = image.mode in ("LA", "La", "PA", "RGBA", "RGBa") or "transparency" in image.info
    if image.mode == "P":
        has_alpha = has_alpha or image.palette.mode == "RGBA"
    mode = "L" if image.mode in ("1", "L", "LA", "La") else "RGB"
    return np.asarray(image.convert(mode + "A" if has_alpha else mode))


def _as_samples(image: ArrayLike, bgr: bool) -> NDArray[Any]:
    pillow = sys.modules.get("PIL.Image")
    if pillow is None or not isinstance(image, pillow.Image):
        return np.asarray(image)
    if bgr:
        raise Error("a Pillow image is never BGR. Leave out `bgr`, which is for OpenCV's arrays.")
    return _convert_pillow_image(image)


def _get_enumerator(parameter: str, value: str | None, enumerators: Mapping[Any, int]) -> int:
    if value not in enumerators:
        raise Error(f"`{parameter}` is {' or '.join(map(repr, enumerators))}, not {value!r}.")
    return enumerators[value]


def _check_resampling(scale: float | None, output_size: tuple[int, int] | None) -> tuple[float, tuple[int, int]]:
    """Returns both with zeros in place of None, as the C API takes them."""
    if scale is not None and (output_size is not None or not scale > 0):
        raise Error(f"`scale` must be positive, and excludes `output_size`; they are {scale} and {output_size}.")
    if output_size is None:
        return scale or 0, (0, 0)
    if len(output_size) != 2 or min(output_size) < 0 or not 0 < max(output_size) <= _MAX_INT32:
        raise Error(f"`output_size` is (width, height), of which one may be 0, not {output_size}.")
    return 0, (operator.index(output_size[0]), operator.index(output_size[1]))


def _is_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


class Model:
    """A loaded .octavo file. Any number of Python threads may run it at once, and it can be pickled.

    `source` is a path or the file's content. `threads` is per call, and 0 uses every processor. `max_memory` limits
    the working memory of a call in bytes, and 0 selects the default. `isa` forces an instruction set such as "avx2".
    """

    def __init__(
        self, source: str | os.PathLike[str] | bytes, *, threads: int = 0, max_memory: int = 0, isa: str | None = None
    ) -> None:
        from . import _core

        if threads < 0 or max_memory < 0:
            raise Error("threads and max_memory cannot be negative; 0 selects the default.")
        model_bytes = source if isinstance(source, bytes) else read_model(source)
        self._model = model = _core.Model.load(model_bytes, isa)
        self._reload = functools.partial(type(self), model_bytes, threads=threads, max_memory=max_memory, isa=isa)
        self._create_context = functools.partial(_core.Context, model, threads, max_memory)
        self._idle_contexts: list[_core.Context] = []
        _models.add(self)
        self._cached_shapes: tuple[list[tuple[int, ...]] | None, list[list[int]]] = None, []
        self.isa = model.isa()
        self.inputs = tuple(Port(*port) for port in model.ports(False))
        self.outputs = tuple(Port(*port) for port in model.ports(True))
        self.pictures = model.pictures()

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reload, ()

    def run(self, *inputs: ArrayLike, out: NDArray[Any] | None = None) -> NDArray[Any]:
        """Runs a model with one output. Arrays have the source model's layout and type."""
        if len(self.outputs) != 1:
            raise Error(f"the model has {len(self.outputs)} outputs; call run_all instead.")
        return self.run_all(*inputs, out=None if out is None else [out])[0]

    def run_all(self, *inputs: ArrayLike, out: Sequence[NDArray[Any]] | None = None) -> list[NDArray[Any]]:
        """Returns every output, in the source model's order. A contiguous input is read without a copy."""
        arrays = [_as_contiguous(np.asarray(array)) for array in inputs]
        if any(array.dtype.kind not in "fiu" for array in arrays):
            raise Error(f"an input must be an array of numbers, not of {[str(array.dtype) for array in arrays]}.")
        if out is None:
            shapes = self._compute_output_shapes([array.shape for array in arrays])
            outputs = [np.empty(shape, port.dtype) for shape, port in zip(shapes, self.outputs, strict=True)]
        else:
            outputs = list(out)
            if not all(array.flags.carray and array.dtype.isnative for array in outputs):
                raise Error("`out` must be a contiguous, aligned and writable array, such as numpy.empty gives.")
        context = self._acquire_context()
        try:
            context.run(arrays, outputs, _is_main_thread())
        finally:
            self._idle_contexts.append(context)
        return outputs

    def run_image(
        self,
        image: ArrayLike,
        *other_inputs: ArrayLike,
        bgr: bool = False,
        colour: Literal["luma", "each-channel"] | None = None,
        scale: float | None = None,
        output_size: tuple[int, int] | None = None,
        alpha: Literal["bilinear", "model"] = "bilinear",
        border: Literal["default", "wrap"] = "default",
    ) -> NDArray[Any]:
        """Takes and returns an image: height x width, with 1 to 4 channels or none, as uint8, uint16 or 0..1 floats.

        It also takes a Pillow image of any mode. `bgr` is for OpenCV's channel order. Alpha is preserved, and a gray
        image stays gray unless the model adds color. `colour` chooses how a one-channel model treats a color
        image; `pictures` tells the default. `other_inputs` are the arrays of the model's other inputs, such as a
        strength, in the model's order.

        `scale` resamples the result to that multiple of the input's size, and `output_size` to (width, height), where
        a 0 preserves the aspect ratio. `alpha="model"` runs the model on alpha too, and `border="wrap"` keeps a
        texture seamless.
        """
        settings = (
            _get_enumerator("colour", colour, _COLOR_MODES),
            _get_enumerator("alpha", alpha, _ALPHA_MODES),
            _get_enumerator("border", border, _BORDER_MODES),
            *_check_resampling(scale, output_size),
        )
        if len(other_inputs) != len(self.inputs) - 1:
            raise Error(f"the model takes {len(self.inputs) - 1} input(s) after the image, not {len(other_inputs)}.")
        image_channel_counts = [
            port.channels if port.layout != "other" and port.channels in (1, 3, 4) else 0 for port in self.inputs
        ]
        image_index = image_channel_counts.index(max(image_channel_counts))
        samples = _as_samples(image, bgr)
        pixels = _as_contiguous(samples[..., None] if samples.ndim == 2 else samples)
        if pixels.ndim != 3 or pixels.shape[2] not in _CHANNEL_LAYOUTS or pixels.dtype.kind not in "fu":
            raise Error(
                f"an image is height x width with up to 4 channels, of uint8, uint16 or floats, "
                f"not {samples.dtype}{list(samples.shape)}. For a tensor, call run."
            )
        if (
            pixels.dtype.kind == "f"
            and (max_sample := np.fmax.reduce(pixels, axis=None, initial=0)) > _MAX_FLOAT_SAMPLE
        ):
            raise Error(
                f"a float image has the range 0..1, but this one reaches {max_sample:g}. "
                "Divide it by 255 or pass it as uint8. For a tensor in the model's own value range, call run."
            )
        adds_color = pixels.shape[2] < 3 and self.inputs[image_index].channels == 1 and self.outputs[0].channels >= 3
        layouts = _BGR_CHANNEL_LAYOUTS if bgr else _CHANNEL_LAYOUTS
        context = self._acquire_context()
        try:
            width, height = context.configure_image((pixels.shape[1], pixels.shape[0]), *settings)
            output = np.empty((height, width, pixels.shape[2] + (2 if adds_color else 0)), pixels.dtype)
            context.run_image(
                pixels,
                layouts[pixels.shape[2]],
                output,
                layouts[output.shape[2]],
                _is_main_thread(),
                [_as_contiguous(np.asarray(array)) for array in other_inputs],
                image_index,
            )
        finally:
            self._idle_contexts.append(context)
        return output[..., 0] if samples.ndim == 2 and not adds_color else output

    def _compute_output_shapes(self, inputs: list[tuple[int, ...]]) -> list[list[int]]:
        cached_shapes = self._cached_shapes
        if cached_shapes[0] != inputs:
            cached_shapes = self._cached_shapes = inputs, self._model.output_shapes(inputs)
        return cached_shapes[1]

    def _acquire_context(self) -> _core.Context:
        try:
            return self._idle_contexts.pop()
        except IndexError:
            return self._create_context(_get_shared_budget(os.getpid()))


_models: weakref.WeakSet[Model] = weakref.WeakSet()
_shared_budgets: dict[int, _core.SharedBudget] = {}


def _get_shared_budget(process_id: int) -> _core.SharedBudget:
    """A forked child needs its own budget, since the calls that reserved memory in its parent's never end there."""
    from . import _core

    return _shared_budgets.setdefault(process_id, _core.SharedBudget())


def _abandon_contexts() -> None:
    """A forked child, such as a DataLoader's worker, inherits contexts without their threads."""
    for model in _models:
        while model._idle_contexts:
            model._idle_contexts.pop().abandon()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_contexts)
