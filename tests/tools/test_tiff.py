import io
import struct
import zlib
from pathlib import Path

import numpy as np
from PIL import Image, TiffImagePlugin
from support import ToolTest, make_noise, upscale_nearest

RGB_PIXELS = make_noise(21, 37, 3)
WIDTH, HEIGHT, BITS, COMPRESSION, PHOTOMETRIC, ORIENTATION, SAMPLES = 256, 257, 258, 259, 262, 274, 277
STRIP_OFFSETS, STRIP_ROWS, STRIP_SIZES, PLANAR, PREDICTOR, EXTRA_SAMPLES, SAMPLE_FORMAT = (
    273,
    278,
    279,
    284,
    317,
    338,
    339,
)
TILE_WIDTH, TILE_HEIGHT, TILE_OFFSETS, TILE_SIZES = 322, 323, 324, 325
SUBFILE_TYPE, METAMORPH_UIC2 = 254, 33629


def write_tiff(pixels, byte_order="<", big_tiff=False, tiled=False, planar=False, tags=None):
    """Pillow writes no tiles, planes or 16-bit color. Every tag is stored as LONG."""
    height, width, channel_count = pixels.shape
    block_height, block_width = (16, 16) if tiled else (8, width)
    stored_pixels = np.pad(pixels, [(0, -height % 16 * tiled), (0, -width % block_width), (0, 0)])
    stored_pixels = stored_pixels.astype(pixels.dtype.newbyteorder(byte_order))
    planes = np.moveaxis(stored_pixels, 2, 0) if planar else [stored_pixels]
    block_origins = [(y, x) for y in range(0, height, block_height) for x in range(0, width, block_width)]
    blocks = [
        zlib.compress(plane[y : y + block_height, x : x + block_width].tobytes())
        for plane in planes
        for y, x in block_origins
    ]
    sizes = [len(block) for block in blocks]
    offsets = np.cumsum([16, *sizes[:-1]])
    fields = {
        WIDTH: width,
        HEIGHT: height,
        BITS: [8 * pixels.itemsize] * channel_count,
        COMPRESSION: 8,
        SAMPLES: channel_count,
    }
    fields |= {PHOTOMETRIC: 2 if channel_count >= 3 else 1, PLANAR: 1 + planar}
    fields[SAMPLE_FORMAT] = ["uif".index(pixels.dtype.kind) + 1] * channel_count
    if tiled:
        fields |= {TILE_WIDTH: 16, TILE_HEIGHT: 16, TILE_OFFSETS: offsets, TILE_SIZES: sizes}
    else:
        fields |= {STRIP_ROWS: block_height, STRIP_OFFSETS: offsets, STRIP_SIZES: sizes}
    word_format, body, entries = "Q" if big_tiff else "I", b"".join(blocks), []
    for tag, value in sorted((fields | (tags or {})).items()):
        data, value_field_size = np.array(value, byte_order + "u4").tobytes(), struct.calcsize(word_format)
        entry = struct.pack(byte_order + "HH" + word_format, tag, 4, len(data) // 4)
        entries.append(
            entry
            + (
                struct.pack(byte_order + word_format, 16 + len(body))
                if len(data) > value_field_size
                else data.ljust(value_field_size, b"\0")
            )
        )
        body += data
    header = (
        struct.pack(byte_order + "HHHQ", 43, 8, 0, 16 + len(body))
        if big_tiff
        else struct.pack(byte_order + "HI8x", 42, 16 + len(body))
    )
    directory = struct.pack(byte_order + ("Q" if big_tiff else "H"), len(entries)) + b"".join(entries) + bytes(8)
    Path("in.tif").write_bytes((b"II" if byte_order == "<" else b"MM") + header + body + directory)


def read_tiff(dtype):
    """Decodes out.tif with Pillow's tag parser, since Pillow does not support every sample layout."""
    content = Path("out.tif").read_bytes()
    file = io.BytesIO(content)  # stays open, because Pillow reads long tags lazily
    tags = TiffImagePlugin.ImageFileDirectory_v2(content[: 16 if content[2] == 43 else 8])
    file.seek(tags.next)
    tags.load(file)
    block_width = tags.get(TILE_WIDTH, tags[WIDTH])
    offsets, sizes = (TILE_OFFSETS, TILE_SIZES) if TILE_WIDTH in tags else (STRIP_OFFSETS, STRIP_SIZES)
    block_ranges = zip(tags[offsets], tags[sizes], strict=True)
    blocks = [np.frombuffer(zlib.decompress(content[offset : offset + size]), dtype) for offset, size in block_ranges]
    blocks = [block.reshape(-1, block_width, tags[SAMPLES]) for block in blocks]
    if tags.get(PREDICTOR) == 2:
        blocks = [block.cumsum(1, dtype) for block in blocks]
    column_count = -(-tags[WIDTH] // block_width)
    rows = [np.hstack(blocks[i : i + column_count]) for i in range(0, len(blocks), column_count)]
    return np.vstack(rows)[: tags[HEIGHT], : tags[WIDTH]], TILE_WIDTH in tags, content[2] == 43


class TiffTest(ToolTest):
    def test_pillow_modes_and_compressions_are_decoded(self):
        photo = Image.fromarray(RGB_PIXELS)
        for image, compression, mode in [
            (photo, "raw", "RGB"),
            (photo, "tiff_lzw", "RGB"),
            (photo, "jpeg", "RGB"),
            (photo.convert("YCbCr"), "jpeg", "RGB"),
            (photo.convert("YCbCr"), "tiff_adobe_deflate", "RGB"),
            (photo.convert("RGBX"), "raw", "RGB"),
            (photo.quantize(200), "packbits", "RGB"),
            (photo.convert("L"), "tiff_adobe_deflate", "L"),
            (photo.convert("1"), "group4", "L"),
        ]:
            with self.subTest(mode=image.mode, compression=compression):
                image.save("in.tif", compression=compression)
                with Image.open("in.tif") as saved_image:
                    self.assert_arrays_equal(
                        self.upscale_file("in.tif", "out.tif"), upscale_nearest(saved_image.convert(mode))
                    )

    def test_samples_round_trip_in_every_layout(self):
        float_pixels = make_noise(21, 37, 3, dtype=np.uint16).astype(np.float32) / 65535
        layouts = [
            {},
            {"byte_order": ">", "tiled": True},
            {"big_tiff": True, "planar": True},
            {"tiled": True, "planar": True},
        ]
        for pixels in [
            RGB_PIXELS,
            make_noise(21, 37, 3, dtype=np.uint16),
            make_noise(150, 140, 1, dtype=np.uint16),
            float_pixels,
        ]:
            for layout in layouts:
                with self.subTest(dtype=pixels.dtype, shape=pixels.shape, **layout):
                    write_tiff(pixels, **layout)
                    self.assert_succeeds(
                        "nearest.octavo" if pixels.shape[2] == 3 else "luma.octavo", "in.tif", "-o", "out.tif"
                    )
                    result, tiled, big_tiff = read_tiff(pixels.dtype)
                    self.assert_arrays_equal(result, upscale_nearest(pixels))
                    self.assertEqual((tiled, big_tiff), ("tiled" in layout, "big_tiff" in layout))

    def test_float16_and_float64_are_converted_to_float32(self):
        for dtype in [np.float16, np.float64]:
            pixels = (RGB_PIXELS / 255).astype(dtype) ** 3
            write_tiff(pixels)
            self.assert_succeeds("nearest.octavo", "in.tif", "-o", "out.tif")
            self.assert_arrays_equal(read_tiff(np.float32)[0], upscale_nearest(pixels.astype(np.float32)))
        write_tiff(RGB_PIXELS / 255)
        self.assert_arrays_equal(self.upscale_file("in.tif", "out.webp"), upscale_nearest(RGB_PIXELS))

    def test_photometric_orientation_and_extra_samples_tags_are_applied(self):
        write_tiff(RGB_PIXELS[..., :1], tags={PHOTOMETRIC: 0})
        self.assert_arrays_equal(self.upscale_file("in.tif"), upscale_nearest(255 - RGB_PIXELS[..., 0]))
        write_tiff(RGB_PIXELS, tags={ORIENTATION: 6})
        self.assert_arrays_equal(self.upscale_file("in.tif", "out.tif"), upscale_nearest(np.rot90(RGB_PIXELS, -1)))
        straight_pixels = np.dstack([RGB_PIXELS // 3 * 3, np.full(RGB_PIXELS.shape[:2], 85, np.uint8)])
        premultiplied_pixels = straight_pixels // np.uint8([3, 3, 3, 1])
        for pixels, tags in [
            (straight_pixels, {EXTRA_SAMPLES: 2}),
            (straight_pixels, {}),
            (premultiplied_pixels, {EXTRA_SAMPLES: 1}),
        ]:
            write_tiff(pixels, tags=tags)
            self.assert_arrays_equal(
                self.upscale_file("in.tif", "out.tif", "--compression", "0"), upscale_nearest(straight_pixels)
            )

    def test_alpha_is_found_after_an_unspecified_extra_sample(self):
        alpha = make_noise(21, 37, 1) | 1
        write_tiff(np.dstack([RGB_PIXELS, alpha]), tags={EXTRA_SAMPLES: 2})
        expected = self.upscale_file("in.tif")
        for planar in [False, True]:
            write_tiff(np.dstack([RGB_PIXELS, ~alpha, alpha]), planar=planar, tags={EXTRA_SAMPLES: [0, 2]})
            self.assert_arrays_equal(self.upscale_file("in.tif"), expected)

    def test_a_transparency_mask_becomes_alpha(self):
        def write_masked_tiff(pixels, mask):
            with TiffImagePlugin.AppendingTiffWriter("in.tif", new=True) as file:
                for image, tags in [(pixels, {}), (RGB_PIXELS[:4, :4], {SUBFILE_TYPE: 1}), (mask, {SUBFILE_TYPE: 4})]:
                    Image.fromarray(image).save(file, "TIFF", tiffinfo=tags | {STRIP_ROWS: 4})
                    file.newFrame()
            # Pillow writes the mask as BlackIsZero. The last such entry becomes TransparencyMask.
            head, _, tail = Path("in.tif").read_bytes().rpartition(struct.pack("<HHII", PHOTOMETRIC, 3, 1, 1))
            Path("in.tif").write_bytes(head + struct.pack("<HHII", PHOTOMETRIC, 3, 1, 4) + tail)

        mask = RGB_PIXELS[..., 0] > 100
        for pixels, model in [(RGB_PIXELS, "nearest.octavo"), (make_noise(21, 37, dtype=np.uint16), "luma.octavo")]:
            alpha = mask.astype(pixels.dtype) * np.iinfo(pixels.dtype).max
            write_tiff(np.dstack([pixels, alpha]), tags={EXTRA_SAMPLES: 2})
            self.assert_succeeds(model, "in.tif", "-o", "out.tif")
            expected = read_tiff(pixels.dtype)[0]
            write_masked_tiff(pixels, mask)
            self.assert_succeeds(model, "in.tif", "-o", "out.tif")
            self.assert_arrays_equal(read_tiff(pixels.dtype)[0], expected)
        write_masked_tiff(RGB_PIXELS, mask[:8])
        self.assert_rejects("transparency mask", "nearest.octavo", "in.tif", "-o", "out.tif")

    def test_frames_without_a_directory_are_rejected(self):
        for description in ["ImageJ=1.54f\nimages=5\nslices=5\n", '{"shape": [5, 21, 37, 3], "truncated": true}']:
            Image.fromarray(RGB_PIXELS).save("in.tif", description=description)
            self.assert_rejects("frames", "nearest.octavo", "in.tif", "-o", "out.tif")
        Image.fromarray(RGB_PIXELS).save("in.tif", description="ImageJ=1.54f\nimages=1\n")
        self.assert_arrays_equal(self.upscale_file("in.tif"), upscale_nearest(RGB_PIXELS))

    def test_a_file_truncated_after_its_first_page_is_rejected(self):
        image = Image.fromarray(RGB_PIXELS)
        image.save("in.tif", save_all=True, append_images=[image])
        content = Path("in.tif").read_bytes()
        Path("in.tif").write_bytes(content[: len(content) // 2])
        self.assert_rejects("truncated", "nearest.octavo", "in.tif", "-o", "out.tif")

    def test_unsupported_and_invalid_files_are_rejected(self):
        for expected_message, pixels, tags in [
            ("signed", RGB_PIXELS.astype(np.int16), {}),
            ("32 bits", RGB_PIXELS.astype(np.uint32), {}),
            ("must be in 0..1", RGB_PIXELS.astype(np.float32), {}),
            ("must be in 0..1", np.full((2, 2, 1), np.nan), {}),
            ("CMYK", make_noise(4, 4, 4), {PHOTOMETRIC: 5}),
            ("3 channels that are not color channels", RGB_PIXELS, {PHOTOMETRIC: 1}),
            ("3 channels that are not color channels", RGB_PIXELS, {PHOTOMETRIC: 1, EXTRA_SAMPLES: [0, 2]}),
            (
                "strip 1 has no data",
                RGB_PIXELS,
                {COMPRESSION: 1, STRIP_OFFSETS: [16, 0, 16], STRIP_SIZES: [888, 0, 555]},
            ),
            ("frames", RGB_PIXELS, {METAMORPH_UIC2: [0, 0]}),
            ("limit of 8388608", RGB_PIXELS, {WIDTH: 2**24}),
            ("limit of 4 GiB", RGB_PIXELS, {WIDTH: 2**16, HEIGHT: 2**16, STRIP_ROWS: 2**16}),
            ("cannot read 'in.tif'", RGB_PIXELS, {WIDTH: 38}),
        ]:
            with self.subTest(expected_message):
                write_tiff(pixels, tags=tags)
                self.assert_rejects(expected_message, "nearest.octavo", "in.tif", "-o", "out.tif")
