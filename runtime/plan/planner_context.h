// State and helpers shared by all passes of the planner.
#pragma once

#include "runtime/plan/lifetimes.h"
#include "runtime/plan/ranges.h"

namespace octavo::engine {

struct PlannerContext {
  PlannerContext(const LayerGraph& layer_graph, const PlanRequest& plan_request, Monitor* plan_monitor)
      : graph(layer_graph), request(plan_request), monitor(plan_monitor), lifetimes(graph, request) {
    if (!request.stream) return;
    for (size_t i = 0; i < graph.outputs.size(); ++i)
      stream_output_bytes += 1.0 * lifetimes.get_output_region(i).y.size() * request.stream->output_row_bytes;
  }
  PlannerContext(const PlannerContext&) = delete;
  PlannerContext& operator=(const PlannerContext&) = delete;

  const LayerGraph& graph;
  const PlanRequest& request;
  Monitor* monitor;
  Lifetimes lifetimes;
  TensorSizes sizes = lifetimes.sizes();
  double stream_output_bytes = 0;  // of all rows

  // Throws if the monitor cancels. Planning can be slow, so every loop that is superlinear in the graph size calls
  // this.
  void check_cancelled() const {
    if (monitor != nullptr && !monitor->report_progress(0, 0)) throw_cancelled();
  }
};

// Storage for infer_ranges(): the range that each stage computes, and that is read of each ring, for one tile.
class PhaseRanges {
 public:
  PhaseRanges(const Phase& phase, const PlannerContext& context)
      : stages(phase.stages.size()), rings(phase.rings.size()), phase_(phase), context_(context) {}

  void infer_for_tile(Axis axis, Range tile_range) {
    context_.check_cancelled();
    infer_ranges(phase_, axis, tile_range, context_.sizes, stages.data(), rings.data());
  }

  std::vector<Range> stages;
  std::vector<Range> rings;

 private:
  const Phase& phase_;
  const PlannerContext& context_;
};

// Heap storage for a RowScheduler that runs inside the planner.
class RowSchedulerStorage {
 public:
  explicit RowSchedulerStorage(const Phase& phase)
      : remaining_rows_(phase.stages.size()),
        first_blocks_(phase.stages.size()),
        request_stack_(phase.stages.size()),
        ring_rows_(phase.rings.size()) {}

  RowScheduler::Memory get_memory() {
    return {remaining_rows_.data(), first_blocks_.data(), request_stack_.data(), ring_rows_.data()};
  }

 private:
  std::vector<Range> remaining_rows_;
  std::vector<Range> first_blocks_;
  std::vector<RowScheduler::Request> request_stack_;
  std::vector<Range> ring_rows_;
};

}  // namespace octavo::engine
