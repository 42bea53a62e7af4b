// The argument of an operator handler, and the functions that handlers share.
#pragma once

#include <algorithm>

#include "converter/lift/operators.h"
#include "converter/lift/views.h"
#include "converter/source/attributes.h"

namespace octavo::lift {

// A source node with its input values. The getters record which inputs have been read, for check_all_read().
class Call {
 public:
  // An element of `inputs` is null for an omitted optional input.
  Call(Builder& network_builder, source::ArrayAllocator& array_allocator, const source::Node& source_node,
       std::vector<const Value*> inputs);

  Builder& builder;
  source::ArrayAllocator& allocator;
  const source::Node& node;
  size_t output_index = 0;   // the output that the handler computes
  bool is_deferred = false;  // the result must be a constant, however large

  size_t input_count() const { return inputs_.size(); }
  bool has_input(size_t index) const { return index < inputs_.size() && inputs_[index] != nullptr; }
  template <class T>
  bool is_input(size_t index) const {
    return has_input(index) && std::holds_alternative<T>(*inputs_[index]);
  }
  template <class T>
  bool has_input_of_kind() const {
    return std::ranges::any_of(inputs_, [](const Value* input) { return std::get_if<T>(input) != nullptr; });
  }
  bool has_tensor_input() const { return has_input_of_kind<TensorView>(); }

  // These throw if the input is missing or is another kind of value.
  const Value& get_value(size_t index) const;
  const TensorView& get_tensor(size_t index) const;
  const TensorView& get_batched_tensor(size_t index) const;  // requires has_leading_batch()
  const TensorView& get_float_tensor(size_t index) const;
  const ConstantValue& get_constant_value(size_t index) const;
  const Constant& get_constant(size_t index) const { return *get_constant_value(index).array; }
  SymbolicTensor get_symbolic(size_t index) const;  // also accepts a constant

  // For an omitted input, these return an empty vector or default_value.
  std::vector<int64_t> get_integers(size_t index) const;
  double get_scalar(size_t index, double default_value) const;

  // Marks an input that does not affect the result as read.
  void ignore_input(size_t index) const;
  // Throws if the node has an input or an attribute that its handler has not read.
  void check_all_read(const OperatorProperties& properties) const;

 private:
  std::vector<const Value*> inputs_;
  mutable std::vector<bool> was_read_;
};

[[noreturn]] void throw_integer_input(DataType type);
// For operators that copy integers from two tensors into one.
void require_same_quantization(const TensorView& a, const TensorView& b);

DataType get_data_type(const Value& value);
// `value` must be a constant or a SymbolicTensor.
SymbolicTensor to_symbolic(const Value& value);
inline constexpr int64_t kMaxSymbolicElements = 1024;  // per SymbolicTensor
void check_symbolic_element_count(int64_t element_count);

// arithmetic.cpp: applies `function` to values of any kind, with ONNX's broadcasting.
Value compute_elementwise(const Call& call, ir::Function function, std::vector<Value> operands);
// rounding.cpp: `kind` is kFloor, kCeil or kTruncate.
Value round_directed(const Call& call, Symbol::Kind kind, const Value& value);
// casts.cpp: ONNX's Cast.
Value cast_to(const Call& call, const Value& value, DataType type);
// power.cpp: ONNX's Pow.
Value lift_pow(const Call& call);

// quantization.cpp: converts an integer tensor to a float tensor with the same numeric values.
TensorView convert_integers_to_floats(const Call& call, const TensorView& tensor);
ir::QuantizationParams get_type_quantization(const TensorView& tensor);
// Adds a Quantize node for the tensor's 8-bit type, scale and zero point.
TensorView quantize_to_type(Builder& builder, TensorView tensor);
// The operands of ConvInteger or MatMulInteger as real numbers, scaled so that their products equal the integers'.
std::pair<TensorView, ConstantValue> dequantize_integer_operands(const Call& call, int64_t weight_axis);

// folding.cpp: applies the node's data movement operator to `data` instead of its inputs.
Constant apply_movement(const Call& call, source::ArrayAllocator& allocator, const std::vector<const Constant*>& data);
Value fold_movement(const Call& call);
template <Handler kTensorHandler>
Value fold_or_lift(const Call& call) {
  return call.has_tensor_input() ? kTensorHandler(call) : fold_movement(call);
}
// The output shape of Reshape, Flatten, Squeeze or Unsqueeze for an input of `shape`.
Shape infer_reshaped_shape(const Call& call, const Shape& shape);
// Which dimensions Squeeze removes from its input, or Unsqueeze adds to its result.
std::vector<bool> find_unit_dimensions(const Call& call, const Shape& shape);
std::pair<Symbol, Symbol> get_split_range(const Call& call, const Symbol& length);
std::pair<Shape, Shape> read_slice_axes_and_steps(const Call& call, size_t start_count, size_t end_count);
std::vector<int64_t> compute_slice_indices(int64_t start, int64_t end, int64_t step, int64_t length);

// shapes.cpp: input `index`, which must have one element.
Symbol get_symbolic_scalar(const Call& call, size_t index);
// Returns a constant if no element depends on the input size, and otherwise `symbolic`.
Value fold_if_constant(const Call& call, SymbolicTensor symbolic);
// Returns nullopt if size expressions cannot represent `function`, or the result exceeds kMaxSymbolicElements.
std::optional<Value> compute_symbolic(const Call& call, ir::Function function, const std::vector<Value>& operands,
                                      DataType type);

// deferred.cpp: `value` must be a constant, a SymbolicTensor or a DeferredArray, and so must the node's inputs.
DeferredArray defer_value(Builder& builder, const Value& value);
DeferredArray defer_node(const Call& call, const OperatorEntry& op);

// attention.cpp: MatMul of two tensors, or of AttentionScores and a tensor.
Value multiply_activations(const Call& call);
std::vector<Symbol> get_score_shape(const Builder& builder, const AttentionScores& scores);

// resampling.cpp: selects the indices begin, begin + step, ... below `end` along a spatial dimension.
TensorView slice_pixels(Builder& builder, const TensorView& tensor, size_t dimension, const Symbol& begin,
                        const Symbol& end, int64_t step);

}  // namespace octavo::lift
