"""Tests octavo-convert's model loading: ncnn files, detection of unsupported formats, and the Python exporter."""

import gzip
import io
import json
import os
import signal
import struct
import subprocess
import sys
import unittest
import zipfile

from test_tool import MODEL, TOOLS, ConverterCase, write_png

PARAM = """7767517
3 3
Input input 0 1 data
Reorg unshuffle 1 1 data blocks 0=2
Convolution conv 1 1 blocks result 0=1 1=1 5=1 6=12 9=2 -23310=1,1.000000e-01
"""
WEIGHTS = struct.pack("<I13f", 0, *(index**0.5 for index in range(13)))


def create_zip(name, content):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(name, content)
    return stream.getvalue()


class NcnnFilesTest(ConverterCase):
    def write_model(self, param=PARAM, weights=WEIGHTS, encoding="utf-8"):
        (self.directory / "model.param").write_bytes(param.encode(encoding))
        (self.directory / "model.bin").write_bytes(weights)
        return self.directory / "model.param"

    def convert_to_bytes(self, path):
        self.convert(path, "--allow-unquantized")
        return self.output.read_bytes()

    def test_input_channel_count_is_deduced_and_size_is_dynamic(self):
        path = self.write_model(PARAM.replace("1 data\n", "1 data 0=64 1=64\n"))
        (port,) = json.loads(self.convert(path, "--allow-unquantized", "--json").stdout)["inputs"]
        self.assertEqual((port["name"], port["channels"], port["fixed_width"]), ("data", 3, 0))

    def test_traced_size_in_an_interp_fixes_the_input_size(self):
        layers = ["Input input 0 1 x 2=3", "Interp resize 1 1 x y 0=1 3=24 4=32", "BinaryOp add 2 1 x y sum"]
        path = self.write_model("\n".join(["7767517", "3 3", *layers]), b"")
        (port,) = json.loads(self.convert(path, "--allow-unquantized", "--json").stdout)["inputs"]
        self.assertEqual((port["fixed_height"], port["fixed_width"]), (24, 32))

    def test_either_file_can_be_passed_and_neither_is_overwritten(self):
        path = self.write_model()
        self.assert_rejected("would overwrite", path, "--allow-unquantized", output=path.with_suffix(".bin"))
        self.assert_rejected("would overwrite", path.with_suffix(".bin"), "--allow-unquantized", output=path)
        self.assertEqual(self.convert_to_bytes(path.with_suffix(".bin")), self.convert_to_bytes(path))

    def test_line_endings_and_spacing_do_not_matter(self):
        expected = self.convert_to_bytes(self.write_model())
        for old_text, new_text in [
            ("\n", "\r\n"),
            ("\n", "\r"),
            ("\n", " \n\t\n"),
            (" ", " \t"),
            ("7767517", "\ufeff7767517"),
        ]:
            with self.subTest(new_text):
                self.assertEqual(
                    self.convert_to_bytes(self.write_model(PARAM.replace(old_text, new_text).rstrip())), expected
                )

    def test_invalid_graph_is_rejected_with_its_cause(self):
        for old_text, new_text, expected_message in [
            ("7767517", "7767516", "not an ncnn .param file"),
            ("3 3", "4 4", "fewer layers than the 4"),
            ("3 3", "2 2", "more layers than the 2"),
            ("1 blocks result", "1 absent result", "'absent', which no earlier layer writes"),
            ("blocks result", "blocks data", "'data' is written twice"),
            ("6=12", "6=12.0", "'12.0' is not a 32-bit integer"),
            ("0=1 1=1", "0=5 1=1", "weight_data_size"),
            ("=1,1.000000e-01", "=1,0,1", "does not have the length"),
            ("9=2", "9=7", "activation_type 7"),
            ("9=2", "9=2 29=1", "layer 'conv' (Convolution): its parameter '29=1' is not supported"),
            ("Reorg", "LSTM", "layer 'unshuffle' (LSTM): not among the supported"),
            ("Reorg unshuffle 1 1 data blocks 0=2", "F.pad pad 1 1 data blocks", "pnnx left"),
            ("Reorg unshuffle 1 1 data blocks 0=2", "Crop crop 1 1 data blocks 9=1, 10=13, 11=0,", "as in 2=3"),
        ]:
            with self.subTest(expected_message):
                self.assert_rejected(
                    expected_message, self.write_model(PARAM.replace(old_text, new_text)), "--allow-unquantized"
                )
        self.assert_rejected("save it as UTF-8", self.write_model(encoding="utf-16"))

    def test_invalid_weights_are_rejected_with_their_cause(self):
        for weights, expected_message in [
            (WEIGHTS[:-1], "truncated"),
            (WEIGHTS + bytes(8), "8 bytes that no layer reads"),
            (struct.pack("<I", 0x000D4B38) + bytes(12), "ncnn2int8"),
            (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        ]:
            with self.subTest(expected_message):
                self.assert_rejected(expected_message, self.write_model(weights=weights))
        (self.directory / "model.bin").unlink()
        self.assert_rejected("model.bin', which is missing", self.directory / "model.param")


class UnsupportedFormatTest(ConverterCase):
    def test_format_is_named(self):
        for name, content, description in [
            ("a.onnx", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
            ("a.pth", b"\n\n<!DOCTYPE html>\n<html>", "HTML page"),
            ("a.h5", b"\x89HDF\r\n\x1a\n", "Keras"),
            ("a.zip", create_zip("metadata.json", '{"keras_version": "3"}'), "Keras"),
            ("b.zip", create_zip("model.onnx", MODEL.read_bytes()), "Extract"),
            ("a.tgz", gzip.compress(b"model"), "Extract"),
            ("pytorch_model.bin", create_zip("archive/data.pkl", "."), "end in .pth"),
            ("a.txt", PARAM.encode(), "NAME.param"),
            ("a.param.bin", struct.pack("<3i", 7767517, 3, 3), "ncnn2mem"),
            ("a.pnnx.param", b"7767517\n1 1\npnnx.Input input 0 1 0\n", ".ncnn.param"),
            ("a.pb", b"\n\x05model", "TensorFlow"),
            ("a.MLMODEL", b"\x08\x04", "Core ML"),
            ("ir.xml", b'<?xml version="1.0"?>\n<net name="a" version="11">', "OpenVINO"),
            ("ir.bin", bytes(16), "OpenVINO"),
            ("alone.bin", bytes(16), "pass the .param"),
            ("a.engine", bytes(16), "TensorRT"),
            ("a.gguf", b"GGUF\3\0\0\0", "GGUF"),
            ("a.ort", b"\x14\0\0\0ORTM", "ONNX Runtime"),
        ]:
            with self.subTest(name):
                (self.directory / name).write_bytes(content)
                self.assert_rejected(description, self.directory / name)
        write_png(self.directory / "photo.png", 8, 0)
        self.assert_rejected("an image", self.directory / "photo.png")
        self.convert(MODEL, output=self.directory / "converted")
        self.assert_rejected("octavo-run", self.directory / "converted")

    def test_directory_format_is_named(self):
        (self.directory / "saved_model.pb").write_bytes(b"\x08\x01")
        self.assert_rejected("SavedModel", self.directory)
        (self.directory / "a.mlpackage").mkdir()
        self.assert_rejected("Core ML", f"{self.directory}/a.mlpackage/")

    def test_name_does_not_reject_a_valid_model(self):
        (self.directory / "model.pb").write_bytes(MODEL.read_bytes())
        self.convert(self.directory / "model.pb")


class PythonExporterTest(ConverterCase):
    def test_signal_terminates_the_exporter_and_removes_its_files(self):
        model = self.directory / "model.safetensors"
        model.touch()
        # A wrapper script, whose child inherits the pipe and reports when it has a temporary directory.
        script = "import tempfile, time; tempfile.mkdtemp(); print(flush=True); time.sleep(60); print('survived')"
        python = self.directory / "python"
        python.write_text(f'#!/bin/sh\n"{sys.executable}" -c "{script}"\nexit 1\n')
        python.chmod(0o755)
        environment = os.environ | {"OCTAVO_PYTHON": str(python), "TMPDIR": str(self.directory)}
        command = [TOOLS / "octavo-convert", model, "-o", self.output]
        for signal_number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
            # A signal that the test runner ignores would stay ignored.
            self.addCleanup(signal.signal, signal_number, signal.signal(signal_number, signal.SIG_DFL))
            with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
                self.assertEqual(process.stdout.readline(), b"\n")
                process.send_signal(signal_number)
                self.assertEqual(process.stdout.read(), b"")
                self.assertEqual(process.wait(), -signal_number)
            self.assertEqual(set(self.directory.iterdir()), {model, python})


if __name__ == "__main__":
    unittest.main()
