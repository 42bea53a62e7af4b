// Attention between channels: the first matrix product sums over pixels.
#include <algorithm>

#include "converter/lift/attention_operands.h"

namespace octavo::lift {

TensorView lift_channel_attention(Builder& builder, const AttentionScores& scores, const TensorView& values) {
  using enum AxisSplit::Kind;
  Operands operands{swap_last_dimensions(scores.queries), scores.transposed_keys, swap_last_dimensions(values)};
  for (const size_t i : {1, 2}) check_operands(operands[0], operands[i], true);
  const PerAxis<AxisSplit> split{get_axis_split(operands[0], Factor::Axis::kY),
                                 get_axis_split(operands[0], Factor::Axis::kX)};
  const bool has_windows = split.y.kind == kWindows && split.x.kind == kWindows;
  const auto is_unsupported = [&](Factor::Axis axis) {
    return select_axis(axis, split).kind == kWindows && has_axis(operands[0], axis) && !has_windows;
  };
  if (std::ranges::any_of(kSpatialAxes, is_unsupported) ||
      builder.get_channel_count(scores.queries.id) != builder.get_channel_count(values.id) ||
      scores.epsilons[0].has_value() != scores.epsilons[1].has_value())
    throw_unsupported_layout(scores.queries, scores.transposed_keys);
  constexpr int64_t kProbeExtent = 64;
  const ScoreLayout layout = make_score_layout(
      builder, scores.queries, swap_last_dimensions(scores.transposed_keys),
      builder.find_input_size(values.id, {kProbeExtent * split.y.period, kProbeExtent * split.x.period}));
  const ScoreFunction function = evaluate_score_steps(builder, scores.steps, layout);
  check_weight_shape(builder, layout, function.output_shape, values);
  if (!function.bias.empty())
    source::throw_unsupported("attention between channels has a bias or a mask, which is not supported");
  const double scale =
      scores.epsilons[0] ? 1 : extract_scale(builder, operands[0]) * extract_scale(builder, operands[1]);
  using Grouping = format::ChannelAttention::Grouping;
  const format::ChannelAttention op{.grouping = has_windows ? Grouping::kWindows : Grouping::kPhases,
                                    .period = {split.y.period, split.x.period},
                                    .scale = multiply_scales(function.scale, scale),
                                    .is_normalized = scores.epsilons[0].has_value(),
                                    .query_epsilon = static_cast<float>(scores.epsilons[0].value_or(0)),
                                    .key_epsilon = static_cast<float>(scores.epsilons[1].value_or(0))};
  std::vector<Id> inputs;
  for (const TensorView& operand : operands) inputs.push_back(gather_heads(builder, operand));
  return make_output_view(builder, values, builder.add_node(op, inputs, builder.get_channel_count(values.id)));
}

}  // namespace octavo::lift
