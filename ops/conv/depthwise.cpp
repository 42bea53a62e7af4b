// Depthwise convolution: one input and one output channel per group.
//
// A dot-product instruction accumulates two int16 or four int8 products per lane. That many input rows are therefore
// interleaved once into a row group, which every tap then reads in place. With stride 1 and dilation 1, two output rows
// share the row groups as well: the second uses the kernel shifted down by one row. A 3x3 kernel then takes six
// multiply instructions per vector in int16, or three in int8.
#include <algorithm>
#include <cassert>

#include "ops/conv/algorithms.h"
#include "ops/conv/packing.h"

namespace octavo::ops {
namespace {

// The row groups and accumulators of one segment (a range of output columns) fit in the L1 cache.
constexpr int kDepthwiseSegmentBytes = 24 << 10;
// In narrower segments, interleaving the halo would dominate.
constexpr int kMinSegmentTiles = 4;
constexpr int kMaxInterleaveFactor = 4;

// Loop counts and cost of the algorithm. One pass computes the output rows that read the same row groups.
struct DepthwiseConfig {
  DepthwiseConfig(const ConvProblem& problem, const DepthwiseKernels& depthwise_kernels, const Kernels& isa_kernels)
      : kernels(depthwise_kernels),
        lane_count(isa_kernels.lane_count),
        rows_per_pass(problem.y.stride == 1 && problem.y.dilation == 1 && problem.y.kernel_size > 1 ? 2 : 1),
        row_groups_per_pass(divide_round_up(problem.y.kernel_size + rows_per_pass - 1, kernels.interleave_factor)),
        tap_count(round_up(row_groups_per_pass * problem.x.kernel_size, std::max(kernels.int16_sum_length, 1))),
        weight_bytes(size_t{4} * rows_per_pass * tap_count * round_up(problem.out_channels, lane_count)) {
    constexpr float kInterleaveCost = 3;
    constexpr float kStoreCost = 2;
    const bool reuses_row_groups =
        rows_per_pass * problem.y.stride == kernels.interleave_factor && problem.y.dilation == 1;
    new_row_groups_per_pass = reuses_row_groups ? 1 : row_groups_per_pass;
    const int row_groups_per_block = row_groups_per_pass + (kBlockRows / rows_per_pass - 1) * new_row_groups_per_pass;
    const float interleaves_per_pixel = static_cast<float>(row_groups_per_block * problem.x.stride) / kBlockRows;
    // Each int16 sum takes one more instruction, which is half of an iteration.
    const int sum_count = kernels.int16_sum_length > 0 ? tap_count / kernels.int16_sum_length : 0;
    cost = (1.1F * isa_kernels.int16.iteration_cost *
                (static_cast<float>(tap_count) + 0.5F * static_cast<float>(sum_count)) +
            kInterleaveCost * interleaves_per_pixel + kStoreCost) *
           static_cast<float>(divide_round_up(problem.out_channels, lane_count));
  }

  const DepthwiseKernels& kernels;
  int lane_count;
  int rows_per_pass;
  int row_groups_per_pass;
  int tap_count;  // including those with zero weights that complete the last int16 sum
  size_t weight_bytes;
  int new_row_groups_per_pass;  // in every pass of a block except the first
  float cost;
};

// Returns the weights of one channel for one output row of a pass, as [tap][row in the row group].
template <class T>
std::vector<T> read_tap_weights(const ConvProblem& problem, const DenseWeights& dense_weights,
                                const DepthwiseConfig& config, int channel, int output_row) {
  const int interleave_factor = config.kernels.interleave_factor;
  std::vector<T> weights(size_t{1} * config.tap_count * interleave_factor);
  for (int tap_y = 0; tap_y < problem.y.kernel_size; ++tap_y) {
    const int input_row = output_row + tap_y;
    for (int tap_x = 0; tap_x < problem.x.kernel_size; ++tap_x) {
      const int tap = input_row / interleave_factor * problem.x.kernel_size + tap_x;
      dense_weights.read_weights(channel, tap_y, tap_x, {channel, channel + 1},
                                 &weights[tap * interleave_factor + input_row % interleave_factor]);
    }
  }
  return weights;
}

// Whether no activations can overflow the kernel's int16 sums, if it has any.
bool has_exact_int16_sums(const ConvProblem& problem, const DepthwiseConfig& config) {
  if (config.kernels.int16_sum_length == 0) return true;
  const DenseWeights dense_weights(problem);
  for (int channel = 0; channel < problem.out_channels; ++channel) {
    for (int row = 0; row < config.rows_per_pass; ++row) {
      const std::vector<int8_t> weights = read_tap_weights<int8_t>(problem, dense_weights, config, channel, row);
      if (!are_int16_sums_bounded(weights.data(), config.tap_count, config.kernels.int16_sum_length)) return false;
    }
  }
  return true;
}

class DepthwiseConvolution final : public Convolution {
 public:
  DepthwiseConvolution(const ConvProblem& problem, const DepthwiseConfig& config)
      : kernels_(config.kernels),
        input_(problem.inputs[0]),
        y_(problem.y),
        x_(problem.x),
        config_(config),
        weights_(config.weight_bytes),
        initial_accumulators_(round_up(input_.channel_count, config.lane_count)) {
    assert(kernels_.interleave_factor == 2 || kernels_.interleave_factor == 4);
    assert(input_.channel_count == problem.out_channels);
    kernels_.interleave_factor == 4 ? pack_weights<int8_t>(problem) : pack_weights<int16_t>(problem);
    compute_scratch_layout();
  }

  void run(const ConvBlock& block, const Epilogue& epilogue) const override {
    for (int x = block.region.x.begin; x < block.region.x.end; x += segment_pixels_) {
      run_segment(block, {x, std::min(x + segment_pixels_, block.region.x.end)}, epilogue);
    }
  }

  size_t get_scratch_bytes(int) const override { return scratch_.size(); }
  float get_cost() const override { return config_.cost; }
  size_t get_weight_bytes() const override { return weights_.size(); }
  std::string get_name() const override {
    if (kernels_.int16_sum_length > 0) return "depthwise-int8-bounded" + std::to_string(2 * kernels_.int16_sum_length);
    return kernels_.interleave_factor == 4 ? "depthwise-int8" : "depthwise";
  }

 private:
  template <class T>
  void pack_weights(const ConvProblem& problem) {
    constexpr int kInterleaveFactor = 4 / sizeof(T);
    const DenseWeights dense_weights(problem);
    const int lane_count = config_.lane_count;
    T* packed_weights = reinterpret_cast<T*>(weights_.data());
    for (int k = 0; k < input_.channel_count; ++k) {
      initial_accumulators_[k] = static_cast<int32_t>(-dense_weights.sum_weights(k, 0) * input_.zero_point);
      for (int row = 0; row < config_.rows_per_pass; ++row) {
        const std::vector<T> tap_weights = read_tap_weights<T>(problem, dense_weights, config_, k, row);
        for (int tap = 0; tap < config_.tap_count; ++tap) {
          const size_t vector = (size_t{1} * (k / lane_count) * config_.tap_count + tap) * config_.rows_per_pass + row;
          std::copy_n(&tap_weights[kInterleaveFactor * tap], kInterleaveFactor,
                      packed_weights + kInterleaveFactor * (vector * lane_count + k % lane_count));
        }
      }
    }
  }

  // The row groups form a ring buffer. Each rotation of it corresponds to one window into tap_offsets_.
  void compute_scratch_layout() {
    const int channel_count = input_.channel_count;
    const int slot_count = config_.row_groups_per_pass;
    const int64_t tile_bytes =
        int64_t{4} * channel_count * (slot_count * x_.stride + config_.rows_per_pass) * kernels_.tile_pixels;
    segment_pixels_ = std::max<int>(kMinSegmentTiles, kDepthwiseSegmentBytes / tile_bytes) * kernels_.tile_pixels;
    interleaved_pitch_ =
        compute_conflict_free_pitch(
            4 * (size_t{1} * x_.get_input_extent(segment_pixels_) * channel_count + kTailPaddingElements)) /
        4;
    accumulators_pitch_ =
        compute_conflict_free_pitch(4 * (size_t{1} * segment_pixels_ * channel_count + kTailPaddingElements)) / 4;
    interleaved_offset_ = scratch_.add_buffer(4 * interleaved_pitch_ * slot_count);
    accumulators_offset_ = scratch_.add_buffer(4 * accumulators_pitch_ * config_.rows_per_pass);
    for (int slot = 0; slot < 2 * slot_count - 1; ++slot) {
      for (int tap_x = 0; tap_x < x_.kernel_size; ++tap_x) {
        tap_offsets_.push_back(static_cast<ptrdiff_t>(slot % slot_count * interleaved_pitch_) +
                               ptrdiff_t{tap_x} * x_.dilation * channel_count);
      }
    }
    tap_offsets_.resize(tap_offsets_.size() + kernels_.int16_sum_length);  // for the taps with zero weights
  }

  void run_segment(const ConvBlock& block, Range segment, const Epilogue& epilogue) const {
    const int slot_count = config_.row_groups_per_pass;
    const Range rows = block.region.y;
    auto* interleaved_rows = get_scratch_pointer<int32_t>(block.scratch, interleaved_offset_);
    int slot = 0;  // the next slot to fill; once a pass's row groups are filled, the slot of its first one
    for (int y = rows.begin; y < rows.end; y += config_.rows_per_pass) {
      for (int i = y == rows.begin ? 0 : slot_count - config_.new_row_groups_per_pass; i < slot_count; ++i) {
        interleave_row_group(block, y * y_.stride + i * kernels_.interleave_factor * y_.dilation, segment,
                             interleaved_rows + slot * interleaved_pitch_);
        slot = slot + 1 == slot_count ? 0 : slot + 1;
      }
      const DepthwiseArguments arguments{.interleaved_rows = interleaved_rows,
                                         .tap_offsets = &tap_offsets_[slot * x_.kernel_size],
                                         .tap_count = config_.tap_count,
                                         .pixel_stride = x_.stride * input_.channel_count,
                                         .channel_count = input_.channel_count,
                                         .weights = weights_.data(),
                                         .initial_accumulators = initial_accumulators_.data()};
      const Region pass{{y, std::min(y + config_.rows_per_pass, rows.end)}, segment};
      const int fused_pixel_count = multiply_fused(arguments, block, pass, epilogue);
      if (fused_pixel_count < segment.size()) multiply_remainder(arguments, block, pass, fused_pixel_count, epilogue);
    }
  }

  // Rows that affect only zero weights or outputs outside the block may contain arbitrary values.
  void interleave_row_group(const ConvBlock& block, int first_row, Range segment, int32_t* dst) const {
    const uint8_t* rows[kMaxInterleaveFactor];
    for (int i = 0; i < kernels_.interleave_factor; ++i) {
      rows[i] = reinterpret_cast<const uint8_t*>(block.tensors[input_.index].at(
          first_row + i * y_.dilation - block.pad_top, segment.begin * x_.stride - block.pad_left));
    }
    kernels_.interleave_rows(rows, x_.get_input_extent(segment.size()) * input_.channel_count, dst);
  }

  // Runs full tiles through a fused kernel, if the epilogue has one. Returns the number of pixels computed.
  int multiply_fused(DepthwiseArguments arguments, const Block& block, Region pass, const Epilogue& epilogue) const {
    FusedDepthwise* fused_kernel =
        find_fused_kernel(kernels_.fused_kernels[config_.rows_per_pass - 1], epilogue.pattern_index());
    if (fused_kernel == nullptr || pass.y.size() < config_.rows_per_pass) return 0;
    assert(pass.y.size() <= 2);
    arguments.pixel_count = pass.x.size() - pass.x.size() % kernels_.tile_pixels;
    PatternRow rows[2];
    for (int i = 0; i < pass.y.size(); ++i) rows[i] = epilogue.get_pattern_row(block, pass.y.begin + i, pass.x.begin);
    fused_kernel(arguments, epilogue.program(), rows);
    for (int i = 0; i < pass.y.size(); ++i) epilogue.apply_final_lookup(rows[i].tensors, arguments.pixel_count);
    return arguments.pixel_count;
  }

  void multiply_remainder(DepthwiseArguments arguments, const Block& block, Region pass, int fused_pixel_count,
                          const Epilogue& epilogue) const {
    auto* accumulators = get_scratch_pointer<int32_t>(block.scratch, accumulators_offset_);
    arguments.interleaved_rows += ptrdiff_t{fused_pixel_count} * arguments.pixel_stride;
    arguments.pixel_count = pass.x.size() - fused_pixel_count;
    kernels_.multiply[config_.rows_per_pass - 1](arguments, accumulators, static_cast<int>(accumulators_pitch_));
    for (int i = 0; i < pass.y.size(); ++i) {
      epilogue.run(accumulators + i * accumulators_pitch_, block, pass.y.begin + i,
                   {pass.x.begin + fused_pixel_count, pass.x.end});
    }
  }

  const DepthwiseKernels& kernels_;
  TensorView input_;
  ConvAxis y_;
  ConvAxis x_;
  DepthwiseConfig config_;
  AlignedVector<std::byte> weights_;
  AlignedVector<int32_t> initial_accumulators_;
  std::vector<ptrdiff_t> tap_offsets_;
  int segment_pixels_ = 0;
  size_t interleaved_pitch_ = 0;  // both pitches are in elements
  size_t accumulators_pitch_ = 0;
  ScratchLayout scratch_;
  size_t interleaved_offset_ = 0;
  size_t accumulators_offset_ = 0;
};

}  // namespace

void add_depthwise_candidates(const ConvProblem& problem, const Kernels& kernels, std::vector<Candidate>& candidates) {
  if (problem.group_count != problem.out_channels || problem.count_group_channels() != 1 ||
      !problem.float_weights.empty())
    return;
  const auto add_candidate = [&](const DepthwiseKernels& depthwise_kernels) {
    const DepthwiseConfig config(problem, depthwise_kernels, kernels);
    if (!has_exact_int16_sums(problem, config)) return;
    candidates.push_back({config.cost, config.weight_bytes,
                          [&problem, config] { return std::make_unique<DepthwiseConvolution>(problem, config); }});
  };
  if (kernels.int8_depthwise.interleave_rows != nullptr && DenseWeights(problem).fits_int8())
    add_candidate(kernels.int8_depthwise);
  add_candidate(kernels.depthwise);
}

}  // namespace octavo::ops
