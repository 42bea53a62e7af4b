// The worker threads of the command-line tools and the calibrator, which cannot use the internal pool of the library.
#pragma once

#include <condition_variable>
#include <cstddef>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace octavo::tool {

// Starts tasks in FIFO order on up to `thread_count` threads. One of these is the owner's thread, which runs tasks
// while it waits. The others are started on demand; if the system cannot start one, the existing threads run all tasks.
//
// After a task throws, no further task starts, and every wait rethrows that exception. Only the owner's thread may
// submit and wait.
class WorkerPool {
 public:
  explicit WorkerPool(size_t thread_count);
  // Discards the queued tasks and waits for the running ones, so declare the pool after the data that they access.
  ~WorkerPool();
  WorkerPool(const WorkerPool&) = delete;
  WorkerPool& operator=(const WorkerPool&) = delete;

  void submit_task(std::function<void()> task);

  // Returns once `predicate` is true. It is evaluated with the pool's mutex locked, after each task and after each
  // notify_waiter().
  void wait_until(const std::function<bool()>& predicate);
  void wait_until_idle();

  // For a task that makes the predicate true and then continues to run.
  void notify_waiter();

 private:
  using Lock = std::unique_lock<std::mutex>;

  void run_worker();
  void run_next_task(Lock& lock);

  size_t max_worker_count_;
  std::vector<std::thread> workers_;

  std::mutex mutex_;  // guards the members below
  std::condition_variable task_submitted_;
  std::condition_variable task_progressed_;
  std::deque<std::function<void()>> queued_tasks_;
  size_t pending_task_count_ = 0;  // queued or running
  bool is_stopping_ = false;
  std::exception_ptr exception_;
};

// Calls `task` once with each index below `task_count`, on up to `thread_count` threads including the caller's. If a
// call throws, the indices that have not started are skipped, and the exception is rethrown after the running calls
// return. Calls may be nested.
void parallel_for(int thread_count, size_t task_count, const std::function<void(size_t)>& task);

}  // namespace octavo::tool
