// The views of an attention layer's queries, keys and values: how they group pixels, and how they become node inputs.
#pragma once

#include <array>

#include "converter/lift/scores.h"

namespace octavo::lift {

inline constexpr std::array kSpatialAxes{Factor::Axis::kY, Factor::Axis::kX};

// Q, K and V, each with the dimensions [..., pixels, channels].
using Operands = std::array<TensorView, 3>;

// How an axis is divided between the groups of pixels that attention treats separately, and the pixels of a group.
struct AxisSplit {
  enum class Kind : uint8_t { kWindows, kWholeAxis, kPhases };
  Kind kind = Kind::kWindows;
  int32_t period = 1;  // the size of a window, or the number of phases
  bool operator==(const AxisSplit&) const = default;
};

[[noreturn]] void throw_unsupported_layout(const TensorView& a, const TensorView& b);
const Dimension& get_pixel_dimension(const TensorView& operand);
TensorView swap_last_dimensions(const TensorView& tensor);
AxisSplit get_axis_split(const TensorView& operand, Factor::Axis axis);

// Keys and values are paired pixel by pixel, and so are queries and keys if has_same_pixels.
void check_operands(const TensorView& a, const TensorView& b, bool has_same_pixels);

// The scores of `queries` and `keys`, which have the dimensions [..., rows or columns of the scores, summed elements].
ScoreLayout make_score_layout(Builder& builder, const TensorView& queries, const TensorView& keys,
                              PerAxis<int32_t> input_size);

// Checks that the attention weights have the dimensions that a product with `values`, [..., keys, any], needs.
void check_weight_shape(Builder& builder, const ScoreLayout& layout, Shape shape, const TensorView& values);

// The node with the channels of `operand` in the order of heads and then channels within a head.
Id gather_heads(Builder& builder, const TensorView& operand);

// `reference` as a view of node `id`, whose channels are in row-major order.
TensorView make_output_view(Builder& builder, const TensorView& reference, Id id);

// Removes multiplications by a number from the node, and returns their product.
double extract_scale(const Builder& builder, TensorView& operand);

std::vector<float> multiply_scales(const std::vector<double>& scales, double factor);

// channel_attention.cpp: `values` is [..., channels, pixels].
TensorView lift_channel_attention(Builder& builder, const AttentionScores& scores, const TensorView& values);
// window_attention.cpp: `values` is [..., pixels, channels].
TensorView lift_window_attention(Builder& builder, const AttentionScores& scores, const TensorView& values);

}  // namespace octavo::lift
