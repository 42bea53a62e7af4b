// Formats names and sizes for messages.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "format/graph.h"

namespace octavo::format {

// Escapes a name from a model or a user to one line of valid UTF-8 without terminal control sequences. Control
// characters and invalid bytes become \xNN, and a name longer than `max_bytes` ends in "...". Adds no quotes.
std::string to_printable(std::string_view name, size_t max_bytes = 1024);

// "node 'conv1'", or "node 3" where the name is empty.
std::string format_label(std::string_view kind, std::string_view name, size_t index);

// "Conv node 'conv1'"
std::string format_node_label(const Graph& graph, size_t node_index);

// "640x480": the width comes first, as on the command line.
std::string format_size(PerAxis<int32_t> size);

}  // namespace octavo::format
