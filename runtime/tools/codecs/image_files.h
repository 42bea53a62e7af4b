// Reads and lists image files by path, in any supported format. Failures throw an Error that names the file.
#pragma once

#include <string>
#include <vector>

#include "runtime/tools/codecs/codec.h"

namespace octavo::tool {

// Applies the EXIF orientation. The samples may be 8-bit, 16-bit or float, and gray or color, with or without alpha.
ImageBuffer read_image(const std::string& path);

// Sorted paths, without those of hidden entries.
struct DirectoryListing {
  std::vector<std::string> image_paths;  // the files with the extension of a supported image format
  std::vector<std::string> other_paths;  // the remaining files, and the subdirectories
};
DirectoryListing list_directory(const std::string& directory);

inline std::vector<std::string> list_images(const std::string& directory) {
  return list_directory(directory).image_paths;
}

}  // namespace octavo::tool
