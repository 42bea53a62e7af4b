// Software prefetching of tensor rows, interleaved with computation.
#pragma once

#include <algorithm>
#include <array>
#include <cassert>

#include "ops/compiler.h"
#include "ops/rows.h"

namespace octavo::ops {

// Prefetches up to eight byte ranges into the L2 cache in chunk_count increments. The ring buffers and weights of a
// deep network exceed the L2 cache, and other processes evict them from the last-level cache.
class Prefetcher {
 public:
  explicit Prefetcher(size_t chunk_count) : chunk_count_(static_cast<ptrdiff_t>(chunk_count)) {
    assert(chunk_count > 0);
  }

  // Ranges beyond the capacity of ranges_ are left to the hardware prefetcher.
  void add_range(const RowBuffer& rows, int y, Range x) {
    if (x.empty() || range_count_ == ranges_.size()) return;
    const ptrdiff_t byte_count = ptrdiff_t{x.size()} * rows.pixel_bytes;
    ranges_[range_count_++] = {rows.at(y, x.begin), 0, byte_count, divide_round_up(byte_count, chunk_count_)};
  }

  void prefetch_next_chunk() {
    for (size_t i = 0; i < range_count_; ++i) {
      ByteRange& range = ranges_[i];
      const ptrdiff_t end = std::min(range.prefetched_bytes + range.chunk_bytes, range.byte_count);
      for (; range.prefetched_bytes < end; range.prefetched_bytes += kAlignment)
        OCTAVO_PREFETCH_L2(range.data + range.prefetched_bytes);
    }
  }

 private:
  struct ByteRange {
    const std::byte* data;
    ptrdiff_t prefetched_bytes;
    ptrdiff_t byte_count;
    ptrdiff_t chunk_bytes;
  };

  ptrdiff_t chunk_count_;
  std::array<ByteRange, 8> ranges_;
  size_t range_count_ = 0;
};

}  // namespace octavo::ops
