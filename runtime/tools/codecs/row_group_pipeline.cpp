#include "runtime/tools/codecs/row_group_pipeline.h"

#include <algorithm>
#include <cassert>
#include <cstring>
#include <utility>

namespace octavo::tool {
namespace {

constexpr size_t kTargetGroupBytes = size_t{512} << 10;
constexpr size_t kGroupsPerThread = 3;
constexpr size_t kMaxBufferedPixelBytes = size_t{16} << 20;  // over all groups, but at least two are buffered

size_t compute_buffered_group_count(size_t group_bytes, int thread_count) {
  if (thread_count == 1) return 1;
  return std::clamp<size_t>(kMaxBufferedPixelBytes / group_bytes, 2, kGroupsPerThread * thread_count);
}

int32_t compute_group_count(int32_t height, int32_t rows_per_group) { return (height - 1) / rows_per_group + 1; }

}  // namespace

int32_t compute_rows_per_group(const ImageHeader& header, int32_t row_alignment) {
  assert(row_alignment > 0 && header.size.width > 0);
  return row_alignment *
         static_cast<int32_t>(std::max<size_t>(kTargetGroupBytes / header.get_row_bytes() / row_alignment, 1));
}

RowGroupPipeline::RowGroupPipeline(const ImageHeader& header, int32_t rows_per_group, int thread_count,
                                   Stage compress_stage, Stage write_stage)
    : row_bytes_(header.get_row_bytes()),
      height_(header.size.height),
      rows_per_group_(rows_per_group),
      compress_stage_(std::move(compress_stage)),
      write_stage_(std::move(write_stage)),
      groups_(compute_buffered_group_count(rows_per_group * row_bytes_, thread_count)),
      pool_(std::min<size_t>(std::min(thread_count, compute_group_count(height_, rows_per_group)), groups_.size())) {}

void RowGroupPipeline::add_row(const uint8_t* pixels) {
  assert(added_row_count_ < height_);
  if (added_row_count_ % rows_per_group_ == 0) start_group();
  RowGroup& group = get_group(added_row_count_ / rows_per_group_);
  group.pixels.append({pixels, row_bytes_});
  ++added_row_count_;
  if (added_row_count_ % rows_per_group_ == 0 || added_row_count_ == height_) {
    pool_.submit_task([this, &group] { process_group(group); });
  }
}

void RowGroupPipeline::finish() {
  assert(added_row_count_ == height_);
  pool_.wait_until_idle();
  assert(written_count_ == compute_group_count(height_, rows_per_group_));
}

void RowGroupPipeline::start_group() {
  const int32_t index = added_row_count_ / rows_per_group_;
  // The buffer is free once the group that last used it is written.
  pool_.wait_until([&] { return index - written_count_ < std::ssize(groups_); });
  RowGroup& group = get_group(index);
  group.index = index;
  group.row_count = std::min(rows_per_group_, height_ - added_row_count_);
  group.row_bytes = row_bytes_;
  group.pixels.clear();
  // If the previous group used this same buffer, it had at least as many rows, so no reallocation moves its last row.
  uint8_t* previous_row = group.pixels.reserve_tail((group.row_count + 1) * row_bytes_);
  if (index == 0) {
    std::memset(previous_row, 0, row_bytes_);
  } else {
    std::memcpy(previous_row, get_group(index - 1).get_row(rows_per_group_ - 1), row_bytes_);
  }
  group.pixels.commit_tail(row_bytes_);
  group.scratch.clear();
  group.compressed.clear();
  group.tile_ends.clear();
}

// Compresses `group`, and then writes the consecutive compressed groups unless another thread is doing so. If a write
// throws, is_writing_ stays set, so no later group is written.
void RowGroupPipeline::process_group(RowGroup& group) {
  compress_stage_(group);
  std::unique_lock lock(mutex_);
  group.is_compressed = true;
  if (std::exchange(is_writing_, true)) return;
  while (get_group(written_count_).is_compressed) {
    RowGroup& next_group = get_group(written_count_);
    assert(next_group.index == written_count_);
    next_group.is_compressed = false;
    lock.unlock();
    write_stage_(next_group);
    ++written_count_;
    pool_.notify_waiter();
    lock.lock();
  }
  is_writing_ = false;
}

}  // namespace octavo::tool
