// Validates the caller's arrays against a model's ports. A failed check throws an Error that names the port; a
// successful one does not allocate.
#pragma once

#include <span>
#include <vector>

#include "format/shapes.h"
#include "octavo/octavo.h"
#include "runtime/image/view.h"

namespace octavo::api {

octavo_type get_port_type(const format::Port& port);

// Returns the array shape of an input that is not an image.
octavo_shape get_non_image_shape(const format::Port& input, int64_t batch_size);

// Returns the index of the first batched input, which determines the batch size, or the input count if there is none.
size_t find_batched_input(const format::Graph& graph);
int64_t get_batch_size(const format::Graph& graph, std::span<const octavo_shape> inputs);
void require_batch_size(const format::Graph& graph, int64_t batch_size);

// Validates `shape` and returns its height and width.
format::Size get_input_size(const format::Graph& graph, size_t input_index, const octavo_shape& shape,
                            int64_t batch_size);
std::vector<format::Size> get_input_sizes(const format::Graph& graph, std::span<const octavo_shape> shapes);

std::vector<octavo_shape> compute_output_shapes(const format::Graph& graph, std::span<const format::Size> tensor_sizes,
                                                int64_t batch_size);
void require_output_shape(const format::Port& port, const octavo_shape& actual, const octavo_shape& expected);

// Validates the type and the data pointer, and returns the memory range. The shape must already be validated.
image::Footprint get_tensor_footprint(const format::Port& port, const octavo_tensor& tensor);

}  // namespace octavo::api
