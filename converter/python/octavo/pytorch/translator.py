"""Turns calls of PyTorch operators into ONNX nodes.

Each call also runs on a sample input. That folds constants, and gives verification each operator's real result.
"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

import torch

from .onnx_graph import OnnxGraph, UnsupportedOperator, Value, get_dtype, get_rank, get_sample, list_values
from .operators import call_operator, get_operator_name, get_parameters
from .quantization_params import QuantizationParams

Rule = Callable[..., Any]
RuleT = TypeVar("RuleT", bound=Rule)

# A rule takes the translator and the operator's arguments in schema order.
RULES: dict[str, Rule] = {}  # return the ONNX name of each result
DECOMPOSITIONS: dict[str, Rule] = {}  # call other operators, and return their values
SIZE_RULES: dict[Any, Rule] = {}  # by the Python function that computes with sizes; return an ONNX name


def register_rule(*names: str, table: dict[str, Rule] = RULES) -> Callable[[RuleT], RuleT]:
    def register_function(function: RuleT) -> RuleT:
        table.update(dict.fromkeys(names, function))
        return function

    return register_function


def make_unary_rule(op_type: str, *attribute_names: str, **fixed_attributes: Any) -> Rule:
    """For an operator whose arguments after the tensor are the ONNX node's attributes."""
    return lambda graph, x, *arguments: graph.add_node(
        op_type, x, **dict(zip(attribute_names, graph.specialize(arguments), strict=False)), **fixed_attributes
    )


def has_translation(function: Any) -> bool:
    name, has_out_argument = get_operator_name(function), "out" in str(function).rpartition(".")[2].split("_")
    return function in SIZE_RULES or name in (*RULES, *DECOMPOSITIONS, "getitem") and not has_out_argument


class SampleHooks(Protocol):
    """Lets verification observe and replace the tensors of the run on the sample."""

    def replace_arguments(self, graph: OnnxGraph, operation: str, samples: list[Any]) -> list[Any]:
        """Returns the arguments to call the operator with."""

    def fake_quantize(self, name: str, input_name: str, x: torch.Tensor, params: QuantizationParams) -> torch.Tensor:
        """Returns the output of the quantizer `name` for the tensor `input_name`."""

    def replace_result(self, name: str, result: torch.Tensor) -> torch.Tensor:
        """Returns the tensor that later operators read."""


class Translator(OnnxGraph):
    def __init__(self, hooks: SampleHooks | None = None) -> None:
        super().__init__()
        self.result: Any = None  # what PyTorch computed for the call that a rule is translating
        self.errors: list[str] = []
        self.specialization_reason = ""  # why the translation holds for the sample's shape only, if so
        self._hooks = hooks

    def call_operator(self, operator: Any, *arguments: Any, **keywords: Any) -> Any:
        caller_state = self.operation, self.result
        self.operation = self.operation or get_operator_name(operator)
        try:
            if operator in SIZE_RULES:
                return self._translate_size(operator, arguments)
            parameters = get_parameters(operator)[len(arguments) :]
            arguments += tuple(keywords.get(parameter.name, parameter.default_value) for parameter in parameters)
            return self._translate_operator(operator, arguments)
        finally:
            self.operation, self.result = caller_state

    def add_error(self, message: str) -> None:
        self.errors.append(f"{message} (in {self.layer})" if self.layer else message)

    def specialize(self, item: Any) -> Any:
        """Turns an argument that ONNX needs as a constant into numbers, which fixes the size that it depends on."""
        for value in list_values(item):
            if not value.is_size:
                raise UnsupportedOperator("with an argument that depends on the input's values")
            self.specialization_reason = f"{self.operation} needs a constant argument where the size gives one"
        return get_sample(item)

    def get_size(self, x: Any, axis: int) -> Any:
        """A number for a constant tensor, and otherwise a value."""
        if not isinstance(x, Value):
            return x.shape[axis]
        name = self.add_size_node("Gather", self.add_size_node("Shape", x), torch.tensor(axis % get_rank(x)), axis=0)
        return Value(name, x.sample.shape[axis], is_size=True)

    def is_static(self, x: Any, axis: int) -> bool:
        return not isinstance(x, Value) or axis % get_rank(x) in x.static_axes

    def get_static_size(self, x: Any, axis: int) -> int:
        return int(get_sample(x).shape[axis] if self.is_static(x, axis) else self.specialize(self.get_size(x, axis)))

    def cast_like_result(self, *items: Any) -> list[str]:
        return [self.cast(item, get_dtype(self.result)) for item in items]

    def translate_fake_quantize(self, x: Any, *arguments: Any) -> Any:
        params = QuantizationParams(*arguments)
        dtype = torch.uint8 if params.qmin >= 0 else torch.int8
        operands = params.scale, params.zero_point.to(dtype)
        if not isinstance(x, Value):
            weights = params.fake_quantize(x)
            if params.is_8_bit:
                name = self.add_node(
                    "DequantizeLinear", params.quantize(weights).to(dtype), *operands, axis=params.axis
                )
                self.quantized_weights[weights] = name
            return weights
        if not params.is_8_bit:
            raise UnsupportedOperator(f"to the range {params.qmin}..{params.qmax}, which needs more than 8 bits")
        # Verification finds a quantizer by the stem of these names.
        stem = self.make_name("quantize")
        name = self.add_node("QuantizeLinear", x, *operands, name=f"{stem}:codes", axis=params.axis)
        if params.qmax - params.qmin != 255:
            limits = self.cast(params.qmin, dtype), self.cast(params.qmax, dtype)
            name = self.add_node("Clip", name, *limits, name=f"{stem}:clipped")
        y = self._hooks.fake_quantize(stem, x.name, x.sample, params) if self._hooks else params.fake_quantize(x.sample)
        return Value(self.add_node("DequantizeLinear", name, *operands, name=stem, axis=params.axis), y)

    def _translate_size(self, function: Any, arguments: Sequence[Any]) -> Any:
        self.result = function(*get_sample(arguments))
        if not list_values(arguments):
            return self.result
        layer, self.layer = self.layer, f"{self.layer}/size"  # for the same reason as in add_size_node
        try:
            return Value(SIZE_RULES[function](self, *arguments), self.result, is_size=True)
        finally:
            self.layer = layer

    def _translate_operator(self, operator: Any, arguments: Sequence[Any]) -> Any:
        name, values, samples = get_operator_name(operator), list_values(arguments), list(get_sample(arguments))
        if not values and name != "octavo::fake_quantize":
            return arguments[0] if name == "clone" else call_operator(operator, arguments)

        def wrap_output(output: Any, sample: Any) -> Any:
            if isinstance(output, list):
                return [wrap_output(*pair) for pair in zip(output, sample, strict=True)]
            if not isinstance(output, str):
                return output
            if self._hooks and torch.is_tensor(sample) and all(output != value.name for value in values):
                sample = self._hooks.replace_result(output, sample)
            return Value(output, sample, all(value.is_size for value in values))

        try:
            if name in DECOMPOSITIONS:
                return DECOMPOSITIONS[name](self, *arguments)
            if name not in RULES:
                raise UnsupportedOperator
            hooked_samples = self._hooks.replace_arguments(self, name, samples) if self._hooks else samples
            self.result = call_operator(operator, hooked_samples)
            return wrap_output(RULES[name](self, *arguments), self.result)
        except UnsupportedOperator as reason:
            self.add_error(f"{name.removeprefix('octavo::')} {reason}".strip())
            result = call_operator(operator, samples)
            return wrap_output([""] * len(result) if isinstance(result, list | tuple) else "", result)


DECOMPOSITIONS["octavo::fake_quantize"] = Translator.translate_fake_quantize
