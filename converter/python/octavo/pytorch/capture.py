"""Exports a module with torch.export, as a functional graph and the guards under which it holds."""

import contextlib
import functools
import logging
import traceback
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import is_concrete_int
from torch.fx.traceback import annotate, preserve_node_meta

from ..errors import Error, summarize_error
from .export_mode import ExportMode, ValueDependenceError
from .exported import LAYER_KEY
from .guards import Guard, InputSize, parse_expression
from .inference import call_module, isolate_state
from .operators import get_operator_name
from .translator import has_translation

_LIBRARY_DIRECTORIES = (str(Path(torch.__file__).parent), str(Path(__file__).parent), "<string>", "<eval_with_key>")
# In-place operators whose out-of-place form has the same overloads and result type.
_SIMPLE_MUTATIONS = {"add_", "sub_", "mul_", "div_", "clamp_", "copy_", "relu_", "relu6_", "leaky_relu_", "hardtanh_"}
_SIMPLE_MUTATIONS |= {"silu_", "mish_", "elu_", "sigmoid_", "tanh_", "hardswish_", "hardsigmoid_", "masked_fill_"}


class ExportError(Error):
    """torch.export failed. It may succeed with static sizes."""


def find_static_axes(node: torch.fx.Node) -> frozenset[int]:
    shape = getattr(node.meta.get("val"), "shape", ())
    return frozenset(axis for axis, size in enumerate(shape) if is_concrete_int(size))


def _format_location(frames: Sequence[Any]) -> str:
    """Of the innermost of the `frames` that is in the model's own code."""
    frames = [frame for frame in frames if not getattr(frame, "filename", "<string>").startswith(_LIBRARY_DIRECTORIES)]
    return f" at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""


@contextlib.contextmanager
def _annotate_layers(model: torch.nn.Module) -> Iterator[None]:
    scopes: list[contextlib.ExitStack] = []

    def enter_layer(name: str, *_: Any) -> None:
        scopes.append(outer_scope.enter_context(contextlib.ExitStack()))  # which closes it after an exception
        scopes[-1].enter_context(annotate({LAYER_KEY: name.removesuffix(".activation_post_process")}))

    for name, module in model.named_modules():
        module.register_forward_pre_hook(functools.partial(enter_layer, name), prepend=True)
        module.register_forward_hook(lambda *_: scopes.pop().close())
    with preserve_node_meta(), contextlib.ExitStack() as outer_scope:
        yield


@functools.cache
def _get_decompositions() -> dict[Any, Any]:
    table: Any = torch.export.default_decompositions()
    return {operator: function for operator, function in table.items() if not has_translation(operator)}


def _replace_unaliased_mutations(graph: torch.fx.Graph) -> None:
    """Makes an in-place operator out-of-place if its result is the only way in which later nodes read that storage."""
    last_readers: dict[Any, torch.fx.Node] = {}  # by storage, among the users of the nodes so far
    for node in graph.nodes:
        if not isinstance(tensor := node.meta.get("val"), torch.Tensor):
            continue
        storage = tensor.untyped_storage()
        is_last_reader = last_readers.get(storage) is node
        if is_last_reader and get_operator_name(node.target) in _SIMPLE_MUTATIONS:
            _, name, overload_name = str(node.target).split(".")
            node.target = getattr(getattr(torch.ops.aten, name.removesuffix("_")), overload_name)
        last_readers[storage] = max([last_readers.get(storage, node), *node.users])


def _needs_decomposition(node: torch.fx.Node) -> bool:
    is_assertion = get_operator_name(node.target).startswith(("_assert", "sym_constrain"))
    return node.op == "call_function" and not is_assertion and not has_translation(node.target)


@contextlib.contextmanager
def _translate_errors() -> Iterator[None]:
    log_level = logging.root.manager.disable
    logging.disable(logging.ERROR)  # torch.export logs pages about a failure that the next attempt may avoid
    try:
        yield
    except Error:
        raise
    except Exception as error:  # torch.export has no common base class for its errors
        location = _format_location(traceback.extract_tb(error.__traceback__))
        if isinstance(error, ValueDependenceError):
            raise ExportError(f"{error.args[0]}{location} {error.args[1]}.") from error
        cause = f"{type(error).__name__}: {summarize_error(error)}"
        raise ExportError(f"torch.export cannot trace forward(){location} ({cause})") from error
    finally:
        logging.disable(log_level)


class Program:
    """The export of `model` at `inputs`, whose `free_axes` are symbolic unless the model specializes them."""

    def __init__(
        self,
        model: torch.nn.Module,
        inputs: Sequence[torch.Tensor],
        free_axes: Sequence[set[int]],
        copies_views: bool = False,
    ) -> None:
        self.inputs, self._copies_views = inputs, copies_views
        self._symbols: dict[str, InputSize] = {}

        class Wrapper(torch.nn.Module):
            """Hides the model from torch.export, which would replace its weights with tensors without data."""

            def forward(_, *fake_inputs: Any) -> list[torch.Tensor]:
                return self._trace_model(model, fake_inputs)

        dynamic_shapes = (tuple(dict.fromkeys(axes, torch.export.Dim.AUTO) for axes in free_axes),)
        with _translate_errors(), isolate_state(model):
            export = torch.export.export(Wrapper(), tuple(inputs), dynamic_shapes=dynamic_shapes, strict=False)
        self._read_export(export)

    def _trace_model(self, model: torch.nn.Module, inputs: Sequence[Any]) -> list[torch.Tensor]:
        self._shape_env = shape_env = inputs[0].fake_mode.shape_env
        for index, x in enumerate(inputs):
            self._symbols |= {str(size): InputSize(index, axis) for axis, size in enumerate(x.shape)}
        with (
            ThreadPoolExecutor(1) as executor,
            _annotate_layers(model),
            ExportMode(executor, shape_env, self._copies_views) as mode,
        ):
            outputs = list(map(mode.resolve_tensor, call_module(model, inputs)))
        self._model_guard_indices = set(range(len(shape_env.guards))) - mode.operator_guard_indices
        return outputs

    def _read_export(self, export: Any) -> None:
        self._export, self.graph_module = export, export.graph_module  # which takes the constants and then the inputs
        self.constants = [export.constants[spec.target] for spec in export.graph_signature.input_specs if spec.target]
        placeholders = export.graph.find_nodes(op="placeholder")[len(self.constants) :]
        self.static_axes = list(map(find_static_axes, placeholders))
        self.is_batch_free = self.inputs[0].dim() > 0 and 0 not in self.static_axes[0]
        self.guards: list[Guard] = []
        for index, guard in enumerate(self._shape_env.guards):
            tree, location = parse_expression(guard.expr, self._symbols), _format_location([guard.sloc.framework_loc])
            self.guards.append(Guard(tree, location, index in self._model_guard_indices))
        for assertions in self._shape_env.deferred_runtime_asserts.values():
            self.guards += [Guard(parse_expression(assertion.expr, self._symbols)) for assertion in assertions]
        self.model_guards = [guard for guard in self.guards if guard.is_from_model]

    def functionalize(self) -> "Program":
        """Removes in-place operators and dead code, and decomposes the operators that have no translation."""
        _replace_unaliased_mutations(self._export.graph)
        if any(map(_needs_decomposition, self._export.graph.nodes)):  # decomposing takes longer than exporting
            with _translate_errors():
                self._read_export(self._export.run_decompositions(_get_decompositions()))
        self._export.graph.eliminate_dead_code(lambda node: node.op in ("placeholder", "output"))
        return self
