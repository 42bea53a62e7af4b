// The uint8 x int8 product of processors without VNNI; MultiplyKernel::int16_sum_length says when it is exact.
#pragma once

#include "ops/simd/multiply.h"
#include "ops/x86/common.h"

namespace octavo::ops {
namespace {

// A Dot (see simd/multiply.h) that adds the vpmaddubsw results of SumLength iterations in int16 before widening them.
// Base provides kInstructionCost, multiply_pairs(), add_int16() and accumulate_int16().
template <class Base, int SumLength>
struct BoundedDot : Base {
  using Accumulator = typename Base::Accumulator;
  static constexpr int kInt16SumLength = SumLength;
  // Two instructions for each iteration, and one more for each int16 sum.
  static constexpr float kIterationCost = Base::kInstructionCost * (2 + 1.0F / SumLength);

  template <int PixelCount, int Width>
  static OCTAVO_INLINE void run(Accumulator (&tile)[PixelCount][Width], const std::byte* src, ptrdiff_t pixel_bytes,
                                const std::byte*& weight, int iteration_count) {
    const std::byte* const end = src + ptrdiff_t{iteration_count} * Base::kDotDepth;
    OCTAVO_UNROLL(1)
    do {
      accumulate_sums<SumLength * Width>(tile, weight, [&](int p, int i) OCTAVO_INLINE_LAMBDA {
        return Base::broadcast(src + p * pixel_bytes + i * Base::kDotDepth);
      });
      src += SumLength * Base::kDotDepth;
    } while (src != end);
  }

  // See simd/depthwise.h.
  template <int PixelCount, int RowCount>
  static OCTAVO_INLINE void run_taps(Accumulator (&tile)[PixelCount][RowCount], const int32_t* interleaved_rows,
                                     const ptrdiff_t*& tap, ptrdiff_t pixel_stride, const std::byte*& weight) {
    const int32_t* sources[SumLength];
    OCTAVO_UNROLL_ALL
    for (const int32_t*& source : sources) {
      source = interleaved_rows + *tap++;
      OCTAVO_OPAQUE(source);
    }
    accumulate_sums<SumLength>(tile, weight, [&](int p, int i) OCTAVO_INLINE_LAMBDA {
      return Base::load(reinterpret_cast<const std::byte*>(sources[i] + p * pixel_stride));
    });
  }

 private:
  // Adds one int16 sum to each accumulator. The first RegisterCount weight vectors stay in registers, and the others
  // are loaded for each pixel.
  template <int RegisterCount, int PixelCount, int Width, class ActivationLoader>
  static OCTAVO_INLINE void accumulate_sums(Accumulator (&tile)[PixelCount][Width], const std::byte*& weight,
                                            ActivationLoader load_activations) {
    constexpr int kWeightCount = SumLength * Width;
    const auto load_weights = [&](int index)
                                  OCTAVO_INLINE_LAMBDA { return Base::load(weight + index * sizeof(Accumulator)); };
    Accumulator weights[RegisterCount];
    OCTAVO_UNROLL_ALL
    for (int index = 0; index < RegisterCount; ++index) weights[index] = load_weights(index);
    OCTAVO_UNROLL_ALL
    for (int p = 0; p < PixelCount; ++p) {
      if constexpr (RegisterCount < kWeightCount) OCTAVO_OPAQUE(weight);
      Accumulator sums[Width];
      OCTAVO_UNROLL_ALL
      for (int i = 0; i < SumLength; ++i) {
        const Accumulator activations = load_activations(p, i);
        OCTAVO_UNROLL_ALL
        for (int v = 0; v < Width; ++v) {
          const int index = i * Width + v;
          const Accumulator products =
              Base::multiply_pairs(activations, index < RegisterCount ? weights[index] : load_weights(index));
          sums[v] = i == 0 ? products : Base::add_int16(sums[v], products);
          OCTAVO_PIN_X86(sums[v]);
        }
      }
      OCTAVO_UNROLL_ALL
      for (int v = 0; v < Width; ++v) Base::accumulate_int16(tile[p][v], sums[v]);
    }
    weight += kWeightCount * sizeof(Accumulator);
  }
};

}  // namespace
}  // namespace octavo::ops
