#include "converter/emit/emit.h"

#include <algorithm>
#include <cassert>
#include <cmath>
#include <limits>
#include <span>
#include <stdexcept>

#include "converter/emit/graph_builder.h"
#include "converter/emit/scales.h"
#include "converter/source/attributes.h"
#include "format/limits.h"

namespace octavo::emit {
namespace {

// Uses a zero point of 0 wherever the weights fit int8, since that is the kernels' fast path.
void store_int8_weights(const ir::Conv& conv, format::Conv& file_conv) {
  assert(conv.has_integer_weights);
  const size_t filter_size = conv.weights.size() / conv.scale.size();
  for (size_t filter_offset = 0; filter_offset < conv.weights.size(); filter_offset += filter_size) {
    const auto weights = std::span(conv.weights).subspan(filter_offset, filter_size);
    const auto [min_weight, max_weight] = std::minmax_element(weights.begin(), weights.end());
    assert(*max_weight - *min_weight <= 255);
    const float zero_point = *min_weight < -128 ? -128 - *min_weight : *max_weight > 127 ? 127 - *max_weight : 0;
    file_conv.weight_zero_points.push_back(static_cast<int8_t>(zero_point));
    for (const float weight : weights) file_conv.weights.push_back(static_cast<int8_t>(weight + zero_point));
  }
  if (std::count(file_conv.weight_zero_points.begin(), file_conv.weight_zero_points.end(), 0) ==
      file_conv.out_channels) {
    file_conv.weight_zero_points.clear();
  }
}

format::Conv emit_convolution(const ir::Conv& conv, bool is_int8, double input_scale, double output_scale) {
  assert(!conv.is_transposed && conv.bias.size() == conv.scale.size());
  format::Conv file_conv{static_cast<int32_t>(conv.scale.size()), conv.group_count, conv.window};
  if (is_int8) {
    store_int8_weights(conv, file_conv);
  } else {
    file_conv.float_weights = conv.weights;
  }
  for (const double scale : conv.scale)
    file_conv.scale.push_back(static_cast<float>(scale * input_scale / output_scale));
  for (const double bias : conv.bias) file_conv.bias.push_back(static_cast<float>(bias / output_scale));
  return file_conv;
}

converter::LayerReport describe_layer(const ir::Network& network, const ir::Node& node, const ir::Conv& conv) {
  const ir::Node* input = &network[node.inputs[0]];
  if (conv.is_unquantized && input->is(ir::Function::kToFloat)) input = &network[input->inputs[0]];
  converter::LayerReport layer{node.name, conv.has_integer_weights && input->quantization};
  (conv.has_integer_weights ? layer.weight_scale : layer.reason) = conv.weight_origin;
  if (!input->quantization) {
    layer.reason =
        (layer.reason.empty() ? "" : layer.reason + ", and ") + "its input is not quantized to one 8-bit scale";
    return layer;
  }
  while (input->is_selection()) input = &network[input->inputs[0]];
  layer.input_scale = source::quote_name(input->name);
  return layer;
}

converter::LayerReport describe_attention(const ir::Network& network, const ir::Node& node) {
  constexpr const char* kInputNames[] = {"queries", "keys", "values"};
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (!network[node.inputs[i]].quantization)
      return {node.name, false, std::string("its ") + kInputNames[i] + " are not quantized"};
  }
  return {node.name, true};
}

// Converts an IR operator to the file's, for inputs stored with input_scale and an output stored with output_scale.
struct OperatorEmitter {
  const ir::Network& network;
  const ir::Node& node;
  const GraphBuilder& builder;
  double input_scale;
  double output_scale;
  converter::Report& report;

  template <class Op>
  format::Operator operator()(const Op& op) const {
    return op;  // does not compile for an operator that the file format lacks
  }

  format::Operator operator()(const ir::Conv& conv) const {
    const converter::LayerReport layer = describe_layer(network, node, conv);
    if (!conv.is_further_slice) report.layers.push_back(layer);
    return emit_convolution(conv, layer.is_int8, input_scale, output_scale);
  }

  format::Operator operator()(const ir::PadSlice& pad_slice) const {
    format::PadSlice op = pad_slice.op;
    op.constant =
        static_cast<float>(node.quantization ? std::nearbyint(op.constant / output_scale) : op.constant / output_scale);
    return op;
  }

  format::Operator operator()(format::NormalizeChannels op) const {
    op.epsilon = static_cast<float>(op.epsilon / (input_scale * input_scale));
    return op;
  }

  format::Operator operator()(format::WindowAttention op) const {
    for (float& scale : op.scale) scale = static_cast<float>(scale * input_scale * get_key_scale());
    // A mask may be minus infinity.
    for (float& bias : op.bias) bias = std::max(bias, -format::kMaxAttentionScore);
    return op;
  }

  format::Operator operator()(format::ChannelAttention op) const {
    if (!op.is_normalized) {
      for (float& scale : op.scale) scale = static_cast<float>(scale * input_scale * get_key_scale());
      return op;
    }
    constexpr float kMinEpsilon = std::numeric_limits<float>::min();
    op.query_epsilon = std::max(static_cast<float>(op.query_epsilon / input_scale), kMinEpsilon);
    op.key_epsilon = std::max(static_cast<float>(op.key_epsilon / get_key_scale()), kMinEpsilon);
    return op;
  }

  double get_key_scale() const { return builder.get_scale(node.inputs[1]); }

  format::Operator operator()(const ir::Input&) const { throw_not_a_layer(); }
  format::Operator operator()(const ir::Constant&) const { throw_not_a_layer(); }
  format::Operator operator()(const ir::Elementwise&) const { throw_not_a_layer(); }
  format::Operator operator()(const ir::Quantize&) const { throw_not_a_layer(); }
  format::Operator operator()(const ir::Table&) const { throw_not_a_layer(); }
  [[noreturn]] static void throw_not_a_layer() { throw std::logic_error("only layers have an operator in the file"); }
};

}  // namespace

format::Graph emit_graph(const ir::Network& network, converter::Report& report) {
  GraphBuilder builder(network);
  std::vector<size_t> reported_node_indices;
  for (ir::Id id = 0; id < network.size(); ++id) {
    const ir::Node& node = network[id];
    if (node.as<ir::Input>() != nullptr) builder.add_input(id);
    if (node.is_pointwise()) builder.fuse_pointwise(id);
    if (!node.is_layer()) continue;
    format::Node file_node{.name = node.name};
    for (const ir::Id input : node.inputs) file_node.inputs.push_back(builder.materialize_tensor(input));
    const double input_scale = node.inputs.empty() ? 1 : builder.get_scale(node.inputs[0]);
    double output_scale = preserves_scale(node) ? input_scale : 1;
    if (node.is_attention()) {
      output_scale = builder.get_scale(node.inputs[2]);
      report.attention_layers.push_back(describe_attention(network, node));
    }
    if (const auto* conv = node.as<ir::Conv>()) {
      output_scale = builder.get_preferred_scale(id, 1);
      if (!conv->padding.empty()) builder.set_padding(file_node.inputs, conv->padding);
      if (!conv->is_further_slice) reported_node_indices.push_back(builder.get_stage_count());
    }
    file_node.op = std::visit(OperatorEmitter{network, node, builder, input_scale, output_scale, report}, node.op);
    builder.add_stage(std::move(file_node), {id, output_scale});
  }
  format::Graph graph = builder.build_graph();
  for (size_t i = 0; i < reported_node_indices.size(); ++i) {
    for (const format::Instruction& instruction : graph.nodes[reported_node_indices[i]].epilogue)
      report.layers[i].fused_instruction_count += instruction.kind == format::Instruction::Kind::kStore ? 0 : 1;
  }
  return graph;
}

}  // namespace octavo::emit
