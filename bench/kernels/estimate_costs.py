"""Derives each x86 back end's kIterationCost with llvm-mca, from the object files of a GCC build.

That constant decides between Winograd and direct convolution. It is the time of one multiply iteration, in the units
of the transform costs in ops/conv/winograd_config.cpp. Where the processor is available, octavo-kernel-bench verifies
the selection by measurement.
"""

import argparse
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from mca import count_instructions, estimate_cycles, find_hot_loops

INPUT_COST = 24
OUTPUT_COST = 210
# A tile of a 3x3 layer with as many inputs as outputs has ten input transforms for every two output transforms.
VERTICAL_TRANSFORMS, HORIZONTAL_TRANSFORMS, OUTPUT_TRANSFORMS = 4, 6, 2
# LLVM's model of Zen 4 takes over two cycles for a 512-bit vpdpwssd; the processor has been measured at one.
MEASURED_ITERATION_CYCLES = {"znver4": 1.0}
# The estimates are scaled to match the measured cost on this processor.
TIMED_PROCESSOR, TIMED_ITERATION_COST = "znver3", 2.0


@dataclass
class Backend:
    transforms: str  # the back end that provides the Winograd transforms
    multiply: str
    processors: tuple[str, ...]


BACKENDS = {
    "avx2": Backend("avx2", "vpmaddwd", ("znver3", "skylake")),
    "avx_vnni": Backend("avx2", "vpdpwssd", ("alderlake",)),
    "avx512": Backend("avx512", "vpmaddwd", ("skylake-avx512",)),
    "avx512_vnni": Backend("avx512", "vpdpwssd", ("znver4", "icelake-server")),
}


def find_loop(build_directory: Path, source: str, function: str, mnemonic: str) -> list[str]:
    loops = [
        loop
        for name, loop in find_hot_loops(build_directory, f"x86/{source}", mnemonic).items()
        if re.search(function, name)
    ]
    if not loops:
        sys.exit(f"{source} has no loop of {mnemonic} in {function}")
    return max(loops, key=lambda loop: count_instructions(loop, mnemonic))


def estimate_backend(name: str, backend: Backend, build_directory: Path) -> Iterator[tuple[str, str, float, float]]:
    """Yields the back end, the processor, the cycles per iteration and the cycles per unit of transform cost."""
    multiply = find_loop(
        build_directory, name, r"simd::Multiplier<.*::multiply_tiles<\d+, [2-4], true>", backend.multiply
    )
    transforms = [
        find_loop(build_directory, backend.transforms, "::transform_input_vertical", "vpsllw"),
        find_loop(build_directory, backend.transforms, "::transform_input_horizontal", "vpsllw"),
        find_loop(build_directory, backend.transforms, "::transform_output", "vpmulld"),
    ]
    for processor in backend.processors:
        iteration_cycles = estimate_cycles(multiply, "x86_64", processor) / count_instructions(
            multiply, backend.multiply
        )
        vertical_cycles, horizontal_cycles, output_cycles = (
            estimate_cycles(loop, "x86_64", processor) for loop in transforms
        )
        unit_cycles = (
            VERTICAL_TRANSFORMS * vertical_cycles
            + HORIZONTAL_TRANSFORMS * horizontal_cycles
            + OUTPUT_TRANSFORMS * output_cycles
        ) / ((VERTICAL_TRANSFORMS + HORIZONTAL_TRANSFORMS) * INPUT_COST + OUTPUT_TRANSFORMS * OUTPUT_COST)
        yield name, processor, MEASURED_ITERATION_CYCLES.get(processor, iteration_cycles), unit_cycles


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, nargs="?", default=Path("build"))
    build_directory = parser.parse_args().build
    rows = [row for name, backend in BACKENDS.items() for row in estimate_backend(name, backend, build_directory)]
    scale = next(
        TIMED_ITERATION_COST * unit_cycles / iteration_cycles
        for _, processor, iteration_cycles, unit_cycles in rows
        if processor == TIMED_PROCESSOR
    )
    print("| Back end | Processor | Cycles per iteration | Cycles per cost unit | Ratio | Scaled |")
    print("|---|---|---|---|---|---|")
    for name, processor, iteration_cycles, unit_cycles in rows:
        ratio = iteration_cycles / unit_cycles
        values = " | ".join(f"{value:.2f}" for value in (iteration_cycles, unit_cycles, ratio, scale * ratio))
        print(f"| {name} | {processor} | {values} |")


if __name__ == "__main__":
    main()
