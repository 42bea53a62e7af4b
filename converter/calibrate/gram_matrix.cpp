#include "converter/calibrate/gram_matrix.h"

#include <algorithm>
#include <array>
#include <cassert>
#include <numeric>

#include "runtime/tools/common/worker_pool.h"

namespace octavo::calibrate {
namespace {

static_assert(int64_t{kMaxSampleMagnitude} * kMaxSampleMagnitude * int64_t{kSamplesPerChunk} <= INT32_MAX);

// A tile's accumulators and operands fit 16 vector registers.
constexpr size_t kTileLhsRowCount = 4;
constexpr size_t kTileRhsRowCount = 2;
// The rhs rows of one task, which stay in the L1 cache.
constexpr size_t kPanelRowCount = 16;

using ProductTile = std::array<std::array<int32_t, kTileLhsRowCount>, kTileRhsRowCount>;

ProductTile multiply_tile(const int16_t* lhs, const int16_t* rhs) {
  ProductTile products{};
  for (size_t k = 0; k < kSamplesPerChunk; ++k) {
    for (size_t j = 0; j < kTileRhsRowCount; ++j) {
      for (size_t i = 0; i < kTileLhsRowCount; ++i) {
        products[j][i] += lhs[i * kSamplesPerChunk + k] * rhs[j * kSamplesPerChunk + k];
      }
    }
  }
  return products;
}

}  // namespace

SampleMatrix::SampleMatrix(size_t row_count, size_t chunk_count) : row_count_(row_count), chunks_(chunk_count) {}

int16_t* SampleMatrix::allocate_chunk(size_t chunk_index) {
  // The last tile reads rows of padding.
  chunks_[chunk_index].assign((row_count_ + kTileLhsRowCount - 1) * kSamplesPerChunk, 0);
  return chunks_[chunk_index].data();
}

std::vector<double> sum_rows(const SampleMatrix& matrix, ChunkRange chunks) {
  std::vector<double> row_sums(matrix.row_count());
  for (size_t chunk_index = chunks.begin; chunk_index < chunks.end; ++chunk_index) {
    const int16_t* row = matrix.get_chunk(chunk_index);
    for (double& row_sum : row_sums) {
      row_sum += std::accumulate(row, row + kSamplesPerChunk, int32_t{0});
      row += kSamplesPerChunk;
    }
  }
  return row_sums;
}

std::vector<double> multiply_rows(const SampleMatrix& lhs, const SampleMatrix& rhs, ChunkRange chunks,
                                  int32_t thread_count) {
  assert(chunks.end <= lhs.chunk_count() && chunks.end <= rhs.chunk_count());
  std::vector<double> products(lhs.row_count() * rhs.row_count());
  tool::parallel_for(thread_count, (rhs.row_count() + kPanelRowCount - 1) / kPanelRowCount, [&](size_t panel_index) {
    const size_t panel_begin = panel_index * kPanelRowCount;
    const size_t panel_end = std::min(panel_begin + kPanelRowCount, rhs.row_count());
    for (size_t chunk_index = chunks.begin; chunk_index < chunks.end; ++chunk_index) {
      for (size_t lhs_row = &lhs == &rhs ? panel_begin : 0; lhs_row < lhs.row_count(); lhs_row += kTileLhsRowCount) {
        for (size_t rhs_row = panel_begin; rhs_row < panel_end; rhs_row += kTileRhsRowCount) {
          const ProductTile tile = multiply_tile(lhs.get_chunk(chunk_index) + lhs_row * kSamplesPerChunk,
                                                 rhs.get_chunk(chunk_index) + rhs_row * kSamplesPerChunk);
          for (size_t j = 0; j < std::min(kTileRhsRowCount, panel_end - rhs_row); ++j) {
            for (size_t i = 0; i < std::min(kTileLhsRowCount, lhs.row_count() - lhs_row); ++i) {
              products[(rhs_row + j) * lhs.row_count() + lhs_row + i] += tile[j][i];
            }
          }
        }
      }
    }
  });
  return products;
}

}  // namespace octavo::calibrate
