// The GridSample kernel. Positions are converted to pixel indices and weights one vector at a time, with x and y in
// alternating lanes. Each channel group then interpolates its four corner pixels.
#pragma once

#include <cassert>

#include "ops/simd/math.h"

namespace octavo::ops::simd {

template <class V>
class Sampling {
 public:
  static void sample_grid(const SampledImage& image, const float* positions, int pixel_count, float* out) {
    assert(image.channel_count % image.group_count == 0);
    const int group_channel_count = image.channel_count / image.group_count;
    int group = 0;
    for (ptrdiff_t remaining_positions = ptrdiff_t{pixel_count} * image.group_count; remaining_positions > 0;
         remaining_positions -= kBatchSize) {
      const int position_count = remaining_positions < kBatchSize ? static_cast<int>(remaining_positions) : kBatchSize;
      Taps taps;
      compute_taps(image, positions, position_count, taps);
      group = image.is_float ? blend_corners<float>(image, taps, position_count, group, out)
                             : blend_corners<uint8_t>(image, taps, position_count, group, out);
      positions += 2 * position_count;
      out += ptrdiff_t{position_count} * group_channel_count;
    }
  }

 private:
  using Floats = typename V::Floats;
  using Border = SampledImage::Border;
  static constexpr int kLaneCount = V::kLaneCount;
  static constexpr int kBatchSize = 64;  // positions

  // Entry 0 is the pixel at or before each coordinate, and entry 1 is the next pixel.
  struct Taps {
    int32_t index[2][2 * kBatchSize];
    float weight[2][2 * kBatchSize];
  };

  // Reflects `coordinate` repeatedly until it lies in low..low + extent.
  static OCTAVO_INLINE Floats reflect(Floats coordinate, Floats low, Floats extent) {
    const Floats period = extent + extent;
    const Floats distance = xsimd::abs(coordinate - low);
    const Floats phase = distance - xsimd::floor(V::divide(distance, period)) * period;
    return V::min(phase, period - phase) + low;
  }

  static void compute_taps(const SampledImage& image, const float* positions, int position_count, Taps& taps) {
    float dimensions[kLaneCount];
    for (int lane = 0; lane < kLaneCount; ++lane)
      dimensions[lane] = static_cast<float>(lane % 2 == 0 ? image.width : image.height);
    const Floats zero(0.0F);
    const Floats one(1.0F);
    const Floats dimension = V::load(dimensions);
    const Floats last_index = dimension - one;
    const Floats extent = image.align_corners ? last_index : dimension;
    const Floats low(image.align_corners ? 0.0F : -0.5F);
    const bool pads_with_zeros = image.border == Border::kZeros;
    for (int i = 0; i < 2 * position_count; i += kLaneCount) {
      Floats coordinate = (V::load(positions + i) + one) * Floats(0.5F) * extent + low;
      if (image.border == Border::kReflect) coordinate = reflect(coordinate, low, extent);
      coordinate =
          Math<V>::clamp(coordinate, pads_with_zeros ? zero - one : zero, pads_with_zeros ? dimension : last_index);
      if (image.use_nearest) coordinate = xsimd::nearbyint(coordinate);
      coordinate += zero;  // canonicalizes -0, which instruction sets round differently
      const Floats lower_index = xsimd::floor(coordinate);
      const Floats fraction = coordinate - lower_index;
      const auto set_tap = [&](int tap, Floats index, Floats weight) OCTAVO_INLINE_LAMBDA {
        const Floats clamped_index = Math<V>::clamp(index, zero, last_index);
        V::store(taps.index[tap] + i, xsimd::to_int(clamped_index));
        V::store(taps.weight[tap] + i, xsimd::select(clamped_index == index, weight, zero));
      };
      set_tap(0, lower_index, one - fraction);
      set_tap(1, lower_index + one, fraction);
    }
  }

  static OCTAVO_INLINE Floats load_as_float(const float* src, typename V::Int32s) { return V::load(src); }
  static OCTAVO_INLINE Floats load_as_float(const uint8_t* src, typename V::Int32s zero_point) {
    return xsimd::to_float(V::load_as_int32(src) - zero_point);
  }

  // Returns the group of the next position.
  template <class Element>
  static int blend_corners(const SampledImage& image, const Taps& taps, int position_count, int group, float* out) {
    const typename V::Int32s zero_point(image.zero_point);
    const int group_count = image.group_count;
    const ptrdiff_t channel_count = image.channel_count;
    const ptrdiff_t group_channel_count = channel_count / group_count;
    const ptrdiff_t row_elements = image.width * channel_count;
    for (int x = 0; x < 2 * position_count; x += 2, out += group_channel_count) {
      const int y = x + 1;
      const Element* group_data = static_cast<const Element*>(image.data) + group * group_channel_count;
      const Element* corners[4];
      Floats weights[4];
      OCTAVO_UNROLL_ALL
      for (int i = 0; i < 4; ++i) {
        corners[i] = group_data + taps.index[i / 2][y] * row_elements + taps.index[i % 2][x] * channel_count;
        weights[i] = Floats(taps.weight[i / 2][y]) * Floats(taps.weight[i % 2][x]);
      }
      for (ptrdiff_t c = 0; c < group_channel_count; c += kLaneCount) {
        Floats sum = load_as_float(corners[0] + c, zero_point) * weights[0];
        OCTAVO_UNROLL_ALL
        for (int i = 1; i < 4; ++i) sum += load_as_float(corners[i] + c, zero_point) * weights[i];
        V::store(out + c, sum);
      }
      group = group + 1 == group_count ? 0 : group + 1;
    }
    return group;
  }
};

}  // namespace octavo::ops::simd
