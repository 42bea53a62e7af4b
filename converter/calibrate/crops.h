// Builds the model's inputs from the user's examples and from generated images.
#pragma once

#include "converter/calibrate/augmentation.h"
#include "converter/calibrate/examples.h"
#include "converter/calibrate/synthetic.h"

namespace octavo::calibrate {

struct TileSpec {
  std::optional<size_t> example_index;  // for generated content, it supplies the inputs that have one pixel
  std::optional<ContentKind> content;   // set for a generated tile
  Augmentation augmentation = Augmentation::kNone;
  uint64_t seed = 0;
};

// One value for each input of the model. Several tiles form a square mosaic, in which all inputs with more than one
// pixel have the same size.
struct CropSpec {
  std::vector<Size> sizes;
  std::vector<TileSpec> tiles;
};

// The indices of the inputs with more than one pixel.
std::vector<size_t> find_spatial_inputs(const std::vector<Size>& sizes);

// One batch for each input, with one item for each of `specs`. Reads each example once.
std::vector<Batch> make_crops(const Examples& examples, const std::vector<CropSpec>& specs, int32_t thread_count);

}  // namespace octavo::calibrate
