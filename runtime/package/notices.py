"""Prints the license notices of the packages that the given targets of a completed Ninja build use.

Ninja knows every header and library that it used. Each is traced to the package that owns it, so a new dependency
cannot be forgotten, and a file that no package owns is an error.
"""

import argparse
import json
import re
import subprocess
import sys
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

# Build tools and system libraries, which are not redistributed.
EXCLUDED_PACKAGE_PATTERN = re.compile(
    r"cmake.*|flatbuffers-compiler|libc6.*|lib(gcc|stdc\+\+)-.*|linux-libc-dev|(lib)?python.*"
)
SOURCE_ROOT = Path(__file__).resolve().parents[2]

Notices = dict[str, list[Path]]


def run_command(*command: str | Path) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def list_used_files(build_directory: Path, targets: list[str]) -> set[Path]:
    inputs = run_command("ninja", "-C", build_directory, "-t", "inputs", *targets).splitlines()
    objects = [name for name in inputs if name.endswith((".o", ".obj"))]
    dependency_lines = run_command("ninja", "-C", build_directory, "-t", "deps", *objects).splitlines()
    headers = {line.strip() for line in dependency_lines if line.startswith(" ")}
    return {path.resolve() for name in {*inputs, *headers} if (path := build_directory / name.strip("'")).is_file()}


def find_debian_notices(files: Iterable[Path]) -> Notices:
    package_names = {line.split(":")[0] for line in run_command("dpkg-query", "--search", *files).splitlines()}
    notices = {}
    for package_name in package_names:
        copyright_file = Path("/usr/share/doc", package_name, "copyright")
        # Debian refers to the common licenses instead of repeating them.
        license_names = re.findall(r"/usr/share/common-licenses/([\w.-]*\w)", copyright_file.read_text())
        common_licenses = [Path("/usr/share/common-licenses", name) for name in sorted(set(license_names))]
        notices[package_name] = [copyright_file, *filter(Path.is_file, common_licenses)]
    return notices


def find_conda_notices(prefix: Path, files: set[Path]) -> Notices:
    notices = {}
    unowned_files = set(files)
    for metadata_path in prefix.glob("conda-meta/*.json"):
        package = json.loads(metadata_path.read_text())
        package_files = files & {prefix / name for name in package["files"]}
        if package_files:
            license_directory = Path(package["extracted_package_dir"], "info", "licenses")
            notices[f"{package['name']} {package['version']}"] = sorted(
                filter(Path.is_file, license_directory.rglob("*"))
            )
            unowned_files -= package_files
    # Packages built from source install their licenses under the prefix.
    source_build_notices = {
        directory.name: sorted(directory.iterdir()) for directory in prefix.glob("Library/share/licenses/*")
    }
    if unowned_files and not source_build_notices:
        sys.exit(f"no package owns {min(unowned_files)}")
    return notices | source_build_notices


def find_pypi_notices(package_directory: Path) -> Notices:
    distribution = next(iter(metadata.distributions(name=package_directory.name, path=[str(package_directory.parent)])))
    files = [Path(file.locate()) for file in distribution.files or [] if file.name.startswith(("LICENSE", "COPYING"))]
    return {f"{package_directory.name} {distribution.version}": files}


def find_zig_notices(directory: Path, system: str) -> Notices:
    notices = {"Zig's runtime support": [directory / "LICENSE"]}
    notices |= {name: [directory / "lib" / name / "LICENSE.TXT"] for name in ("libcxx", "libcxxabi", "libunwind")}
    if system == "windows":
        notices["MinGW-w64"] = [directory / "lib/libc/mingw/COPYING"]
    if system == "linux":
        notices["glibc's start-up code"] = [directory / "lib/libc/glibc/LICENSES"]
    return notices


def collect_notices(files: set[Path], zig_system: str | None) -> Notices:
    notices: Notices = {}
    debian_files = []
    conda_files_by_prefix: dict[Path, set[Path]] = {}
    zig_directory = None
    pypi_packages = set()
    for file in files:
        if "ziglang" in file.parts:
            zig_directory = Path(*file.parts[: file.parts.index("ziglang") + 1])
        elif "site-packages" in file.parts:
            pypi_packages.add(Path(*file.parts[: file.parts.index("site-packages") + 2]))
        elif prefix := next((directory for directory in file.parents if (directory / "conda-meta").is_dir()), None):
            conda_files_by_prefix.setdefault(prefix, set()).add(file)
        elif not file.is_relative_to(SOURCE_ROOT):
            debian_files.append(file)
    notices |= find_debian_notices(debian_files)
    for prefix, package_files in conda_files_by_prefix.items():
        notices |= find_conda_notices(prefix, package_files)
    for package_directory in pypi_packages:
        notices |= find_pypi_notices(package_directory)
    if zig_directory and zig_system:
        notices |= find_zig_notices(zig_directory, zig_system)
    return {
        name: license_paths for name, license_paths in notices.items() if not EXCLUDED_PACKAGE_PATTERN.fullmatch(name)
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--targets", nargs="+", required=True)
    parser.add_argument("--bundled", nargs="*", type=Path, default=[], help="shared libraries that are shipped too")
    parser.add_argument("--zig", choices=["linux", "macos", "windows"], help="the system that Zig built for")
    options = parser.parse_args()
    files = list_used_files(options.build, options.targets) | {path.resolve() for path in options.bundled}
    notices = dict(sorted(collect_notices(files, options.zig).items()))

    print("These files contain parts of the following packages, whose notices follow.\n")
    print(*notices, sep="\n")
    for name, license_paths in notices.items():
        if not license_paths:
            sys.exit(f"the package {name} contains no license file")
        print(f"\n{'=' * 79}\n{name}\n{'=' * 79}")
        for license_path in license_paths:
            print(f"\n{license_path.read_text(errors='replace')}")


if __name__ == "__main__":
    main()
