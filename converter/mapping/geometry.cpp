#include "converter/mapping/geometry.h"

#include <algorithm>
#include <cassert>
#include <numeric>
#include <variant>
#include <vector>

#include "format/error.h"
#include "format/image_mapping.h"
#include "format/limits.h"
#include "format/shapes.h"

namespace octavo::mapping {
namespace {

using format::Graph;
using format::ImageAxis;
using format::ImageScale;
using format::Size;

enum class Axis : uint8_t { kY, kX };

template <class T>
T select_axis(const format::PerAxis<T>& per_axis, Axis axis) {
  return axis == Axis::kY ? per_axis.y : per_axis.x;
}

// Empty for a tensor whose pixels have no position in the image, as after a global pool.
using TensorScale = std::optional<ImageScale>;

TensorScale multiply_scale(const ImageScale& scale, int64_t numerator, int64_t denominator) {
  assert(numerator > 0 && denominator > 0);
  numerator *= scale.numerator;
  denominator *= scale.denominator;
  const int64_t divisor = std::gcd(numerator, denominator);
  if (std::max(numerator, denominator) / divisor > format::kMaxImageDimension) return std::nullopt;
  return ImageScale{numerator / divisor, denominator / divisor};
}

TensorScale apply_operator(const format::Operator& op, const ImageScale& scale, int32_t input_length,
                           int32_t output_length, Axis axis) {
  if (output_length == 1 && input_length > 1) return std::nullopt;
  if (const auto* conv = std::get_if<format::Conv>(&op))
    return multiply_scale(scale, 1, select_axis(conv->window, axis).stride);
  if (const auto* pool = std::get_if<format::Pool>(&op))
    return multiply_scale(scale, 1, select_axis(pool->window, axis).stride);
  if (const auto* pad_slice = std::get_if<format::PadSlice>(&op))
    return multiply_scale(scale, 1, select_axis(pad_slice->stride, axis));
  if (const auto* shuffle = std::get_if<format::Rearrange>(&op))
    return multiply_scale(scale, select_axis(shuffle->block, axis), 1);
  return multiply_scale(scale, output_length, input_length);
}

// The product of the strides and upsampling factors between the spatial inputs and the first output. A fixed size
// gives only one pair of lengths, in which the scale and the pixels that unpadded convolutions trim are confounded.
TensorScale trace_scale(const Graph& graph, const std::vector<Size>& sizes, Axis axis) {
  std::vector<TensorScale> scales(graph.tensors.size());
  for (const format::Port& input : graph.inputs) {
    if (format::is_spatial_input(graph, input)) scales[input.tensor] = ImageScale{};
  }
  for (const format::Node& node : graph.nodes) {
    const int32_t length = select_axis(sizes[node.epilogue.back().tensor], axis);
    TensorScale scale;
    for (const format::TensorId input : node.inputs) {
      if (const TensorScale& input_scale = scales[input]; input_scale && !scale) {
        scale = apply_operator(node.op, *input_scale, select_axis(sizes[input], axis), length, axis);
      }
    }
    for (const format::Instruction& instruction : node.epilogue) {
      for (const format::TensorId operand : {instruction.a.tensor, instruction.b.tensor}) {
        if (!scale && operand != format::kNoTensor) scale = scales[operand];
      }
      if (instruction.kind == format::InstructionKind::kStore) scales[instruction.tensor] = scale;
    }
  }
  return scales[graph.outputs[0].tensor];
}

int64_t round_up(int64_t value, int64_t multiple) {
  assert(multiple > 0);
  return (value + multiple - 1) / multiple * multiple;
}

// The network maps `input_length` to `output_length`. The trimmed pixels are assumed to be split evenly between the
// ends.
ImageAxis compute_margin(const ImageScale& scale, int32_t input_length, int32_t output_length) {
  const int64_t trimmed_length =
      std::max<int64_t>(input_length * scale.numerator / scale.denominator - output_length, 0);
  const int64_t margin = round_up((trimmed_length + 1) / 2, scale.numerator) / scale.numerator * scale.denominator;
  if (margin > format::kMaxWindowExtent) return {};
  return {static_cast<int32_t>(scale.numerator), static_cast<int32_t>(scale.denominator), static_cast<int32_t>(margin)};
}

ImageAxis compute_tiling(const ImageScale& scale, int32_t input_length, int32_t output_length) {
  // A wider overlap hides more of the tiles' borders, and costs more repeated work.
  constexpr int32_t kMinOverlap = 32;
  constexpr int32_t kMaxOverlap = 64;
  ImageAxis axis = compute_margin(scale, input_length, output_length);
  const int32_t length = input_length - 2 * axis.margin;
  if (axis.scale_numerator == 0 || length < 1 || length % axis.scale_denominator != 0) return {};
  const int32_t overlap = std::min(std::clamp(length / 4, kMinOverlap, kMaxOverlap), length / 2);
  axis.tile_overlap = overlap / axis.scale_denominator * axis.scale_denominator;
  return axis.tile_overlap > 0 ? axis : ImageAxis{};
}

}  // namespace

std::optional<format::ImageSizeRule> try_fit_image(const Graph& graph, Size size) {
  try {
    return format::compute_image_size_rule(graph, size);
  } catch (const Error&) {
    return std::nullopt;
  }
}

void record_image_geometry(Graph& graph) {
  constexpr int32_t kExampleLength = 1024;
  graph.image_geometry = {};
  const format::Port& input = graph.inputs[format::find_image_input(graph)];
  if (!format::is_image_port(graph, input) || !format::is_image_port(graph, graph.outputs[0])) return;
  const Size fixed_size = input.fixed_size;
  const auto size_rule = try_fit_image(
      graph, {fixed_size.y != 0 ? fixed_size.y : kExampleLength, fixed_size.x != 0 ? fixed_size.x : kExampleLength});
  if (!size_rule) return;
  const std::vector<Size> sizes = format::infer_sizes(graph, format::make_input_sizes(graph, size_rule->padded_size));
  const auto compute_axis = [&](Axis axis) -> ImageAxis {
    const int32_t input_length = select_axis(size_rule->padded_size, axis);
    const int32_t output_length = select_axis(sizes[graph.outputs[0].tensor], axis);
    if (select_axis(fixed_size, axis) != 0) {
      const TensorScale scale = trace_scale(graph, sizes, axis);
      return scale ? compute_tiling(*scale, input_length, output_length) : ImageAxis{};
    }
    const ImageScale scale = select_axis(size_rule->scale, axis);
    const bool matches_scale = scale.scale_length(input_length) == output_length;
    return matches_scale ? ImageAxis{} : compute_margin(scale, input_length, output_length);
  };
  graph.image_geometry = {compute_axis(Axis::kY), compute_axis(Axis::kX)};
}

}  // namespace octavo::mapping
