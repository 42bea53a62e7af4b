// Helpers shared by the convolution algorithms: reading logical weights, splitting a layer into matrix products, and
// packing weights into the layout of MultiplyKernel.
#pragma once

#include <cassert>
#include <vector>

#include "ops/conv/convolution.h"

namespace octavo::ops {

// A view of a problem's weights as an ungrouped layer: zero points subtracted, and zero between different groups.
class DenseWeights {
 public:
  explicit DenseWeights(const ConvProblem& problem);

  // Writes the weights of output k at one tap for channel_range of the concatenated inputs. Elements of `out` for
  // channels outside k's group are left unchanged.
  template <class T>
  void read_weights(int k, int tap_y, int tap_x, Range channel_range, T* out) const {
    const Range group_range = clamp_to_group(k, channel_range);
    const ptrdiff_t base_index = get_base_index(k, tap_y, tap_x);
    const int zero_point = problem_.get_weight_zero_point(k);
    for (int c = group_range.begin; c < group_range.end; ++c) {
      if constexpr (std::is_floating_point_v<T>) {
        out[c - channel_range.begin] = problem_.float_weights[base_index + c];
      } else {
        out[c - channel_range.begin] = static_cast<T>(problem_.weights[base_index + c] - zero_point);
      }
    }
  }

  // The sums of the positive and of the negative weights of output k at one tap.
  struct SignedSums {
    int64_t positive_sum = 0;
    int64_t negative_sum = 0;
  };
  SignedSums compute_signed_sums(int k, int tap_y, int tap_x, Range channel_range) const;
  // The sum of all weights of output k for one input.
  int64_t sum_weights(int k, size_t input_index) const;

  // The channels of input input_index within the concatenated inputs.
  Range get_channel_range(size_t input_index) const {
    return {first_channels_[input_index], first_channels_[input_index + 1]};
  }
  // A range that contains all weights after subtracting their zero points.
  Range compute_weight_range() const;
  bool fits_int8() const;

 private:
  int get_first_group_channel(int k) const { return k / group_output_count_ * group_channel_count_; }
  Range clamp_to_group(int k, Range channel_range) const {
    return intersect(channel_range, {get_first_group_channel(k), get_first_group_channel(k) + group_channel_count_});
  }
  // Adding an input channel of k's group to the result gives the index of that channel's weight.
  ptrdiff_t get_base_index(int k, int tap_y, int tap_x) const {
    return ((ptrdiff_t{k} * problem_.y.kernel_size + tap_y) * problem_.x.kernel_size + tap_x) * group_channel_count_ -
           get_first_group_channel(k);
  }

  const ConvProblem& problem_;
  int group_channel_count_;
  int group_output_count_;
  std::vector<int> first_channels_;
};

// Output channels that read the same input channels. An ungrouped layer has one slice.
struct ChannelSlice {
  Range output_range;
  Range input_range;
};

// Returns the slices in reverse order, because the last slice's last vector may overrun into the next pixel.
std::vector<ChannelSlice> split_into_slices(const ConvProblem& problem, int lane_count);

// The output channels of each weight block, as MultiplyKernel::multiply partitions them, in memory order.
std::vector<Range> compute_weight_blocks(const MultiplyKernel& kernel, int output_count);

// As kernel.multiply(), but stores zeros for the weight blocks that have no output in `outputs`.
void multiply_output_range(const MultiplyKernel& kernel, const MatrixProduct& product, Range outputs,
                           const std::byte* activations, int pixel_count, void* accumulators);

// Copies one output channel's weights into lane `lane` of a block that is block_lanes wide.
template <class T>
void scatter_lane(const MultiplyKernel& kernel, const T* reduction, int iteration_count, int lane, int block_lanes,
                  T* block) {
  assert(lane >= 0 && lane < block_lanes);
  const auto scatter = [&](auto dot_depth) {
    for (int iteration = 0; iteration < iteration_count; ++iteration) {
      std::copy_n(reduction + iteration * dot_depth, dot_depth,
                  block + (ptrdiff_t{iteration} * block_lanes + lane) * dot_depth);
    }
  };
  // A compile-time size turns the common case into a single 32-bit move.
  kernel.dot_depth * sizeof(T) == 4 ? scatter(std::integral_constant<int, 4 / sizeof(T)>()) : scatter(kernel.dot_depth);
}

// Whether the weights of one output in one span, four for each iteration, meet the condition of
// MultiplyKernel::int16_sum_length.
bool are_int16_sums_bounded(const int8_t* weights, int iteration_count, int int16_sum_length);

// Larger weights are evicted from the L2 cache between uses.
inline constexpr size_t kMaxL2WeightBytes = 400 << 10;

// Estimated vector instructions per pixel.
float compute_product_cost(const MultiplyKernel& kernel, int output_count, int iteration_count, int span_count);

}  // namespace octavo::ops
