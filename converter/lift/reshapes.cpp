// Operators that only change the view of a tensor: Reshape, Flatten, Squeeze, Unsqueeze and Transpose.
#include <algorithm>
#include <cassert>
#include <cmath>
#include <utility>

#include "converter/lift/axis_maps.h"
#include "converter/lift/call.h"
#include "format/error.h"

namespace octavo::lift {
namespace {

using source::throw_unsupported;

[[noreturn]] void throw_needs_single_item(Builder& builder) {
  builder.hints.needs_single_item = true;
  throw_unsupported("the output shape is valid only for a batch of 1. Export the model with a batch of 1");
}

// An export with dynamic axes may still contain traced shapes as constants. Infers the input size from such a shape:
// the height and width are adjacent, with one or two dimensions each, and the product of the others is C.
void suggest_traced_size(Builder& builder, const TensorView& tensor, const std::vector<Symbol>& requested_shape) {
  Shape shape;
  for (const Symbol& length : requested_shape) shape.push_back(length.is_constant() ? length.get_example_value() : -1);
  const auto multiply_extents = [&](size_t begin, size_t end) {
    double result = 1;
    for (size_t i = begin; i < end; ++i) result *= static_cast<double>(shape[i]);
    return result;
  };
  const double channel_count = builder.get_channel_count(tensor.id);
  PerAxis<double> best_size;
  for (const size_t dimensions_per_axis : {1, 2}) {
    for (size_t y = 1; y + 2 * dimensions_per_axis <= shape.size(); ++y) {
      const PerAxis<double> size{multiply_extents(y, y + dimensions_per_axis),
                                 multiply_extents(y + dimensions_per_axis, y + 2 * dimensions_per_axis)};
      const double channel_product =
          multiply_extents(1, y) * multiply_extents(y + 2 * dimensions_per_axis, shape.size());
      const bool matches_channels =
          channel_product < 0 ? std::fmod(channel_count, channel_product) == 0 : channel_product == channel_count;
      if (matches_channels && size.y > 0 && size.x > 0 && size.y * size.x > best_size.y * best_size.x) best_size = size;
    }
  }
  if (best_size.y <= 1 || best_size.x <= 1) return;
  const bool is_certain = multiply_extents(1, shape.size()) > 0;
  builder.suggest_size(tensor.id, {source::to_integer(best_size.y), source::to_integer(best_size.x)}, is_certain);
}

// The factors were regrouped at the example size. This ensures that the view has requested_shape at every other size.
void require_shape(Builder& builder, const TensorView& tensor, const std::vector<Symbol>& requested_shape) {
  assert(requested_shape.size() == tensor.rank());
  const bool has_inferred_extent = std::any_of(requested_shape.begin(), requested_shape.end(),
                                               [](const Symbol& length) { return length.equals_constant(-1); });
  for (size_t dimension = 0; dimension < tensor.rank(); ++dimension) {
    const Symbol& length = requested_shape[dimension];
    if (length.equals_constant(-1)) continue;
    if (length.is_constant() && tensor.batch_dimension == dimension) {
      // With another batch size the source would fail, or would mix items in the inferred (-1) dimension.
      if (has_inferred_extent && !builder.has_stored_batch) throw_needs_single_item(builder);
      if (!is_spatial(tensor.dimensions[dimension])) continue;
    }
    // With a stored size, a constant equal to the extent at that size is taken to mean the extent.
    if (length.is_constant() && builder.has_stored_size) continue;
    builder.require_equal(length, get_extent(builder, tensor, dimension),
                          "the new shape is valid only for some input sizes");
  }
}

size_t find_batch_hint(const TensorView& tensor, const std::vector<Symbol>& requested_shape) {
  auto it = std::find_if(requested_shape.begin(), requested_shape.end(), std::mem_fn(&Symbol::depends_on_batch));
  if (it == requested_shape.end() && tensor.batch_dimension != 0) {
    it = std::find_if(requested_shape.begin(), requested_shape.end(),
                      [](const Symbol& length) { return length.equals_constant(-1); });
  }
  return it == requested_shape.end() ? 0 : it - requested_shape.begin();
}

Value lift_reshape(const Call& call) {
  Builder& builder = call.builder;
  const TensorView& tensor = call.get_tensor(0);
  std::vector<Symbol> requested_shape = call.get_symbolic(1).values;
  for (size_t dimension = 0; dimension < std::min(requested_shape.size(), tensor.rank()); ++dimension) {
    if (requested_shape[dimension].equals_constant(0))
      requested_shape[dimension] = get_extent(builder, tensor, dimension);
  }
  try {
    const Shape shape = infer_reshaped_shape(call, get_example_shape(builder, tensor));
    const TensorView result = resolve_interleaving(
        builder,
        reshape_view(builder, unshuffle_windows(builder, tensor), shape, find_batch_hint(tensor, requested_shape)),
        requested_shape);
    require_shape(builder, result, requested_shape);
    return materialize_pixel_shuffle(builder, result);
  } catch (const Error&) {
    if (has_spatial_axis(tensor)) suggest_traced_size(builder, tensor, requested_shape);
    throw;
  }
}

Value lift_flatten(const Call& call) {
  const TensorView& tensor = call.get_tensor(0);
  const int64_t axis = source::get_int_attribute(call.node, "axis", 1);
  const bool is_batch_after_axis = std::cmp_greater_equal(tensor.batch_dimension.value_or(0),
                                                          axis < 0 ? axis + std::ssize(tensor.dimensions) : axis);
  return reshape_view(call.builder, tensor, infer_reshaped_shape(call, get_example_shape(call.builder, tensor)),
                      is_batch_after_axis ? 1 : 0);
}

Value lift_unsqueeze(const Call& call) {
  TensorView tensor = call.get_tensor(0);
  const std::vector<bool> is_new = find_unit_dimensions(call, get_example_shape(call.builder, tensor));
  for (size_t dimension = 0; dimension < is_new.size(); ++dimension) {
    if (is_new[dimension]) tensor = insert_dimensions(tensor, dimension, 1);
  }
  return materialize_pixel_shuffle(call.builder, tensor);
}

Value lift_squeeze(const Call& call) {
  Builder& builder = call.builder;
  TensorView tensor = call.get_tensor(0);
  const std::vector<bool> is_removed = find_unit_dimensions(call, get_example_shape(builder, tensor));
  for (size_t dimension = is_removed.size(); dimension-- > 0;) {
    if (is_removed[dimension]) {
      if (tensor.batch_dimension == dimension) throw_needs_single_item(builder);
      drop_unit_factor(builder, tensor, dimension);
      tensor = erase_dimension(tensor, dimension);
    } else if (call.get_integers(1).empty() && tensor.batch_dimension != dimension) {
      builder.require_equal(get_extent(builder, tensor, dimension).clamp_max(2), 2,
                            "without axes, Squeeze would also remove a height or width of 1");
    }
  }
  return materialize_pixel_shuffle(builder, tensor);
}

Value lift_transpose(const Call& call) {
  const TensorView& tensor = call.get_tensor(0);
  return transpose_view(tensor,
                        source::resolve_permutation(source::get_ints_attribute(call.node, "perm"), tensor.rank()));
}

}  // namespace

void register_reshape_operators(OperatorTable& table) {
  const OperatorProperties squeeze_properties{.changes_dimensions = true, .legacy_attributes = {"axes"}};
  table.insert({{"Flatten", {fold_or_lift<lift_flatten>, {.changes_dimensions = true}}},
                {"Reshape", {fold_or_lift<lift_reshape>, {.changes_dimensions = true, .legacy_attributes = {"shape"}}}},
                {"Squeeze", {fold_or_lift<lift_squeeze>, squeeze_properties}},
                {"Transpose", fold_or_lift<lift_transpose>},
                {"Unsqueeze", {fold_or_lift<lift_unsqueeze>, squeeze_properties}}});
}

}  // namespace octavo::lift
