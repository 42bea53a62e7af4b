// Progress reporting and cancellation through the host's callback.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>

#include "octavo/octavo.h"
#include "runtime/plan/monitor.h"

namespace octavo::api {

// Throttles the workers' reports. Calls of the host's callback are rate-limited, monotonic and never concurrent.
class ProgressReporter final : public engine::Monitor {
 public:
  void set_callback(octavo_progress callback, void* user_data) {
    callback_ = callback;
    user_data_ = user_data;
  }
  engine::Monitor* get_monitor() { return callback_ != nullptr ? this : nullptr; }

  // Reports 0. This and check_cancelled() throw an Error if the host cancels.
  void report_start();
  // Maps subsequent engine runs to the `subtask_index`-th of `subtask_count` equal intervals of [0, 1].
  void set_subtask(int64_t subtask_index, int64_t subtask_count);
  // Polls the callback during long work between engine runs.
  void check_cancelled();
  // Reports 1.
  void report_completion();

  bool report_progress(int worker_index, float completed_fraction) override;

 private:
  using Clock = std::chrono::steady_clock;
  void invoke_callback(float completed_fraction);

  octavo_progress callback_ = nullptr;
  void* user_data_ = nullptr;
  float reported_fraction_ = 0;
  float subtask_begin_ = 0;
  float subtask_fraction_ = 1;
  // Also a lock: the thread that exchanges it for time_point::max() may invoke the callback.
  std::atomic<Clock::time_point> next_report_time_{};
  std::atomic<bool> is_cancelled_{false};
};

}  // namespace octavo::api
