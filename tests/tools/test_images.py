import struct
import zlib
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps
from support import ToolTest, encode_png_chunk, make_noise, read_png_chunks, upscale_nearest

RGB_PIXELS = make_noise(13, 22, 3)
DEMO_PHOTO = Path(__file__).resolve().parents[2] / "runtime/demo/photo.png"
ORIENTATION = 0x0112
ADAM7 = [(0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2)]


def write_rgb_png(path, pixels, interlaced):
    """Pillow writes neither 16-bit color nor interlaced files."""
    big_endian_pixels = pixels.astype(pixels.dtype.newbyteorder(">"))
    passes = (
        [big_endian_pixels[y::y_stride, x::x_stride] for x, y, x_stride, y_stride in ADAM7]
        if interlaced
        else [big_endian_pixels]
    )
    rows = b"".join(b"\0" + row.tobytes() for pass_pixels in passes for row in pass_pixels)
    header = struct.pack(">IIBBBBB", pixels.shape[1], pixels.shape[0], 8 * pixels.itemsize, 2, 0, 0, interlaced)
    chunks = (
        encode_png_chunk(b"IHDR", header)
        + encode_png_chunk(b"IDAT", zlib.compress(rows))
        + encode_png_chunk(b"IEND", b"")
    )
    Path(path).write_bytes(b"\x89PNG\r\n\x1a\n" + chunks)


def make_synthetic_photo(height, width, channels):
    """Returns a smooth gradient with low-amplitude noise."""
    y, x, c = np.indices((height, width, channels))
    return (100 + 90 * np.sin(x / 40 + y / 23 + c) + make_noise(height, width, channels) / 50).astype(np.uint8)


class ImageTest(ToolTest):
    def test_png_color_types_are_decoded(self):
        photo = Image.fromarray(RGB_PIXELS)
        for image, mode in [
            (photo, "RGB"),
            (photo.quantize(200), "RGB"),
            (photo.quantize(4), "RGB"),
            (photo.convert("L"), "L"),
            (photo.convert("1"), "L"),
        ]:
            with self.subTest(image.mode):
                image.save("in.png")
                self.assert_arrays_equal(self.upscale_file("in.png"), upscale_nearest(image.convert(mode)))

    def test_alpha_is_preserved_and_resized(self):
        rgba = Image.fromarray(make_noise(13, 22, 4))
        for image, options, mode in [
            (rgba, {}, "RGBA"),
            (rgba.convert("LA"), {}, "LA"),
            (Image.fromarray(RGB_PIXELS).quantize(8), {"transparency": 3}, "RGBA"),
        ]:
            with self.subTest(image.mode):
                image.save("in.png", **options)
                source = Image.open("in.png").convert(mode)
                result = np.asarray(self.upscale_file("in.png"))
                is_visible = upscale_nearest(source)[..., -1] > 0
                self.assert_arrays_equal(result[is_visible, :-1], upscale_nearest(source)[is_visible, :-1])
                alpha = source.getchannel("A").convert("F").resize((44, 26), Image.BILINEAR)
                self.assertLessEqual(np.abs(result[..., -1] - np.asarray(alpha)).max(), 0.5)

    def test_16_bit_depth_is_preserved(self):
        gray = make_noise(9, 7, dtype=np.uint16)
        Image.fromarray(gray).save("in.png")
        self.assert_arrays_equal(np.asarray(self.upscale_file("in.png"), np.uint16), upscale_nearest(gray))
        self.assertEqual(self.upscale_file("in.png", "out.jpg").mode, "L")

    def test_interlaced_png_is_decoded(self):
        for pixels in [RGB_PIXELS, make_noise(13, 22, 3, dtype=np.uint16)]:
            write_rgb_png("in.png", pixels, interlaced=True)
            self.assert_succeeds("nearest.octavo", "in.png", "-o", "out.npy")
            expected = upscale_nearest(pixels).astype(np.float32) / np.float32(np.iinfo(pixels.dtype).max)
            self.assert_arrays_equal(np.load("out.npy")[0].transpose(1, 2, 0), expected)

    def test_baseline_and_progressive_jpeg_are_decoded(self):
        for mode in ["RGB", "L"]:
            for progressive in [False, True]:
                with self.subTest(mode=mode, progressive=progressive):
                    Image.fromarray(RGB_PIXELS).convert(mode).save("in.jpg", progressive=progressive)
                    self.assert_arrays_equal(self.upscale_file("in.jpg"), upscale_nearest(Image.open("in.jpg")))

    def test_exif_orientation_is_applied(self):
        for name in ["in.jpg", "in.png", "in.webp"]:
            for orientation in range(10):
                with self.subTest(name=name, orientation=orientation):
                    exif = Image.Exif()
                    exif[ORIENTATION] = orientation
                    Image.fromarray(RGB_PIXELS).save(name, exif=exif)
                    self.assert_arrays_equal(
                        self.upscale_file(name), upscale_nearest(ImageOps.exif_transpose(Image.open(name)))
                    )

    def test_jpeg_output_accepts_only_opaque_alpha(self):
        Image.fromarray(RGB_PIXELS).convert("RGBA").save("opaque.png")
        result = self.upscale_file("opaque.png", "out.JPEG", "--jpeg-quality", "100")
        self.assertEqual(result.format, "JPEG")
        self.assertLess(np.abs(np.asarray(result, float) - upscale_nearest(RGB_PIXELS)).mean(), 1)
        Image.fromarray(make_noise(4, 4, 4)).save("clear.png")
        self.assert_rejects("transparency", "nearest.octavo", "clear.png", "-o", "clear.jpg")

    def test_luma_model_preserves_chroma(self):
        Image.new("RGB", (5, 4), (200, 30, 90)).save("in.png")
        self.assertEqual(self.upscale_file("in.png", model="luma.octavo").getcolors(), [(80, (200, 30, 90))])
        self.assertEqual(self.upscale_file("in.png", "out.png", "--grey", model="luma.octavo").getcolors(), [(80, 88)])

    def test_unet_preserves_an_unaligned_size(self):
        Image.fromarray(RGB_PIXELS).save("in.png")
        self.assertEqual(self.upscale_file("in.png", model="unet.octavo").size, (22, 13))

    def test_performance_options_do_not_change_pixels(self):
        Image.fromarray(make_noise(700, 300, 4)).save("in.png")
        expected = self.upscale_file("in.png", model="upscaler.octavo")
        for options in ["--max-memory 256K", "--threads 5", "--isa portable", "--compression 6", "--no-onednn"]:
            with self.subTest(options):
                self.assert_arrays_equal(
                    self.upscale_file("in.png", "out.png", *options.split(), model="upscaler.octavo"), expected
                )

    def test_input_format_is_detected_from_content(self):
        Image.fromarray(RGB_PIXELS).save("фото 写真.JPG", "PNG")
        self.assert_arrays_equal(self.upscale_file("фото 写真.JPG", "größer.PNG"), upscale_nearest(RGB_PIXELS))

    def test_encoded_bytes_are_independent_of_thread_count(self):
        """The row groups contain a photo, noise and a flat color, which select different deflate strategies."""
        pixels = np.vstack(
            [make_synthetic_photo(300, 251, 3), make_noise(250, 251, 3), np.full((200, 251, 3), 7, np.uint8)]
        )
        Image.fromarray(pixels).save("in.png", compress_level=0)
        Image.fromarray(upscale_nearest(pixels)).save("expected.jpg", quality=95, subsampling=0)
        for output, level in [("out.png", "0"), ("out.png", "1"), ("out.png", "2"), ("out.tif", "1"), ("out.jpg", "1")]:
            with self.subTest(output=output, level=level):
                result = self.upscale_file("in.png", output, "--compression", level, "--threads", "1")
                self.assert_arrays_equal(
                    result, Image.open("expected.jpg") if output == "out.jpg" else upscale_nearest(pixels)
                )
                self.assert_succeeds(
                    "nearest.octavo", "in.png", "-o", "4" + output, "--compression", level, "--threads", "4"
                )
                self.assertEqual(Path("4" + output).read_bytes(), Path(output).read_bytes())
                if output == "out.png":
                    rows = zlib.decompress(b"".join(data for name, data in read_png_chunks(output) if name == b"IDAT"))
                    self.assertEqual(len(rows), 1500 * (1 + 502 * 3))

    def test_a_repeated_pattern_is_compressed(self):
        pixels = np.tile(make_noise(300, 50, 3), (1, 10, 1))
        Image.fromarray(pixels).save("in.png", compress_level=0)
        self.assert_arrays_equal(self.upscale_file("in.png", model="identity.octavo"), pixels)
        self.assertLess(Path("out.png").stat().st_size, pixels.size / 5)

    def test_photo_with_flat_areas_round_trips(self):
        gray = make_synthetic_photo(900, 1500, 1)[..., 0]
        for y in range(0, 900, 3):
            gray[y : y + 3, 1500 - 40 - y * 7 // 6 :] = 255
        Image.fromarray(gray).save("in.png", compress_level=0)
        for output in ["out.png", "out.tif"]:
            self.assert_arrays_equal(self.upscale_file("in.png", output, model="identity.octavo"), gray)

    def test_png_size_is_within_15_percent_of_zlib_rle(self):
        photo = np.asarray(Image.open(DEMO_PHOTO).convert("RGB").resize((900, 600), Image.BICUBIC))
        photo_on_white = photo.copy()
        photo_on_white[:, 400:] = 255
        drawing = Image.new("RGB", (900, 600), "white")
        for y in range(0, 600, 12):
            ImageDraw.Draw(drawing).text((y % 50, y), f"{y} and a line of text " * 6, "black")
        for name, pixels in [("photo", photo), ("on white", photo_on_white), ("drawing", np.asarray(drawing))]:
            with self.subTest(name):
                Image.fromarray(pixels).save("in.png", compress_level=0)
                result = np.asarray(self.upscale_file("in.png", model="identity.octavo"))
                compressor = zlib.compressobj(1, strategy=zlib.Z_RLE)
                reference = compressor.compress(np.diff(result, axis=0).tobytes()) + compressor.flush()
                self.assertLess(Path("out.png").stat().st_size, 1.15 * len(reference))

    def test_photo_with_noise_bursts_round_trips(self):
        """Rare byte values produce long Huffman codes."""
        pixels = make_synthetic_photo(700, 301, 3)
        pixels[5::50, 40:70] = make_noise(14, 30, 3)
        Image.fromarray(pixels).save("in.png", compress_level=0)
        self.assert_arrays_equal(self.upscale_file("in.png", model="identity.octavo"), pixels)

    def test_png_size_of_model_output_is_within_15_percent_of_zlib_rle(self):
        photo = make_synthetic_photo(400, 301, 3)
        photo_on_white = photo.copy()
        photo_on_white[:, 100:] = 255
        for pixels in [photo, photo_on_white]:
            Image.fromarray(pixels).save("in.png", compress_level=0)
            result = np.asarray(self.upscale_file("in.png", model="unet.octavo"))
            compressor = zlib.compressobj(1, strategy=zlib.Z_RLE)
            size = len(compressor.compress(np.diff(result, axis=0).tobytes()) + compressor.flush())
            self.assertLess(Path("out.png").stat().st_size, 1.15 * size)

    def test_lossless_formats_round_trip_through_an_identity_model(self):
        for name in ["in.png", "in.tif", "in.webp"]:
            Image.fromarray(RGB_PIXELS).save(name, lossless=True)
            for model in ["identity.octavo", "identity_bytes.octavo"]:
                self.assert_arrays_equal(self.upscale_file(name, name.replace("in", "out"), model=model), RGB_PIXELS)

    def test_webp_is_decoded_and_encoded(self):
        for mode, options in [("RGB", {"lossless": True}), ("RGB", {"quality": 50}), ("L", {"lossless": True})]:
            with self.subTest(mode=mode, **options):
                Image.fromarray(RGB_PIXELS).convert(mode).save("in.webp", **options)
                self.assert_arrays_equal(
                    self.upscale_file("in.webp", "out.webp"), upscale_nearest(Image.open("in.webp"))
                )
        Image.fromarray(make_noise(13, 22, 4)).save("in.webp", lossless=True, exact=True)
        Image.open("in.webp").save("in.png")
        self.assert_arrays_equal(self.upscale_file("in.webp", "out.webp"), self.upscale_file("in.png"))
        Image.fromarray(RGB_PIXELS).convert("LA").save("in.png")
        self.assert_arrays_equal(self.upscale_file("in.png", "out.webp"), self.upscale_file("in.png").convert("RGB"))
        Image.fromarray(make_synthetic_photo(40, 40, 3)).save("in.png")
        lossy_pixels = np.asarray(self.upscale_file("in.png", "out.webp", "--webp-quality", "90"), float)
        self.assertTrue(0 < np.abs(lossy_pixels - upscale_nearest(make_synthetic_photo(40, 40, 3))).mean() < 3)
        Image.new("L", (8192, 1)).save("in.png")
        self.assert_rejects("limit of 16383", "nearest.octavo", "in.png", "-o", "out.webp")

    def test_animated_and_multi_page_files_are_rejected(self):
        frames = [Image.fromarray(RGB_PIXELS), Image.fromarray(255 - RGB_PIXELS)]
        for name, expected_message in [("in.png", "animated"), ("in.webp", "animated"), ("in.tif", "several pages")]:
            frames[0].save(name, save_all=True, append_images=frames[1:])
            self.assert_rejects(expected_message, "nearest.octavo", name, "-o", "out.png")
        frames[0].save("in.png", save_all=True, append_images=frames[1:], default_image=True)
        self.assert_rejects("animated", "nearest.octavo", "in.png", "-o", "out.png")

    def test_malformed_trailer_after_complete_pixel_data_is_accepted(self):
        for name, trailers in [
            ("in.png", [(12, b""), (5, b""), (0, b"more")]),
            ("in.jpg", [(2, b""), (2, bytes(99) + b"\xff\xd9"), (0, b"more")]),
        ]:
            Image.fromarray(RGB_PIXELS).save(name)
            content, expected = Path(name).read_bytes(), self.upscale_file(name)
            for removed_byte_count, trailer in trailers:
                with self.subTest(name=name, removed_byte_count=removed_byte_count, trailer=trailer):
                    Path(name).write_bytes(content[: len(content) - removed_byte_count] + trailer)
                    self.assert_arrays_equal(self.upscale_file(name), expected)

    def test_jpeg_with_excess_scan_data_is_rejected(self):
        for progressive in [False, True]:
            Image.fromarray(make_noise(64, 64, 3)).save("in.jpg", progressive=progressive)
            content = Path("in.jpg").read_bytes()
            for trailer in [b"\x55" * 99 + b"\xff\xd9", b"\xff\xd8\xff\xd9"]:
                Path("in.jpg").write_bytes(content[:-2] + trailer)
                self.assert_rejects("JPEG", "nearest.octavo", "in.jpg", "-o", "out.png")

    def test_mid_stream_error_stops_all_threads(self):
        Image.fromarray(make_noise(600, 400, 3)).save("in.png", compress_level=0)
        Path("in.png").write_bytes(Path("in.png").read_bytes()[:-9000])
        self.assert_rejects("truncated", "nearest.octavo", "in.png", "-o", "out.png", "--threads", "4")
        pixels = np.full((600, 400, 4), 255, np.uint8)
        pixels[300, 9, 3] = 0
        Image.fromarray(pixels).save("in.png")
        self.assert_rejects("transparency", "nearest.octavo", "in.png", "-o", "out.jpg", "--threads", "4")

    def test_invalid_images_are_rejected(self):
        for name in ["in.png", "in.jpg", "in.tif", "in.webp"]:
            Image.fromarray(make_noise(64, 64, 3)).save(name)
            content = Path(name).read_bytes()
            for length in [5, len(content) // 2, len(content) - 30]:
                Path(name).write_bytes(content[:length])
                self.assert_rejects("truncated", "nearest.octavo", name, "-o", "out.png")
        Image.fromarray(RGB_PIXELS).save("in.png")
        damaged_content = bytearray(Path("in.png").read_bytes())
        damaged_content[200] ^= 1
        Path("in.png").write_bytes(damaged_content)
        self.assert_rejects("cannot read 'in.png'", "nearest.octavo", "in.png", "-o", "out.png")
        Image.fromarray(RGB_PIXELS).convert("CMYK").save("in.jpg")
        self.assert_rejects("CMYK", "nearest.octavo", "in.jpg", "-o", "out.png")
        Image.fromarray(RGB_PIXELS[:3]).save("in.png")
        self.assert_rejects("too small", "unpadded.octavo", "in.png", "-o", "out.png")
