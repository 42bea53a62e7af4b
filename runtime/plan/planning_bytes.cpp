#include "runtime/plan/planning_bytes.h"

#include "runtime/plan/partition.h"

namespace octavo::engine {
namespace {

// The planner stores its best schedule, one candidate, and temporary arrays that are smaller than either.
constexpr size_t kLiveScheduleCount = 3;
// Covers the arrays of Lifetimes, PhaseProfiler, PartitionSearch and PipelineBuilder.
constexpr size_t kBytesPerTensor = 384;

size_t get_heap_bytes(const auto&... vectors) { return ((vectors.capacity() * sizeof(vectors[0])) + ...); }

}  // namespace

double estimate_planning_bytes(const PlannerContext& context, int stage_count) {
  constexpr double kBytesPerStage = sizeof(Stage) + sizeof(Ring) + 2 * sizeof(Read) + sizeof(int);
  return 1.0 * kBytesPerTensor * context.sizes.size() + kLiveScheduleCount * kBytesPerStage * stage_count;
}

size_t bound_planning_bytes(const PlannerContext& context, const Schedule& schedule) {
  size_t bytes = sizeof(Schedule) + get_heap_bytes(schedule.phases, schedule.buffers, schedule.segments);
  for (const Phase& phase : schedule.phases) {
    // The edges of the narrowest tile columns, and of one tile row per worker in each band.
    const size_t edge_count =
        phase.extent.x / kMinTileWidth + size_t{1} * schedule.worker_count * (phase.is_banded ? kBandCount : 1) + 4;
    bytes += get_heap_bytes(phase.stages, phase.rings, phase.reads, phase.writes) + sizeof(int) * edge_count;
  }
  // A stream has at most one output chunk and one tile row per kEdgeMultiple rows.
  if (context.request.stream) {
    bytes += (sizeof(OutputChunk) + sizeof(int)) * (schedule.phases.back().extent.y / Tiling::kEdgeMultiple + 1);
  }
  return kBytesPerTensor * context.sizes.size() + kLiveScheduleCount * bytes;
}

}  // namespace octavo::engine
