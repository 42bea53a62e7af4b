// The text form of a network, for debugging passes.
#pragma once

#include <string>

#include "converter/ir/network.h"

namespace octavo::ir {

// Prints one line per node and output port:
//   %4 = Conv(%3) kernel 3x3, int8 weights -> 16 channels  'body.0'
std::string dump_network(const Network& network);

}  // namespace octavo::ir
