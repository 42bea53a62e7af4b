"""Runs the code of docs/recipes.md as it is written, except for the number of training steps."""

import random
import re
import sys
from pathlib import Path

import numpy as np
import pretrained
import pytest
import torch
from PIL import Image

ROOT = Path(__file__).parents[2]


def run_recipe(heading, variables):
    section = (ROOT / "docs/recipes.md").read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    code = re.findall(r"```python\n(.*?)```", section, re.S)[-1]
    exec(code.replace("STEP_COUNT, CROP_SIZE = 2000,", "STEP_COUNT, CROP_SIZE = 10,"), variables)
    return variables


@pytest.fixture(autouse=True)
def change_to_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_pytorch_recipes_upscale_an_image(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "network", pretrained)
    torch.save(pretrained.load_upscaler().state_dict(), "weights.pth")
    image = pretrained.write_photos(tmp_path / "photos")
    Image.fromarray(image).save("test.png")
    random.seed(0)
    variables = {"__name__": "recipe"}
    for heading in ("PyTorch", "Fine-tuning", "Lightning"):
        assert run_recipe(heading, variables).pop("psnr") > 50
        result = np.asarray(Image.open("result.png").reduce(3), float)
        assert np.abs(result - image).mean() < 4
        Path("result.png").unlink()


@pytest.mark.parametrize("fixture", ["tfmot/model.tflite", "modelopt/model.onnx"])
def test_the_toolkit_recipe_verifies_an_export(fixture):
    """The toolkits are too large to install here, so their recorded files and outputs replace them."""
    model = ROOT / "tests/exporters/fixtures" / fixture
    arrays = {"x": np.load(model.with_name("input.npy")), "expected": np.load(model.with_name("expected.npy"))}
    assert run_recipe("Your own toolkit", {"exported_file": model, **arrays})["result"].passed
