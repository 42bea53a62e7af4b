"""Runs a module as in inference on the CPU, and leaves it unchanged."""

import contextlib
import dataclasses
import functools
import io
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from ..errors import Error
from .exported import is_exported, run_exported
from .operators import list_leaves
from .quantization_mode import QuantizationMode
from .quantization_params import QuantizationParams, make_unobserved_error
from .script import OBSERVER_SWITCHES, ScriptRunner

# How a network rejects an input of the wrong shape.
INPUT_ERRORS = (RuntimeError, ValueError, AssertionError, IndexError, TypeError, ZeroDivisionError)

_8_BIT_DTYPES = (torch.quint8, torch.qint8, torch.uint8, torch.int8)


def make_noise(shape: Sequence[int], dtype: torch.dtype = torch.float32) -> torch.Tensor:
    values = torch.rand(tuple(shape), generator=torch.Generator().manual_seed(0))  # not the user's generator
    return values if dtype.is_floating_point else (values * 100).to(dtype)


def _copy_attribute(item: Any, copies_elements: bool = True) -> Any:
    if copies_elements and type(item) is list:
        return [_copy_attribute(element, False) for element in item]
    if copies_elements and type(item).__name__ in ("dict", "OrderedDict"):
        return type(item)((key, _copy_attribute(element, False)) for key, element in item.items())
    if isinstance(item, torch.jit.ScriptModule):
        return ScriptRunner(item)
    if isinstance(item, torch.device):
        return torch.device("cpu")
    if not isinstance(item, torch.Tensor):
        return item
    if item.is_meta:
        raise Error("the model is on the meta device, so it has no weights. Load them first.")
    tensor = item.detach().cpu().clone()
    return tensor.float() if tensor.is_floating_point() else tensor


@contextlib.contextmanager
def isolate_state(model: torch.nn.Module) -> Iterator[None]:
    """Gives the modules copies of their attributes, with float32 CPU tensors, and restores the originals afterwards.

    A deep copy would not do: Lightning's callback wraps `forward` in a closure that keeps calling the original, and
    modules with weight normalization cannot be copied at all.
    """
    modules = [module for module in model.modules() if not isinstance(module, torch.jit.ScriptModule)]
    saved_states = [dict(vars(module)) for module in modules]
    try:
        for module, attributes in zip(modules, saved_states, strict=True):
            vars(module).update({name: _copy_attribute(item) for name, item in attributes.items()})
        yield
    finally:
        for module, attributes in zip(modules, saved_states, strict=True):
            vars(module).clear()
            vars(module).update(attributes)


def _is_observer(module: torch.nn.Module) -> bool:
    return hasattr(module, "calculate_qparams") and torch.is_tensor(getattr(module, "min_val", None))


def _is_fake_quantizer(module: torch.nn.Module) -> bool:
    return torch.is_tensor(getattr(module, "fake_quant_enabled", None))


def has_only_observers(model: torch.nn.Module) -> bool:
    return any(map(_is_observer, model.modules())) and not any(map(_is_fake_quantizer, model.modules()))


def _check_observed(name: str, module: Any, _: Any) -> None:
    """Runs before each fake quantizer that the network calls."""
    observed_min = getattr(getattr(module, "activation_post_process", None), "min_val", torch.zeros(1))
    if module.fake_quant_enabled.any() and observed_min.isinf().all() and (module.scale == 1).all():
        raise make_unobserved_error(name)


def _make_observer_forward(observer: Any) -> Callable[[torch.Tensor], torch.Tensor]:
    """The quantizer that PyTorch's convert substitutes for an observer. FX training has only these around PReLU."""
    is_static = observer.dtype in _8_BIT_DTYPES and not getattr(observer, "is_dynamic", False)
    if not is_static or observer.min_val.numel() != 1 or observer.min_val.isinf():
        return lambda x: x
    limits = torch.iinfo(observer.dtype)
    # Quantized tensors use their type's entire range, whatever the observer's. PT2E's integers keep to the observer's.
    is_pt2e = observer.dtype in (torch.uint8, torch.int8)
    qmin, qmax = (observer.quant_min, observer.quant_max) if is_pt2e else (limits.min, limits.max)
    scale, zero_point = observer.calculate_qparams()
    return QuantizationParams.from_arguments(scale, zero_point, qmin, qmax).fake_quantize


@contextlib.contextmanager
def prepare_for_inference(model: torch.nn.Module) -> Iterator[None]:
    """Sets evaluation mode and disables the observers, on copies of the modules' state."""
    with isolate_state(model):
        quantizers = list(filter(_is_fake_quantizer, model.modules()))
        inner_observers = {child for quantizer in quantizers for child in quantizer.children()}
        is_quantized = any(quantizer.get_buffer("fake_quant_enabled").any() for quantizer in quantizers)
        for name, module in model.named_modules():
            attributes = vars(module)
            attributes["training"] = False
            if isinstance(module, torch.nn.DataParallel):
                attributes["device_ids"] = []
            elif is_exported(module):
                attributes["forward"] = functools.partial(run_exported, module)
            elif _is_fake_quantizer(module):
                module.register_forward_pre_hook(functools.partial(_check_observed, name))
            elif _is_observer(module):
                should_quantize = is_quantized and module not in inner_observers
                attributes["forward"] = _make_observer_forward(module) if should_quantize else lambda x: x
        for name, buffer in model.named_buffers():
            if name.rpartition(".")[2] in OBSERVER_SWITCHES:
                buffer.zero_()
        yield


def call_module(model: torch.nn.Module, inputs: Sequence[torch.Tensor], quantize: bool = True) -> list[torch.Tensor]:
    """Returns the tensors among the outputs. The caller isolates the model's state."""
    # An FX module prints each failure, even on a guessed input.
    with QuantizationMode(quantize), contextlib.redirect_stderr(io.StringIO()):
        result = model(*(x.clone() for x in inputs))
    outputs = list_leaves(vars(result) if dataclasses.is_dataclass(result) else result)
    if any(isinstance(output, torch.SymInt | torch.SymFloat) for output in outputs):
        raise Error("an output of the model is a size and not a tensor. Leave it out.")
    return [output for output in outputs if isinstance(output, torch.Tensor)]


def run_module(model: torch.nn.Module, inputs: Sequence[torch.Tensor], quantize: bool = True) -> list[torch.Tensor]:
    """Runs the model's own forward() on real tensors."""
    with isolate_state(model):
        return call_module(model, inputs, quantize)
