"""Runners for Octavo, its peers and oneDNN. Each is a Timer: it maps a call count to the median time in ms."""

import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from graphs import Convolution
from networks import FLOAT_FORMS, Network, Size, compute_digest
from samples import make_test_image

Timer = Callable[[int], float]

CALIBRATION_SEEDS = range(2, 12)  # the timed image has the seed 1
ONNX_FORMS = ["qdq", "qdq_s8", "qoperator", "fakequant", "converted", "inputq"]
# A peer may run a quantized network in float32, which is faster if it implements few of the layers in int8.
PEER_FORMS = {
    "openvino": [*ONNX_FORMS, "float"],
    "onnxruntime": [*ONNX_FORMS, "float"],
    "ncnn": ["int8", "float"],
    "pytorch": ["traced"],
    "litert": ["tflite", "qdq"],
}


class Configuration(NamedTuple):
    form: str
    variant: str

    def __str__(self) -> str:
        return f"{self.form} {self.variant}".strip()


class RunError(Exception):
    pass


def run_command(command: list[Any], stdin_text: str = "", environment: dict[str, str] | None = None) -> str:
    completed_process = subprocess.run(
        list(map(str, command)), input=stdin_text, env=environment, capture_output=True, text=True
    )
    if completed_process.returncode:
        raise RunError(
            f"{Path(command[0]).name} exited with {completed_process.returncode}: {completed_process.stderr.strip()}"
        )
    return completed_process.stdout


def make_peer_environment(thread_count: int, isa: str | None) -> dict[str, str]:
    # CI=true turns OpenVINO's telemetry off.
    isa_limit = {"ONEDNN_MAX_CPU_ISA": "AVX2"} if isa == "avx2" else {}
    return {**os.environ, "OMP_NUM_THREADS": str(thread_count), "OPENBLAS_NUM_THREADS": "1", "CI": "true", **isa_limit}


class Peer:
    """A worker process, suspended between requests so that its spinning threads do not slow other runtimes."""

    def __init__(self, name: str, thread_count: int, isa: str | None, log_path: Path) -> None:
        self.name, self.thread_count, self.isa, self.log_path = name, thread_count, isa, log_path
        self.process: subprocess.Popen[str] | None = None
        description = self.send_request(command="describe")
        self.version: str = description["version"]
        self.variants: dict[str, list[str]] = description["variants"]

    def send_request(self, **request: Any) -> Any:
        if self.process is None or self.process.poll() is not None:
            with self.log_path.open("a") as log_file:
                self.process = subprocess.Popen(
                    [sys.executable, Path(__file__).with_name("worker.py"), self.name],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log_file,
                    text=True,
                    env=make_peer_environment(self.thread_count, self.isa),
                )
        assert self.process.stdin and self.process.stdout
        self.process.send_signal(signal.SIGCONT)
        print(json.dumps(request), file=self.process.stdin, flush=True)
        line = self.process.stdout.readline()
        if not line:
            self.close()
            raise RunError(f"the worker process exited; see {self.log_path}")
        self.process.send_signal(signal.SIGSTOP)
        reply = json.loads(line)
        if "error" in reply:
            raise RunError(reply["error"])
        return reply

    def close(self) -> None:
        if self.process is not None:
            self.process.kill()
            self.process.wait()
            self.process = None

    def list_configurations(self, network: Network, use_float32: bool) -> list[Configuration]:
        forms = ["float_traced" if self.name == "pytorch" else "float"] if use_float32 else PEER_FORMS[self.name]
        if self.name == "pytorch" and network.group == "attention":  # these have no quantized TorchScript form
            forms = ["float_traced"]
        # bf16 and ncnn's int8 would reduce the precision of layers that the model keeps in float32.
        allows_reduced_precision = not use_float32 and not network.summary.has_float_convolutions
        is_applicable = {
            "bf16": allows_reduced_precision,
            "int8": allows_reduced_precision,
            "float-prelu": network.summary.has_prelu,
            "float-depthwise": network.summary.has_groups,
        }
        return [
            Configuration(form, variant)
            for form in network.filter_forms(forms)
            for variant in self.variants["float" if form in FLOAT_FORMS else "int8"]
            if is_applicable.get(form, True) and is_applicable.get(variant, True)
        ]

    def load_model(
        self, network: Network, configuration: Configuration, size: Size, thread_count: int | None = None
    ) -> None:
        """Loads the network into the worker, replacing the previous model."""
        paths = {"path": str(network.get_path(configuration.form)), "cache_directory": str(network.cache_directory)}
        load_request = {
            **configuration._asdict(),
            **paths,
            "shape": network.get_input_shape(size),
            "thread_count": thread_count or self.thread_count,
        }
        self.send_request(command="load", load_request=load_request)

    def save_output(self, output_path: Path) -> None:
        self.send_request(command="save_output", path=str(output_path))

    def measure_cpu_time_ms(self) -> float:
        return float(self.send_request(command="time", call_count=1, use_cpu_time=True)["ms"][0])

    def __call__(self, call_count: int) -> float:
        return float(
            statistics.median(self.send_request(command="time", call_count=call_count, use_cpu_time=False)["ms"])
        )


def convert_for_octavo(bin_directory: Path, network: Network, form: str, output_directory: Path) -> Path:
    model_path = output_directory / f"{network.name}.{form}.octavo"
    options = ["--allow-unquantized"] if form == "float" else []
    run_command([bin_directory / "octavo-convert", network.get_path(form), "-o", model_path, *options])
    return model_path


def calibrate_for_octavo(bin_directory: Path, network: Network) -> Path:
    """Calibration takes up to minutes, so its result is cached until the model or the converter changes."""
    from PIL import Image

    converter_path, float_path = bin_directory / "octavo-convert", network.get_path("float")
    model_path = (
        network.cache_directory / f"{network.name}.{compute_digest(float_path)}.{compute_digest(converter_path)}.octavo"
    )
    if not model_path.exists():
        with tempfile.TemporaryDirectory() as image_directory:
            for seed in CALIBRATION_SEEDS:
                pixels = make_test_image([1, 3, 256, 256], seed)[0].transpose(1, 2, 0)
                Image.fromarray(np.rint(pixels * 255).astype(np.uint8)).save(f"{image_directory}/{seed}.png")
            # A network with random weights may score any PSNR.
            options = ["--calibrate", image_directory, "--min-psnr", "0"]
            run_command([converter_path, float_path, "-o", model_path, *options])
    return model_path


class OctavoRunner:
    def __init__(self, bin_directory: Path, model_path: Path, size: Size, thread_count: int, isa: str | None) -> None:
        self.bin_directory, self.size = bin_directory, size
        self.arguments = [model_path, "--threads", thread_count, *(["--isa", isa] if isa else [])]
        self.reports: list[dict[str, Any]] = []

    def save_output(self, output_path: Path, shape: list[int]) -> None:
        input_path = output_path.with_suffix(".input.npy")
        np.save(input_path, make_test_image(shape))
        output_path.unlink(missing_ok=True)
        run_command([self.bin_directory / "octavo-run", *self.arguments, input_path, "-o", output_path])

    def __call__(self, call_count: int) -> float:
        options = ["--json", "--size", "{}x{}".format(*self.size), "--runs", call_count]
        self.reports.append(json.loads(run_command([self.bin_directory / "octavo-bench", *self.arguments, *options])))
        return float(self.reports[-1]["median_ms"])

    def compute_startup_ms(self) -> float:
        return float(statistics.median(report["load_ms"] + report["plan_ms"] for report in self.reports))


def make_onednn_timer(bin_directory: Path, layers: list[Convolution], thread_count: int, isa: str | None) -> Timer:
    layer_rows = [
        [
            int(layer.is_transposed),
            layer.group_count,
            *layer.input_shape,
            *layer.output_shape,
            *layer.kernel_shape,
            *layer.strides,
            *layer.dilations,
            *layer.pad_begin,
        ]
        for layer in layers
    ]
    layer_text = "\n".join(" ".join(map(str, row)) for row in layer_rows)

    def measure_median_ms(call_count: int) -> float:
        times_text = run_command(
            [bin_directory / "octavo-onednn-layers"],
            f"{call_count}\n{layer_text}",
            make_peer_environment(thread_count, isa),
        )
        return statistics.median(map(float, times_text.split()))

    return measure_median_ms
