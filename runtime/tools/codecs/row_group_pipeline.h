// Compresses an image in groups of rows on several threads, while its later rows are still being computed.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <mutex>
#include <vector>

#include "runtime/tools/codecs/bytes.h"
#include "runtime/tools/codecs/image_header.h"
#include "runtime/tools/common/worker_pool.h"

namespace octavo::tool {

struct RowGroup {
  int32_t index = 0;
  int32_t row_count = 0;
  size_t row_bytes = 0;
  ByteBuffer pixels;   // the preceding row (zeros for group 0), then the group's rows
  ByteBuffer scratch;  // `scratch` and `compressed` are empty when compression starts
  ByteBuffer compressed;
  std::vector<size_t> tile_ends;  // offsets in `compressed`, for TIFF
  uint32_t adler = 0;             // of `scratch`, for PNG
  bool is_compressed = false;

  // y = -1 is the last row of the previous group.
  const uint8_t* get_row(int32_t y) const { return pixels.data() + (y + 1) * row_bytes; }
};

// Returns a multiple of `row_alignment` rows that fits in the L2 cache. It depends only on the image, so the encoded
// bytes are independent of the thread count.
int32_t compute_rows_per_group(const ImageHeader& header, int32_t row_alignment = 1);

// Buffers a bounded number of groups. When all buffers are in use, the thread that adds rows compresses a group itself.
class RowGroupPipeline {
 public:
  using Stage = std::function<void(RowGroup&)>;

  // `compress_stage` runs on several groups concurrently, and `write_stage` on one at a time in index order. Both may
  // run on any thread until the pipeline is destroyed, so declare it as the last member of its owner. Their exceptions
  // are rethrown by add_row() or finish().
  RowGroupPipeline(const ImageHeader& header, int32_t rows_per_group, int thread_count, Stage compress_stage,
                   Stage write_stage);

  void add_row(const uint8_t* pixels);
  // Call after the last row. Returns when every group is written.
  void finish();

 private:
  RowGroup& get_group(int32_t index) { return groups_[index % groups_.size()]; }
  void start_group();
  void process_group(RowGroup& group);

  size_t row_bytes_;
  int32_t height_;
  int32_t rows_per_group_;
  Stage compress_stage_;
  Stage write_stage_;
  std::vector<RowGroup> groups_;
  int32_t added_row_count_ = 0;
  std::atomic<int32_t> written_count_ = 0;

  std::mutex mutex_;  // guards is_writing_ and each group's is_compressed
  bool is_writing_ = false;
  WorkerPool pool_;
};

}  // namespace octavo::tool
