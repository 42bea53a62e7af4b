#include "format/envelope.h"
#include "format/error.h"
#include "format/file.h"
#include "format/limits.h"
#include "format/tables.h"
#include "format/validate.h"

namespace octavo::format {
namespace {

constexpr bool has_matching_instruction_sets() {
  constexpr int kInstructionCount = static_cast<int>(schema::InstructionKind::MAX) + 1;
  return get_traits(InstructionKind{kInstructionCount - 1}).name != nullptr &&
         get_traits(InstructionKind{kInstructionCount}).name == nullptr;
}
static_assert(has_matching_instruction_sets(), "an instruction is missing from octavo.fbs or instructions.h");
static_assert(static_cast<int>(schema::TermKind::MAX) == static_cast<int>(SizeTerm::Kind::kToFloat32));

schema::ImageAxis write_image_axis(const ImageAxis& axis) {
  return {axis.scale_numerator, axis.scale_denominator, axis.margin, axis.tile_overlap};
}

}  // namespace

std::vector<uint8_t> Writer::write_file(const Graph& graph) {
  const auto name = write_string(graph.name);
  const auto tensors = write_tables<schema::Tensor>(graph.tensors);
  const auto nodes = write_tables<schema::Node>(graph.nodes);
  const auto inputs = write_tables<schema::Port>(graph.inputs);
  const auto outputs = write_tables<schema::Port>(graph.outputs);
  const auto conditions = write_tables<schema::SizeCondition>(graph.conditions);
  const schema::ImageAxis image_y = write_image_axis(graph.image_geometry.y);
  const schema::ImageAxis image_x = write_image_axis(graph.image_geometry.x);
  schema::FinishGraphBuffer(builder, schema::CreateGraph(builder, name, tensors, nodes, inputs, outputs, conditions,
                                                         graph.fixed_batch, &image_y, &image_x));
  return append_trailer({builder.GetBufferPointer(), builder.GetSize()});
}

// FlatBuffers checks its own limit of 2 GiB only with an assertion.
void Writer::check_capacity(size_t byte_count) const {
  if (builder.GetSize() + byte_count <= kMaxFileBytes) return;
  throw Error(ErrorKind::kInvalidModel, "the model is past the limit of " + std::to_string(kMaxFileBytes) + " bytes");
}

Offset<flatbuffers::String> Writer::write_string(const std::string& value) {
  check_capacity(value.size());
  return builder.CreateString(value);
}

Offset<schema::Tensor> Writer::write_table(const Tensor& tensor) {
  const auto name = write_string(tensor.name);
  const auto padding = write_array(tensor.padding_values);
  return schema::CreateTensor(builder, name, static_cast<schema::Storage>(tensor.storage), tensor.channel_count,
                              tensor.zero_point, tensor.scale, padding);
}

Offset<schema::SizeTerm> Writer::write_table(const SizeTerm& term) {
  return schema::CreateSizeTerm(builder, static_cast<schema::TermKind>(term.kind), term.constant, term.tensor);
}

Offset<schema::SizeExpression> Writer::write_table(const SizeExpression& expression) {
  return schema::CreateSizeExpression(builder, write_tables<schema::SizeTerm>(expression));
}

Offset<schema::SizeExpressions> Writer::write_table(const PerAxis<SizeExpression>& per_axis) {
  const auto y = write_table(per_axis.y);
  const auto x = write_table(per_axis.x);
  return schema::CreateSizeExpressions(builder, y, x);
}

Offset<schema::Operand> Writer::write_table(const Operand& operand) {
  if (operand == Operand{}) return {};
  return schema::CreateOperand(builder, static_cast<schema::OperandKind>(operand.kind), write_array(operand.constant),
                               operand.tensor, operand.tensor_scale);
}

Offset<schema::Instruction> Writer::write_table(const Instruction& instruction) {
  const auto a = write_table(instruction.a);
  const auto b = write_table(instruction.b);
  const auto table_entries = write_array(instruction.table);
  return schema::CreateInstruction(builder, static_cast<schema::InstructionKind>(instruction.kind), a, b,
                                   instruction.qmin, instruction.qmax, table_entries, instruction.table_zero_point,
                                   instruction.tensor);
}

Offset<schema::Node> Writer::write_table(const Node& node) {
  const auto name = write_string(node.name);
  const StoredOperator op = write_operator(*this, node.op);
  const auto inputs = write_array(node.inputs);
  const auto epilogue = write_tables<schema::Instruction>(node.epilogue);
  return schema::CreateNode(builder, name, op.type, op.table, inputs, epilogue);
}

Offset<schema::Port> Writer::write_table(const Port& port) {
  const auto name = write_string(port.name);
  const auto fixed_size = convert_pair(port.fixed_size);
  const auto shape = write_tables<schema::SizeExpression>(port.shape);
  const auto mean = write_array(port.image.mean);
  const auto stddev = write_array(port.image.stddev);
  const auto error_message = write_string(port.image.error_message);
  return schema::CreatePort(builder, name, port.tensor, static_cast<schema::ElementType>(port.type),
                            static_cast<schema::Layout>(port.layout), &fixed_size, shape, port.image.range, mean,
                            stddev, port.image.bgr, static_cast<schema::PortForm>(port.form), port.image.limited_range,
                            static_cast<schema::Color>(port.image.color),
                            static_cast<schema::MappingBasis>(port.image.basis), error_message, port.image.is_quantized,
                            port.image.max_sample, port.is_squeezed_image);
}

Offset<schema::SizeCondition> Writer::write_table(const SizeCondition& condition) {
  const auto difference = write_table(condition.difference);
  const auto reason = write_string(condition.reason);
  return schema::CreateSizeCondition(builder, difference, reason);
}

std::vector<uint8_t> serialize(const Graph& graph) {
  validate_graph(graph);
  return serialize_unchecked(graph);
}

std::vector<uint8_t> serialize_unchecked(const Graph& graph) { return Writer().write_file(graph); }

}  // namespace octavo::format
