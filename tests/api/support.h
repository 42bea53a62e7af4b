// Helpers for the API tests: model loading, status checks, and images in every pixel format.
#pragma once

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <random>
#include <string>
#include <vector>

#include "format/file.h"
#include "octavo/octavo.hpp"
#include "tests/api/models.h"
#include "tests/random/guarded_buffer.h"

namespace octavo::testing {

inline Model load_model(const format::Graph& graph, const char* isa = nullptr) {
  const std::vector<uint8_t> bytes = format::serialize(graph);
  return Model::from_memory(bytes.data(), bytes.size(), {isa});
}

inline void check_status(octavo_status status, octavo_status expected, const std::string& expected_text) {
  const std::string message = octavo_last_error();
  CHECK_MESSAGE(status == expected, expected_text);
  CHECK_MESSAGE(message.find(expected_text) != std::string::npos, message);
}

inline void check_invalid(octavo_status status, const std::string& expected_text) {
  check_status(status, OCTAVO_INVALID_ARGUMENT, expected_text);
}

struct PixelFormat {
  octavo_channels channels = OCTAVO_RGB;
  octavo_type type = OCTAVO_UINT8;
  bool is_planar = false;
  int padding_bytes = 0;  // bytes after each row
  bool is_bottom_up = false;
};

// An image that ends at a guard page. Samples are addressed by color_index: 0 red, 1 green, 2 blue, 3 alpha.
class Bitmap {
 public:
  static constexpr uint8_t kFillByte = 0xA5;

  Bitmap(ImageSize size, PixelFormat format)
      : format_(format),
        row_bytes_(element_size(format.type) * size.width * (format.is_planar ? 1 : channel_count(format.channels))),
        memory_((row_bytes_ + format.padding_bytes) * size.height *
                        (format.is_planar ? channel_count(format.channels) : 1) -
                    format.padding_bytes,
                GuardedBuffer::Guard::kAfter, kFillByte) {
    const auto stride = static_cast<ptrdiff_t>(row_bytes_) + format.padding_bytes;
    image_ = {memory_.bytes().data() + (format.is_bottom_up ? stride * (size.height - 1) : 0),
              size.width,
              size.height,
              format.channels,
              format.type,
              format.is_bottom_up ? -stride : stride,
              format.is_planar ? stride * size.height : 0};
  }

  // Returns the same 8-bit noise in every format; a gray image gets the red channel. No pixel is fully transparent.
  static Bitmap make_noise(ImageSize size, PixelFormat format) {
    Bitmap bitmap(size, format);
    std::minstd_rand random(3);
    bitmap.for_each_pixel([&](int x, int y) {
      for (int c = 3; c >= 0; --c) {
        const int value = static_cast<int>(random() >> 8) % 256;
        if (c < 3 || has_alpha(format.channels)) bitmap.set_sample(x, y, c, c == 3 ? std::max(value, 1) : value);
      }
    });
    return bitmap;
  }

  const octavo_image& image() const { return image_; }
  std::vector<uint8_t> copy_bytes() const { return {memory_.bytes().begin(), memory_.bytes().end()}; }
  size_t row_bytes() const { return row_bytes_; }
  uint8_t* get_row(int y) const { return static_cast<uint8_t*>(image_.data) + y * image_.row_stride; }

  template <class Visitor>
  void for_each_pixel(Visitor visitor) const {
    for (int y = 0; y < image_.height; ++y) {
      for (int x = 0; x < image_.width; ++x) visitor(x, y);
    }
  }

  // Returns the sample scaled to [0, 255]. A missing alpha is opaque.
  double get_sample(int x, int y, int color_index) const {
    if (color_index == 3 && !has_alpha(format_.channels)) return 255;
    const uint8_t* sample = get_address(x, y, color_index);
    if (format_.type == OCTAVO_UINT8) return *sample;
    return format_.type == OCTAVO_UINT16 ? read_unaligned<uint16_t>(sample) / 257.0
                                         : read_unaligned<float>(sample) * 255.0;
  }

  void set_sample(int x, int y, int color_index, int value) {
    const auto uint8_value = static_cast<uint8_t>(value);
    const auto uint16_value = static_cast<uint16_t>(value * 257);
    const float float_value = static_cast<float>(value) / 255;
    uint8_t* sample = get_address(x, y, color_index);
    if (format_.type == OCTAVO_UINT8) *sample = uint8_value;
    if (format_.type == OCTAVO_UINT16) std::memcpy(sample, &uint16_value, sizeof uint16_value);
    if (format_.type == OCTAVO_FLOAT32) std::memcpy(sample, &float_value, sizeof float_value);
  }

  bool is_padding_intact() const {
    bool is_intact = true;
    for (size_t i = 0; i < memory_.bytes().size(); ++i) {
      if (i % (row_bytes_ + format_.padding_bytes) >= row_bytes_ && memory_.bytes()[i] != kFillByte) is_intact = false;
    }
    return is_intact;
  }

 private:
  template <class T>
  static T read_unaligned(const uint8_t* sample) {
    T value;
    std::memcpy(&value, sample, sizeof value);
    return value;
  }

  uint8_t* get_address(int x, int y, int color_index) const {
    const int sample_count = channel_count(format_.channels);
    const bool is_bgr =
        format_.channels == OCTAVO_BGR || format_.channels == OCTAVO_BGRA || format_.channels == OCTAVO_BGRX;
    const int channel = color_index == 3   ? sample_count - 1
                        : sample_count < 3 ? 0
                        : is_bgr           ? 2 - color_index
                                           : color_index;
    const auto sample_bytes = static_cast<ptrdiff_t>(element_size(format_.type));
    return get_row(y) + (format_.is_planar ? channel * image_.plane_stride + x * sample_bytes
                                           : (x * sample_count + channel) * sample_bytes);
  }

  PixelFormat format_;
  size_t row_bytes_;
  GuardedBuffer memory_;
  octavo_image image_{};
};

inline double compute_max_error(const Bitmap& actual,
                                const std::function<double(int x, int y, int color_index)>& get_expected) {
  double max_error = 0;
  actual.for_each_pixel([&](int x, int y) {
    for (int c = 0; c < 4; ++c)
      max_error = std::max(max_error, std::abs(actual.get_sample(x, y, c) - get_expected(x, y, c)));
  });
  return max_error;
}

inline Bitmap run_image(const Model& model, const Bitmap& input, PixelFormat format,
                        const octavo_context_options& options = {.threads = 2}) {
  Bitmap output(model.output_size(input.image().width, input.image().height), format);
  Context(model, options).run(input.image(), output.image());
  return output;
}

}  // namespace octavo::testing
