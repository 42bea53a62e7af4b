#include "converter/lift/broadcast.h"

#include <algorithm>
#include <cassert>

#include "converter/source/attributes.h"
#include "format/limits.h"

namespace octavo::lift {
namespace {

using Axis = Factor::Axis;
using Kind = Symbol::Kind;
using source::throw_unsupported;

bool depends_on_image_size(const Symbol& length) {
  return length.depends_on(Kind::kHeight) || length.depends_on(Kind::kWidth);
}

// The layout that a rank-4 tensor has, or will have after broadcasting to `shape`.
std::optional<Axes> find_spatial_axes(const Builder& builder, const TensorView& tensor,
                                      const std::vector<Symbol>& shape) {
  if (tensor.rank() != 4) return std::nullopt;
  if (has_spatial_axis(tensor)) return infer_axes(tensor);
  if (depends_on_image_size(shape[1])) return kChannelsLast;
  if (depends_on_image_size(shape[3]) || !tensor.dimensions[1].empty()) return kChannelsFirst;
  if (!tensor.dimensions[3].empty()) return kChannelsLast;
  if (!builder.first_image_input)
    return shape[3].get_example_value() < shape[1].get_example_value() ? kChannelsLast : kChannelsFirst;
  return builder.layout == format::Layout::kChannelsLast ? kChannelsLast : kChannelsFirst;
}

// The axis of the node that a dimension of extent 1 maps to after broadcasting to `length`.
Axis choose_broadcast_axis(const TensorView& tensor, size_t dimension, const Symbol& length,
                           const std::optional<Axes>& spatial_axes) {
  const bool has_rows = has_axis(tensor, Axis::kY);
  const bool has_columns = has_axis(tensor, Axis::kX);
  if (spatial_axes && dimension == spatial_axes->y && !has_rows) return Axis::kY;
  if (spatial_axes && dimension == spatial_axes->x && !has_columns) return Axis::kX;
  if (length.is_constant()) return Axis::kChannel;
  if (has_rows && has_columns) {
    throw_unsupported("dimension ", dimension, " of ", describe_layout(tensor),
                      " is broadcast to an extent that depends on the input size, but only the height and width can be "
                      "dynamic. Export the model with a fixed size");
  }
  return has_columns || (!has_rows && length.depends_on(Kind::kHeight)) ? Axis::kY : Axis::kX;
}

// For a dimension whose extent is not 1, and which therefore must already have `length`.
void require_length(Builder& builder, const TensorView& tensor, size_t dimension, const Symbol& length) {
  const Symbol actual_extent = get_extent(builder, tensor, dimension);
  const bool is_batch = tensor.batch_dimension == dimension;
  if (length.is_constant()) {
    if (is_batch) {
      if (length.get_example_value() != actual_extent.get_example_value()) throw_unsupported(kAcrossBatchMessage);
      builder.specialize_batch(kAcrossBatchMessage);
    }
    if (actual_extent.is_constant()) {
      builder.suggest_channel_count(tensor.id, actual_extent.get_example_value(), length.get_example_value());
      source::broadcast_shapes({actual_extent.get_example_value()}, {length.get_example_value()});
    }
    // With a stored size, a constant equal to the extent at that size is taken to mean the extent.
    if (length.get_example_value() == actual_extent.get_example_value() && (is_batch || builder.has_stored_size))
      return;
  }
  builder.require_equal(actual_extent, length,
                        source::make_message("the shapes broadcast only if they are equal in dimension ", dimension));
}

// A recurrent state input has its own size, so its example size is unrelated to that of the tensor that it is added to.
bool is_independent_input_extent(const Builder& builder, const TensorView& tensor, size_t dimension,
                                 const Symbol& length) {
  if (builder.network[tensor.id].as<ir::Input>() == nullptr || tensor.id == builder.first_image_input) return false;
  const Dimension& factors = tensor.dimensions[dimension];
  return !builder.has_stored_size && factors.size() == 1 && factors[0].is_dynamic && length.is_dynamic() &&
         get_extent(builder, tensor, dimension).example_values() != length.example_values();
}

// Reduces `axis` of the constant to extent 1 if all slices along it are equal. Returns whether it did.
bool collapse_uniform_axis(source::ArrayAllocator& allocator, Constant& constant, size_t axis) {
  Constant first_slice = allocator.gather_along_axis(constant, axis, {0});
  if (allocator.expand(first_slice, constant.shape) != constant) return false;
  constant = std::move(first_slice);
  return true;
}

void suggest_size_from_shape(Builder& builder, const Shape& shape, const TensorView& reference) {
  PerAxis<int64_t> size;
  for (size_t dimension = 0; dimension < reference.rank(); ++dimension) {
    const Dimension& factors = reference.dimensions[dimension];
    if (factors.size() != 1 || !factors[0].is_dynamic) continue;
    (factors[0].axis == Axis::kY ? size.y : size.x) = shape[dimension];
  }
  if (size.y > 1 && size.x > 1) builder.suggest_size(reference.id, size, true);
}

// A flattened dimension may be height x width in one tensor and a single row in another. Flattens all to a row.
void match_flattening(Builder& builder, const std::vector<TensorView*>& tensors, size_t dimension) {
  const auto is_row = [&](const TensorView* tensor) {
    return has_axis(tensor->dimensions[dimension], Axis::kX) && !has_axis(*tensor, Axis::kY);
  };
  if (std::none_of(tensors.begin(), tensors.end(), is_row)) return;
  for (TensorView* tensor : tensors) {
    const Dimension& factors = tensor->dimensions[dimension];
    if (has_axis(factors, Axis::kX) && has_axis(factors, Axis::kY)) {
      *tensor = flatten_and_concatenate(builder, {*tensor}, dimension, FlattenMode::kOnePerPosition);
    }
  }
}

}  // namespace

TensorView as_tensor(Builder& builder, const Value& value) {
  if (const auto* tensor = std::get_if<TensorView>(&value)) return *tensor;
  assert(!std::holds_alternative<FailedValue>(value));
  const auto* symbolic = std::get_if<SymbolicTensor>(&value);
  const Constant* array = symbolic == nullptr ? std::get<ConstantValue>(value).array.get() : nullptr;
  const Shape& shape = symbolic != nullptr ? symbolic->shape : array->shape;
  const int32_t element_count =
      check_range(source::count_elements(shape), 1, format::kMaxChannels, "the element count of the broadcast value");
  const format::SizeExpression zero = Symbol().to_expression();
  std::vector<ir::Ramp::Plane> planes;
  planes.reserve(element_count);
  for (int32_t i = 0; i < element_count; ++i) {
    planes.push_back(
        {(symbolic != nullptr ? symbolic->values[i] : Symbol(array->values[i])).to_expression(), {zero, zero}});
  }
  const TensorView flat_tensor{.id = builder.add_ramp(std::move(planes), {1, 1}),
                               .dimensions = {make_dimension(Axis::kChannel, element_count)},
                               .type = symbolic != nullptr ? symbolic->type : array->type,
                               .batch_dimension = std::nullopt};
  return reshape_view(builder, flat_tensor, shape);
}

TensorView add_constant_tensor(Builder& builder, source::ArrayAllocator& allocator, const Constant& constant,
                               std::vector<Dimension> dimensions) {
  // Reshapes the constant to one dimension per factor, then transposes it to the order y, x, channels.
  Shape full_shape;
  Shape factor_shape;
  std::vector<Factor*> factors;
  for (Dimension& dimension : dimensions) {
    full_shape.push_back(1);
    for (Factor& factor : dimension) {
      full_shape.back() *= factor.size;
      factor_shape.push_back(factor.size);
      factors.push_back(&factor);
    }
  }
  std::vector<size_t> order;
  PerAxis<int32_t> size{1, 1};
  for (const Axis axis : {Axis::kY, Axis::kX, Axis::kChannel}) {
    for (size_t i = 0; i < factors.size(); ++i) {
      if (factors[i]->axis != axis) continue;
      order.push_back(i);
      if (axis == Axis::kChannel) continue;
      (axis == Axis::kY ? size.y : size.x) =
          check_range(factor_shape[i], 1, format::kMaxImageDimension, "the height or width of a constant input");
    }
  }
  int64_t channel_count = 1;
  for (auto factor = factors.rbegin(); factor != factors.rend(); ++factor) {
    if (!(*factor)->is_channel()) continue;
    (*factor)->stride = channel_count;
    channel_count *= (*factor)->size;
  }
  Constant expanded_constant = allocator.expand(constant, full_shape);
  expanded_constant.shape = factor_shape;
  const std::vector<double> values = allocator.transpose(expanded_constant, order).values;
  ir::FixedImage op{
      size, check_range(channel_count, 1, format::kMaxChannels, "the channel count"), {values.begin(), values.end()}};
  return {.id = builder.add_node(std::move(op), {}, channel_count, {size.y, size.x}),
          .dimensions = std::move(dimensions),
          .type = constant.type,
          .batch_dimension = std::nullopt};
}

Id broadcast_spatially(Builder& builder, Id id, const Size& size) {
  const Size& input_size = builder.get_size(id);
  if (const auto* ramp = builder.network[id].as<ir::Ramp>()) {
    std::vector<ir::Ramp::Plane> planes = ramp->planes;
    for (ir::Ramp::Plane& plane : planes) {
      if (!size.y.has_same_formula(input_size.y)) plane.slope.y = Symbol().to_expression();
      if (!size.x.has_same_formula(input_size.x)) plane.slope.x = Symbol().to_expression();
    }
    return builder.add_ramp(std::move(planes), size);
  }
  const ir::Resize op{.size = {size.y.to_expression(), size.x.to_expression()},
                      .coordinates = ir::Resize::Coordinates::kAsymmetric,
                      .nearest = ir::Resize::Nearest::kFloor};
  const auto is_broadcast_to_constant = [](const Symbol& input_extent, const Symbol& output_extent) {
    return output_extent.is_constant() && !output_extent.has_same_formula(input_extent);
  };
  if (is_broadcast_to_constant(input_size.y, size.y) || is_broadcast_to_constant(input_size.x, size.x)) {
    builder.specialize_size_if_stored("the height or width is broadcast to a constant size");
  }
  return builder.add_node(op, {id}, builder.get_channel_count(id), size);
}

TensorView broadcast_to(Builder& builder, TensorView tensor, std::vector<Symbol> shape) {
  if (shape.size() > tensor.rank()) tensor = insert_dimensions(tensor, 0, shape.size() - tensor.rank());
  shape.insert(shape.begin(), tensor.rank() - shape.size(), 1);
  // A view of windows that already has both axes can only gain channels, so it keeps its phases.
  const Size input_size = builder.get_size(tensor.id);
  if (input_size.y.get_example_value() == 1 || input_size.x.get_example_value() == 1 ||
      builder.network[tensor.id].as<ir::Input>() != nullptr)
    tensor = move_phases_to_channels(builder, tensor);
  const std::optional<Axes> spatial_axes = find_spatial_axes(builder, tensor, shape);
  Size size = builder.get_size(tensor.id);
  bool needs_spatial_broadcast = false;
  Shape channel_shape = make_channel_map(tensor).shape;
  for (size_t dimension = 0; dimension < tensor.rank(); ++dimension) {
    const Symbol& length = shape[dimension];
    if (length.equals_constant(1)) continue;
    if (length.get_example_value() < 1) {
      throw_unsupported("the output is empty: dimension ", dimension, " is ", length.get_example_value(),
                        ", but must be at least 1");
    }
    if (length.get_example_value() > 1) drop_unit_factor(builder, tensor, dimension);
    if (is_independent_input_extent(builder, tensor, dimension, length)) {
      const Symbol actual_extent = get_extent(builder, tensor, dimension);
      builder.add_size_condition((actual_extent - length).abs().clamp_max(actual_extent - 1),
                                 source::describe_node(*builder.node) + ": the input shapes do not broadcast");
      Factor& factor = tensor.dimensions[dimension][0];
      (factor.axis == Axis::kY ? size.y : size.x) = length;
      factor.size = length.get_example_value();
      needs_spatial_broadcast = true;
    } else if (!tensor.dimensions[dimension].empty() || tensor.batch_dimension == dimension) {
      require_length(builder, tensor, dimension, length);
    } else if (length.depends_on_batch()) {
      if (tensor.batch_dimension || !length.has_same_formula(builder.get_batch_size()))
        throw_unsupported(kAcrossBatchMessage);
      tensor.batch_dimension = dimension;
    } else if (const Axis axis = choose_broadcast_axis(tensor, dimension, length, spatial_axes);
               axis != Axis::kChannel) {
      (axis == Axis::kY ? size.y : size.x) = length;
      tensor.dimensions[dimension] = make_dimension(axis, length);
      needs_spatial_broadcast = true;
    } else {
      channel_shape[dimension] = length.get_example_value();
    }
  }
  tensor = gather_channels(builder, tensor, {tensor.id},
                           make_map_allocator().expand(make_channel_map(tensor), channel_shape));
  if (needs_spatial_broadcast) tensor.id = broadcast_spatially(builder, tensor.id, size);
  return tensor;
}

std::optional<Constant> as_constant(const Builder& builder, const TensorView& fill, const TensorView& target) {
  assert(fill.rank() == target.rank());
  const auto* ramp = builder.network[fill.id].as<ir::Ramp>();
  if (ramp == nullptr || builder.reads_batch_index(fill.id)) return std::nullopt;
  if (!std::ranges::all_of(ramp->planes, [](const auto& plane) { return get_constant_value(plane).has_value(); })) {
    return std::nullopt;
  }
  if (fill.batch_dimension &&
      (fill.batch_dimension != target.batch_dimension || !fill.dimensions[*fill.batch_dimension].empty()))
    return std::nullopt;
  for (size_t dimension = 0; dimension < fill.rank(); ++dimension) {
    if (!is_spatial(fill.dimensions[dimension])) continue;
    const Symbol actual_extent = get_extent(builder, fill, dimension);
    const Symbol target_extent = get_extent(builder, target, dimension);
    const bool is_stored = builder.has_stored_size && actual_extent.is_constant() &&
                           actual_extent.get_example_value() == target_extent.get_example_value();
    if (get_channel_extent(fill.dimensions[dimension]) != 1 ||
        !(actual_extent.has_same_formula(target_extent) || is_stored))
      return std::nullopt;
  }
  Constant constant = make_channel_map(fill);
  constant.type = fill.type;
  for (double& value : constant.values) value = *get_constant_value(ramp->planes[static_cast<size_t>(value)]);
  return constant;
}

Value broadcast_constant(Builder& builder, source::ArrayAllocator& allocator, Constant constant,
                         const TensorView& reference) {
  assert(constant.shape.size() == reference.rank());
  if (constant.values.empty())
    throw_unsupported("a constant input of shape ", constant.shape, " is empty; expected at least one element");
  if (reference.batch_dimension && constant.shape[*reference.batch_dimension] != 1) {
    builder.hints.needs_single_item |= constant.shape[*reference.batch_dimension] ==
                                       get_extent(builder, reference, *reference.batch_dimension).get_example_value();
    require_length(builder, reference, *reference.batch_dimension,
                   static_cast<double>(constant.shape[*reference.batch_dimension]));
    if (!collapse_uniform_axis(allocator, constant, *reference.batch_dimension)) {
      throw_unsupported("a constant input of shape ", constant.shape,
                        " differs between the items of the batch (dimension ", *reference.batch_dimension,
                        "), but must be the same for all. Export the model with a batch of 1");
    }
  }
  const Shape shape = constant.shape;
  bool varies_spatially = false;
  for (size_t dimension = 0; dimension < reference.rank(); ++dimension) {
    if (constant.shape[dimension] == 1 || !is_spatial(reference.dimensions[dimension])) continue;
    const Symbol length = get_extent(builder, reference, dimension);
    if (!length.is_constant() && !builder.has_stored_size) {
      suggest_size_from_shape(builder, shape, reference);
      builder.specialize_size("a constant input has a value for each pixel");
    }
    source::broadcast_shapes({shape[dimension]}, {length.get_example_value()});
    varies_spatially |= !collapse_uniform_axis(allocator, constant, dimension);
  }
  if (!varies_spatially) return make_constant_value(std::move(constant));
  std::vector<Dimension> dimensions = reference.dimensions;
  for (size_t dimension = 0; dimension < reference.rank(); ++dimension) {
    if (!is_spatial(dimensions[dimension])) {
      dimensions[dimension] = make_dimension(Axis::kChannel, static_cast<double>(constant.shape[dimension]));
    } else if (!get_extent(builder, reference, dimension).is_constant()) {
      builder.specialize_size("a constant input has a value for each pixel");
    }
  }
  return add_constant_tensor(builder, allocator, constant, std::move(dimensions));
}

TensorView broadcast_constant_to_tensor(Builder& builder, source::ArrayAllocator& allocator, const Constant& constant,
                                        const TensorView& reference) {
  if (constant.shape.size() != reference.rank()) {
    source::throw_malformed("the inputs must have the same rank, but the constant ", constant.shape, " has rank ",
                            constant.shape.size(), " and another input has rank ", reference.rank());
  }
  const Value value = broadcast_constant(builder, allocator, constant, reference);
  if (const auto* tensor = std::get_if<TensorView>(&value)) return *tensor;
  TensorView tensor = as_tensor(builder, value);
  tensor.batch_dimension = reference.batch_dimension;
  if (!has_spatial_axis(reference)) return tensor;
  Shape shape = make_channel_map(tensor).shape;
  TensorView layout = tensor;
  for (size_t dimension = 0; dimension < reference.rank(); ++dimension) {
    if (!is_spatial(reference.dimensions[dimension])) continue;
    layout.dimensions[dimension] = reference.dimensions[dimension];
    shape[dimension] = get_channel_extent(reference.dimensions[dimension]);
  }
  tensor = gather_channels(builder, layout, {tensor.id}, make_map_allocator().expand(make_channel_map(tensor), shape));
  tensor.id = broadcast_spatially(builder, tensor.id, builder.get_size(reference.id));
  return tensor;
}

void align_layouts(Builder& builder, const std::vector<TensorView*>& tensors) {
  assert(!tensors.empty());
  for (size_t dimension = 0; dimension < tensors[0]->rank(); ++dimension) {
    const auto is_spatial_dimension = [&](const TensorView* tensor) {
      return is_spatial(tensor->dimensions[dimension]);
    };
    const auto is_channel_dimension = [&](const TensorView* tensor) {
      return !is_spatial_dimension(tensor) && !tensor->dimensions[dimension].empty();
    };
    const auto spatial_tensor = std::find_if(tensors.begin(), tensors.end(), is_spatial_dimension);
    if (spatial_tensor == tensors.end()) continue;
    match_flattening(builder, tensors, dimension);
    for (TensorView* tensor : tensors) {
      if (!is_channel_dimension(tensor) || tensor->rank() != 4 || has_spatial_axis(*tensor)) continue;
      const Axes axes = infer_axes(**spatial_tensor);
      *tensor = make_view(builder, materialize_view(builder, *tensor, axes), axes, *tensor);
    }
    if (std::none_of(tensors.begin(), tensors.end(), is_channel_dimension)) continue;
    for (TensorView* tensor : tensors) *tensor = move_static_extent_to_channels(builder, *tensor, dimension);
  }
}

}  // namespace octavo::lift
