#include "runtime/tools/common/worker_pool.h"

#include <algorithm>
#include <cassert>
#include <system_error>
#include <utility>

namespace octavo::tool {

WorkerPool::WorkerPool(size_t thread_count) : max_worker_count_(std::max<size_t>(thread_count, 1) - 1) {}

WorkerPool::~WorkerPool() {
  {
    const Lock lock(mutex_);
    is_stopping_ = true;
  }
  task_submitted_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void WorkerPool::submit_task(std::function<void()> task) {
  Lock lock(mutex_);
  queued_tasks_.push_back(std::move(task));
  const size_t target_worker_count = std::min(++pending_task_count_, max_worker_count_);
  lock.unlock();
  task_submitted_.notify_one();
  if (workers_.size() >= target_worker_count) return;
  try {
    workers_.emplace_back([this] { run_worker(); });
  } catch (const std::system_error&) {
    max_worker_count_ = workers_.size();
  }
}

void WorkerPool::wait_until(const std::function<bool()>& predicate) {
  Lock lock(mutex_);
  while (!exception_ && !predicate()) {
    assert(pending_task_count_ > 0);  // otherwise nothing could make the predicate true
    if (queued_tasks_.empty()) {
      task_progressed_.wait(lock);
    } else {
      run_next_task(lock);
    }
  }
  if (exception_) std::rethrow_exception(exception_);
}

void WorkerPool::wait_until_idle() {
  wait_until([this] { return pending_task_count_ == 0; });
}

void WorkerPool::notify_waiter() {
  const Lock lock(mutex_);  // so that the notification cannot fall between the waiter's test and its wait
  task_progressed_.notify_one();
}

void WorkerPool::run_worker() {
  Lock lock(mutex_);
  while (true) {
    task_submitted_.wait(lock, [this] { return is_stopping_ || !queued_tasks_.empty(); });
    if (is_stopping_ || exception_) return;
    run_next_task(lock);
  }
}

void WorkerPool::run_next_task(Lock& lock) {
  assert(lock.owns_lock() && !queued_tasks_.empty());
  const std::function<void()> task = std::move(queued_tasks_.front());
  queued_tasks_.pop_front();
  lock.unlock();
  std::exception_ptr exception;
  try {
    task();
  } catch (...) {
    exception = std::current_exception();
  }
  lock.lock();
  if (!exception_) exception_ = std::move(exception);
  --pending_task_count_;
  task_progressed_.notify_one();
}

void parallel_for(int thread_count, size_t task_count, const std::function<void(size_t)>& task) {
  WorkerPool pool(std::min<size_t>(std::max(thread_count, 1), task_count));
  for (size_t index = 0; index < task_count; ++index) pool.submit_task([&task, index] { task(index); });
  pool.wait_until_idle();
}

}  // namespace octavo::tool
