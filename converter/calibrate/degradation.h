// Simulates sensor noise and compression artifacts on an RGB image with values from 0 to 1.
#pragma once

#include "converter/calibrate/image.h"
#include "converter/calibrate/random.h"

namespace octavo::calibrate {

// Gaussian noise of standard deviation `sigma`, either independent in each channel or equal in all.
void add_noise(Image& image, float sigma, Random& random);

// Quantizes the 8x8 cosine transform of luma and chroma. A `strength` of 1 resembles JPEG at quality 50.
void add_jpeg_artifacts(Image& image, float strength);

// Clamps to 0..1 and rounds to 8 bits.
void quantize_pixels(Image& image);

}  // namespace octavo::calibrate
