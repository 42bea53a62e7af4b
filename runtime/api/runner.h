// Plans and executes runs, and caches what a context reuses between them: the plan, the workspace and the threads.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "octavo/octavo.h"
#include "runtime/api/host_storage.h"
#include "runtime/api/progress.h"
#include "runtime/api/shared_budget.h"
#include "runtime/api/thread_pool.h"
#include "runtime/lower/program.h"
#include "runtime/run/run.h"

namespace octavo::api {

// Uninitialized memory with the alignment that the engine requires.
class AlignedBuffer {
 public:
  std::byte* data() const { return data_.get(); }
  size_t size() const { return size_; }
  // Discards the contents. Frees before allocating, to limit peak memory. Throws an Error if the allocation fails.
  void reallocate(size_t size);

 private:
  struct Deleter {
    void operator()(std::byte* data) const;
  };
  std::unique_ptr<std::byte, Deleter> data_;
  size_t size_ = 0;
};

class Runner {
 public:
  Runner(const engine::Program& program, const octavo_context_options& options);

  const engine::Program& program() const { return program_; }
  const format::Graph& graph() const { return program_.graph(); }
  int thread_count() const { return thread_count_; }
  size_t memory_budget() const { return memory_budget_; }
  ProgressReporter& progress() { return progress_; }

  // Either may be null. Both discard the current plan.
  void set_storage(const octavo_storage* storage);
  void set_shared_budget(std::shared_ptr<SharedBudget> budget);

  // Resets profiling and progress. Called once per API call.
  void begin_call();
  // Returns the workspace to the shared budget, if there is one. Called after every API call, even a failed one.
  void end_call();
  // Plans, allocates and starts threads, unless `request` equals the previous one. Throws an Error if the host cancels.
  // Also allocates `scratch_bytes` for get_scratch(), which count against the budget.
  const engine::Plan& prepare_plan(const engine::PlanRequest& request, size_t scratch_bytes = 0);
  std::byte* get_scratch() const { return workspace_.data() + scratch_offset_; }
  std::byte* workspace() const { return workspace_.data(); }
  // Runs the prepared plan. Throws an Error if the host cancels.
  void run_plan(std::span<const engine::RowReader* const> inputs, std::span<const engine::RowWriter* const> outputs,
                engine::StreamCallbacks* callbacks = nullptr);
  // Calls `task` once for each thread of the prepared plan, while that plan's workers are idle.
  void run_on_workers(engine::TaskRunner::Task task, void* argument);

  octavo_memory query_memory(const engine::PlanRequest& request, size_t scratch_bytes = 0) const;
  std::string describe_plan(const engine::PlanRequest& request, size_t scratch_bytes = 0) const;
  void set_profiling(bool is_enabled);
  octavo_run_stats get_run_stats() const;
  octavo_layer_stats get_layer_stats(size_t node_index) const;

 private:
  class HostPool final : public engine::TaskRunner {
   public:
    HostPool(octavo_parallel_for parallel_for, void* user_data) : parallel_for_(parallel_for), user_data_(user_data) {}
    void run_tasks(int task_count, Task task, void* argument) override {
      parallel_for_(user_data_, task_count, task, argument);
    }

   private:
    octavo_parallel_for parallel_for_;
    void* user_data_;
  };

  engine::PlanRequest add_machine_info(engine::PlanRequest request) const;
  engine::PlanRequest reserve_scratch(engine::PlanRequest request, size_t scratch_bytes) const;
  void acquire_workspace();
  float estimate_slowdown(const engine::Plan& plan, engine::PlanRequest request) const;
  const engine::Plan& get_current_plan() const;

  const engine::Program& program_;
  int thread_count_;
  size_t memory_budget_;
  std::optional<HostPool> host_pool_;
  std::optional<HostStorage> storage_;
  std::shared_ptr<SharedBudget> shared_budget_;
  size_t reserved_bytes_ = 0;  // in shared_budget_, during a call
  size_t max_idle_bytes_ = 0;  // with shared_budget_, a larger workspace is freed after each call
  ThreadPool internal_pool_;
  ProgressReporter progress_;
  engine::PlanRequest request_;
  std::unique_ptr<engine::Plan> plan_;
  AlignedBuffer workspace_;
  size_t scratch_offset_ = 0;
  size_t scratch_bytes_ = 0;
  int64_t plan_nanoseconds_ = 0;
  std::vector<std::atomic<int64_t>> nanoseconds_;  // empty without profiling
};

}  // namespace octavo::api
