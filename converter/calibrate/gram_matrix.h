// Exact inner products between rows of int16 samples. Integer sums do not depend on their order, so the result is the
// same for any thread count and processor.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace octavo::calibrate {

inline constexpr size_t kSamplesPerChunk = 256;
// The largest magnitude for which the inner product of one chunk fits int32.
inline constexpr int32_t kMaxSampleMagnitude = 2896;

// One row for each variable and one column for each sample, in chunks of kSamplesPerChunk columns. Initially zero.
class SampleMatrix {
 public:
  SampleMatrix() = default;
  SampleMatrix(size_t row_count, size_t chunk_count);

  size_t row_count() const { return row_count_; }
  size_t chunk_count() const { return chunks_.size(); }

  // Allocates the chunk, which is row-major. Different chunks may be allocated and written concurrently.
  int16_t* allocate_chunk(size_t chunk_index);
  const int16_t* get_chunk(size_t chunk_index) const { return chunks_[chunk_index].data(); }

 private:
  size_t row_count_ = 0;
  std::vector<std::vector<int16_t>> chunks_;
};

struct ChunkRange {
  size_t begin = 0;
  size_t end = 0;
};

std::vector<double> sum_rows(const SampleMatrix& matrix, ChunkRange chunks);

// lhs * rhs' over `chunks`, column-major. If lhs and rhs are one object, only the lower triangle is valid.
std::vector<double> multiply_rows(const SampleMatrix& lhs, const SampleMatrix& rhs, ChunkRange chunks,
                                  int32_t thread_count);

}  // namespace octavo::calibrate
