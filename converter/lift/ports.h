// The model's inputs and outputs.
#pragma once

#include <map>

#include "converter/lift/call.h"

namespace octavo::lift {

using Values = std::map<std::string, Value, std::less<>>;

// Adds the inputs to the network and to `values`, which must already contain the constants. Each port's fixed_size is
// set to the stored size; see finalize_input_sizes().
void add_inputs(Builder& builder, const source::Graph& graph, Values& values);

// Adds input 0 of `call` to the network's outputs.
void add_output(const Call& call, const std::string& name);

}  // namespace octavo::lift
