#include "ops/conv/packing.h"

#include <algorithm>
#include <cassert>
#include <cstdint>
#include <cstring>

namespace octavo::ops {
namespace {

// Calls visit(output channels) for each block, in memory order.
template <class Visit>
void for_each_weight_block(const MultiplyKernel& kernel, int vector_count, Visit visit) {
  for (int remaining_vectors = vector_count; remaining_vectors > 0;) {
    const int width = choose_block_width(remaining_vectors, kernel.preferred_block_width, kernel.max_block_width);
    assert(width > 0 && width <= remaining_vectors);
    remaining_vectors -= width;
    visit(Range{remaining_vectors * kernel.lane_count, (remaining_vectors + width) * kernel.lane_count});
  }
}

}  // namespace

DenseWeights::DenseWeights(const ConvProblem& problem)
    : problem_(problem),
      group_channel_count_(problem.count_group_channels()),
      group_output_count_(problem.out_channels / problem.group_count),
      first_channels_{0} {
  for (const TensorView& input : problem.inputs)
    first_channels_.push_back(first_channels_.back() + input.channel_count);
}

DenseWeights::SignedSums DenseWeights::compute_signed_sums(int k, int tap_y, int tap_x, Range channel_range) const {
  const Range group_range = clamp_to_group(k, channel_range);
  const int8_t* weights = problem_.weights.data();
  const ptrdiff_t base_index = get_base_index(k, tap_y, tap_x);
  const int zero_point = problem_.get_weight_zero_point(k);
  int positive_sum = 0;
  int total_sum = 0;
  for (int c = group_range.begin; c < group_range.end; ++c) {
    const auto weight = static_cast<int16_t>(weights[base_index + c] - zero_point);
    positive_sum += std::max<int16_t>(weight, 0);
    total_sum += weight;
  }
  return {positive_sum, total_sum - positive_sum};
}

int64_t DenseWeights::sum_weights(int k, size_t input_index) const {
  int64_t total_sum = 0;
  for (int tap = 0; tap < problem_.y.kernel_size * problem_.x.kernel_size; ++tap) {
    const SignedSums tap_sums = compute_signed_sums(k, tap / problem_.x.kernel_size, tap % problem_.x.kernel_size,
                                                    get_channel_range(input_index));
    total_sum += tap_sums.positive_sum + tap_sums.negative_sum;
  }
  return total_sum;
}

Range DenseWeights::compute_weight_range() const {
  if (problem_.weight_zero_points.empty()) return {-128, 128};
  const size_t weights_per_output = problem_.weights.size() / problem_.out_channels;
  Range weight_range;
  for (int k = 0; k < problem_.out_channels; ++k) {
    const auto weights = problem_.weights.subspan(k * weights_per_output, weights_per_output);
    const auto [low, high] = std::minmax_element(weights.begin(), weights.end());
    weight_range = compute_hull(
        weight_range, {*low - problem_.get_weight_zero_point(k), *high - problem_.get_weight_zero_point(k) + 1});
  }
  return weight_range;
}

bool DenseWeights::fits_int8() const {
  const Range weight_range = compute_weight_range();
  return weight_range.begin >= -128 && weight_range.end <= 128;
}

std::vector<ChannelSlice> split_into_slices(const ConvProblem& problem, int lane_count) {
  assert(lane_count > 0);
  const int output_count = problem.out_channels;
  const int group_output_count = output_count / problem.group_count;
  const int group_channel_count = problem.count_group_channels();
  const int width = problem.group_count == 1 || group_output_count % lane_count == 0 ? group_output_count : lane_count;
  std::vector<ChannelSlice> slices;
  for (int begin = (output_count - 1) / width * width; begin >= 0; begin -= width) {
    const int end = std::min(begin + width, output_count);
    slices.push_back({{begin, end},
                      {begin / group_output_count * group_channel_count,
                       divide_round_up(end, group_output_count) * group_channel_count}});
  }
  return slices;
}

std::vector<Range> compute_weight_blocks(const MultiplyKernel& kernel, int output_count) {
  std::vector<Range> blocks;
  for_each_weight_block(kernel, divide_round_up(output_count, kernel.lane_count),
                        [&](Range block) { blocks.push_back(block); });
  return blocks;
}

void multiply_output_range(const MultiplyKernel& kernel, const MatrixProduct& product, Range outputs,
                           const std::byte* activations, int pixel_count, void* accumulators) {
  MatrixProduct block_product = product;
  for_each_weight_block(kernel, product.vector_count, [&](Range block) {
    int32_t* const block_accumulators = static_cast<int32_t*>(accumulators) + block.begin;
    if (intersect(block, outputs).empty()) {
      for (ptrdiff_t pixel = 0; pixel < pixel_count; ++pixel)
        std::memset(block_accumulators + pixel * product.accumulator_stride, 0, sizeof(int32_t) * block.size());
    } else {
      block_product.vector_count = block.size() / kernel.lane_count;
      if (product.initial_accumulators != nullptr)
        block_product.initial_accumulators = static_cast<const int32_t*>(product.initial_accumulators) + block.begin;
      kernel.multiply(block_product, activations, pixel_count, block_accumulators);
    }
    block_product.weights +=
        ptrdiff_t{block.size()} * product.iteration_count * kernel.dot_depth * kernel.weight_element_bytes;
  });
}

bool are_int16_sums_bounded(const int8_t* weights, int iteration_count, int int16_sum_length) {
  assert(iteration_count % int16_sum_length == 0);
  constexpr int kMaxWeightSum = INT16_MAX / UINT8_MAX;
  for (int first_iteration = 0; first_iteration < iteration_count; first_iteration += int16_sum_length) {
    int positive_sums[2] = {};
    int negative_sums[2] = {};
    for (int i = 4 * first_iteration; i < 4 * (first_iteration + int16_sum_length); ++i) {
      positive_sums[i / 2 % 2] += std::max<int>(weights[i], 0);
      negative_sums[i / 2 % 2] += std::min<int>(weights[i], 0);
    }
    if (std::max({positive_sums[0], positive_sums[1], -negative_sums[0], -negative_sums[1]}) > kMaxWeightSum)
      return false;
  }
  return true;
}

float compute_product_cost(const MultiplyKernel& kernel, int output_count, int iteration_count, int span_count) {
  constexpr float kStoreCost = 3;
  constexpr float kSpanCost = 1.5F;
  const int vector_count = divide_round_up(output_count, kernel.lane_count);
  const float iteration_cost = vector_count == 1 ? kernel.single_vector_iteration_cost : kernel.iteration_cost;
  return static_cast<float>(vector_count) * (static_cast<float>(iteration_count) * iteration_cost +
                                             static_cast<float>(span_count) * kSpanCost + kStoreCost);
}

}  // namespace octavo::ops
