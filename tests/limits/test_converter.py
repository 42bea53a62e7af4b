"""ONNX and TFLite files that exceed the limits of docs/converter.md and docs/limits.md."""

import json
import os
import subprocess
from pathlib import Path

from memory_limit import MemoryLimitedTest, write_sparse_file
from onnx_wire import (
    INT8,
    encode_external_tensor,
    encode_field,
    encode_floats,
    encode_function,
    encode_integers,
    encode_model,
    encode_node,
    encode_tensor,
)

TFLITE_SCHEMA = Path(__file__).resolve().parents[2] / "converter" / "tflite" / "schema.fbs"
UNIT_WEIGHT = encode_floats("one", [1, 1, 1, 1], [1])
QUANTIZED_CONSTANTS = [encode_floats("scale", [], [0.1]), encode_tensor("weights", [1, 1, 1, 1], INT8, b"\7")]


def make_chain(count, make_nodes):
    """Chains make_nodes(input_name, output_name) `count` times, from x to y."""
    names = ["x", *map(str, range(count - 1)), "y"]
    return [chain_node for pair in zip(names, names[1:], strict=False) for chain_node in make_nodes(*pair)]


def make_conv(input_name, output_name, **attributes):
    return [encode_node("Conv", [input_name, "one"], output_name, **attributes)]


def make_quantized_conv(input_name, output_name):
    return [
        encode_node("QuantizeLinear", [input_name, "scale"], f"{output_name}q"),
        encode_node("DequantizeLinear", [f"{output_name}q", "scale"], f"{output_name}d"),
        encode_node("DequantizeLinear", ["weights", "scale"], f"{output_name}w"),
        encode_node("Conv", [f"{output_name}d", f"{output_name}w"], output_name),
    ]


def make_folding_model(nodes, constants):
    """A model that requires folding the constant `huge`."""
    return encode_model(
        [*nodes, encode_node("ReduceMax", ["huge"], "max"), encode_node("Add", ["x", "max"])], constants
    )


def make_nested_function_model(depth, call_count):
    functions = [encode_function("f0", [encode_node("Relu", ["x"])])]
    for level in range(1, depth + 1):
        body = make_chain(
            call_count,
            lambda input_name, output_name, level=level: [
                encode_node(f"f{level - 1}", [input_name], output_name, "local")
            ],
        )
        functions.append(encode_function(f"f{level}", body))
    return encode_model([encode_node(f"f{depth}", ["x"], domain="local")], functions=functions)


class ConverterLimitsTest(MemoryLimitedTest):
    def assert_file_rejected(self, case, error_pattern, path, *options):
        self.assert_rejected(
            case, error_pattern, "octavo-convert", path, "-o", "out.octavo", "--allow-unquantized", *options
        )

    def assert_onnx_rejected(self, case, error_pattern, content):
        Path("model.onnx").write_bytes(content)
        self.assert_file_rejected(f"ONNX {case}", error_pattern, "model.onnx")

    def assert_tflite_rejected(self, case, error_pattern, tensors, operators, buffers=()):
        graph = {"tensors": tensors, "inputs": [0], "outputs": [len(tensors) - 1], "operators": operators}
        add = {"code": 0}
        content = {"version": 3, "codes": [add], "subgraphs": [graph], "buffers": [{}, *buffers]}
        Path("model.json").write_text(json.dumps(content))
        subprocess.run(
            [os.environ.get("FLATC", "flatc"), "--no-warnings", "-b", TFLITE_SCHEMA, "model.json"], check=True
        )
        self.assert_file_rejected(f"TFLite {case}", error_pattern, "model.bin")

    def test_files(self):
        relu = encode_model([encode_node("Relu", ["x"])])
        self.assert_file_rejected("file", "limit of 1073741824", write_sparse_file("huge.onnx", relu, 2**30 + 1))
        Path("model.onnx").write_bytes(relu)
        encodings = write_sparse_file("huge.encodings", b"{", 2**28 + 1)
        self.assert_file_rejected("encodings", "limit of 268435456", "model.onnx", "--encodings", encodings)

    def test_onnx_nodes(self):
        conv_nodes = make_chain(
            200_001, lambda *names: make_conv(*names, pads=[0] * 4, strides=[1, 1], dilations=[1, 1], group=1)
        )
        self.assert_onnx_rejected("nodes", "200000", encode_model(conv_nodes, [UNIT_WEIGHT]))
        self.assert_onnx_rejected("20 million empty nodes", "200000", encode_model(encode_field(1, b"") * 20_000_000))
        self.assert_onnx_rejected(
            "nodes of a function", "200000", encode_model([], functions=[encode_field(7, b"") * 20_000_000])
        )
        self.assert_onnx_rejected("nodes after inlining", "200000", make_nested_function_model(30, 2))
        self.assert_onnx_rejected("nesting of functions", "limit of 32", make_nested_function_model(32, 1))
        self.assert_onnx_rejected("layers", "16384", encode_model(make_chain(16_385, make_conv), [UNIT_WEIGHT]))
        self.assert_onnx_rejected(
            "quantized layers", "16384", encode_model(make_chain(16_385, make_quantized_conv), QUANTIZED_CONSTANTS)
        )
        self.assert_onnx_rejected(
            "maximum layers", "16384", encode_model(make_chain(200_000, make_conv), [UNIT_WEIGHT])
        )
        self.assert_onnx_rejected(
            "maximum quantized layers",
            "16384",
            encode_model(make_chain(49_000, make_quantized_conv), QUANTIZED_CONSTANTS),
        )
        padding = make_chain(
            200_000, lambda input_name, output_name: [encode_node("Pad", [input_name, "pads"], output_name)]
        )
        self.assert_onnx_rejected(
            "layers that only move data", "16384", encode_model(padding, [encode_integers("pads", [0] * 7 + [1])])
        )

    def test_onnx_constants(self):
        write_sparse_file("weights", b"", 2**28 + 1)
        relu = [encode_node("Relu", ["x"])]
        self.assert_onnx_rejected(
            "one constant", "268435456", encode_model(relu, [encode_external_tensor("w", [2**28 + 1], "weights")])
        )
        external_tensors = [encode_external_tensor(str(i), [2**20], "weights") for i in range(257)]
        self.assert_onnx_rejected("many constants", "268435456", encode_model(relu, external_tensors))
        self.assert_onnx_rejected("dimensions", "more than 8", encode_model(relu, [encode_floats("w", [1] * 9, [0])]))

    def test_onnx_folding(self):
        source_constant = encode_floats("two", [2], [1, 2])
        expand = encode_node("Expand", ["two", "shape"], "huge")
        self.assert_onnx_rejected(
            "one folded constant",
            "limit",
            make_folding_model([expand], [source_constant, encode_integers("shape", [2**40, 2])]),
        )
        shape = encode_integers("shape", [2**19, 2])
        live_nodes = [encode_node("Expand", ["two", "shape"], f"part{i}") for i in range(100)]
        live_nodes.append(encode_node("Concat", [f"part{i}" for i in range(100)], "huge", axis=0))
        self.assert_onnx_rejected("live constants", "limit", make_folding_model(live_nodes, [source_constant, shape]))
        folded_nodes = [encode_node("Expand", ["two", "shape"], "0")]
        folded_nodes += [encode_node("Neg", [str(i)], str(i + 1) if i < 9999 else "huge") for i in range(10_000)]
        self.assert_onnx_rejected(
            "constants computed", "limit", make_folding_model(folded_nodes, [source_constant, shape])
        )

    def test_onnx_shapes(self):
        relu = [encode_node("Relu", ["x"])]
        names = [f"n{i}" for i in range(257)]
        self.assert_onnx_rejected("inputs", "256", encode_model([encode_node("Concat", names, axis=1)], inputs=names))
        self.assert_onnx_rejected(
            "outputs", "256", encode_model([encode_node("Relu", ["x"], name) for name in names], outputs=names)
        )
        self.assert_onnx_rejected(
            "channels", "65536", encode_model(make_conv("x", "y"), [UNIT_WEIGHT], shape=[1, 65537, 8, 8])
        )
        self.assert_onnx_rejected("width", "8388608", encode_model(relu, shape=[1, 1, 8, 2**23 + 1]))
        self.assert_onnx_rejected(
            "inputs of a node", "1024", encode_model([encode_node("Concat", ["x"] * 1025, axis=1)])
        )
        self.assert_onnx_rejected(
            "kernel", "1024", encode_model(make_conv("x", "y"), [encode_floats("one", [1, 1, 1, 1025], [1] * 1025)])
        )
        self.assert_onnx_rejected("stride", "1024", encode_model(make_conv("x", "y", strides=[1, 1025]), [UNIT_WEIGHT]))
        self.assert_onnx_rejected(
            "dilation", "1024", encode_model(make_conv("x", "y", dilations=[1, 1025]), [UNIT_WEIGHT])
        )
        self.assert_onnx_rejected(
            "padding", "16384", encode_model(make_conv("x", "y", pads=[0, 0, 0, 16385]), [UNIT_WEIGHT])
        )
        self.assert_onnx_rejected("shuffle", "256", encode_model([encode_node("DepthToSpace", ["x"], blocksize=257)]))
        transposed_conv = encode_node("ConvTranspose", ["x", "one"], strides=[1024, 1024])
        self.assert_onnx_rejected(
            "phases of a transposed convolution", "65536", encode_model([transposed_conv], [UNIT_WEIGHT])
        )

    def test_tflite(self):
        feature_map = {"shape": [1, 8, 8, 1]}
        self_add = {"inputs": [0, 0], "outputs": [1]}
        self.assert_tflite_rejected("operators", "200000", [feature_map, feature_map], [self_add] * 200_001)
        self.assert_tflite_rejected("dimensions", "more than 8", [{"shape": [1] * 9}, feature_map], [self_add])
        self.assert_tflite_rejected("axis", "16777216", [{"shape": [1, 8, 2**24 + 1, 1]}, feature_map], [self_add])
        self.assert_tflite_rejected(
            "operands", "4096", [feature_map, feature_map], [{"inputs": [0] * 4097, "outputs": [1]}]
        )
        # The tensors share one buffer, so the file is small.
        count = 2**10 + 1
        tensors = [feature_map, *[{"shape": [2**18], "type": "Int8", "buffer": 1}] * count, *[feature_map] * count]
        add_operators = [{"inputs": [count + i if i else 0, 1 + i], "outputs": [count + 1 + i]} for i in range(count)]
        self.assert_tflite_rejected("constants", "268435456", tensors, add_operators, [{"data": [1] * 2**18}])
