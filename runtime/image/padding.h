// Translates between image and network coordinates, which differ by a padding margin or a tile origin.
#pragma once

#include <algorithm>

#include "format/size.h"
#include "ops/row_io.h"

namespace octavo::image {

// For an image of `size` that is extended periodically by `margin` at each edge, splits columns `x` of row `y` where
// they wrap. Calls visitor(row, columns, offset) with each segment's coordinates in the image and its offset in `x`.
// Positions beyond the margin replicate its edge.
template <class Visitor>
void for_each_wrapped_segment(format::Size size, format::Size margin, int y, ops::Range x, Visitor visitor) {
  const auto wrap_position = [](int position, int length, int margin_length) {
    return ((std::clamp(position - margin_length, -margin_length, length + margin_length - 1) % length) + length) %
           length;
  };
  const int row = wrap_position(y, size.y, margin.y);
  for (int begin = x.begin; begin < x.end;) {
    const int column = wrap_position(begin, size.x, margin.x);
    const int available_count = begin < 0 ? 1 : std::max(size.x + 2 * margin.x - begin, 1);
    const int pixel_count = std::min({x.end - begin, size.x - column, available_count});
    visitor(row, ops::Range{column, column + pixel_count}, begin - x.begin);
    begin += pixel_count;
  }
}

// Reads `source`, which has `size` pixels, offset by `origin`. Positions outside it replicate the edge.
struct PaddedReader final : ops::RowReader {
  const ops::RowReader* source = nullptr;
  format::Size size;
  format::Size origin;
  format::Size wrap_margin;  // extends `source` periodically before all that
  size_t pixel_bytes = 0;
  bool has_batch = false;  // if false, item 0 of `source` is broadcast to all batch items

  void read(int item_index, int y, ops::Range x, std::byte* pixels) const override;
};

// Maps the network's output pixel at `offset` to pixel (0, 0) of `destination`.
class CroppingWriter final : public ops::RowWriter {
 public:
  CroppingWriter(const ops::RowWriter& destination, format::Size offset) : destination_(destination), offset_(offset) {}
  void write(int item_index, int y, ops::Range x, const std::byte* pixels) const override;
  void write_from_buffer(int item_index, int y, ops::Range x, const ops::RowBuffer& rows) const override;

 private:
  const ops::RowWriter& destination_;
  format::Size offset_;
};

inline ops::Range translate(ops::Range range, int distance) { return {range.begin + distance, range.end + distance}; }

}  // namespace octavo::image
