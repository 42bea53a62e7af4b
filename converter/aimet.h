// AIMET exports a float model and a separate JSON file of quantization parameters (encodings), keyed by tensor name.
#pragma once

#include <string_view>

#include "converter/report.h"
#include "converter/source/graph.h"

namespace octavo::converter {

// Inserts a quantizer on each tensor that has an encoding. Supports versions 0.x, 1.0 and 2.0. Throws an Error.
void apply_encodings(source::Graph& graph, std::string_view json, Report& report);

}  // namespace octavo::converter
