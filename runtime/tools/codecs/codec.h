// Reads and writes image files as rows of interleaved samples. Failures throw an Error that names the file.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "runtime/tools/codecs/image_header.h"
#include "runtime/tools/common/atomic_file.h"
#include "runtime/tools/common/file_format.h"
#include "runtime/tools/common/npy.h"

namespace octavo::tool {

// Yields the rows from top to bottom, with the EXIF orientation applied.
class Decoder {
 public:
  virtual ~Decoder() = default;
  const ImageHeader& header() const { return header_; }
  virtual void read_row(uint8_t* pixels) = 0;

 protected:
  ImageHeader header_;
};

class Encoder {
 public:
  virtual ~Encoder() = default;
  virtual void write_row(const uint8_t* pixels) = 0;
  virtual void finish() = 0;
};

struct EncoderOptions {
  int compression_level = 1;  // 0 to 9, for the lossless formats
  int jpeg_quality = 95;
  std::optional<int> webp_quality;  // lossless if empty
  bool strip_metadata = false;
  bool keep_location = false;
  int thread_count = 1;  // does not affect the encoded bytes
};

// Reads only the header.
std::unique_ptr<Decoder> make_decoder(FileFormat format, io::File file, const std::string& path);

// `format` must support header.type; see select_sample_type().
std::unique_ptr<Encoder> make_encoder(FileFormat format, io::AtomicFile& file, ImageHeader header,
                                      const EncoderOptions& options);

// Returns `requested_type` if `format` supports it, and otherwise the format's most precise type.
inline octavo_type select_sample_type(FileFormat format, octavo_type requested_type) {
  if (format == FileFormat::kTiff || requested_type == OCTAVO_UINT8) return requested_type;
  return format == FileFormat::kPng ? OCTAVO_UINT16 : OCTAVO_UINT8;
}

// An entire image in memory.
class ImageBuffer {
 public:
  explicit ImageBuffer(const ImageHeader& header)
      : header_(header),
        bytes_(OCTAVO_UINT8, {2, {header.size.height, static_cast<int64_t>(header.get_row_bytes())}}),
        image_{bytes_.tensor().data, header.size.width, header.size.height, header.channels, header.type} {}
  explicit ImageBuffer(Decoder& decoder) : ImageBuffer(decoder.header()) {
    for (int32_t y = 0; y < image_.height; ++y) decoder.read_row(get_row(y));
  }

  const ImageHeader& header() const { return header_; }
  const octavo_image& image() const { return image_; }
  uint8_t* get_row(int32_t y) const { return static_cast<uint8_t*>(image_.data) + y * header_.get_row_bytes(); }

  void write_rows(Encoder& encoder) const {
    for (int32_t y = 0; y < image_.height; ++y) encoder.write_row(get_row(y));
    encoder.finish();
  }

 private:
  ImageHeader header_;
  io::Array bytes_;
  octavo_image image_;
};

}  // namespace octavo::tool
