// Operations on tensor views. They add Rearrange nodes to the network only where data has to move.
#pragma once

#include <optional>

#include "converter/lift/builder.h"

namespace octavo::lift {

// The dimensions of a rank-4 tensor that contain the channels, the height and the width.
struct Axes {
  size_t channel = 1;
  size_t y = 2;
  size_t x = 3;
};
inline constexpr Axes kChannelsFirst{1, 2, 3};
inline constexpr Axes kChannelsLast{3, 1, 2};

inline constexpr const char* kAcrossBatchMessage =
    "the operator works across the batch dimension, but batch items must be independent. Apply it to other "
    "dimensions, or export the model with a batch of 1";

// For error messages: "[batch, 64 channels, height x width]".
std::string describe_layout(const TensorView& tensor);

bool has_axis(const Dimension& dimension, Factor::Axis axis);
bool has_axis(const TensorView& tensor, Factor::Axis axis);
bool is_spatial(const Dimension& dimension);
bool has_spatial_axis(const TensorView& tensor);
// Whether dimension 0 is only the batch, or has extent 1.
bool has_leading_batch(const TensorView& tensor);
// A dimension that consists of one entire axis.
Dimension make_dimension(Factor::Axis axis, const Symbol& length);
// Whether equal indices along `a` and `b` address the same pixel and the same entry of their channel maps.
bool has_same_factors(const Dimension& a, const Dimension& b);
int64_t get_channel_extent(const Dimension& dimension);
Symbol get_extent(const Builder& builder, const TensorView& tensor, size_t dimension);
Shape get_example_shape(const Builder& builder, const TensorView& tensor);

// The canonical rank-4 view of a node, with the element type of `reference`.
TensorView make_view(const Builder& builder, Id id, Axes axes, const TensorView& reference = {});
// The layout that best matches the factors of a rank-4 view.
Axes infer_axes(const TensorView& tensor);
// Returns a node whose channels, height and width are the dimensions `axes` of the view.
Id materialize_view(Builder& builder, const TensorView& tensor, Axes axes);

TensorView transpose_view(TensorView tensor, const std::vector<size_t>& permutation);
// `shape` is the shape at the first example size. batch_hint selects among dimensions that could contain the batch.
TensorView reshape_view(Builder& builder, TensorView tensor, const Shape& shape, size_t batch_hint = 0);
TensorView insert_dimensions(TensorView tensor, size_t position, size_t dimension_count);
TensorView erase_dimension(TensorView tensor, size_t position);  // it must have no factors and not be the batch
// Removes a spatial factor whose example size is 1, and requires it to be 1 at run time.
void drop_unit_factor(Builder& builder, TensorView& tensor, size_t dimension);
TensorView drop_unit_factors(Builder& builder, TensorView tensor);
// Converts a small static height or width to channels, and leaves other dimensions unchanged. Detection heads produce
// such dimensions, for example the four coordinates of a box.
TensorView move_static_extent_to_channels(Builder& builder, TensorView tensor, size_t dimension);
// If the view is a complete pixel shuffle or unshuffle, adds the node that performs it.
TensorView materialize_pixel_shuffle(Builder& builder, const TensorView& tensor);
// All factors from outermost to innermost, with contiguous factors of one axis merged.
Dimension flatten_factors(const TensorView& tensor);

// The output channels are ordered by row in the block, column in the block, and input channel.
Id add_space_to_depth(Builder& builder, Id id, PerAxis<int32_t> block);
// The factor of that result which corresponds to a phase within the block. channel_count is that of the input.
Factor convert_phase_to_channels(const Factor& phase, PerAxis<int32_t> block, int64_t channel_count);
// Converts the phases of the height and width to channels, as make_channel_map() requires.
TensorView move_phases_to_channels(Builder& builder, TensorView tensor);

// An index array with the view's channel extents: each element is the node's channel at that position, plus
// first_channel. Applying a slice or concatenation to the maps gives the channels that the result reads.
Constant make_channel_map(const TensorView& tensor, int64_t first_channel = 0);
// Gathers the channels index_map from the concatenated `inputs`. The result has the spatial factors of `reference`.
TensorView gather_channels(Builder& builder, TensorView reference, const std::vector<Id>& inputs,
                           const Constant& index_map);
// Returns an equal view of a node whose channels are in the row-major order of the dimensions.
TensorView canonicalize_channel_order(Builder& builder, const TensorView& tensor);

// Concatenates tensors along a dimension that contains all their spatial factors, as detection heads do. The result is
// a node of height 1, with as many channels per pixel as possible or with one pixel per index along `dimension`.
enum class FlattenMode : uint8_t { kMaxChannels, kOnePerPosition };
TensorView flatten_and_concatenate(Builder& builder, const std::vector<TensorView>& parts, size_t dimension,
                                   FlattenMode mode = FlattenMode::kMaxChannels);

// An allocator whose budget suffices for one operation on channel maps.
source::ArrayAllocator make_map_allocator();

}  // namespace octavo::lift
