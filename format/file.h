// Reads and writes .octavo files. Both directions validate the graph and throw an Error if it is invalid.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "format/graph.h"

namespace octavo::format {

// Equal graphs give equal bytes.
std::vector<uint8_t> serialize(const Graph& graph);

// Skips validation, for tests of what the reader rejects.
std::vector<uint8_t> serialize_unchecked(const Graph& graph);

// `bytes` needs no alignment and is not referenced afterwards.
Graph deserialize(std::span<const uint8_t> bytes);

}  // namespace octavo::format
