"""Inspects and calls PyTorch operators, and traverses their arguments."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx.node import map_aggregate
from torch.fx.operator_schemas import get_signature_for_torch_op


def map_leaves(function: Callable[[Any], Any], item: Any) -> Any:
    return map_aggregate(item, function)


def list_leaves(item: Any) -> list[Any]:
    leaves: list[Any] = []
    map_leaves(leaves.append, item)
    return leaves


def map_tensors(function: Callable[[torch.Tensor], Any], item: Any) -> Any:
    return map_leaves(lambda leaf: function(leaf) if isinstance(leaf, torch.Tensor) else leaf, item)


def is_symbolic(item: Any) -> bool:
    return any(isinstance(leaf, torch.SymInt | torch.SymFloat | torch.SymBool) for leaf in list_leaves(item))


def is_traced(item: Any) -> bool:
    return any(hasattr(leaf, "fake_mode") or is_symbolic(leaf) for leaf in list_leaves(item))


def expand_pair(item: Any) -> list[Any]:
    """Expands PyTorch's short forms of a (height, width) argument."""
    items = list(item) if isinstance(item, list | tuple) else [item]
    return items * 2 if len(items) == 1 else items


def get_operator_name(function: Any) -> str:
    """The name of a function, method, property or operator, with its namespace unless that is aten or prim."""
    name: str = getattr(function, "__name__", "")
    if name in ("__get__", "__set__"):
        return getattr(function.__self__, "__name__", "")
    if str(function).startswith("<"):
        return name
    namespace, _, name = str(function).partition(".")
    name = name.partition(".")[0]
    return name if namespace in ("aten", "prim") else f"{namespace}::{name}"


def is_in_place(name: str) -> bool:
    if name.endswith("__"):
        return name == "__setitem__" or name.startswith("__i") and name not in ("__int__", "__index__", "__invert__")
    return name.endswith("_")


@functools.cache
def get_parameters(operator: Any) -> list[Any]:
    signatures_and_schemas: Any = get_signature_for_torch_op(operator, return_schemas=True)
    return list(signatures_and_schemas[1][0].arguments)


def call_operator(operator: Any, arguments: Sequence[Any]) -> Any:
    """Calls an operator with all its arguments in schema order."""
    pairs = list(zip(get_parameters(operator), arguments, strict=True))
    keywords = {parameter.name: argument for parameter, argument in pairs if parameter.kwarg_only}
    return operator(*arguments[: len(pairs) - len(keywords)], **keywords)
