// Each operator has three overloads: check_attributes() rejects invalid attributes, and get_output_channel_count() and
// get_output_size() compute the output shape.
#include "format/operator_rules.h"

#include <algorithm>
#include <cassert>
#include <cmath>
#include <limits>

#include "format/limits.h"
#include "format/shapes.h"
#include "format/text.h"

namespace octavo::format {
namespace {

// A node and the graph that contains its input tensors.
struct NodeContext {
  const Graph& graph;
  const Node& node;

  const Tensor& get_input(size_t index = 0) const {
    assert(index < node.inputs.size());
    return graph.tensors[node.inputs[index]];
  }
  int32_t count_input_channels() const {
    int32_t channel_count = 0;
    for (const TensorId id : node.inputs) channel_count += graph.tensors[id].channel_count;
    return channel_count;
  }
};

// A node and the sizes of the tensors that precede it.
struct SizeContext {
  const Graph& graph;
  size_t node_index;
  std::span<const Size> sizes;

  const Node& get_node() const { return graph.nodes[node_index]; }
  Size get_input_size(size_t index = 0) const { return sizes[get_node().inputs[index]]; }

  Size64 get_input_size64(size_t index = 0) const { return {get_input_size(index).y, get_input_size(index).x}; }
  Size64 compute_window_output_size(const PerAxis<WindowParams>& window, bool ceil_mode) const {
    return {compute_window_output_length(window.y, get_input_size().y, ceil_mode),
            compute_window_output_length(window.x, get_input_size().x, ceil_mode)};
  }
  Size64 evaluate_size(const PerAxis<SizeExpression>& size) const {
    return {evaluate_as_int(size.y, sizes), evaluate_as_int(size.x, sizes)};
  }
  // Returns `result`, the output size of an adaptive pool. Throws if a bin would exceed kMaxGlobalPoolPixels.
  Size64 check_pooled_size(Size64 result) const {
    if (result.y < 1 || result.x < 1) return result;
    const auto get_max_bin_length = [](int32_t input_length, int64_t bin_count) {
      return static_cast<int32_t>(std::min<int64_t>(input_length / bin_count + 2, input_length));
    };
    const Size bin_size{get_max_bin_length(get_input_size().y, result.y),
                        get_max_bin_length(get_input_size().x, result.x)};
    if (int64_t{bin_size.y} * bin_size.x <= kMaxGlobalPoolPixels) return result;
    throw SizeError{format_node_label(graph, node_index) + " pools " + format_size(bin_size) +
                        " pixels, past the limit of " + std::to_string(kMaxGlobalPoolPixels),
                    "Use a smaller image", false};
  }
  // Throws unless `period` divides the size of the first input.
  void check_size_multiple(Size period) const {
    if (get_input_size().y % period.y == 0 && get_input_size().x % period.x == 0) return;
    throw SizeError{format_node_label(graph, node_index) + " receives " + format_size(get_input_size()) +
                        ", which is not a multiple of its attention window of " + format_size(period),
                    "Pad or crop the image to a multiple of the window size", true};
  }
  // Throws unless the input at `index`, which contains attention keys or values, has the size `expected`.
  void check_key_size(size_t index, Size64 expected) const {
    if (get_input_size64(index) == expected) return;
    throw SizeError{format_node_label(graph, node_index) + " receives " + (index == 1 ? "keys" : "values") + " of " +
                        format_size(get_input_size(index)) + " for queries of " + format_size(get_input_size()) +
                        ", but requires " + std::to_string(expected.x) + "x" + std::to_string(expected.y),
                    "Pad or crop the image to a multiple of the window size", true};
  }
};

void check_window(const WindowParams& window, const Checker& checker) {
  checker.check_in_range("its kernel size", window.kernel, 1, kMaxKernelSize);
  checker.check_in_range("its stride", window.stride, 1, kMaxStride);
  checker.check_in_range("its dilation", window.dilation, 1, kMaxStride);
  checker.check_in_range("its dilated kernel size", (window.kernel - 1) * window.dilation + 1, 1, kMaxWindowExtent);
  checker.check_in_range("its padding", PerAxis<int32_t>{window.pad_begin, window.pad_end}, 0, kMaxWindowExtent);
  checker.check_enum("its padding mode", window.padding, Padding::kSameExtraAtBegin);
}

void check_same_input_encoding(const NodeContext& context, const Checker& checker) {
  const Tensor& first_input = context.get_input();
  for (const TensorId id : context.node.inputs) {
    checker.check_condition(context.graph.tensors[id].storage == first_input.storage &&
                                context.graph.tensors[id].zero_point == first_input.zero_point,
                            "its inputs differ in storage or zero point");
  }
}

// An activation differs from its zero point by at most 255, so 255 * sum(|weight - zero_point|) bounds the accumulator
// in any summation order.
void check_accumulator_range(const Conv& conv, int64_t tap_count, const Checker& checker) {
  assert(std::ssize(conv.weights) == tap_count * conv.out_channels);
  constexpr int64_t kMaxAbsWeightSum = std::numeric_limits<int32_t>::max() / 255;
  if (tap_count * 255 <= kMaxAbsWeightSum) return;
  for (int32_t channel = 0; channel < conv.out_channels; ++channel) {
    const int zero_point = conv.weight_zero_points.empty() ? 0 : conv.weight_zero_points[channel];
    int64_t abs_weight_sum = 0;
    for (const int weight : std::span(conv.weights).subspan(channel * tap_count, tap_count)) {
      abs_weight_sum += std::abs(weight - zero_point);
    }
    if (abs_weight_sum > kMaxAbsWeightSum) {
      checker.throw_invalid_model("the accumulator of output channel " + std::to_string(channel) +
                                  " could overflow 32 bits: its absolute weights sum to " +
                                  std::to_string(abs_weight_sum) + ", past the limit of " +
                                  std::to_string(kMaxAbsWeightSum) + "; use a smaller kernel or fewer input channels");
    }
  }
}

void check_attributes(const Conv& conv, const NodeContext& context, const Checker& checker) {
  checker.check_in_range("the number of output channels", conv.out_channels, 1, kMaxChannels);
  checker.check_in_range("the number of groups", conv.group_count, 1,
                         context.node.inputs.size() == 1 ? kMaxChannels : 1);
  checker.check_divides("its group count", conv.group_count, "its output channel count", conv.out_channels);
  checker.check_divides("its group count", conv.group_count, "its input channel count", context.count_input_channels());
  check_window(conv.window.y, checker);
  check_window(conv.window.x, checker);
  const bool is_quantized = conv.float_weights.empty();
  const Storage storage = is_quantized ? Storage::kQuantized : context.get_input().storage;
  for (const TensorId id : context.node.inputs) {
    checker.check_condition(
        context.graph.tensors[id].storage == storage,
        is_quantized ? "int8 weights require quantized inputs" : "its inputs mix quantized and float tensors");
  }
  const int64_t tap_count =
      int64_t{conv.window.y.kernel} * conv.window.x.kernel * (context.count_input_channels() / conv.group_count);
  checker.check_count("the number of int8 weights", conv.weights.size(),
                      is_quantized ? tap_count * conv.out_channels : 0);
  checker.check_count("the number of float weights", conv.float_weights.size(),
                      is_quantized ? 0 : tap_count * conv.out_channels);
  if (!conv.weight_zero_points.empty()) {
    checker.check_count("the number of weight zero points", conv.weight_zero_points.size(),
                        is_quantized ? conv.out_channels : 0);
  }
  checker.check_count("the number of scales", conv.scale.size(), conv.out_channels);
  checker.check_count("the number of biases", conv.bias.size(), conv.out_channels);
  checker.check_condition(are_all_finite(conv.scale) && are_all_finite(conv.bias) && are_all_finite(conv.float_weights),
                          "a weight, scale or bias is NaN or infinite; check that training did not diverge");
  if (is_quantized) check_accumulator_range(conv, tap_count, checker);
}
int32_t get_output_channel_count(const Conv& conv, const NodeContext&) { return conv.out_channels; }
Size64 get_output_size(const Conv& conv, const SizeContext& context) {
  return context.compute_window_output_size(conv.window, false);
}

void check_attributes(const Pointwise&, const NodeContext&, const Checker&) {}
int32_t get_output_channel_count(const Pointwise&, const NodeContext& context) {
  return context.get_input().channel_count;
}
Size64 get_output_size(const Pointwise&, const SizeContext& context) { return context.get_input_size64(); }

void check_attributes(const Rearrange& op, const NodeContext& context, const Checker& checker) {
  check_same_input_encoding(context, checker);
  checker.check_in_range("its block size", op.block, 1, kMaxBlockSize);
  checker.check_in_range("its crop", op.crop_begin, 0, kMaxWindowExtent);
  checker.check_in_range("its crop", op.crop_end, 0, kMaxWindowExtent);
  const int32_t phase_count = op.block.y * op.block.x;
  checker.check_in_range("the number of source channels", op.source_channels.size(), 1, kMaxFileBytes / 4);
  checker.check_divides("its block area", phase_count, "the number of source channels", std::ssize(op.source_channels));
  checker.check_in_range("the number of output channels", op.source_channels.size() / phase_count, 1, kMaxChannels);
  const int32_t input_channel_count = context.count_input_channels();
  for (const int32_t source : op.source_channels)
    checker.check_in_range("a source channel", source, 0, input_channel_count - 1);
}
int32_t get_output_channel_count(const Rearrange& op, const NodeContext&) {
  assert(op.block.y > 0 && op.block.x > 0);
  return static_cast<int32_t>(op.source_channels.size()) / (op.block.y * op.block.x);
}
Size64 get_output_size(const Rearrange& op, const SizeContext& context) {
  return {int64_t{context.get_input_size().y} * op.block.y - op.crop_begin.y - op.crop_end.y,
          int64_t{context.get_input_size().x} * op.block.x - op.crop_begin.x - op.crop_end.x};
}

void check_attributes(const PadSlice& pad_slice, const NodeContext& context, const Checker& checker) {
  checker.check_in_range("its stride", pad_slice.stride, 1, kMaxStride);
  checker.check_enum("its border mode", pad_slice.border, PadSlice::Border::kEdge);
  checker.check_condition(!std::isnan(pad_slice.constant), "its padding value is NaN");
  const Tensor& input = context.get_input();
  const double quantized_constant = double{pad_slice.constant} + input.zero_point;
  const bool is_representable =
      quantized_constant >= 0 && quantized_constant <= 255 && pad_slice.constant == std::floor(pad_slice.constant);
  checker.check_float("its padding value", pad_slice.constant, input.storage == Storage::kFloat || is_representable,
                      "an integer in the quantized range of its input");
}
int32_t get_output_channel_count(const PadSlice&, const NodeContext& context) {
  return context.get_input().channel_count;
}
Size64 get_output_size(const PadSlice& pad_slice, const SizeContext& context) {
  const Size64 start = context.evaluate_size(pad_slice.start);
  const Size64 result = context.evaluate_size(pad_slice.size);
  const int64_t max_coordinate = std::max({-start.y, -start.x, start.y + (result.y - 1) * pad_slice.stride.y,
                                           start.x + (result.x - 1) * pad_slice.stride.x});
  if (max_coordinate > int64_t{2} * kMaxImageDimension) {
    throw SizeError{format_node_label(context.graph, context.node_index) + " reads " + std::to_string(max_coordinate) +
                        " pixels from the origin, past the limit of " + std::to_string(2 * kMaxImageDimension),
                    "Check the model's padding and slicing", false};
  }
  return result;
}

void check_attributes(const Resize& resize, const NodeContext&, const Checker& checker) {
  for (const float scale : {resize.scale.y, resize.scale.x}) {
    checker.check_float("its scale", scale,
                        scale == 0 || (scale >= 1.F / kMaxImageDimension && scale <= kMaxImageDimension),
                        "0, or from 2^-23 to 2^23");
  }
  checker.check_enum("its rule", resize.rule, Resize::Rule::kTflite);
  checker.check_enum("its filter", resize.filter, Resize::Filter::kCubic);
  checker.check_enum("its coordinate mode", resize.coordinates, Resize::Coordinates::kTfHalfPixelForNearest);
  checker.check_enum("its nearest mode", resize.nearest, Resize::Nearest::kCeil);
  checker.check_float("its cubic coefficient", resize.cubic_coefficient, std::abs(resize.cubic_coefficient) <= 16,
                      "within the limits of -16 to 16");
}
int32_t get_output_channel_count(const Resize&, const NodeContext& context) {
  return context.get_input().channel_count;
}
Size64 get_output_size(const Resize& resize, const SizeContext& context) { return context.evaluate_size(resize.size); }

void check_attributes(const Pool& pool, const NodeContext&, const Checker& checker) {
  checker.check_enum("its reduction", pool.reduction, Reduction::kAverage);
  for (const WindowParams& window : {pool.window.y, pool.window.x}) {
    check_window(window, checker);
    checker.check_in_range("its dilation", window.dilation, 1, 1);
    checker.check_in_range("its padding", PerAxis<int32_t>{window.pad_begin, window.pad_end}, 0, window.kernel - 1);
  }
}
int32_t get_output_channel_count(const Pool&, const NodeContext& context) { return context.get_input().channel_count; }
Size64 get_output_size(const Pool& pool, const SizeContext& context) {
  return context.compute_window_output_size(pool.window, pool.ceil_mode);
}

void check_attributes(const GlobalPool& pool, const NodeContext&, const Checker& checker) {
  checker.check_enum("its reduction", pool.reduction, Reduction::kAverage);
}
int32_t get_output_channel_count(const GlobalPool&, const NodeContext& context) {
  return context.get_input().channel_count;
}
Size64 get_output_size(const GlobalPool&, const SizeContext& context) { return context.check_pooled_size({1, 1}); }

void check_attributes(const Softmax& softmax, const NodeContext& context, const Checker& checker) {
  checker.check_divides("its class count", softmax.class_count, "its input channel count",
                        context.count_input_channels());
}
int32_t get_output_channel_count(const Softmax&, const NodeContext& context) {
  return context.get_input().channel_count;
}
Size64 get_output_size(const Softmax&, const SizeContext& context) { return context.get_input_size64(); }

void check_attributes(const Flatten& flatten, const NodeContext& context, const Checker& checker) {
  check_same_input_encoding(context, checker);
  for (const TensorId id : context.node.inputs) {
    checker.check_divides("its channel count", flatten.channel_count, "the channel count of each input",
                          context.graph.tensors[id].channel_count);
  }
}
int32_t get_output_channel_count(const Flatten& flatten, const NodeContext&) { return flatten.channel_count; }
Size64 get_output_size(const Flatten& flatten, const SizeContext& context) {
  assert(flatten.channel_count > 0);
  int64_t element_count = 0;
  for (const TensorId id : context.get_node().inputs) {
    element_count += int64_t{context.sizes[id].y} * context.sizes[id].x * context.graph.tensors[id].channel_count;
  }
  return {1, element_count / flatten.channel_count};
}

void check_group_size(int32_t group_size, const NodeContext& context, const Checker& checker) {
  checker.check_divides("its group size", group_size, "its input channel count", context.get_input().channel_count);
}

void check_attributes(const ReduceChannels& op, const NodeContext& context, const Checker& checker) {
  checker.check_enum("its reduction", op.kind, ReduceChannels::Kind::kArgMin);
  check_group_size(op.group_size, context, checker);
}
int32_t get_output_channel_count(const ReduceChannels& op, const NodeContext& context) {
  return context.get_input().channel_count / op.group_size;
}
Size64 get_output_size(const ReduceChannels&, const SizeContext& context) { return context.get_input_size64(); }

void check_attributes(const NormalizeChannels& op, const NodeContext& context, const Checker& checker) {
  check_group_size(op.group_size, context, checker);
  checker.check_float("its epsilon", op.epsilon, std::isfinite(op.epsilon) && op.epsilon >= 0,
                      "finite and non-negative");
}
int32_t get_output_channel_count(const NormalizeChannels&, const NodeContext& context) {
  return context.get_input().channel_count;
}
Size64 get_output_size(const NormalizeChannels&, const SizeContext& context) { return context.get_input_size64(); }

void check_attributes(const CellPool& pool, const NodeContext&, const Checker& checker) {
  checker.check_enum("its reduction", pool.reduction, Reduction::kAverage);
  checker.check_in_range("its bin count", pool.bin_counts, 0, kMaxBins);
}
int32_t get_output_channel_count(const CellPool&, const NodeContext& context) {
  return context.get_input().channel_count;
}
Size64 get_output_size(const CellPool& pool, const SizeContext& context) {
  return context.check_pooled_size({pool.bin_counts.y != 0 ? pool.bin_counts.y : context.get_input_size().y,
                                    pool.bin_counts.x != 0 ? pool.bin_counts.x : context.get_input_size().x});
}

void check_attributes(const AdaptivePool& pool, const NodeContext&, const Checker& checker) {
  checker.check_enum("its reduction", pool.reduction, Reduction::kAverage);
}
int32_t get_output_channel_count(const AdaptivePool&, const NodeContext& context) {
  return context.get_input().channel_count;
}
Size64 get_output_size(const AdaptivePool& pool, const SizeContext& context) {
  return context.check_pooled_size(context.evaluate_size(pool.size));
}

void check_attributes(const GridSample& op, const NodeContext& context, const Checker& checker) {
  checker.check_enum("its filter", op.filter, GridSample::Filter::kLinear);
  checker.check_enum("its border mode", op.border, GridSample::Border::kReflect);
  checker.check_divides("its group count", op.group_count, "its input channel count",
                        context.get_input().channel_count);
  checker.check_count("the channel count of its grid", context.get_input(1).channel_count, 2 * op.group_count);
  checker.check_condition(context.get_input(1).storage == Storage::kFloat, "its grid is quantized, but must be float");
}
int32_t get_output_channel_count(const GridSample&, const NodeContext& context) {
  return context.get_input().channel_count;
}
Size64 get_output_size(const GridSample&, const SizeContext& context) { return context.get_input_size64(1); }

void check_attributes(const FixedImage& image, const NodeContext&, const Checker& checker) {
  checker.check_in_range("its size", image.size, 1, kMaxImageDimension);
  checker.check_in_range("its channel count", image.channel_count, 1, kMaxChannels);
  checker.check_count("the number of values", image.values.size(),
                      int64_t{image.size.y} * image.size.x * image.channel_count);
  for (const float value : image.values) checker.check_condition(!std::isnan(value), "a constant is NaN");
}
int32_t get_output_channel_count(const FixedImage& image, const NodeContext&) { return image.channel_count; }
Size64 get_output_size(const FixedImage& image, const SizeContext&) { return {image.size.y, image.size.x}; }

void check_attributes(const Ramp& ramp, const NodeContext&, const Checker& checker) {
  checker.check_in_range("the number of planes", ramp.planes.size(), 1, kMaxChannels);
}
int32_t get_output_channel_count(const Ramp& ramp, const NodeContext&) {
  return static_cast<int32_t>(ramp.planes.size());
}
Size64 get_output_size(const Ramp& ramp, const SizeContext& context) { return context.evaluate_size(ramp.size); }

void check_score_terms(const char* field_name, std::span<const float> values, const Checker& checker) {
  for (const float value : values)
    checker.check_float(field_name, value, std::abs(value) <= kMaxAttentionScore, "within the limits of -1e20 to 1e20");
}

void check_heads(const std::vector<float>& scale, const NodeContext& context, const Checker& checker) {
  checker.check_count("the channel count of its keys", context.get_input(1).channel_count,
                      context.get_input().channel_count);
  for (const int32_t channel_count : {context.get_input().channel_count, context.get_input(2).channel_count}) {
    checker.check_divides("its head count", std::ssize(scale), "the channel count of each input", channel_count);
    checker.check_in_range("the channel count of a head", channel_count / std::ssize(scale), 1, kMaxHeadChannels);
  }
  check_score_terms("its scale", scale, checker);
}

// Returns the number of bias values per head.
int64_t check_attention_windows(const WindowAttention& op, const Checker& checker) {
  int64_t bias_count = 1;
  for (const AttentionWindow& window : {op.window.y, op.window.x}) {
    checker.check_in_range("its query count", window.query_count, 1, kMaxAttentionExtent);
    checker.check_in_range("its key count", window.key_count, 1, kMaxAttentionExtent);
    checker.check_in_range("its key stride", window.key_stride, 1, window.key_count);
    checker.check_in_range("its query offset", window.query_offset, 1 - window.query_count, 0);
    // These bounds give the first and the last window a key inside the image.
    checker.check_in_range("its key offset", window.key_offset, 1 - window.key_count, window.query_offset < 0 ? -1 : 0);
    bias_count *=
        op.is_bias_relative ? window.query_count + window.key_count - 1 : window.query_count * window.key_count;
  }
  checker.check_in_range("the number of queries in a window", op.window.y.query_count * op.window.x.query_count, 1,
                         kMaxAttentionPixels);
  checker.check_in_range("the number of keys in a window", op.window.y.key_count * op.window.x.key_count, 1,
                         kMaxAttentionPixels);
  return bias_count;
}

void check_attributes(const WindowAttention& op, const NodeContext& context, const Checker& checker) {
  check_heads(op.scale, context, checker);
  checker.check_enum("its border mode", op.border, WindowAttention::Border::kZeros);
  const bool is_global = op.is_global() && op.window.x.query_count == 0;
  const int64_t bias_count = is_global ? 0 : check_attention_windows(op, checker) * std::ssize(op.scale);
  if (!op.bias.empty()) checker.check_count("the number of biases", op.bias.size(), bias_count);
  check_score_terms("a bias", op.bias, checker);
}
int32_t get_output_channel_count(const WindowAttention&, const NodeContext& context) {
  return context.get_input(2).channel_count;
}
Size64 get_output_size(const WindowAttention& op, const SizeContext& context) {
  const Size64 query_size = context.get_input_size64();
  const Size64 key_size = context.get_input_size64(1);
  if (!op.is_global()) {
    context.check_size_multiple({op.window.y.query_count, op.window.x.query_count});
    context.check_key_size(1, {query_size.y / op.window.y.query_count * op.window.y.key_stride,
                               query_size.x / op.window.x.query_count * op.window.x.key_stride});
  } else if (key_size.y * key_size.x > kMaxAttentionPixels) {
    throw SizeError{format_node_label(context.graph, context.node_index) + " attends to " +
                        format_size(context.get_input_size(1)) + " pixels, past the limit of " +
                        std::to_string(kMaxAttentionPixels),
                    "Use a smaller image", false};
  }
  context.check_key_size(2, key_size);
  return query_size;
}

void check_attributes(const ChannelAttention& op, const NodeContext& context, const Checker& checker) {
  check_heads(op.scale, context, checker);
  const int64_t channel_count = context.get_input().channel_count;
  checker.check_count("the channel count of its values", context.get_input(2).channel_count, channel_count);
  checker.check_enum("its grouping", op.grouping, ChannelAttention::Grouping::kWindows);
  checker.check_in_range("its period", op.period, 1, kMaxAttentionExtent);
  const int32_t period_area = op.period.y * op.period.x;
  checker.check_in_range("the area of its period", period_area, 1, kMaxAttentionPixels);
  const int32_t group_count = op.grouping == ChannelAttention::Grouping::kPhases ? period_area : 1;
  checker.check_in_range("the number of its dot products",
                         group_count * channel_count * (channel_count / std::ssize(op.scale)), 1, kMaxGramEntries);
  for (const float epsilon : {op.query_epsilon, op.key_epsilon}) {
    checker.check_float("its epsilon", epsilon, op.is_normalized ? std::isnormal(epsilon) && epsilon > 0 : epsilon == 0,
                        op.is_normalized ? "a positive normal number" : "0 without normalization");
  }
}
int32_t get_output_channel_count(const ChannelAttention&, const NodeContext& context) {
  return context.get_input().channel_count;
}
Size64 get_output_size(const ChannelAttention& op, const SizeContext& context) {
  context.check_size_multiple(op.period);
  for (const size_t index : {1, 2}) context.check_key_size(index, context.get_input_size64());
  if (op.grouping == ChannelAttention::Grouping::kPhases) context.check_pooled_size({1, 1});
  return context.get_input_size64();
}

void check_attributes(const Interleave& op, const NodeContext&, const Checker& checker) {
  checker.check_in_range("its part count", op.part_count, 1, kMaxAttentionExtent);
}
int32_t get_output_channel_count(const Interleave&, const NodeContext& context) {
  return context.get_input().channel_count;
}
Size64 get_output_size(const Interleave& op, const SizeContext& context) {
  context.check_size_multiple(op.part_count);
  return context.get_input_size64();
}

}  // namespace

void check_operator(const Graph& graph, const Node& node, const Checker& checker) {
  std::visit([&](const auto& op) { check_attributes(op, NodeContext{graph, node}, checker); }, node.op);
}

int32_t get_node_channel_count(const Graph& graph, const Node& node) {
  return std::visit([&](const auto& op) { return get_output_channel_count(op, NodeContext{graph, node}); }, node.op);
}

Size64 compute_operator_size(const Graph& graph, size_t node_index, std::span<const Size> tensor_sizes) {
  assert(node_index < graph.nodes.size());
  return std::visit(
      [&](const auto& op) {
        return get_output_size(op, SizeContext{graph, node_index, tensor_sizes});
      },
      graph.nodes[node_index].op);
}

}  // namespace octavo::format
