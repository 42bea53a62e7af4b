"""Reads a checkpoint without running its code, and tracks which keys were used."""

import collections
import importlib
import importlib.util
import io
import os
import pickle
import re
import sys
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import torch

from ..errors import Error

# The names under which a pickle stores tensors.
_DATA_GLOBALS = re.compile(r"collections OrderedDict|torch\._utils _rebuild_(tensor|tensor_v2|qtensor|parameter)")
_STATE_KEYS = ("state_dict", "model_state_dict", "model", "params_ema", "params-ema", "params", "net")
_MAX_LISTED_KEYS = 6


def format_keys(keys: Sequence[str]) -> str:
    suffix = f" and {len(keys) - _MAX_LISTED_KEYS} more" if len(keys) > _MAX_LISTED_KEYS else ""
    return ", ".join(map(repr, keys[:_MAX_LISTED_KEYS])) + suffix


class StateReader:
    """The items that no module has consumed yet. A prefix is empty or ends with a dot."""

    def __init__(self, items: Mapping[str, Any], ignore: Sequence[str]) -> None:
        self._items = {key: item for key, item in items.items() if not key.startswith(tuple(ignore))}

    def __contains__(self, key: str) -> bool:
        return key in self._items

    def list_keys(self, prefix: str = "") -> list[str]:
        return [key for key in self._items if key.startswith(prefix)]

    def list_children(self, prefix: str) -> set[str]:
        return {key[len(prefix) :].partition(".")[0] for key in self.list_keys(prefix)}

    def count_suffixes(self, prefix: str, suffixes: Iterable[str]) -> int:
        """How many keys under `prefix` end in one of `suffixes`, looking through any QuantWrapper."""
        dotted_suffixes = tuple(f".{suffix}".replace(".module.", ".") for suffix in suffixes)
        keys = (f".{key[len(prefix) :]}".replace(".module.", ".") for key in self.list_keys(prefix))
        return sum(key.endswith(dotted_suffixes) for key in keys)

    def get_item(self, key: str) -> Any:
        return self._items.get(key)

    def pop_item(self, key: str) -> Any:
        if key not in self._items:
            raise Error(f"the checkpoint lacks '{key}'. Save the entire state dict.")
        item = self._items.pop(key)
        return item.cpu() if isinstance(item, torch.Tensor) else item

    def pop_items(self, prefix: str) -> dict[str, Any]:
        return {key[len(prefix) :]: self.pop_item(key) for key in self.list_keys(prefix)}


class _Placeholder:
    """Stands in for each class or function that a checkpoint names, as Lightning's do for their hyperparameters."""

    def __new__(cls, *_: Any) -> Any:
        return collections.OrderedDict()


class _RestrictedPickle:
    """Reads the format from before PyTorch 1.6, in which many upscalers are published. weights_only rejects it."""

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            return super().find_class(module, name) if _DATA_GLOBALS.fullmatch(f"{module} {name}") else _Placeholder

    @classmethod
    def load(cls, file: IO[bytes], **options: Any) -> Any:
        return cls.Unpickler(file, **options).load()


def _load_file(path: Path) -> Any:
    if path.suffix.lower() == ".safetensors":
        if importlib.util.find_spec("safetensors") is None:
            raise Error(f"reading {path} needs safetensors: `{sys.executable} -m pip install safetensors`.")
        return importlib.import_module("safetensors.torch").load(path.read_bytes())
    if not zipfile.is_zipfile(path):
        # From memory, torch.load reads only the pickle format, and not the still older tar archives.
        return torch.load(io.BytesIO(path.read_bytes()), "cpu", _RestrictedPickle, weights_only=False)
    names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
    with torch.serialization.safe_globals([(_Placeholder, name) for name in names]):
        return torch.load(path, map_location="cpu", weights_only=True)


def load_weights(checkpoint: Any, advice: str) -> Mapping[str, Any]:
    """Finds the state dict in a file or in its loaded content. `advice` ends the error if there is none."""
    content = checkpoint
    if isinstance(checkpoint, str | os.PathLike):
        try:
            content = _load_file(Path(checkpoint))
        except Error:
            raise
        except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
            raise Error(f"cannot read {checkpoint}: {error.strerror}.") from error
        except Exception as error:  # the readers fail in many ways on a truncated file
            raise Error(
                f"{checkpoint} is not a readable checkpoint: it is damaged or incomplete, or cannot be loaded without "
                "running code from it. If you trust it, load it with torch.load(path, weights_only=False), and pass "
                "the result to octavo.convert."
            ) from error
    if isinstance(content, Mapping):
        keys = list(content) if len(content) == 1 else _STATE_KEYS
        content = next((content[key] for key in keys if isinstance(content.get(key), Mapping)), content)
    if not isinstance(content, Mapping) or not any(isinstance(item, torch.Tensor) for item in content.values()):
        raise Error(
            f"found no state dict in the checkpoint, at the top or under {format_keys(_STATE_KEYS)}. If the file is a "
            f"pickled module, load it yourself and pass that module.\n{advice}"
        )
    return content


def read_state(checkpoint: Any, ignore: Sequence[str]) -> StateReader:
    weights = load_weights(checkpoint, "Otherwise pass the state dict itself as checkpoint=.")
    return StateReader(weights, [ignore] if isinstance(ignore, str) else ignore)
