// Sum, minimum and maximum over channels and over pixels.
//
// A float sum over channels must not depend on the vector width. Element i of a group is therefore added to partial sum
// i % 16, and the partial sums are reduced as a tree whose first level adds sums 8 apart. Tree levels that combine full
// vectors run per group; levels within a vector run for a batch of groups at once, with one group per lane.
#pragma once

#include <cassert>
#include <limits>

#include "ops/simd/vectors.h"

namespace octavo::ops::simd {

template <class V>
class Reductions {
 public:
  static constexpr ReductionKernels make_kernels() {
    return {reduce_groups, normalize_groups, sum_quantized, sum_floats, find_quantized_max, find_float_max};
  }

 private:
  using Floats = typename V::Floats;
  using Doubles = typename V::template Batch<double>;
  using Int32s = typename V::Int32s;
  using Uint8s = typename V::Uint8s;
  static constexpr int kLaneCount = V::kLaneCount;
  static constexpr int kPartialSumCount = 16;
  static constexpr int kVectorCount = kPartialSumCount / kLaneCount;
  static constexpr int kBatchSize = 16;  // groups
  static constexpr int kInterleavedGroupCount = 4;
  static constexpr float kInfinity = std::numeric_limits<float>::infinity();
  static constexpr float kIndices[kPartialSumCount] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

  struct SumOp {
    static constexpr float kIdentity = 0;
    template <class T>
    static OCTAVO_INLINE T combine(T p, T q) {
      return p + q;
    }
  };

  // Ignores a NaN in `p`.
  struct MaxOp {
    static constexpr float kIdentity = -kInfinity;
    static OCTAVO_INLINE Floats combine(Floats p, Floats q) { return V::max(p, q); }
    static OCTAVO_INLINE float combine(float p, float q) { return p > q ? p : q; }
  };

  template <class Op, int LeafCount, int Stride = 1, class T>
  static OCTAVO_INLINE T reduce_tree(const T* leaves) {
    if constexpr (Stride == LeafCount) {
      return leaves[0];
    } else {
      return Op::combine(reduce_tree<Op, LeafCount, 2 * Stride>(leaves),
                         reduce_tree<Op, LeafCount, 2 * Stride>(leaves + Stride));
    }
  }

  // Reduces GroupCount groups to one vector each. They are interleaved, since one group is a short dependency chain.
  template <class Op, int GroupCount, class Term>
  static OCTAVO_INLINE void reduce_to_vectors(const float* values, int first_group, ptrdiff_t group_size, Term term,
                                              float* lane_values) {
    values += first_group * group_size;
    Floats partials[GroupCount][kVectorCount];
    const auto for_each_group = [&](ptrdiff_t element, int vector, auto update) OCTAVO_INLINE_LAMBDA {
      const Floats index = V::load(kIndices) + Floats(static_cast<float>(element));
      OCTAVO_UNROLL_ALL
      for (int g = 0; g < GroupCount; ++g) {
        Floats& partial = partials[g][vector];
        const Floats value = term(V::load(values + g * group_size + element), index, first_group + g);
        partial = update(partial, Op::combine(value, partial));
      }
    };
    OCTAVO_UNROLL_ALL
    for (int i = 0; i < GroupCount * kVectorCount; ++i) partials[i / kVectorCount][i % kVectorCount] = Op::kIdentity;
    ptrdiff_t element = 0;
    while (element + kPartialSumCount <= group_size) {
      OCTAVO_UNROLL_ALL
      for (int i = 0; i < kVectorCount; ++i, element += kLaneCount)
        for_each_group(element, i, [](Floats, Floats combined) { return combined; });
    }
    OCTAVO_UNROLL_ALL
    for (int i = 0; i < kVectorCount; ++i, element += kLaneCount) {
      if (element >= group_size) break;
      const auto in_bounds_mask = V::load(kIndices) < Floats(static_cast<float>(group_size - element));
      for_each_group(element, i,
                     [&](Floats partial, Floats combined) { return xsimd::select(in_bounds_mask, combined, partial); });
    }
    OCTAVO_UNROLL_ALL
    for (int g = 0; g < GroupCount; ++g)
      V::store(lane_values + (first_group + g) * kLaneCount, reduce_tree<Op, kVectorCount>(partials[g]));
  }

  // Reduces term(elements, their indices in the group, group index) over each group. Writes kBatchSize results.
  template <class Op, class Term>
  static OCTAVO_INLINE void reduce_batch(const float* values, int group_count, int group_size, Term term, float* out) {
    assert(group_count <= kBatchSize);
    alignas(kAlignment) float lane_values[kBatchSize * kLaneCount];
    int group_index = 0;
    OCTAVO_UNROLL(1)
    for (; group_index + kInterleavedGroupCount <= group_count; group_index += kInterleavedGroupCount)
      reduce_to_vectors<Op, kInterleavedGroupCount>(values, group_index, group_size, term, lane_values);
    OCTAVO_UNROLL(1)
    for (; group_index < group_count; ++group_index)
      reduce_to_vectors<Op, 1>(values, group_index, group_size, term, lane_values);
    for (; group_index < kBatchSize; ++group_index) V::store(lane_values + group_index * kLaneCount, Floats(0.0F));
    reduce_lanes<Op>(lane_values, out);
  }

  template <class Op>
  static OCTAVO_NOINLINE void reduce_lanes(const float* __restrict lane_values, float* __restrict out) {
    if constexpr (requires { V::template reduce_lanes<Op>(lane_values); }) {
      for (ptrdiff_t i = 0; i < kBatchSize; i += kLaneCount)
        V::store(out + i, V::template reduce_lanes<Op>(lane_values + i * kLaneCount));
    } else {
      // Compilers turn this loop into shuffles.
      for (int group_index = 0; group_index < kBatchSize; ++group_index)
        out[group_index] = reduce_tree<Op, kLaneCount>(lane_values + group_index * kLaneCount);
    }
  }

  template <class Function>
  static OCTAVO_INLINE void map_batch(float* results, Function function) {
    for (int i = 0; i < kBatchSize; i += kLaneCount) V::store(results + i, function(V::load(results + i)));
  }

  static OCTAVO_NOINLINE void sum_batch(const float* values, int group_count, int group_size, float* out) {
    reduce_batch<SumOp>(
        values, group_count, group_size, [](Floats value, Floats, int) { return value; }, out);
  }

  // A minimum is the negated maximum of the negated values.
  static void find_batch_extrema(const float* values, int group_count, int group_size, GroupReduction reduction,
                                 float* out) {
    const Floats sign(reduction == GroupReduction::kMin || reduction == GroupReduction::kArgMin ? -1.0F : 1.0F);
    reduce_batch<MaxOp>(
        values, group_count, group_size, [&](Floats value, Floats, int) { return value * sign; }, out);
    map_batch(out, [&](Floats max_value) { return max_value * sign + Floats(0.0F); });
    if (reduction == GroupReduction::kMax || reduction == GroupReduction::kMin) return;
    const auto get_negated_match_index = [&](Floats value, Floats index, int group_index) {
      return xsimd::select(value == Floats(out[group_index]), Floats(0.0F) - index, Floats(-kInfinity));
    };
    reduce_batch<MaxOp>(values, group_count, group_size, get_negated_match_index, out);
    map_batch(out, [](Floats negated_index) {
      return xsimd::select(negated_index == Floats(-kInfinity), Floats(0.0F), Floats(0.0F) - negated_index);
    });
  }

  static void reduce_groups(const float* values, int group_count, int group_size, GroupReduction reduction,
                            float* out) {
    for (ptrdiff_t first_group = 0; first_group < group_count; first_group += kBatchSize) {
      const int batch_size =
          group_count - first_group < kBatchSize ? static_cast<int>(group_count - first_group) : kBatchSize;
      if (reduction == GroupReduction::kSum) {
        sum_batch(values + first_group * group_size, batch_size, group_size, out + first_group);
      } else {
        find_batch_extrema(values + first_group * group_size, batch_size, group_size, reduction, out + first_group);
      }
    }
  }

  // A batch stays in the L1 cache for its three passes.
  static void normalize_groups(const float* values, int group_count, int group_size, float epsilon, bool subtract_mean,
                               float* out) {
    const Floats divisor(static_cast<float>(group_size));
    float means[kBatchSize] = {};
    float factors[kBatchSize];
    for (; group_count > 0; group_count -= kBatchSize) {
      const int batch_size = group_count < kBatchSize ? group_count : kBatchSize;
      if (subtract_mean) {
        sum_batch(values, batch_size, group_size, means);
        map_batch(means, [&](Floats sum) { return V::divide(sum, divisor); });
      }
      const auto compute_squared_deviation = [&](Floats value, Floats, int group_index) {
        const Floats deviation = value - Floats(means[group_index]);
        return deviation * deviation;
      };
      reduce_batch<SumOp>(values, batch_size, group_size, compute_squared_deviation, factors);
      map_batch(factors, [&](Floats sum) {
        return V::divide(Floats(1.0F), V::sqrt(V::divide(sum, divisor) + Floats(epsilon)));
      });
      for (int group_index = 0; group_index < batch_size; ++group_index, values += group_size, out += group_size) {
        const Floats mean(means[group_index]);
        const Floats factor(factors[group_index]);
        OCTAVO_UNROLL(4)
        for (ptrdiff_t i = 0; i < group_size; i += kLaneCount) V::store(out + i, (V::load(values + i) - mean) * factor);
      }
    }
  }

  // Applies total = combine(address, total) over the span's pixels, one vector of channels at a time.
  template <class Element, class Result, class Vector, class Combine>
  static OCTAVO_INLINE void fold_pixels(PixelSpan span, Vector identity, Combine combine, Result* out) {
    assert(span.channel_count <= PixelSpan::kMaxChannels);
    for (int c = 0; c < span.channel_count; c += Vector::size) {
      const Element* src = static_cast<const Element*>(span.data) + c;
      Vector total = identity;
      for (int pixel = 0; pixel < span.pixel_count; ++pixel, src += span.stride) total = combine(src, total);
      V::store(out + c, total);
    }
  }

  static void sum_quantized(PixelSpan span, int32_t* sums) {
    fold_pixels<uint8_t>(
        span, Int32s(0), [](const uint8_t* address, Int32s sum) { return sum + V::load_as_int32(address); }, sums);
  }

  static void find_quantized_max(PixelSpan span, uint8_t* maxima) {
    const auto combine = [](const uint8_t* address, Uint8s accumulator) {
      return xsimd::max(V::load(address), accumulator);
    };
    fold_pixels<uint8_t>(span, Uint8s(uint8_t{0}), combine, maxima);
  }

  static void find_float_max(PixelSpan span, float* maxima) {
    const auto combine = [](const float* address, Floats accumulator) { return V::max(V::load(address), accumulator); };
    fold_pixels<float>(span, Floats(-kInfinity), combine, maxima);
  }

  // A double has 53 significand bits. A float needs 24 and the carries of 64 additions need 6, so the sum is exact if
  // max_magnitude is at most 2^23 times the minimum nonzero magnitude.
  static void sum_floats(PixelSpan span, double* out) {
    static_assert(PixelSpan::kMaxPixels <= 64);
    assert(span.pixel_count <= PixelSpan::kMaxPixels);
    constexpr double kNotExact = std::numeric_limits<double>::quiet_NaN();
    for (int c = 0; c < span.channel_count; c += kLaneCount) {
      const float* src = static_cast<const float*>(span.data) + c;
      Doubles lower_sums(0.0);
      Doubles upper_sums(0.0);
      Floats max_magnitude(0.0F);
      Floats min_magnitude(kInfinity);
      for (int pixel = 0; pixel < span.pixel_count; ++pixel, src += span.stride) {
        lower_sums += Doubles::load_unaligned(src);
        upper_sums += Doubles::load_unaligned(src + kLaneCount / 2);
        const Floats magnitude = xsimd::abs(V::load(src));
        max_magnitude = V::max(magnitude, max_magnitude);
        min_magnitude = V::min(xsimd::select(magnitude == Floats(0.0F), Floats(kInfinity), magnitude), min_magnitude);
      }
      V::store(out + c, lower_sums);
      V::store(out + c + kLaneCount / 2, upper_sums);
      float margins[kLaneCount];
      V::store(margins, min_magnitude * Floats(0x1p23F) - max_magnitude);
      for (int lane = 0; lane < kLaneCount; ++lane) out[c + lane] = margins[lane] >= 0 ? out[c + lane] : kNotExact;
    }
  }
};

}  // namespace octavo::ops::simd
