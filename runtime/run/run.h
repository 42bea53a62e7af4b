// The executor: runs a plan without allocating, in the default floating-point mode regardless of the host's.
#pragma once

#include <atomic>
#include <span>

#include "ops/row_io.h"
#include "runtime/plan/plan.h"

namespace octavo::engine {

using ops::RowReader;
using ops::RowWriter;

class TaskRunner {
 public:
  using Task = void (*)(void* argument, int worker_index);
  virtual ~TaskRunner() = default;
  // Calls task(argument, i) once for each i in [0, task_count), in any order and with any concurrency, and returns when
  // all calls have returned. Tasks never wait for each other, so sequential execution is valid.
  virtual void run_tasks(int task_count, Task task, void* argument) = 0;
};

// Transfers the rows of a stream. Both functions are called on the thread of run_plan(), and may throw. Other workers
// run meanwhile only if StreamLayout::is_double_buffered.
class StreamCallbacks {
 public:
  virtual ~StreamCallbacks() = default;
  virtual void read_input_until(int end_row) = 0;
  virtual void write_output_rows(Range output_rows) = 0;
};

// Stores the materialized tensors that do not fit in memory. All workers call concurrently, on disjoint or read-only
// byte ranges. Returning false cancels the run.
class Storage {
 public:
  virtual ~Storage() = default;
  virtual bool write_bytes(uint64_t offset, std::span<const std::byte> bytes) = 0;
  virtual bool read_bytes(uint64_t offset, std::span<std::byte> bytes) = 0;
};

struct RunArguments {
  std::span<const RowReader* const> inputs;
  std::span<const RowWriter* const> outputs;
  std::byte* workspace = nullptr;     // Plan::workspace_bytes() bytes, 64-byte aligned; may be uninitialized
  TaskRunner* task_runner = nullptr;  // may be null if the plan has one thread
  Monitor* monitor = nullptr;         // may be null
  // Empty, or one counter per layer followed by one for reading inputs and one for writing outputs. The run adds the
  // time of all workers to them.
  std::span<std::atomic<int64_t>> nanoseconds;
  StreamCallbacks* stream_callbacks = nullptr;  // required if the plan is for a stream
  Storage* storage = nullptr;                   // required if Machine::has_storage
};

// Runs all batch items. Returns false if the run was cancelled.
bool run_plan(const Plan& plan, const RunArguments& arguments);

}  // namespace octavo::engine
