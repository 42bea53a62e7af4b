#include "converter/lift/operators.h"

namespace octavo::lift {

const OperatorTable& get_operator_table() {
  static const OperatorTable table = [] {
    OperatorTable result;
    for (const auto register_operators :
         {register_attention_operators, register_axis_map_operators, register_cast_operators,
          register_convolution_operators, register_elementwise_operators, register_grid_sample_operator,
          register_movement_operators, register_pooling_operators, register_quantization_operators,
          register_resampling_operators, register_reshape_operators, register_scatter_operators,
          register_shape_operators, register_decompositions}) {
      register_operators(result);
    }
    return result;
  }();
  return table;
}

const OperatorProperties& get_operator_properties(std::string_view op) {
  static const OperatorProperties default_properties;
  const auto it = get_operator_table().find(op);
  return it != get_operator_table().end() ? it->second : default_properties;
}

}  // namespace octavo::lift
