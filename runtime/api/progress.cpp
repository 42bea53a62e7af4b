#include "runtime/api/progress.h"

#include <algorithm>
#include <cassert>

namespace octavo::api {
namespace {

// Short enough that a cancellation feels immediate, long enough that a slow callback costs little.
constexpr std::chrono::milliseconds kReportInterval{2};

// Only report_completion() reports 1.
constexpr float kMaxIntermediateFraction = 0.9999F;

}  // namespace

void ProgressReporter::report_start() {
  reported_fraction_ = 0;
  set_subtask(0, 1);
  is_cancelled_ = false;
  next_report_time_ = Clock::time_point::min();
  check_cancelled();
}

void ProgressReporter::set_subtask(int64_t subtask_index, int64_t subtask_count) {
  assert(subtask_index >= 0 && subtask_index < subtask_count);
  subtask_fraction_ = 1 / static_cast<float>(subtask_count);
  subtask_begin_ = static_cast<float>(subtask_index) * subtask_fraction_;
}

void ProgressReporter::check_cancelled() {
  if (callback_ != nullptr && !report_progress(0, 0)) engine::throw_cancelled();
}

void ProgressReporter::report_completion() {
  if (callback_ != nullptr) invoke_callback(1);
}

bool ProgressReporter::report_progress(int /*worker*/, float completed_fraction) {
  Clock::time_point due_time = next_report_time_.load(std::memory_order_relaxed);
  if (Clock::now() >= due_time && next_report_time_.compare_exchange_strong(due_time, Clock::time_point::max())) {
    invoke_callback(std::clamp(subtask_begin_ + completed_fraction * subtask_fraction_, reported_fraction_,
                               kMaxIntermediateFraction));
    if (!is_cancelled_) next_report_time_ = Clock::now() + kReportInterval;
  }
  return !is_cancelled_.load(std::memory_order_relaxed);
}

void ProgressReporter::invoke_callback(float completed_fraction) {
  assert(callback_ != nullptr);
  reported_fraction_ = completed_fraction;
  try {
    if (callback_(user_data_, completed_fraction) == 0) is_cancelled_ = true;
  } catch (...) {  // a C++ host's exception must not unwind a worker
    is_cancelled_ = true;
  }
}

}  // namespace octavo::api
