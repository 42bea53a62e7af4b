// Reads images and arrays as the values of a model's inputs.
#pragma once

#include "converter/calibrate/examples.h"
#include "converter/tool/example_files.h"
#include "format/graph.h"

namespace octavo::converter {

// The graph states how images map to its ports, and must outlive the result. Files are read on demand.
// If `files` is empty, every input must accept images.
calibrate::Examples open_examples(const SelectedExamples& files, const format::Graph& graph);

}  // namespace octavo::converter
