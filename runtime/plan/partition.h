// Chooses the phase boundaries, and the tensors that are materialized across them.
#pragma once

#include "runtime/plan/cost_model.h"

namespace octavo::engine {

inline constexpr int kBandCount = 16;

// Starts a phase at `layer`. The phase reads materialized copies of the tensors produced before `checkpoint`, and
// recomputes those produced from there on. So checkpoint == layer recomputes nothing, and checkpoint == 0 everything.
struct PhaseBoundary {
  int layer = 0;
  int checkpoint = 0;
  // The phase that ends here runs in kBandCount bands, so that the tensors that it writes can reuse the memory of those
  // that it reads. buffers.cpp explains how.
  bool is_banded = false;
};

struct PartitionParams {
  int thread_count = 1;  // per batch item
  int item_count = 1;    // see Schedule::concurrent_item_count
  double max_bytes = 0;
  bool uses_storage = false;  // whether materialized tensors that exceed max_bytes go to the host's storage
};

struct Partition {
  PartitionParams params;
  std::vector<PhaseBoundary> boundaries;  // sorted by layer, with one at every required global reduction
  Estimate estimate;                      // the cost of one batch item, and the working memory of all
  double max_tile_bytes = 0;              // the maximum memory of a phase, excluding the materialized tensors
  int worker_count = 1;                   // the maximum over the phases
};

// Returns the best partition, as defined by Estimate::is_better_than().
Partition choose_partition(const PlannerContext& context, const PartitionParams& params);

}  // namespace octavo::engine
