// The sliding-window attributes of convolutions and pools: kernel_shape, strides, dilations, pads and auto_pad.
#pragma once

#include "converter/lift/call.h"

namespace octavo::lift {

PerAxis<format::WindowParams> read_window_params(const source::Node& node, const Shape& kernel);
Size compute_window_output_size(const PerAxis<format::WindowParams>& windows, const Size& input_size,
                                bool ceil_mode = false);

}  // namespace octavo::lift
