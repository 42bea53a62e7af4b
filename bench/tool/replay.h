// Replays the jobs of a plan on virtual workers. The executor's own queues assign the jobs; only time is simulated.
#pragma once

#include <span>

#include "runtime/plan/schedule.h"

namespace octavo::bench {

// Returns the cost, in the planner's unit, of starting a tile and computing `rows` and `columns` of the phase's extent.
double compute_job_cost(const engine::Schedule& schedule, const engine::Phase& phase, ops::Range rows,
                        ops::Range columns);

// Returns the seconds until the last worker finishes one batch item. `seconds_per_cost` has one element per phase, and
// `worker_speeds` one per worker, where 1 is the measured speed.
double replay_schedule(const engine::Schedule& schedule, std::span<const double> seconds_per_cost,
                       std::span<const double> worker_speeds);

}  // namespace octavo::bench
