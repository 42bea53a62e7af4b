import os
import re
import shutil
import subprocess
import unittest
from pathlib import Path

import numpy as np
from support import BIN_DIRECTORY, ToolTest, make_noise, upscale_nearest

needs_ffmpeg = unittest.skipUnless(shutil.which("ffmpeg"), "needs ffmpeg")


def run_ffmpeg(*arguments):
    command = ["ffmpeg", "-v", "error", "-y", "-threads", "1", *arguments]
    return subprocess.run(command, capture_output=True, check=True, timeout=120).stdout


def make_y4m(tags, *frames):
    return f"YUV4MPEG2 {tags}\n".encode() + b"".join(b"FRAME\n" + frame.tobytes() for frame in frames)


def parse_y4m(content):
    """Returns the header tags, and the planes of each frame."""
    header_line, _, body = content.partition(b"\n")
    tags = header_line.decode().split()[1:]
    tag_values = {tag[0]: tag[1:] for tag in tags}
    width, height, color_tag = int(tag_values["W"]), int(tag_values["H"]), tag_values.get("C", "420")
    chroma_shape = (
        (height + 1) // 2 if "420" in color_tag else height,
        width if "444" in color_tag else (width + 1) // 2,
    )
    shapes = [(height, width)] + ([] if "mono" in color_tag else [chroma_shape] * 2)
    dtype = np.dtype("<u2" if re.search(r"(p|mono)\d", color_tag) else "u1")
    frames, offset = [], 0
    while offset < len(body):
        assert body.startswith(b"FRAME\n", offset)
        offset += 6
        frames.append([])
        for shape in shapes:
            frames[-1].append(np.frombuffer(body, dtype, shape[0] * shape[1], offset).reshape(shape).astype(int))
            offset += shape[0] * shape[1] * dtype.itemsize
    return tags, frames


class VideoTest(ToolTest):
    def run_through_pipe(self, model, content, *options):
        result = self.run_tool(f"{model}.octavo", "-", "-o", "-", "--threads", "1", *options, input=content)
        self.assertEqual(result.returncode, 0, result.stderr)
        return *parse_y4m(result.stdout), result.stderr.decode()

    def test_tags_are_preserved_and_a_luma_model_runs_on_the_y_plane(self):
        for color_tag, samples, dtype in (
            ("C420mpeg2", 35 + 24, np.uint8),
            ("C420paldv", 35 + 24, np.uint8),
            ("C422p10", 35 + 40, np.uint16),
            ("C444", 105, np.uint8),
            ("Cmono10", 35, np.uint16),
        ):
            other_tags = f"F30000:1001 Ip A10:11 {color_tag} XCOLORRANGE=FULL XOTHER=1"
            content = make_y4m(
                f"W7 H5 {other_tags}", *make_noise(3, samples, dtype=dtype) & (1023 if dtype == np.uint16 else 255)
            )
            tags, frames, _ = self.run_through_pipe("luma", content)
            self.assertEqual(tags, f"W14 H10 {other_tags}".split())
            self.assert_arrays_equal(
                [planes[0] for planes in frames], [upscale_nearest(planes[0]) for planes in parse_y4m(content)[1]]
            )

    def test_gray_option_writes_a_mono_file(self):
        Path("in.y4m").write_bytes(make_y4m("W4 H2 C420jpeg XYSCSS=420JPEG", make_noise(12)))
        self.assert_succeeds("luma.octavo", "in.y4m", "-o", "out.y4m", "--grey")
        expected = make_y4m("W8 H4 Cmono XCOLORRANGE=LIMITED", upscale_nearest(make_noise(12)[:8].reshape(2, 4)))
        self.assertEqual(Path("out.y4m").read_bytes(), expected)

    def test_duplicate_frames_are_not_recomputed(self):
        source_frames = make_noise(2, 16)[[0, 0, 1, 1, 1, 0]]
        _, frames, summary = self.run_through_pipe("luma", make_y4m("W4 H4 Cmono", *source_frames))
        self.assert_arrays_equal(
            [planes[0] for planes in frames],
            [upscale_nearest(frame.reshape(4, 4)).astype(int) for frame in source_frames],
        )
        self.assertRegex(summary, r"6 frames at [\d.]+ fps, including 3 duplicates")

    def test_hd_output_defaults_to_bt709(self):
        red_601, red_709 = [81, 90, 240], [62, 102, 240]
        content = make_y4m("W640 H2 C444", np.repeat(np.uint8(red_601), 1280))
        for model in ("nearest", "luma"):
            for options, expected_message, expected in (
                ([], "BT.601 converted to BT.709", red_709),
                (["--matrix", "bt601"], "range, BT.601", red_601),
                (["--matrix", "bt601", "--output-matrix", "bt709"], "converted to BT.709", red_709),
            ):
                _, frames, summary = self.run_through_pipe(model, content, *options)
                self.assertIn(expected_message, summary)
                np.testing.assert_allclose([plane[0, 0] for plane in frames[0]], expected, atol=1)

    def test_a_truncated_or_damaged_stream_writes_no_file(self):
        content = make_y4m("W4 H4 Cmono", *make_noise(2, 16))
        for tail, expected_message in (
            (b"FRAME\nabc", "truncated in frame 3"),
            (b"FRA", "truncated"),
            (b"junk\n", "damaged"),
        ):
            Path("in.y4m").write_bytes(content + tail)
            Path("existing.y4m").write_text("old")
            for output in ("existing.y4m", "new.y4m"):
                self.assert_rejects(expected_message, "luma.octavo", "in.y4m", "-o", output)

    def test_a_depth_without_an_ffmpeg_tag_is_widened_to_16_bits(self):
        for source_tag, bit_depth, plane_count, options, expected_tag in (
            ("C444p14", 14, 3, ["--grey"], "Cmono16"),
            ("Cmono14", 14, 1, [], "Cmono16"),
            ("C444p11", 11, 3, [], "C444p16"),
            ("C444p14", 14, 3, [], "C444p14"),
        ):
            samples = np.repeat(np.uint16([100, 128, 128][:plane_count]) << (bit_depth - 8), 16)
            for model in ("luma", "nearest"):
                tags, frames, _ = self.run_through_pipe(
                    model, make_y4m(f"W4 H4 {source_tag} XCOLORRANGE=LIMITED", samples), *options
                )
                self.assertEqual(tags, ["W8", "H8", expected_tag, "XCOLORRANGE=LIMITED"])
                np.testing.assert_allclose(frames[0][0], 100 << (int(expected_tag[-2:]) - 8), atol=1)

    def test_invalid_streams_are_rejected(self):
        Path("out.y4m").write_text("old")
        for content, expected_message in (
            (b"YUV4MPEG W4 H4\n", "not YUV4MPEG2"),
            (make_y4m("W4"), "width and height"),
            (make_y4m("W4 H-4"), "width and height"),
            (make_y4m("W4 H4 C411"), "-pix_fmt"),
            (make_y4m("W4 H4 It"), "bwdif"),
            (make_y4m("W65536 H65536"), "limit"),
            (make_y4m("W4 H4 X" + "x" * 5000), "limit"),
            (make_y4m("W4 H4"), "before its first frame"),
            (make_y4m("W4 H4", make_noise(5)), "truncated in frame 1"),
        ):
            Path("in.y4m").write_bytes(content)
            self.assert_rejects(expected_message, "nearest.octavo", "in.y4m", "-o", "out.y4m")

    def test_closed_pipe_terminates_without_a_message(self):
        Path("in.y4m").write_bytes(make_y4m("W4 H4 Cmono", *make_noise(9, 16)))
        read_fd, write_fd = os.pipe()
        os.close(read_fd)
        command = [BIN_DIRECTORY / "octavo-run", "luma.octavo", "in.y4m", "-o", "-"]
        result = subprocess.run(command, stdout=write_fd, stderr=subprocess.PIPE, timeout=120, check=False)
        os.close(write_fd)
        self.assertEqual(result.stderr, b"")

    @needs_ffmpeg
    def test_ffmpeg_pixel_formats_round_trip_through_an_identity_model(self):
        for pixel_format in ("yuv420p", "yuvj422p", "yuv444p", "gray", "yuv420p10le"):
            size = "98x55" if "10" in pixel_format else "99x55"
            source = ["-f", "lavfi", "-i", f"testsrc=size={size}", "-frames:v", "2", "-pix_fmt", pixel_format]
            content = run_ffmpeg(*source, "-strict", "-1", "-f", "yuv4mpegpipe", "-")
            for model in ("identity", "identity_bytes"):
                tags, frames, _ = self.run_through_pipe(model, content)
                self.assertEqual(tags, parse_y4m(content)[0])
                tolerance = 4 if "10" in pixel_format else 1
                for actual, expected in zip(frames, parse_y4m(content)[1], strict=True):
                    for plane in range(3 if "444" in pixel_format else 1):
                        self.assertLessEqual(
                            abs(actual[plane] - expected[plane]).max(), tolerance, (pixel_format, model)
                        )

    @needs_ffmpeg
    def test_color_bars_match_ffmpeg(self):
        """The model rotates red, green and blue, so errors in the two conversions cannot cancel."""
        colors = np.uint8([[bar >> bit & 1 for bit in range(3)] for bar in range(8)])
        bars = np.concatenate([colors * 255, colors * 191]).repeat(8, 0)[None].repeat(4, 0)

        def convert_to_y4m(rgb, matrix, video_range):
            Path("bars.rgb").write_bytes(rgb.tobytes())
            scale = f"scale=out_color_matrix={matrix}:out_range={video_range}:flags=accurate_rnd+full_chroma_inp"
            source = ["-f", "rawvideo", "-pix_fmt", "rgb24", "-s", "128x4", "-i", "bars.rgb"]
            return run_ffmpeg(*source, "-vf", f"{scale},format=yuv444p", "-f", "yuv4mpegpipe", "-")

        for matrix in ("bt601", "bt709"):
            for video_range in ("limited", "full"):
                actual = self.run_through_pipe(
                    "rotated", convert_to_y4m(bars, matrix, video_range), "--matrix", matrix
                )[1]
                expected = parse_y4m(convert_to_y4m(bars[..., [1, 2, 0]], matrix, video_range))[1]
                np.testing.assert_allclose(actual, expected, atol=1, err_msg=f"{matrix} {video_range}")

    def run_recipe(self, input_name):
        manual = (Path(__file__).parents[2] / "docs/video.md").read_text().partition("## Y4M pipes")[2]
        recipe = re.search(r"```sh\n(.*?)```", manual, re.DOTALL)[1].replace("in.mkv", input_name)
        shutil.copy("nearest.octavo", "model.octavo")
        environment = {**os.environ, "PATH": f"{BIN_DIRECTORY}{os.pathsep}{os.environ['PATH']}"}
        subprocess.run(
            ["bash", "-ec", recipe], env=environment, stdin=subprocess.DEVNULL, check=True, stderr=subprocess.DEVNULL
        )

    @needs_ffmpeg
    def test_documented_command_preserves_color_tags_and_start_offset(self):
        sources = ["-itsoffset", "0.4", "-f", "lavfi", "-i", "color=0x28B43C:size=64x48", "-f", "lavfi", "-i", "sine"]
        color_tags = ["-colorspace", "bt2020nc", "-color_primaries", "bt2020", "-color_trc", "arib-std-b67"]
        run_ffmpeg(*sources, "-t", "0.6", "-vsync", "0", "-c:v", "libx264", *color_tags, "in.ts")
        self.run_recipe("in.ts")
        entries = "stream=color_space,color_transfer,color_primaries"
        command = f"ffprobe -v error -select_streams v -show_entries {entries} -of csv=p=0 out.mkv"
        self.assertEqual(subprocess.check_output(command.split()).strip(), b"bt2020nc,arib-std-b67,bt2020")
        frames = parse_y4m(run_ffmpeg("-i", "out.mkv", "-f", "yuv4mpegpipe", "-"))[1]
        self.assertEqual(len(frames), 15)  # the first is repeated for 0.4 s

    @needs_ffmpeg
    def test_documented_command_copies_audio(self):
        sources = ["-f", "lavfi", "-i", "testsrc=size=64x48:rate=10", "-f", "lavfi", "-i", "sine", "-t", "0.5"]
        run_ffmpeg(*sources, "-pix_fmt", "yuv420p", "-c:v", "ffv1", "-c:a", "flac", "in.mkv")
        self.run_recipe("in.mkv")
        tags, frames = parse_y4m(run_ffmpeg("-i", "out.mkv", "-f", "yuv4mpegpipe", "-"))
        self.assertEqual((tags[:3], len(frames)), (["W128", "H96", "F10:1"], 5))
        audio_streams = [
            run_ffmpeg("-i", name, "-map", "0:a", "-c", "copy", "-f", "data", "-") for name in ("in.mkv", "out.mkv")
        ]
        self.assertEqual(audio_streams[0], audio_streams[1])
