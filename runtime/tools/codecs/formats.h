// The decoder and encoder of each format, and their shared errors. These decoders do not apply the EXIF orientation.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "runtime/tools/codecs/codec.h"

namespace octavo::tool {

std::unique_ptr<Decoder> make_png_decoder(io::File file, const std::string& path);
std::unique_ptr<Decoder> make_jpeg_decoder(io::File file, const std::string& path);
std::unique_ptr<Decoder> make_tiff_decoder(io::File file, const std::string& path);
std::unique_ptr<Decoder> make_webp_decoder(io::File file, const std::string& path);

std::unique_ptr<Encoder> make_png_encoder(io::AtomicFile& file, const ImageHeader& header,
                                          const EncoderOptions& options);
std::unique_ptr<Encoder> make_jpeg_encoder(io::AtomicFile& file, const ImageHeader& header,
                                           const EncoderOptions& options);
std::unique_ptr<Encoder> make_tiff_encoder(io::AtomicFile& file, const ImageHeader& header,
                                           const EncoderOptions& options);
std::unique_ptr<Encoder> make_webp_encoder(io::AtomicFile& file, const ImageHeader& header,
                                           const EncoderOptions& options);

inline constexpr const char* kTruncatedFileMessage = "the file is truncated; copy or save it again";

[[noreturn]] void throw_read_error(const std::string& path, const std::string& cause);
[[noreturn]] void throw_write_error(const std::string& path, const std::string& cause);
[[noreturn]] void throw_animation_unsupported(const std::string& path);

// Throws an Error if the image is empty or exceeds the library's max extent.
ImageSize validate_image_size(uint32_t width, uint32_t height, const std::string& path);

// Throws an Error that names `format_name` if the width or height exceeds `max_extent`.
void require_max_extent(int32_t max_extent, ImageSize size, const char* format_name, const std::string& path);

}  // namespace octavo::tool
