// The ONNX importer: parses a ModelProto into a source graph and inlines its local functions.
#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "converter/source/graph.h"

namespace octavo::converter {

// Returns `length` bytes at `offset` of the external data file `location`.
using ExternalData = std::function<std::string(const std::string& location, uint64_t offset, uint64_t length)>;

// Throws an Error for a malformed model, and for a model with external data if `external_data` is null.
source::Graph import_onnx(std::span<const uint8_t> bytes, const ExternalData& external_data = {});

}  // namespace octavo::converter
