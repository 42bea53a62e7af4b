// The inputs of an attention operator, and their conversion to the element type of a MultiplyKernel.
#pragma once

#include <bit>
#include <cstring>

#include "ops/attention/kernels.h"
#include "ops/rows.h"

namespace octavo::ops {

inline Region intersect_regions(const Region& a, const Region& b) { return {intersect(a.y, b.y), intersect(a.x, b.x)}; }

struct AttentionInputs {
  TensorView queries;
  TensorView keys;
  TensorView values;

  bool is_integer() const { return !queries.is_float && !keys.is_float && !values.is_float; }
  // The kernel whose elements represent any input exactly, with its zero point subtracted.
  const MultiplyKernel& get_wide_kernel(const Kernels& kernels) const {
    return is_integer() ? kernels.int16 : kernels.float32;
  }
};

// Copies pixels of one input to scratch memory, with overruns.
class Stager {
 public:
  Stager(const TensorView& tensor, const MultiplyKernel& kernel)
      : Stager(tensor, kernel.element_bytes, tensor.is_float ? nullptr : kernel.stage) {}
  // A null `stage` copies the elements unchanged.
  Stager(const TensorView& tensor, int element_bytes, StageFunction stage)
      : tensor_(tensor), element_bytes_(element_bytes), stage_(stage) {}

  ptrdiff_t get_pixel_bytes() const { return ptrdiff_t{tensor_.channel_count} * element_bytes_; }
  size_t add_buffer(ScratchLayout& layout, size_t pixel_count) const {
    return layout.add_row(pixel_count * tensor_.channel_count, element_bytes_);
  }

  void stage_pixels(const std::byte* pixels, int pixel_count, std::byte* dst) const {
    if (stage_ == nullptr) {
      std::memcpy(dst, pixels, pixel_count * get_pixel_bytes());
    } else {
      stage_(reinterpret_cast<const uint8_t*>(pixels), pixel_count * tensor_.channel_count, tensor_.zero_point, dst);
    }
  }

  // Writes pixels whose values are zero. Staging keeps the zero point of 8-bit elements, and at most inverts its top
  // bit.
  void fill_zeros(int pixel_count, std::byte* dst) const {
    const int zero = element_bytes_ > 1 ? 0 : tensor_.zero_point ^ (stage_ == nullptr ? 0 : 128);
    std::memset(dst, zero, pixel_count * get_pixel_bytes());
  }

  // Stages `region` in row-major order. Its pixels outside source_region become zeros.
  void stage_region(const RowBuffer& rows, const Region& region, const Region& source_region, std::byte* dst) const {
    const Range columns = intersect(region.x, source_region.x);
    const int left_count = columns.begin - region.x.begin;
    for (int y = region.y.begin; y < region.y.end; ++y, dst += region.x.size() * get_pixel_bytes()) {
      if (y < source_region.y.begin || y >= source_region.y.end) {
        fill_zeros(region.x.size(), dst);
        continue;
      }
      if (left_count > 0) fill_zeros(left_count, dst);
      stage_pixels(rows.at(y, columns.begin), columns.size(), dst + left_count * get_pixel_bytes());
      if (columns.end < region.x.end)
        fill_zeros(region.x.end - columns.end, dst + (left_count + columns.size()) * get_pixel_bytes());
    }
  }

 private:
  TensorView tensor_;
  int element_bytes_;
  StageFunction stage_;
};

inline TransposeFunction get_transpose_kernel(const Kernels& kernels, int element_bytes) {
  return kernels.attention->transpose[std::countr_zero(static_cast<unsigned>(element_bytes)) - 1];
}

// Calls a MultiplyKernel on one contiguous span of `depth` elements per pixel.
struct SpanProduct {
  const std::byte* activations;
  ptrdiff_t pixel_bytes;
  int pixel_count;
  int depth;
  const std::byte* weights;
  int vector_count;
  const void* initial_accumulators = nullptr;

  void run(const MultiplyKernel& kernel, void* accumulators, int accumulator_stride) const {
    // The dot depth is a power of two, and a division would be a notable part of a small product.
    const int iteration_count =
        (depth + kernel.dot_depth - 1) >> std::countr_zero(static_cast<unsigned>(kernel.dot_depth));
    const ReductionSpan span{0, static_cast<int>(pixel_bytes), iteration_count};
    kernel.multiply({&span, 1, iteration_count, weights, initial_accumulators, vector_count, accumulator_stride},
                    activations, pixel_count, accumulators);
  }
};

}  // namespace octavo::ops
