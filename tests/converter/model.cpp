#include "tests/converter/model.h"

#include <algorithm>
#include <cmath>

#include "converter/emit/emit.h"
#include "converter/lift/lift.h"
#include "converter/passes/passes.h"
#include "format/error.h"
#include "tests/reference/interpreter.h"

namespace octavo::testing {
namespace {

using format::ElementType;

reference::Array to_array(const format::Port& port, const Constant& input, int64_t batch_index) {
  const size_t height_axis = port.layout == format::Layout::kChannelsLast ? 1 : 2;
  format::Size size{1, 1};
  if (!port.is_reshaped()) {
    size = {static_cast<int32_t>(input.shape[height_axis]), static_cast<int32_t>(input.shape[height_axis + 1])};
  }
  const bool is_shared = port.form == format::PortForm::kUnbatched;
  const int64_t element_count = std::ssize(input.values) / (is_shared ? 1 : input.shape[0]);
  const auto first = input.values.begin() + (is_shared ? 0 : batch_index * element_count);
  if (port.type == ElementType::kFloat32) {
    return reference::Array::from_values(size, std::vector<float>(first, first + element_count));
  }
  if (port.type == ElementType::kInt8) {
    return reference::Array::from_values(size, std::vector<int8_t>(first, first + element_count));
  }
  return reference::Array::from_values(size, std::vector<uint8_t>(first, first + element_count));
}

void append_values(const format::Port& port, const reference::Array& array, std::vector<double>& values) {
  const auto append_all = [&](const auto& new_values) {
    values.insert(values.end(), new_values.begin(), new_values.end());
  };
  if (port.type == ElementType::kFloat32) append_all(array.get_values<float>());
  if (port.type == ElementType::kInt8) append_all(array.get_values<int8_t>());
  if (port.type == ElementType::kUint8) append_all(array.get_values<uint8_t>());
}

}  // namespace

Model::Model(const Shape& input_shape, DataType type) { graph.inputs.push_back({x, type, input_shape}); }

Name Model::add_node(const std::string& op_type, const std::vector<Name>& inputs, const Attributes& attributes) {
  graph.nodes.push_back({op_type, "", inputs, {op_type + std::to_string(graph.nodes.size())}, attributes});
  return graph.nodes.back().outputs[0];
}

Name Model::add_constant(const Constant& value) {
  return graph.constants.emplace("c" + std::to_string(graph.constants.size()), value).first->first;
}

Name Model::add_ints(const Shape& values) {
  return add_constant({DataType::kInt64, {std::ssize(values)}, {values.begin(), values.end()}});
}

Name Model::add_floats(const std::vector<double>& values) {
  return add_constant({DataType::kFloat32, {std::ssize(values)}, values});
}

Constant Model::make_noise(const Shape& shape, double min, double max) {
  Constant result{DataType::kFloat32, shape, std::vector<double>(source::count_elements(shape))};
  for (double& value : result.values) value = static_cast<float>(min + (max - min) * std::ldexp(random_engine_(), -32));
  return result;
}

Name Model::add_quantizer(const Name& input, float scale, int zero_point) {
  const Name scale_name = add_scalar(scale);
  const Name zero_point_name = add_scalar(zero_point, DataType::kUint8);
  return add_node("DequantizeLinear",
                  {add_node("QuantizeLinear", {input, scale_name, zero_point_name}), scale_name, zero_point_name});
}

Name Model::add_weights(const Shape& shape, int64_t axis) {
  Constant quantized = make_noise(shape, -127, 127);
  quantized.type = DataType::kInt8;
  for (double& value : quantized.values) value = std::round(value);
  const Name scales = add_constant(make_noise({shape[axis]}, 0.001, 0.003));
  return add_node("DequantizeLinear", {add_constant(quantized), scales}, {{"axis", axis}});
}

Name Model::add_conv(const Name& input, int64_t input_channel_count, int64_t output_channel_count,
                     int64_t kernel_size) {
  const Name filter = add_weights({output_channel_count, input_channel_count, kernel_size, kernel_size});
  return add_node("Conv", {input, filter, add_constant(make_noise({output_channel_count}))},
                  {{"pads", Shape(4, kernel_size / 2)}});
}

format::Graph Model::convert(const std::vector<Name>& outputs) {
  graph.outputs = outputs;
  report = {};
  return converter::convert(graph, options, report);
}

doctest::String Model::get_error_message(const std::vector<Name>& outputs) {
  try {
    convert(outputs);
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

std::string Model::check_optimization(const std::vector<Name>& outputs) {
  const format::Graph result = convert(outputs);
  converter::Report ignored_report;
  ir::Network network = lift::lift_graph(graph, {}, ignored_report);
  network.prune_and_sort();
  network.apply_rule(passes::lower_transposed_convolution);
  passes::insert_float_conversions(network);
  const Constant input = make_noise({1, graph.inputs[0].shape[1], 6, 8}, -2, 2);
  const std::vector<Constant> expected = run_reference(emit::emit_graph(network, ignored_report), {input});
  const std::vector<Constant> actual = run_reference(result, {input});
  for (size_t i = 0; i < actual.size(); ++i) CHECK(is_close(actual[i], expected[i]));
  return describe_graph(result);
}

std::string describe_graph(const format::Graph& graph) {
  std::string text;
  for (const format::Node& node : graph.nodes) {
    text.append(text.empty() ? "" : " | ").append(format::get_traits(node.op).name);
    for (const format::Instruction& instruction : node.epilogue) {
      text.append(" ").append(get_traits(instruction.kind).name);
      if (instruction.tensor >= 0 && graph.tensors[instruction.tensor].storage == format::Storage::kFloat) text += ":f";
    }
  }
  return text;
}

std::vector<Constant> run_reference(const format::Graph& graph, const std::vector<Constant>& inputs) {
  std::vector<Constant> outputs(graph.outputs.size());
  const int64_t batch_size = inputs[0].shape[0];
  for (int64_t batch_index = 0; batch_index < batch_size; ++batch_index) {
    std::vector<reference::Array> arrays;
    std::vector<format::Size> sizes(inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      sizes[i] = arrays.emplace_back(to_array(graph.inputs[i], inputs[i], batch_index)).size;
    }
    const std::vector<reference::Array> results = reference::run_graph(graph, arrays);
    for (size_t i = 0; i < outputs.size(); ++i) {
      outputs[i].shape =
          format::get_port_dimensions(graph, graph.outputs[i], batch_size, format::infer_sizes(graph, sizes));
      if (batch_index > 0 && graph.outputs[i].form == format::PortForm::kUnbatched) continue;
      append_values(graph.outputs[i], results[i], outputs[i].values);
    }
  }
  return outputs;
}

Values evaluate_row(Model& model, const Name& output, const Values& row) {
  return run_reference(model.convert({output}), {{DataType::kFloat32, {1, 1, 1, std::ssize(row)}, row}})[0].values;
}

bool is_close(const Constant& actual, const Constant& expected, double tolerance) {
  return actual.shape == expected.shape &&
         std::equal(actual.values.begin(), actual.values.end(), expected.values.begin(), expected.values.end(),
                    [&](double actual_value, double expected_value) {
                      return actual_value == expected_value ||
                             (std::isnan(actual_value) && std::isnan(expected_value)) ||
                             std::abs(actual_value - expected_value) <= tolerance * (1 + std::abs(expected_value));
                    });
}

}  // namespace octavo::testing
