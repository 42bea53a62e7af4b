"""A fake quantizer rebuilt from a state dict.

The state holds the scale, the zero point and what the observer saw, but not the integer range. The range is found by
asking which of PyTorch's settings turns those observations into that scale and zero point.
"""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.ao import quantization

from ..errors import Error
from .quantization_params import QuantizationParams, make_unobserved_error
from .state import StateReader

_UNSIGNED_RANGES = [(0, 127), (0, 255), (0, 15)]
_SIGNED_RANGES = [(-128, 127), (-127, 127), (-64, 63), (-8, 7), (-7, 7)]
_EXACT_TOLERANCE = 1e-5
_MAX_SCALE_ERROR = 0.02  # devices and versions round differently; a range of another width is off by a factor of 2


class SavedQuantizer(torch.nn.Module):
    def __init__(self, state: StateReader, prefix: str, is_transposed: bool = False) -> None:
        super().__init__()
        self.is_enabled = bool(state.pop_item(f"{prefix}fake_quant_enabled"))
        self.scale, self.zero_point = state.pop_item(f"{prefix}scale").float(), state.pop_item(f"{prefix}zero_point")
        state.pop_item(f"{prefix}observer_enabled")
        observer_state = state.pop_items(f"{prefix}activation_post_process.")
        # The fixed quantizers after a sigmoid or tanh have no observer, and the range 0..255.
        has_observer = self.is_enabled and "min_val" in observer_state
        limits = self._find_range(observer_state, prefix) if has_observer else (0, 255)
        axis = None if self.scale.numel() == 1 else int(is_transposed)
        self.params = QuantizationParams.from_arguments(self.scale, self.zero_point, *limits, axis)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.params.fake_quantize(x) if self.is_enabled else x

    def _find_range(self, observer_state: Mapping[str, torch.Tensor], prefix: str) -> tuple[int, int]:
        if observer_state["min_val"].isinf().all():
            raise make_unobserved_error(prefix.rstrip("."))
        is_weight = "weight_fake_quant" in prefix
        ranges = _SIGNED_RANGES + _UNSIGNED_RANGES if is_weight else _UNSIGNED_RANGES + _SIGNED_RANGES
        best_error, best_range = _MAX_SCALE_ERROR, None
        for limits, is_symmetric in itertools.product(ranges, (False, True)):
            for scale, zero_point in _iterate_qparams(observer_state, *limits, is_symmetric):
                error = float((scale / self.scale - 1).abs().max())
                if error < best_error and (zero_point - self.zero_point).abs().max() <= 1:
                    best_error, best_range = error, limits
            if best_error < _EXACT_TOLERANCE:
                break
        if best_range is None:
            raise Error(
                f"the checkpoint does not tell the integer range of '{prefix.rstrip('.')}'. "
                "Pass the model prepared as it was for training, instead of the float one."
            )
        return best_range


def _iterate_qparams(
    observer_state: Mapping[str, torch.Tensor], qmin: int, qmax: int, is_symmetric: bool
) -> Iterator[Any]:
    """The scale and zero point that an observer would give, then those of the fused fake quantizer."""
    observer_type: Any = (
        quantization.HistogramObserver if "histogram" in observer_state else quantization.MinMaxObserver
    )
    scheme = torch.per_tensor_symmetric if is_symmetric else torch.per_tensor_affine
    dtype = torch.qint8 if qmin < 0 else torch.quint8
    observer = observer_type(dtype=dtype, qscheme=scheme, quant_min=qmin, quant_max=qmax)
    for name, tensor in observer_state.items():
        setattr(observer, name, tensor)
    observer.bins = len(observer_state.get("histogram", ()))
    yield observer.calculate_qparams()

    min_values, max_values = (observer_state[name].reshape(-1).clone() for name in ("min_val", "max_val"))
    scale, zero_point = torch.ones_like(min_values), torch.zeros_like(min_values, dtype=torch.int32)
    switches = torch.tensor([0]), torch.tensor([1])  # observer_enabled and fake_quant_enabled
    arguments = min_values[:, None], *switches, min_values, max_values, scale, zero_point
    torch.fused_moving_avg_obs_fake_quant(*arguments, 0.0, qmin, qmax, 0, True, is_symmetric)
    yield scale, zero_point
