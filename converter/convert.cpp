#include "converter/convert.h"

#include <algorithm>
#include <cassert>
#include <string_view>

#include "converter/emit/emit.h"
#include "converter/lift/lift.h"
#include "converter/passes/passes.h"
#include "converter/source/attributes.h"
#include "converter/tflite/import.h"
#include "format/validate.h"

namespace octavo::converter {
namespace {

using source::throw_unsupported;

void check_is_quantized(const Report& report) {
  if (report.quantizers.empty()) {
    throw_unsupported(
        "the model was never quantized: none of its activations has a quantizer. To convert it to int8, add "
        "--quantize, or --calibrate DIRECTORY with representative images. For AIMET, pass --encodings. "
        "--allow-unquantized runs it "
        "in float32");
  }
}

void check_observers_ran(const Report& report) {
  const auto is_initial = [](const QuantizerReport& quantizer) {
    return quantizer.scale == 1 && quantizer.zero_point == 0;
  };
  // PyTorch assigns these fixed scales to Sigmoid and Tanh, without an observer.
  const auto is_untrained = [&](const QuantizerReport& quantizer) {
    return is_initial(quantizer) || quantizer.scale == 1.0 / 256 || quantizer.scale == 1.0 / 128;
  };
  const auto& quantizers = report.quantizers;
  if (std::all_of(quantizers.begin(), quantizers.end(), is_untrained) &&
      std::count_if(quantizers.begin(), quantizers.end(), is_initial) > 1) {
    throw_unsupported(
        "all quantizers have the initial scale 1 and zero point 0: their observers never ran. Train or "
        "calibrate the prepared model, or load its checkpoint, before exporting it. --allow-unquantized "
        "converts it as it is");
  }
}

void check_all_int8(const Report& report) {
  std::string message_lines;
  for (const auto* layers : {&report.layers, &report.attention_layers}) {
    for (const LayerReport& layer : *layers) {
      if (!layer.is_int8) message_lines += "node " + source::quote_name(layer.name) + ": " + layer.reason + "\n";
    }
  }
  if (!message_lines.empty()) {
    throw_unsupported(message_lines +
                      "--require-int8: the layers above would run in float32; add --quantize or --calibrate DIRECTORY, "
                      "or quantize them in training");
  }
}

format::Graph optimize_and_emit(ir::Network& network, const Options& options, Report& report) {
  passes::optimize_network(network, options.keep_float, report, options.dump_stream);
  format::Graph graph = emit::emit_graph(network, report);
  format::validate_graph(graph);
  lift::finalize_input_sizes(graph, report);
  return graph;
}

void run_calibrator(ir::Network& network, const Options& options, Report& report) {
  assert(options.calibrator);
  ir::Network optimized_network = network;
  Report calibration_report = report;
  format::Graph source_graph = optimize_and_emit(
      optimized_network, {.keep_float = true, .dump_stream = options.dump_stream}, calibration_report);
  if (options.calibrate_unoptimized) {
    network.prune_and_sort();
    network.apply_rule(passes::lower_transposed_convolution);
  } else {
    network = std::move(optimized_network);
    report.rewrite_counts = calibration_report.rewrite_counts;
  }
  options.calibrator(network, std::move(source_graph));
}

}  // namespace

bool is_tflite(std::span<const uint8_t> bytes) {
  return bytes.size() >= 8 && std::string_view(reinterpret_cast<const char*>(bytes.data()) + 4, 4) == "TFL3";
}

source::Graph import_model(std::span<const uint8_t> bytes, const ExternalData& external_data) {
  if (is_tflite(bytes)) return import_tflite(bytes);
  if (bytes.empty()) source::throw_malformed("the file is empty; export or copy the model again");
  return import_onnx(bytes, external_data);
}

format::Graph convert(source::Graph graph, const Options& options, Report& report) {
  const std::string name = graph.name;
  const lift::Options lift_options{options.resize_by_factor, options.size, options.outputs,
                                   options.restore_float_weights};
  ir::Network network = lift::lift_graph(std::move(graph), lift_options, report);
  if (!options.allow_unquantized) {
    if (!options.calibrator) check_is_quantized(report);
    check_observers_ran(report);
  }
  if (options.calibrator) run_calibrator(network, options, report);
  format::Graph result = optimize_and_emit(network, options, report);
  result.name = name;
  if (options.require_int8) check_all_int8(report);
  return result;
}

}  // namespace octavo::converter
