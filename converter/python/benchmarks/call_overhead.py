"""Measures what calling a model from Python adds to a run: Model.run against octavo-bench, on a tiny input."""

import argparse
import json
import statistics
import time

import numpy as np
import octavo
from octavo import tools


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="an .octavo file with one input and one output")
    parser.add_argument("--size", type=int, default=4, help="of the square input")
    parser.add_argument("--calls", dest="call_count", type=int, default=20000)
    arguments = parser.parse_args()

    model, size = octavo.Model(arguments.model, threads=1), arguments.size
    port = model.inputs[0]
    x = np.zeros(
        (1, port.channels, size, size) if port.layout == "NCHW" else (1, size, size, port.channels), port.dtype
    )
    times_ns = []
    for _ in range(arguments.call_count):
        start = time.perf_counter_ns()
        model.run(x)
        times_ns.append(time.perf_counter_ns() - start)
    python_us = statistics.median(times_ns) / 1e3
    report = tools.run_tool("octavo-bench", [arguments.model, "--size", f"{size}x{size}", "--threads", "1", "--json"])
    native_us = json.loads(report)["median_ms"] * 1e3
    print(f"Python {python_us:.1f} us, C {native_us:.1f} us, overhead {python_us - native_us:.1f} us")


if __name__ == "__main__":
    main()
