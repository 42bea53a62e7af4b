// The heap memory of a schedule and of the search for it, which counts against the budget.
#pragma once

#include "runtime/plan/planner_context.h"

namespace octavo::engine {

// For a schedule with `stage_count` stages that has not been built.
double estimate_planning_bytes(const PlannerContext& context, int stage_count);

// Returns an upper bound for a schedule whose phases and segments are built, for any tiling.
size_t bound_planning_bytes(const PlannerContext& context, const Schedule& schedule);

}  // namespace octavo::engine
