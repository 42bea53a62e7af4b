"""Runs a graph that the user exported, or that PT2E prepared or converted, as in evaluation mode."""

from typing import Any

import torch
from torch.fx.traceback import annotate

from .operators import get_operator_name

LAYER_KEY = "octavo_layer"  # annotates an exported node with the name of its layer


def is_exported(module: torch.nn.Module) -> bool:
    return isinstance(module, torch.fx.GraphModule) and any(
        node.op == "call_function" and str(node.target).startswith("aten.") for node in module.graph.nodes
    )


def get_exported_inputs(module: Any) -> list[Any]:
    """The tensors without data that the graph was exported for. A dimension declared dynamic is a torch.SymInt."""
    return [node.meta["val"] for node in module.graph.nodes if node.op == "placeholder"]


class _Interpreter(torch.fx.Interpreter):
    def run_node(self, node: torch.fx.Node) -> Any:
        args, kwargs = self.fetch_args_kwargs_from_env(node)
        if node.op == "call_function":
            name = get_operator_name(node.target)
            if "wrap_with_set_grad_enabled" in str(node.target):  # torch.no_grad() within forward()
                return args[1](*args[2:])
            if name in ("batch_norm", "_native_batch_norm_legit") and self._is_batch_norm_layer(node.args[3]):
                args = (*args[:5], False, *args[6:])  # the graph has recorded the layer's mode
        stack = node.meta.get("nn_module_stack")
        with annotate({LAYER_KEY: list(stack.values())[-1][0]} if stack else {}):
            return getattr(self, node.op)(node.target, args, kwargs)

    def _is_batch_norm_layer(self, running_mean: Any) -> bool:
        """False for a call of functional.batch_norm, whose `training` is no mode of the model."""
        if getattr(running_mean, "op", "") != "get_attr":
            return False
        return hasattr(self.module.get_submodule(running_mean.target.rpartition(".")[0]), "num_batches_tracked")


def run_exported(module: torch.fx.GraphModule, *inputs: Any) -> Any:
    interpreter = _Interpreter(module)
    interpreter.extra_traceback = False
    return interpreter.run(*inputs)
