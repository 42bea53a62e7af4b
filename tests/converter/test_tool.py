"""Tests octavo-convert's command line: output files, exit codes and messages."""

import json
import math
import os
import shutil
import struct
import subprocess
import sys
import tempfile
import unittest
import zlib
from pathlib import Path

FIXTURES = Path(__file__).resolve().parent.parent / "exporters" / "fixtures"
TOOLS = Path(os.environ["OCTAVO_BIN"]).resolve()
MODEL = FIXTURES / "brevitas" / "model.onnx"
INPUT = FIXTURES / "brevitas" / "input.npy"
FLOAT_MODEL = FIXTURES / "aimet_encodings_1" / "model.onnx"


def write_png(path, size, seed, contrast=100):
    """Writes an RGB image of sinusoids whose frequency depends on `seed`."""

    def encode_chunk(chunk_type, data):
        return struct.pack(">I", len(data)) + chunk_type + data + struct.pack(">I", zlib.crc32(chunk_type + data))

    def encode_row(y):
        waves = (math.sin((x * (seed + 1) + y * (c + 1)) / 7 + c) for x in range(size) for c in range(3))
        return bytes([0, *(round(128 + contrast * wave) for wave in waves)])

    header = encode_chunk(b"IHDR", struct.pack(">IIBBBBB", size, size, 8, 2, 0, 0, 0))
    pixels = encode_chunk(b"IDAT", zlib.compress(b"".join(map(encode_row, range(size)))))
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + header + pixels + encode_chunk(b"IEND", b""))


class ConverterCase(unittest.TestCase):
    def setUp(self):
        self.directory = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.directory)
        self.output = self.directory / "out put é.octavo"

    def convert(self, model, *options, code=0, output=None, **environment):
        command = [TOOLS / "octavo-convert", model, "-o", output or self.output, *options]
        process = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, check=False)
        self.assertEqual(process.returncode, code, process.stderr)
        return process

    def assert_rejected(self, expected_message, model, *options, code=1, **convert_options):
        self.assertIn(expected_message, self.convert(model, *options, code=code, **convert_options).stderr)
        self.assertFalse(self.output.exists())


class ToolTest(ConverterCase):
    def test_conversion_is_reproducible(self):
        self.assertIn("5 of 5 convolutions in int8", self.convert(MODEL, "--require-int8").stdout)
        expected = self.output.read_bytes()
        self.assertEqual(self.convert(shutil.copy(MODEL, self.directory / "copy.onnx"), "--quiet").stdout, "")
        self.assertEqual(self.output.read_bytes(), expected)

    def test_json_reports_float_layers_and_scales(self):
        model = FIXTURES / "modelopt" / "model.onnx"
        self.assert_rejected("ConvTranspose", model, "--require-int8")
        summary = json.loads(self.convert(model, "--json").stdout)
        self.assertEqual([layer["int8"] for layer in summary["layers"]].count(False), 1)
        self.assertTrue(all(quantizer["scale"] > 0 and quantizer["origin"] for quantizer in summary["quantizers"]))
        self.assertEqual(summary["file_bytes"], self.output.stat().st_size)

    def test_verification_decides_whether_the_file_is_written(self):
        mismatched_path = FIXTURES / "brevitas_4_bit" / "expected.npy"
        self.assert_rejected("differs from the expected", MODEL, "--verify", INPUT, "--expect", mismatched_path, code=3)
        self.assert_rejected("but the model's output is", MODEL, "--verify", INPUT, "--expect", INPUT)
        self.assert_rejected("--expect", MODEL, "--verify", INPUT, code=2)
        process = self.convert(MODEL, "--verify", INPUT, "--expect", MODEL.with_name("expected.npy"), "--json")
        self.assertTrue(json.loads(process.stdout)["verification"][0]["passed"])

    def test_failure_preserves_existing_output(self):
        self.output.write_text("old")
        corrupt_path = self.directory / "broken.onnx"
        for content, expected_message in [
            (MODEL.read_bytes()[:3000], "truncated"),
            (b"", "empty"),
            (b"hello\n", "not an ONNX"),
        ]:
            corrupt_path.write_bytes(content)
            self.assertIn(expected_message, self.convert(corrupt_path, code=1).stderr)
        self.assertEqual(self.output.read_text(), "old")
        self.assertEqual(len(list(self.directory.iterdir())), 2)

    @unittest.skipUnless(Path("/dev/full").exists(), "needs a device that is always full")
    def test_stdout_write_error_preserves_existing_output(self):
        self.output.write_text("old")
        with open("/dev/full", "w") as full_device:
            command = [TOOLS / "octavo-convert", MODEL, "-o", self.output, "--json"]
            process = subprocess.run(command, stdout=full_device, stderr=subprocess.PIPE, text=True, check=False)
        self.assertEqual(process.returncode, 1)
        self.assertIn("standard output", process.stderr)
        self.assertEqual([file.read_bytes() for file in self.directory.iterdir()], [b"old"])

    @unittest.skipIf(os.geteuid() == 0, "root may write to anything")
    def test_read_only_output_is_not_overwritten(self):
        self.output.write_text("old")
        self.output.chmod(0o444)
        self.assertIn("cannot write", self.convert(MODEL, code=1).stderr)
        self.assertEqual(self.output.read_text(), "old")

    def test_operators_and_passes_can_be_listed(self):
        process = subprocess.run(
            [TOOLS / "octavo-convert", "--list-operators"], capture_output=True, text=True, check=True
        )
        self.assertIn("Conv", process.stdout.split("\n"))
        self.assertIn("== as lifted", self.convert(MODEL, "--dump-graph").stderr)

    def test_no_input_is_overwritten(self):
        for toolkit, suffix in [("torchao", ".data"), ("aimet_encodings_1", ".encodings")]:
            copy = shutil.copytree(FIXTURES / toolkit, self.directory / toolkit)
            (copy / "link").symlink_to("model.onnx")
            for target in [copy / "model.onnx", copy / "link", next(copy.glob(f"*{suffix}"))]:
                original_bytes = target.read_bytes()
                self.assert_rejected("would overwrite", copy / "model.onnx", output=target)
                self.assertEqual(target.read_bytes(), original_bytes)

    def test_external_data_must_be_inside_the_model_directory(self):
        copy = shutil.copytree(FIXTURES / "torchao", self.directory / "model")
        model, data = copy / "model.onnx", next(copy.glob("*.data"))
        outside_path = data.rename(self.directory / data.name[3:])
        self.assert_rejected("is missing", model)
        data.symlink_to(outside_path)
        self.assert_rejected("outside its directory", model)
        data.unlink()
        data.write_bytes(outside_path.read_bytes()[:100])
        self.assert_rejected("truncated", model)
        model.write_bytes(model.read_bytes().replace(data.name.encode(), f"../{outside_path.name}".encode()))
        self.assert_rejected("outside its directory", model)

    def test_image_conventions_are_recorded(self):
        self.assert_rejected("has 3 channels", MODEL, "--mean", "1,2")
        self.assert_rejected("deviation is zero", MODEL, "--deviation", "0")

        def convert_to_bytes(*options):
            self.convert(MODEL, *options)
            return self.output.read_bytes()

        expected = convert_to_bytes("--range", "255", "--mean", "-1")
        self.assertEqual(expected, convert_to_bytes("--range=255", "--input-mean=-1,-1,-1", "--output-mean=-1"))
        self.assertEqual(
            len({expected, convert_to_bytes(), convert_to_bytes("--input-bgr"), convert_to_bytes("--bgr")}), 4
        )

    def test_python_exporter_is_spawned_without_a_shell(self):
        model = self.directory / "-a $(b); 'c'.pt"
        shutil.copy(MODEL, model)
        self.assert_rejected("OCTAVO_PYTHON", model, OCTAVO_PYTHON=str(self.directory / "absent"))
        python = self.directory / "python"
        python.write_text(f"#!{sys.executable}\nimport shutil, sys\nshutil.copy(*sys.argv[3:])\n")
        python.chmod(0o755)
        temporary_directory = self.directory / "scratch"
        temporary_directory.mkdir()
        self.convert(model, OCTAVO_PYTHON=str(python), TMPDIR=str(temporary_directory))
        self.assertEqual(list(temporary_directory.iterdir()), [])


if __name__ == "__main__":
    unittest.main()
