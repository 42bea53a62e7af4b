// The progress bar of the command-line tools.
#pragma once

#include <mutex>
#include <string>

#include "runtime/tools/common/common.h"

namespace octavo::tool {

// Draws progress and remaining time on stderr if that is a terminal, and is erased on destruction. Thread-safe.
class ProgressBar {
 public:
  explicit ProgressBar(bool is_requested);
  ~ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;

  bool is_enabled() const { return is_enabled_; }

  // `progress` is in 0..1, or negative if the total is unknown; then only `status_text` is shown.
  void show_progress(float progress, const std::string& status_text = "");

  // Prints a line on stderr above the bar, with control characters escaped.
  void print_line(const std::string& text);

 private:
  void draw_line(const std::string& text);

  bool is_enabled_;
  Stopwatch stopwatch_;
  std::mutex mutex_;
  double next_redraw_ms_ = 0;
  std::string displayed_line_;
};

}  // namespace octavo::tool
