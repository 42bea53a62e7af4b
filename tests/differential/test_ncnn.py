"""Seeded random ncnn models against ncnn's Python package. OCTAVO_RANDOM_COUNT sets the models per layer family."""

import os

import ncnn
import numpy as np
import octavo
import pytest
from harness import describe_mismatch
from ncnn_models import LAYER_FAMILIES, NcnnModelBuilder

MODELS_PER_FAMILY = int(os.environ.get("OCTAVO_RANDOM_COUNT", "5"))


def run_ncnn(param_path, image):
    net = ncnn.Net()
    net.opt.num_threads = 1
    net.opt.use_vulkan_compute = net.opt.use_bf16_storage = False
    net.opt.use_fp16_storage = net.opt.use_fp16_packed = net.opt.use_fp16_arithmetic = False
    assert net.load_param(str(param_path)) == 0
    assert net.load_model(str(param_path.with_suffix(".bin"))) == 0
    with net.create_extractor() as extractor:
        extractor.input("in0", ncnn.Mat(image).clone())
        status, output = extractor.extract(net.output_names()[-1])
        assert status == 0
        return np.array(output)


@pytest.mark.parametrize("seed", range(MODELS_PER_FAMILY))
@pytest.mark.parametrize("family", LAYER_FAMILIES)
def test_random_model_matches_ncnn(family, seed, tmp_path):
    builder = NcnnModelBuilder(family, seed)
    param_path = builder.save_model(tmp_path)
    octavo.convert(param_path, tmp_path / "model.octavo", options=["--allow-unquantized", "--keep-float"])
    model = octavo.Model(tmp_path / "model.octavo", threads=1)
    for batch_size in (1, 2):
        images = builder.create_input(batch_size)
        expected = np.stack([run_ncnn(param_path, image) for image in images])
        assert describe_mismatch(model.run_all(images)[0], expected, 0) is None, param_path.read_text()
