// Channel splitting gives more than 8 bits to single channels of a tensor. A convolution reads n
// copies of such a channel, each quantized with a different offset of a fraction of a level, and its weights are
// divided among the copies. The mean of the copies has n times finer levels, and the sum of their weights n times the
// range.
#pragma once

#include "converter/ir/network.h"

namespace octavo::calibrate {

inline constexpr int32_t kMaxCopyCount = 8;

struct ChannelSplit {
  std::vector<int32_t> copy_counts;  // for each channel; empty if no channel is split
  // Whether the convolution that produces the tensor computes the copies. Otherwise they form a second tensor.
  bool is_computed_by_producer = false;

  int32_t get_copy_count(size_t channel) const { return copy_counts.empty() ? 1 : copy_counts[channel]; }
};

struct ChannelCopy {
  int32_t channel;
  int32_t copy_index;
  int32_t copy_count;

  // In levels. The offsets of a channel's copies are evenly spaced and have mean 0.
  double get_offset() const { return (copy_index + 0.5) / copy_count - 0.5; }
};

// The first copy of every channel, then all second copies, and so on.
std::vector<ChannelCopy> list_channel_copies(const ChannelSplit& split, int32_t channel_count);

// The ungrouped convolution from which `tensor` is computed by element-wise functions, if no other node reads a
// result on that path. Only then can it compute the copies.
std::optional<ir::Id> find_exclusive_producer(const ir::Network& network, ir::Id tensor);

// Changes that path so that channel i of `tensor` is the former channel sources[i].
void gather_in_producer(ir::Network& network, ir::Id tensor, const std::vector<int32_t>& sources);

}  // namespace octavo::calibrate
