"""Compares each layer of a converted model with its source's layer, on the same input.

A deep quantized network amplifies a single tie that rounds the other way, so its final output cannot distinguish a
correct conversion from a wrong one. Here the source runs layer by layer, and each quantized tensor that the file also
stores is compared and then replaced by the file's, so errors cannot accumulate.

Ties remain. So the source runs twice, with each quantizer's input perturbed up and then down by a little more than
float32's own error, and the file's values must lie between the two results. A third run, perturbed at random, shows
how far a correct result can still deviate where the file does not store a quantizer's output.
"""

import contextlib
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from numpy.typing import NDArray

from .. import _inspection
from ..errors import Error
from ..model import Model
from .capture import Program
from .inference import run_module
from .model_probe import are_close
from .onnx_graph import OnnxGraph, get_sample
from .program_translation import ProgramTranslator, run_program
from .quantization_params import QuantizationParams

_OUTPUT_NAME = "the output"

_PERTURBATION = 1e-3  # as a fraction of the quantizer's scale
_UP, _DOWN, _RANDOM = 1, -1, 0
_DEVIATION_MARGIN = 1.5  # times the RMS by which the third run lies outside the first two
_INTERVAL_MARGIN = 0.2  # times the RMS distance between the first two, for deviations too rare to show in one run
_RELATIVE_FLOAT_ERROR = 1e-4  # of a tensor's RMS value
_MAX_SAMPLE_COUNT = 1 << 16  # of the elements of each tensor that are retained from one run to the next
_MAX_ELEMENTS_PER_RUN = 1 << 26  # bounds the memory of the intermediate tensors
_MAX_TENSORS_PER_RUN = 64
_MAX_SUSPECT_COUNT = 6
_MAX_ERROR_RATIO = 0.95  # a quantizer is blamed if skipping it reduces the error to below this
# On quantized values these give quantized values, which the converter stores under their name, not the quantizer's.
_QUANTIZATION_PRESERVING = re.compile(r"(.*/)?(Relu|Clip|MaxPool)(#\d+)?")
_QUANTIZER = re.compile(r"(.*/)?quantize(#\d+)?")
# The user does not know the modules that FX and PT2E insert, so messages name the layer before them.
_INSERTED_MODULE = re.compile(r"(.*\.)?activation_post_process_\d+")


def _get_layer_name(name: str) -> str:
    return name.rpartition("/")[0]


def _compute_rms(values: torch.Tensor) -> float:
    return math.sqrt(float(values.double().square().mean()))


class _StoredTensors:
    """The file's quantized tensors, by the name of the source's tensor."""

    def __init__(self, model_bytes: bytes, arrays: Sequence[NDArray[Any]]) -> None:
        self._model_bytes, self._arrays = model_bytes, arrays
        self.by_name: dict[str, tuple[int, float, str]] = {}
        for index, name, scale, node in _inspection.list_quantized_tensors(model_bytes):
            stem, _, suffix = name.rpartition(":")
            self.by_name[stem if suffix in ("codes", "clipped") else name] = index, scale, node
        self._indices = [index for index, *_ in self.by_name.values()]
        self._outputs: dict[int, NDArray[Any]] = {}

    def find_tensor(self, name: str, expected: torch.Tensor) -> torch.Tensor | None:
        """None where the converter has fused the tensor into a later one, or moved it across a slice or a shuffle."""
        if name not in self.by_name:
            return None
        index, scale, _ = self.by_name[name]
        # Other names can also stand for a tensor after quantization, or for a part of its operator.
        is_quantized = _QUANTIZER.fullmatch(name) or _QUANTIZATION_PRESERVING.fullmatch(name)
        if not is_quantized and (expected / scale - (expected / scale).round()).abs().max() > 0.01:
            return None
        if index not in self._outputs:
            tensor_count = min(max(_MAX_ELEMENTS_PER_RUN // expected.numel(), 1), _MAX_TENSORS_PER_RUN)
            indices = self._indices[self._indices.index(index) :][:tensor_count]
            outputs = Model(_inspection.append_outputs(self._model_bytes, indices)).run_all(*self._arrays)
            self._outputs = dict(zip(indices, outputs[-len(indices) :], strict=True))
        actual = torch.from_numpy(self._outputs[index]).clone()
        if actual.shape != expected.shape:
            return None
        is_far = _compute_rms(actual - expected) > scale
        is_shuffled = is_far and _compute_rms(actual.flatten().msort() - expected.flatten().msort()) < scale / 5
        return None if is_shuffled else actual


@dataclass(frozen=True)
class _Quantizer:
    layer: str  # that the user would look for
    scales: tuple[float, ...]  # FX applies one quantizer to several tensors


@dataclass(frozen=True)
class _Observation:
    expected: torch.Tensor
    actual: torch.Tensor
    fused_quantizers: list[_Quantizer]  # the latest of those that the file does not store


class _PerturbedRun:
    def __init__(self, stored_tensors: _StoredTensors, direction: int, skipped_quantizer: _Quantizer | None) -> None:
        self.observations: dict[str, _Observation] = {}
        self.quantizers: dict[str, _Quantizer] = {}
        self._stored_tensors, self._direction, self._skipped_quantizer = stored_tensors, direction, skipped_quantizer
        self._fused_quantizers: list[_Quantizer] = []
        self._generator = torch.Generator().manual_seed(0)

    def replace_arguments(self, graph: OnnxGraph, operation: str, samples: list[Any]) -> list[Any]:
        if operation == "round" and samples[0].dim():
            return [samples[0] + self._make_perturbation(samples[0]), *samples[1:]]
        has_float_weights = operation == "convolution" and samples[6] and samples[1] not in graph.quantized_weights
        if has_float_weights and self._direction == _RANDOM and self.quantizers:
            # The converter may quantize the weights that PyTorch's training leaves in float in a ConvTranspose.
            scales = samples[1].abs().amax((0, 2, 3), keepdim=True).clamp_min(1e-30) / 127
            return [samples[0], (samples[1] / scales).round() * scales, *samples[2:]]
        return samples

    def fake_quantize(self, name: str, input_name: str, x: torch.Tensor, params: QuantizationParams) -> torch.Tensor:
        module_name = _get_layer_name(name)
        layer = (_get_layer_name(input_name) if _INSERTED_MODULE.fullmatch(module_name) else "") or module_name or name
        quantizer = self.quantizers[name] = _Quantizer(layer, tuple(params.scale.flatten().tolist()))
        if self._skipped_quantizer and self._skipped_quantizer.scales == quantizer.scales:
            return x
        y = params.fake_quantize(x + self._make_perturbation(x) * params.broadcast_to(params.scale, x))
        # A quantizer that changes nothing is dropped, and one that is moved can leave its name to the layer before.
        is_new = input_name not in self.observations and not _QUANTIZER.fullmatch(input_name)
        for stored_name in [name, input_name] if is_new else [name]:
            if (actual := self._stored_tensors.find_tensor(stored_name, y)) is not None:
                self.record_observation(stored_name, y, actual)
                return actual
        self._fused_quantizers.append(quantizer)
        return y

    def replace_result(self, name: str, x: torch.Tensor) -> torch.Tensor:
        if x.dtype != torch.float32 or (actual := self._stored_tensors.find_tensor(name, x)) is None:
            return x
        self.record_observation(name, x, actual)
        return actual

    def record_observation(self, name: str, expected: torch.Tensor, actual: torch.Tensor) -> None:
        indices: Any = slice(None)
        if expected.numel() > _MAX_SAMPLE_COUNT:
            indices = torch.randint(expected.numel(), (_MAX_SAMPLE_COUNT,), generator=torch.Generator().manual_seed(0))
        expected, actual = (tensor.flatten()[indices].float().clone() for tensor in (expected, actual))
        self.observations[name] = _Observation(expected, actual, self._fused_quantizers[-_MAX_SUSPECT_COUNT:])

    def _make_perturbation(self, x: torch.Tensor) -> Any:
        if self._direction == _RANDOM:
            return (torch.rand(x.shape, generator=self._generator) * 2 - 1) * _PERTURBATION
        return self._direction * _PERTURBATION


def _is_within_tolerance(up: _Observation, down: _Observation, random: _Observation) -> bool:
    low, high = torch.minimum(up.expected, down.expected), torch.maximum(up.expected, down.expected)
    error, deviation = (_compute_rms(values - values.clamp(low, high)) for values in (up.actual, random.expected))
    margin = _INTERVAL_MARGIN * _compute_rms(high - low) + _RELATIVE_FLOAT_ERROR * _compute_rms(high)
    return error <= _DEVIATION_MARGIN * deviation + margin


def export_if_equivalent(module: torch.nn.Module, inputs: Sequence[torch.Tensor]) -> Program | None:
    """The graph to compare layer by layer, or None unless it translates and reproduces the module's own output."""
    with contextlib.suppress(Error):
        program = Program(module, inputs, [set() for _ in inputs]).functionalize()
        ProgramTranslator(program)
        if are_close(run_program(program, inputs), run_module(module, inputs, quantize=False)):
            return program
    return None


class LayerComparison:
    """`outputs` are those of the file `model_bytes` for the program's inputs, and have the shapes of the source's."""

    def __init__(
        self, program: Program, model_bytes: bytes, arrays: Sequence[NDArray[Any]], outputs: Sequence[NDArray[Any]]
    ) -> None:
        self._program, self._outputs = program, outputs
        self._stored_tensors = _StoredTensors(model_bytes, arrays)
        self._up_run = self._run_perturbed(_UP)

    @property
    def has_same_quantizers(self) -> bool:
        """False if the file came from another export, or was calibrated: its layers then differ by design."""
        names = self._stored_tensors.by_name
        is_calibrated = any(":calibrated" in name for name in names)
        return not is_calibrated and (not names or len(self._up_run.observations) > len(self._outputs))

    def find_first_divergence(self) -> str | None:
        other_runs = [self._run_perturbed(direction).observations for direction in (_DOWN, _RANDOM)]
        for name, up in self._up_run.observations.items():
            if not _is_within_tolerance(up, *(run.get(name, up) for run in other_runs)):
                return self._find_faulty_layer(name, up)
        return None

    def _find_faulty_layer(self, name: str, mismatch: _Observation) -> str:
        stored_tensors, quantizers = self._stored_tensors.by_name, self._up_run.quantizers
        tensor_index, scale, node = stored_tensors.get(name, (math.inf, 0, ""))
        if name in quantizers and not math.isclose(scale, quantizers[name].scales[0], rel_tol=1e-5):
            return quantizers[name].layer
        for other_name, (index, _, other_node) in stored_tensors.items():
            if index < tensor_index and _QUANTIZER.fullmatch(other_name) and other_name not in quantizers:
                # The source lacks this quantizer.
                return _get_layer_name(other_node) or _get_layer_name(other_name) or other_name
        # Skipping a correct quantizer increases the error. Skipping one that the file lacks or has wrong reduces it.
        errors: dict[_Quantizer, float] = {}
        for suspect in mismatch.fused_quantizers:
            if all(suspect.scales != quantizer.scales for quantizer in errors):
                observation = self._run_perturbed(_UP, suspect).observations.get(name, mismatch)
                errors[suspect] = _compute_rms(observation.actual - observation.expected)
        best_suspect = min(errors, key=errors.__getitem__, default=None)
        if best_suspect and errors[best_suspect] < _MAX_ERROR_RATIO * _compute_rms(mismatch.actual - mismatch.expected):
            return best_suspect.layer
        if name in stored_tensors:
            return _get_layer_name(node) or (quantizers[name].layer if name in quantizers else node)
        return _OUTPUT_NAME

    def _run_perturbed(self, direction: int, skipped_quantizer: _Quantizer | None = None) -> _PerturbedRun:
        run = _PerturbedRun(self._stored_tensors, direction, skipped_quantizer)
        results = get_sample(ProgramTranslator(self._program, run).outputs)
        for index, (expected, actual) in enumerate(zip(results, self._outputs, strict=True)):
            run.record_observation(f"{_OUTPUT_NAME} {index}", expected, torch.from_numpy(actual))
        return run
