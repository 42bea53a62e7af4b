// Builds the pipeline of stages for each phase of a partition.
#pragma once

#include "runtime/plan/partition.h"

namespace octavo::engine {

// Returns a schedule whose phases have no tilings and whose buffers have no segments.
Schedule build_phases(const PlannerContext& context, const Partition& partition);

}  // namespace octavo::engine
