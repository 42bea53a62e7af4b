// Element-wise functions: broadcasts the operands to one size and one channel order.
#include <algorithm>
#include <cassert>
#include <cmath>

#include "converter/lift/broadcast.h"
#include "converter/lift/call.h"

namespace octavo::lift {
namespace {

using Axis = Factor::Axis;
using ir::Function;
using source::throw_unsupported;

[[noreturn]] void throw_layout_mismatch(const TensorView& a, const TensorView& b) {
  throw_unsupported("the input layouts ", describe_layout(a), " and ", describe_layout(b),
                    " do not broadcast: the height and the width must each be in the same dimension of all inputs. "
                    "Transpose or reshape the inputs to one layout");
}

template <class T>
bool has_operand_of_kind(const std::vector<Value>& operands) {
  return std::any_of(operands.begin(), operands.end(),
                     [](const Value& value) { return std::holds_alternative<T>(value); });
}

DataType infer_result_type(Function function, const std::vector<Value>& operands) {
  using enum Function;
  if (function == kGreater || function == kLess || function == kEqual) return DataType::kBool;
  for (size_t i = function == kSelect ? 1 : 0; i < operands.size(); ++i) {
    if (get_data_type(operands[i]) != DataType::kBool) return get_data_type(operands[i]);
  }
  const bool is_logical = function == kMin || function == kMax || function == kMultiply || function == kSelect;
  return is_logical ? DataType::kBool : DataType::kFloat32;
}

ConstantValue fold_constants(source::ArrayAllocator& allocator, Function function, const std::vector<Value>& operands) {
  Shape shape;
  for (const Value& operand : operands)
    shape = source::broadcast_shapes(shape, std::get<ConstantValue>(operand).array->shape);
  std::vector<Constant> expanded_operands;
  expanded_operands.reserve(operands.size());
  for (const Value& operand : operands)
    expanded_operands.push_back(allocator.expand(*std::get<ConstantValue>(operand).array, shape));
  Constant& result = expanded_operands[0];
  result.type = infer_result_type(function, operands);
  const auto convert_value = source::is_float(result.type) ? source::cast_value : source::wrap_integer;
  const auto get_operand = [&](size_t index, size_t i) {
    return index < expanded_operands.size() ? expanded_operands[index].values[i] : 0;
  };
  for (size_t i = 0; i < result.values.size(); ++i) {
    result.values[i] = convert_value(
        evaluate_function(function, get_operand(0, i), get_operand(1, i), get_operand(2, i)), result.type);
  }
  ConstantValue folded_value = make_constant_value(std::move(result));
  // Scaling quantized weights by a constant multiplies their scales by it.
  const ConstantValue& first_operand = std::get<ConstantValue>(operands[0]);
  if (first_operand.scales && (function == Function::kMultiply || function == Function::kDivide)) {
    Constant scales = *fold_constants(allocator, function,
                                      {ConstantValue{first_operand.scales},
                                       ConstantValue{std::get<ConstantValue>(operands[1]).array}})
                           .array;
    folded_value.scales =
        make_constant_value(scales.values.size() == 1 ? scales : allocator.expand(scales, shape)).array;
    folded_value.scale_origin = first_operand.scale_origin;
  }
  return folded_value;
}

std::vector<TensorView*> collect_tensors(std::vector<Value>& operands) {
  std::vector<TensorView*> tensors;
  for (Value& operand : operands) {
    if (auto* tensor = std::get_if<TensorView>(&operand)) tensors.push_back(tensor);
  }
  return tensors;
}

// Gives all operands the same rank by prepending dimensions of extent 1.
void align_ranks(std::vector<Value>& operands) {
  size_t rank = 0;
  for (const Value& operand : operands) {
    const auto* tensor = std::get_if<TensorView>(&operand);
    rank = std::max(rank, tensor != nullptr ? tensor->rank() : std::get<ConstantValue>(operand).array->shape.size());
  }
  for (Value& operand : operands) {
    if (auto* tensor = std::get_if<TensorView>(&operand)) {
      *tensor = insert_dimensions(*tensor, 0, rank - tensor->rank());
      continue;
    }
    Constant constant = *std::get<ConstantValue>(operand).array;
    constant.shape.insert(constant.shape.begin(), rank - constant.shape.size(), 1);
    operand = make_constant_value(std::move(constant));
  }
}

// Replaces a filled tensor such as zeros_like(x) by a constant if another operand has its size.
void replace_fills(const Builder& builder, std::vector<Value>& operands) {
  for (Value& operand : operands) {
    for (const TensorView* target : collect_tensors(operands)) {
      const auto* fill = std::get_if<TensorView>(&operand);
      if (fill == nullptr || fill == target) continue;
      if (std::optional<Constant> constant = as_constant(builder, *fill, *target))
        operand = make_constant_value(std::move(*constant));
    }
  }
}

// Whether the operands are a view of windows and others that have the same pixels in the same layout, or none. Then
// the windows need not be moved to the channels.
bool has_common_windows(const std::vector<Value>& operands) {
  const auto has_phases = [](const Value& operand) {
    const auto is_phase = [](const Factor& factor) { return !factor.is_channel() && !factor.is_dynamic; };
    const auto* tensor = std::get_if<TensorView>(&operand);
    return tensor != nullptr && std::ranges::any_of(tensor->dimensions, [&](const Dimension& dimension) {
             return std::ranges::any_of(dimension, is_phase);
           });
  };
  const auto reference = std::ranges::find_if(operands, has_phases);
  if (reference == operands.end()) return false;
  const std::vector<Dimension>& dimensions = std::get<TensorView>(*reference).dimensions;
  return std::ranges::all_of(operands, [&](const Value& operand) {
    const auto* tensor = std::get_if<TensorView>(&operand);
    const bool has_pixels = tensor != nullptr && has_spatial_axis(*tensor);
    for (size_t i = 0; i < dimensions.size(); ++i) {
      if (!is_spatial(dimensions[i])) continue;
      const bool is_compatible = tensor != nullptr ? tensor->dimensions[i] == (has_pixels ? dimensions[i] : Dimension{})
                                                   : std::get<ConstantValue>(operand).array->shape[i] == 1;
      if (!is_compatible) return false;
    }
    return true;
  });
}

// Removes phases, and unit factors along the dimensions to broadcast. A tensor without spatial axes gets them if the
// other operand is a constant with a height and a width.
void prepare_broadcast(Builder& builder, std::vector<Value>& operands) {
  const std::vector<TensorView*> tensors = collect_tensors(operands);
  assert(!tensors.empty());
  Shape max_extents(tensors[0]->rank(), 1);
  for (const Value& operand : operands) {
    const auto* tensor = std::get_if<TensorView>(&operand);
    const Shape shape =
        tensor != nullptr ? get_example_shape(builder, *tensor) : std::get<ConstantValue>(operand).array->shape;
    for (size_t dimension = 0; dimension < shape.size(); ++dimension) {
      max_extents[dimension] = std::max(max_extents[dimension], shape[dimension]);
    }
  }
  for (TensorView* tensor : tensors) {
    *tensor = move_phases_to_channels(builder, *tensor);
    for (size_t dimension = 0; dimension < max_extents.size(); ++dimension) {
      if (max_extents[dimension] > 1) drop_unit_factor(builder, *tensor, dimension);
    }
  }
  if (tensors.size() != 1 || max_extents.size() != 4 || has_spatial_axis(*tensors[0])) return;
  std::vector<Symbol> plane_shape(4, 1);
  int broadcast_dimension_count = 0;
  for (size_t dimension = 1; dimension < 4; ++dimension) {
    if (!tensors[0]->dimensions[dimension].empty() || max_extents[dimension] == 1) continue;
    plane_shape[dimension] = static_cast<double>(max_extents[dimension]);
    ++broadcast_dimension_count;
  }
  if (broadcast_dimension_count > 1) *tensors[0] = broadcast_to(builder, *tensors[0], plane_shape);
}

// The size of `tensor` after broadcasting against `tensors`.
Size get_broadcast_size(const Builder& builder, const TensorView& tensor, const std::vector<TensorView*>& tensors) {
  Size size = builder.get_size(tensor.id);
  for (const TensorView* operand : tensors) {
    if (!has_axis(tensor, Axis::kY) && has_axis(*operand, Axis::kY)) size.y = builder.get_size(operand->id).y;
    if (!has_axis(tensor, Axis::kX) && has_axis(*operand, Axis::kX)) size.x = builder.get_size(operand->id).x;
  }
  return size;
}

Id broadcast_if_needed(Builder& builder, Id id, const Size& size) {
  return size.y.has_same_formula(builder.get_size(id).y) && size.x.has_same_formula(builder.get_size(id).x)
             ? id
             : broadcast_spatially(builder, id, size);
}

// A view with the batch dimension and the spatial factors of the result.
TensorView find_common_layout(Builder& builder, const std::vector<TensorView*>& tensors) {
  TensorView layout = tensors[0]->as_float();
  for (const TensorView* tensor : tensors) {
    assert(tensor->rank() == layout.rank());
    if (!layout.batch_dimension) layout.batch_dimension = tensor->batch_dimension;
    for (size_t dimension = 0; dimension < layout.rank(); ++dimension) {
      if (layout.dimensions[dimension].empty()) layout.dimensions[dimension] = tensor->dimensions[dimension];
    }
  }
  for (const TensorView* tensor : tensors) {
    for (size_t dimension = 0; dimension < layout.rank(); ++dimension) {
      const Dimension& factors = tensor->dimensions[dimension];
      const Dimension& common_factors = layout.dimensions[dimension];
      const bool is_batch = tensor->batch_dimension == dimension;
      if (factors.empty() && !is_batch) continue;
      if (is_batch != (layout.batch_dimension == dimension) || (is_batch && !has_same_factors(factors, common_factors)))
        throw_unsupported(kAcrossBatchMessage);
      if ((is_spatial(factors) || is_spatial(common_factors)) && !has_same_factors(factors, common_factors)) {
        throw_layout_mismatch(layout, *tensor);
      }
    }
  }
  for (const Axis axis : {Axis::kY, Axis::kX}) {
    const auto has_this_axis = [&](const Dimension& dimension) {
      return std::ranges::any_of(dimension,
                                 [&](const Factor& factor) { return factor.axis == axis && factor.is_dynamic; });
    };
    if (std::count_if(layout.dimensions.begin(), layout.dimensions.end(), has_this_axis) > 1) {
      throw_layout_mismatch(*tensors.front(), *tensors.back());
    }
  }
  layout.id = broadcast_if_needed(builder, layout.id, get_broadcast_size(builder, *tensors[0], tensors));
  return layout;
}

// If all other operands are scalars, the tensor keeps its view and no data moves.
std::optional<TensorView> compute_with_scalars(Builder& builder, Function function, std::vector<Value>& operands) {
  const std::vector<TensorView*> tensors = collect_tensors(operands);
  const auto is_non_scalar = [](const Value& operand) {
    return std::holds_alternative<ConstantValue>(operand) && std::get<ConstantValue>(operand).array->values.size() != 1;
  };
  if (tensors.size() != 1 || std::any_of(operands.begin(), operands.end(), is_non_scalar)) return std::nullopt;
  TensorView result = tensors[0]->as_float();
  std::vector<Id> inputs;
  for (const Value& operand : operands) {
    const auto* constant = std::get_if<ConstantValue>(&operand);
    inputs.push_back(constant != nullptr ? builder.add_constant(constant->array->values) : result.id);
  }
  result.id = builder.add_node(ir::Elementwise{function}, inputs, builder.get_channel_count(result.id));
  return result;
}

void suggest_channel_counts(Builder& builder, const std::vector<Value>& operands,
                            const std::vector<Constant>& index_maps) {
  for (size_t i = 0; i < operands.size(); ++i) {
    const auto* tensor = std::get_if<TensorView>(&operands[i]);
    for (size_t dimension = 0; tensor != nullptr && dimension < tensor->rank(); ++dimension) {
      for (const Constant& operand_map : index_maps) {
        if (operand_map.shape[dimension] == 1) continue;
        builder.suggest_channel_count(tensor->id, index_maps[i].shape[dimension], operand_map.shape[dimension]);
      }
    }
  }
}

TensorView compute_on_tensors(Builder& builder, source::ArrayAllocator& allocator, Function function,
                              std::vector<Value>& operands) {
  align_ranks(operands);
  replace_fills(builder, operands);
  if (is_commutative(function) && !std::holds_alternative<TensorView>(operands[0])) std::swap(operands[0], operands[1]);
  if (std::optional<TensorView> result = compute_with_scalars(builder, function, operands)) return *result;

  if (!has_common_windows(operands)) {
    prepare_broadcast(builder, operands);
    align_layouts(builder, collect_tensors(operands));
  }
  const TensorView layout = find_common_layout(builder, collect_tensors(operands));
  std::vector<Constant> index_maps;
  Shape shape;
  for (Value& operand : operands) {
    if (const auto* constant = std::get_if<ConstantValue>(&operand))
      operand = broadcast_constant(builder, allocator, *constant->array, layout);
    const auto* tensor = std::get_if<TensorView>(&operand);
    index_maps.push_back(tensor != nullptr ? make_channel_map(*tensor) : *std::get<ConstantValue>(operand).array);
  }
  suggest_channel_counts(builder, operands, index_maps);
  for (const Constant& index_map : index_maps) shape = source::broadcast_shapes(shape, index_map.shape);
  TensorView result;
  std::vector<Id> inputs;
  for (size_t i = 0; i < operands.size(); ++i) {
    const Constant index_map = make_map_allocator().expand(index_maps[i], shape);
    if (const auto* tensor = std::get_if<TensorView>(&operands[i])) {
      result = gather_channels(builder, layout, {tensor->id}, index_map);
      inputs.push_back(
          broadcast_if_needed(builder, result.id, get_broadcast_size(builder, *tensor, collect_tensors(operands))));
    } else {
      inputs.push_back(builder.add_constant(index_map.values));
    }
  }
  result.id = builder.add_node(ir::Elementwise{function}, inputs, source::count_elements(shape));
  return result;
}

// int32 and int64 tensors (accumulators, indices, coordinates) are computed as floats. Other types would overflow.
TensorView as_operand(const Call& call, const TensorView& tensor) {
  if (!tensor.is_integer()) return tensor;
  if (tensor.type != DataType::kInt32 && tensor.type != DataType::kInt64) {
    throw_unsupported("an input has type ", tensor.type,
                      ", but arithmetic requires float, int32 or int64. Dequantize or cast the input first");
  }
  return convert_integers_to_floats(call, tensor);
}

}  // namespace

Value compute_elementwise(const Call& call, Function function, std::vector<Value> operands) {
  assert(std::ssize(operands) == ir::get_operand_count(function));
  DataType type = infer_result_type(function, operands);
  if (!has_operand_of_kind<TensorView>(operands)) {
    if (!has_operand_of_kind<SymbolicTensor>(operands)) return fold_constants(call.allocator, function, operands);
    if (std::optional<Value> result = compute_symbolic(call, function, operands, type)) return *result;
  }
  for (Value& operand : operands) {
    if (!std::holds_alternative<ConstantValue>(operand)) operand = as_operand(call, as_tensor(call.builder, operand));
  }
  TensorView result = compute_on_tensors(call.builder, call.allocator, function, operands);
  result.type = source::is_float(type) ? DataType::kFloat32 : type;
  // An integer product must be exact, so the emitter may not fold its factor into a scale.
  if (result.is_integer() && function == Function::kMultiply) {
    call.builder.network[result.id].op = ir::Elementwise{function, true};
  }
  return result;
}

}  // namespace octavo::lift
