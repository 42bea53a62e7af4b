// Code shared by the Arm back ends. Included once per instruction set, hence the unnamed namespace.
#pragma once

#include <arm_neon.h>

#include <cstddef>
#include <cstdint>

#include "ops/compiler.h"

namespace octavo::ops {
namespace {

// The members of a Dot (see simd/multiply.h) that depend only on having four int32 accumulators per register.
struct Int32Accumulators {
  using Accumulator = int32x4_t;
  static constexpr int kLaneCount = 4;
  static OCTAVO_INLINE Accumulator load(const std::byte* src) {
    return vld1q_s32(reinterpret_cast<const int32_t*>(src));
  }
  static OCTAVO_INLINE void store(std::byte* dst, Accumulator accumulator) {
    vst1q_s32(reinterpret_cast<int32_t*>(dst), accumulator);
  }
};

// A Dot whose multiply instruction selects its activations from one lane of a register. A broadcast would occupy a
// vector execution port, whereas a vector load occupies none and supplies four iterations. Product provides:
//
//   kDotDepth, kElementBytes, kIterationCost        see MultiplyKernel
//   Groups, load_four(address), load_one(address)   four groups of kDotDepth activations, or one vector of weights
//   multiply<Lane>(Accumulator, weights, activations)
template <class Product>
struct DotByLane : Int32Accumulators, Product {
  static constexpr int kTilePixels[] = {8, 8, 6, 4};

  template <int PixelCount, int Width>
  static OCTAVO_INLINE void run(Accumulator (&tile)[PixelCount][Width], const std::byte* src, ptrdiff_t pixel_bytes,
                                const std::byte*& weight, int iteration_count) {
    Groups activations[PixelCount];
    OCTAVO_UNROLL(1)
    for (; iteration_count >= 4; iteration_count -= 4, src += 4 * kDotBytes) {
      OCTAVO_UNROLL_ALL
      for (int p = 0; p < PixelCount; ++p) activations[p] = Product::load_four(src + p * pixel_bytes);
      run_iteration<0>(tile, activations, weight);
      run_iteration<1>(tile, activations, weight);
      run_iteration<2>(tile, activations, weight);
      run_iteration<3>(tile, activations, weight);
    }
    OCTAVO_UNROLL(1)
    for (; iteration_count > 0; --iteration_count, src += kDotBytes) {
      OCTAVO_UNROLL_ALL
      for (int p = 0; p < PixelCount; ++p) activations[p] = Product::load_one(src + p * pixel_bytes);
      run_iteration<0>(tile, activations, weight);
    }
  }

 private:
  using Groups = typename Product::Groups;
  static constexpr int kDotBytes = Product::kDotDepth * Product::kElementBytes;

  template <int Lane, int PixelCount, int Width>
  static OCTAVO_INLINE void run_iteration(Accumulator (&tile)[PixelCount][Width],
                                          const Groups (&activations)[PixelCount], const std::byte*& weight) {
    OCTAVO_UNROLL_ALL
    for (int v = 0; v < Width; ++v, weight += 4 * kDotBytes) {
      const Groups weights = Product::load_four(weight);
      OCTAVO_UNROLL_ALL
      for (int p = 0; p < PixelCount; ++p)
        tile[p][v] = Product::template multiply<Lane>(tile[p][v], weights, activations[p]);
    }
  }
};

}  // namespace
}  // namespace octavo::ops
