// An int16 matrix product that trades multiplications for additions, using Winograd's 1968 fast inner product:
//
//   a0 w0 + a1 w1 = (a0 + w1)(a1 + w0) - a0 a1 - w0 w1
//
// The indices 0 and 1 are consecutive iterations. The sum of a0 a1 is the same for every output, and that of w0 w1 for
// every pixel, so two iterations take one multiplication and two additions. Zen 4 issues one addition in parallel with
// each multiplication, so throughput peaks when two of every three pixels use the identity: four instructions of each
// kind then perform six iterations. The caller guarantees that every activation plus weight fits int16.
#pragma once

#include <cassert>

#include "ops/simd/multiply.h"
#include "ops/x86/common.h"

namespace octavo::ops {
namespace {

// Dot is the regular 512-bit int16 Dot, whose weight layout this kernel shares.
template <class Dot>
class FastInnerProductMultiplier : simd::Multiplier<Dot> {
  using Base = simd::Multiplier<Dot>;

 public:
  static constexpr MultiplyKernel make_kernel(float iteration_cost) {
    MultiplyKernel kernel = Base::make_kernel(nullptr);
    kernel.multiply = multiply;
    kernel.iteration_cost = iteration_cost;
    kernel.single_vector_iteration_cost = 1.15F * iteration_cost;
    return kernel;
  }

 private:
  using Accumulator = __m512i;
  static constexpr int kTilePixels[] = {12, 6, 6};
  static_assert(sizeof kTilePixels == sizeof Dot::kTilePixels);
  static constexpr ptrdiff_t kVectorBytes = sizeof(Accumulator);
  static constexpr ptrdiff_t kIterationBytes = 4;
  static constexpr int kBatchPixels = 96;

  static constexpr bool uses_fast_product(int pixel) { return pixel % 3 != 2; }
  static constexpr int count_fast_pixels_before(int pixel) { return pixel - pixel / 3; }

  struct Batch {
    const std::byte* activations;
    ptrdiff_t pixel_bytes;
    int pixel_count;
    std::byte* accumulators;
    const int32_t* activation_products;  // the sum of a0 a1 for each pixel that uses the fast product
  };

  static void multiply(const MatrixProduct& product, const std::byte* activations, int pixel_count,
                       void* accumulators) {
    assert(product.span_count > 0 && product.initial_accumulators != nullptr);
    int32_t activation_products[kBatchPixels];
    const ptrdiff_t pixel_bytes = product.spans[0].pixel_bytes;
    for (int first_pixel = 0; first_pixel < pixel_count; first_pixel += kBatchPixels) {
      const Batch batch{activations + first_pixel * pixel_bytes, pixel_bytes,
                        pixel_count - first_pixel < kBatchPixels ? pixel_count - first_pixel : kBatchPixels,
                        static_cast<std::byte*>(accumulators) + ptrdiff_t{first_pixel} * product.accumulator_stride * 4,
                        activation_products};
      for (int pixel = 0; pixel < batch.pixel_count; pixel += kFastProductPixelCount) {
        sum_activation_products(product, batch.activations + pixel * pixel_bytes, pixel_bytes,
                                activation_products + count_fast_pixels_before(pixel));
      }
      Base::for_each_block(product, [&]<int Width>(int first_vector) OCTAVO_INLINE_LAMBDA {
        constexpr int kPixelCount = kTilePixels[Width - 1];
        if (product.span_count != 1) {
          multiply_tiles<kPixelCount, Width, false>(product, batch, first_vector, 0);
        } else if (product.prefetch_weights) {
          multiply_tiles<kPixelCount, Width, true, true>(product, batch, first_vector, 0);
        } else {
          multiply_tiles<kPixelCount, Width, true>(product, batch, first_vector, 0);
        }
      });
    }
  }

  // The even or the odd 32-bit lanes of two vectors, in each 128-bit quarter.
  template <int Selector>
  static OCTAVO_INLINE Accumulator select_lanes(Accumulator lhs, Accumulator rhs) {
    return _mm512_castps_si512(_mm512_shuffle_ps(_mm512_castsi512_ps(lhs), _mm512_castsi512_ps(rhs), Selector));
  }
  static constexpr int kEven = 0x88;
  static constexpr int kOdd = 0xDD;

  static OCTAVO_INLINE Accumulator add_adjacent_lanes(Accumulator lhs, Accumulator rhs) {
    return _mm512_add_epi32(select_lanes<kEven>(lhs, rhs), select_lanes<kOdd>(lhs, rhs));
  }

  // Computes activation_products for the eight fast-product pixels among twelve, with one shared horizontal reduction.
  static OCTAVO_INLINE void sum_activation_products(const MatrixProduct& product, const std::byte* activations,
                                                    ptrdiff_t pixel_bytes, int32_t* out) {
    Accumulator accumulators[4];
    static_assert(kFastProductPixelCount == 12);
    OCTAVO_UNROLL_ALL
    for (Accumulator& accumulator : accumulators) accumulator = _mm512_setzero_si512();
    const auto accumulate_products = [&](const std::byte* src, auto load) OCTAVO_INLINE_LAMBDA {
      OCTAVO_UNROLL_ALL
      for (Accumulator& accumulator : accumulators) {
        OCTAVO_OPAQUE(src);
        Accumulator lhs = load(src);
        Accumulator rhs = load(src + pixel_bytes);
        OCTAVO_PIN_X86(lhs);
        OCTAVO_PIN_X86(rhs);
        Dot::accumulate(accumulator, select_lanes<kEven>(lhs, rhs), select_lanes<kOdd>(lhs, rhs));
        src += 3 * pixel_bytes;
      }
    };
    const ReductionSpan* span = product.spans;
    do {
      const std::byte* src = activations + span->offset;
      int iteration_count = span->iteration_count & ~1;
      OCTAVO_UNROLL(1)
      for (; iteration_count >= Dot::kLaneCount; iteration_count -= Dot::kLaneCount, src += kVectorBytes)
        accumulate_products(src, Dot::load);
      const auto remainder_mask = static_cast<__mmask16>((1U << iteration_count) - 1);
      if (iteration_count > 0)
        accumulate_products(src, [remainder_mask](const std::byte* address) {
          return _mm512_maskz_loadu_epi32(remainder_mask, address);
        });
    } while (++span != product.spans + product.span_count);
    const Accumulator low = add_adjacent_lanes(accumulators[0], accumulators[1]);
    const Accumulator high = add_adjacent_lanes(accumulators[2], accumulators[3]);
    const Accumulator halves =
        _mm512_add_epi32(_mm512_shuffle_i32x4(low, high, 0x44), _mm512_shuffle_i32x4(low, high, 0xEE));
    const Accumulator totals =
        _mm512_add_epi32(_mm512_shuffle_i32x4(halves, halves, 0x08), _mm512_shuffle_i32x4(halves, halves, 0x0D));
    Dot256<2>::store(reinterpret_cast<std::byte*>(out), _mm512_castsi512_si256(totals));
  }

  template <int PixelCount, int Width, bool SingleSpan, bool Prefetch = !SingleSpan>
  static OCTAVO_NOINLINE void multiply_tiles(const MatrixProduct& product, const Batch& caller_batch, int first_vector,
                                             int pixel) {
    const Batch batch = caller_batch;
    const std::byte* weights = Base::get_block_weights(product, first_vector, Width);
    // Each iteration prefetches a small part of the next weight block. Bursts of prefetches would stall the
    // multipliers.
    const std::byte* prefetch_address = weights + Width * kVectorBytes * product.iteration_count;
    const int full_tile_count = Prefetch && pixel == 0 ? batch.pixel_count / PixelCount : 0;
    const ptrdiff_t prefetch_bytes = full_tile_count == 0 ? 0 : Width * int{kVectorBytes} / full_tile_count;
    const std::byte* initial_accumulators = Base::get_initial_accumulators(product, first_vector);
    const ptrdiff_t accumulator_stride_bytes = ptrdiff_t{product.accumulator_stride} * 4;
    const ReductionSpan single_span = product.spans[0];
    const ReductionSpan* spans = SingleSpan ? &single_span : product.spans;
    const ReductionSpan* spans_end = spans + (SingleSpan ? 1 : product.span_count);
    const int32_t* activation_products = batch.activation_products + count_fast_pixels_before(pixel);
    std::byte* accumulators = batch.accumulators + pixel * accumulator_stride_bytes + first_vector * kVectorBytes;
    for (; pixel + PixelCount <= batch.pixel_count;
         pixel += PixelCount, activation_products += count_fast_pixels_before(PixelCount)) {
      // The products of a wide layer also exceed the cache, and store misses would stall the next tile.
      if constexpr (Prefetch) {
        const std::byte* dst = accumulators;
        OCTAVO_UNROLL_ALL
        for (int p = 0; p < PixelCount; ++p, dst += accumulator_stride_bytes) {
          OCTAVO_OPAQUE(dst);
          OCTAVO_UNROLL_ALL
          for (int v = 0; v < Width; ++v) OCTAVO_PREFETCH_L2(dst + v * kVectorBytes);
        }
      }
      Accumulator tile[PixelCount][Width];
      OCTAVO_UNROLL_ALL
      for (int v = 0; v < Width; ++v) {
        const Accumulator initial_value = Dot::load(initial_accumulators + v * kVectorBytes);
        OCTAVO_UNROLL_ALL
        for (int p = 0; p < PixelCount; ++p) tile[p][v] = uses_fast_product(p) ? initial_value : _mm512_setzero_si512();
      }
      const std::byte* weight = weights;
      for (const ReductionSpan* span = spans; span != spans_end; ++span) {
        const std::byte* src = batch.activations + span->offset + pixel * batch.pixel_bytes;
        const std::byte* const end = src + (span->iteration_count & ~1) * kIterationBytes;
        OCTAVO_UNROLL(1)
        for (; src != end; prefetch_address += 2 * prefetch_bytes) {
          if constexpr (Prefetch) {
            OCTAVO_PREFETCH_L2(prefetch_address);
            OCTAVO_PREFETCH_L2(prefetch_address + prefetch_bytes);
          }
          run_iterations<2>(tile, src, batch.pixel_bytes, weight);
        }
        if (span->iteration_count % 2 != 0) run_iterations<1>(tile, src, batch.pixel_bytes, weight);
      }
      OCTAVO_UNROLL_ALL
      for (int p = 0; p < PixelCount; ++p, accumulators += accumulator_stride_bytes) {
        OCTAVO_OPAQUE(accumulators);
        const Accumulator activation_product =
            _mm512_set1_epi32(uses_fast_product(p) ? activation_products[count_fast_pixels_before(p)] : 0);
        OCTAVO_UNROLL_ALL
        for (int v = 0; v < Width; ++v)
          Dot::store(accumulators + v * kVectorBytes, _mm512_sub_epi32(tile[p][v], activation_product));
      }
    }
    if constexpr (PixelCount > 1) {
      constexpr int kRemainderPixelCount = PixelCount > 3 ? 3 : PixelCount - 1;
      if (pixel < batch.pixel_count)
        multiply_tiles<kRemainderPixelCount, Width, false>(product, caller_batch, first_vector, pixel);
    }
  }

  template <int IterationCount, int PixelCount, int Width>
  static OCTAVO_INLINE void run_iterations(Accumulator (&tile)[PixelCount][Width], const std::byte*& src,
                                           ptrdiff_t pixel_bytes, const std::byte*& weight) {
    Accumulator w[IterationCount][Width];
    OCTAVO_UNROLL_ALL
    for (int i = 0; i < IterationCount * Width; ++i, weight += kVectorBytes) {
      w[i / Width][i % Width] = Dot::load(weight);
      OCTAVO_PIN_X86(w[i / Width][i % Width]);
    }
    OCTAVO_UNROLL_ALL
    for (int p = 0; p < PixelCount; ++p) {
      Accumulator a[IterationCount];
      OCTAVO_UNROLL_ALL
      for (int s = 0; s < IterationCount; ++s) a[s] = Dot::broadcast(src + p * pixel_bytes + s * kIterationBytes);
      if (IterationCount == 2 && uses_fast_product(p)) {
        OCTAVO_UNROLL_ALL
        for (int v = 0; v < Width; ++v) {
          Dot::accumulate(tile[p][v], _mm512_add_epi16(a[0], w[IterationCount - 1][v]),
                          _mm512_add_epi16(a[IterationCount - 1], w[0][v]));
        }
      } else {
        OCTAVO_UNROLL_ALL
        for (int i = 0; i < IterationCount * Width; ++i)
          Dot::accumulate(tile[p][i % Width], a[i / Width], w[i / Width][i % Width]);
      }
    }
    src += IterationCount * kIterationBytes;
  }
};

}  // namespace
}  // namespace octavo::ops
