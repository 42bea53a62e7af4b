// Runs a model on each frame of a video: a Y4M stream by itself, and any other file through the video module.
#pragma once

#include <string>

#include "octavo/octavo.hpp"
#include "runtime/tools/run/files.h"
#include "runtime/tools/run/process.h"

namespace octavo::tool {

// The context's other inputs are bound, and `input_index` is the video's. Returns a summary. The caller commits
// `output`. Throws an Error if the input is truncated, damaged or has no frame.
std::string process_video(const Model& model, Context& context, size_t input_index, const Input& input,
                          const Output& output, const RunOptions& options, const ProgressCallback& on_progress);

}  // namespace octavo::tool
