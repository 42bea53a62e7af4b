// Selecting and repeating the channels of constants and convolutions.
#pragma once

#include "converter/ir/network.h"

namespace octavo::ir {

// `values` is a matrix of row_count rows. Row i of the result is its row row_indices[i].
template <class T>
std::vector<T> gather_rows(const std::vector<T>& values, size_t row_count, const std::vector<int32_t>& row_indices) {
  const size_t row_length = values.size() / row_count;
  std::vector<T> rows;
  for (const int32_t row_index : row_indices) {
    const auto row = values.begin() + row_index * row_length;
    rows.insert(rows.end(), row, row + row_length);
  }
  return rows;
}

// Makes output channel i the former channel sources[i].
inline void gather_output_channels(Conv& conv, const std::vector<int32_t>& sources) {
  const size_t channel_count = conv.scale.size();
  conv.weights = gather_rows(conv.weights, channel_count, sources);
  conv.scale = gather_rows(conv.scale, channel_count, sources);
  conv.bias = gather_rows(conv.bias, channel_count, sources);
}

// Whether each element of the node is a function of the same element of its first input alone.
inline bool is_function_of_first_input(const Network& network, Id id) {
  const Node& node = network[id];
  return node.is_pointwise() && network[node.inputs[0]].channel_count == node.channel_count &&
         (node.inputs.size() == 1 || network.get_constant_operand(id) != nullptr);
}

// The inputs of such a node, with channel i of a per-channel constant taken from channel sources[i].
inline std::vector<Id> gather_constant_operand(Network& network, Id id, const std::vector<int32_t>& sources) {
  const std::vector<double>* constant = network.get_constant_operand(id);
  if (constant == nullptr || constant->size() == 1) return network[id].inputs;
  return {network[id].inputs[0], network.add_constant(gather_rows(*constant, constant->size(), sources))};
}

}  // namespace octavo::ir
