#include "converter/calibrate/augmentation.h"

#include <algorithm>
#include <cassert>
#include <cmath>

#include "converter/calibrate/degradation.h"

namespace octavo::calibrate {
namespace {

// Contrast is changed at this multiple of the final size, so that new edges are antialiased.
constexpr int32_t kOversampling = 3;

float evaluate_catmull_rom(float distance) {
  const float t = std::abs(distance);
  if (t < 1) return (1.5F * t - 2.5F) * t * t + 1;
  return t < 2 ? ((-0.5F * t + 2.5F) * t - 4) * t + 2 : 0;
}

// Resamples each row to `width` pixels, and makes it a column of the result.
Image resample_and_transpose(const Image& image, int32_t width) {
  Image result({width, image.size.y}, image.channel_count);
  const float size_ratio = static_cast<float>(image.size.x) / static_cast<float>(width);
  const float filter_scale = std::max(size_ratio, 1.F);
  for (int32_t x = 0; x < width; ++x) {
    const float center = (static_cast<float>(x) + 0.5F) * size_ratio - 0.5F;
    const int32_t first_x = std::max(static_cast<int32_t>(center - 2 * filter_scale), 0);
    const int32_t last_x = std::min(static_cast<int32_t>(center + 2 * filter_scale), image.size.x - 1);
    const auto compute_weight = [&](int32_t source_x) {
      return evaluate_catmull_rom((static_cast<float>(source_x) - center) / filter_scale);
    };
    float weight_sum = 0;
    for (int32_t source_x = first_x; source_x <= last_x; ++source_x) weight_sum += compute_weight(source_x);
    for (int32_t source_x = first_x; source_x <= last_x; ++source_x) {
      const float weight = compute_weight(source_x) / weight_sum;
      for (int32_t y = 0; y < image.size.y; ++y) {
        for (int32_t c = 0; c < image.channel_count; ++c) result.pixel(x, y)[c] += weight * image.pixel(y, source_x)[c];
      }
    }
  }
  return result;
}

// Maps the channel's mean to the midpoint of black_level and white_level, and one standard deviation to `slope` times
// their difference.
void expand_contrast(Image& image, int32_t channel, float slope, float black_level, float white_level) {
  constexpr double kMinStandardDeviation = 0.03;  // below it there is only noise to amplify
  double sum = 0;
  double squared_sum = 0;
  for (size_t i = channel; i < image.values.size(); i += image.channel_count) {
    sum += image.values[i];
    squared_sum += image.values[i] * image.values[i];
  }
  const auto pixel_count = static_cast<double>(count_pixels(image.size));
  const double mean = sum / pixel_count;
  const double standard_deviation =
      std::sqrt(std::max(squared_sum / pixel_count - mean * mean, kMinStandardDeviation * kMinStandardDeviation));
  for (size_t i = channel; i < image.values.size(); i += image.channel_count) {
    const double tone = std::clamp((image.values[i] - mean) / standard_deviation * slope + 0.5, 0.0, 1.0);
    image.values[i] = black_level + (white_level - black_level) * static_cast<float>(tone);
  }
}

void mix_channels(Image& image, Augmentation augmentation, Random& random) {
  const int32_t color_count = std::min(image.channel_count, 3);
  const size_t rotation = random.draw_index(color_count);
  const bool is_reversed = random.draw_bool();
  for (auto pixel = image.values.begin(); pixel != image.values.end(); pixel += image.channel_count) {
    std::rotate(pixel, pixel + rotation, pixel + color_count);
    if (is_reversed) std::reverse(pixel, pixel + color_count);
    // Most images are opaque, so an alpha channel gets a copy of the first channel to cover its range.
    const int32_t first_copied_channel = augmentation == Augmentation::kLineArt ? 1 : color_count;
    std::fill(pixel + first_copied_channel, pixel + image.channel_count, float{*pixel});
  }
}

}  // namespace

Image resample_image(const Image& image, Size size) {
  return resample_and_transpose(resample_and_transpose(image, size.x), size.y);
}

Image augment_image(const Image& image, Size size, Augmentation augmentation, Random& random) {
  assert(augmentation != Augmentation::kNone);
  Image oversampled = resample_image(image, {size.y * kOversampling, size.x * kOversampling});
  mix_channels(oversampled, augmentation, random);
  const float slope =
      augmentation == Augmentation::kHighContrast ? random.draw_uniform(0.2F, 0.35F) : random.draw_uniform(0.5F, 2);
  for (int32_t c = 0; c < oversampled.channel_count; ++c) {
    const float black_offset = augmentation == Augmentation::kLineArt ? 0 : random.draw_uniform(0, 1);
    const float white_offset = augmentation == Augmentation::kLineArt ? 0 : random.draw_uniform(0, 1);
    expand_contrast(oversampled, c, slope, 0.4F * black_offset * black_offset,
                    1 - white_offset * white_offset * white_offset);
  }
  Image result = resample_image(oversampled, size);
  quantize_pixels(result);
  return result;
}

}  // namespace octavo::calibrate
