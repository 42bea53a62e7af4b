#include "tests/reference/interpreter.h"

#include "format/error.h"
#include "format/text.h"
#include "format/validate.h"
#include "tests/reference/scalar.h"

namespace octavo::reference {
namespace {

using format::ElementType;
using format::Instruction;
using format::Operand;

float get_operand_value(const Operand& operand, size_t index, size_t channel, const FeatureMap& temporary,
                        std::span<const FeatureMap> tensors) {
  switch (operand.kind) {
    case Operand::Kind::kConstant:
      return operand.constant[operand.constant.size() == 1 ? 0 : channel];
    case Operand::Kind::kTensor:
      return tensors[operand.tensor].values[index] * operand.tensor_scale;
    case Operand::Kind::kTemporary:
      return temporary.values[index];
    case Operand::Kind::kNone:
      break;
  }
  return 0;
}

float evaluate_instruction(const Instruction& instruction, float x, float a, float b) {
  switch (instruction.kind) {
    case Instruction::Kind::kLoad:
      return a;
    case Instruction::Kind::kAdd:
      return x + a;
    case Instruction::Kind::kSubtract:
      return x - a;
    case Instruction::Kind::kMultiply:
      return x * a;
    case Instruction::Kind::kDivide:
      return x / a;
    case Instruction::Kind::kMin:
      return select_min(x, a);
    case Instruction::Kind::kMax:
      return select_max(x, a);
    case Instruction::Kind::kPRelu:
      return x < 0 ? x * a : x;
    case Instruction::Kind::kGreater:
      return x > a ? 1 : 0;
    case Instruction::Kind::kLess:
      return x < a ? 1 : 0;
    case Instruction::Kind::kEqual:
      return x == a ? 1 : 0;
    case Instruction::Kind::kSelect:
      return x == 0 ? b : a;
    case Instruction::Kind::kAbs:
      return std::abs(x);
    case Instruction::Kind::kSqrt:
      return std::sqrt(x);
    case Instruction::Kind::kExp:
      return compute_exp(x);
    case Instruction::Kind::kSigmoid:
      return 1 / (1 + compute_exp(-x));
    case Instruction::Kind::kErf:
      return compute_erf(x);
    case Instruction::Kind::kLog:
      return compute_log(x);
    case Instruction::Kind::kApproximateGelu:
      return approximate_gelu(x);
    case Instruction::Kind::kRound:
      return quantize_value(x, instruction.qmin, instruction.qmax);
    case Instruction::Kind::kTable: {
      const int table_index =
          static_cast<int>(quantize_value(x, instruction.qmin, instruction.qmin + 255)) - instruction.qmin;
      return static_cast<float>(instruction.table[table_index] - instruction.table_zero_point);
    }
    case Instruction::Kind::kSaveTemporary:
    case Instruction::Kind::kStore:
      break;
  }
  return x;
}

// Calls visitor(index in the feature map, byte offset in the port's array) for every element.
template <class Visitor>
void for_each_element(const format::Port& port, const FeatureMap& feature_map, Visitor visitor) {
  for (int32_t y = 0; y < feature_map.size.y; ++y) {
    for (int32_t x = 0; x < feature_map.size.x; ++x) {
      for (int32_t c = 0; c < feature_map.channel_count; ++c) {
        visitor(feature_map.get_index(y, x, c),
                get_element_index(port.layout, feature_map.size, feature_map.channel_count, y, x, c) *
                    get_element_size(port.type));
      }
    }
  }
}

// The byte of an int8 element is the quantized value with the top bit flipped.
int get_sign_bit(const format::Port& port) { return port.type == ElementType::kInt8 ? 0x80 : 0; }

}  // namespace

FeatureMap read_port(const format::Graph& graph, const format::Port& port, const Array& array) {
  const format::Tensor& tensor = graph.tensors[port.tensor];
  FeatureMap feature_map(array.size, tensor.channel_count);
  if (array.bytes.size() != feature_map.values.size() * get_element_size(port.type)) {
    throw Error(ErrorKind::kInvalidArgument, "wrong array length for input " + format::to_printable(port.name));
  }
  for_each_element(port, feature_map, [&](size_t index, size_t offset) {
    if (port.type == ElementType::kFloat32) {
      std::memcpy(&feature_map.values[index], &array.bytes[offset], sizeof(float));
    } else {
      feature_map.values[index] = static_cast<float>((array.bytes[offset] ^ get_sign_bit(port)) - tensor.zero_point);
    }
  });
  return feature_map;
}

Array write_port(const format::Graph& graph, const format::Port& port, const FeatureMap& feature_map) {
  const format::Tensor& tensor = graph.tensors[port.tensor];
  Array array{feature_map.size, std::vector<uint8_t>(feature_map.values.size() * get_element_size(port.type))};
  for_each_element(port, feature_map, [&](size_t index, size_t offset) {
    const float value = feature_map.values[index];
    if (port.type == ElementType::kFloat32) {
      const float real_value = tensor.storage == format::Storage::kQuantized ? value * tensor.scale : value;
      std::memcpy(&array.bytes[offset], &real_value, sizeof real_value);
    } else {
      array.bytes[offset] = static_cast<uint8_t>((static_cast<int>(value) + tensor.zero_point) ^ get_sign_bit(port));
    }
  });
  return array;
}

void apply_instruction(const format::Graph& graph, const Instruction& instruction, FeatureMap& x, FeatureMap& temporary,
                       std::span<FeatureMap> tensors) {
  for (size_t pixel = 0; pixel < x.values.size(); pixel += x.channel_count) {
    for (int32_t c = 0; c < x.channel_count; ++c) {
      const size_t i = pixel + c;
      x.values[i] =
          evaluate_instruction(instruction, x.values[i], get_operand_value(instruction.a, i, c, temporary, tensors),
                               get_operand_value(instruction.b, i, c, temporary, tensors));
    }
  }
  if (instruction.kind == Instruction::Kind::kSaveTemporary) temporary = x;
  if (instruction.kind != Instruction::Kind::kStore) return;
  tensors[instruction.tensor] = x;
  const format::Tensor& stored_tensor = graph.tensors[instruction.tensor];
  if (stored_tensor.storage == format::Storage::kFloat) return;
  for (float& value : tensors[instruction.tensor].values)
    value = quantize_value(value, -stored_tensor.zero_point, 255 - stored_tensor.zero_point);
}

std::vector<Array> run_graph(const format::Graph& graph, std::span<const Array> inputs) {
  format::validate_graph(graph);
  std::vector<format::Size> input_sizes;
  for (const Array& input : inputs) input_sizes.push_back(input.size);
  const std::vector<format::Size> sizes = format::infer_sizes(graph, input_sizes);

  std::vector<FeatureMap> tensors(graph.tensors.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    tensors[graph.inputs[i].tensor] = read_port(graph, graph.inputs[i], inputs[i]);
  }
  for (const format::Node& node : graph.nodes) {
    FeatureMap x = apply_operator(graph, node, tensors, sizes[node.epilogue.back().tensor]);
    FeatureMap temporary;
    for (const Instruction& instruction : node.epilogue) apply_instruction(graph, instruction, x, temporary, tensors);
  }
  std::vector<Array> outputs(graph.outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    outputs[i] = write_port(graph, graph.outputs[i], tensors[graph.outputs[i].tensor]);
  }
  return outputs;
}

}  // namespace octavo::reference
