#include "runtime/api/tensors.h"

#include <algorithm>
#include <array>
#include <cassert>
#include <limits>
#include <string>

#include "format/limits.h"
#include "format/text.h"
#include "octavo/octavo.hpp"
#include "runtime/api/arguments.h"

namespace octavo::api {
namespace {

[[noreturn]] void throw_invalid_array(const format::Port& port, const std::string& cause) {
  throw_invalid_argument("the array for '" + format::to_printable(port.name) + "' " + cause);
}

std::span<const int64_t> get_dimensions(const octavo_shape& shape) {
  return std::span(shape.dimensions).first(std::clamp(shape.rank, 0, OCTAVO_MAX_RANK));
}

std::string format_shape(const octavo_shape& shape) {
  std::string text = "[";
  for (const int64_t dimension : get_dimensions(shape)) {
    text.append(text.size() > 1 ? ", " : "").append(std::to_string(dimension));
  }
  return text + "]";
}

bool is_same_shape(const octavo_shape& lhs, const octavo_shape& rhs) {
  return lhs.rank == rhs.rank && std::ranges::equal(get_dimensions(lhs), get_dimensions(rhs));
}

}  // namespace

octavo_type get_port_type(const format::Port& port) {
  if (port.type == format::ElementType::kFloat32) return OCTAVO_FLOAT32;
  return port.type == format::ElementType::kUint8 ? OCTAVO_UINT8 : OCTAVO_INT8;
}

octavo_shape get_non_image_shape(const format::Port& input, int64_t batch_size) {
  assert(input.shape.size() < OCTAVO_MAX_RANK);
  octavo_shape shape{};
  if (input.form == format::PortForm::kBatched) shape.dimensions[shape.rank++] = batch_size;
  for (const format::SizeExpression& constant : input.shape) {
    shape.dimensions[shape.rank++] = format::evaluate_as_int(constant, {});
  }
  return shape;
}

size_t find_batched_input(const format::Graph& graph) {
  const auto has_batch = [](const format::Port& port) { return port.form != format::PortForm::kUnbatched; };
  return static_cast<size_t>(std::ranges::find_if(graph.inputs, has_batch) - graph.inputs.begin());
}

int64_t get_batch_size(const format::Graph& graph, std::span<const octavo_shape> inputs) {
  const size_t input_index = find_batched_input(graph);
  return input_index < inputs.size() && inputs[input_index].rank > 0 ? inputs[input_index].dimensions[0] : 1;
}

void require_batch_size(const format::Graph& graph, int64_t batch_size) {
  if (graph.fixed_batch == 0 || batch_size == graph.fixed_batch) return;
  throw_invalid_argument("the call has a batch of " + std::to_string(batch_size) +
                         ", but the model's arithmetic depends on the batch, and " + "it was converted for " +
                         std::to_string(graph.fixed_batch) + "; pass arrays with that batch");
}

format::Size get_input_size(const format::Graph& graph, size_t input_index, const octavo_shape& shape,
                            int64_t batch_size) {
  const format::Port& port = graph.inputs[input_index];
  const auto throw_invalid_shape = [&](const std::string& cause) {
    throw_invalid_array(port, "has the shape " + format_shape(shape) + ", but " + cause);
  };
  if (port.form != format::PortForm::kImage) {
    const octavo_shape expected = get_non_image_shape(port, std::max<int64_t>(batch_size, 1));
    if (!is_same_shape(shape, expected)) throw_invalid_shape("the model takes " + format_shape(expected));
    return port.fixed_size;
  }
  const int32_t channel_count = graph.tensors[port.tensor].channel_count;
  const bool is_channels_first = port.layout == format::Layout::kChannelsFirst;
  if (shape.rank != 4 || shape.dimensions[is_channels_first ? 1 : 3] != channel_count) {
    const std::string channel_text = std::to_string(channel_count) + (channel_count == 1 ? " channel" : " channels");
    throw_invalid_shape(is_channels_first ? "the model takes [batch, " + channel_text + ", height, width]"
                                          : "the model takes [batch, height, width, " + channel_text + "]");
  }
  if (batch_size < 1) throw_invalid_shape("a batch needs at least one item");
  if (shape.dimensions[0] != batch_size) throw_invalid_shape("the call has a batch of " + std::to_string(batch_size));
  const int64_t height = shape.dimensions[is_channels_first ? 2 : 1];
  const int64_t width = shape.dimensions[is_channels_first ? 3 : 2];
  if (std::min(height, width) < 1 || std::max(height, width) > format::kMaxImageDimension) {
    throw_invalid_shape("width and height must be 1 to " + std::to_string(format::kMaxImageDimension) + " pixels");
  }
  return {static_cast<int32_t>(height), static_cast<int32_t>(width)};
}

std::vector<format::Size> get_input_sizes(const format::Graph& graph, std::span<const octavo_shape> shapes) {
  std::vector<format::Size> sizes(shapes.size());
  const int64_t batch_size = get_batch_size(graph, shapes);
  for (size_t i = 0; i < shapes.size(); ++i) sizes[i] = get_input_size(graph, i, shapes[i], batch_size);
  require_batch_size(graph, batch_size);
  return sizes;
}

std::vector<octavo_shape> compute_output_shapes(const format::Graph& graph, std::span<const format::Size> tensor_sizes,
                                                int64_t batch_size) {
  static_assert(format::kMaxPortRank < OCTAVO_MAX_RANK);
  std::vector<octavo_shape> shapes(graph.outputs.size());
  for (size_t i = 0; i < shapes.size(); ++i) {
    const std::vector<int64_t> dimensions =
        format::get_port_dimensions(graph, graph.outputs[i], batch_size, tensor_sizes);
    assert(dimensions.size() <= OCTAVO_MAX_RANK);
    shapes[i].rank = static_cast<int32_t>(dimensions.size());
    std::copy(dimensions.begin(), dimensions.end(), shapes[i].dimensions);
  }
  return shapes;
}

void require_output_shape(const format::Port& port, const octavo_shape& actual, const octavo_shape& expected) {
  if (is_same_shape(actual, expected)) return;
  throw_invalid_array(port,
                      "has the shape " + format_shape(actual) + ", but these inputs give " + format_shape(expected));
}

image::Footprint get_tensor_footprint(const format::Port& port, const octavo_tensor& tensor) {
  if (tensor.type != get_port_type(port)) {
    constexpr std::array kTypeNames{"uint8", "int8", "uint16", "float32", "unknown"};
    throw_invalid_array(port, std::string("holds ") + kTypeNames[std::min<size_t>(tensor.type, kTypeNames.size() - 1)] +
                                  " elements, but the model uses " + kTypeNames[get_port_type(port)] + "; convert it");
  }
  const auto address = reinterpret_cast<uintptr_t>(tensor.data);
  size_t bytes = element_size(tensor.type);
  if (address == 0) throw_invalid_array(port, "has a null data pointer");
  if (address % bytes != 0) {
    throw_invalid_array(port, "is not aligned to its element size of " + std::to_string(bytes) + " bytes");
  }
  for (const int64_t dimension : get_dimensions(tensor.shape)) {
    if (dimension > std::numeric_limits<ptrdiff_t>::max() / static_cast<ptrdiff_t>(bytes)) {
      throw_invalid_array(port, "has the shape " + format_shape(tensor.shape) + ", which exceeds the address space");
    }
    bytes *= static_cast<size_t>(dimension);
  }
  return {address, bytes, bytes, 1};
}

}  // namespace octavo::api
