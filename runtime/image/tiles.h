// Blends the outputs of a fixed-size model's overlapping image tiles, which are distinct from the planner's tiles.
//
// Where two tiles overlap, each drops the quarter of the overlap next to its own border, which the network's padding
// distorts, and the half in between is a linear cross-fade: the seam. Tiles run row by row. A tile saves its part of
// the seams to its right and below, and the next tile there blends with that. So every pixel is written once, and only
// seams are buffered, in the engine's storage type.
#pragma once

#include "ops/row_io.h"
#include "runtime/image/run_config.h"

namespace octavo::image {

// One tile along one axis, in the result's coordinates. The three ranges are adjacent.
struct TileSpan {
  int origin = 0;  // of the tile's output
  ops::Range leading_seam;
  ops::Range interior;
  ops::Range trailing_seam;

  ops::Range get_extent() const { return {leading_seam.begin, trailing_seam.end}; }
};

TileSpan locate_tile(const format::TileLayout& tiles, const format::ImageScale& scale, int output_length,
                     int tile_index);

// Takes the network's output for one tile at a time, and writes the finished pixels within `region` to `destination`.
class TileBlender final : public ops::RowWriter {
 public:
  static size_t get_buffer_bytes(const RunConfig& config, ops::Region region);

  TileBlender(const RunConfig& config, ops::Region region, std::byte* buffer, const ops::RowWriter& destination);

  // Tiles come in row-major order. Returns false for one that has no pixel in the region.
  bool start_tile(format::Size tile_index);
  void write(int item_index, int y, ops::Range x, const std::byte* pixels) const override;

 private:
  // Double-buffered, since a tile reads its leading seam while it writes its trailing seam.
  struct Seams {
    format::Size size;
    size_t bytes = 0;  // of one of the two buffers, for the entire batch
    std::byte* data = nullptr;
  };
  static format::PerAxis<Seams> measure_seams(const RunConfig& config, ops::Region region);

  std::byte* get_seam_pixel(const Seams& seams, int tile_index, int item_index, int y, int x) const;
  void blend_pixels(const std::byte* previous_tile, const std::byte* current_tile, int pixel_count, int first_offset,
                    int increment, int seam_length, std::byte* output) const;
  void write_vertically(int item_index, int y, ops::Range x, const std::byte* pixels) const;

  const RunConfig& config_;
  ops::Region region_;
  const ops::RowWriter& destination_;
  size_t pixel_bytes_;
  format::PerAxis<Seams> seams_;  // `y` is between rows of tiles
  format::Size tile_index_;
  format::PerAxis<TileSpan> tile_;
};

}  // namespace octavo::image
