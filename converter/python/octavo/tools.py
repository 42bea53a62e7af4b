"""Finds and runs the three command-line tools, which a wheel carries inside the package."""

import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from .errors import Error


def find_tool(name: str) -> str:
    path = shutil.which(name, path=Path(__file__).parent / "bin") or shutil.which(name)
    if path is None:
        raise Error(f"{name} is neither in this package nor on PATH. Install the package with `pip install .`.")
    return path


def _make_environment(tool: str) -> dict[str, str]:
    """A wheel's tools find their libraries by their own directory, which glibc must be told in a root without /proc."""
    return {**os.environ, "LD_ORIGIN_PATH": str(Path(tool).parent)}


def run_tool(name: str, arguments: Sequence[str | os.PathLike[str]]) -> str:
    """Returns what the tool printed."""
    tool = find_tool(name)
    process = subprocess.run(
        [tool, *arguments],
        capture_output=True,
        encoding="utf-8",
        errors="backslashreplace",
        env=_make_environment(tool),
    )
    if process.returncode:
        raise Error(
            process.stderr.strip().removeprefix(f"{name}: ").removeprefix("error: ")
            or f"{name} exited with status {process.returncode}."
        )
    return process.stdout


def _exec_tool(name: str) -> int:
    os.environ.setdefault("OCTAVO_PYTHON", sys.executable)  # this environment has the package, active or not
    command = [find_tool(name), *sys.argv[1:]]
    if os.name == "posix":
        os.execve(command[0], command, _make_environment(command[0]))
    return subprocess.call(command)


def convert_main() -> int:
    return _exec_tool("octavo-convert")


def run_main() -> int:
    return _exec_tool("octavo-run")


def bench_main() -> int:
    return _exec_tool("octavo-bench")
