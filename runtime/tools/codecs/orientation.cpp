#include "runtime/tools/codecs/orientation.h"

#include <cassert>
#include <cstring>
#include <utility>

#include "runtime/tools/codecs/exif.h"

namespace octavo::tool {
namespace {

inline void copy_strided_pixels(const uint8_t* source, ptrdiff_t stride, size_t pixel_bytes, int32_t pixel_count,
                                uint8_t* pixels) {
  for (int32_t x = 0; x < pixel_count; ++x) std::memcpy(pixels + x * pixel_bytes, source + x * stride, pixel_bytes);
}

class OrientedDecoder final : public Decoder {
 public:
  explicit OrientedDecoder(std::unique_ptr<Decoder> source_decoder)
      : source_decoder_(std::move(source_decoder)),
        orientation_(get_orientation(source_decoder_->header().metadata.exif)) {
    header_ = source_decoder_->header();
    if (is_transposed(orientation_)) std::swap(header_.size.width, header_.size.height);
    header_.metadata.oriented_size = header_.size;
  }

  void read_row(uint8_t* pixels) override {
    assert(row_index_ < header_.size.height);
    if (orientation_ == 1) return source_decoder_->read_row(pixels);
    if (!image_) {
      image_.emplace(*source_decoder_);
      source_decoder_.reset();
    }
    // `origin` is the stored pixel that maps to the top left; the strides are the byte offsets per output x and y.
    const ImageHeader& stored_header = image_->header();
    const bool starts_at_right = orientation_ == 2 || orientation_ == 3 || orientation_ >= 7;
    const bool starts_at_bottom = orientation_ == 3 || orientation_ == 4 || orientation_ == 6 || orientation_ == 7;
    const size_t pixel_bytes = stored_header.get_pixel_bytes();
    const uint8_t* origin = image_->get_row(starts_at_bottom ? stored_header.size.height - 1 : 0);
    if (starts_at_right) origin += stored_header.get_row_bytes() - pixel_bytes;
    ptrdiff_t x_stride = static_cast<ptrdiff_t>(pixel_bytes) * (starts_at_right ? -1 : 1);
    ptrdiff_t y_stride = static_cast<ptrdiff_t>(stored_header.get_row_bytes()) * (starts_at_bottom ? -1 : 1);
    if (is_transposed(orientation_)) std::swap(x_stride, y_stride);

    const uint8_t* source = origin + row_index_++ * y_stride;
    if (pixel_bytes == 3) {  // a constant size lets the compiler inline memcpy for RGB8
      copy_strided_pixels(source, x_stride, 3, header_.size.width, pixels);
    } else {
      copy_strided_pixels(source, x_stride, pixel_bytes, header_.size.width, pixels);
    }
  }

 private:
  std::unique_ptr<Decoder> source_decoder_;
  int orientation_;
  std::optional<ImageBuffer> image_;
  int32_t row_index_ = 0;
};

}  // namespace

std::unique_ptr<Decoder> apply_orientation(std::unique_ptr<Decoder> source_decoder) {
  return std::make_unique<OrientedDecoder>(std::move(source_decoder));
}

}  // namespace octavo::tool
