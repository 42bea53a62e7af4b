#include "format/envelope.h"
#include "format/error.h"
#include "format/file.h"
#include "format/limits.h"
#include "format/migration.h"
#include "format/tables.h"
#include "format/validate.h"

namespace octavo::format {
namespace {

// A table's offset to its vtable, and its parent's offset to the table.
constexpr size_t kMinTableBytes = 8;
constexpr flatbuffers::uoffset_t kMaxTableDepth = 16;

ImageAxis read_image_axis(const schema::ImageAxis* axis) {
  if (axis == nullptr) return {};
  return {axis->scale_numerator(), axis->scale_denominator(), axis->margin(), axis->tile_overlap()};
}

}  // namespace

void Reader::throw_invalid_model(const std::string& message) {
  throw Error(ErrorKind::kInvalidModel, "invalid model: " + message + "; convert it again with octavo-convert");
}

Graph Reader::read_table(const schema::Graph* graph) {
  return {read_string(graph->name()),
          read_tables<Tensor>(graph->tensors(), "tensors", kMaxTensors),
          read_tables<Node>(graph->nodes(), "nodes", kMaxNodes),
          read_tables<Port>(graph->inputs(), "inputs", kMaxPorts),
          read_tables<Port>(graph->outputs(), "outputs", kMaxPorts),
          read_tables<SizeCondition>(graph->conditions(), "size conditions", kMaxSizeConditions),
          graph->fixed_batch(),
          {read_image_axis(graph->image_y()), read_image_axis(graph->image_x())}};
}

// Many offsets may point to one array, so a small file could expand without bound. The writer never shares data, so the
// bytes copied cannot exceed the file size.
void Reader::consume_bytes(size_t byte_count) {
  if (byte_count > unread_bytes_) throw_invalid_model("its tables overlap");
  unread_bytes_ -= byte_count;
}

std::string Reader::read_string(const flatbuffers::String* stored_string) {
  if (stored_string == nullptr) return {};
  consume_bytes(stored_string->size());
  return stored_string->str();
}

void Reader::consume_tables(size_t count, const char* item_name, size_t max_count) {
  if (count > max_count) {
    throw_invalid_model("it has a list of " + std::to_string(count) + " " + item_name + ", past the limit of " +
                        std::to_string(max_count));
  }
  consume_bytes(count * kMinTableBytes);
}

Tensor Reader::read_table(const schema::Tensor* tensor) {
  return {read_string(tensor->name()),
          static_cast<Storage>(tensor->storage()),
          tensor->channel_count(),
          tensor->zero_point(),
          tensor->scale(),
          read_array(tensor->padding_values())};
}

SizeTerm Reader::read_table(const schema::SizeTerm* term) {
  return {static_cast<SizeTerm::Kind>(term->kind()), term->constant(), term->tensor()};
}

SizeExpression Reader::read_table(const schema::SizeExpression* expression) {
  return read_tables<SizeTerm>(expression->terms(), "size terms", kMaxSizeTerms);
}

Operand Reader::read_table(const schema::Operand* operand) {
  if (operand == nullptr) return {};
  return {static_cast<Operand::Kind>(operand->kind()), read_array(operand->constant()), operand->tensor(),
          operand->tensor_scale()};
}

Instruction Reader::read_table(const schema::Instruction* instruction) {
  return {static_cast<Instruction::Kind>(instruction->kind()),
          read_table(instruction->a()),
          read_table(instruction->b()),
          instruction->qmin(),
          instruction->qmax(),
          read_array(instruction->entries()),
          instruction->table_zero_point(),
          instruction->tensor()};
}

Node Reader::read_table(const schema::Node* node) {
  return {read_string(node->name()), read_operator(*this, node), read_array(node->inputs()),
          read_tables<Instruction>(node->epilogue(), "instructions", kMaxInstructions)};
}

Port Reader::read_table(const schema::Port* port) {
  return {read_string(port->name()),
          port->tensor(),
          static_cast<ElementType>(port->type()),
          static_cast<Layout>(port->layout()),
          convert_pair(port->fixed_size()),
          read_tables<SizeExpression>(port->shape(), "dimensions", kMaxPortRank),
          {port->image_range(), read_array(port->image_mean()), read_array(port->image_stddev()), port->image_bgr(),
           port->image_limited_range(), static_cast<ImageConvention::Color>(port->image_color()),
           static_cast<MappingBasis>(port->image_basis()), read_string(port->image_error_message()),
           port->image_is_quantized(), port->image_max_sample()},
          static_cast<PortForm>(port->form()),
          port->is_squeezed_image()};
}

SizeCondition Reader::read_table(const schema::SizeCondition* condition) {
  return {read_table(condition->difference()), read_string(condition->reason())};
}

Graph deserialize(std::span<const uint8_t> bytes) {
  auto [buffer, version] = extract_payload(bytes);
  std::vector<uint8_t> aligned_copy;
  if (reinterpret_cast<uintptr_t>(buffer.data()) % alignof(double) != 0) {
    aligned_copy.assign(buffer.begin(), buffer.end());
    buffer = aligned_copy;
  }
  flatbuffers::Verifier verifier(buffer.data(), buffer.size(), kMaxTableDepth,
                                 static_cast<flatbuffers::uoffset_t>(buffer.size() / kMinTableBytes));
  if (!schema::VerifyGraphBuffer(verifier)) Reader::throw_invalid_model("its FlatBuffer fails verification");
  Graph graph = Reader(buffer.size()).read_table(schema::GetGraph(buffer.data()));
  validate_graph(graph);
  if (version < 3) migrate_image_mapping(graph);
  return graph;
}

}  // namespace octavo::format
