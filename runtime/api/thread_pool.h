// The thread pool that a context uses unless the host supplies parallel_for.
#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "runtime/run/run.h"

namespace octavo::api {

// Worker threads block between runs. The calling thread also runs tasks, so a worker that wakes late causes no delay.
class ThreadPool final : public engine::TaskRunner {
 public:
  ~ThreadPool() override;

  // Starts workers until `thread_count` tasks can run concurrently. Throws std::system_error if a thread cannot start;
  // the pool remains usable.
  void reserve_threads(int thread_count);
  void run_tasks(int task_count, Task task, void* argument) override;

 private:
  void run_pending_tasks(std::unique_lock<std::mutex>& lock);
  void run_worker_loop();

  std::vector<std::thread> worker_threads_;
  std::mutex mutex_;
  std::condition_variable work_available_;
  std::condition_variable work_finished_;
  Task task_ = nullptr;
  void* argument_ = nullptr;
  int task_count_ = 0;
  int started_count_ = 0;
  int finished_count_ = 0;
  bool is_stopping_ = false;
};

}  // namespace octavo::api
