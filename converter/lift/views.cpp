#include "converter/lift/views.h"

#include <algorithm>
#include <cassert>
#include <deque>
#include <numeric>

#include "converter/source/attributes.h"
#include "format/limits.h"

namespace octavo::lift {
namespace {

using Axis = Factor::Axis;
using source::throw_unsupported;

std::vector<int32_t> to_sources(const Constant& index_map) {
  return {index_map.values.begin(), index_map.values.end()};
}

// Whether the dynamic factor of `axis` is the outermost factor of `dimension`, or is absent because its extent is 1.
bool is_outermost_factor(const TensorView& tensor, size_t dimension, Axis axis) {
  for (size_t dimension_index = 0; dimension_index < tensor.rank(); ++dimension_index) {
    const Dimension& factors = tensor.dimensions[dimension_index];
    for (size_t i = 0; i < factors.size(); ++i) {
      if (factors[i].is_dynamic && factors[i].axis == axis && (dimension_index != dimension || i != 0)) return false;
    }
  }
  return true;
}

Symbol get_factor_extent(const Builder& builder, Id id, const Factor& factor) {
  if (!factor.is_dynamic) return static_cast<double>(factor.size);
  return select_axis(factor.axis, builder.get_size(id)) / static_cast<double>(factor.stride);
}

// Splits off and returns an outer factor of `size`, which inherits is_dynamic. `factor` becomes the inner factor.
Factor split_outer_factor(Factor& factor, int64_t size) {
  assert(size > 1 && factor.size % size == 0);
  const int64_t inner_size = factor.size / size;
  const Factor outer_factor{factor.axis, size, factor.stride * inner_size, factor.is_dynamic};
  factor = {factor.axis, inner_size, factor.stride, false};
  return outer_factor;
}

// Pops factors whose sizes multiply to `length`, splitting the last one if necessary.
Dimension take_leading_factors(std::deque<Factor>& queue, int64_t length) {
  Dimension factors;
  for (int64_t remaining_extent = length; remaining_extent > 1; remaining_extent /= factors.back().size) {
    if (!queue.empty() && remaining_extent % queue.front().size == 0) {
      factors.push_back(queue.front());
      queue.pop_front();
    } else if (!queue.empty() && queue.front().size % remaining_extent == 0) {
      factors.push_back(split_outer_factor(queue.front(), remaining_extent));
    } else {
      throw_unsupported(
          "the new shape cuts across the channels, height or width: a dimension of ", length,
          " is not a product of consecutive factors of those axes. Reshape only by splitting or merging dimensions");
    }
  }
  return factors;
}

// The batch must be the outermost factor of a new dimension that has as many elements before it as the old one had.
size_t find_batch_dimension(const Builder& builder, const TensorView& tensor, const Shape& shape, size_t batch_hint) {
  assert(tensor.batch_dimension);
  const Shape input_shape = get_example_shape(builder, tensor);
  const int64_t outer_size =
      source::count_elements({input_shape.begin(), input_shape.begin() + *tensor.batch_dimension});
  const auto can_contain_batch = [&](size_t dimension) {
    return dimension < shape.size() && shape[dimension] % builder.example_batch_size == 0 &&
           source::count_elements({shape.begin(), shape.begin() + dimension}) == outer_size;
  };
  if (can_contain_batch(batch_hint)) return batch_hint;
  for (size_t dimension = 0; dimension < shape.size(); ++dimension) {
    if (can_contain_batch(dimension)) return dimension;
  }
  throw_unsupported("the new shape ", shape,
                    " mixes the items of the batch, which must be independent. Keep the batch size as a dimension, or "
                    "export the model with a batch of 1");
}

}  // namespace

source::ArrayAllocator make_map_allocator() { return source::ArrayAllocator(int64_t{16} * format::kMaxChannels); }

std::string describe_layout(const TensorView& tensor) {
  std::string layout;
  for (size_t dimension = 0; dimension < tensor.rank(); ++dimension) {
    std::string factors = tensor.batch_dimension == dimension ? "batch" : "";
    for (const Factor& factor : tensor.dimensions[dimension]) {
      if (!factors.empty()) factors += " x ";
      if (factor.is_dynamic) {
        factors += factor.axis == Axis::kY ? "height" : "width";
        if (factor.stride > 1) factors += source::make_message("/", factor.stride);
      } else {
        factors += source::make_message(factor.size, factor.is_channel()       ? " channels"
                                                     : factor.axis == Axis::kY ? " rows"
                                                                               : " columns");
      }
    }
    layout += (dimension == 0 ? "" : ", ") + (factors.empty() ? "1" : factors);
  }
  return "[" + layout + "]";
}

bool has_axis(const Dimension& dimension, Axis axis) {
  return std::any_of(dimension.begin(), dimension.end(), [&](const Factor& factor) { return factor.axis == axis; });
}

bool has_axis(const TensorView& tensor, Axis axis) { return has_axis(flatten_factors(tensor), axis); }

bool is_spatial(const Dimension& dimension) { return has_axis(dimension, Axis::kY) || has_axis(dimension, Axis::kX); }

bool has_spatial_axis(const TensorView& tensor) { return is_spatial(flatten_factors(tensor)); }

bool has_leading_batch(const TensorView& tensor) {
  return tensor.rank() > 0 && tensor.dimensions[0].empty() && tensor.batch_dimension.value_or(0) == 0;
}

Dimension make_dimension(Axis axis, const Symbol& length) {
  return length.equals_constant(1) ? Dimension{}
                                   : Dimension{{axis, length.get_example_value(), 1, axis != Axis::kChannel}};
}

bool has_same_factors(const Dimension& a, const Dimension& b) {
  if (!is_spatial(a) && !is_spatial(b)) return get_channel_extent(a) == get_channel_extent(b);
  return std::equal(a.begin(), a.end(), b.begin(), b.end(), [](const Factor& lhs, const Factor& rhs) {
    return lhs.axis == rhs.axis && (!lhs.is_channel() || lhs.size == rhs.size);
  });
}

int64_t get_channel_extent(const Dimension& dimension) {
  int64_t product = 1;
  for (const Factor& factor : dimension) product *= factor.is_channel() ? factor.size : 1;
  return product;
}

Symbol get_extent(const Builder& builder, const TensorView& tensor, size_t dimension) {
  assert(dimension < tensor.rank());
  Symbol product = tensor.batch_dimension == dimension ? builder.get_batch_size() : 1;
  for (const Factor& factor : tensor.dimensions[dimension])
    product = product * get_factor_extent(builder, tensor.id, factor);
  return product;
}

Shape get_example_shape(const Builder& builder, const TensorView& tensor) {
  Shape shape;
  for (size_t dimension = 0; dimension < tensor.rank(); ++dimension) {
    shape.push_back(get_extent(builder, tensor, dimension).get_example_value());
  }
  return shape;
}

TensorView make_view(const Builder& builder, Id id, Axes axes, const TensorView& reference) {
  TensorView tensor{id, std::vector<Dimension>(4), reference.type, reference.scale, reference.zero_point};
  if (builder.is_single_item() || !reference.batch_dimension) tensor.batch_dimension.reset();
  tensor.dimensions[axes.channel] = make_dimension(Axis::kChannel, builder.get_channel_count(id));
  tensor.dimensions[axes.y] = make_dimension(Axis::kY, builder.get_size(id).y);
  tensor.dimensions[axes.x] = make_dimension(Axis::kX, builder.get_size(id).x);
  return tensor;
}

Axes infer_axes(const TensorView& tensor) {
  if (tensor.rank() != 4) {
    throw_unsupported("the input has the layout ", describe_layout(tensor),
                      ", but must have 4 dimensions: batch, channels, height and width");
  }
  std::optional<Axes> first_match;
  for (const Axes axes : {kChannelsFirst, kChannelsLast, Axes{2, 1, 3}, Axes{1, 3, 2}, Axes{3, 2, 1}, Axes{2, 3, 1}}) {
    if (!is_outermost_factor(tensor, axes.y, Axis::kY) || !is_outermost_factor(tensor, axes.x, Axis::kX)) continue;
    if (get_channel_extent(tensor.dimensions[axes.y]) * get_channel_extent(tensor.dimensions[axes.x]) == 1) return axes;
    if (!first_match) first_match = axes;
  }
  return first_match.value_or(kChannelsFirst);
}

Id materialize_view(Builder& builder, const TensorView& tensor, Axes axes) {
  if (tensor.rank() != 4) {
    throw_unsupported(
        "the input has the layout ", describe_layout(tensor),
        ", but only 2-D images are supported, which have 4 dimensions: batch, channels, height and width");
  }
  if (!has_leading_batch(tensor)) throw_unsupported(kAcrossBatchMessage);
  // A detection head may have flattened the height and width into one dimension.
  if (has_axis(tensor.dimensions[axes.x], Axis::kY) && has_axis(tensor.dimensions[axes.x], Axis::kX)) {
    return materialize_view(builder, flatten_and_concatenate(builder, {tensor}, axes.x, FlattenMode::kOnePerPosition),
                            axes);
  }
  if (!is_outermost_factor(tensor, axes.y, Axis::kY) || !is_outermost_factor(tensor, axes.x, Axis::kX)) {
    throw_unsupported("the input has the layout ", describe_layout(tensor), ", but the height must be in dimension ",
                      axes.y, " and the width in dimension ", axes.x,
                      ": a preceding Transpose or Reshape swaps the height and width, or mixes them with the channels. "
                      "Undo it before this operator");
  }
  const TensorView nhwc_tensor =
      transpose_view(move_phases_to_channels(builder, tensor), {0, axes.y, axes.x, axes.channel});
  const Constant index_map = make_channel_map(nhwc_tensor);
  const PerAxis<int32_t> block{check_range(index_map.shape[1], 1, format::kMaxBlockSize, "the block size"),
                               check_range(index_map.shape[2], 1, format::kMaxBlockSize, "the block size")};
  return builder.add_rearrange({block, to_sources(index_map)}, {nhwc_tensor.id});
}

TensorView materialize_pixel_shuffle(Builder& builder, const TensorView& tensor) {
  if (tensor.rank() != 4 || !has_leading_batch(tensor)) return tensor;
  const Axes axes = infer_axes(tensor);
  for (const auto& [dimension, axis] : {std::pair(axes.y, Axis::kY), std::pair(axes.x, Axis::kX)}) {
    const Dimension& factors = tensor.dimensions[dimension];
    if (!has_axis(factors, axis) || !is_outermost_factor(tensor, dimension, axis) || get_channel_extent(factors) > 16)
      return tensor;
  }
  const bool is_canonical = tensor.dimensions[axes.y].size() + tensor.dimensions[axes.x].size() == 2 &&
                            !is_spatial(tensor.dimensions[axes.channel]);
  return is_canonical ? tensor : make_view(builder, materialize_view(builder, tensor, axes), axes, tensor);
}

TensorView transpose_view(TensorView tensor, const std::vector<size_t>& permutation) {
  assert(permutation.size() == tensor.rank());
  if (tensor.batch_dimension)
    tensor.batch_dimension =
        std::find(permutation.begin(), permutation.end(), *tensor.batch_dimension) - permutation.begin();
  const std::vector<Dimension> input_dimensions = tensor.dimensions;
  for (size_t i = 0; i < input_dimensions.size(); ++i) tensor.dimensions[i] = input_dimensions[permutation[i]];
  return tensor;
}

Dimension flatten_factors(const TensorView& tensor) {
  Dimension flat_factors;
  for (const Dimension& dimension : tensor.dimensions) {
    for (const Factor& factor : dimension) {
      if (!flat_factors.empty() && flat_factors.back().axis == factor.axis &&
          flat_factors.back().stride == factor.stride * factor.size && !factor.is_dynamic) {
        flat_factors.back().size *= factor.size;
        flat_factors.back().stride = factor.stride;
      } else {
        flat_factors.push_back(factor);
      }
    }
  }
  return flat_factors;
}

TensorView insert_dimensions(TensorView tensor, size_t position, size_t dimension_count) {
  assert(position <= tensor.rank());
  tensor.dimensions.insert(tensor.dimensions.begin() + position, dimension_count, Dimension{});
  if (tensor.batch_dimension && *tensor.batch_dimension >= position) *tensor.batch_dimension += dimension_count;
  return tensor;
}

TensorView erase_dimension(TensorView tensor, size_t position) {
  assert(tensor.dimensions[position].empty() && tensor.batch_dimension != position);
  tensor.dimensions.erase(tensor.dimensions.begin() + position);
  if (tensor.batch_dimension && *tensor.batch_dimension > position) --*tensor.batch_dimension;
  return tensor;
}

void drop_unit_factor(Builder& builder, TensorView& tensor, size_t dimension) {
  std::erase_if(tensor.dimensions[dimension], [&](const Factor& factor) {
    if (factor.size != 1) return false;
    builder.require_equal(get_factor_extent(builder, tensor.id, factor), 1,
                          "the operator requires a height or width of 1");
    return true;
  });
}

TensorView drop_unit_factors(Builder& builder, TensorView tensor) {
  for (size_t dimension = 0; dimension < tensor.rank(); ++dimension) drop_unit_factor(builder, tensor, dimension);
  return tensor;
}

TensorView move_static_extent_to_channels(Builder& builder, TensorView tensor, size_t dimension) {
  constexpr int64_t kMaxStaticExtent = 32;
  Dimension& factors = tensor.dimensions[dimension];
  if (factors.size() == 1 && factors[0].size <= kMaxStaticExtent &&
      get_factor_extent(builder, tensor.id, factors[0]).is_constant()) {
    factors[0].is_dynamic = false;
  }
  return move_phases_to_channels(builder, tensor);
}

// A Reshape preserves the row-major order. So all factors are queued in that order, and each new dimension takes
// factors from the front. With C = 8, the shape [2, 4 * H, W] splits the queue C H W into (C/4) (C%4 H) (W).
TensorView reshape_view(Builder& builder, TensorView tensor, const Shape& shape, size_t batch_hint) {
  Shape item_shape = shape;
  if (tensor.batch_dimension) {
    tensor.batch_dimension = find_batch_dimension(builder, tensor, shape, batch_hint);
    item_shape[*tensor.batch_dimension] /= builder.example_batch_size;
  }
  const Dimension flat_factors = flatten_factors(drop_unit_factors(builder, tensor));
  std::deque<Factor> queue(flat_factors.begin(), flat_factors.end());
  tensor.dimensions.clear();
  for (const int64_t length : item_shape) tensor.dimensions.push_back(take_leading_factors(queue, length));
  return tensor;
}

Id add_space_to_depth(Builder& builder, Id id, PerAxis<int32_t> block) {
  // Each phase's size is rounded up separately, so a size that `block` does not divide is an error, not a silent crop.
  const Size size = builder.get_size(id);
  const int32_t channel_count = builder.get_channel_count(id);
  std::vector<Id> phases;
  for (int32_t y = 0; y < block.y; ++y) {
    for (int32_t x = 0; x < block.x; ++x) {
      const Size phase_size{((size.y - y) / block.y).ceil(), ((size.x - x) / block.x).ceil()};
      const format::PadSlice op{{Symbol(y).to_expression(), Symbol(x).to_expression()},
                                {phase_size.y.to_expression(), phase_size.x.to_expression()},
                                block};
      phases.push_back(builder.add_node(ir::PadSlice{op}, {id}, channel_count, phase_size));
    }
  }
  return builder.add_rearrange(
      {.source_channels = to_sources(make_map_allocator().make_iota({std::ssize(phases) * channel_count}))}, phases);
}

Factor convert_phase_to_channels(const Factor& phase, PerAxis<int32_t> block, int64_t channel_count) {
  return {Axis::kChannel, phase.size, phase.stride * channel_count * (phase.axis == Axis::kY ? block.x : 1)};
}

TensorView move_phases_to_channels(Builder& builder, TensorView tensor) {
  PerAxis<int32_t> block{1, 1};
  for (const Dimension& dimension : tensor.dimensions) {
    for (const Factor& factor : dimension) {
      if (factor.is_channel() || factor.is_dynamic) continue;
      int32_t& size = factor.axis == Axis::kY ? block.y : block.x;
      size = check_range(size * factor.size, 1, 32, "the space-to-depth block size");
    }
  }
  if (block.y * block.x == 1) return tensor;
  const int32_t channel_count = builder.get_channel_count(tensor.id);
  tensor.id = add_space_to_depth(builder, tensor.id, block);
  for (Dimension& dimension : tensor.dimensions) {
    for (Factor& factor : dimension) {
      if (factor.is_dynamic) {
        factor.stride = 1;
      } else if (!factor.is_channel()) {
        factor = convert_phase_to_channels(factor, block, channel_count);
      }
    }
  }
  return tensor;
}

Constant make_channel_map(const TensorView& tensor, int64_t first_channel) {
  Constant index_map{DataType::kInt64, {}, {static_cast<double>(first_channel)}};
  for (const Dimension& dimension : tensor.dimensions) {
    index_map.shape.push_back(get_channel_extent(dimension));
    for (const Factor& factor : dimension) {
      if (!factor.is_channel()) continue;
      std::vector<double> refined_values;
      for (const double channel : index_map.values) {
        for (int64_t i = 0; i < factor.size; ++i)
          refined_values.push_back(channel + static_cast<double>(i * factor.stride));
      }
      index_map.values = std::move(refined_values);
    }
  }
  return index_map;
}

TensorView gather_channels(Builder& builder, TensorView reference, const std::vector<Id>& inputs,
                           const Constant& index_map) {
  assert(index_map.shape.size() == reference.rank());
  if (index_map.values.empty())
    throw_unsupported("the output is empty: it has no channels. Check the indices or slice bounds");
  reference.id = builder.add_rearrange({.source_channels = to_sources(index_map)}, inputs);
  int64_t stride = 1;
  for (size_t index = reference.rank(); index-- > 0;) {
    Dimension& dimension = reference.dimensions[index];
    if (!is_spatial(dimension)) dimension = make_dimension(Axis::kChannel, static_cast<double>(index_map.shape[index]));
    if (get_channel_extent(dimension) != index_map.shape[index]) {
      throw_unsupported("dimension ", index, " of ", describe_layout(reference),
                        " contains the height or width, so it cannot be repeated or concatenated in this layout");
    }
    for (auto factor = dimension.rbegin(); factor != dimension.rend(); ++factor) {
      if (!factor->is_channel()) continue;
      factor->stride = stride;
      stride *= factor->size;
    }
  }
  return reference;
}

TensorView canonicalize_channel_order(Builder& builder, const TensorView& tensor) {
  const TensorView canonical = move_phases_to_channels(builder, tensor);
  return gather_channels(builder, canonical, {canonical.id}, make_channel_map(canonical));
}

TensorView flatten_and_concatenate(Builder& builder, const std::vector<TensorView>& parts, size_t dimension,
                                   FlattenMode mode) {
  assert(!parts.empty() && dimension < parts[0].rank());
  if (!std::all_of(parts.begin(), parts.end(), has_leading_batch) || dimension == 0) {
    // Anchor grids have no batch dimension, so one is added temporarily.
    std::vector<TensorView> batched_parts;
    for (const TensorView& part : parts) {
      if (part.batch_dimension) throw_unsupported(kAcrossBatchMessage);
      batched_parts.push_back(insert_dimensions(part, 0, 1));
    }
    return erase_dimension(flatten_and_concatenate(builder, batched_parts, dimension + 1, mode), 0);
  }
  std::vector<size_t> permutation(parts[0].rank());
  std::iota(permutation.begin(), permutation.end(), 0);
  std::swap(permutation[1], permutation[dimension]);

  // Channel factors outside the spatial ones, such as YOLO's anchors, split a part into consecutive chunks.
  std::vector<Id> chunks;
  TensorView result;
  int64_t channels_per_pixel = 0;
  Symbol element_count = 0;
  for (const TensorView& part : parts) {
    result = canonicalize_channel_order(builder, transpose_view(part, permutation));
    const Dimension& factors = result.dimensions[1];
    auto factor = std::find_if_not(factors.begin(), factors.end(), std::mem_fn(&Factor::is_channel));
    const int64_t outer_size = factor == factors.end() ? 1 : get_channel_extent({factors.begin(), factor});
    for (const Axis axis : {Axis::kY, Axis::kX}) factor += factor != factors.end() && factor->axis == axis ? 1 : 0;
    if (is_spatial({factor, factors.end()}) ||
        std::any_of(result.dimensions.begin() + 2, result.dimensions.end(), is_spatial)) {
      throw_unsupported("an input has the layout ", describe_layout(part), ", but dimension ", dimension,
                        " must contain the height and then the width. Only tensors of 4 dimensions can be concatenated "
                        "along just one of them");
    }
    const auto chunk_channel_count = static_cast<int32_t>(builder.get_channel_count(result.id) / outer_size);
    for (int32_t first_channel = 0; first_channel < builder.get_channel_count(result.id);
         first_channel += chunk_channel_count) {
      ir::Rearrange chunk{.source_channels = std::vector<int32_t>(chunk_channel_count)};
      std::iota(chunk.source_channels.begin(), chunk.source_channels.end(), first_channel);
      chunks.push_back(builder.add_rearrange(chunk, {result.id}));
    }
    channels_per_pixel = std::gcd(channels_per_pixel, int64_t{chunk_channel_count});
    element_count =
        builder.get_size(result.id).y * builder.get_size(result.id).x * builder.get_channel_count(result.id) +
        element_count;
  }
  int64_t inner_size = 1;
  for (size_t dimension_index = 2; dimension_index < result.rank(); ++dimension_index)
    inner_size *= get_channel_extent(result.dimensions[dimension_index]);
  if (mode == FlattenMode::kOnePerPosition) channels_per_pixel = inner_size;
  const Symbol width = element_count / static_cast<double>(channels_per_pixel);
  result.id =
      builder.add_node(ir::Flatten{static_cast<int32_t>(channels_per_pixel)}, chunks, channels_per_pixel, {1, width});
  result.dimensions[1] = make_dimension(Axis::kX, width);
  if (channels_per_pixel > inner_size)
    result.dimensions[1].push_back({Axis::kChannel, channels_per_pixel / inner_size, inner_size});
  return transpose_view(result, permutation);
}

}  // namespace octavo::lift
