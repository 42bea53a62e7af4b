"""Converts and quantizes image networks, verifies the .octavo files and runs them on NumPy arrays.

Each part loads on first use, so `python -m octavo.export` can say what is missing in a bare interpreter.
"""

import importlib
from typing import TYPE_CHECKING

from .errors import Error

__all__ = ["Error", "Model", "Port", "Verification", "convert", "prepare_qat", "verify"]

if TYPE_CHECKING:
    from .conversion import convert
    from .model import Model, Port
    from .qat import prepare_qat
    from .verification import Verification, verify
else:
    _MODULE_NAMES = {"convert": "conversion", "Model": "model", "Port": "model"}
    _MODULE_NAMES.update(Verification="verification", verify="verification", prepare_qat="qat")

    def __getattr__(name):
        if name not in _MODULE_NAMES:
            raise AttributeError(f"module 'octavo' has no attribute {name!r}")
        return getattr(importlib.import_module(f".{_MODULE_NAMES[name]}", __name__), name)

    def __dir__():
        return __all__
