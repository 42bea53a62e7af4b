// The matrix product of multiply.h, fused with an epilogue pattern.
#pragma once

#include "ops/simd/fused.h"
#include "ops/simd/multiply.h"

namespace octavo::ops::simd {

template <class V, class Dot>
class FusedMultiplier : Multiplier<Dot> {
  using Base = Multiplier<Dot>;

 public:
  static constexpr MultiplyKernel make_kernel() {
    MultiplyKernel kernel = Base::make_kernel(nullptr);
    kernel.fused_kernels = &kFusedKernels;
    return kernel;
  }

  template <size_t PatternIndex>
  static void run(const MatrixProduct& product, const std::byte* activations, int pixel_count,
                  const Instruction* program, PatternRow row) {
    Base::for_each_block(product, [&]<int Width>(int first_vector) OCTAVO_INLINE_LAMBDA {
      multiply_tiles<PatternIndex, Width>(product, first_vector, activations, pixel_count, program, row);
    });
  }

 private:
  static constexpr auto kFusedKernels =
      make_fused_kernel_table<FusedMultiplier, FusedMultiply, FusionLevel::kAllKernels>();

  template <size_t PatternIndex, int Width>
  static OCTAVO_NOINLINE void multiply_tiles(const MatrixProduct& product, int first_vector,
                                             const std::byte* activations, int pixel_count,
                                             const Instruction* __restrict program, const PatternRow& __restrict row) {
    // A wide tile has fewer pixels than in the unfused kernel, to leave registers for the pattern's constants.
    constexpr int kPixelCount = Width <= 2 ? Dot::kTilePixels[Width - 1] : 4;
    static_assert(kFusedPixelCount % kPixelCount == 0);
    const std::byte* weights = Base::get_block_weights(product, first_vector, Width);
    const std::byte* initial_accumulators = Base::get_initial_accumulators(product, first_vector);
    const ReductionSpan* spans = product.spans;
    const ReductionSpan* spans_end = spans + product.span_count;
    if (spans == spans_end || initial_accumulators == nullptr) OCTAVO_UNREACHABLE();
    const int channel_count = product.accumulator_stride;
    for (int pixel = 0; pixel < pixel_count; pixel += kPixelCount) {
      typename Base::template Tile<kPixelCount, Width> tile;
      Base::template accumulate_tile<false>(tile, initial_accumulators, spans, spans_end, activations, pixel, weights);
      const TileAddressing<V, 1, kPixelCount, Width> addressing{&row, pixel, first_vector * V::kLaneCount,
                                                                channel_count};
      addressing.template run<PatternIndex>(
          program, [&](int, int p, int v) OCTAVO_INLINE_LAMBDA { return typename V::Int32s(tile[p][v]); });
    }
  }
};

}  // namespace octavo::ops::simd
