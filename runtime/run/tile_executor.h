// Executes the stages of a phase on one tile.
#pragma once

#include "runtime/plan/ranges.h"
#include "runtime/run/run.h"

namespace octavo::engine {

// State shared by all workers of a run.
struct RunState {
  const Schedule& schedule;
  const RunArguments& arguments;
  std::atomic<double> completed_work = 0;
  std::atomic<bool> is_cancelled = false;
};

// One batch item and its part of the workspace.
struct BatchItem {
  int index = 0;
  std::byte* buffers = nullptr;
  std::byte* tile_memory = nullptr;
  uint64_t storage_offset = 0;
};

class TileExecutor {
 public:
  // `memory_index` selects one of the item's tile memory blocks.
  TileExecutor(RunState& state, const BatchItem& item, const Phase& phase, int worker_index, int memory_index);
  ~TileExecutor() { publish_work(); }

  // `tile` contains all rows that later calls may advance through.
  void start_tile(const Tile& tile);
  // See the RowScheduler functions of the same names. Both return false if the run was cancelled.
  bool advance_to(int end_row);
  bool slide_to(int end_row, int band_end);

 private:
  template <class T>
  T* get_pointer(size_t offset) const {
    return ops::get_scratch_pointer<T>(memory_, offset);
  }

  std::byte* get_buffer(const Stage& stage) const;
  ops::RowBuffer get_aliased_rows(const Stage& stage, const Ring& ring) const;
  LayerContext make_layer_context(const Stage& stage, const ops::Region& region) const;
  bool run_block(int stage_index, Range rows);
  void transfer_row(const Stage& stage, int y, Range x) const;
  void transfer_materialized_row(const Stage& stage, int y, Range x, const ops::TensorView& tensor) const;
  void copy_channel_part(const ops::TensorView& tensor, std::span<const std::byte> pixels,
                         std::byte* destination) const;
  void pad_left_and_right(int ring_index, Range rows) const;
  void report_progress(const Stage& stage, const ops::Region& region);
  void publish_work();

  RunState& state_;
  const Schedule& schedule_;
  const RunArguments& arguments_;
  const BatchItem& item_;
  const Phase& phase_;
  int worker_index_;
  int channel_part_ = 0;
  std::byte* memory_;
  ops::RowBuffer* tensors_;
  Range* columns_;       // per stage: the columns that it computes
  Range* ring_columns_;  // per ring: the columns that are read, including padding
  RowScheduler scheduler_;
  double unpublished_work_ = 0;  // not yet added to RunState::completed_work
};

}  // namespace octavo::engine
