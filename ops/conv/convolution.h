// The interface of a convolution with packed weights, and algorithm selection.
#pragma once

#include <climits>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ops/epilogue.h"
#include "ops/rows.h"

namespace octavo::ops {

struct ConvAxis {
  int kernel_size = 1;
  int stride = 1;
  int dilation = 1;

  // The number of input pixels, first to last, that output_count consecutive outputs read.
  int get_input_extent(int output_count) const {
    return (output_count - 1) * stride + (kernel_size - 1) * dilation + 1;
  }
};

// Weights are [out_channels][y.kernel_size][x.kernel_size][channels per group], in `weights` or in `float_weights`.
struct ConvProblem {
  std::vector<TensorView> inputs;  // concatenated along the channels; exactly one if group_count > 1
  int out_channels = 0;
  int group_count = 1;
  ConvAxis y;
  ConvAxis x;
  std::span<const int8_t> weights;
  std::span<const int8_t> weight_zero_points;  // may be empty
  std::span<const float> float_weights;
  double typical_pixel_count = 512 * 512;  // of the output

  int count_input_channels() const;
  int count_group_channels() const { return count_input_channels() / group_count; }
  int get_weight_zero_point(int k) const { return weight_zero_points.empty() ? 0 : weight_zero_points[k]; }
};

// The window of output pixel (y, x) starts at input row y * stride - pad_top and column x * stride - pad_left.
struct ConvBlock : Block {
  int pad_top = 0;
  int pad_left = 0;
  // The output channels that the caller uses. The epilogue may receive zero accumulators for the others.
  Range channels{0, INT_MAX};

  bool has_all_channels(int channel_count) const { return channels.begin == 0 && channels.end >= channel_count; }
  // Returns `channels` relative to first_channel.
  Range get_channels_from(int first_channel) const {
    return {channels.begin - first_channel, channels.end - first_channel};
  }
};

class Convolution {
 public:
  // Kernels compute full tiles, so they read the input of up to this many output pixels beyond either end of a row.
  // Those values never affect a result.
  static constexpr int kOverreadPixels = 32;

  virtual ~Convolution() = default;
  // Passes the block's accumulators (int32, or float for float weights) to the epilogue, each row from left to right.
  virtual void run(const ConvBlock& block, const Epilogue& epilogue) const = 0;
  virtual int get_block_row_count() const { return kBlockRows; }
  virtual size_t get_scratch_bytes(int column_count) const = 0;
  // Estimated vector instructions per output pixel.
  virtual float get_cost() const = 0;
  // The part of get_cost() that is proportional to the size of ConvBlock::channels.
  virtual float get_divisible_cost() const { return 0; }
  virtual size_t get_weight_bytes() const = 0;
  virtual std::string get_name() const = 0;
};

// A factory for another library's convolutions, used for layers that have no tuned kernel.
class Fallback {
 public:
  virtual ~Fallback() = default;
  // Returns null if the layer should use Octavo's own kernels.
  virtual std::unique_ptr<Convolution> try_make_convolution(const ConvProblem& problem) const = 0;
};

// Returns the minimum-cost exact algorithm for the layer's shape. The result does not reference `problem`.
std::unique_ptr<Convolution> make_convolution(const ConvProblem& problem, const Kernels& kernels);

}  // namespace octavo::ops
