// Schedules the jobs of one command, sequentially or concurrently, under a single progress bar.
#pragma once

#include "octavo/octavo.hpp"
#include "runtime/tools/common/common.h"
#include "runtime/tools/run/jobs.h"
#include "runtime/tools/run/process.h"

namespace octavo::tool {

struct BatchOptions {
  EngineOptions engine_options;
  RunOptions run_options;
  bool skip_existing = false;
  bool quiet = false;
};

// Returns whether all jobs succeeded. A failed job prints its error on stderr and does not stop the others.
bool run_batch(const Model& model, JobList job_list, const BatchOptions& options);

}  // namespace octavo::tool
