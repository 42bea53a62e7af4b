// Lays out a stream's row buffers. Each band of the last phase is an output chunk. Earlier phases run first, on the
// entire input.
#pragma once

#include "runtime/plan/planner_context.h"

namespace octavo::engine {

// Requires the tiling of the last phase. Does not set StreamLayout::output_offset and StreamLayout::bytes.
StreamLayout compute_stream_layout(const PlannerContext& context, const Schedule& schedule);

// Sets those two fields. The output rows follow the last phase's tiles, and so reuse the tile memory of earlier phases.
void place_output_rows(const StreamRequirements& stream, Schedule& schedule);

}  // namespace octavo::engine
