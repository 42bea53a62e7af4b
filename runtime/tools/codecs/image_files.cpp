#include "runtime/tools/codecs/image_files.h"

#include <algorithm>
#include <utility>

#include "format/error.h"
#include "runtime/io/path.h"
#include "runtime/tools/common/system.h"

namespace octavo::tool {

ImageBuffer read_image(const std::string& path) {
  io::File file = io::open_for_reading(path);
  const std::optional<FileFormat> format = detect_format_by_first_byte(io::peek_byte(file.get(), path));
  if (!format || !is_image_format(*format)) {
    throw Error(ErrorKind::kUnsupported, "'" + path + "' is not a PNG, JPEG, TIFF or WebP file; convert it to one");
  }
  return ImageBuffer(*make_decoder(*format, std::move(file), path));
}

DirectoryListing list_directory(const std::string& directory) {
  std::error_code error;
  DirectoryListing listing;
  for (const auto& entry : std::filesystem::directory_iterator(io::to_path(directory), error)) {
    const std::string name = io::to_utf8(entry.path().filename());
    if (name.starts_with('.')) continue;
    const std::optional<FileFormat> format = detect_format_by_extension(name);
    std::error_code ignored_error;  // the decoder reports an unreadable file
    const bool is_image = format && is_image_format(*format) && !entry.is_directory(ignored_error);
    (is_image ? listing.image_paths : listing.other_paths).push_back(io::to_utf8(entry.path()));
  }
  if (error) throw Error(ErrorKind::kIo, "cannot list the directory '" + directory + "': " + error.message());
  std::sort(listing.image_paths.begin(), listing.image_paths.end());
  std::sort(listing.other_paths.begin(), listing.other_paths.end());
  return listing;
}

}  // namespace octavo::tool
