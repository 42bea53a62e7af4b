// Relates an image's size to the size of a model's first output: padding, tiles, crop and scale.
#pragma once

#include <cstdint>

#include "format/size.h"

namespace octavo::format {

struct Graph;

// Along one axis, `numerator` output pixels correspond to `denominator` input pixels. The first `shift` output pixels
// are missing, as after convolutions without padding.
struct ImageScale {
  int64_t numerator = 1;
  int64_t denominator = 1;
  int64_t shift = 0;

  int32_t scale_length(int32_t input_length) const {
    return static_cast<int32_t>(input_length * numerator / denominator);
  }
};

// The tiles that cover an image along one axis, in input pixels. Only a fixed-size model has more than one.
struct TileLayout {
  int32_t count = 1;
  int32_t length = 0;  // margins excluded
  int32_t overlap = 0;
  int32_t last_origin = 0;  // the last tile is moved back to end with the image, so it overlaps more

  int32_t get_origin(int32_t index) const { return index + 1 < count ? index * (length - overlap) : last_origin; }
};

struct ImageSizeRule {
  Size input_size;
  Size padded_size;  // the network's input: the padded image, or one tile
  Size output_size;  // of the first output, after cropping the padding
  PerAxis<ImageScale> scale;
  Size margin;  // padding above and to the left of the image or tile
  Size offset;  // where the result of the image or tile starts in the network's output
  PerAxis<TileLayout> tiles;

  // The part of the result that the first tile covers. No tile covers more.
  Size get_tile_output_size() const {
    return {tiles.y.count > 1 ? scale.y.scale_length(tiles.y.length) : output_size.y,
            tiles.x.count > 1 ? scale.x.scale_length(tiles.x.length) : output_size.x};
  }
  bool is_tiled() const { return tiles.y.count > 1 || tiles.x.count > 1; }
};

// Every spatial input has `size`. Throws an Error if no padding makes it valid.
ImageSizeRule compute_image_size_rule(const Graph& graph, Size size);

// Whether the first output has scale 1 relative to the input, apart from a margin that the network may trim.
bool preserves_size(const Graph& graph);

}  // namespace octavo::format
