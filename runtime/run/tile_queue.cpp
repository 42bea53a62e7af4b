#include "runtime/run/tile_queue.h"

#include <cassert>
#include <new>

namespace octavo::engine {

TileQueue::TileQueue(const Tiling& tiling, Range tile_row_indices, std::byte* claims, size_t stride_bytes)
    : tiling_(tiling),
      claims_(claims),
      stride_bytes_(stride_bytes),
      next_tile_(tile_row_indices.begin * tiling.get_tiles_per_row()),
      end_tile_(tile_row_indices.end * tiling.get_tiles_per_row()) {
  static_assert(std::atomic<Claim>::is_always_lock_free && sizeof(std::atomic<Claim>) == sizeof(uint64_t));
  for (int worker_index = 0; worker_index < tiling.worker_count; ++worker_index)
    new (&get_claim(worker_index)) std::atomic<Claim>(Claim{});
}

std::optional<TileAssignment> TileQueue::acquire_tile(int worker_index) {
  assert(worker_index >= 0 && worker_index < tiling_.worker_count);
  if (const int tile_index = next_tile_++; tile_index < end_tile_) {
    return assign_chunks(worker_index, tile_index, 0, tiling_.work_chunk_count);
  }
  while (true) {
    int victim_index = 0;
    Claim victim_claim;
    for (int candidate_index = 0; candidate_index < tiling_.worker_count; ++candidate_index) {
      const Claim claim = get_claim(candidate_index);
      if (claim.end_chunk - claim.next_chunk <= victim_claim.end_chunk - victim_claim.next_chunk) continue;
      victim_index = candidate_index;
      victim_claim = claim;
    }
    const int steal_count = count_chunks_to_steal(victim_claim);
    if (steal_count <= 0) return std::nullopt;
    const Claim reduced_claim{victim_claim.tile_index, victim_claim.next_chunk,
                              static_cast<int16_t>(victim_claim.end_chunk - steal_count)};
    if (get_claim(victim_index).compare_exchange_strong(victim_claim, reduced_claim))
      return assign_chunks(worker_index, victim_claim.tile_index, reduced_claim.end_chunk, victim_claim.end_chunk);
  }
}

bool TileQueue::acquire_next_chunk(int worker_index) {
  for (Claim claim = get_claim(worker_index); claim.next_chunk < claim.end_chunk;) {
    if (get_claim(worker_index)
            .compare_exchange_weak(claim,
                                   {claim.tile_index, static_cast<int16_t>(claim.next_chunk + 1), claim.end_chunk}))
      return true;
  }
  return false;
}

TileAssignment TileQueue::assign_chunks(int worker_index, int tile_index, int first_chunk, int end_chunk) {
  assert(first_chunk < end_chunk && end_chunk <= tiling_.work_chunk_count);
  get_claim(worker_index) = {tile_index, static_cast<int16_t>(first_chunk + 1), static_cast<int16_t>(end_chunk)};
  return {tile_index, first_chunk};
}

// Returns the count at which both workers finish at the same time, assuming that the owner is halfway through its
// current chunk and that the stealing worker must first compute a halo.
int TileQueue::count_chunks_to_steal(Claim claim) const {
  const int remaining_count = claim.end_chunk - claim.next_chunk;
  const float imbalance = static_cast<float>(remaining_count) + 0.5F - tiling_.halo_cost;
  return imbalance <= 1 ? 0 : std::min(remaining_count, static_cast<int>((imbalance + 1) / 2));
}

ColumnQueue::ColumnQueue(const Tiling& tiling, int tile_row_index, std::byte* states, size_t stride_bytes)
    : tiling_(tiling),
      column_count_(tiling.get_tile_count(Axis::kX)),
      first_tile_(tile_row_index * column_count_),
      states_(states),
      stride_bytes_(stride_bytes) {
  assert(tiling.channel_part_count == 1);
  for (int column_index = 0; column_index < column_count_; ++column_index)
    new (&get_state(column_index)) std::atomic<int>(0);
}

std::optional<TileAssignment> ColumnQueue::acquire_column(int worker_index) {
  while (true) {
    int best_column = 0;
    int min_chunk = tiling_.work_chunk_count;
    // Each worker prefers a different column on a tie, whose rings then stay in its cache.
    for (int i = 0; i < column_count_; ++i) {
      const int column_index = (worker_index + i) % column_count_;
      if (const int chunk_index = get_state(column_index); chunk_index < min_chunk) {
        best_column = column_index;
        min_chunk = chunk_index;
      }
    }
    if (min_chunk == tiling_.work_chunk_count) return std::nullopt;
    if (get_state(best_column).compare_exchange_strong(min_chunk, kBusy))
      return TileAssignment{first_tile_ + best_column, min_chunk};
  }
}

void ColumnQueue::release_column(TileAssignment assignment) {
  get_state(assignment.tile_index - first_tile_) = assignment.chunk_index + 1;
}

}  // namespace octavo::engine
