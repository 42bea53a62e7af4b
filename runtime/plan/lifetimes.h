// Liveness analysis: the region of each tensor that the outputs require, and the bytes that are live at each position.
// Position i is the point just before layer i runs.
#pragma once

#include "runtime/plan/plan.h"

namespace octavo::engine {

class Lifetimes {
 public:
  static constexpr int kGraphInput = -1;

  // Throws an Error if the graph rejects the input sizes.
  Lifetimes(const LayerGraph& graph, const PlanRequest& request);

  TensorSizes sizes() const { return sizes_; }
  int layer_count() const { return static_cast<int>(graph_.layers.size()); }
  // Empty if the output is not requested.
  const ops::Region& get_output_region(size_t port_index) const { return output_regions_[port_index]; }
  // Contains every pixel of the tensor that any schedule reads. Empty if no requested output depends on the tensor.
  const ops::Region& get_required_region(int tensor_index) const { return tensors_[tensor_index].region; }
  // Whether the layer is a global reduction that a requested output depends on. It forces a phase boundary.
  bool is_required_reduction(int layer_index) const;

  int get_producer(int tensor_index) const { return tensors_[tensor_index].producer; }
  // A 1x1 tensor, such as a channel attention gate, is always materialized.
  bool is_single_pixel(int tensor_index) const { return sizes_[tensor_index] == Size{1, 1}; }
  // True for a tensor that costs very little to recompute from the graph inputs, such as the source of a global skip
  // connection.
  bool is_always_recomputed(int tensor_index) const { return tensors_[tensor_index].is_always_recomputed; }
  bool is_requested_output(int tensor_index) const { return tensors_[tensor_index].is_requested_output; }

  // 0 for a tensor that is a graph input, a single pixel or always recomputed.
  double get_materialized_bytes(int tensor_index) const { return tensors_[tensor_index].materialized_bytes; }
  bool is_materialized_at(int position, int tensor_index) const {
    return tensors_[tensor_index].last_use >= position && get_materialized_bytes(tensor_index) > 0;
  }
  // The bytes that must be materialized to resume at `position`: in total, or only the outputs of one layer.
  double get_live_bytes(int position) const { return live_bytes_[position]; }
  double get_live_bytes(int position, int producer_index) const;
  // Returns the position with the minimum live bytes, and the last one on a tie.
  int find_min_live_position(Range positions) const;

 private:
  struct Lifetime {
    ops::Region region;
    int producer = kGraphInput;
    int last_use = kGraphInput;  // the last position at which the tensor is live
    int use_count = 0;
    bool is_always_recomputed = false;
    bool is_requested_output = false;
    double materialized_bytes = 0;
  };

  ops::Region get_layer_region(int layer_index) const;
  void add_use(int tensor_index, const ops::Region& region, int position);
  void infer_regions(Size output_margin);
  void count_live_bytes();

  const LayerGraph& graph_;
  std::vector<Size> sizes_;
  std::vector<ops::Region> output_regions_;
  std::vector<Lifetime> tensors_;
  std::vector<double> live_bytes_;
};

}  // namespace octavo::engine
