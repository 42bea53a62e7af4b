// The lifter's representations of a source tensor. docs/architecture.md explains the view model.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <variant>

#include "converter/ir/network.h"
#include "converter/lift/symbol.h"
#include "converter/source/arrays.h"

namespace octavo::lift {

using ir::Id;
using ir::PerAxis;
using source::Constant;
using source::DataType;
using source::Shape;

struct ConstantValue {
  std::shared_ptr<const Constant> array;
  // For dequantized weights, the scale of which each value is an integer multiple: one in all, or one per element.
  std::shared_ptr<const Constant> scales;
  std::string scale_origin;  // for the report
  bool is_restored = false;  // weights of a dynamically quantized layer, which are treated as floats
};

inline ConstantValue make_constant_value(Constant array) {
  return {std::make_shared<const Constant>(std::move(array))};
}
inline ConstantValue make_scalar(double value) { return make_constant_value({DataType::kFloat32, {}, {value}}); }

// A small tensor that is computed from image sizes, such as the result of Shape.
struct SymbolicTensor {
  DataType type = DataType::kInt64;
  Shape shape;
  std::vector<Symbol> values;
};

// One factor of a node's channel, y or x axis: index i along the factor adds i * stride to the index along `axis`.
// A spatial factor that is not is_dynamic is a *phase*: a position within a block of rows or columns.
struct Factor {
  enum class Axis : uint8_t { kChannel, kY, kX };
  Axis axis = Axis::kChannel;
  int64_t size = 1;  // at the first example size
  int64_t stride = 1;
  bool is_dynamic = false;  // the outermost factor of the height or width, whose size is that extent / stride

  bool is_channel() const { return axis == Axis::kChannel; }
  bool operator==(const Factor&) const = default;
};

// The member of a PerAxis for a spatial axis.
auto& select_axis(Factor::Axis axis, auto& pair) { return axis == Factor::Axis::kY ? pair.y : pair.x; }

using Dimension = std::vector<Factor>;  // outermost first; empty for a dimension of 1

// Maps the dimensions of a source tensor to the axes of an IR node. Transpose and Reshape only regroup the factors and
// add no node; data moves only when an operator needs the channels in another order.
//
// The node represents one batch item. Usually dimension 0 is the batch and has no factors, but a model may move the
// batch to another dimension, or merge groups of channels into the batch dimension.
struct TensorView {
  Id id = 0;
  std::vector<Dimension> dimensions;
  // The node of an integer tensor contains real values: integer = real / scale + zero_point.
  DataType type = DataType::kFloat32;
  float scale = 1;
  int32_t zero_point = 0;
  // The dimension whose outermost factor is the batch. Unset if the tensor is the same for all items, or if the model
  // has a stored batch size of 1.
  std::optional<size_t> batch_dimension = 0;

  size_t rank() const { return dimensions.size(); }
  bool is_integer() const { return !source::is_float(type) && type != DataType::kBool; }
  TensorView as_float() const { return {.id = id, .dimensions = dimensions, .batch_dimension = batch_dimension}; }
};

// A reordering of a node's rows or columns: a cyclic shift, or else an unfolding into consecutive windows.
struct AxisMap {
  Factor::Axis axis = Factor::Axis::kY;
  int32_t shift = 0;  // output index i reads input index (i + shift) modulo the length
  // Output index i * window_size + j reads input index i * stride + j * dilation - padding, or a zero outside.
  int32_t window_size = 1;
  int32_t stride = 1;
  int32_t dilation = 1;
  int32_t padding = 0;
  bool operator==(const AxisMap&) const = default;
};

// An array that does not depend on pixel values, such as an attention mask, and is computed only at chosen input sizes.
struct DeferredArray {
  std::function<ConstantValue(PerAxis<int32_t> input_size)> evaluate;
  int depth = 0;  // of the nodes that evaluate() calls
  bool is_constant = true;
};

// One operator between the two matrix products of an attention layer.
struct ScoreStep {
  // kAddOrMask adds a float operand, and treats a boolean one as kMaskIfFalse does.
  enum class Kind : uint8_t {
    kReshape,
    kSoftmax,
    kMultiply,
    kDivide,
    kAdd,
    kSubtract,
    kMaskIfTrue,
    kMaskIfFalse,
    kAddOrMask
  };
  Kind kind = Kind::kReshape;
  const source::Node* node = nullptr;
  DeferredArray operand;
  int64_t axis = -1;  // of a softmax

  bool is_additive() const { return kind >= Kind::kAdd; }
};

// The matrix product of two views, and what has been applied to it. Only a product with the values adds a node.
struct AttentionScores {
  TensorView queries;
  TensorView transposed_keys;
  // Set for an operand that is first divided by max(its norm along the summed dimension, epsilon).
  std::array<std::optional<double>, 2> epsilons;
  std::vector<ScoreStep> steps;
};

// The output of a node whose error has been reported. It suppresses follow-up errors in the consumers.
struct FailedValue {};

using Value = std::variant<FailedValue, ConstantValue, SymbolicTensor, TensorView, DeferredArray, AttentionScores>;

}  // namespace octavo::lift
