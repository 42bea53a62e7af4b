// Spatial concatenation and assignment to spatial slices. The file format has no such operator, so each part is padded
// with zeros to the output size, and the parts are added or selected.
#pragma once

#include "converter/lift/call.h"

namespace octavo::lift {

// `length` rows or columns from `start` on, `stride` apart, with zeros outside the input.
Id add_pad_slice(Builder& builder, Id input, Factor::Axis axis, const Symbol& start, const Symbol& length,
                 int32_t stride = 1);

// Converts a constant to a TensorView that has the spatial dimensions of `reference` but the constant's extents.
TensorView constant_to_tensor(const Call& call, const Constant& constant, TensorView reference);

// Concatenates nodes along the height or width.
Id concatenate_pixels(Builder& builder, const std::vector<Id>& parts, Factor::Axis axis);

// Pads with the opposite end of the axis. A negative padding crops first.
Id pad_circularly(Builder& builder, Id input, Factor::Axis axis, const Symbol& pad_begin, const Symbol& pad_end);

// Along one axis, index i of an update goes to start + i * step.
struct AxisPlacement {
  Factor::Axis axis = Factor::Axis::kY;
  Symbol start;
  int32_t step = 1;
};

// Pads `updates` to the size of `data`. Pixels that the placements do not cover are unspecified.
Id pad_updates(Builder& builder, Id updates, Id data, const std::vector<AxisPlacement>& placements);
// Selects the pixels that `updates` covers from updated_data, and the others from `data`.
Id select_updated_pixels(Builder& builder, Id updated_data, Id data, Id updates,
                         const std::vector<AxisPlacement>& placements);

}  // namespace octavo::lift
