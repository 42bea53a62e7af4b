// The depthwise convolution of depthwise.h on groups of four uint8 rows, fused with an epilogue pattern.
#pragma once

#include "ops/simd/depthwise.h"
#include "ops/simd/fused.h"

namespace octavo::ops::simd {

template <class V, class Dot, int PixelCount = kFusedPixelCount>
class FusedInt8Depthwise : Depthwise<Dot, 4, PixelCount> {
  using Base = Depthwise<Dot, 4, PixelCount>;

 public:
  static constexpr DepthwiseKernels make_kernels(decltype(DepthwiseKernels::interleave_rows) interleave_rows) {
    DepthwiseKernels kernels = Base::make_kernels(interleave_rows);
    kernels.fused_kernels[0] = &kFusedKernels<1>;
    kernels.fused_kernels[1] = &kFusedKernels<2>;
    return kernels;
  }

 private:
  template <int RowCount>
  struct Kernel {
    template <size_t PatternIndex>
    static void run(const DepthwiseArguments& arguments, const Instruction* __restrict program,
                    const PatternRow* __restrict rows) {
      const ptrdiff_t channel_count = arguments.channel_count;
      const auto run_epilogue = [&](ptrdiff_t pixel, ptrdiff_t channel, const auto& tile) OCTAVO_INLINE_LAMBDA {
        const TileAddressing<V, RowCount, PixelCount, 1> addressing{rows, pixel, channel, channel_count};
        addressing.template run<PatternIndex>(
            program, [&](int y, int x, int) OCTAVO_INLINE_LAMBDA { return typename V::Int32s(tile[x][y]); });
      };
      Base::template for_each_tile<RowCount>(arguments, run_epilogue);
    }
  };

  template <int RowCount>
  static constexpr auto kFusedKernels =
      make_fused_kernel_table<Kernel<RowCount>, FusedDepthwise, FusionLevel::kAllKernels>();
};

}  // namespace octavo::ops::simd
