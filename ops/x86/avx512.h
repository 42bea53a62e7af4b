// The traits of AVX-512 (see simd/vectors.h), with VNNI or without.
#pragma once

#include "ops/simd/vectors.h"
#include "ops/x86/common.h"

namespace octavo::ops {
namespace {

struct Avx512 : simd::Vectors<xsimd::avx512bw>, Shuffles16 {
  static constexpr int kFloatTilePixels[] = {8, 8, 6, 4};

  static OCTAVO_INLINE Floats max(Floats p, Floats q) { return _mm512_max_ps(p, q); }
  static OCTAVO_INLINE Floats min(Floats p, Floats q) { return _mm512_min_ps(p, q); }

  // Zen 4 converts, rounds and compares on its two float-add ports, so an epilogue leaves the multiply ports idle.
  // p * 1 + q is bit-identical to p + q and runs on those.
  static OCTAVO_INLINE Floats add(Floats p, Floats q) {
    __m512 one = _mm512_set1_ps(1);
    OCTAVO_OPAQUE_VECTOR_X86(one);
    return _mm512_fmadd_ps(p, one, q);
  }

  static OCTAVO_INLINE Floats round(Floats x) {
    return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
  }

  static OCTAVO_INLINE Int32s load_as_int32(const uint8_t* quantized) {
    return _mm512_cvtepu8_epi32(load_16(quantized));
  }

  static OCTAVO_INLINE Int16s load_as_int16(const uint8_t* quantized) {
    return _mm512_cvtepu8_epi16(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(quantized)));
  }

  static OCTAVO_INLINE Int32s load_pairs(const uint8_t* first_row, const uint8_t* second_row) {
    return _mm512_or_si512(load_as_int32(first_row), _mm512_slli_epi32(load_as_int32(second_row), 16));
  }

  static OCTAVO_INLINE void keep_in_register(Uint32s& value) {
    __m512i register_value = value;
    OCTAVO_PIN_X86(register_value);
    value = register_value;
  }

  // Conversion turns NaN and overflow into the lowest integer, which is wrong only for large positive values.
  static OCTAVO_INLINE Floats clamp_for_quantization(Floats value) { return min(Floats(512.0F), value); }

  static OCTAVO_INLINE Uint8s quantize_to_uint8(Floats a, Floats b, Floats c, Floats d, int zero_point) {
    const auto round = [](Floats x) { return _mm512_cvtps_epi32(x); };
    const __m512i zero = _mm512_set1_epi16(static_cast<int16_t>(zero_point));
    const __m512i low = _mm512_adds_epi16(_mm512_packs_epi32(round(a), round(b)), zero);
    const __m512i high = _mm512_adds_epi16(_mm512_packs_epi32(round(c), round(d)), zero);
    // Packing works within 128-bit quarters.
    const __m512i permutation = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    return _mm512_permutexvar_epi32(permutation, _mm512_packus_epi16(low, high));
  }

  static OCTAVO_INLINE void store_quarters(Uint8s quantized, uint8_t* a, uint8_t* b, uint8_t* c, uint8_t* d) {
    store_16(a, _mm512_castsi512_si128(quantized));
    store_16(b, _mm512_extracti32x4_epi32(quantized, 1));
    store_16(c, _mm512_extracti32x4_epi32(quantized, 2));
    store_16(d, _mm512_extracti32x4_epi32(quantized, 3));
  }

  static OCTAVO_INLINE void store_halves(Uint8s quantized, uint8_t* low, uint8_t* high) {
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(low), _mm512_castsi512_si256(quantized));
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(high), _mm512_extracti64x4_epi64(quantized, 1));
  }

  static OCTAVO_INLINE Int16s round_pairs(Floats even, Floats odd) {
    const __m128i permutation = _mm_setr_epi8(0, 1, 8, 9, 2, 3, 10, 11, 4, 5, 12, 13, 6, 7, 14, 15);
    return _mm512_shuffle_epi8(_mm512_packs_epi32(_mm512_cvtps_epi32(even), _mm512_cvtps_epi32(odd)),
                               _mm512_broadcast_i32x4(permutation));
  }

  static OCTAVO_INLINE Int16s multiply_q15(Int16s p, Int16s q) { return _mm512_mulhrs_epi16(p, q); }

  static OCTAVO_INLINE Int16s get_power_of_two(Int16s x) {
    return _mm512_srlv_epi16(_mm512_set1_epi16(1 << 14), _mm512_abs_epi16(_mm512_srai_epi16(x, 8)));
  }

  static OCTAVO_INLINE Int32s add_pairs(Int32s sums, Int16s pairs) {
    return _mm512_add_epi32(sums, _mm512_madd_epi16(pairs, _mm512_set1_epi16(1)));
  }

  // Looks up pairs of entries as words, since byte permutes need VBMI, which not every VNNI processor has.
  static OCTAVO_INLINE Uint8s lookup(const LookupTable& table, Uint8s quantized) {
    const auto load_quarter = [&](int i) { return _mm512_loadu_si512(table.entries + 64 * i); };
    // The low byte of each 16-bit lane of `indices` is the index; the entry is returned in the low byte.
    const auto lookup_low_bytes = [&](__m512i indices) OCTAVO_INLINE_LAMBDA {
      const auto test_bit = [&](int16_t bit) { return _mm512_test_epi16_mask(indices, _mm512_set1_epi16(bit)); };
      const __m512i pair_indices = _mm512_srli_epi16(indices, 1);
      const __m512i words = _mm512_mask_blend_epi16(
          test_bit(128), _mm512_permutex2var_epi16(load_quarter(0), pair_indices, load_quarter(1)),
          _mm512_permutex2var_epi16(load_quarter(2), pair_indices, load_quarter(3)));
      return _mm512_mask_srli_epi16(words, test_bit(1), words, 8);
    };
    constexpr __mmask64 kOddBytes = 0xAAAAAAAAAAAAAAAAULL;
    return _mm512_mask_blend_epi8(kOddBytes, lookup_low_bytes(quantized),
                                  _mm512_slli_epi16(lookup_low_bytes(_mm512_srli_epi16(quantized, 8)), 8));
  }
};

}  // namespace
}  // namespace octavo::ops
