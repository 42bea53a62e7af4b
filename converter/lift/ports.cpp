#include "converter/lift/ports.h"

#include <algorithm>
#include <cassert>
#include <cmath>

#include "converter/lift/broadcast.h"
#include "converter/lift/call.h"
#include "format/limits.h"

namespace octavo::lift {
namespace {

using format::ElementType;
using format::Layout;
using format::PortForm;
using source::kDynamic;
using source::throw_unsupported;

// For an input without a stored size. Height and width differ, and are divisible by 2^7 and all common block sizes.
constexpr PerAxis<int32_t> kDefaultExampleSize{128 * 15, 128 * 45};

// The properties of an input that its first consumers imply.
struct InputUsage {
  std::optional<Layout> layout;
  int64_t channel_count = kDynamic;
  std::optional<std::pair<float, int32_t>> quantization;
};

const Constant* find_constant(const Values& values, const source::Node& node, size_t index) {
  const auto it = index < node.inputs.size() ? values.find(node.inputs[index]) : values.end();
  const ConstantValue* constant = it != values.end() ? std::get_if<ConstantValue>(&it->second) : nullptr;
  return constant != nullptr ? constant->array.get() : nullptr;
}

void record_quantization(const Values& values, const source::Node& node, InputUsage& usage) {
  const Constant* scale = find_constant(values, node, 1);
  const Constant* zero_point = find_constant(values, node, 2);
  if (usage.quantization || scale == nullptr || scale->values.size() != 1) return;
  const bool has_zero_point = zero_point != nullptr && zero_point->values.size() == 1;
  usage.quantization = {
      static_cast<float>(scale->values[0]),
      static_cast<int32_t>(source::cast_value(has_zero_point ? zero_point->values[0] : 0, DataType::kInt16))};
}

// Traces the input through Transposes to the first operator that determines the channel dimension.
InputUsage find_usage(const source::Graph& graph, const source::Input& input, const Values& values) {
  struct Trace {
    std::vector<size_t> axes{0, 1, 2, 3};
    bool has_all_channels = true;
    bool is_quantized = true;  // not yet dequantized or cast
  };
  std::map<std::string_view, Trace> traces{{input.name, {}}};
  InputUsage usage;
  for (const source::Node& node : graph.nodes) {
    const auto traced_input =
        std::find_if(node.inputs.begin(), node.inputs.end(), [&](const auto& name) { return traces.contains(name); });
    if (traced_input == node.inputs.end()) continue;
    Trace trace = traces[*traced_input];
    const OperatorProperties& op = get_operator_properties(node.op);
    if (node.op == "DequantizeLinear" && trace.is_quantized) record_quantization(values, node, usage);
    trace.is_quantized &= node.op != "DequantizeLinear" && node.op != "Cast";
    trace.has_all_channels &= !op.changes_channels;
    if (op.is_channels_first && !usage.layout && !trace.axes.empty()) {
      const size_t axis = trace.axes[source::get_int_attribute(node, "channels_last", 0) != 0 ? 3 : 1];
      usage.layout = axis == 3 ? Layout::kChannelsLast : Layout::kChannelsFirst;
      const Constant* weights = op.is_convolution ? find_constant(values, node, 1) : nullptr;
      if (weights != nullptr && weights->shape.size() == 4 && trace.has_all_channels) {
        usage.channel_count =
            weights->shape[1] * std::clamp<int64_t>(source::get_int_attribute(node, "group", 1), 1, 1024);
      }
    }
    const Shape permutation = node.op == "Transpose" ? source::get_ints_attribute(node, "perm") : Shape{0, 1, 2, 3};
    if (op.changes_dimensions || trace.axes.size() != permutation.size()) trace.axes.clear();
    const std::vector<size_t> input_axes = trace.axes;
    for (size_t i = 0; i < input_axes.size(); ++i) trace.axes[i] = input_axes[permutation[i] & 3];
    if (node.op == "Shape") continue;
    for (const std::string& name : node.outputs) traces[name] = trace;
  }
  return usage;
}

// If no operator determines the layout, a small last dimension is more likely the channels than the width.
Layout guess_layout(const Shape& shape) {
  const bool is_channels_last =
      shape[3] != kDynamic && (shape[1] == kDynamic || (shape[3] <= 4 && shape[1] > 4 && shape[2] != 1));
  return is_channels_last ? Layout::kChannelsLast : Layout::kChannelsFirst;
}

Axes get_layout_axes(Layout layout) { return layout == Layout::kChannelsLast ? kChannelsLast : kChannelsFirst; }

ElementType get_port_element_type(Builder& builder, const std::string& name, DataType type) {
  if (type == DataType::kUint8) return ElementType::kUint8;
  if (type == DataType::kInt8) return ElementType::kInt8;
  if (!source::is_float(type) && type != DataType::kBool) {
    throw_unsupported("the input or output ", source::quote_name(name), " has type ", type,
                      ", but must be a float type, uint8 or int8. Export the model with such inputs and outputs");
  }
  if (type != DataType::kFloat32) builder.report.notes.push_back(source::quote_name(name) + " is passed as float32");
  return ElementType::kFloat32;
}

// An input with its inferred properties.
struct InputInfo {
  const source::Input* input = nullptr;
  InputUsage usage;
  Layout layout = Layout::kChannelsFirst;
  bool is_image = false;  // otherwise a small vector, such as a strength or a latent code
};

InputInfo analyze_input(const source::Graph& graph, const source::Input& input, const Values& values) {
  InputInfo info{&input, find_usage(graph, input, values)};
  if (input.shape.size() != 4) return info;
  info.layout = info.usage.layout.value_or(guess_layout(input.shape));
  const Axes axes = get_layout_axes(info.layout);
  info.is_image = graph.inputs.size() == 1 || input.shape[axes.y] != 1 || input.shape[axes.x] != 1;
  return info;
}

// The image inputs determine the batch size or, if there are none, the vector inputs.
void infer_batch_size(Builder& builder, const std::vector<InputInfo>& inputs) {
  const bool has_image = std::any_of(inputs.begin(), inputs.end(), std::mem_fn(&InputInfo::is_image));
  std::optional<int64_t> batch_size;
  for (const InputInfo& info : inputs) {
    const Shape& shape = info.input->shape;
    const bool determines_batch = has_image ? info.is_image : shape.size() > 1 || shape == Shape{kDynamic};
    if (determines_batch && batch_size.value_or(kDynamic) == kDynamic) batch_size = shape[0];
  }
  builder.has_stored_batch = batch_size != kDynamic || builder.assumptions.is_single_item;
  builder.example_batch_size =
      batch_size == kDynamic ? 1 : check_range(batch_size.value_or(1), 1, format::kMaxImageDimension, "the batch size");
  if (builder.assumptions.is_single_item) {
    builder.network.fixed_batch = 1;
    builder.report.notes.emplace_back("the batch is fixed at 1, since the model is written for a single item");
  }
  if (builder.assumptions.has_static_batch) {
    builder.network.fixed_batch = static_cast<int32_t>(builder.example_batch_size);
    builder.report.notes.push_back("the batch is fixed at " + std::to_string(builder.example_batch_size) +
                                   ", since the model computes with its size");
  }
}

// A view with only the element type set. An integer input takes the scale and zero point of its DequantizeLinear.
TensorView get_element_format(Builder& builder, const InputInfo& info, ElementType type) {
  const source::Input& input = *info.input;
  if (type == ElementType::kFloat32) return {.type = input.type == DataType::kBool ? input.type : DataType::kFloat32};
  const source::IntegerRange range = source::get_integer_range(input.type);
  const auto [scale, zero_point] = info.usage.quantization.value_or(std::pair(1.F, 0));
  if (info.usage.quantization) {
    builder.report.quantizers.push_back({input.name, "its DequantizeLinear", scale, 1.0 * zero_point});
  }
  const bool is_valid = scale > 0 && std::isfinite(scale) && zero_point >= range.min && zero_point <= range.max;
  return {.type = input.type, .scale = is_valid ? scale : 1, .zero_point = is_valid ? zero_point : 0};
}

ir::Input make_input_operator(const TensorView& element_format) {
  return {element_format.is_integer() ? std::optional(get_type_quantization(element_format)) : std::nullopt};
}

TensorView add_image_input(Builder& builder, const InputInfo& info, format::Port& port) {
  const source::Input& input = *info.input;
  assert(input.shape.size() == 4);
  const Axes axes = get_layout_axes(port.layout);
  const int64_t channel_count =
      input.shape[axes.channel] == kDynamic ? info.usage.channel_count : input.shape[axes.channel];
  const PerAxis<bool> is_stored{input.shape[axes.y] != kDynamic, input.shape[axes.x] != kDynamic};
  const auto get_fixed_extent = [&](size_t axis, int32_t assumed_extent) {
    if (input.shape[axis] == kDynamic) return assumed_extent;
    return check_range(input.shape[axis], 1, format::kMaxImageDimension, "an input's height or width");
  };
  const Assumptions& assumptions = builder.assumptions;
  port.fixed_size = {get_fixed_extent(axes.y, assumptions.example_size.y),
                     get_fixed_extent(axes.x, assumptions.example_size.x)};
  const PerAxis<int32_t> example_size{port.fixed_size.y != 0 ? port.fixed_size.y : kDefaultExampleSize.y,
                                      port.fixed_size.x != 0 ? port.fixed_size.x : kDefaultExampleSize.x};
  builder.has_stored_size &= (is_stored.y && is_stored.x) || assumptions.is_size_stored;
  // If only one of the height and width is stored, the exporter fixed it deliberately.
  const PerAxis<bool> is_dynamic{!is_stored.y || is_stored.x, !is_stored.x || is_stored.y};
  if (is_stored.y != is_stored.x && builder.report.specialized_by.empty()) {
    builder.report.specialized_by =
        "the input " + source::quote_name(input.name) + ": it has a fixed " + (is_stored.y ? "height" : "width");
  }
  const TensorView element_format = get_element_format(builder, info, port.type);
  port.tensor =
      builder.add_input(make_input_operator(element_format), channel_count, input.name, example_size, is_dynamic);
  if (!builder.first_image_input) {
    builder.first_image_input = port.tensor;
    builder.layout = port.layout;
  }
  return make_view(builder, port.tensor, axes, element_format);
}

// The elements become the channels of a 1x1 node. An input without a batch dimension is shared by all items.
TensorView add_vector_input(Builder& builder, const InputInfo& info, format::Port& port) {
  const source::Input& input = *info.input;
  Shape shape = input.shape;
  const bool has_stored_batch = builder.has_stored_batch && !shape.empty() && shape[0] == builder.example_batch_size;
  const bool is_batched =
      !shape.empty() && (shape[0] == kDynamic || (has_stored_batch && (shape.size() > 1 || shape[0] > 1)));
  if (is_batched) shape.erase(shape.begin());
  if (std::count(shape.begin(), shape.end(), kDynamic) > 0 || source::count_elements(shape) > format::kMaxChannels) {
    throw_unsupported("the input ", source::quote_name(input.name), " has shape ", input.shape,
                      " (-1 is dynamic). An image needs 4 dimensions: batch, channels, height and width. Any other "
                      "input needs a fixed shape of at most ",
                      format::kMaxChannels, " elements");
  }
  port.fixed_size = {1, 1};
  if (!is_batched || input.shape.size() != 4) {
    port.form = is_batched ? PortForm::kBatched : PortForm::kUnbatched;
    for (const int64_t length : shape) port.shape.push_back(Symbol(static_cast<double>(length)).to_expression());
  }
  const int64_t element_count = source::count_elements(shape);
  TensorView tensor = get_element_format(builder, info, port.type);
  tensor.id = port.tensor =
      builder.add_input(make_input_operator(tensor), element_count, input.name, {1, 1}, {false, false});
  tensor.dimensions = {make_dimension(Factor::Axis::kChannel, static_cast<double>(element_count))};
  tensor.batch_dimension.reset();
  tensor = reshape_view(builder, tensor, shape);
  if (is_batched) tensor = insert_dimensions(tensor, 0, 1);
  if (is_batched && !builder.is_single_item()) tensor.batch_dimension = 0;
  return tensor;
}

// Returns a node and a layout in which the node's elements are in the row-major order of the view.
std::pair<Id, Layout> materialize_output(Builder& builder, TensorView tensor) {
  if (tensor.rank() == 4) {
    const Axes axes = infer_axes(tensor);
    const Layout layout = axes.channel == 3 ? Layout::kChannelsLast : Layout::kChannelsFirst;
    const auto is_canonical_axis = [&](size_t dimension, Factor::Axis axis) {
      const Dimension& factors = tensor.dimensions[dimension];
      return factors.empty() ||
             (factors[0].is_dynamic && factors[0].axis == axis && !is_spatial({factors.begin() + 1, factors.end()}));
    };
    if (is_canonical_axis(get_layout_axes(layout).y, Factor::Axis::kY) &&
        is_canonical_axis(get_layout_axes(layout).x, Factor::Axis::kX) &&
        !is_spatial(tensor.dimensions[get_layout_axes(layout).channel])) {
      return {materialize_view(builder, tensor, get_layout_axes(layout)), layout};
    }
  }
  tensor.dimensions = {{}, flatten_factors(tensor)};
  tensor = canonicalize_channel_order(builder, tensor);
  const Dimension factors = tensor.dimensions[1];
  const auto y = std::find_if(factors.begin(), factors.end(), std::mem_fn(&Factor::is_dynamic));
  const auto x = std::find_if(y, factors.end(), [](const Factor& factor) { return factor.axis == Factor::Axis::kX; });
  const auto spatial_end = y == factors.end() ? y : (x == factors.end() ? y : x) + 1;
  if (spatial_end - y <= 2 && !is_spatial({spatial_end, factors.end()})) {
    if (y == factors.begin()) return {tensor.id, Layout::kChannelsLast};
    if (spatial_end == factors.end()) return {tensor.id, Layout::kChannelsFirst};
    return {flatten_and_concatenate(builder, {tensor}, 1).id, Layout::kChannelsLast};
  }
  tensor.dimensions = {{}, {factors.begin(), y}, {y, x}, {x, factors.end()}};
  return {materialize_view(builder, tensor, kChannelsFirst), Layout::kChannelsFirst};
}

// Stores a constant output as a node of height 1 with one channel.
TensorView add_constant_output(const Call& call) {
  Constant row = call.get_constant(0);
  row.shape = {
      check_range(std::ssize(row.values), 1, format::kMaxImageDimension, "the element count of a constant output")};
  const Dimension pixels = make_dimension(Factor::Axis::kX, static_cast<double>(row.shape[0]));
  return reshape_view(call.builder, add_constant_tensor(call.builder, call.allocator, row, {pixels}),
                      call.get_constant(0).shape);
}

// The extents after the batch, without those of 1.
std::vector<Symbol::ExampleValues> get_squeezed_extents(Builder& builder, const TensorView& tensor) {
  std::vector<Symbol::ExampleValues> extents;
  for (size_t axis = 1; axis < tensor.rank(); ++axis) {
    if (const Symbol size = get_extent(builder, tensor, axis); !size.equals_constant(1))
      extents.push_back(size.example_values());
  }
  return extents;
}

void check_independent_of_sizes(Builder& builder, Id id) {
  if (builder.reads_batch_index(id)) throw_unsupported(kDependsOnBatchMessage);
  // With a stored size the exporter has probably folded some sizes to constants, which would be wrong at other sizes.
  if (builder.reads_sizes(id)) builder.specialize_size_if_stored("the values depend on sizes and coordinates");
}

}  // namespace

void add_inputs(Builder& builder, const source::Graph& graph, Values& values) {
  check_range(std::ssize(graph.inputs), 1, format::kMaxPorts, "the number of inputs");
  std::vector<InputInfo> inputs;
  inputs.reserve(graph.inputs.size());
  for (const source::Input& input : graph.inputs) inputs.push_back(analyze_input(graph, input, values));
  infer_batch_size(builder, inputs);
  for (const InputInfo& info : inputs) {
    const std::string& name = info.input->name;
    format::Port port{
        .name = name, .type = get_port_element_type(builder, name, info.input->type), .layout = info.layout};
    values[name] = info.is_image ? add_image_input(builder, info, port) : add_vector_input(builder, info, port);
    builder.network.inputs.push_back(std::move(port));
  }
}

void add_output(const Call& call, const std::string& name) {
  Builder& builder = call.builder;
  TensorView tensor =
      call.is_input<ConstantValue>(0) ? add_constant_output(call) : as_tensor(builder, call.get_value(0));
  check_independent_of_sizes(builder, tensor.id);
  if (tensor.type == DataType::kInt32 || tensor.type == DataType::kInt64) {
    tensor = convert_integers_to_floats(call, tensor);
    builder.report.notes.push_back(source::quote_name(name) + " is passed as float32");
  }
  format::Port port{.name = name, .type = get_port_element_type(builder, name, tensor.type)};
  const bool is_batched = has_leading_batch(tensor) && (tensor.batch_dimension || builder.is_single_item());
  if (!is_batched) {
    if (tensor.batch_dimension) {
      throw_unsupported("the layout is ", describe_layout(tensor),
                        ", but dimension 0 of an output must be the batch alone. Transpose or reshape it");
    }
    if (builder.is_single_item() && call.is_input<TensorView>(0)) builder.specialize_batch(kAcrossBatchMessage);
    port.form = PortForm::kUnbatched;
    tensor = insert_dimensions(tensor, 0, 1);
  } else if (tensor.rank() == 1) {
    port.form = PortForm::kBatched;
  }
  std::tie(port.tensor, port.layout) =
      materialize_output(builder, tensor.is_integer() ? quantize_to_type(builder, tensor) : tensor);
  const TensorView canonical = make_view(builder, port.tensor, get_layout_axes(port.layout));
  bool has_canonical_shape = is_batched && tensor.rank() == 4;
  for (size_t axis = 1; axis < tensor.rank(); ++axis) {
    const Symbol size = get_extent(builder, tensor, axis);
    has_canonical_shape =
        has_canonical_shape && size.example_values() == get_extent(builder, canonical, axis).example_values();
    port.shape.push_back(size.to_expression());
  }
  if (has_canonical_shape) port.shape.clear();
  port.is_squeezed_image = port.is_reshaped() && builder.get_size(port.tensor).y.is_dynamic() &&
                           get_squeezed_extents(builder, tensor) == get_squeezed_extents(builder, canonical);
  builder.network.outputs.push_back(std::move(port));
}

}  // namespace octavo::lift
