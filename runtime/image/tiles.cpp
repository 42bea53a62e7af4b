#include "runtime/image/tiles.h"

#include <algorithm>
#include <cassert>
#include <cstring>

#include "runtime/image/padding.h"

namespace octavo::image {
namespace {

// Seams are blended on the stack, this many pixels at a time.
constexpr int kBlendPixels = 32;

struct BlendBuffer {
  // Writers may read one vector past the last pixel.
  alignas(ops::kAlignment) std::byte pixels[sizeof(float) * kMaxChannels * kBlendPixels + ops::kAlignment] = {};
};

int get_seam_length(const format::TileLayout& tiles, const format::ImageScale& scale) {
  const int overlap = scale.scale_length(tiles.overlap);
  return overlap - overlap / 4 * 2;
}

template <class Visitor>
void for_each_blend_chunk(ops::Range x, Visitor visitor) {
  for (int begin = x.begin; begin < x.end; begin += kBlendPixels) {
    visitor(ops::Range{begin, std::min(begin + kBlendPixels, x.end)});
  }
}

}  // namespace

TileSpan locate_tile(const format::TileLayout& tiles, const format::ImageScale& scale, int output_length,
                     int tile_index) {
  assert(tile_index >= 0 && tile_index < tiles.count);
  const auto get_seam_after = [&](int previous_index) -> ops::Range {
    if (previous_index < 0) return {0, 0};
    if (previous_index + 1 == tiles.count) return {output_length, output_length};
    const int end =
        scale.scale_length(tiles.get_origin(previous_index) + tiles.length) - scale.scale_length(tiles.overlap) / 4;
    return {end - get_seam_length(tiles, scale), end};
  };
  const ops::Range leading_seam = get_seam_after(tile_index - 1);
  const ops::Range trailing_seam = get_seam_after(tile_index);
  return {scale.scale_length(tiles.get_origin(tile_index)),
          leading_seam,
          {leading_seam.end, trailing_seam.begin},
          trailing_seam};
}

format::PerAxis<TileBlender::Seams> TileBlender::measure_seams(const RunConfig& config, ops::Region region) {
  const format::ImageSizeRule& size = config.size;
  const auto measure_seam = [&](format::Size extent) {
    const size_t bytes = config.get_output_pixel_bytes() * config.get_batch_size() * extent.y * extent.x;
    return Seams{extent, ops::round_up<size_t>(bytes, ops::kAlignment)};
  };
  return {measure_seam({get_seam_length(size.tiles.y, size.scale.y), region.x.size()}),
          measure_seam({size.get_tile_output_size().y, get_seam_length(size.tiles.x, size.scale.x)})};
}

size_t TileBlender::get_buffer_bytes(const RunConfig& config, ops::Region region) {
  const format::PerAxis<Seams> seams = measure_seams(config, region);
  return 2 * (seams.y.bytes + seams.x.bytes);
}

TileBlender::TileBlender(const RunConfig& config, ops::Region region, std::byte* buffer,
                         const ops::RowWriter& destination)
    : config_(config),
      region_(region),
      destination_(destination),
      pixel_bytes_(config.get_output_pixel_bytes()),
      seams_(measure_seams(config, region)) {
  seams_.y.data = buffer;
  seams_.x.data = buffer + 2 * seams_.y.bytes;
}

bool TileBlender::start_tile(format::Size tile_index) {
  const format::ImageSizeRule& size = config_.size;
  tile_index_ = tile_index;
  tile_ = {locate_tile(size.tiles.y, size.scale.y, size.output_size.y, tile_index.y),
           locate_tile(size.tiles.x, size.scale.x, size.output_size.x, tile_index.x)};
  return !ops::intersect(tile_.y.get_extent(), region_.y).empty() &&
         !ops::intersect(tile_.x.get_extent(), region_.x).empty();
}

std::byte* TileBlender::get_seam_pixel(const Seams& seams, int tile_index, int item_index, int y, int x) const {
  assert(y >= 0 && y < seams.size.y && x >= 0 && x < seams.size.x);
  return seams.data + tile_index % 2 * seams.bytes +
         ((size_t{1} * item_index * seams.size.y + y) * seams.size.x + x) * pixel_bytes_;
}

// Pixel i is at offset `first_offset + i * increment` in a seam of `seam_length` pixels.
void TileBlender::blend_pixels(const std::byte* previous_tile, const std::byte* current_tile, int pixel_count,
                               int first_offset, int increment, int seam_length, std::byte* output) const {
  const int channel_count = config_.output.channel_count;
  for (int pixel_index = 0; pixel_index < pixel_count; ++pixel_index) {
    const float weight =
        (static_cast<float>(first_offset + pixel_index * increment) + 0.5F) / static_cast<float>(seam_length);
    const auto interpolate = [weight](float from, float to) { return from + (to - from) * weight; };
    for (int i = pixel_index * channel_count; i < (pixel_index + 1) * channel_count; ++i) {
      if (config_.output.has_quantized_storage) {
        const float value =
            interpolate(std::to_integer<uint8_t>(previous_tile[i]), std::to_integer<uint8_t>(current_tile[i]));
        output[i] = static_cast<std::byte>(static_cast<int>(2 * value + 1) / 2);
      } else {
        reinterpret_cast<float*>(output)[i] = interpolate(reinterpret_cast<const float*>(previous_tile)[i],
                                                          reinterpret_cast<const float*>(current_tile)[i]);
      }
    }
  }
}

void TileBlender::write(int item_index, int y, ops::Range x, const std::byte* pixels) const {
  const int tile_row = y - config_.size.offset.y;
  const int row = tile_row + tile_.y.origin;
  if (ops::intersect({row, row + 1}, ops::intersect(tile_.y.get_extent(), region_.y)).empty()) return;
  const ops::Range columns = translate(x, tile_.x.origin - config_.size.offset.x);
  const auto clip_range = [&](ops::Range segment) {
    return ops::intersect(ops::intersect(segment, columns), region_.x);
  };
  const auto get_pixels = [&](ops::Range segment) { return pixels + (segment.begin - columns.begin) * pixel_bytes_; };

  for_each_blend_chunk(clip_range(tile_.x.leading_seam), [&](ops::Range segment) {
    BlendBuffer buffer;
    const int seam_offset = segment.begin - tile_.x.leading_seam.begin;
    blend_pixels(get_seam_pixel(seams_.x, tile_index_.x, item_index, tile_row, seam_offset), get_pixels(segment),
                 segment.size(), seam_offset, 1, seams_.x.size.x, buffer.pixels);
    write_vertically(item_index, row, segment, buffer.pixels);
  });
  if (const ops::Range segment = clip_range(tile_.x.interior); !segment.empty())
    write_vertically(item_index, row, segment, get_pixels(segment));
  if (const ops::Range segment = clip_range(tile_.x.trailing_seam); !segment.empty()) {
    std::memcpy(
        get_seam_pixel(seams_.x, tile_index_.x + 1, item_index, tile_row, segment.begin - tile_.x.trailing_seam.begin),
        get_pixels(segment), segment.size() * pixel_bytes_);
  }
}

// Takes pixels that are blended horizontally already, in the result's coordinates.
void TileBlender::write_vertically(int item_index, int y, ops::Range x, const std::byte* pixels) const {
  if (y >= tile_.y.trailing_seam.begin) {
    std::memcpy(get_seam_pixel(seams_.y, tile_index_.y + 1, item_index, y - tile_.y.trailing_seam.begin,
                               x.begin - region_.x.begin),
                pixels, x.size() * pixel_bytes_);
    return;
  }
  if (y >= tile_.y.interior.begin) return destination_.write(item_index, y, x, pixels);
  const int seam_offset = y - tile_.y.leading_seam.begin;
  for_each_blend_chunk(x, [&](ops::Range segment) {
    BlendBuffer buffer;
    blend_pixels(get_seam_pixel(seams_.y, tile_index_.y, item_index, seam_offset, segment.begin - region_.x.begin),
                 pixels + (segment.begin - x.begin) * pixel_bytes_, segment.size(), seam_offset, 0, seams_.y.size.y,
                 buffer.pixels);
    destination_.write(item_index, y, segment, buffer.pixels);
  });
}

}  // namespace octavo::image
