#include "converter/lift/call.h"

#include <algorithm>
#include <cassert>

#include "converter/source/normalize.h"

namespace octavo::lift {
namespace {

using source::throw_unsupported;

std::string describe_input(const Call& call, size_t index) {
  assert(index < call.node.inputs.size());
  const std::string& name = call.node.inputs[index];
  return source::is_derived_name(name)
             ? "an input"
             : source::make_message("input ", source::quote_name(name), " (index ", index, ")");
}

}  // namespace

Call::Call(Builder& network_builder, source::ArrayAllocator& array_allocator, const source::Node& source_node,
           std::vector<const Value*> inputs)
    : builder(network_builder),
      allocator(array_allocator),
      node(source_node),
      inputs_(std::move(inputs)),
      was_read_(inputs_.size()) {}

const Value& Call::get_value(size_t index) const {
  if (!has_input(index)) source::throw_malformed("required input ", index, " is missing");
  was_read_[index] = true;
  return *inputs_[index];
}

const TensorView& Call::get_tensor(size_t index) const {
  const auto* tensor = std::get_if<TensorView>(&get_value(index));
  if (tensor == nullptr) {
    throw_unsupported(describe_input(*this, index),
                      " is a constant or depends only on shapes, but must be computed from the model's input. "
                      "Precompute this node's result");
  }
  return *tensor;
}

const TensorView& Call::get_batched_tensor(size_t index) const {
  if (!has_leading_batch(get_tensor(index))) {
    throw_unsupported(describe_input(*this, index), " has the layout ", describe_layout(get_tensor(index)),
                      ", but dimension 0 must be the batch alone. Transpose or reshape it first");
  }
  return get_tensor(index);
}

const TensorView& Call::get_float_tensor(size_t index) const {
  if (get_batched_tensor(index).is_integer()) throw_integer_input(get_tensor(index).type);
  return get_batched_tensor(index);
}

const ConstantValue& Call::get_constant_value(size_t index) const {
  if (is_input<SymbolicTensor>(index)) {
    throw_unsupported(describe_input(*this, index),
                      " depends on the image size or batch size, but must be a constant. Pass --size WxH, or export "
                      "the model with a fixed size");
  }
  const auto* constant_value = std::get_if<ConstantValue>(&get_value(index));
  if (constant_value == nullptr) {
    throw_unsupported(describe_input(*this, index), " is computed from the model's input, but must be a constant");
  }
  return *constant_value;
}

SymbolicTensor Call::get_symbolic(size_t index) const {
  if (is_input<TensorView>(index)) {
    throw_unsupported(describe_input(*this, index),
                      " is computed from tensor values, but must be a constant or depend only on shapes");
  }
  return to_symbolic(get_value(index));
}

std::vector<int64_t> Call::get_integers(size_t index) const {
  return has_input(index) ? source::to_integers(get_constant(index)) : std::vector<int64_t>();
}

double Call::get_scalar(size_t index, double default_value) const {
  if (!has_input(index) || get_constant(index).values.empty()) return default_value;
  if (get_constant(index).values.size() != 1) {
    source::throw_malformed(describe_input(*this, index), " has shape ", get_constant(index).shape,
                            ", but must be a scalar");
  }
  return get_constant(index).values[0];
}

void Call::ignore_input(size_t index) const {
  if (has_input(index)) was_read_[index] = true;
}

void Call::check_all_read(const OperatorProperties& properties) const {
  constexpr const char* kRemedy = ", and ignoring it could change the result. Export the model without it";
  for (size_t index = 0; index < inputs_.size(); ++index) {
    if (has_input(index) && !was_read_[index])
      throw_unsupported(describe_input(*this, index), " is not supported", kRemedy);
  }
  const std::vector<std::string>& ignorable_attributes = properties.ignorable_attributes;
  for (const auto& [name, attribute] : node.attributes) {
    if (attribute.was_read ||
        std::find(ignorable_attributes.begin(), ignorable_attributes.end(), name) != ignorable_attributes.end())
      continue;
    throw_unsupported("attribute ", source::quote_name(name), " is not supported", kRemedy);
  }
}

void throw_integer_input(DataType type) {
  throw_unsupported("the input has type ", type, ", but this operator requires floats. Dequantize or cast it first");
}

void require_same_quantization(const TensorView& a, const TensorView& b) {
  if (a.scale == b.scale && a.zero_point == b.zero_point) return;
  throw_unsupported("the integer inputs have different scales or zero points (scale ", a.scale, ", zero point ",
                    a.zero_point, " and scale ", b.scale, ", zero point ", b.zero_point, "). Dequantize them first");
}

DataType get_data_type(const Value& value) {
  if (const auto* tensor = std::get_if<TensorView>(&value)) return tensor->type;
  if (const auto* symbolic = std::get_if<SymbolicTensor>(&value)) return symbolic->type;
  return std::get<ConstantValue>(value).array->type;
}

SymbolicTensor to_symbolic(const Value& value) {
  if (const auto* symbolic = std::get_if<SymbolicTensor>(&value)) return *symbolic;
  const Constant& array = *std::get<ConstantValue>(value).array;
  check_symbolic_element_count(std::ssize(array.values));
  return {array.type, array.shape, {array.values.begin(), array.values.end()}};
}

void check_symbolic_element_count(int64_t element_count) {
  check_range(element_count, 0, kMaxSymbolicElements, "the element count of a tensor computed from shapes");
}

}  // namespace octavo::lift
