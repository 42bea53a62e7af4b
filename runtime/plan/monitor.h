// The interface through which the planner and the executor report progress and are cancelled.
#pragma once

#include "format/error.h"

namespace octavo::engine {

class Monitor {
 public:
  virtual ~Monitor() = default;
  // Every worker calls this after each row block of each layer, so it must be fast and thread-safe.
  // `completed_fraction` is in [0, 1], and always 0 during planning. Returning false cancels the run.
  virtual bool report_progress(int worker_index, float completed_fraction) = 0;
};

[[noreturn]] inline void throw_cancelled() { throw Error(ErrorKind::kCancelled, "the run was cancelled"); }

}  // namespace octavo::engine
