// zlib streams whose segments are compressed independently, and therefore in parallel.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "runtime/tools/codecs/bytes.h"

namespace octavo::tool {

// A stream is kZlibHeader, any number of segments, and a trailer with the Adler-32 of all uncompressed bytes.
inline constexpr std::array<uint8_t, 2> kZlibHeader{0x78, 0x01};
std::array<uint8_t, 6> make_zlib_trailer(uint32_t adler);

// Appends non-final deflate blocks that reference no earlier data and end on a byte boundary. `level` is zlib's
// compression level; level 1 selects a strategy from the content.
void deflate_segment(Bytes segment, int level, ByteBuffer& compressed);

uint32_t compute_adler32(Bytes bytes);
uint32_t combine_adler32(uint32_t first_adler, uint32_t second_adler, size_t second_size);

// Appends a complete stream.
void zlib_compress(Bytes bytes, int level, ByteBuffer& compressed);

// Returns nullopt if the stream is damaged or expands to more than `max_bytes`.
std::optional<std::vector<uint8_t>> zlib_decompress(Bytes compressed, size_t max_bytes);

}  // namespace octavo::tool
