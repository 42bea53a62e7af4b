#include "runtime/plan/tiling.h"

#include <cassert>
#include <cmath>

#include "runtime/plan/output_chunks.h"
#include "runtime/plan/phase_profiler.h"
#include "runtime/plan/tile_memory.h"

namespace octavo::engine {
namespace {

// More work chunks balance the load more finely, but the planner must simulate each tile row once per chunk.
constexpr int kMaxWorkChunks = 8;
// If a tiling's exact memory exceeds the budget, the next tiling's estimate is at most this fraction of its own.
constexpr double kMaxRetryBytesFraction = 0.95;
// A tiling that reduces the total memory to this fraction is preferred if its cost is within the cost model's error.
constexpr double kSmallerTilingBytesFraction = 0.75;
constexpr double kMaxEquivalentCostRatio = 1.005;

// Divides each `period` pixels of `length` into `tile_count` nearly equal tiles, and omits empty ones.
std::vector<int> make_uniform_edges(int length, int period, int tile_count) {
  assert(period > 0 && tile_count > 0);
  constexpr int kMultiple = Tiling::kEdgeMultiple;
  std::vector<int> edges{0};
  while (edges.back() < length) {
    const int begin = edges.back();
    const int size = std::min(period, length - begin);
    for (int tile_index = 1; tile_index < tile_count; ++tile_index) {
      const int edge =
          begin + kMultiple * static_cast<int>(std::lround(1.0 * tile_index * size / tile_count / kMultiple));
      if (edge > edges.back() && edge + kMultiple / 2 < begin + size) edges.push_back(edge);
    }
    edges.push_back(begin + size);
  }
  edges.shrink_to_fit();
  return edges;
}

Tiling make_tiling(const PhaseProfile& profile, const TilingChoice& choice) {
  Tiling tiling{.edges = {make_uniform_edges(profile.extent.y, choice.band_height, choice.row_count),
                          make_uniform_edges(profile.extent.x, profile.extent.x, choice.column_count)},
                .is_skewed = choice.is_skewed,
                .uses_sliding_window = choice.uses_sliding_window,
                .band_height = choice.band_height,
                .worker_count = choice.worker_count,
                .channel_part_count = choice.channel_part_count};
  const int column_count = tiling.get_tile_count(Axis::kX);
  if (choice.uses_sliding_window) tiling.worker_count = std::min(tiling.worker_count, column_count);
  if (tiling.worker_count == 1) return tiling;
  tiling.work_chunk_count =
      std::clamp(tiling.get_tile_range(Axis::kY, 0).size() / (2 * Tiling::kEdgeMultiple), 1, kMaxWorkChunks);
  if (choice.uses_sliding_window) return tiling;
  const double work = profile.work.evaluate(1, column_count);
  const double halo_fraction = (profile.work.evaluate(2, column_count) / work - 1) * tiling.get_tile_count(Axis::kY);
  // If the halo costs half as much as the tile, stealing is almost never profitable.
  if (halo_fraction >= 0.5) tiling.work_chunk_count = 1;
  tiling.halo_cost = static_cast<float>(halo_fraction * tiling.work_chunk_count);
  return tiling;
}

PhaseProfile profile_phase(PhaseProfiler& profiler, const Schedule& schedule, const Phase& phase) {
  double written_bytes = 0;
  for (const Stage& stage : phase.stages) {
    if (stage.kind == Stage::Kind::kWriteMaterialized) written_bytes += schedule.buffers[stage.buffer_index].bytes;
  }
  profiler.start_phase(phase.layers.end);
  PhaseProfile profile = profiler.add_writes(profiler.extend_to(phase.layers.begin), written_bytes);
  profile.extent = phase.extent;
  return profile;
}

// Returns the sum of cost times pixels over all stages and tiles, including halos.
double compute_total_work(const PlannerContext& context, const Phase& phase) {
  format::PerAxis<std::vector<double>> lengths;
  PhaseRanges ranges(phase, context);
  for (const Axis axis : {Axis::kY, Axis::kX}) {
    select_axis(axis, lengths).resize(phase.stages.size());
    const bool is_single_range = axis == Axis::kY && phase.tiling.uses_sliding_window;
    for (int tile_index = 0; tile_index < (is_single_range ? 1 : phase.tiling.get_tile_count(axis)); ++tile_index) {
      ranges.infer_for_tile(axis,
                            is_single_range ? Range{0, phase.extent.y} : phase.tiling.get_tile_range(axis, tile_index));
      for (size_t i = 0; i < phase.stages.size(); ++i) select_axis(axis, lengths)[i] += ranges.stages[i].size();
    }
  }
  double work = 0;
  for (size_t i = 0; i < phase.stages.size(); ++i) work += phase.stages[i].cost * lengths.y[i] * lengths.x[i];
  return work * phase.tiling.channel_part_count;
}

// The other sinks, and the host's storage, take entire pixels.
bool can_write_channel_parts(const Schedule& schedule, const Phase& phase) {
  return schedule.storage_bytes == 0 && std::ranges::all_of(phase.stages, [](const Stage& stage) {
           return !stage.is_sink() || stage.kind == Stage::Kind::kWriteMaterialized;
         });
}

// Selects the stage that the channel parts divide, and reduces its cost to that of one part.
void divide_last_layer(Phase& phase) {
  const auto stage = std::find_if(phase.stages.rbegin(), phase.stages.rend(),
                                  [](const Stage& candidate) { return candidate.kind == Stage::Kind::kLayer; });
  assert(stage != phase.stages.rend());
  phase.divided_stage = static_cast<int>(&*stage - phase.stages.data());
  stage->cost -= stage->layer->get_divisible_cost() * (1 - 1 / static_cast<float>(phase.tiling.channel_part_count));
}

// Returns the tiling with the least memory among those that are about as fast as the best one. `fixed_bytes` is the
// memory that does not depend on the tiling.
TilingChoice choose_smallest_fast_tiling(const PlannerContext& context, const PhaseProfile& profile,
                                         TilingConstraints constraints, double fixed_bytes) {
  TilingChoice choice = choose_tiling(context, profile, constraints);
  const double max_cost = kMaxEquivalentCostRatio * choice.estimate.cost;
  while (true) {
    constraints.max_bytes = kSmallerTilingBytesFraction * (fixed_bytes + choice.estimate.bytes) - fixed_bytes;
    const TilingChoice smaller_choice = choose_tiling(context, profile, constraints);
    if (smaller_choice.estimate.bytes >= constraints.max_bytes || smaller_choice.estimate.cost > max_cost)
      return choice;
    choice = smaller_choice;
  }
}

// Tightens the limit on the estimated memory until the exact memory fits, or until no tiling needs less.
void tile_phase(const PlannerContext& context, const PhaseProfile& profile, double max_estimated_bytes, size_t budget,
                Schedule& schedule, Phase& phase) {
  const std::optional<StreamRequirements>& stream = context.request.stream;
  const bool streams_input = stream && schedule.phases.size() == 1;
  const double fixed_bytes = 1.0 * schedule.planning_bytes +
                             1.0 * schedule.concurrent_item_count * schedule.buffer_bytes +
                             (stream && !streams_input ? 1.0 * stream->input_height * stream->input_row_bytes : 0);
  const double available_bytes = static_cast<double>(budget) - fixed_bytes;
  TilingConstraints constraints{.thread_count = schedule.worker_count,
                                .item_count = schedule.concurrent_item_count,
                                .max_bytes = std::min(available_bytes, max_estimated_bytes),
                                .band_count = phase.is_banded ? kBandCount : 1,
                                .streams_input = streams_input,
                                .streams_output = stream && &phase == &schedule.phases.back(),
                                .allows_channel_parts = can_write_channel_parts(schedule, phase)};
  const size_t other_phases_bytes = schedule.tile_memory_bytes;
  while (true) {
    const TilingChoice choice = choose_smallest_fast_tiling(context, profile, constraints, fixed_bytes);
    phase.tiling = make_tiling(profile, choice);
    count_ring_slots(phase, context);
    compute_tile_memory_layout(phase, context);
    // Saturates at a size that no allocation can satisfy, to prevent overflow.
    const size_t tile_count = phase.tiling.get_live_tile_count();
    const size_t tile_bytes =
        tile_count * std::min(phase.layout.bytes, ops::ScratchLayout::kMaxBytes / tile_count / constraints.item_count);
    schedule.tile_memory_bytes = std::max(other_phases_bytes, tile_bytes);
    if (constraints.streams_output) schedule.stream = compute_stream_layout(context, schedule);
    if (schedule.is_stream()) place_output_rows(*stream, schedule);
    if (schedule.get_working_bytes() <= budget || choice.estimate.bytes > constraints.max_bytes) {
      schedule.cost += choice.estimate.cost;
      return;
    }
    const double exact_bytes = static_cast<double>(schedule.get_working_bytes()) - fixed_bytes;
    constraints.max_bytes = choice.estimate.bytes * std::min(kMaxRetryBytesFraction, available_bytes / exact_bytes);
  }
}

}  // namespace

bool tile_phases(const PlannerContext& context, const Partition& partition, size_t budget, Schedule& schedule) {
  PhaseProfiler profiler(context, schedule.worker_count);
  int worker_count = 1;
  // With recomputation the last phase is the deepest, and the most likely not to fit.
  for (auto phase = schedule.phases.rbegin(); phase != schedule.phases.rend(); ++phase) {
    tile_phase(context, profile_phase(profiler, schedule, *phase), partition.max_tile_bytes, budget, schedule, *phase);
    if (budget != 0 && schedule.get_working_bytes() > budget) return false;
    if (phase->tiling.channel_part_count > 1) divide_last_layer(*phase);
    phase->total_work = compute_total_work(context, *phase);
    schedule.total_work += phase->total_work;
    worker_count = std::max(worker_count, phase->tiling.worker_count);
  }
  schedule.worker_count = worker_count;
  // A segment in storage is written once and read at least once.
  for (const Segment& segment : schedule.segments) {
    if (segment.is_in_storage) schedule.cost += 2 * context.request.machine.storage_byte_cost * segment.bytes;
  }
  return budget == 0 || schedule.get_working_bytes() <= budget;
}

}  // namespace octavo::engine
