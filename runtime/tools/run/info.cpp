#include "runtime/tools/run/info.h"

#include <cinttypes>
#include <string>
#include <vector>

#include "format/text.h"
#include "runtime/tools/common/common.h"
#include "runtime/tools/common/json.h"

namespace octavo::tool {
namespace {

const char* get_layout_name(const octavo_port_info& port) {
  if (port.form != OCTAVO_FORM_IMAGE) return "other";
  return port.layout == OCTAVO_NCHW ? "NCHW" : "NHWC";
}

// The shape of a non-image input. Empty for other ports.
Json get_fixed_shape(const octavo_port_info& port) {
  Json shape = Json::array();
  if (port.form == OCTAVO_FORM_IMAGE) return shape;
  for (int32_t i = 0; i < port.shape.rank; ++i) shape.push_back(port.shape.dimensions[i]);
  if (port.form == OCTAVO_FORM_BATCHED && !shape.empty()) shape[0] = "batch";
  return shape;
}

std::string describe_port_form(const octavo_port_info& port) {
  if (port.form == OCTAVO_FORM_IMAGE) {
    const char* channel_suffix = port.channels == 1 ? " channel" : " channels";
    return get_layout_name(port) + (", " + std::to_string(port.channels)) + channel_suffix;
  }
  std::string shape_text = get_fixed_shape(port).dump();
  std::erase(shape_text, '"');
  return port.shape.rank == 0 ? "not an image" : "shape " + shape_text;
}

void print_port(const char* role, const octavo_port_info& port) {
  std::printf("%-8s %s: %s, %s", role, format::to_printable(port.name).c_str(), get_type_name(port.type),
              describe_port_form(port).c_str());
  if (port.fixed_width != 0) std::printf(", width %d only", port.fixed_width);
  if (port.fixed_height != 0) std::printf(", height %d only", port.fixed_height);
  if (port.type != OCTAVO_FLOAT32) std::printf(", scale %g, zero point %d", port.scale, port.zero_point);
  std::puts("");
}

Json port_to_json(const octavo_port_info& port) {
  Json json{{"name", port.name},
            {"type", get_type_name(port.type)},
            {"layout", get_layout_name(port)},
            {"channels", port.channels}};
  if (const Json shape = get_fixed_shape(port); !shape.empty()) json["shape"] = shape;
  if (port.fixed_width != 0) json["fixed_width"] = port.fixed_width;
  if (port.fixed_height != 0) json["fixed_height"] = port.fixed_height;
  if (port.type != OCTAVO_FLOAT32) json.update({{"scale", port.scale}, {"zero_point", port.zero_point}});
  return json;
}

ImageSize resolve_input_size(const octavo_port_info& port, ImageSize requested_size) {
  if (requested_size.width != 0 || port.form != OCTAVO_FORM_IMAGE) return requested_size;
  if (port.fixed_width == 0 || port.fixed_height == 0)
    throw_invalid_argument("the model has no fixed input size; pass --size WxH");
  return {port.fixed_width, port.fixed_height};
}

bool has_single_image_output(const Model& model, ImageSize size) {
  return model.info().outputs == 1 && !catch_error_message([&] { model.output_size(size.width, size.height); });
}

}  // namespace

void print_info(const Model& model) {
  const octavo_model_info info = model.info();
  std::printf("model    %s: %zu layers, %" PRId64 " weights in %.2f MiB, %s kernels\n",
              format::to_printable(info.name).c_str(), info.layers, info.weights,
              static_cast<double>(info.weight_bytes) / (1 << 20), info.isa);
  for (size_t i = 0; i < info.inputs; ++i) print_port("input", model.input(i));
  for (size_t i = 0; i < info.outputs; ++i) print_port("output", model.output(i));
  std::printf("pictures %s\n", model.pictures());
  std::printf("\n%5s  %-10s  %8s  %-32s  %s\n", "layer", "operation", "channels", "kernel", "name");
  for (size_t i = 0; i < info.layers; ++i) {
    const octavo_layer_info layer = model.layer(i);
    std::printf("%5zu  %-10s  %8d  %-32s  %s\n", i, layer.operation, layer.channels, layer.kernel,
                format::to_printable(layer.name).c_str());
  }
}

void print_info_as_json(const Model& model) {
  const octavo_model_info info = model.info();
  Json json{{"name", info.name}, {"isa", info.isa}, {"weights", info.weights}, {"weight_bytes", info.weight_bytes}};
  for (size_t i = 0; i < info.inputs; ++i) json["inputs"].push_back(port_to_json(model.input(i)));
  for (size_t i = 0; i < info.outputs; ++i) json["outputs"].push_back(port_to_json(model.output(i)));
  json["pictures"] = model.pictures();
  json["layers"] = Json::array();
  for (size_t i = 0; i < info.layers; ++i) {
    const octavo_layer_info layer = model.layer(i);
    json["layers"].push_back(
        {{"name", layer.name}, {"operation", layer.operation}, {"channels", layer.channels}, {"kernel", layer.kernel}});
  }
  print_json(json);
}

void print_plan(const Model& model, const Context& context, ImageSize size) {
  if (const ImageSize image_size = resolve_input_size(model.input(), size);
      has_single_image_output(model, image_size)) {
    const octavo_stream stream{image_size.width, image_size.height, OCTAVO_RGB, OCTAVO_UINT8, OCTAVO_RGB, OCTAVO_UINT8};
    std::fputs(context.describe_plan(stream).c_str(), stdout);
    return;
  }
  std::vector<octavo_shape> shapes;
  for (size_t i = 0; i < model.info().inputs; ++i) {
    const ImageSize input_size = resolve_input_size(model.input(i), size);
    shapes.push_back(shape_of(model.input(i), input_size.width, input_size.height));
  }
  std::fputs(context.describe_plan(shapes).c_str(), stdout);
}

}  // namespace octavo::tool
