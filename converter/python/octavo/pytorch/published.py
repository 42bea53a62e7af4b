"""Weights without code, whose architecture the spandrel package identifies."""

import importlib
import importlib.util
import sys
from collections.abc import Mapping
from typing import Any

import torch
from torch.nn import functional

from ..errors import Error, summarize_error

CHECKPOINT_ADVICE = """\
A checkpoint or state dict holds weights but no graph. In Python, give it with the float model that it came from:
    octavo.convert(MyNetwork(), "model.octavo", checkpoint="model.ckpt")"""


class PublishedModel(torch.nn.Module):
    """A spandrel descriptor as a module on 0..1, which pads an image to its size requirements and crops the result."""

    def __init__(self, descriptor: Any) -> None:
        super().__init__()
        if descriptor.purpose == "Inpainting":
            raise Error("an inpainting model takes an image and a mask. Pass descriptor.model with example=(a, b).")
        self.model, self.in_channels = descriptor.model, descriptor.input_channels
        self._descriptor = descriptor

    def forward(self, x: torch.Tensor) -> Any:
        requirements, scale = self._descriptor.size_requirements, self._descriptor.scale
        if requirements.none:
            return self._descriptor(x)
        # The descriptor pads like this too, but with a branch for each case.
        size: Any = x.shape[2:]
        multiple = requirements.multiple_of
        padded_size = [
            (torch.sym_max(extent, requirements.minimum) + multiple - 1) // multiple * multiple for extent in size
        ]
        if requirements.square:
            padded_size = [torch.sym_max(*padded_size)] * 2
        reflected_size = [torch.sym_min(padded_size[axis], 2 * size[axis] - 1) for axis in (0, 1)]
        for mode, old_size, new_size in (("reflect", size, reflected_size), ("replicate", reflected_size, padded_size)):
            x = functional.pad(x, (0, new_size[1] - old_size[1], 0, new_size[0] - old_size[0]), mode)
        return self._descriptor(x)[..., : size[0] * scale, : size[1] * scale]


def is_descriptor(item: Any) -> bool:
    spandrel = sys.modules.get("spandrel")  # whoever holds a descriptor has imported it
    return spandrel is not None and isinstance(item, spandrel.ModelBase)


def identify_architecture(state: Mapping[str, Any]) -> Any:
    """Returns spandrel's descriptor."""
    if importlib.util.find_spec("spandrel") is None:
        raise Error(
            "the file holds only weights, and identifying a published architecture needs spandrel: "
            f"`{sys.executable} -m pip install spandrel`.\n{CHECKPOINT_ADVICE}"
        )
    spandrel = importlib.import_module("spandrel")
    advice = ""
    try:
        importlib.import_module("spandrel_extra_arches").install(ignore_duplicates=True)
    except (ImportError, AttributeError) as error:  # it is optional, and its version 0.2 uses TorchScript
        advice = (
            " Those with restrictive licenses are in the package spandrel_extra_arches, which works with PyTorch 2.10 "
            f"and cannot be imported here ({summarize_error(error)})."
        )
    try:
        with torch.random.fork_rng(devices=[]):
            return spandrel.ModelLoader().load_from_state_dict(spandrel.canonicalize_state_dict(dict(state))).eval()
    except Exception as error:  # each architecture's loader fails in its own way on weights that only resemble it
        detail = f" ({type(error).__name__}: {summarize_error(error)})"
        cause = "" if isinstance(error, spandrel.UnsupportedModelError) else detail
        raise Error(
            f"the weights fit no architecture that spandrel {spandrel.__version__} knows{cause}.{advice}\n"
            f"{CHECKPOINT_ADVICE}"
        ) from error
