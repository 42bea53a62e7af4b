"""Video files through the FFmpeg module. The ffmpeg and ffprobe programs write the inputs and read the results."""

import json
import shlex
import shutil
import subprocess
import unittest
from pathlib import Path

import numpy as np
from support import BIN_DIRECTORY, ToolTest, upscale_nearest

VIDEO = "-f lavfi -i testsrc2=s=64x48:r=25:d=0.4"
AUDIO = "-f lavfi -i sine=d=0.4:r=48000"
LOSSLESS = ["--video-codec", "ffv1"]
COLOR_TAGS = ["pix_fmt", "color_space", "color_range", "color_primaries", "color_transfer", "chroma_location"]


def run_ffmpeg(arguments):
    command = ["ffmpeg", "-v", "error", "-y", *shlex.split(arguments)]
    return subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, check=True, timeout=120).stdout


def probe(path):
    command = ["ffprobe", "-v", "error", "-of", "json", "-show_format", "-show_streams", "-show_chapters"]
    report = json.loads(subprocess.check_output([*command, "-show_packets", f"file:{path}"], timeout=120))
    for stream in report["streams"]:
        packets = [packet for packet in report["packets"] if packet["stream_index"] == stream["index"]]
        stream["times"] = sorted(float(packet["pts_time"]) for packet in packets if "pts_time" in packet)
    return report


def list_codecs(report):
    return [stream.get("codec_name") for stream in report["streams"]]


def decode_frames(path, pixel_format, filters="null"):
    output = f"-map 0:V:0 -vsync passthrough -vf {filters} -sws_flags neighbor+accurate_rnd -pix_fmt {pixel_format}"
    dtype = "<u2" if pixel_format.endswith("le") else "u1"
    return np.frombuffer(run_ffmpeg(f"-i {path} {output} -f rawvideo -"), dtype)


@unittest.skipUnless(shutil.which("ffmpeg") and list(BIN_DIRECTORY.glob("octavo-video.*")), "needs FFmpeg")
class VideoFileTest(ToolTest):
    def upscale_video(self, source, output, *options, model="nearest.octavo"):
        self.assert_succeeds(model, source, "-o", output, "--threads", "1", *options)
        return probe(output)

    def test_every_container_keeps_timestamps_and_audio(self):
        variable_rate = "-vf \"select='gte(t,0.2)+not(mod(n,2))',setpts=PTS+0.2/TB\" -vsync vfr"
        run_ffmpeg(f"{VIDEO} {AUDIO} {variable_rate} -c:v libx264 -c:a aac in.mp4")
        video, audio = probe("in.mp4")["streams"]
        for name, codecs in (
            ("out.mkv", ["h264", "aac"]),
            ("out.mp4", ["h264", "aac"]),
            ("out.mov", ["h264", "aac"]),
            ("out.webm", ["vp9", "opus"]),
            ("out.ts", ["h264", "aac"]),
        ):
            with self.subTest(name):
                report = self.upscale_video("in.mp4", name)
                self.assertEqual(list_codecs(report), codecs)
                actual_video, actual_audio = report["streams"]
                self.assertEqual((actual_video["width"], actual_video["height"]), (128, 96))
                # MPEG-TS has no negative times, so the audio encoder's delay shifts both streams.
                shift = -audio["times"][0] if name == "out.ts" else 0
                np.testing.assert_allclose(actual_video["times"], np.add(video["times"], shift), atol=0.001)
                if codecs[1] == "aac":
                    np.testing.assert_allclose(actual_audio["times"], np.add(audio["times"], shift), atol=0.001)
        expected = probe("out.webm")["streams"][1]["times"]
        np.testing.assert_allclose(
            self.upscale_video("out.webm", "again.mkv")["streams"][1]["times"], expected, atol=0.001
        )

    def test_joined_recordings_continue_from_zero_and_may_change_size(self):
        for name, size in (("first.ts", "64x48"), ("second.ts", "32x24")):
            run_ffmpeg(f"{VIDEO} {AUDIO} -s {size} -c:v libx264 -c:a mp2 -output_ts_offset 5000 {name}")
        Path("in.ts").write_bytes(Path("first.ts").read_bytes() * 3 + Path("second.ts").read_bytes())
        video, audio = self.upscale_video("in.ts", "out.mp4")["streams"]
        self.assertEqual((video["width"], len(video["times"]), audio["codec_name"]), (128, 40, "aac"))
        self.assertLess(video["times"][0], 0.1)
        self.assertAlmostEqual(video["times"][-1], 1.6, delta=0.15)
        self.assertAlmostEqual(audio["times"][-1], 1.6, delta=0.15)

    def test_hdr_tags_are_preserved(self):
        display = "master-display=G(8500,39850)B(6550,2300)R(35400,14600)WP(15635,16450)L(10000000,1):max-cll=900,300"
        run_ffmpeg(
            f"{VIDEO} -pix_fmt yuv420p10le -colorspace bt2020nc -color_primaries bt2020 -color_trc arib-std-b67 "
            f"-c:v libx265 -x265-params 'log-level=none:chromaloc=2:{display}' -frames:v 2 in.mp4"
        )
        expected = probe("in.mp4")["streams"][0]
        for name in ("out.mkv", "out.ts"):
            actual = self.upscale_video("in.mp4", name)["streams"][0]
            self.assertEqual([actual[key] for key in COLOR_TAGS], [expected[key] for key in COLOR_TAGS])
            frames = subprocess.check_output(["ffprobe", "-v", "error", "-show_frames", name], text=True)
            self.assertIn("max_luminance=10000000/10000", frames)
            self.assertIn("max_content=900", frames)

    def test_rotation_is_tagged_or_applied(self):
        run_ffmpeg(f"{VIDEO} -vf setsar=4/3,format=gray -frames:v 2 -c:v png stored.mov")
        for angle in (90, 180, 270):
            run_ffmpeg(f"-i stored.mov -c copy -metadata:s:v rotate={angle} in.mov")
            actual = self.upscale_video("in.mov", "out.mp4")["streams"][0]
            self.assertEqual(actual["sample_aspect_ratio"], "4:3")
            self.assertEqual(actual["side_data_list"], probe("in.mov")["streams"][0]["side_data_list"])
            self.upscale_video("in.mov", "out.mkv", *LOSSLESS, model="luma.octavo")
            expected = decode_frames("in.mov", "gray", "scale=2*iw:2*ih:flags=neighbor")
            self.assert_arrays_equal(decode_frames("out.mkv", "gray"), expected)

    def test_pixel_formats_keep_their_samples(self):
        for pixel_format in ("yuv420p", "yuv422p10le", "yuv444p", "gray", "bgr0", "gbrp16le", "bgra"):
            with self.subTest(pixel_format):
                run_ffmpeg(f"{VIDEO},format=rgba,scale=33:21 -pix_fmt {pixel_format} -frames:v 2 -c:v ffv1 in.mkv")
                is_yuv = pixel_format.startswith("yuv")
                model, plane = ("luma.octavo", "extractplanes=y") if is_yuv else ("identity.octavo", "null")
                report = self.upscale_video("in.mkv", "out.mkv", *LOSSLESS, model=model)
                self.assertEqual(report["streams"][0]["pix_fmt"], pixel_format)
                raw_format = ("gray10le" if "10" in pixel_format else "gray") if is_yuv else pixel_format
                expected = decode_frames("in.mkv", raw_format, plane)
                if is_yuv:
                    expected = upscale_nearest(expected.reshape(-1, 33)).ravel()
                self.assert_arrays_equal(decode_frames("out.mkv", raw_format, plane), expected)

    def test_colors_survive_the_default_encoder(self):
        for options in (
            "-vf scale=out_color_matrix=bt709,format=yuv420p -colorspace bt709 -c:v ffv1",
            "-pix_fmt yuvj420p -c:v mjpeg -q:v 1",
            "-pix_fmt yuv411p -c:v ffv1",
            "-c:v png",
        ):
            with self.subTest(options):
                run_ffmpeg(f"-f lavfi -i color=0x28B43C:s=32x32:d=0.04,format=rgb24 {options} in.mkv")
                self.upscale_video("in.mkv", "out.mp4", "--output-size", "1280x16")
                pixel = decode_frames("out.mp4", "rgb24", "scale=flags=accurate_rnd+full_chroma_int")[:3]
                np.testing.assert_allclose(pixel, [0x28, 0xB4, 0x3C], atol=3)

    def test_odd_sizes_scale_and_other_inputs(self):
        run_ffmpeg(f"{VIDEO},scale=33:21 -pix_fmt yuv420p -c:v ffv1 in.mkv")
        np.save("strength.npy", np.ones((1, 1, 1, 3), np.float32))
        self.assert_succeeds("strength.octavo", "in.mkv", "strength.npy", "-o", "out.mp4")
        video = probe("out.mp4")["streams"][0]
        self.assertEqual((video["width"], video["height"], video["pix_fmt"]), (33, 21, "yuv444p"))
        video = self.upscale_video("in.mkv", "out.mp4", "--scale", "3")["streams"][0]
        self.assertEqual((video["width"], video["height"], video["pix_fmt"]), (100, 64, "yuv420p"))

    def test_other_streams_are_copied_or_converted(self):
        Path("text.srt").write_text("1\n00:00:00,100 --> 00:00:00,300\nhello\n")
        Path("font.ttf").write_bytes(b"font")
        Path("tags.txt").write_text(";FFMETADATA1\n[CHAPTER]\nTIMEBASE=1/1000\nSTART=0\nEND=400\ntitle=Opening\n")
        run_ffmpeg(f"{VIDEO} -frames:v 1 cover.png")
        run_ffmpeg(
            f"{VIDEO} {AUDIO} -i text.srt -i tags.txt -map 0 -map 1 -map 2 -map_chapters 3 -c:v ffv1 -c:a pcm_s16le "
            "-ac 6 -c:s copy -metadata:s:a language=jpn -attach font.ttf -metadata:s:3 mimetype=font/ttf "
            "-attach cover.png -metadata:s:4 mimetype=image/png in.mkv"
        )
        for source, name, codecs in (
            ("in.mkv", "out.mkv", ["h264", "pcm_s16le", "subrip", None, "png"]),
            ("in.mkv", "out.webm", ["vp9", "opus", "webvtt"]),
            ("in.mkv", "out.mp4", ["h264", "aac", "mov_text", "bin_data", "png"]),
            ("out.mp4", "again.mkv", ["h264", "aac", "ass", "png"]),
        ):
            with self.subTest(name):
                report = self.upscale_video(source, name)
                self.assertEqual(list_codecs(report), codecs)
                self.assertEqual(report["chapters"][0]["tags"]["title"], "Opening")
                audio = report["streams"][1]
                self.assertEqual((audio["tags"]["language"], audio["channels"]), ("jpn", 6))
                self.assertIn(b"hello", run_ffmpeg(f"-i {name} -f srt -"))
        result = self.run_tool("nearest.octavo", "in.mkv", "-o", "out.ts", "-q")
        self.assertEqual(result.returncode, 0)
        self.assertIn(b"omits stream 2 (subtitle, subrip)", result.stderr)

    def test_location_is_removed_unless_requested(self):
        run_ffmpeg(f"{VIDEO} -frames:v 1 -metadata title=Harbor -metadata location=+48.8577+002.2950/ in.mp4")
        for options, expected in (
            ([], {"title"}),
            (["--keep-location"], {"title", "location"}),
            (["--strip-metadata"], set()),
        ):
            tags = self.upscale_video("in.mp4", "out.mp4", *options)["format"]["tags"]
            self.assertEqual(tags.keys() & {"title", "location"}, expected)

    def test_names_are_never_protocols_and_pipes_work(self):
        run_ffmpeg(f"{VIDEO} in.mkv")
        shutil.copy("in.mkv", "concat:a%d.mkv")
        self.assertEqual(len(self.upscale_video("concat:a%d.mkv", "pipe:1.mkv")["streams"][0]["times"]), 10)
        for options in ([], ["--format", "mp4"], ["--format", "y4m"]):
            result = self.run_tool("nearest.octavo", "-", "-o", "-", *options, input=Path("in.mkv").read_bytes())
            Path("piped").write_bytes(result.stdout)
            self.assertEqual(len(probe("piped")["streams"][0]["times"]), 10)

    def test_invalid_input_leaves_the_old_output(self):
        Path("out.mkv").write_text("old")
        run_ffmpeg(f"{VIDEO} -c:v ffv1 in.mkv -movflags faststart in.mp4 in.y4m -flags +ildct interlaced.ts")
        run_ffmpeg(f"{AUDIO} audio.mkv")
        run_ffmpeg("-f lavfi -i color=red@0.5:s=16x16:d=0.04,format=rgba -c:v png alpha.mov")
        for name in ("in.mkv", "in.mp4", "in.y4m"):
            content = Path(name).read_bytes()
            Path(f"truncated-{name}").write_bytes(content[: len(content) * 9 // 10 + 100])
        Path("list.ffconcat").write_text("ffconcat version 1.0\nfile in.mkv\n")
        for expected_message, *arguments in (
            ("truncated or damaged", "truncated-in.mkv"),
            ("truncated or damaged", "truncated-in.mp4"),
            ("truncated or damaged", "truncated-in.y4m"),
            ("bwdif", "interlaced.ts"),
            ("no video stream", "audio.mkv"),
            ("transparent pixels", "alpha.mov"),
            ("not a playlist", "list.ffconcat"),
            ("no video encoder 'aac'", "in.mkv", "--video-codec", "aac"),
            ("no option 'quality'", "in.mkv", "--video-options", "quality=3"),
            ("cannot parse --video-options", "in.mkv", "--video-options", "fast"),
        ):
            with self.subTest(arguments):
                self.assert_rejects(expected_message, "nearest.octavo", *arguments, "-o", "out.mkv")
        self.assert_rejects("cannot store h264", "nearest.octavo", "in.mkv", "-o", "out.webm", "--video-codec", "h264")
        self.assert_succeeds("nearest.octavo", "truncated-in.mkv", "-o", "out.mkv", "--allow-damaged")
        self.assert_succeeds("nearest.octavo", "interlaced.ts", "-o", "out.mkv", "--assume-progressive")
