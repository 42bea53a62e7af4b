"""Image handling is independent of the model's other inputs and outputs."""

import numpy as np
from PIL import Image
from support import ToolTest


class MultiplePortsTest(ToolTest):
    def test_strength_input_preserves_alpha_bit_depth_and_size(self):
        generator = np.random.default_rng(0)
        np.save("strength.npy", np.ones((1, 1, 1, 3), np.float32))
        for pixels in (
            generator.integers(0, 256, (13, 22, 4), np.uint8),
            generator.integers(0, 65536, (9, 7), np.uint16),
        ):
            Image.fromarray(pixels).save("input.png")
            self.assert_succeeds("unet.octavo", "input.png", "-o", "expected.png")
            self.assert_succeeds("strength.octavo", "input.png", "strength.npy", "-o", "actual.png")
            np.testing.assert_array_equal(Image.open("actual.png"), Image.open("expected.png"), strict=True)

    def test_alpha_is_preserved_with_multiple_outputs(self):
        Image.new("RGBA", (6, 5), (200, 10, 10, 0)).save("input.png")
        self.assert_succeeds("two_outputs.octavo", "input.png", "-o", "actual.png", "-o", "features.npy")
        self.assertEqual(Image.open("actual.png").getchannel("A").getextrema(), (0, 0))
