import gc
import importlib
import os
import sys

import networks
import octavo
import pytest
import torch

os.environ["OCTAVO_PYTHON"] = sys.executable
torch.set_num_threads(1)
if "fbgemm" in torch.backends.quantized.supported_engines:
    torch.backends.quantized.engine = "fbgemm"  # the default engine's transposed convolution is wrong


def pytest_collection_finish():
    importlib.import_module("octavo.pytorch.translation")
    torch.export.export(torch.nn.ReLU(), (torch.ones(1),))  # imports the rest of PyTorch
    gc.freeze()  # else each full garbage collection traverses all those modules


def pytest_sessionfinish():
    gc.unfreeze()  # else extension modules report the frozen objects as leaks at exit


@pytest.fixture(autouse=True)
def seed_generator():
    torch.manual_seed(0)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.octavo"


@pytest.fixture(scope="session")
def upscaler():
    torch.manual_seed(1)
    return networks.prepare_eager(networks.Upscaler())


@pytest.fixture(scope="session")
def upscaler_path(upscaler, tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "upscaler.octavo"
    octavo.convert(upscaler, path, options=["--range", "1"])  # with random weights, its output is no image
    return path
