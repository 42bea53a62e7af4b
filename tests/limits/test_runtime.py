"""Models, images and arrays that exceed the limits of docs/limits.md."""

import struct
import subprocess
import zlib
from pathlib import Path

from memory_limit import BIN_DIRECTORY, MemoryLimitedTest, write_sparse_file

MAX_DIMENSION = 1 << 23
# The model, an input's width and height, and the limit that one of its tensors then exceeds.
OVERSIZED_CASES = {
    "width": ("copy", MAX_DIMENSION + 1, 200, MAX_DIMENSION),
    "height": ("copy", 200, MAX_DIMENSION + 1, MAX_DIMENSION),
    "maximum PNG width": ("copy", 2**31 - 1, 2, MAX_DIMENSION),
    "values of the input": ("copy", MAX_DIMENSION, MAX_DIMENSION // 2, 2**44),
    "width of the result": ("upscale", MAX_DIMENSION // 256 + 1, 30_000, MAX_DIMENSION),
    "values of a row": ("widen", 2**16 + 1, 30_000, 2**28),
    "values of a tensor": ("widen", 2**16, 2**16 + 1, 2**44),
    "pooled pixels": ("pool", 2**16, 2**15, 2**31 - 1),
}


def write_png_header(width, height, interlaced):
    """Writes a gray image's header and one byte of pixel data."""
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, interlaced), b"IDAT" + zlib.compress(b"\0")]
    encoded_chunks = [
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    ]
    Path("in.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(encoded_chunks))
    return "in.png"


def write_npy(shape, data_bytes):
    header = repr({"descr": "|u1", "fortran_order": False, "shape": shape}).encode()
    prefix = b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header
    return write_sparse_file("in.npy", prefix, len(prefix) + data_bytes)


class RuntimeLimitsTest(MemoryLimitedTest):
    def setUp(self):
        super().setUp()
        subprocess.run([BIN_DIRECTORY / "write-limit-models"], check=True)

    def test_models(self):
        models = sorted(Path("past").iterdir())
        self.assertGreater(len(models), 20)
        for model in models:
            self.assert_rejected(model.stem, "the limit|could overflow", "octavo-run", model, "--info")
        oversized_path = write_sparse_file("huge.octavo", Path("copy.octavo").read_bytes(), 2**30 + 1)
        self.assert_rejected("file", "limit of 1073741824", "octavo-run", oversized_path, "--info")

    def test_sizes(self):
        for case, (name, width, height, limit) in OVERSIZED_CASES.items():
            model, error_pattern = f"{name}.octavo", f"(limit of.*|must be 1 to) {limit}"
            for interlaced in [0, 1]:
                for output in ["out.png", "out.npy"]:
                    label = f"{case}, {'interlaced ' * interlaced}PNG to {output}"
                    self.assert_rejected(
                        label,
                        error_pattern,
                        "octavo-run",
                        model,
                        write_png_header(width, height, interlaced),
                        "-o",
                        output,
                    )
            if width * height < 2**40:  # file systems have limits too
                array = write_npy((1, 1, height, width), width * height)
                self.assert_rejected(f"{case}, array", error_pattern, "octavo-run", model, array, "-o", "out.npy")
            self.assert_rejected(case, error_pattern, "octavo-bench", model, "--size", f"{width}x{height}")

    def test_files_of_images_and_arrays(self):
        self.assert_rejected(
            "JPEG output", "65500", "octavo-run", "copy.octavo", write_png_header(65501, 65501, 0), "-o", "out.jpg"
        )
        header = write_sparse_file("in.npy", b"\x93NUMPY\2\0" + struct.pack("<I", 2**32 - 1), 2**32 + 11)
        self.assert_rejected("header of an array", "64 KiB", "octavo-run", "copy.octavo", header, "-o", "out.npy")
        array = write_npy((1,) * 20, 1)
        self.assert_rejected(
            "dimensions of an array", "rank exceeds the limit", "octavo-run", "copy.octavo", array, "-o", "out.npy"
        )
