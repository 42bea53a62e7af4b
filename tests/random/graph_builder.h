// A random graph under construction. Each node is evaluated as it is added, so that the next node's constants can keep
// the values varied: an error would be invisible in a tensor that is all zero or saturated.
#pragma once

#include "tests/random/generator.h"
#include "tests/random/random.h"

namespace octavo::testing {

struct RandomGraphBuilder {
  Random random;
  int64_t max_element_count;  // of one tensor
  int64_t max_weight_count;
  int64_t max_multiply_adds;
  // Prefers the layers of real networks, which have specialized kernels: 3x3 int8 convolutions with equal channel
  // counts and short epilogues.
  bool uses_typical_layers = false;
  format::Graph graph;
  std::vector<reference::FeatureMap> values;  // one per tensor

  format::TensorId add_tensor(format::Storage storage, int32_t channel_count);
  int32_t draw_channel_count();

  template <class Predicate>
  std::vector<format::TensorId> find_tensors(Predicate predicate) const {
    std::vector<format::TensorId> matches;
    for (format::TensorId id = 0; id < std::ssize(values); ++id) {
      if (!values[id].values.empty() && predicate(graph.tensors[id], values[id].size)) matches.push_back(id);
    }
    return matches;
  }
};

// A node without an epilogue that reads `input`, and perhaps other tensors, which it may add.
format::Node make_random_operator(RandomGraphBuilder& builder, format::TensorId input);

// The same for an attention operator or an Interleave, whose inputs it computes from `source`.
format::Node make_random_attention(RandomGraphBuilder& builder, format::TensorId source);

// Adds an epilogue to `node`, whose operator output is `x`, and evaluates the tensors that it stores.
void add_random_epilogue(RandomGraphBuilder& builder, format::Node& node, reference::FeatureMap x);

// Like add_random_epilogue(), but only centers the values, scales them to about `stddev` and stores them.
void add_scaling_epilogue(RandomGraphBuilder& builder, format::Node& node, reference::FeatureMap x, float stddev,
                          format::Storage storage = format::Storage::kFloat);

format::SizeExpression make_size_constant(double value);

}  // namespace octavo::testing
