// Generated images for calibration and validation. An application cannot choose its users' images, and a few
// photographs do not reach the activations that text or saturated colors cause.
#pragma once

#include <array>
#include <string_view>

#include "converter/calibrate/image.h"

namespace octavo::calibrate {

enum class ContentKind : uint8_t {
  kNatural,
  kText,
  kLineArt,
  kHalftone,
  kGradient,
  kFlatColors,
  kNoise,
  kJpeg,
  kDark,
  kBright,
};

// Indexed by Content.
inline constexpr std::array<std::string_view, 10> kContentKindNames = {
    "natural", "text", "line_art", "halftone", "gradient", "flat_colors", "noise", "jpeg", "dark", "bright"};

// RGB from 0 to 1, in 8-bit levels. Feature sizes are in pixels, so a larger image has more features.
Image generate_image(ContentKind content, Size size, uint64_t seed);

}  // namespace octavo::calibrate
