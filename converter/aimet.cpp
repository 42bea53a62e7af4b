#include "converter/aimet.h"

#include <cassert>
#include <cmath>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>

#include "converter/source/attributes.h"
#include "converter/source/normalize.h"

namespace octavo::converter {
namespace {

using Json = nlohmann::json;
using source::Constant;
using source::DataType;
using source::make_derived_name;
using source::Node;
using source::quote_name;
using source::throw_malformed;
using source::throw_unsupported;

// Quantization parameters as QuantizeLinear defines them, for an unsigned quantized type.
struct Encoding {
  std::vector<double> scales;
  std::vector<double> zero_points;
  int bit_width = 8;
  std::optional<int64_t> axis;
};
using Encodings = std::map<std::string, Encoding>;

std::vector<double> get_numbers(const Json& json) {
  return json.is_array() ? json.get<std::vector<double>>() : std::vector{json.get<double>()};
}

// Up to version 1.0, real = scale * (quantized + offset).
void append_scales_and_offsets(Encoding& encoding, const Json& entry) {
  for (const double scale : get_numbers(entry.at("scale"))) encoding.scales.push_back(scale);
  for (const double offset : get_numbers(entry.at("offset"))) encoding.zero_points.push_back(-std::nearbyint(offset));
}

bool is_float(const Json& entry) {
  const std::string type = entry.value("dtype", "int");
  return type == "float" || type == "FLOAT";
}

// Version 0.x: a map from tensor name to one entry per channel.
void read_encoding_map(const Json& section, Encodings& encodings) {
  for (const auto& [name, channels] : section.items()) {
    if (channels.empty() || is_float(channels.at(0))) continue;
    Encoding& encoding = encodings[name];
    encoding.bit_width = channels.at(0).at("bitwidth").get<int>();
    for (const Json& channel : channels) append_scales_and_offsets(encoding, channel);
  }
}

// Versions 1.0 and 2.0: a list with one entry per tensor. Only 2.0 has output_dtype.
void read_encoding_list(const Json& section, Encodings& encodings) {
  for (const Json& entry : section) {
    const std::string name = entry.at("name").get<std::string>();
    const std::string type = entry.value("output_dtype", "");
    if (entry.contains("block_size") || entry.contains("per_block_int_scale")) {
      throw_unsupported("the encoding of " + quote_name(name) +
                        " is per block; use per-tensor or per-channel quantization");
    }
    if (is_float(entry) || type.find("float") != std::string::npos) continue;
    Encoding& encoding = encodings[name];
    if (type.empty()) {
      encoding.bit_width = entry.at("bw").get<int>();
      append_scales_and_offsets(encoding, entry);
      continue;
    }
    encoding.bit_width = Json::parse(type.substr(std::min(type.find_first_of("0123456789"), type.size()))).get<int>();
    encoding.scales = get_numbers(entry.at("y_scale"));
    const bool has_zero_point = entry.contains("y_zero_point") && !entry.at("y_zero_point").is_null();
    encoding.zero_points = has_zero_point ? get_numbers(entry.at("y_zero_point")) : std::vector{0.0};
    for (double& zero_point : encoding.zero_points) {
      zero_point += type[0] == 'u' ? 0 : std::ldexp(0.5, encoding.bit_width);
    }
    if (entry.contains("axis") && !entry.at("axis").is_null()) encoding.axis = entry.at("axis").get<int64_t>();
  }
}

Encodings parse_encodings(std::string_view text) try {
  const Json document = Json::parse(text, [](int depth, Json::parse_event_t, Json&) {
    if (depth > 16) {
      throw_malformed("the encodings file nests deeper than the limit of 16 levels; pass the file that AIMET exported");
    }
    return true;
  });
  Encodings encodings;
  for (const char* key : {"activation_encodings", "param_encodings", "encodings"}) {
    if (document.contains(key)) {
      (document.at(key).is_object() ? read_encoding_map : read_encoding_list)(document.at(key), encodings);
    }
  }
  return encodings;
} catch (const Json::exception& error) {
  throw_malformed("the encodings file is not valid AIMET JSON: " + quote_name(error.what()));
}

// Before version 2.0, per-channel weight scales implicitly lie along the consumer's output channel axis.
int64_t get_output_channel_axis(const Node& consumer) {
  if (consumer.op == "ConvTranspose") return 1;
  return consumer.op == "MatMul" || (consumer.op == "Gemm" && source::get_int_attribute(consumer, "transB", 0) == 0)
             ? -1
             : 0;
}

void add_quantizer(source::Graph& graph, const std::string& name, const std::string& input_name,
                   const std::string& output_name, const Encoding& encoding, int64_t axis) {
  assert(encoding.bit_width >= 1 && encoding.bit_width <= 16);
  const DataType type = encoding.bit_width <= 8 ? DataType::kUint8 : DataType::kUint16;
  const auto add_constant = [&](const char* role, DataType constant_type, const std::vector<double>& values) {
    graph.constants[make_derived_name(name, role)] = Constant{constant_type, {std::ssize(values)}, values};
    return make_derived_name(name, role);
  };
  const std::string scale = add_constant("scale", DataType::kFloat32, encoding.scales);
  const std::string zero_point = add_constant("zero_point", type, encoding.zero_points);
  const std::string quantized_max = add_constant("highest", type, {std::ldexp(1.0, encoding.bit_width) - 1});
  const std::map<std::string, source::Attribute> attributes{{"axis", encoding.axis.value_or(axis)},
                                                            {"origin", "the encoding of " + quote_name(name)}};
  const std::string quantized_name = make_derived_name(name, "codes");
  const std::string clipped_name = make_derived_name(name, "clipped");
  graph.nodes.push_back({"QuantizeLinear", name, {input_name, scale, zero_point}, {quantized_name}, attributes});
  graph.nodes.push_back({"Clip", name, {quantized_name, "", quantized_max}, {clipped_name}});
  graph.nodes.push_back({"DequantizeLinear", name, {clipped_name, scale, zero_point}, {output_name}, attributes});
}

}  // namespace

void apply_encodings(source::Graph& graph, std::string_view json, Report& report) {
  Encodings encodings = parse_encodings(json);
  // Encodings above 16 bits belong to int32 biases, whose quantization error is negligible.
  std::erase_if(encodings, [](const auto& entry) { return entry.second.bit_width > 16; });
  for (const auto& [name, encoding] : encodings) {
    if (encoding.bit_width < 1) {
      throw_malformed("the encoding of " + quote_name(name) + " has bit width " + std::to_string(encoding.bit_width) +
                      ", expected at least 1");
    }
  }
  const size_t encoding_count = encodings.size();
  std::map<std::string, std::string> new_names;
  for (Node& node : std::exchange(graph.nodes, {})) {
    // A node output's encoding is removed at its producer, so one that remains belongs to a graph input or a constant.
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      std::string& name = node.inputs[index];
      if (const auto encoding = encodings.extract(name)) {
        new_names[name] = make_derived_name(name, "quantized");
        add_quantizer(graph, name, name, new_names[name], encoding.mapped(),
                      index == 1 ? get_output_channel_axis(node) : 0);
      }
      if (const auto it = new_names.find(name); it != new_names.end()) name = it->second;
    }
    const size_t node_index = graph.nodes.size();
    const std::vector<std::string> outputs = node.outputs;
    graph.nodes.push_back(std::move(node));
    for (size_t index = 0; index < outputs.size(); ++index) {
      const auto encoding = encodings.extract(outputs[index]);
      if (!encoding) continue;
      const std::string float_name = make_derived_name(outputs[index], "float");
      graph.nodes[node_index].outputs[index] = float_name;
      add_quantizer(graph, outputs[index], float_name, outputs[index], encoding.mapped(), 1);
    }
  }
  if (encodings.size() == encoding_count) {
    throw_malformed(
        "no encoding names a tensor of the model; pass the .encodings file that was exported with it (for "
        "PyTorch, not the one ending in _torch.encodings)");
  }
  for (const auto& [name, encoding] : encodings) {
    report.notes.push_back("the encoding of " + quote_name(name) + " names no tensor of the model and was ignored");
  }
}

}  // namespace octavo::converter
