"""Interprets TorchScript in Python, so that torch.export can trace it like any other module."""

import functools
import math
import operator
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx.traceback import annotate

from ..errors import Error
from .exported import LAYER_KEY
from .operators import call_operator, is_symbolic, list_leaves, map_leaves

OBSERVER_SWITCHES = ("observer_enabled", "static_enabled")

_TYPES: dict[str, Any] = {"TensorType": torch.Tensor, "ListType": list, "TupleType": tuple, "DictType": dict}
_TYPES |= {"IntType": int | torch.SymInt, "FloatType": float | torch.SymFloat, "BoolType": bool, "StringType": str}

# Containers are Python's own, because scripts change them in place.
_CONTAINER_OPERATORS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("__getitem__", "TupleIndex"), operator.getitem),
    **{name: getattr(list, name) for name in ("extend", "insert", "pop", "reverse")},
    **{"len": len, "list": list, "copy": list, "add": operator.add, "add_": operator.iadd},
    **{"eq": operator.eq, "ne": operator.ne},
    "append": lambda items, item: items.append(item) or items,
    "_set_item": lambda items, key, item: items.__setitem__(key, item) or items,
    "slice": lambda items, start, end, step: items[start:end:step],
}
_PYTHON_OPERATORS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("Uninitialized", "Print", "warn"), lambda *_: None),
    **{"__is__": operator.is_, "__isnot__": operator.is_not, "unchecked_cast": lambda item: item},
    "ListConstruct": lambda *items: list(items),
    "TupleConstruct": lambda *items: items,
    "DictConstruct": lambda *items: dict(zip(items[::2], items[1::2], strict=True)),
    "format": lambda text, *items: text.format(*map(str, items)),
}
# TorchScript's own versions of these would specialize a symbolic size.
_TENSOR_OPERATORS: dict[str, Callable[..., Any]] = {
    "size": lambda x, *axis: x.size(*axis) if axis else list(x.size()),
    "len": lambda x: x.size(0),
    "numel": lambda x: x.numel(),
    "data": lambda x: x.detach(),
    "_convolution": lambda *arguments: torch.convolution(*arguments[:9]),
    "_convolution_mode": torch.conv2d,
    "__interpolate": torch.nn.functional.interpolate,
}
_ROUNDING: dict[str | None, Callable[[Any], Any]] = {None: lambda x: x, "floor": math.floor, "trunc": math.trunc}
_NUMBER_OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("mul", "neg", "pow", "abs", "eq", "ne", "lt", "le", "gt", "ge")},
    **{"floordiv": operator.floordiv, "floor_divide": operator.floordiv, "remainder": operator.mod},
    **{"floor": math.floor, "ceil": math.ceil, "min": torch.sym_min, "max": torch.sym_max, "Bool": bool},
    **{"__and__": operator.and_, "__or__": operator.or_, "__not__": torch.sym_not},
    **dict.fromkeys(("NumToTensor", "Int", "Float", "ScalarImplicit", "to", "detach", "clone"), lambda x, *_: x),
    "add": lambda a, b, alpha=1: a + b * alpha,
    "sub": lambda a, b, alpha=1: a - b * alpha,
    "rsub": lambda a, b, alpha=1: b - a * alpha,
    "div": lambda a, b, rounding=None: _ROUNDING[rounding](a / b),
}


@dataclass(frozen=True)
class _ScalarTensor:
    """A symbolic size that a traced graph has wrapped in a tensor. In a real tensor it would count as data."""

    number: Any
    dtype: torch.dtype

    def to_tensor(self) -> torch.Tensor:
        return torch.scalar_tensor(self.number, dtype=self.dtype)


def _cast_number(number: Any, dtype: torch.dtype) -> Any:
    if dtype == torch.bool:
        return number
    if not dtype.is_floating_point:
        return torch.sym_int(number + 0)
    if dtype == torch.float64 or not isinstance(number, float | torch.SymFloat):
        return torch.sym_float(number)
    # Veltkamp's splitting rounds to float32's 24 bits. Dividing by 1 keeps SymPy from canceling the terms.
    scaled_number = number * (2.0**29 + 1) / 1.0
    return scaled_number - (scaled_number - number) / 1.0


def _compute_symbolic(name: str, overload: Any, inputs: Sequence[Any]) -> Any:
    """Arithmetic on sizes. The operator itself runs on placeholders, which gives the type of its result."""
    ones = [
        torch.ones((), dtype=x.dtype) if isinstance(x, _ScalarTensor) else 1 if is_symbolic(x) else x for x in inputs
    ]
    sample = overload(*ones)
    dtype = torch.as_tensor(sample, dtype=torch.float64 if isinstance(sample, float) else None).dtype
    numbers = [x.number if isinstance(x, _ScalarTensor) else x.item() if torch.is_tensor(x) else x for x in inputs]
    numbers = [_cast_number(x, dtype) if isinstance(x, float) and dtype == torch.float32 else x for x in numbers]
    number = _cast_number(_NUMBER_OPERATORS[name](*numbers), dtype)
    return _ScalarTensor(number, dtype) if torch.is_tensor(sample) else number


@functools.cache
def _find_overload(schema: str) -> Any:
    namespace, name, overload = re.findall(r"(\w+)::(\w+)\.?(\w*)", schema)[0]
    operator_overload = getattr(getattr(getattr(torch.ops, namespace), name), overload or "default")
    return (lambda *arguments: call_operator(operator_overload, arguments)) if "*" in schema else operator_overload


def _list_read_variables(node: Any) -> list[int]:
    variable_ids = [value.unique() for value in node.inputs()]
    for block in node.blocks():
        variable_ids += [
            variable_id
            for inner_node in (*block.nodes(), block.returnNode())
            for variable_id in _list_read_variables(inner_node)
        ]
    return variable_ids


class _Interpreter:
    def __init__(self) -> None:
        self._variables: dict[int, Any] = {}
        self._paths: dict[int, str] = {}  # of the variables that hold modules and their attributes
        self._attributes: dict[str, Any] = {}  # copies, by path, so that the script itself is never changed
        self._layer_statistics: set[int] = set()  # variables that hold the running mean of a batch norm layer

    def run_graph(self, graph: Any, arguments: Sequence[Any]) -> Any:
        nodes = list(graph.nodes())
        last_read_indices = {
            variable_id: i
            for i, node in enumerate([*nodes, graph.return_node()])
            for variable_id in _list_read_variables(node)
        }
        self._assign_variables(graph.inputs(), arguments)
        for index, node in enumerate(nodes):
            self._run_node(node)
            for variable_id in _list_read_variables(node):  # a sample can be a large image
                if last_read_indices[variable_id] == index:
                    self._variables.pop(variable_id, None)
        return self._read_variables(graph.outputs())[0]

    def _read_variables(self, variables: Any) -> list[Any]:
        return [self._variables[variable.unique()] for variable in variables]

    def _assign_variables(self, variables: Any, items: Sequence[Any]) -> None:
        self._variables.update(zip((variable.unique() for variable in variables), items, strict=True))

    def _run_block(self, block: Any, arguments: Sequence[Any] = ()) -> list[Any]:
        self._assign_variables(block.inputs(), arguments)
        for node in block.nodes():
            self._run_node(node)
        return self._read_variables(block.outputs())

    def _run_node(self, node: Any) -> None:
        name, inputs = node.kind().removeprefix("aten::").removeprefix("prim::"), self._read_variables(node.inputs())
        if name == "If":
            outputs = self._run_block(list(node.blocks())[0 if inputs[0] else 1])
        elif name == "Loop":
            max_iteration_count, should_continue, *outputs = inputs
            for index in range(max_iteration_count):
                if not should_continue:
                    break
                should_continue, *outputs = self._run_block(next(node.blocks()), [index, *outputs])
        elif name in ("TupleUnpack", "ListUnpack"):
            outputs = inputs[0]
        else:
            result, output_count = self._compute_node(node, name, inputs), node.outputsSize()
            outputs = result if output_count > 1 else [result][:output_count]
        self._assign_variables(node.outputs(), outputs)

    def _get_attribute(self, node: Any, owner: Any) -> Any:
        name = node.s("name")
        path = ".".join(filter(None, [self._paths.get(node.input().unique()), name]))
        self._paths[node.output().unique()] = path
        if name == "running_mean" and hasattr(owner, "num_batches_tracked"):
            self._layer_statistics.add(node.output().unique())
        if path not in self._attributes:
            item = False if name == "training" else getattr(owner, name)
            if isinstance(item, torch.Tensor):
                item = torch.zeros_like(item) if name in OBSERVER_SWITCHES else item.detach().clone()
                item = item.cpu().float() if item.is_floating_point() else item.cpu()
            self._attributes[path] = item
        return self._attributes[path]

    def _compute_node(self, node: Any, name: str, inputs: list[Any]) -> Any:
        if name == "Constant":
            item = node.output().toIValue()
            return item.cpu() if isinstance(item, torch.Tensor) else item
        if name == "GetAttr":
            return self._get_attribute(node, inputs[0])
        if name == "RaiseException":
            raise RuntimeError(inputs[0])
        if name == "isinstance":
            return any(
                isinstance(inputs[0], _TYPES.get(script_type.kind(), type(None))) for script_type in node.tys("types")
            )
        if name == "TupleSlice":
            return inputs[0][node.i("beg") : node.i("end")]
        if name in _PYTHON_OPERATORS:
            return _PYTHON_OPERATORS[name](*inputs)
        if name in _CONTAINER_OPERATORS and isinstance(inputs[0], list | tuple | dict):
            return _CONTAINER_OPERATORS[name](*inputs)
        if node.schema() == "(no schema)":
            construct = f"the Python function {node.pyname()}" if name == "PythonOp" else f"TorchScript's {node.kind()}"
            raise Error(
                f"{construct} cannot be translated. Export the model to ONNX with its own toolkit and convert that."
            )
        return self._call_operator(node, name, inputs)

    def _call_operator(self, node: Any, name: str, inputs: list[Any]) -> Any:
        overload = _find_overload(node.schema())
        tensors = [x for x in list_leaves(inputs) if isinstance(x, torch.Tensor)]
        if name in _NUMBER_OPERATORS and not any(x.dim() or hasattr(x, "fake_mode") for x in tensors):
            if any(is_symbolic(x) or isinstance(x, _ScalarTensor) for x in inputs):
                return _compute_symbolic(name, overload, inputs)
            if name == "remainder" and inputs[1] == 0:  # on which TorchScript's operator ends the process
                raise ZeroDivisionError("integer modulo by zero")
        inputs = list(map_leaves(lambda x: x.to_tensor() if isinstance(x, _ScalarTensor) else x, inputs))
        if name == "batch_norm" and node.inputsAt(3).unique() in self._layer_statistics:
            inputs[5] = False  # tracing has recorded the layer's mode
        with annotate({LAYER_KEY: self._get_layer_name(node)}):
            return (_TENSOR_OPERATORS.get(name, overload) if tensors else overload)(*inputs)

    def _get_layer_name(self, node: Any) -> str:
        for variable in node.inputs():
            if "." in self._paths.get(variable.unique(), ""):
                return self._paths[variable.unique()].rpartition(".")[0]
        return re.sub(r"\([^)]*\)", "", node.getModuleHierarchy())


class ScriptRunner(torch.nn.Module):
    def __init__(self, script: Any) -> None:
        super().__init__()
        self.get_script: Callable[[], Any] = lambda: script  # a submodule would be replaced again
        self._graph = script.inlined_graph
        self.arguments = script.forward.schema.arguments[1:]

    def forward(self, *inputs: Any) -> Any:
        defaults = [argument.default_value for argument in self.arguments[len(inputs) :]]
        return _Interpreter().run_graph(self._graph, [self.get_script(), *inputs, *defaults])
