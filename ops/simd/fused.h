// Lets a kernel apply an epilogue pattern to accumulators that are still in registers. This saves a store and a load,
// and the pattern's conversions use different execution ports from the kernel's multiplications. V must provide:
//
//   store_quarters(Uint8s, four addresses)
//   store_halves(Uint8s, two addresses)       if Width is 2
#pragma once

#include <utility>

#include "ops/simd/epilogue_ops.h"

namespace octavo::ops::simd {

// Addresses a tile of RowCount rows, PixelCount consecutive pixels and Width consecutive vectors; see epilogue_ops.h.
template <class V, int RowCount, int PixelCount, int Width>
struct TileAddressing {
  static constexpr int kVectorCount = RowCount * PixelCount * Width;
  static_assert(PixelCount * Width % 4 == 0);

  const PatternRow* rows;
  ptrdiff_t pixel;
  ptrdiff_t channel;
  ptrdiff_t channel_count;

  template <class T>
  OCTAVO_INLINE auto get_tensor_accessor(int tensor_slot) const {
    ptrdiff_t first_offset = pixel * channel_count + channel;
    OCTAVO_OPAQUE(first_offset);
    return [first_offset, tensor_slot, this](int i) OCTAVO_INLINE_LAMBDA {
      T* row = reinterpret_cast<T*>(rows[i / (PixelCount * Width)].tensors[tensor_slot]) + first_offset;
      return row + i / Width % PixelCount * channel_count + i % Width * V::kLaneCount;
    };
  }

  OCTAVO_INLINE auto get_constant_accessor(const float* array) const {
    return [first = array + channel](int i) OCTAVO_INLINE_LAMBDA { return first + i % Width * V::kLaneCount; };
  }

  static OCTAVO_INLINE void store_quantized(auto dst, int i, typename V::Uint8s quantized) {
    if constexpr (Width == 4) {
      V::store(dst(i), quantized);
    } else if constexpr (Width == 2) {
      V::store_halves(quantized, dst(i), dst(i + 2));
    } else {
      V::store_quarters(quantized, dst(i), dst(i + 1), dst(i + 2), dst(i + 3));
    }
  }

  // get_accumulator(row, pixel, vector) takes indices relative to the tile and returns Int32s.
  template <size_t PatternIndex, class AccumulatorGetter>
  OCTAVO_INLINE void run(const Instruction* program, AccumulatorGetter get_accumulator) const {
    using Ops = EpilogueOps<V, TileAddressing>;
    typename Ops::Registers x;
    Ops::for_each_vector([&](int i) OCTAVO_INLINE_LAMBDA {
      x[i] = xsimd::to_float(get_accumulator(i / (PixelCount * Width), i / Width % PixelCount, i % Width));
    });
    Ops::template run_pattern<PatternIndex>(program, *this, x);
  }
};

// Builds a table of Kernel::run<PatternIndex> for patterns whose fusion level is at least MinLevel, and null elsewhere.
template <class Kernel, class Function, FusionLevel MinLevel>
constexpr FusedKernelTable<Function> make_fused_kernel_table() {
  FusedKernelTable<Function> table;
  const auto fill_entry = [&]<size_t PatternIndex>() {
    if constexpr (get_fusion_level(PatternIndex) >= MinLevel)
      table.functions[PatternIndex] = Kernel::template run<PatternIndex>;
  };
  [&]<size_t... PatternIndices>(std::index_sequence<PatternIndices...>) {
    (fill_entry.template operator()<PatternIndices>(), ...);
  }
  (std::make_index_sequence<kEpiloguePatternCount>());
  return table;
}

}  // namespace octavo::ops::simd
