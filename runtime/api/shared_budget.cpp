#include "runtime/api/shared_budget.h"

#include <algorithm>
#include <cassert>
#include <chrono>

namespace octavo::api {

size_t SharedBudget::update_limit() {
  const std::lock_guard lock(mutex_);
  const size_t available_bytes = measure_available_bytes_();
  limit_ = reserved_bytes_ == 0 ? available_bytes : std::min(limit_, available_bytes + reserved_bytes_);
  return limit_;
}

size_t SharedBudget::reserve(size_t bytes, const std::function<void()>& check_cancelled) {
  constexpr std::chrono::milliseconds kCancellationInterval{10};
  std::unique_lock lock(mutex_);
  const auto stop_waiting = [&] {
    if (first_waiter_ != &lock) return;
    first_waiter_ = nullptr;
    state_changed_.notify_all();
  };
  const auto can_reserve = [&] {
    if (first_waiter_ == nullptr) first_waiter_ = &lock;
    return first_waiter_ == &lock && (reserved_bytes_ == 0 || reserved_bytes_ + bytes <= limit_);
  };
  while (!state_changed_.wait_for(lock, kCancellationInterval, can_reserve)) {
    lock.unlock();
    try {
      check_cancelled();
    } catch (...) {
      lock.lock();
      stop_waiting();
      throw;
    }
    lock.lock();
  }
  stop_waiting();
  reserved_bytes_ += bytes;
  return limit_;
}

void SharedBudget::release(size_t bytes) {
  const std::lock_guard lock(mutex_);
  assert(bytes <= reserved_bytes_);
  reserved_bytes_ -= bytes;
  state_changed_.notify_all();
}

}  // namespace octavo::api
