// Attention between the pixels of one window.
//
// The queries are in the vector lanes, as the weights of a MultiplyKernel, and keys and value channels are broadcast.
// The softmax therefore needs no horizontal reduction, and no lane is wasted at any head size. For each head and block
// of queries, one product gives scores[key][query], the softmax kernel turns them in place into the weights of a second
// product, and that gives results[channel][query]. Only one block's scores exist at a time.
#pragma once

#include <span>
#include <vector>

#include "ops/attention/operands.h"

namespace octavo::ops {

struct WindowAttentionProblem {
  AttentionInputs inputs;
  int query_height = 0;
  int query_width = 0;
  int key_height = 0;  // without a bias, only the product of these two matters, as a limit
  int key_width = 0;
  std::span<const float> scale;  // see format::WindowAttention
  std::span<const float> bias;
  bool is_bias_relative = false;
};

class WindowAttention {
 public:
  WindowAttention(const WindowAttentionProblem& problem, const Kernels& kernels);

  size_t get_weight_bytes() const { return bias_.size() * sizeof(float); }
  size_t get_scratch_bytes() const { return scratch_bytes_; }
  // Estimated vector instructions per query.
  float estimate_cost(int key_count) const;

  // Prepares `scratch` for attention to attended_region, a part of `window`. Its pixels outside `image` are zeros.
  void pack_keys(const RowBuffer& keys, const RowBuffer& values, const Region& window, const Region& attended_region,
                 const Region& image, std::byte* scratch) const;
  // Computes the queries in `region`, a part of `window`, against the key_count packed keys. Returns their results as
  // [row of region][column of window][channel].
  const float* attend(const RowBuffer& queries, const Region& window, const Region& region, int key_count,
                      std::byte* scratch) const;

 private:
  void pack_bias(const WindowAttentionProblem& problem, float score_unit);
  void compute_dot_products(int head, const std::byte* queries, int key_count, std::byte* scratch) const;
  ptrdiff_t get_value_pitch(int key_count) const;

  const Kernels& kernels_;
  const MultiplyKernel& key_kernel_;
  const MultiplyKernel& value_kernel_;
  const WindowSoftmaxKernels& softmax_;
  Stager query_stager_;
  Stager key_stager_;
  Stager value_stager_;
  int key_depth_;  // channels per head
  int value_depth_;
  int block_size_;  // in queries
  std::vector<float> scale_;

  // The biases of a head and a key are contiguous in the row-major index of the query.
  AlignedVector<float> bias_;
  ptrdiff_t bias_head_stride_ = 0;
  int bias_origin_ = 0;
  int bias_row_stride_ = 0;  // per key row
  int bias_column_stride_ = 0;

  struct ScratchOffsets {
    size_t queries, keys, values, transposed_values, bias_offsets, zero_key;
    size_t packed_queries, query_terms, scores, reciprocal_sums, accumulators, results;
  };
  ScratchOffsets offsets_{};
  size_t scratch_bytes_ = 0;
};

}  // namespace octavo::ops
