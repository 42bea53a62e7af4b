// Linking allocator.cpp replaces the program's operator new with one that counts and can be made to fail.
#pragma once

#include <atomic>
#include <cstdint>

namespace octavo::testing {

struct AllocationStats {
  std::atomic<int64_t> count = 0;
  std::atomic<int64_t> live_bytes = 0;
  std::atomic<int64_t> peak_bytes = 0;
  // Called before each allocation with its index. May throw to simulate a failure.
  std::atomic<void (*)(int64_t allocation_index)> before_allocation = nullptr;
};

extern AllocationStats allocations;

}  // namespace octavo::testing
