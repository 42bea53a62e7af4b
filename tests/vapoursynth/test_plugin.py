import io
import os
import subprocess
import tempfile
import unittest
from pathlib import Path

import numpy as np
import vapoursynth as vs

BUILD_DIRECTORY = Path(os.environ.get("OCTAVO_BUILD", "build")).resolve()
core = vs.core


def setUpModule():
    directory = tempfile.TemporaryDirectory()
    unittest.addModuleCleanup(directory.cleanup)
    unittest.addModuleCleanup(os.chdir, Path.cwd())
    os.chdir(directory.name)
    subprocess.run([BUILD_DIRECTORY / "bin/write-test-models"], check=True)
    core.std.LoadPlugin(next((BUILD_DIRECTORY / "lib").glob("octavo-vapoursynth.*")))


def make_noise_clip(pixel_format, width=36, height=20, length=6, **properties):
    def fill_frame(n, f):
        frame = f.copy()
        generator = np.random.default_rng(n)
        for plane in map(np.asarray, frame):
            max_value = 1 if plane.dtype.kind == "f" else 2**frame.format.bits_per_sample - 1
            plane[:] = generator.random(plane.shape) * max_value
        return frame

    blank = core.std.BlankClip(format=pixel_format, width=width, height=height, length=length)
    return blank.std.ModifyFrame(blank, fill_frame).std.SetFrameProps(**properties)


def write_y4m(clip):
    stream = io.BytesIO()
    clip.output(stream, y4m=True)
    return stream.getvalue()


def get_planes(clip):
    return np.array(list(map(np.asarray, clip.get_frame(0))))


class PluginTest(unittest.TestCase):
    def assert_matches_tool(self, actual, source, chroma_tag, *options):
        """octavo-run passes Y4M frames straight to octavo_run_frame."""
        header = f"YUV4MPEG2 W{source.width} H{source.height} C{chroma_tag}\n".encode()
        command = [BUILD_DIRECTORY / "bin/octavo-run", "upscaler.octavo", "-", "-o", "-", "-q", *options]
        expected = subprocess.check_output(command, input=header + write_y4m(source).partition(b"\n")[2])
        self.assertEqual(write_y4m(actual).partition(b"\n")[2], expected.partition(b"\n")[2])

    def test_frames_equal_those_of_the_library_and_follow_the_properties(self):
        for pixel_format, properties, *tool_arguments in (
            (vs.YUV420P8, {}, "420mpeg2"),
            (vs.YUV420P8, {"_ChromaLocation": 1, "_Matrix": 1}, "420jpeg", "--matrix", "bt709"),
            (vs.YUV422P10, {"_Matrix": 9, "_Range": 1}, "422p10", "--matrix", "bt2020", "--video-range", "full"),
            (vs.YUV444P16, {"_Range": 0}, "444p16"),
            (vs.GRAY8, {"_Range": 1}, "mono"),
        ):
            with self.subTest(properties):
                source = make_noise_clip(pixel_format, **properties)
                self.assert_matches_tool(core.octavo.Model(source, "upscaler.octavo"), source, *tool_arguments)

    def test_scale_and_size(self):
        source = make_noise_clip(vs.YUV420P8, _SARNum=4, _SARDen=3)
        self.assert_matches_tool(
            source.octavo.Model("upscaler.octavo", scale=1.25), source, "420mpeg2", "--scale", "1.25"
        )
        properties = source.octavo.Model("upscaler.octavo", width=96, height=40).get_frame(0).props
        self.assertEqual((properties["_SARNum"], properties["_SARDen"]), (1, 1))

    def test_untagged_video_gets_the_matrix_of_its_new_size(self):
        result = core.octavo.Model(make_noise_clip(vs.YUV420P8, width=640, height=2), "nearest.octavo")
        self.assertEqual(result.get_frame(0).props["_Matrix"], 1)

    def test_rgb_and_float_clips(self):
        for pixel_format in (vs.RGB24, vs.RGB30, vs.RGB48, vs.RGBS):
            source = make_noise_clip(pixel_format)
            np.testing.assert_array_equal(
                get_planes(source.octavo.Model("rotated.octavo")), get_planes(source)[[1, 2, 0]]
            )
        source = make_noise_clip(vs.GRAYS)
        expected = get_planes(source).repeat(2, 1).repeat(2, 2)
        np.testing.assert_array_equal(get_planes(source.octavo.Model("luma.octavo")), expected)

    def test_other_inputs(self):
        source = make_noise_clip(vs.RGBS)
        full, actual = (
            get_planes(source.octavo.Model("strength.octavo", inputs=values)) for values in ([1, 1, 1], [1, 0.5, 0])
        )
        np.testing.assert_array_equal(actual, full * np.array([1, 0.5, 0])[:, None, None])

    def test_errors_name_the_cause(self):
        for expected_message, source, path in (
            ("missing.octavo", make_noise_clip(vs.YUV420P8), "missing.octavo"),
            ("interlaced", make_noise_clip(vs.YUV420P8, _FieldBased=2), "nearest.octavo"),
            ("_Matrix is 8", make_noise_clip(vs.YUV420P8, _Matrix=8), "nearest.octavo"),
            ("convert it", make_noise_clip(vs.YUV411P8), "nearest.octavo"),
            ("convert it", make_noise_clip(vs.RGBH), "nearest.octavo"),
            ("'inputs' has 0 values", make_noise_clip(vs.RGB24), "strength.octavo"),
        ):
            with self.assertRaisesRegex(vs.Error, expected_message):
                core.octavo.Model(source, path).get_frame(0)
