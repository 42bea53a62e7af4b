#include "bench/tool/phase_sampler.h"

#include <algorithm>
#include <cassert>
#include <cstring>
#include <ctime>

#include "bench/tool/replay.h"
#include "runtime/layers/float_mode.h"

namespace octavo::bench {
namespace {

using engine::Axis;

// Each sample has a multiple of this many rows, which are complete row blocks at every resolution down to 1/8.
constexpr int kSampleHeightMultiple = 32;
// The samples of a plan have at least this cost in total, which takes about a second.
constexpr double kTotalSampleCost = 1e10;
// A slice takes about 20 ms, and has enough blocks for the repeated one not to matter.
constexpr double kMinSliceCost = 2e8;
constexpr int kMinSliceBlockCount = 64;

}  // namespace

PhaseSampler::PhaseSampler(const engine::Program& program, const engine::Schedule& schedule,
                           const TensorBuffers& buffers)
    : schedule_(schedule),
      inputs_(program.inputs.size()),
      outputs_(program.outputs.size()),
      arguments_{.inputs = inputs_, .outputs = outputs_, .monitor = this},
      state_{schedule, arguments_} {
  for (size_t i = 0; i < inputs_.size(); ++i)
    inputs_[i] = &readers_.emplace_back(program, i, schedule.sizes[program.inputs[i]], buffers.inputs()[i].data);
  for (size_t i = 0; i < outputs_.size(); ++i) {
    outputs_[i] = &writers_.emplace_back(program, i, engine::make_region(schedule.sizes[program.outputs[i]]),
                                         buffers.outputs()[i].data);
  }
  workspace_.reallocate(schedule.get_item_bytes());
  std::memset(workspace_.data(), 0, workspace_.size());  // takes the page faults out of the samples
  item_ = {0, workspace_.data(), workspace_.data() + schedule.buffer_bytes};
}

void PhaseSampler::run_slice() {
  assert(!is_finished());
  const engine::DefaultFloatMode float_mode;
  const engine::Phase& phase = schedule_.phases[seconds_per_cost_.size()];
  if (!executor_) start_sample(phase);
  state_.is_cancelled = false;
  slice_block_count_ = 0;
  slice_end_cost_ = state_.completed_work + kMinSliceCost;
  const std::clock_t start_time = std::clock();
  const bool is_complete = advance_sample(phase.tiling);
  sample_.seconds += static_cast<double>(std::clock() - start_time) / CLOCKS_PER_SEC;

  if (is_complete) {
    // Early stages run many rows ahead of the sinks, so the actual cost can be well above the estimate.
    executor_.reset();
    seconds_per_cost_.push_back(sample_.seconds / std::max(1.0, state_.completed_work.exchange(0)));
    completed_work_ += phase.total_work;
  }
}

double PhaseSampler::get_progress() const {
  if (is_finished()) return 1;
  const double sample_fraction = std::min(state_.completed_work / std::max(1.0, sample_.estimated_cost), 1.0);
  const double phase_work = schedule_.phases[seconds_per_cost_.size()].total_work;
  return (completed_work_ + sample_fraction * phase_work) / schedule_.total_work;
}

bool PhaseSampler::report_progress(int, float) {
  return ++slice_block_count_ < kMinSliceBlockCount || state_.completed_work < slice_end_cost_;
}

void PhaseSampler::start_sample(const engine::Phase& phase) {
  const engine::Tiling& tiling = phase.tiling;
  const ops::Range columns = tiling.get_tile_range(Axis::kX, tiling.get_tile_count(Axis::kX) / 2);
  const ops::Range rows =
      tiling.uses_sliding_window ? ops::Range{0, phase.extent.y} : tiling.get_tile_range(Axis::kY, 0);
  const double requested_height = kTotalSampleCost / schedule_.total_work * tiling.get_tiles_per_row() * phase.extent.y;
  const auto clamped_height = static_cast<int>(std::clamp<double>(requested_height, 1, rows.end));
  const int height = std::min(ops::round_up(clamped_height, kSampleHeightMultiple), rows.end);
  sample_ = {height, compute_job_cost(schedule_, phase, {0, height}, columns)};
  executor_.emplace(state_, item_, phase, 0, 0).start_tile({rows, columns});
}

bool PhaseSampler::advance_sample(const engine::Tiling& tiling) {
  if (!tiling.uses_sliding_window) return executor_->advance_to(sample_.height);
  for (int end_row = 0; end_row < sample_.height; ++sample_.chunk_count) {
    const ops::Range band_rows = tiling.get_tile_range(Axis::kY, sample_.chunk_count / tiling.work_chunk_count);
    end_row = tiling.get_work_chunk_begin(band_rows, sample_.chunk_count % tiling.work_chunk_count + 1);
    if (!executor_->slide_to(end_row, band_rows.end)) return false;
  }
  return true;
}

}  // namespace octavo::bench
