// Shape, symbolic arithmetic on its result, and the ranges that exporters derive from it.
#include <algorithm>
#include <cassert>
#include <cmath>

#include "converter/lift/broadcast.h"
#include "converter/lift/call.h"
#include "format/text.h"

namespace octavo::lift {
namespace {

using ir::Function;
using Kind = Symbol::Kind;
using source::throw_unsupported;

std::vector<Symbol> get_input_extents(const Call& call) {
  Builder& builder = call.builder;
  std::vector<Symbol> extents;
  if (const auto* scores = std::get_if<AttentionScores>(&call.get_value(0))) return get_score_shape(builder, *scores);
  if (!call.is_input<TensorView>(0)) {
    const Shape shape = call.is_input<SymbolicTensor>(0) ? call.get_symbolic(0).shape : call.get_constant(0).shape;
    for (const int64_t length : shape) extents.emplace_back(static_cast<double>(length));
    return extents;
  }
  const TensorView& tensor = call.get_tensor(0);
  for (size_t dimension = 0; dimension < tensor.rank(); ++dimension) {
    Symbol length = get_extent(builder, tensor, dimension);
    const bool is_batch = length.depends_on_batch();
    const bool is_spatial_extent = length.depends_on(Kind::kHeight) || length.depends_on(Kind::kWidth);
    builder.hints.has_read_batch |= is_batch;
    builder.hints.has_read_size |= is_spatial_extent;
    const bool is_dynamic = (is_batch && !builder.assumptions.has_static_batch) ||
                            (is_spatial_extent && !builder.assumptions.has_static_size);
    extents.push_back(is_dynamic ? length : length.example_values()[0]);
  }
  return extents;
}

Value lift_shape(const Call& call) {
  const std::vector<Symbol> extents = get_input_extents(call);
  const auto read_bound = [&](const char* name, int64_t default_value) {
    return source::to_integer(static_cast<double>(source::get_int_attribute(call.node, name, default_value)));
  };
  SymbolicTensor result;
  for (const int64_t axis :
       compute_slice_indices(read_bound("start", 0), read_bound("end", std::ssize(extents)), 1, std::ssize(extents))) {
    result.values.push_back(extents[axis]);
  }
  result.shape = {std::ssize(result.values)};
  return fold_if_constant(call, std::move(result));
}

Symbol multiply_symbols(const std::vector<Symbol>& factors) {
  Symbol product = 1;
  for (const Symbol& factor : factors) product = product * factor;
  return product;
}

Value lift_reduce_prod(const Call& call) {
  const SymbolicTensor symbolic = call.get_symbolic(0);
  if (symbolic.shape.size() != 1)
    throw_unsupported("the input has shape ", symbolic.shape, ", but only a 1-D list of sizes is supported");
  for (const int64_t axis : call.get_integers(1)) source::resolve_axis(axis, 1);
  source::require_attribute_value(call.node, "noop_with_empty_axes", 0);
  const Shape shape(source::get_int_attribute(call.node, "keepdims", 1) != 0 ? 1 : 0, 1);
  return fold_if_constant(call, {symbolic.type, shape, {multiply_symbols(symbolic.values)}});
}

// A range over the input's height becomes a column of pixels, and any other dynamic range becomes a row.
Value lift_range(const Call& call) {
  Builder& builder = call.builder;
  const DataType type = get_data_type(call.get_value(0));
  const Symbol start = get_symbolic_scalar(call, 0);
  const Symbol step = get_symbolic_scalar(call, 2);
  const Symbol element_count = ((get_symbolic_scalar(call, 1) - start) / step).ceil().clamp_min(0);
  if (element_count.is_constant() && start.is_constant() && step.is_constant()) {
    Constant result = call.allocator.make_iota({element_count.get_example_value()});
    result.type = type;
    for (double& value : result.values)
      value = source::cast_value(start.example_values()[0] + value * step.example_values()[0], type);
    return make_constant_value(std::move(result));
  }
  const Symbol zero;
  if (element_count.depends_on_batch()) {
    if (!element_count.has_same_formula(builder.get_batch_size()) || !start.equals_constant(0) ||
        !step.equals_constant(1))
      throw_unsupported(kDependsOnBatchMessage);
    return TensorView{
        builder.add_ramp({{Symbol(kBatchIndexSentinel).to_expression(), {zero.to_expression(), zero.to_expression()}}},
                         {1, 1}),
        {{}},
        type};
  }
  const bool is_column = element_count.depends_on(Kind::kHeight) && !element_count.depends_on(Kind::kWidth);
  const ir::Ramp::Plane plane{start.to_expression(),
                              {(is_column ? step : zero).to_expression(), (is_column ? zero : step).to_expression()}};
  return TensorView{.id = builder.add_ramp({plane}, is_column ? Size{element_count, 1} : Size{1, element_count}),
                    .dimensions = {make_dimension(is_column ? Factor::Axis::kY : Factor::Axis::kX, element_count)},
                    .type = type,
                    .batch_dimension = std::nullopt};
}

// At a tie, floor(value + 0.5) and ceil(value - 0.5) differ, and the latter is selected if the former is odd.
Symbol round_half_to_even(const Symbol& value) {
  const Symbol rounded_up = (value + 0.5).floor();
  const Symbol is_odd = rounded_up - (rounded_up / 2).floor() * 2;
  return rounded_up - (rounded_up - (value - 0.5).ceil()) * is_odd;
}

Symbol build_select(const Symbol& condition, const Symbol& if_true, const Symbol& if_false) {
  if (condition.is_constant()) return condition.equals_constant(0) ? if_false : if_true;
  return condition * if_true + (1 - condition) * if_false;
}

// Booleans are represented as 1 and 0.
std::optional<Symbol> build_formula(Function function, const std::vector<Symbol>& operands) {
  assert(std::ssize(operands) == ir::get_operand_count(function));
  switch (function) {
    // clang-format off
    case Function::kAdd:      return operands[0] + operands[1];
    case Function::kSubtract: return operands[0] - operands[1];
    case Function::kMultiply: return operands[0] * operands[1];
    case Function::kDivide:   return operands[0] / operands[1];
    case Function::kMin:      return operands[0].clamp_max(operands[1]);
    case Function::kMax:      return operands[0].clamp_min(operands[1]);
    case Function::kGreater:  return (operands[0] - operands[1]).is_positive();
    case Function::kLess:     return (operands[1] - operands[0]).is_positive();
    case Function::kEqual:    return 1 - (operands[0] - operands[1]).abs().is_positive();
    case Function::kSelect:   return build_select(operands[0], operands[1], operands[2]);
    case Function::kAbs:      return operands[0].abs();
    case Function::kRound:    return round_half_to_even(operands[0]);
    default:                  return std::nullopt;
      // clang-format on
  }
}

const Shape& get_shape(const Value& value) {
  const auto* symbolic = std::get_if<SymbolicTensor>(&value);
  return symbolic != nullptr ? symbolic->shape : std::get<ConstantValue>(value).array->shape;
}

// A guard from the PyTorch exporter, in the domain "octavo": returns input 0, and requires inputs 1 and 2 to be equal.
Value lift_require_size(const Call& call) {
  const std::vector<Symbol> actual = call.get_symbolic(1).values;
  const std::vector<Symbol> expected = call.get_symbolic(2).values;
  if (actual.size() != 1 || expected.size() != 1) {
    throw_unsupported("inputs 1 and 2 must be scalars, but have ", actual.size(), " and ", expected.size(),
                      " elements");
  }
  const std::string reason = source::get_string_attribute(call.node, "reason", "");
  // Not require_equal(), which would specialize the size if the guard fails at an example size.
  call.builder.require_equal_at_run_time(actual[0], expected[0], format::to_printable(reason, reason.size()));
  return call.get_value(0);
}

}  // namespace

Symbol get_symbolic_scalar(const Call& call, size_t index) {
  const std::vector<Symbol> values = call.get_symbolic(index).values;
  if (values.size() != 1) {
    source::throw_malformed("input ", index, " must be a scalar, but has ", values.size(), " elements");
  }
  return values[0];
}

Value fold_if_constant(const Call& call, SymbolicTensor symbolic) {
  for (const Symbol& symbol : symbolic.values) call.allocator.consume_budget(symbol.get_footprint());
  if (!std::all_of(symbolic.values.begin(), symbolic.values.end(), std::mem_fn(&Symbol::is_constant))) return symbolic;
  Constant constant{symbolic.type, symbolic.shape, {}};
  for (const Symbol& symbol : symbolic.values) constant.values.push_back(symbol.example_values()[0]);
  return make_constant_value(std::move(constant));
}

std::optional<Value> compute_symbolic(const Call& call, Function function, const std::vector<Value>& operands,
                                      DataType type) {
  SymbolicTensor result{type};
  for (const Value& operand : operands) result.shape = source::broadcast_shapes(result.shape, get_shape(operand));
  const int64_t element_count = source::count_elements(result.shape);
  if (element_count > kMaxSymbolicElements) return std::nullopt;
  std::vector<std::vector<Symbol>> operands_by_element(element_count);
  for (const Value& operand : operands) {
    const SymbolicTensor symbolic = to_symbolic(operand);
    const Shape positions =
        source::to_integers(call.allocator.expand(call.allocator.make_iota(symbolic.shape), result.shape));
    for (int64_t i = 0; i < element_count; ++i) operands_by_element[i].push_back(symbolic.values[positions[i]]);
  }
  for (const std::vector<Symbol>& element_operands : operands_by_element) {
    const std::optional<Symbol> value = build_formula(function, element_operands);
    if (!value) return std::nullopt;
    const Kind rounding = source::is_float(type) ? Kind::kToFloat32 : Kind::kTruncate;
    result.values.push_back(type == DataType::kFloat64 ? *value : value->apply_operation(rounding));
  }
  return fold_if_constant(call, std::move(result));
}

void register_shape_operators(OperatorTable& table) {
  const auto lift_size = [](const Call& call) {
    return fold_if_constant(call, {DataType::kInt64, {}, {multiply_symbols(get_input_extents(call))}});
  };
  table.insert({{"Range", {lift_range, {.ignorable_attributes = {"stash_type"}}}},
                {"ReduceProd", {lift_reduce_prod, {.legacy_attributes = {"axes"}}}},
                {"RequireSize", lift_require_size},
                {"Shape", lift_shape},
                {"Size", lift_size}});
}

}  // namespace octavo::lift
