#include "runtime/tools/codecs/formats.h"

#include <algorithm>
#include <cassert>
#include <utility>

#include "format/error.h"
#include "format/limits.h"
#include "format/text.h"
#include "runtime/tools/codecs/color_space.h"
#include "runtime/tools/codecs/metadata.h"
#include "runtime/tools/codecs/orientation.h"

namespace octavo::tool {

std::unique_ptr<Decoder> make_decoder(FileFormat format, io::File file, const std::string& path) {
  assert(is_image_format(format));
  if (format == FileFormat::kPng) return apply_orientation(make_png_decoder(std::move(file), path));
  if (format == FileFormat::kJpeg) return apply_orientation(make_jpeg_decoder(std::move(file), path));
  if (format == FileFormat::kTiff) return apply_orientation(make_tiff_decoder(std::move(file), path));
  return apply_orientation(make_webp_decoder(std::move(file), path));
}

std::unique_ptr<Encoder> make_encoder(FileFormat format, io::AtomicFile& file, ImageHeader header,
                                      const EncoderOptions& options) {
  assert(is_image_format(format) && header.type == select_sample_type(format, header.type));
  const bool is_stored_as_color = header.is_color() || format == FileFormat::kWebp;
  apply_exif_color_space(header.metadata.exif, header.color_space);
  if (options.strip_metadata) header.metadata = {};
  filter_metadata(header.metadata, options.keep_location);
  adapt_color_space(header.color_space, is_stored_as_color, format, file.path());
  adapt_metadata(header.metadata, header.size, format);
  if (format == FileFormat::kPng) return make_png_encoder(file, header, options);
  if (format == FileFormat::kJpeg) return make_jpeg_encoder(file, header, options);
  if (format == FileFormat::kTiff) return make_tiff_encoder(file, header, options);
  return make_webp_encoder(file, header, options);
}

void throw_read_error(const std::string& path, const std::string& cause) {
  throw Error(ErrorKind::kIo, "cannot read '" + path + "': " + cause);
}

void throw_write_error(const std::string& path, const std::string& cause) {
  throw Error(ErrorKind::kIo, "cannot write '" + path + "': " + cause);
}

void throw_animation_unsupported(const std::string& path) {
  throw_read_error(
      path, "it is animated, and all frames but one would be lost; save each frame as a file, or convert it to .y4m");
}

ImageSize validate_image_size(uint32_t width, uint32_t height, const std::string& path) {
  if (std::min(width, height) == 0) throw_read_error(path, "it has no pixels");
  if (std::max(width, height) > format::kMaxImageDimension) {
    throw Error(ErrorKind::kInvalidArgument, "'" + path + "' is " + std::to_string(width) + "x" +
                                                 std::to_string(height) + ", which exceeds the limit of " +
                                                 std::to_string(format::kMaxImageDimension) +
                                                 " pixels per dimension. Use a smaller image");
  }
  return {static_cast<int32_t>(width), static_cast<int32_t>(height)};
}

void require_max_extent(int32_t max_extent, ImageSize size, const char* format_name, const std::string& path) {
  if (std::max(size.width, size.height) <= max_extent) return;
  throw_write_error(path, "the output is " + format::format_size({size.height, size.width}) + ", which exceeds " +
                              format_name + "'s limit of " + std::to_string(max_extent) +
                              " pixels per dimension; write a .png or .tif file");
}

}  // namespace octavo::tool
