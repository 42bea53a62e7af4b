// The intermediate representation (IR) of the passes. A node produces one feature map of real numbers, without a layout
// or a storage type. Quantization is an ordinary function that rounds to multiples of a scale (fake quantization).
#pragma once

#include <array>
#include <cassert>
#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <type_traits>
#include <variant>
#include <vector>

#include "converter/ir/functions.h"
#include "format/graph.h"

namespace octavo::ir {

using Id = format::TensorId;  // ports and size expressions refer to nodes until the emitter creates tensors
using format::ChannelAttention;
using format::FixedImage;
using format::Flatten;
using format::GlobalPool;
using format::GridSample;
using format::InputKind;
using format::Interleave;
using format::OperatorTraits;
using format::PerAxis;
using format::Pool;
using format::Ramp;
using format::Rearrange;
using format::Resize;
using format::Softmax;
using format::ValueBehavior;
using format::WindowAttention;

// real value = level * scale, for an integer level in [min_level, max_level]. The stored uint8 is level + zero_point.
struct QuantizationParams {
  float scale = 1;
  int32_t zero_point = 0;
  int32_t min_level = 0;
  int32_t max_level = 255;
  bool operator==(const QuantizationParams&) const = default;
};

// round(value / scale), clamped to [min_level, max_level], with the arithmetic of ONNX's QuantizeLinear.
int32_t quantize_to_level(const QuantizationParams& quantization, double value);

struct Input {
  std::optional<QuantizationParams> quantization;

  OperatorTraits get_traits() const { return {"Input", InputKind::kNone, ValueBehavior::kOther}; }
};

// One value, or one per channel. Only Elementwise nodes read constants, and no pass changes one in place.
struct Constant {
  std::vector<double> values;

  OperatorTraits get_traits() const { return {"Constant", InputKind::kNone, ValueBehavior::kOther}; }
};

struct Elementwise {
  Function function = Function::kToFloat;
  bool requires_exactness = false;  // as integer arithmetic does; see exactness.h

  OperatorTraits get_traits() const {
    return {ir::get_function_traits(function).name, InputKind::kConcatenated, ValueBehavior::kOther};
  }
};

struct Quantize {
  QuantizationParams quantization;
  bool is_storage_only = false;  // not in the source: the input is already within an ulp of a level

  OperatorTraits get_traits() const { return {"Quantize", InputKind::kOne, ValueBehavior::kOther}; }
};

// A lookup table from the quantized input to the quantized output.
struct Table {
  QuantizationParams quantization;
  std::vector<uint8_t> entries;

  OperatorTraits get_traits() const { return {"Table", InputKind::kOne, ValueBehavior::kOther}; }
};

struct Conv {
  int32_t group_count = 1;
  PerAxis<format::WindowParams> window;
  // A transposed convolution's padding crops its result, and is negative where the result is extended.
  bool is_transposed = false;
  std::vector<float> weights;  // [output channel][y][x][input channel / groups]
  std::vector<double> scale;   // per output channel
  std::vector<double> bias;
  bool has_integer_weights = false;  // each output channel's weights, and zero, lie within 256 consecutive integers
  bool is_unquantized = false;       // the source has no quantizer for the weights
  bool is_further_slice = false;     // another node computes other channels of the same source layer, and reports it
  std::string weight_origin;         // for the report: the origin of the weight scales, or why the weights are floats
  // The quantized padding value of each channel of the concatenated inputs; empty to pad with real zeros. Convolutions
  // that share an input must have the same values.
  std::vector<uint8_t> padding;

  OperatorTraits get_traits() const {
    return {is_transposed ? "ConvTranspose" : "Conv", InputKind::kConcatenated, ValueBehavior::kOther};
  }
};

struct PadSlice {
  format::PadSlice op;           // op.constant is a real value, not a quantized one
  bool is_padding_only = false;  // if set, pad_begin and pad_end describe the entire operation
  PerAxis<int32_t> pad_begin;
  PerAxis<int32_t> pad_end;

  static auto get_expressions(auto& pad_slice) { return format::PadSlice::get_expressions(pad_slice.op); }
  OperatorTraits get_traits() const { return op.get_traits(); }
};

// Maps an operator of the file format to its IR form. Three have a real-valued form; the others are used unchanged.
template <class FormatOperator>
struct IrOperatorFor : std::type_identity<FormatOperator> {};
template <>
struct IrOperatorFor<format::Pointwise> : std::type_identity<Elementwise> {};
template <>
struct IrOperatorFor<format::Conv> : std::type_identity<Conv> {};
template <>
struct IrOperatorFor<format::PadSlice> : std::type_identity<PadSlice> {};
template <class... FormatOperator>
struct IrOperatorFor<std::variant<FormatOperator...>>
    : std::type_identity<
          std::variant<Input, Constant, Quantize, Table, typename IrOperatorFor<FormatOperator>::type...>> {};

using Operator = IrOperatorFor<format::Operator>::type;

struct Node {
  Operator op;
  std::vector<Id> inputs;
  int32_t channel_count = 0;
  std::string name;
  // Derived fields, maintained by Network.
  std::optional<QuantizationParams> quantization;  // set if all values of the node are quantized
  int32_t use_count = 0;        // as a node's input or a network output; size expressions do not count
  bool is_approximate = false;  // its last bits depend on a convolution's order of summation
  bool is_exact = false;        // no rewrite may change its last bits; set by prune_and_sort(), see exactness.h

  template <class T>
  T* as() {
    return std::get_if<T>(&op);
  }
  template <class T>
  const T* as() const {
    return std::get_if<T>(&op);
  }
  bool is(Function function) const { return as<Elementwise>() != nullptr && as<Elementwise>()->function == function; }
  // Whether each element depends only on the same element of the inputs.
  bool is_pointwise() const {
    return as<Elementwise>() != nullptr || as<Quantize>() != nullptr || as<Table>() != nullptr;
  }
  // Whether it becomes the operator of a node in the file.
  bool is_layer() const { return !is_pointwise() && as<Input>() == nullptr && as<Constant>() == nullptr; }
  OperatorTraits get_traits() const;
  // Whether each output element is a copy of an input element, so that the node commutes with quantization.
  bool is_selection() const { return get_traits().value_behavior == ValueBehavior::kSelection; }
  bool is_attention() const { return get_traits().input_kind == InputKind::kQueriesKeysValues; }
};

// Calls `visitor` on each node id in the operator's size expressions.
void for_each_size_reference(Operator& op, const std::function<void(Id&)>& visitor);

class Network {
 public:
  std::vector<format::Port> inputs;
  std::vector<format::Port> outputs;
  std::vector<format::SizeCondition> size_conditions;
  int32_t fixed_batch = 0;

  Id size() const { return static_cast<Id>(nodes_.size()); }
  Node& operator[](Id id) { return nodes_[id]; }
  const Node& operator[](Id id) const { return nodes_[id]; }

  // References to nodes stay valid until prune_and_sort().
  Id add_node(Operator op, const std::vector<Id>& operands, int32_t channel_count, const std::string& name);
  Id add_constant(std::vector<double> values);
  void set_inputs(Id id, const std::vector<Id>& operands);

  // The values of a binary node's second input, or null unless it is a constant. The scalar form requires one value.
  const std::vector<double>* get_constant_operand(Id id) const;
  std::optional<double> get_scalar_operand(Id id) const;
  int32_t count_input_channels(Id id) const;

  // Calls `rule` on each node in order. A rule returns the node that replaces `id`, `id` itself if it modified that
  // node, or nullopt if it changed nothing. Returns the number of changes.
  using Rule = std::function<std::optional<Id>(Network&, Id)>;
  int apply_rule(const Rule& rule);

  // Removes unreachable nodes, sorts topologically and renumbers. A node with is_deferred[id] set moves to just before
  // its first consumer.
  void prune_and_sort(const std::vector<bool>& is_deferred = {});

 private:
  void update_derived_fields(Node& node) const;
  void release_uses(std::vector<Id> ids);
  void for_each_port_reference(const std::function<void(Id&)>& visitor);

  std::deque<Node> nodes_;
};

// A constant's value for one channel.
inline double get_channel_value(const std::vector<double>& values, size_t channel) {
  assert(values.size() == 1 || channel < values.size());
  return values[values.size() == 1 ? 0 : channel];
}

// Whether `sources` is 0, 1, ..., channel_count - 1: in that order, or in any order.
bool is_identity(const std::vector<int32_t>& sources, int32_t channel_count);
bool is_permutation(std::vector<int32_t> sources, int32_t channel_count);
bool preserves_size(const Rearrange& op);
bool has_same_geometry(const Rearrange& a, const Rearrange& b);

}  // namespace octavo::ir
