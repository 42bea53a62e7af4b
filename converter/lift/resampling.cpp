// Resize, Pad, and slices along the height or width.
#include <algorithm>
#include <cassert>
#include <cmath>
#include <numeric>

#include "converter/lift/placement.h"
#include "format/limits.h"
#include "format/sampling.h"

namespace octavo::lift {
namespace {

using format::Resize;
using Kind = Symbol::Kind;
using source::get_enum_attribute;
using source::throw_malformed;
using source::throw_unsupported;

// Overwrites the entries `axes` of `result` with `values`. Empty `axes` means all.
std::vector<Symbol> expand_to_all_axes(std::span<const Symbol> values, const Shape& axes, std::vector<Symbol> result) {
  if (const size_t axis_count = axes.empty() ? result.size() : axes.size(); values.size() != axis_count) {
    throw_malformed("scales, sizes or each half of pads must have one entry per axis (", axis_count, "), but has ",
                    values.size());
  }
  for (size_t i = 0; i < values.size(); ++i)
    result[axes.empty() ? i : source::resolve_axis(axes[i], result.size())] = values[i];
  return result;
}

Id add_resampling_node(Builder& builder, ir::Operator op, Id input, const Size& size) {
  const Size& input_size = builder.get_size(input);
  if ((!size.y.is_dynamic() && input_size.y.is_dynamic()) || (!size.x.is_dynamic() && input_size.x.is_dynamic()) ||
      (!size.y.is_dynamic() && !size.x.is_dynamic() && size.y.get_example_value() * size.x.get_example_value() > 1)) {
    builder.specialize_size_if_stored("the output size is a constant; export it with scale factors or dynamic axes");
  }
  return builder.add_node(std::move(op), {input}, builder.get_channel_count(input), size);
}

// The factor by which a Resize repeats each pixel, or 0 if it does anything else.
int32_t get_repeat_factor(const Resize& op, float scale, const Symbol& input_extent, const Symbol& output_extent) {
  constexpr int32_t kMaxFactor = 16;
  // Enough pixels to expose a stride that float32 has rounded down.
  constexpr int32_t kProbePixelCount = 256;
  const int64_t factor = output_extent.get_example_value() / input_extent.get_example_value();
  if (factor < 1 || factor > kMaxFactor || !output_extent.has_same_formula(input_extent * static_cast<double>(factor)))
    return 0;
  const bool may_repeat = op.filter == Resize::Filter::kNearest && op.coordinates != Resize::Coordinates::kAlignCorners;
  if (factor > 1 && !may_repeat) return 0;
  const auto repeat_count = static_cast<int32_t>(factor);
  for (int32_t index = 0; index < kProbePixelCount * repeat_count; ++index) {
    const format::ResizeTaps taps =
        format::compute_resize_taps(op, scale, kProbePixelCount, kProbePixelCount * repeat_count, index);
    const auto max_weight = std::max_element(taps.weight.begin(), taps.weight.end());
    if (*max_weight != 1 || taps.index[max_weight - taps.weight.begin()] != index / repeat_count) return 0;
  }
  return repeat_count;
}

Resize read_resize(const source::Node& node) {
  using enum Resize::Coordinates;
  using enum Resize::Filter;
  using enum Resize::Nearest;
  using enum Resize::Rule;
  Resize op;
  op.filter = get_enum_attribute<Resize::Filter>(
      node, "mode", {{"nearest", kNearest}, {"linear", kLinear}, {"bilinear", kLinear}, {"cubic", kCubic}});
  op.coordinates = get_enum_attribute<Resize::Coordinates>(node, "coordinate_transformation_mode",
                                                           {{"half_pixel", kHalfPixel},
                                                            {"pytorch_half_pixel", kPytorchHalfPixel},
                                                            {"half_pixel_symmetric", kHalfPixelSymmetric},
                                                            {"align_corners", kAlignCorners},
                                                            {"asymmetric", kAsymmetric},
                                                            {"tf_half_pixel_for_nn", kTfHalfPixelForNearest}});
  op.nearest = get_enum_attribute<Resize::Nearest>(node, "nearest_mode",
                                                   {{"round_prefer_floor", kRoundPreferFloor},
                                                    {"round_prefer_ceil", kRoundPreferCeil},
                                                    {"floor", kFloor},
                                                    {"ceil", kCeil},
                                                    {"opset10", kFloor}});
  // Not an ONNX attribute: the other importers use it to select their framework's rounding.
  op.rule =
      get_enum_attribute<Resize::Rule>(node, "rule", {{"onnx", kOnnx}, {"pytorch", kPytorch}, {"tflite", kTflite}});
  op.cubic_coefficient = static_cast<float>(source::get_float_attribute(node, "cubic_coeff_a", -0.75));
  op.exclude_outside = source::get_int_attribute(node, "exclude_outside", 0) != 0;
  return op;
}

// The output extent of each dimension, and its coordinate scale factor: 0 where the ratio of the extents is used.
struct ResizeTarget {
  std::vector<Symbol> sizes;
  std::vector<double> factors;
};

ResizeTarget compute_target_from_scales(const Call& call, Resize::Rule rule, const std::vector<Symbol>& input_shape,
                                        const Shape& axes) {
  const std::vector<Symbol> factors =
      expand_to_all_axes(call.get_symbolic(2).values, axes, std::vector<Symbol>(input_shape.size(), 1));
  const bool maps_by_sizes =
      rule == Resize::Rule::kTflite || source::get_int_attribute(call.node, "recompute_scale_factor", 0) != 0;
  ResizeTarget target{input_shape, std::vector<double>(input_shape.size())};
  for (size_t axis = 0; axis < input_shape.size(); ++axis) {
    const double factor = factors[axis].example_values()[0];
    if (!(factor >= 1.0 / format::kMaxImageDimension && factor <= format::kMaxImageDimension)) {
      throw_malformed("scales[", axis, "] is ", factor, ", but must be between 1/", format::kMaxImageDimension, " and ",
                      format::kMaxImageDimension);
    }
    const Symbol product = input_shape[axis] * factors[axis];
    // PyTorch multiplies in double, and ONNX Runtime in float32.
    target.sizes[axis] = (rule == Resize::Rule::kPytorch ? product : product.apply_operation(Kind::kToFloat32)).floor();
    if (factors[axis].is_constant()) {
      target.factors[axis] = maps_by_sizes ? 0 : factor;
    } else if (!maps_by_sizes) {
      // Opset 10 expresses a target size as the scale size / input size, which float32 may round down.
      if (rule == Resize::Rule::kOnnx) target.sizes[axis] = (product * (1 + 0x1p-22)).floor();
      const Symbol is_fraction = (product - target.sizes[axis] * (1 + 0x1p-22)).is_positive();
      call.builder.require_equal(is_fraction, 0,
                                 "scales depends on the input size, and must give an integer output size");
    }
  }
  return target;
}

ResizeTarget compute_resize_target(const Call& call, const TensorView& tensor, Resize::Rule rule) {
  std::vector<Symbol> input_shape;
  input_shape.reserve(tensor.rank());
  for (size_t axis = 0; axis < tensor.rank(); ++axis) input_shape.push_back(get_extent(call.builder, tensor, axis));
  const Shape axes = source::get_ints_attribute(call.node, "axes");
  call.ignore_input(1);  // roi applies only to tf_crop_and_resize, which is rejected
  if (!call.has_input(3) || call.get_symbolic(3).values.empty())
    return compute_target_from_scales(call, rule, input_shape, axes);
  if (call.has_input(2) && !call.get_symbolic(2).values.empty())
    throw_malformed("both scales and sizes are given; expected exactly one");
  get_enum_attribute<bool>(call.node, "keep_aspect_ratio_policy", {{"stretch", true}});
  return {expand_to_all_axes(call.get_symbolic(3).values, axes, input_shape), std::vector<double>(input_shape.size())};
}

void check_spatial_only_resize(Builder& builder, const TensorView& tensor, size_t channel_axis,
                               const ResizeTarget& target) {
  const Symbol& output_batch = target.sizes[0];
  const Symbol input_batch = get_extent(builder, tensor, 0);
  if (!target.sizes[channel_axis].equals_constant(builder.get_channel_count(tensor.id)) ||
      output_batch.get_example_value() != input_batch.get_example_value()) {
    throw_unsupported("only the height and width can be resized, but the batch size changes from ",
                      input_batch.get_example_value(), " to ", output_batch.get_example_value(),
                      " or the channel count from ", builder.get_channel_count(tensor.id), " to ",
                      target.sizes[channel_axis].get_example_value());
  }
  if (output_batch.has_same_formula(input_batch) || (output_batch.is_constant() && builder.has_stored_batch)) return;
  builder.hints.needs_single_item |= output_batch.is_constant();
  throw_unsupported(kAcrossBatchMessage);
}

// Rewrites a constant `size` that is an integer multiple of the stored input size as that multiple of input_size.
Size express_as_input_multiple(Builder& builder, const Size& size, const Size& input_size) {
  const bool is_constant = size.y.is_constant() && size.x.is_constant();
  const bool is_multiple = size.y.get_example_value() % input_size.y.get_example_value() == 0 &&
                           size.x.get_example_value() % input_size.x.get_example_value() == 0;
  if (!builder.has_stored_size || !is_constant || !input_size.y.is_dynamic() || !is_multiple) return size;
  if (!builder.resize_by_factor) {
    builder.specialize_size(
        "the output size is a constant; --resize-by-factor makes it proportional to the input size");
  }
  return {input_size.y * (size.y / input_size.y.example_values()[0]),
          input_size.x * (size.x / input_size.x.example_values()[0])};
}

Id add_resize(Builder& builder, Resize op, Id input, const Size& size) {
  const Size& input_size = builder.get_size(input);
  op.size = {size.y.to_expression(), size.x.to_expression()};
  ir::Rearrange repeat{{get_repeat_factor(op, op.scale.y, input_size.y, size.y),
                        get_repeat_factor(op, op.scale.x, input_size.x, size.x)}};
  const int32_t source_count = repeat.block.y * repeat.block.x * builder.get_channel_count(input);
  if (source_count == 0 || source_count > format::kMaxChannels) return add_resampling_node(builder, op, input, size);
  for (int32_t i = 0; i < source_count; ++i) repeat.source_channels.push_back(i % builder.get_channel_count(input));
  return builder.add_rearrange(repeat, {input});
}

// Opset 10 rounds up along a downscaled axis and down along other axes, so the two axes may need separate nodes.
Id add_opset10_nearest(Builder& builder, const Resize& op, Id input, const Size& size) {
  const Size& input_size = builder.get_size(input);
  const auto choose_rounding = [&](float scale, const Symbol& input_extent, const Symbol& output_extent) {
    const bool is_downscale =
        scale != 0 ? scale < 1 : output_extent.get_example_value() < input_extent.get_example_value();
    const Symbol opposite_change =
        (is_downscale ? output_extent - input_extent : input_extent - output_extent).clamp_min(0);
    if (scale == 0)
      builder.require_equal(opposite_change, 0, "the operator upscales at some input sizes and downscales at others");
    return is_downscale ? Resize::Nearest::kCeil : Resize::Nearest::kFloor;
  };
  Resize vertical_op = op;
  Resize horizontal_op = op;
  vertical_op.nearest = choose_rounding(op.scale.y, input_size.y, size.y);
  horizontal_op.nearest = choose_rounding(op.scale.x, input_size.x, size.x);
  if (vertical_op.nearest == horizontal_op.nearest) return add_resize(builder, vertical_op, input, size);
  vertical_op.scale.x = horizontal_op.scale.y = 1;
  return add_resize(builder, horizontal_op, add_resize(builder, vertical_op, input, {size.y, input_size.x}), size);
}

// Antialiasing has no effect on upscaling.
void require_no_downscale(Builder& builder, PerAxis<double> factors, const Size& input_size, const Size& size) {
  constexpr const char* kReason = "downscaling with antialias = 1 is not supported";
  if (std::min(factors.y, factors.x) >= 1) return;
  const Symbol is_downscale = (input_size.y - size.y).clamp_min(input_size.x - size.x).is_positive();
  if (is_downscale.get_example_value() != 0) throw_unsupported(kReason);
  builder.require_equal(is_downscale, 0, kReason);
}

// ONNX Runtime copies the input if the output size equals the input size, whereas the file's Resize would resample it.
bool is_copy(Builder& builder, PerAxis<double> factors, const Size& input_size, const Size& size) {
  const double max_factor = std::max(factors.y, factors.x);
  if (std::min(factors.y, factors.x) < 1 || max_factor == 1 || max_factor >= 2) return false;
  const Symbol is_upscale = ((size.y - input_size.y) + (size.x - input_size.x)).is_positive();
  builder.require_equal(is_upscale, is_upscale.example_values()[0],
                        "whether the operator copies or resamples depends on the input size");
  return is_upscale.get_example_value() == 0;
}

Value lift_resize(const Call& call) {
  Builder& builder = call.builder;
  const Axes axes = infer_axes(call.get_batched_tensor(0));
  const Id input = materialize_view(builder, call.get_batched_tensor(0), axes);
  TensorView tensor = make_view(builder, input, axes, call.get_batched_tensor(0));
  Resize op = read_resize(call.node);
  const bool is_nearest = op.filter == Resize::Filter::kNearest;
  const ResizeTarget target = compute_resize_target(call, tensor, op.rule);
  check_spatial_only_resize(builder, tensor, axes.channel, target);
  const Size input_size = builder.get_size(input);
  const Size size = express_as_input_multiple(builder, {target.sizes[axes.y], target.sizes[axes.x]}, input_size);
  const PerAxis<double> factors{target.factors[axes.y], target.factors[axes.x]};
  if (source::get_int_attribute(call.node, "antialias", 0) != 0 && !is_nearest)
    require_no_downscale(builder, factors, input_size, size);
  if (op.rule == Resize::Rule::kOnnx && is_copy(builder, factors, input_size, size)) return tensor;
  const auto to_stored_scale = [&](double factor) {
    const bool stores_reciprocal = is_nearest && op.rule != Resize::Rule::kOnnx && factor != 0;
    return static_cast<float>(stores_reciprocal ? 1 / factor : factor);
  };
  op.scale = {to_stored_scale(factors.y), to_stored_scale(factors.x)};
  const bool is_opset10 = is_nearest && source::get_string_attribute(call.node, "nearest_mode", "") == "opset10";
  const TensorView result = make_view(
      builder, (is_opset10 ? add_opset10_nearest(builder, op, input, size) : add_resize(builder, op, input, size)),
      axes, tensor);
  return tensor.is_integer() && !is_nearest ? quantize_to_type(builder, result) : result;
}

// The constant channels are computed by clamping channel 0 of the input, since a node needs an input for its size.
TensorView pad_channels(const Call& call, const TensorView& tensor, size_t axis, int64_t pad_begin, int64_t pad_end,
                        double constant) {
  Builder& builder = call.builder;
  const int32_t channel_count = builder.get_channel_count(tensor.id);
  Id fill_id = builder.add_rearrange({.source_channels = {0}}, {tensor.id});
  for (const ir::Function function : {ir::Function::kMax, ir::Function::kMin}) {
    fill_id = builder.add_node(ir::Elementwise{function}, {fill_id, builder.add_constant({constant})}, 1);
  }
  Constant index_map{DataType::kInt64, Shape(tensor.rank(), 1), {}};
  index_map.shape[axis] =
      check_range(check_range(pad_begin, -channel_count, format::kMaxChannels, "the padding") + channel_count + pad_end,
                  1, format::kMaxChannels, "the channel count");
  for (int64_t c = -pad_begin; c < channel_count + pad_end; ++c)
    index_map.values.push_back(c < 0 || c >= channel_count ? channel_count : static_cast<double>(c));
  TensorView result = gather_channels(call.builder, tensor, {tensor.id, fill_id}, index_map);
  return tensor.is_integer() ? quantize_to_type(builder, result) : result;
}

Value lift_pad(const Call& call) {
  using enum format::PadSlice::Border;
  Builder& builder = call.builder;
  TensorView tensor = call.get_tensor(0);
  const Axes axes = infer_axes(tensor);
  // Dimension 0 of a single item may contain channels, as where queries, keys and values are padded together.
  const auto is_entire_axis = [&](size_t dimension, Factor::Axis axis) {
    return tensor.dimensions[dimension] == make_dimension(axis, select_axis(axis, builder.get_size(tensor.id)));
  };
  const bool is_stack = !has_leading_batch(tensor) && !tensor.batch_dimension &&
                        is_entire_axis(axes.y, Factor::Axis::kY) && is_entire_axis(axes.x, Factor::Axis::kX);
  if (!is_stack) tensor = make_view(builder, materialize_view(builder, call.get_batched_tensor(0), axes), axes, tensor);
  const auto make_result = [&](Id id) {
    tensor.id = id;
    tensor.dimensions[axes.y] = make_dimension(Factor::Axis::kY, builder.get_size(id).y);
    tensor.dimensions[axes.x] = make_dimension(Factor::Axis::kX, builder.get_size(id).x);
    return tensor;
  };
  const std::vector<Symbol> pads = call.get_symbolic(1).values;
  const std::span<const Symbol> all_pads(pads);
  const std::vector<Symbol> pad_begin =
      expand_to_all_axes(all_pads.first(all_pads.size() / 2), call.get_integers(3), std::vector<Symbol>(4));
  const std::vector<Symbol> pad_end =
      expand_to_all_axes(all_pads.subspan(all_pads.size() / 2), call.get_integers(3), std::vector<Symbol>(4));
  const auto is_padded_axis = [&](size_t axis) {
    return !pad_begin[axis].equals_constant(0) || !pad_end[axis].equals_constant(0);
  };
  ir::PadSlice pad_slice;
  const bool is_circular = source::get_string_attribute(call.node, "mode", "") == "wrap";
  pad_slice.op.border = get_enum_attribute<format::PadSlice::Border>(
      call.node, "mode", {{"constant", kConstant}, {"reflect", kReflect}, {"edge", kEdge}, {"wrap", kEdge}});
  if (pad_slice.op.border == kConstant) {
    pad_slice.op.constant = static_cast<float>(call.get_scalar(2, 0) - tensor.zero_point) * tensor.scale;
  } else {
    call.ignore_input(2);
  }
  if (is_padded_axis(0) || (is_stack && is_padded_axis(axes.channel))) throw_unsupported(kAcrossBatchMessage);
  if (is_padded_axis(axes.channel)) {
    if (pad_slice.op.border != kConstant || !pad_begin[axes.channel].is_constant() ||
        !pad_end[axes.channel].is_constant()) {
      throw_unsupported(
          "padding the channels (axis ", axes.channel,
          ") requires mode 'constant' and pads that do not depend on the input size. Use a Concat instead");
    }
    tensor = pad_channels(call, tensor, axes.channel, pad_begin[axes.channel].get_example_value(),
                          pad_end[axes.channel].get_example_value(), pad_slice.op.constant);
  }
  if (!is_padded_axis(axes.y) && !is_padded_axis(axes.x)) return tensor;
  if (is_circular) {
    const Id vertically_padded_id =
        pad_circularly(builder, tensor.id, Factor::Axis::kY, pad_begin[axes.y], pad_end[axes.y]);
    return make_result(
        pad_circularly(builder, vertically_padded_id, Factor::Axis::kX, pad_begin[axes.x], pad_end[axes.x]));
  }

  const Size& input_size = builder.get_size(tensor.id);
  const Size size{input_size.y + (pad_begin[axes.y] + pad_end[axes.y]),
                  input_size.x + (pad_begin[axes.x] + pad_end[axes.x])};
  pad_slice.op.start = {(0 - pad_begin[axes.y]).to_expression(), (0 - pad_begin[axes.x]).to_expression()};
  pad_slice.op.size = {size.y.to_expression(), size.x.to_expression()};
  const std::array paddings{pad_begin[axes.y], pad_begin[axes.x], pad_end[axes.y], pad_end[axes.x]};
  pad_slice.is_padding_only = std::all_of(paddings.begin(), paddings.end(), [](const Symbol& padding) {
    return padding.is_constant() && padding.get_example_value() >= 0 &&
           padding.get_example_value() <= format::kMaxKernelSize;
  });
  if (pad_slice.is_padding_only) {
    pad_slice.pad_begin = {static_cast<int32_t>(paddings[0].get_example_value()),
                           static_cast<int32_t>(paddings[1].get_example_value())};
    pad_slice.pad_end = {static_cast<int32_t>(paddings[2].get_example_value()),
                         static_cast<int32_t>(paddings[3].get_example_value())};
  }
  return make_result(builder.add_node(pad_slice, {tensor.id}, builder.get_channel_count(tensor.id), size));
}

// Returns an equal view in which `dimension` is exactly the height or the width of its node.
TensorView isolate_spatial_dimension(Builder& builder, TensorView tensor, size_t dimension) {
  tensor = move_phases_to_channels(builder, tensor);
  const Dimension& factors = tensor.dimensions[dimension];
  if (factors.size() == 1) return tensor;
  const auto spatial_dimension_count = std::count_if(tensor.dimensions.begin(), tensor.dimensions.end(), is_spatial);
  if (spatial_dimension_count == 1)
    return flatten_and_concatenate(builder, {tensor}, dimension, FlattenMode::kOnePerPosition);
  const Axes axes = infer_axes(tensor);
  return make_view(builder, materialize_view(builder, tensor, axes), axes, tensor);
}

// A flipped axis is the reflection beyond its last index.
TensorView flip_pixels(Builder& builder, const TensorView& tensor, size_t dimension) {
  TensorView result = isolate_spatial_dimension(builder, tensor, dimension);
  if (result.dimensions[dimension].size() != 1) return result;
  const Factor::Axis axis = result.dimensions[dimension][0].axis;
  const Size size = builder.get_size(result.id);
  Size start;
  select_axis(axis, start) = select_axis(axis, size) - 1;
  const format::PadSlice op{.start = {start.y.to_expression(), start.x.to_expression()},
                            .size = {size.y.to_expression(), size.x.to_expression()},
                            .border = format::PadSlice::Border::kReflect};
  result.id = builder.add_node(ir::PadSlice{op}, {result.id}, builder.get_channel_count(result.id), size);
  return result;
}

// A slice of a ramp stays a ramp, so that a scatter can still read its indices as a formula.
Id slice_ramp(Builder& builder, std::vector<ir::Ramp::Plane> planes, bool is_vertical, const Symbol& start,
              int32_t stride, const Size& size) {
  for (ir::Ramp::Plane& plane : planes) {
    format::SizeExpression& terms = is_vertical ? plane.slope.y : plane.slope.x;
    const Symbol step = builder.to_symbol(terms);
    plane.offset = (builder.to_symbol(plane.offset) + start * step).to_expression();
    terms = (step * stride).to_expression();
  }
  return builder.add_ramp(std::move(planes), size);
}

}  // namespace

TensorView slice_pixels(Builder& builder, const TensorView& tensor, size_t dimension, const Symbol& begin,
                        const Symbol& end, int64_t step) {
  Symbol length = get_extent(builder, tensor, dimension);
  assert(is_spatial(tensor.dimensions[dimension]));
  if (step == -1 && begin.equals_constant(-1) && end.is_constant() && end.get_example_value() <= -INT32_MAX)
    return flip_pixels(builder, tensor, dimension);
  if (step < 0) {
    throw_unsupported("steps is ", step, " for axis ", dimension,
                      ", but must be positive along the height or width, unless the entire axis is flipped");
  }
  const int32_t stride = check_range(step, 1, format::kMaxStride, "the slice step");
  // A negative index counts from the end. The sign of a symbolic index is known only at run time.
  const auto resolve_index = [&](const Symbol& index) -> Symbol {
    if (index.is_constant() && index.get_example_value() >= INT32_MAX) return length;
    if (index.is_constant() && index.get_example_value() <= -INT32_MAX) return 0;
    return (index + (0 - index).is_positive() * length).clamp_min(0).clamp_max(length);
  };
  // A start past the end gives an empty output, which is an error with or without clamping.
  const Symbol start = begin.is_constant() && begin.get_example_value() >= 0 ? begin : resolve_index(begin);
  // An export for a fixed size turns "to the end" into a constant, as in the crop that undoes a padding of 0.
  const bool reaches_end = builder.has_stored_size && end.is_constant() &&
                           end.get_example_value() >= length.get_example_value() && start.is_constant() &&
                           start.get_example_value() < stride;
  const Symbol slice_length = (reaches_end ? length : resolve_index(end)) - start;
  if (stride == 1 && slice_length.has_same_formula(length)) return tensor;
  if (!reaches_end && !length.is_constant() && end.is_constant() && end.get_example_value() > 0 &&
      end.get_example_value() < format::kMaxImageDimension) {
    builder.specialize_size_if_stored("the slice ends at a constant position; export it with dynamic axes");
  }
  TensorView result = isolate_spatial_dimension(builder, tensor, dimension);
  if (result.dimensions[dimension].size() != 1)
    throw_unsupported("the slice along a height or width of 1 is empty or selects the entire input. Remove it");
  const Factor::Axis axis = result.dimensions[dimension][0].axis;
  const bool is_vertical = axis == Factor::Axis::kY;
  Size size = builder.get_size(result.id);
  (is_vertical ? size.y : size.x) = stride == 1 ? slice_length : (slice_length / stride).ceil();
  ir::PadSlice pad_slice{
      {{Symbol().to_expression(), Symbol().to_expression()}, {size.y.to_expression(), size.x.to_expression()}}};
  (is_vertical ? pad_slice.op.start.y : pad_slice.op.start.x) = start.to_expression();
  (is_vertical ? pad_slice.op.stride.y : pad_slice.op.stride.x) = stride;
  const auto* ramp = builder.network[result.id].as<ir::Ramp>();
  result.id = ramp != nullptr && builder.reads_sizes(result.id)
                  ? slice_ramp(builder, ramp->planes, is_vertical, start, stride, size)
                  : add_resampling_node(builder, pad_slice, result.id, size);
  result.dimensions[dimension] =
      make_dimension(axis, is_vertical ? builder.get_size(result.id).y : builder.get_size(result.id).x);
  return result;
}

void register_resampling_operators(OperatorTable& table) {
  table.insert(
      {{"Pad",
        {fold_or_lift<lift_pad>, {.is_layer = true, .changes_channels = true, .legacy_attributes = {"pads", "value"}}}},
       // These apply only with tf_crop_and_resize, with sizes and with scales, respectively.
       {"Resize",
        {lift_resize,
         {.is_layer = true,
          .ignorable_attributes = {"extrapolation_value", "keep_aspect_ratio_policy", "recompute_scale_factor"}}}}});
}

}  // namespace octavo::lift
