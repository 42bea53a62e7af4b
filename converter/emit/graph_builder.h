// Builds the file's graph, and tracks the epilogue and the tensor in which each IR node's value is available.
#pragma once

#include <span>

#include "converter/emit/epilogue.h"

namespace octavo::emit {

inline constexpr int32_t kNoStage = -1;

class GraphBuilder {
 public:
  explicit GraphBuilder(const ir::Network& network);

  void add_input(ir::Id id);
  // Appends a node whose operator produces first_slot. The returned reference is valid for the builder's lifetime.
  Epilogue& add_stage(format::Node node, Slot first_slot);
  // Appends a pointwise node to the epilogue that computes its latest operand or, if impossible, to a new stage.
  void fuse_pointwise(ir::Id id);

  // Returns the tensor that contains the node's value, adding it and its store instruction on first use.
  format::TensorId materialize_tensor(ir::Id id);
  // Distributes a convolution's per-channel padding values over its concatenated input tensors.
  void set_padding(const std::vector<format::TensorId>& inputs, std::span<const uint8_t> padding);
  // A tensor with the node's height and width, preferably one that is already stored.
  format::TensorId find_tensor_with_size(ir::Id id);
  double get_scale(ir::Id id) const { return locations_[id].scale; }
  double get_preferred_scale(ir::Id id, double default_scale) const {
    if (network_[id].is_exact) return 1;
    return preferred_scales_[id] != 0 ? preferred_scales_[id] : default_scale;
  }

  size_t get_stage_count() const { return stages_.size(); }
  format::Graph build_graph();

 private:
  struct Stage {
    format::Node node;
    Epilogue epilogue;
  };
  struct Location {
    int32_t stage_index = kNoStage;  // for an input, the Pointwise stage that loads it, if any
    double scale = 1;
    format::TensorId tensor = format::kNoTensor;
  };
  class Fusion;

  bool is_input(ir::Id id) const { return network_[id].as<ir::Input>() != nullptr; }

  const ir::Network& network_;
  std::vector<double> preferred_scales_;
  std::vector<Location> locations_;
  std::deque<Stage> stages_;
  std::vector<format::Tensor> tensors_;
};

}  // namespace octavo::emit
