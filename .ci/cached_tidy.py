#!/usr/bin/env python3
"""Runs clang-tidy on the translation units of a build tree, except those that have passed before.

Usage: cached_tidy.py BUILD_DIRECTORY PATTERN

ccache decides whether a unit has changed. It gets the unit's compile command, and on a miss it runs this script in
place of the compiler. The script then runs clang-tidy and, if that passes, writes the output file that ccache stores.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SCRIPT = Path(__file__).resolve()
CLANG_TIDY = "clang-tidy-22"


def check_unit(build_directory: Path, entry: dict[str, str]) -> bool:
    """Returns whether the unit of `entry`, an element of compile_commands.json, passes."""
    with tempfile.TemporaryDirectory() as scratch_directory:
        stamp = Path(scratch_directory, "stamp.o")
        command = shlex.split(entry["command"])
        command[command.index("-o") + 1] = str(stamp)
        environment = os.environ | {
            "CCACHE_COMMENTS": "1",  # for NOLINT
            "CCACHE_EXTRAFILES": f"{SCRIPT.parents[1] / '.clang-tidy'}:{shutil.which(CLANG_TIDY)}",
            "CCACHE_NAMESPACE": "clang-tidy",
            "CCACHE_PREFIX": str(SCRIPT),
            "OCTAVO_TIDY_JOB": json.dumps([str(build_directory), entry["file"], str(stamp)]),
        }
        process = subprocess.run(["ccache", *command], cwd=entry["directory"], env=environment, check=False)
        return process.returncode == 0


def run_clang_tidy(build_directory: str, source: str, stamp: str) -> int:
    command = [CLANG_TIDY, "--quiet", "-p", build_directory, source]
    process = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
    if process.returncode == 0:
        Path(stamp).write_text("passed\n")  # ccache does not store an empty file
    else:
        sys.stderr.write(process.stdout)
    return process.returncode


def main() -> int:
    if job := os.environ.get("OCTAVO_TIDY_JOB"):
        return run_clang_tidy(*json.loads(job))
    build_directory, pattern = Path(sys.argv[1]).resolve(), sys.argv[2]
    entries = json.loads((build_directory / "compile_commands.json").read_text())
    entries = [entry for entry in entries if re.search(pattern, entry["file"])]
    with ThreadPoolExecutor(os.cpu_count()) as executor:
        results = list(executor.map(lambda entry: check_unit(build_directory, entry), entries))
    print(f"clang-tidy: {sum(results)} of {len(results)} translation units of {build_directory.name} pass")
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
