// The weight is 4^-(|dx| + |dy|), which is separable: a vertical pass is followed by a horizontal one. The summation
// order is fixed and a transparent neighbor adds exactly 0, so the result does not depend on the tiling, and rows and
// segments without a visible pixel can be skipped.
#include "runtime/image/transparency.h"

#include <algorithm>
#include <cassert>
#include <cstdint>
#include <cstdlib>

namespace octavo::image {
namespace {

constexpr int kSegmentLength = 96;  // pixels filled at a time
constexpr int kPaddedSegmentLength = kSegmentLength + 2 * kColorFillRadius;

using SegmentStorage = float[kMaxChannels][kPaddedSegmentLength];

float get_distance_weight(int distance) { return 1 / static_cast<float>(int64_t{1} << (2 * std::abs(distance))); }

class NeighborhoodFilter {
 public:
  NeighborhoodFilter(const PixelKernels& kernels, const View& view, int radius)
      : kernels_(kernels), view_(view), radius_(radius), color_channel_count_(view.is_color() ? 3 : 1) {}

  void fill_segment(int y, ops::Range segment, const Planes& planes) {
    assert(segment.size() <= kSegmentLength);
    const bool has_visible_pixel = accumulate_vertically(y, {segment.begin - radius_, segment.end + radius_});
    if (has_visible_pixel) accumulate_horizontally(segment.size());
    for (int i = 0; i < segment.size(); ++i) {
      if (planes[kAlphaPlane][i] > 0) continue;
      const float weight = has_visible_pixel ? row_[kAlphaPlane][i] : 0;
      for (int c = 0; c < color_channel_count_; ++c)
        planes[c][i] = weight > 0 ? row_[c][i] / weight : view_.full_scale() / 2;
    }
  }

 private:
  static void clear_storage(SegmentStorage& storage) {
    for (auto& plane : storage) std::fill_n(plane, kPaddedSegmentLength, 0.F);
  }

  // Returns whether any pixel in the window is visible.
  bool accumulate_vertically(int y, ops::Range columns) {
    bool has_visible_pixel = false;
    const int pixel_count = columns.size();
    float* alpha = row_[kAlphaPlane];
    for (int dy = -radius_; dy <= radius_; ++dy) {
      view_.load(kernels_, y + dy, columns, {nullptr, nullptr, nullptr, alpha});
      if (kernels_.count_visible(alpha, pixel_count) == 0) continue;
      if (!has_visible_pixel) clear_storage(accumulators_);
      has_visible_pixel = true;
      view_.load(kernels_, y + dy, columns, {row_[0], row_[1], row_[2], nullptr});
      for (int c = 0; c < color_channel_count_; ++c)
        kernels_.add_visible(accumulators_[c], row_[c], alpha, pixel_count, get_distance_weight(dy));
      std::fill_n(row_[0], pixel_count, 1.F);
      kernels_.add_visible(accumulators_[kAlphaPlane], row_[0], alpha, pixel_count, get_distance_weight(dy));
    }
    return has_visible_pixel;
  }

  void accumulate_horizontally(int pixel_count) {
    clear_storage(row_);
    for (int dx = -radius_; dx <= radius_; ++dx) {
      for (int c = 0; c < kMaxChannels; ++c) {
        if (c < color_channel_count_ || c == kAlphaPlane)
          kernels_.add_scaled(row_[c], accumulators_[c] + radius_ + dx, pixel_count, get_distance_weight(dx));
      }
    }
  }

  const PixelKernels& kernels_;
  const View& view_;
  int radius_;
  int color_channel_count_;
  alignas(64) SegmentStorage accumulators_;
  alignas(64) SegmentStorage row_;  // the current input row, and later the result of the horizontal pass
};

}  // namespace

void fill_transparent_color(const PixelKernels& kernels, const View& view, int y, ops::Range x, int radius,
                            const Planes& planes) {
  assert(radius <= kColorFillRadius);
  const float* alpha = planes[kAlphaPlane];
  if (kernels.count_visible(alpha, x.size()) == x.size()) return;
  NeighborhoodFilter filter(kernels, view, radius);
  for (int begin = 0; begin < x.size();) {
    if (alpha[begin] > 0) {
      ++begin;
      continue;
    }
    int end = std::min(begin + kSegmentLength, x.size());
    while (alpha[end - 1] > 0) --end;
    filter.fill_segment(y, {x.begin + begin, x.begin + end}, offset_planes(planes, begin));
    begin = end;
  }
}

bool has_transparency(const PixelKernels& kernels, const View& view, ops::Region region) {
  if (!view.has_alpha()) return false;
  float alpha[kMaxChunkPixels];
  for (int y = region.y.begin; y < region.y.end; ++y) {
    for (int x = region.x.begin; x < region.x.end; x += kMaxChunkPixels) {
      const int pixel_count = std::min(kMaxChunkPixels, region.x.end - x);
      view.load(kernels, y, {x, x + pixel_count}, {nullptr, nullptr, nullptr, alpha});
      if (!std::all_of(alpha, alpha + pixel_count, [&](float value) { return value >= view.full_scale(); }))
        return true;
    }
  }
  return false;
}

}  // namespace octavo::image
