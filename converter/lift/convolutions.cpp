// Conv, ConvTranspose, and Gemm and MatMul as convolutions.
#include <algorithm>
#include <cassert>
#include <cmath>
#include <numeric>
#include <span>
#include <utility>

#include "converter/lift/decomposed_quantizers.h"
#include "converter/lift/window_params.h"
#include "format/limits.h"
#include "format/sampling.h"

namespace octavo::lift {
namespace {

using format::Padding;
using format::WindowParams;
using source::throw_malformed;
using source::throw_unsupported;

// Expresses one output channel's weights as integer multiples of one scale. Returns null, or the reason for failure.
const char* recover_integer_weights(std::span<const double> values, std::span<const double> scales,
                                    std::span<float> integers, double& scale) {
  assert(integers.size() == values.size() && (scales.size() == 1 || scales.size() == values.size()));
  scale = 0;
  double min_level = 0;
  double max_level = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    integers[i] = 0;
    if (values[i] == 0) continue;
    const double weight_scale = scales[scales.size() == 1 ? 0 : i];
    if (scale != 0 && weight_scale != scale)
      return "its weight scales differ within an output channel, which an int32 accumulator cannot represent";
    scale = weight_scale;
    const double level = std::nearbyint(values[i] / scale);
    if (!(std::abs(values[i] / scale - level) < 0.01)) return "zero is not one of its weights' levels";
    integers[i] = static_cast<float>(level);
    min_level = std::min(min_level, level);
    max_level = std::max(max_level, level);
  }
  if (scale == 0) scale = 1;
  return max_level - min_level > 255 ? "its weights have more than 8 bits" : nullptr;
}

// The scale of each weight, if every output channel's floats are already multiples of a scale. Otherwise empty.
std::vector<double> infer_weight_scales(std::span<const double> values, size_t filter_size) {
  std::vector<double> scales;
  for (size_t filter_offset = 0; filter_offset < values.size(); filter_offset += filter_size) {
    const std::optional<double> scale = find_common_scale(values.subspan(filter_offset, filter_size));
    if (!scale) return {};
    scales.insert(scales.end(), filter_size, *scale);
  }
  return scales;
}

Id add_convolution(Builder& builder, ir::Conv conv, Id input, int64_t channel_count, const Size& size) {
  std::vector<converter::QuantizerReport>& pending_quantizers = builder.pending_quantizers;
  builder.report.quantizers.insert(builder.report.quantizers.end(), pending_quantizers.begin(),
                                   pending_quantizers.end());
  pending_quantizers.clear();
  return builder.add_node(std::move(conv), {input}, channel_count, size);
}

// `reorder` converts an array from the source's weight layout to [output channel][y][x][input channel].
ir::Conv read_weights(const ConstantValue& weights, int64_t channel_count,
                      const std::function<Constant(const Constant&)>& reorder) {
  const std::vector<double> values = reorder(*weights.array).values;
  if (values.empty()) throw_malformed("the weights are empty: their shape is ", weights.array->shape);
  assert(values.size() % channel_count == 0);
  if (!std::all_of(values.begin(), values.end(), [](double value) { return std::isfinite(value); })) {
    throw_malformed("a weight is NaN or infinite; check that training did not diverge");
  }
  const size_t filter_size = values.size() / channel_count;
  std::vector<double> scales;
  if (weights.scales) {
    scales = weights.scales->values.size() == 1 ? weights.scales->values : reorder(*weights.scales).values;
  } else if (!weights.is_restored) {
    scales = infer_weight_scales(values, filter_size);
  }
  ir::Conv conv{.weights = std::vector<float>(values.size()),
                .scale = std::vector<double>(channel_count),
                .bias = std::vector<double>(channel_count)};
  const char* float_reason = scales.empty() ? "its weights were left in float" : nullptr;
  for (size_t c = 0; c < conv.scale.size() && float_reason == nullptr; ++c) {
    float_reason = recover_integer_weights(
        std::span(values).subspan(c * filter_size, filter_size),
        scales.size() == 1 ? std::span(scales) : std::span(scales).subspan(c * filter_size, filter_size),
        std::span(conv.weights).subspan(c * filter_size, filter_size), conv.scale[c]);
  }
  conv.has_integer_weights = float_reason == nullptr;
  conv.is_unquantized = !weights.scales && !conv.has_integer_weights;
  conv.weight_origin = !conv.has_integer_weights ? float_reason
                       : weights.scales          ? weights.scale_origin
                                                 : "the stored weights' own levels";
  if (!conv.has_integer_weights) {
    conv.weights.assign(values.begin(), values.end());
    conv.scale.assign(channel_count, 1);
  }
  return conv;
}

// Converts auto_pad, output_shape and output_padding to explicit padding, as ONNX defines. Returns the output extent.
Symbol resolve_transposed_padding(const Call& call, size_t axis, const Symbol& input_extent, WindowParams& window) {
  const Shape output_paddings = source::get_ints_attribute(call.node, "output_padding", {0, 0});
  const Shape output_shape = source::get_ints_attribute(call.node, "output_shape");
  if (output_paddings.size() != 2 || output_shape.size() == 1) {
    throw_malformed("output_padding = ", output_paddings, " and output_shape = ", output_shape,
                    " must each have a height and a width");
  }
  const int32_t output_padding = check_range(output_paddings[axis], 0, format::kMaxStride, "output_padding");
  const int32_t effective_kernel_size =
      check_range((window.kernel - 1) * window.dilation + 1, 1, format::kMaxWindowExtent, "the dilated kernel size");
  if (!output_shape.empty() || window.padding != Padding::kExplicit) {
    int64_t total_padding = effective_kernel_size + output_padding - window.stride;
    if (!output_shape.empty()) {
      if (!input_extent.is_constant() && !call.builder.has_stored_size)
        call.builder.specialize_size("output_shape is a constant");
      total_padding +=
          input_extent.get_example_value() * window.stride -
          check_range(output_shape[output_shape.size() - 2 + axis], 1, format::kMaxImageDimension, "output_shape");
    }
    const int32_t crop = check_range(total_padding, -format::kMaxWindowExtent, format::kMaxWindowExtent, "the padding");
    window.pad_begin = std::max(window.padding == Padding::kSameExtraAtEnd ? crop / 2 : crop - crop / 2, 0);
    window.pad_end = crop - window.pad_begin;
    window.padding = Padding::kExplicit;
  }
  window.pad_end -= output_padding;
  return input_extent * window.stride + (effective_kernel_size - window.stride - window.pad_begin - window.pad_end);
}

// At stride 1, SAME padding does not depend on the input size, and explicit padding enables more folding.
void prefer_explicit_padding(PerAxis<WindowParams>& windows) {
  if (windows.y.stride * windows.x.stride != 1) return;
  windows = {format::resolve_padding(windows.y, 1), format::resolve_padding(windows.x, 1)};
}

TensorView build_convolution(const Call& call, const TensorView& tensor, const ConstantValue& weights,
                             const Constant* bias, bool is_transposed) {
  Builder& builder = call.builder;
  const Axes axes = source::get_int_attribute(call.node, "channels_last", 0) != 0 ? kChannelsLast : kChannelsFirst;
  const Id input = materialize_view(builder, quantize_if_rounded(builder, tensor), axes);
  const Shape& shape = weights.array->shape;
  if (shape.size() != 4) throw_malformed("the weights have shape ", shape, ", but a 2-D convolution needs rank 4");
  const Shape kernel{shape[2], shape[3]};
  if (const Shape kernel_shape = source::get_ints_attribute(call.node, "kernel_shape", kernel);
      kernel_shape != kernel) {
    throw_malformed("kernel_shape = ", kernel_shape, " must equal the kernel size of the weights, ", kernel);
  }
  const int32_t group_count =
      check_range(source::get_int_attribute(call.node, "group", 1), 1, format::kMaxChannels, "the group count");
  const int64_t expected_channel_count = is_transposed ? shape[0] : shape[1] * group_count;
  builder.suggest_channel_count(input, builder.get_channel_count(input), expected_channel_count);
  if (expected_channel_count != builder.get_channel_count(input)) {
    throw_malformed("the weights ", shape, " with group = ", group_count, " require ", expected_channel_count,
                    " input channels, but the input has ", builder.get_channel_count(input));
  }
  if (shape[0] % group_count != 0) {
    throw_malformed("group = ", group_count, " must divide dimension 0 of the weights ", shape);
  }
  const int32_t channel_count =
      check_range(is_transposed ? shape[1] * group_count : shape[0], 1, format::kMaxChannels, "the channel count");
  ir::Conv conv = read_weights(weights, channel_count, [&](const Constant& array) {
    const Shape weight_strides = source::compute_row_major_strides(shape);
    if (!is_transposed) return call.allocator.transpose(array, {0, 2, 3, 1});
    const int64_t input_channels_per_group = shape[0] / group_count;
    return call.allocator.copy_strided(array, {group_count, shape[1], shape[2], shape[3], input_channels_per_group},
                                       {input_channels_per_group * weight_strides[0], weight_strides[1],
                                        weight_strides[2], weight_strides[3], weight_strides[0]});
  });
  if (bias != nullptr) {
    conv.bias = bias->values;
    if (std::ssize(conv.bias) != channel_count) {
      throw_malformed("the bias has ", conv.bias.size(), " elements, but must have one per output channel (",
                      channel_count, ")");
    }
  }
  conv.group_count = group_count;
  conv.is_transposed = is_transposed;
  conv.window = read_window_params(call.node, kernel);
  Size size = builder.get_size(input);
  if (is_transposed) {
    check_range(int64_t{channel_count} * conv.window.y.stride * conv.window.x.stride, 1, format::kMaxChannels,
                "the output channel count times the strides");
    size = {resolve_transposed_padding(call, 0, size.y, conv.window.y),
            resolve_transposed_padding(call, 1, size.x, conv.window.x)};
  } else {
    prefer_explicit_padding(conv.window);
    size = compute_window_output_size(conv.window, size);
  }
  return make_view(builder, add_convolution(builder, std::move(conv), input, channel_count, size), axes);
}

template <bool kTransposed>
Value lift_conv(const Call& call) {
  return build_convolution(call, call.get_float_tensor(0), call.get_constant_value(1),
                           call.has_input(2) ? &call.get_constant(2) : nullptr, kTransposed);
}

// A MatMul over channels is a 1x1 convolution. Over flattened pixels too, the kernel has the size of the input.
TensorView build_matmul(const Call& call, TensorView tensor, const ConstantValue& weights, bool transposed_weights) {
  Builder& builder = call.builder;
  if (tensor.is_integer()) throw_integer_input(tensor.type);
  tensor = quantize_if_rounded(builder, tensor);
  if (tensor.rank() > 0 && is_spatial(tensor.dimensions.back())) tensor = move_phases_to_channels(builder, tensor);
  const Shape& shape = weights.array->shape;
  if (shape.size() != 2 || tensor.rank() < 2) {
    throw_unsupported("A has rank ", tensor.rank(), " and B has shape ", shape,
                      ", but A must have rank 2 or more and B must be a constant of rank 2");
  }
  if (tensor.batch_dimension == tensor.rank() - 1) throw_unsupported(kAcrossBatchMessage);
  const Dimension reduced_factors = tensor.dimensions.back();
  const bool covers_pixels = is_spatial(reduced_factors);
  if (get_channel_extent(reduced_factors) != builder.get_channel_count(tensor.id) ||
      (covers_pixels && std::any_of(tensor.dimensions.begin(), tensor.dimensions.end() - 1, is_spatial))) {
    throw_unsupported(
        "A has the layout ", describe_layout(tensor), ", but its last dimension must contain all ",
        builder.get_channel_count(tensor.id),
        " channels, and either both the height and the width or neither. Transpose or flatten A accordingly");
  }
  const int64_t reduction_size = shape[transposed_weights ? 1 : 0];
  const int32_t channel_count =
      check_range(shape[transposed_weights ? 0 : 1], 1, format::kMaxChannels, "the channel count");
  const Symbol reduced_extent = get_extent(builder, tensor, tensor.rank() - 1);
  if (!reduced_extent.is_constant()) builder.specialize_size("B has one weight per input pixel");
  if (reduction_size != reduced_extent.get_example_value()) {
    throw_malformed("the last dimension of A (", reduced_extent.get_example_value(),
                    ") must equal the reduced dimension of B (", reduction_size, ")");
  }
  PerAxis<WindowParams> windows;
  if (covers_pixels) {
    windows.y.kernel =
        check_range(builder.get_size(tensor.id).y.get_example_value(), 1, format::kMaxKernelSize, "the input height");
    windows.x.kernel =
        check_range(builder.get_size(tensor.id).x.get_example_value(), 1, format::kMaxKernelSize, "the input width");
  }

  // For each filter tap in [y][x][channel] order, its index along the reduced dimension.
  const int64_t input_channel_count = builder.get_channel_count(tensor.id);
  std::vector<int64_t> positions(reduction_size);
  for (int64_t position = 0; position < reduction_size; ++position) {
    int64_t tap = 0;
    int64_t remaining_index = position;
    for (auto factor = reduced_factors.rbegin(); factor != reduced_factors.rend();
         remaining_index /= factor->size, ++factor) {
      const int64_t pitch =
          factor->is_channel() ? 1 : input_channel_count * (factor->axis == Factor::Axis::kY ? windows.x.kernel : 1);
      tap += remaining_index % factor->size * factor->stride * pitch;
    }
    assert(tap < reduction_size);
    positions[tap] = position;
  }
  ir::Conv conv = read_weights(weights, channel_count, [&](const Constant& array) {
    return call.allocator.gather_along_axis(transposed_weights ? array : call.allocator.transpose(array, {1, 0}), 1,
                                            positions);
  });
  conv.window = windows;
  tensor.id = add_convolution(builder, std::move(conv), tensor.id, channel_count,
                              covers_pixels ? Size{1, 1} : builder.get_size(tensor.id));
  tensor.dimensions.back() = channel_count == 1 ? Dimension{} : Dimension{{Factor::Axis::kChannel, channel_count}};
  return tensor;
}

// The small networks that compute an attention layer's position bias have a constant input.
Constant fold_matmul(const Call& call, const Constant& input, const Constant& weights, bool transposed_weights) {
  if (input.shape.empty() || weights.shape.size() != 2 || weights.values.empty() ||
      input.shape.back() != weights.shape[transposed_weights ? 1 : 0]) {
    throw_unsupported("constants of shapes ", input.shape, " and ", weights.shape,
                      " cannot be multiplied: B must be a matrix that matches the last dimension of A");
  }
  const Constant rows =
      call.allocator.transpose(weights, transposed_weights ? std::vector<size_t>{0, 1} : std::vector<size_t>{1, 0});
  Shape shape = input.shape;
  const int64_t reduction_size = std::exchange(shape.back(), rows.shape[0]);
  Constant result = call.allocator.make_zeros(input.type, shape);
  constexpr int64_t kProductsPerElement = 64;  // that take as long as creating one element of a constant
  call.allocator.consume_budget(std::ssize(result.values) * (reduction_size / kProductsPerElement));
  for (int64_t i = 0; i < std::ssize(result.values); ++i) {
    const auto row = rows.values.begin() + i % rows.shape[0] * reduction_size;
    const auto input_row = input.values.begin() + i / rows.shape[0] * reduction_size;
    result.values[i] = source::cast_value(std::inner_product(row, row + reduction_size, input_row, 0.0), input.type);
  }
  return result;
}

Value multiply_by_weights(const Call& call, bool transposed_weights) {
  if (call.is_input<ConstantValue>(0))
    return make_constant_value(fold_matmul(call, call.get_constant(0), call.get_constant(1), transposed_weights));
  return build_matmul(call, call.get_tensor(0), call.get_constant_value(1), transposed_weights);
}

Value lift_gemm(const Call& call) {
  using enum ir::Function;
  if (source::get_int_attribute(call.node, "transA", 0) != 0)
    throw_unsupported("transA = 1 is not supported, since it would reduce over the batch. Transpose A before the Gemm");
  const Value product = multiply_by_weights(call, source::get_int_attribute(call.node, "transB", 0) != 0);
  Value scaled_product =
      compute_elementwise(call, kMultiply, {product, make_scalar(source::get_float_attribute(call.node, "alpha", 1))});
  if (!call.has_input(2)) return scaled_product;
  return compute_elementwise(
      call, kAdd,
      {scaled_product,
       compute_elementwise(call, kMultiply,
                           {call.get_value(2), make_scalar(source::get_float_attribute(call.node, "beta", 1))})});
}

Value lift_matmul(const Call& call) {
  if (!call.is_input<ConstantValue>(1) || call.is_input<AttentionScores>(0)) return multiply_activations(call);
  return multiply_by_weights(call, false);
}

TensorView as_accumulators(TensorView tensor) {
  tensor.type = DataType::kInt32;
  return tensor;
}

Value lift_conv_integer(const Call& call) {
  const auto [tensor, weights] = dequantize_integer_operands(call, 0);
  return as_accumulators(build_convolution(call, tensor, weights, nullptr, false));
}

Value lift_matmul_integer(const Call& call) {
  const auto [tensor, weights] = dequantize_integer_operands(call, -1);
  return as_accumulators(build_matmul(call, tensor, weights, false));
}

}  // namespace

void register_convolution_operators(OperatorTable& table) {
  const OperatorProperties conv_properties{.is_layer = true, .is_channels_first = true, .is_convolution = true};
  table.insert({{"Conv", {lift_conv<false>, conv_properties}},
                {"ConvInteger", {lift_conv_integer, conv_properties}},
                {"ConvTranspose", {lift_conv<true>, {.is_layer = true, .is_channels_first = true}}},
                {"Gemm", {lift_gemm, {.is_layer = true, .ignorable_attributes = {"beta"}}}},
                {"MatMul", {lift_matmul, {.is_layer = true, .changes_channels = true}}},
                {"MatMulInteger", {lift_matmul_integer, {.is_layer = true, .changes_channels = true}}}});
}

}  // namespace octavo::lift
