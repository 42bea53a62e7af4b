#include "ops/channel_map.h"

#include <algorithm>
#include <cassert>
#include <tuple>

namespace octavo::ops {

ChannelMap::ChannelMap(std::span<const TensorView> inputs, std::span<const int32_t> source_channels)
    : inputs_(inputs.begin(), inputs.end()),
      pixel_bytes_(static_cast<int>(source_channels.size()) * inputs[0].get_element_bytes()),
      broadcasts_floats_(inputs.size() == 1 && inputs[0].is_float && inputs[0].channel_count == 1 &&
                         pixel_bytes_ > kChunkBytes),
      merged_pixel_count_(std::max(1, kChunkBytes / pixel_bytes_)) {
  assert(pixel_bytes_ > 0);
  const int element_bytes = inputs[0].get_element_bytes();
  std::vector<int> first_channels{0};
  for (const TensorView& input : inputs) first_channels.push_back(first_channels.back() + input.channel_count);

  const int merged_bytes = merged_pixel_count_ * pixel_bytes_;
  std::vector<std::tuple<int, int, int>> byte_moves;  // input index, offset in that input, offset in the chunk
  for (int chunk_offset = 0; chunk_offset < merged_bytes; chunk_offset += kChunkBytes) {
    byte_moves.clear();
    for (int byte_index = chunk_offset; byte_index < std::min(chunk_offset + kChunkBytes, merged_bytes); ++byte_index) {
      const int channel = source_channels[byte_index % pixel_bytes_ / element_bytes];
      assert(channel >= 0 && channel < first_channels.back());
      const auto input_index =
          std::upper_bound(first_channels.begin(), first_channels.end(), channel) - first_channels.begin() - 1;
      const int element_index =
          byte_index / pixel_bytes_ * inputs[input_index].channel_count + channel - first_channels[input_index];
      byte_moves.emplace_back(static_cast<int>(input_index), element_index * element_bytes + byte_index % element_bytes,
                              byte_index - chunk_offset);
    }
    std::sort(byte_moves.begin(), byte_moves.end());
    const int first_shuffle = static_cast<int>(shuffles_.size());
    bool is_identity = true;
    for (const auto& [input_index, source_offset, target_offset] : byte_moves) {
      const bool is_first = static_cast<int>(shuffles_.size()) == first_shuffle;
      if (is_first || shuffles_.back().source_index != input_index ||
          source_offset >= shuffles_.back().offset + kChunkBytes) {
        shuffles_.push_back({.source_index = input_index, .offset = source_offset});
        std::fill_n(shuffles_.back().indices, kChunkBytes, uint8_t{128});
        is_identity = is_first;
      }
      shuffles_.back().indices[target_offset] = static_cast<uint8_t>(source_offset - shuffles_.back().offset);
      is_identity = is_identity && source_offset - shuffles_.back().offset == target_offset;
    }
    chunks_.push_back({{first_shuffle, static_cast<int>(shuffles_.size())}, !is_identity, chunk_offset});
    coalesce_last_copies();
  }
}

// Merges adjacent unshuffled chunks. Slices of wide tensors are long contiguous ranges, which full vectors copy faster.
void ChannelMap::coalesce_last_copies() {
  constexpr int kMaxCoalescedChunks = 4;
  while (chunks_.size() >= 2) {
    Chunk& previous_chunk = chunks_[chunks_.size() - 2];
    const Chunk& last_chunk = chunks_.back();
    const int shuffle_count = last_chunk.shuffles.size();
    if (previous_chunk.needs_shuffle || last_chunk.needs_shuffle || previous_chunk.shuffles.size() != shuffle_count ||
        2 * shuffle_count > kMaxCoalescedChunks)
      return;
    const ByteShuffle& first_shuffle = shuffles_[previous_chunk.shuffles.begin];
    const ByteShuffle& next_shuffle = shuffles_[last_chunk.shuffles.begin];
    if (next_shuffle.source_index != first_shuffle.source_index ||
        next_shuffle.offset != first_shuffle.offset + shuffle_count * kChunkBytes)
      return;
    previous_chunk.shuffles.end = last_chunk.shuffles.end;
    chunks_.pop_back();
  }
}

void ChannelMap::run(const Kernels& kernels, const Block& block, int y, int x, int pixel_count, ByteSource* scratch,
                     std::byte* out) const {
  if (broadcasts_floats_) {
    const auto* values = reinterpret_cast<const float*>(block.tensors[inputs_[0].index].at(y, x));
    return kernels.spatial.broadcast_floats(values, pixel_count, pixel_bytes_ / 4, reinterpret_cast<float*>(out));
  }
  // Each chunk makes one pass over a segment, so the segment must fit in the L1 cache.
  const int segment_pixels = merged_pixel_count_ * std::max(16, (8 << 10) / (merged_pixel_count_ * pixel_bytes_));
  for (int pixel_offset = 0; pixel_offset < pixel_count; pixel_offset += segment_pixels) {
    for (size_t i = 0; i < inputs_.size(); ++i) {
      scratch[i] = {block.tensors[inputs_[i].index].at(y, x + pixel_offset),
                    ptrdiff_t{merged_pixel_count_} * inputs_[i].get_pixel_bytes()};
    }
    const int merged_count = divide_round_up(std::min(segment_pixels, pixel_count - pixel_offset), merged_pixel_count_);
    // Chunks are written in reverse order because the last one may overrun into the next pixel.
    for (size_t i = chunks_.size(); i-- > 0;) {
      const Chunk& chunk = chunks_[i];
      kernels.spatial.shuffle_bytes(
          scratch, &shuffles_[chunk.shuffles.begin], chunk.shuffles.size(), chunk.needs_shuffle, merged_count,
          out + ptrdiff_t{pixel_offset} * pixel_bytes_ + chunk.offset, ptrdiff_t{merged_pixel_count_} * pixel_bytes_);
    }
  }
}

}  // namespace octavo::ops
