// The scores are never computed. Each operand of a step is evaluated at one input size, and read through the roles of
// the score tensor's indices. A Reshape preserves the row-major order, so it changes only how later operands broadcast.
#include "converter/lift/scores.h"

#include <algorithm>
#include <array>
#include <cassert>
#include <cmath>
#include <limits>

namespace octavo::lift {
namespace {

using source::throw_unsupported;
using StepKind = ScoreStep::Kind;

constexpr size_t kRoleCount = 6;
// Swin's mask is -100. A key with such a score has a weight below 1e-8 unless its unmasked score exceeds all others
// by 80, so it is excluded, which lets an image be computed from top to bottom. The margin allows for rounding.
constexpr double kMaxMaskValue = -99.9;
// Stands for minus infinity in a bias.
constexpr double kMinBias = -1e4;

// For each role, the offset that each of its indices adds.
using RoleOffsets = std::array<std::vector<int64_t>, kRoleCount>;
using RoleIndices = std::array<int64_t, kRoleCount>;

RoleOffsets compute_score_offsets(const std::vector<ScoreFactor>& factors) {
  RoleIndices extents;
  extents.fill(1);
  for (const ScoreFactor& factor : factors) extents[static_cast<size_t>(factor.role)] *= factor.size;
  RoleOffsets offsets;
  for (size_t role = 0; role < kRoleCount; ++role) offsets[role].resize(extents[role]);
  int64_t score_stride = 1;
  for (auto factor = factors.rbegin(); factor != factors.rend(); score_stride *= factor->size, ++factor) {
    std::vector<int64_t>& role_offsets = offsets[static_cast<size_t>(factor->role)];
    for (int64_t i = 0; i < std::ssize(role_offsets); ++i)
      role_offsets[i] += i / factor->stride % factor->size * score_stride;
  }
  return offsets;
}

// Offsets add up across roles only if the dimensions and the factors split the scores at nested strides.
bool has_nested_strides(const Shape& shape, const std::vector<ScoreFactor>& factors) {
  Shape sizes;
  for (const ScoreFactor& factor : factors) sizes.push_back(factor.size);
  Shape strides = source::compute_row_major_strides(shape);
  for (const int64_t stride : source::compute_row_major_strides(sizes)) strides.push_back(stride);
  std::ranges::sort(strides);
  return std::ranges::adjacent_find(strides, [](int64_t a, int64_t b) { return b % a != 0; }) == strides.end();
}

// An array that is broadcast to the scores.
class ScoreOperand {
 public:
  ScoreOperand(const Constant& array, const Shape& score_shape, RoleOffsets score_offsets)
      : values_(array.values), offsets_(std::move(score_offsets)) {
    const Shape array_strides = source::compute_row_major_strides(array.shape);
    for (std::vector<int64_t>& role_offsets : offsets_) {
      for (int64_t& offset : role_offsets) {
        int64_t remaining_index = std::exchange(offset, 0);
        for (size_t i = 1; i <= array.shape.size(); ++i) {
          const size_t axis = array.shape.size() - i;
          const int64_t length = score_shape[score_shape.size() - i];
          offset += array.shape[axis] != 1 ? remaining_index % length * array_strides[axis] : 0;
          remaining_index /= length;
        }
      }
    }
  }

  double get_value(const RoleIndices& indices) const {
    int64_t offset = 0;
    for (size_t role = 0; role < kRoleCount; ++role) offset += offsets_[role][indices[role]];
    return values_[offset];
  }

  // The number of indices of `role` to visit: 1 if the array is broadcast along it.
  int64_t count_distinct_indices(ScoreRole role) const {
    const std::vector<int64_t>& role_offsets = offsets_[static_cast<size_t>(role)];
    return std::ranges::count(role_offsets, 0) == std::ssize(role_offsets) ? 1 : std::ssize(role_offsets);
  }

 private:
  const std::vector<double>& values_;
  RoleOffsets offsets_;
};

template <class Visitor>
void for_each_index(const RoleIndices& extents, const Visitor& visitor) {
  RoleIndices indices{};
  for (size_t role = kRoleCount; role > 0;) {
    visitor(indices);
    for (role = kRoleCount; role > 0 && ++indices[role - 1] == extents[role - 1]; --role) indices[role - 1] = 0;
  }
}

class ScoreEvaluator {
 public:
  ScoreEvaluator(Builder& builder, const ScoreLayout& layout)
      : builder_(builder), layout_(layout), offsets_(compute_score_offsets(layout.factors)) {
    for (size_t role = 0; role < kRoleCount; ++role) extents_[role] = std::ssize(offsets_[role]);
    result_.scale.assign(extents_[kHead], 1);
    result_.output_shape = layout.shape;
  }

  void apply_step(const ScoreStep& step) {
    const ConstantValue operand = step.operand.evaluate ? step.operand.evaluate(layout_.input_size) : ConstantValue{};
    if (step.kind == StepKind::kReshape) {
      reshape_scores(*step.node, operand);
    } else if (has_softmax_) {
      throw_unsupported("the attention weights are changed after the softmax, which is not supported");
    } else if (step.kind == StepKind::kSoftmax) {
      const Shape& shape = result_.output_shape;
      if (source::resolve_axis(step.axis, shape.size()) + 1 != shape.size() || shape.back() != extents_[kKey])
        throw_unsupported("the softmax of an attention layer must run over the keys, in the last dimension");
      has_softmax_ = true;
    } else {
      apply_operand(step, *operand.array);
      if (step.is_additive() || step.operand.is_constant) return;
      const PerAxis<int32_t> larger_size{2 * layout_.input_size.y, 3 * layout_.input_size.x};
      if (*step.operand.evaluate(larger_size).array != *operand.array)
        builder_.specialize_size("the scale of the attention scores depends on the input size");
    }
  }

  ScoreFunction get_result() && {
    if (!has_softmax_) {
      throw_unsupported(
          "two tensors that depend on the image are multiplied as matrices with no softmax after them. Only "
          "attention of the form softmax(Q K^T) V is supported");
    }
    return std::move(result_);
  }

 private:
  static constexpr auto kWindowRow = static_cast<size_t>(ScoreRole::kWindowRow);
  static constexpr auto kWindowColumn = static_cast<size_t>(ScoreRole::kWindowColumn);
  static constexpr auto kHead = static_cast<size_t>(ScoreRole::kHead);
  static constexpr auto kQuery = static_cast<size_t>(ScoreRole::kQuery);
  static constexpr auto kKey = static_cast<size_t>(ScoreRole::kKey);

  void set_shape(Shape shape) {
    if (source::count_elements(shape) != source::count_elements(layout_.shape) ||
        !has_nested_strides(shape, layout_.factors)) {
      throw_unsupported("the attention scores of shape ", layout_.shape, " are reshaped or broadcast to ", shape,
                        ", which does not split or merge their windows, heads, queries and keys");
    }
    result_.output_shape = std::move(shape);
  }

  void reshape_scores(const source::Node& node, const Value& operand) {
    const Constant* array = std::get<ConstantValue>(operand).array.get();
    source::ArrayAllocator allocator = make_map_allocator();
    const Call call(builder_, allocator, node, {nullptr, array != nullptr ? &operand : nullptr});
    set_shape(node.op == "Expand" ? source::broadcast_shapes(result_.output_shape, call.get_integers(1))
                                  : infer_reshaped_shape(call, result_.output_shape));
  }

  void apply_operand(const ScoreStep& step, const Constant& array) {
    set_shape(source::broadcast_shapes(result_.output_shape, array.shape));
    const ScoreOperand operand(array, result_.output_shape, offsets_);
    RoleIndices extents;
    for (size_t role = 0; role < kRoleCount; ++role)
      extents[role] = operand.count_distinct_indices(static_cast<ScoreRole>(role));
    const auto get_value = [&](const RoleIndices& indices) {
      const double value = operand.get_value(indices);
      switch (step.kind == StepKind::kAddOrMask && array.type == DataType::kBool ? StepKind::kMaskIfFalse : step.kind) {
        case StepKind::kDivide:
          return 1 / value;
        case StepKind::kSubtract:
          return -value;
        case StepKind::kMaskIfTrue:
        case StepKind::kMaskIfFalse:
          return (value != 0) == (step.kind == StepKind::kMaskIfTrue) ? -std::numeric_limits<double>::infinity() : 0;
        default:
          return value;
      }
    };
    if (step.kind == StepKind::kMultiply || step.kind == StepKind::kDivide) {
      multiply_scores(get_value, extents);
    } else {
      add_to_scores(get_value, extents);
    }
  }

  void multiply_scores(const auto& get_value, const RoleIndices& extents) {
    const auto get_factor = [&](int64_t head) {
      RoleIndices indices{};
      indices[kHead] = head;
      return get_value(indices);
    };
    for_each_index(extents, [&](const RoleIndices& indices) {
      const double factor = get_value(indices);
      if (factor != get_factor(indices[kHead]) || !std::isfinite(factor) || (has_mask_ && factor < 1)) {
        throw_unsupported("the attention scores are multiplied by ", factor,
                          ", but only one finite factor per head is supported, and none below 1 after a mask");
      }
    });
    const int64_t head_bias_count = std::ssize(result_.bias) / extents_[kHead];
    for (int64_t head = 0; head < extents_[kHead]; ++head) {
      const double factor = get_factor(head);
      result_.scale[head] *= factor;
      for (int64_t i = 0; i < head_bias_count; ++i) result_.bias[head * head_bias_count + i] *= factor;
    }
  }

  // Whether the cyclic shift has moved a pixel from the opposite border to this position of this window.
  static bool is_wrapped(const ShiftedWindow& window, int64_t window_index, int64_t window_count, int64_t position) {
    const int64_t coordinate = window_index * window.size + position + window.shift;
    return coordinate < 0 || coordinate >= window_count * window.size;
  }

  bool is_masked_pair(const RoleIndices& indices) const {
    const auto get_wrapping = [&](const PerAxis<ShiftedWindow>& window, int64_t index) {
      return std::pair(is_wrapped(window.y, indices[kWindowRow], extents_[kWindowRow], index / window.x.size),
                       is_wrapped(window.x, indices[kWindowColumn], extents_[kWindowColumn], index % window.x.size));
    };
    return get_wrapping(layout_.query_window, indices[kQuery]) != get_wrapping(layout_.key_window, indices[kKey]);
  }

  // The values in a window without wrapped pixels are the bias. Any difference in other windows must be the mask.
  void add_to_scores(const auto& get_value, RoleIndices extents) {
    const auto get_bias = [&](RoleIndices indices) {
      indices[0] = 0;
      indices[kWindowRow] = layout_.query_window.y.shift < 0 ? extents_[kWindowRow] - 1 : 0;
      indices[kWindowColumn] = layout_.query_window.x.shift < 0 ? extents_[kWindowColumn] - 1 : 0;
      return get_value(indices);
    };
    bool is_mask = false;
    for_each_index(extents,
                   [&](const RoleIndices& indices) { is_mask = is_mask || get_value(indices) != get_bias(indices); });
    if (is_mask) {
      for (const size_t role : {kWindowRow, kWindowColumn, kQuery, kKey}) extents[role] = extents_[role];
      for_each_index(extents, [&](const RoleIndices& indices) {
        const double value = get_value(indices);
        const double bias = get_bias(indices);
        if (is_masked_pair(indices) ? std::min(value, value - bias) <= kMaxMaskValue : value == bias) return;
        throw_unsupported("the attention mask or bias differs between windows (it is ", value, " in one and ", bias,
                          " in another). That is supported only as the mask of cyclically shifted windows, which adds "
                          "-100 or less to the scores between pixels from opposite borders");
      });
      result_.has_shift_mask = has_mask_ = true;
    }
    constexpr int64_t kMaxBiasCount = int64_t{1} << 25;
    const RoleIndices bias_extents{1, 1, 1, extents_[kHead], extents_[kQuery], extents_[kKey]};
    const int32_t bias_count = check_range(source::count_elements({bias_extents.begin(), bias_extents.end()}), 1,
                                           kMaxBiasCount, "the number of heads times queries times keys of a bias");
    result_.bias.resize(bias_count);
    auto bias = result_.bias.begin();
    for_each_index(bias_extents, [&](const RoleIndices& indices) {
      const double value = get_bias(indices);
      has_mask_ |= value < kMinBias;
      *bias++ += std::max(value, kMinBias);
    });
  }

  Builder& builder_;
  const ScoreLayout& layout_;
  RoleOffsets offsets_;
  RoleIndices extents_{};
  ScoreFunction result_;
  bool has_mask_ = false;
  bool has_softmax_ = false;
};

// Returns nullopt for an operator that leaves the scores unchanged.
std::optional<ScoreStep> read_step(const Call& call, size_t score_index) {
  const std::string& op = call.node.op;
  const auto make_step = [&](StepKind kind, size_t operand_index) {
    return ScoreStep{
        kind, &call.node,
        call.has_input(operand_index) ? defer_value(call.builder, call.get_value(operand_index)) : DeferredArray{}};
  };
  if ((op == "Add" || op == "Mul") && score_index < 2 && call.has_input(1 - score_index))
    return make_step(op == "Add" ? StepKind::kAdd : StepKind::kMultiply, 1 - score_index);
  if (op == "Where" && (score_index == 1 || score_index == 2) && call.has_input(0)) {
    const Constant fill = *defer_value(call.builder, call.get_value(3 - score_index)).evaluate({1, 1}).array;
    if (fill.values.size() != 1 || !(fill.values[0] <= kMaxMaskValue))
      throw_unsupported("attention scores may be replaced only by one number of -100 or less, as a mask does");
    return make_step(score_index == 2 ? StepKind::kMaskIfTrue : StepKind::kMaskIfFalse, 0);
  }
  if (score_index == 0) {
    if ((op == "Sub" || op == "Div") && call.has_input(1))
      return make_step(op == "Sub" ? StepKind::kSubtract : StepKind::kDivide, 1);
    if (op == "Reshape" || op == "Expand" || op == "Flatten" || op == "Squeeze" || op == "Unsqueeze")
      return make_step(StepKind::kReshape, 1);
    if (op == "Softmax" || op == "FlatSoftmax") {
      return ScoreStep{.kind = StepKind::kSoftmax,
                       .node = &call.node,
                       .axis = source::get_int_attribute(call.node, "axis", op == "Softmax" ? -1 : 1)};
    }
    const bool is_float_cast =
        op == "Cast" && source::is_float(static_cast<DataType>(source::get_int_attribute(call.node, "to", 0)));
    if (op == "Identity" || is_float_cast || (op == "Dropout" && call.get_scalar(2, 0) == 0)) return std::nullopt;
  }
  throw_unsupported(
      "the input is the product of two tensors that depend on the image. Only attention is supported for it: a scale, "
      "a bias, a mask, a softmax, and then a product with the values",
      op == "QuantizeLinear" ? ". Quantize only Q, K and V, as Octavo has its own precision for the scores" : "");
}

}  // namespace

Value lift_score_operator(const Call& call) {
  constexpr int64_t kMaxStepCount = 64;
  size_t score_index = 0;
  while (!call.is_input<AttentionScores>(score_index)) ++score_index;
  AttentionScores scores = std::get<AttentionScores>(call.get_value(score_index));
  if (const std::optional<ScoreStep> step = read_step(call, score_index)) scores.steps.push_back(*step);
  check_range(std::ssize(scores.steps), 0, kMaxStepCount, "the number of operators on attention scores");
  return scores;
}

ScoreFunction evaluate_score_steps(Builder& builder, const std::vector<ScoreStep>& steps, const ScoreLayout& layout) {
  ScoreEvaluator evaluator(builder, layout);
  for (const ScoreStep& step : steps) evaluator.apply_step(step);
  return std::move(evaluator).get_result();
}

}  // namespace octavo::lift
