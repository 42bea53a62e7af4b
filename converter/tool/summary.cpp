#include "converter/tool/summary.h"

#include <algorithm>

#include "converter/source/attributes.h"
#include "converter/tool/calibration_summary.h"
#include "format/image_mapping.h"
#include "format/text.h"
#include "runtime/tools/common/json.h"

namespace octavo::converter {
namespace {

using format::Port;
using source::quote_name;
using tool::Json;

const char* get_type_name(const Port& port) {
  return port.type == format::ElementType::kFloat32 ? "float32"
         : port.type == format::ElementType::kUint8 ? "uint8"
                                                    : "int8";
}

const char* get_layout_name(const Port& port) {
  return port.is_reshaped() ? "reshaped" : port.layout == format::Layout::kChannelsLast ? "NHWC" : "NCHW";
}

void print_port(const format::Graph& graph, const Port& port, bool is_input) {
  std::printf("%s %s: %s %s", is_input ? "Input" : "Output", quote_name(port.name).c_str(), get_type_name(port),
              get_layout_name(port));
  if (!port.is_reshaped()) std::printf(", %d channel(s)", graph.tensors[port.tensor].channel_count);
  if (is_input && !port.is_reshaped())
    std::printf(", %s", port.fixed_size == format::PerAxis<int32_t>{}
                            ? "any size"
                            : ("only " + format::format_size(port.fixed_size)).c_str());
  std::puts("");
}

void print_details(const Report& report) {
  for (const auto& [rewrite, rewrite_count] : report.rewrite_counts)
    std::printf("%6d %s\n", rewrite_count, rewrite.c_str());
  for (const LayerReport& layer : report.layers) {
    std::printf("Layer %s: %s, %d fused step(s)", quote_name(layer.name).c_str(), layer.is_int8 ? "int8" : "float32",
                layer.fused_instruction_count);
    if (!layer.input_scale.empty()) std::printf("; input scale: %s", layer.input_scale.c_str());
    if (!layer.weight_scale.empty()) std::printf("; weight scales: %s", layer.weight_scale.c_str());
    std::puts("");
  }
  for (const QuantizerReport& quantizer : report.quantizers) {
    std::printf("Quantizer %s: ", quote_name(quantizer.name).c_str());
    if (quantizer.scale == 0) std::printf("per channel");
    if (quantizer.scale != 0) std::printf("scale %g, zero point %g", quantizer.scale, quantizer.zero_point);
    std::printf(", from %s\n", quantizer.origin.c_str());
  }
}

// Lists at most kMaxListedCount layers, unless `verbose` is set.
void print_float_layers(const std::vector<LayerReport>& layers, bool verbose) {
  constexpr size_t kMaxListedCount = 3;
  size_t float_layer_count = 0;
  for (const LayerReport& layer : layers) {
    if (layer.is_int8 || (++float_layer_count > kMaxListedCount && !verbose)) continue;
    std::printf("Left in float32: %s, because %s\n", quote_name(layer.name).c_str(), layer.reason.c_str());
  }
  if (float_layer_count > kMaxListedCount && !verbose) {
    std::printf("Left in float32: %zu more, which --verbose lists\n", float_layer_count - kMaxListedCount);
  }
}

Json describe_ports(const format::Graph& graph, const std::vector<Port>& ports) {
  Json list = Json::array();
  for (const Port& port : ports) {
    list.push_back({{"name", port.name},
                    {"type", get_type_name(port)},
                    {"layout", get_layout_name(port)},
                    {"channels", graph.tensors[port.tensor].channel_count},
                    {"fixed_width", port.fixed_size.x},
                    {"fixed_height", port.fixed_size.y}});
  }
  return list;
}

int count_int8_layers(const std::vector<LayerReport>& layers) {
  return static_cast<int>(std::ranges::count_if(layers, &LayerReport::is_int8));
}

}  // namespace

void print_summary(const Summary& summary, bool verbose) {
  const Report& report = summary.report;
  for (const Port& port : summary.graph.inputs) print_port(summary.graph, port, true);
  for (const Port& port : summary.graph.outputs) print_port(summary.graph, port, false);
  std::printf("Pictures: %s\n", format::describe_image_mapping(summary.graph).c_str());
  if (!report.specialized_by.empty()) std::printf("The size is pinned by %s\n", report.specialized_by.c_str());
  std::printf("%d of %zu convolutions in int8, %zu nodes, %zu bytes\n", count_int8_layers(report.layers),
              report.layers.size(), summary.graph.nodes.size(), summary.file_bytes);
  print_float_layers(report.layers, verbose);
  if (!report.attention_layers.empty()) {
    std::printf("%d of %zu attention layers in int8\n", count_int8_layers(report.attention_layers),
                report.attention_layers.size());
    print_float_layers(report.attention_layers, verbose);
  }
  if (summary.calibration) print_calibration(*summary.calibration, verbose);
  if (verbose) print_details(report);
  for (const std::string& note : report.notes) std::printf("Note: %s\n", note.c_str());
  for (const Comparison& comparison : summary.comparisons) {
    std::printf("%s %s: RMS error %.3g (allowed %.3g), largest %.3g\n",
                comparison.is_within_tolerance() ? "Verified" : "MISMATCH in",
                quote_name(comparison.output_name).c_str(), comparison.rms_error, comparison.tolerance,
                comparison.max_error);
  }
}

void print_summary_as_json(const Summary& summary) {
  const Report& report = summary.report;
  const auto to_nullable_json = [](const std::string& text) { return text.empty() ? Json() : Json(text); };
  Json layers = Json::array();
  for (const LayerReport& layer : report.layers) {
    layers.push_back({{"name", layer.name},
                      {"int8", layer.is_int8},
                      {"reason", to_nullable_json(layer.reason)},
                      {"input_scale", to_nullable_json(layer.input_scale)},
                      {"weight_scale", to_nullable_json(layer.weight_scale)},
                      {"fused_steps", layer.fused_instruction_count}});
  }
  Json quantizers = Json::array();
  for (const QuantizerReport& quantizer : report.quantizers) {
    const bool is_per_channel = quantizer.scale == 0;
    quantizers.push_back({{"name", quantizer.name},
                          {"origin", quantizer.origin},
                          {"scale", is_per_channel ? Json() : Json(quantizer.scale)},
                          {"zero_point", is_per_channel ? Json() : Json(quantizer.zero_point)}});
  }
  Json verification = Json::array();
  for (const Comparison& comparison : summary.comparisons) {
    verification.push_back({{"output", comparison.output_name},
                            {"passed", comparison.is_within_tolerance()},
                            {"rms_error", comparison.rms_error},
                            {"largest_error", comparison.max_error},
                            {"tolerance", comparison.tolerance}});
  }
  tool::print_json({{"inputs", describe_ports(summary.graph, summary.graph.inputs)},
                    {"outputs", describe_ports(summary.graph, summary.graph.outputs)},
                    {"pictures", format::describe_image_mapping(summary.graph)},
                    {"pinned_by", to_nullable_json(report.specialized_by)},
                    {"convolutions", report.layers.size()},
                    {"int8_convolutions", count_int8_layers(report.layers)},
                    {"attention_layers", report.attention_layers.size()},
                    {"int8_attention_layers", count_int8_layers(report.attention_layers)},
                    {"nodes", summary.graph.nodes.size()},
                    {"file_bytes", summary.file_bytes},
                    {"rewrites", report.rewrite_counts},
                    {"layers", layers},
                    {"quantizers", quantizers},
                    {"notes", report.notes},
                    {"calibration", summary.calibration ? describe_calibration(*summary.calibration) : Json()},
                    {"verification", verification}});
}

}  // namespace octavo::converter
