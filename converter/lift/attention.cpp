// Attention: softmax(scale * Q K^T + bias + mask) V, from MatMul, Einsum or Attention nodes.
//
// The first product gives AttentionScores, which add no node. The second one reads the kind of attention from the
// factors of the three views: pixels attend to pixels if the first product sums over channels, and otherwise channels
// attend to channels.
#include <algorithm>
#include <cmath>

#include "converter/lift/attention_operands.h"

namespace octavo::lift {
namespace {

using source::throw_unsupported;

// Input `index` of the product is normalized along the summed dimension, if fuse_attention_patterns() found that.
std::optional<double> read_epsilon(const Call& call, const TensorView& operand, size_t index) {
  const std::string suffix = std::to_string(index);
  if (!call.node.attributes.contains("axis" + suffix)) return std::nullopt;
  if (source::resolve_axis(source::get_int_attribute(call.node, "axis" + suffix, 0), operand.rank()) + 1 + index !=
      operand.rank())
    throw_unsupported("input ", index,
                      " is normalized along a dimension other than the one that the product sums over");
  return source::get_float_attribute(call.node, "epsilon" + suffix, 0);
}

AttentionScores make_scores(const Call& call, TensorView queries, TensorView transposed_keys) {
  if (std::min(queries.rank(), transposed_keys.rank()) < 2) throw_unsupported_layout(queries, transposed_keys);
  const std::array epsilons{read_epsilon(call, queries, 0), read_epsilon(call, transposed_keys, 1)};
  const size_t rank = std::max(queries.rank(), transposed_keys.rank());
  for (TensorView* operand : {&queries, &transposed_keys})
    *operand = insert_dimensions(*operand, 0, rank - operand->rank());
  const Shape query_shape = get_example_shape(call.builder, queries);
  Shape key_shape = get_example_shape(call.builder, swap_last_dimensions(transposed_keys));
  key_shape[rank - 2] = query_shape[rank - 2];
  if (key_shape != query_shape) throw_unsupported_layout(queries, transposed_keys);
  return {std::move(queries), std::move(transposed_keys), epsilons};
}

TensorView apply_scores(Builder& builder, const AttentionScores& scores, const TensorView& values) {
  if (values.rank() < 2) throw_unsupported_layout(scores.queries, values);
  return is_spatial(scores.queries.dimensions.back()) ? lift_channel_attention(builder, scores, values)
                                                      : lift_window_attention(builder, scores, values);
}

// Transposes `value`, whose dimensions have `labels`, to the order of target_labels.
Value transpose_labels(const Value& value, const std::string& labels, const std::string& target_labels) {
  const auto* tensor = std::get_if<TensorView>(&value);
  if (tensor == nullptr && labels == target_labels) return value;
  if (tensor == nullptr || tensor->rank() != labels.size() || !std::ranges::is_permutation(labels, target_labels)) {
    throw_unsupported("the equation is not supported for the operand ", source::quote_name(labels),
                      ": only the two matrix products of an attention layer are");
  }
  std::vector<size_t> permutation;
  for (const char label : target_labels) permutation.push_back(labels.find(label));
  return transpose_view(*tensor, permutation);
}

Value multiply_values(const Call& call, const Value& a, const Value& b) {
  const auto* rhs = std::get_if<TensorView>(&b);
  if (const auto* scores = std::get_if<AttentionScores>(&a); scores != nullptr && rhs != nullptr)
    return apply_scores(call.builder, *scores, *rhs);
  if (const auto* lhs = std::get_if<TensorView>(&a); lhs != nullptr && rhs != nullptr)
    return make_scores(call, *lhs, *rhs);
  throw_unsupported(
      "the matrix product is supported only with constant weights as its second input, and in attention of the form "
      "softmax(Q K^T) V");
}

// An equation such as "bhid,bhjd->bhij": one label is summed over, and one is unique to each operand.
Value lift_einsum(const Call& call) {
  std::string equation = source::get_string_attribute(call.node, "equation", "");
  std::erase(equation, ' ');
  const size_t comma = equation.find(',');
  const size_t arrow = equation.find("->");
  if (comma >= arrow || arrow == std::string::npos || equation.find('.') != std::string::npos) {
    throw_unsupported("the equation ", source::quote_name(equation),
                      " must have two operands, a result and no ellipsis, as in 'bid,bjd->bij'");
  }
  const std::string a = equation.substr(0, comma);
  const std::string b = equation.substr(comma + 1, arrow - comma - 1);
  const std::string output = equation.substr(arrow + 2);
  const auto select_labels = [&](const std::string& labels, bool is_in_a, bool is_in_b, bool is_in_output) {
    std::string selection;
    for (size_t i = 0; i < labels.size(); ++i) {
      const auto contains_label = [&](const std::string& text) { return text.find(labels[i]) != std::string::npos; };
      if (labels.find(labels[i]) == i && contains_label(a) == is_in_a && contains_label(b) == is_in_b &&
          contains_label(output) == is_in_output)
        selection += labels[i];
    }
    return selection;
  };
  const std::string shared = select_labels(call.is_input<AttentionScores>(0) ? a : output, true, true, true);
  const std::string row = select_labels(a, true, false, true);
  const std::string summed = select_labels(a, true, true, false);
  const std::string column = select_labels(b, false, true, true);
  if (row.size() != 1 || summed.size() != 1 || column.size() != 1)
    throw_unsupported("the equation ", source::quote_name(equation),
                      " must be a product of two matrices or of two stacks of them");
  const Value product = multiply_values(call, transpose_labels(call.get_value(0), a, shared + row + summed),
                                        transpose_labels(call.get_value(1), b, shared + summed + column));
  return transpose_labels(product, shared + row + column, output);
}

// ONNX's Attention, as scaled_dot_product_attention is exported.
Value lift_attention(const Call& call) {
  const TensorView& queries = call.get_tensor(0);
  source::require_attribute_value(call.node, "is_causal", 0);
  if (source::get_float_attribute(call.node, "softcap", 0) != 0) throw_unsupported("attribute softcap must be 0");
  AttentionScores scores = make_scores(call, queries, swap_last_dimensions(call.get_tensor(1)));
  const Shape shape = get_example_shape(call.builder, queries);
  for (const char* name : {"q_num_heads", "kv_num_heads"})
    source::require_attribute_value(call.node, name, shape.size() == 4 ? shape[1] : 1);
  if (!call.node.attributes.contains("scale") && is_spatial(queries.dimensions.back()))
    call.builder.specialize_size("the scale of the attention layer depends on the number of pixels");
  const double scale =
      source::get_float_attribute(call.node, "scale", 1 / std::sqrt(static_cast<double>(shape.back())));
  scores.steps.push_back({ScoreStep::Kind::kMultiply, &call.node, defer_value(call.builder, make_scalar(scale))});
  if (call.has_input(3))
    scores.steps.push_back({ScoreStep::Kind::kAddOrMask, &call.node, defer_value(call.builder, call.get_value(3))});
  scores.steps.push_back({ScoreStep::Kind::kSoftmax, &call.node});
  return apply_scores(call.builder, scores, call.get_tensor(2));
}

}  // namespace

Value multiply_activations(const Call& call) { return multiply_values(call, call.get_value(0), call.get_value(1)); }

std::vector<Symbol> get_score_shape(const Builder& builder, const AttentionScores& scores) {
  if (std::ranges::any_of(scores.steps, [](const ScoreStep& step) { return step.kind == ScoreStep::Kind::kReshape; }))
    throw_unsupported("the shape of attention scores is read after they are reshaped, which is not supported");
  std::vector<Symbol> shape;
  const size_t rank = scores.queries.rank();
  shape.reserve(rank);
  for (size_t i = 0; i < rank; ++i)
    shape.push_back(get_extent(builder, i + 1 < rank ? scores.queries : scores.transposed_keys, i));
  return shape;
}

void register_attention_operators(OperatorTable& table) {
  const OperatorProperties properties{.is_layer = true, .changes_dimensions = true, .changes_channels = true};
  OperatorProperties attention_properties = properties;
  attention_properties.ignorable_attributes = {"qk_matmul_output_mode", "softmax_precision"};
  table.insert({{"Attention", {lift_attention, attention_properties}}, {"Einsum", {lift_einsum, properties}}});
}

}  // namespace octavo::lift
