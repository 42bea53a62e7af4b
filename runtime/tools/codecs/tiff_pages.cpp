#include "runtime/tools/codecs/tiff_pages.h"

#include <cstdlib>
#include <string_view>
#include <vector>

#include "runtime/tools/codecs/formats.h"

namespace octavo::tool {
namespace {

std::vector<uint64_t> get_subdirectory_offsets(const TiffFile& file) {
  uint16_t entry_count = 0;
  const uint64_t* offsets = nullptr;
  if (!TIFFGetField(file.get(), TIFFTAG_SUBIFD, &entry_count, &offsets)) return {};
  return {offsets, offsets + entry_count};
}

// MetaMorph's UIC2 tag has one entry per frame.
bool is_metamorph_stack(const TiffFile& file) {
  constexpr uint32_t kUic2Tag = 33629;
  uint32_t entry_count = 0;
  const void* entries = nullptr;
  return TIFFGetField(file.get(), kUic2Tag, &entry_count, &entries) && entry_count > 1;
}

// These programs may store the frames of a stack after the first, without directories of their own.
bool has_contiguous_frames(const TiffFile& file) {
  constexpr std::string_view kImageCountKey = "\nimages=";
  const std::string_view description = file.get_field<const char*>(TIFFTAG_IMAGEDESCRIPTION, "");
  if (const size_t key_offset = description.find(kImageCountKey);
      key_offset != std::string_view::npos && description.starts_with("ImageJ=")) {
    return std::strtol(description.data() + key_offset + kImageCountKey.size(), nullptr, 10) > 1;
  }
  const bool is_tifffile_stack =
      description.starts_with("{\"shape\"") && description.find("\"truncated\": true") != std::string_view::npos;
  return is_tifffile_stack || is_metamorph_stack(file) || file.get_field<uint32_t>(TIFFTAG_IMAGEDEPTH) > 1;
}

// A directory that libtiff rejects is often a thumbnail's. One past the end of the file may be a lost page or mask.
bool read_next_directory(TiffFile& file) {
  file.clear_errors();
  const bool succeeded = TIFFReadDirectory(file.get()) != 0;
  file.require_success(succeeded || !file.is_truncated());
  return succeeded;
}

[[noreturn]] void reject_multiple_pages(const TiffFile& file) {
  throw_read_error(file.path(), "it has several pages or frames, and all but one would be lost; save each as a file");
}

}  // namespace

std::optional<uint64_t> inspect_tiff_pages(TiffFile& file) {
  const auto has_subfile_type = [&](uint32_t flag) {
    return (file.get_field<uint32_t>(TIFFTAG_SUBFILETYPE) & flag) != 0;
  };
  const std::vector<uint64_t> subdirectory_offsets = get_subdirectory_offsets(file);
  if (has_subfile_type(FILETYPE_REDUCEDIMAGE) && !subdirectory_offsets.empty()) {
    throw_read_error(file.path(),
                     "it starts with a preview, as a camera's raw file does; export the full-resolution image");
  }
  if (has_contiguous_frames(file)) reject_multiple_pages(file);

  std::optional<uint64_t> mask_offset;
  const auto inspect_directory = [&] {
    if (has_subfile_type(FILETYPE_REDUCEDIMAGE)) return;
    if (!has_subfile_type(FILETYPE_MASK) || mask_offset) reject_multiple_pages(file);
    mask_offset = TIFFCurrentDirOffset(file.get());
  };
  while (read_next_directory(file)) inspect_directory();
  for (const uint64_t offset : subdirectory_offsets) {
    if (TIFFSetSubDirectory(file.get(), offset)) inspect_directory();
  }
  return mask_offset;
}

}  // namespace octavo::tool
