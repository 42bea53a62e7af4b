#include "runtime/tools/common/file_format.h"

#include <cctype>

#include "runtime/io/path.h"

namespace octavo::tool {

std::string get_lowercase_extension(const std::string& path) {
  std::string extension = io::to_utf8(io::to_path(path).extension());
  for (char& character : extension) character = static_cast<char>(std::tolower(static_cast<unsigned char>(character)));
  return extension.erase(0, 1);
}

std::optional<FileFormat> detect_format_by_extension(const std::string& path) {
  const std::string extension = get_lowercase_extension(path);
  if (extension == "png") return FileFormat::kPng;
  if (extension == "jpg" || extension == "jpeg" || extension == "jpe" || extension == "jfif") {
    return FileFormat::kJpeg;
  }
  if (extension == "tif" || extension == "tiff") return FileFormat::kTiff;
  if (extension == "webp") return FileFormat::kWebp;
  if (extension == "npy") return FileFormat::kNpy;
  if (extension == "y4m") return FileFormat::kY4m;
  for (const char* container : {"avi", "m2ts", "m4v", "mkv", "mov", "mp4", "mts", "ts", "webm"}) {
    if (extension == container) return FileFormat::kContainer;
  }
  return std::nullopt;
}

std::optional<FileFormat> detect_format_by_first_byte(int byte) {
  if (byte == 0x89) return FileFormat::kPng;
  if (byte == 0xFF) return FileFormat::kJpeg;
  if (byte == 'I' || byte == 'M') return FileFormat::kTiff;
  if (byte == 'R') return FileFormat::kWebp;
  if (byte == 0x93 || byte == 'P') return FileFormat::kNpy;  // 'P' starts an .npz, which open_npy() reports
  if (byte == 'Y') return FileFormat::kY4m;
  return std::nullopt;
}

}  // namespace octavo::tool
