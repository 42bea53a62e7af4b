#include "converter/emit/graph_builder.h"

#include <cassert>

#include "converter/emit/scales.h"

namespace octavo::emit {

GraphBuilder::GraphBuilder(const ir::Network& network)
    : network_(network), preferred_scales_(compute_preferred_scales(network)), locations_(network.size()) {}

void GraphBuilder::add_input(ir::Id id) {
  assert(is_input(id));
  locations_[id].scale = network_[id].quantization.value_or(ir::QuantizationParams{}).scale;
  materialize_tensor(id);
}

Epilogue& GraphBuilder::add_stage(format::Node node, Slot first_slot) {
  Location& location = locations_[first_slot.id];
  if (location.stage_index == kNoStage)
    location = {static_cast<int32_t>(stages_.size()), first_slot.scale, location.tensor};
  stages_.push_back({std::move(node), Epilogue(std::move(first_slot))});
  return stages_.back().epilogue;
}

format::TensorId GraphBuilder::materialize_tensor(ir::Id id) {
  Location& location = locations_[id];
  if (location.tensor != format::kNoTensor) return location.tensor;
  const ir::Node& node = network_[id];
  assert(is_input(id) ||
         (location.stage_index != kNoStage && stages_[location.stage_index].epilogue.find_slot(id) != nullptr));
  format::Tensor tensor{node.name, format::Storage::kFloat, node.channel_count};
  if (node.quantization)
    tensor = {node.name, format::Storage::kQuantized, node.channel_count, node.quantization->zero_point,
              node.quantization->scale};
  location.tensor = static_cast<format::TensorId>(tensors_.size());
  tensors_.push_back(std::move(tensor));
  if (!is_input(id)) stages_[location.stage_index].epilogue.find_slot(id)->output_tensor = location.tensor;
  return location.tensor;
}

void GraphBuilder::set_padding(const std::vector<format::TensorId>& inputs, std::span<const uint8_t> padding) {
  for (const format::TensorId input : inputs) {
    format::Tensor& tensor = tensors_[input];
    assert(std::ssize(padding) >= tensor.channel_count);
    const std::vector<uint8_t> tensor_padding(padding.begin(), padding.begin() + tensor.channel_count);
    assert(tensor.padding_values.empty() || tensor.padding_values == tensor_padding);
    tensor.padding_values = tensor_padding;
    padding = padding.subspan(tensor.channel_count);
  }
  assert(padding.empty());
}

format::TensorId GraphBuilder::find_tensor_with_size(ir::Id id) {
  if (is_input(id)) return materialize_tensor(id);
  for (const format::Instruction& instruction : stages_[locations_[id].stage_index].epilogue.build_instructions()) {
    if (instruction.kind == format::Instruction::Kind::kStore) return instruction.tensor;
  }
  return materialize_tensor(id);
}

format::Graph GraphBuilder::build_graph() {
  format::Graph graph;
  graph.inputs = network_.inputs;
  graph.outputs = network_.outputs;
  graph.conditions = network_.size_conditions;
  graph.fixed_batch = network_.fixed_batch;
  for (auto* ports : {&graph.inputs, &graph.outputs}) {
    for (format::Port& port : *ports) port.tensor = materialize_tensor(port.tensor);
  }
  // Size expressions are resolved last, so that they can refer to tensors that are stored anyway.
  const auto resolve_tensor_ids = [&](format::SizeExpression& expression) {
    format::for_each_tensor(expression, [&](format::TensorId& id) { id = find_tensor_with_size(id); });
  };
  for (format::Port& port : graph.outputs) {
    for (format::SizeExpression& dimension : port.shape) resolve_tensor_ids(dimension);
  }
  for (format::SizeCondition& condition : graph.conditions) resolve_tensor_ids(condition.difference);
  for (Stage& stage : stages_) format::for_each_size_expression(stage.node.op, resolve_tensor_ids);
  for (Stage& stage : stages_) {
    stage.node.epilogue = stage.epilogue.build_instructions();
    graph.nodes.push_back(std::move(stage.node));
  }
  graph.tensors = std::move(tensors_);
  return graph;
}

}  // namespace octavo::emit
