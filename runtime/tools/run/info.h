// The output of --info and --plan.
#pragma once

#include "octavo/octavo.hpp"

namespace octavo::tool {

// Prints the ports, and the layers with their kernels.
void print_info(const Model& model);
void print_info_as_json(const Model& model);

// Prints the plan for streaming an image or, if the model does not map an image to an image, for arrays. `size` may be
// 0x0 if the model has a fixed input size.
void print_plan(const Model& model, const Context& context, ImageSize size);

}  // namespace octavo::tool
