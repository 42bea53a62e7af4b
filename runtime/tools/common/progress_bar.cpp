#include "runtime/tools/common/progress_bar.h"

#include <algorithm>
#include <cmath>
#include <cstdio>

#include "format/text.h"
#include "runtime/tools/common/system.h"

namespace octavo::tool {
namespace {

constexpr int kBarWidth = 24;
constexpr size_t kMaxLineWidth = 79;  // a carriage return cannot overwrite a wrapped line
constexpr double kRedrawIntervalMs = 100;
constexpr double kEstimateDelayMs = 500;

std::string format_duration(double duration_ms) {
  const long long seconds = std::llround(std::ceil(duration_ms / 1000));
  char text[64];
  if (seconds < 3600) {
    std::snprintf(text, sizeof text, "%lld:%02lld", seconds / 60, seconds % 60);
  } else {
    std::snprintf(text, sizeof text, "%lld:%02lld:%02lld", seconds / 3600, seconds / 60 % 60, seconds % 60);
  }
  return text;
}

std::string format_bar(float progress, double elapsed_ms) {
  const int percent = std::min(static_cast<int>(progress * 100), 100);
  char bar[64];
  std::snprintf(bar, sizeof bar, "[%-*s] %3d%%  ", kBarWidth, std::string(percent * kBarWidth / 100, '#').c_str(),
                percent);
  if (progress <= 0 || progress >= 1 || elapsed_ms < kEstimateDelayMs) return bar;
  return bar + format_duration(elapsed_ms * (1 - progress) / progress) + " left  ";
}

}  // namespace

ProgressBar::ProgressBar(bool is_requested) : is_enabled_(is_requested && io::is_terminal(stderr)) {}

ProgressBar::~ProgressBar() { draw_line(""); }

void ProgressBar::show_progress(float progress, const std::string& status_text) {
  if (!is_enabled_) return;
  const std::lock_guard lock(mutex_);
  const double elapsed_ms = stopwatch_.get_elapsed_ms();
  if (elapsed_ms < next_redraw_ms_) return;
  next_redraw_ms_ = elapsed_ms + kRedrawIntervalMs;
  draw_line((progress < 0 ? status_text : format_bar(progress, elapsed_ms) + status_text).substr(0, kMaxLineWidth));
}

void ProgressBar::print_line(const std::string& text) {
  const std::lock_guard lock(mutex_);
  const std::string bar = displayed_line_;
  draw_line("");
  std::fprintf(stderr, "%s\n", format::to_printable(text, text.size()).c_str());
  draw_line(bar);
}

void ProgressBar::draw_line(const std::string& text) {
  if (text == displayed_line_) return;
  std::fprintf(stderr, "\r%-*s%s", static_cast<int>(displayed_line_.size()), text.c_str(), text.empty() ? "\r" : "");
  displayed_line_ = text;
}

}  // namespace octavo::tool
