// Draws shapes on a supersampled RGB image. Coordinates are in pixels of the final image.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>

#include "converter/calibrate/image.h"

namespace octavo::calibrate {

using Color = std::array<float, 3>;

struct Point {
  float y = 0;
  float x = 0;
};

class Canvas {
 public:
  // A `supersampling` of 1 gives aliased edges.
  Canvas(Size size, int32_t supersampling, const Color& background)
      : supersampling_(supersampling), samples_({size.y * supersampling, size.x * supersampling}, 3) {
    fill_rectangle({}, {static_cast<float>(size.y), static_cast<float>(size.x)}, background);
  }

  // Sets the samples from `begin` to `end` at which contains(point) is true.
  template <class Predicate>
  void fill_shape(Point begin, Point end, const Color& color, const Predicate& contains) {
    const auto scale = static_cast<float>(supersampling_);
    const auto to_index = [&](float position, int32_t extent) {
      return std::clamp(static_cast<int32_t>(std::ceil(position * scale - 0.5F)), 0, extent);
    };
    const Size first_sample{to_index(begin.y, samples_.size.y), to_index(begin.x, samples_.size.x)};
    const Size end_sample{to_index(end.y, samples_.size.y), to_index(end.x, samples_.size.x)};
    for (int32_t y = first_sample.y; y < end_sample.y; ++y) {
      for (int32_t x = first_sample.x; x < end_sample.x; ++x) {
        const Point point{(static_cast<float>(y) + 0.5F) / scale, (static_cast<float>(x) + 0.5F) / scale};
        if (contains(point)) std::copy(color.begin(), color.end(), samples_.pixel(y, x));
      }
    }
  }

  void fill_rectangle(Point begin, Point end, const Color& color) {
    fill_shape(begin, end, color, [](Point) { return true; });
  }

  // A line with round ends. It is a disc if `start` equals `end`.
  void draw_line(Point start, Point end, float radius, const Color& color) {
    const Point direction{end.y - start.y, end.x - start.x};
    const float squared_length = std::max(direction.y * direction.y + direction.x * direction.x, 1e-6F);
    const auto contains = [&](Point point) {
      const Point offset{point.y - start.y, point.x - start.x};
      const float fraction = std::clamp((offset.y * direction.y + offset.x * direction.x) / squared_length, 0.F, 1.F);
      const Point distance{offset.y - fraction * direction.y, offset.x - fraction * direction.x};
      return distance.y * distance.y + distance.x * distance.x <= radius * radius;
    };
    fill_shape({std::min(start.y, end.y) - radius, std::min(start.x, end.x) - radius},
               {std::max(start.y, end.y) + radius, std::max(start.x, end.x) + radius}, color, contains);
  }

  // Averages the samples of each pixel.
  Image render_image() const {
    Image image({samples_.size.y / supersampling_, samples_.size.x / supersampling_}, 3);
    const float weight = 1 / static_cast<float>(supersampling_ * supersampling_);
    for (int32_t y = 0; y < samples_.size.y; ++y) {
      for (int32_t x = 0; x < samples_.size.x; ++x) {
        float* pixel = image.pixel(y / supersampling_, x / supersampling_);
        for (int32_t c = 0; c < 3; ++c) pixel[c] += weight * samples_.pixel(y, x)[c];
      }
    }
    return image;
  }

  const Image& get_samples() const { return samples_; }

 private:
  int32_t supersampling_;
  Image samples_;
};

}  // namespace octavo::calibrate
