// Generates random valid graphs and inputs that cover every operator and instruction.
#pragma once

#include <string>

#include "tests/random/random.h"
#include "tests/reference/interpreter.h"

namespace octavo::testing {

struct GraphTestCase {
  format::Graph graph;
  std::vector<reference::Array> inputs;
  std::vector<reference::Array> outputs;  // of the reference interpreter
};

// A small case takes a few kilobytes as a file, for fixtures and fuzzers.
enum class GraphScale : uint8_t { kSmall, kFull };

GraphTestCase make_random_case(uint64_t seed, GraphScale scale = GraphScale::kFull);

// Some arrays contain extreme quantized values, NaN, infinities or denormals.
reference::Array make_random_array(Random& random, format::ElementType type, format::Size size, int32_t channel_count);

std::vector<format::Size> get_array_sizes(std::span<const reference::Array> arrays);

// One line per input, node and output.
std::string describe_graph(const format::Graph& graph, std::span<const format::Size> input_sizes);

}  // namespace octavo::testing
