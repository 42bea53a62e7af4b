// Assembles each output pixel from selected channels of one or more inputs, using 16-byte shuffles.
#pragma once

#include <span>
#include <vector>

#include "ops/rows.h"

namespace octavo::ops {

class ChannelMap {
 public:
  // source_channels[c] is the index of output channel c in the concatenated inputs, which share one storage type.
  ChannelMap(std::span<const TensorView> inputs, std::span<const int32_t> source_channels);

  // Reads pixel_count pixels of row y, starting at column x. `scratch` has capacity for one ByteSource per input.
  void run(const Kernels& kernels, const Block& block, int y, int x, int pixel_count, ByteSource* scratch,
           std::byte* out) const;

  // Estimated vector instructions per pixel.
  float get_cost() const {
    return static_cast<float>(3 * shuffles_.size() + chunks_.size()) / static_cast<float>(merged_pixel_count_);
  }

 private:
  static constexpr int kChunkBytes = sizeof(ByteShuffle::indices);

  struct Chunk {
    Range shuffles;  // indices into shuffles_
    bool needs_shuffle = false;
    int offset = 0;  // byte offset in the output pixel
  };

  void coalesce_last_copies();

  std::vector<TensorView> inputs_;
  int pixel_bytes_;
  bool broadcasts_floats_;  // one float channel to all outputs, such as a normalization's statistics
  int merged_pixel_count_;  // narrow pixels that are processed together to fill a chunk
  std::vector<ByteShuffle> shuffles_;
  std::vector<Chunk> chunks_;
};

}  // namespace octavo::ops
