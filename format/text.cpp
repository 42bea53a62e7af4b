#include "format/text.h"

#include <flatbuffers/util.h>

#include <cassert>

namespace octavo::format {
namespace {

// False for control characters, line separators and bidirectional overrides.
bool is_printable(int code_point) {
  const auto is_in_range = [&](int first, int last) { return code_point >= first && code_point <= last; };
  return code_point >= 0x20 && !is_in_range(0x7F, 0x9F) && !is_in_range(0x2028, 0x202E) && !is_in_range(0x2066, 0x2069);
}

}  // namespace

std::string to_printable(std::string_view name, size_t max_bytes) {
  const std::string truncated_name(name.substr(0, max_bytes));
  const char* const end = truncated_name.c_str() + truncated_name.size();
  std::string text;
  for (const char* cursor = truncated_name.c_str(); cursor < end;) {
    const char* next = cursor;
    if (is_printable(flatbuffers::FromUTF8(&next))) {
      text.append(cursor, next);
      cursor = next;
    } else {
      const auto byte = static_cast<uint8_t>(*cursor++);
      constexpr std::string_view kDigits = "0123456789abcdef";
      text += {'\\', 'x', kDigits[byte >> 4], kDigits[byte & 15]};
    }
  }
  return name.size() > max_bytes ? text + "..." : text;
}

std::string format_label(std::string_view kind, std::string_view name, size_t index) {
  if (name.empty()) return std::string(kind) + " " + std::to_string(index);
  return std::string(kind) + " '" + to_printable(name) + "'";
}

std::string format_node_label(const Graph& graph, size_t node_index) {
  assert(node_index < graph.nodes.size());
  const Node& node = graph.nodes[node_index];
  return std::string(get_traits(node.op).name) + " " + format_label("node", node.name, node_index);
}

std::string format_size(PerAxis<int32_t> size) { return std::to_string(size.x) + "x" + std::to_string(size.y); }

}  // namespace octavo::format
