#include "ops/attention/window_attention.h"

#include <cassert>

namespace octavo::ops {
namespace {

// Converts a natural logarithm to an integer score.
constexpr float kIntegerScoreUnit = 1.44269502F * (1 << kScoreFractionBits);

// The weights of an int8 kernel are signed. Another zero point than 128 would add a term per key to the dot products.
const MultiplyKernel& select_key_kernel(const AttentionInputs& inputs, const Kernels& kernels) {
  const bool can_use_int8 = inputs.is_integer() && inputs.queries.zero_point == 128 && kernels.int8.multiply != nullptr;
  return can_use_int8 ? kernels.int8 : inputs.get_wide_kernel(kernels);
}

void stage_signed_bytes(const uint8_t* quantized, int element_count, int /*offset*/, void* staging_buffer) {
  for (int i = 0; i < element_count; ++i) static_cast<uint8_t*>(staging_buffer)[i] = quantized[i] ^ 128;
}

Stager make_query_stager(const TensorView& queries, const MultiplyKernel& kernel) {
  return kernel.element_bytes == 1 ? Stager(queries, 1, stage_signed_bytes) : Stager(queries, kernel);
}

}  // namespace

WindowAttention::WindowAttention(const WindowAttentionProblem& problem, const Kernels& kernels)
    : kernels_(kernels),
      key_kernel_(select_key_kernel(problem.inputs, kernels)),
      value_kernel_(problem.inputs.get_wide_kernel(kernels)),
      softmax_(problem.inputs.is_integer() ? kernels.attention->integer_softmax : kernels.attention->float_softmax),
      query_stager_(make_query_stager(problem.inputs.queries, key_kernel_)),
      key_stager_(problem.inputs.keys, key_kernel_),
      value_stager_(problem.inputs.values, value_kernel_),
      key_depth_(problem.inputs.keys.channel_count / static_cast<int>(problem.scale.size())),
      value_depth_(problem.inputs.values.channel_count / static_cast<int>(problem.scale.size())),
      block_size_(kQueryBlockVectors * kernels.lane_count) {
  assert(key_kernel_.lane_count == kernels.lane_count && key_kernel_.max_block_width >= kQueryBlockVectors);
  assert(value_kernel_.lane_count == kernels.lane_count && value_kernel_.max_block_width >= kQueryBlockVectors);
  const float score_unit = problem.inputs.is_integer() ? kIntegerScoreUnit : 1;
  for (const float scale : problem.scale) scale_.push_back(scale * score_unit);
  pack_bias(problem, score_unit);

  const int query_count = round_up(problem.query_height * problem.query_width, block_size_);
  const int key_count = problem.key_height * problem.key_width;
  const size_t value_channel_count = problem.inputs.values.channel_count;
  const size_t block_bytes = sizeof(float) * block_size_;
  ScratchLayout layout;
  offsets_ = {.queries = query_stager_.add_buffer(layout, query_count),
              .keys = key_stager_.add_buffer(layout, key_count),
              .values = value_stager_.add_buffer(layout, key_count),
              .transposed_values = layout.add_buffer(value_channel_count * get_value_pitch(key_count)),
              .bias_offsets = layout.add_buffer(sizeof(int32_t) * key_count),
              .zero_key = key_stager_.add_buffer(layout, 1),
              .packed_queries = layout.add_buffer(block_bytes * (key_depth_ + kTransposeTileBytes)),
              .query_terms = layout.add_buffer(block_bytes),
              .scores = layout.add_buffer(block_bytes * (key_count + 1)),
              .reciprocal_sums = layout.add_buffer(block_bytes),
              .accumulators = layout.add_buffer(block_bytes * value_depth_),
              .results = layout.add_row(query_count * value_channel_count, sizeof(float))};
  scratch_bytes_ = layout.size();
}

// A relative bias is expanded only along the query's column, to [key column][query row - key row][query column]. The
// biases of the next key row then start one row of that table earlier.
void WindowAttention::pack_bias(const WindowAttentionProblem& problem, float score_unit) {
  const int query_count = problem.query_height * problem.query_width;
  const int key_count = problem.key_height * problem.key_width;
  if (problem.bias.empty()) {
    bias_.resize(query_count + block_size_);
    return;
  }
  const int row_count = problem.query_height + problem.key_height - 1;
  const int column_count = problem.query_width + problem.key_width - 1;
  bias_column_stride_ = problem.is_bias_relative ? row_count * problem.query_width : query_count;
  bias_row_stride_ = problem.is_bias_relative ? -problem.query_width : problem.key_width * query_count;
  bias_origin_ = problem.is_bias_relative ? (problem.key_height - 1) * problem.query_width : 0;
  bias_head_stride_ = ptrdiff_t{bias_column_stride_} * (problem.is_bias_relative ? problem.key_width : key_count);
  bias_.resize(bias_head_stride_ * scale_.size() + block_size_);
  float* dst = bias_.data();
  for (size_t head = 0; head < scale_.size(); ++head) {
    const float* table = &problem.bias[head * (problem.bias.size() / scale_.size())];
    if (!problem.is_bias_relative) {
      for (int key = 0; key < key_count; ++key) {
        for (int query = 0; query < query_count; ++query) *dst++ = table[query * key_count + key] * score_unit;
      }
      continue;
    }
    for (int key_x = 0; key_x < problem.key_width; ++key_x) {
      for (int row = row_count - 1; row >= 0; --row) {
        for (int column = key_x + problem.query_width - 1; column >= key_x; --column)
          *dst++ = table[row * column_count + column] * score_unit;
      }
    }
  }
}

float WindowAttention::estimate_cost(int key_count) const {
  const float softmax_cost = value_kernel_.element_bytes == 2 ? 15 : 26;
  const float score_cost =
      static_cast<float>(divide_round_up(key_depth_, key_kernel_.dot_depth)) * key_kernel_.iteration_cost +
      softmax_cost +
      static_cast<float>(value_depth_) * value_kernel_.iteration_cost / static_cast<float>(value_kernel_.dot_depth);
  const auto transpose_cost = static_cast<float>(key_depth_ + 2 * value_depth_);
  return static_cast<float>(scale_.size()) *
         (score_cost * static_cast<float>(key_count) / static_cast<float>(kernels_.lane_count) + transpose_cost);
}

ptrdiff_t WindowAttention::get_value_pitch(int key_count) const {
  return static_cast<ptrdiff_t>(compute_conflict_free_pitch(size_t{1} * key_count * value_kernel_.element_bytes));
}

void WindowAttention::pack_keys(const RowBuffer& keys, const RowBuffer& values, const Region& window,
                                const Region& attended_region, const Region& image, std::byte* scratch) const {
  const int key_count = attended_region.y.size() * attended_region.x.size();
  key_stager_.stage_region(keys, attended_region, image, scratch + offsets_.keys);
  value_stager_.stage_region(values, attended_region, image, scratch + offsets_.values);
  get_transpose_kernel(kernels_, value_kernel_.element_bytes)(
      scratch + offsets_.values, value_stager_.get_pixel_bytes(), key_count,
      value_depth_ * static_cast<int>(scale_.size()), scratch + offsets_.transposed_values, get_value_pitch(key_count));
  if (key_kernel_.element_bytes == 1) key_stager_.fill_zeros(1, scratch + offsets_.zero_key);
  auto* bias_offset = get_scratch_pointer<int32_t>(scratch, offsets_.bias_offsets);
  for (int y = attended_region.y.begin; y < attended_region.y.end; ++y) {
    const int row_offset = bias_origin_ + (y - window.y.begin) * bias_row_stride_;
    for (int x = attended_region.x.begin; x < attended_region.x.end; ++x)
      *bias_offset++ = row_offset + (x - window.x.begin) * bias_column_stride_;
  }
}

void WindowAttention::compute_dot_products(int head, const std::byte* queries, int key_count,
                                           std::byte* scratch) const {
  const int head_bytes = key_depth_ * key_kernel_.element_bytes;
  const int group_bytes = key_kernel_.dot_depth * key_kernel_.element_bytes;
  const ptrdiff_t iteration_bytes = ptrdiff_t{group_bytes} * block_size_;
  std::byte* const packed_queries = scratch + offsets_.packed_queries;
  get_transpose_kernel(kernels_, group_bytes)(queries + head * head_bytes, query_stager_.get_pixel_bytes(), block_size_,
                                              divide_round_up(std::max(head_bytes, kTransposeTileBytes), group_bytes),
                                              packed_queries, iteration_bytes);
  if (const int tail_bytes = head_bytes % group_bytes; tail_bytes != 0) {
    // The last group extends into the next head. Zeros in the queries cancel that part of the keys.
    const uint64_t group_mask = (uint64_t{1} << (8 * tail_bytes)) - 1;
    const uint64_t mask = group_bytes == 8 ? group_mask : group_mask | group_mask << 32;
    std::byte* const last_groups = packed_queries + head_bytes / group_bytes * iteration_bytes;
    for (ptrdiff_t offset = 0; offset < iteration_bytes; offset += sizeof mask) {
      uint64_t groups = 0;
      std::memcpy(&groups, last_groups + offset, sizeof groups);
      groups &= mask;
      std::memcpy(last_groups + offset, &groups, sizeof groups);
    }
  }
  SpanProduct product{scratch + offsets_.zero_key, key_stager_.get_pixel_bytes(), 1, key_depth_, packed_queries,
                      kQueryBlockVectors};
  if (key_kernel_.element_bytes == 1) {
    // 8-bit keys retain their zero point, so each dot product starts at minus that of a key of zeros.
    auto* query_terms = get_scratch_pointer<int32_t>(scratch, offsets_.query_terms);
    product.run(key_kernel_, query_terms, block_size_);
    for (int32_t& term : std::span(query_terms, block_size_)) term = -term;
    product.initial_accumulators = query_terms;
  }
  product.activations = scratch + offsets_.keys + head * head_bytes;
  product.pixel_count = key_count;
  product.run(key_kernel_, scratch + offsets_.scores, block_size_);
}

const float* WindowAttention::attend(const RowBuffer& queries, const Region& window, const Region& region,
                                     int key_count, std::byte* scratch) const {
  const int query_count = region.y.size() * window.x.size();
  const ptrdiff_t query_bytes = query_stager_.get_pixel_bytes();
  query_stager_.stage_region(queries, {region.y, window.x}, region, scratch + offsets_.queries);
  query_stager_.fill_zeros(round_up(query_count, block_size_) - query_count,
                           scratch + offsets_.queries + query_count * query_bytes);

  const ptrdiff_t value_pitch = get_value_pitch(key_count);
  const ptrdiff_t channel_count = value_depth_ * std::ssize(scale_);
  const float* const bias = bias_.data() + ptrdiff_t{region.y.begin - window.y.begin} * window.x.size();
  std::byte* const scores = scratch + offsets_.scores;
  std::byte* const accumulators = scratch + offsets_.accumulators;
  auto* const reciprocal_sums = get_scratch_pointer<float>(scratch, offsets_.reciprocal_sums);
  auto* const results = get_scratch_pointer<float>(scratch, offsets_.results);
  const TransposeFunction transpose_floats = get_transpose_kernel(kernels_, sizeof(float));
  for (int head = 0; head < std::ssize(scale_); ++head) {
    const std::byte* const values = scratch + offsets_.transposed_values + head * value_depth_ * value_pitch;
    for (int query = 0; query < query_count; query += block_size_) {
      compute_dot_products(head, scratch + offsets_.queries + query * query_bytes, key_count, scratch);
      softmax_.compute_weights({scores, key_count, scale_[head], bias + head * bias_head_stride_ + query,
                                get_scratch_pointer<int32_t>(scratch, offsets_.bias_offsets), reciprocal_sums});
      SpanProduct{values, value_pitch, value_depth_, key_count, scores, kQueryBlockVectors}.run(
          value_kernel_, accumulators, block_size_);
      softmax_.normalize(accumulators, value_depth_, reciprocal_sums);
      transpose_floats(accumulators, ptrdiff_t{sizeof(float)} * block_size_, value_depth_, block_size_,
                       reinterpret_cast<std::byte*>(results + query * channel_count + head * value_depth_),
                       ptrdiff_t{sizeof(float)} * channel_count);
    }
  }
  return results;
}

}  // namespace octavo::ops
