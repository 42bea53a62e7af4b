"""Keeps sizes symbolic through int(), float() and len(), which Python forces to return concrete numbers.

torch.export specializes a size at each such call, and its strict mode still does so for NumPy's floor and ceil. So
when a line that names one has added a guard, the export is repeated on copies of the model's functions, in which those
three names resolve to PyTorch's symbolic versions. The original functions and their globals are never changed.
"""

import contextlib
import linecache
import re
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .guards import Guard
from .inference import isolate_state
from .operators import is_symbolic

_LIBRARIES = ("torch", "torchao", "numpy", "einops", "octavo")


def _make_symbolic_type(builtin: type, symbolic_type: type, convert_number: Callable[[Any], Any]) -> type:
    class Metaclass(type):
        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            return convert_number(args[0]) if is_symbolic(args) else builtin(*args, **kwargs)

        def __instancecheck__(cls, item: Any) -> bool:
            return isinstance(item, builtin | symbolic_type)

    return Metaclass(builtin.__name__, (builtin,), {})


def _convert_boolean(number: Any) -> Any:
    return torch.sym_ite(number, 1, 0) if isinstance(number, torch.SymBool) else number


_BUILTINS = {
    "int": _make_symbolic_type(int, torch.SymInt, lambda number: torch.sym_int(_convert_boolean(number))),
    "float": _make_symbolic_type(float, torch.SymFloat, lambda number: torch.sym_float(_convert_boolean(number))),
    "len": lambda item: item.shape[0] if isinstance(item, torch.Tensor) else len(item),
}


class _Namespace(dict[str, Any]):
    """The globals of a copied function. The functions that it calls are copied on lookup."""

    def __init__(self, original_globals: dict[str, Any]) -> None:
        super().__init__({name: item for name, item in original_globals.items() if name.startswith("__")})
        self._original_globals = original_globals

    def __missing__(self, name: str) -> Any:
        return _copy_function(self._original_globals[name]) if name in self._original_globals else _BUILTINS[name]


def _copy_function(function: Any) -> Any:
    if not isinstance(function, types.FunctionType) or (function.__module__ or "").partition(".")[0] in _LIBRARIES:
        return function
    closure = function.__closure__
    if closure and (wrapped := getattr(function, "__wrapped__", None)):  # a decorator
        closure = tuple(types.CellType(_copy_function(wrapped)) if c.cell_contents is wrapped else c for c in closure)
    copy = types.FunctionType(function.__code__, _Namespace(function.__globals__), None, function.__defaults__, closure)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def may_call_builtins(guard: Guard) -> bool:
    """Whether the line that added the guard names one of the builtins, or has no source to tell."""
    path, _, line_number = guard.location.removeprefix(" at ").rpartition(":")
    return bool(path and re.search(r"\b(int|float|len)\b|^$", linecache.getline(path, int(line_number))))


@contextlib.contextmanager
def use_symbolic_builtins(model: torch.nn.Module) -> Iterator[None]:
    """Temporarily binds the copies to the module instances."""
    with isolate_state(model):
        for module in model.modules():
            members = {name: item for owner in type(module).__mro__[::-1] for name, item in vars(owner).items()}
            copies = {name: _copy_function(item) for name, item in members.items() if not name.startswith("__")}
            methods = {name: types.MethodType(f, module) for name, f in copies.items() if f is not members[name]}
            vars(module).update(methods | {name: _copy_function(item) for name, item in vars(module).items()})
        yield
