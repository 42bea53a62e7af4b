import io
import shutil
import struct
import subprocess
import unittest

import numpy as np
from PIL import Image, ImageCms
from support import ToolTest, add_png_chunks, make_noise, read_png_chunks, upscale_nearest

RGB_PIXELS = make_noise(13, 22, 3)
SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB"))
CMS_FLAGS_NOOPTIMIZE = 0x100  # disables the approximations of Little CMS
LINEAR_GAMMA_CHUNKS = {b"gAMA": struct.pack(">I", 100000)}
P3_CHROMATICITIES = struct.pack(">8I", 31270, 32900, 68000, 32000, 26500, 69000, 15000, 6000)
P3_TO_SRGB = np.array([[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0983]])
ADOBE_RGB_TO_SRGB = np.array([[1.3984, -0.3984, 0], [0, 1, 0], [0, -0.0429, 1.0429]])


def render_to_srgb(image):
    """Converts `image` from its embedded profile to sRGB, as a color-managed viewer does."""
    profile = io.BytesIO(image.info["icc_profile"])
    return np.asarray(
        ImageCms.profileToProfile(image, profile, SRGB_PROFILE, 1, "RGB", flags=CMS_FLAGS_NOOPTIMIZE), float
    )


def encode_srgb(linear_values):
    linear_values = np.clip(linear_values, 0, 1)
    return 255 * np.where(linear_values < 0.0031308, 12.92 * linear_values, 1.055 * linear_values ** (1 / 2.4) - 0.055)


def decode_srgb(levels):
    value = np.asarray(levels) / 255
    return np.where(value < 0.04045, value / 12.92, ((value + 0.055) / 1.055) ** 2.4)


def write_png(chunks, pixels=RGB_PIXELS):
    Image.fromarray(pixels).save("in.png")
    add_png_chunks("in.png", chunks)


class ColorSpaceTest(ToolTest):
    def assert_has_linear_profile(self, image):
        self.assertLess(np.abs(render_to_srgb(image) - encode_srgb(np.asarray(image.convert("RGB")) / 255)).max(), 1.5)

    def test_padded_profile_is_truncated_to_its_declared_size(self):
        for name in ["in.png", "in.jpg", "in.tif", "in.webp"]:
            Image.fromarray(RGB_PIXELS).save(name, icc_profile=SRGB_PROFILE.tobytes() + bytes(37))
            self.assertEqual(self.upscale_file(name).info["icc_profile"], SRGB_PROFILE.tobytes())
        self.assertNotIn("icc_profile", self.upscale_file("in.png", "out.png", "--grey").info)

    def test_png_output_preserves_color_chunks(self):
        chunks = LINEAR_GAMMA_CHUNKS | {
            b"cHRM": P3_CHROMATICITIES,
            b"cICP": bytes([9, 16, 0, 1]),
            b"cLLI": bytes(range(8)),
        }
        write_png(chunks)
        self.assert_arrays_equal(self.upscale_file("in.png"), upscale_nearest(RGB_PIXELS))
        for options in [[], ["--grey"], ["--strip-metadata"]]:
            self.upscale_file("in.png", "out.png", *options)
            self.assertLessEqual(chunks.items(), dict(read_png_chunks("out.png")).items())
        self.assert_rejects("HDR", "nearest.octavo", "in.png", "-o", "out.jpg")

    def test_png_color_chunks_convert_to_an_equivalent_icc_profile(self):
        for output in ["out.jpg", "out.tif", "out.webp"]:
            for chunks in [LINEAR_GAMMA_CHUNKS, {b"cICP": bytes([1, 8, 0, 1]), b"sRGB": b"\0"}]:
                write_png(chunks)
                with self.subTest(output=output, chunks=chunks):
                    self.assert_has_linear_profile(self.upscale_file("in.png", output))
                    self.assert_has_linear_profile(self.upscale_file("in.png", output, "--grey"))
        for chunks in [{b"cICP": bytes([12, 13, 0, 1])}, {b"cHRM": P3_CHROMATICITIES}]:
            write_png(chunks, 100 + RGB_PIXELS // 3)
            result = self.upscale_file("in.png", "out.tif")
            self.assertLess(np.abs(render_to_srgb(result) - encode_srgb(decode_srgb(result) @ P3_TO_SRGB.T)).max(), 1)

    @unittest.skipUnless(shutil.which("exiftool"), "needs exiftool")
    def test_adobe_rgb_in_exif_becomes_a_profile(self):
        parameters = ["-WhitePoint=.313 .329", "-PrimaryChromaticities=.64 .33 .21 .71 .15 .06", "-Gamma=2.2"]
        for tags in [["-ColorSpace=65535", "-InteropIndex=R03"], ["-ColorSpace=2"], ["-ColorSpace=65535", *parameters]]:
            Image.fromarray(100 + RGB_PIXELS // 3).save("in.jpg")
            exif_tags = [f"-EXIF:{tag[1:]}" for tag in tags]
            subprocess.run(["exiftool", "-q", "-n", "-overwrite_original", *exif_tags, "in.jpg"], check=True)
            for output, options in [("out.png", []), ("out.jpg", ["--strip-metadata"])]:
                result = self.upscale_file("in.jpg", output, *options)
                expected = encode_srgb((np.asarray(result) / 255) ** (563 / 256) @ ADOBE_RGB_TO_SRGB.T)
                self.assertLess(np.abs(render_to_srgb(result) - expected).max(), 1)

    def test_srgb_needs_no_profile(self):
        for chunks in [
            {b"gAMA": struct.pack(">I", 45455)},
            LINEAR_GAMMA_CHUNKS | {b"sRGB": b"\0"},
            {b"cICP": bytes([1, 13, 0, 1])},
        ]:
            write_png(chunks)
            self.assertNotIn("icc_profile", self.upscale_file("in.png", "out.jpg").info)

    def test_tone_curve_is_preserved_between_gray_and_color(self):
        write_png(LINEAR_GAMMA_CHUNKS)
        self.upscale_file("in.png", "color.tif")
        self.assert_has_linear_profile(self.upscale_file("color.tif", "gray.png", "--grey"))
        self.assert_has_linear_profile(self.upscale_file("gray.png", "color.webp"))

    def test_color_space_is_preserved_with_an_additional_array_output(self):
        write_png(LINEAR_GAMMA_CHUNKS)
        self.assertEqual(
            self.upscale_file("in.png", "out.png", "-o", "b.npy", model="two_outputs.octavo").info["gamma"], 1
        )
