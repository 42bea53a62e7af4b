// Shape inference: the heights and widths of tensors. Every function expects a validated graph.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "format/graph.h"
#include "format/sampling.h"

namespace octavo::format {

// The size of every tensor. Throws an Error that names the node at which a size is empty, mismatched or past a limit.
std::vector<Size> infer_sizes(const Graph& graph, std::span<const Size> input_sizes);

// Like infer_sizes(), but returns nullopt instead of throwing. Requires one size per input.
std::optional<std::vector<Size>> try_infer_sizes(const Graph& graph, std::span<const Size> input_sizes);

// False for an input of a few numbers, such as a strength or a latent vector, whose size is always 1x1.
bool is_spatial_input(const Graph& graph, const Port& input);

// One size per input: `size` for each spatial one.
std::vector<Size> make_input_sizes(const Graph& graph, Size size);

// The smallest size of at least `min_size` that is valid for all spatial inputs, if a bounded search finds one.
std::optional<Size> find_next_valid_size(const Graph& graph, Size min_size);

// The output channel count of the node's operator.
int32_t get_node_channel_count(const Graph& graph, const Node& node);

// The shape of the port's array: the batch if it has one, then the dimensions of its layout or `shape`.
std::vector<int64_t> get_port_dimensions(const Graph& graph, const Port& port, int64_t batch_size,
                                         std::span<const Size> tensor_sizes);

}  // namespace octavo::format
