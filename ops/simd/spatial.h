// Resize, pooling and byte shuffle kernels. Pixels are written in ascending order, so each overwrites the overrun of
// the previous one.
#pragma once

#include <cassert>
#include <cstring>

#include "ops/simd/math.h"

namespace octavo::ops::simd {

template <class V>
class Spatial {
 public:
  static constexpr SpatialKernels make_kernels() {
    return {fold_quantized,
            fold_floats,
            compute_quantized_max,
            blend_columns,
            reduce_windows<uint8_t, FoldOp::kMax>,
            reduce_windows<float, FoldOp::kMax>,
            reduce_windows<float, FoldOp::kAdd>,
            shuffle_bytes,
            broadcast_floats,
            exponentiate};
  }

 private:
  using Floats = typename V::Floats;
  using Uint8s = typename V::Uint8s;

  template <class Read>
  static OCTAVO_INLINE void fold_row(Read read, int element_count, FoldOp fold, float weight, float* out) {
    const auto fold_with = [&](auto combine) OCTAVO_INLINE_LAMBDA {
      for (ptrdiff_t i = 0; i < element_count; i += V::kLaneCount)
        V::store(out + i, combine(out + i, read(i) * Floats(weight)));
    };
    if (fold == FoldOp::kAssign) {
      fold_with([](const float*, Floats value) { return value; });
    } else if (fold == FoldOp::kAdd) {
      fold_with([](const float* accumulator, Floats value) { return V::load(accumulator) + value; });
    } else {
      fold_with([](const float* accumulator, Floats value) { return V::max(V::load(accumulator), value); });
    }
  }

  static void fold_quantized(const uint8_t* row, int zero_point, int element_count, FoldOp fold, float weight,
                             float* out) {
    const typename V::Int32s zero(zero_point);
    fold_row([&](ptrdiff_t i) { return xsimd::to_float(V::load_as_int32(row + i) - zero); }, element_count, fold,
             weight, out);
  }

  static void fold_floats(const float* row, int element_count, FoldOp fold, float weight, float* out) {
    fold_row([&](ptrdiff_t i) { return V::load(row + i); }, element_count, fold, weight, out);
  }

  static OCTAVO_INLINE Floats compute_max(Floats p, Floats q) { return V::max(p, q); }
  static OCTAVO_INLINE Uint8s compute_max(Uint8s p, Uint8s q) { return xsimd::max(p, q); }

  static void compute_quantized_max(const uint8_t* first_row, const uint8_t* second_row, int element_count,
                                    uint8_t* out) {
    for (ptrdiff_t i = 0; i < element_count; i += Uint8s::size)
      V::store(out + i, compute_max(V::load(first_row + i), V::load(second_row + i)));
  }

  template <int TapCount>
  static void blend_fixed(const float* row, const ColumnTaps* taps, int pixel_count, int channel_count, float* out) {
    for (const ColumnTaps* end = taps + pixel_count; taps != end; ++taps, out += channel_count) {
      const ColumnTaps column = *taps;
      for (ptrdiff_t c = 0; c < channel_count; c += V::kLaneCount) {
        Floats sum = V::load(row + column.offset[0] + c) * Floats(column.weight[0]);
        OCTAVO_UNROLL_ALL
        for (int t = 1; t < TapCount; ++t) sum += V::load(row + column.offset[t] + c) * Floats(column.weight[t]);
        V::store(out + c, sum);
      }
    }
  }

  static void blend_columns(const float* row, const ColumnTaps* taps, int tap_count, int pixel_count, int channel_count,
                            float* out) {
    assert(tap_count == 2 || tap_count == 4);
    (tap_count == 2 ? blend_fixed<2> : blend_fixed<4>)(row, taps, pixel_count, channel_count, out);
  }

  template <class T, FoldOp Op>
  static void reduce_windows(const void* row, const ColumnWindow* windows, int divisor_row_count, int pixel_count,
                             int channel_count, void* out) {
    T* dst = static_cast<T*>(out);
    for (const ColumnWindow* end = windows + pixel_count; windows != end; ++windows, dst += channel_count) {
      const ColumnWindow window = *windows;
      for (ptrdiff_t c = 0; c < channel_count; c += V::template Batch<T>::size) {
        const T* src = static_cast<const T*>(row) + window.offset + c;
        auto value = V::load(src);
        for (int i = 1; i < window.column_count; ++i) {
          src += channel_count;
          value = Op == FoldOp::kMax ? compute_max(value, V::load(src)) : value + V::load(src);
        }
        if constexpr (Op == FoldOp::kAdd) {
          value = V::divide(value, Floats(static_cast<float>(window.divisor_column_count * divisor_row_count)));
        }
        V::store(dst + c, value);
      }
    }
  }

  template <int ByteCount>
  static void copy_fixed(ByteSource src, int pixel_count, std::byte* out, ptrdiff_t out_pixel_bytes) {
    OCTAVO_UNROLL(4)
    for (int i = 0; i < pixel_count; ++i)
      std::memcpy(out + i * out_pixel_bytes, src.data + i * src.pixel_bytes, ByteCount);
  }

  // A fixed count keeps the indices and pointers in registers.
  template <int ShuffleCount>
  static void shuffle_fixed(const ByteSource* sources, const ByteShuffle* shuffles, int pixel_count, std::byte* out,
                            ptrdiff_t out_pixel_bytes) {
    typename V::Bytes16 indices[ShuffleCount];
    ByteSource src[ShuffleCount];
    OCTAVO_UNROLL_ALL
    for (int i = 0; i < ShuffleCount; ++i) {
      indices[i] = V::load_16(shuffles[i].indices);
      src[i] = sources[shuffles[i].source_index];
      src[i].data += shuffles[i].offset;
    }
    for (int pixel = 0; pixel < pixel_count; ++pixel, out += out_pixel_bytes) {
      typename V::Bytes16 merged_bytes{};
      OCTAVO_UNROLL_ALL
      for (int i = 0; i < ShuffleCount; ++i) {
        merged_bytes = V::shuffle_16(merged_bytes, V::load_16(src[i].data), indices[i]);
        src[i].data += src[i].pixel_bytes;
      }
      V::store_16(out, merged_bytes);
    }
  }

  static void shuffle_bytes(const ByteSource* sources, const ByteShuffle* shuffles, int shuffle_count,
                            bool needs_shuffle, int pixel_count, std::byte* out, ptrdiff_t out_pixel_bytes) {
    if (!needs_shuffle) {
      assert(shuffle_count == 1 || shuffle_count == 2 || shuffle_count == 4);
      const ByteSource src{sources[shuffles->source_index].data + shuffles->offset,
                           sources[shuffles->source_index].pixel_bytes};
      const auto copy = shuffle_count == 1 ? copy_fixed<16> : (shuffle_count == 2 ? copy_fixed<32> : copy_fixed<64>);
      return copy(src, pixel_count, out, out_pixel_bytes);
    }
    if (shuffle_count == 1) return shuffle_fixed<1>(sources, shuffles, pixel_count, out, out_pixel_bytes);
    if (shuffle_count == 2) return shuffle_fixed<2>(sources, shuffles, pixel_count, out, out_pixel_bytes);
    if (shuffle_count == 3) return shuffle_fixed<3>(sources, shuffles, pixel_count, out, out_pixel_bytes);
    for (int pixel = 0; pixel < pixel_count; ++pixel, out += out_pixel_bytes) {
      typename V::Bytes16 merged_bytes{};
      for (const ByteShuffle* shuffle = shuffles; shuffle != shuffles + shuffle_count; ++shuffle) {
        const ByteSource& src = sources[shuffle->source_index];
        const auto bytes = V::load_16(src.data + pixel * src.pixel_bytes + shuffle->offset);
        merged_bytes = V::shuffle_16(merged_bytes, bytes, V::load_16(shuffle->indices));
      }
      V::store_16(out, merged_bytes);
    }
  }

  static void broadcast_floats(const float* values, int pixel_count, int channel_count, float* out) {
    for (int pixel = 0; pixel < pixel_count; ++pixel, out += channel_count) {
      const typename V::Floats value(values[pixel]);
      for (ptrdiff_t i = 0; i < channel_count; i += V::kLaneCount) V::store(out + i, value);
    }
  }

  static void exponentiate(float* values, int element_count) {
    for (ptrdiff_t i = 0; i < element_count; i += V::kLaneCount)
      V::store(values + i, Math<V>::exp(V::load(values + i)));
  }
};

}  // namespace octavo::ops::simd
