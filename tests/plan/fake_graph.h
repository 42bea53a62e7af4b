// Graphs of fake layers that compute nothing, so that the planner's tests are independent of kernels and processors.
#pragma once

#include "runtime/layers/layer_graph.h"

namespace octavo::testing {

class FakeLayer final : public engine::Layer {
 public:
  FakeLayer(std::string name, engine::Dataflow dataflow, int radius, float cost, size_t weight_bytes)
      : Layer(std::move(dataflow)), name_(std::move(name)), radius_(radius), cost_(cost), weight_bytes_(weight_bytes) {}

  std::string get_name() const override { return name_; }
  float get_cost() const override { return cost_; }
  size_t get_weight_bytes() const override { return weight_bytes_; }
  size_t get_reduction_buffer_bytes(engine::TensorSizes, int worker_count) const override {
    return size_t{1024} * worker_count;
  }
  void compute_block(const engine::LayerContext&) const override {}

  ops::Range get_required_input_range(size_t input_index, engine::Axis axis, ops::Range output_range,
                                      engine::TensorSizes sizes) const override {
    if (select_axis(axis, sizes[dataflow().inputs[input_index]]) == 1) return {0, 1};
    return {output_range.begin - radius_, output_range.end + radius_};
  }

 private:
  std::string name_;
  int radius_;
  float cost_;
  size_t weight_bytes_;
};

// Every tensor has the input size or is 1x1. The most recently added tensor is the output.
class FakeGraph : public engine::LayerGraph {
 public:
  static constexpr int kInput = 0;

  explicit FakeGraph(int channel_count = 64, size_t weight_bytes = 0)
      : channel_count_(channel_count), weight_bytes_(weight_bytes) {
    inputs = {add_tensor(3, false)};
    infer_sizes = [this](std::span<const format::Size> input_sizes) {
      std::vector<format::Size> sizes(tensors.size());
      for (size_t i = 0; i < sizes.size(); ++i) sizes[i] = is_pooled_[i] ? format::Size{1, 1} : input_sizes[0];
      return sizes;
    };
  }
  FakeGraph(const FakeGraph&) = delete;
  FakeGraph& operator=(const FakeGraph&) = delete;

  // Adds a 3x3 convolution whose epilogue reads `operands`.
  int add_convolution(int input, std::vector<int> operands = {}) {
    const auto cost = static_cast<float>(tensors[input].channel_count * channel_count_) / 2;
    return add_layer("conv", {.inputs = {input}, .operands = std::move(operands)}, 1, cost, false);
  }

  int add_convolutions(int input, int layer_count) {
    for (int i = 0; i < layer_count; ++i) input = add_convolution(input);
    return input;
  }

  // RCAN's block: two convolutions, scaled by a gate from their average, and added to the input.
  int add_attention_block(int input) {
    const int features = add_convolution(add_convolution(input));
    const int gate = add_layer("pool", {.global_inputs = {features}}, 0, 64, true);
    return add_layer("gate", {.inputs = {gate}, .operands = {features, input}}, 0, 32, false);
  }

  int add_attention_blocks(int input, int block_count) {
    for (int i = 0; i < block_count; ++i) input = add_attention_block(input);
    return input;
  }

 private:
  int add_tensor(int channel_count, bool is_pooled) {
    const auto tensor_index = static_cast<int>(tensors.size());
    tensors.push_back({tensor_index, channel_count});
    tensor_names.push_back("t" + std::to_string(tensor_index));
    paddings.emplace_back();
    is_pooled_.push_back(is_pooled);
    return tensor_index;
  }

  int add_layer(const char* name, engine::Dataflow dataflow, int radius, float cost, bool is_pooled) {
    outputs = dataflow.outputs = {add_tensor(channel_count_, is_pooled)};
    layers.push_back(std::make_unique<FakeLayer>(name, std::move(dataflow), radius, cost, weight_bytes_));
    return outputs[0];
  }

  int channel_count_;
  size_t weight_bytes_;  // per layer
  std::vector<bool> is_pooled_;
};

}  // namespace octavo::testing
