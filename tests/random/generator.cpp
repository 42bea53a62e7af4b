#include "tests/random/generator.h"

#include <algorithm>
#include <array>
#include <limits>

#include "format/text.h"
#include "tests/random/graph_builder.h"

namespace octavo::testing {
namespace {

using namespace format;

Size draw_size(RandomGraphBuilder& builder, int32_t channel_count) {
  Random& random = builder.random;
  const Size max_size =
      random.draw_bool(15) ? random.draw_choice<Size>({{1, 1}, {4, 4}, {4, 4}, {2, 60}, {60, 2}})
                           : random.draw_choice<Size>({{14, 14}, {30, 30}, {50, 50}, {200, 24}, {16, 400}, {150, 200}});
  Size size{random.draw_int((max_size.y + 3) / 4, max_size.y), random.draw_int((max_size.x + 3) / 4, max_size.x)};
  while (int64_t{size.y} * size.x * channel_count > builder.max_element_count && size != Size{1, 1}) {
    size = {(size.y * 2 + 1) / 3, (size.x * 2 + 1) / 3};
  }
  return size;
}

reference::Array add_input(RandomGraphBuilder& builder) {
  Random& random = builder.random;
  Port port{"input" + std::to_string(builder.graph.inputs.size())};
  port.type = random.draw_enum(ElementType::kInt8);
  port.layout = random.draw_enum(Layout::kChannelsLast);
  const int32_t channel_count = random.draw_bool(50) ? random.draw_choice({1, 3, 3, 4}) : builder.draw_channel_count();
  // Limits the size so that later layers with more channels stay within max_element_count.
  const int32_t max_channel_count = std::max(channel_count, builder.uses_typical_layers ? 32 : 8);
  const Size size =
      !builder.values.empty() && random.draw_bool(70) ? builder.values[0].size : draw_size(builder, max_channel_count);
  if (random.draw_bool(5)) port.fixed_size = size;
  port.tensor =
      builder.add_tensor(port.type == ElementType::kFloat32 ? Storage::kFloat : Storage::kQuantized, channel_count);
  reference::Array array = make_random_array(random, port.type, size, channel_count);
  builder.values[port.tensor] = reference::read_port(builder.graph, port, array);
  builder.graph.inputs.push_back(port);
  return array;
}

// Returns false, and adds no node, if the output would be too large.
bool try_add_node(RandomGraphBuilder& builder, std::span<const Size> input_sizes) {
  Graph& graph = builder.graph;
  const int last_tensor_id = static_cast<int>(graph.tensors.size()) - 1;
  Node node = make_random_operator(
      builder, builder.random.draw_bool(70) ? last_tensor_id : builder.random.draw_int(0, last_tensor_id));
  node.name = "node" + std::to_string(graph.nodes.size());
  const int32_t channel_count = get_node_channel_count(graph, node);

  graph.tensors.push_back({"", Storage::kFloat, channel_count});
  graph.nodes.push_back(std::move(node));
  graph.nodes.back().epilogue = {
      {.kind = Instruction::Kind::kStore, .tensor = static_cast<TensorId>(graph.tensors.size()) - 1}};
  const Size size = infer_sizes(graph, input_sizes).back();
  graph.nodes.back().epilogue.clear();
  graph.tensors.pop_back();

  if (int64_t{size.y} * size.x * channel_count > 2 * builder.max_element_count || channel_count > 400) {
    graph.nodes.pop_back();
    return false;
  }
  add_random_epilogue(builder, graph.nodes.back(),
                      reference::apply_operator(graph, graph.nodes.back(), builder.values, size));
  return true;
}

void add_output(RandomGraphBuilder& builder, TensorId id) {
  Random& random = builder.random;
  const Tensor& tensor = builder.graph.tensors[id];
  Port port{"output" + std::to_string(builder.graph.outputs.size()), id};
  port.type = tensor.storage == Storage::kQuantized ? random.draw_enum(ElementType::kInt8) : ElementType::kFloat32;
  port.layout = random.draw_enum(Layout::kChannelsLast);
  if (random.draw_bool(8)) {
    using Term = SizeTerm::Kind;
    port.shape = {make_size_constant(tensor.channel_count),
                  {{Term::kHeight, 0, id}, {Term::kWidth, 0, id}, {Term::kMultiply}}};
  }
  builder.graph.outputs.push_back(port);
}

// Most unread tensors become outputs. Occasionally, so does an intermediate tensor, an input or an existing output.
void add_outputs(RandomGraphBuilder& builder) {
  std::vector<bool> is_read(builder.graph.tensors.size());
  for (const Node& node : builder.graph.nodes) {
    for (const TensorId id : node.inputs) is_read[id] = true;
    for (const Instruction& instruction : node.epilogue) {
      if (instruction.a.kind == Operand::Kind::kTensor) is_read[instruction.a.tensor] = true;
    }
  }
  const auto last_tensor_id = static_cast<TensorId>(is_read.size()) - 1;
  add_output(builder, last_tensor_id);
  for (auto id = static_cast<TensorId>(builder.graph.inputs.size()); id < last_tensor_id; ++id) {
    if (!is_read[id] && builder.random.draw_bool(90)) add_output(builder, id);
  }
  if (builder.random.draw_bool(15)) add_output(builder, builder.random.draw_int(0, last_tensor_id));
}

std::string describe_window(const WindowParams& window) {
  std::string text = "[kernel " + std::to_string(window.kernel) + " stride " + std::to_string(window.stride);
  return text + " dilation " + std::to_string(window.dilation) + " pad " + std::to_string(window.pad_begin) + "," +
         std::to_string(window.pad_end) + (window.padding == Padding::kExplicit ? "]" : " same]");
}

std::string describe_operator(const Operator& op) {
  std::string text = get_traits(op).name;
  if (const auto* conv = std::get_if<Conv>(&op)) {
    text += describe_window(conv->window.y) + describe_window(conv->window.x) + " groups " +
            std::to_string(conv->group_count);
    text += conv->weights.empty() ? " float" : conv->weight_zero_points.empty() ? "" : " zero-points";
  }
  if (const auto* pool = std::get_if<Pool>(&op))
    text += describe_window(pool->window.y) + describe_window(pool->window.x);
  if (const auto* resize = std::get_if<Resize>(&op)) {
    text += std::array{" nearest", " linear", " cubic"}.at(static_cast<size_t>(resize->filter));
  }
  if (const auto* rearrange = std::get_if<Rearrange>(&op)) text += " block " + format_size(rearrange->block);
  return text;
}

}  // namespace

TensorId RandomGraphBuilder::add_tensor(Storage storage, int32_t channel_count) {
  Tensor tensor{"t" + std::to_string(graph.tensors.size()), storage, channel_count};
  if (storage == Storage::kQuantized) {
    tensor.zero_point = random.draw_bool(2) ? 255 : random.draw_choice({0, 128, 128, random.draw_int(0, 200)});
    tensor.scale = random.draw_float(0.001F, 0.1F);
    if (random.draw_bool(12)) tensor.padding_values.resize(channel_count);
    for (uint8_t& quantized_value : tensor.padding_values)
      quantized_value = static_cast<uint8_t>(random.draw_index(256));
  }
  graph.tensors.push_back(tensor);
  values.emplace_back();
  return static_cast<TensorId>(values.size()) - 1;
}

int32_t RandomGraphBuilder::draw_channel_count() {
  const int max_channel_count = static_cast<int>(std::min<int64_t>(max_element_count / 32, 130));
  if (uses_typical_layers && random.draw_bool(85))
    return std::min(max_channel_count, random.draw_choice({8, 12, 16, 16, 24, 28, 32, 32, 48, 64}));
  return random.draw_int(1, std::min(max_channel_count, random.draw_choice({4, 20, 20, 70, 130})));
}

reference::Array make_random_array(Random& random, ElementType type, Size size, int32_t channel_count) {
  const size_t element_count = size_t{1} * size.y * size.x * channel_count;
  if (type != ElementType::kFloat32) {
    const int extreme_percent = random.draw_choice({0, 0, 0, 50, 100});
    const int max_value_percent = random.draw_choice({15, 50, 85});
    const int sign_bit = type == ElementType::kInt8 ? 0x80 : 0;
    std::vector<uint8_t> bytes(element_count);
    for (uint8_t& byte : bytes) {
      const int quantized_value = !random.draw_bool(extreme_percent)    ? random.draw_index(256)
                                  : random.draw_bool(max_value_percent) ? 255
                                                                        : 0;
      byte = static_cast<uint8_t>(quantized_value ^ sign_bit);
    }
    return {size, bytes};
  }
  using Limits = std::numeric_limits<float>;
  std::vector<float> values(element_count);
  const float high = random.draw_choice({1.F, 4.F, 255.F});
  const float low = random.draw_choice({0.F, -high});
  for (float& value : values) value = random.draw_float(low, high);
  for (int special_count = random.draw_choice({0, 0, 0, 1, 8}); special_count > 0; --special_count) {
    const float special_value =
        random.draw_choice({Limits::quiet_NaN(), Limits::infinity(), -Limits::infinity(), Limits::max(),
                            Limits::lowest(), Limits::denorm_min(), -1e-39F, -0.F, 3e9F});
    values[random.draw_index(element_count)] = special_value;
  }
  return reference::Array::from_values(size, values);
}

std::vector<Size> get_array_sizes(std::span<const reference::Array> arrays) {
  std::vector<Size> sizes(arrays.size());
  std::transform(arrays.begin(), arrays.end(), sizes.begin(), [](const reference::Array& array) { return array.size; });
  return sizes;
}

GraphTestCase make_random_case(uint64_t seed, GraphScale scale) {
  RandomGraphBuilder builder{Random(seed), 300, 400, 100'000};
  Random& random = builder.random;
  if (scale == GraphScale::kFull) {
    builder.max_element_count = random.draw_choice({4'200, 16'000, 16'000, 48'000, 120'000});
    builder.max_weight_count = 160'000;
    builder.max_multiply_adds = 60'000'000;
  }
  builder.uses_typical_layers = random.draw_bool(40);
  builder.graph.name = "random" + std::to_string(seed);

  GraphTestCase result;
  for (int input_count = random.draw_choice({1, 1, 1, 1, 2, 3}); input_count > 0; --input_count)
    result.inputs.push_back(add_input(builder));
  const std::vector<Size> input_sizes = get_array_sizes(result.inputs);
  int node_count = random.draw_bool(1)
                       ? 0
                       : random.draw_int(1, scale == GraphScale::kFull
                                                ? random.draw_choice({2, 6, 14, builder.uses_typical_layers ? 30 : 8})
                                                : 5);
  for (int attempt_count = 0; node_count > 0 && attempt_count < 100; ++attempt_count)
    node_count -= try_add_node(builder, input_sizes) ? 1 : 0;
  add_outputs(builder);

  result.graph = std::move(builder.graph);
  result.outputs = reference::run_graph(result.graph, result.inputs);
  return result;
}

std::string describe_graph(const Graph& graph, std::span<const Size> input_sizes) {
  const std::vector<Size> sizes = infer_sizes(graph, input_sizes);
  const auto describe_tensor = [&](TensorId id) -> std::string {
    if (id == kNoTensor) return "";
    const Tensor& tensor = graph.tensors[id];
    return std::string(" t") + std::to_string(id) + "(" + format_size(sizes[id]) + "x" +
           std::to_string(tensor.channel_count) +
           (tensor.storage == Storage::kFloat ? " float)" : " zero " + std::to_string(tensor.zero_point) + ")");
  };
  const auto describe_port = [&](const Port& port) {
    return to_printable(port.name) + describe_tensor(port.tensor) +
           std::array{" float32", " uint8", " int8"}.at(static_cast<size_t>(port.type)) +
           (port.layout == Layout::kChannelsFirst ? " NCHW\n" : " NHWC\n");
  };
  std::string text;
  for (const Port& port : graph.inputs) text += describe_port(port);
  for (const Node& node : graph.nodes) {
    text += to_printable(node.name) + " " + describe_operator(node.op);
    for (const TensorId id : node.inputs) text += describe_tensor(id);
    for (const Instruction& instruction : node.epilogue) {
      text += std::string(" | ") + get_traits(instruction.kind).name + describe_tensor(instruction.a.tensor) +
              describe_tensor(instruction.b.tensor) + describe_tensor(instruction.tensor);
    }
    text += "\n";
  }
  for (const Port& port : graph.outputs) text += describe_port(port);
  return text;
}

}  // namespace octavo::testing
