#include "converter/tool/conventions.h"

#include <CLI/CLI.hpp>
#include <cassert>
#include <string>
#include <vector>

#include "converter/mapping/geometry.h"
#include "converter/mapping/value_range.h"
#include "converter/source/attributes.h"
#include "runtime/tools/common/common.h"

namespace octavo::converter {
namespace {

using Color = format::ImageConvention::Color;

constexpr const char* kOptionGroup = "Images: value = (pixel as 0..1 * range - mean) / deviation (default: inferred)";

void add_convention_options(CLI::App& app, const std::string& prefix, const std::string& help_suffix,
                            format::ImageConvention& convention) {
  app.add_option(prefix + "range", convention.range, "The value of white " + help_suffix)
      ->check(CLI::PositiveNumber.description(""))
      ->group(kOptionGroup);
  app.add_option(prefix + "mean", convention.mean, "One number, or one per channel with commas, " + help_suffix)
      ->delimiter(',')
      ->allow_extra_args(false)
      ->group(kOptionGroup);
  app.add_option(prefix + "deviation", convention.stddev, "The standard deviation, in the same form")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->group(kOptionGroup);
  app.add_flag(prefix + "bgr", convention.bgr, "The channel order is BGR " + help_suffix)->group(kOptionGroup);
  app.add_flag(prefix + "limited-range", convention.limited_range,
               "Luma as MATLAB computes it, 16..235 of 255, " + help_suffix)
      ->group(kOptionGroup);
}

std::vector<float> broadcast_to_channels(std::vector<float> values, const format::Port& port, int32_t channel_count) {
  assert(channel_count > 0);
  if (values.size() == 1) values.resize(channel_count, values[0]);
  if (!values.empty() && std::ssize(values) != channel_count) {
    tool::throw_invalid_argument(source::quote_name(port.name) + " has " + std::to_string(channel_count) +
                                 " channels, but " + std::to_string(values.size()) +
                                 " values were given for --mean or --deviation; use the --input-... and --output-... "
                                 "options if the channel counts differ");
  }
  return values;
}

void record_options(const Conventions& conventions, const format::ImageConvention& port_convention,
                    const format::Graph& graph, std::vector<format::Port>& ports) {
  const format::ImageConvention& common = conventions.common;
  for (format::Port& port : ports) {
    const int32_t channel_count = graph.tensors[port.tensor].channel_count;
    if (!format::is_image_port(graph, port)) continue;
    format::ImageConvention& convention = port.image;
    convention = {
        port_convention.range != 0 ? port_convention.range : common.range,
        broadcast_to_channels(port_convention.mean.empty() ? common.mean : port_convention.mean, port, channel_count),
        broadcast_to_channels(port_convention.stddev.empty() ? common.stddev : port_convention.stddev, port,
                              channel_count),
        port_convention.bgr || common.bgr, port_convention.limited_range || common.limited_range};
    if (convention.range != 0 || !convention.mean.empty() || !convention.stddev.empty()) {
      convention.basis = format::MappingBasis::kStated;
    } else if (conventions.source_range != 0) {
      convention.range = conventions.source_range;
      convention.basis = format::MappingBasis::kSourceModel;
    }
  }
}

void record_color_option(Color color, format::Graph& graph) {
  if (color == Color::kDefault) return;
  format::Port& input = graph.inputs[format::find_image_input(graph)];
  if (graph.tensors[input.tensor].channel_count != 1 || graph.tensors[graph.outputs[0].tensor].channel_count != 1) {
    tool::throw_invalid_argument(
        "--colour requires a model with one input channel and one output channel; omit the option");
  }
  input.image.color = color;
}

}  // namespace

void add_image_options(CLI::App& app, Conventions& conventions) {
  add_convention_options(app, "--", "in inputs and outputs", conventions.common);
  add_convention_options(app, "--input-", "in inputs", conventions.inputs);
  add_convention_options(app, "--output-", "in outputs", conventions.outputs);
  const auto set_color = [&conventions](const std::string& name) {
    conventions.common.color = name == "luma" ? Color::kLuma : Color::kEachChannel;
  };
  app.add_option_function<std::string>("--colour,--color", set_color,
                                       "How a one-channel model processes a color image (default: each channel if it "
                                       "keeps the size)")
      ->check(CLI::IsMember({"luma", "each-channel"}))
      ->group(kOptionGroup);
}

format::ImageMapping decide_image_mapping(const Conventions& conventions, format::Graph& graph, Report& report,
                                          int32_t thread_count, std::optional<format::ValueInterval> array_range) {
  record_options(conventions, conventions.inputs, graph, graph.inputs);
  record_options(conventions, conventions.outputs, graph, graph.outputs);
  record_color_option(conventions.common.color, graph);
  format::ImageMapping mapping = mapping::decide_value_ranges(graph, array_range, thread_count, report);
  format::record_image_mapping(mapping, graph);
  return mapping;
}

void finish_image_mapping(const format::ImageMapping& mapping, format::Graph& graph) {
  format::record_image_mapping(mapping, graph);
  format::record_clipping_limits(graph);
  mapping::record_image_geometry(graph);
}

}  // namespace octavo::converter
