"""Finds attention layers among the calls that a model makes."""

from collections.abc import Callable
from typing import Any

from torch.overrides import TorchFunctionMode

from .operators import get_operator_name

FUSED_ATTENTION = "scaled_dot_product_attention"
MATRIX_PRODUCTS = ("matmul", "bmm", "einsum")


class AttentionDetector(TorchFunctionMode):
    """`scopes` has the result of `get_scope` for each fused attention call, and each matrix product after a softmax."""

    def __init__(self, get_scope: Callable[[], Any] = lambda: None) -> None:
        super().__init__()
        self.scopes: list[Any] = []
        self._get_scope, self._has_softmax = get_scope, False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = get_operator_name(func).strip("_")
        if name == FUSED_ATTENTION or name in MATRIX_PRODUCTS and self._has_softmax:
            self.scopes.append(self._get_scope())
        self._has_softmax = name == "softmax" or self._has_softmax and name not in MATRIX_PRODUCTS
        return func(*args, **kwargs or {})
