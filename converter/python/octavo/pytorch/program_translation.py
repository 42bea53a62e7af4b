"""Runs an exported program on real inputs, and translates it to ONNX on the way."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import onnx
import torch

from ..errors import Error
from . import attention_rules, creation_rules, layer_rules, layout_rules, reduction_rules  # noqa: F401 (for RULES)
from .capture import Program, find_static_axes
from .exported import LAYER_KEY
from .guards import Guard
from .onnx_graph import OCTAVO_DOMAIN, Value, get_dtype, get_onnx_type, get_sample, list_values
from .operators import get_operator_name
from .translator import SIZE_RULES, SampleHooks, Translator


def _interpret_program(program: Program, inputs: Sequence[Any], call_node: Callable[..., Any]) -> list[Any]:
    class Interpreter(torch.fx.Interpreter):
        def run_node(self, node: torch.fx.Node) -> Any:
            if node.op != "call_function":
                return super().run_node(node)
            args, kwargs = self.fetch_args_kwargs_from_env(node)
            # Real strides can differ from the traced ones.
            is_view = get_operator_name(node.target) in ("view", "_unsafe_view") and isinstance(args[1], list)
            return call_node(node, torch.ops.aten.reshape.default if is_view else node.target, *args, **kwargs)

    interpreter = Interpreter(program.graph_module)
    interpreter.extra_traceback = False
    return list(interpreter.run(*program.constants, *inputs))


def run_program(program: Program, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """Ignores the guards, and skips the quantizers as `run_module(quantize=False)` does."""

    def call_node(_: Any, function: Any, *args: Any, **kwargs: Any) -> Any:
        return args[0] if get_operator_name(function) == "octavo::fake_quantize" else function(*args, **kwargs)

    return _interpret_program(program, inputs, call_node)


class ProgramTranslator(Translator):
    def __init__(self, program: Program, hooks: SampleHooks | None = None) -> None:
        super().__init__(hooks)
        self._inputs = [Value(f"input{index or ''}", x) for index, x in enumerate(program.inputs)]
        for value, axes in zip(self._inputs, program.static_axes, strict=True):
            value.static_axes = axes
        self.outputs = _interpret_program(program, self._inputs, self._translate_node)
        self.layer = ""
        if self.errors:
            lines = "".join(f"\n    {error}" for error in dict.fromkeys(self.errors))
            raise Error(f"these operations have no translation; replace them or move them out of the model:{lines}")
        if all(value.is_size for value in list_values(self.outputs)):
            raise Error("no output of the model depends on its input's values.")

    def _translate_node(self, node: torch.fx.Node, function: Any, *args: Any, **kwargs: Any) -> Any:
        self.layer = node.meta.get("custom", {}).get(LAYER_KEY, "")
        if function is operator.getitem:
            result = function(*args)
            if isinstance(result, Value) and not result.name and not self.errors:
                self.add_error("the indices of a max pool")  # the only result that a rule leaves without a name
        elif function in SIZE_RULES or hasattr(function, "overloadpacket"):
            result = self.call_operator(function, *args, **kwargs)
        else:
            raise Error(f"the exported graph calls {get_operator_name(function)}, which cannot be translated.")
        if isinstance(result, Value):
            result.static_axes = find_static_axes(node)
        return result

    def _get_input_size(self, index: int, axis: int) -> Any:
        return self.get_size(self._inputs[index], axis) if axis else len(self._inputs[index].sample)

    def build_model(self, conditions: Sequence[Guard] = ()) -> onnx.ModelProto:
        """The converted file rejects the sizes at which one of the `conditions` is false."""
        inputs, outputs = [], []
        for value in self._inputs:
            shape = [
                size if axis in value.static_axes else f"{value.name}_{axis}" if axis else "batch"
                for axis, size in enumerate(value.sample.shape)
            ]
            inputs.append(onnx.helper.make_tensor_value_info(value.name, get_onnx_type(get_dtype(value)), shape))
        for index, output in enumerate(self.outputs):
            name, sample = self.cast(output, get_dtype(output)), get_sample(output)
            for guard in () if index else conditions:
                is_true = guard.evaluate(self._get_input_size, self.call_operator)
                actual, expected = self.cast(is_true, torch.float64), self.cast(1, torch.float64)
                name = self.add_node("RequireSize", name, actual, expected, domain=OCTAVO_DOMAIN, reason=guard.reason)
            name = self.add_node("Identity", name, name=f"output{index or ''}")
            outputs.append(onnx.helper.make_tensor_value_info(name, get_onnx_type(sample.dtype), [None] * sample.dim()))
        return self.make_model(inputs, outputs)
