// Lock-free queues that assign the tiles of one band to workers.
#pragma once

#include <atomic>
#include <climits>
#include <optional>

#include "runtime/plan/schedule.h"

namespace octavo::engine {

struct TileAssignment {
  int tile_index;
  int chunk_index;
};

// Assigns entire tiles first, then lets idle workers steal work chunks.
class TileQueue {
 public:
  // `claims` points to one 64-bit word per worker, `stride_bytes` apart.
  TileQueue(const Tiling& tiling, Range tile_row_indices, std::byte* claims, size_t stride_bytes);

  // Returns the tile and the work chunk to start at, or nullopt if no work remains. The tile's later chunks belong to
  // the same worker unless another steals them; acquire_next_chunk() returns whether one is left.
  std::optional<TileAssignment> acquire_tile(int worker_index);
  bool acquire_next_chunk(int worker_index);

 private:
  // The work chunks [next_chunk, end_chunk) that a worker owns and has not started.
  struct alignas(8) Claim {
    int32_t tile_index = 0;
    int16_t next_chunk = 0;
    int16_t end_chunk = 0;
  };

  std::atomic<Claim>& get_claim(int worker_index) const {
    return *reinterpret_cast<std::atomic<Claim>*>(claims_ + worker_index * stride_bytes_);
  }

  TileAssignment assign_chunks(int worker_index, int tile_index, int first_chunk, int end_chunk);
  int count_chunks_to_steal(Claim claim) const;

  const Tiling& tiling_;
  std::byte* claims_;
  size_t stride_bytes_;
  std::atomic<int> next_tile_;
  int end_tile_;
};

// For a sliding window. A tile column's work chunks must run in order, but not on the same worker.
class ColumnQueue {
 public:
  // `states` points to one 64-bit word per tile column, `stride_bytes` apart.
  ColumnQueue(const Tiling& tiling, int tile_row_index, std::byte* states, size_t stride_bytes);

  // Returns the next work chunk of the idle column that is furthest behind, or nullopt if no column is idle and
  // unfinished. The column is busy until release_column().
  std::optional<TileAssignment> acquire_column(int worker_index);
  void release_column(TileAssignment assignment);

 private:
  static constexpr int kBusy = INT_MAX;

  // The column's next work chunk, or kBusy.
  std::atomic<int>& get_state(int column_index) const {
    return *reinterpret_cast<std::atomic<int>*>(states_ + column_index * stride_bytes_);
  }

  const Tiling& tiling_;
  int column_count_;
  int first_tile_;
  std::byte* states_;
  size_t stride_bytes_;
};

}  // namespace octavo::engine
