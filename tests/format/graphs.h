// Builders of small test graphs.
#pragma once

#include <string>

#include "format/graph.h"
#include "format/shapes.h"

namespace octavo::format {

// One input and no node yet.
inline Graph make_input_graph(Storage storage, int32_t channel_count) {
  const Port input{"x", 0, storage == Storage::kQuantized ? ElementType::kUint8 : ElementType::kFloat32};
  return {"test", {{"x", storage, channel_count}}, {}, {input}, {{"y", 0}}};
}

// Adds a node that reads the last tensor. Its result becomes the graph's output.
inline Node& append_node(Graph& graph, const std::string& name, Operator op) {
  const auto output_tensor = static_cast<TensorId>(graph.tensors.size());
  Node& node = graph.nodes.emplace_back(Node{name, std::move(op), {output_tensor - 1}, {{.tensor = output_tensor}}});
  graph.tensors.push_back({name + "_result", graph.tensors.back().storage, get_node_channel_count(graph, node)});
  graph.outputs[0].tensor = output_tensor;
  return node;
}

inline Conv make_uniform_conv(int32_t input_channel_count, int32_t output_channel_count, WindowParams window,
                              int8_t weight = 1) {
  return {.out_channels = output_channel_count,
          .window = {window, window},
          .weights = std::vector<int8_t>(
              size_t{1} * input_channel_count * output_channel_count * window.kernel * window.kernel, weight),
          .scale = std::vector<float>(output_channel_count, 1),
          .bias = std::vector<float>(output_channel_count, 0)};
}

inline SizeExpression make_fixed_size(double size) { return {{SizeTerm::Kind::kConstant, size}}; }

}  // namespace octavo::format
