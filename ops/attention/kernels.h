// The microkernels of attention, apart from its matrix products, which are those of the convolutions.
#pragma once

#include <cstddef>
#include <cstdint>

namespace octavo::ops {

// Window attention has one query per lane, and processes this many vectors of queries at a time.
inline constexpr int kQueryBlockVectors = 2;

// The softmax of one head over one block of queries. Scores are `dot_product * scale + bias`.
struct SoftmaxBlock {
  void* data = nullptr;  // [key][query], with capacity for one more key
  int key_count = 0;
  float scale = 0;
  const float* bias = nullptr;  // the biases of key i start at bias + bias_offsets[i]
  const int32_t* bias_offsets = nullptr;
  float* reciprocal_sums = nullptr;  // per query
};

// Integer scores are base-2 logarithms with this many fraction bits.
inline constexpr int kScoreFractionBits = 8;

struct WindowSoftmaxKernels {
  // Replaces the dot products by unnormalized softmax weights, as weights of a MultiplyKernel, and sets
  // reciprocal_sums.
  void (*compute_weights)(const SoftmaxBlock&) = nullptr;
  // Replaces accumulators[channel][query] by the float `accumulator * reciprocal_sums[query]`.
  void (*normalize)(void* accumulators, int channel_count, const float* reciprocal_sums) = nullptr;
};

// dst[column][row] = src[row][column], without overruns. Strides are in bytes.
using TransposeFunction = void (*)(const std::byte* src, ptrdiff_t src_stride, int row_count, int column_count,
                                   std::byte* dst, ptrdiff_t dst_stride);
// A transpose is vectorized if both dimensions have at least this many bytes.
inline constexpr int kTransposeTileBytes = 16;

// Sums the squares of each channel over the pixels, in order. pixel_stride is in elements.
using SumSquaresFunction = void (*)(const void* pixels, ptrdiff_t pixel_stride, int pixel_count, int channel_count,
                                    void* sums);

struct AttentionKernels {
  WindowSoftmaxKernels integer_softmax;  // int32 dot products to int16 weights
  WindowSoftmaxKernels float_softmax;
  TransposeFunction transpose[3] = {};  // for elements of 2, 4 and 8 bytes
  // dst[row / 2][column][row % 2] = src[row][column], for int16 elements and entire vectors of column_count lanes. An
  // odd row_count is padded with zeros.
  void (*interleave_row_pairs)(const std::byte* src, ptrdiff_t src_stride, int row_count, int column_count,
                               std::byte* dst) = nullptr;
  SumSquaresFunction sum_int16_squares = nullptr;
  SumSquaresFunction sum_float_squares = nullptr;
  // Replaces gram[j][i] by softmax_j(gram[j][i] * key_factors[j] * query_factors[i] * scale). Rows are padded to entire
  // vectors.
  void (*compute_channel_softmax)(float* gram, int channel_count, const float* query_factors, const float* key_factors,
                                  float scale) = nullptr;
};

}  // namespace octavo::ops
