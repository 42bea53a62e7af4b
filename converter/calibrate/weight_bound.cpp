#include "converter/calibrate/weight_bound.h"

#include <algorithm>
#include <cmath>

namespace octavo::calibrate {
namespace {

constexpr int32_t kMaxWeightPerCopy = 127;
constexpr int32_t kMaxWeightSum = 128;
constexpr int32_t kTapsPerDepthwiseSum = 3;
// A narrower layer takes little time, and usually reads or writes the image, where precision matters most.
constexpr size_t kMinBoundedChannelCount = 8;

// Winograd's algorithm is faster wherever windows overlap. A residual marks a layer that needs all its precision.
bool should_bound_sums(const ir::Conv& conv, const Layer& layer) {
  const auto is_disjoint = [](const format::WindowParams& window) {
    return window.kernel <= window.stride && window.dilation == 1;
  };
  return conv.group_count == 1 && is_disjoint(conv.window.y) && is_disjoint(conv.window.x) &&
         std::min(conv.scale.size(), layer.concatenate_input_scales().size()) >= kMinBoundedChannelCount &&
         std::ranges::none_of(layer.inputs, &Quantizer::has_residual);
}

// The depthwise kernel computes two output rows at once if they share input rows.
int32_t count_rows_per_pass(const format::WindowParams& window) {
  return window.stride == 1 && window.dilation == 1 && window.kernel > 1 ? 2 : 1;
}

int32_t count_depthwise_taps(const ir::Conv& conv, int32_t rows_per_tap) {
  const int32_t row_count = conv.window.y.kernel + count_rows_per_pass(conv.window.y) - 1;
  return (row_count + rows_per_tap - 1) / rows_per_tap * conv.window.x.kernel;
}

// The number of int16 sums in each half of a 32-bit lane.
int32_t count_depthwise_sums(const ir::Conv& conv) {
  return (count_depthwise_taps(conv, 4) + kTapsPerDepthwiseSum - 1) / kTapsPerDepthwiseSum;
}

// An int16 sum takes 7 instructions, and a tap of the general kernel 2. The bound must save a quarter of them.
bool should_bound_depthwise_sums(const ir::Conv& conv, const Layer& layer) {
  const auto channel_count = static_cast<size_t>(conv.group_count);
  return conv.scale.size() == channel_count && layer.concatenate_input_scales().size() == channel_count &&
         channel_count >= kMinBoundedChannelCount &&
         7 * count_depthwise_sums(conv) <= 0.75 * 2 * count_depthwise_taps(conv, 2);
}

}  // namespace

WeightBound::WeightBound(const ir::Conv& conv, const Layer& layer) : weights_(conv.weights.size() / conv.scale.size()) {
  if (should_bound_depthwise_sums(conv, layer)) add_depthwise_sums(conv);
  if (conv.group_count > 1) return;
  const size_t total_channel_count = layer.concatenate_input_scales().size();
  const bool bounds_sums = should_bound_sums(conv, layer);
  size_t first_channel = 0;
  for (const Quantizer& input : layer.inputs) {
    const size_t channel_count = input.scales.size();
    for (size_t tap_offset = 0; tap_offset < weights_.size(); tap_offset += total_channel_count) {
      for (size_t c = 0; c < channel_count; ++c)
        weights_[tap_offset + first_channel + c].copy_count = input.split.get_copy_count(c);
    }
    if (bounds_sums) {
      const std::vector<ChannelCopy> copies = list_channel_copies(input.split, static_cast<int32_t>(channel_count));
      const size_t first_tensor_size = input.split.is_computed_by_producer ? copies.size() : channel_count;
      add_tensor(conv, first_channel, std::span(copies).first(first_tensor_size));
      add_tensor(conv, first_channel, std::span(copies).subspan(first_tensor_size));
    }
    first_channel += channel_count;
  }
}

void WeightBound::add_tensor(const ir::Conv& conv, size_t first_channel, std::span<const ChannelCopy> copies) {
  const size_t row_length = weights_.size() / conv.window.y.kernel;
  for (size_t row_offset = 0; row_offset < weights_.size(); row_offset += row_length) {
    size_t element = 0;
    for (size_t tap_offset = 0; tap_offset < row_length; tap_offset += row_length / conv.window.x.kernel) {
      for (const ChannelCopy& copy : copies) {
        const size_t sum_index = element / 8 * 2 + element / 2 % 2;
        weights_[row_offset + tap_offset + first_channel + copy.channel].budget_indices.push_back(budget_size_ +
                                                                                                  2 * sum_index);
        ++element;
      }
    }
    budget_size_ += (element + 7) / 8 * 4;
  }
}

void WeightBound::add_depthwise_sums(const ir::Conv& conv) {
  const int32_t width = conv.window.x.kernel;
  for (int32_t output_row = 0; output_row < count_rows_per_pass(conv.window.y); ++output_row) {
    for (int32_t i = 0; i < std::ssize(weights_); ++i) {
      const int32_t input_row = output_row + i / width;
      const size_t sum_index = (input_row / 4 * width + i % width) / kTapsPerDepthwiseSum * 2 + input_row / 2 % 2;
      weights_[i].budget_indices.push_back(budget_size_ + 2 * sum_index);
    }
    budget_size_ += size_t{4} * count_depthwise_sums(conv);
  }
}

double WeightBound::compute_min_scale(std::span<const double> filter) const {
  std::vector<double> sums(budget_size_);
  double scale = 0;
  for (size_t i = 0; i < filter.size(); ++i) {
    const Weight& weight = weights_[i];
    scale = std::max(scale, std::abs(filter[i]) / (kMaxWeightPerCopy * weight.copy_count));
    for (const size_t budget_index : weight.budget_indices)
      sums[budget_index + (filter[i] < 0 ? 1 : 0)] += std::abs(filter[i]) / weight.copy_count;
  }
  for (const double sum : sums) scale = std::max(scale, sum / kMaxWeightSum);
  return scale;
}

WeightBound::Budget WeightBound::make_budget() const { return Budget(budget_size_, kMaxWeightSum); }

double WeightBound::allocate_weight(size_t index, double integer_weight, Budget& budget) const {
  const Weight& weight = weights_[index];
  const size_t sign_offset = integer_weight < 0 ? 1 : 0;
  int32_t max_per_copy = kMaxWeightPerCopy;
  for (const size_t budget_index : weight.budget_indices) {
    const auto copies_in_sum = static_cast<int32_t>(std::ranges::count(weight.budget_indices, budget_index));
    max_per_copy = std::min(max_per_copy, budget[budget_index + sign_offset] / copies_in_sum);
  }
  const double magnitude = std::min<double>(max_per_copy * weight.copy_count, std::abs(integer_weight));
  for (const size_t budget_index : weight.budget_indices)
    budget[budget_index + sign_offset] -= static_cast<int32_t>(std::ceil(magnitude / weight.copy_count));
  return std::copysign(magnitude, integer_weight);
}

}  // namespace octavo::calibrate
