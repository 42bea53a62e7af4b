// The kernels for the baseline instruction set of the target architecture.
#include <cstring>

#include "ops/backends.h"
#include "ops/simd/kernels.h"

namespace octavo::ops {
namespace {

struct Portable : simd::Vectors<xsimd::default_arch> {
  static constexpr int kFloatTilePixels[] = {6, 4};

  struct Bytes16 {
    uint8_t bytes[16];
  };

  template <class T, class Function>
  static OCTAVO_INLINE Batch<T> generate_batch(Function function) {
    T lane_values[Batch<T>::size];
    for (size_t i = 0; i < Batch<T>::size; ++i) lane_values[i] = static_cast<T>(function(i));
    return load(lane_values);
  }

  static OCTAVO_INLINE Floats max(Floats p, Floats q) { return xsimd::select(q < p, p, q); }
  static OCTAVO_INLINE Floats min(Floats p, Floats q) { return xsimd::select(p < q, p, q); }

  static OCTAVO_INLINE Floats round(Floats x) { return simd::Math<Portable>::rint(x); }

  static OCTAVO_INLINE Int32s load_as_int32(const uint8_t* quantized) {
    return generate_batch<int32_t>([&](size_t i) { return quantized[i]; });
  }

  static OCTAVO_INLINE Int16s load_as_int16(const uint8_t* quantized) {
    return generate_batch<int16_t>([&](size_t i) { return quantized[i]; });
  }

  // Multiplies int16 elements and adds adjacent products into int32 lanes, like pmaddwd.
  static OCTAVO_INLINE Int32s multiply_add_pairs(Int16s p, Int16s q) {
#if XSIMD_WITH_SSE2 && !XSIMD_WITH_AVX
    return _mm_madd_epi16(p, q);
#else
    const Int32s lhs = as_int32s(p);
    const Int32s rhs = as_int32s(q);
    return ((lhs << 16) >> 16) * ((rhs << 16) >> 16) + (lhs >> 16) * (rhs >> 16);
#endif
  }

  static OCTAVO_INLINE Int32s load_pairs(const uint8_t* first_row, const uint8_t* second_row) {
    return load_as_int32(first_row) | (load_as_int32(second_row) << 16);
  }

  static OCTAVO_INLINE Uint8s quantize_to_uint8(Floats a, Floats b, Floats c, Floats d, int zero_point) {
    using M = simd::Math<Portable>;
    const Floats values[4] = {a, b, c, d};
    const Floats low(static_cast<float>(-zero_point));
    const Floats high(static_cast<float>(255 - zero_point));
    int32_t quantized[4 * kLaneCount];
    OCTAVO_UNROLL_ALL
    for (int i = 0; i < 4; ++i) {
      store(quantized + i * kLaneCount,
            as_int32s(M::clamp(values[i], low, high) + Floats(M::kMagicBias)) + Int32s(zero_point));
    }
    return generate_batch<uint8_t>([&](size_t i) { return quantized[i]; });
  }

  static OCTAVO_INLINE Uint8s lookup(const LookupTable& table, Uint8s quantized) {
    uint8_t indices[Uint8s::size];
    store(indices, quantized);
    return generate_batch<uint8_t>([&](size_t i) { return table.entries[indices[i]]; });
  }

  static OCTAVO_INLINE Int16s round_pairs(Floats even, Floats odd) {
    // The low 16 bits of the biased value are the rounded integer.
    const auto round = [](Floats x) {
      return as_int32s(max(x, Floats(-32768.0F)) + Floats(simd::Math<Portable>::kMagicBias));
    };
    return __builtin_bit_cast(Int16s, (round(even) & Int32s(0xFFFF)) | (round(odd) << 16));
  }

  static OCTAVO_INLINE Int16s multiply_q15(Int16s p, Int16s q) {
    int16_t factors[2][Int16s::size];
    store(factors[0], p);
    store(factors[1], q);
    return generate_batch<int16_t>([&](size_t i) { return (factors[0][i] * factors[1][i] + (1 << 14)) >> 15; });
  }

  // Shifts by each bit of the exponent in turn.
  static OCTAVO_INLINE Int16s get_power_of_two(Int16s x) {
    const Int16s shift = xsimd::min(Int16s(int16_t{0}) - (x >> 8), Int16s(int16_t{15}));
    Int16s power(int16_t{1 << 14});
    for (const int16_t bit : {1, 2, 4, 8})
      power = xsimd::select((shift & Int16s(bit)) == Int16s(bit), power >> bit, power);
    return power;
  }

  static OCTAVO_INLINE Int32s add_pairs(Int32s sums, Int16s pairs) {
    return sums + multiply_add_pairs(pairs, Int16s(int16_t{1}));
  }

  template <int ElementBytes>
  static OCTAVO_INLINE void zip_16(Bytes16& p, Bytes16& q) {
    uint8_t bytes[32];
    for (int offset = 0; offset < 16; offset += ElementBytes) {
      std::memcpy(bytes + 2 * offset, p.bytes + offset, ElementBytes);
      std::memcpy(bytes + 2 * offset + ElementBytes, q.bytes + offset, ElementBytes);
    }
    p = load_16(bytes);
    q = load_16(bytes + 16);
  }

  static OCTAVO_INLINE Bytes16 load_16(const void* src) {
    Bytes16 value;
    std::memcpy(&value, src, sizeof value);
    return value;
  }

  static OCTAVO_INLINE void store_16(void* dst, Bytes16 value) { std::memcpy(dst, &value, sizeof value); }

  static Bytes16 shuffle_16(Bytes16 merged_bytes, Bytes16 src, Bytes16 indices) {
    for (int i = 0; i < 16; ++i) merged_bytes.bytes[i] |= indices.bytes[i] < 16 ? src.bytes[indices.bytes[i]] : 0;
    return merged_bytes;
  }
};

struct Int16Dot {
  using Accumulator = Portable::Int32s;
  static constexpr int kLaneCount = Portable::kLaneCount;
  static constexpr int kDotDepth = 2;
  static constexpr int kElementBytes = 2;
  static constexpr float kIterationCost = 2.5F;
  static constexpr int kTilePixels[] = {6, 4, 3};

  static OCTAVO_INLINE Accumulator load(const std::byte* src) {
    return Portable::load(reinterpret_cast<const int32_t*>(src));
  }
  static OCTAVO_INLINE void store(std::byte* dst, Accumulator accumulator) {
    Portable::store(reinterpret_cast<int32_t*>(dst), accumulator);
  }

  static OCTAVO_INLINE Accumulator broadcast(const std::byte* src) {
    int32_t pair = 0;
    std::memcpy(&pair, src, sizeof pair);
    return Accumulator(pair);
  }

  static OCTAVO_INLINE void accumulate(Accumulator& accumulator, Accumulator activations, Accumulator weights) {
    using Int16s = Portable::Int16s;
    accumulator +=
        Portable::multiply_add_pairs(__builtin_bit_cast(Int16s, activations), __builtin_bit_cast(Int16s, weights));
  }
};

}  // namespace

constinit const Kernels kPortableKernels = simd::make_kernel_table<Portable, Int16Dot>();

}  // namespace octavo::ops
