#include "tests/api/models.h"

#include <random>
#include <string>
#include <utility>

#include "format/migration.h"
#include "format/shapes.h"

namespace octavo::testing {
namespace {

using namespace format;

class GraphBuilder {
 public:
  GraphBuilder(const char* name, int32_t channel_count, ElementType type = ElementType::kFloat32) {
    graph_.name = name;
    graph_.tensors = {{"x", type == ElementType::kFloat32 ? Storage::kFloat : Storage::kQuantized, channel_count}};
    graph_.inputs = {{"x", 0, type, type == ElementType::kFloat32 ? Layout::kChannelsFirst : Layout::kChannelsLast}};
  }

  TensorId add_node(Operator op, std::vector<TensorId> inputs, Storage storage,
                    std::vector<Instruction> instructions = {}) {
    const auto id = static_cast<TensorId>(graph_.tensors.size());
    const std::string name = "layer" + std::to_string(id);
    instructions.push_back({.tensor = id});
    graph_.nodes.push_back({name, std::move(op), std::move(inputs), std::move(instructions)});
    graph_.tensors.push_back({name, storage, get_node_channel_count(graph_, graph_.nodes.back()), 0, 1.F / 255});
    return id;
  }

  TensorId add_input_quantizer() {
    const Operand factor{Operand::Kind::kConstant, {255}};
    return add_node(Pointwise{}, {0}, Storage::kQuantized, {{Instruction::Kind::kMultiply, factor}});
  }

  // The weights are mostly positive and sum to about 1, so the outputs cover the quantized range.
  TensorId add_convolution(const std::vector<TensorId>& inputs, int32_t channel_count, int32_t stride = 1,
                           int32_t padding = 1) {
    int32_t tap_count = 0;
    for (const TensorId input : inputs) tap_count += 9 * graph_.tensors[input].channel_count;
    const WindowParams window{3, stride, 1, padding, padding};
    Conv conv{channel_count, 1, {window, window}};
    for (int32_t i = 0; i < channel_count * tap_count; ++i)
      conv.weights.push_back(static_cast<int8_t>(random_() % 200 - 72));
    conv.scale.assign(channel_count, 1.F / (28.F * static_cast<float>(tap_count)));
    conv.bias.assign(channel_count, 0);
    return add_node(std::move(conv), inputs, Storage::kQuantized);
  }

  // A pixel shuffle if the input has enough channels, else nearest upsampling.
  TensorId add_upsample(TensorId input, int32_t factor, int32_t channel_count) {
    Rearrange op{{factor, factor}};
    for (int32_t i = 0; i < factor * factor * channel_count; ++i)
      op.source_channels.push_back(i % graph_.tensors[input].channel_count);
    return add_node(std::move(op), {input}, graph_.tensors[input].storage);
  }

  Graph finish_graph(const std::vector<TensorId>& outputs) {
    for (const TensorId tensor : outputs) {
      graph_.outputs.push_back(
          {"y" + std::to_string(graph_.outputs.size()), tensor, graph_.inputs[0].type, graph_.inputs[0].layout});
    }
    migrate_image_mapping(graph_);
    return graph_;
  }

 private:
  Graph graph_;
  std::minstd_rand random_{7};
};

Resize make_resize(double ratio) {
  using Kind = SizeTerm::Kind;
  const auto scale_dimension = [&](Kind dimension) {
    return SizeExpression{{dimension, 0, 0}, {Kind::kConstant, ratio}, {Kind::kMultiply}, {Kind::kFloor}};
  };
  return {{scale_dimension(Kind::kHeight), scale_dimension(Kind::kWidth)}};
}

}  // namespace

Graph make_nearest_model(int32_t channel_count, int32_t factor, ElementType type) {
  GraphBuilder builder("nearest", channel_count, type);
  return builder.finish_graph({builder.add_upsample(0, factor, channel_count)});
}

Graph make_four_to_three_model() {
  GraphBuilder builder("four to three", 4);
  return builder.finish_graph({builder.add_upsample(0, 1, 3)});
}

Graph make_upscaler_model(int32_t channel_count, int32_t factor, bool is_padded) {
  GraphBuilder builder("upscaler", channel_count);
  const TensorId features = builder.add_convolution({builder.add_input_quantizer()}, 8, 1, is_padded ? 1 : 0);
  const TensorId subpixels = builder.add_convolution({features}, channel_count * factor * factor, 1, is_padded ? 1 : 0);
  return builder.finish_graph({builder.add_upsample(subpixels, factor, channel_count)});
}

Graph make_autoencoder_model(bool has_skip_connection) {
  GraphBuilder builder("autoencoder", 3);
  const TensorId input = builder.add_input_quantizer();
  const TensorId upsampled =
      builder.add_upsample(builder.add_convolution({builder.add_convolution({input}, 8, 2)}, 8, 2), 4, 8);
  return builder.finish_graph(
      {builder.add_convolution(has_skip_connection ? std::vector{upsampled, input} : std::vector{upsampled}, 3)});
}

Graph make_pooling_model(int32_t stride, bool has_skip_connection) {
  GraphBuilder builder("pooling", 3);
  const auto add_pool = [&](TensorId input, int32_t window_size) {
    return builder.add_node(Pool{Reduction::kMax, {{window_size, window_size}, {window_size, window_size}}}, {input},
                            Storage::kQuantized);
  };
  const TensorId downsampled = add_pool(builder.add_input_quantizer(), 2);
  const TensorId upsampled = builder.add_upsample(add_pool(downsampled, stride), stride, 3);
  const TensorId merged =
      builder.add_convolution(has_skip_connection ? std::vector{upsampled, downsampled} : std::vector{upsampled}, 3);
  return builder.finish_graph({builder.add_upsample(merged, 2, 3)});
}

Graph make_slow_model(int layer_count) {
  GraphBuilder builder("slow", 3);
  TensorId features = builder.add_input_quantizer();
  for (int layer = 0; layer < layer_count; ++layer) features = builder.add_convolution({features}, 64);
  return builder.finish_graph({builder.add_convolution({features}, 3)});
}

Graph make_global_average_model() {
  GraphBuilder builder("global", 3);
  const TensorId average = builder.add_node(CellPool{}, {0}, Storage::kFloat);
  const Operand input_operand{Operand::Kind::kTensor, {}, 0};
  return builder.finish_graph(
      {builder.add_node(make_resize(1), {average}, Storage::kFloat, {{Instruction::Kind::kMultiply, input_operand}})});
}

Graph make_attention_model(int block_count) {
  GraphBuilder builder("attention", 3);
  TensorId features = builder.add_input_quantizer();
  for (int block = 0; block < block_count; ++block) {
    features = builder.add_convolution({features}, 64);
    const TensorId average = builder.add_node(CellPool{}, {features}, Storage::kFloat);
    const Operand gate_operand{Operand::Kind::kTensor, {}, features, 1.F / 255};
    features = builder.add_node(make_resize(1), {average}, Storage::kQuantized,
                                {{Instruction::Kind::kMultiply, gate_operand}});
  }
  return builder.finish_graph({builder.add_convolution({features}, 3)});
}

Graph make_resize_model(double ratio) {
  GraphBuilder builder("resize", 3);
  return builder.finish_graph({builder.add_node(make_resize(ratio), {0}, Storage::kFloat)});
}

Graph make_tiled(Graph graph, Size size, ImageAxis geometry) {
  for (Port& input : graph.inputs) {
    if (is_spatial_input(graph, input)) input.fixed_size = size;
  }
  graph.image_geometry = {geometry, geometry};
  return graph;
}

Graph add_strength(Graph graph, bool is_spatial) {
  using Kind = SizeTerm::Kind;
  const TensorId result = graph.outputs[0].tensor;
  const Tensor result_tensor = graph.tensors[result];
  const auto strength = static_cast<TensorId>(graph.tensors.size());
  graph.tensors.push_back({"strength", Storage::kFloat, result_tensor.channel_count});
  graph.tensors.push_back({"product", Storage::kFloat, result_tensor.channel_count});
  Port& input = graph.inputs.emplace_back(Port{"strength", strength, ElementType::kFloat32, Layout::kChannelsLast});
  if (!is_spatial) input.fixed_size = {1, 1};
  const Operand operand{
      Operand::Kind::kTensor, {}, result, result_tensor.storage == Storage::kQuantized ? result_tensor.scale : 1};
  graph.nodes.push_back({"product",
                         Resize{{{{Kind::kHeight, 0, result}}, {{Kind::kWidth, 0, result}}}},
                         {strength},
                         {{Instruction::Kind::kMultiply, operand}, {.tensor = strength + 1}}});
  graph.outputs[0].tensor = strength + 1;
  return graph;
}

Graph make_two_output_model() {
  GraphBuilder builder("two outputs", 3);
  const TensorId upsampled = builder.add_upsample(0, 2, 3);
  return builder.finish_graph({upsampled, builder.add_convolution({builder.add_input_quantizer()}, 8)});
}

}  // namespace octavo::testing
