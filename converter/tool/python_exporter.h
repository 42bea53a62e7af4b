// Runs the Python package's exporter as a child process.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "format/shapes.h"

namespace octavo::converter {

// Returns the PyTorch file at `path` as ONNX, exported at `size` unless that is 0.
std::vector<uint8_t> export_with_python(const std::string& path, format::Size size);

}  // namespace octavo::converter
