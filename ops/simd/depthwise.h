// Depthwise convolution with channels in the lanes, for a Dot (see multiply.h) whose dot depth spans a row group. A Dot
// may provide load_pairs(address) if its multiply takes a different operand type than load() returns. Instead of
// accumulate(), it may provide run_taps(tile, interleaved_rows, tap&, pixel_stride, weight&), which consumes several
// taps.
#pragma once

#include "ops/simd/multiply.h"

namespace octavo::ops::simd {

template <class Dot, int InterleaveFactor = 2, int PixelCount = 6>
class Depthwise {
 public:
  static constexpr DepthwiseKernels make_kernels(decltype(DepthwiseKernels::interleave_rows) interleave_rows) {
    return {interleave_rows, InterleaveFactor, PixelCount, {multiply<1>, multiply<2>}, get_int16_sum_length<Dot>()};
  }

 protected:
  template <int RowCount>
  using Tile = typename Dot::Accumulator[PixelCount][RowCount];

  // Calls consume(first pixel, first channel, tile).
  template <int RowCount, class Consumer>
  static OCTAVO_INLINE void for_each_tile(const DepthwiseArguments& caller_arguments, Consumer consume) {
    const DepthwiseArguments arguments = caller_arguments;
    const ptrdiff_t last_vector = (arguments.channel_count - 1) / kLaneCount * kLaneCount;
    // Vectors are processed in reverse order because the last one may overrun into the next pixel.
    for (ptrdiff_t channel = last_vector; channel >= 0; channel -= kLaneCount) {
      for (ptrdiff_t pixel = 0; pixel < arguments.pixel_count; pixel += PixelCount) {
        Tile<RowCount> tile;
        accumulate_tile(arguments, pixel, channel, tile);
        consume(pixel, channel, tile);
      }
    }
  }

 private:
  static constexpr int kLaneCount = Dot::kLaneCount;

  template <int RowCount>
  static void multiply(const DepthwiseArguments& arguments, int32_t* accumulators, int row_stride) {
    const ptrdiff_t channel_count = arguments.channel_count;
    for_each_tile<RowCount>(arguments,
                            [&](ptrdiff_t pixel, ptrdiff_t channel, const Tile<RowCount>& tile) OCTAVO_INLINE_LAMBDA {
                              int32_t* dst = accumulators + pixel * channel_count + channel;
                              OCTAVO_UNROLL_ALL
                              for (int p = 0; p < PixelCount; ++p, dst += channel_count) {
                                OCTAVO_OPAQUE(dst);
                                OCTAVO_UNROLL_ALL
                                for (ptrdiff_t row = 0; row < RowCount; ++row) {
                                  Dot::store(reinterpret_cast<std::byte*>(dst + row * row_stride), tile[p][row]);
                                }
                              }
                            });
  }

  static OCTAVO_INLINE auto load_interleaved(const void* interleaved_rows) {
    const auto* src = static_cast<const std::byte*>(interleaved_rows);
    if constexpr (requires { Dot::load_pairs(src); }) {
      return Dot::load_pairs(src);
    } else {
      return Dot::load(src);
    }
  }

  template <int RowCount>
  static OCTAVO_INLINE void accumulate_tile(const DepthwiseArguments& arguments, ptrdiff_t pixel, ptrdiff_t channel,
                                            Tile<RowCount>& accumulators) {
    const ptrdiff_t stride = arguments.pixel_stride;
    const int32_t* interleaved_rows = arguments.interleaved_rows + pixel * stride + channel;
    const std::byte* weight = arguments.weights + channel * arguments.tap_count * RowCount * 4;
    const auto initial_accumulators =
        Dot::load(reinterpret_cast<const std::byte*>(arguments.initial_accumulators + channel));
    OCTAVO_UNROLL_ALL
    for (int i = 0; i < PixelCount * RowCount; ++i) accumulators[i / RowCount][i % RowCount] = initial_accumulators;

    const ptrdiff_t* tap = arguments.tap_offsets;
    const ptrdiff_t* const end = tap + arguments.tap_count;
    OCTAVO_UNROLL(1)
    do {
      if constexpr (requires { Dot::run_taps(accumulators, interleaved_rows, tap, stride, weight); }) {
        Dot::run_taps(accumulators, interleaved_rows, tap, stride, weight);
      } else {
        run_tap(accumulators, interleaved_rows + *tap++, stride, weight);
      }
    } while (tap != end);
  }

  template <int RowCount>
  static OCTAVO_INLINE void run_tap(Tile<RowCount>& accumulators, const int32_t* src, ptrdiff_t stride,
                                    const std::byte*& weight) {
    decltype(load_interleaved(weight)) weights[RowCount];
    OCTAVO_UNROLL_ALL
    for (int row = 0; row < RowCount; ++row, weight += 4 * kLaneCount) weights[row] = load_interleaved(weight);
    OCTAVO_OPAQUE(src);
    OCTAVO_UNROLL_ALL
    for (int p = 0; p < PixelCount; ++p)
      accumulate_all<Dot>(accumulators[p], load_interleaved(src + p * stride), weights);
  }
};

}  // namespace octavo::ops::simd
