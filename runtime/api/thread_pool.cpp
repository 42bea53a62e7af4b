#include "runtime/api/thread_pool.h"

#include <cassert>

namespace octavo::api {

ThreadPool::~ThreadPool() {
  {
    const std::lock_guard lock(mutex_);
    is_stopping_ = true;
  }
  work_available_.notify_all();
  for (std::thread& worker_thread : worker_threads_) worker_thread.join();
}

void ThreadPool::reserve_threads(int thread_count) {
  while (std::ssize(worker_threads_) + 1 < thread_count) worker_threads_.emplace_back([this] { run_worker_loop(); });
}

void ThreadPool::run_tasks(int task_count, Task task, void* argument) {
  std::unique_lock lock(mutex_);
  assert(finished_count_ == task_count_);
  task_ = task;
  argument_ = argument;
  task_count_ = task_count;
  started_count_ = finished_count_ = 0;
  // Workers notified while the mutex is locked would immediately block on it.
  lock.unlock();
  for (int i = 1; i < task_count; ++i) work_available_.notify_one();
  lock.lock();
  run_pending_tasks(lock);
  work_finished_.wait(lock, [&] { return finished_count_ == task_count_; });
}

void ThreadPool::run_pending_tasks(std::unique_lock<std::mutex>& lock) {
  assert(lock.owns_lock());
  while (started_count_ < task_count_) {
    const int task_index = started_count_++;
    lock.unlock();
    task_(argument_, task_index);
    lock.lock();
    if (++finished_count_ == task_count_) work_finished_.notify_one();
  }
}

void ThreadPool::run_worker_loop() {
  std::unique_lock lock(mutex_);
  while (true) {
    work_available_.wait(lock, [&] { return is_stopping_ || started_count_ < task_count_; });
    if (is_stopping_) return;
    run_pending_tasks(lock);
  }
}

}  // namespace octavo::api
