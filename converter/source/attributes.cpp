#include "converter/source/attributes.h"

#include "format/text.h"

namespace octavo::source {
namespace {

// ONNX's name for the type of the attribute.
const char* get_type_name(const Attribute& attribute) {
  static constexpr const char* kNames[] = {"an unsupported type", "INT", "FLOAT", "STRING", "INTS", "FLOATS", "TENSOR"};
  static_assert(std::size(kNames) == std::variant_size_v<Attribute::variant>);
  return kNames[attribute.index()];
}

template <class T>
T get_attribute(const Node& node, const std::string& name, const T& default_value) {
  const auto it = node.attributes.find(name);
  if (it == node.attributes.end()) return default_value;
  const T* value = std::get_if<T>(&it->second);
  if (value == nullptr) {
    throw_malformed("attribute ", quote_name(name), " has the wrong type: ", get_type_name(it->second), " instead of ",
                    get_type_name(default_value));
  }
  it->second.was_read = true;
  return *value;
}

}  // namespace

const std::string& get_display_name(const Node& node) {
  return node.name.empty() && !node.outputs.empty() ? node.outputs[0] : node.name;
}

std::string describe_node(const Node& node) {
  if (!node.description.empty()) return node.description;
  return "node " + quote_name(get_display_name(node)) + " (" + format::to_printable(node.op) + ")";
}

int64_t get_int_attribute(const Node& node, const std::string& name, int64_t default_value) {
  return get_attribute(node, name, default_value);
}
double get_float_attribute(const Node& node, const std::string& name, double default_value) {
  return get_attribute(node, name, default_value);
}

std::string get_string_attribute(const Node& node, const std::string& name, const std::string& default_value) {
  return get_attribute(node, name, default_value);
}

std::vector<int64_t> get_ints_attribute(const Node& node, const std::string& name,
                                        const std::vector<int64_t>& default_value) {
  return get_attribute(node, name, default_value);
}

Constant get_tensor_attribute(const Node& node, const std::string& name, const Constant& default_value) {
  return get_attribute(node, name, default_value);
}

std::vector<double> get_floats_attribute(const Node& node, const std::string& name) {
  return get_attribute(node, name, std::vector<double>());
}

void require_attribute_value(const Node& node, const std::string& name, int64_t expected) {
  const int64_t actual = get_int_attribute(node, name, expected);
  if (actual != expected)
    throw_unsupported("attribute ", name, " = ", actual, " is not supported; expected ", expected);
}

Constant to_constant(const Attribute& attribute) {
  if (const auto* value = std::get_if<Constant>(&attribute)) return *value;
  if (const auto* value = std::get_if<int64_t>(&attribute))
    return {DataType::kInt64, {}, {static_cast<double>(*value)}};
  if (const auto* value = std::get_if<double>(&attribute)) return {DataType::kFloat32, {}, {*value}};
  if (const auto* list = std::get_if<std::vector<int64_t>>(&attribute)) {
    return {DataType::kInt64, {std::ssize(*list)}, {list->begin(), list->end()}};
  }
  if (const auto* list = std::get_if<std::vector<double>>(&attribute)) {
    return {DataType::kFloat32, {std::ssize(*list)}, *list};
  }
  throw_malformed("an attribute has the wrong type: ", get_type_name(attribute),
                  " instead of a number, a list or a tensor");
}

}  // namespace octavo::source
