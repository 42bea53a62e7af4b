"""A small sample of the random models of harness.py, and tests on specific TFLite graphs."""

import numpy as np
import octavo
import pytest
from harness import FRAMEWORKS, check_seeds
from tflite_models import FeatureMap, TfliteModelBuilder

MODEL_COUNT = 100


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_random_models_match_reference_or_are_rejected(framework, tmp_path):
    statistics = check_seeds(framework, range(MODEL_COUNT), tmp_path)
    assert not statistics.failures
    # Without these limits, rejecting every model would pass.
    assert statistics.rejected_conversions.total() <= MODEL_COUNT // 8, statistics.rejected_conversions
    assert statistics.matching_run_count >= 2 * MODEL_COUNT


def convert_and_load(builder, output, directory, *options):
    path = directory / "model.tflite"
    path.write_bytes(builder.serialize_model(output))
    octavo.convert(path, directory / "model.octavo", options=["--allow-unquantized", *options])
    return octavo.Model(directory / "model.octavo")


@pytest.fixture
def builder():
    """An empty float32 TFLite model with two channels and a dynamic size."""
    builder = TfliteModelBuilder(0)
    builder.is_int8, builder.has_dynamic_size = False, True
    builder.add_feature_map(1, 1, 2)
    return builder


def test_unknown_tflite_option_or_input_is_rejected(builder, tmp_path):
    x = FeatureMap(0, 1, 1, 2)
    builder.add_op("RELU", [x], y := builder.add_feature_map(1, 1, 2), "LeakyRelu", alpha=0.5)
    with pytest.raises(octavo.Error, match=r"layer 't1' \(RELU with an unknown option\)"):
        convert_and_load(builder, y, tmp_path)
    builder.add_op("LEAKY_RELU", [x, [0.5]], y := builder.add_feature_map(1, 1, 2), "LeakyRelu", alpha=0.5)
    with pytest.raises(octavo.Error, match="LEAKY_RELU with an unknown input"):
        convert_and_load(builder, y, tmp_path)


def test_tflite_model_converts_with_the_suggested_outputs_option(builder, tmp_path):
    x = FeatureMap(0, 1, 1, 2)
    channel_sum = builder.add_op("SUM", [x, [3]], builder.add_feature_map(1, 1, 1), "Reducer", keepDims=True)
    update_output = builder.add_op(
        "DYNAMIC_UPDATE_SLICE", [x, channel_sum, [0, 0, 0, 1]], builder.add_feature_map(1, 1, 2)
    )
    y = builder.add_op("SIN", [update_output], builder.add_feature_map(1, 1, 2))
    with pytest.raises(octavo.Error, match=f"--outputs 't{update_output.index}'"):
        convert_and_load(builder, y, tmp_path)
    truncated_model = convert_and_load(builder, y, tmp_path, "--outputs", f"t{update_output.index}")
    assert truncated_model.run(np.float32([[[[1, 2], [3, 4]]]])).ravel().tolist() == [1, 3, 3, 7]
