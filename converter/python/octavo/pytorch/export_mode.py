"""Decides which calls of a model torch.export records, and which are computed at once."""

from concurrent.futures import Executor
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from .copying_rewrites import COPYING_REWRITES
from .operators import get_operator_name, is_in_place, is_traced, map_leaves, map_tensors
from .rewrites import REWRITES, assign_number

_VALUE_READS = {"item", "tolist", "numpy", "equal", "allclose", "is_nonzero", "__array__", "__dlpack__", "__contains__"}
_VALUE_READS |= {"__bool__", "__int__", "__float__", "__index__", "Bool", "Int", "Float", "ScalarImplicit"}
_METADATA = {"shape", "size", "dim", "dtype", "device", "is_quantized"}
_FILL_FUNCTIONS = {f"{prefix}{name}" for prefix in ("", "new_") for name in ("zeros", "ones", "empty", "full")}


class ValueDependenceError(Exception):
    """The model's Python depends on the values of a tensor in a way that a graph cannot express.

    The arguments are the construct and what it does.
    """


class ExportMode(TorchFunctionMode):
    """Calls that do not depend on the input are computed at once, on real tensors.

    So a model may branch on its buffers, or rewrite its weights in forward() as re-parameterized blocks do. PyTorch's
    tracing state is thread-local, so those calls run on `executor`, which has one thread.
    """

    def __init__(self, executor: Executor, shape_env: Any, copies_views: bool) -> None:
        super().__init__()
        self._rewrites = REWRITES | COPYING_REWRITES if copies_views else REWRITES
        self.operator_guard_indices: set[int] = set()  # of the guards that operators added, not the model's code
        self._executor, self._guards = executor, shape_env.guards
        self._assigned_data: dict[torch.Tensor, torch.Tensor] = {}  # by `tensor.data = other` or `tensor[i] = 1`
        self._unaliased_fills: set[torch.Tensor] = set()  # results of zeros() and the like that no call has read yet

    def resolve_tensor(self, tensor: torch.Tensor) -> torch.Tensor:
        return self._assigned_data.get(tensor, tensor)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = get_operator_name(func)
        if name in ("_assert", "_assert_scalar"):  # the guards of a program that was exported before
            assert args[0], args[1]
            return None
        if name == "data" and len(args) == 2 and (is_traced(args) or args[0] in self._assigned_data):
            self._assigned_data[args[0]] = self.resolve_tensor(args[1])
            return None
        assigns_to_fill = name == "__setitem__" and args[0] in self._unaliased_fills
        if assigns_to_fill and (result := assign_number(self.resolve_tensor(args[0]), *args[1:])) is not NotImplemented:
            self._assigned_data[args[0]] = result
            return None
        if self._unaliased_fills and name not in _METADATA:
            map_tensors(self._unaliased_fills.discard, (args, kwargs))
        if self._assigned_data:
            args, kwargs = map_tensors(self.resolve_tensor, (args, kwargs))
        guard_count = len(self._guards)
        try:
            return self._dispatch_call(name, func, args, kwargs or {})
        finally:
            self.operator_guard_indices.update(range(guard_count, len(self._guards)))

    def _dispatch_call(self, name: str, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if name in _METADATA:
            return func(*args, **kwargs)
        if not is_traced((args, kwargs)) and name != "octavo::fake_quantize":
            result = self._executor.submit(func, *args, **kwargs).result()
            if (
                name not in _FILL_FUNCTIONS or result.dim() != 4
            ):  # else it may be a feature map that the model assigns to
                return result
        if name in _VALUE_READS:
            construct = "an `if`" if name in ("__bool__", "Bool") else f"{name.strip('_')}()"
            raise ValueDependenceError(construct, "takes a number or a decision from the values of a tensor")
        if name == "data":
            return args[0].detach()
        if is_in_place(name) and not is_traced(args[0]) or name == "octavo::fake_quantize" and is_traced(args[1:3]):
            raise ValueDependenceError(
                f"{name.removeprefix('octavo::')}()",
                "computes a constant tensor or a quantization scale from the input. Create such a tensor with "
                "zeros_like, and disable observers before tracing",
            )
        args, kwargs = map_leaves(self._copy_constant, (args, kwargs))
        result = self._rewrites[name](func, *args, **kwargs) if name in self._rewrites else NotImplemented
        result = func(*args, **kwargs) if result is NotImplemented else result
        if name in _FILL_FUNCTIONS:
            self._unaliased_fills.add(result)
        return result

    def _copy_constant(self, item: Any) -> Any:
        """The graph must keep the current values, even if the model changes the tensor later."""
        if not isinstance(item, torch.Tensor) or is_traced(item):
            return item
        return self._executor.submit(lambda: item.detach().clone()).result()
