"""octavo-convert --calibrate and --quantize as a release script sees them: files, exit codes and output."""

import base64
import json
import re
import shutil
import sys
import unittest
import zlib
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "converter"))
from test_tool import FIXTURES, FLOAT_MODEL, ConverterCase, write_png

STATIC_UNET = Path(__file__).resolve().parent / "fixtures" / "static_unet.onnx"


class CalibrationTest(ConverterCase):
    def setUp(self):
        super().setUp()
        self.model = shutil.copy(FLOAT_MODEL, self.directory / "float.onnx")  # without its encodings
        self.photo_directory = self.directory / "photos"
        self.photo_directory.mkdir()
        for seed, size in enumerate([70, 20, 56]):
            write_png(self.photo_directory / f"{seed}.png", size, seed)

    def run_calibration(self, model, *options):
        return json.loads(
            self.convert(model, "--calibrate", self.photo_directory, "--require-int8", "--json", *options).stdout
        )

    def test_the_file_is_the_same_on_any_number_of_threads(self):
        calibration = self.run_calibration(self.model, "--threads", "1")["calibration"]
        self.assertGreater(calibration["psnr"], 45)
        self.assertEqual((calibration["pictures"], calibration["held_back"]), (3, 1))
        self.assertEqual([(image["width"], image["height"]) for image in calibration["validation"]], [(56, 56)])
        self.assertAlmostEqual(sum(layer["error_share"] for layer in calibration["layers"]), 1)
        expected = self.output.read_bytes()
        self.run_calibration(self.model, "--threads", "3")
        self.assertEqual(self.output.read_bytes(), expected)

    def test_only_float_layers_are_quantized(self):
        model = FIXTURES / "modelopt" / "model.onnx"
        uncalibrated_summary = json.loads(self.convert(model, "--json").stdout)
        calibrated_summary = self.run_calibration(model)
        self.assertIsNone(uncalibrated_summary["calibration"])
        float_layer_names = [layer["name"] for layer in uncalibrated_summary["layers"] if not layer["int8"]]
        self.assertEqual([layer["name"] for layer in calibrated_summary["calibration"]["layers"]], float_layer_names)
        self.assertEqual(
            [layer for layer in uncalibrated_summary["layers"] if layer["int8"]],
            [layer for layer in calibrated_summary["layers"] if layer["name"] not in float_layer_names],
        )
        self.assertGreater(calibrated_summary["calibration"]["psnr"], 45)

    def test_a_dynamically_quantized_model_calibrates(self):
        self.assertGreater(
            self.run_calibration(FIXTURES / "tflite_dynamic_range" / "model.tflite")["calibration"]["psnr"], 45
        )

    def test_quantize_needs_no_images_and_a_fixed_size_unet_calibrates(self):
        calibration_path = self.directory / "layers.json"
        summary = self.convert(
            STATIC_UNET, "--quantize", "--require-int8", "--save-calibration", calibration_path
        ).stdout
        self.assertIn("8 of 8 convolutions in int8", summary)
        self.assertLess(len(summary.splitlines()), 20)
        self.assertEqual(len(json.loads(calibration_path.read_text())), 8)

    def test_generated_content_extends_the_ranges_of_low_contrast_images(self):
        for seed in range(3):
            write_png(self.photo_directory / f"{seed}.png", 60, seed, contrast=10)
        mixed_result = self.run_calibration(STATIC_UNET)["calibration"]
        self.assertEqual(len(mixed_result["content"]), 10)
        self.assertGreater(min(mixed_result["content"].values()), 50)
        unmixed_result = self.run_calibration(STATIC_UNET, "--plain-crops")["calibration"]
        self.assertEqual(unmixed_result["synthetic_crops"], 0)
        self.assertLess(unmixed_result["content"]["flat_colors"], mixed_result["content"]["flat_colors"] - 10)
        self.assertGreater(unmixed_result["color_shift"], 3 * mixed_result["color_shift"])

    def test_unusable_files_are_reported_and_do_not_change_the_output(self):
        self.run_calibration(self.model)
        expected = self.output.read_bytes()
        write_png(self.photo_directory / "0 blank.png", 50, 0, contrast=0)
        (self.photo_directory / "1 truncated.png").write_bytes((self.photo_directory / "0.png").read_bytes()[:200])
        (self.photo_directory / "empty.npy").touch()
        (self.photo_directory / "0").mkdir()
        write_png(self.photo_directory / "0" / "other.png", 50, 7)
        result = self.convert(self.model, "--calibrate", self.photo_directory)
        for name in ["0 blank.png", "1 truncated.png", "empty.npy"]:
            self.assertIn(name, result.stderr)
        self.assertIn("ignored the numbered subdirectories", result.stdout)
        self.assertEqual(self.output.read_bytes(), expected)

    def test_target_psnr_raises_precision_until_it_is_reached(self):
        default_psnr = self.run_calibration(STATIC_UNET)["calibration"]["psnr"]
        target_result = self.run_calibration(STATIC_UNET, "--target-psnr", str(default_psnr + 4))["calibration"]
        self.assertGreaterEqual(target_result["psnr"], default_psnr + 4)
        self.assertTrue(target_result["target"]["reached"])
        self.assertGreater(target_result["target"]["relative_time"], 1)
        self.assertIn("not reached", self.convert(self.model, "--quantize", "--target-psnr", "140", "-q").stderr)

    def test_a_result_below_min_psnr_is_reported_and_not_written(self):
        name = "<b>&.png"
        (self.photo_directory / "2.png").rename(self.photo_directory / name)
        report = self.directory / "report.html"
        result = self.convert(
            self.model, "--calibrate", self.photo_directory, "--min-psnr", "90", "--report", report, code=3
        )
        self.assertIn("--min-psnr requires 90 dB", result.stderr)
        self.assertIn(name, result.stderr)
        self.assertIn("PSNR against the float model", result.stdout)
        self.assertEqual(
            sorted(file.name for file in self.directory.iterdir()), ["float.onnx", "photos", "report.html"]
        )

        page = report.read_text()
        self.assertIn("&#60;b&#62;&#38;.png", page)
        self.assertNotIn("<b>", page)
        sources = re.findall(r'src="([^"]*)"', page)
        self.assertEqual(len(sources), 18)
        for source in sources:
            png = base64.b64decode(source.removeprefix("data:image/png;base64,"), validate=True)
            self.assertEqual(png[-8:], b"IEND" + zlib.crc32(b"IEND").to_bytes(4, "big"))

    def test_invalid_options_and_examples_are_rejected(self):
        self.assert_rejected("--calibrate", self.model)
        self.assert_rejected("--calibrate or --quantize", self.model, "--min-psnr", "40", code=2)
        self.assert_rejected("--calibrate", self.model, "--quantize", "--plain-crops", code=2)
        self.assert_rejected("absent", self.model, "--calibrate", self.directory / "absent")
        self.assert_rejected("contains no images", self.model, "--calibrate", self.directory)
        self.assert_rejected("too few images", self.model, "--calibrate", self.photo_directory / "0.png")
        self.assert_rejected(
            "would overwrite", self.model, "--calibrate", self.photo_directory, output=self.photo_directory / "0.png"
        )
        for path in [self.model, self.output]:
            self.assert_rejected("would overwrite", self.model, "--quantize", "--report", path)
        for cause, size, contrast in [("too few pixels", 8, 100), ("blank", 50, 0)]:
            for seed in range(3):
                write_png(self.photo_directory / f"{seed}.png", size, seed, contrast)
            self.assert_rejected(cause, self.model, "--calibrate", self.photo_directory)


if __name__ == "__main__":
    unittest.main()
