// The kernel table of one instruction set. All callers are compiled once, for the baseline instruction set.
//
// Pixels are dense: channels are interleaved, with no padding between pixels. Element-wise kernels therefore treat a
// row as one flat array and use all lanes at any channel count. In exchange, kernels read and write full vectors past
// the end of a row, by less than kTailPaddingElements. They never overrun an array that the application owns.
#pragma once

#include <cstddef>
#include <cstdint>

#include "ops/epilogue_patterns.h"
#include "ops/isa.h"

namespace octavo::ops {

inline constexpr int kTailPaddingElements = 128;
inline constexpr int kAlignment = 64;

// A contiguous range of each pixel's reduction dimension. For pixel 0 it starts `offset` bytes into the activations.
struct ReductionSpan {
  ptrdiff_t offset = 0;
  int pixel_bytes = 0;
  int iteration_count = 0;
};

// accumulators[pixel][k] = initial_accumulators[k] + dot(the pixel's spans, the weights of output k)
struct MatrixProduct {
  const ReductionSpan* spans = nullptr;
  int span_count = 0;
  int iteration_count = 0;  // total over all spans
  const std::byte* weights = nullptr;
  const void* initial_accumulators = nullptr;  // null if all are zero
  int vector_count = 0;
  // Elements per pixel. May be less than vector_count vectors: stores are ordered so that valid results are last.
  int accumulator_stride = 0;
  bool prefetch_weights = false;  // prefetch the next weight block while computing the current one
};

// Converts quantized values to the kernel's activation type, as `value - offset`.
using StageFunction = void (*)(const uint8_t* quantized, int element_count, int offset, void* staging_buffer);

// MultiplyKernel::multiply fused with an epilogue pattern. Requires at least one span, non-null initial_accumulators,
// and a pixel_count that is a multiple of kFusedPixelCount.
using FusedMultiply = void(const MatrixProduct& product, const std::byte* activations, int pixel_count,
                           const Instruction* program, PatternRow row);
inline constexpr int kFusedPixelCount = 8;

// A matrix product with output channels in the lanes. Weights are split into blocks of choose_block_width() vectors,
// each laid out as [iteration][vector][lane][dot_depth]. The block of the last output channels is stored first.
struct MultiplyKernel {
  void (*multiply)(const MatrixProduct& product, const std::byte* activations, int pixel_count,
                   void* accumulators) = nullptr;
  StageFunction stage = nullptr;  // null if the kernel reads uint8 directly; int8 kernels stage with offset 128
  int lane_count = 0;
  int dot_depth = 0;      // reduction elements per lane and iteration
  int element_bytes = 0;  // of an activation
  int weight_element_bytes = 0;
  int preferred_block_width = 0;
  int max_block_width = 0;
  float iteration_cost = 0;                // per vector, in simple vector instructions
  float single_vector_iteration_cost = 0;  // in a one-vector block, which needs one load per multiply
  // If nonzero, each lane adds its products in two int16 values, over this many consecutive iterations of a span: one
  // for elements 0 and 1 of each iteration, and one for elements 2 and 3. That is exact for all activations if the
  // positive weights of each such sum total at most 128, and the negative ones at least -128. Each span's
  // iteration_count must be a multiple of this.
  int int16_sum_length = 0;
  const FusedKernelTable<FusedMultiply>* fused_kernels = nullptr;
};

// Returns the next block's width in vectors, normally preferred_width. Narrow blocks need more loads per multiply, so a
// remainder is merged into the last block if that fits max_width; otherwise the last two blocks are split evenly.
// `static` prevents the linker from substituting a copy compiled for another instruction set.
static constexpr int choose_block_width(int remaining_vectors, int preferred_width, int max_width) {
  if (remaining_vectors <= max_width) return remaining_vectors;
  return remaining_vectors < 2 * preferred_width ? (remaining_vectors + 1) / 2 : preferred_width;
}

// The fast inner product reads activations for pixel_count rounded up to a multiple of this.
inline constexpr int kFastProductPixelCount = 12;

// WinogradKernels::transform_output fused with an epilogue pattern. `rows` has four entries.
using FusedOutput = void(const uint32_t* products, int tile_stride, int tile_count, int channel_count,
                         const Instruction* program, const PatternRow* rows);

// The transforms of F(4x4, 3x3). Strides are in elements.
struct WinogradKernels {
  void (*transform_input_vertical)(const uint8_t* const* input_rows, int element_count, int zero_point, int16_t* out,
                                   int out_row_stride) = nullptr;
  void (*transform_input_horizontal)(const int16_t* row, int pixel_stride, int channel_count, int tile_count,
                                     int16_t* out, int out_tile_stride, int out_point_stride) = nullptr;
  // A tile's products are [column][row][channel, padded to full vectors]. Writes four rows of exact accumulators.
  void (*transform_output)(const uint32_t* products, int tile_stride, int tile_count, int channel_count,
                           int32_t* accumulators, int pixel_stride, int row_stride) = nullptr;
  const FusedKernelTable<FusedOutput>* fused_output_kernels = nullptr;
};

// A row group is two int16 rows or four uint8 rows, interleaved so that each channel's values fill one 32-bit lane.
// One multiply instruction then covers that many taps.
struct DepthwiseArguments {
  const int32_t* interleaved_rows = nullptr;
  const ptrdiff_t* tap_offsets = nullptr;  // into interleaved_rows
  int tap_count = 0;
  int pixel_stride = 0;  // in elements of interleaved_rows
  int pixel_count = 0;
  int channel_count = 0;
  const std::byte* weights = nullptr;  // [vector][tap][output row][lane][row in the row group]
  const int32_t* initial_accumulators = nullptr;
};

// pixel_count must be a multiple of DepthwiseKernels::tile_pixels.
using FusedDepthwise = void(const DepthwiseArguments&, const Instruction* program, const PatternRow* rows);

// In each array, entry 0 computes one output row and entry 1 computes two rows from the same row groups.
struct DepthwiseKernels {
  void (*interleave_rows)(const uint8_t* const* rows, int element_count, int32_t* interleaved_rows) = nullptr;
  int interleave_factor = 0;
  int tile_pixels = 0;  // `multiply` rounds pixel_count up to a multiple of this
  void (*multiply[2])(const DepthwiseArguments&, int32_t* accumulators, int row_stride) = {};
  int int16_sum_length = 0;  // as in MultiplyKernel, with taps for iterations
  const FusedKernelTable<FusedDepthwise>* fused_kernels[2] = {};
};

// A 16-byte load at `offset` in a source pixel, permuted by `indices`. Index 128 yields zero.
struct ByteShuffle {
  uint8_t indices[16] = {};
  int source_index = 0;
  int offset = 0;
};

struct ByteSource {
  const std::byte* data = nullptr;
  ptrdiff_t pixel_bytes = 0;
};

// The input columns that one output column interpolates, as element offsets.
struct ColumnTaps {
  int offset[4] = {};
  float weight[4] = {};
};

struct ColumnWindow {
  int offset = 0;
  int column_count = 0;
  int divisor_column_count = 0;  // an average divides by this times divisor_row_count
};

using ReduceWindows = void (*)(const void* row, const ColumnWindow* windows, int divisor_row_count, int pixel_count,
                               int channel_count, void* out);

enum class FoldOp : uint8_t { kAssign, kAdd, kMax };

struct SpatialKernels {
  // out = fold(out, value * weight), for quantized or float input.
  void (*fold_quantized)(const uint8_t* row, int zero_point, int element_count, FoldOp fold, float weight,
                         float* out) = nullptr;
  void (*fold_floats)(const float* row, int element_count, FoldOp fold, float weight, float* out) = nullptr;
  void (*compute_quantized_max)(const uint8_t* first_row, const uint8_t* second_row, int element_count,
                                uint8_t* out) = nullptr;
  void (*blend_columns)(const float* row, const ColumnTaps* taps, int tap_count, int pixel_count, int channel_count,
                        float* out) = nullptr;
  ReduceWindows max_pool_quantized = nullptr;
  ReduceWindows max_pool_floats = nullptr;
  ReduceWindows average_pool_floats = nullptr;
  // Writes 16 bytes of each output pixel. If needs_shuffle is false, copies 1, 2 or 4 consecutive 16-byte chunks.
  void (*shuffle_bytes)(const ByteSource* sources, const ByteShuffle* shuffles, int shuffle_count, bool needs_shuffle,
                        int pixel_count, std::byte* out, ptrdiff_t out_pixel_bytes) = nullptr;
  // Writes values[i] to every channel of output pixel i.
  void (*broadcast_floats)(const float* values, int pixel_count, int channel_count, float* out) = nullptr;
  void (*exponentiate)(float* values, int element_count) = nullptr;
};

// One row of an application's array. An interleaved array is a single plane whose pixel_count is its element count.
struct PlaneLayout {
  ptrdiff_t stride = 0;  // in elements
  int plane_count = 0;
  int pixel_count = 0;
};

// These kernels never overrun the application's array. xor_mask is applied to each byte: 128 converts int8 <-> uint8.
struct LayoutKernels {
  void (*interleave_floats)(const float* planes, PlaneLayout, float* pixels) = nullptr;
  void (*interleave_quantized)(const uint8_t* planes, PlaneLayout, uint8_t xor_mask, uint8_t* pixels) = nullptr;
  void (*deinterleave_floats)(const float* pixels, PlaneLayout, float* planes) = nullptr;
  void (*deinterleave_quantized)(const uint8_t* pixels, PlaneLayout, uint8_t xor_mask, uint8_t* planes) = nullptr;
  void (*deinterleave_and_dequantize)(const uint8_t* pixels, PlaneLayout, int zero_point, float scale,
                                      float* planes) = nullptr;
};

// Reductions over each group of group_size consecutive floats.
enum class GroupReduction : uint8_t { kSum, kMax, kMin, kArgMax, kArgMin };

// The first channel_count elements of consecutive pixels. Kernels produce one result per channel.
struct PixelSpan {
  static constexpr int kMaxPixels = 64;
  static constexpr int kMaxChannels = 64;  // also the required capacity of the result array
  const void* data = nullptr;
  int pixel_count = 0;
  int stride = 0;  // in elements
  int channel_count = 0;
};

struct ReductionKernels {
  void (*reduce_groups)(const float* values, int group_count, int group_size, GroupReduction reduction,
                        float* out) = nullptr;
  void (*normalize_groups)(const float* values, int group_count, int group_size, float epsilon, bool subtract_mean,
                           float* out) = nullptr;
  void (*sum_quantized)(PixelSpan span, int32_t* sums) = nullptr;
  // Writes NaN for a channel whose sum may be inexact or non-finite.
  void (*sum_floats)(PixelSpan span, double* sums) = nullptr;
  void (*find_quantized_max)(PixelSpan span, uint8_t* maxima) = nullptr;
  void (*find_float_max)(PixelSpan span, float* maxima) = nullptr;  // ignores NaN
};

// An entire image followed by tail padding, and the mapping from coordinates in -1..1 to its pixels.
struct SampledImage {
  enum class Border : uint8_t { kZeros, kEdge, kReflect };
  const void* data = nullptr;
  int height = 0;
  int width = 0;
  int channel_count = 0;
  int group_count = 0;
  int zero_point = 0;
  bool is_float = false;
  Border border = Border::kZeros;
  bool align_corners = false;
  bool use_nearest = false;
};

struct AttentionKernels;
struct PixelKernels;

struct Kernels {
  int lane_count = 0;    // floats per vector
  MultiplyKernel int8;   // uint8 x int8; `multiply` is null if the instruction set has no exact form
  MultiplyKernel int16;  // int16 x int16, with wrapping accumulators
  // Optional. As int16, for half a vector of outputs with twice the dot_depth. Its accumulators start at zero, and
  // those of adjacent pixels must not overlap.
  MultiplyKernel int16_half_vector;
  // Optional. As int16, with fewer multiplications: see x86/fast_inner_product.h. Requires at least one span and equal
  // pixel_bytes in all spans. initial_accumulators must be the negated sum of the products of weight pairs.
  MultiplyKernel int16_fast_product;
  // Optional. int16 activations x int8 weights: slightly slower than int16, with half the weight memory.
  MultiplyKernel int16_by_int8;
  MultiplyKernel float32;
  WinogradKernels winograd;
  DepthwiseKernels depthwise;
  DepthwiseKernels int8_depthwise;  // optional
  void (*run_epilogue)(const Instruction* program, int period, const void* values, std::byte* const* tensors,
                       int element_count) = nullptr;
  void (*lookup)(const LookupTable& table, const uint8_t* quantized, int element_count, uint8_t* out) = nullptr;
  SpatialKernels spatial;
  LayoutKernels layout;
  ReductionKernels reductions;
  // `positions` contains an (x, y) pair for each channel group of each pixel.
  void (*sample_grid)(const SampledImage& image, const float* positions, int pixel_count, float* out) = nullptr;
  const AttentionKernels* attention = nullptr;
  const PixelKernels* pixel_kernels = nullptr;
  float lookup_cost = 9;  // vector instructions per lane_count lookups
  // Optional, and unused if `int8` exists. uint8 x int8 with a nonzero int16_sum_length.
  MultiplyKernel bounded_int8[2];
};

// `isa` must be available.
const Kernels& get_kernels(Isa isa);

}  // namespace octavo::ops
