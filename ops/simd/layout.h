// Converts rows between an application's planar layout and interleaved pixels. The loops are scalar, so they never
// overrun the application's array; with a constant plane count, compilers vectorize them with shuffles.
#pragma once

#include "ops/simd/vectors.h"

namespace octavo::ops::simd {

template <class V>
class Layout {
 public:
  static constexpr LayoutKernels make_kernels() {
    return {interleave_floats, interleave_quantized, deinterleave_floats, deinterleave_quantized,
            deinterleave_and_dequantize};
  }

 private:
  template <bool Deinterleave, int PlaneCount, class Source, class Destination, class Convert>
  static OCTAVO_NOINLINE void transpose_fixed(const Source* __restrict src, PlaneLayout layout,
                                              Destination* __restrict dst, Convert convert) {
    OCTAVO_INDEPENDENT_ITERATIONS
    for (ptrdiff_t i = 0; i < layout.pixel_count; ++i) {
      for (int c = 0; c < PlaneCount; ++c) {
        const ptrdiff_t planar_index = c * layout.stride + i;
        const ptrdiff_t interleaved_index = i * PlaneCount + c;
        dst[Deinterleave ? planar_index : interleaved_index] =
            convert(src[Deinterleave ? interleaved_index : planar_index]);
      }
    }
  }

  template <bool Deinterleave, class Source, class Destination, class Convert>
  static OCTAVO_INLINE void transpose_row(const Source* __restrict src, PlaneLayout layout, Destination* __restrict dst,
                                          Convert convert) {
    if (layout.plane_count == 1) return transpose_fixed<Deinterleave, 1>(src, layout, dst, convert);
    if (layout.plane_count == 3) return transpose_fixed<Deinterleave, 3>(src, layout, dst, convert);
    // Chunking keeps the interleaved data in the L1 cache across the passes over the planes.
    constexpr int kChunkPixels = 64;
    for (ptrdiff_t begin = 0; begin < layout.pixel_count; begin += kChunkPixels) {
      const ptrdiff_t end = begin + kChunkPixels < layout.pixel_count ? begin + kChunkPixels : layout.pixel_count;
      for (int c = 0; c < layout.plane_count; ++c) {
        for (ptrdiff_t i = begin; i < end; ++i) {
          const ptrdiff_t planar_index = c * layout.stride + i;
          const ptrdiff_t interleaved_index = i * layout.plane_count + c;
          dst[Deinterleave ? planar_index : interleaved_index] =
              convert(src[Deinterleave ? interleaved_index : planar_index]);
        }
      }
    }
  }

  static void interleave_floats(const float* src, PlaneLayout layout, float* dst) {
    transpose_row<false>(src, layout, dst, [](float value) { return value; });
  }

  static void interleave_quantized(const uint8_t* src, PlaneLayout layout, uint8_t xor_mask, uint8_t* dst) {
    transpose_row<false>(src, layout, dst,
                         [xor_mask](uint8_t value) { return static_cast<uint8_t>(value ^ xor_mask); });
  }

  static void deinterleave_floats(const float* src, PlaneLayout layout, float* dst) {
    transpose_row<true>(src, layout, dst, [](float value) { return value; });
  }

  static void deinterleave_quantized(const uint8_t* src, PlaneLayout layout, uint8_t xor_mask, uint8_t* dst) {
    transpose_row<true>(src, layout, dst, [xor_mask](uint8_t value) { return static_cast<uint8_t>(value ^ xor_mask); });
  }

  static void deinterleave_and_dequantize(const uint8_t* src, PlaneLayout layout, int zero_point, float scale,
                                          float* dst) {
    transpose_row<true>(src, layout, dst,
                        [=](uint8_t quantized) { return static_cast<float>(quantized - zero_point) * scale; });
  }
};

}  // namespace octavo::ops::simd
