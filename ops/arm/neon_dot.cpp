#include <cstring>

#include "ops/arm/common.h"
#include "ops/backends.h"
#include "ops/simd/multiply.h"

namespace octavo::ops {
namespace {

// sdot requires two signed operands. Subtracting 128 from a uint8 value inverts its top bit.
void stage_int8(const uint8_t* quantized, int element_count, int /*offset*/, void* staging_buffer) {
  for (ptrdiff_t i = 0; i < element_count; i += 16) {
    vst1q_u8(static_cast<uint8_t*>(staging_buffer) + i, veorq_u8(vld1q_u8(quantized + i), vdupq_n_u8(128)));
  }
}

struct Int8Product {
  using Groups = int8x16_t;
  static constexpr int kDotDepth = 4;
  static constexpr int kElementBytes = 1;
  static constexpr float kIterationCost = 1;

  static OCTAVO_INLINE Groups load_four(const std::byte* src) { return vld1q_s8(reinterpret_cast<const int8_t*>(src)); }

  static OCTAVO_INLINE Groups load_one(const std::byte* src) {
    int32_t group = 0;
    std::memcpy(&group, src, sizeof group);
    return vreinterpretq_s8_s32(vdupq_n_s32(group));
  }

  template <int Lane>
  static OCTAVO_INLINE int32x4_t multiply(int32x4_t accumulator, Groups weights, Groups activations) {
    return vdotq_laneq_s32(accumulator, weights, activations, Lane);
  }
};

}  // namespace

constinit const DotProductKernels kNeonDotKernels = {simd::Multiplier<DotByLane<Int8Product>>::make_kernel(stage_int8),
                                                     {}};

}  // namespace octavo::ops
