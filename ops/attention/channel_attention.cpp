#include "ops/attention/channel_attention.h"

#include <cassert>
#include <cmath>

#include "ops/conv/packing.h"

namespace octavo::ops {
namespace {

// The integer weight that represents a probability of 1.
constexpr float kWeightUnit = 0x1p14F;

}  // namespace

ChannelAttention::ChannelAttention(const ChannelAttentionProblem& problem, const Kernels& kernels)
    : query_stager(problem.inputs.queries, problem.inputs.get_wide_kernel(kernels)),
      key_stager(problem.inputs.keys, problem.inputs.get_wide_kernel(kernels)),
      value_stager(problem.inputs.values, problem.inputs.get_wide_kernel(kernels)),
      kernels_(kernels),
      kernel_(problem.inputs.get_wide_kernel(kernels)),
      is_integer_(problem.inputs.is_integer()),
      channel_count_(problem.inputs.values.channel_count),
      depth_(channel_count_ / static_cast<int>(problem.scale.size())),
      padded_depth_(round_up(depth_, kernel_.lane_count)),
      weight_blocks_(compute_weight_blocks(kernel_, depth_)),
      scale_(problem.scale.begin(), problem.scale.end()),
      is_normalized_(problem.is_normalized),
      epsilons_{problem.query_epsilon, problem.key_epsilon},
      key_pitch_(compute_conflict_free_pitch(size_t{1} * problem.max_pixel_count * kernel_.element_bytes)) {
  assert(kernel_.lane_count == kernels.lane_count && kernel_.dot_depth <= 2);
  ScratchLayout layout;
  offsets_ = {.transposed_keys = layout.add_buffer(key_pitch_ * channel_count_),
              .packed_queries = layout.add_buffer(get_packed_bytes(problem.max_pixel_count)),
              .factors = layout.add_row(size_t{2} * channel_count_, sizeof(float)),
              .integer_weights = layout.add_buffer(sizeof(int16_t) * depth_ * padded_depth_)};
  scratch_bytes_ = layout.size();
}

float ChannelAttention::estimate_product_cost() const {
  const float head_cost = compute_product_cost(kernel_, depth_, divide_round_up(depth_, kernel_.dot_depth), 1);
  return static_cast<float>(scale_.size()) * head_cost + static_cast<float>(channel_count_);
}

void ChannelAttention::pack_weights(const std::byte* rows, ptrdiff_t row_bytes, int row_count,
                                    std::byte* packed_weights) const {
  for (const Range block : weight_blocks_) {
    const std::byte* const src = rows + ptrdiff_t{block.begin} * kernel_.element_bytes;
    const ptrdiff_t block_bytes = ptrdiff_t{block.size()} * kernel_.element_bytes;
    if (kernel_.dot_depth == 2) {
      kernels_.attention->interleave_row_pairs(src, row_bytes, row_count, block.size(), packed_weights);
    } else {
      for (ptrdiff_t row = 0; row < row_count; ++row)
        std::memcpy(packed_weights + row * block_bytes, src + row * row_bytes, block_bytes);
    }
    packed_weights += round_up(row_count, kernel_.dot_depth) * block_bytes;
  }
}

void ChannelAttention::compute_gram_sums(const std::byte* queries, const std::byte* keys, PixelLayout layout,
                                         void* sums, std::byte* scratch) const {
  const ptrdiff_t stride_bytes = layout.pixel_stride * key_stager.get_pixel_bytes();
  const auto key_pitch = static_cast<ptrdiff_t>(key_pitch_);
  std::byte* const transposed_keys = scratch + offsets_.transposed_keys;
  std::byte* const packed_queries = scratch + offsets_.packed_queries;
  get_transpose_kernel(kernels_, kernel_.element_bytes)(keys, stride_bytes, layout.pixel_count, channel_count_,
                                                        transposed_keys, key_pitch);
  auto* next_sums = static_cast<std::byte*>(sums);
  for (ptrdiff_t channel = 0; channel < channel_count_; channel += depth_) {
    pack_weights(queries + channel * kernel_.element_bytes, stride_bytes, layout.pixel_count, packed_queries);
    const SpanProduct product{
        transposed_keys + channel * key_pitch, key_pitch, depth_, layout.pixel_count, packed_queries,
        padded_depth_ / kernel_.lane_count};
    product.run(kernel_, next_sums, padded_depth_);
    next_sums += sizeof(float) * depth_ * padded_depth_;
  }
  if (!is_normalized_) return;
  const auto sum_squares = is_integer_ ? kernels_.attention->sum_int16_squares : kernels_.attention->sum_float_squares;
  for (const std::byte* pixels : {queries, keys}) {
    sum_squares(pixels, ptrdiff_t{layout.pixel_stride} * channel_count_, layout.pixel_count, channel_count_, next_sums);
    next_sums += sizeof(float) * channel_count_;
  }
}

void ChannelAttention::compute_weights(float* sums, std::byte* packed_weights, std::byte* scratch) const {
  auto* const factors = get_scratch_pointer<float>(scratch, offsets_.factors);
  std::fill_n(factors, 2 * channel_count_, 1.0F);
  if (is_normalized_) {
    for (int i = 0; i < 2 * channel_count_; ++i) {
      const float norm = std::sqrt(sums[get_matrix_sum_count() + i]);
      const float epsilon = epsilons_[i < channel_count_ ? 0 : 1];
      factors[i] = 1 / (norm > epsilon ? norm : epsilon);
    }
  }
  const int weight_count = depth_ * padded_depth_;
  for (ptrdiff_t head = 0; head < std::ssize(scale_); ++head, packed_weights += get_packed_bytes(depth_)) {
    float* const weights = sums + head * weight_count;
    const float* const query_factors = factors + head * depth_;
    kernels_.attention->compute_channel_softmax(weights, depth_, query_factors, query_factors + channel_count_,
                                                scale_[head]);
    const auto* rows = reinterpret_cast<const std::byte*>(weights);
    if (is_integer_) {
      constexpr float kMagicBias = 12582912.0F;  // leaves the rounded integer in the low bits
      auto* const integer_weights = get_scratch_pointer<int16_t>(scratch, offsets_.integer_weights);
      for (int i = 0; i < weight_count; ++i)
        integer_weights[i] = static_cast<int16_t>(std::bit_cast<int32_t>(weights[i] * kWeightUnit + kMagicBias));
      rows = scratch + offsets_.integer_weights;
    }
    pack_weights(rows, ptrdiff_t{padded_depth_} * kernel_.element_bytes, depth_, packed_weights);
  }
}

void ChannelAttention::apply_weights(const std::byte* packed_weights, const std::byte* values, PixelLayout layout,
                                     std::byte* accumulators) const {
  for (ptrdiff_t channel = 0; channel < channel_count_; channel += depth_, packed_weights += get_packed_bytes(depth_)) {
    const SpanProduct product{values + channel * kernel_.element_bytes,
                              layout.pixel_stride * value_stager.get_pixel_bytes(),
                              layout.pixel_count,
                              depth_,
                              packed_weights,
                              padded_depth_ / kernel_.lane_count};
    product.run(kernel_, accumulators + channel * sizeof(float), layout.pixel_stride * get_accumulator_pitch());
  }
}

void ChannelAttention::convert_accumulators(const std::byte* accumulators, int pixel_count, float* results) const {
  const int channel_count = channel_count_;
  for (int pixel = 0; pixel < pixel_count; ++pixel, results += channel_count) {
    const std::byte* const src = accumulators + sizeof(float) * pixel * get_accumulator_pitch();
    if (!is_integer_) {
      std::memcpy(results, src, sizeof(float) * channel_count);
      continue;
    }
    for (int c = 0; c < channel_count; ++c)
      results[c] = static_cast<float>(reinterpret_cast<const int32_t*>(src)[c]) * (1 / kWeightUnit);
  }
}

}  // namespace octavo::ops
