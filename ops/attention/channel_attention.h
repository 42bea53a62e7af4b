// Attention between the channels of one group of pixels, in three steps: the Gram matrix of the queries and the keys,
// its softmax, and a 1x1 convolution of the values with that as its weights.
//
// The *Gram sums* of a group are [head][key channel][query channel, padded to entire vectors]. With normalization, the
// squared norms of all query channels and of all key channels follow. They are int32 for integer inputs, else floats.
#pragma once

#include <span>
#include <vector>

#include "ops/attention/operands.h"

namespace octavo::ops {

struct ChannelAttentionProblem {
  AttentionInputs inputs;
  int max_pixel_count = 0;       // of one call of compute_gram_sums()
  std::span<const float> scale;  // see format::ChannelAttention
  bool is_normalized = false;
  float query_epsilon = 0;
  float key_epsilon = 0;
};

class ChannelAttention {
 public:
  // Staged pixels of a group: pixel_count of them, each pixel_stride pixels after the previous one.
  struct PixelLayout {
    int pixel_count;
    int pixel_stride;
  };

  ChannelAttention(const ChannelAttentionProblem& problem, const Kernels& kernels);

  // A buffer of Gram sums also needs tail padding.
  size_t get_sum_count() const { return get_matrix_sum_count() + (is_normalized_ ? 2 * channel_count_ : 0); }
  size_t get_packed_weight_bytes() const { return scale_.size() * get_packed_bytes(depth_); }
  // Accumulators per pixel. The padding takes the overrun of the last head.
  int get_accumulator_pitch() const { return channel_count_ + padded_depth_ - depth_; }
  size_t get_scratch_bytes() const { return scratch_bytes_; }
  // Estimated vector instructions per pixel, for the Gram sums or for applying the weights.
  float estimate_product_cost() const;

  void compute_gram_sums(const std::byte* queries, const std::byte* keys, PixelLayout layout, void* sums,
                         std::byte* scratch) const;
  // Overwrites `sums`, which must have been converted to floats.
  void compute_weights(float* sums, std::byte* packed_weights, std::byte* scratch) const;
  // The accumulators have the same pixel_stride as the values.
  void apply_weights(const std::byte* packed_weights, const std::byte* values, PixelLayout layout,
                     std::byte* accumulators) const;
  // Converts the accumulators of consecutive pixels to dense floats.
  void convert_accumulators(const std::byte* accumulators, int pixel_count, float* results) const;

  const Stager query_stager;
  const Stager key_stager;
  const Stager value_stager;

 private:
  size_t get_matrix_sum_count() const { return size_t{1} * channel_count_ * padded_depth_; }
  size_t get_packed_bytes(int row_count) const {
    return size_t{1} * round_up(row_count, kernel_.dot_depth) * padded_depth_ * kernel_.element_bytes;
  }
  // Packs rows[reduction index][lane] into the weight blocks of the kernel.
  void pack_weights(const std::byte* rows, ptrdiff_t row_bytes, int row_count, std::byte* packed_weights) const;

  const Kernels& kernels_;
  const MultiplyKernel& kernel_;
  bool is_integer_;
  int channel_count_;
  int depth_;  // channels per head
  int padded_depth_;
  std::vector<Range> weight_blocks_;
  std::vector<float> scale_;
  bool is_normalized_;
  float epsilons_[2];  // of the queries and the keys
  size_t key_pitch_;

  struct ScratchOffsets {
    size_t transposed_keys, packed_queries, factors, integer_weights;
  };
  ScratchOffsets offsets_{};
  size_t scratch_bytes_ = 0;
};

}  // namespace octavo::ops
