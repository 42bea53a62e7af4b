#include "ops/backends.h"
#include "ops/simd/fused_depthwise.h"
#include "ops/simd/fused_multiply.h"
#include "ops/simd/kernels.h"
#include "ops/x86/bounded_dot.h"
#include "ops/x86/common.h"

namespace octavo::ops {
namespace {

struct Avx2 : simd::Vectors<xsimd::avx2>, Shuffles16 {
  static constexpr int kFloatTilePixels[] = {8, 6, 3};

  static OCTAVO_INLINE Floats max(Floats p, Floats q) { return _mm256_max_ps(p, q); }
  static OCTAVO_INLINE Floats min(Floats p, Floats q) { return _mm256_min_ps(p, q); }

  static OCTAVO_INLINE Floats round(Floats x) {
    return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
  }

  static OCTAVO_INLINE Floats select_if_negative(Floats value, Floats replacement) {
    return _mm256_blendv_ps(value, replacement, value);
  }

  static OCTAVO_INLINE __m128i load_8(const uint8_t* src) {
    return _mm_loadl_epi64(reinterpret_cast<const __m128i*>(src));
  }

  static OCTAVO_INLINE Int32s load_as_int32(const uint8_t* quantized) {
    return _mm256_cvtepu8_epi32(load_8(quantized));
  }
  static OCTAVO_INLINE Int16s load_as_int16(const uint8_t* quantized) {
    return _mm256_cvtepu8_epi16(load_16(quantized));
  }

  // Broadcasts eight values of each row to both 128-bit halves; each half then selects its four.
  static OCTAVO_INLINE Int32s load_pairs(const uint8_t* first_row, const uint8_t* second_row) {
    const auto broadcast_8_bytes = [](const uint8_t* quantized) {
      return _mm256_castpd_si256(_mm256_set1_pd(load_group<double>(reinterpret_cast<const std::byte*>(quantized))));
    };
    const __m256i permutation = _mm256_setr_epi16(-256, -248, -255, -247, -254, -246, -253, -245,  //
                                                  -252, -244, -251, -243, -250, -242, -249, -241);
    return _mm256_shuffle_epi8(_mm256_blend_epi32(broadcast_8_bytes(first_row), broadcast_8_bytes(second_row), 0xCC),
                               permutation);
  }

  static OCTAVO_INLINE void keep_in_register(Uint32s& value) {
    __m256i register_value = value;
    OCTAVO_PIN_X86(register_value);
    value = register_value;
  }

  // Conversion turns NaN and overflow into the lowest integer, which is wrong only for large positive values.
  static OCTAVO_INLINE Floats clamp_for_quantization(Floats value) { return min(Floats(512.0F), value); }

  static OCTAVO_INLINE Uint8s quantize_to_uint8(Floats a, Floats b, Floats c, Floats d, int zero_point) {
    const auto round = [](Floats x) { return _mm256_cvtps_epi32(x); };
    const __m256i zero = _mm256_set1_epi16(static_cast<int16_t>(zero_point));
    const __m256i low = _mm256_adds_epi16(_mm256_packs_epi32(round(a), round(b)), zero);
    const __m256i high = _mm256_adds_epi16(_mm256_packs_epi32(round(c), round(d)), zero);
    // Packing works within 128-bit halves.
    return _mm256_permutevar8x32_epi32(_mm256_packus_epi16(low, high), _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
  }

  static OCTAVO_INLINE void store_quarters(Uint8s quantized, uint8_t* a, uint8_t* b, uint8_t* c, uint8_t* d) {
    const auto store_8 = [](uint8_t* dst, __m128i value) { _mm_storel_epi64(reinterpret_cast<__m128i*>(dst), value); };
    const __m128i low = _mm256_castsi256_si128(quantized);
    const __m128i high = _mm256_extracti128_si256(quantized, 1);
    store_8(a, low);
    store_8(b, _mm_unpackhi_epi64(low, low));
    store_8(c, high);
    store_8(d, _mm_unpackhi_epi64(high, high));
  }

  static OCTAVO_INLINE void store_halves(Uint8s quantized, uint8_t* low, uint8_t* high) {
    store_16(low, _mm256_castsi256_si128(quantized));
    store_16(high, _mm256_extracti128_si256(quantized, 1));
  }

  static OCTAVO_INLINE Int16s round_pairs(Floats even, Floats odd) {
    const __m128i permutation = _mm_setr_epi8(0, 1, 8, 9, 2, 3, 10, 11, 4, 5, 12, 13, 6, 7, 14, 15);
    return _mm256_shuffle_epi8(_mm256_packs_epi32(_mm256_cvtps_epi32(even), _mm256_cvtps_epi32(odd)),
                               _mm256_broadcastsi128_si256(permutation));
  }

  static OCTAVO_INLINE Int16s multiply_q15(Int16s p, Int16s q) { return _mm256_mulhrs_epi16(p, q); }

  // AVX2 has no variable shift of 16-bit lanes, so each byte of the result is looked up by the index of its set bit.
  static OCTAVO_INLINE Int16s get_power_of_two(Int16s x) {
    const __m128i high_bytes = _mm_setr_epi8(1, 1, 3, 3, 5, 5, 7, 7, 9, 9, 11, 11, 13, 13, 15, 15);
    const __m128i powers = _mm_setr_epi8(1, 2, 4, 8, 16, 32, 64, -128, 0, 0, 0, 0, 0, 0, 0, 0);
    const __m256i exponents = _mm256_shuffle_epi8(x, _mm256_broadcastsi128_si256(high_bytes));
    const __m256i bit_indices = _mm256_add_epi8(exponents, _mm256_set1_epi16(14 + (6 << 8)));
    return _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(powers), bit_indices);
  }

  static OCTAVO_INLINE Int32s add_pairs(Int32s sums, Int16s pairs) {
    return _mm256_add_epi32(sums, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
  }

  // GCC would use cross-lane permutes throughout, which take six times as long on Zen 3.
  template <class Op>
  static OCTAVO_INLINE Floats reduce_lanes(const float* vectors) {
    __m256 halves[4];
    OCTAVO_UNROLL_ALL
    for (ptrdiff_t i = 0; i < 4; ++i) {
      const __m256 p = load(vectors + 8 * i);
      const __m256 q = load(vectors + 8 * (i + 4));
      halves[i] = Op::combine(Floats(_mm256_permute2f128_ps(p, q, 0x20)), Floats(_mm256_permute2f128_ps(p, q, 0x31)));
    }
    const auto combine_pairs = [](__m256 p, __m256 q) {
      return Op::combine(Floats(_mm256_shuffle_ps(p, q, 0x44)), Floats(_mm256_shuffle_ps(p, q, 0xEE)));
    };
    const __m256 p = combine_pairs(halves[0], halves[1]);
    const __m256 q = combine_pairs(halves[2], halves[3]);
    return Op::combine(Floats(_mm256_shuffle_ps(p, q, 0x88)), Floats(_mm256_shuffle_ps(p, q, 0xDD)));
  }

  // vpshufb yields zero for a negative index, so the XOR of `differences` ends at the row that contains the entry.
  static OCTAVO_INLINE Uint8s lookup(const LookupTable& table, Uint8s quantized) {
    __m256i index = _mm256_and_si256(quantized, _mm256_set1_epi8(127));
    __m256i halves[2] = {};
    OCTAVO_UNROLL_ALL
    for (int row = 0; row < 8; ++row, index = _mm256_sub_epi8(index, _mm256_set1_epi8(16))) {
      OCTAVO_UNROLL_ALL
      for (int half = 0; half < 2; ++half) {
        const __m256i entries = _mm256_broadcastsi128_si256(load_16(table.differences + half * 128 + row * 16));
        halves[half] = _mm256_xor_si256(halves[half], _mm256_shuffle_epi8(entries, index));
        OCTAVO_PIN_X86(halves[half]);
      }
      OCTAVO_PIN_X86(index);
    }
    return _mm256_blendv_epi8(halves[0], halves[1], quantized);
  }
};

// vpmaddubsw would saturate with arbitrary weights, so the general product has int16 operands.
struct Int16Dot : Dot256<2> {
  static constexpr float kIterationCost = 2;
  static constexpr int kTilePixels[] = {8, 6, 3};
  static constexpr int kPreferredWidth = 2;

  // Zen 3 utilizes its two multipliers better when all of a pixel's products precede its additions.
  template <int Width>
  static OCTAVO_INLINE void accumulate(Accumulator (&accumulators)[Width], Accumulator activations,
                                       const Accumulator (&weights)[Width]) {
    Accumulator products[Width];
    OCTAVO_UNROLL_ALL
    for (int v = 0; v < Width; ++v) {
      products[v] = _mm256_madd_epi16(activations, weights[v]);
      OCTAVO_PIN_X86(products[v]);
    }
    OCTAVO_UNROLL_ALL
    for (int v = 0; v < Width; ++v) {
      accumulators[v] = _mm256_add_epi32(accumulators[v], products[v]);
      OCTAVO_PIN_X86(accumulators[v]);
    }
  }
};

struct Int8WeightDot : Int16Dot {
  static constexpr float kIterationCost = 2.2F;
  static constexpr int kTilePixels[] = {8, 6};
  static OCTAVO_INLINE Accumulator load_int8_weights(const std::byte* src) {
    return _mm256_cvtepi8_epi16(Avx2::load_16(src));
  }
};

struct Int8Pairs : Dot256<1> {
  static constexpr float kInstructionCost = 1;
  static constexpr int kTilePixels[] = {8, 4};
  static OCTAVO_INLINE Accumulator multiply_pairs(Accumulator activations, Accumulator weights) {
    return _mm256_maddubs_epi16(activations, weights);
  }
  static OCTAVO_INLINE Accumulator add_int16(Accumulator p, Accumulator q) { return _mm256_add_epi16(p, q); }
  static OCTAVO_INLINE void accumulate_int16(Accumulator& accumulator, Accumulator sums) {
#ifdef __GNUC__
    // The tile needs all 16 registers. With intrinsics, GCC keeps the ones in a register, then spills one accumulator
    // and copies the others in every iteration.
    alignas(32) static constexpr int16_t kOnes[] = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
    asm volatile("vpmaddwd %2, %1, %1\n\tvpaddd %1, %0, %0" : "+x"(accumulator), "+x"(sums) : "m"(kOnes));
#else
    accumulator = _mm256_add_epi32(accumulator, _mm256_madd_epi16(sums, _mm256_set1_epi16(1)));
#endif
  }
};

constexpr Kernels make_avx2_kernels() {
  Kernels kernels =
      simd::make_kernel_table<Avx2, Int16Dot>(simd::Multiplier<HalfDot256<Int16Dot>>::make_kernel(nullptr),
                                              simd::Multiplier<Int8WeightDot>::make_kernel(simd::stage_int16<Avx2>));
  kernels.bounded_int8[1] = simd::Multiplier<BoundedDot<Int8Pairs, 1>>::make_kernel(nullptr);
  // Only the kernels that calibrated models use are fused with epilogues, to limit the code size.
  kernels.bounded_int8[0] = simd::FusedMultiplier<Avx2, BoundedDot<Int8Pairs, 2>>::make_kernel();
  kernels.int8_depthwise =
      simd::FusedInt8Depthwise<Avx2, BoundedDot<Int8Pairs, 3>, 4>::make_kernels(interleave_four_rows_256);
  return kernels;
}

}  // namespace

constinit const Kernels kAvx2Kernels = make_avx2_kernels();

}  // namespace octavo::ops
