// The kernels in this directory are templates over a traits type V, one per instruction set. V derives from
// Vectors<Arch> and adds the operations that xsimd lacks or defines differently between processors:
//
//   Floats max(p, q), min(p, q)                 p > q ? p : q and p < q ? p : q, so a NaN in p gives q
//   Floats round(x)                             half to even, for |x| < 2^22; may return -0
//   Int32s load_as_int32(quantized)             loads and widens uint8 values; likewise load_as_int16
//   Int32s load_pairs(first_row, second_row)    first_row[i] | second_row[i] << 16, for uint8 rows
//   Uint8s quantize_to_uint8(four Floats, zero_point)   rounds half to even and saturates; NaN gives 0
//   Uint8s lookup(table, Uint8s)
//   Bytes16, load_16, store_16                  16 bytes, regardless of the vector width
//   Bytes16 shuffle_16(merged_bytes, src, indices)   merged_bytes | src[indices], where index 128 gives zero
//   void zip_16<ElementBytes>(p&, q&)           alternates the elements of two Bytes16; p gets the first half
//   Int16s round_pairs(even, odd)               alternates two non-positive Floats, rounded half to even and saturated
//   Int16s multiply_q15(p, q)                   (p * q + 2^14) >> 15, for non-negative p and q
//   Int16s get_power_of_two(x)                  2^14 >> -(x >> 8), for non-positive x
//   Int32s add_pairs(sums, Int16s)              adds two adjacent elements to each lane
//   Floats reduce_lanes<Op>(vectors)            optional; lane i is the tree reduction of vector i, see reductions.h
//   kFloatTilePixels                            kTilePixels of the float product, see multiply.h
//
// V must have internal linkage, and kernels must not call inline functions that are independent of V: the linker
// keeps one copy of such a function, which may contain instructions that the processor lacks.
#pragma once

#include <cstdint>
#include <xsimd/xsimd.hpp>

#include "ops/compiler.h"
#include "ops/instruction.h"
#include "ops/kernels.h"

namespace octavo::ops::simd {

template <class Arch>
struct Vectors {
  template <class T>
  using Batch = xsimd::batch<T, Arch>;
  using Floats = Batch<float>;
  using Int32s = Batch<int32_t>;
  using Uint32s = Batch<uint32_t>;  // unsigned, because Winograd accumulators wrap by design
  using Int16s = Batch<int16_t>;
  using Uint8s = Batch<uint8_t>;
  static constexpr int kLaneCount = static_cast<int>(Floats::size);

  template <class T>
  static OCTAVO_INLINE Batch<T> load(const T* src) {
    return Batch<T>::load_unaligned(src);
  }

  template <class T>
  static OCTAVO_INLINE void store(T* dst, Batch<T> value) {
    value.store_unaligned(dst);
  }

  // On NEON, xsimd only approximates these two.
#if XSIMD_WITH_NEON64
  static OCTAVO_INLINE Floats divide(Floats p, Floats q) { return vdivq_f32(p, q); }
  static OCTAVO_INLINE Floats sqrt(Floats p) { return vsqrtq_f32(p); }
#else
  static OCTAVO_INLINE Floats divide(Floats p, Floats q) { return p / q; }
  static OCTAVO_INLINE Floats sqrt(Floats p) { return xsimd::sqrt(p); }
#endif

  // A back end may override this to use different execution ports.
  static OCTAVO_INLINE Floats add(Floats p, Floats q) { return p + q; }

  static OCTAVO_INLINE void keep_in_register(Uint32s&) {}

  // Stores two vectors of int16 pairs as weights of the int16 MultiplyKernel, whose dot_depth is normally 2.
  static OCTAVO_INLINE void store_weight_pairs(int16_t* dst, Int16s first, Int16s second) {
    store(dst, first);
    store(dst + 2 * kLaneCount, second);
  }

  // Must precede quantize_to_uint8() for a value that may be 2^31 or more.
  static OCTAVO_INLINE Floats clamp_for_quantization(Floats value) { return value; }

  // Selects `replacement` in lanes where `value` is negative. For NaN and -0 the selection is unspecified.
  static OCTAVO_INLINE Floats select_if_negative(Floats value, Floats replacement) {
    return xsimd::select(value < Floats(0.0F), replacement, value);
  }

  // xsimd::bitwise_cast changed its template argument between releases.
  template <class Source>
  static OCTAVO_INLINE Int32s as_int32s(Source value) {
    return __builtin_bit_cast(Int32s, value);
  }

  static OCTAVO_INLINE Floats as_floats(Int32s value) { return __builtin_bit_cast(Floats, value); }
};

}  // namespace octavo::ops::simd
