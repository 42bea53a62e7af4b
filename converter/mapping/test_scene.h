// A synthetic scene that can be rendered at any resolution, so that an upscaler's ground truth is known.
#pragma once

#include <cassert>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "format/size.h"

namespace octavo::mapping {

// An image of floats with interleaved channels.
struct Raster {
  format::Size size;
  int32_t channel_count = 0;
  std::vector<float> values;

  Raster(format::Size raster_size, int32_t raster_channel_count)
      : size(raster_size), channel_count(raster_channel_count), values(size_t{1} * size.y * size.x * channel_count) {}

  size_t get_index(int32_t y, int32_t x, int32_t c) const {
    assert(y < size.y && x < size.x && c < channel_count);
    return (size_t{1} * y * size.x + x) * channel_count + c;
  }
  float& at(int32_t y, int32_t x, int32_t c) { return values[get_index(y, x, c)]; }
  float at(int32_t y, int32_t x, int32_t c) const { return values[get_index(y, x, c)]; }
};

// Overlapping shaded discs, the "dead leaves" model of natural images, as three channels of 0..1.
Raster render_scene(format::Size size, bool is_gray);

// Adds seeded noise that is close to Gaussian.
void add_noise(float standard_deviation, Raster& raster);

Raster resize_bilinear(const Raster& source, format::Size size);

}  // namespace octavo::mapping
