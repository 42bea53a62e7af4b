#include "ops/backends.h"
#include "ops/simd/fused_depthwise.h"
#include "ops/simd/fused_multiply.h"
#include "ops/x86/avx512.h"
#include "ops/x86/fast_inner_product.h"

namespace octavo::ops {
namespace {

template <int ElementBytes>
struct Dot : Dot512<ElementBytes> {
  static constexpr float kIterationCost = 1.5F;
  static constexpr float kSingleVectorIterationCost = kIterationCost;
  static OCTAVO_INLINE void accumulate(__m512i& accumulator, __m512i activations, __m512i weights) {
#ifdef __clang__
    // Clang would split this into a multiply and an add, to shorten a latency that the register tile already hides.
    if constexpr (ElementBytes == 2) {
      asm volatile("vpdpwssd %2, %1, %0" : "+v"(accumulator) : "v"(activations), "v"(weights));
      return;
    }
#endif
    accumulator = ElementBytes == 1 ? _mm512_dpbusd_epi32(accumulator, activations, weights)
                                    : _mm512_dpwssd_epi32(accumulator, activations, weights);
    OCTAVO_PIN_X86(accumulator);
  }
};

// Winograd reductions are long, so blocks are narrow enough for their weights to fit in the L1 cache.
struct Int16Dot : Dot<2> {
  static constexpr int kTilePixels[] = {8, 8, 8};
  static constexpr int kPreferredWidth = 2;
};

// Unpack instructions operate within 128-bit lanes, so the 32-bit elements of each row are permuted first.
void interleave_four_rows(const uint8_t* const* input_rows, int element_count, int32_t* interleaved_rows) {
  const uint8_t* const rows[4] = {input_rows[0], input_rows[1], input_rows[2], input_rows[3]};
  const __m512i permutation = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
  for (ptrdiff_t offset = 0; offset < element_count; offset += 64) {
    const auto load_row = [&](int i) {
      return _mm512_permutexvar_epi32(permutation, _mm512_loadu_si512(rows[i] + offset));
    };
    const __m512i r[4] = {load_row(0), load_row(1), load_row(2), load_row(3)};
    const __m512i rows_01[2] = {_mm512_unpacklo_epi8(r[0], r[1]), _mm512_unpackhi_epi8(r[0], r[1])};
    const __m512i rows_23[2] = {_mm512_unpacklo_epi8(r[2], r[3]), _mm512_unpackhi_epi8(r[2], r[3])};
    for (ptrdiff_t half = 0; half < 2; ++half) {
      _mm512_storeu_si512(interleaved_rows + offset + 32 * half, _mm512_unpacklo_epi16(rows_01[half], rows_23[half]));
      _mm512_storeu_si512(interleaved_rows + offset + 32 * half + 16,
                          _mm512_unpackhi_epi16(rows_01[half], rows_23[half]));
    }
  }
}

}  // namespace

constinit const DotProductKernels kAvx512VnniKernels = {
    simd::FusedMultiplier<Avx512, Dot<1>>::make_kernel(),
    simd::Multiplier<Int16Dot>::make_kernel(nullptr),
    simd::Multiplier<HalfDot512<Dot<2>>>::make_kernel(nullptr),
    simd::Depthwise<Dot<2>>::make_kernels(nullptr),
    simd::FusedInt8Depthwise<Avx512, Dot<1>>::make_kernels(interleave_four_rows),
    FastInnerProductMultiplier<Int16Dot>::make_kernel(1.05F)};

}  // namespace octavo::ops
