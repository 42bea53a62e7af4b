// A deep quantized network amplifies a single differently rounded tie, so two correct implementations can differ
// substantially. This sensitivity is estimated by comparing the network with a copy whose scales are perturbed by about
// the error of float32 accumulation.
#pragma once

#include "format/graph.h"

namespace octavo::converter {

// The error against the source may be this multiple of the error against the perturbed copy.
inline constexpr double kSensitivityMargin = 1.5;

inline format::Graph perturb_scales(format::Graph graph) {
  constexpr float kFactor = 1 + 0x1p-17F;  // shifts a quantized value of 128 by about 0.001
  for (format::Node& node : graph.nodes) {
    if (auto* conv = std::get_if<format::Conv>(&node.op)) {
      for (float& scale : conv->scale) scale *= kFactor;
    }
  }
  return graph;
}

}  // namespace octavo::converter
