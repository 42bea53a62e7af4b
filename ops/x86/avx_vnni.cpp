// Built with AVX-512 VNNI and VL in place of AVX-VNNI, this gives the same kernels in their EVEX encoding, which
// lets processors and emulators without the VEX one test them.
#include "ops/backends.h"
#include "ops/simd/depthwise.h"
#include "ops/simd/multiply.h"
#include "ops/x86/common.h"

namespace octavo::ops {
namespace {

template <int ElementBytes>
struct Dot : Dot256<ElementBytes> {
  static constexpr float kIterationCost = 1.4F;
  static constexpr int kTilePixels[] = {8, 6, 4};
  static OCTAVO_INLINE void accumulate(__m256i& accumulator, __m256i activations, __m256i weights) {
#ifdef __AVX512VNNI__
    accumulator = ElementBytes == 1 ? _mm256_dpbusd_epi32(accumulator, activations, weights)
                                    : _mm256_dpwssd_epi32(accumulator, activations, weights);
#else
#ifdef __clang__
    // As in avx512_vnni.cpp.
    if constexpr (ElementBytes == 2) {
      asm volatile("%{vex%} vpdpwssd %2, %1, %0" : "+x"(accumulator) : "x"(activations), "x"(weights));
      return;
    }
#endif
    accumulator = ElementBytes == 1 ? _mm256_dpbusd_avx_epi32(accumulator, activations, weights)
                                    : _mm256_dpwssd_avx_epi32(accumulator, activations, weights);
#endif
    OCTAVO_PIN_X86(accumulator);
  }
};

}  // namespace

constinit const DotProductKernels kAvxVnniKernels = {
    simd::Multiplier<Dot<1>>::make_kernel(nullptr), simd::Multiplier<Dot<2>>::make_kernel(nullptr),
    simd::Multiplier<HalfDot256<Dot<2>>>::make_kernel(nullptr), simd::Depthwise<Dot<2>>::make_kernels(nullptr),
    simd::Depthwise<Dot<1>, 4>::make_kernels(interleave_four_rows_256)};

}  // namespace octavo::ops
