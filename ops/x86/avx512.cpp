#include "ops/x86/avx512.h"

#include "ops/backends.h"
#include "ops/simd/kernels.h"
#include "ops/x86/bounded_dot.h"

namespace octavo::ops {
namespace {

struct Int16Dot : Dot512<2> {
  static constexpr float kIterationCost = 1.9F;
  static OCTAVO_INLINE void accumulate(Accumulator& accumulator, Accumulator activations, Accumulator weights) {
    accumulator = _mm512_add_epi32(accumulator, _mm512_madd_epi16(activations, weights));
    OCTAVO_PIN_X86(accumulator);
  }
};

struct Int8WeightDot : Int16Dot {
  static constexpr float kIterationCost = 2.1F;
  static constexpr int kTilePixels[] = {8, 8};
  static OCTAVO_INLINE Accumulator load_int8_weights(const std::byte* src) {
    return _mm512_cvtepi8_epi16(Dot256<1>::load(src));
  }
};

struct Int8Pairs : Dot512<1> {
  static constexpr float kInstructionCost = 0.95F;
  static constexpr int kTilePixels[] = {8, 8, 6};
  static OCTAVO_INLINE Accumulator multiply_pairs(Accumulator activations, Accumulator weights) {
    return _mm512_maddubs_epi16(activations, weights);
  }
  static OCTAVO_INLINE Accumulator add_int16(Accumulator p, Accumulator q) { return _mm512_add_epi16(p, q); }
  static OCTAVO_INLINE void accumulate_int16(Accumulator& accumulator, Accumulator sums) {
    accumulator = _mm512_add_epi32(accumulator, _mm512_madd_epi16(sums, _mm512_set1_epi16(1)));
    OCTAVO_PIN_X86(accumulator);
  }
};

constexpr Kernels make_avx512_kernels() {
  Kernels kernels = simd::make_kernel_table<Avx512, Int16Dot>(
      simd::Multiplier<HalfDot512<Int16Dot>>::make_kernel(nullptr),
      simd::Multiplier<Int8WeightDot>::make_kernel(simd::stage_int16<Avx512>));
  kernels.bounded_int8[0] = simd::Multiplier<BoundedDot<Int8Pairs, 2>>::make_kernel(nullptr);
  kernels.bounded_int8[1] = simd::Multiplier<BoundedDot<Int8Pairs, 1>>::make_kernel(nullptr);
  return kernels;
}

}  // namespace

constinit const Kernels kAvx512Kernels = make_avx512_kernels();

}  // namespace octavo::ops
