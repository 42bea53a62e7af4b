// Infers the intervals of values at a graph's ports from its quantizers and clamps.
#pragma once

#include <limits>
#include <optional>
#include <vector>

#include "format/graph.h"

namespace octavo::format {

struct ValueInterval {
  double low = -std::numeric_limits<double>::infinity();
  double high = std::numeric_limits<double>::infinity();
  // A quantizer, clamp or sigmoid enforces `low` and `high`. Otherwise they are an estimate.
  bool is_hard_bound = false;
  // The estimate derives from another estimate or from a product of tensors, and may be far too wide.
  bool is_loose_estimate = false;
};

// The input values that the first quantizer represents without saturating, in all channels. Returns nullopt if anything
// but constant arithmetic, padding and resizing precedes that quantizer.
std::optional<ValueInterval> find_input_interval(const Graph& graph, const Port& input);

// The interval of real values of each output, given `input_interval` for the float inputs.
std::vector<ValueInterval> compute_output_intervals(const Graph& graph, ValueInterval input_interval);

// Sets `is_quantized` and `max_sample` of each input, whose image mapping is recorded already.
void record_clipping_limits(Graph& graph);

}  // namespace octavo::format
