// The file formats that the tools read and write.
#pragma once

#include <optional>
#include <string>

namespace octavo::tool {

enum class FileFormat { kPng, kJpeg, kTiff, kWebp, kNpy, kY4m, kContainer };

inline bool is_video_format(FileFormat format) {
  return format == FileFormat::kY4m || format == FileFormat::kContainer;
}
inline bool is_image_format(FileFormat format) { return format != FileFormat::kNpy && !is_video_format(format); }

// Excludes the dot.
std::string get_lowercase_extension(const std::string& path);

// Case-insensitive.
std::optional<FileFormat> detect_format_by_extension(const std::string& path);

// The first byte is unique to each format, and ungetc() can restore one byte even on a pipe. Each reader validates the
// rest of its signature.
std::optional<FileFormat> detect_format_by_first_byte(int byte);

}  // namespace octavo::tool
