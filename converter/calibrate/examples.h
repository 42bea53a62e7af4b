// The user's calibration examples, and how images map to the model's values.
#pragma once

#include <array>
#include <cassert>
#include <functional>
#include <optional>
#include <string>

#include "converter/calibrate/image.h"

namespace octavo::calibrate {

// value = pixel * gain[c] + offset[c], with the pixel from 0 to 1.
struct ImageMapping {
  std::vector<float> gain;
  std::vector<float> offset;
  bool bgr = false;

  // A port with one channel gets the luma.
  void convert_pixel(std::array<float, 4> rgba, float* values) const {
    if (gain.size() == 1) {
      rgba[0] = 0.299F * rgba[0] + 0.587F * rgba[1] + 0.114F * rgba[2];
    } else if (bgr) {
      std::swap(rgba[0], rgba[2]);
    }
    for (size_t c = 0; c < gain.size(); ++c) values[c] = rgba[c] * gain[c] + offset[c];
  }

  // Convert model values to pixels from 0 to 1, and back. Neither reorders the channels.
  void normalize_values(Image& image) const {
    assert(image.channel_count <= std::ssize(gain));
    for (auto pixel = image.values.begin(); pixel != image.values.end(); pixel += image.channel_count) {
      for (int32_t c = 0; c < image.channel_count; ++c) pixel[c] = (pixel[c] - offset[c]) / gain[c];
    }
  }
  void denormalize_values(Image& image) const {
    for (auto pixel = image.values.begin(); pixel != image.values.end(); pixel += image.channel_count) {
      for (int32_t c = 0; c < image.channel_count; ++c) pixel[c] = pixel[c] * gain[c] + offset[c];
    }
  }
};

// An image or an array of any size, as the real values of one of the model's inputs.
struct ExampleSource {
  std::string name;
  Size size;
  bool is_image = false;
  std::function<void(int32_t y, int32_t x, float* values)> read_pixel;
};

struct Examples {
  size_t count = 0;  // 0 to calibrate on generated images alone
  // One source for each input. Reading is slow, each example may be large, and several threads may read at once.
  std::function<std::vector<ExampleSource>(size_t index)> read_example;
  // Whether each input has separate sources. Otherwise all inputs get the same image.
  bool is_paired = false;
  std::vector<int32_t> input_channel_counts;
  // For each port; nullopt if it cannot be an image.
  std::vector<std::optional<ImageMapping>> input_mappings;
  std::vector<std::optional<ImageMapping>> output_mappings;
};

}  // namespace octavo::calibrate
