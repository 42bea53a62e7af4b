// Runs one job: decodes its input files, runs the model and encodes its output files.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include "octavo/octavo.hpp"
#include "runtime/tools/run/files.h"
#include "runtime/tools/run/jobs.h"
#include "runtime/tools/video/module.h"

namespace octavo::tool {

inline constexpr const char* kProgramName = "octavo-run";

struct RunOptions {
  bool gray = false;
  octavo_colour color = OCTAVO_COLOUR_DEFAULT;
  octavo_alpha alpha = OCTAVO_ALPHA_BILINEAR;
  octavo_border border = OCTAVO_BORDER_DEFAULT;
  double scale = 0;
  ImageSize output_size;
  EncoderOptions encoder_options;
  VideoOptions video_options;
  size_t read_ahead_bytes = 0;
};

// Applies the options that are settings of a context.
void configure_context(Context& context, const RunOptions& options);

// `progress` is in 0..1, or negative if the total is unknown. The function is empty if no progress is displayed.
using ProgressCallback = std::function<void(float progress, const std::string& status_text)>;

struct JobResult {
  std::vector<Output> outputs;  // for the caller to commit
  std::string description;      // of the first output, such as its size
};

JobResult process_job(const Model& model, Context& context, const Job& job, const RunOptions& options,
                      const ProgressCallback& on_progress);

}  // namespace octavo::tool
