// Pooling operators, and the window attributes that they share with convolutions.
#include <algorithm>
#include <cassert>
#include <optional>

#include "converter/lift/placement.h"
#include "converter/lift/reductions.h"
#include "converter/lift/window_params.h"
#include "format/limits.h"
#include "format/sampling.h"

namespace octavo::lift {

// format::count_windows() finds these by argument-dependent lookup.
static Symbol floor(const Symbol& value) { return value.floor(); }
static Symbol ceil(const Symbol& value) { return value.ceil(); }
static Symbol min(const Symbol& a, const Symbol& b) { return a.apply_operation(Symbol::Kind::kMin, b); }

namespace {

using format::Padding;
using format::Reduction;
using format::WindowParams;
using source::throw_malformed;
using source::throw_unsupported;

// The com.microsoft forms can work on channels-last tensors.
Axes get_pool_axes(const Call& call) {
  return source::get_int_attribute(call.node, "channels_last", 0) != 0 ? kChannelsLast : kChannelsFirst;
}

// Returns one WindowParams per dimension of `kernel`.
std::vector<WindowParams> read_window_list(const source::Node& node, const Shape& kernel) {
  const size_t rank = kernel.size();
  const Shape strides = source::get_ints_attribute(node, "strides", Shape(rank, 1));
  const Shape dilations = source::get_ints_attribute(node, "dilations", Shape(rank, 1));
  const Shape pads = source::get_ints_attribute(node, "pads", Shape(2 * rank));
  if (strides.size() != rank || dilations.size() != rank || pads.size() != 2 * rank) {
    throw_malformed("for a kernel of rank ", rank, ", strides ", strides, " and dilations ", dilations, " must have ",
                    rank, " elements, and pads ", pads, " must have ", 2 * rank);
  }
  const std::string mode = source::get_string_attribute(node, "auto_pad", "NOTSET");
  const bool is_explicit = mode == "NOTSET" || mode.empty();
  if (!is_explicit && mode != "VALID" && mode != "SAME_UPPER" && mode != "SAME_LOWER") {
    throw_malformed("auto_pad is ", source::quote_name(mode), "; expected NOTSET, VALID, SAME_UPPER or SAME_LOWER");
  }
  const auto read_axis_window = [&](size_t axis) {
    return WindowParams{check_range(kernel[axis], 1, format::kMaxKernelSize, "the kernel size"),
                        check_range(strides[axis], 1, format::kMaxStride, "the stride"),
                        check_range(dilations[axis], 1, format::kMaxStride, "the dilation"),
                        is_explicit ? check_range(pads[axis], 0, format::kMaxWindowExtent, "the padding") : 0,
                        is_explicit ? check_range(pads[axis + rank], 0, format::kMaxWindowExtent, "the padding") : 0,
                        mode == "SAME_UPPER"   ? Padding::kSameExtraAtEnd
                        : mode == "SAME_LOWER" ? Padding::kSameExtraAtBegin
                                               : Padding::kExplicit};
  };
  std::vector<WindowParams> windows;
  windows.reserve(rank);
  for (size_t axis = 0; axis < rank; ++axis) windows.push_back(read_axis_window(axis));
  return windows;
}

const TensorView& get_pool_input(const Call& call, Reduction reduction) {
  const TensorView& tensor = call.get_tensor(0);
  if (reduction != Reduction::kMax && tensor.is_integer()) throw_integer_input(tensor.type);
  return tensor;
}

// Whether the pooled dimensions are the height and width, rather than others moved there by a Transpose or Reshape.
bool has_image_layout(const TensorView& tensor, Axes axes) {
  return tensor.rank() == 4 && has_leading_batch(tensor) &&
         std::ranges::none_of(tensor.dimensions[axes.channel], std::mem_fn(&Factor::is_dynamic));
}

// Pools along channels: gathers each window into a new dimension, and reduces that.
TensorView pool_channels(const Call& call, TensorView tensor, size_t dimension, const ir::Pool& op,
                         const WindowParams& requested_window) {
  assert(!is_spatial(tensor.dimensions[dimension]));
  const auto length = static_cast<int32_t>(get_channel_extent(tensor.dimensions[dimension]));
  const WindowParams window = format::resolve_padding(requested_window, length);
  const int32_t window_count = format::compute_window_output_length(requested_window, length, op.ceil_mode);
  if (window_count < 1)
    throw_malformed("the kernel size (", window.kernel, ") is larger than the input extent (", length,
                    ") in dimension ", dimension);
  check_range(int64_t{window_count} * window.kernel, 1, format::kMaxChannels,
              "the output extent times the kernel size");
  Shape shape(tensor.rank() + 1, 1);
  shape[dimension] = window_count;
  Constant divisors{DataType::kFloat32, shape, {}};
  shape[dimension + 1] = window.kernel;
  Constant is_inside{DataType::kBool, shape, {}};
  Shape indices;
  for (int32_t window_index = 0; window_index < window_count; ++window_index) {
    const int32_t begin = window_index * window.stride - window.pad_begin;
    const int32_t end = begin + window.kernel;
    divisors.values.push_back(op.count_padding ? std::min(end, length + window.pad_end) - begin
                                               : std::min(end, length) - std::max(begin, 0));
    for (int32_t index = begin; index < end; ++index) {
      indices.push_back(std::clamp(index, 0, length - 1));
      is_inside.values.push_back(index == indices.back() ? 1 : 0);
    }
  }
  tensor = gather_channels(call.builder, tensor, {tensor.id},
                           make_map_allocator().gather_along_axis(make_channel_map(tensor), dimension, indices));
  const int64_t stride = indices.size() > 1 ? tensor.dimensions[dimension][0].stride : 1;
  tensor = insert_dimensions(tensor, dimension + 1, 1);
  tensor.dimensions[dimension].clear();
  if (window_count > 1) tensor.dimensions[dimension] = {{Factor::Axis::kChannel, window_count, stride * window.kernel}};
  if (window.kernel > 1) tensor.dimensions[dimension + 1] = {{Factor::Axis::kChannel, window.kernel, stride}};

  const AxisMask mask = make_axis_mask(tensor.rank(), {static_cast<int64_t>(dimension + 1)});
  if (op.reduction == Reduction::kMax)
    return erase_dimension(reduce_tensor(call, tensor, mask, Statistic::kMax), dimension + 1);
  if (!source::is_uniform(is_inside.values)) {
    tensor = std::get<TensorView>(
        compute_elementwise(call, ir::Function::kSelect, {make_constant_value(is_inside), tensor, make_scalar(0)}));
  }
  const Value mean = compute_elementwise(
      call, ir::Function::kDivide, {reduce_tensor(call, tensor, mask, Statistic::kSum), make_constant_value(divisors)});
  return erase_dimension(std::get<TensorView>(mean), dimension + 1);
}

Id add_pool(Builder& builder, const ir::Pool& op, Id input) {
  return builder.add_node(op, {input}, builder.get_channel_count(input),
                          compute_window_output_size(op.window, builder.get_size(input), op.ceil_mode));
}

// Max and average pooling are separable, so each dimension can be pooled by itself.
TensorView pool_dimension(const Call& call, TensorView tensor, size_t dimension, ir::Pool op,
                          const WindowParams& window) {
  if (window.kernel == 1 && window.stride == 1) return tensor;
  if (tensor.batch_dimension == dimension) throw_unsupported(kAcrossBatchMessage);
  tensor = move_phases_to_channels(call.builder, tensor);
  Dimension& factors = tensor.dimensions[dimension];
  if (!is_spatial(factors)) return pool_channels(call, tensor, dimension, op, window);
  if (factors.size() != 1) {
    throw_unsupported("dimension ", dimension, " of ", describe_layout(tensor),
                      " combines several axes, but a pooled dimension must be the height, the width or channels. Pool "
                      "before reshaping");
  }
  const Factor::Axis axis = factors[0].axis;
  (axis == Factor::Axis::kY ? op.window.y : op.window.x) = window;
  tensor.id = add_pool(call.builder, op, tensor.id);
  factors = make_dimension(axis, select_axis(axis, call.builder.get_size(tensor.id)));
  return tensor;
}

template <Reduction kReduction>
Value lift_pool(const Call& call) {
  Builder& builder = call.builder;
  TensorView tensor = get_pool_input(call, kReduction);
  const Axes axes = get_pool_axes(call);
  const std::vector<WindowParams> windows =
      read_window_list(call.node, source::get_ints_attribute(call.node, "kernel_shape"));
  if (windows.size() + 2 != tensor.rank()) {
    throw_malformed("kernel_shape has ", windows.size(), " elements, which requires an input of rank ",
                    windows.size() + 2, ", but the input has rank ", tensor.rank());
  }
  for (const WindowParams& window : windows) {
    if (window.dilation != 1)
      throw_unsupported("dilations contains ", window.dilation, ", but dilated pools are not supported; expected 1");
    if (const int32_t padding = std::max(window.pad_begin, window.pad_end); padding >= window.kernel) {
      throw_unsupported("pads contains ", padding, ", but must be less than the kernel size (", window.kernel,
                        "). Use a separate Pad");
    }
  }
  ir::Pool op{.reduction = kReduction,
              .ceil_mode = source::get_int_attribute(call.node, "ceil_mode", 0) != 0,
              .count_padding = source::get_int_attribute(call.node, "count_include_pad", 0) != 0};
  if (has_image_layout(tensor, axes)) {
    op.window = {windows[0], windows[1]};
    return make_view(builder, add_pool(builder, op, materialize_view(builder, tensor, axes)), axes, tensor);
  }
  for (size_t i = 0; i < windows.size(); ++i) tensor = pool_dimension(call, tensor, axes.y + i, op, windows[i]);
  return tensor;
}

template <Reduction kReduction>
Value lift_global_pool(const Call& call) {
  const TensorView& tensor = get_pool_input(call, kReduction);
  const Axes axes = get_pool_axes(call);
  if (has_image_layout(tensor, axes)) {
    const Id input = materialize_view(call.builder, tensor, axes);
    return pool_spatial_axes(call.builder, make_view(call.builder, input, axes, tensor), {true, true}, kReduction);
  }
  if (tensor.rank() < 3) throw_malformed("the input has rank ", tensor.rank(), "; expected at least 3");
  AxisMask mask = make_trailing_axis_mask(tensor.rank(), axes.y);
  mask.back() = axes.channel == 1;
  return reduce_tensor(call, tensor, mask, kReduction == Reduction::kMax ? Statistic::kMax : Statistic::kMean);
}

// ONNX has no adaptive pool; the PyTorch exporter writes these in the domain "octavo". Input 1 is the output size.
template <Reduction kReduction>
Value lift_adaptive_pool(const Call& call) {
  Builder& builder = call.builder;
  const TensorView& tensor = get_pool_input(call, kReduction);
  const Id input = materialize_view(builder, tensor, kChannelsFirst);
  const std::vector<Symbol> output_extents = call.get_symbolic(1).values;
  if (output_extents.size() != 2)
    throw_malformed("the output size has ", output_extents.size(), " elements; expected a height and a width");
  const Size size{output_extents[0], output_extents[1]};
  const auto count_bins = [](const Symbol& output_extent, const Symbol& input_extent) -> std::optional<int32_t> {
    if (output_extent.has_same_formula(input_extent)) return 0;
    if (!output_extent.is_constant() || output_extent.get_example_value() < 1 ||
        output_extent.get_example_value() > format::kMaxBins)
      return std::nullopt;
    return static_cast<int32_t>(output_extent.get_example_value());
  };
  const std::optional<int32_t> row_bin_count = count_bins(size.y, builder.get_size(input).y);
  const std::optional<int32_t> column_bin_count = count_bins(size.x, builder.get_size(input).x);
  if (row_bin_count == 0 && column_bin_count == 0) return tensor;
  const ir::Operator op = row_bin_count && column_bin_count
                              ? ir::Operator(format::CellPool{kReduction, {*row_bin_count, *column_bin_count}})
                              : format::AdaptivePool{kReduction, {size.y.to_expression(), size.x.to_expression()}};
  return make_view(builder, builder.add_node(op, {input}, builder.get_channel_count(input), size), kChannelsFirst,
                   tensor);
}

}  // namespace

PerAxis<WindowParams> read_window_params(const source::Node& node, const Shape& kernel) {
  assert(kernel.size() == 2);
  const std::vector<WindowParams> windows = read_window_list(node, kernel);
  return {windows[0], windows[1]};
}

Size compute_window_output_size(const PerAxis<WindowParams>& windows, const Size& input_size, bool ceil_mode) {
  return {format::count_windows(windows.y, input_size.y, ceil_mode),
          format::count_windows(windows.x, input_size.x, ceil_mode)};
}

void register_pooling_operators(OperatorTable& table) {
  const OperatorProperties pool_properties{
      .is_layer = true, .is_channels_first = true, .ignorable_attributes = {"storage_order"}};
  table.insert({{"AdaptiveAveragePool", {lift_adaptive_pool<Reduction::kAverage>, pool_properties}},
                {"AdaptiveMaxPool", {lift_adaptive_pool<Reduction::kMax>, pool_properties}},
                {"AveragePool", {lift_pool<Reduction::kAverage>, pool_properties}},
                {"MaxPool", {lift_pool<Reduction::kMax>, pool_properties}},
                {"GlobalAveragePool", {lift_global_pool<Reduction::kAverage>, pool_properties}},
                {"GlobalMaxPool", {lift_global_pool<Reduction::kMax>, pool_properties}}});
  register_reduction_operators(table);
  register_normalization_operators(table);
}

}  // namespace octavo::lift
