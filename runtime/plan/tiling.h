// Tiles the phases of a schedule, and replaces the cost model's memory estimates with exact sizes.
#pragma once

#include "runtime/plan/partition.h"

namespace octavo::engine {

// Chooses for each phase the fastest tiling that fits `budget`, and completes the schedule. Returns false, with the
// schedule incomplete, if a phase does not fit. A budget of 0 selects the tilings with the minimum memory.
bool tile_phases(const PlannerContext& context, const Partition& partition, size_t budget, Schedule& schedule);

}  // namespace octavo::engine
