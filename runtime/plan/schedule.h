// The data structures of a plan. docs/architecture.md illustrates phases, tiles and ring buffers on a small network.
#pragma once

#include <algorithm>
#include <cassert>
#include <vector>

#include "runtime/plan/plan.h"

namespace octavo::engine {

// One stage of a phase's pipeline. Sources and layers write ring buffers; sinks copy or reduce rows out of the phase.
struct Stage {
  enum class Kind : uint8_t { kReadInput, kReadMaterialized, kLayer, kWriteOutput, kWriteMaterialized, kReduce };
  static constexpr int kNoBuffer = -1;

  Kind kind = Kind::kLayer;
  int index = 0;  // of the port or the layer
  const Layer* layer = nullptr;
  int buffer_index = kNoBuffer;  // of the materialized tensor or the reduction's accumulators
  int reduced_input_index = 0;   // among the tensors that the layer reduces
  Range reads;                   // index range in Phase::reads
  Range writes;                  // index range in Phase::writes
  ops::Region target;            // the region that a sink consumes
  Size margin;                   // see PlanRequest::output_margin
  float cost = 0;                // per pixel, in vector instructions
  int block_height = ops::kBlockRows;
  size_t state_offset = 0;

  bool is_sink() const {
    return kind == Kind::kWriteOutput || kind == Kind::kWriteMaterialized || kind == Kind::kReduce;
  }
};

struct Read {
  static constexpr int kElementwise = -1;
  int ring_index = 0;
  int input_index = kElementwise;  // in Dataflow::inputs
};

// A ring buffer with the most recent rows of a tensor, as wide as one tile.
struct Ring {
  ops::TensorView tensor;
  Size size;
  const uint8_t* padding = nullptr;  // one pixel, or null for the zero point
  int producer = 0;                  // stage index
  int slot_count = 0;
  bool has_padding_row = false;
  bool is_aliased = false;  // reads a materialized tensor in place, which is possible if all reads are elementwise
  size_t offset = 0;        // of the first slot, in the tile memory
  size_t left_padding_bytes = 0;
  size_t pitch = 0;
};

struct Tile {
  Range rows;
  Range columns;
  int channel_part = 0;
};

// Divides a phase's extent into a grid of tiles; each sink scales a tile to its target region. A tile is subdivided
// vertically into work chunks for work stealing: a worker continues from one chunk to the next at no cost, and an idle
// worker steals the last chunks of another's tile, for which it recomputes the halo.
struct Tiling {
  // Aligns tile edges with Winograd output tiles.
  static constexpr int kEdgeMultiple = 4;
  // Aligns channel parts with cache lines and with the kernels' weight blocks.
  static constexpr int kChannelMultiple = 64;

  format::PerAxis<std::vector<int>> edges;
  // A 3x3 layer reads one row past its output block. That row makes every preceding layer compute an entire block
  // ahead, and skip connections must buffer all those rows. Skewing shortens each stage's first block, so that later
  // blocks end exactly where their consumers' reads do. Rings shrink to 1/2 or 1/3, and most stages compute one more
  // block.
  bool is_skewed = false;
  // Each tile column has its own rings, and a tile reuses the rows that the tile above left in them. Instead of
  // stealing, a worker moves to the column that is furthest behind after each work chunk.
  bool uses_sliding_window = false;
  // All tiles of a band of this many rows, an integer number of tile rows, finish before the next band starts.
  int band_height = 0;
  int work_chunk_count = 1;
  float halo_cost = 0;  // of the halo above a stolen chunk, in units of one work chunk's cost
  int worker_count = 1;
  // Each cell of the grid has this many tiles. All run every stage, but each computes only its part of the last layer's
  // output channels, and materializes only that part of each tensor. A small feature map then occupies more workers,
  // and each loads only a part of the weights.
  int channel_part_count = 1;

  int get_tile_count(Axis axis) const { return static_cast<int>(select_axis(axis, edges).size()) - 1; }
  Range get_tile_range(Axis axis, int i) const {
    return {select_axis(axis, edges)[i], select_axis(axis, edges)[i + 1]};
  }
  // Tiles are numbered by row, then by column, then by channel part.
  int get_tiles_per_row() const { return get_tile_count(Axis::kX) * channel_part_count; }
  Tile get_tile(int tile_index) const {
    return {get_tile_range(Axis::kY, tile_index / get_tiles_per_row()),
            get_tile_range(Axis::kX, tile_index % get_tiles_per_row() / channel_part_count),
            tile_index % channel_part_count};
  }
  Range get_channel_range(int channel_count, int channel_part) const {
    const int unit_count = ops::divide_round_up(channel_count, kChannelMultiple);
    const auto get_edge = [&](int part) {
      return std::min(channel_count, unit_count * part / channel_part_count * kChannelMultiple);
    };
    return {get_edge(channel_part), get_edge(channel_part + 1)};
  }
  // Returns the indices of the tile rows in the band that starts with `first_tile_row`.
  Range get_band_tile_rows(int first_tile_row) const {
    const int end_row = std::min(edges.y[first_tile_row] + band_height, edges.y.back());
    return {first_tile_row,
            static_cast<int>(std::lower_bound(edges.y.begin(), edges.y.end(), end_row) - edges.y.begin())};
  }
  // The number of tile memory blocks in use at once.
  int get_live_tile_count() const { return uses_sliding_window ? get_tile_count(Axis::kX) : worker_count; }

  // Returns the first row of a work chunk, or tile_rows.end for chunk_index == work_chunk_count.
  int get_work_chunk_begin(Range tile_rows, int chunk_index) const {
    assert(chunk_index >= 0 && chunk_index <= work_chunk_count);
    const int unit_count = ops::divide_round_up(tile_rows.size(), kEdgeMultiple);
    return std::min(tile_rows.end, tile_rows.begin + unit_count * chunk_index / work_chunk_count * kEdgeMultiple);
  }
};

// Byte offsets in the memory of one tile. Rings and layer states store their offsets in Ring and Stage.
struct TileMemoryLayout {
  size_t claim_offset = 0;    // see TileQueue
  size_t tensors_offset = 0;  // an ops::Rows for each tensor of the graph
  size_t epilogue_tensors_offset = 0;
  size_t remaining_rows_offset = 0;  // a Range per stage
  size_t first_blocks_offset = 0;
  size_t columns_offset = 0;
  size_t ring_ranges_offset = 0;
  size_t request_stack_offset = 0;  // see RowScheduler
  size_t scratch_offset = 0;
  size_t bytes = 0;
};

// A pipeline of stages that runs over the entire image.
struct Phase {
  static constexpr int kNoStage = -1;

  std::vector<Stage> stages;  // producers before consumers, and sinks last
  std::vector<Ring> rings;
  std::vector<Read> reads;
  std::vector<int> writes;       // ring indices
  Size extent;                   // the area that is tiled: the size of the stage with the maximum work
  double min_cost = 0;           // the cost without halos
  double total_work = 0;         // the cost with halos
  Range layers;                  // from the checkpoint to the end
  bool is_banded = false;        // see PhaseBoundary
  int divided_stage = kNoStage;  // the last layer, if Tiling::channel_part_count is above 1
  Tiling tiling;
  TileMemoryLayout layout;

  std::span<const Read> get_reads(const Stage& stage) const {
    return std::span(reads).subspan(stage.reads.begin, stage.reads.size());
  }
  std::span<const int> get_writes(const Stage& stage) const {
    return std::span(writes).subspan(stage.writes.begin, stage.writes.size());
  }
};

// Memory that outlives a phase: a region of a materialized tensor, or the accumulators of a global reduction.
struct Buffer {
  ops::Region region;
  Range phases;
  size_t bytes = 0;
  int first_segment = 0;  // index in Schedule::segments
  int segment_height = 0;

  int get_segment_index(int y) const { return first_segment + (y - region.y.begin) / segment_height; }
};

// Consecutive rows of a Buffer. buffers.cpp explains their purpose.
struct Segment {
  Range steps;  // the lifetime
  size_t bytes = 0;
  size_t offset = 0;  // among the batch item's buffers in the workspace, or in the host's storage
  int buffer_index = 0;
  bool is_in_storage = false;
};

// The workspace contains a stream's input rows, then the buffers and tile memory of each concurrent batch item, and
// then a stream's output rows.
struct Schedule {
  const LayerGraph* graph = nullptr;
  std::vector<Size> sizes;
  int64_t batch_size = 1;
  int worker_count = 1;  // per batch item
  // A stream advances all batch items in lockstep. In other runs, a value above 1 means one thread per item.
  int concurrent_item_count = 1;
  std::vector<Phase> phases;
  std::vector<Buffer> buffers;
  std::vector<Segment> segments;
  StreamLayout stream;
  size_t buffer_bytes = 0;       // of one batch item, in memory
  size_t storage_bytes = 0;      // of one batch item, in the host's storage
  size_t tile_memory_bytes = 0;  // of all live tiles of one batch item
  size_t planning_bytes = 0;     // upper bound on the heap use of this schedule and of the search for it
  double cost = 0;               // per batch item: until the last worker finishes, in vector instructions
  double total_work = 0;         // per batch item: cost times pixels over all tiles; the denominator of progress

  bool is_stream() const { return !stream.output_chunks.empty(); }
  int get_thread_count() const { return is_stream() ? worker_count : worker_count * concurrent_item_count; }
  // For a buffer that has one segment, in memory.
  size_t get_memory_offset(int buffer_index) const { return segments[buffers[buffer_index].first_segment].offset; }
  size_t get_item_bytes() const { return buffer_bytes + tile_memory_bytes; }
  size_t get_item_offset(int workspace_index) const { return stream.input_bytes + workspace_index * get_item_bytes(); }
  size_t get_workspace_bytes() const { return std::max(get_item_offset(concurrent_item_count), stream.bytes); }
  size_t get_working_bytes() const { return get_workspace_bytes() + planning_bytes; }
};

}  // namespace octavo::engine
