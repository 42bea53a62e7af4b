// Typed access to a node's attributes, and the names of nodes in error messages.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "converter/source/errors.h"
#include "converter/source/graph.h"

namespace octavo::source {

// A name from the model, in quotes and safe to print.
std::string quote_name(std::string_view name);
// "node 'conv1' (Conv)". An unnamed node is identified by its first output.
std::string describe_node(const Node& node);
const std::string& get_display_name(const Node& node);

// These return default_value for a missing attribute, and throw if the attribute has another type.
int64_t get_int_attribute(const Node& node, const std::string& name, int64_t default_value);
double get_float_attribute(const Node& node, const std::string& name, double default_value);
std::string get_string_attribute(const Node& node, const std::string& name, const std::string& default_value);
std::vector<int64_t> get_ints_attribute(const Node& node, const std::string& name,
                                        const std::vector<int64_t>& default_value = {});
Constant get_tensor_attribute(const Node& node, const std::string& name, const Constant& default_value);
std::vector<double> get_floats_attribute(const Node& node, const std::string& name);

// Maps a string attribute to a value. The first option is the default; an unlisted string is rejected.
template <class T>
T get_enum_attribute(const Node& node, const std::string& name,
                     std::initializer_list<std::pair<const char*, T>> options) {
  const std::string actual = get_string_attribute(node, name, options.begin()->first);
  for (const auto& [option, value] : options) {
    if (actual == option) return value;
  }
  std::string supported_values;
  for (const auto& option : options)
    supported_values += (supported_values.empty() ? "" : ", ") + quote_name(option.first);
  throw_unsupported("attribute ", name, " = ", quote_name(actual), " is not supported; expected one of ",
                    supported_values);
}

// Throws unless the attribute is absent or equal to `expected`.
void require_attribute_value(const Node& node, const std::string& name, int64_t expected);

// Converts a numeric attribute to a constant: a scalar for a number, a vector for a list.
Constant to_constant(const Attribute& attribute);

}  // namespace octavo::source
