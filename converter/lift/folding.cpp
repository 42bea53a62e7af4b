// Constant folding of data movement operators, on constants, their scales, symbolic tensors and channel maps.
#include <algorithm>
#include <cassert>

#include "converter/lift/call.h"

namespace octavo::lift {
namespace {

using source::ArrayAllocator;
using source::resolve_axis;
using source::throw_malformed;

Shape get_example_values(const Call& call, size_t index) {
  Shape values;
  for (const Symbol& symbol : call.get_symbolic(index).values) values.push_back(symbol.get_example_value());
  return values;
}

Shape resolve_reshape_target(const Call& call, const Shape& shape) {
  Shape target = get_example_values(call, 1);
  const bool zero_copies_extent = source::get_int_attribute(call.node, "allowzero", 0) == 0;
  for (size_t axis = 0; axis < std::min(target.size(), shape.size()); ++axis) {
    if (target[axis] == 0 && zero_copies_extent) target[axis] = shape[axis];
  }
  const int64_t element_count = source::count_elements(shape);
  if (const auto inferred_extent = std::find(target.begin(), target.end(), -1); inferred_extent != target.end()) {
    *inferred_extent = 1;
    *inferred_extent = element_count / std::max<int64_t>(source::count_elements(target), 1);
  }
  if (source::count_elements(target) == element_count) return target;
  if (call.is_input<TensorView>(0) && !call.builder.has_stored_size) {
    call.builder.specialize_size("the new shape is valid only for some input sizes");
  }
  throw_malformed("cannot reshape ", shape, " (", element_count, " elements) to ", target, " (",
                  source::count_elements(target), " elements)");
}

Constant slice_array(const Call& call, ArrayAllocator& allocator, Constant array) {
  const Shape starts = call.get_integers(1);
  const Shape ends = call.get_integers(2);
  const auto [axes, steps] = read_slice_axes_and_steps(call, starts.size(), ends.size());
  for (size_t i = 0; i < starts.size(); ++i) {
    const size_t axis = resolve_axis(axes[i], array.shape.size());
    array = allocator.gather_along_axis(array, axis,
                                        compute_slice_indices(starts[i], ends[i], steps[i], array.shape[axis]));
  }
  return array;
}

Constant gather_array(const Call& call, ArrayAllocator& allocator, const Constant& array) {
  const size_t axis = resolve_axis(source::get_int_attribute(call.node, "axis", 0), array.shape.size());
  Constant result = allocator.gather_along_axis(array, axis, call.get_integers(1));
  const Shape& index_shape = call.get_constant(1).shape;
  result.shape.insert(result.shape.erase(result.shape.begin() + axis), index_shape.begin(), index_shape.end());
  source::count_elements(result.shape);
  return result;
}

Constant tile_array(const Call& call, ArrayAllocator& allocator, Constant array) {
  const Shape repeats = call.get_integers(1);
  if (repeats.size() != array.shape.size()) {
    throw_malformed("repeats has ", repeats.size(), " elements, but must have one per input dimension (",
                    array.shape.size(), ")");
  }
  for (size_t axis = 0; axis < repeats.size(); ++axis) {
    const Constant positions =
        allocator.expand(allocator.make_iota({array.shape[axis]}), {repeats[axis], array.shape[axis]});
    array = allocator.gather_along_axis(array, axis, source::to_integers(positions));
  }
  return array;
}

// Reparameterized networks pad a small kernel with zeros in order to add it to a larger one.
Constant pad_array(const Call& call, ArrayAllocator& allocator, Constant array) {
  source::get_enum_attribute<bool>(call.node, "mode", {{"constant", true}});
  const Shape pads = call.get_integers(1);
  const size_t rank = array.shape.size();
  if (pads.size() != 2 * rank)
    throw_malformed("pads has ", pads.size(), " elements, but must have two per axis (", 2 * rank, ")");
  const Constant pad_value{array.type, {}, {call.get_scalar(2, 0)}};
  for (size_t axis = 0; axis < rank; ++axis) {
    if (pads[axis] == 0 && pads[axis + rank] == 0) continue;
    const auto make_padding = [&](int64_t length) {
      Shape shape = array.shape;
      shape[axis] = length;
      return allocator.expand(pad_value, shape);
    };
    const Constant leading_padding = make_padding(pads[axis]);
    const Constant trailing_padding = make_padding(pads[axis + rank]);
    array = allocator.concatenate(std::vector<const Constant*>{&leading_padding, &array, &trailing_padding},
                                  static_cast<int64_t>(axis));
  }
  return array;
}

Value move_symbolic(const Call& call, size_t data_input_count) {
  std::vector<Constant> positions;
  SymbolicTensor result = call.get_symbolic(0);
  std::vector<Symbol> symbols;
  for (size_t i = 0; i < data_input_count; ++i) {
    const SymbolicTensor operand = call.get_symbolic(i);
    positions.push_back(call.allocator.make_iota(operand.shape));
    for (double& position : positions.back().values) position += static_cast<double>(symbols.size());
    symbols.insert(symbols.end(), operand.values.begin(), operand.values.end());
    check_symbolic_element_count(std::ssize(symbols));
  }
  std::vector<const Constant*> data(data_input_count);
  std::transform(positions.begin(), positions.end(), data.begin(), [](const Constant& array) { return &array; });
  const Constant moved_positions = apply_movement(call, call.allocator, data);
  check_symbolic_element_count(std::ssize(moved_positions.values));
  result.shape = moved_positions.shape;
  result.values.clear();
  for (const double position : moved_positions.values) result.values.push_back(symbols[static_cast<size_t>(position)]);
  return fold_if_constant(call, std::move(result));
}

}  // namespace

std::pair<Shape, Shape> read_slice_axes_and_steps(const Call& call, size_t start_count, size_t end_count) {
  Shape axes = call.has_input(3) ? call.get_integers(3)
                                 : source::to_integers(call.allocator.make_iota({static_cast<int64_t>(start_count)}));
  Shape steps = call.has_input(4) ? call.get_integers(4) : Shape(start_count, 1);
  if (end_count != start_count || axes.size() != start_count || steps.size() != start_count) {
    throw_malformed("starts, ends, axes and steps must not differ in length, but have ", start_count, ", ", end_count,
                    ", ", axes.size(), " and ", steps.size(), " elements");
  }
  return {std::move(axes), std::move(steps)};
}

std::vector<int64_t> compute_slice_indices(int64_t start, int64_t end, int64_t step, int64_t length) {
  if (step == 0) throw_malformed("steps contains 0, but must be positive or negative");
  const auto resolve_index = [&](int64_t index, int64_t min_index) {
    return std::min(std::max(index < 0 ? index + length : index, min_index), step > 0 ? length : length - 1);
  };
  std::vector<int64_t> positions;
  end = resolve_index(end, step > 0 ? 0 : -1);
  for (int64_t i = resolve_index(start, 0); step > 0 ? i < end : i > end; i += step) positions.push_back(i);
  return positions;
}

std::pair<Symbol, Symbol> get_split_range(const Call& call, const Symbol& length) {
  assert(call.output_index < call.node.outputs.size());
  const auto output_count = static_cast<double>(call.node.outputs.size());
  source::require_attribute_value(call.node, "num_outputs", std::ssize(call.node.outputs));
  if (!call.has_input(1)) {
    const Symbol chunk_size = (length / output_count).ceil();
    const auto index = static_cast<double>(call.output_index);
    return {(chunk_size * index).clamp_max(length), (chunk_size * (index + 1)).clamp_max(length)};
  }
  const std::vector<Symbol> sizes = call.get_symbolic(1).values;
  if (sizes.size() != call.node.outputs.size()) {
    throw_malformed("split has ", sizes.size(), " elements, but must have one per output (", call.node.outputs.size(),
                    ")");
  }
  Symbol begin = 0;
  for (size_t i = 0; i < call.output_index; ++i) begin = begin + sizes[i];
  const Symbol end = begin + sizes[call.output_index];
  check_range(begin.get_example_value(), 0, length.get_example_value(), "the start of an output of the split");
  check_range(end.get_example_value(), begin.get_example_value(), length.get_example_value(),
              "the end of an output of the split");
  return {begin, end};
}

std::vector<bool> find_unit_dimensions(const Call& call, const Shape& shape) {
  const Shape axes = call.get_integers(1);
  const bool is_unsqueeze = call.node.op == "Unsqueeze";
  std::vector<bool> is_unit(shape.size() + (is_unsqueeze ? axes.size() : 0));
  source::count_elements(Shape(is_unit.size(), 1));
  for (const int64_t axis : axes) is_unit[resolve_axis(axis, is_unit.size())] = true;
  if (std::count(is_unit.begin(), is_unit.end(), true) != std::ssize(axes))
    throw_malformed("axes = ", axes, " contains an axis twice");
  for (size_t axis = 0; !is_unsqueeze && axis < shape.size(); ++axis) {
    if (is_unit[axis] && shape[axis] != 1)
      throw_malformed("axis ", axis, " has extent ", shape[axis], ", but must be 1 to be removed");
    if (axes.empty()) is_unit[axis] = shape[axis] == 1;
  }
  return is_unit;
}

Shape infer_reshaped_shape(const Call& call, const Shape& shape) {
  const std::string& op = call.node.op;
  if (op == "Reshape") return resolve_reshape_target(call, shape);
  if (op == "Flatten") {
    const int64_t axis = source::get_int_attribute(call.node, "axis", 1);
    const auto split_point =
        shape.begin() + (axis == std::ssize(shape) ? shape.size() : resolve_axis(axis, shape.size()));
    return {source::count_elements({shape.begin(), split_point}), source::count_elements({split_point, shape.end()})};
  }
  const std::vector<bool> is_unit = find_unit_dimensions(call, shape);
  Shape result;
  for (size_t axis = 0, input_axis = 0; axis < is_unit.size(); ++axis) {
    if (op == "Unsqueeze") {
      result.push_back(is_unit[axis] ? 1 : shape[input_axis++]);
    } else if (!is_unit[axis]) {
      result.push_back(shape[axis]);
    }
  }
  return result;
}

Constant apply_movement(const Call& call, ArrayAllocator& allocator, const std::vector<const Constant*>& data) {
  assert(!data.empty());
  const std::string& op = call.node.op;
  const Constant& array = *data[0];
  if (op == "Concat") return allocator.concatenate(data, source::get_int_attribute(call.node, "axis", 1));
  if (op == "Slice") return slice_array(call, allocator, array);
  if (op == "Gather") return gather_array(call, allocator, array);
  if (op == "Tile") return tile_array(call, allocator, array);
  if (op == "Pad") return pad_array(call, allocator, array);
  if (op == "Expand") return allocator.expand(array, source::broadcast_shapes(array.shape, call.get_integers(1)));
  if (op == "Transpose") {
    return allocator.transpose(
        array, source::resolve_permutation(source::get_ints_attribute(call.node, "perm"), array.shape.size()));
  }
  if (op == "Split") {
    const size_t axis = resolve_axis(source::get_int_attribute(call.node, "axis", 0), array.shape.size());
    if (call.has_input(1)) call.get_constant(1);  // throws if the split sizes depend on the input size
    const auto [begin, end] = get_split_range(call, static_cast<double>(array.shape[axis]));
    return allocator.gather_along_axis(
        array, axis, compute_slice_indices(begin.get_example_value(), end.get_example_value(), 1, array.shape[axis]));
  }
  if (call.has_input(1)) call.get_constant(1);  // throws if the shape depends on the input size
  allocator.consume_budget(std::ssize(array.values));
  return {array.type, infer_reshaped_shape(call, array.shape), array.values};
}

Value fold_movement(const Call& call) {
  const size_t data_input_count = call.node.op == "Concat" ? std::max<size_t>(call.input_count(), 1) : 1;
  std::vector<const Constant*> data;
  for (size_t i = 0; i < data_input_count; ++i) {
    if (call.is_input<SymbolicTensor>(i) && call.node.op != "Pad") return move_symbolic(call, data_input_count);
    data.push_back(&call.get_constant(i));
  }
  ConstantValue result = make_constant_value(apply_movement(call, call.allocator, data));
  const ConstantValue& first_input = call.get_constant_value(0);
  result.is_restored = first_input.is_restored;
  if (data_input_count == 1 && first_input.scales) {
    result.scales = first_input.scales->values.size() == 1
                        ? first_input.scales
                        : make_constant_value(apply_movement(call, call.allocator, {first_input.scales.get()})).array;
    result.scale_origin = first_input.scale_origin;
  }
  return result;
}

}  // namespace octavo::lift
