"""Converts seeded random models and compares them with their own framework, at several sizes and batches.

Each model must match the framework's output or be rejected. Needs the octavo package on the path.
"""

import argparse
import collections
import importlib
import re
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import octavo

FRAMEWORKS = {"onnx": "onnx_models", "tflite": "tflite_models"}
# Float32 error may move a value across a threshold, so a mismatch is retried with new inputs.
MAX_ATTEMPT_COUNT = 3

# One seed in this many generates discontinuous operators on integers, whose outputs must match exactly.
EXACT_MODEL_PERIOD = 5


class RandomGenerator:
    """The base class of the model builders: seeded random choices."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.is_exact = isinstance(seed, int) and seed % EXACT_MODEL_PERIOD == EXACT_MODEL_PERIOD - 1

    def draw_choice(self, *options):
        return options[self.rng.integers(len(options))]

    def draw_integer(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def draw_input(self, shape):
        values = self.rng.integers(0, 256, shape) if self.is_exact else self.rng.normal(size=shape)
        return values.astype(np.float32)

    def draw_divisor(self):
        """Mostly returns integers n for which x / n and x * (1 / n) differ in float32."""
        return float(self.draw_choice(3, 6, 7, 10, 41, 47, 55, 61, 255, self.draw_integer(2, 300)))


@dataclass
class RunStatistics:
    model_count: int = 0
    rejected_conversions: collections.Counter = field(default_factory=collections.Counter)  # by error message
    matching_run_count: int = 0
    rejected_runs: collections.Counter = field(default_factory=collections.Counter)
    failures: list = field(default_factory=list)


def normalize_error_message(error):
    """Replaces the model-specific names and numbers, so that messages can be counted by cause."""
    return re.sub(r"'[^']*'|\d+", "_", str(error).splitlines()[0])[:150]


def describe_mismatch(actual, expected, rms_tolerance):
    """Returns None if the outputs match. An rms_tolerance of 0 allows only float32 error; None requires equality."""
    if actual.shape != expected.shape:
        return f"the shape is {actual.shape}, expected {expected.shape}"
    absolute_error = np.abs(actual.astype(float) - expected)
    tolerance = 0 if rms_tolerance is None else 1e-4 * (1 + np.abs(expected).max())
    if np.all(absolute_error <= tolerance) or np.sqrt(np.mean(absolute_error**2)) < (rms_tolerance or 0):
        return None
    return f"the error is up to {absolute_error.max():.3g}, and {np.sqrt(np.mean(absolute_error**2)):.3g} RMS"


def compare_outputs(reference, model, shape, statistics):
    for _ in range(1 if reference.rms_tolerance is None else MAX_ATTEMPT_COUNT):
        inputs = reference.draw_inputs(shape)
        expected = reference.run_inference(inputs)
        if expected is None or not all(np.isfinite(array).all() and array.size for array in expected):
            return None
        try:
            actual = model.run_all(*inputs)
        except octavo.Error as error:
            statistics.rejected_runs[normalize_error_message(error)] += 1
            # A converted model must accept its example shape, unless a size or batch condition excludes it.
            is_unsupported_shape = re.search("depends on the batch|does not take this size", str(error))
            return f"rejected: {error}" if shape == reference.input_shape and not is_unsupported_shape else None
        mismatches = [describe_mismatch(*pair, reference.rms_tolerance) for pair in zip(actual, expected, strict=True)]
        if not any(mismatches):
            statistics.matching_run_count += 1
            return None
    return next(f"output {index}: {mismatch}" for index, mismatch in enumerate(mismatches) if mismatch)


def check_seed(framework, seed, directory, statistics):
    reference = importlib.import_module(FRAMEWORKS[framework]).ReferenceModel(seed)
    source_path, converted_path = directory / f"model.{framework}", directory / "model.octavo"
    source_path.write_bytes(reference.model_bytes)
    statistics.model_count += 1
    try:
        octavo.convert(source_path, converted_path, options=["--allow-unquantized", "--keep-float"])
    except octavo.Error as error:
        # A rejection names a node or a port. Any other error is a crash or an internal failure.
        if not re.search(r"(node|layer|output|input) '", str(error)):
            statistics.failures.append(f"seed {seed}: {error}")
        statistics.rejected_conversions[normalize_error_message(error)] += 1
        return
    model = octavo.Model(converted_path, threads=1)
    for shape in [reference.input_shape, *reference.additional_shapes]:
        if mismatch := compare_outputs(reference, model, shape, statistics):
            statistics.failures.append(f"seed {seed} at {shape}: {mismatch}")
            return


def check_seeds(framework, seeds, directory):
    statistics = RunStatistics()
    for seed in seeds:
        check_seed(framework, seed, directory, statistics)
    return statistics


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("framework", choices=FRAMEWORKS)
    parser.add_argument("--first", type=int, default=0, help="seed")
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--keep", type=Path, help="a directory in which to keep the last model")
    arguments = parser.parse_args()
    seeds = range(arguments.first, arguments.first + arguments.count)
    with tempfile.TemporaryDirectory() as directory:
        statistics = check_seeds(arguments.framework, seeds, arguments.keep or Path(directory))
    for stage, message_counts in (("conversions", statistics.rejected_conversions), ("runs", statistics.rejected_runs)):
        for message, count in message_counts.most_common():
            print(f"{count} {stage} rejected: {message}")
    print(*statistics.failures, sep="\n")
    print(
        f"{statistics.model_count} models: {len(statistics.failures)} differ, "
        f"{statistics.rejected_conversions.total()} rejected. "
        f"Runs: {statistics.matching_run_count} match, {statistics.rejected_runs.total()} rejected"
    )
    return 1 if statistics.failures else 0


if __name__ == "__main__":
    sys.exit(main())
