// The implementation of octavo_shared_budget: one default memory budget for the concurrent calls of several contexts.
#pragma once

#include <condition_variable>
#include <cstddef>
#include <functional>
#include <mutex>

namespace octavo::api {

class SharedBudget {
 public:
  explicit SharedBudget(size_t (*measure_available_bytes)()) : measure_available_bytes_(measure_available_bytes) {}

  // Measures the available memory. The limit rises only while nothing is reserved, since the system may still count
  // reserved memory as available.
  size_t update_limit();
  // Waits until `bytes` fit within the limit, or until nothing else is reserved. Calls `check_cancelled`, which may
  // throw, every few milliseconds. Returns the limit.
  size_t reserve(size_t bytes, const std::function<void()>& check_cancelled);
  void release(size_t bytes);

 private:
  size_t (*measure_available_bytes_)();
  std::mutex mutex_;
  std::condition_variable state_changed_;
  size_t limit_ = 0;
  size_t reserved_bytes_ = 0;
  // While one call waits for memory, later ones wait for that call, or small ones could starve it.
  const void* first_waiter_ = nullptr;
};

}  // namespace octavo::api
