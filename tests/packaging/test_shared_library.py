"""Tests the shared library through ctypes: test_shared_library.py LIBRARY WRITE_TEST_MODELS NM."""

import ctypes
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

LIBRARY_PATH, MODEL_WRITER_PATH, NM_PATH = sys.argv[1:]
HEADER_PATH = Path(__file__).parents[2] / "runtime/include/octavo/octavo.h"
RGB, UINT8 = 2, 0


class Image(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("width", ctypes.c_int32),
        ("height", ctypes.c_int32),
        ("channels", ctypes.c_int),
        ("type", ctypes.c_int),
        ("row_stride", ctypes.c_ssize_t),
        ("plane_stride", ctypes.c_ssize_t),
    )


class SharedLibraryTest(unittest.TestCase):
    def setUp(self):
        self.octavo = ctypes.CDLL(LIBRARY_PATH)
        self.octavo.octavo_last_error.restype = ctypes.c_char_p

    def assert_ok(self, status):
        self.assertEqual(status, 0, self.octavo.octavo_last_error())

    def test_exports_exactly_the_declared_functions(self):
        header_text = re.sub(r"/\*.*?\*/", "", HEADER_PATH.read_text(), flags=re.DOTALL)
        declared_functions = set(re.findall(r"\b(octavo_\w+)\(", header_text))
        symbol_table = subprocess.check_output([NM_PATH, "--dynamic", "--defined-only", LIBRARY_PATH], text=True)
        self.assertIn("octavo_run", declared_functions)
        self.assertEqual({line.split()[-1] for line in symbol_table.splitlines()}, declared_functions)

    def test_run_image_upscales(self):
        model, context = ctypes.c_void_p(), ctypes.c_void_p()
        with tempfile.TemporaryDirectory() as directory:
            subprocess.run([MODEL_WRITER_PATH], cwd=directory, check=True)
            path = bytes(Path(directory, "nearest.octavo"))
            self.assert_ok(self.octavo.octavo_model_load_file(path, None, ctypes.byref(model)))
        self.addCleanup(self.octavo.octavo_model_free, model)
        self.assert_ok(self.octavo.octavo_context_create(model, None, ctypes.byref(context)))
        self.addCleanup(self.octavo.octavo_context_free, context)

        input_buffer, output_buffer = ctypes.create_string_buffer(b"abcXYZ"), ctypes.create_string_buffer(24)
        input_image = Image(ctypes.addressof(input_buffer), 2, 1, RGB, UINT8)
        output_image = Image(ctypes.addressof(output_buffer), 4, 2, RGB, UINT8)
        self.assert_ok(self.octavo.octavo_run_image(context, ctypes.byref(input_image), ctypes.byref(output_image)))
        self.assertEqual(output_buffer.raw, b"abcabcXYZXYZ" * 2)

    def test_missing_file_sets_last_error(self):
        model = ctypes.c_void_p()
        self.assertNotEqual(self.octavo.octavo_model_load_file(b"missing.octavo", None, ctypes.byref(model)), 0)
        self.assertIn(b"missing.octavo", self.octavo.octavo_last_error())


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
