from pathlib import Path

import numpy as np
from PIL import Image
from support import ToolTest, make_noise, upscale_nearest

INPUT_ARRAY = make_noise(2, 3, 70, 41).astype(np.float32) / 255
EXPECTED_OUTPUT = INPUT_ARRAY.repeat(2, 2).repeat(2, 3)
RUN_ARGUMENTS = ("nearest.octavo", "in.npy", "-o", "out.npy")


class ArrayTest(ToolTest):
    def test_result_is_independent_of_npy_dtype_order_and_version(self):
        for dtype in ["<f4", ">f4", "<f8", ">f8"]:
            for order, version in [("C", (1, 0)), ("F", (2, 0)), ("C", (3, 0))]:
                with self.subTest(dtype=dtype, order=order, version=version):
                    with open("in.npy", "wb") as file:
                        np.lib.format.write_array(file, INPUT_ARRAY.astype(dtype, order=order), version)
                    self.assert_succeeds(*RUN_ARGUMENTS)
                    self.assert_arrays_equal(np.load("out.npy"), EXPECTED_OUTPUT)

    def test_nhwc_integer_model_reads_and_writes_uint8(self):
        np.save("in.npy", make_noise(1, 5, 4, 3))
        self.assert_succeeds("bytes.octavo", "in.npy", "-o", "out.NPY")
        self.assert_arrays_equal(np.load("out.NPY")[0], upscale_nearest(make_noise(5, 4, 3)))

    def test_array_is_read_from_a_pipe(self):
        np.save("in.npy", INPUT_ARRAY)
        self.assert_succeeds("nearest.octavo", "/dev/stdin", "-o", "out.npy", input=Path("in.npy").read_bytes())
        self.assert_arrays_equal(np.load("out.npy"), EXPECTED_OUTPUT)

    def test_image_and_array_inputs_give_equal_outputs(self):
        pixels = make_noise(6, 9, 3)
        Image.fromarray(pixels).save("in.png")
        np.save("in.npy", pixels.transpose(2, 0, 1)[None].astype(np.float32) / 255)
        for name in ["in.png", "in.npy"]:
            self.assert_succeeds("two_outputs.octavo", name, "-o", "out.png", "-o", f"{name}.npy")
            self.assert_arrays_equal(Image.open("out.png"), upscale_nearest(pixels))
        self.assert_arrays_equal(np.load("in.png.npy"), np.load("in.npy.npy"))
        self.assert_rejects("not one image", "two_outputs.octavo", "in.png", "-o", "a.npy", "-o", "b.png")
        self.assert_rejects("model's output count (2)", "two_outputs.octavo", "in.png", "-o", "a.npy")

    def test_invalid_shapes_and_dtypes_are_rejected(self):
        for expected_message, array in [
            ("3 channels", INPUT_ARRAY[:, :2]),
            ("shape [3, 70, 41]", INPUT_ARRAY[0]),
            ("shape []", np.float32(1)),
            ("at least one item", INPUT_ARRAY[:0]),
            ("holds uint8", make_noise(1, 3, 4, 4)),
            ("astype", INPUT_ARRAY.astype(np.int64)),
            ("named fields", np.zeros(2, [("a", "f4")])),
        ]:
            with self.subTest(expected_message):
                np.save("in.npy", array)
                self.assert_rejects(expected_message, *RUN_ARGUMENTS)
        np.save("in.npy", INPUT_ARRAY)
        self.assert_rejects("72", "unet.octavo", *RUN_ARGUMENTS[1:])

    def test_damaged_npy_files_are_rejected(self):
        np.save("in.npy", INPUT_ARRAY)
        valid_content = Path("in.npy").read_bytes()
        np.savez("in.npz", INPUT_ARRAY)
        for expected_message, content in [
            ("is empty", b""),
            ("not a PNG, JPEG, TIFF, WebP, Y4M or .npy", b"hello"),
            ("truncated", valid_content[:40]),
            ("truncated", valid_content[:-1]),
            ("truncated", valid_content.replace(b"70, 41), }      ", b"70000, 41000), }")),
            ("1 to 8388608 pixels", valid_content.replace(b"41), }" + b" " * 16, b"41" + b"0" * 16 + b"), }")),
            ("header is damaged", valid_content.replace(b"False", b"Maybe")),
            (".npz", Path("in.npz").read_bytes()),
        ]:
            with self.subTest(expected_message):
                Path("in.npy").write_bytes(content)
                self.assert_rejects(expected_message, *RUN_ARGUMENTS)
