import json
from pathlib import Path

from support import ToolTest

BENCH_OPTIONS = {"tool": "octavo-bench"}


class ReportTest(ToolTest):
    def test_info_lists_ports_and_layers(self):
        self.assertIn("x: float32, NCHW, 3 channels", self.assert_succeeds("upscaler.octavo", "--info"))
        info = json.loads(self.assert_succeeds("upscaler.octavo", "--info", "--json", "--isa", "portable"))
        self.assertEqual(info["isa"], "portable")
        self.assertGreaterEqual(info["weight_bytes"], info["weights"])
        self.assertIn("pictures " + info["pictures"], self.assert_succeeds("upscaler.octavo", "--info"))
        self.assertEqual(info["inputs"], [{"name": "x", "type": "float32", "layout": "NCHW", "channels": 3}])
        self.assertEqual([layer["operation"] for layer in info["layers"]], ["Pointwise", "Conv", "Conv", "Rearrange"])

    def test_info_describes_a_non_image_port(self):
        model = Path(__file__).parents[1] / "format/fixtures/v1-4.octavo"
        self.assertIn("output0: float32, not an image", self.assert_succeeds(model, "--info"))
        self.assertEqual(json.loads(self.assert_succeeds(model, "--info", "--json"))["outputs"][0]["layout"], "other")

    def test_plan_reports_memory_and_validates_options(self):
        for model in ["upscaler.octavo", "two_outputs.octavo"]:
            self.assertIn("memory", self.assert_succeeds(model, "--plan", "--size", "640x360"))
        self.assert_rejects("--size WxH", "upscaler.octavo", "--plan")
        self.assert_rejects("smallest that works", "upscaler.octavo", "--plan", "--size", "64x64", "--max-memory", "10")

    def test_simulation_reports_times_for_the_requested_worker_count(self):
        for options in [[], ["--stream"]]:
            arguments = ["upscaler.octavo", "--size", "640x360", "--simulate-threads", "4", "--json", *options]
            report = json.loads(self.assert_succeeds(*arguments, **BENCH_OPTIONS))
            self.assertEqual(report["threads"], 4)
            self.assertGreater(report["hybrid_ms"], report["simulated_ms"])
            self.assertAlmostEqual(report["efficiency"], report["single_thread_ms"] / report["simulated_ms"] / 4)

    def test_control_characters_in_names_are_escaped(self):
        for tool, command_line in [("octavo-run", "--info"), ("octavo-bench", "--size 4x4 --runs 1 --layers")]:
            self.assertIn(r'a"b\x1b[2J\x0a\xff', self.assert_succeeds("named.octavo", *command_line.split(), tool=tool))
            report = json.loads(self.assert_succeeds("named.octavo", *command_line.split(), "--json", tool=tool))
            self.assertIn('a"b\x1b[2J\n\ufffd', [layer["name"] for layer in report["layers"]])
        self.assert_rejects(r"'\x1b[2J'", "\x1b[2J", "--info")

    def test_bench_reports_consistent_timings_and_mac_count(self):
        command_line = "upscaler.octavo --size 40x30 --batch 2 --runs 3 --layers --json"
        report = json.loads(self.assert_succeeds(*command_line.split(), **BENCH_OPTIONS))
        self.assertEqual((report["width"], report["height"], report["runs"]), (40, 30, 3))
        self.assertAlmostEqual(report["gmac"] * 1e9, 2 * 40 * 30 * 9 * (3 * 8 + 8 * 12))
        self.assertTrue(0 < report["min_ms"] <= report["median_ms"] <= report["max_ms"])
        self.assertAlmostEqual(sum(layer["ms"] for layer in report["layers"]) / report["median_ms"], 1, 2)

    def test_bench_embedding_clamps_the_preview_to_the_output(self):
        text = self.assert_succeeds(
            "upscaler.octavo", "--size", "200x30", "--runs", "1", "--embedding", **BENCH_OPTIONS
        )
        self.assertIn("for 256x60", text)

    def test_bench_rejects_a_missing_or_invalid_size(self):
        for size in [[], ["--size", "40"], ["--size", "0x4"], ["--size", "4xfive"], ["--size", "4x4x4"]]:
            with self.subTest(size):
                self.assert_rejects("--size", "upscaler.octavo", *size, **BENCH_OPTIONS)
