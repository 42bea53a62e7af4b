#include "converter/calibrate/degradation.h"

#include <algorithm>
#include <array>
#include <cassert>
#include <cmath>
#include <numbers>

namespace octavo::calibrate {
namespace {

constexpr int32_t kBlockSize = 8;
using DctBlock = std::array<std::array<float, kBlockSize>, kBlockSize>;

// Applies the orthonormal DCT-II, or its inverse, to the rows and transposes the result.
DctBlock transform_rows(const DctBlock& block, bool is_inverse) {
  static const DctBlock basis = [] {
    DctBlock basis_rows{};
    for (int32_t k = 0; k < kBlockSize; ++k) {
      for (int32_t i = 0; i < kBlockSize; ++i) {
        const double norm = std::sqrt((k == 0 ? 1.0 : 2.0) / kBlockSize);
        basis_rows[k][i] = static_cast<float>(norm * std::cos(std::numbers::pi * (i + 0.5) * k / kBlockSize));
      }
    }
    return basis_rows;
  }();
  DctBlock result{};
  for (int32_t row = 0; row < kBlockSize; ++row) {
    for (int32_t k = 0; k < kBlockSize; ++k) {
      for (int32_t i = 0; i < kBlockSize; ++i)
        result[k][row] += block[row][i] * (is_inverse ? basis[i][k] : basis[k][i]);
    }
  }
  return result;
}

// The quantization step grows with the frequency by `slope`, as in JPEG's example tables.
void quantize_block(Image& image, Size origin, int32_t channel, float strength, float slope) {
  const Size extent{std::min(kBlockSize, image.size.y - origin.y), std::min(kBlockSize, image.size.x - origin.x)};
  DctBlock block{};
  for (int32_t y = 0; y < kBlockSize; ++y) {
    for (int32_t x = 0; x < kBlockSize; ++x) {
      block[y][x] = image.pixel(origin.y + std::min(y, extent.y - 1), origin.x + std::min(x, extent.x - 1))[channel];
    }
  }
  block = transform_rows(transform_rows(block, false), false);
  for (int32_t y = 0; y < kBlockSize; ++y) {
    for (int32_t x = 0; x < kBlockSize; ++x) {
      const float quantization_step = strength * (12 + slope * static_cast<float>(y * y + x * x)) / 255;
      block[y][x] = std::nearbyint(block[y][x] / quantization_step) * quantization_step;
    }
  }
  block = transform_rows(transform_rows(block, true), true);
  for (int32_t y = 0; y < extent.y; ++y) {
    for (int32_t x = 0; x < extent.x; ++x) image.pixel(origin.y + y, origin.x + x)[channel] = block[y][x];
  }
}

}  // namespace

void add_noise(Image& image, float sigma, Random& random) {
  const bool is_gray = random.draw_index(3) == 0;
  float noise = 0;
  for (size_t i = 0; i < image.values.size(); ++i) {
    if (!is_gray || i % image.channel_count == 0) noise = sigma * random.draw_normal();
    image.values[i] += noise;
  }
}

void add_jpeg_artifacts(Image& image, float strength) {
  assert(image.channel_count == 3 && strength > 0);
  // Green becomes the luma, and red and blue their scaled differences from it.
  for (auto pixel = image.values.begin(); pixel != image.values.end(); pixel += 3) {
    pixel[1] = 0.299F * pixel[0] + 0.587F * pixel[1] + 0.114F * pixel[2];
    pixel[0] = (pixel[0] - pixel[1]) / 1.402F;
    pixel[2] = (pixel[2] - pixel[1]) / 1.772F;
  }
  for (int32_t y = 0; y < image.size.y; y += kBlockSize) {
    for (int32_t x = 0; x < image.size.x; x += kBlockSize) {
      for (int32_t c = 0; c < 3; ++c) quantize_block(image, {y, x}, c, strength, c == 1 ? 1.2F : 10);
    }
  }
  for (auto pixel = image.values.begin(); pixel != image.values.end(); pixel += 3) {
    pixel[0] = pixel[1] + 1.402F * pixel[0];
    pixel[2] = pixel[1] + 1.772F * pixel[2];
    pixel[1] = (pixel[1] - 0.299F * pixel[0] - 0.114F * pixel[2]) / 0.587F;
  }
}

void quantize_pixels(Image& image) {
  for (float& value : image.values) value = std::nearbyint(std::clamp(value, 0.F, 1.F) * 255) / 255;
}

}  // namespace octavo::calibrate
