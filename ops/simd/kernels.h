// Fills the kernel table of one instruction set from its traits.
#pragma once

#include "ops/simd/attention.h"
#include "ops/simd/depthwise.h"
#include "ops/simd/epilogue.h"
#include "ops/simd/layout.h"
#include "ops/simd/multiply.h"
#include "ops/simd/pixels.h"
#include "ops/simd/reductions.h"
#include "ops/simd/sampling.h"
#include "ops/simd/spatial.h"
#include "ops/simd/winograd.h"

namespace octavo::ops::simd {

template <class V>
struct FloatDot {
  using Accumulator = typename V::Floats;
  static constexpr int kLaneCount = V::kLaneCount;
  static constexpr int kDotDepth = 1;
  static constexpr int kElementBytes = 4;
  static constexpr float kIterationCost = 2;
  static constexpr auto& kTilePixels = V::kFloatTilePixels;

  static OCTAVO_INLINE Accumulator load(const std::byte* src) { return V::load(reinterpret_cast<const float*>(src)); }
  static OCTAVO_INLINE void store(std::byte* dst, Accumulator accumulator) {
    V::store(reinterpret_cast<float*>(dst), accumulator);
  }
  static OCTAVO_INLINE Accumulator broadcast(const std::byte* src) {
    return Accumulator(*reinterpret_cast<const float*>(src));
  }
  static OCTAVO_INLINE void accumulate(Accumulator& accumulator, Accumulator activations, Accumulator weights) {
    accumulator += activations * weights;
  }
};

template <class V>
void stage_int16(const uint8_t* quantized, int element_count, int offset, void* staging_buffer) {
  const typename V::Int16s zero(static_cast<int16_t>(offset));
  for (ptrdiff_t i = 0; i < element_count; i += 2 * V::kLaneCount) {
    V::store(static_cast<int16_t*>(staging_buffer) + i, V::load_as_int16(quantized + i) - zero);
  }
}

template <class V>
void interleave_two_rows(const uint8_t* const* rows, int element_count, int32_t* interleaved_rows) {
  const uint8_t* first_row = rows[0];
  const uint8_t* second_row = rows[1];
  OCTAVO_UNROLL(4)
  for (ptrdiff_t i = 0; i < element_count; i += V::kLaneCount) {
    V::store(interleaved_rows + i, V::load_pairs(first_row + i, second_row + i));
  }
}

template <class V>
void stage_floats(const uint8_t* quantized, int element_count, int offset, void* staging_buffer) {
  Spatial<V>::make_kernels().fold_quantized(quantized, offset, element_count, FoldOp::kAssign, 1,
                                            static_cast<float*>(staging_buffer));
}

template <class V, class Int16Dot, class PairDot = Int16Dot>
constexpr Kernels make_kernel_table(MultiplyKernel int16_half_vector = {}, MultiplyKernel int16_by_int8 = {}) {
  return {V::kLaneCount,
          {},
          Multiplier<Int16Dot>::make_kernel(stage_int16<V>),
          int16_half_vector,
          {},
          int16_by_int8,
          Multiplier<FloatDot<V>>::make_kernel(stage_floats<V>),
          Winograd<V>::make_kernels(),
          Depthwise<PairDot>::make_kernels(interleave_two_rows<V>),
          {},
          EpilogueRunner<V>::run,
          EpilogueRunner<V>::lookup,
          Spatial<V>::make_kernels(),
          Layout<V>::make_kernels(),
          Reductions<V>::make_kernels(),
          Sampling<V>::sample_grid,
          &kAttentionKernels<V>,
          kPixelKernels};
}

}  // namespace octavo::ops::simd
