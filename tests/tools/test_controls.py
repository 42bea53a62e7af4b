import numpy as np
from PIL import Image
from support import ToolTest, make_noise


def compute_psnr(actual, expected):
    return 10 * np.log10(255**2 / max(np.mean((np.asarray(actual, float) - np.asarray(expected, float)) ** 2), 1e-9))


class ControlsTest(ToolTest):
    def test_resampling_agrees_with_pillow(self):
        translucent = make_noise(70, 90, 4) | np.array([0, 0, 0, 128], np.uint8)
        for pixels in (make_noise(70, 90, 3), make_noise(70, 90), translucent):
            Image.fromarray(pixels).save("in.png")
            full = self.upscale_file("in.png")
            for options, size in (
                (["--scale", "1.5"], (135, 105)),
                (["--scale", "3"], (270, 210)),
                (["--output-size", "0x7"], (9, 7)),
                (["--output-size", "180x33"], (180, 33)),
            ):
                actual = self.upscale_file("in.png", "out.png", *options)
                self.assertEqual(actual.size, size)
                self.assertGreater(compute_psnr(actual, full.resize(size, Image.LANCZOS)), 45, (pixels.shape, options))

    def test_wrapped_borders_give_the_middle_of_a_tiling(self):
        Image.fromarray(make_noise(10, 14, 3)).save("in.png")
        Image.fromarray(np.tile(make_noise(10, 14, 3), (3, 3, 1))).save("tiling.png")
        expected = self.upscale_file("tiling.png", model="upscaler.octavo").crop((28, 20, 56, 40))
        actual = self.upscale_file("in.png", "out.png", "--border", "wrap", model="upscaler.octavo")
        self.assert_arrays_equal(actual, expected)

    def test_alpha_runs_through_the_model_and_opaque_stays_opaque(self):
        pixels = make_noise(10, 14, 4) // 2 + 1
        Image.fromarray(pixels).save("in.png")
        actual = self.upscale_file("in.png", "out.png", "--alpha", "model")
        self.assert_arrays_equal(actual, pixels.repeat(2, 0).repeat(2, 1))
        Image.fromarray(pixels[..., :3]).convert("RGBA").save("in.png")
        actual = self.upscale_file("in.png", "out.png", "--alpha", "model", model="upscaler.octavo")
        self.assertEqual(actual.getchannel("A").getextrema(), (255, 255))

    def test_invalid_controls_are_rejected(self):
        Image.fromarray(make_noise(4, 4, 3)).save("in.png")
        command = ["nearest.octavo", "in.png", "-o", "out.png"]
        self.assert_rejects("expected a positive factor", *command, "--scale", "0")
        self.assert_rejects("past the limit", *command, "--scale", "1e9")
        self.assert_rejects("above 0", *command, "--output-size", "0x0")
        self.assert_rejects("excludes", *command, "--scale", "2", "--output-size", "4x4")
        self.assert_rejects("remove these options", "nearest.octavo", "in.png", "-o", "out.npy", "--scale", "2")
