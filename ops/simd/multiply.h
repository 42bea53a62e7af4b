// The register-tiled matrix product of the direct and Winograd convolutions. The Dot type provides:
//
//   kLaneCount, kDotDepth, kElementBytes, kIterationCost   see MultiplyKernel
//   kTilePixels[width - 1]                           pixels per tile for each block width
//   kSingleVectorIterationCost                       optional; the default is 1.2 * kIterationCost
//   kPreferredWidth                                  optional; the default is the maximum width
//   kInt16SumLength                                  optional; see MultiplyKernel
//   Accumulator, load(address), store(address, v)    one vector of accumulators or of weights
//   load_int8_weights(address)                       optional; widens weights that are stored as int8
//   broadcast(address)                               kDotDepth activations, replicated in every lane
//   accumulate(Accumulator&, activations, weights)   for one vector, or for arrays of the block's width
//
// Instead of the last two, a Dot may provide its own loop:
//
//   run(tile, src, pixel_bytes, weight&, iteration_count)   accumulates one ReductionSpan into a tile
//   rearrange(tile)                                  optional; converts to and from run()'s accumulator layout
#pragma once

#include "ops/compiler.h"
#include "ops/kernels.h"

namespace octavo::ops::simd {

// Multiplies the same activations by each of the weights.
template <class Dot, class Accumulator, class Activations, class Weights, int Width>
OCTAVO_INLINE void accumulate_all(Accumulator (&accumulators)[Width], Activations activations,
                                  const Weights (&weights)[Width]) {
  if constexpr (requires { Dot::accumulate(accumulators, activations, weights); }) {
    Dot::accumulate(accumulators, activations, weights);
  } else {
    OCTAVO_UNROLL_ALL
    for (int v = 0; v < Width; ++v) Dot::accumulate(accumulators[v], activations, weights[v]);
  }
}

template <class Dot>
constexpr int get_int16_sum_length() {
  if constexpr (requires { Dot::kInt16SumLength; }) {
    return Dot::kInt16SumLength;
  } else {
    return 0;
  }
}

template <class Dot>
class Multiplier {
 public:
  static constexpr MultiplyKernel make_kernel(StageFunction stage) {
    return {multiply,
            stage,
            Dot::kLaneCount,
            Dot::kDotDepth,
            Dot::kElementBytes,
            kWeightElementBytes,
            get_preferred_width(),
            kMaxWidth,
            Dot::kIterationCost,
            get_single_vector_iteration_cost(),
            get_int16_sum_length<Dot>()};
  }

 protected:
  static constexpr int kMaxWidth = sizeof(Dot::kTilePixels) / sizeof(int);
  template <int PixelCount, int Width>
  using Tile = typename Dot::Accumulator[PixelCount][Width];

  // Calls process_block.operator()<Width>(first vector). Blocks are processed in reverse order because the last
  // block's last vector may overrun into the next pixel.
  template <class BlockFunction>
  static OCTAVO_INLINE void for_each_block(const MatrixProduct& product, BlockFunction process_block) {
    constexpr int kDefaultWidth = get_preferred_width();
    for (int remaining_vectors = product.vector_count; remaining_vectors > 0;) {
      const int width = choose_block_width(remaining_vectors, kDefaultWidth, kMaxWidth);
      remaining_vectors -= width;
      dispatch_width<kMaxWidth>(width, remaining_vectors, process_block);
    }
  }

  static OCTAVO_INLINE const std::byte* get_block_weights(const MatrixProduct& product, int first_vector, int width) {
    return product.weights +
           ptrdiff_t{product.vector_count - first_vector - width} * product.iteration_count * kWeightBytes;
  }

  static OCTAVO_INLINE const std::byte* get_initial_accumulators(const MatrixProduct& product, int first_vector) {
    return product.initial_accumulators == nullptr
               ? nullptr
               : static_cast<const std::byte*>(product.initial_accumulators) + first_vector * kAccumulatorBytes;
  }

  template <bool FromZero, int PixelCount, int Width>
  static OCTAVO_INLINE void accumulate_tile(Tile<PixelCount, Width>& tile, const std::byte* initial_accumulators,
                                            const ReductionSpan* spans, const ReductionSpan* spans_end,
                                            const std::byte* activations, int pixel, const std::byte* weight) {
    OCTAVO_UNROLL_ALL
    for (int v = 0; v < Width; ++v) {
      const auto initial_value =
          initial_accumulators == nullptr ? Dot::load(kZeros) : Dot::load(initial_accumulators + v * kAccumulatorBytes);
      OCTAVO_UNROLL_ALL
      for (int p = 0; p < PixelCount; ++p) tile[p][v] = initial_value;
    }
    if constexpr (requires { Dot::rearrange(tile); }) Dot::rearrange(tile);
    for (const ReductionSpan* span = spans; span != spans_end; ++span) {
      const ptrdiff_t pixel_bytes = span->pixel_bytes;
      accumulate_span<FromZero>(tile, activations + span->offset + pixel * pixel_bytes, pixel_bytes, weight,
                                span->iteration_count);
    }
    if constexpr (requires { Dot::rearrange(tile); }) Dot::rearrange(tile);
  }

 private:
  static constexpr int kDotBytes = Dot::kDotDepth * Dot::kElementBytes;
  static constexpr bool kWidensWeights = requires { Dot::load_int8_weights(nullptr); };
  static constexpr int kWeightElementBytes = kWidensWeights ? 1 : Dot::kElementBytes;
  static constexpr int kWeightBytes = Dot::kLaneCount * Dot::kDotDepth * kWeightElementBytes;
  static constexpr int kAccumulatorBytes = Dot::kLaneCount * 4;
  alignas(kAlignment) static constexpr std::byte kZeros[sizeof(typename Dot::Accumulator)] = {};

  static constexpr float get_single_vector_iteration_cost() {
    if constexpr (requires { Dot::kSingleVectorIterationCost; }) {
      return Dot::kSingleVectorIterationCost;
    } else {
      return 1.2F * Dot::kIterationCost;
    }
  }

  static constexpr int get_preferred_width() {
    if constexpr (requires { Dot::kPreferredWidth; }) {
      return Dot::kPreferredWidth;
    } else {
      return kMaxWidth;
    }
  }

  static OCTAVO_INLINE typename Dot::Accumulator load_weights(const std::byte* src) {
    if constexpr (kWidensWeights) {
      return Dot::load_int8_weights(src);
    } else {
      return Dot::load(src);
    }
  }

  template <int Width, class BlockFunction>
  static OCTAVO_INLINE void dispatch_width(int width, int first_vector, BlockFunction& process_block) {
    if (width == Width) {
      process_block.template operator()<Width>(first_vector);
    } else if constexpr (Width > 1) {
      dispatch_width<Width - 1>(width, first_vector, process_block);
    }
  }

  static void multiply(const MatrixProduct& product, const std::byte* activations, int pixel_count,
                       void* all_accumulators) {
    for_each_block(product, [&]<int Width>(int first_vector) OCTAVO_INLINE_LAMBDA {
      constexpr int kPixelCount = Dot::kTilePixels[Width - 1];
      std::byte* accumulators = static_cast<std::byte*>(all_accumulators) + first_vector * kAccumulatorBytes;
      const bool is_simple = product.span_count == 1 && product.initial_accumulators == nullptr;
      is_simple
          ? multiply_tiles<kPixelCount, Width, true>(product, first_vector, activations, 0, pixel_count, accumulators)
          : multiply_tiles<kPixelCount, Width, false>(product, first_vector, activations, 0, pixel_count, accumulators);
    });
  }

  // IsSimple means one span and zero initial accumulators. Winograd products are simple, and short enough for the setup
  // overhead to matter.
  template <int PixelCount, int Width, bool IsSimple>
  static OCTAVO_NOINLINE void multiply_tiles(const MatrixProduct& product, int first_vector,
                                             const std::byte* activations, int pixel, int pixel_count,
                                             std::byte* accumulators) {
    const ptrdiff_t vector_bytes = ptrdiff_t{product.iteration_count} * kWeightBytes;
    const std::byte* weights = get_block_weights(product, first_vector, Width);
    // Each tile prefetches a proportional part of the next weight block.
    const std::byte* prefetch_address = weights + Width * vector_bytes;
    const ptrdiff_t prefetch_bytes =
        product.prefetch_weights && pixel == 0 ? Width * vector_bytes * PixelCount / pixel_count : 0;
    const std::byte* initial_accumulators = IsSimple ? nullptr : get_initial_accumulators(product, first_vector);
    const ptrdiff_t accumulator_stride_bytes = ptrdiff_t{product.accumulator_stride} * 4;
    const ReductionSpan single_span = IsSimple ? product.spans[0] : ReductionSpan{};
    const ReductionSpan* spans = IsSimple ? &single_span : product.spans;
    const ReductionSpan* spans_end = spans + (IsSimple ? 1 : product.span_count);
    for (; pixel + PixelCount <= pixel_count; pixel += PixelCount) {
      for (const std::byte* const end = prefetch_address + prefetch_bytes; prefetch_address < end;
           prefetch_address += kAlignment)
        OCTAVO_PREFETCH_L2(prefetch_address);
      Tile<PixelCount, Width> tile;
      accumulate_tile<IsSimple>(tile, initial_accumulators, spans, spans_end, activations, pixel, weights);
      OCTAVO_UNROLL_ALL
      for (int p = 0; p < PixelCount; ++p, accumulators += accumulator_stride_bytes) {
        OCTAVO_OPAQUE(accumulators);
        OCTAVO_UNROLL_ALL
        for (int v = 0; v < Width; ++v) Dot::store(accumulators + v * kAccumulatorBytes, tile[p][v]);
      }
    }
    if constexpr (PixelCount > 1) {
      constexpr int kRemainderPixelCount = PixelCount > 4 ? 4 : (PixelCount > 2 ? 2 : 1);
      if (pixel < pixel_count)
        multiply_tiles<kRemainderPixelCount, Width, false>(product, first_vector, activations, pixel, pixel_count,
                                                           accumulators);
    }
  }

  template <bool FromZero, int PixelCount, int Width>
  static OCTAVO_INLINE void accumulate_span(Tile<PixelCount, Width>& tile, const std::byte* src, ptrdiff_t pixel_bytes,
                                            const std::byte*& weight, int iteration_count) {
    if constexpr (requires { Dot::run(tile, src, pixel_bytes, weight, iteration_count); }) {
      Dot::run(tile, src, pixel_bytes, weight, iteration_count);
    } else {
      const std::byte* const end = weight + ptrdiff_t{iteration_count} * Width * kWeightBytes;
      // Peeling the first iteration lets the compiler eliminate the additions to zero.
      if constexpr (FromZero) {
        run_iteration(tile, src, pixel_bytes, weight);
        if (weight == end) return;
      }
      OCTAVO_UNROLL(1)
      do {
        run_iteration(tile, src, pixel_bytes, weight);
      } while (weight != end);
    }
  }

  template <int PixelCount, int Width>
  static OCTAVO_INLINE void run_iteration(Tile<PixelCount, Width>& tile, const std::byte*& src, ptrdiff_t pixel_bytes,
                                          const std::byte*& weight) {
    typename Dot::Accumulator weights[Width];
    OCTAVO_UNROLL_ALL
    for (int v = 0; v < Width; ++v) weights[v] = load_weights(weight + v * kWeightBytes);
    OCTAVO_UNROLL_ALL
    for (int p = 0; p < PixelCount; ++p) accumulate_all<Dot>(tile[p], Dot::broadcast(src + p * pixel_bytes), weights);
    src += kDotBytes;
    weight += Width * kWeightBytes;
  }
};

}  // namespace octavo::ops::simd
