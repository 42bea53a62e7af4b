// The TFLite importer.
#pragma once

#include <cstdint>
#include <span>

#include "converter/source/graph.h"

namespace octavo::converter {

// Translates a .tflite file's main subgraph, operator by operator, with Q/DQ around each. An unsupported operator
// becomes a node with its TFLite name. Throws an Error if the file is corrupt or exceeds a limit.
source::Graph import_tflite(std::span<const uint8_t> bytes);

}  // namespace octavo::converter
