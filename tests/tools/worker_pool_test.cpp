#include "runtime/tools/common/worker_pool.h"

#include <doctest/doctest.h>

#include <atomic>
#include <stdexcept>

namespace octavo::tool {
namespace {

TEST_CASE("nested parallel_for calls visit each index once") {
  constexpr size_t kColumnCount = 7;
  for (const int thread_count : {0, 1, 4}) {
    for (const size_t row_count : {0, 1, 20}) {
      std::vector<int> call_counts(row_count * kColumnCount);
      parallel_for(thread_count, row_count, [&](size_t y) {
        parallel_for(thread_count, kColumnCount, [&](size_t x) { ++call_counts[y * kColumnCount + x]; });
      });
      CHECK(call_counts == std::vector<int>(call_counts.size(), 1));
    }
  }
}

TEST_CASE("parallel_for skips the remaining indices after an exception") {
  size_t call_count = 0;
  const auto run_task = [&](size_t index) {
    ++call_count;
    if (index == 2) throw std::runtime_error("task failed");
  };
  CHECK_THROWS_AS(parallel_for(1, 10, run_task), std::runtime_error);
  CHECK(call_count == 3);
}

TEST_CASE("an exception on a worker thread is rethrown to the waiter") {
  std::atomic<bool> has_started = false;
  WorkerPool pool(2);
  pool.submit_task([&] {
    has_started = true;
    throw std::runtime_error("task failed");
  });
  while (!has_started) std::this_thread::yield();
  CHECK_THROWS_AS(pool.wait_until_idle(), std::runtime_error);
}

TEST_CASE("notify_waiter ends a wait while the task is still running") {
  std::atomic<int> stage = 0;
  WorkerPool pool(2);
  const auto wait_for_stage = [&](int expected) {
    while (stage != expected) std::this_thread::yield();
  };
  pool.submit_task([&] {
    stage = 1;
    wait_for_stage(2);
    stage = 3;
    pool.notify_waiter();
    wait_for_stage(4);
    stage = 5;
  });
  wait_for_stage(1);
  pool.wait_until([&] {
    int expected = 1;
    return !stage.compare_exchange_strong(expected, 2) && expected == 3;
  });
  stage = 4;
  pool.wait_until_idle();
  CHECK(stage == 5);
}

}  // namespace
}  // namespace octavo::tool
