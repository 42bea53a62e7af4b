// Cyclic shifts, overlapping windows and interleaving: the ways in which attention layers reorder rows and columns.
//
// A shift or an unfolding adds ordinary nodes, which are correct but slow, and is recorded in Builder::axis_maps. An
// attention layer or an opposite shift then removes it, even from behind per-pixel layers, and those nodes are pruned.
#pragma once

#include "converter/lift/call.h"

namespace octavo::lift {

// The map along `axis` from which node `id` is computed by per-pixel layers, if its first inputs lead to one.
std::optional<AxisMap> find_axis_map(const Builder& builder, Id id, Factor::Axis axis);
// For each of `ids`, a node that equals it after applying `map`. Returns nullopt unless all have one.
std::optional<std::vector<Id>> remove_axis_map(Builder& builder, const std::vector<Id>& ids, const AxisMap& map);
Id add_axis_map(Builder& builder, Id input, const AxisMap& map);

// If the view has moved blocks of pixels within its windows next to the channels, as SRFormer's keys do, returns an
// equal view of a node that has those blocks in its channels. Otherwise returns `tensor`.
TensorView unshuffle_windows(Builder& builder, TensorView tensor);

// Along the selected axes, which have one dynamic factor and one phase, swaps the roles of the two by adding an
// Interleave node. The view keeps its values. The factor that is or becomes the phase gives the node's part_count.
TensorView interleave_view(Builder& builder, TensorView tensor, PerAxis<bool> axes, bool is_inverse);
// After a Reshape, interleaves the axes that were split into a constant outer and a dynamic inner extent, as in grid
// attention, and undoes that where they are merged again.
TensorView resolve_interleaving(Builder& builder, TensorView tensor, const std::vector<Symbol>& requested_shape);

}  // namespace octavo::lift
