// Decides how images are padded and tiled, so that the output size is the model's scale times any input size.
#pragma once

#include <optional>

#include "format/graph.h"
#include "format/image_size.h"

namespace octavo::mapping {

// format::compute_image_size_rule(), but returns nullopt instead of throwing.
std::optional<format::ImageSizeRule> try_fit_image(const format::Graph& graph, format::Size size);

// Sets `graph.image_geometry` if the model maps an image to an image, and has a fixed size or unpadded convolutions.
void record_image_geometry(format::Graph& graph);

}  // namespace octavo::mapping
