// Direct convolution as a matrix product that reads the input rows in place.
//
// Pixels are dense, so the taps of one kernel row form one contiguous span, and inputs with few channels still fill
// the reduction dimension. For outputs with few channels, merged_pixel_count adjacent pixels are treated as one pixel
// with more channels and a wider kernel, which fills the vector lanes.
#include <algorithm>
#include <cassert>
#include <climits>
#include <cstring>

#include "ops/conv/algorithms.h"
#include "ops/conv/packing.h"

namespace octavo::ops {
namespace {

// The accumulators and staged input of one segment (a range of output columns) fit in the L1 cache.
constexpr int kSegmentBytes = 16 << 10;
// A multiple of the register tile height on every instruction set.
constexpr int kSegmentMultiple = 24;
constexpr int kMaxMergedPixels = 16;

// A ReductionSpan before row addresses are known. It covers channel_range of each input column in `columns`.
struct TapSpan {
  size_t input_index = 0;
  int tap_y = 0;
  Range columns;
  Range channel_range;  // in the concatenated inputs
  int iteration_count = 0;
};

struct DirectProductConfig {
  Range output_range;  // channels of the merged pixel
  std::vector<TapSpan> tap_spans;
  int iteration_count = 0;
  size_t weights_offset = 0;
};

struct DirectConfig {
  MultiplyKernel kernel;
  int merged_pixel_count = 1;   // adjacent output pixels that share the vector lanes
  int accumulator_padding = 0;  // elements after each pixel, for the last group's overrun when groups are separate
  std::vector<DirectProductConfig> products;
  float multiply_cost = 0;
  float cost = 0;  // including multiply_cost
  size_t weight_bytes = 0;
};

bool is_staged(const ConvProblem& problem, const MultiplyKernel& kernel) {
  return kernel.stage != nullptr && !problem.inputs[0].is_float;
}

DirectProductConfig make_product(const ConvProblem& problem, const DenseWeights& dense_weights,
                                 const DirectConfig& config, const ChannelSlice& slice) {
  DirectProductConfig product{
      .output_range = {slice.output_range.begin, slice.output_range.end * config.merged_pixel_count}};
  const bool has_contiguous_taps = problem.group_count == 1 && problem.x.dilation == 1;
  for (size_t input_index = 0; input_index < problem.inputs.size(); ++input_index) {
    const Range channel_range = intersect(slice.input_range, dense_weights.get_channel_range(input_index));
    for (int tap_y = 0; tap_y < problem.y.kernel_size; ++tap_y) {
      for (int tap_x = 0; tap_x < (has_contiguous_taps ? 1 : problem.x.kernel_size); ++tap_x) {
        const int column = tap_x * problem.x.dilation;
        const Range columns{column,
                            has_contiguous_taps ? problem.x.get_input_extent(config.merged_pixel_count) : column + 1};
        const int iteration_count =
            round_up(divide_round_up(columns.size() * channel_range.size(), config.kernel.dot_depth),
                     std::max(config.kernel.int16_sum_length, 1));
        product.tap_spans.push_back({input_index, tap_y, columns, channel_range, iteration_count});
        product.iteration_count += iteration_count;
      }
    }
  }
  return product;
}

// Groups that share a vector multiply each other's inputs by zero, which would propagate a float infinity or NaN.
bool needs_separate_groups(const ConvProblem& problem, const MultiplyKernel& kernel) {
  return problem.inputs[0].is_float && problem.group_count > 1 &&
         problem.out_channels / problem.group_count % kernel.lane_count != 0;
}

std::vector<ChannelSlice> make_group_slices(const ConvProblem& problem) {
  const int output_count = problem.out_channels / problem.group_count;
  const int input_count = problem.count_group_channels();
  std::vector<ChannelSlice> slices(problem.group_count);
  for (int g = 0; g < problem.group_count; ++g)
    slices[g] = {{g * output_count, (g + 1) * output_count}, {g * input_count, (g + 1) * input_count}};
  return slices;
}

DirectConfig make_config(const ConvProblem& problem, const MultiplyKernel& kernel, int merged_pixel_count) {
  assert(merged_pixel_count >= 1 && merged_pixel_count <= kMaxMergedPixels);
  assert(merged_pixel_count == 1 || problem.group_count == 1);
  const DenseWeights dense_weights(problem);
  const bool separate_groups = needs_separate_groups(problem, kernel);
  DirectConfig config{kernel, merged_pixel_count, separate_groups ? kernel.lane_count : 0};
  for (const ChannelSlice& slice :
       separate_groups ? make_group_slices(problem) : split_into_slices(problem, kernel.lane_count)) {
    DirectProductConfig& product = config.products.emplace_back(make_product(problem, dense_weights, config, slice));
    product.weights_offset = config.weight_bytes;
    config.weight_bytes += size_t{1} * round_up(product.output_range.size(), kernel.lane_count) *
                           product.iteration_count * kernel.dot_depth * kernel.weight_element_bytes;
    const int span_count = static_cast<int>(product.tap_spans.size());
    config.multiply_cost +=
        compute_product_cost(kernel, product.output_range.size(), product.iteration_count, span_count) /
        static_cast<float>(merged_pixel_count);
  }
  config.cost = config.multiply_cost;
  if (is_staged(problem, kernel)) {
    const int element_count =
        problem.count_input_channels() * problem.x.stride * std::min(problem.y.kernel_size, problem.y.stride + 1);
    config.cost += 1.5F * static_cast<float>(element_count) / static_cast<float>(kernel.lane_count);
  }
  return config;
}

// The weights of one output channel of the merged pixel, in the order of the product's iterations.
template <class T>
void read_reduction(const ConvProblem& problem, const DenseWeights& dense_weights, const MultiplyKernel& kernel,
                    const DirectProductConfig& product, int output, std::vector<T>& reduction) {
  reduction.assign(size_t{1} * product.iteration_count * kernel.dot_depth, 0);
  T* span_weights = reduction.data();
  const int first_column = output / problem.out_channels * problem.x.stride;
  for (const TapSpan& tap_span : product.tap_spans) {
    for (int column = tap_span.columns.begin; column < tap_span.columns.end; ++column) {
      const int tap_x = (column - first_column) / problem.x.dilation;
      if (tap_x < 0 || tap_x >= problem.x.kernel_size) continue;
      dense_weights.read_weights(output % problem.out_channels, tap_span.tap_y, tap_x, tap_span.channel_range,
                                 span_weights + (column - tap_span.columns.begin) * tap_span.channel_range.size());
    }
    span_weights += tap_span.iteration_count * kernel.dot_depth;
  }
}

// Whether no activations can overflow the kernel's int16 sums; see MultiplyKernel::int16_sum_length.
bool has_exact_int16_sums(const ConvProblem& problem, const DirectConfig& config) {
  const DenseWeights dense_weights(problem);
  std::vector<int8_t> reduction;
  for (const DirectProductConfig& product : config.products) {
    for (int output = product.output_range.begin; output < product.output_range.end; ++output) {
      read_reduction(problem, dense_weights, config.kernel, product, output, reduction);
      const int8_t* span_weights = reduction.data();
      for (const TapSpan& tap_span : product.tap_spans) {
        if (!are_int16_sums_bounded(span_weights, tap_span.iteration_count, config.kernel.int16_sum_length))
          return false;
        span_weights += tap_span.iteration_count * config.kernel.dot_depth;
      }
    }
  }
  return true;
}

class DirectConvolution final : public Convolution {
 public:
  DirectConvolution(const ConvProblem& problem, DirectConfig config)
      : inputs_(problem.inputs),
        y_(problem.y),
        x_(problem.x),
        out_channels_(problem.out_channels),
        is_staged_(is_staged(problem, config.kernel)),
        config_(std::move(config)) {
    assert(!config_.products.empty());
    const int element_bytes = config_.kernel.weight_element_bytes;
    element_bytes == 1 ? pack_weights<int8_t>(problem)
                       : (element_bytes == 2 ? pack_weights<int16_t>(problem) : pack_weights<float>(problem));
    initialize_accumulators(problem);
    compute_scratch_layout(problem);
  }

  void run(const ConvBlock& block, const Epilogue& epilogue) const override {
    int* staged_rows = get_scratch_pointer<int>(block.scratch, staged_rows_offset_);
    const bool can_fuse = config_.products.size() == 1 && !has_weights_beyond_l2();
    FusedMultiply* fused_kernel =
        can_fuse ? find_fused_kernel(config_.kernel.fused_kernels, epilogue.pattern_index()) : nullptr;
    const int segment_pixels = fused_kernel == nullptr ? segment_pixels_ : fused_segment_pixels_;
    for (int x = block.region.x.begin; x < block.region.x.end; x += segment_pixels) {
      const Range segment{x, std::min(x + segment_pixels, block.region.x.end)};
      std::fill_n(staged_rows, y_.kernel_size, INT_MIN);
      for (int y = block.region.y.begin; y < block.region.y.end; ++y) {
        locate_rows(block, y, segment);
        const int fused_pixel_count =
            fused_kernel == nullptr ? 0 : multiply_fused(fused_kernel, block, y, segment, epilogue);
        if (fused_pixel_count == segment.size()) continue;
        for (const DirectProductConfig& product : config_.products)
          multiply_product(block, product, {fused_pixel_count, segment.size()});
        if (config_.accumulator_padding > 0)
          remove_accumulator_padding(get_scratch_pointer<float>(block.scratch, accumulators_offset_), segment.size());
        epilogue.run(block.scratch + accumulators_offset_, block, y, {segment.begin + fused_pixel_count, segment.end});
      }
    }
  }

  size_t get_scratch_bytes(int) const override { return scratch_.size(); }
  float get_cost() const override { return config_.cost; }
  // Smaller layers may be fused with their epilogue, which computes all channels.
  float get_divisible_cost() const override { return has_weights_beyond_l2() ? config_.multiply_cost : 0; }
  size_t get_weight_bytes() const override { return weights_.size(); }

  std::string get_name() const override {
    const int element_bytes = config_.kernel.element_bytes;
    std::string kernel_name =
        element_bytes == 1 ? "direct-int8" : (element_bytes == 2 ? "direct-int16" : "direct-float");
    if (config_.kernel.weight_element_bytes < element_bytes) kernel_name += "-compact";
    if (config_.kernel.int16_sum_length > 0)
      kernel_name += "-bounded" + std::to_string(2 * config_.kernel.int16_sum_length);
    return config_.merged_pixel_count == 1 ? kernel_name
                                           : kernel_name + "-x" + std::to_string(config_.merged_pixel_count);
  }

 private:
  void remove_accumulator_padding(float* accumulators, int pixel_count) const {
    for (ptrdiff_t i = 1; i < pixel_count; ++i) {
      std::memmove(accumulators + i * out_channels_, accumulators + i * (out_channels_ + config_.accumulator_padding),
                   sizeof(float) * out_channels_);
    }
  }

  template <class T>
  void pack_weights(const ConvProblem& problem) {
    const MultiplyKernel& kernel = config_.kernel;
    weights_.resize(config_.weight_bytes);
    const DenseWeights dense_weights(problem);
    std::vector<T> reduction;
    for (const DirectProductConfig& product : config_.products) {
      T* packed_weights = reinterpret_cast<T*>(weights_.data() + product.weights_offset);
      for (const Range block : compute_weight_blocks(kernel, product.output_range.size())) {
        for (int lane = block.begin; lane < std::min(block.end, product.output_range.size()); ++lane) {
          read_reduction(problem, dense_weights, kernel, product, product.output_range.begin + lane, reduction);
          scatter_lane(kernel, reduction.data(), product.iteration_count, lane - block.begin, block.size(),
                       packed_weights);
        }
        packed_weights += size_t{1} * block.size() * product.iteration_count * kernel.dot_depth;
      }
    }
  }

  // The value that staging subtracts from each quantized input element.
  int get_staging_offset(const TensorView& input) const {
    if (!is_staged_) return 0;
    return config_.kernel.element_bytes == 1 ? 128 : input.zero_point;
  }

  // int8 kernels cannot subtract the zero point from activations, so the accumulators start with the correction term.
  void initialize_accumulators(const ConvProblem& problem) {
    if (config_.kernel.element_bytes != 1) return;
    const int output_count = out_channels_ * config_.merged_pixel_count;
    initial_accumulators_.resize(round_up(output_count, config_.kernel.lane_count));
    const DenseWeights dense_weights(problem);
    for (int k = 0; k < out_channels_; ++k) {
      int64_t sum = 0;
      for (size_t i = 0; i < inputs_.size(); ++i) {
        sum += dense_weights.sum_weights(k, i) * (get_staging_offset(inputs_[i]) - inputs_[i].zero_point);
      }
      for (int output = k; output < output_count; output += out_channels_)
        initial_accumulators_[output] = static_cast<int32_t>(sum);
    }
  }

  void compute_scratch_layout(const ConvProblem& problem) {
    const int64_t element_bytes = config_.kernel.element_bytes;
    const int64_t pixel_bytes =
        out_channels_ * 4 + element_bytes * y_.kernel_size * x_.stride * problem.count_input_channels();
    const int pixel_multiple = kSegmentMultiple * config_.merged_pixel_count;
    const auto compute_segment_pixels = [&](int64_t bytes_per_pixel) {
      return pixel_multiple * static_cast<int>(std::max<int64_t>(1, kSegmentBytes / bytes_per_pixel / pixel_multiple));
    };
    segment_pixels_ = compute_segment_pixels(pixel_bytes);
    // A fused kernel stores no accumulators and never stages its input.
    fused_segment_pixels_ = compute_segment_pixels(pixel_bytes - out_channels_ * 3);
    accumulators_offset_ =
        scratch_.add_row(size_t{1} * segment_pixels_ * (out_channels_ + config_.accumulator_padding), 4);
    spans_offset_ = scratch_.add_buffer(sizeof(ReductionSpan) * config_.products[0].tap_spans.size());
    row_starts_offset_ = scratch_.add_buffer(sizeof(ptrdiff_t) * inputs_.size() * y_.kernel_size);
    staged_rows_offset_ = scratch_.add_buffer(sizeof(int) * y_.kernel_size);
    int first_channel = 0;
    for (const TensorView& input : inputs_) {
      const size_t element_count =
          size_t{1} * x_.get_input_extent(segment_pixels_) * input.channel_count + kTailPaddingElements;
      const size_t pitch = is_staged_ ? compute_conflict_free_pitch(element_count * element_bytes) : 0;
      staging_.push_back({scratch_.add_buffer(pitch * y_.kernel_size), pitch, first_channel});
      first_channel += input.channel_count;
    }
  }

  // Computes row_starts for each input and kernel row. Stages only rows that the previous output row did not stage.
  void locate_rows(const ConvBlock& block, int y, Range segment) const {
    auto* row_starts = get_scratch_pointer<ptrdiff_t>(block.scratch, row_starts_offset_);
    int* staged_rows = get_scratch_pointer<int>(block.scratch, staged_rows_offset_);
    const int column = segment.begin * x_.stride - block.pad_left;
    for (int tap_y = 0; tap_y < y_.kernel_size; ++tap_y) {
      const int row = y * y_.stride + tap_y * y_.dilation;
      const int slot = row / y_.dilation % y_.kernel_size;
      for (size_t i = 0; i < inputs_.size(); ++i) {
        const std::byte* start = block.tensors[inputs_[i].index].at(row - block.pad_top, column);
        if (is_staged_) {
          std::byte* staged_row = block.scratch + staging_[i].offset + slot * staging_[i].pitch;
          if (staged_rows[slot] != row) {
            config_.kernel.stage(reinterpret_cast<const uint8_t*>(start),
                                 x_.get_input_extent(segment.size()) * inputs_[i].channel_count,
                                 get_staging_offset(inputs_[i]), staged_row);
          }
          start = staged_row;
        }
        row_starts[i * y_.kernel_size + tap_y] = start - block.scratch;
      }
      staged_rows[slot] = row;
    }
  }

  bool has_weights_beyond_l2() const { return weights_.size() > kMaxL2WeightBytes; }

  // Runs full tiles through fused_kernel. Returns the number of pixels computed.
  int multiply_fused(FusedMultiply* fused_kernel, const Block& block, int y, Range segment,
                     const Epilogue& epilogue) const {
    assert(!is_staged_ && config_.accumulator_padding == 0);
    const int pixel_count = segment.size() - segment.size() % (kFusedPixelCount * config_.merged_pixel_count);
    if (pixel_count == 0) return 0;
    const PatternRow row = epilogue.get_pattern_row(block, y, segment.begin);
    fused_kernel(make_matrix_product(block.scratch, config_.products[0], 0), block.scratch,
                 pixel_count / config_.merged_pixel_count, epilogue.program(), row);
    epilogue.apply_final_lookup(row.tensors, pixel_count);
    return pixel_count;
  }

  // pixel_range is relative to the start of the segment.
  void multiply_product(const ConvBlock& block, const DirectProductConfig& product, Range pixel_range) const {
    assert(pixel_range.begin % config_.merged_pixel_count == 0);
    const MatrixProduct matrix_product = make_matrix_product(block.scratch, product, pixel_range.begin);
    const int pixel_count = divide_round_up(pixel_range.size(), config_.merged_pixel_count);
    int32_t* const accumulators =
        get_scratch_pointer<int32_t>(block.scratch, accumulators_offset_) + product.output_range.begin;
    if (block.has_all_channels(out_channels_) || config_.merged_pixel_count > 1)
      return config_.kernel.multiply(matrix_product, block.scratch, pixel_count, accumulators);
    multiply_output_range(config_.kernel, matrix_product, block.get_channels_from(product.output_range.begin),
                          block.scratch, pixel_count, accumulators);
  }

  MatrixProduct make_matrix_product(std::byte* scratch, const DirectProductConfig& product, int first_pixel) const {
    const MultiplyKernel& kernel = config_.kernel;
    const auto* row_starts = get_scratch_pointer<ptrdiff_t>(scratch, row_starts_offset_);
    ReductionSpan* const spans = get_scratch_pointer<ReductionSpan>(scratch, spans_offset_);
    ReductionSpan* span = spans;
    for (const TapSpan& tap_span : product.tap_spans) {
      const int channel_count = inputs_[tap_span.input_index].channel_count;
      const ptrdiff_t element_index = ptrdiff_t{first_pixel * x_.stride + tap_span.columns.begin} * channel_count +
                                      tap_span.channel_range.begin - staging_[tap_span.input_index].first_channel;
      *span++ = {
          row_starts[tap_span.input_index * y_.kernel_size + tap_span.tap_y] + element_index * kernel.element_bytes,
          config_.merged_pixel_count * x_.stride * channel_count * kernel.element_bytes, tap_span.iteration_count};
    }
    return {.spans = spans,
            .span_count = static_cast<int>(span - spans),
            .iteration_count = product.iteration_count,
            .weights = weights_.data() + product.weights_offset,
            .initial_accumulators =
                initial_accumulators_.empty() ? nullptr : initial_accumulators_.data() + product.output_range.begin,
            .vector_count = divide_round_up(product.output_range.size(), kernel.lane_count),
            .accumulator_stride = out_channels_ * config_.merged_pixel_count + config_.accumulator_padding,
            .prefetch_weights = has_weights_beyond_l2()};
  }

  struct Staging {
    size_t offset;
    size_t pitch;
    int first_channel;
  };

  std::vector<TensorView> inputs_;
  ConvAxis y_;
  ConvAxis x_;
  int out_channels_;
  bool is_staged_;
  DirectConfig config_;
  AlignedVector<std::byte> weights_;
  AlignedVector<int32_t> initial_accumulators_;  // empty if all are zero
  int segment_pixels_ = 0;
  int fused_segment_pixels_ = 0;
  ScratchLayout scratch_;
  size_t accumulators_offset_ = 0;
  size_t spans_offset_ = 0;
  size_t row_starts_offset_ = 0;
  size_t staged_rows_offset_ = 0;
  std::vector<Staging> staging_;
};

void add_candidates(const ConvProblem& problem, const MultiplyKernel& kernel, std::vector<Candidate>& candidates) {
  // A merged pixel multiplies the inputs of adjacent pixels by zero, which is exact only for integers.
  const bool can_merge = problem.group_count == 1 && problem.x.dilation == 1 && problem.float_weights.empty();
  const int max_merged_pixels = can_merge && problem.out_channels < 2 * kernel.lane_count ? kMaxMergedPixels : 1;
  for (int merged_pixel_count = 1; merged_pixel_count <= max_merged_pixels; ++merged_pixel_count) {
    const int vector_count = divide_round_up(merged_pixel_count * problem.out_channels, kernel.lane_count);
    if (merged_pixel_count > 1 && vector_count > kernel.max_block_width) break;
    const DirectConfig config = make_config(problem, kernel, merged_pixel_count);
    if (kernel.int16_sum_length > 0 && !has_exact_int16_sums(problem, config)) continue;
    candidates.push_back({config.cost, config.weight_bytes,
                          [&problem, config] { return std::make_unique<DirectConvolution>(problem, config); }});
  }
}

}  // namespace

void add_direct_candidates(const ConvProblem& problem, const Kernels& kernels, std::vector<Candidate>& candidates) {
  if (!problem.float_weights.empty()) return add_candidates(problem, kernels.float32, candidates);
  const bool weights_fit_int8 = DenseWeights(problem).fits_int8();
  if (weights_fit_int8 && kernels.int8.multiply != nullptr) return add_candidates(problem, kernels.int8, candidates);
  add_candidates(problem, kernels.int16, candidates);
  for (const MultiplyKernel& kernel : {kernels.int16_by_int8, kernels.bounded_int8[0], kernels.bounded_int8[1]}) {
    if (weights_fit_int8 && kernel.multiply != nullptr) add_candidates(problem, kernel, candidates);
  }
}

}  // namespace octavo::ops
