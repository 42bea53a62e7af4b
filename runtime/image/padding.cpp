#include "runtime/image/padding.h"

#include <algorithm>
#include <cassert>
#include <cstring>

namespace octavo::image {

void PaddedReader::read(int item_index, int y, ops::Range x, std::byte* pixels) const {
  assert(source != nullptr && !x.empty());
  const ops::Range requested_range = translate(x, origin.x);
  const auto get_pixel = [&](int index) { return pixels + index * pixel_bytes; };
  const int source_item = has_batch ? item_index : 0;
  if (wrap_margin != format::Size{}) {
    return for_each_wrapped_segment(
        size, wrap_margin, y + origin.y, requested_range,
        [&](int row, ops::Range columns, int offset) { source->read(source_item, row, columns, get_pixel(offset)); });
  }
  const ops::Range clamped_range{std::clamp(requested_range.begin, 0, size.x - 1),
                                 std::clamp(requested_range.end, 1, size.x)};
  const int first_index = std::clamp(clamped_range.begin - requested_range.begin, 0, x.size() - 1);
  const int last_index = first_index + clamped_range.size() - 1;
  source->read(source_item, std::clamp(y + origin.y, 0, size.y - 1), clamped_range, get_pixel(first_index));
  for (int index = 0; index < first_index; ++index) std::memcpy(get_pixel(index), get_pixel(first_index), pixel_bytes);
  for (int index = last_index + 1; index < x.size(); ++index)
    std::memcpy(get_pixel(index), get_pixel(last_index), pixel_bytes);
}

void CroppingWriter::write(int item_index, int y, ops::Range x, const std::byte* pixels) const {
  destination_.write(item_index, y - offset_.y, translate(x, -offset_.x), pixels);
}

void CroppingWriter::write_from_buffer(int item_index, int y, ops::Range x, const ops::RowBuffer& rows) const {
  ops::RowBuffer translated_rows = rows;
  translated_rows.height -= offset_.y;
  translated_rows.first_row -= offset_.y;
  translated_rows.first_column -= offset_.x;
  destination_.write_from_buffer(item_index, y - offset_.y, translate(x, -offset_.x), translated_rows);
}

}  // namespace octavo::image
