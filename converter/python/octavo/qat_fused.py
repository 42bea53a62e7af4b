"""Makes re-parameterized blocks trainable in their fused form.

Such a block trains several branches, and in evaluation mode fuses them into one layer whose weights it overwrites.
Octavo quantizes that layer, so it is the one that has to train, with weights that the block no longer reaches.
"""

import contextlib
import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from .pytorch.inference import INPUT_ERRORS, call_module, isolate_state

_LAYER_TYPES = (nn.Conv2d, nn.ConvTranspose2d, nn.Linear)


class _FusedLayer(nn.Module):
    """Receives the block's writes to `weight` and `bias`, and computes with its child `trained`."""

    trained: nn.Module

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.trained(*args, **kwargs)


def _force_evaluation_mode(block: nn.Module, _: Any) -> None:
    block.training = False


def _record_weights(
    model: nn.Module, inputs: Sequence[torch.Tensor], is_training: bool
) -> dict[nn.Module, dict[str, torch.Tensor]]:
    """Runs the model without changing it. Returns the parameters of each layer that is called, as they are then."""
    weights: dict[nn.Module, dict[str, torch.Tensor]] = {}

    def record_call(layer: nn.Module, _: Any) -> None:
        weights[layer] = {name: tensor.detach().clone() for name, tensor in layer.named_parameters(recurse=False)}

    with isolate_state(model), torch.no_grad(), torch.random.fork_rng(devices=[]):
        for module in model.modules():
            if isinstance(module, _LAYER_TYPES):
                module.register_forward_pre_hook(record_call)
            elif isinstance(module, nn.DataParallel):
                module.device_ids = []
        call_module(model.train(is_training), inputs)
    return weights


def detach_fused_layers(model: nn.Module, inputs: Sequence[torch.Tensor]) -> list[nn.Module]:
    """A fused layer is one that evaluation mode calls and training mode does not. Returns the modules still in use."""
    evaluation_weights = _record_weights(model, inputs, is_training=False)
    training_weights = evaluation_weights
    with contextlib.suppress(*INPUT_ERRORS):  # training mode may need a larger batch, or further arguments
        training_weights = _record_weights(model, inputs, is_training=True)
    unused_modules: set[nn.Module] = set()
    for block in list(model.modules()):
        fused_layers = [
            child for child in block.children() if child in evaluation_weights and child not in training_weights
        ]
        if not fused_layers:
            continue
        block.register_forward_pre_hook(_force_evaluation_mode)
        unused_modules.update(
            fused_layers,
            (module for module in block.modules() if module in training_weights and module not in evaluation_weights),
        )
        for layer in fused_layers:
            replacement = copy.deepcopy(layer)
            for name, tensor in evaluation_weights[layer].items():
                setattr(replacement, name, nn.Parameter(tensor.to(layer.get_parameter("weight"))))
            layer.__class__ = type(type(layer).__name__, (_FusedLayer, type(layer)), {})
            layer.add_module("trained", replacement)
    for module in unused_modules:
        for parameter in module.parameters(recurse=False):
            parameter.requires_grad_(False)
    return [module for module in model.modules() if module not in unused_modules]
