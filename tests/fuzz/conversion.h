// Code shared by the importers' fuzz targets.
#pragma once

#include "converter/convert.h"
#include "format/error.h"
#include "format/file.h"

namespace octavo::testing {

// A model is either rejected or converted to a file that loads. `input_size` varies the options.
template <class Importer>
void fuzz_conversion(size_t input_size, const Importer& import_graph) {
  format::Graph graph;
  try {
    converter::Report report;
    graph = converter::convert(import_graph(), {.keep_float = input_size % 4 == 0, .allow_unquantized = true}, report);
  } catch (const Error&) {
    return;
  }
  format::deserialize(format::serialize(graph));
}

}  // namespace octavo::testing
