// Pooling layers whose windows grow with the image, implemented as global reductions. Each worker has one accumulator
// per bin and channel. The accumulators are independent of pixel order and of how pixels are assigned to workers.
#include <algorithm>
#include <cassert>
#include <cmath>
#include <limits>
#include <memory>

#include "format/sampling.h"
#include "ops/exact_sum.h"
#include "runtime/layers/operator_layer.h"

namespace octavo::engine {
namespace {

using ops::PixelSpan;

// Each accumulator type provides accumulate_span(), merge() for another worker's partial result, and get_result().
struct QuantizedSum {
  int64_t sum = 0;

  static void accumulate_span(const ops::ReductionKernels& kernels, const PixelSpan& span, QuantizedSum* accumulators) {
    int32_t sums[PixelSpan::kMaxChannels];
    kernels.sum_quantized(span, sums);
    for (int c = 0; c < span.channel_count; ++c) accumulators[c].sum += sums[c];
  }
  void merge(const QuantizedSum& partial) { sum += partial.sum; }
  double get_result(int64_t pixel_count, int zero_point) const {
    return static_cast<double>(sum - pixel_count * zero_point) / static_cast<double>(pixel_count);
  }
};

struct FloatSum {
  ops::ExactSum sum;

  static void accumulate_span(const ops::ReductionKernels& kernels, const PixelSpan& span, FloatSum* accumulators) {
    double sums[PixelSpan::kMaxChannels];
    kernels.sum_floats(span, sums);
    for (int c = 0; c < span.channel_count; ++c) {
      if (!std::isnan(sums[c])) {
        accumulators[c].sum.add(sums[c]);
        continue;
      }
      const float* value = static_cast<const float*>(span.data) + c;
      for (int pixel = 0; pixel < span.pixel_count; ++pixel, value += span.stride) accumulators[c].sum.add(*value);
    }
  }
  void merge(const FloatSum& partial) { sum.add(partial.sum); }
  double get_result(int64_t pixel_count, int) const { return sum.to_double() / static_cast<double>(pixel_count); }
};

// The float average of the GlobalPool operator, in fixed point with 32 fraction bits.
struct FixedPointSum {
  static constexpr double kFractionUnits = 0x1p32;
  int64_t integer_part = 0;
  int64_t fractional_part = 0;

  static void accumulate_span(const ops::ReductionKernels&, const PixelSpan& span, FixedPointSum* accumulators) {
    constexpr float kLimit = 0x1p30F;
    const auto* values = static_cast<const float*>(span.data);
    for (int pixel = 0; pixel < span.pixel_count; ++pixel, values += span.stride) {
      for (int c = 0; c < span.channel_count; ++c) {
        const double clamped_value = values[c] > -kLimit ? std::min(values[c], kLimit) : -kLimit;
        const auto truncated_value = static_cast<int64_t>(clamped_value);
        const int64_t floor_value = truncated_value - (clamped_value < static_cast<double>(truncated_value) ? 1 : 0);
        accumulators[c].merge(
            {floor_value, static_cast<int64_t>((clamped_value - static_cast<double>(floor_value)) * kFractionUnits)});
      }
    }
  }
  void merge(const FixedPointSum& partial) {
    integer_part += partial.integer_part;
    fractional_part += partial.fractional_part;
  }
  double get_result(int64_t pixel_count, int) const {
    return (static_cast<double>(integer_part) + static_cast<double>(fractional_part) / kFractionUnits) /
           static_cast<double>(pixel_count);
  }
};

template <class Element>
struct Maximum {
  static constexpr bool kIsFloat = std::numeric_limits<Element>::has_infinity;
  Element value = kIsFloat ? -std::numeric_limits<Element>::infinity() : 0;

  static void accumulate_span(const ops::ReductionKernels& kernels, const PixelSpan& span, Maximum* accumulators) {
    Element maxima[PixelSpan::kMaxChannels];
    if constexpr (kIsFloat) {
      kernels.find_float_max(span, maxima);
    } else {
      kernels.find_quantized_max(span, maxima);
    }
    for (int c = 0; c < span.channel_count; ++c) accumulators[c].merge({maxima[c]});
  }
  void merge(const Maximum& partial) { value = std::max(value, partial.value); }
  double get_result(int64_t, int zero_point) const { return static_cast<double>(value) - zero_point + 0.0; }
};

template <class Accumulator>
class CellPoolLayer final : public OperatorLayer {
 public:
  CellPoolLayer(const LayerParams& params, format::Reduction reduction)
      : OperatorLayer(params, kFloatValues, params.make_global_dataflow()),
        is_average_(reduction == format::Reduction::kAverage) {}

  std::string get_name() const override { return is_average_ ? "global-average" : "global-max"; }
  size_t get_reduction_buffer_bytes(TensorSizes sizes, int worker_count) const override {
    return get_worker_bytes(sizes) * worker_count;
  }

  void reset_reduction(const ReductionContext& context) const override {
    std::uninitialized_fill_n(get_accumulators(context), get_accumulator_count(context.sizes), Accumulator{});
  }

  void accumulate_row(const ReductionContext& context, size_t, int y, Range x, const std::byte* pixels) const override {
    const Size size = get_input_size(context.sizes);
    const Size bin_counts = get_bin_counts(context.sizes);
    // Swapping the extents in the bin formula gives the bins that contain a pixel.
    const Range bin_rows = get_bin_range(bin_counts.y, size.y, y);
    const Range bin_columns =
        ops::compute_hull(get_bin_range(bin_counts.x, size.x, x.begin), get_bin_range(bin_counts.x, size.x, x.end - 1));
    for (int column = bin_columns.begin; column < bin_columns.end; ++column) {
      const Range overlap = ops::intersect(get_bin_range(size.x, bin_counts.x, column), x);
      const std::byte* first_pixel = pixels + ptrdiff_t{overlap.begin - x.begin} * inputs_[0].get_pixel_bytes();
      for (int row = bin_rows.begin; row < bin_rows.end; ++row) {
        accumulate_pixels(first_pixel, overlap.size(),
                          get_accumulators(context) + (ptrdiff_t{row} * bin_counts.x + column) * channel_count_);
      }
    }
  }

  void compute_block(const LayerContext& context) const override {
    for (int y = context.region.y.begin; y < context.region.y.end; ++y) {
      emit_row(context, y, [&](std::byte* out) {
        auto* values = reinterpret_cast<float*>(out);
        for (int x = context.region.x.begin; x < context.region.x.end; ++x, values += channel_count_)
          compute_pixel(context, y, x, values);
      });
    }
  }

 private:
  float get_operator_cost() const override { return static_cast<float>(channel_count_); }

  static Range get_bin_range(int source_extent, int target_extent, int index) {
    const format::Bin bin = format::get_adaptive_bin(source_extent, target_extent, index);
    return {bin.begin, bin.end};
  }

  Size get_bin_counts(TensorSizes sizes) const { return sizes[dataflow().outputs[0]]; }
  size_t get_accumulator_count(TensorSizes sizes) const {
    return size_t{1} * get_bin_counts(sizes).y * get_bin_counts(sizes).x * channel_count_;
  }
  size_t get_worker_bytes(TensorSizes sizes) const {
    return ops::round_up<size_t>(sizeof(Accumulator) * get_accumulator_count(sizes), ops::kAlignment);
  }
  Accumulator* get_accumulators(const ReductionContext& context) const {
    return reinterpret_cast<Accumulator*>(context.buffer + context.worker_index * get_worker_bytes(context.sizes));
  }

  void accumulate_pixels(const std::byte* first_pixel, int pixel_count, Accumulator* accumulators) const {
    for (int pixel = 0; pixel < pixel_count; pixel += PixelSpan::kMaxPixels) {
      for (int c = 0; c < channel_count_; c += PixelSpan::kMaxChannels) {
        const PixelSpan span{first_pixel + (ptrdiff_t{pixel} * channel_count_ + c) * inputs_[0].get_element_bytes(),
                             std::min(pixel_count - pixel, PixelSpan::kMaxPixels), channel_count_,
                             std::min(channel_count_ - c, PixelSpan::kMaxChannels)};
        Accumulator::accumulate_span(kernels_.reductions, span, accumulators + c);
      }
    }
  }

  void compute_pixel(const LayerContext& context, int y, int x, float* values) const {
    const Size size = get_input_size(context.sizes);
    const Size bin_counts = get_bin_counts(context.sizes);
    const int64_t pixel_count =
        int64_t{get_bin_range(size.y, bin_counts.y, y).size()} * get_bin_range(size.x, bin_counts.x, x).size();
    assert(pixel_count > 0);
    const size_t stride = get_worker_bytes(context.sizes);
    const ptrdiff_t first_index = (ptrdiff_t{y} * bin_counts.x + x) * channel_count_;
    for (int c = 0; c < channel_count_; ++c) {
      Accumulator total;
      for (int worker_index = 0; worker_index < context.worker_count; ++worker_index) {
        total.merge(
            reinterpret_cast<const Accumulator*>(context.reduction_buffer + worker_index * stride)[first_index + c]);
      }
      values[c] = static_cast<float>(total.get_result(pixel_count, inputs_[0].zero_point));
    }
  }

  bool is_average_;
};

template <class FloatAccumulator>
std::unique_ptr<Layer> make_pool(const LayerParams& params, format::Reduction reduction) {
  const bool is_float = params.inputs[0].is_float;
  if (reduction == format::Reduction::kMax) {
    if (is_float) return std::make_unique<CellPoolLayer<Maximum<float>>>(params, reduction);
    return std::make_unique<CellPoolLayer<Maximum<uint8_t>>>(params, reduction);
  }
  if (is_float) return std::make_unique<CellPoolLayer<FloatAccumulator>>(params, reduction);
  return std::make_unique<CellPoolLayer<QuantizedSum>>(params, reduction);
}

}  // namespace

template <>
std::unique_ptr<Layer> make_layer(const LayerParams& params, const format::CellPool& pool) {
  return make_pool<FloatSum>(params, pool.reduction);
}

template <>
std::unique_ptr<Layer> make_layer(const LayerParams& params, const format::GlobalPool& pool) {
  return make_pool<FixedPointSum>(params, pool.reduction);
}

}  // namespace octavo::engine
