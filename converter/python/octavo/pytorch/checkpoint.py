"""Rebuilds a quantized network from its float model and a state dict.

A fused ReLU leaves no trace in a state dict, and needs none: every quantizer represents zero exactly, so the
model's own ReLU gives the same values after quantization as the fused one before it.
"""

import copy
import re
from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch import nn
from torch.ao import quantization
from torch.ao.nn import quantized
from torch.ao.nn.intrinsic import qat
from torch.ao.quantization import quantize_fx

from ..errors import Error
from .operators import map_tensors
from .saved_quantizer import SavedQuantizer
from .state import StateReader, format_keys, read_state

_FX_PREPARED = re.compile(r"activation_post_process_\d+")
_FX_CONVERTED = re.compile(r".*_scale_\d+")
_CONVERTED_ZERO_POINT = re.compile(r"(.*\.)?zero_point|.*_zero_point_\d+")


def restore_checkpoint(model: nn.Module, checkpoint: Any, ignore: Sequence[str]) -> nn.Module:
    state = read_state(checkpoint, ignore)
    rebuilder = _ModuleRebuilder(state, getattr(model, "qconfig", None))
    restored_model = rebuilder.rebuild_module(copy.deepcopy(model).cpu().float(), "")
    missing_keys, unused_keys = rebuilder.list_missing_keys(), state.list_keys()
    if missing_keys or unused_keys:
        lines = ["the checkpoint does not fit the model."]
        lines += [f"It lacks {format_keys(missing_keys)}."] if missing_keys else []
        if unused_keys:
            lines += [f"Nothing uses {format_keys(unused_keys)}; leave out other networks with ignore=['name.']."]
        lines += ["For PT2E or custom quantization settings, pass the model prepared as it was for training."]
        raise Error("\n".join(lines))
    return restored_model


def _add_hooks(
    module: nn.Module, transform_input: Callable[..., Any] | None, transform_output: Callable[..., Any]
) -> None:
    if transform_input:
        module.register_forward_pre_hook(lambda _, inputs: map_tensors(transform_input, inputs), prepend=True)
    module.register_forward_hook(lambda _, inputs, output: map_tensors(transform_output, output))


def _set_weight_hook(module: nn.Module, compute_weights: Callable[[], torch.Tensor]) -> None:
    """Makes the quantization of the weights part of each forward pass, where the trace sees it."""
    del module.weight
    module.register_forward_pre_hook(lambda layer, _: setattr(layer, "weight", compute_weights()))


def _make_incomplete_error(missing_state: str) -> Error:
    return Error(
        f"PyTorch leaves {missing_state} out of a converted state dict, so this one is incomplete. "
        "Use a checkpoint saved before convert, the live model or TorchScript."
    )


class _ModuleRebuilder:
    def __init__(self, state: StateReader, qconfig: Any) -> None:
        self._state, self._qconfig = state, qconfig
        keys: Any = filter(_CONVERTED_ZERO_POINT.fullmatch, state.list_keys())
        keys = (key for key in keys if f"{key.removesuffix('zero_point')}fake_quant_enabled" not in state)
        self._zero_points = [int(x) for x in map(state.get_item, keys) if torch.is_tensor(x) and x.numel() == 1]
        self._missing_keys: list[str] = []
        self._rebuilt_modules: dict[nn.Module, nn.Module] = {}
        self._absent_norms: list[tuple[str, nn.BatchNorm2d]] = []
        self._fused_norms: list[Any] = []
        self._converted_channel_counts: list[int] = []

    def list_missing_keys(self) -> list[str]:
        """A batch norm may be absent only if a convolution absorbed it."""
        for prefix, norm in self._absent_norms:
            if fused_norm := next((item for item in self._fused_norms if item.num_features == norm.num_features), None):
                fused_norm.eps = norm.eps
                self._fused_norms.remove(fused_norm)
            elif norm.num_features in self._converted_channel_counts:
                self._converted_channel_counts.remove(norm.num_features)
            else:
                self._missing_keys.append(f"{prefix}running_mean")
        return self._missing_keys

    def _infer_activation_dtype(self) -> torch.dtype:
        """A converted state dict does not record it. Only qint8 has negative zero points, and only quint8 high ones."""
        min_zero_point, max_zero_point = min(self._zero_points, default=0), max(self._zero_points, default=0)
        if min_zero_point < 0 and max_zero_point > 127:
            raise Error("the checkpoint mixes qint8 and quint8 activations. Pass the converted model itself.")
        if min_zero_point < 0 or max_zero_point > 127:
            return torch.qint8 if min_zero_point < 0 else torch.quint8
        if self._qconfig is not None:
            return cast(torch.dtype, self._qconfig.activation().dtype)
        if max_zero_point == 0:
            raise Error(
                "a converted checkpoint does not say whether its activations are qint8 or quint8, and with every zero "
                "point at 0 this one could be either. Set model.qconfig as it was for training."
            )
        return torch.quint8

    def rebuild_module(self, module: nn.Module, prefix: str) -> nn.Module:
        if module in self._rebuilt_modules:  # a state dict repeats a shared module under each of its names
            self._state.pop_items(prefix)
        else:
            self._rebuilt_modules[module] = self._unwrap_module(module, prefix)
        return self._rebuilt_modules[module]

    def _unwrap_module(self, module: nn.Module, prefix: str) -> nn.Module:
        """Handles what training put around a module: stubs, wrappers, fused sequences and output quantizers."""
        state = self._state
        if isinstance(module, nn.Identity) and f"{prefix}fake_quant_enabled" in state:
            return SavedQuantizer(state, prefix)
        if hasattr(module, "calculate_qparams"):
            return self._load_state_dict(module, prefix)
        if "quant" in state.list_children(prefix) and not hasattr(module, "quant"):
            stub = self.rebuild_module(quantization.QuantStub(), f"{prefix}quant.")
            module = self._unwrap_module(module, prefix)
            _add_hooks(module, stub, torch.dequantize)
            return module
        if self._needs_quantizer(module, prefix, "activation_post_process"):
            quantizer = SavedQuantizer(state, f"{prefix}activation_post_process.")
            module = self._unwrap_module(module, prefix)
            _add_hooks(module, None, quantizer)
            return module
        own_keys = list(module.state_dict())
        children = state.list_children(prefix)
        if own_keys and children and not any(key.partition(".")[0] in children for key in own_keys):
            inner_name = max(children, key=lambda child: state.count_suffixes(f"{prefix}{child}.", own_keys))
            if state.count_suffixes(f"{prefix}{inner_name}.", own_keys):
                return self._unwrap_module(module, f"{prefix}{inner_name}.")
        if not isinstance(module, torch.fx.GraphModule):
            is_converted = any(map(_FX_CONVERTED.fullmatch, children - set(dir(module))))
            if is_converted or any(map(_FX_PREPARED.fullmatch, children)):
                module = _apply_fx_quantization(module, self._infer_activation_dtype() if is_converted else None)
        return self._load_module(module, prefix)

    def _needs_quantizer(self, module: nn.Module, prefix: str, quantizer: str) -> bool:
        return f"{prefix}{quantizer}.scale" in self._state and not hasattr(module, quantizer)

    def _load_module(self, module: nn.Module, prefix: str) -> nn.Module:
        state = self._state
        is_converted = f"{prefix}scale" in state and f"{prefix}zero_point" in state
        if isinstance(module, quantized.PReLU | quantized.ELU):
            raise _make_incomplete_error(f"the parameters of {type(module).__name__}")
        if isinstance(module, torch.fx.GraphModule) and "quantized_decomposed" in module.code:
            raise _make_incomplete_error("PT2E's activation scales")
        if isinstance(module, quantization.DeQuantStub):
            return quantized.DeQuantize()
        if isinstance(module, quantized.FloatFunctional) and is_converted:
            return self._load_state_dict(quantized.QFunctional(), prefix)
        if isinstance(module, quantized.Conv2d | quantized.ConvTranspose2d | quantized.Linear | quantized.QFunctional):
            return self._load_state_dict(module, prefix)
        if isinstance(module, nn.BatchNorm2d) and not state.list_children(prefix):
            self._absent_norms.append((prefix, module))
            return nn.Identity()
        if isinstance(module, nn.PReLU) and not state.list_children(prefix) and self._converted_channel_counts:
            raise _make_incomplete_error("the slopes of PReLU")

        if self._needs_quantizer(module, prefix, "weight_fake_quant"):
            return cast(nn.Module, self._load_prepared_layer(module, prefix))
        if is_converted and not hasattr(module, "zero_point"):
            self._load_converted_layer(module, prefix)
        self._load_own_tensors(module, prefix)
        # Unlike named_children(), this lists a shared module under each of its names.
        for name, child in list(module.named_modules(remove_duplicate=False)):
            if name and "." not in name:
                module.add_module(name, self.rebuild_module(child, f"{prefix}{name}."))
        return module

    def _load_prepared_layer(self, layer: Any, prefix: str) -> Any:
        quantizer = SavedQuantizer(self._state, f"{prefix}weight_fake_quant.", isinstance(layer, nn.ConvTranspose2d))
        self._load_own_tensors(layer, prefix)
        if "bn" not in self._state.list_children(prefix):
            weights = layer.weight.detach()
            _set_weight_hook(layer, lambda: quantizer(weights))
            return layer
        qconfig = quantization.QConfig(activation=nn.Identity, weight=lambda **_: quantizer)  # type: ignore[no-untyped-call]
        options = {name: getattr(layer, name) for name in ("stride", "padding", "dilation", "groups", "padding_mode")}
        with torch.random.fork_rng(devices=[]):
            conv_bn = qat.ConvBn2d(layer.in_channels, layer.out_channels, layer.kernel_size, qconfig=qconfig, **options)  # type: ignore[no-untyped-call]
        conv_bn.weight, conv_bn.bias = layer.weight, layer.bias
        self._load_own_tensors(conv_bn.bn, f"{prefix}bn.")
        self._fused_norms.append(conv_bn.bn)
        return conv_bn

    def _load_converted_layer(self, layer: Any, prefix: str) -> None:
        state = self._state
        scale, zero_point = float(state.pop_item(f"{prefix}scale")), int(state.pop_item(f"{prefix}zero_point"))
        weights = None
        if f"{prefix}_packed_params._packed_params" in state:
            weights, bias = state.pop_items(f"{prefix}_packed_params.")["_packed_params"]
        elif getattr(state.get_item(f"{prefix}weight"), "is_quantized", False):
            weights, bias = state.pop_item(f"{prefix}weight"), state.pop_item(f"{prefix}bias")
        if weights is not None:
            _check_shape(f"{prefix}weight", weights, layer.weight)
            _set_weight_hook(layer, weights.dequantize)
            del layer.bias
            layer.bias = None if bias is None else bias.detach()  # a folded batch norm adds one
            self._converted_channel_counts.append(getattr(layer, "out_channels", 0))
        dtype = self._infer_activation_dtype()
        _add_hooks(layer, torch.dequantize, lambda x: torch.quantize_per_tensor(x, scale, zero_point, dtype))

    def _load_own_tensors(self, module: nn.Module, prefix: str) -> None:
        for name, tensor in (*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)):
            if prefix + name in self._state:
                saved_value = self._state.pop_item(prefix + name)
                _check_shape(prefix + name, saved_value, tensor)
                tensor.copy_(saved_value)
            elif name in module.state_dict():
                self._missing_keys.append(prefix + name)

    def _load_state_dict(self, module: nn.Module, prefix: str) -> nn.Module:
        """For PyTorch's own quantization modules, which load their own state."""
        try:
            state = module.state_dict()  # carries the format versions that PyTorch's loaders ask for
            state.clear()
            state.update(self._state.pop_items(prefix))
            module.load_state_dict(state)
        except (KeyError, RuntimeError) as error:
            raise Error(f"the checkpoint does not fit the model at '{prefix.rstrip('.')}': {error}") from error
        return module


def _check_shape(key: str, saved_value: torch.Tensor, expected: torch.Tensor) -> None:
    if saved_value.shape != expected.shape:
        raise Error(
            f"the checkpoint's '{key}' has the shape {tuple(saved_value.shape)}, but the model's has "
            f"{tuple(expected.shape)}. Build the model with the arguments that it was trained with."
        )


def _apply_fx_quantization(model: nn.Module, converted_dtype: torch.dtype | None) -> nn.Module:
    """Repeats prepare_qat_fx, and convert_fx for a `converted_dtype`. All default settings place quantizers alike."""
    if converted_dtype == torch.qint8:
        raise Error(
            "the checkpoint comes from convert_fx with qint8 activations, and such settings also change where the "
            "quantizers are. Pass the converted model itself, or a checkpoint saved before convert."
        )
    prepared_model = quantize_fx.prepare_qat_fx(model.train(), quantization.get_default_qat_qconfig_mapping(), ())
    if converted_dtype:
        return quantize_fx.convert_fx(prepared_model.eval())
    for name, module in list(prepared_model.named_modules(remove_duplicate=False)):
        if isinstance(module, quantization.FakeQuantizeBase):
            prepared_model.set_submodule(name, nn.Identity())  # the checkpoint determines its range
    return prepared_model
