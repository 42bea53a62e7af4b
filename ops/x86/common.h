// Code shared by the x86 back ends. Included once per instruction set, hence the unnamed namespace.
#pragma once

#include <immintrin.h>

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "ops/compiler.h"

namespace octavo::ops {
namespace {

struct Shuffles16 {
  using Bytes16 = __m128i;
  static OCTAVO_INLINE __m128i load_16(const void* src) { return _mm_loadu_si128(static_cast<const __m128i*>(src)); }
  static OCTAVO_INLINE void store_16(void* dst, __m128i value) { _mm_storeu_si128(static_cast<__m128i*>(dst), value); }
  static OCTAVO_INLINE __m128i shuffle_16(__m128i merged_bytes, __m128i src, __m128i indices) {
    return _mm_or_si128(merged_bytes, _mm_shuffle_epi8(src, indices));
  }
  template <int ElementBytes>
  static OCTAVO_INLINE void zip_16(__m128i& p, __m128i& q) {
    const __m128i low = ElementBytes == 2   ? _mm_unpacklo_epi16(p, q)
                        : ElementBytes == 4 ? _mm_unpacklo_epi32(p, q)
                                            : _mm_unpacklo_epi64(p, q);
    q = ElementBytes == 2   ? _mm_unpackhi_epi16(p, q)
        : ElementBytes == 4 ? _mm_unpackhi_epi32(p, q)
                            : _mm_unpackhi_epi64(p, q);
    p = low;
  }
};

// Only one broadcast variant is a pure load; the other also occupies a vector execution port. The pure load is the
// float variant for 256 bits on Zen 3, and the integer variant for 512 bits on Zen 4.
template <class Group>
OCTAVO_INLINE Group load_group(const std::byte* src) {
  Group group = 0;
  std::memcpy(&group, src, sizeof group);
  return group;
}

// The parts of a Dot (see simd/multiply.h) that depend only on the register width.
template <int ElementBytes>
struct Dot256 {
  using Accumulator = __m256i;
  static constexpr int kLaneCount = 8;
  static constexpr int kDotDepth = 4 / ElementBytes;
  static constexpr int kElementBytes = ElementBytes;
  static OCTAVO_INLINE Accumulator load(const std::byte* src) {
    return _mm256_loadu_si256(reinterpret_cast<const Accumulator*>(src));
  }
  static OCTAVO_INLINE void store(std::byte* dst, Accumulator accumulator) {
    _mm256_storeu_si256(reinterpret_cast<Accumulator*>(dst), accumulator);
  }
  static OCTAVO_INLINE Accumulator broadcast(const std::byte* src) {
    __m256 group = _mm256_set1_ps(load_group<float>(src));
    OCTAVO_PIN_X86(group);
    return _mm256_castps_si256(group);
  }
};

// Computes half as many outputs as an int16 Dot. Each output uses two adjacent lanes, which store() adds.
template <class Dot>
struct HalfDot256 : Dot {
  static constexpr int kLaneCount = 4;
  static constexpr int kDotDepth = 4;
  static constexpr int kTilePixels[] = {8};
  static OCTAVO_INLINE void store(std::byte* dst, __m256i accumulator) {
    const __m128 low = _mm_castsi128_ps(_mm256_castsi256_si128(accumulator));
    const __m128 high = _mm_castsi128_ps(_mm256_extracti128_si256(accumulator, 1));
    Shuffles16::store_16(dst, _mm_add_epi32(_mm_castps_si128(_mm_shuffle_ps(low, high, 0x88)),
                                            _mm_castps_si128(_mm_shuffle_ps(low, high, 0xDD))));
  }
  static OCTAVO_INLINE __m256i broadcast(const std::byte* src) {
    __m256d group = _mm256_set1_pd(load_group<double>(src));
    OCTAVO_PIN_X86(group);
    return _mm256_castpd_si256(group);
  }
};

// See DepthwiseKernels::interleave_rows.
[[maybe_unused]] inline void interleave_four_rows_256(const uint8_t* const* input_rows, int element_count,
                                                      int32_t* interleaved_rows) {
  const uint8_t* const rows[4] = {input_rows[0], input_rows[1], input_rows[2], input_rows[3]};
  for (ptrdiff_t offset = 0; offset < element_count; offset += 32) {
    const auto load_row = [&](int i) { return Dot256<1>::load(reinterpret_cast<const std::byte*>(rows[i] + offset)); };
    const __m256i r[4] = {load_row(0), load_row(1), load_row(2), load_row(3)};
    const __m256i rows_01[2] = {_mm256_unpacklo_epi8(r[0], r[1]), _mm256_unpackhi_epi8(r[0], r[1])};
    const __m256i rows_23[2] = {_mm256_unpacklo_epi8(r[2], r[3]), _mm256_unpackhi_epi8(r[2], r[3])};
    for (ptrdiff_t half = 0; half < 2; ++half) {
      // Unpack instructions operate within 128-bit lanes, so the upper lanes contain the elements 16 positions later.
      const __m256i low = _mm256_unpacklo_epi16(rows_01[half], rows_23[half]);
      const __m256i high = _mm256_unpackhi_epi16(rows_01[half], rows_23[half]);
      auto* dst = reinterpret_cast<std::byte*>(interleaved_rows + offset + 8 * half);
      Dot256<1>::store(dst, _mm256_permute2x128_si256(low, high, 0x20));
      Dot256<1>::store(dst + 64, _mm256_permute2x128_si256(low, high, 0x31));
    }
  }
}

#ifdef __AVX512F__
template <class Group>
OCTAVO_INLINE __m512i broadcast_512(const std::byte* src) {
  __m512i groups;
#ifdef __clang__
  // Clang would choose the float instruction.
  const auto& group = *reinterpret_cast<const std::byte(*)[sizeof(Group)]>(src);
  if constexpr (sizeof(Group) == 4) asm volatile("vpbroadcastd %1, %0" : "=v"(groups) : "m"(group));
  if constexpr (sizeof(Group) == 8) asm volatile("vpbroadcastq %1, %0" : "=v"(groups) : "m"(group));
#else
  if constexpr (sizeof(Group) == 4) groups = _mm512_set1_epi32(load_group<Group>(src));
  if constexpr (sizeof(Group) == 8) groups = _mm512_set1_epi64(load_group<Group>(src));
  OCTAVO_PIN_X86(groups);
#endif
  return groups;
}

template <int ElementBytes>
struct Dot512 {
  using Accumulator = __m512i;
  static constexpr int kLaneCount = 16;
  static constexpr int kDotDepth = 4 / ElementBytes;
  static constexpr int kElementBytes = ElementBytes;
  static constexpr int kTilePixels[] = {8, 8, 8, 6};
  static OCTAVO_INLINE Accumulator load(const std::byte* src) { return _mm512_loadu_si512(src); }
  static OCTAVO_INLINE void store(std::byte* dst, Accumulator accumulator) { _mm512_storeu_si512(dst, accumulator); }
  static OCTAVO_INLINE Accumulator broadcast(const std::byte* src) { return broadcast_512<int32_t>(src); }
};

template <class Dot>
struct HalfDot512 : Dot {
  static constexpr int kLaneCount = 8;
  static constexpr int kDotDepth = 4;
  static constexpr int kTilePixels[] = {8};
  static OCTAVO_INLINE void store(std::byte* dst, __m512i accumulator) {
    Dot256<2>::store(dst, _mm512_cvtepi64_epi32(_mm512_add_epi32(accumulator, _mm512_srli_epi64(accumulator, 32))));
  }
  static OCTAVO_INLINE __m512i broadcast(const std::byte* src) { return broadcast_512<int64_t>(src); }
};
#endif

}  // namespace
}  // namespace octavo::ops
