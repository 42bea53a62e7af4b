// The table of source operators: each one's translation, and the properties that other stages query.
// Each file that translates a family of operators registers its entries.
#pragma once

#include <concepts>
#include <map>
#include <string>
#include <vector>

#include "converter/lift/value.h"

namespace octavo::lift {

class Call;
class NodeExpander;

// An operator has either a handler, which computes its output, or a decomposition into other operators.
using Handler = Value (*)(const Call&);
using Decomposition = void (*)(NodeExpander&);

struct OperatorProperties {
  bool is_layer = false;              // not element-wise, so it may need a node of the file
  bool is_channels_first = false;     // input 0 is [batch, channels, height, width]
  bool is_convolution = false;        // input 1 is [output channels, input channels / groups, height, width]
  bool changes_dimensions = false;    // the output's dimensions do not correspond to the input's
  bool changes_channels = false;      // the output may have another channel count than the input
  bool has_multiple_outputs = false;  // the handler is called once per output
  // Attributes of older opsets that are inputs 1, 2, ... in current ones.
  std::vector<std::string> legacy_attributes;
  // Attributes that do not affect the result if the handler leaves them unread. Any other unread attribute or input is
  // an error.
  std::vector<std::string> ignorable_attributes;
};

struct OperatorEntry : OperatorProperties {
  // Not explicit, so that an entry can be written {"Name", function}.
  template <std::convertible_to<Handler> Function>
  OperatorEntry(Function function, OperatorProperties properties = {})
      : OperatorProperties(std::move(properties)), handler(function) {}
  template <std::convertible_to<Decomposition> Function>
  OperatorEntry(Function function, OperatorProperties properties = {})
      : OperatorProperties(std::move(properties)), decomposition(function) {}

  Handler handler = nullptr;
  Decomposition decomposition = nullptr;
};

using OperatorTable = std::map<std::string, OperatorEntry, std::less<>>;

void register_attention_operators(OperatorTable& table);
void register_axis_map_operators(OperatorTable& table);
void register_cast_operators(OperatorTable& table);
void register_convolution_operators(OperatorTable& table);
void register_elementwise_operators(OperatorTable& table);
void register_grid_sample_operator(OperatorTable& table);
void register_movement_operators(OperatorTable& table);
void register_pooling_operators(OperatorTable& table);
void register_quantization_operators(OperatorTable& table);
void register_resampling_operators(OperatorTable& table);
void register_reshape_operators(OperatorTable& table);
void register_scatter_operators(OperatorTable& table);
void register_shape_operators(OperatorTable& table);
void register_decompositions(OperatorTable& table);

const OperatorTable& get_operator_table();
// Returns default properties for an unknown operator.
const OperatorProperties& get_operator_properties(std::string_view op);

}  // namespace octavo::lift
