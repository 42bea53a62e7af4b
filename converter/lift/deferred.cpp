// Arrays that depend on the input size and are computed only at chosen sizes, by constant folding.
#include <algorithm>

#include "converter/lift/call.h"
#include "format/error.h"

namespace octavo::lift {
namespace {

constexpr int kMaxDeferredDepth = 2048;  // bounds the recursion

// A source node with its last result, which counts against the builder's memory budget.
class DeferredNode {
 public:
  DeferredNode(const Call& call, const OperatorEntry& op, std::vector<DeferredArray> inputs)
      : builder_(call.builder),
        node_(call.node),
        op_(op),
        output_index_(call.output_index),
        inputs_(std::move(inputs)) {}
  DeferredNode(const DeferredNode&) = delete;
  DeferredNode& operator=(const DeferredNode&) = delete;
  ~DeferredNode() { set_result({}); }

  ConstantValue evaluate(PerAxis<int32_t> input_size) {
    if (result_.array && input_size == input_size_) return result_;
    std::vector<Value> values(inputs_.size());
    std::vector<const Value*> pointers(inputs_.size());
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (!inputs_[i].evaluate) continue;
      values[i] = inputs_[i].evaluate(input_size);
      pointers[i] = &values[i];
    }
    try {
      set_result(fold_node(std::move(pointers)));
    } catch (const Error& error) {
      throw Error(error.kind(), source::describe_node(node_) + ": " + error.what());
    }
    input_size_ = input_size;
    return result_;
  }

 private:
  ConstantValue fold_node(std::vector<const Value*> inputs) const {
    const int64_t element_budget = std::min(builder_.deferred_memory_budget, builder_.deferred_compute_budget);
    source::ArrayAllocator allocator(element_budget);
    Call call(builder_, allocator, node_, std::move(inputs));
    call.output_index = output_index_;
    call.is_deferred = true;
    const Value result = op_.handler(call);
    call.check_all_read(op_);
    builder_.deferred_compute_budget -= element_budget - allocator.element_budget();
    if (const auto* constant = std::get_if<ConstantValue>(&result)) return *constant;
    source::throw_unsupported("the operator cannot be part of an attention mask or bias");
  }

  void set_result(ConstantValue result) {
    builder_.deferred_memory_budget +=
        (result_.array ? std::ssize(result_.array->values) : 0) - (result.array ? std::ssize(result.array->values) : 0);
    result_ = std::move(result);
  }

  Builder& builder_;
  const source::Node& node_;
  const OperatorEntry& op_;
  size_t output_index_;
  std::vector<DeferredArray> inputs_;  // without a function for an omitted input
  PerAxis<int32_t> input_size_;
  ConstantValue result_;
};

}  // namespace

DeferredArray defer_value(Builder& builder, const Value& value) {
  if (const auto* deferred = std::get_if<DeferredArray>(&value)) return *deferred;
  if (const auto* constant = std::get_if<ConstantValue>(&value))
    return {[result = *constant](PerAxis<int32_t>) { return result; }};
  if (!std::holds_alternative<SymbolicTensor>(value)) {
    source::throw_unsupported(
        "the attention mask, bias or scale is computed from the image, or is also used outside attention layers. It "
        "may depend only on constants and on the image size");
  }
  return {[&builder, symbolic = std::get<SymbolicTensor>(value)](PerAxis<int32_t> input_size) {
            Constant array{symbolic.type, symbolic.shape, {}};
            for (const Symbol& symbol : symbolic.values)
              array.values.push_back(builder.evaluate_symbol(symbol, input_size));
            return make_constant_value(std::move(array));
          },
          0, false};
}

DeferredArray defer_node(const Call& call, const OperatorEntry& op) {
  std::vector<DeferredArray> inputs(call.input_count());
  int depth = 0;
  bool is_constant = true;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (call.has_input(i)) inputs[i] = defer_value(call.builder, call.get_value(i));
    depth = std::max(depth, inputs[i].depth + 1);
    is_constant &= inputs[i].is_constant;
  }
  const auto node = std::make_shared<DeferredNode>(call, op, std::move(inputs));
  return {[node](PerAxis<int32_t> input_size) { return node->evaluate(input_size); },
          check_range(depth, 0, kMaxDeferredDepth, "the number of operators that compute an attention mask"),
          is_constant};
}

}  // namespace octavo::lift
