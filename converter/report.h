// The results of a conversion, which octavo-convert prints as text or JSON.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace octavo::converter {

struct LayerReport {
  std::string name;
  bool is_int8 = false;
  std::string reason;               // why it is not int8
  std::string input_scale;          // origin of the input scale; empty for a float input
  std::string weight_scale;         // origin of the weight scales; empty for float weights
  int fused_instruction_count = 0;  // in its epilogue, excluding stores
};

struct QuantizerReport {
  std::string name;
  std::string origin;
  double scale = 0;  // 0 for a per-channel quantizer
  double zero_point = 0;
};

struct Report {
  std::vector<LayerReport> layers;            // convolutions, in execution order
  std::vector<LayerReport> attention_layers;  // without weights
  std::vector<QuantizerReport> quantizers;    // of activations, in the source's order
  std::map<std::string, int> rewrite_counts;  // by rewrite name
  std::string specialized_by;  // the node that forces a static input size, and why; empty for a dynamic size
  std::vector<std::string> notes;
};

}  // namespace octavo::converter
