"""Runs the tools with 256 MiB of address space. The time to reject each input is printed, never asserted."""

import os
import resource
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

BIN_DIRECTORY = Path(os.environ.get("OCTAVO_BIN", "build/bin")).resolve()
ADDRESS_SPACE_BYTES = 256 << 20


def write_sparse_file(name, header, size):
    with Path(name).open("wb") as file:
        file.write(header)
        file.truncate(size)
    return name


class MemoryLimitedTest(unittest.TestCase):
    def setUp(self):
        directory = tempfile.TemporaryDirectory()
        self.addCleanup(directory.cleanup)
        self.addCleanup(os.chdir, Path.cwd())
        os.chdir(directory.name)

    def assert_rejected(self, case, error_pattern, tool, *arguments):
        """An out-of-memory error fails the test: stderr must match `error_pattern`, which names the limit."""
        with self.subTest(case):
            initial_files = set(Path().iterdir())
            start_time = time.perf_counter()
            process = subprocess.run(
                [BIN_DIRECTORY / tool, *arguments],
                capture_output=True,
                text=True,
                timeout=120,
                check=False,
                preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE_BYTES, ADDRESS_SPACE_BYTES)),
            )
            print(f"{time.perf_counter() - start_time:6.3f} s  {tool}: {case}")
            self.assertRegex(process.stderr, error_pattern)
            self.assertEqual(process.returncode, 1)
            self.assertEqual(set(Path().iterdir()), initial_files)
