// Data augmentation. A few photographs rarely have the contrast, the saturation and the sharp edges of later inputs,
// and a range that is measured without them clips visibly at edges.
#pragma once

#include "converter/calibrate/image.h"
#include "converter/calibrate/random.h"

namespace octavo::calibrate {

enum class Augmentation : uint8_t {
  kNone,
  kHighContrast,  // full contrast, between two random colors
  kPosterize,     // flat areas with sharp edges, as in cartoons
  kLineArt,       // kPosterize in pure black and white, as in text
};

// Bicubic resampling, with antialiasing on an axis that is reduced.
Image resample_image(const Image& image, Size size);

// `image` has values from 0 to 1. The result has `size`, which is at most image.size, and is quantized to 8 bits.
Image augment_image(const Image& image, Size size, Augmentation augmentation, Random& random);

}  // namespace octavo::calibrate
