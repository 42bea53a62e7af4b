// The softmax and transpose kernels of attention. Each lane belongs to one query, so no reduction crosses lanes.
#pragma once

#include <cstring>
#include <limits>

#include "ops/attention/kernels.h"
#include "ops/simd/math.h"

namespace octavo::ops::simd {

template <class V>
class Attention {
 public:
  static constexpr AttentionKernels make_kernels() {
    return {{compute_integer_weights, normalize<int32_t>},
            {compute_float_weights, normalize<float>},
            {transpose<2>, transpose<4>, transpose<8>},
            interleave_row_pairs,
            sum_squares<int16_t, int32_t>,
            sum_squares<float, float>,
            compute_channel_softmax};
  }

 private:
  using Floats = typename V::Floats;
  using Int32s = typename V::Int32s;
  using Int16s = typename V::Int16s;
  static constexpr ptrdiff_t kLanes = V::kLaneCount;
  static constexpr ptrdiff_t kQueryCount = kQueryBlockVectors * kLanes;
  static constexpr float kMinusInfinity = -std::numeric_limits<float>::infinity();
  // Keeps the products of float weights and values away from denormals, which are slow on some processors.
  static constexpr float kMinExponent = -64;

  static OCTAVO_INLINE Floats load_as_floats(const float* src) { return V::load(src); }
  static OCTAVO_INLINE Floats load_as_floats(const int32_t* src) { return xsimd::to_float(V::load(src)); }

  // Replaces the dot products by scores, and appends a key whose scores are minus infinity.
  template <class DotProduct>
  static OCTAVO_INLINE void compute_scores(const SoftmaxBlock& block, Floats (&max_scores)[kQueryBlockVectors]) {
    const Floats scale(block.scale);
    const float* const bias = block.bias;
    const int32_t* const offsets_end = block.bias_offsets + block.key_count;
    auto* scores = static_cast<float*>(block.data);
    for (Floats& max_score : max_scores) max_score = Floats(kMinusInfinity);
    OCTAVO_UNROLL(2)
    for (const int32_t* offset = block.bias_offsets; offset != offsets_end; ++offset, scores += kQueryCount) {
      const float* const key_bias = bias + *offset;
      OCTAVO_UNROLL_ALL
      for (int v = 0; v < kQueryBlockVectors; ++v) {
        const Floats score = load_as_floats(reinterpret_cast<const DotProduct*>(scores) + v * kLanes) * scale +
                             V::load(key_bias + v * kLanes);
        max_scores[v] = V::max(score, max_scores[v]);
        V::store(scores + v * kLanes, score);
      }
    }
    for (int v = 0; v < kQueryBlockVectors; ++v) V::store(scores + v * kLanes, Floats(kMinusInfinity));
  }

  // The exponential runs in 16-bit lanes, on two keys at once. The high byte of `score - max_score` is the exponent,
  // and a quadratic in the low byte gives the mantissa to 0.2%. The weights have 13 bits, or fewer above 1024 keys so
  // that their products with the values sum to less than 2^31.
  static void compute_integer_weights(const SoftmaxBlock& block) {
    static_assert(kQueryBlockVectors == 2 && kScoreFractionBits == 8);
    Floats max_scores[kQueryBlockVectors];
    compute_scores<int32_t>(block, max_scores);
    const int shift = (block.key_count > 1024 ? 1 : 0) + (block.key_count > 2048 ? 1 : 0);
    const Int16s constant_term(static_cast<int16_t>(16412 >> shift));
    const Int16s linear_term(static_cast<int16_t>(10774 >> shift));
    const Int16s quadratic_term(static_cast<int16_t>(5525 >> shift));
    Int32s sums[kQueryBlockVectors] = {Int32s(0), Int32s(0)};
    const auto* scores = static_cast<const float*>(block.data);
    const float* const scores_end = scores + block.key_count * kQueryCount;
    auto* weights = static_cast<int16_t*>(block.data);
    for (; scores < scores_end; scores += 2 * kQueryCount, weights += 2 * kQueryCount) {
      Int16s pairs[kQueryBlockVectors];
      OCTAVO_UNROLL_ALL
      for (int v = 0; v < kQueryBlockVectors; ++v) {
        const Int16s logarithm = V::round_pairs(V::load(scores + v * kLanes) - max_scores[v],
                                                V::load(scores + kQueryCount + v * kLanes) - max_scores[v]);
        const Int16s fraction = (logarithm & Int16s(int16_t{255})) << 7;
        const Int16s mantissa =
            V::multiply_q15(V::multiply_q15(quadratic_term, fraction) + linear_term, fraction) + constant_term;
        pairs[v] = V::multiply_q15(mantissa, V::get_power_of_two(logarithm));
        sums[v] = V::add_pairs(sums[v], pairs[v]);
      }
      V::store_weight_pairs(weights, pairs[0], pairs[1]);
    }
    for (int v = 0; v < kQueryBlockVectors; ++v)
      V::store(block.reciprocal_sums + v * kLanes, V::divide(Floats(1.0F), xsimd::to_float(sums[v])));
  }

  static void compute_float_weights(const SoftmaxBlock& block) {
    Floats max_scores[kQueryBlockVectors];
    compute_scores<float>(block, max_scores);
    Floats sums[kQueryBlockVectors] = {Floats(0.0F), Floats(0.0F)};
    auto* scores = static_cast<float*>(block.data);
    for (int remaining_keys = block.key_count; remaining_keys > 0; remaining_keys -= 2, scores += 2 * kQueryCount) {
      Floats weights[2 * kQueryBlockVectors];
      OCTAVO_UNROLL_ALL
      for (int i = 0; i < 2 * kQueryBlockVectors; ++i)
        weights[i] = V::max(V::load(scores + i * kLanes) - max_scores[i % kQueryBlockVectors], Floats(kMinExponent));
      Math<V>::exp(weights);
      OCTAVO_UNROLL_ALL
      for (int i = 0; i < 2 * kQueryBlockVectors; ++i) {
        V::store(scores + i * kLanes, weights[i]);
        if (i < kQueryBlockVectors || remaining_keys > 1) sums[i % kQueryBlockVectors] += weights[i];
      }
    }
    for (int v = 0; v < kQueryBlockVectors; ++v)
      V::store(block.reciprocal_sums + v * kLanes, V::divide(Floats(1.0F), sums[v]));
  }

  template <class Accumulator>
  static void normalize(void* accumulators, int channel_count, const float* reciprocal_sums) {
    const Floats factors[kQueryBlockVectors] = {V::load(reciprocal_sums), V::load(reciprocal_sums + kLanes)};
    for (ptrdiff_t channel = 0; channel < channel_count; ++channel) {
      OCTAVO_UNROLL_ALL
      for (int v = 0; v < kQueryBlockVectors; ++v) {
        const ptrdiff_t index = channel * kQueryCount + v * kLanes;
        V::store(static_cast<float*>(accumulators) + index,
                 load_as_floats(static_cast<const Accumulator*>(accumulators) + index) * factors[v]);
      }
    }
  }

  // Each round of zips exchanges one bit of an element's row index for one bit of its column index.
  template <int ElementBytes>
  static OCTAVO_INLINE void transpose_tile(const std::byte* src, ptrdiff_t src_stride, std::byte* dst,
                                           ptrdiff_t dst_stride) {
    constexpr int kSize = kTransposeTileBytes / ElementBytes;
    typename V::Bytes16 rows[kSize];
    OCTAVO_UNROLL_ALL
    for (int i = 0; i < kSize; ++i) rows[i] = V::load_16(src + i * src_stride);
    OCTAVO_UNROLL_ALL
    for (int distance = kSize / 2; distance > 0; distance /= 2) {
      OCTAVO_UNROLL_ALL
      for (int i = 0; i < kSize; ++i) {
        if ((i & distance) == 0) V::template zip_16<ElementBytes>(rows[i], rows[i + distance]);
      }
    }
    OCTAVO_UNROLL_ALL
    for (int i = 0; i < kSize; ++i) V::store_16(dst + i * dst_stride, rows[i]);
  }

  // The last tile along each dimension overlaps the previous one.
  template <int ElementBytes>
  static void transpose(const std::byte* src, ptrdiff_t src_stride, int row_count, int column_count, std::byte* dst,
                        ptrdiff_t dst_stride) {
    constexpr int kSize = kTransposeTileBytes / ElementBytes;
    if (row_count < kSize || column_count < kSize) {
      for (ptrdiff_t row = 0; row < row_count; ++row) {
        for (ptrdiff_t column = 0; column < column_count; ++column) {
          std::memcpy(dst + column * dst_stride + row * ElementBytes, src + row * src_stride + column * ElementBytes,
                      ElementBytes);
        }
      }
      return;
    }
    for (int next_column = 0; next_column < column_count; next_column += kSize) {
      const ptrdiff_t column = next_column + kSize <= column_count ? next_column : column_count - kSize;
      const std::byte* tile_src = src + column * ElementBytes;
      std::byte* tile_dst = dst + column * dst_stride;
      const std::byte* const last_src = tile_src + (row_count - kSize) * src_stride;
      std::byte* const last_dst = tile_dst + ptrdiff_t{row_count - kSize} * ElementBytes;
      for (; tile_dst < last_dst; tile_src += kSize * src_stride, tile_dst += kTransposeTileBytes)
        transpose_tile<ElementBytes>(tile_src, src_stride, tile_dst, dst_stride);
      transpose_tile<ElementBytes>(last_src, src_stride, last_dst, dst_stride);
    }
  }

  static void interleave_row_pairs(const std::byte* src, ptrdiff_t src_stride, int row_count, int column_count,
                                   std::byte* dst) {
    static constexpr std::byte kZeros[16] = {};
    constexpr ptrdiff_t kChunkColumns = kLanes < 8 ? 4 : 8;
    for (int row = 0; row < row_count; row += 2, src += 2 * src_stride) {
      for (ptrdiff_t column = 0; column < column_count; column += kChunkColumns, dst += 4 * kChunkColumns) {
        auto first_half = V::load_16(src + 2 * column);
        auto second_half = V::load_16(row + 1 < row_count ? src + src_stride + 2 * column : kZeros);
        V::template zip_16<2>(first_half, second_half);
        V::store_16(dst, first_half);
        if constexpr (kChunkColumns == 8) V::store_16(dst + 16, second_half);
      }
    }
  }

  template <class Element, class Sum>
  static void sum_squares(const void* pixels, ptrdiff_t pixel_stride, int pixel_count, int channel_count, void* out) {
    auto* sums = static_cast<Sum*>(out);
    for (int c = 0; c < channel_count; ++c) sums[c] = 0;
    for (ptrdiff_t pixel = 0; pixel < pixel_count; ++pixel) {
      const Element* values = static_cast<const Element*>(pixels) + pixel * pixel_stride;
      OCTAVO_INDEPENDENT_ITERATIONS
      for (int c = 0; c < channel_count; ++c) sums[c] += values[c] * values[c];
    }
  }

  static void compute_channel_softmax(float* gram, int channel_count, const float* query_factors,
                                      const float* key_factors, float scale) {
    const ptrdiff_t pitch = (channel_count + kLanes - 1) / kLanes * kLanes;
    for (ptrdiff_t i = 0; i < channel_count; i += kLanes) {
      float* const column = gram + i;
      const Floats query_factor = V::load(query_factors + i);
      Floats max_score(kMinusInfinity);
      for (ptrdiff_t j = 0; j < channel_count; ++j) {
        const Floats score = V::load(column + j * pitch) * Floats(key_factors[j]) * query_factor * Floats(scale);
        max_score = V::max(score, max_score);
        V::store(column + j * pitch, score);
      }
      Floats sum(0.0F);
      for (ptrdiff_t j = 0; j < channel_count; ++j) {
        const Floats weight = Math<V>::exp(V::max(V::load(column + j * pitch) - max_score, Floats(kMinExponent)));
        sum += weight;
        V::store(column + j * pitch, weight);
      }
      const Floats reciprocal_sum = V::divide(Floats(1.0F), sum);
      for (ptrdiff_t j = 0; j < channel_count; ++j)
        V::store(column + j * pitch, V::load(column + j * pitch) * reciprocal_sum);
    }
  }
};

template <class V>
inline constexpr AttentionKernels kAttentionKernels = Attention<V>::make_kernels();

}  // namespace octavo::ops::simd
