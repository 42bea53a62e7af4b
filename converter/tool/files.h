// Loads a model together with its auxiliary files: external data, ncnn weights and AIMET encodings.
#pragma once

#include <string>
#include <vector>

#include "converter/report.h"
#include "converter/source/graph.h"
#include "format/shapes.h"

namespace octavo::converter {

struct LoadedModel {
  source::Graph graph;
  std::vector<std::string> files;  // every path read, none of which the output may overwrite
};

// PyTorch files are exported by the Python package, which traces them at `size` unless that is 0. If `encodings_path`
// is empty, MODEL.encodings is used if it exists.
LoadedModel load_model_files(const std::string& path, const std::string& encodings_path, format::Size size,
                             Report& report);

}  // namespace octavo::converter
