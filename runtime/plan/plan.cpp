// The planner searches for the fastest schedule that fits a memory budget. All passes use the model of cost_model.h.
//
//  1. lifetimes.cpp   finds the region of each tensor that the outputs require, and the live bytes at each position.
//  2. partition.cpp   chooses the phase boundaries and the checkpoints, by dynamic programming over estimates.
//  3. phases.cpp      builds each phase's pipeline of stages.
//  4. buffers.cpp     assigns memory or storage to the materialized tensors.
//  5. tiling.cpp      chooses each phase's tiles within the remaining memory, and computes their exact size.
//
// Pass 2 takes milliseconds, so this file repeats it to compare strategies and to choose a default budget. Only the
// exact sizes of passes 4 and 5 are compared with the budget, so an inaccurate estimate costs time but never memory.
#include "runtime/plan/plan.h"

#include <cassert>
#include <cmath>

#include "runtime/layers/float_mode.h"
#include "runtime/plan/buffers.h"
#include "runtime/plan/phases.h"
#include "runtime/plan/planning_bytes.h"
#include "runtime/plan/tiling.h"

namespace octavo::engine {
namespace {

// A default budget exceeds get_base_budget() only if that divides the cost by the first constant, times the ratio of
// the two budgets to the power of the second. That is 7% for each doubling.
constexpr double kMinSpeedupAboveBaseBudget = 1.1;
constexpr double kMemoryPriceExponent = 0.1;
// The ratio of consecutive candidates for a default budget.
constexpr double kBudgetCandidateRatio = 0.75;
// The typical upper bound on an exact size or cost, relative to its estimate.
constexpr double kEstimateMargin = 1.15;
// Storage is used only if it divides the cost by this much, since its speed is unknown and writes wear it.
constexpr double kMinStorageSpeedup = 1.25;

// Returns the estimated cost of all batch items.
double compute_batch_cost(double item_cost, int64_t batch_size, int64_t parallel_item_count) {
  return item_cost * static_cast<double>(ops::divide_round_up(batch_size, parallel_item_count));
}

double compute_batch_cost(const Schedule& schedule) {
  return compute_batch_cost(schedule.cost, schedule.batch_size,
                            schedule.is_stream() ? 1 : schedule.concurrent_item_count);
}

class Planner {
 public:
  Planner(const LayerGraph& graph, const PlanRequest& request, Monitor* monitor)
      : request_(request), context_(graph, request, monitor) {}

  // Returns the best partition among the strategies. Its cost is that of the entire batch.
  Partition choose_strategy(double max_bytes, bool allows_storage) const {
    const int thread_count = std::max(request_.thread_count, 1);
    PartitionParams params{thread_count, request_.stream ? static_cast<int>(request_.batch_size) : 1, max_bytes};
    Partition best_partition = choose_batch_partition(params);
    // Tiles of a small image are mostly halo, so a batch of small images runs faster with one thread per item.
    if (const auto item_count = static_cast<int>(std::min<int64_t>(request_.batch_size, thread_count));
        item_count > 1 && !request_.stream) {
      Partition partition = choose_batch_partition({1, item_count, max_bytes});
      partition.estimate.cost += request_.machine.dispatch_cost;
      if (partition.estimate.is_better_than(best_partition.estimate, max_bytes)) best_partition = std::move(partition);
    }
    const auto is_recomputing = [](const PhaseBoundary& boundary) { return boundary.checkpoint < boundary.layer; };
    if (allows_storage && request_.machine.has_storage &&
        std::any_of(best_partition.boundaries.begin(), best_partition.boundaries.end(), is_recomputing)) {
      params.uses_storage = true;
      Partition partition = choose_batch_partition(params);
      const Estimate penalized_estimate{partition.estimate.bytes, kMinStorageSpeedup * partition.estimate.cost};
      if (penalized_estimate.is_better_than(best_partition.estimate, max_bytes)) return partition;
    }
    return best_partition;
  }

  // Returns the partition that minimizes the cost times the price of its memory.
  Partition choose_default_partition(double max_bytes) const {
    const auto base_bytes = static_cast<double>(get_base_budget(request_.thread_count));
    const auto get_score = [&](Estimate estimate) {
      if (estimate.bytes <= base_bytes) return estimate.cost;
      return estimate.cost * kMinSpeedupAboveBaseBudget * std::pow(estimate.bytes / base_bytes, kMemoryPriceExponent);
    };
    Partition best_partition = choose_strategy(max_bytes, true);
    if (best_partition.params.uses_storage) return best_partition;
    // The cost rises as the memory shrinks, and is a lower bound on the score.
    for (Estimate estimate = best_partition.estimate;
         estimate.bytes > base_bytes && estimate.cost < get_score(best_partition.estimate);) {
      Partition partition = choose_strategy(std::max(base_bytes, kBudgetCandidateRatio * estimate.bytes), false);
      estimate = partition.estimate;
      if (estimate.bytes > partition.params.max_bytes) break;
      if (get_score(estimate) < get_score(best_partition.estimate)) best_partition = std::move(partition);
    }
    return best_partition;
  }

  std::optional<Schedule> find_schedule() const {
    if (const size_t budget = request_.memory_budget; budget != 0)
      return fit_schedule(choose_strategy(static_cast<double>(budget), true), budget);
    const size_t base_budget = get_base_budget(request_.thread_count);
    const size_t max_budget = std::max(request_.machine.available_memory_bytes, kDefaultMemoryBudget);
    const Partition partition = choose_default_partition(static_cast<double>(max_budget));
    // If nothing fits in the available memory, a little more than the minimum may still be allocated.
    if (partition.estimate.bytes > static_cast<double>(max_budget))
      return fit_schedule(choose_strategy(partition.estimate.bytes + kDefaultMemoryBudget, true), SIZE_MAX);
    const bool is_within_base =
        partition.estimate.bytes <= static_cast<double>(base_budget) && !partition.params.uses_storage;
    return fit_schedule(partition, is_within_base ? std::min(base_budget, max_budget) : max_budget);
  }

  // Returns nullopt if the partition does not fit. A budget of 0 selects the minimum memory.
  std::optional<Schedule> build_schedule(const Partition& partition, size_t budget) const {
    Schedule schedule = build_phases(context_, partition);
    allocate_buffers(context_, partition, schedule);
    schedule.planning_bytes = bound_planning_bytes(context_, schedule);
    if (!tile_phases(context_, partition, budget, schedule)) return std::nullopt;
    return schedule;
  }

 private:
  // A partition may not fit although its estimate does, or fit only with much slower tiles. Partitions with smaller
  // estimates are then tried too.
  std::optional<Schedule> fit_schedule(Partition partition, size_t budget) const {
    std::optional<Schedule> best_schedule;
    double best_cost = std::numeric_limits<double>::infinity();
    while (partition.estimate.cost < best_cost && partition.estimate.bytes <= static_cast<double>(budget)) {
      if (std::optional<Schedule> schedule = build_schedule(partition, budget);
          schedule && compute_batch_cost(*schedule) < best_cost) {
        best_cost = compute_batch_cost(*schedule);
        best_schedule = std::move(schedule);
      }
      const PartitionParams& params = partition.params;
      if (best_cost <= kEstimateMargin * partition.estimate.cost || partition.estimate.bytes > params.max_bytes) break;
      // With storage, the estimate excludes the tensors that fill the remaining memory.
      const double used_bytes = params.uses_storage ? params.max_bytes : partition.estimate.bytes;
      partition = choose_strategy(used_bytes / kEstimateMargin, params.uses_storage || !best_schedule);
    }
    return best_schedule;
  }

  Partition choose_batch_partition(const PartitionParams& params) const {
    Partition partition = choose_partition(context_, params);
    partition.estimate.cost =
        compute_batch_cost(partition.estimate.cost, request_.batch_size, request_.stream ? 1 : params.item_count);
    return partition;
  }

  const PlanRequest& request_;
  PlannerContext context_;
};

// Returns the schedule that defines the minimum budget, or nullopt if its estimate is below `min_estimated_bytes`. It
// depends on neither the thread count nor the processor.
std::optional<Schedule> find_min_schedule(const LayerGraph& graph, PlanRequest request, Monitor* monitor,
                                          double min_estimated_bytes = 0) {
  request.thread_count = 1;
  request.machine = {.has_storage = request.machine.has_storage};
  const Planner planner(graph, request, monitor);
  const Partition partition = planner.choose_strategy(0, true);
  if (partition.estimate.bytes < min_estimated_bytes) return std::nullopt;
  return planner.build_schedule(partition, 0);
}

void require_budget(size_t budget, const std::optional<Schedule>& min_schedule) {
  if (budget == 0 || !min_schedule || min_schedule->get_working_bytes() <= budget) return;
  throw Error(ErrorKind::kOutOfMemory, "a memory budget of " + std::to_string(budget) +
                                           " bytes is too small for this model and size; the smallest that works is " +
                                           std::to_string(min_schedule->get_working_bytes()) + " bytes");
}

}  // namespace

size_t get_base_budget(int thread_count) { return kDefaultMemoryBudget / 2 * std::max(thread_count, 2); }

Plan::Plan(const LayerGraph& graph, const PlanRequest& request, Monitor* monitor) {
  const DefaultFloatMode float_mode;
  const size_t budget = request.memory_budget;
  // The minimum schedule may recompute a lot and be slow to build, so it is skipped if the budget is far above it.
  if (budget != 0) require_budget(budget, find_min_schedule(graph, request, monitor, static_cast<double>(budget) / 2));
  std::optional<Schedule> schedule = Planner(graph, request, monitor).find_schedule();
  if (!schedule) {
    schedule = find_min_schedule(graph, request, monitor);
    require_budget(budget, schedule);
  }
  assert(budget == 0 || schedule->get_working_bytes() <= budget);
  schedule_ = std::make_unique<Schedule>(*std::move(schedule));
}

Plan::~Plan() = default;

TensorSizes Plan::tensor_sizes() const { return schedule_->sizes; }
size_t Plan::workspace_bytes() const { return schedule_->get_workspace_bytes(); }
size_t Plan::working_bytes() const { return schedule_->get_working_bytes(); }
int Plan::thread_count() const { return schedule_->get_thread_count(); }
double Plan::estimate_cost() const { return compute_batch_cost(*schedule_); }
const StreamLayout& Plan::stream() const { return schedule_->stream; }

size_t compute_min_budget(const LayerGraph& graph, const PlanRequest& request, Monitor* monitor) {
  const DefaultFloatMode float_mode;
  return find_min_schedule(graph, request, monitor)->get_working_bytes();
}

std::vector<ops::Region> compute_input_regions(const LayerGraph& graph, const PlanRequest& request) {
  const DefaultFloatMode float_mode;
  const Lifetimes lifetimes(graph, request);
  std::vector<ops::Region> regions(graph.inputs.size());
  for (size_t i = 0; i < regions.size(); ++i) regions[i] = lifetimes.get_required_region(graph.inputs[i]);
  return regions;
}

}  // namespace octavo::engine
