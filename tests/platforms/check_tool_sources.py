"""Type-checks the converter, the codecs and the tools for macOS and Windows, and the library for macOS, with Zig.

Usage: check_tool_sources.py [PREFIX...]

The sources and their flags come from build/, which must be built for its generated headers. The dependencies' headers
are the host's. No code is generated. It is several times as fast if build/ is a unity build.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DEFAULT_PREFIXES = ["converter/", "runtime/tools/", "bench/tool/", "bench/CMakeFiles/octavo-bench"]
EXCLUDED_PREFIX = "converter/python/"  # the host's Python.h is for Linux only
LIBRARY_PATTERN = r"^(build-macos-arm64/)?(format|ops|runtime/(api|CMakeFiles|io))/"
SYNTAX_ONLY_FLAGS = ["-E", "-Xclang", "-fsyntax-only"]  # with -c, Zig fails when Clang writes no object file
MACOS_TARGET = "aarch64-macos.13.0"
TARGET_FLAGS = {
    # The annotations reject what the libc++ of the oldest supported macOS lacks.
    MACOS_TARGET: [
        "-U_LIBCPP_HAS_VENDOR_AVAILABILITY_ANNOTATIONS",
        "-D_LIBCPP_HAS_VENDOR_AVAILABILITY_ANNOTATIONS=1",
    ],
    "x86_64-windows-gnu": [],
}
FLAG_PATTERN = r"-(D|I|isystem|W(?!no-subobject-linkage))"  # Clang does not know that warning
# Debian keeps these beside glibc's own headers, which must stay out of reach.
MULTIARCH_HEADERS = ["jconfig.h", "tiff.h", "tiffconf.h", "tiffio.h", "tiffvers.h"]
MULTIARCH_HEADERS += ["libavcodec", "libavformat", "libavutil", "libswresample", "libswscale"]


def read_source_flags(prefixes: list[str]) -> dict[Path, list[str]]:
    """Returns the include paths, macros and warnings of each source whose path starts with one of `prefixes`."""
    source_flags = {}
    for entry in json.loads((ROOT / "build/compile_commands.json").read_text()):
        path = os.path.relpath(entry["file"], ROOT).removeprefix("build/")  # where unity sources are
        if path.startswith(tuple(prefixes)) and not path.startswith(EXCLUDED_PREFIX):
            arguments = shlex.split(entry["command"].replace(" -isystem ", " -isystem"))
            source_flags[Path(entry["file"])] = [flag for flag in arguments if re.match(FLAG_PATTERN, flag)]
    return source_flags


def check_target(target: str, source_flags: dict[Path, list[str]], scratch_directory: Path) -> bool:
    (zig,) = ROOT.glob("build-packages/zig/lib/python*/site-packages/ziglang/zig")
    compiler = [str(zig), "c++", "-target", target, *TARGET_FLAGS[target], "-std=c++20", "-O0", "-g0"]
    compiler += ["-idirafter", "/usr/include", "-idirafter", str(scratch_directory)]
    # Zig would otherwise write to the user's cache directory.
    environment = os.environ | {
        "ZIG_LOCAL_CACHE_DIR": str(scratch_directory),
        "ZIG_GLOBAL_CACHE_DIR": str(scratch_directory),
    }

    def check_source(source: Path) -> bool:
        command = [*compiler, *source_flags[source], *SYNTAX_ONLY_FLAGS, str(source)]
        return subprocess.run(command, env=environment, check=False).returncode == 0

    with ThreadPoolExecutor(os.cpu_count()) as executor:
        failure_count = list(executor.map(check_source, source_flags)).count(False)
    print(f"{target}: {len(source_flags) - failure_count} of {len(source_flags)} sources compile", flush=True)
    return failure_count == 0


def check_macos_library() -> bool:
    """The library has Arm kernels and no dependency to link, so its sources come from its own build tree."""
    entries = json.loads((ROOT / "build-macos-arm64/compile_commands.json").read_text())
    entries = [entry for entry in entries if re.search(LIBRARY_PATTERN, os.path.relpath(entry["file"], ROOT))]

    def check_entry(entry: dict[str, str]) -> bool:
        arguments = shlex.split(entry["command"])
        command = [*arguments[: arguments.index("-o")], *TARGET_FLAGS[MACOS_TARGET], *SYNTAX_ONLY_FLAGS, entry["file"]]
        return subprocess.run(command, cwd=entry["directory"], check=False).returncode == 0

    with ThreadPoolExecutor(os.cpu_count()) as executor:
        results = list(executor.map(check_entry, entries))
    print(f"{MACOS_TARGET}: {sum(results)} of {len(results)} sources of the library compile", flush=True)
    return bool(results) and all(results)


def main() -> int:
    source_flags = read_source_flags(sys.argv[1:] or DEFAULT_PREFIXES)
    if not source_flags:
        sys.exit("build/compile_commands.json has no source with these prefixes")
    with tempfile.TemporaryDirectory() as scratch_directory:
        for name in MULTIARCH_HEADERS:
            Path(scratch_directory, name).symlink_to(Path("/usr/include", sysconfig.get_config_var("MULTIARCH"), name))
        results = [check_target(target, source_flags, Path(scratch_directory)) for target in TARGET_FLAGS]
    return 0 if check_macos_library() and all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
