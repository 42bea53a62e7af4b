#include "converter/ir/dump.h"

#include <algorithm>
#include <locale>
#include <sstream>

#include "converter/source/attributes.h"
#include "format/text.h"

namespace octavo::ir {
namespace {

template <class T>
void print_leading_values(std::ostream& out, const std::vector<T>& values) {
  constexpr size_t kMaxPrintedValues = 8;
  out << " [";
  for (size_t i = 0; i < std::min(values.size(), kMaxPrintedValues); ++i) out << (i == 0 ? "" : " ") << values[i];
  out << (values.size() > kMaxPrintedValues ? " ...]" : "]");
}

void print_window_params(std::ostream& out, const PerAxis<format::WindowParams>& window) {
  out << " kernel " << format::format_size({window.y.kernel, window.x.kernel});
  if (window.y.stride * window.x.stride > 1)
    out << ", stride " << format::format_size({window.y.stride, window.x.stride});
}

// Prints only the attributes that the passes read or change.
void print_attributes(std::ostream& out, const Node& node) {
  if (const auto* constant = node.as<Constant>()) print_leading_values(out, constant->values);
  if (const auto* pool = node.as<Pool>()) print_window_params(out, pool->window);
  if (const auto* conv = node.as<Conv>()) {
    print_window_params(out, conv->window);
    if (conv->group_count > 1) out << ", " << conv->group_count << " groups";
    out << (conv->has_integer_weights ? ", int8 weights" : ", float weights");
  }
  if (const auto* rearrange = node.as<Rearrange>()) {
    if (!preserves_size(*rearrange)) out << " block " << format::format_size(rearrange->block);
    print_leading_values(out, rearrange->source_channels);
  }
}

void print_node(std::ostream& out, Id id, const Node& node) {
  out << '%' << id << " = " << node.get_traits().name;
  for (size_t i = 0; i < node.inputs.size(); ++i) out << (i == 0 ? "(%" : ", %") << node.inputs[i];
  if (!node.inputs.empty()) out << ')';
  print_attributes(out, node);
  if (node.as<Constant>() == nullptr)
    out << " -> " << node.channel_count << (node.channel_count == 1 ? " channel" : " channels");
  if (node.quantization)
    out << " of " << node.quantization->min_level << ".." << node.quantization->max_level << " times "
        << node.quantization->scale;
  if (node.is_exact && node.as<Constant>() == nullptr) out << ", exact";
  if (!node.name.empty()) out << "  " << source::quote_name(node.name);
  out << '\n';
}

}  // namespace

std::string dump_network(const Network& network) {
  std::ostringstream out;
  out.imbue(std::locale::classic());
  for (Id id = 0; id < network.size(); ++id) print_node(out, id, network[id]);
  for (const format::Port& port : network.outputs) {
    out << "output " << source::quote_name(port.name) << " = %" << port.tensor << '\n';
  }
  return out.str();
}

}  // namespace octavo::ir
