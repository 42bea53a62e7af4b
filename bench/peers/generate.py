"""Generates the benchmark's networks with random weights, in every form that a runtime may use."""

import argparse
import json
import logging
import sys
import warnings
from pathlib import Path
from typing import Any

import onnx
from networks import DEFAULT_GROUPS, GROUPS, SIZES, compute_digest, expand_groups
from samples import make_test_image

CALIBRATION_SIZE = (96, 96)
LAYER_OP_TYPES = ["Conv", "MatMul", "Gemm"]
# The QuantFormat and the activation QuantType of ONNX Runtime's quantizer.
QUANTIZED_FORMS = {"qdq": ("QDQ", "QUInt8"), "qdq_s8": ("QDQ", "QInt8"), "qoperator": ("QOperator", "QUInt8")}


class CalibrationReader:
    def __init__(self, shape: list[int]) -> None:
        self.remaining_images = [make_test_image(shape, seed) for seed in (2, 3)]

    def get_next(self) -> dict[str, Any] | None:
        return {"image": self.remaining_images.pop()} if self.remaining_images else None


def write_quantized_forms(stem: Path, shape: list[int], source_form: str = "float", **options: Any) -> None:
    from onnxruntime import quantization

    for form, (quant_format, activation_type) in QUANTIZED_FORMS.items():
        quantization.quantize_static(
            f"{stem}.{source_form}.onnx",
            f"{stem}.{form}.onnx",
            CalibrationReader(shape),
            quant_format=quantization.QuantFormat[quant_format],
            activation_type=quantization.QuantType[activation_type],
            per_channel=True,
            **options,
        )


def write_quantized_attention_forms(stem: Path, shape: list[int]) -> None:
    """Quantizes only layers with weights. Quantizers around the other operators would keep peers from fusing them."""
    import onnxruntime

    # The quantizer's time is quadratic in the node count, and most of the exported nodes compute constants.
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = f"{stem}.folded.onnx"
    onnxruntime.InferenceSession(f"{stem}.float.onnx", options, providers=["CPUExecutionProvider"])
    graph = onnx.load(options.optimized_model_filepath).graph
    constant_names = {tensor.name for tensor in graph.initializer}
    layer_names = [
        node.name for node in graph.node if node.op_type in LAYER_OP_TYPES and node.input[1] in constant_names
    ]
    write_quantized_forms(stem, shape, "folded", op_types_to_quantize=LAYER_OP_TYPES, nodes_to_quantize=layer_names)


def write_from_onnx(stem: Path) -> None:
    from architectures import unusual

    builder = unusual.GraphBuilder()
    unusual.NETWORKS[stem.name](builder)
    onnx.save(builder.build_model(), f"{stem}.float.onnx")
    # A float32 Conv keeps its Relu, so both are excluded from quantization.
    layer_names = [node.name for node in builder.nodes if node.op_type in ("Conv", "Relu")]
    excluded_nodes = [name for i, name in enumerate(layer_names) if stem.name in GROUPS["mixed"] and i % 4 >= 2]
    write_quantized_forms(stem, [1, 3, *CALIBRATION_SIZE], nodes_to_exclude=excluded_nodes)


def write_from_torch(stem: Path) -> None:
    from architectures import attention, classic, export, modern

    name = stem.name
    has_fixed_size = name in modern.FIXED_SIZE or name in attention.NETWORKS
    width, height = SIZES[name] if has_fixed_size else CALIBRATION_SIZE
    shape = [1, 1 if name in classic.GRAYSCALE_NETWORKS else 3, height, width]
    x = make_test_image(shape, seed=2)
    model = export.create_initialized_model((classic.NETWORKS | modern.NETWORKS | attention.NETWORKS)[name], x)
    export.write_onnx(model, x, f"{stem}.float.onnx", has_dynamic_size=not has_fixed_size)
    export.write_traced(model, x, f"{stem}.float_traced.pt")
    if name in classic.NETWORKS:
        export.write_traced(
            export.quantize_model(model, CalibrationReader(shape).remaining_images), x, f"{stem}.traced.pt"
        )
    if name in attention.NETWORKS:
        write_quantized_attention_forms(stem, shape)
    else:
        write_quantized_forms(stem, shape)


def generate_networks(directory: Path, network_names: list[str]) -> None:
    """Skips networks whose stamp file matches the current size and generator sources."""
    script_directory = Path(__file__).parent
    source_paths = [
        script_directory / "generate.py",
        script_directory / "samples.py",
        *sorted((script_directory / "architectures").glob("*.py")),
    ]
    directory.mkdir(parents=True, exist_ok=True)
    for name in network_names:
        stamp_path, fingerprint = (
            directory / f"{name}.stamp",
            f"{SIZES[name]} {[compute_digest(source_path) for source_path in source_paths]}",
        )
        if stamp_path.exists() and stamp_path.read_text() == fingerprint:
            continue
        print(f"generating {name}", file=sys.stderr, flush=True)
        stamp_path.unlink(missing_ok=True)
        write_network = write_from_onnx if name in GROUPS["unusual"] | GROUPS["mixed"] else write_from_torch
        write_network(directory / name)
        stamp_path.write_text(fingerprint)
    generated_sizes = {name: size for name, size in SIZES.items() if (directory / f"{name}.stamp").exists()}
    (directory / "sizes.json").write_text(json.dumps(generated_sizes))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--networks", nargs="+", metavar="NAME", choices=[*GROUPS, *SIZES], default=DEFAULT_GROUPS)
    args = parser.parse_args()
    # The exporters and quantizers repeat the same warnings for every network.
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    generate_networks(args.output, expand_groups(args.networks))


if __name__ == "__main__":
    main()
