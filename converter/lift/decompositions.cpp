#include "converter/lift/decompositions.h"

#include <algorithm>
#include <cassert>
#include <set>
#include <utility>

#include "converter/lift/attention_patterns.h"
#include "converter/lift/operators.h"
#include "converter/source/attributes.h"
#include "converter/source/normalize.h"
#include "format/error.h"
#include "format/limits.h"

namespace octavo::lift {

using source::Graph;
using source::Node;
using source::throw_unsupported;
using Names = std::vector<std::string>;
using Attributes = std::map<std::string, source::Attribute>;

// Appends the nodes that replace `node`. The last one produces its outputs.
class NodeExpander {
 public:
  NodeExpander(Graph& graph, const Node& source_node) : node(source_node), graph_(graph) {}

  const Node& node;

  std::string get_input(size_t index) {
    read_inputs_.insert(index);
    return index < node.inputs.size() ? node.inputs[index] : "";
  }

  std::string add_node(const std::string& op, Names inputs, Attributes attributes = {}) {
    graph_.nodes.push_back({op,
                            get_display_name(node),
                            std::move(inputs),
                            {make_unique_name()},
                            std::move(attributes),
                            describe_node(node)});
    return graph_.nodes.back().outputs[0];
  }

  // The added node inherits the unread attributes, so that its handler reads or rejects them.
  std::string add_main_node(const std::string& op, Names inputs, Attributes attributes = {}) {
    for (const auto& [name, attribute] : node.attributes) {
      if (!attribute.was_read) attributes.emplace(name, attribute);
      attribute.was_read = true;
    }
    return add_node(op, std::move(inputs), std::move(attributes));
  }

  std::string add_scalar(double value) {
    std::string name = make_unique_name();
    graph_.constants[name] = {DataType::kFloat32, {}, {value}};
    return name;
  }

  void finish_expansion() {
    assert(name_count_ > 0);
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      if (node.inputs[index].empty() || read_inputs_.contains(index)) continue;
      throw_unsupported("input ", source::quote_name(node.inputs[index]), " (index ", index,
                        ") is not supported. Export the model without it");
    }
    graph_.nodes.back().outputs = node.outputs;
  }

 private:
  std::string make_unique_name() { return source::make_derived_name(node.outputs[0], std::to_string(name_count_++)); }

  Graph& graph_;
  std::set<size_t> read_inputs_;
  int name_count_ = 0;
};

namespace {

// Dequantizes the (tensor, scale, zero point) triple of inputs that starts at first_index.
std::string add_dequantize(NodeExpander& expander, size_t first_index, int64_t axis = -1) {
  return expander.add_node(
      "DequantizeLinear",
      {expander.get_input(first_index), expander.get_input(first_index + 1), expander.get_input(first_index + 2)},
      {{"axis", axis}});
}

// Without a zero point, the output has the type of input operand_index instead of QuantizeLinear's default.
void add_quantize_node(NodeExpander& expander, const std::string& value, size_t scale_index, size_t operand_index = 0) {
  std::string zero_point = expander.get_input(scale_index + 1);
  if (zero_point.empty()) zero_point = expander.add_node("ZeroOfType", {expander.get_input(operand_index)});
  expander.add_node("QuantizeLinear", {value, expander.get_input(scale_index), zero_point});
}

// The dequantized operands of a Conv or Gemm, and the optional bias, whose scale is the product of their scales.
Names add_product_operands(NodeExpander& expander, int64_t weight_axis, size_t bias_index) {
  Names operands{add_dequantize(expander, 0), add_dequantize(expander, 3, weight_axis)};
  if (expander.get_input(bias_index).empty()) return operands;
  const std::string scale = expander.add_node("Mul", {expander.get_input(1), expander.get_input(4)});
  operands.push_back(
      expander.add_node("DequantizeLinear", {expander.get_input(bias_index), scale}, {{"axis", int64_t{-1}}}));
  return operands;
}

std::string get_float_operator(const NodeExpander& expander) {
  return expander.node.op.substr(std::string_view("QLinear").size());
}

void decompose_qlinear_unary(NodeExpander& expander) {
  add_quantize_node(expander, expander.add_main_node(get_float_operator(expander), {add_dequantize(expander, 0)}), 3);
}

void decompose_qlinear_binary(NodeExpander& expander) {
  add_quantize_node(
      expander,
      expander.add_main_node(get_float_operator(expander), {add_dequantize(expander, 0), add_dequantize(expander, 3)}),
      6);
}

void decompose_qlinear_conv(NodeExpander& expander) {
  add_quantize_node(
      expander,
      expander.add_main_node(get_float_operator(expander),
                             add_product_operands(expander, expander.node.op == "QLinearConv" ? 0 : 1, 8)),
      6);
}

void decompose_qgemm(NodeExpander& expander) {
  const int64_t trans_b = source::get_int_attribute(expander.node, "transB", 0);
  const double alpha = source::get_float_attribute(expander.node, "alpha", 1);
  const std::string result = expander.add_main_node("Gemm", add_product_operands(expander, trans_b != 0 ? 0 : -1, 6),
                                                    {{"transB", trans_b}, {"alpha", alpha}, {"beta", alpha}});
  if (!expander.get_input(7).empty()) add_quantize_node(expander, result, 7);
}

void decompose_qlinear_concat(NodeExpander& expander) {
  Names parts;
  for (size_t first_index = 2; first_index < expander.node.inputs.size(); first_index += 3)
    parts.push_back(add_dequantize(expander, first_index));
  add_quantize_node(expander, expander.add_main_node("Concat", parts), 0, 2);
}

void decompose_qlinear_softmax(NodeExpander& expander) {
  const char* op = source::get_int_attribute(expander.node, "opset", 13) < 13 ? "FlatSoftmax" : "Softmax";
  const int64_t axis = source::get_int_attribute(expander.node, "axis", -1);
  add_quantize_node(expander, expander.add_main_node(op, {add_dequantize(expander, 0)}, {{"axis", axis}}), 3);
}

void decompose_qlinear_where(NodeExpander& expander) {
  add_quantize_node(expander,
                    expander.add_main_node(
                        "Where", {expander.get_input(0), add_dequantize(expander, 1), add_dequantize(expander, 4)}),
                    7, 1);
}

// ONNX Runtime's optimizer fuses a convolution, a residual Add and an activation.
void decompose_fused_conv(NodeExpander& expander) {
  const std::string activation = source::get_string_attribute(expander.node, "activation", "");
  const std::vector<double> parameters = source::get_floats_attribute(expander.node, "activation_params");
  std::string value =
      expander.add_main_node("Conv", {expander.get_input(0), expander.get_input(1), expander.get_input(2)});
  if (!expander.get_input(3).empty()) value = expander.add_node("Add", {value, expander.get_input(3)});
  const std::set<std::string_view> parameterless_activations{"Relu", "Sigmoid", "Tanh", "HardSwish"};
  if (parameterless_activations.contains(activation) && parameters.empty()) {
    expander.add_node(activation, {value});
  } else if (activation == "LeakyRelu" && parameters.size() == 1) {
    expander.add_node(activation, {value}, {{"alpha", parameters[0]}});
  } else if (activation == "HardSigmoid" && parameters.size() == 2) {
    expander.add_node(activation, {value}, {{"alpha", parameters[0]}, {"beta", parameters[1]}});
  } else if (activation == "Clip" && parameters.size() == 2) {
    expander.add_node(activation, {value, expander.add_scalar(parameters[0]), expander.add_scalar(parameters[1])});
  } else if (!activation.empty()) {
    throw_unsupported(
        "activation ", source::quote_name(activation), " with ", parameters.size(),
        " activation_params is not supported. Export the model without ONNX Runtime's graph optimizations");
  }
}

void decompose_fused_gemm(NodeExpander& expander) {
  const std::string activation = source::get_string_attribute(expander.node, "activation", "Identity");
  Attributes parameters;
  for (const std::string name : {"alpha", "beta", "gamma"}) {
    if (expander.node.attributes.contains("activation_" + name))
      parameters[name] = get_float_attribute(expander.node, "activation_" + name, 0);
  }
  expander.add_node(
      activation,
      {expander.add_main_node("Gemm", {expander.get_input(0), expander.get_input(1), expander.get_input(2)})},
      parameters);
}

std::string add_restored_weights(NodeExpander& expander, size_t weights_index, size_t scale_index,
                                 size_t zero_point_index) {
  const Names inputs{expander.get_input(weights_index), expander.get_input(scale_index),
                     expander.get_input(zero_point_index)};
  return expander.add_node("DynamicWeights", {expander.add_node("DequantizeLinear", inputs, {{"axis", int64_t{-1}}})});
}

void decompose_dynamic_quantize_matmul(NodeExpander& expander) {
  const std::string product =
      expander.add_main_node("MatMul", {expander.get_input(0), add_restored_weights(expander, 1, 2, 3)});
  if (!expander.get_input(4).empty()) expander.add_node("Add", {product, expander.get_input(4)});
}

void decompose_matmul_integer_to_float(NodeExpander& expander) {
  const std::string accumulators = expander.add_main_node(
      "MatMulInteger", {expander.get_input(0), expander.get_input(1), expander.get_input(4), expander.get_input(5)});
  const std::string float_accumulators =
      expander.add_node("Cast", {accumulators}, {{"to", static_cast<int64_t>(DataType::kFloat32)}});
  const std::string product = expander.add_node(
      "Mul", {float_accumulators, expander.add_node("Mul", {expander.get_input(2), expander.get_input(3)})});
  if (!expander.get_input(6).empty()) expander.add_node("Add", {product, expander.get_input(6)});
}

void decompose_upsample(NodeExpander& expander) {
  expander.add_main_node("Resize", {expander.get_input(0), "", expander.get_input(1)},
                         {{"coordinate_transformation_mode", "asymmetric"}, {"nearest_mode", "opset10"}});
}

// An early estimate: the exact count is known only after fusion, which takes seconds for the largest models.
void check_layer_count(const Graph& graph) {
  const auto is_layer = [](const Node& node) { return get_operator_properties(node.op).is_layer; };
  if (std::count_if(graph.nodes.begin(), graph.nodes.end(), is_layer) <= format::kMaxNodes) return;
  throw_unsupported("the model has more than ", format::kMaxNodes,
                    " layers, which is the limit. Convert a smaller model");
}

void upgrade_node(Graph& graph, Node& node) {
  assert(!node.outputs.empty());
  if (graph.opset < 7) {
    if (node.op == "PRelu" || (node.attributes.contains("broadcast") && node.attributes.contains("axis"))) {
      throw_unsupported("the broadcasting of opset ", graph.opset,
                        " is not supported. Export the model with opset 13 or later");
    }
    for (const char* obsolete_name : {"broadcast", "consumed_inputs", "is_test"}) node.attributes.erase(obsolete_name);
  }
  if (node.op == "Softmax" && graph.opset < 13) node.op = "FlatSoftmax";
  if (node.op == "LogSoftmax" && graph.opset < 13) node.op = "FlatLogSoftmax";
  if (node.op == "Resize" && graph.opset < 11) node.op = "Upsample";
  const Names& legacy_attributes = get_operator_properties(node.op).legacy_attributes;
  for (size_t index = 1; index <= legacy_attributes.size(); ++index) {
    // If the input is present too, the attribute remains unread and is rejected later.
    if (index < node.inputs.size() && !node.inputs[index].empty()) continue;
    const auto attribute = node.attributes.extract(legacy_attributes[index - 1]);
    if (!attribute) continue;
    node.inputs.resize(std::max(node.inputs.size(), index + 1));
    node.inputs[index] = source::make_derived_name(node.outputs[0], attribute.key());
    graph.constants[node.inputs[index]] = source::to_constant(attribute.mapped());
  }
}

// Before opset 18, Mish is exported as x * Tanh(Softplus(x)). The fused function needs no logarithm.
void fuse_softplus_and_tanh(Graph& graph) {
  std::map<std::string_view, const Node*> softplus_nodes;
  for (Node& node : graph.nodes) {
    if (node.op == "Softplus" && node.attributes.empty()) softplus_nodes[node.outputs[0]] = &node;
    if (node.op != "Tanh" || node.inputs.size() != 1 || !softplus_nodes.contains(node.inputs[0])) continue;
    node.description = describe_node(node);
    node.op = "TanhOfSoftplus";
    node.inputs = softplus_nodes[node.inputs[0]]->inputs;
  }
}

void decompose_node(Graph& graph, Node node) {
  upgrade_node(graph, node);
  const auto it = get_operator_table().find(node.op);
  if (it == get_operator_table().end() || it->second.decomposition == nullptr) {
    graph.nodes.push_back(std::move(node));
    return;
  }
  NodeExpander expander(graph, node);
  it->second.decomposition(expander);
  expander.finish_expansion();
}

}  // namespace

void register_decompositions(OperatorTable& table) {
  const OperatorProperties layer_properties{.is_layer = true};
  table.insert({{"DynamicQuantizeMatMul", {decompose_dynamic_quantize_matmul, layer_properties}},
                {"FusedConv", {decompose_fused_conv, layer_properties}},
                {"FusedGemm", {decompose_fused_gemm, layer_properties}},
                {"MatMulIntegerToFloat", {decompose_matmul_integer_to_float, layer_properties}},
                {"QGemm", {decompose_qgemm, layer_properties}},
                {"QLinearAdd", decompose_qlinear_binary},
                {"QLinearAveragePool", {decompose_qlinear_unary, layer_properties}},
                {"QLinearConcat", {decompose_qlinear_concat, layer_properties}},
                {"QLinearConv", {decompose_qlinear_conv, layer_properties}},
                {"QLinearConvTranspose", {decompose_qlinear_conv, layer_properties}},
                {"QLinearGlobalAveragePool", {decompose_qlinear_unary, layer_properties}},
                {"QLinearLeakyRelu", decompose_qlinear_unary},
                {"QLinearMatMul", {decompose_qlinear_binary, layer_properties}},
                {"QLinearMul", decompose_qlinear_binary},
                {"QLinearSigmoid", decompose_qlinear_unary},
                {"QLinearSoftmax", {decompose_qlinear_softmax, layer_properties}},
                {"QLinearWhere", decompose_qlinear_where},
                {"Upsample", {decompose_upsample, {.is_layer = true, .legacy_attributes = {"scales"}}}}});
}

void normalize_graph(Graph& graph, const Names& outputs) {
  if (!outputs.empty()) source::truncate_graph(graph, outputs);
  check_layer_count(graph);
  source::sort_and_prune(graph);
  fuse_softplus_and_tanh(graph);
  for (Node& node : std::exchange(graph.nodes, {})) {
    const std::string location = describe_node(node);
    try {
      decompose_node(graph, std::move(node));
    } catch (const Error& error) {
      throw Error(error.kind(), location + ": " + error.what());
    }
  }
  source::sort_and_prune(graph);
  if (!has_attention(graph)) return;
  fuse_attention_patterns(graph);
  source::sort_and_prune(graph);
}

}  // namespace octavo::lift
