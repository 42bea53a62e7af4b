// Assigns memory, or the host's storage, to the buffers that outlive a phase.
#pragma once

#include "runtime/plan/partition.h"

namespace octavo::engine {

// Sets the schedule's segments, buffer_bytes and storage_bytes, and marks the rings that read a buffer in place.
void allocate_buffers(const PlannerContext& context, const Partition& partition, Schedule& schedule);

}  // namespace octavo::engine
