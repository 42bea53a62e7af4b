"""Builds an ONNX graph from constants and from values that depend on the network's input."""

import collections
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import onnx
import torch
from onnx import helper, numpy_helper

from .operators import list_leaves, map_leaves

OPSET = 24
IR_VERSION = 10
OCTAVO_DOMAIN = "octavo"  # for operators that ONNX cannot express


class UnsupportedOperator(Exception):
    """One operator has no translation. The translator continues, so as to list them all."""


@dataclass(eq=False)
class Value:
    """A tensor or a size that depends on the network's input. Everything else is a constant."""

    name: str  # in the ONNX graph; empty if the operator was rejected
    sample: Any  # what PyTorch computes for the example input
    is_size: bool = False  # depends on sizes alone
    static_axes: frozenset[int] = frozenset()  # those known to have the same length for every input


def list_values(item: Any) -> list[Value]:
    return [leaf for leaf in list_leaves(item) if isinstance(leaf, Value)]


def get_sample(item: Any) -> Any:
    return map_leaves(lambda leaf: leaf.sample if isinstance(leaf, Value) else leaf, item)


def get_rank(item: Any) -> int:
    return len(getattr(get_sample(item), "shape", ()))


def get_dtype(item: Any) -> Any:
    """The type that a value or a constant has in the ONNX graph."""
    sample = get_sample(item)
    return getattr(sample, "dtype", {bool: torch.bool, int: torch.int64}.get(type(sample), torch.float64))


def get_onnx_type(dtype: torch.dtype) -> int:
    if dtype == torch.bfloat16:
        raise UnsupportedOperator("in bfloat16")
    return int(helper.np_dtype_to_tensor_dtype(torch.empty(0, dtype=dtype).numpy().dtype))


class OnnxGraph:
    def __init__(self) -> None:
        self.layer = ""  # the PyTorch module that new nodes are named after
        self.operation = ""  # the PyTorch operator that they translate, which the converter's messages quote
        self.quantized_weights: dict[torch.Tensor, str] = {}  # the name of each one's DequantizeLinear
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._name_counts: collections.Counter[str] = collections.Counter()

    def make_name(self, op_type: str) -> str:
        stem = f"{self.layer}/{op_type}" if self.layer else op_type
        self._name_counts[stem] += 1
        return stem if self._name_counts[stem] == 1 else f"{stem}#{self._name_counts[stem]}"

    def cast(self, item: Any, dtype: torch.dtype = torch.float32) -> str:
        """The ONNX name of a value or a constant, as `dtype`."""
        if isinstance(item, Value):
            return item.name if get_dtype(item) == dtype else self.add_node("Cast", item, to=get_onnx_type(dtype))
        array = torch.as_tensor(item, dtype=dtype).detach().numpy()
        self._constants.append(numpy_helper.from_array(array, self.make_name("constant")))
        return self._constants[-1].name

    def add_node(self, op_type: str, *inputs: Any, name: str = "", domain: str | None = None, **attributes: Any) -> str:
        """Adds a node with one output, which shares its name.

        An input is an ONNX name, a value, a tensor, a number (float32), a list of sizes (int64) or None (omitted).
        """
        input_names, name = list(map(self._add_input, inputs)), name or self.make_name(op_type)
        origin = f"octavo.operator={self.operation}" if self.operation else None
        self._nodes.append(helper.make_node(op_type, input_names, [name], name, origin, domain, **attributes))
        return name

    def add_size_node(self, op_type: str, *inputs: Any, **attributes: Any) -> str:
        """Verification finds tensors by name, so their numbering must not depend on which sizes are symbolic."""
        return self.add_node(op_type, *inputs, name=self.make_name("size"), **attributes)

    def _add_input(self, item: Any) -> str:
        if item is None or isinstance(item, str):
            return item or ""
        if isinstance(item, Value | torch.Tensor):
            return self.quantized_weights.get(item) or self.cast(item, get_dtype(item))  # type: ignore[arg-type]
        if not isinstance(item, list | tuple):
            return self.cast(item)
        if not list_values(item):
            return self.cast([int(size) for size in item], torch.int64)
        vectors = [self.add_size_node("Unsqueeze", self.cast(size, torch.int64), [0]) for size in item]
        return self.add_size_node("Concat", *vectors, axis=0)

    def make_model(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> onnx.ModelProto:
        """The converter removes the nodes that no output depends on."""
        graph = helper.make_graph(self._nodes, "pytorch", inputs, outputs, self._constants)
        opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid(OCTAVO_DOMAIN, 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="octavo")
