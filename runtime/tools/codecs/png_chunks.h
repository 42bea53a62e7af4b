// Parses and builds PNG ancillary chunks. libpng discards color space chunks that it considers inconsistent and does
// not support the newer ones, so it is configured to return these chunks unparsed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/tools/codecs/bytes.h"
#include "runtime/tools/codecs/image_header.h"

namespace octavo::tool {

// Null-separated, as png_set_keep_unknown_chunks() requires.
inline constexpr char kAncillaryChunkNames[] =
    "acTL\0fcTL\0iCCP\0cICP\0sRGB\0gAMA\0cHRM\0mDCV\0cLLI\0pHYs\0eXIf\0tEXt\0zTXt\0iTXt";

// Chunks beyond these limits are ignored. The size limit applies before and after decompression.
inline constexpr size_t kMaxAncillaryChunkBytes = size_t{64} << 20;
inline constexpr size_t kMaxAncillaryChunkCount = 1000;

const PngChunk* find_chunk(std::span<const PngChunk> chunks, std::string_view name);

uint32_t compute_chunk_crc(std::string_view name, Bytes data);

// Reads the EXIF and text chunks from the current offset, which must be the start of a chunk, to the end of `file`.
std::vector<PngChunk> read_trailing_chunks(std::FILE* file);

bool is_animated(std::span<const PngChunk> chunks);

// Sets the header's color space and metadata. As in a viewer, a damaged chunk is ignored.
void parse_ancillary_chunks(std::span<const PngChunk> chunks, ImageHeader& header);
std::vector<PngChunk> make_ancillary_chunks(const ImageHeader& header);

// As UTF-8. Empty if there is no text with this keyword.
std::string find_text(std::span<const PngChunk> chunks, std::string_view keyword);

}  // namespace octavo::tool
