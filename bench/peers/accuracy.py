"""Checks a runtime's output against unoptimized ONNX Runtime, which computes Q/DQ in float32.

Two correct implementations of a quantized network differ: one value that rounds differently changes the rounding of
many values in the next layer, until the difference reaches the quantization noise. The tolerance is therefore a
multiple of that noise, measured as the change in the reference output when the input is perturbed by up to 0.5 / 255.
Any rounding mode stays near the noise at any depth. Accumulators that saturate or overflow exceed it.
"""

import math
from pathlib import Path
from typing import Any

import numpy as np
from networks import FLOAT_FORMS, Network, Size, compute_digest
from samples import make_test_image

NOISE_TOLERANCE_FACTOR = 2.0
FLOAT_RELATIVE_TOLERANCE = 1e-3  # times the standard deviation of the reference output


def compute_rms(values: Any) -> float:
    return math.sqrt(np.mean(np.square(values, dtype=np.float64)))


def compute_reference(network: Network, form: str, size: Size) -> tuple[Any, float]:
    """Returns the expected output and the RMS error tolerance."""
    cache_path = network.cache_directory / "{}.{}.{}x{}.reference.npz".format(
        network.name, compute_digest(network.get_path(form)), *size
    )
    if not cache_path.exists():
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        session = onnxruntime.InferenceSession(network.get_path(form), options, providers=["CPUExecutionProvider"])
        input_name, x = session.get_inputs()[0].name, make_test_image(network.get_input_shape(size))
        expected = session.run(None, {input_name: x})[0]
        if form == "float":
            tolerance = FLOAT_RELATIVE_TOLERANCE * expected.std()
        else:
            perturbation = (np.random.default_rng(2).random(x.shape, np.float32) - 0.5) / 255
            tolerance = NOISE_TOLERANCE_FACTOR * compute_rms(
                session.run(None, {input_name: x + perturbation})[0] - expected
            )
        temporary_path = cache_path.with_suffix(".partial.npz")
        np.savez(temporary_path, expected=expected, tolerance=tolerance)
        temporary_path.replace(cache_path)
    with np.load(cache_path) as archive:
        return archive["expected"], float(archive["tolerance"])


def get_reference_forms(network: Network, form: str) -> tuple[str, str]:
    """Returns the forms from which the expected output and the tolerance are computed."""
    if form in FLOAT_FORMS:
        return "float", "float"
    if form == "traced" and network.get_path("fakequant").exists():
        return "fakequant", "fakequant"
    if form in ("traced", "int8", "calibrated"):  # these runtimes calibrate their own scales
        return "float", "qdq"
    if form == "qoperator":  # ONNX Runtime's integer kernels may saturate even with optimizations disabled
        return "qdq", "qdq"
    return form, form


def compute_relative_error(output_path: Path, network: Network, form: str, size: Size) -> float | None:
    """Returns the RMS error divided by the tolerance, or None for a .tflite, which has no reference."""
    if form == "tflite":
        return None
    expected_form, tolerance_form = get_reference_forms(network, form)
    expected, tolerance = (
        compute_reference(network, expected_form, size)[0],
        compute_reference(network, tolerance_form, size)[1],
    )
    actual = np.load(output_path)
    if actual.squeeze().shape != expected.squeeze().shape or not np.isfinite(actual).all():
        return math.inf
    return compute_rms(actual.reshape(expected.shape) - expected) / max(tolerance, float(np.finfo(np.float32).tiny))
