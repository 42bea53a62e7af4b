// Configuration of the exact integer Winograd F(4x4, 3x3) convolution: 36 products for 16 outputs instead of 144.
//
// The weight transform is scaled by 24 on each axis to make it integral, so the result is 576 y = 9 * 64 y. Inputs
// and weights fit int16 after their transforms, and all later arithmetic wraps modulo 2^32. Multiplying by the
// inverse of 9 leaves 64 y, which gives y whenever |y| < 2^25; that bound is proved from the layer's weights. If it
// does not hold, the reduction is split into terms that each satisfy it and are added after their output transforms.
//
// Any other kernel size or stride is decomposed into sub-kernels with at most three taps per axis, which share one
// output transform. An axis with two taps needs five of the six transform points, and one with a single tap needs four.
// In a dilated layer, the pixels of a tile are `dilation` apart, and `dilation` tiles are interleaved.
#pragma once

#include <array>

#include "ops/conv/packing.h"

namespace octavo::ops::winograd {

inline constexpr int kPointCount = 6;
inline constexpr int kTileSize = 4;
// A constant input c transforms to 36 c at this point, the second on both axes, and to zero at all others.
inline constexpr int kConstantPoint = kPointCount + 1;

// Up to three taps along one axis, a stride apart.
struct AxisTaps {
  int first_tap = 0;  // the kernel tap at position 0; a single tap is at position 1
  Range positions;

  Range get_points() const { return {positions.begin, positions.end == 3 ? 6 : 5}; }
  bool uses_point(int point) const { return point >= get_points().begin && point < get_points().end; }
};

// Calls visit(index in the 3x3 sub-kernel, kernel row, kernel column).
template <class Visit>
void for_each_tap(const ConvProblem& problem, const AxisTaps& y, const AxisTaps& x, Visit visit) {
  for (int row = y.positions.begin; row < y.positions.end; ++row) {
    for (int column = x.positions.begin; column < x.positions.end; ++column) {
      visit(3 * row + column, y.first_tap + row * problem.y.stride, x.first_tap + column * problem.x.stride);
    }
  }
}

// One input with one AxisTaps per axis. Its channels are a contiguous range of every tile's reduction.
struct SubKernel {
  size_t input_index = 0;
  size_t vertical_index = 0;  // the vertical transform that it reads; there is one per input and vertical AxisTaps
  AxisTaps y;
  AxisTaps x;
  int offset = 0;  // in the reduction

  bool uses_point(int point) const { return y.uses_point(point / kPointCount) && x.uses_point(point % kPointCount); }
  // Maps a channel of the concatenated inputs to its index in the reduction.
  int get_reduction_index(const DenseWeights& dense_weights, int channel) const {
    return offset + channel - dense_weights.get_channel_range(input_index).begin;
  }
};

struct ProductConfig {
  const MultiplyKernel* kernel = nullptr;  // the slice's kernel, or one with the same weight layout
  std::vector<Range> reduction_ranges;     // aligned to dot_depth
  std::vector<ReductionSpan> spans;        // reduction_ranges in the form that the kernel takes
  int iteration_count = 0;
  size_t weights_offset = 0;
};

// The matrix products of one ChannelSlice and one term, at every transform point.
struct KernelSlice : ChannelSlice {
  const MultiplyKernel* kernel = nullptr;
  size_t term_index = 0;
  std::array<ProductConfig, kPointCount * kPointCount> products;
};

// The transform points at which a transformed input plus a transformed weight fits int16, as the fast inner product
// requires.
enum class FastProductScope : uint8_t { kNone, kExceptConstantPoint, kAllPoints };

struct Variant {
  // Whether the outputs after the last full vector use Kernels::int16_half_vector.
  bool use_half_vector = false;
  // The points at which the other outputs use Kernels::int16_fast_product.
  FastProductScope fast_product_scope = FastProductScope::kNone;
};

struct Config {
  std::vector<SubKernel> sub_kernels;
  int reduction_size = 0;    // elements per tile and point, including tail padding
  std::vector<Range> terms;  // ranges of the reduction
  std::vector<KernelSlice> slices;
  Variant variant;
  float transform_cost = 0;
  float cost = 0;           // including transform_cost
  size_t weight_count = 0;  // after packing

  // The channels of sub_kernel that `slice` multiplies, as indices into the concatenated inputs.
  Range get_slice_channels(const DenseWeights& dense_weights, const SubKernel& sub_kernel,
                           const KernelSlice& slice) const;
};

Config make_config(const ConvProblem& problem, const Kernels& kernels, Variant variant, int term_count);

FastProductScope find_fast_product_scope(const ConvProblem& problem);

// The minimum term count for which every accumulator is recoverable for any input. Returns 0 if there is none or if
// the transformed weights do not fit int16.
int find_min_term_count(const ConvProblem& problem, const Kernels& kernels);

}  // namespace octavo::ops::winograd
