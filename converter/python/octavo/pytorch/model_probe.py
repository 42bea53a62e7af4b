"""Runs a model, exports it and compares the two, at other batch sizes and image sizes than its example's."""

import contextlib
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch

from .attention_detector import AttentionDetector
from .capture import ExportError, Program
from .guards import Guard
from .inference import INPUT_ERRORS, make_noise, run_module
from .program_translation import run_program
from .symbolic_builtins import may_call_builtins, use_symbolic_builtins

_RELATIVE_TOLERANCE = 1e-4  # of the maximum absolute output value


class Extent(NamedTuple):
    batch_size: int
    height: int
    width: int


def are_close(actual: Sequence[torch.Tensor], expected: Sequence[torch.Tensor]) -> bool:
    def is_close(a: torch.Tensor, b: torch.Tensor) -> bool:
        tolerance = _RELATIVE_TOLERANCE * float(b.double().nan_to_num(0, 0, 0).abs().max()) if b.numel() else 0
        return a.shape == b.shape and torch.allclose(a.double(), b.double(), 0, tolerance, equal_nan=True)

    return len(actual) == len(expected) and all(map(is_close, actual, expected))


def _find_spatial_axes(shape: Sequence[int]) -> tuple[int, ...]:
    """A last dimension of up to 4 is more likely the channels than the width."""
    if len(shape) != 4:
        return ()
    return (1, 2) if shape[3] <= 4 < min(shape[1:3]) else (2, 3)


class ModelProbe:
    """At each extent, the inputs keep their proportions to the largest image among them, and vectors their length."""

    def __init__(self, model: torch.nn.Module, inputs: Sequence[torch.Tensor]) -> None:
        self.model, self._inputs = model, inputs
        sizes = [[x.shape[axis] for axis in _find_spatial_axes(x.shape)] or [1, 1] for x in inputs]
        max_size = max(sizes, key=math.prod)
        self.example_extent = Extent(len(inputs[0]) if inputs[0].dim() else 1, *max_size)
        self._has_batch = [x.shape[:1] == self.example_extent[:1] for x in inputs]
        self._spatial_axes = [
            () if size == [1, 1] != max_size else _find_spatial_axes(x.shape)
            for x, size in zip(inputs, sizes, strict=True)
        ]
        self.has_images = any(self._spatial_axes)
        self.export_extents: dict[Program, Extent] = {}
        self._outputs: dict[Extent, list[torch.Tensor] | None] = {}
        self._uses_symbolic_builtins = False
        self.copies_views = False  # whether exports use copying_rewrites.py
        with AttentionDetector() as detector:
            self.run_model(self.example_extent._replace(batch_size=1))
        self.has_attention = bool(detector.scopes)
        # The batch sizes to probe at, in ascending order. Attention merges windows into the batch dimension, which the
        # converter follows best for a single item.
        batch_sizes = (1,) if self.has_attention else (1, 2)
        self.batch_sizes = [n for n in batch_sizes if self.run_model(self.example_extent._replace(batch_size=n))]
        self.batch_sizes = self.batch_sizes or [self.example_extent.batch_size]

    def _compute_shapes(self, extent: Extent) -> list[list[int]]:
        shapes = [list(x.shape) for x in self._inputs]
        for shape, has_batch, axes in zip(shapes, self._has_batch, self._spatial_axes, strict=True):
            if has_batch:
                shape[0] = extent.batch_size
            for axis, new_size, old_size in zip(axes, extent[1:], self.example_extent[1:], strict=False):
                shape[axis] = max(shape[axis] * new_size // old_size, 1)
        return shapes

    def _make_inputs(self, extent: Extent) -> list[torch.Tensor]:
        return [make_noise(shape, x.dtype) for shape, x in zip(self._compute_shapes(extent), self._inputs, strict=True)]

    def list_failures(self, guards: Iterable[Guard], extent: Extent) -> tuple[Guard, ...]:
        shapes = self._compute_shapes(extent)
        return tuple(guard for guard in guards if not guard.is_satisfied(shapes))

    def run_model(self, extent: Extent) -> list[torch.Tensor] | None:
        """None if the model rejects the shape."""
        if extent not in self._outputs:
            self._outputs[extent] = None
            with contextlib.suppress(*INPUT_ERRORS):
                self._outputs[extent] = run_module(self.model, self._make_inputs(extent), quantize=False)
        return self._outputs[extent]

    def export_model(self, extent: Extent, is_size_free: bool) -> Program:
        free_axes = [
            {*([0] if has_batch and extent.batch_size > 1 else []), *(axes if is_size_free else [])}
            for has_batch, axes in zip(self._has_batch, self._spatial_axes, strict=True)
        ]
        with use_symbolic_builtins(self.model) if self._uses_symbolic_builtins else contextlib.nullcontext():
            program = Program(self.model, self._make_inputs(extent), free_axes, self.copies_views)
        self.export_extents[program] = extent
        return program

    def export_example(self, is_size_free: bool) -> Program:
        """torch.export specializes a batch size of 1, so this exports with 2 where the model accepts that."""
        extent = self.example_extent._replace(batch_size=self.batch_sizes[-1])
        program = self.export_model(extent, is_size_free)
        if not self._uses_symbolic_builtins and any(map(may_call_builtins, program.model_guards)):
            self._uses_symbolic_builtins, candidate = True, program
            with contextlib.suppress(ExportError):
                candidate = self.export_model(extent, is_size_free)
            self._uses_symbolic_builtins = len(candidate.model_guards) < len(program.model_guards)
            program = candidate if self._uses_symbolic_builtins else program
        if program.is_batch_free or len(self.batch_sizes) == 1:
            return program
        return self.export_model(extent._replace(batch_size=1), is_size_free)  # which can be applied to each item

    def compare_program(self, program: Program, extent: Extent) -> bool | None:
        """Whether the graph gives the model's output. None if the model rejects the shape."""
        if (expected := self.run_model(extent)) is None:
            return None
        inputs = self._make_inputs(extent)
        try:
            if extent.batch_size == 1 or self.export_extents[program].batch_size > 1:
                return are_close(run_program(program, inputs), expected)
            pairs = list(zip(inputs, self._has_batch, strict=True))
            items = ([x[i : i + 1] if has_batch else x for x, has_batch in pairs] for i in range(extent.batch_size))
            outputs = zip(*(run_program(program, item) for item in items), strict=True)
            return are_close(list(map(torch.cat, outputs)), expected)
        except INPUT_ERRORS:
            return False
