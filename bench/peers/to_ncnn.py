"""Converts a float32 ONNX model for ncnn with pnnx, and quantizes the result as ncnn2table and ncnn2int8 would.

Those two tools are not in ncnn's Python package. Like them, this gives every convolution symmetric int8 weights with a
scale per output channel or group, and a symmetric input scale. A convolution whose consumers are all int8 convolutions
requantizes its output to int8. All other layers stay in float32; ncnn has no int8 transposed convolution.
"""

import math
import re
import subprocess
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from importlib.metadata import distribution, version
from pathlib import Path
from typing import Any

import ncnn
import numpy as np
from networks import compute_digest
from samples import make_test_image

INPUT_BLOB, OUTPUT_BLOB = "in0", "out0"
CONVOLUTION_TYPES = ["Convolution", "ConvolutionDepthWise"]
# The keys of a convolution's parameters in a .param file.
OUTPUT_COUNT_KEY, HAS_BIAS_KEY, WEIGHT_COUNT_KEY, GROUP_COUNT_KEY, SCALE_TERM_KEY = 0, 5, 6, 7, 8
INT8_TAG = (0x000D4B38).to_bytes(4, "little")
INT8_OUTPUT_FLAG = 100  # added to the scale term


@dataclass
class Layer:
    layer_type: str
    name: str
    inputs: list[str]
    outputs: list[str]
    parameters: dict[int, str]
    data: bytes = b""

    @classmethod
    def parse_line(cls, line: str) -> "Layer":
        layer_type, name, input_count, output_count, *tokens = line.split()
        inputs_end, outputs_end = int(input_count), int(input_count) + int(output_count)
        parameters = {int(key): value for key, value in (item.split("=") for item in tokens[outputs_end:])}
        return cls(layer_type, name, tokens[:inputs_end], tokens[inputs_end:outputs_end], parameters)

    def format_line(self) -> str:
        parameters = [f"{key}={value}" for key, value in self.parameters.items()]
        counts = [str(len(self.inputs)), str(len(self.outputs))]
        return " ".join([self.layer_type, self.name, *counts, *self.inputs, *self.outputs, *parameters])

    def get_int_parameter(self, key: int, default: int = 0) -> int:
        return int(self.parameters.get(key, default))

    def count_weight_words(self) -> int:
        """Counts the 4-byte words that the layer reads from the .bin. A tag word precedes a weight matrix."""
        get_int = self.get_int_parameter
        if self.layer_type in (*CONVOLUTION_TYPES, "Deconvolution", "DeconvolutionDepthWise"):
            return 1 + get_int(WEIGHT_COUNT_KEY) + get_int(HAS_BIAS_KEY) * get_int(OUTPUT_COUNT_KEY)
        if self.layer_type == "InnerProduct":
            return 1 + get_int(2) + get_int(1) * get_int(0)
        if self.layer_type == "MemoryData":
            return math.prod(get_int(key) or 1 for key in (0, 1, 11, 2))
        if self.layer_type == "GroupNorm":
            return 2 * get_int(1) * get_int(3, 1)
        if self.layer_type in ("InstanceNorm", "LayerNorm"):
            return 2 * get_int(0) * get_int(2, 1)
        if self.layer_type == "BatchNorm":
            return 4 * get_int(0)
        return get_int(0) if self.layer_type == "PReLU" else 0


def get_model_paths(stem: Path) -> tuple[Path, Path]:
    return Path(f"{stem}.param"), Path(f"{stem}.bin")


def read_layers(stem: Path) -> list[Layer]:
    param_path, bin_path = get_model_paths(stem)
    layers = [Layer.parse_line(line) for line in param_path.read_text().splitlines()[2:]]
    data, offset = bin_path.read_bytes(), 0
    for layer in layers:
        layer.data = data[offset : offset + 4 * layer.count_weight_words()]
        offset += 4 * layer.count_weight_words()
    if offset != len(data):
        raise NotImplementedError(
            f"{bin_path.name} has {len(data)} bytes, expected {offset}: unsupported layer weights"
        )
    return layers


def write_layers(layers: list[Layer], stem: Path) -> None:
    """Writes the .param last, so that its existence implies a complete .bin."""
    param_path, bin_path = get_model_paths(stem)
    bin_path.write_bytes(b"".join(layer.data for layer in layers))
    header = ["7767517", f"{len(layers)} {sum(len(layer.outputs) for layer in layers)}"]
    param_path.write_text("\n".join([*header, *(layer.format_line() for layer in layers)]) + "\n")


def run_pnnx(onnx_path: Path, shape: list[int]) -> list[Layer]:
    pnnx_path = str(distribution("pnnx").locate_file("pnnx/pnnx"))
    with tempfile.TemporaryDirectory() as temporary_directory:
        Path(temporary_directory, "model.onnx").symlink_to(onnx_path.resolve())
        command = [pnnx_path, "model.onnx", f"inputshape=[{','.join(map(str, shape))}]", "fp16=0"]
        completed_process = subprocess.run(command, cwd=temporary_directory, capture_output=True, text=True)
        if completed_process.returncode:
            raise RuntimeError(f"pnnx exited with {completed_process.returncode}: {completed_process.stderr}")
        layers = read_layers(Path(temporary_directory, "model.ncnn"))
    # pnnx leaves ONNX's Tile untranslated, though ncnn has the layer.
    tile_repeats = dict(re.findall(r"ignore torch\.tile (\S+) param dims=\(1,(.*)\)", completed_process.stderr))
    for layer in layers:
        if counts := tile_repeats.get(layer.name):
            layer.layer_type, layer.parameters = "Tile", {-23302: f"{counts.count(',') + 1},{counts}"}
    return layers


def load_model(net: Any, stem: Path) -> None:
    param_path, bin_path = get_model_paths(stem)
    if net.load_param(str(param_path)) or net.load_model(str(bin_path)):
        raise RuntimeError(f"ncnn cannot load {param_path}")


def extract_blob(extractor: Any, blob: str) -> Any:
    output = ncnn.Mat()
    if status := extractor.extract(blob, output):
        raise RuntimeError(f"ncnn returned status {status} for blob {blob}")
    return output


def compute_input_scales(stem: Path, layers: list[Layer], shape: list[int]) -> dict[str, float]:
    """Returns 127 / max(abs(input)) for each layer."""
    net = ncnn.Net()
    net.opt.num_threads = 1
    load_model(net, stem)
    x = make_test_image(shape, seed=2)[0]
    with net.create_extractor() as extractor:
        extractor.input(INPUT_BLOB, ncnn.Mat(x).clone())
        max_magnitudes = {layer.name: np.abs(extract_blob(extractor, layer.inputs[0])).max() for layer in layers}
    return {name: 127 / (float(value) or 1) for name, value in max_magnitudes.items()}


def quantize_layer(layer: Layer, input_scale: float, output_scale: float | None) -> None:
    is_dense = layer.layer_type == "Convolution"
    weights = np.frombuffer(layer.data, np.float32, layer.get_int_parameter(WEIGHT_COUNT_KEY), offset=4)
    bias = layer.data[4 + weights.nbytes :]
    weight_rows = weights.reshape(layer.get_int_parameter(OUTPUT_COUNT_KEY if is_dense else GROUP_COUNT_KEY), -1)
    scales = 127 / np.maximum(np.abs(weight_rows).max(1), 1e-20)
    quantized_weights = np.rint(weight_rows * scales[:, None]).astype(np.int8).tobytes()
    all_scales = np.array([*scales, input_scale, *([output_scale] if output_scale else [])], np.float32)
    layer.data = INT8_TAG + quantized_weights + bytes(-len(quantized_weights) % 4) + bias + all_scales.tobytes()
    layer.parameters[SCALE_TERM_KEY] = str((2 if is_dense else 1) + (INT8_OUTPUT_FLAG if output_scale else 0))


def quantize_model(stem: Path, shape: list[int], layer_types: list[str]) -> list[Layer]:
    layers = read_layers(stem)
    int8_layers = [layer for layer in layers if layer.layer_type in layer_types]
    scales = compute_input_scales(stem, int8_layers, shape)
    consumers: dict[str, list[Layer]] = defaultdict(list)
    for layer in reversed(layers):
        effective_consumers = (
            [consumer for blob in layer.outputs for consumer in consumers[blob]]
            if layer.layer_type == "Split"
            else [layer]
        )
        for blob in layer.inputs:
            consumers[blob] += effective_consumers
    for layer in int8_layers:
        consumer_scales = [scales.get(consumer.name) for consumer in consumers[layer.outputs[0]]]
        quantize_layer(
            layer, scales[layer.name], consumer_scales[0] if consumer_scales and all(consumer_scales) else None
        )
    return layers


def convert_model(onnx_path: Path, shape: list[int], int8_layer_types: list[str], cache_directory: Path) -> Path:
    """Returns the stem of a .param and a .bin, which are valid only for `shape`."""
    converter_version = f"{version('pnnx')}.{compute_digest(Path(__file__))}"
    float_stem = (
        cache_directory
        / f"{onnx_path.name.split('.')[0]}.{compute_digest(onnx_path)}.{shape[3]}x{shape[2]}.{converter_version}"
    )
    if not get_model_paths(float_stem)[0].exists():
        write_layers(run_pnnx(onnx_path, shape), float_stem)
    stem = float_stem.with_name(".".join([float_stem.name, *int8_layer_types]))
    if not get_model_paths(stem)[0].exists():
        write_layers(quantize_model(float_stem, shape, int8_layer_types), stem)
    return stem
