// The ncnn importer.
#pragma once

#include <cstdint>
#include <span>

#include "converter/source/graph.h"

namespace octavo::converter {

inline constexpr int64_t kMaxNcnnParamBytes = int64_t{1} << 24;

// Translates the contents of an ncnn .param file and its .bin file, layer by layer. Throws an Error if either is
// malformed or exceeds a limit, or if a layer is unsupported.
source::Graph import_ncnn(std::span<const uint8_t> param_bytes, std::span<const uint8_t> weight_bytes);

}  // namespace octavo::converter
