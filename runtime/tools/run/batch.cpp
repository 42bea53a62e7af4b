// A large image uses all threads for inference and compression, while one additional thread decodes ahead. A small
// image cannot saturate them, so small images run concurrently, each on a single thread.
#include "runtime/tools/run/batch.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <future>
#include <iterator>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <system_error>
#include <utility>

#include "runtime/io/path.h"
#include "runtime/tools/common/progress_bar.h"
#include "runtime/tools/common/system.h"
#include "runtime/tools/common/worker_pool.h"

namespace octavo::tool {
namespace {

constexpr double kMaxConcurrentTaskPixels = 1 << 20;
// A task that needs more working memory has enough work for all threads, and would wait for the others' memory.
constexpr size_t kMaxConcurrentTaskBytes = size_t{128} << 20;
constexpr size_t kReadAheadBytes = size_t{8} << 20;

struct Task {
  Job job;
  double pixel_count = 1;  // estimates the cost of the job
  bool can_run_concurrently = false;
  ImageSize image_size;  // 0x0 unless the input is an image
};

// Only a regular file can be opened twice. Errors are ignored here, and reported when the task runs.
Task make_task(Job job, const Model& model) {
  Task task{std::move(job)};
  const std::string& path = task.job.inputs[0];
  std::error_code size_error;
  const auto file_bytes = static_cast<double>(std::filesystem::file_size(io::to_path(path), size_error));
  if (size_error) return task;
  catch_error_message([&] {
    const Input input(path);
    if (input.decoder) {
      task.image_size = input.decoder->header().size;
      task.pixel_count = static_cast<double>(task.image_size.width) * task.image_size.height;
    } else {
      const double value_count = input.array ? static_cast<double>(element_count(input.array->shape)) : file_bytes;
      task.pixel_count = std::max(value_count / (input.array ? model.input().channels : 1.5), 1.0);
    }
    task.can_run_concurrently = !input.video && task.pixel_count <= kMaxConcurrentTaskPixels;
  });
  return task;
}

// Clears can_run_concurrently for the largest images, until one needs at most kMaxConcurrentTaskBytes on one thread.
void exclude_memory_intensive_tasks(std::vector<Task>& tasks, const Model& model, EngineOptions options) {
  options.thread_count = 1;
  const Context context = create_context(model, options);
  while (true) {
    const auto get_pixel_count = [](const Task& task) {
      return task.can_run_concurrently && task.image_size.width != 0 ? task.pixel_count : 0;
    };
    const auto largest_task = std::ranges::max_element(tasks, {}, get_pixel_count);
    if (largest_task == tasks.end() || get_pixel_count(*largest_task) == 0) return;
    size_t bytes = 0;
    catch_error_message(
        [&] { bytes = context.query_memory(largest_task->image_size.width, largest_task->image_size.height).planned; });
    if (bytes <= kMaxConcurrentTaskBytes) return;
    // Assuming that the memory is proportional to the pixels excludes most such tasks without planning each.
    const double max_pixel_count = largest_task->pixel_count * kMaxConcurrentTaskBytes / static_cast<double>(bytes);
    for (Task& task : tasks)
      task.can_run_concurrently = task.can_run_concurrently && task.pixel_count <= max_pixel_count;
  }
}

// Removes and returns the tasks to run concurrently. A task with over 1 / thread_count of their pixels stays in
// `tasks`, because the other threads would be idle while it finishes.
std::vector<Task> extract_small_tasks(std::vector<Task>& tasks, int thread_count) {
  double concurrent_pixel_count = 0;
  for (const Task& task : tasks) concurrent_pixel_count += task.can_run_concurrently ? task.pixel_count : 0;
  const auto is_small = [&](const Task& task) {
    return task.can_run_concurrently && task.pixel_count * thread_count <= concurrent_pixel_count;
  };
  std::vector<Task> small_tasks;
  std::copy_if(tasks.begin(), tasks.end(), std::back_inserter(small_tasks), is_small);
  if (std::ssize(small_tasks) < thread_count) return {};
  std::erase_if(tasks, is_small);
  return small_tasks;
}

class Batch {
 public:
  Batch(const Model& model, const BatchOptions& options, const std::vector<Task>& tasks)
      : model_(model), options_(options), task_count_(tasks.size()), progress_bar_(!options.quiet) {
    for (const Task& task : tasks) total_pixel_count_ += task.pixel_count;
  }

  void run_sequentially(const std::vector<Task>& tasks, int thread_count) {
    Context context = create_context(model_, options_.engine_options);
    RunOptions options = options_.run_options;
    options.encoder_options.thread_count = thread_count;
    if (thread_count > 1) options.read_ahead_bytes = kReadAheadBytes;
    // The read-ahead buffer is allocated in addition to max_memory, so it is limited to a fraction of that.
    if (const size_t memory_budget = options_.engine_options.max_memory; memory_budget != 0) {
      options.read_ahead_bytes = std::min(options.read_ahead_bytes, memory_budget / 8);
    }
    for (const Task& task : tasks) finalize_task(run_task(task, context, options));
  }

  void run_concurrently(const std::vector<Task>& tasks, int thread_count) {
    if (tasks.empty()) return;
    io::raise_heap_trim_threshold();
    EngineOptions engine_options = options_.engine_options;
    engine_options.thread_count = 1;
    std::vector<Context> contexts;
    while (std::ssize(contexts) < thread_count) contexts.push_back(create_context(model_, engine_options));
    const SharedBudget shared_budget;
    for (Context& context : contexts) context.set_shared_budget(shared_budget);
    std::atomic<size_t> next_task_index = 0;
    // Each output is committed asynchronously while the worker runs its next task.
    const auto run_worker = [&](size_t worker_index) {
      std::future<void> pending_commit;
      for (size_t i = next_task_index++; i < tasks.size(); i = next_task_index++) {
        const auto execution =
            std::make_shared<TaskExecution>(run_task(tasks[i], contexts[worker_index], options_.run_options));
        if (pending_commit.valid()) pending_commit.get();
        pending_commit = std::async([this, execution] { finalize_task(std::move(*execution)); });
      }
      if (pending_commit.valid()) pending_commit.get();
    };
    parallel_for(thread_count, contexts.size(), run_worker);
  }

  // Prints the skipped and conflicting inputs, which are most visible at the end, and then the totals. Returns false if
  // any job failed.
  bool print_summary(const JobList& job_list, size_t existing_count) {
    for (const std::string& path : job_list.skipped_paths) {
      print_diagnostic("skipped '" + path + "': its extension is not that of a PNG, JPEG, TIFF or WebP file");
    }
    for (const std::string& conflict : job_list.conflicts) print_diagnostic(conflict);
    const size_t total_failure_count = failure_count_ + job_list.conflicts.size();
    if (!options_.quiet && (task_count_ > 1 || existing_count > 0)) {
      std::string line = std::to_string(task_count_ - failure_count_) + " written";
      if (existing_count > 0) line += ", " + std::to_string(existing_count) + " already exist";
      if (!job_list.skipped_paths.empty()) line += ", " + std::to_string(job_list.skipped_paths.size()) + " skipped";
      if (total_failure_count > 0) line += ", " + std::to_string(total_failure_count) + " failed";
      progress_bar_.print_line(line + ", in " + format_elapsed_time(stopwatch_));
    }
    return total_failure_count == 0;
  }

 private:
  void print_diagnostic(const std::string& message) {
    progress_bar_.print_line(std::string(kProgramName) + ": " + message);
  }

  static std::string format_elapsed_time(const Stopwatch& stopwatch) {
    return std::to_string(std::llround(stopwatch.get_elapsed_ms())) + " ms";
  }

  // The state of a task from its start until its outputs are committed.
  struct TaskExecution {
    const Task* task;
    Stopwatch stopwatch;
    double reported_pixel_count = 0;  // its contribution to completed_pixel_count_
    JobResult result;
    int thread_count = 0;
    std::optional<std::string> error_message;
  };

  TaskExecution run_task(const Task& task, Context& context, const RunOptions& options) {
    TaskExecution execution{&task};
    ProgressCallback on_progress;
    if (progress_bar_.is_enabled())
      on_progress = [&](float progress, const std::string& status_text) {
        update_progress(execution, progress, status_text);
      };
    execution.error_message = catch_error_message([&] {
      execution.result = process_job(model_, context, task.job, options, on_progress);
      execution.thread_count = context.run_stats().threads;
    });
    return execution;
  }

  // Commits the outputs or reports the error. Dominated by the latency of fsync.
  void finalize_task(TaskExecution execution) {
    if (!execution.error_message) execution.error_message = catch_error_message([&] { commit_outputs(execution); });
    execution.result = {};
    if (execution.error_message) {
      ++failure_count_;
      print_diagnostic(*execution.error_message);
    }
    ++completed_task_count_;
    update_progress(execution, 1, "");
  }

  // No output replaces an existing file until all outputs of the job are on disk.
  void commit_outputs(const TaskExecution& execution) {
    for (const Output& output : execution.result.outputs) output.file->flush_and_close();
    if (!options_.quiet) {
      progress_bar_.print_line(get_output_name(execution.task->job.outputs[0]) + ": " + execution.result.description +
                               " in " + format_elapsed_time(execution.stopwatch) + " (" + model_.info().isa + ", " +
                               std::to_string(execution.thread_count) +
                               (execution.thread_count == 1 ? " thread)" : " threads)"));
    }
    // On a case-insensitive file system, two new paths are detected as one file only after the first is committed.
    const std::lock_guard lock(commit_mutex_);
    for (const Output& output : execution.result.outputs) {
      const std::string& path = output.file->path();
      if (const auto entry = inputs_by_output_.find(io::get_file_identity(path)); entry != inputs_by_output_.end()) {
        throw_invalid_argument(describe_overwrite(path, "a result of '" + entry->second + "'"));
      }
      output.file->commit();
      inputs_by_output_.emplace(io::get_file_identity(path), execution.task->job.inputs[0]);
    }
  }

  void update_progress(TaskExecution& execution, float progress, const std::string& status_text) {
    const std::lock_guard lock(progress_mutex_);
    const double pixel_count = execution.task->pixel_count * std::max(progress, 0.0F);
    completed_pixel_count_ += pixel_count - std::exchange(execution.reported_pixel_count, pixel_count);
    if (task_count_ == 1) return progress_bar_.show_progress(progress, status_text);
    progress_bar_.show_progress(
        static_cast<float>(completed_pixel_count_ / total_pixel_count_),
        std::to_string(completed_task_count_) + " of " + std::to_string(task_count_) + " files  " + status_text);
  }

  const Model& model_;
  const BatchOptions& options_;
  size_t task_count_;
  double total_pixel_count_ = 0;
  Stopwatch stopwatch_;
  ProgressBar progress_bar_;
  std::atomic<size_t> completed_task_count_ = 0;
  std::atomic<size_t> failure_count_ = 0;
  std::mutex commit_mutex_;
  std::map<io::FileIdentity, std::string> inputs_by_output_;  // of the committed outputs
  std::mutex progress_mutex_;
  double completed_pixel_count_ = 0;
};

}  // namespace

bool run_batch(const Model& model, JobList job_list, const BatchOptions& options) {
  std::vector<Job>& jobs = job_list.jobs;
  const size_t existing_count = options.skip_existing ? std::erase_if(jobs, has_all_outputs) : 0;
  std::vector<Task> tasks;
  tasks.reserve(jobs.size());
  for (Job& job : jobs) tasks.push_back(jobs.size() > 1 ? make_task(std::move(job), model) : Task{std::move(job)});

  Batch batch(model, options, tasks);
  const int thread_count =
      options.engine_options.thread_count != 0 ? options.engine_options.thread_count : octavo_default_threads();
  // max_memory applies to one context, so concurrent tasks would exceed it.
  const bool allows_concurrency = thread_count > 1 && options.engine_options.max_memory == 0;
  if (allows_concurrency) exclude_memory_intensive_tasks(tasks, model, options.engine_options);
  const std::vector<Task> small_tasks =
      allows_concurrency ? extract_small_tasks(tasks, thread_count) : std::vector<Task>();
  batch.run_sequentially(tasks, thread_count);
  batch.run_concurrently(small_tasks, thread_count);
  return batch.print_summary(job_list, existing_count);
}

}  // namespace octavo::tool
