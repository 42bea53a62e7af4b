// Attention between pixels: the phases in the dimension of the queries are the window.
#include <algorithm>
#include <cmath>
#include <utility>

#include "converter/lift/attention_operands.h"
#include "converter/lift/axis_maps.h"
#include "format/error.h"
#include "format/limits.h"

namespace octavo::lift {
namespace {

using Axis = Factor::Axis;
using source::throw_unsupported;

// Stores the bias by the displacement between query and key if it depends on nothing else, as it usually does.
void set_bias(format::WindowAttention& op, const std::vector<double>& bias) {
  if (std::ranges::count(bias, 0) == std::ssize(bias)) return;
  const auto [rows, columns] = op.window;
  const int64_t table_height = rows.query_count + rows.key_count - 1;
  const int64_t table_width = columns.query_count + columns.key_count - 1;
  std::vector<float> table(op.scale.size() * table_height * table_width, std::nanf(""));
  op.bias.assign(bias.begin(), bias.end());
  for (int64_t i = 0; i < std::ssize(bias); ++i) {
    int64_t remaining_index = i;
    const auto take_index = [&](int32_t extent) {
      return std::exchange(remaining_index, remaining_index / extent) % extent;
    };
    const int64_t key_x = take_index(columns.key_count);
    const int64_t key_y = take_index(rows.key_count);
    const int64_t table_x = key_x - take_index(columns.query_count) + columns.query_count - 1;
    const int64_t table_y = key_y - take_index(rows.query_count) + rows.query_count - 1;
    float& entry = table[(remaining_index * table_height + table_y) * table_width + table_x];
    if (!std::isnan(entry) && entry != op.bias[i]) return;
    entry = op.bias[i];
  }
  op.bias = std::move(table);
  op.is_bias_relative = true;
}

class WindowAttentionLifter {
 public:
  WindowAttentionLifter(Builder& builder, const AttentionScores& scores, const TensorView& values)
      : builder_(builder),
        scores_(scores),
        operands_{scores.queries, swap_last_dimensions(scores.transposed_keys), values} {}

  TensorView lift_attention() {
    check_operands(operands_[0], operands_[1], false);
    check_operands(operands_[1], operands_[2], true);
    const PerAxis<bool> is_grid = interleave_grid_axes();
    for (const Axis axis : kSpatialAxes) read_window(axis);
    const ScoreFunction function = evaluate_steps();
    // The output has the leading dimensions and the channels of the values, and the pixels of the queries.
    TensorView output = operands_[2];
    output.dimensions[output.rank() - 2] = get_pixel_dimension(operands_[0]);
    for (Dimension& dimension : output.dimensions) {
      for (Factor& factor : dimension) {
        const int32_t query_count = factor.is_dynamic ? select_axis(factor.axis, op_.window).query_count : 0;
        if (query_count != 0 && &dimension != &get_pixel_dimension(output)) factor.stride = query_count;
      }
    }
    const double scale = extract_operand_scale(0) * extract_operand_scale(1);
    op_.scale = multiply_scales(function.scale, scale);
    set_bias(op_, function.bias);
    std::vector<Id> inputs{gather_operand(0), gather_operand(1), gather_operand(2)};
    if (function.has_shift_mask) {
      for (const Axis axis : kSpatialAxes) remove_shift(inputs, axis);
    } else {
      remove_unfolding(inputs);
    }
    Id id = builder_.add_node(op_, inputs, builder_.get_channel_count(inputs[2]), builder_.get_size(inputs[0]));
    for (const Axis axis : kSpatialAxes) {
      const int32_t shift = function.has_shift_mask ? select_axis(axis, windows_[0]).shift : 0;
      if (shift != 0) id = add_axis_map(builder_, id, {.axis = axis, .shift = shift});
    }
    return interleave_view(builder_, make_output_view(builder_, output, id), is_grid, true);
  }

 private:
  bool has_additive_step() const { return std::ranges::any_of(scores_.steps, std::mem_fn(&ScoreStep::is_additive)); }

  // Such a layer needs no query count, which is limited in a window.
  bool is_unbiased_global() const {
    const auto is_whole = [&](Axis axis) {
      return get_axis_split(operands_[0], axis).kind == AxisSplit::Kind::kWholeAxis;
    };
    return std::ranges::all_of(kSpatialAxes, is_whole) && !has_additive_step();
  }

  // With a stored size, a Reshape does not reveal that it forms a grid, so that is found only here.
  PerAxis<bool> interleave_grid_axes() {
    const PerAxis<bool> is_grid{get_axis_split(operands_[0], Axis::kY).kind == AxisSplit::Kind::kPhases,
                                get_axis_split(operands_[0], Axis::kX).kind == AxisSplit::Kind::kPhases};
    if (is_grid.y || is_grid.x) builder_.specialize_size("the grid of the attention layer has a constant spacing");
    for (TensorView& operand : operands_) operand = interleave_view(builder_, operand, is_grid, false);
    return is_grid;
  }

  void read_window(Axis axis) {
    for (const size_t i : {0, 1}) {
      const AxisSplit split = get_axis_split(operands_[i], axis);
      const Symbol& length = select_axis(axis, builder_.get_size(operands_[i].id));
      ShiftedWindow& window = select_axis(axis, windows_[i]);
      window.size = split.period;
      if (split.kind == AxisSplit::Kind::kWholeAxis) {
        if (!length.is_constant()) builder_.specialize_size_if_stored("the attention layer has only one window");
        const bool is_fixed = (length.is_constant() || builder_.has_stored_size) && (i == 1 || !is_unbiased_global());
        window.size =
            is_fixed ? check_range(length.get_example_value(), 1, format::kMaxBlockSize, "the window size") : 0;
      } else if (const std::optional<AxisMap> map = find_axis_map(builder_, operands_[i].id, axis)) {
        window.shift = std::abs(map->shift) < window.size ? map->shift : 0;
      }
    }
    const int32_t key_count = select_axis(axis, windows_[1]).size;
    select_axis(axis, op_.window) = {.query_count = select_axis(axis, windows_[0]).size,
                                     .key_count = std::max(key_count, 1),
                                     .key_stride = std::max(key_count, 1)};
  }

  ScoreFunction evaluate_steps_at(PerAxis<int64_t> window_counts) const {
    constexpr int32_t kWholeAxisProbeExtent = 64;
    const auto get_length = [&](const ShiftedWindow& window) {
      return window.size != 0 ? window.size : kWholeAxisProbeExtent;
    };
    const PerAxis<int32_t> input_size = builder_.find_input_size(
        operands_[0].id, {window_counts.y * get_length(windows_[0].y), window_counts.x * get_length(windows_[0].x)});
    ScoreLayout layout = make_score_layout(builder_, operands_[0], operands_[1], input_size);
    layout.query_window = windows_[0];
    layout.key_window = windows_[1];
    if (windows_[0].y.size * windows_[0].x.size == 0 && has_additive_step())
      builder_.specialize_size("attention over an entire axis has a bias or a mask");
    ScoreFunction function = evaluate_score_steps(builder_, scores_.steps, layout);
    check_weight_shape(builder_, layout, function.output_shape, operands_[2]);
    return function;
  }

  // An export with a dynamic size may contain the mask of the traced size, with an unknown number of window rows.
  ScoreFunction evaluate_steps() const {
    constexpr PerAxis<int64_t> kProbeWindowCounts{3, 4};
    ScoreFunction function;
    try {
      function = evaluate_steps_at(kProbeWindowCounts);
    } catch (const Error&) {
      const int64_t window_count = builder_.has_stored_size ? 0 : count_traced_windows();
      for (int64_t row_count = 2; row_count <= window_count / 2; ++row_count) {
        try {
          if (window_count % row_count == 0) return evaluate_steps_at({row_count, window_count / row_count});
        } catch (const Error&) {
          continue;  // the first error is the one to report
        }
      }
      throw;
    }
    const auto is_computed = [](const ScoreStep& step) { return step.is_additive() && !step.operand.is_constant; };
    if (!builder_.has_stored_size && std::ranges::any_of(scores_.steps, is_computed)) {
      const ScoreFunction other_function = evaluate_steps_at({2, 2});
      if (other_function.bias != function.bias || other_function.has_shift_mask != function.has_shift_mask)
        builder_.specialize_size("the attention bias depends on the input size");
    }
    return function;
  }

  // The number of score matrices in the operand of the last additive step, or 0 if that depends on the input size.
  int64_t count_traced_windows() const {
    const auto step = std::find_if(scores_.steps.rbegin(), scores_.steps.rend(), std::mem_fn(&ScoreStep::is_additive));
    if (step == scores_.steps.rend() || !step->operand.is_constant) return 0;
    const int64_t matrix_size =
        int64_t{windows_[0].y.size} * windows_[0].x.size * windows_[1].y.size * windows_[1].x.size;
    return std::ssize(step->operand.evaluate({}).array->values) / std::max<int64_t>(matrix_size, 1);
  }

  // x / |x| is an RMS norm divided by the square root of the channel count.
  double extract_operand_scale(size_t index) {
    if (!scores_.epsilons[index]) return extract_scale(builder_, operands_[index]);
    return 1 / std::sqrt(static_cast<double>(get_channel_extent(operands_[index].dimensions.back())));
  }

  Id gather_operand(size_t index) const {
    const Id id = gather_heads(builder_, operands_[index]);
    const double epsilon = index < 2 ? scores_.epsilons[index].value_or(0) : 0;
    if (epsilon == 0) return id;
    const auto channel_count = static_cast<int32_t>(get_channel_extent(operands_[index].dimensions.back()));
    const format::NormalizeChannels norm{channel_count, static_cast<float>(epsilon * epsilon / channel_count), false};
    return builder_.add_node(norm, {id}, builder_.get_channel_count(id));
  }

  // A shift with its mask is the same as windows that start earlier, and are clipped at the borders.
  void remove_shift(std::vector<Id>& inputs, Axis axis) {
    const ShiftedWindow query_window = select_axis(axis, windows_[0]);
    const ShiftedWindow key_window = select_axis(axis, windows_[1]);
    const auto remove_from = [&](std::ptrdiff_t first, std::ptrdiff_t end, int32_t shift) {
      if (shift == 0) return;
      const auto results =
          remove_axis_map(builder_, {inputs.begin() + first, inputs.begin() + end}, {.axis = axis, .shift = shift});
      if (!results) throw_unsupported("the queries, keys and values are not all shifted as the attention mask assumes");
      std::ranges::copy(*results, inputs.begin() + first);
    };
    if (query_window.shift == key_window.shift) {
      remove_from(0, 3, query_window.shift);
    } else {
      remove_from(0, 1, query_window.shift);
      remove_from(1, 3, key_window.shift);
    }
    const auto get_offset = [](const ShiftedWindow& window) {
      return window.shift - (window.shift > 0 ? window.size : 0);
    };
    select_axis(axis, op_.window).query_offset = get_offset(query_window);
    select_axis(axis, op_.window).key_offset = get_offset(key_window);
  }

  // Overlapping windows of keys are read in place if they extend equally far beyond both sides of their stride.
  void remove_unfolding(std::vector<Id>& inputs) {
    for (const Axis axis : {Axis::kX, Axis::kY}) {
      format::AttentionWindow& window = select_axis(axis, op_.window);
      const std::optional<AxisMap> map = find_axis_map(builder_, inputs[1], axis);
      if (!map || map->shift != 0 || map->window_size != window.key_count || map->dilation != 1 ||
          map->stride + 2 * map->padding != map->window_size)
        continue;
      const auto results = remove_axis_map(builder_, {inputs[1], inputs[2]}, *map);
      if (!results) continue;
      inputs = {inputs[0], (*results)[0], (*results)[1]};
      window.key_stride = map->stride;
      window.key_offset = -map->padding;
      op_.border = format::WindowAttention::Border::kZeros;
    }
  }

  Builder& builder_;
  const AttentionScores& scores_;
  Operands operands_;
  std::array<PerAxis<ShiftedWindow>, 2> windows_;  // of the queries and of the keys; a size of 0 is the entire axis
  format::WindowAttention op_;
};

}  // namespace

TensorView lift_window_attention(Builder& builder, const AttentionScores& scores, const TensorView& values) {
  return WindowAttentionLifter(builder, scores, values).lift_attention();
}

}  // namespace octavo::lift
