"""Finds the inner loops of compiled kernels and estimates their cycle counts with llvm-mca."""

import re
import subprocess
from pathlib import Path

LLVM_VERSION = "19"  # Debian's default, 14, has no model of Zen 4 or of a Neoverse core
BRANCH_PATTERN = re.compile(r"((?:b|b\.\w+|[ct]bn?z|j\w+)\s.*?)0x([0-9a-f]+)")


def run_command(*command: str, text: str = "") -> str:
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def estimate_cycles(instructions: list[str], triple: str, processor: str) -> float:
    iteration_count = 200
    report = run_command(
        f"llvm-mca-{LLVM_VERSION}",
        f"-mtriple={triple}",
        f"-mcpu={processor}",
        f"-iterations={iteration_count}",
        text="\n".join(["top:", *instructions]),
    )
    return int(re.findall(r"Total Cycles: +(\d+)", report)[0]) / iteration_count


def count_instructions(instructions: list[str], mnemonic: str) -> int:
    return sum(mnemonic in line.split()[:2] for line in instructions)


def find_inner_loops(function: str) -> list[list[str]]:
    """Returns each instruction sequence from a backward branch's target to the branch that contains no other branch."""
    lines = [
        (int(address, 16), text) for address, text in re.findall(r"^ *([0-9a-f]+):\s+(.*)$", function, re.MULTILINE)
    ]
    loops = []
    previous_branch = -1
    for address, text in lines:
        branch = BRANCH_PATTERN.match(text)
        if not branch:
            continue
        target = int(branch[2], 16)
        if previous_branch < target < address:
            loops.append(
                [line for line_address, line in lines if target <= line_address < address] + [branch[1] + "top"]
            )
        previous_branch = address
    return loops


def find_hot_loops(build_directory: Path, backend: str, mnemonic: str) -> dict[str, list[str]]:
    """Maps each function of `backend` to its loop with the most `mnemonic` instructions, if it has any."""
    path = build_directory / "ops/CMakeFiles/octavo_ops.dir" / f"{backend}.cpp.o"
    features = ["--mattr=+all"] if backend.startswith("arm") else []
    hot_loops = {}
    for function in run_command(
        f"llvm-objdump-{LLVM_VERSION}", "-dC", "--no-show-raw-insn", *features, str(path)
    ).split("\n\n"):
        loop = max(find_inner_loops(function), key=lambda lines: count_instructions(lines, mnemonic), default=[])
        if count_instructions(loop, mnemonic):
            hot_loops[function.partition("\n")[0]] = loop
    return hot_loops
