#include "converter/calibrate/evaluator.h"

#include <algorithm>
#include <atomic>
#include <cassert>
#include <utility>

#include "converter/emit/emit.h"
#include "converter/passes/passes.h"
#include "format/file.h"
#include "octavo/octavo.hpp"
#include "runtime/tools/common/worker_pool.h"

namespace octavo::calibrate {
namespace {

using ir::Id;

format::Port make_float_port(Id id, size_t index) {
  return {.name = std::to_string(index), .tensor = id, .layout = format::Layout::kChannelsLast};
}

octavo_shape get_shape(const Image& image) { return {4, {1, image.size.y, image.size.x, image.channel_count}}; }

octavo_tensor make_tensor_view(const Image& image) {
  return {const_cast<float*>(image.values.data()), OCTAVO_FLOAT32, get_shape(image)};
}

// Without oneDNN, so that every processor computes the same values.
Model compile_model(ir::Network network) {
  converter::Report report;
  passes::optimize_network(network, true, report);
  const std::vector<uint8_t> file = format::serialize(emit::emit_graph(network, report));
  return Model::from_memory(file.data(), file.size());
}

}  // namespace

struct Evaluator::Subgraph {
  ir::Network network;
  std::vector<std::pair<Id, Id>>
      layers;              // convolutions and attention: the id in the full network and the id in `network`
  std::vector<Id> inputs;  // for each port, the id in the full network
  std::vector<Id> outputs;
};

Evaluator::Evaluator(const ir::Network& network, const std::vector<Batch>& inputs, int32_t thread_count)
    : network_(&network),
      thread_count_(thread_count),
      crop_count_(inputs[0].size()),
      last_consumer_ids_(network.size()) {
  assert(inputs.size() == network.inputs.size());
  for (Id id = 0; id < network.size(); ++id) {
    last_consumer_ids_[id] = id + 1;
    for (const Id input : network[id].inputs) last_consumer_ids_[input] = id;
    if (network[id].as<ir::Conv>() != nullptr) continue;
    ir::Operator op = network[id].op;
    ir::for_each_size_reference(op, [&](const Id& reference_id) { last_consumer_ids_[reference_id] = id; });
  }
  for (const format::Port& port : network.outputs) last_consumer_ids_[port.tensor] = network.size();
  for (size_t i = 0; i < inputs.size(); ++i) live_tensors_[network.inputs[i].tensor] = inputs[i];
  // A model needs an input even if none of its nodes reads one, so the first input stays live.
  last_consumer_ids_[network.inputs[0].tensor] = network.size();
}

Evaluator::Subgraph Evaluator::extract_subgraph(Id end_id) const {
  Subgraph subgraph;
  ir::Network& subnetwork = subgraph.network;
  std::map<Id, Id> copy_ids;
  const auto remap_id = [&](Id& id) {
    if (!copy_ids.contains(id)) {
      const ir::Node& node = (*network_)[id];
      const bool is_constant = node.as<ir::Constant>() != nullptr;
      Id copy_id = subnetwork.add_node(is_constant ? node.op : ir::Input{}, {}, node.channel_count, node.name);
      if (!is_constant) {
        subnetwork.inputs.push_back(make_float_port(copy_id, subgraph.inputs.size()));
        subgraph.inputs.push_back(id);
      }
      if (node.quantization)
        copy_id = subnetwork.add_node(ir::Quantize{*node.quantization}, {copy_id}, node.channel_count, node.name);
      copy_ids[id] = copy_id;
    }
    id = copy_ids[id];
  };
  for (Id id = next_id_; id < end_id; ++id) {
    ir::Node node = (*network_)[id];
    if (node.as<ir::Input>() != nullptr || node.as<ir::Constant>() != nullptr) continue;
    std::for_each(node.inputs.begin(), node.inputs.end(), remap_id);
    ir::for_each_size_reference(node.op, remap_id);
    copy_ids[id] = subnetwork.add_node(std::move(node.op), node.inputs, node.channel_count, node.name);
    const ir::Node& copy = subnetwork[copy_ids[id]];
    if (copy.as<ir::Conv>() != nullptr || copy.is_attention()) subgraph.layers.emplace_back(id, copy_ids[id]);
    if (last_consumer_ids_[id] < end_id) continue;
    subnetwork.outputs.push_back(make_float_port(copy_ids[id], subgraph.outputs.size()));
    subgraph.outputs.push_back(id);
  }
  if (Id first_input_id = network_->inputs[0].tensor; subgraph.inputs.empty()) remap_id(first_input_id);
  return subgraph;
}

void Evaluator::run_subgraph(const Subgraph& subgraph, const Model& model) {
  for (const Id id : subgraph.outputs) live_tensors_[id].resize(crop_count_);

  // Crops are small, so each runs on one thread, unless there are more threads than crops.
  const int32_t worker_count = std::min<int32_t>(thread_count_, crop_count_);
  std::atomic<size_t> next_crop_index = 0;
  tool::parallel_for(worker_count, worker_count, [&](size_t) {
    Context context(model, {.threads = thread_count_ / worker_count});
    for (size_t crop_index = next_crop_index++; crop_index < crop_count_; crop_index = next_crop_index++) {
      std::vector<octavo_tensor> inputs;
      std::vector<octavo_tensor> outputs;
      std::vector<octavo_shape> input_shapes;
      for (const Id id : subgraph.inputs) {
        inputs.push_back(make_tensor_view(*live_tensors_.at(id)[crop_index]));
        input_shapes.push_back(inputs.back().shape);
      }
      const std::vector<octavo_shape> output_shapes = model.output_shapes(input_shapes);
      for (const Id id : subgraph.outputs) {
        const int64_t* dimensions = output_shapes[outputs.size()].dimensions;
        const Size size{static_cast<int32_t>(dimensions[1]), static_cast<int32_t>(dimensions[2])};
        live_tensors_.at(id)[crop_index] = std::make_shared<Image>(size, (*network_)[id].channel_count);
        outputs.push_back(make_tensor_view(*live_tensors_.at(id)[crop_index]));
      }
      context.run(inputs, outputs);
    }
  });
}

void Evaluator::advance_to(Id end_id, const LayerRewriter& rewrite_layer) {
  assert(end_id >= next_id_ && end_id <= network_->size());
  Subgraph subgraph = extract_subgraph(end_id);
  if (!subgraph.outputs.empty()) {
    for (const auto& [original_id, copy_id] : subgraph.layers) {
      if (rewrite_layer) rewrite_layer(subgraph.network, original_id, copy_id);
    }
    run_subgraph(subgraph, compile_model(std::move(subgraph.network)));
  }
  next_id_ = end_id;
  std::erase_if(live_tensors_, [&](const auto& entry) { return last_consumer_ids_[entry.first] < end_id; });
}

std::vector<Batch> Evaluator::compute_outputs(const LayerRewriter& rewrite_layer) {
  advance_to(network_->size(), rewrite_layer);
  return get_outputs();
}

std::vector<Batch> Evaluator::get_outputs() const {
  std::vector<Batch> outputs;
  outputs.reserve(network_->outputs.size());
  for (const format::Port& port : network_->outputs) outputs.push_back(live_tensors_.at(port.tensor));
  return outputs;
}

size_t Evaluator::count_live_bytes() const {
  size_t byte_count = 0;
  for (const auto& [id, batch] : live_tensors_) byte_count += crop_count_ * batch[0]->values.size() * sizeof(float);
  return byte_count;
}

Evaluator::Runner Evaluator::compile_network(const ir::Network& network, int32_t thread_count) {
  Subgraph subgraph =
      Evaluator(network, std::vector<Batch>(network.inputs.size()), thread_count).extract_subgraph(network.size());
  std::optional<Model> model;
  if (!subgraph.outputs.empty()) model = compile_model(std::exchange(subgraph.network, {}));
  return [&network, thread_count, subgraph = std::move(subgraph), model](const std::vector<Batch>& inputs) {
    Evaluator evaluator(network, inputs, thread_count);
    if (model) evaluator.run_subgraph(subgraph, *model);
    return evaluator.get_outputs();
  };
}

}  // namespace octavo::calibrate
