#include "bench/tool/replay.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "runtime/plan/ranges.h"
#include "runtime/run/tile_queue.h"

namespace octavo::bench {
namespace {

using engine::Axis;
using engine::TileAssignment;
using ops::Range;

// Assumed, since they depend on the operating system: the delay between the starts of two workers, and until the
// calling thread resumes after the last one.
constexpr double kWakeSeconds = 5e-6;
constexpr double kJoinSeconds = 15e-6;

struct Worker {
  double time = 0;  // at which its current work chunk ends
  bool is_finished = false;
  std::optional<TileAssignment> assignment;  // its current work chunk
  int first_row = 0;                         // at which its rings were started
};

class PhaseReplay {
 public:
  PhaseReplay(const engine::Schedule& schedule, const engine::Phase& phase, double seconds_per_cost,
              std::span<const double> worker_speeds)
      : schedule_(schedule),
        phase_(phase),
        tiling_(phase.tiling),
        seconds_per_cost_(seconds_per_cost),
        worker_speeds_(worker_speeds),
        queue_memory_(tiling_.get_live_tile_count()) {}

  double replay_band(Range tile_row_indices) {
    auto* const memory = reinterpret_cast<std::byte*>(queue_memory_.data());
    if (tiling_.uses_sliding_window) {
      engine::ColumnQueue queue(tiling_, tile_row_indices.begin, memory, sizeof(uint64_t));
      return run_workers([&](Worker& worker, int worker_index) {
        if (worker.assignment) queue.release_column(*worker.assignment);
        worker.assignment = queue.acquire_column(worker_index);
      });
    }
    engine::TileQueue queue(tiling_, tile_row_indices, memory, sizeof(uint64_t));
    return run_workers([&](Worker& worker, int worker_index) {
      if (worker.assignment && queue.acquire_next_chunk(worker_index)) {
        ++worker.assignment->chunk_index;
        return;
      }
      worker.assignment = queue.acquire_tile(worker_index);
      if (worker.assignment) worker.first_row = get_chunk_rows(*worker.assignment).begin;
    });
  }

 private:
  Range get_chunk_rows(TileAssignment assignment) const {
    const Range rows = tiling_.get_tile(assignment.tile_index).rows;
    return {tiling_.get_work_chunk_begin(rows, assignment.chunk_index),
            tiling_.get_work_chunk_begin(rows, assignment.chunk_index + 1)};
  }

  double compute_chunk_seconds(const Worker& worker) const {
    const Range rows = get_chunk_rows(*worker.assignment);
    const Range columns = tiling_.get_tile(worker.assignment->tile_index).columns;
    return seconds_per_cost_ * (compute_job_cost(schedule_, phase_, {worker.first_row, rows.end}, columns) -
                                compute_job_cost(schedule_, phase_, {worker.first_row, rows.begin}, columns));
  }

  // Calls acquire_chunk(worker, worker_index) in the order of virtual time, until no worker gets an assignment.
  template <class Function>
  double run_workers(Function acquire_chunk) const {
    std::vector<Worker> workers(tiling_.worker_count);
    for (size_t i = 0; i < workers.size(); ++i) workers[i].time = kWakeSeconds * static_cast<double>(i);
    const auto is_earlier = [](const Worker& a, const Worker& b) {
      return std::pair(a.is_finished, a.time) < std::pair(b.is_finished, b.time);
    };
    while (true) {
      const auto worker = std::min_element(workers.begin(), workers.end(), is_earlier);
      if (worker->is_finished) break;
      const auto worker_index = static_cast<int>(worker - workers.begin());
      acquire_chunk(*worker, worker_index);
      worker->is_finished = !worker->assignment;
      if (worker->assignment) worker->time += compute_chunk_seconds(*worker) / worker_speeds_[worker_index];
    }
    return std::max_element(workers.begin(), workers.end(), is_earlier)->time + (workers.size() > 1 ? kJoinSeconds : 0);
  }

  const engine::Schedule& schedule_;
  const engine::Phase& phase_;
  const engine::Tiling& tiling_;
  double seconds_per_cost_;
  std::span<const double> worker_speeds_;
  std::vector<uint64_t> queue_memory_;
};

}  // namespace

double compute_job_cost(const engine::Schedule& schedule, const engine::Phase& phase, Range rows, Range columns) {
  std::vector<Range> stage_rows(phase.stages.size());
  std::vector<Range> stage_columns(phase.stages.size());
  std::vector<Range> ring_ranges(phase.rings.size());
  engine::infer_ranges(phase, Axis::kY, rows, schedule.sizes, stage_rows.data(), ring_ranges.data());
  engine::infer_ranges(phase, Axis::kX, columns, schedule.sizes, stage_columns.data(), ring_ranges.data());
  double cost = 0;
  for (size_t i = 0; i < phase.stages.size(); ++i)
    cost += 1.0 * phase.stages[i].cost * ops::round_up(stage_rows[i].size(), ops::kBlockRows) * stage_columns[i].size();
  return cost;
}

double replay_schedule(const engine::Schedule& schedule, std::span<const double> seconds_per_cost,
                       std::span<const double> worker_speeds) {
  double seconds = 0;
  for (size_t i = 0; i < schedule.phases.size(); ++i) {
    const engine::Tiling& tiling = schedule.phases[i].tiling;
    PhaseReplay replay(schedule, schedule.phases[i], seconds_per_cost[i], worker_speeds);
    for (Range tile_row_indices; tile_row_indices.end < tiling.get_tile_count(Axis::kY);) {
      tile_row_indices = tiling.get_band_tile_rows(tile_row_indices.end);
      seconds += replay.replay_band(tile_row_indices);
    }
  }
  return seconds;
}

}  // namespace octavo::bench
