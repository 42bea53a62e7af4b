// Runs batch items through the phases and distributes tiles to workers. Within a phase, workers share only the queue.
#include "runtime/run/run.h"

#include <cassert>
#include <exception>
#include <thread>
#include <utility>

#include "runtime/layers/float_mode.h"
#include "runtime/run/tile_executor.h"
#include "runtime/run/tile_queue.h"

namespace octavo::engine {
namespace {

// Calls work(worker_index) for each index in [0, worker_count).
template <class Function>
void run_on_workers(const RunState& state, int worker_count, Function work) {
  assert(worker_count == 1 || state.arguments.task_runner != nullptr);
  const auto task = [](void* function, int worker_index) { (*static_cast<Function*>(function))(worker_index); };
  worker_count == 1 ? task(&work, 0) : state.arguments.task_runner->run_tasks(worker_count, task, &work);
}

// `workspace_index` selects the workspace of one of the concurrent batch items.
BatchItem get_batch_item(const RunState& state, int64_t item_index, int workspace_index) {
  const Schedule& schedule = state.schedule;
  assert(item_index < schedule.batch_size && workspace_index < schedule.concurrent_item_count);
  std::byte* buffers = state.arguments.workspace + schedule.get_item_offset(workspace_index);
  return {static_cast<int>(item_index), buffers, buffers + schedule.buffer_bytes,
          workspace_index * schedule.storage_bytes};
}

void run_tiles(RunState& state, const BatchItem& item, const Phase& phase, TileQueue& queue, int worker_index) {
  const Tiling& tiling = phase.tiling;
  while (const std::optional<TileAssignment> assignment = queue.acquire_tile(worker_index)) {
    const Tile tile = tiling.get_tile(assignment->tile_index);
    TileExecutor executor(state, item, phase, worker_index, worker_index);
    executor.start_tile({{tiling.get_work_chunk_begin(tile.rows, assignment->chunk_index), tile.rows.end},
                         tile.columns,
                         tile.channel_part});
    int chunk_index = assignment->chunk_index;
    do {
      if (!executor.advance_to(tiling.get_work_chunk_begin(tile.rows, ++chunk_index))) return;
    } while (queue.acquire_next_chunk(worker_index));
  }
}

void run_tiles(RunState& state, const BatchItem& item, const Phase& phase, ColumnQueue& queue, int worker_index) {
  const Tiling& tiling = phase.tiling;
  while (const std::optional<TileAssignment> assignment = queue.acquire_column(worker_index)) {
    const Tile tile = tiling.get_tile(assignment->tile_index);
    TileExecutor executor(state, item, phase, worker_index, assignment->tile_index % tiling.get_tiles_per_row());
    if (tile.rows.begin == 0 && assignment->chunk_index == 0) executor.start_tile({{0, phase.extent.y}, tile.columns});
    if (!executor.slide_to(tiling.get_work_chunk_begin(tile.rows, assignment->chunk_index + 1), tile.rows.end)) return;
    queue.release_column(*assignment);
  }
}

// Transfers a double-buffered stream's rows while one output chunk is computed: the output of the previous chunk, and
// the input of the next.
class RowTransfer {
 public:
  RowTransfer(RunState& state, size_t chunk_index) : state_(state), chunk_index_(chunk_index) {}

  // Does nothing on other threads than the constructor's, or if it has already run.
  void run_on_calling_thread() {
    if (std::this_thread::get_id() != thread_id_ || std::exchange(has_run_, true)) return;
    const std::vector<OutputChunk>& chunks = state_.schedule.stream.output_chunks;
    StreamCallbacks& callbacks = *state_.arguments.stream_callbacks;
    try {
      if (chunk_index_ > 0) callbacks.write_output_rows(chunks[chunk_index_ - 1].output_rows);
      if (chunk_index_ + 1 < chunks.size()) callbacks.read_input_until(chunks[chunk_index_ + 1].input_end);
    } catch (...) {  // must not unwind the task runner
      exception_ = std::current_exception();
      state_.is_cancelled = true;
    }
  }

  // Called after the workers have finished, none of which may have run on the calling thread.
  void finish() {
    if (!state_.is_cancelled) run_on_calling_thread();
    if (exception_) std::rethrow_exception(exception_);
  }

 private:
  RunState& state_;
  size_t chunk_index_;
  std::thread::id thread_id_ = std::this_thread::get_id();
  bool has_run_ = false;
  std::exception_ptr exception_;
};

void run_band(RunState& state, const BatchItem& item, const Phase& phase, Range tile_row_indices,
              RowTransfer* transfer = nullptr) {
  if (state.is_cancelled) return;
  const auto run_queue = [&](auto&& queue) {
    run_on_workers(state, phase.tiling.worker_count, [&](int worker_index) {
      if (transfer != nullptr) transfer->run_on_calling_thread();
      const DefaultFloatMode float_mode;
      run_tiles(state, item, phase, queue, worker_index);
    });
  };
  std::byte* const claims = item.tile_memory + phase.layout.claim_offset;
  if (phase.tiling.uses_sliding_window) {
    run_queue(ColumnQueue(phase.tiling, tile_row_indices.begin, claims, phase.layout.bytes));
  } else {
    run_queue(TileQueue(phase.tiling, tile_row_indices, claims, phase.layout.bytes));
  }
}

void run_phases(RunState& state, const BatchItem& item, std::span<const Phase> phases) {
  const Schedule& schedule = state.schedule;
  for (const Phase& phase : phases) {
    for (const Stage& stage : phase.stages) {
      if (stage.kind != Stage::Kind::kReduce) continue;
      std::byte* accumulators = item.buffers + schedule.get_memory_offset(stage.buffer_index);
      for (int worker_index = 0; worker_index < schedule.worker_count; ++worker_index)
        stage.layer->reset_reduction({accumulators, schedule.sizes, worker_index});
    }
    for (Range tile_row_indices; tile_row_indices.end < phase.tiling.get_tile_count(Axis::kY);) {
      tile_row_indices = phase.tiling.get_band_tile_rows(tile_row_indices.end);
      run_band(state, item, phase, tile_row_indices);
    }
  }
}

void run_batch(RunState& state) {
  std::atomic<int64_t> next_item = 0;
  const auto run_items = [&](int workspace_index) {
    for (int64_t item_index = next_item++; item_index < state.schedule.batch_size && !state.is_cancelled;
         item_index = next_item++) {
      run_phases(state, get_batch_item(state, item_index, workspace_index), state.schedule.phases);
    }
  };
  assert(state.schedule.concurrent_item_count == 1 || state.schedule.worker_count == 1);
  run_on_workers(state, state.schedule.concurrent_item_count, run_items);
}

void run_stream(RunState& state) {
  const Schedule& schedule = state.schedule;
  const std::vector<OutputChunk>& chunks = schedule.stream.output_chunks;
  const bool is_double_buffered = schedule.stream.is_double_buffered;
  StreamCallbacks& callbacks = *state.arguments.stream_callbacks;
  const Phase& last_phase = schedule.phases.back();
  callbacks.read_input_until(chunks[0].input_end);
  for (int item_index = 0; item_index < schedule.concurrent_item_count; ++item_index) {
    run_phases(state, get_batch_item(state, item_index, item_index),
               std::span(schedule.phases).first(schedule.phases.size() - 1));
  }
  Range tile_row_indices;
  for (size_t chunk_index = 0; chunk_index < chunks.size(); ++chunk_index) {
    // With double buffering, the previous transfer has already read these rows.
    if (!is_double_buffered) callbacks.read_input_until(chunks[chunk_index].input_end);
    tile_row_indices = last_phase.tiling.get_band_tile_rows(tile_row_indices.end);
    RowTransfer transfer(state, chunk_index);
    for (int item_index = 0; item_index < schedule.concurrent_item_count; ++item_index) {
      run_band(state, get_batch_item(state, item_index, item_index), last_phase, tile_row_indices,
               is_double_buffered ? &transfer : nullptr);
    }
    if (is_double_buffered) transfer.finish();
    if (state.is_cancelled) return;
    if (!is_double_buffered || chunk_index + 1 == chunks.size())
      callbacks.write_output_rows(chunks[chunk_index].output_rows);
  }
  assert(tile_row_indices.end == last_phase.tiling.get_tile_count(Axis::kY));
}

}  // namespace

bool run_plan(const Plan& plan, const RunArguments& arguments) {
  RunState state{plan.schedule(), arguments};
  assert(!state.schedule.is_stream() || arguments.stream_callbacks != nullptr);
  state.schedule.is_stream() ? run_stream(state) : run_batch(state);
  return !state.is_cancelled;
}

}  // namespace octavo::engine
