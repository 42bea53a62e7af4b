// The float tensors that calibration works on.
#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "format/size.h"

namespace octavo::calibrate {

using format::Size;

inline size_t count_pixels(Size size) { return size_t{1} * size.y * size.x; }

// Real values, with the channels interleaved.
struct Image {
  Image(Size image_size, int32_t image_channel_count)
      : size(image_size), channel_count(image_channel_count), values(count_pixels(image_size) * channel_count) {}

  float* pixel(int32_t y, int32_t x) { return &values[(size_t{1} * y * size.x + x) * channel_count]; }
  const float* pixel(int32_t y, int32_t x) const { return &values[(size_t{1} * y * size.x + x) * channel_count]; }

  Size size;
  int32_t channel_count;
  std::vector<float> values;
};

// One tensor on each of the crops.
using Batch = std::vector<std::shared_ptr<const Image>>;

// The items at item_indices of each batch.
inline std::vector<Batch> select_items(const std::vector<Batch>& batches, const std::vector<size_t>& item_indices) {
  std::vector<Batch> selected_batches(batches.size());
  for (size_t i = 0; i < batches.size(); ++i) {
    for (const size_t item_index : item_indices) selected_batches[i].push_back(batches[i][item_index]);
  }
  return selected_batches;
}

}  // namespace octavo::calibrate
