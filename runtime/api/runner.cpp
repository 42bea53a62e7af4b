#include "runtime/api/runner.h"

#include <algorithm>
#include <array>
#include <cassert>
#include <chrono>
#include <cstdio>
#include <new>
#include <string>
#include <system_error>
#include <utility>

#include "format/error.h"
#include "runtime/api/arguments.h"
#include "runtime/api/resources.h"

namespace octavo::api {
namespace {

constexpr std::align_val_t kAlignment{64};
constexpr int kMaxThreads = 1024;
// An idle context retains at most the shared budget divided by this.
constexpr size_t kMaxIdleBytesDivisor = 16;

int resolve_thread_count(int32_t thread_count) {
  if (thread_count < 0 || thread_count > kMaxThreads) {
    throw_invalid_argument("the thread count is " + std::to_string(thread_count) + "; use 1 to " +
                           std::to_string(kMaxThreads) + ", or 0 for the default");
  }
  return thread_count != 0 ? thread_count : std::min(count_usable_processors(), kMaxThreads);
}

}  // namespace

void AlignedBuffer::Deleter::operator()(std::byte* data) const { ::operator delete(data, kAlignment); }

void AlignedBuffer::reallocate(size_t size) {
  *this = {};
  try {
    data_.reset(static_cast<std::byte*>(::operator new(size, kAlignment)));
  } catch (const std::bad_alloc&) {
    throw Error(ErrorKind::kOutOfMemory, "cannot allocate " + std::to_string(size) +
                                             " bytes of working memory; free some, or set a smaller memory budget");
  }
  size_ = size;
}

Runner::Runner(const engine::Program& program, const octavo_context_options& options)
    : program_(program), thread_count_(resolve_thread_count(options.threads)), memory_budget_(options.memory_budget) {
  if (options.parallel_for != nullptr) host_pool_.emplace(options.parallel_for, options.parallel_for_user);
}

engine::PlanRequest Runner::add_machine_info(engine::PlanRequest request) const {
  request.machine = detect_machine(thread_count_);
  request.machine.has_storage = storage_.has_value();
  // The shared limit is updated even for an explicit budget, since the call reserves memory within it.
  if (shared_budget_) {
    request.machine.available_memory_bytes = shared_budget_->update_limit();
  } else if (request.memory_budget == 0) {
    request.machine.available_memory_bytes = get_available_memory_bytes();
  }
  // The callbacks would run inside a task, where they could not use a host's pool that is not reentrant.
  if (request.stream && host_pool_) request.stream->allows_double_buffering = false;
  return request;
}

// Returns `request` with the machine parameters set and `scratch_bytes` subtracted from its budget.
engine::PlanRequest Runner::reserve_scratch(engine::PlanRequest request, size_t scratch_bytes) const {
  request = add_machine_info(std::move(request));
  if (request.memory_budget == 0 || scratch_bytes == 0) return request;
  const size_t min_budget = engine::compute_min_budget(program_, request) + scratch_bytes;
  if (request.memory_budget < min_budget) {
    throw Error(ErrorKind::kOutOfMemory,
                "the memory budget of " + std::to_string(request.memory_budget) +
                    " bytes is too small for the buffered rows of this image; the smallest that works is " +
                    std::to_string(min_budget) + " bytes");
  }
  request.memory_budget -= scratch_bytes;
  return request;
}

const engine::Plan& Runner::prepare_plan(const engine::PlanRequest& request, size_t scratch_bytes) {
  if (plan_ && request == request_ && scratch_bytes == scratch_bytes_) {
    if (reserved_bytes_ == 0) acquire_workspace();
    return *plan_;
  }
  end_call();
  plan_.reset();
  // Frees the old workspace before planning if both could exceed an explicit budget, or if it is large enough to lower
  // the available memory from which the default budget is derived.
  if (memory_budget_ != 0 || workspace_.size() > engine::get_base_budget(thread_count_)) workspace_ = {};
  const auto start_time = std::chrono::steady_clock::now();
  auto plan =
      std::make_unique<engine::Plan>(program_, reserve_scratch(request, scratch_bytes), progress_.get_monitor());
  plan_nanoseconds_ = std::chrono::nanoseconds(std::chrono::steady_clock::now() - start_time).count();

  scratch_offset_ = plan->workspace_bytes();
  scratch_bytes_ = scratch_bytes;
  assert(scratch_offset_ % static_cast<size_t>(kAlignment) == 0);
  acquire_workspace();
  try {
    if (!host_pool_) internal_pool_.reserve_threads(plan->thread_count());
  } catch (const std::system_error& error) {
    throw std::runtime_error(std::string("cannot start a thread (") + error.what() + "); ask for fewer threads");
  }
  request_ = request;
  plan_ = std::move(plan);
  return *plan_;
}

void Runner::acquire_workspace() {
  // A larger workspace is reused, to avoid reallocating whenever the input size changes.
  const size_t bytes = std::max(workspace_.size(), scratch_offset_ + scratch_bytes_);
  if (shared_budget_) {
    const size_t limit = shared_budget_->reserve(bytes, [this] { progress_.check_cancelled(); });
    reserved_bytes_ = bytes;
    max_idle_bytes_ = std::min(engine::get_base_budget(thread_count_), limit / kMaxIdleBytesDivisor);
  }
  if (workspace_.size() < bytes) workspace_.reallocate(bytes);
}

void Runner::set_storage(const octavo_storage* storage) {
  if (storage != nullptr && (storage->write == nullptr || storage->read == nullptr))
    throw_invalid_argument("the storage's write or read is null; set both callbacks");
  plan_.reset();
  storage_.reset();
  if (storage != nullptr) storage_.emplace(*storage);
}

void Runner::set_shared_budget(std::shared_ptr<SharedBudget> budget) {
  plan_.reset();
  shared_budget_ = std::move(budget);
}

void Runner::end_call() {
  if (reserved_bytes_ == 0) return;
  if (workspace_.size() > max_idle_bytes_) workspace_ = {};
  shared_budget_->release(std::exchange(reserved_bytes_, 0));
}

void Runner::begin_call() {
  std::fill(nanoseconds_.begin(), nanoseconds_.end(), 0);
  progress_.report_start();
}

void Runner::run_plan(std::span<const engine::RowReader* const> inputs,
                      std::span<const engine::RowWriter* const> outputs, engine::StreamCallbacks* callbacks) {
  assert(plan_ != nullptr);
  engine::TaskRunner* task_runner = host_pool_ ? static_cast<engine::TaskRunner*>(&*host_pool_) : &internal_pool_;
  if (storage_) storage_->clear_error();
  if (engine::run_plan(*plan_, {inputs, outputs, workspace_.data(), task_runner, progress_.get_monitor(), nanoseconds_,
                                callbacks, storage_ ? &*storage_ : nullptr}))
    return;
  if (storage_) storage_->check_error();
  engine::throw_cancelled();
}

void Runner::run_on_workers(engine::TaskRunner::Task task, void* argument) {
  const int task_count = get_current_plan().thread_count();
  if (task_count == 1) return task(argument, 0);
  host_pool_ ? host_pool_->run_tasks(task_count, task, argument) : internal_pool_.run_tasks(task_count, task, argument);
}

octavo_memory Runner::query_memory(const engine::PlanRequest& request, size_t scratch_bytes) const {
  const size_t min_budget = engine::compute_min_budget(program_, add_machine_info(request)) + scratch_bytes;
  if (request.memory_budget != 0 && request.memory_budget < min_budget) return {0, min_budget};
  const engine::Plan plan(program_, reserve_scratch(request, scratch_bytes));
  return {plan.working_bytes() + scratch_bytes, min_budget, estimate_slowdown(plan, request)};
}

float Runner::estimate_slowdown(const engine::Plan& plan, engine::PlanRequest request) const {
  if (std::exchange(request.memory_budget, 0) == 0) return 1;
  const double default_cost = engine::Plan(program_, add_machine_info(std::move(request))).estimate_cost();
  return default_cost > 0 ? static_cast<float>(plan.estimate_cost() / default_cost) : 1;
}

std::string Runner::describe_plan(const engine::PlanRequest& request, size_t scratch_bytes) const {
  const engine::Plan plan(program_, reserve_scratch(request, scratch_bytes));
  if (request.memory_budget == 0) return engine::describe_plan(plan);
  std::array<char, 80> time_line{};
  std::snprintf(time_line.data(), time_line.size(), "Time:    about %.2f times that under the default budget\n",
                estimate_slowdown(plan, request));
  return time_line.data() + engine::describe_plan(plan);
}

void Runner::set_profiling(bool is_enabled) {
  nanoseconds_ = std::vector<std::atomic<int64_t>>(is_enabled ? graph().nodes.size() + 2 : 0);
}

const engine::Plan& Runner::get_current_plan() const {
  if (!plan_) throw_invalid_argument("the context has no run to report on; query statistics after a successful run");
  return *plan_;
}

octavo_run_stats Runner::get_run_stats() const {
  const engine::Plan& plan = get_current_plan();
  octavo_run_stats stats{plan.working_bytes() + scratch_bytes_, plan.thread_count(), 0, plan_nanoseconds_};
  const size_t node_count = graph().nodes.size();
  for (size_t node_index = 0; node_index < node_count; ++node_index) {
    stats.multiply_adds += std::min(get_layer_stats(node_index).multiply_adds, INT64_MAX - stats.multiply_adds);
  }
  if (!nanoseconds_.empty()) {
    stats.input_nanoseconds = nanoseconds_[node_count];
    stats.output_nanoseconds = nanoseconds_[node_count + 1];
  }
  return stats;
}

octavo_layer_stats Runner::get_layer_stats(size_t node_index) const {
  const format::Size size =
      get_current_plan().tensor_sizes()[get_checked_element(graph().nodes, node_index, "layer").epilogue.back().tensor];
  const int64_t pixel_count = int64_t{size.y} * size.x;
  const int64_t multiply_adds_per_pixel = std::min(
      program_.get_multiply_adds_per_pixel(node_index, get_current_plan().tensor_sizes()), INT64_MAX / pixel_count);
  return {size.x, size.y, pixel_count * multiply_adds_per_pixel,
          nanoseconds_.empty() ? 0 : nanoseconds_[node_index].load()};
}

}  // namespace octavo::api
