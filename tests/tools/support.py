import io
import os
import struct
import subprocess
import tempfile
import unittest
import zlib
from pathlib import Path

import numpy as np
from PIL import Image

BIN_DIRECTORY = Path(os.environ.get("OCTAVO_BIN", "build/bin")).resolve()


def make_noise(*shape, dtype=np.uint8):
    return np.random.default_rng(1).integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def upscale_nearest(pixels):
    return np.asarray(pixels).repeat(2, 0).repeat(2, 1)


def encode_png_chunk(chunk_type, data):
    return struct.pack(">I", len(data)) + chunk_type + data + struct.pack(">I", zlib.crc32(chunk_type + data))


def read_png_chunks(path):
    """Returns each chunk's type and data, and verifies its CRC."""
    remaining_bytes, chunks = memoryview(Path(path).read_bytes())[8:], []
    while remaining_bytes:
        (size,) = struct.unpack(">I", remaining_bytes[:4])
        chunks.append((bytes(remaining_bytes[4:8]), bytes(remaining_bytes[8 : 8 + size])))
        assert encode_png_chunk(*chunks[-1]) == remaining_bytes[: size + 12]
        remaining_bytes = remaining_bytes[size + 12 :]
    return chunks


def add_png_chunks(path, chunks, after_pixels=False):
    """Inserts `chunks` after IHDR, or before IEND if `after_pixels` is set."""
    content = Path(path).read_bytes()
    offset = len(content) - 12 if after_pixels else 33
    Path(path).write_bytes(
        content[:offset] + b"".join(encode_png_chunk(*chunk) for chunk in chunks.items()) + content[offset:]
    )


class ToolTest(unittest.TestCase):
    """Each test starts in a new temporary directory that contains the models of tests/api/write_models.cpp."""

    def setUp(self):
        directory = tempfile.TemporaryDirectory()
        self.addCleanup(directory.cleanup)
        self.addCleanup(os.chdir, Path.cwd())
        os.chdir(directory.name)
        subprocess.run([BIN_DIRECTORY / "write-test-models"], check=True)

    def run_tool(self, *arguments, tool="octavo-run", **options):
        return subprocess.run(
            [BIN_DIRECTORY / tool, *arguments], capture_output=True, timeout=120, check=False, **options
        )

    def assert_succeeds(self, *arguments, **options):
        result = self.run_tool(*arguments, **options)
        self.assertEqual(result.returncode, 0, result.stderr)
        return result.stdout.decode()

    def assert_rejects(self, expected_message, *arguments, **options):
        """Asserts that the tool fails, prints `expected_message` and changes no file."""
        files_before = self.snapshot_files()
        result = self.run_tool(*arguments, **options)
        self.assertIn(expected_message, result.stderr.decode())
        self.assertIn(result.returncode, range(1, 126))
        self.assertEqual(self.snapshot_files(), files_before)

    def upscale_file(self, name, output="out.png", *options, model="nearest.octavo"):
        self.assert_succeeds(model, name, "-o", output, *options)
        image = Image.open(io.BytesIO(Path(output).read_bytes()))
        image.load()
        return image

    def snapshot_files(self):
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    def assert_arrays_equal(self, actual, expected):
        actual, expected = np.asarray(actual), np.asarray(expected)
        self.assertEqual((actual.shape, actual.dtype), (expected.shape, expected.dtype))
        np.testing.assert_array_equal(actual, expected)
