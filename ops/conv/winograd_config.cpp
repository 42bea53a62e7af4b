#include "ops/conv/winograd_config.h"

#include <algorithm>
#include <cassert>
#include <cstdlib>
#include <functional>

namespace octavo::ops::winograd {
namespace {

// Rows of the weight transform sum to at most 12 in magnitude.
constexpr int kMaxWeight = 32767 / (12 * 12);
// Except at the constant point, the positive coefficients of the input transform sum to at most 50 in magnitude, as do
// the negative ones.
constexpr int kMaxFastProductWeight = (32767 - 50 * 255) / (12 * 12);
// At the constant point they sum to 68, and a transformed weight is 16 times the sum of its taps.
constexpr int kMaxFastProductTapSum = (32767 - 68 * 255) / 16;
constexpr int64_t kAccumulatorLimit = int64_t{1} << 25;
// Term boundaries are multiples of every kernel's dot_depth.
constexpr int kTermMultiple = 4;
// Limits scratch memory, since each term has its own products.
constexpr int kMaxTerms = 16;

std::vector<AxisTaps> split_axis_taps(const ConvAxis& axis) {
  std::vector<AxisTaps> axis_taps;
  for (int phase = 0; phase < std::min(axis.stride, axis.kernel_size); ++phase) {
    for (int tap = phase; tap < axis.kernel_size; tap += 3 * axis.stride) {
      const int tap_count = std::min(3, divide_round_up(axis.kernel_size - tap, axis.stride));
      axis_taps.push_back(tap_count == 1 ? AxisTaps{tap - axis.stride, {1, 2}} : AxisTaps{tap, {0, tap_count}});
    }
  }
  return axis_taps;
}

// Adjacent sub-kernels normally share the iteration at their boundary, so that three channels do not cost as much as
// four. They are padded to dot_depth in two cases: single channels, whose products are limited by stores anyway, and
// instruction sets with the fast inner product, which cannot tolerate the arbitrary values of an unused sub-kernel.
int get_padded_channel_count(int channel_count, const Kernels& kernels) {
  const bool shares_iterations = channel_count > 1 && kernels.int16_fast_product.multiply == nullptr;
  return shares_iterations ? channel_count : round_up(channel_count, kernels.int16.dot_depth);
}

// Returns a Config with sub_kernels, reduction_size and terms set.
Config split_reduction(const ConvProblem& problem, const Kernels& kernels, int term_count) {
  assert(term_count >= 1 && term_count <= kMaxTerms);
  const int int16_lane_count = 2 * kernels.lane_count;
  Config config;
  int offset = 0;
  size_t vertical_index = 0;
  for (size_t input_index = 0; input_index < problem.inputs.size(); ++input_index) {
    const int channel_count = problem.inputs[input_index].channel_count;
    for (const AxisTaps& y : split_axis_taps(problem.y)) {
      for (const AxisTaps& x : split_axis_taps(problem.x)) {
        config.sub_kernels.push_back({input_index, vertical_index, y, x, offset});
        config.reduction_size = std::max(
            config.reduction_size, round_up(offset + round_up(channel_count, int16_lane_count), int16_lane_count));
        offset += get_padded_channel_count(channel_count, kernels);
      }
      ++vertical_index;
    }
  }
  const int term_size = round_up(divide_round_up(offset, term_count), kTermMultiple);
  for (int begin = 0; begin < offset; begin += term_size) config.terms.push_back({begin, begin + term_size});
  return config;
}

// The channels of sub_kernel that belong to `term`, as indices into the concatenated inputs.
Range get_term_channels(const DenseWeights& dense_weights, const SubKernel& sub_kernel, Range term) {
  const Range input_channels = dense_weights.get_channel_range(sub_kernel.input_index);
  return intersect(input_channels, {input_channels.begin + term.begin - sub_kernel.offset,
                                    input_channels.begin + term.end - sub_kernel.offset});
}

// The maximum accumulator magnitude over all terms and all possible inputs, divided by kAccumulatorLimit.
double compute_overflow_ratio(const ConvProblem& problem, const Config& config) {
  const DenseWeights dense_weights(problem);
  int64_t max_magnitude = 0;
  for (int k = 0; k < problem.out_channels; ++k) {
    for (const Range term : config.terms) {
      int64_t upper_bound = 0;
      int64_t lower_bound = 0;
      for (const SubKernel& sub_kernel : config.sub_kernels) {
        const Range channel_range = get_term_channels(dense_weights, sub_kernel, term);
        const int zero_point = problem.inputs[sub_kernel.input_index].zero_point;
        if (channel_range.empty()) continue;
        for_each_tap(problem, sub_kernel.y, sub_kernel.x, [&](int, int tap_y, int tap_x) {
          const DenseWeights::SignedSums signed_sums =
              dense_weights.compute_signed_sums(k, tap_y, tap_x, channel_range);
          upper_bound += signed_sums.positive_sum * (255 - zero_point) - signed_sums.negative_sum * zero_point;
          lower_bound += signed_sums.negative_sum * (255 - zero_point) - signed_sums.positive_sum * zero_point;
        });
      }
      max_magnitude = std::max({max_magnitude, upper_bound + 1, -lower_bound});
    }
  }
  return static_cast<double>(max_magnitude) / kAccumulatorLimit;
}

// The maximum magnitude of the sum of one channel's weights over the taps of one sub-kernel.
int compute_max_tap_sum(const ConvProblem& problem) {
  assert(problem.group_count == 1);
  const DenseWeights dense_weights(problem);
  const int channel_count = problem.count_input_channels();
  std::vector<int16_t> taps(channel_count);
  std::vector<int16_t> tap_sums(channel_count);
  int16_t max_sum = 0;
  for (const AxisTaps& y : split_axis_taps(problem.y)) {
    for (const AxisTaps& x : split_axis_taps(problem.x)) {
      for (int k = 0; k < problem.out_channels; ++k) {
        std::fill(tap_sums.begin(), tap_sums.end(), 0);
        for_each_tap(problem, y, x, [&](int, int tap_y, int tap_x) {
          dense_weights.read_weights(k, tap_y, tap_x, {0, channel_count}, taps.data());
          std::transform(tap_sums.begin(), tap_sums.end(), taps.begin(), tap_sums.begin(), std::plus<int16_t>());
        });
        for (const int16_t sum : tap_sums) max_sum = std::max(max_sum, static_cast<int16_t>(std::abs(sum)));
      }
    }
  }
  return max_sum;
}

std::vector<KernelSlice> assign_kernels(const ConvProblem& problem, const Kernels& kernels, bool use_half_vector) {
  std::vector<KernelSlice> slices;
  for (const ChannelSlice& slice : split_into_slices(problem, kernels.lane_count))
    slices.push_back({slice, &kernels.int16});
  if (!use_half_vector) return slices;
  assert(slices.size() == 1);
  const int full_vector_channels = problem.out_channels / kernels.lane_count * kernels.lane_count;
  slices.push_back({{{full_vector_channels, problem.out_channels}, slices[0].input_range}, &kernels.int16_half_vector});
  slices[0].output_range.end = full_vector_channels;
  if (slices[0].output_range.empty()) slices.erase(slices.begin());
  return slices;
}

ProductConfig make_product(const DenseWeights& dense_weights, const Config& config, const KernelSlice& slice,
                           int point) {
  const int dot_depth = slice.kernel->dot_depth;
  ProductConfig product;
  for (const SubKernel& sub_kernel : config.sub_kernels) {
    const Range channel_range = config.get_slice_channels(dense_weights, sub_kernel, slice);
    if (!sub_kernel.uses_point(point) || channel_range.empty()) continue;
    const int first_index = sub_kernel.get_reduction_index(dense_weights, channel_range.begin);
    const int begin = first_index / dot_depth * dot_depth;
    if (product.reduction_ranges.empty() || product.reduction_ranges.back().end < begin)
      product.reduction_ranges.push_back({begin, begin});
    product.reduction_ranges.back().end = round_up(first_index + channel_range.size(), dot_depth);
  }
  for (const Range reduction_range : product.reduction_ranges) {
    product.spans.push_back({reduction_range.begin * 2, config.reduction_size * 2, reduction_range.size() / dot_depth});
    product.iteration_count += product.spans.back().iteration_count;
  }
  return product;
}

// Per tile: the products of activation pairs, and the regular iteration that ends a span of odd length.
float compute_fast_product_overhead(const Kernels& kernels, const ChannelSlice& slice, const ProductConfig& product) {
  const auto vector_count = static_cast<float>(divide_round_up(slice.output_range.size(), kernels.lane_count));
  float cost = 3 + 0.5F * vector_count;
  for (const ReductionSpan& span : product.spans) {
    cost += static_cast<float>(divide_round_up(span.iteration_count, kernels.lane_count));
    if (span.iteration_count % 2 != 0)
      cost += vector_count * (kernels.int16.iteration_cost - kernels.int16_fast_product.iteration_cost);
  }
  return cost;
}

// Estimated vector instructions for the input and output transforms of one tile.
float compute_transform_cost(const ConvProblem& problem, const Kernels& kernels, const Config& config) {
  const int int16_lane_count = 2 * kernels.lane_count;
  float input_vectors = 0;
  size_t vertical_count = 0;
  for (const SubKernel& sub_kernel : config.sub_kernels) {
    const int channel_count = problem.inputs[sub_kernel.input_index].channel_count;
    if (sub_kernel.vertical_index == vertical_count) {
      input_vectors +=
          static_cast<float>(kTileSize * problem.x.stride * channel_count) / static_cast<float>(int16_lane_count);
      ++vertical_count;
    }
    input_vectors +=
        static_cast<float>(sub_kernel.y.get_points().size() * divide_round_up(channel_count, int16_lane_count));
  }
  constexpr float kInputCost = 24;    // per transform of one vector, including loads and stores
  constexpr float kOutputCost = 210;  // for all transforms of one vector
  const size_t output_vectors = config.terms.size() * divide_round_up(problem.out_channels, kernels.lane_count);
  return kInputCost * input_vectors + kOutputCost * static_cast<float>(output_vectors);
}

}  // namespace

Range Config::get_slice_channels(const DenseWeights& dense_weights, const SubKernel& sub_kernel,
                                 const KernelSlice& slice) const {
  return intersect(slice.input_range, get_term_channels(dense_weights, sub_kernel, terms[slice.term_index]));
}

Config make_config(const ConvProblem& problem, const Kernels& kernels, Variant variant, int term_count) {
  const DenseWeights dense_weights(problem);
  Config config = split_reduction(problem, kernels, term_count);
  config.variant = variant;
  for (size_t term_index = 0; term_index < config.terms.size(); ++term_index) {
    for (KernelSlice& slice : assign_kernels(problem, kernels, variant.use_half_vector)) {
      slice.term_index = term_index;
      config.slices.push_back(std::move(slice));
    }
  }
  float tile_cost = compute_transform_cost(problem, kernels, config);
  config.transform_cost = tile_cost / (kTileSize * kTileSize);
  for (int point = 0; point < kPointCount * kPointCount; ++point) {
    for (KernelSlice& slice : config.slices) {
      ProductConfig& product = slice.products[point] = make_product(dense_weights, config, slice, point);
      const FastProductScope required_scope =
          point == kConstantPoint ? FastProductScope::kAllPoints : FastProductScope::kExceptConstantPoint;
      const bool uses_fast_product =
          variant.fast_product_scope >= required_scope && slice.kernel == &kernels.int16 && product.iteration_count > 0;
      const MultiplyKernel& kernel = uses_fast_product ? kernels.int16_fast_product : *slice.kernel;
      product.kernel = &kernel;
      if (uses_fast_product) tile_cost += compute_fast_product_overhead(kernels, slice, product);
      product.weights_offset = config.weight_count;
      config.weight_count += size_t{1} * round_up(slice.output_range.size(), kernel.lane_count) *
                             product.iteration_count * kernel.dot_depth;
      tile_cost += compute_product_cost(kernel, slice.output_range.size(), product.iteration_count,
                                        static_cast<int>(product.spans.size()));
    }
  }
  // The half-vector kernel adds adjacent lanes before storing them.
  if (variant.use_half_vector) tile_cost += static_cast<float>(4 * kPointCount * kPointCount * config.terms.size());
  config.cost = tile_cost / (kTileSize * kTileSize);
  return config;
}

FastProductScope find_fast_product_scope(const ConvProblem& problem) {
  const Range weight_range = DenseWeights(problem).compute_weight_range();
  // In a grouped layer, the last iteration of a group may read beyond the transformed input.
  if (problem.group_count > 1 || weight_range.begin < -kMaxFastProductWeight ||
      weight_range.end > kMaxFastProductWeight + 1) {
    return FastProductScope::kNone;
  }
  return compute_max_tap_sum(problem) <= kMaxFastProductTapSum ? FastProductScope::kAllPoints
                                                               : FastProductScope::kExceptConstantPoint;
}

int find_min_term_count(const ConvProblem& problem, const Kernels& kernels) {
  const Range weight_range = DenseWeights(problem).compute_weight_range();
  if (weight_range.begin < -kMaxWeight || weight_range.end > kMaxWeight + 1) return 0;
  for (int term_count = 1; term_count <= kMaxTerms;) {
    const double overflow_ratio = compute_overflow_ratio(problem, split_reduction(problem, kernels, term_count));
    if (overflow_ratio <= 1) return term_count;
    term_count = static_cast<int>(std::min<double>(term_count * overflow_ratio, kMaxTerms)) + 1;
  }
  return 0;
}

}  // namespace octavo::ops::winograd
