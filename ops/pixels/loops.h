// The loops of kernels.h, compiled once for each instruction set. `Target` gives each build its own symbols.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "ops/pixels/kernels.h"

namespace octavo::ops::pixels {

static_assert(std::endian::native == std::endian::little);

template <class Target>
class Loops {
 public:
  static constexpr PixelKernels make_kernels() {
    return {deinterleave,    interleave,      normalize,     dequantize,         blend_planes,
            add_scaled,      reduce_to_luma,  subtract_luma, apply_color_matrix, clamp_preserving_luma,
            upsample_linear, downsample_by_2, count_visible, add_visible};
  }

 private:
  template <int kValue>
  using Constant = std::integral_constant<int, kValue>;

  template <class Body>
  static void dispatch_constant(int value, Body body) {
    if (value == 1) body(Constant<1>());
    if (value == 2) body(Constant<2>());
    if (value == 3) body(Constant<3>());
    if (value == 4) body(Constant<4>());
  }

  template <class Body>
  static void dispatch_format(SampleType type, int channel_count, Body body) {
    dispatch_constant(channel_count, [&](auto constant) {
      if (type == SampleType::kUint8) body(uint8_t{}, constant);
      if (type == SampleType::kUint16) body(uint16_t{}, constant);
      if (type == SampleType::kFloat) body(float{}, constant);
    });
  }

  template <class T>
  static T load(const std::byte* src) {
    T value;
    std::memcpy(&value, src, sizeof value);
    return value;
  }

  template <class T>
  static void store(std::byte* dst, T value) {
    std::memcpy(dst, &value, sizeof value);
  }

  // Copies 3-byte pixels to or from 32-bit words. Uses 4-byte moves except near the end, where the fourth byte would
  // be out of bounds.
  template <ptrdiff_t kSrcStride, ptrdiff_t kDstStride>
  static void copy_triples(const std::byte* __restrict src, ptrdiff_t pixel_count, std::byte* __restrict dst) {
    ptrdiff_t i = 0;
    for (; i + 4 < pixel_count; i += 4) {
      for (ptrdiff_t j = 0; j < 4; ++j) std::memcpy(dst + (i + j) * kDstStride, src + (i + j) * kSrcStride, 4);
    }
    for (; i < pixel_count; ++i) std::memcpy(dst + i * kDstStride, src + i * kSrcStride, 3);
  }

  // Four 8-bit channels are loaded as one word, because shifts are faster than shuffles.
  template <class T, int kChannelCount>
  static void deinterleave_samples(const std::byte* __restrict pixels, ptrdiff_t pixel_count, const Planes& planes) {
    if constexpr (sizeof(T) == 1 && kChannelCount == 3) {
      std::byte words[4 * kMaxChunkPixels];
      copy_triples<3, 4>(pixels, pixel_count, words);
      deinterleave_samples<T, 4>(words, pixel_count, {planes[0], planes[1], planes[2]});
    } else {
      for (int c = 0; c < kChannelCount; ++c) {
        float* __restrict plane = planes[c];
        if (plane == nullptr) continue;
        for (ptrdiff_t i = 0; i < pixel_count; ++i) {
          if constexpr (sizeof(T) == 1 && kChannelCount == 4) {
            plane[i] = static_cast<float>(static_cast<int32_t>((load<uint32_t>(pixels + 4 * i) >> (8 * c)) & 0xFF));
          } else {
            plane[i] = load<T>(pixels + (i * kChannelCount + c) * sizeof(T));
          }
        }
      }
    }
  }

  // Returns min_value for NaN.
  static float clamp(float value, float min_value, float max_value) {
    value = value > min_value ? value : min_value;
    return value < max_value ? value : max_value;
  }

  // Adding 2^23 leaves the rounded value in the low bits. The caller masks or shifts out the high bits.
  static uint32_t round_into_low_bits(float value, float max_value) {
    // With a constant for 0, GCC would compare and blend instead of taking a maximum.
    const float min_value = max_value - max_value;  // NOLINT(misc-redundant-expression)
    return std::bit_cast<uint32_t>(clamp(value, min_value, max_value) + 0x1p23F);
  }

  template <int kChannelCount>
  static void interleave_words(const Planes planes, ptrdiff_t pixel_count, float max_value,
                               std::byte* __restrict words) {
    for (ptrdiff_t i = 0; i < pixel_count; ++i) {
      uint32_t word = round_into_low_bits(planes[0][i], max_value) & 0xFF;
      for (int c = 1; c < kChannelCount; ++c) word |= round_into_low_bits(planes[c][i], max_value) << (8 * c);
      store(words + 4 * i, word);
    }
  }

  template <class T, int kChannelCount>
  static void interleave_samples(const Planes planes, ptrdiff_t pixel_count, SampleDepth depth,
                                 std::byte* __restrict pixels) {
    const float max_value = depth.max_value;
    if constexpr (sizeof(T) == 1 && kChannelCount == 4) {
      interleave_words<4>(planes, pixel_count, max_value, pixels);
    } else if constexpr (sizeof(T) == 1 && kChannelCount == 3) {
      std::byte words[4 * kMaxChunkPixels];
      interleave_words<3>(planes, pixel_count, max_value, words);
      copy_triples<4, 3>(words, pixel_count, pixels);
    } else {
      for (ptrdiff_t i = 0; i < pixel_count; ++i) {
        for (int c = 0; c < kChannelCount; ++c) {
          std::byte* dst = pixels + (i * kChannelCount + c) * sizeof(T);
          if constexpr (std::is_integral_v<T>) {
            const int shift = sizeof(T) == 1 ? 0 : depth.shift;
            store(dst, static_cast<T>(round_into_low_bits(planes[c][i], max_value) << shift));
          } else {
            store(dst, planes[c][i]);
          }
        }
      }
    }
  }

  static void deinterleave(SampleType type, int channel_count, const std::byte* pixels, ptrdiff_t pixel_count,
                           const Planes& planes) {
    dispatch_format(type, channel_count, [&]<class T, int kChannelCount>(T, Constant<kChannelCount>) {
      deinterleave_samples<T, kChannelCount>(pixels, pixel_count, planes);
    });
  }

  static void interleave(SampleType type, int channel_count, const Planes& planes, ptrdiff_t pixel_count,
                         SampleDepth depth, std::byte* pixels) {
    dispatch_format(type, channel_count, [&]<class T, int kChannelCount>(T, Constant<kChannelCount>) {
      interleave_samples<T, kChannelCount>(planes, pixel_count, depth, pixels);
    });
  }

  static void normalize(float* plane, ptrdiff_t pixel_count, float divisor, float gain, float offset) {
    for (ptrdiff_t i = 0; i < pixel_count; ++i) plane[i] = plane[i] / divisor * gain + offset;
  }

  static void dequantize(float* plane, ptrdiff_t pixel_count, float zero_point, float scale, float gain, float offset) {
    for (ptrdiff_t i = 0; i < pixel_count; ++i) plane[i] = (plane[i] - zero_point) * scale * gain + offset;
  }

  static void blend_planes(float* __restrict plane, const float* __restrict second_plane, ptrdiff_t pixel_count,
                           float weight, float gain) {
    for (ptrdiff_t i = 0; i < pixel_count; ++i) plane[i] = (plane[i] + (second_plane[i] - plane[i]) * weight) * gain;
  }

  static void add_scaled(float* __restrict plane, const float* __restrict second_plane, ptrdiff_t pixel_count,
                         float weight) {
    for (ptrdiff_t i = 0; i < pixel_count; ++i) plane[i] += second_plane[i] * weight;
  }

  // This form is exact when red, green and blue are equal.
  static float compute_luma(const Planes& planes, ptrdiff_t i) {
    const float green = planes[1][i];
    return green + (0.299F * (planes[0][i] - green) + 0.114F * (planes[2][i] - green));
  }

  static void reduce_to_luma(const Planes& planes, ptrdiff_t pixel_count) {
    for (ptrdiff_t i = 0; i < pixel_count; ++i) planes[0][i] = compute_luma(planes, i);
  }

  static void subtract_luma(const Planes& planes, ptrdiff_t pixel_count) {
    for (ptrdiff_t i = 0; i < pixel_count; ++i) {
      const float gray = compute_luma(planes, i);
      for (int c = 0; c < 3; ++c) planes[c][i] -= gray;
    }
  }

  static void transform_planes(float* __restrict plane_a, float* __restrict plane_b, float* __restrict plane_c,
                               ptrdiff_t pixel_count, const ColorMatrix matrix) {
    for (ptrdiff_t i = 0; i < pixel_count; ++i) {
      const float a = clamp(plane_a[i], matrix.low[0], matrix.high[0]);
      const float b = clamp(plane_b[i], matrix.low[1], matrix.high[1]);
      const float c = clamp(plane_c[i], matrix.low[2], matrix.high[2]);
      const auto apply_row = [&](const float* row) { return row[0] * a + row[1] * b + row[2] * c + row[3]; };
      plane_a[i] = apply_row(matrix.rows[0]);
      plane_b[i] = apply_row(matrix.rows[1]);
      plane_c[i] = apply_row(matrix.rows[2]);
    }
  }

  static void apply_color_matrix(const Planes& planes, ptrdiff_t pixel_count, const ColorMatrix& matrix) {
    transform_planes(planes[0], planes[1], planes[2], pixel_count, matrix);
  }

  static void clamp_planes(float* __restrict red, float* __restrict green, float* __restrict blue,
                           ptrdiff_t pixel_count, const float* __restrict weights, float tolerance) {
    // As in round_into_low_bits(), constants would become branches.
    const float zero = tolerance - tolerance;  // NOLINT(misc-redundant-expression)
    const float one = zero + 1;
    const auto compute_weighted_luma = [&](float r, float g, float b) {
      return weights[0] * r + weights[1] * g + weights[2] * b;
    };
    for (ptrdiff_t i = 0; i < pixel_count; ++i) {
      const float target_luma = compute_weighted_luma(red[i], green[i], blue[i]);
      const float r = clamp(red[i], zero, one);
      const float g = clamp(green[i], zero, one);
      const float b = clamp(blue[i], zero, one);
      const float clamped_luma = compute_weighted_luma(r, g, b);
      const float white_fraction =
          clamp((target_luma - clamped_luma - tolerance) / clamp(one - clamped_luma, tolerance, one), zero, one);
      const float black_fraction =
          clamp((clamped_luma - target_luma - tolerance) / clamp(clamped_luma, tolerance, one), zero, one);
      const float color_fraction = one - white_fraction - black_fraction;
      red[i] = r * color_fraction + white_fraction;
      green[i] = g * color_fraction + white_fraction;
      blue[i] = b * color_fraction + white_fraction;
    }
  }

  static void clamp_preserving_luma(const Planes& planes, ptrdiff_t pixel_count, const float* luma_weights,
                                    float tolerance) {
    clamp_planes(planes[0], planes[1], planes[2], pixel_count, luma_weights, tolerance);
  }

  // Writes kSampleCount floats per interval. If `factor` is smaller, the next interval overwrites the excess.
  template <int kSampleCount>
  static void upsample_fixed(const float* __restrict src, ptrdiff_t interval_count, ptrdiff_t factor,
                             const float* __restrict weights, float* __restrict dst) {
    for (ptrdiff_t i = 0; i < interval_count; ++i) {
      const float slope = src[i + 1] - src[i];
      for (int p = 0; p < kSampleCount; ++p) dst[i * factor + p] = src[i] + slope * weights[p];
    }
  }

  static void upsample_linear(const float* src, ptrdiff_t interval_count, int factor, const float* weights,
                              float* dst) {
    if (factor > 4) return upsample_fixed<kMaxUpsampleFactor>(src, interval_count, factor, weights, dst);
    dispatch_constant(factor, [&]<int kFactor>(Constant<kFactor>) {
      upsample_fixed<kFactor>(src, interval_count, kFactor, weights, dst);
    });
  }

  static void downsample_by_2(const float* __restrict src, ptrdiff_t pixel_count, const float* __restrict weights,
                              float* __restrict dst) {
    const float* __restrict next_src = src + 2;
    for (ptrdiff_t i = 0; i < pixel_count; ++i) {
      dst[i] = src[2 * i] * weights[0] + src[2 * i + 1] * weights[1] + next_src[2 * i] * weights[2];
    }
  }

  static int count_visible(const float* alpha, ptrdiff_t pixel_count) {
    int visible_count = 0;
    for (ptrdiff_t i = 0; i < pixel_count; ++i) visible_count += alpha[i] > 0 ? 1 : 0;
    return visible_count;
  }

  static void add_visible(float* __restrict sums, const float* __restrict values, const float* __restrict alpha,
                          ptrdiff_t pixel_count, float weight) {
    for (ptrdiff_t i = 0; i < pixel_count; ++i) {
      const uint32_t mask = alpha[i] > 0 ? ~uint32_t{0} : 0;
      sums[i] += std::bit_cast<float>(std::bit_cast<uint32_t>(values[i] * alpha[i] * weight) & mask);
    }
  }
};

}  // namespace octavo::ops::pixels
