// Sizes the ring buffers of a tiled phase and lays out the memory of one tile.
#pragma once

#include "runtime/plan/planner_context.h"

namespace octavo::engine {

// Sets each Ring::slot_count to the maximum number of live rows, by simulating every tile row from every work chunk at
// which the executor may start.
void count_ring_slots(Phase& phase, const PlannerContext& context);

// Sets Phase::layout and the offsets of rings and layer states. Requires the slot counts.
void compute_tile_memory_layout(Phase& phase, const PlannerContext& context);

}  // namespace octavo::engine
