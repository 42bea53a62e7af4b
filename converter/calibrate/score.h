// The results of validation.
#pragma once

#include <optional>
#include <string>

#include "converter/calibrate/image.h"
#include "converter/calibrate/synthetic.h"

namespace octavo::calibrate {

// The part of the first output around its largest error, as RGB or gray from 0 to 1.
struct Preview {
  Image expected;
  Image actual;
};

// The int8 network against the float one, on one of the user's images or on one kind of generated content.
struct Score {
  std::string name;
  std::optional<ContentKind> content;  // set for generated content
  Size input_size;
  std::optional<double> psnr;  // of the worst output; nullopt if the float network diverges on all images
  // For flat content and an image output: the maximum mean error of a channel in a block's flat areas, in 8-bit levels.
  std::optional<double> color_shift;
  std::optional<Preview> preview;
};

}  // namespace octavo::calibrate
