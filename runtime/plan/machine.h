// The hardware parameters of the planner's cost model.
#pragma once

#include <cstddef>

namespace octavo::engine {

// Costs are in vector instructions, about 0.1 ns each.
struct Machine {
  size_t l2_cache_bytes = size_t{1} << 20;          // per core
  size_t last_level_cache_bytes = size_t{4} << 20;  // per core
  double dispatch_cost = 2e5;                       // of waking two workers and joining them
  size_t available_memory_bytes = size_t{4} << 30;  // upper bound on a default budget
  bool has_storage = false;                         // whether a run may move materialized tensors out of memory
  double storage_byte_cost = 10;                    // of reading or writing a byte there; workers do not divide it

  bool operator==(const Machine&) const = default;
};

}  // namespace octavo::engine
