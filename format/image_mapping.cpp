#include "format/image_mapping.h"

#include <algorithm>
#include <cassert>
#include <cstdint>
#include <cstdio>

#include "format/error.h"
#include "format/limits.h"
#include "format/shapes.h"
#include "format/text.h"

namespace octavo::format {
namespace {

using Color = ImageConvention::Color;

ImagePort read_port(const Graph& graph, const Port& port) {
  ImagePort result = get_port_encoding(graph, port);
  if (!result.error_message.empty()) return result;
  const ImageConvention& image = port.image;
  assert(image.mean.size() <= 4 && image.stddev.size() <= 4);
  result.error_message = to_printable(image.error_message, kMaxNameBytes);
  result.value_range.range = image.range != 0 ? image.range : 1;
  std::ranges::copy(image.mean, result.value_range.mean.begin());
  std::ranges::copy(image.stddev, result.value_range.stddev.begin());
  result.value_range.limited_range = image.limited_range;
  result.basis = image.basis;
  result.has_input_quantizer = image.is_quantized;
  result.max_sample = image.max_sample;
  return result;
}

void record_ports(const std::vector<ImagePort>& image_ports, const Graph& graph, std::vector<Port>& ports) {
  for (size_t i = 0; i < std::min(image_ports.size(), ports.size()); ++i) {
    const int32_t channel_count = image_ports[i].channel_count;
    if (!is_image_port(graph, ports[i]) || graph.tensors[ports[i].tensor].channel_count != channel_count) continue;
    assert(channel_count <= 4);
    const auto& [range, mean, stddev, limited_range] = image_ports[i].value_range;
    ImageConvention& image = ports[i].image;
    image.range = range;
    image.mean.assign(mean.begin(), mean.begin() + channel_count);
    image.stddev.assign(stddev.begin(), stddev.begin() + channel_count);
    image.bgr |= image_ports[i].bgr;
    image.limited_range = limited_range;
    image.basis = image_ports[i].basis;
    image.error_message = image_ports[i].error_message;
  }
}

const char* get_basis_label(MappingBasis basis) {
  switch (basis) {
    case MappingBasis::kStated:
      return "stated";
    case MappingBasis::kSourceModel:
      return "stated by the source model";
    case MappingBasis::kQuantizers:
      return "inferred";
    case MappingBasis::kExampleArrays:
      return "inferred from the example arrays";
    case MappingBasis::kTestImages:
      return "inferred from test images";
    case MappingBasis::kAssumed:
      break;
  }
  return "assumed";
}

std::string describe_port(const char* role, const Port& port, const ImagePort& image_port) {
  if (!image_port.error_message.empty()) return image_port.error_message;
  std::string text = std::string(role) + " '" + to_printable(port.name) + "' is ";
  text += image_port.channel_count == 1 ? "gray" : image_port.bgr ? "BGR" : "RGB";
  text += image_port.channel_count == 4 ? "A as " : " as ";
  for (int c = 0; c < (image_port.is_same_in_all_channels() ? 1 : image_port.channel_count); ++c) {
    text += (c == 0 ? "" : ", ") +
            format_interval(image_port.value_range.map_sample(c, 0), image_port.value_range.map_sample(c, 1));
  }
  text += image_port.value_range.limited_range ? " (limited range, " : " (";
  return text + get_basis_label(image_port.basis) + ")";
}

}  // namespace

ValueRange ValueRange::to_full_range() const {
  if (!limited_range) return *this;
  ValueRange value_range{range * 219 / 255, mean, stddev};
  for (float& channel_mean : value_range.mean) channel_mean -= range * 16 / 255;
  return value_range;
}

float ValueRange::map_sample(int channel, float pixel) const {
  assert(channel >= 0 && channel < std::ssize(mean));
  const ValueRange value_range = to_full_range();
  return (pixel * value_range.range - value_range.mean[channel]) / value_range.stddev[channel];
}

bool ImagePort::is_same_in_all_channels() const {
  for (int c = 1; c < channel_count; ++c) {
    if (value_range.mean[c] != value_range.mean[0] || value_range.stddev[c] != value_range.stddev[0]) return false;
  }
  return true;
}

void ImagePort::check_supports_images() const {
  if (!error_message.empty()) throw Error(ErrorKind::kInvalidArgument, error_message);
}

bool ImageMapping::is_single_channel() const {
  assert(image_input_index < inputs.size() && !outputs.empty());
  const auto is_gray = [](const ImagePort& port) { return port.error_message.empty() && port.channel_count == 1; };
  return is_gray(inputs[image_input_index]) && is_gray(outputs[0]);
}

bool is_image_port(const Graph& graph, const Port& port) {
  const int32_t channel_count = graph.tensors[port.tensor].channel_count;
  return (!port.is_reshaped() || port.is_squeezed_image) && channel_count != 2 && channel_count <= 4;
}

size_t find_image_input(const Graph& graph) {
  const auto get_rank = [&](const Port& port) {
    return is_image_port(graph, port) && is_spatial_input(graph, port) ? graph.tensors[port.tensor].channel_count : 0;
  };
  return static_cast<size_t>(std::ranges::max_element(graph.inputs, {}, get_rank) - graph.inputs.begin());
}

ImagePort get_port_encoding(const Graph& graph, const Port& port) {
  const Tensor& tensor = graph.tensors[port.tensor];
  ImagePort result{.channel_count = tensor.channel_count, .bgr = port.image.bgr && tensor.channel_count >= 3};
  if (!is_image_port(graph, port)) {
    const std::string cause = port.is_reshaped() && !port.is_squeezed_image
                                  ? "is reshaped and has no rows and columns"
                                  : "has " + std::to_string(tensor.channel_count) + " channels, not 1, 3 or 4";
    result.error_message = "the model's '" + to_printable(port.name) + "' " + cause +
                           ", so it is not an image; use an array (.npy) for it";
  } else if (tensor.storage == Storage::kQuantized) {
    result.has_quantized_storage = true;
    result.zero_point = static_cast<float>(tensor.zero_point);
    result.scale = tensor.scale;
  }
  return result;
}

ImageMapping get_image_mapping(const Graph& graph) {
  ImageMapping mapping{.image_input_index = find_image_input(graph)};
  for (const Port& port : graph.inputs) mapping.inputs.push_back(read_port(graph, port));
  for (const Port& port : graph.outputs) mapping.outputs.push_back(read_port(graph, port));
  mapping.runs_per_channel =
      mapping.is_single_channel() && graph.inputs[mapping.image_input_index].image.color == Color::kEachChannel;
  return mapping;
}

void record_image_mapping(const ImageMapping& mapping, Graph& graph) {
  record_ports(mapping.inputs, graph, graph.inputs);
  record_ports(mapping.outputs, graph, graph.outputs);
  if (!mapping.is_single_channel()) return;
  graph.inputs[find_image_input(graph)].image.color = mapping.runs_per_channel ? Color::kEachChannel : Color::kLuma;
}

std::string describe_image_mapping(const Graph& graph) {
  const ImageMapping mapping = get_image_mapping(graph);
  std::string text;
  const auto append_port = [&](const char* role, const Port& port, const ImagePort& image_port) {
    if (is_image_port(graph, port)) text += (text.empty() ? "" : "; ") + describe_port(role, port, image_port);
  };
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    if (is_spatial_input(graph, graph.inputs[i])) append_port("input", graph.inputs[i], mapping.inputs[i]);
  }
  for (size_t i = 0; i < graph.outputs.size(); ++i) append_port("output", graph.outputs[i], mapping.outputs[i]);
  if (mapping.is_single_channel()) {
    text += mapping.runs_per_channel ? "; a color image runs on each channel" : "; a color image runs on its luma";
  }
  const auto& [y_geometry, x_geometry] = graph.image_geometry;
  if (y_geometry.tile_overlap != 0 || x_geometry.tile_overlap != 0)
    text += "; an image of another size is padded or tiled";
  if (y_geometry.margin != 0 || x_geometry.margin != 0) {
    text += "; an image gets a margin of " + format_size({y_geometry.margin, x_geometry.margin}) + " pixels";
  }
  return text.empty() ? "no input or output is an image" : text;
}

std::string format_interval(double low, double high) {
  char text[64];
  std::snprintf(text, sizeof text, "%.3g..%.3g", low + 0.0, high + 0.0);
  return text;
}

std::string format_unknown_mapping(const Port& port, const std::string& cause, const char* options) {
  return "cannot tell how images map to the model's '" + to_printable(port.name) + "': " + cause +
         ". Convert the model again with " + options + ". Arrays (.npy) need no such option";
}

}  // namespace octavo::format
