// Times a sample job of each phase of a plan on the real executor, at the plan's tile width.
#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "bench/tool/measure.h"
#include "runtime/api/arrays.h"
#include "runtime/api/runner.h"
#include "runtime/run/tile_executor.h"

namespace octavo::bench {

// The work is divided into short slices, so that the caller can interleave the measurements of two plans.
class PhaseSampler final : engine::Monitor {
 public:
  PhaseSampler(const engine::Program& program, const engine::Schedule& schedule, const TensorBuffers& buffers);
  PhaseSampler(const PhaseSampler&) = delete;
  PhaseSampler& operator=(const PhaseSampler&) = delete;

  bool is_finished() const { return seconds_per_cost_.size() == schedule_.phases.size(); }
  // The completed fraction of the samples, weighted by the work of their phases.
  double get_progress() const;
  void run_slice();
  // Each phase's CPU seconds per unit of the planner's cost.
  const std::vector<double>& get_seconds_per_cost() const { return seconds_per_cost_; }

 private:
  // The job in progress, which computes the first `height` rows of one tile.
  struct Sample {
    int height = 0;
    double estimated_cost = 0;
    int chunk_count = 0;  // of completed work chunks, with a sliding window
    double seconds = 0;
  };

  // Ends a slice by cancelling the executor, which repeats the last block when it is called again.
  bool report_progress(int, float) override;
  void start_sample(const engine::Phase& phase);
  // Returns whether the sample is complete.
  bool advance_sample(const engine::Tiling& tiling);

  const engine::Schedule& schedule_;
  std::deque<engine::ArrayReader> readers_;
  std::deque<engine::ArrayWriter> writers_;
  std::vector<const engine::RowReader*> inputs_;
  std::vector<const engine::RowWriter*> outputs_;
  engine::RunArguments arguments_;
  engine::RunState state_;
  api::AlignedBuffer workspace_;
  engine::BatchItem item_;
  std::optional<engine::TileExecutor> executor_;  // empty between samples
  Sample sample_;
  int slice_block_count_ = 0;
  double slice_end_cost_ = 0;
  std::vector<double> seconds_per_cost_;
  double completed_work_ = 0;
};

}  // namespace octavo::bench
