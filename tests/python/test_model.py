import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import octavo
import pytest
from octavo import tools
from PIL import Image


@pytest.fixture
def model(upscaler_path):
    return octavo.Model(upscaler_path, threads=2)


def make_tensor(height=9, width=11, batch_size=1):
    return np.random.default_rng(0).random((batch_size, 3, height, width), np.float32)


def test_the_output_equals_that_of_octavo_run(model, upscaler_path, tmp_path):
    np.save(tmp_path / "x.npy", make_tensor())
    tools.run_tool("octavo-run", [upscaler_path, tmp_path / "x.npy", "-o", tmp_path / "y.npy"])
    np.testing.assert_array_equal(model.run(make_tensor()), np.load(tmp_path / "y.npy"), strict=True)
    portable_model = octavo.Model(upscaler_path.read_bytes(), isa="portable")
    assert portable_model.isa == "portable"
    np.testing.assert_array_equal(portable_model.run(make_tensor()), model.run(make_tensor()))
    assert (model.inputs[0].dtype, model.inputs[0].layout, model.outputs[0].channels) == ("float32", "NCHW", 3)


@pytest.mark.parametrize(
    ("controls", "options"),
    [
        ({"scale": 1.5, "alpha": "model"}, ["--scale", "1.5", "--alpha", "model"]),
        ({"output_size": (7, 0), "border": "wrap"}, ["--output-size", "7x0", "--border", "wrap"]),
    ],
)
def test_controls_equal_those_of_octavo_run(model, upscaler_path, tmp_path, controls, options):
    pixels = np.random.default_rng(0).integers(0, 256, (9, 11, 4), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "x.png")
    tools.run_tool("octavo-run", [upscaler_path, tmp_path / "x.png", "-o", tmp_path / "y.png", *options])
    np.testing.assert_array_equal(model.run_image(pixels, **controls), Image.open(tmp_path / "y.png"))
    assert model.run_image(pixels).shape == (18, 22, 4)


def test_contiguous_arrays_are_not_copied(model):
    x, out = make_tensor(64, 64), np.empty((1, 3, 128, 128), np.float32)
    x.flags.writeable = False
    tracemalloc.start()
    result = model.run(x, out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result is out
    assert peak < x.nbytes / 4
    np.testing.assert_array_equal(out, model.run(x))


def test_strided_byte_swapped_and_float64_arrays_are_accepted(model):
    x = make_tensor()
    for array in (np.asfortranarray(x), x.astype(">f4"), x.astype(np.float64), x[..., ::-1].copy()[..., ::-1]):
        np.testing.assert_array_equal(model.run(array), model.run(x))


def test_run_image_matches_run(model):
    image = (make_tensor()[0].transpose(1, 2, 0) * 255).astype(np.uint8)
    expected = model.run(image.transpose(2, 0, 1)[None] / 255)[0].transpose(1, 2, 0).clip(0, 1) * 255
    actual = model.run_image(image)
    assert actual.dtype == np.uint8
    np.testing.assert_allclose(actual, expected, atol=0.501)
    np.testing.assert_array_equal(model.run_image(image[..., ::-1], bgr=True), actual[..., ::-1])
    assert model.run_image(image[..., 0]).shape == (18, 22)


def test_pillow_modes_are_converted_to_gray_or_rgb(model):
    rgba = Image.fromarray(np.random.default_rng(0).integers(0, 256, (9, 11, 4), np.uint8))
    rgb, transparent_palette = rgba.convert("RGB"), rgba.convert("RGB").quantize(4)
    transparent_palette.info["transparency"] = 0
    cases = [(rgb.convert(mode), "RGB") for mode in ("P", "CMYK", "YCbCr", "HSV", "RGBX")]
    cases += [(rgb.convert("1"), "L"), (rgb.convert("L").convert("I"), "L"), (rgba.convert("LA").convert("La"), "LA")]
    cases += [(image, "RGBA") for image in (rgba, rgba.convert("RGBa"), rgba.quantize(), transparent_palette)]
    for image, expected_mode in cases:
        expected = model.run_image(np.asarray(image.convert(expected_mode)))
        np.testing.assert_array_equal(model.run_image(image), expected, image.mode, strict=True)
    samples_16_bit = np.asarray(rgb)[..., 0].astype(np.uint16) * 250
    for image in (Image.fromarray(samples_16_bit), Image.fromarray(samples_16_bit.astype(np.int32))):
        np.testing.assert_array_equal(model.run_image(image), model.run_image(samples_16_bit), strict=True)


def test_a_one_channel_model_runs_on_each_channel_or_on_the_luma(tmp_path):
    import torch

    threshold = torch.nn.Sequential(torch.nn.Conv2d(1, 1, 1), torch.nn.ReLU())
    threshold[0].weight.data[:], threshold[0].bias.data[:] = 1, -0.4
    torch.onnx.export(threshold, (torch.zeros(1, 1, 4, 4),), tmp_path / "m.onnx", dynamo=False)
    red = np.full((4, 4, 3), (255, 0, 0), np.uint8)
    per_channel_result, luma_result = [255 - 102, 0, 0], [255 - 76, 0, 0]  # the luma of red is 76, and goes to 0
    for options, default in (([], per_channel_result), (["--colour", "luma"], luma_result)):
        octavo.convert(tmp_path / "m.onnx", tmp_path / "m.octavo", options=["--allow-unquantized", *options])
        model = octavo.Model(tmp_path / "m.octavo")
        assert ("each channel" in model.pictures) == (default == per_channel_result)
        for color_mode, expected in (("luma", luma_result), ("each-channel", per_channel_result), (None, default)):
            assert model.run_image(red, colour=color_mode)[0, 0].tolist() == expected


@pytest.mark.parametrize(
    "zero_point, options, mapping",
    [
        (np.uint8(128), [], "-1..1"),
        (np.int8(0), [], "-1..1"),
        (np.int8(0), ["--limited-range", "--range", "1"], "0.0627..0.922"),
        (np.uint8(128), ["--range", "2"], "0..2"),
    ],
)
def test_the_summary_and_the_model_report_the_same_image_mapping(tmp_path, zero_point, options, mapping):
    import onnx

    source = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 13]>
        negative (float[1, 1, h, w] x) => (float[1, 1, h, w] y)
        <float scale = {{{2 / 255}}}, {zero_point.dtype} zero = {{{zero_point}}}> {{
            quantized = QuantizeLinear(x, scale, zero)
            dequantized = DequantizeLinear(quantized, scale, zero)
            y = Neg(dequantized)
        }}""")
    onnx.save(source, tmp_path / "m.onnx")
    summary = octavo.convert(tmp_path / "m.onnx", tmp_path / "m.octavo", options=options)
    model = octavo.Model(tmp_path / "m.octavo")
    assert model.pictures in summary
    assert model.pictures.count(f" as {mapping} ") == 2
    assert model.run_image(np.uint8([[55]]))[0, 0] == pytest.approx(200 if mapping == "-1..1" else 0, abs=1)


def test_a_pickled_model_keeps_its_content_and_options(upscaler_path, tmp_path):
    path = tmp_path / "moved.octavo"
    path.write_bytes(upscaler_path.read_bytes())
    model = octavo.Model(path, isa="portable")
    expected = model.run(make_tensor())
    path.unlink()
    copy = pickle.loads(pickle.dumps(model))
    assert copy.isa == "portable"
    np.testing.assert_array_equal(copy.run(make_tensor()), expected)


@pytest.mark.parametrize("size", [8, 1500])
def test_python_exits_while_a_daemon_thread_runs_the_model(upscaler_path, size):
    script = f"""
import sys, threading, time, numpy, octavo
model, x = octavo.Model(sys.argv[1], threads=2), numpy.zeros((1, 3, {size}, {size}), numpy.float32)
def run_forever():
    while True:
        model.run(x)
class SlowShutdown:
    def __del__(self, sleep=time.sleep):
        sleep(0.3)
sys.modules["kept"] = SlowShutdown()
threading.Thread(target=run_forever, daemon=True).start()
time.sleep(0.05)
"""
    process = subprocess.run(
        [sys.executable, "-c", script, upscaler_path], capture_output=True, timeout=60, check=False
    )
    assert (process.returncode, process.stderr) == (0, b"")


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda m: m.run(make_tensor()[:, :2]), "channel"),
        (lambda m: m.run(make_tensor()[0]), "the model takes"),
        (lambda m: m.run(make_tensor().astype(np.uint8)), "float32"),
        (lambda m: m.run(make_tensor().astype(np.int64)), "float32"),
        (lambda m: m.run("photo.png"), "array of numbers"),
        (lambda m: m.run(make_tensor(), make_tensor()), "input"),
        (lambda m: m.run(make_tensor(), out=np.empty((1, 3, 18, 21), np.float32)), "22"),
        (lambda m: m.run(make_tensor(), out=np.empty((1, 3, 18, 44), np.float32)[..., ::2]), "contiguous"),
        (lambda m: m.run_image(make_tensor()), "height x width"),
        (lambda m: m.run_image(make_tensor()[0, 0] * 255), "Divide it by 255"),
        (lambda m: m.run_image(Image.new("F", (4, 4), 200)), "Divide it by 255"),
        (lambda m: m.run_image(Image.new("RGB", (4, 4)), bgr=True), "never BGR"),
        (lambda m: m.run_image(make_tensor()[0, 0], colour="all"), "each-channel"),
        (lambda m: m.run_image(make_tensor()[0, 0], scale=0), "positive"),
        (lambda m: m.run_image(make_tensor()[0, 0], output_size=(0, 0)), "one may be 0"),
        (lambda m: octavo.Model("absent.octavo"), "cannot read"),
        (lambda m: octavo.Model(b"not a model" * 9), "not an .octavo"),
    ],
)
def test_invalid_calls_raise_an_error_with_the_cause(model, call, message):
    with pytest.raises(octavo.Error, match=message):
        call(model)
    assert model.run(make_tensor()).shape == (1, 3, 18, 22)


def test_threads_share_a_model(model):
    inputs = [make_tensor(30 + i, 40) for i in range(12)]
    with ThreadPoolExecutor(4) as pool:
        for actual, x in zip(pool.map(model.run, inputs), inputs, strict=True):
            np.testing.assert_array_equal(actual, model.run(x))


@pytest.mark.skipif(os.name != "posix", reason="needs fork")
def test_a_forked_child_runs_the_model(model):
    x = make_tensor(200, 200)
    expected = model.run(x)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: np.testing.assert_equal(model.run(x), expected), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_a_run_releases_the_gil_and_stops_on_sigint(upscaler_path):
    model = octavo.Model(upscaler_path, threads=1, isa="portable")
    # Untouched pages cost nothing, and the entire run would take many seconds.
    x, out = np.zeros((64, 3, 512, 512), np.float32), np.zeros((64, 3, 1024, 1024), np.float32)
    sentinel = np.float32(12345)
    out[0, 0, 0, 0] = out[-1, -1, -1, -1] = sentinel

    def interrupt_once_running():
        while out[0, 0, 0, 0] == sentinel:
            time.sleep(0.001)
        signal.raise_signal(signal.SIGINT)

    previous_handler = signal.signal(
        signal.SIGINT, signal.default_int_handler
    )  # a background job starts with it ignored
    threading.Thread(target=interrupt_once_running, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        model.run(x, out=out)
    signal.signal(signal.SIGINT, previous_handler)
    assert out[-1, -1, -1, -1] == sentinel
    assert model.run(make_tensor()).shape == (1, 3, 18, 22)
