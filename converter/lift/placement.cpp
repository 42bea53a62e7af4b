#include "converter/lift/placement.h"

#include <algorithm>
#include <cassert>

#include "converter/lift/broadcast.h"
#include "format/limits.h"

namespace octavo::lift {
namespace {

using Axis = Factor::Axis;

// Pads `part` to `length` along `axis`, so that it starts at `offset`. Every tile depends on the edge of a padded
// tensor, however distant. So a part of static extent goes through a pool with one-pixel bins, which materializes it.
Id pad_to_offset(Builder& builder, Id part, Axis axis, const Symbol& offset, const Symbol& length) {
  const Size size = builder.get_size(part);
  if (!select_axis(axis, size).is_dynamic() && length.is_dynamic() && !builder.network[part].inputs.empty()) {
    // kMax preserves the quantization and needs less memory. kAverage propagates the NaN that marks invalid input.
    const bool uses_max = builder.network[part].quantization || builder.network[part].is_approximate;
    const format::CellPool copy{uses_max ? format::Reduction::kMax : format::Reduction::kAverage, {0, 0}};
    part = builder.add_node(copy, {part}, builder.get_channel_count(part), size);
  }
  return add_pad_slice(builder, part, axis, 0 - offset, length);
}

// If all `sources` have the same scale and zero point, requantizes `result`, which keeps later layers in int8.
Id restore_quantization(Builder& builder, Id result, const std::vector<Id>& sources) {
  assert(!sources.empty());
  std::vector<std::optional<ir::QuantizationParams>> quantizations;
  quantizations.reserve(sources.size());
  for (const Id source : sources) quantizations.push_back(builder.network[source].quantization);
  if (!quantizations[0]) return result;
  ir::QuantizationParams common_quantization = *quantizations[0];
  for (const std::optional<ir::QuantizationParams>& quantization : quantizations) {
    if (!quantization || quantization->scale != common_quantization.scale ||
        quantization->zero_point != common_quantization.zero_point)
      return result;
    common_quantization.min_level = std::min(common_quantization.min_level, quantization->min_level);
    common_quantization.max_level = std::max(common_quantization.max_level, quantization->max_level);
  }
  return builder.add_node(ir::Quantize{common_quantization}, {result}, builder.get_channel_count(result));
}

Id sum_padded_parts(Builder& builder, const std::vector<Id>& parts) {
  Id sum = parts[0];
  for (size_t i = 1; i < parts.size(); ++i) {
    sum = builder.add_node(ir::Elementwise{ir::Function::kAdd}, {sum, parts[i]}, builder.get_channel_count(sum));
  }
  return restore_quantization(builder, sum, parts);
}

// Expands each pixel to placement.step pixels with the channels `sources`, then pads to the extent of `data`.
Id upsample_and_pad(Builder& builder, Id input, Id data, const AxisPlacement& placement, std::vector<int32_t> sources) {
  ir::Rearrange upsample{.source_channels = std::move(sources)};
  (placement.axis == Axis::kY ? upsample.block.y : upsample.block.x) = placement.step;
  return pad_to_offset(builder, builder.add_rearrange(upsample, {input}), placement.axis, placement.start,
                       select_axis(placement.axis, builder.get_size(data)));
}

}  // namespace

Id add_pad_slice(Builder& builder, Id input, Axis axis, const Symbol& start, const Symbol& length, int32_t stride) {
  assert(axis != Axis::kChannel);
  Size size = builder.get_size(input);
  if (stride == 1 && start.equals_constant(0) && length.has_same_formula(select_axis(axis, size))) return input;
  Size origin;
  select_axis(axis, origin) = start;
  select_axis(axis, size) = length;
  format::PadSlice op{{origin.y.to_expression(), origin.x.to_expression()},
                      {size.y.to_expression(), size.x.to_expression()}};
  select_axis(axis, op.stride) = stride;
  return builder.add_node(ir::PadSlice{op}, {input}, builder.get_channel_count(input), size);
}

TensorView constant_to_tensor(const Call& call, const Constant& constant, TensorView reference) {
  Builder& builder = call.builder;
  for (size_t dimension = 0; dimension < std::min(reference.rank(), constant.shape.size()); ++dimension) {
    Dimension& factors = reference.dimensions[dimension];
    if (factors.size() != 1 || !factors[0].is_dynamic || factors[0].size == constant.shape[dimension]) continue;
    const auto length = static_cast<double>(constant.shape[dimension]);
    reference.id = add_pad_slice(builder, reference.id, factors[0].axis, 0, length);
    factors = make_dimension(factors[0].axis, length);
  }
  return broadcast_constant_to_tensor(builder, call.allocator, constant, reference);
}

Id concatenate_pixels(Builder& builder, const std::vector<Id>& parts, Axis axis) {
  std::vector<Symbol> offsets{0};
  for (const Id part : parts) offsets.push_back(offsets.back() + select_axis(axis, builder.get_size(part)));
  std::vector<Id> padded_parts;
  padded_parts.reserve(parts.size());
  for (size_t i = 0; i < parts.size(); ++i) {
    if (builder.get_channel_count(parts[i]) != builder.get_channel_count(parts[0])) {
      source::throw_malformed("the inputs must have the same channel count, but have ",
                              builder.get_channel_count(parts[0]), " and ", builder.get_channel_count(parts[i]));
    }
    padded_parts.push_back(pad_to_offset(builder, parts[i], axis, offsets[i], offsets.back()));
  }
  return sum_padded_parts(builder, padded_parts);
}

Id pad_circularly(Builder& builder, Id input, Axis axis, const Symbol& pad_begin, const Symbol& pad_end) {
  const Symbol cropped_length =
      select_axis(axis, builder.get_size(input)) + pad_begin.clamp_max(0) + pad_end.clamp_max(0);
  const Id center = add_pad_slice(builder, input, axis, 0 - pad_begin.clamp_max(0), cropped_length);
  const Symbol length = select_axis(axis, builder.get_size(center));
  const Symbol leading_padding = pad_begin.clamp_min(0);
  const Symbol trailing_padding = pad_end.clamp_min(0);
  builder.require_equal((leading_padding.clamp_min(trailing_padding) - length).is_positive(), 0,
                        "the circular padding exceeds the input size");
  const Symbol padded_length = length + (leading_padding + trailing_padding);
  std::vector<Id> parts{add_pad_slice(builder, center, axis, 0 - leading_padding, padded_length)};
  // No tensor may be empty, so a computed padding of 0 becomes one pixel that lies outside the result.
  if (!leading_padding.equals_constant(0)) {
    const Symbol wrap_length = leading_padding.clamp_min(1);
    const Id trailing_slice = add_pad_slice(builder, center, axis, length - wrap_length, wrap_length);
    parts.push_back(pad_to_offset(builder, trailing_slice, axis, leading_padding - wrap_length, padded_length));
  }
  if (!trailing_padding.equals_constant(0)) {
    const Id leading_slice = add_pad_slice(builder, center, axis, 0, trailing_padding.clamp_min(1));
    parts.push_back(pad_to_offset(builder, leading_slice, axis, length + leading_padding, padded_length));
  }
  return sum_padded_parts(builder, parts);
}

Id pad_updates(Builder& builder, Id updates, Id data, const std::vector<AxisPlacement>& placements) {
  const int32_t channel_count = builder.get_channel_count(updates);
  for (const AxisPlacement& placement : placements) {
    std::vector<int32_t> sources(check_range(int64_t{placement.step} * channel_count, 1, format::kMaxChannels,
                                             "the index step times the channel count"));
    for (int32_t i = 0; i < std::ssize(sources); ++i) sources[i] = i % channel_count;
    updates = upsample_and_pad(builder, updates, data, placement, std::move(sources));
  }
  return updates;
}

Id select_updated_pixels(Builder& builder, Id updated_data, Id data, Id updates,
                         const std::vector<AxisPlacement>& placements) {
  const format::SizeExpression zero = Symbol().to_expression();
  // Channel 0 is the mask. Channel 1 supplies the zeros between strided updates.
  Id mask =
      builder.add_ramp({{Symbol(1).to_expression(), {zero, zero}}, {zero, {zero, zero}}}, builder.get_size(updates));
  for (const AxisPlacement& placement : placements) {
    std::vector<int32_t> sources(size_t{2} * placement.step, 1);
    sources[0] = 0;
    mask = upsample_and_pad(builder, mask, data, placement, std::move(sources));
  }
  const int32_t channel_count = builder.get_channel_count(data);
  mask = builder.add_rearrange({.source_channels = std::vector<int32_t>(channel_count)}, {mask});
  const Id result = builder.add_node(ir::Elementwise{ir::Function::kSelect}, {mask, updated_data, data}, channel_count);
  return restore_quantization(builder, result, {updated_data, data});
}

}  // namespace octavo::lift
