"""The synthetic input image that every runtime receives."""

from collections.abc import Sequence
from typing import Any

import numpy as np


def make_test_image(shape: Sequence[int], seed: int = 1) -> Any:
    """Returns an NCHW sum of random blocks of three sizes, in [0, 1]. Its statistics do not depend on the shape."""
    rng, (batch_size, channel_count, height, width) = np.random.default_rng(seed), shape
    image = np.zeros(shape, np.float32)
    for block_size, weight in ((8, 0.6), (3, 0.3), (1, 0.1)):
        # The channels of a photo are strongly correlated.
        block_counts = (height // block_size + 1, width // block_size + 1)
        values = 0.8 * rng.random((batch_size, 1, *block_counts)) + 0.2 * rng.random(
            (batch_size, channel_count, *block_counts)
        )
        image += weight * values.astype(np.float32).repeat(block_size, 2).repeat(block_size, 3)[:, :, :height, :width]
    return image
