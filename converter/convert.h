// The converter's entry points. They throw only octavo::Error and perform no file I/O.
#pragma once

#include <functional>
#include <iosfwd>
#include <span>
#include <string>
#include <vector>

#include "converter/onnx/import.h"
#include "converter/report.h"
#include "converter/source/graph.h"
#include "format/graph.h"

namespace octavo::ir {
class Network;
}

namespace octavo::converter {

// Quantizes the network's remaining float layers. The graph is the network converted without calibration.
using Calibrator = std::function<void(ir::Network&, format::Graph)>;

struct Options {
  bool keep_float = false;              // do not quantize ConvTranspose weights that are float in the source
  bool allow_unquantized = false;       // accept a model that has no trained quantizer
  bool resize_by_factor = false;        // treat a constant Resize size as its integer ratio to the declared input size
  bool require_int8 = false;            // reject a model with a float convolution
  format::PerAxis<int32_t> size;        // the static input size to convert for, or 0
  std::vector<std::string> outputs;     // names of the output tensors, or empty for the model's declared outputs
  bool restore_float_weights = false;   // convert a dynamically quantized model as a float model
  Calibrator calibrator;                // optional; injected because calibration depends on the runtime
  bool calibrate_unoptimized = false;   // pass the calibrator the source's convolutions, without folding
  std::ostream* dump_stream = nullptr;  // receives the network after each pass that changes it
};

bool is_tflite(std::span<const uint8_t> bytes);

// Detects ONNX or TFLite from the file identifier.
source::Graph import_model(std::span<const uint8_t> bytes, const ExternalData& external_data = {});

// Returns a validated graph. On failure, `report` covers the stages that completed.
format::Graph convert(source::Graph graph, const Options& options, Report& report);

}  // namespace octavo::converter
