// Broadcasting along the batch, channel and spatial axes.
#pragma once

#include "converter/lift/views.h"

namespace octavo::lift {

// Returns a TensorView unchanged. A constant or symbolic value becomes a 1x1 node with one channel per element.
TensorView as_tensor(Builder& builder, const Value& value);

// Adds a constant that varies spatially, broadcast to `dimensions`, which must have no phases.
TensorView add_constant_tensor(Builder& builder, source::ArrayAllocator& allocator, const Constant& constant,
                               std::vector<Dimension> dimensions);

// Broadcasts a node whose height or width is 1 to `size`.
Id broadcast_spatially(Builder& builder, Id id, const Size& size);

// ONNX's Expand.
TensorView broadcast_to(Builder& builder, TensorView tensor, std::vector<Symbol> shape);

// If `fill` only repeats constants along spatial axes that `target` also has, the equivalent constant operand.
std::optional<Constant> as_constant(const Builder& builder, const TensorView& fill, const TensorView& target);

// Prepares a constant of the rank of `reference` for broadcasting against it. Returns a constant with extent 1 along
// the batch and spatial dimensions or, if it varies spatially, a TensorView with the size of `reference`.
Value broadcast_constant(Builder& builder, source::ArrayAllocator& allocator, Constant constant,
                         const TensorView& reference);
// Like broadcast_constant(), but always returns a TensorView.
TensorView broadcast_constant_to_tensor(Builder& builder, source::ArrayAllocator& allocator, const Constant& constant,
                                        const TensorView& reference);

// A small static dimension may be spatial in one tensor and channels in another. Converts them to a common layout.
void align_layouts(Builder& builder, const std::vector<TensorView*>& tensors);

}  // namespace octavo::lift
