"""Estimates with llvm-mca the multiply-port utilization of the Arm back ends, from a build's object files."""

import argparse
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from mca import count_instructions, estimate_cycles, find_hot_loops

MIN_UTILIZATION = 0.85
# Narrower blocks serve only layers with fewer than 16 outputs, and are reported but need not reach MIN_UTILIZATION.
MAIN_WIDTH = 4


@dataclass
class Backend:
    source: str
    multiply: str  # with {} for the accumulator
    processors: tuple[str, ...]


BACKENDS = {
    "neon": Backend("neon", "smlal v{}.4s, v31.4h, v0.h[0]", ("apple-m1", "neoverse-n1", "neoverse-v2")),
    "neon-dot": Backend("neon_dot", "sdot v{}.4s, v31.16b, v0.4b[0]", ("apple-m1", "neoverse-n1", "neoverse-v2")),
    "neon-i8mm": Backend("neon_i8mm", "usmmla v{}.4s, v31.16b, v0.16b", ("apple-m2", "neoverse-n2", "neoverse-v2")),
}


def find_main_loops(build_directory: Path, source: str, mnemonic: str) -> dict[int, tuple[int, list[str]]]:
    """Maps each block width to the pixel count of its largest tile and that tile's hot loop."""
    main_loops: dict[int, tuple[int, list[str]]] = {}
    for function, loop in find_hot_loops(build_directory, f"arm/{source}", mnemonic).items():
        if tile := re.search(r"::multiply_tiles<(\d+), (\d+), false>", function):
            pixel_count, width = int(tile[1]), int(tile[2])
            main_loops[width] = max(main_loops.get(width, (0, [])), (pixel_count, loop))
    return main_loops


def report_backend(name: str, backend: Backend, build_directory: Path) -> bool:
    mnemonic = backend.multiply.split()[0]
    loops = find_main_loops(build_directory, backend.source, mnemonic)
    multiplies_only = [backend.multiply.format(register) for register in range(1, 25)]
    min_cycles = {
        processor: estimate_cycles(multiplies_only, "aarch64", processor) / len(multiplies_only)
        for processor in backend.processors
    }
    passed = MAIN_WIDTH in loops
    for width, (pixel_count, loop) in sorted(loops.items()):
        utilizations = {
            cpu: min_cycles[cpu] * count_instructions(loop, mnemonic) / estimate_cycles(loop, "aarch64", cpu)
            for cpu in backend.processors
        }
        spill_count = sum("[sp" in line for line in loop)
        summary = "  ".join(f"{cpu} {utilization:4.0%}" for cpu, utilization in utilizations.items())
        print(f"{name:9} {pixel_count:2} pixels x {4 * width:2} channels  {summary}  {spill_count} stack accesses")
        passed &= spill_count == 0 and (width < MAIN_WIDTH or min(utilizations.values()) >= MIN_UTILIZATION)
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, nargs="?", default=Path("build-aarch64"))
    build_directory = parser.parse_args().build
    failed_backends = [name for name, backend in BACKENDS.items() if not report_backend(name, backend, build_directory)]
    if failed_backends:
        sys.exit(
            f"a main loop is missing, spills registers or has a utilization below {MIN_UTILIZATION:.0%} "
            f"in: {', '.join(failed_backends)}"
        )


if __name__ == "__main__":
    main()
