#include "runtime/api/resampling.h"

#include <atomic>

#include "runtime/layers/float_mode.h"

namespace octavo::api {

void ResamplingCallbacks::read_input_until(int end_row) {
  if (host_callbacks_ != nullptr) host_callbacks_->read_input_until(end_row);
}

void ResamplingCallbacks::write_output_rows(ops::Range rows) {
  for (image::Resampler& resampler : resamplers_) {
    while (true) {
      const image::Resampler::Step step = resampler.start_step(rows.end);
      if (step.source_rows.empty() && step.output_rows.empty()) break;
      run_step(resampler, step);
      if (host_callbacks_ != nullptr) host_callbacks_->write_output_rows(step.output_rows);
      runner_.progress().check_cancelled();
    }
  }
}

void ResamplingCallbacks::run_step(const image::Resampler& resampler, const image::Resampler::Step& step) {
  std::atomic<int> next_strip = 0;
  auto run_strips = [&] {
    const engine::DefaultFloatMode float_mode;
    for (int strip = next_strip++; strip < resampler.get_strip_count(); strip = next_strip++)
      resampler.run_strip(step, strip);
  };
  runner_.run_on_workers([](void* function, int) { (*static_cast<decltype(run_strips)*>(function))(); }, &run_strips);
}

}  // namespace octavo::api
