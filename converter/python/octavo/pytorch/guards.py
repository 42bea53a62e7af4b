"""The conditions on input sizes under which an exported graph holds."""

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from .operators import list_leaves

# By the class name of a SymPy expression. These are the functions that an exported graph calls on sizes, too.
_FUNCTIONS: dict[str, Callable[..., Any]] = {"Add": operator.add, "Mul": operator.mul, "Abs": operator.abs}
_FUNCTIONS |= {"Min": torch.sym_min, "Max": torch.sym_max, "ToFloat": torch.sym_float, "RoundToInt": round}
_FUNCTIONS |= {"Equality": operator.eq, "Unequality": operator.ne, "And": operator.and_, "Or": operator.or_}
_FUNCTIONS |= {"StrictLessThan": operator.lt, "LessThan": operator.le, "Not": torch.sym_not, "TruncToInt": math.trunc}
_FUNCTIONS |= {"StrictGreaterThan": operator.gt, "GreaterThan": operator.ge, "Mod": operator.mod}
_FUNCTIONS |= {"PythonMod": operator.mod, "FloorDiv": operator.floordiv, "CleanDiv": operator.floordiv}
_FUNCTIONS |= {"IntTrueDiv": operator.truediv, "FloatTrueDiv": operator.truediv, "FloorToInt": math.floor}
_FUNCTIONS |= {"CeilToInt": math.ceil, "Pow": operator.pow, "PowByNatural": operator.pow, "FloatPow": operator.pow}


@dataclass(frozen=True)
class InputSize:
    index: int
    axis: int


def parse_expression(expression: Any, symbols: Mapping[str, InputSize]) -> Any:
    """Returns an InputSize, a number, or a tuple of a function and its operands. SymPy's own evaluation is slow.

    A condition with an unknown function or symbol becomes False, since it cannot be shown to hold.
    """

    def parse_node(node: Any) -> Any:
        if node.is_Symbol:
            return symbols[str(node)]
        if node.is_Atom:
            return bool(node) if node.is_Boolean else (int if node.is_Integer else float)(node)
        if node.is_Piecewise:
            (value, condition), *other_cases = node.args
            return torch.sym_ite, parse_node(condition), parse_node(value), parse_node(node.func(*other_cases))
        function, operands = _FUNCTIONS[type(node).__name__], list(map(parse_node, node.args))
        return functools.reduce(lambda *pair: (function, *pair), operands) if operands[1:] else (function, *operands)

    try:
        return parse_node(expression)
    except KeyError:
        return False


@dataclass(frozen=True, eq=False)
class Guard:
    tree: Any  # as from parse_expression
    location: str = ""  # " at FILE:LINE", if known
    is_from_model: bool = False  # False if an operator's shape computation added it

    @property
    def reason(self) -> str:
        return f"forward(){self.location} depends on the input's shape"

    def list_constants(self) -> list[int]:
        return [abs(int(x)) for x in list_leaves(self.tree) if isinstance(x, int | float) and math.isfinite(x)]

    def is_constant_equality(self) -> bool:
        return isinstance(self.tree, tuple) and self.tree[0] is operator.eq and isinstance(self.tree[2], int | float)

    def depends_on_batch(self) -> bool:
        return any(isinstance(leaf, InputSize) and leaf.axis == 0 for leaf in list_leaves(self.tree))

    def restrict_to_path(self, path: Sequence["Guard"]) -> "Guard":
        """The guard that fails only where this one does and all of `path` hold."""
        tree = functools.reduce(lambda rhs, guard: (operator.or_, (torch.sym_not, guard.tree), rhs), path, self.tree)
        return Guard(tree, self.location, self.is_from_model)

    def evaluate(self, get_size: Callable[[int, int], Any], call_function: Callable[..., Any]) -> Any:
        def evaluate_node(node: Any) -> Any:
            if isinstance(node, tuple):
                return call_function(node[0], *map(evaluate_node, node[1:]))
            return get_size(node.index, node.axis) if isinstance(node, InputSize) else node

        return evaluate_node(self.tree)

    def is_satisfied(self, shapes: Sequence[Sequence[int]]) -> bool:
        try:
            return bool(self.evaluate(lambda index, axis: shapes[index][axis], lambda function, *args: function(*args)))
        except ZeroDivisionError:
            return False
