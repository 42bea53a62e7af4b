#include <cstring>

#include "ops/arm/common.h"
#include "ops/backends.h"
#include "ops/simd/kernels.h"

namespace octavo::ops {
namespace {

struct Neon : simd::Vectors<xsimd::neon64> {
  using Bytes16 = uint8x16_t;
  static constexpr int kFloatTilePixels[] = {8, 8, 6, 4};

  // fmax and fmaxnm handle NaN and signed zeros differently from the definition in simd/vectors.h.
  static OCTAVO_INLINE Floats max(Floats p, Floats q) { return vbslq_f32(vcgtq_f32(p, q), p, q); }
  static OCTAVO_INLINE Floats min(Floats p, Floats q) { return vbslq_f32(vcltq_f32(p, q), p, q); }

  static OCTAVO_INLINE Floats round(Floats x) { return vrndnq_f32(x); }

  static OCTAVO_INLINE Bytes16 load_16(const void* src) { return vld1q_u8(static_cast<const uint8_t*>(src)); }
  static OCTAVO_INLINE void store_16(void* dst, Bytes16 value) { vst1q_u8(static_cast<uint8_t*>(dst), value); }

  static OCTAVO_INLINE Bytes16 shuffle_16(Bytes16 merged_bytes, Bytes16 src, Bytes16 indices) {
    return vorrq_u8(merged_bytes, vqtbl1q_u8(src, indices));
  }

  static OCTAVO_INLINE Int32s load_as_int32(const uint8_t* quantized) {
    uint32_t packed_values = 0;
    std::memcpy(&packed_values, quantized, sizeof packed_values);
    return vreinterpretq_s32_u32(vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(packed_values)))));
  }

  static OCTAVO_INLINE Int16s load_as_int16(const uint8_t* quantized) {
    return vreinterpretq_s16_u16(vmovl_u8(vld1_u8(quantized)));
  }

  static OCTAVO_INLINE Int32s load_pairs(const uint8_t* first_row, const uint8_t* second_row) {
    return vsliq_n_s32(load_as_int32(first_row), load_as_int32(second_row), 16);
  }

  // The float-to-int conversion saturates but maps NaN to zero, so max() first maps NaN to -512.
  static OCTAVO_INLINE Uint8s quantize_to_uint8(Floats a, Floats b, Floats c, Floats d, int zero_point) {
    const auto round = [](Floats x) { return vcvtnq_s32_f32(max(x, Floats(-512.0F))); };
    const int16x8_t zero = vdupq_n_s16(static_cast<int16_t>(zero_point));
    const int16x8_t low = vqaddq_s16(vqmovn_high_s32(vqmovn_s32(round(a)), round(b)), zero);
    const int16x8_t high = vqaddq_s16(vqmovn_high_s32(vqmovn_s32(round(c)), round(d)), zero);
    return vqmovun_high_s16(vqmovun_s16(low), high);
  }

  template <int ElementBytes>
  static OCTAVO_INLINE void zip_16(Bytes16& p, Bytes16& q) {
    const Bytes16 first = p;
    if constexpr (ElementBytes == 2) {
      p = vreinterpretq_u8_u16(vzip1q_u16(vreinterpretq_u16_u8(first), vreinterpretq_u16_u8(q)));
      q = vreinterpretq_u8_u16(vzip2q_u16(vreinterpretq_u16_u8(first), vreinterpretq_u16_u8(q)));
    } else if constexpr (ElementBytes == 4) {
      p = vreinterpretq_u8_u32(vzip1q_u32(vreinterpretq_u32_u8(first), vreinterpretq_u32_u8(q)));
      q = vreinterpretq_u8_u32(vzip2q_u32(vreinterpretq_u32_u8(first), vreinterpretq_u32_u8(q)));
    } else {
      p = vreinterpretq_u8_u64(vzip1q_u64(vreinterpretq_u64_u8(first), vreinterpretq_u64_u8(q)));
      q = vreinterpretq_u8_u64(vzip2q_u64(vreinterpretq_u64_u8(first), vreinterpretq_u64_u8(q)));
    }
  }

  // The saturating shift leaves each result in the upper half of its lane.
  static OCTAVO_INLINE Int16s round_pairs(Floats even, Floats odd) {
    const auto round = [](Floats x) { return vreinterpretq_s16_s32(vqshlq_n_s32(vcvtnq_s32_f32(x), 16)); };
    return vtrn2q_s16(round(even), round(odd));
  }

  static OCTAVO_INLINE Int16s multiply_q15(Int16s p, Int16s q) { return vqrdmulhq_s16(p, q); }
  static OCTAVO_INLINE Int16s get_power_of_two(Int16s x) { return vshlq_s16(vdupq_n_s16(1 << 14), vshrq_n_s16(x, 8)); }
  static OCTAVO_INLINE Int32s add_pairs(Int32s sums, Int16s pairs) { return vpadalq_s16(sums, pairs); }

  // Int16Product has a dot depth of 1, so each pair is split over two iterations.
  static OCTAVO_INLINE void store_weight_pairs(int16_t* dst, Int16s first, Int16s second) {
    vst1q_s16(dst, vuzp1q_s16(first, second));
    vst1q_s16(dst + 2 * kLaneCount, vuzp2q_s16(first, second));
  }

  // Each table instruction covers 64 entries and preserves the lanes whose index is out of range.
  static OCTAVO_INLINE Uint8s lookup(const LookupTable& table, Uint8s quantized) {
    uint8x16_t entries = vqtbl4q_u8(vld1q_u8_x4(table.entries), quantized);
    OCTAVO_UNROLL_ALL
    for (int base_index = 64; base_index < 256; base_index += 64) {
      const uint8x16_t indices = vsubq_u8(quantized, vdupq_n_u8(static_cast<uint8_t>(base_index)));
      entries = vqtbx4q_u8(entries, vld1q_u8_x4(table.entries + base_index), indices);
    }
    return entries;
  }
};

struct Int16Product {
  using Groups = int16x4_t;
  static constexpr int kDotDepth = 1;
  static constexpr int kElementBytes = 2;
  // Arm's own cores multiply integers on half of their vector pipes.
  static constexpr float kIterationCost = 1.5F;

  static OCTAVO_INLINE Groups load_four(const std::byte* src) {
    return vld1_s16(reinterpret_cast<const int16_t*>(src));
  }
  static OCTAVO_INLINE Groups load_one(const std::byte* src) {
    return vld1_dup_s16(reinterpret_cast<const int16_t*>(src));
  }

  template <int Lane>
  static OCTAVO_INLINE int32x4_t multiply(int32x4_t accumulator, Groups weights, Groups activations) {
    return vmlal_lane_s16(accumulator, weights, activations, Lane);
  }
};

// For depthwise layers. vld2 deinterleaves the int16 pairs.
struct PairDot : Int32Accumulators {
  static OCTAVO_INLINE int16x4x2_t load_pairs(const std::byte* src) {
    return vld2_s16(reinterpret_cast<const int16_t*>(src));
  }

  static OCTAVO_INLINE void accumulate(Accumulator& accumulator, int16x4x2_t activations, int16x4x2_t weights) {
    accumulator =
        vmlal_s16(vmlal_s16(accumulator, activations.val[0], weights.val[0]), activations.val[1], weights.val[1]);
  }
};

}  // namespace

constinit const Kernels kNeonKernels = simd::make_kernel_table<Neon, DotByLane<Int16Product>, PairDot>();

}  // namespace octavo::ops
