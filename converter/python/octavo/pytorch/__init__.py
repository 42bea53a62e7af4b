"""Translates PyTorch models to plain Q/DQ ONNX. All folding and fusing is left to octavo-convert."""

import importlib.util
import sys

from ..errors import Error

if _missing_packages := [name for name in ("torch", "onnx") if importlib.util.find_spec(name) is None]:
    raise Error(
        f"reading a PyTorch model needs {' and '.join(_missing_packages)}, which {sys.executable} lacks. "
        f"Run `{sys.executable} -m pip install {' '.join(_missing_packages)}`, "
        "or point OCTAVO_PYTHON at a Python that has torch and onnx."
    )
