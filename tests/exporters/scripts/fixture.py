"""Writes a fixture: a directory with the model, an input, the toolkit's output and the RMS tolerance."""

import shutil
from pathlib import Path

import numpy as np

# A float simulation and an exact integer accumulator differ only where a value is close to a rounding boundary.
# Omitting the quantization causes an error of several times this fraction of the output's standard deviation.
TOLERANCE_STD_FRACTION = 0.004


def create_fixture_directory(name):
    directory = Path(__file__).parent.parent / "fixtures" / name
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True)
    return directory


def save_expected_output(directory, x, y, tolerance=None):
    y = np.ascontiguousarray(y)
    np.save(directory / "input.npy", np.ascontiguousarray(x))
    np.save(directory / "expected.npy", y)
    (directory / "tolerance.txt").write_text(f"{tolerance or TOLERANCE_STD_FRACTION * y.std():.3g}\n")
