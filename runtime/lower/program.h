// Lowers a model file's graph to layers. No other part of the engine accesses that graph.
#pragma once

#include "format/graph.h"
#include "ops/isa.h"
#include "runtime/layers/layer_graph.h"

namespace octavo::ops {
class Fallback;
}

namespace octavo::engine {

// A graph with its kernels chosen and its weights packed; layer i computes node i. Immutable, so any number of threads
// may plan and run it at once.
class Program : public LayerGraph {
 public:
  // `graph` is validated and `isa` is available. `fallback` may be null and must outlive the program.
  Program(format::Graph graph, ops::Isa isa, const ops::Fallback* fallback = nullptr);
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;

  // The graph without convolution weights, which only the layers store.
  const format::Graph& graph() const { return graph_; }
  ops::Isa isa() const { return isa_; }
  std::string get_kernel_name(size_t node_index) const { return layers[node_index]->get_name(); }
  int64_t get_weight_count(size_t node_index) const { return weight_counts_[node_index]; }
  // Multiply-adds per output pixel of attention, or of a convolution that is computed directly; 0 for other operators.
  int64_t get_multiply_adds_per_pixel(size_t node_index, TensorSizes sizes) const;
  size_t get_weight_bytes() const;

 private:
  format::Graph graph_;
  ops::Isa isa_;
  std::vector<int64_t> weight_counts_;
};

}  // namespace octavo::engine
