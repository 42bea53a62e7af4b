// Winograd weights, transformed and packed for the products of a Config, and those products' initial accumulators.
#pragma once

#include <cassert>

#include "ops/conv/winograd_config.h"

namespace octavo::ops::winograd {

class PackedWeights {
 public:
  PackedWeights(const ConvProblem& problem, const Kernels& kernels, const Config& config);

  const std::byte* get_weights(const ProductConfig& product) const {
    return reinterpret_cast<const std::byte*>(weights_.data() + product.weights_offset);
  }
  // For the fast inner product: the negated sum of the products of weight pairs.
  const uint32_t* get_initial_accumulators(const KernelSlice& slice, int point) const {
    assert(!initial_accumulators_.empty());
    return &initial_accumulators_[get_accumulator_index(slice.term_index, point) + slice.output_range.begin];
  }

 private:
  size_t get_accumulator_index(size_t term_index, int point) const {
    return (term_index * kPointCount * kPointCount + point) * padded_output_count_;
  }
  void subtract_weight_products(const KernelSlice& slice, int point);

  size_t padded_output_count_;
  AlignedVector<int16_t> weights_;
  AlignedVector<uint32_t> initial_accumulators_;
};

}  // namespace octavo::ops::winograd
