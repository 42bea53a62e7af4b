// usmmla multiplies eight activations of two pixels by eight weights of two channels. During accumulation, the two
// registers of a pixel pair therefore contain 2x2 blocks: channels 0 and 1 of both pixels, then channels 2 and 3.
#include "ops/arm/common.h"
#include "ops/backends.h"
#include "ops/simd/multiply.h"

namespace octavo::ops {
namespace {

struct MatrixDot : Int32Accumulators {
  static constexpr int kDotDepth = 8;
  static constexpr int kElementBytes = 1;
  static constexpr float kIterationCost = 1.15F;
  // Interleaving two pixels occupies a vector execution port, which wide blocks amortize. Clang spills a 6x4 tile.
  static constexpr int kTilePixels[] = {12, 8, 6, 4, 4, 4};

  template <int PixelCount, int Width>
  static OCTAVO_INLINE void rearrange(Accumulator (&tile)[PixelCount][Width]) {
    static_assert(PixelCount == 1 || PixelCount % 2 == 0);
    OCTAVO_UNROLL_ALL
    for (int p = 0; p + 1 < PixelCount; p += 2) {
      OCTAVO_UNROLL_ALL
      for (int v = 0; v < Width; ++v) {
        const int64x2_t even_pixel = vreinterpretq_s64_s32(tile[p][v]);
        const int64x2_t odd_pixel = vreinterpretq_s64_s32(tile[p + 1][v]);
        tile[p][v] = vreinterpretq_s32_s64(vzip1q_s64(even_pixel, odd_pixel));
        tile[p + 1][v] = vreinterpretq_s32_s64(vzip2q_s64(even_pixel, odd_pixel));
      }
    }
  }

  template <int PixelCount, int Width>
  static OCTAVO_INLINE void run(Accumulator (&tile)[PixelCount][Width], const std::byte* src, ptrdiff_t pixel_bytes,
                                const std::byte*& weight, int iteration_count) {
    if constexpr (PixelCount == 1) {
      for (; iteration_count > 0; --iteration_count, src += kDotDepth, weight += Width * 32)
        accumulate_single_pixel(tile[0], src, weight);
    } else {
      uint8x16_t first_groups[PixelCount / 2];
      uint8x16_t second_groups[PixelCount / 2];
      OCTAVO_UNROLL(1)
      for (; iteration_count >= 2; iteration_count -= 2, src += 2 * kDotDepth) {
        OCTAVO_UNROLL_ALL
        for (int p = 0; p < PixelCount; p += 2) {
          const uint64x2_t even_pixel = load_two_groups(src + p * pixel_bytes);
          const uint64x2_t odd_pixel = load_two_groups(src + (p + 1) * pixel_bytes);
          first_groups[p / 2] = vreinterpretq_u8_u64(vzip1q_u64(even_pixel, odd_pixel));
          second_groups[p / 2] = vreinterpretq_u8_u64(vzip2q_u64(even_pixel, odd_pixel));
        }
        accumulate_pixel_pairs(tile, first_groups, weight);
        accumulate_pixel_pairs(tile, second_groups, weight);
      }
      if (iteration_count == 0) return;
      OCTAVO_UNROLL_ALL
      for (int p = 0; p < PixelCount; p += 2) {
        first_groups[p / 2] = vcombine_u8(load_group(src + p * pixel_bytes), load_group(src + (p + 1) * pixel_bytes));
      }
      accumulate_pixel_pairs(tile, first_groups, weight);
    }
  }

 private:
  static OCTAVO_INLINE uint8x8_t load_group(const std::byte* src) {
    return vld1_u8(reinterpret_cast<const uint8_t*>(src));
  }

  static OCTAVO_INLINE uint64x2_t load_two_groups(const std::byte* src) {
    return vreinterpretq_u64_u8(vld1q_u8(reinterpret_cast<const uint8_t*>(src)));
  }

  static OCTAVO_INLINE int8x16_t load_channel_pair(const std::byte* weight, int pair_index) {
    return vld1q_s8(reinterpret_cast<const int8_t*>(weight) + 16 * pair_index);
  }

  template <int PixelCount, int Width>
  static OCTAVO_INLINE void accumulate_pixel_pairs(Accumulator (&tile)[PixelCount][Width],
                                                   const uint8x16_t* pixel_pairs, const std::byte*& weight) {
    OCTAVO_UNROLL_ALL
    for (int i = 0; i < 2 * Width; ++i) {
      const int8x16_t weights = load_channel_pair(weight, i);
      OCTAVO_UNROLL_ALL
      for (int p = 0; p < PixelCount; p += 2) {
        Accumulator& accumulator = tile[p + i % 2][i / 2];
        accumulator = vusmmlaq_s32(accumulator, pixel_pairs[p / 2], weights);
        OCTAVO_PIN_ARM(accumulator);
      }
    }
    weight += Width * 32;
  }

  // Handles the last pixel of an odd-length row with usdot, which yields two partial sums per channel.
  template <int Width>
  static OCTAVO_INLINE void accumulate_single_pixel(Accumulator (&accumulators)[Width], const std::byte* src,
                                                    const std::byte* weight) {
    const uint8x16_t duplicated_group = vcombine_u8(load_group(src), load_group(src));
    OCTAVO_UNROLL_ALL
    for (int v = 0; v < Width; ++v) {
      const Accumulator low = vusdotq_s32(vdupq_n_s32(0), duplicated_group, load_channel_pair(weight, 2 * v));
      const Accumulator high = vusdotq_s32(vdupq_n_s32(0), duplicated_group, load_channel_pair(weight, 2 * v + 1));
      accumulators[v] = vaddq_s32(accumulators[v], vpaddq_s32(low, high));
    }
  }
};

}  // namespace

constinit const DotProductKernels kNeonI8mmKernels = {simd::Multiplier<MatrixDot>::make_kernel(nullptr), {}};

}  // namespace octavo::ops
