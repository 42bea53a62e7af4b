// Mutates ONNX models field by field, since the protobuf parser rejects nearly every mutation of the raw bytes.
#include <onnx/onnx_pb.h>

#include <cstring>
#include <limits>

#include "tests/random/random.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* bytes, size_t size, size_t max_size);

namespace octavo::testing {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

// One value in a model. The index is -1 unless the field is repeated.
struct FieldRef {
  Message* message;
  const FieldDescriptor* field;
  int index;

  const google::protobuf::Reflection& get_reflection() const { return *message->GetReflection(); }
  std::string get_string() const {
    return index < 0 ? get_reflection().GetString(*message, field)
                     : get_reflection().GetRepeatedString(*message, field, index);
  }
};

void collect_field_refs(Message& message, std::vector<FieldRef>& field_refs) {
  const auto& reflection = *message.GetReflection();
  std::vector<const FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  for (const FieldDescriptor* field : fields) {
    const bool is_message = field->cpp_type() == FieldDescriptor::CPPTYPE_MESSAGE;
    const int element_count = field->is_repeated() ? reflection.FieldSize(message, field) : 0;
    // Only the first scalars count, since a long list of weights would otherwise receive most mutations.
    for (int i = element_count == 0 ? -1 : 0; i < (is_message ? element_count : std::min(element_count, 8)); ++i) {
      field_refs.push_back({&message, field, i});
      if (!is_message) continue;
      collect_field_refs(
          i < 0 ? *reflection.MutableMessage(&message, field) : *reflection.MutableRepeatedMessage(&message, field, i),
          field_refs);
    }
  }
}

int64_t draw_edge_case_integer(Random& random) {
  if (random.draw_bool(65)) return random.draw_int(-2, random.draw_choice({4, 17}));
  const int64_t magnitude =
      std::numeric_limits<int64_t>::max() >> random.draw_choice({0, 1, 31, 32, 33, 39, 40, 47, 53, 55});
  return random.draw_choice({magnitude, magnitude - 1, -magnitude, -magnitude - 1});
}

float draw_edge_case_float(Random& random) {
  using Limits = std::numeric_limits<float>;
  return random.draw_choice({0.F, -1.F, 0.5F, 2.F, 3.F, 1e-20F, 1e9F, Limits::denorm_min(), Limits::max(),
                             Limits::infinity(), Limits::quiet_NaN()});
}

// Names and operator types are usually copied from elsewhere in the model, which rewires the graph.
std::string mutate_string(const FieldRef& field_ref, const std::vector<FieldRef>& field_refs, Random& random) {
  std::string text = field_ref.get_string();
  const auto overwrite_element = [&](auto value) {
    if (text.size() >= sizeof value)
      std::memcpy(&text[random.draw_index(text.size() / sizeof value) * sizeof value], &value, sizeof value);
    return text;
  };
  if (field_ref.field->name() == "raw_data")
    return random.draw_bool(50) ? overwrite_element(draw_edge_case_integer(random))
                                : overwrite_element(draw_edge_case_float(random));
  if (random.draw_bool(20)) {
    const size_t length = text.size();
    text.resize(length + 24);
    text.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(text.data()), length, text.size()));
    return text;
  }
  FieldRef source_ref = random.draw_element(field_refs);
  while (source_ref.field != field_ref.field) source_ref = random.draw_element(field_refs);
  return source_ref.get_string();
}

void mutate_model(Message& model, Random& random) {
  std::vector<FieldRef> field_refs;
  collect_field_refs(model, field_refs);
  if (field_refs.empty()) return;
  const FieldRef field_ref = random.draw_element(field_refs);
  const auto [message, field, index] = field_ref;
  const auto& reflection = field_ref.get_reflection();
  if (field->cpp_type() == FieldDescriptor::CPPTYPE_MESSAGE || random.draw_bool(10)) {
    if (index < 0) return reflection.ClearField(message, field);
    for (int i = index + 1; i < reflection.FieldSize(*message, field); ++i)
      reflection.SwapElements(message, field, i - 1, i);
    return reflection.RemoveLast(message, field);
  }
  const bool should_append = index >= 0 && random.draw_bool(10);
#define OCTAVO_SET(Type, value)                                 \
  index < 0       ? reflection.Set##Type(message, field, value) \
  : should_append ? reflection.Add##Type(message, field, value) \
                  : reflection.SetRepeated##Type(message, field, index, value)
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      return OCTAVO_SET(Int32, static_cast<int32_t>(draw_edge_case_integer(random)));
    case FieldDescriptor::CPPTYPE_INT64:
      return OCTAVO_SET(Int64, draw_edge_case_integer(random));
    case FieldDescriptor::CPPTYPE_FLOAT:
      return OCTAVO_SET(Float, draw_edge_case_float(random));
    case FieldDescriptor::CPPTYPE_STRING:
      return OCTAVO_SET(String, mutate_string(field_ref, field_refs, random));
    default:
      return;
  }
}

// Inserts a node of `source` after a node of `graph`. Its other inputs are initializers of `source`, or random tensors.
void splice_node(onnx::GraphProto& graph, const onnx::GraphProto& source, Random& random) {
  const int node_index = random.draw_index(graph.node_size());
  onnx::NodeProto node = random.draw_element(source.node());
  if (node.input().empty() || node.output().empty() || graph.node(node_index).output().empty()) return;
  const std::string unique_name = std::to_string(random.draw_index(1 << 20));
  for (std::string& input : *node.mutable_input()) {
    const auto constant = std::find_if(source.initializer().begin(), source.initializer().end(),
                                       [&](const onnx::TensorProto& tensor) { return tensor.name() == input; });
    const onnx::NodeProto& earlier_node = graph.node(random.draw_int(0, node_index));
    if (constant != source.initializer().end()) {
      onnx::TensorProto& initializer_copy = *graph.add_initializer() = *constant;
      initializer_copy.set_name(input += unique_name);
    } else if (!earlier_node.input().empty()) {
      input = random.draw_element(earlier_node.input());
    }
  }
  node.set_input(0, unique_name);
  node.set_output(0, graph.node(node_index).output(0));
  graph.mutable_node(node_index)->set_output(0, unique_name);
  *graph.add_node() = node;
  std::rotate(graph.mutable_node()->pointer_begin() + node_index + 1, graph.mutable_node()->pointer_end() - 1,
              graph.mutable_node()->pointer_end());
}

bool parse_model(onnx::ModelProto& model, const uint8_t* bytes, size_t size) {
  return model.ParseFromArray(bytes, static_cast<int>(size)) && model.graph().node_size() > 0;
}

size_t serialize_model(const onnx::ModelProto& model, uint8_t* bytes, size_t max_size) {
  return model.SerializeToArray(bytes, static_cast<int>(max_size)) ? model.ByteSizeLong() : 0;
}

}  // namespace

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* bytes, size_t size, size_t max_size, unsigned seed) {
  Random random(seed);
  onnx::ModelProto model;
  if (random.draw_bool(5) || !parse_model(model, bytes, size)) return LLVMFuzzerMutate(bytes, size, max_size);
  mutate_model(model, random);
  return serialize_model(model, bytes, max_size);
}

extern "C" size_t LLVMFuzzerCustomCrossOver(const uint8_t* first, size_t first_size, const uint8_t* second,
                                            size_t second_size, uint8_t* bytes, size_t max_size, unsigned seed) {
  Random random(seed);
  onnx::ModelProto model;
  onnx::ModelProto source;
  if (!parse_model(model, first, first_size) || !parse_model(source, second, second_size)) return 0;
  splice_node(*model.mutable_graph(), source.graph(), random);
  return serialize_model(model, bytes, max_size);
}

}  // namespace octavo::testing
