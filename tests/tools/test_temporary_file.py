import os
import unittest
from pathlib import Path

from PIL import Image
from support import ToolTest, make_noise

SMALL_BUDGET = ["--max-memory", "1M"]


def limit_file_size():
    import resource

    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))


class TemporaryFileTest(ToolTest):
    def setUp(self):
        super().setUp()
        Image.fromarray(make_noise(128, 160, 3)).save("in.png")

    def test_result_is_unchanged_and_no_file_remains(self):
        Path("temporary").mkdir()
        options = [*SMALL_BUDGET, "--temp-directory", "temporary"]
        self.assertIn("Storage:", self.assert_succeeds("gated.octavo", "--plan", "--size", "160x128", *options))
        self.assert_succeeds("gated.octavo", "in.png", "-o", "expected.png")
        self.assert_succeeds("gated.octavo", "in.png", "-o", "actual.png", *options)
        self.assertEqual(Path("actual.png").read_bytes(), Path("expected.png").read_bytes())
        self.assertEqual(list(Path("temporary").iterdir()), [])

    def test_directory_is_needed_only_if_memory_is_scarce(self):
        arguments = ["gated.octavo", "in.png", "-o", "out.png", "--temp-directory", "missing"]
        self.assert_rejects("cannot write a temporary file in 'missing'", *arguments, *SMALL_BUDGET)
        self.assert_succeeds(*arguments)
        plan_options = ["--plan", "--size", "640x512", "--max-memory", "8M", "--no-temp-file"]
        self.assertNotIn("Storage:", self.assert_succeeds("gated.octavo", *plan_options))

    @unittest.skipIf(os.name == "nt", "needs a file size limit")
    def test_failed_write_is_reported(self):
        arguments = ["gated.octavo", "in.png", "-o", "out.png", "--temp-directory", ".", *SMALL_BUDGET]
        self.assert_rejects("--temp-directory", *arguments, preexec_fn=limit_file_size)
