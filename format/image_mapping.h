// How images map to a model's ports, as the converter recorded it. Nothing is inferred here.
#pragma once

#include <string>
#include <vector>

#include "format/graph.h"
#include "format/image_port.h"

namespace octavo::format {

struct ImageMapping {
  std::vector<ImagePort> inputs;
  std::vector<ImagePort> outputs;
  size_t image_input_index = 0;   // see find_image_input()
  bool runs_per_channel = false;  // a one-channel model runs on red, green and blue separately, not on luma

  // The image input and the first output have one channel each.
  bool is_single_channel() const;
};

// Whether the port has the shape of a gray, RGB or RGBA image.
bool is_image_port(const Graph& graph, const Port& port);

// The index of the input that receives the image by default: the first of those with the max channel count that can
// take one, or 0 if none can.
size_t find_image_input(const Graph& graph);

// The port's channel count and storage, with the value range 0..1. Sets error_message if it is not an image port.
ImagePort get_port_encoding(const Graph& graph, const Port& port);

ImageMapping get_image_mapping(const Graph& graph);

// Records `mapping` on the ports of `graph` that have the same index and channel count.
void record_image_mapping(const ImageMapping& mapping, Graph& graph);

// A one-line summary for users.
std::string describe_image_mapping(const Graph& graph);

// "0..255"
std::string format_interval(double low, double high);
// The error message for a port whose mapping is unknown. `options` names the converter options that state it.
std::string format_unknown_mapping(const Port& port, const std::string& cause, const char* options);

}  // namespace octavo::format
