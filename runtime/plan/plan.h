// Schedules a layer graph for given input sizes, thread count and memory budget. plan.cpp explains the algorithm.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtime/layers/layer_graph.h"
#include "runtime/plan/machine.h"
#include "runtime/plan/monitor.h"

namespace octavo::engine {

struct Schedule;

inline constexpr size_t kDefaultMemoryBudget = size_t{96} << 20;

// Returns the memory that a default budget grants without requiring a speedup: kDefaultMemoryBudget per two threads.
size_t get_base_budget(int thread_count);

// Describes a streaming run, which has one streamed input and one requested output. The plan reserves workspace for the
// caller's ring buffer of input rows and for its ring buffer of output rows.
struct StreamRequirements {
  int input_height = 0;
  size_t input_row_bytes = 0;
  size_t output_row_bytes = 0;
  // Returns the caller's input rows that must be buffered while the layers read `read_rows` and write `written_rows`.
  std::function<Range(Range read_rows, Range written_rows)> get_required_input_rows;
  int input_halo_height = 0;             // additional rows required above and below those
  bool allows_double_buffering = false;  // see StreamLayout::is_double_buffered

  // Ignores get_required_input_rows, which must be determined by the graph and the sizes.
  bool operator==(const StreamRequirements& other) const {
    return input_height == other.input_height && input_row_bytes == other.input_row_bytes &&
           output_row_bytes == other.output_row_bytes && input_halo_height == other.input_halo_height &&
           allows_double_buffering == other.allows_double_buffering;
  }
};

struct PlanRequest {
  std::vector<Size> input_sizes;
  std::vector<ops::Region> output_regions;  // one per output (empty: not requested), or none for all outputs in full
  int thread_count = 1;
  size_t memory_budget = 0;  // a hard limit on Plan::working_bytes(), or 0 for the default
  int64_t batch_size = 1;
  Size output_margin;  // extra rows above, and columns left and right, that a writer may read around its segment
  std::optional<StreamRequirements> stream;
  Machine machine;

  bool operator==(const PlanRequest&) const = default;
};

// One step of a streaming run.
struct OutputChunk {
  int input_end = 0;  // before the step, the caller supplies the input rows below this index
  Range output_rows;  // after the step, the caller consumes these rows
};

// The location of a stream's row buffers in the workspace. Row y is stored at index y % row count.
struct StreamLayout {
  int input_row_count = 0;
  int output_row_count = 0;
  size_t input_offset = 0;
  size_t output_offset = 0;
  size_t input_bytes = 0;
  size_t bytes = 0;  // the end of the output rows
  // The buffers have capacity for two steps, so the caller transfers the rows of adjacent steps while a step runs.
  bool is_double_buffered = false;
  std::vector<OutputChunk> output_chunks;
};

// Immutable; the graph must outlive it.
class Plan {
 public:
  // Throws an Error if the graph rejects the input sizes, if the budget is too small (the message gives the minimum),
  // or if `monitor` cancels.
  Plan(const LayerGraph& graph, const PlanRequest& request, Monitor* monitor = nullptr);
  ~Plan();

  TensorSizes tensor_sizes() const;
  size_t workspace_bytes() const;
  // The memory that counts against the budget: the workspace and the plan's own data.
  size_t working_bytes() const;
  // At most PlanRequest::thread_count. Small images and small budgets use fewer.
  int thread_count() const;
  // The estimated time, in vector instructions.
  double estimate_cost() const;
  const StreamLayout& stream() const;
  const Schedule& schedule() const { return *schedule_; }

 private:
  std::unique_ptr<Schedule> schedule_;
};

// Returns the minimum memory budget for `request`. Ignores request.memory_budget.
size_t compute_min_budget(const LayerGraph& graph, const PlanRequest& request, Monitor* monitor = nullptr);

// Returns the region of each input that a run may read, for any thread count and budget.
std::vector<ops::Region> compute_input_regions(const LayerGraph& graph, const PlanRequest& request);

// Returns a human-readable description of the phases, tiles, ring buffers, recomputation and memory.
std::string describe_plan(const Plan& plan);

}  // namespace octavo::engine
