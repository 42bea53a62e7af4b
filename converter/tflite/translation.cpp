#include "converter/tflite/translation.h"

#include <algorithm>
#include <cassert>
#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

#include "converter/source/arrays.h"
#include "converter/source/attributes.h"
#include "converter/source/limits.h"
#include "converter/source/normalize.h"
#include "format/error.h"
#include "format/text.h"

namespace octavo::tflite {
namespace {

using source::DataType;

constexpr size_t kMaxNameBytes = 96;
constexpr size_t kMaxOperands = 4096;
constexpr size_t kMaxPorts = 256;

[[noreturn]] void throw_limit_exceeded(const std::string& item_name, int64_t limit) {
  throw Error(ErrorKind::kInvalidModel, "the .tflite file has more than " + std::to_string(limit) + " " + item_name +
                                            ", which is the limit. Convert a smaller model");
}

// Uses memcpy because the verifier does not check the alignment of 8-byte elements.
template <class Element>
Element load_element(const uint8_t* bytes, size_t index) {
  Element value;
  std::memcpy(&value, bytes + index * sizeof(value), sizeof(value));
  return value;
}

template <class Element>
size_t get_size(const flatbuffers::Vector<Element>* list) {
  return list == nullptr ? 0 : list->size();
}

template <class Result, class Element>
std::vector<Result> copy_vector(const flatbuffers::Vector<Element>* list, size_t limit, const char* item_name) {
  if (get_size(list) > limit) throw_limit_exceeded(item_name, static_cast<int64_t>(limit));
  std::vector<Result> values(get_size(list));
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<Result>(load_element<Element>(list->Data(), i));
  return values;
}

template <class Table>
const Table& get_entry(const flatbuffers::Vector<flatbuffers::Offset<Table>>* list, int64_t index,
                       const char* item_name) {
  if (index < 0 || index >= static_cast<int64_t>(get_size(list))) {
    throw_corrupt_file("it has no " + std::string(item_name) + " " + std::to_string(index));
  }
  return *list->Get(static_cast<uint32_t>(index));
}

double compute_element_count(const Integers& sizes) {
  double element_count = 1;
  for (const int64_t size : sizes) element_count *= static_cast<double>(size);
  return element_count;
}

// A fused tensor's name lists all its TensorFlow nodes, separated by semicolons. Returns the first.
std::string get_short_name(const flatbuffers::String* name) {
  if (name == nullptr) return "";
  const std::string text(name->c_str(), std::min<size_t>(name->size(), kMaxNameBytes));
  return text.substr(0, text.find(';'));
}

template <class Element>
double read_native(const uint8_t* bytes, size_t index) {
  return static_cast<double>(load_element<Element>(bytes, index));
}

double read_float16(const uint8_t* bytes, size_t index) {
  return source::decode_float16(load_element<uint16_t>(bytes, index));
}

double read_int4(const uint8_t* bytes, size_t index) { return (((bytes[index / 2] >> (index % 2 * 4)) & 15) ^ 8) - 8; }

struct Encoding {
  file::Type file_type;
  DataType type;
  size_t bit_width;
  double (*read_element)(const uint8_t*, size_t);
};

constexpr Encoding kEncodings[] = {
    {file::Type::Float64, DataType::kFloat64, 64, read_native<double>},
    {file::Type::Float32, DataType::kFloat32, 32, read_native<float>},
    {file::Type::Float16, DataType::kFloat32, 16, read_float16},
    {file::Type::Int64, DataType::kInt64, 64, read_native<int64_t>},
    {file::Type::Int32, DataType::kInt32, 32, read_native<int32_t>},
    {file::Type::Uint32, DataType::kUint32, 32, read_native<uint32_t>},
    {file::Type::Uint16, DataType::kUint16, 16, read_native<uint16_t>},
    {file::Type::Int16, DataType::kInt16, 16, read_native<int16_t>},
    {file::Type::Int8, DataType::kInt8, 8, read_native<int8_t>},
    {file::Type::Uint8, DataType::kUint8, 8, read_native<uint8_t>},
    {file::Type::Bool, DataType::kBool, 8, read_native<uint8_t>},
    {file::Type::Int4, DataType::kInt4, 4, read_int4},
};

[[noreturn]] void throw_unsupported(const file::Tensor& tensor, const std::string& description) {
  throw Error(ErrorKind::kUnsupported, "tensor '" + get_short_name(tensor.name()) + "' " + description +
                                           ". Export the model with standard full-integer (int8) quantization");
}

std::string get_type_name(file::Type type) {
  const std::string name = file::EnumNameType(type);
  return name.empty() ? "TFLite's element type " + std::to_string(static_cast<int>(type)) : name;
}

const Encoding& get_encoding(const file::Tensor& tensor) {
  for (const Encoding& encoding : kEncodings) {
    if (encoding.file_type == tensor.type()) return encoding;
  }
  throw_unsupported(tensor, "has the unsupported element type " + get_type_name(tensor.type()));
}

}  // namespace

void throw_corrupt_file(const std::string& description) {
  throw Error(ErrorKind::kInvalidModel, "the .tflite file is corrupt: " + description + ". Copy or export it again");
}

TensorIndex Operation::get_input(size_t input_index) const {
  if (!has_input(input_index)) throw_corrupt_file(op_name + " lacks input " + std::to_string(input_index));
  assert(input_was_read.size() == inputs.size());
  input_was_read[input_index] = true;
  return inputs[input_index];
}

void Operation::check_all_read() const {
  for (size_t input_index = 0; input_index < inputs.size(); ++input_index) {
    if (has_input(input_index) && !input_was_read[input_index]) throw UnsupportedVariant{"with an unknown input"};
  }
  if (options == nullptr) return;
  // A vtable consists of 2-byte entries: its own size, the table's size, and then one offset per field.
  const auto& table = *reinterpret_cast<const flatbuffers::Table*>(options);
  const size_t vtable_size = flatbuffers::ReadScalar<flatbuffers::voffset_t>(table.GetVTable());
  for (size_t vtable_offset = 2 * (known_option_count + 2); vtable_offset < vtable_size; vtable_offset += 2) {
    if (table.CheckField(vtable_offset)) throw UnsupportedVariant{"with an unknown option"};
  }
}

Translation::Translation(std::span<const uint8_t> bytes) : bytes_(bytes) {
  if (bytes.size() > source::kMaxFileBytes) throw_limit_exceeded("bytes", source::kMaxFileBytes);
  flatbuffers::Verifier verifier(bytes.data(), bytes.size());
  if (!file::VerifyModelBuffer(verifier)) throw_corrupt_file("it is truncated or fails FlatBuffers verification");
  model_ = file::GetModel(bytes.data());
  if (model_->version() != 3) {
    throw_corrupt_file("its schema version is " + std::to_string(model_->version()) + ", expected 3");
  }
  subgraph_ = &get_entry(model_->subgraphs(), 0, "subgraph");
  default_options_.Finish(file::CreateOpaque(default_options_));
  check_constant_element_count();
  read_operations();
  declare_inputs();
}

// The constants can take gigabytes, so their total is checked before any is read.
void Translation::check_constant_element_count() const {
  double element_count = 0;
  for (TensorIndex index = 0; std::cmp_less(index, get_size(subgraph_->tensors())); ++index) {
    const file::Quantization* quantization = get_tensor(index).quantization();
    if (quantization != nullptr) element_count += static_cast<double>(get_size(quantization->scale()));
    if (!get_data(index).empty()) element_count += std::abs(compute_element_count(get_shape(index)));
    if (element_count > source::kMaxConstantElements) {
      throw_limit_exceeded("constant elements", source::kMaxConstantElements);
    }
  }
}

void Translation::read_operations() {
  const size_t operator_count = get_size(subgraph_->operators());
  if (operator_count > source::kMaxNodes) throw_limit_exceeded("operators", source::kMaxNodes);
  int64_t operand_count = 0;
  for (uint32_t i = 0; i < operator_count; ++i) {
    const file::Operator& file_operator = *subgraph_->operators()->Get(i);
    const file::OperatorCode& operator_code = get_entry(model_->codes(), file_operator.code_index(), "operator code");
    // Older files set only the one-byte field. Newer files saturate it at 127 and set the 32-bit field.
    const int32_t opcode_value = std::max<int32_t>(operator_code.small_code(), operator_code.code());
    Operation& operation = operations_.emplace_back();
    operation.opcode = static_cast<file::Code>(opcode_value);
    operation.op_name = file::EnumNameCode(operation.opcode);
    if (operation.op_name.ends_with('_')) operation.op_name.pop_back();
    if (operation.opcode == file::Code::CUSTOM) operation.op_name += " " + get_short_name(operator_code.custom_name());
    if (operation.op_name.empty()) operation.op_name = "TFLite operator " + std::to_string(opcode_value);
    operation.inputs = copy_vector<TensorIndex>(file_operator.inputs(), kMaxOperands, "inputs to one operator");
    operation.outputs = copy_vector<TensorIndex>(file_operator.outputs(), kMaxOperands, "outputs of one operator");
    operation.input_was_read.resize(operation.inputs.size());
    operation.options = file_operator.options();
    for (const TensorIndex output : operation.outputs) producers_[output] = i;
    for (const TensorIndex input : operation.inputs) {
      if (!consumers_.emplace(input, i).second) consumers_[input].reset();
    }
    operand_count += static_cast<int64_t>(operation.inputs.size() + operation.outputs.size());
    if (operand_count > 4 * source::kMaxNodes) throw_limit_exceeded("operands", 4 * source::kMaxNodes);
  }
}

void Translation::declare_inputs() {
  for (const TensorIndex index : copy_vector<TensorIndex>(subgraph_->inputs(), kMaxPorts, "inputs")) {
    raw_names_[index] = make_unique_name(get_port_name(index, true));
    graph_.inputs.push_back({raw_names_[index], get_type(index), get_shape(index)});
  }
  for (const TensorIndex index : copy_vector<TensorIndex>(subgraph_->outputs(), kMaxPorts, "outputs")) {
    consumers_[index].reset();
    graph_.outputs.push_back(make_unique_name(get_port_name(index, false)));
  }
}

source::Graph Translation::finish_graph() {
  assert(graph_.outputs.size() == get_size(subgraph_->outputs()));
  for (uint32_t i = 0; i < graph_.outputs.size(); ++i) {
    const std::string value = get_raw_tensor(subgraph_->outputs()->Get(i));
    graph_.nodes.push_back({"Identity", graph_.outputs[i], {value}, {graph_.outputs[i]}, {}});
  }
  return std::move(graph_);
}

// Prefers the signature's user-defined names to generated tensor names such as "StatefulPartitionedCall:0".
std::string Translation::get_port_name(TensorIndex index, bool is_input) const {
  if (get_size(model_->signatures()) > 0 && model_->signatures()->Get(0)->subgraph() == 0) {
    const file::Signature& signature = *model_->signatures()->Get(0);
    const auto* aliases = is_input ? signature.inputs() : signature.outputs();
    for (uint32_t i = 0; i < std::min(get_size(aliases), kMaxPorts); ++i) {
      if (std::cmp_equal(aliases->Get(i)->tensor(), index)) return get_short_name(aliases->Get(i)->name());
    }
  }
  return get_short_name(get_tensor(index).name());
}

std::string Translation::make_unique_name(const std::string& requested_name) {
  std::string name = requested_name;
  while (name.empty() || !used_names_.insert(name).second) name += "#" + std::to_string(used_names_.size());
  return name;
}

const file::Tensor& Translation::get_tensor(TensorIndex index) const {
  return get_entry(subgraph_->tensors(), index, "tensor");
}

const Operation* Translation::find_producer(TensorIndex index) const {
  const auto it = producers_.find(index);
  return it == producers_.end() ? nullptr : &operations_[it->second];
}

const Operation* Translation::find_sole_consumer(TensorIndex index) const {
  const auto it = consumers_.find(index);
  return it == consumers_.end() || !it->second ? nullptr : &operations_[*it->second];
}

DataType Translation::get_type(TensorIndex index) const { return get_encoding(get_tensor(index)).type; }

Integers Translation::get_shape(TensorIndex index) const {
  const file::Tensor& file_tensor = get_tensor(index);
  const auto* sizes = get_size(file_tensor.shape_signature()) > 0 ? file_tensor.shape_signature() : file_tensor.shape();
  Integers result = copy_vector<int64_t>(sizes, source::kMaxRank, "dimensions in one tensor");
  for (int64_t& size : result) {
    if (size > source::kMaxDimension) throw_limit_exceeded("elements along one axis", source::kMaxDimension);
    size = std::max(size, source::kDynamic);
  }
  return result;
}

int64_t Translation::get_dimension(TensorIndex index, size_t axis) const {
  const Integers sizes = get_shape(index);
  return axis < sizes.size() ? sizes[axis] : source::kDynamic;
}

bool Translation::is_quantized(TensorIndex index) const {
  const file::Quantization* quantization = get_tensor(index).quantization();
  if (quantization == nullptr) return false;
  if (quantization->details_type() != 0) throw_unsupported(get_tensor(index), "has block-wise or custom quantization");
  return get_size(quantization->scale()) > 0 && !source::is_float(get_type(index)) &&
         get_type(index) != DataType::kBool;
}

std::vector<double> Translation::get_scales(TensorIndex index) const {
  assert(is_quantized(index));
  const auto* list = get_tensor(index).quantization()->scale();
  count_elements(list->size());
  return copy_vector<double>(list, source::kMaxDimension, "scales in one tensor");
}

// A tensor can be read by many operators, so check_constant_element_count() does not bound the elements read.
void Translation::count_elements(size_t element_count) const {
  read_element_count_ += static_cast<int64_t>(element_count);
  if (read_element_count_ > source::kMaxConstantElements) {
    throw_limit_exceeded("constant elements", source::kMaxConstantElements);
  }
}

std::span<const uint8_t> Translation::get_data(TensorIndex index) const {
  if (get_tensor(index).buffer() == 0) return {};
  const file::Buffer& buffer = get_entry(model_->buffers(), get_tensor(index).buffer(), "buffer");
  if (buffer.offset() > 1) {
    if (buffer.offset() > bytes_.size() || buffer.size() > bytes_.size() - buffer.offset()) {
      throw_corrupt_file("it is truncated");
    }
    return bytes_.subspan(buffer.offset(), buffer.size());
  }
  if (buffer.data() == nullptr) return {};
  return {buffer.data()->data(), buffer.data()->size()};
}

std::optional<source::Constant> Translation::read_constant(TensorIndex index) const {
  const std::span<const uint8_t> bytes = get_data(index);
  source::Constant result{get_type(index), get_shape(index), {}};
  if (bytes.empty() && std::ranges::count(result.shape, 0) == 0) return std::nullopt;
  if (get_tensor(index).sparsity() != nullptr) throw_unsupported(get_tensor(index), "is stored sparsely");
  const Encoding& encoding = get_encoding(get_tensor(index));
  const double element_count = compute_element_count(result.shape);
  if (std::ranges::count(result.shape, source::kDynamic) > 0 ||
      std::ceil(element_count * static_cast<double>(encoding.bit_width) / 8) != static_cast<double>(bytes.size())) {
    throw_corrupt_file("the data of tensor '" + get_short_name(get_tensor(index).name()) + "' has " +
                       std::to_string(bytes.size()) + " bytes, which does not match its shape " +
                       source::to_text(result.shape));
  }
  count_elements(static_cast<size_t>(element_count));
  result.values.resize(static_cast<size_t>(element_count));
  for (size_t i = 0; i < result.values.size(); ++i) result.values[i] = encoding.read_element(bytes.data(), i);
  return result;
}

std::optional<Integers> Translation::read_integers(TensorIndex index) const {
  if (get_type(index) != DataType::kInt32 && get_type(index) != DataType::kInt64) return std::nullopt;
  const std::optional<source::Constant> stored_constant = read_constant(index);
  if (!stored_constant) return std::nullopt;
  Integers result;
  for (const double value : stored_constant->values) {
    result.push_back(static_cast<int64_t>(std::clamp<double>(value, INT32_MIN, INT32_MAX)));
  }
  return result;
}

std::string Translation::get_raw_tensor(TensorIndex index) {
  if (!raw_names_.contains(index)) {
    std::optional<source::Constant> stored_constant = read_constant(index);
    if (!stored_constant) {
      throw_unsupported(get_tensor(index),
                        "has neither data nor a producer; state variables and external buffers are not supported");
    }
    raw_names_[index] = add_constant(std::move(*stored_constant));
  }
  return raw_names_[index];
}

std::string Translation::get_dequantized_tensor(TensorIndex index) {
  if (!is_quantized(index)) return get_raw_tensor(index);
  if (!dequantized_names_.contains(index)) {
    dequantized_names_[index] = emit_quantization_op("DequantizeLinear", get_raw_tensor(index), index);
  }
  return dequantized_names_[index];
}

std::string Translation::emit_quantization_op(const std::string& op, const std::string& value, TensorIndex index) {
  const file::Quantization& quantization = *get_tensor(index).quantization();
  source::Constant scale{DataType::kFloat32, {}, get_scales(index)};
  const size_t scale_count = scale.values.size();
  assert(scale_count > 0);
  Attributes attributes;
  if (scale_count > 1) {
    scale.shape = {static_cast<int64_t>(scale_count)};
    attributes["axis"] = int64_t{get_shape(index).size() == 1 ? 0 : quantization.axis()};
  }
  if (get_size(quantization.zero_point()) > 1 && get_size(quantization.zero_point()) != scale_count) {
    throw_corrupt_file("tensor '" + get_short_name(get_tensor(index).name()) + "' has " +
                       std::to_string(get_size(quantization.zero_point())) + " zero points, expected 1 or " +
                       std::to_string(scale_count));
  }
  source::Constant zero_point{get_type(index), scale.shape,
                              copy_vector<double>(quantization.zero_point(), scale_count, "zero points")};
  const double shared_zero_point = zero_point.values.empty() ? 0 : zero_point.values[0];
  zero_point.values.resize(scale_count, shared_zero_point);
  return emit(op, {value, add_constant(std::move(scale)), add_constant(std::move(zero_point))}, std::move(attributes));
}

void Translation::define_tensor(TensorIndex index, std::string value, file::Activation activation) {
  if (activation == file::Activation::Relu) {
    value = emit("Relu", {value});
  } else if (activation == file::Activation::ReluMinus1To1) {
    value = emit_clip(value, -1, 1);
  } else if (activation == file::Activation::Relu6) {
    value = emit_clip(value, 0, 6);
  } else if (activation != file::Activation::None) {
    throw UnsupportedVariant{"with a fused activation other than a ReLU"};
  }
  if (raw_names_.contains(index)) {
    throw_corrupt_file("tensor '" + get_short_name(get_tensor(index).name()) + "' is written twice");
  }
  if (is_quantized(index)) {
    emit_quantization_op("QuantizeLinear", value, index);
  } else {
    emit("Identity", {value});
  }
  // Renames the last node's output to the tensor's name, so that --outputs can select it.
  raw_names_[index] = graph_.nodes.back().outputs[0] = make_unique_name(get_short_name(get_tensor(index).name()));
}

void Translation::emit_unsupported(const Operation& operation, const UnsupportedVariant& variant) {
  const std::string op = operation.op_name + (variant.description.empty() ? "" : " " + variant.description);
  node_description_ = "layer " + source::quote_name(node_name_) + " (" + format::to_printable(op) + ")";
  Names inputs;
  for (const TensorIndex index : operation.inputs) inputs.push_back(index < 0 ? "" : get_dequantized_tensor(index));
  // No ONNX operator has a space in its name.
  const Names results = emit_multi_output("TFLite " + op, inputs, std::max<size_t>(operation.outputs.size(), 1));
  for (size_t i = 0; i < operation.outputs.size(); ++i) {
    if (find_producer(operation.outputs[i]) == &operation) raw_names_.erase(operation.outputs[i]);
    define_tensor(operation.outputs[i], results[i]);
  }
}

void Translation::begin_operation(const Operation& operation) {
  node_name_ = operation.outputs.empty() ? "" : get_short_name(get_tensor(operation.outputs[0]).name());
  node_description_ = "layer " + source::quote_name(node_name_) + " (" + format::to_printable(operation.op_name) + ")";
}

Names Translation::emit_multi_output(const std::string& op, Names inputs, size_t output_count, Attributes attributes) {
  assert(output_count > 0);
  if (graph_.nodes.size() >= source::kMaxNodes) throw_limit_exceeded("nodes after translation", source::kMaxNodes);
  Names results(output_count);
  for (std::string& result : results) {
    result = make_unique_name(source::make_derived_name("", std::to_string(used_names_.size())));
  }
  graph_.nodes.push_back({op, node_name_, std::move(inputs), results, std::move(attributes), node_description_});
  return results;
}

std::string Translation::emit(const std::string& op, Names inputs, Attributes attributes) {
  return emit_multi_output(op, std::move(inputs), 1, std::move(attributes))[0];
}

std::string Translation::add_constant(source::Constant values) {
  std::string name = make_unique_name(node_name_ + "/constant");
  graph_.constants[name] = std::move(values);
  return name;
}

std::string Translation::add_scalar(double value) { return add_constant({DataType::kFloat32, {}, {value}}); }

std::string Translation::add_integers(const Integers& values) {
  return add_constant({DataType::kInt64, {std::ssize(values)}, {values.begin(), values.end()}});
}

std::string Translation::emit_transpose(const std::string& value, Integers permutation) {
  return emit("Transpose", {value}, {{"perm", std::move(permutation)}});
}

std::string Translation::emit_clip(const std::string& value, double min, double max) {
  return emit("Clip", {value, add_scalar(min), add_scalar(max)});
}

}  // namespace octavo::tflite
