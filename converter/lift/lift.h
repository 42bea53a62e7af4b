// The lifter translates the source graph's N-dimensional tensor operators to the IR's operations on feature maps. It
// folds constants, turns shape arithmetic into formulas, and represents Transpose and Reshape as views.
#pragma once

#include "converter/ir/network.h"
#include "converter/report.h"
#include "converter/source/graph.h"

namespace octavo::lift {

// See converter::Options.
struct Options {
  bool resize_by_factor = false;
  format::PerAxis<int32_t> size;
  std::vector<std::string> outputs;
  bool restore_float_weights = false;
};

// Throws one Error that lists every node that cannot be converted. Input ports keep their stored size until
// finalize_input_sizes().
ir::Network lift_graph(source::Graph graph, const Options& options, converter::Report& report);

// The names of all supported source operators, sorted.
std::vector<std::string> list_operator_names();

// Checks that the emitted graph is valid at the stored size, then makes that size dynamic unless it was specialized.
void finalize_input_sizes(format::Graph& graph, const converter::Report& report);

}  // namespace octavo::lift
