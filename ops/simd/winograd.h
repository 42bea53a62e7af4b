// The transforms of an exact F(4x4, 3x3), with the points 0, 1, -1, 2, -2 and infinity.
// conv/winograd_config.h explains why they are exact.
#pragma once

#include "ops/simd/fused.h"

namespace octavo::ops::simd {

template <class V>
class Winograd {
 public:
  static constexpr WinogradKernels make_kernels() {
    // The fused output transform is faster with AVX-512, but 1 to 3% slower with AVX2.
    if constexpr (V::kLaneCount == 16) {
      return {transform_input_vertical, transform_input_horizontal, transform_output, &kFusedKernels<FusedKernel>};
    } else {
      return {transform_input_vertical, transform_input_horizontal, transform_output};
    }
  }

 private:
  using Int16s = typename V::Int16s;
  using Uint32s = typename V::Uint32s;
  using Int32s = typename V::Int32s;
  static constexpr int kInt16LaneCount = 2 * V::kLaneCount;

  // Adding c to all six inputs adds -6 c to point 1 and nothing to the others, so `offset` cancels the zero point.
  static OCTAVO_INLINE void apply_input_matrix(const Int16s (&d)[6], int16_t* out, ptrdiff_t stride, auto... offset) {
    const Int16s even_difference = d[4] - d[2];
    const Int16s odd_difference = d[3] - d[1];
    const Int16s twice_odd_difference = odd_difference + odd_difference;
    const Int16s scaled_even_difference = d[4] - (d[2] << 2);
    const Int16s scaled_odd_difference = d[3] - (d[1] << 2);
    V::store(out, ((d[0] - d[2]) << 2) + even_difference);
    V::store(out + stride, ((scaled_even_difference + scaled_odd_difference) + ... + offset));
    V::store(out + 2 * stride, scaled_even_difference - scaled_odd_difference);
    V::store(out + 3 * stride, even_difference + twice_odd_difference);
    V::store(out + 4 * stride, even_difference - twice_odd_difference);
    V::store(out + 5 * stride, (d[5] - d[3]) - (twice_odd_difference + twice_odd_difference));
  }

  // The weights of the last point are 1/4 of the standard ones, to fit int16; out[3] restores the factor.
  static OCTAVO_INLINE void apply_output_matrix(const Uint32s (&m)[6], Uint32s (&out)[4]) {
    const Uint32s sum_12 = m[1] + m[2];
    const Uint32s difference_12 = m[1] - m[2];
    const Uint32s sum_34 = m[3] + m[4];
    const Uint32s difference_34 = m[3] - m[4];
    const Uint32s twice_difference_34 = difference_34 + difference_34;
    out[0] = m[0] + sum_12 + sum_34;
    out[1] = difference_12 + twice_difference_34;
    out[2] = sum_12 + (sum_34 << 2);
    out[3] = difference_12 + ((twice_difference_34 + m[5]) << 2);
  }

  static void transform_input_vertical(const uint8_t* const* input_rows, int element_count, int zero_point,
                                       int16_t* out, int out_row_stride) {
    const uint8_t* const rows[6] = {input_rows[0], input_rows[1], input_rows[2],
                                    input_rows[3], input_rows[4], input_rows[5]};
    const Int16s offset(static_cast<int16_t>(6 * zero_point));
    for (ptrdiff_t element_index = 0; element_index < element_count; element_index += kInt16LaneCount) {
      Int16s d[6];
      OCTAVO_UNROLL_ALL
      for (int i = 0; i < 6; ++i) d[i] = V::load_as_int16(rows[i] + element_index);
      apply_input_matrix(d, out + element_index, out_row_stride, offset);
    }
  }

  static void transform_input_horizontal(const int16_t* row, int pixel_stride, int channel_count, int tile_count,
                                         int16_t* out, int out_tile_stride, int out_point_stride) {
    const ptrdiff_t stride = pixel_stride;
    for (int channel = 0; channel < channel_count; channel += kInt16LaneCount) {
      const int16_t* src = row + channel;
      int16_t* dst = out + channel;
      Int16s d[6];
      d[4] = V::load(src);
      d[5] = V::load(src + stride);
      for (int tile = 0; tile < tile_count; ++tile, src += 4 * stride, dst += out_tile_stride) {
        d[0] = d[4];
        d[1] = d[5];
        OCTAVO_UNROLL_ALL
        for (int i = 2; i < 6; ++i) d[i] = V::load(src + i * stride);
        apply_input_matrix(d, dst, out_point_stride);
      }
    }
  }

  static void transform_output(const uint32_t* products, int tile_stride, int tile_count, int channel_count,
                               int32_t* accumulators, int pixel_stride, int row_stride) {
    const auto store = [&](ptrdiff_t pixel, ptrdiff_t channel, ptrdiff_t row, const Int32s(&tile_accumulators)[1][4])
                           OCTAVO_INLINE_LAMBDA {
                             int32_t* dst = accumulators + pixel * pixel_stride + channel + row * row_stride;
                             OCTAVO_OPAQUE(dst);
                             OCTAVO_UNROLL_ALL
                             for (ptrdiff_t i = 0; i < 4; ++i)
                               V::store(dst + i * pixel_stride, tile_accumulators[0][i]);
                           };
    transform_output_tiles<1>(products, tile_stride, tile_count, channel_count, store);
  }

  struct FusedKernel {
    template <size_t PatternIndex>
    static void run(const uint32_t* products, int tile_stride, int tile_count, int channel_count,
                    const Instruction* __restrict program, const PatternRow* __restrict rows) {
      const auto run_epilogue = [&](ptrdiff_t pixel, ptrdiff_t channel, int,
                                    const Int32s(&tile_accumulators)[4][4]) OCTAVO_INLINE_LAMBDA {
        const TileAddressing<V, 4, 4, 1> addressing{rows, pixel, channel, channel_count};
        addressing.template run<PatternIndex>(
            program, [&](int y, int x, int) OCTAVO_INLINE_LAMBDA { return tile_accumulators[y][x]; });
      };
      transform_output_tiles<4>(products, tile_stride, tile_count, channel_count, run_epilogue);
    }
  };

  template <class Kernel>
  static constexpr auto kFusedKernels = make_fused_kernel_table<Kernel, FusedOutput, FusionLevel::kWinogradOnly>();

  // Calls consume(first pixel, first channel, first row, the accumulators of RowCount rows). Vectors are processed in
  // reverse order because the last one may overrun into the next pixel.
  template <int RowCount, class Consumer>
  static OCTAVO_INLINE void transform_output_tiles(const uint32_t* products, int tile_stride, int tile_count,
                                                   int channel_count, Consumer consume) {
    const ptrdiff_t last_vector = (channel_count - 1) / V::kLaneCount * V::kLaneCount;
    for (ptrdiff_t pixel = 0; pixel < 4 * ptrdiff_t{tile_count}; pixel += 4, products += tile_stride) {
      for (ptrdiff_t channel = last_vector; channel >= 0; channel -= V::kLaneCount) {
        const uint32_t* prefetch_address = products + tile_stride + 36 * (last_vector - channel);
        transform_output_vector<RowCount>(products + channel, last_vector + V::kLaneCount, prefetch_address,
                                          [&](int row, const auto& tile_accumulators) OCTAVO_INLINE_LAMBDA {
                                            consume(pixel, channel, row, tile_accumulators);
                                          });
      }
    }
  }

  template <int RowCount, class Consumer>
  static OCTAVO_INLINE void transform_output_vector(const uint32_t* src, ptrdiff_t point_stride,
                                                    const uint32_t* prefetch_address, Consumer consume) {
    Uint32s column_results[6][4];
    OCTAVO_UNROLL_ALL
    for (int column = 0; column < 6; ++column, src += 6 * point_stride) {
      OCTAVO_OPAQUE(src);
      Uint32s m[6];
      OCTAVO_UNROLL_ALL
      for (int i = 0; i < 6; ++i) m[i] = V::load(src + i * point_stride);
      // With vectors of half a cache line, one vector's loads would all miss and the next one's would all hit.
      if constexpr (2 * sizeof(Uint32s) == kAlignment) {
        OCTAVO_UNROLL_ALL
        for (ptrdiff_t i = 0; i < 6; i += 2) OCTAVO_PREFETCH_L1(prefetch_address + (6 * column + i) * V::kLaneCount);
      }
      // These are used twice, and would otherwise be loaded twice.
      OCTAVO_UNROLL_ALL
      for (int i = 1; i < 5; ++i) V::keep_in_register(m[i]);
      apply_output_matrix(m, column_results[column]);
    }
    const Uint32s inverse_of_9(0x38E38E39U);
    OCTAVO_UNROLL_ALL
    for (int first_row = 0; first_row < 4; first_row += RowCount) {
      Uint32s out[RowCount][4];
      OCTAVO_UNROLL_ALL
      for (int y = 0; y < RowCount; ++y) {
        const int row = first_row + y;
        apply_output_matrix({column_results[0][row], column_results[1][row], column_results[2][row],
                             column_results[3][row], column_results[4][row], column_results[5][row]},
                            out[y]);
        OCTAVO_UNROLL_ALL
        for (Uint32s& accumulator : out[y]) accumulator *= inverse_of_9;
      }
      Int32s tile_accumulators[RowCount][4];
      OCTAVO_UNROLL_ALL
      for (int i = 0; i < RowCount * 4; ++i) tile_accumulators[i / 4][i % 4] = V::as_int32s(out[i / 4][i % 4]) >> 6;
      consume(first_row, tile_accumulators);
    }
  }
};

}  // namespace octavo::ops::simd
