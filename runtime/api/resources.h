// Queries the processors and the memory available to this process.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "runtime/plan/machine.h"

namespace octavo::api {

// The processors that the affinity mask and the container's quota allow.
int count_usable_processors();

// Returns 2/3 of the minimum of free system memory, free cgroup memory and remaining address space.
size_t get_available_memory_bytes();

// Returns the cache sizes that each of `thread_count` threads can use. Leaves the other fields at their defaults.
engine::Machine detect_machine(int thread_count);

// Returns the size of Linux's level 3 cache divided by the processors that share it. `root` is as below.
std::optional<size_t> read_last_level_cache_bytes(const std::string& root);

// Return the tightest Linux cgroup limit, in processors or in bytes. `root` is the file system root and ends with '/'.
std::optional<int> read_cgroup_cpu_quota(const std::string& root);
std::optional<int64_t> read_cgroup_available_memory(const std::string& root);

}  // namespace octavo::api
