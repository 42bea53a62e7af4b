// What octavo-convert prints on standard output.
#pragma once

#include "converter/report.h"
#include "converter/tool/calibration.h"
#include "converter/tool/verify.h"
#include "format/graph.h"

namespace octavo::converter {

struct Summary {
  const format::Graph& graph;
  const Report& report;
  const std::vector<Comparison>& comparisons;
  size_t file_bytes = 0;
  const std::optional<CalibrationResult>& calibration;
};

// With `verbose`, also the rewrites, and each layer and quantizer.
void print_summary(const Summary& summary, bool verbose);
void print_summary_as_json(const Summary& summary);

}  // namespace octavo::converter
