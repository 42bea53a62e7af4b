// Kernels for image preprocessing and postprocessing. They operate on float planes, one chunk at a time: a chunk fits
// in the L1 cache, reordering channels only swaps pointers, and each loop is simple enough for auto-vectorization.
// Results are bit-identical on every instruction set.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace octavo::ops {
namespace pixels {

inline constexpr int kMaxChunkPixels = 512;  // per call
inline constexpr int kMaxChannels = 4;
inline constexpr int kMaxUpsampleFactor = 8;

// Red, green, blue and alpha. A grayscale image uses the first and the last plane.
using Planes = std::array<float*, kMaxChannels>;
inline constexpr int kAlphaPlane = 3;

enum class SampleType : uint8_t { kUint8, kUint16, kFloat };

// Conversion from float to integer samples: clamp to 0..max_value and round half to even. NaN becomes 0.
struct SampleDepth {
  float max_value = 255;
  int shift = 0;  // left shift of 16-bit samples
};

// out[r] = rows[r][0] * a + rows[r][1] * b + rows[r][2] * c + rows[r][3], with a, b and c clamped to low..high.
struct ColorMatrix {
  float rows[3][4] = {};
  float low[3] = {};
  float high[3] = {};
};

}  // namespace pixels

struct PixelKernels {
  using Planes = pixels::Planes;

  // Skips channels whose plane is null. Samples need no alignment.
  void (*deinterleave)(pixels::SampleType type, int channel_count, const std::byte* src, ptrdiff_t pixel_count,
                       const Planes& planes);
  void (*interleave)(pixels::SampleType type, int channel_count, const Planes& planes, ptrdiff_t pixel_count,
                     pixels::SampleDepth depth, std::byte* dst);

  // x / divisor * gain + offset
  void (*normalize)(float* plane, ptrdiff_t pixel_count, float divisor, float gain, float offset);
  // (x - zero_point) * scale * gain + offset
  void (*dequantize)(float* plane, ptrdiff_t pixel_count, float zero_point, float scale, float gain, float offset);
  // (x + (second_plane - x) * weight) * gain
  void (*blend_planes)(float* plane, const float* second_plane, ptrdiff_t pixel_count, float weight, float gain);
  // x + second_plane * weight
  void (*add_scaled)(float* plane, const float* second_plane, ptrdiff_t pixel_count, float weight);

  // Computes full-range BT.601 luma of the first three planes, and stores it in the first or subtracts it from each.
  void (*reduce_to_luma)(const Planes& planes, ptrdiff_t pixel_count);
  void (*subtract_luma)(const Planes& planes, ptrdiff_t pixel_count);
  // In place, on the first three planes.
  void (*apply_color_matrix)(const Planes& planes, ptrdiff_t pixel_count, const pixels::ColorMatrix& matrix);
  // Clamps red, green and blue to 0..1. If that changes the luma by more than `tolerance`, blends the color with
  // black or white until the change equals `tolerance`.
  void (*clamp_preserving_luma)(const Planes& planes, ptrdiff_t pixel_count, const float* luma_weights,
                                float tolerance);

  // Linearly interpolates `factor` samples in each interval between two pixels. Reads kMaxUpsampleFactor weights, and
  // may write that many floats past the end of dst.
  void (*upsample_linear)(const float* src, ptrdiff_t interval_count, int factor, const float* weights, float* dst);
  // dst[i] = weights[0] * src[2 * i] + weights[1] * src[2 * i + 1] + weights[2] * src[2 * i + 2]
  void (*downsample_by_2)(const float* src, ptrdiff_t pixel_count, const float* weights, float* dst);

  // A pixel is visible if its alpha is above 0.
  int (*count_visible)(const float* alpha, ptrdiff_t pixel_count);
  // sums += values * alpha * weight for visible pixels. Invisible pixels are skipped even if their value is NaN.
  void (*add_visible)(float* sums, const float* values, const float* alpha, ptrdiff_t pixel_count, float weight);
};

}  // namespace octavo::ops
