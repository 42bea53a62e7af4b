#include "runtime/tools/codecs/deflate.h"

#define ZLIB_CONST
#include <zlib.h>

#include <cassert>
#include <new>
#include <stdexcept>

namespace octavo::tool {
namespace {

void append_deflate_blocks(Bytes bytes, int level, int strategy, ByteBuffer& compressed) {
  assert(level >= 0 && level <= 9);
  constexpr int kMemoryLevel = 8;                                  // zlib's default
  const size_t capacity = bytes.size() + bytes.size() / 8 + 1024;  // incompressible input becomes stored blocks
  z_stream stream{};
  stream.next_in = bytes.data();
  stream.avail_in = static_cast<uInt>(bytes.size());
  stream.next_out = compressed.reserve_tail(capacity);
  stream.avail_out = static_cast<uInt>(capacity);
  if (deflateInit2(&stream, level, Z_DEFLATED, -MAX_WBITS, kMemoryLevel, strategy) != Z_OK) throw std::bad_alloc();
  const int status = deflate(&stream, Z_SYNC_FLUSH);
  deflateEnd(&stream);
  if (status != Z_OK || stream.avail_out == 0) throw std::logic_error("zlib could not compress");
  compressed.commit_tail(stream.total_out);
}

bool has_zero_runs(Bytes bytes) {
  constexpr size_t kWordsPerZeroWord = 16;
  const size_t word_count = bytes.size() / sizeof(uint64_t);
  size_t zero_word_count = 0;
  for (size_t i = 0; i < word_count; ++i) zero_word_count += load_unaligned<uint64_t>(bytes.data(), i) == 0 ? 1 : 0;
  return zero_word_count * kWordsPerZeroWord > word_count;
}

// The filtered rows of a photo resemble noise, on which match search takes twice as long as Huffman coding alone and
// makes the output 25% larger. Flat areas need run-length matches, and repeated patterns such as text and textures need
// match search. The strategy that compresses a sample of `bytes` better is selected.
int select_level_1_strategy(Bytes bytes) {
  constexpr size_t kBytesPerSampledByte = 32;
  const Bytes sample = bytes.subspan(bytes.size() / 2, bytes.size() / kBytesPerSampledByte);
  const auto measure_size = [&](int strategy) {
    ByteBuffer compressed;
    append_deflate_blocks(sample, 1, strategy, compressed);
    return compressed.size();
  };
  const int fallback_strategy = has_zero_runs(bytes) ? Z_RLE : Z_HUFFMAN_ONLY;
  return measure_size(Z_DEFAULT_STRATEGY) < measure_size(fallback_strategy) ? Z_DEFAULT_STRATEGY : fallback_strategy;
}

}  // namespace

std::array<uint8_t, 6> make_zlib_trailer(uint32_t adler) {
  const std::array<uint8_t, 4> checksum = to_big_endian(adler);
  return {0x03, 0x00, checksum[0], checksum[1], checksum[2], checksum[3]};  // an empty final block, then the checksum
}

void deflate_segment(Bytes segment, int level, ByteBuffer& compressed) {
  append_deflate_blocks(segment, level, level == 1 ? select_level_1_strategy(segment) : Z_FILTERED, compressed);
}

uint32_t compute_adler32(Bytes bytes) { return static_cast<uint32_t>(adler32_z(1, bytes.data(), bytes.size())); }

uint32_t combine_adler32(uint32_t first_adler, uint32_t second_adler, size_t second_size) {
  return static_cast<uint32_t>(adler32_combine(first_adler, second_adler, static_cast<z_off_t>(second_size)));
}

void zlib_compress(Bytes bytes, int level, ByteBuffer& compressed) {
  compressed.append(kZlibHeader);
  deflate_segment(bytes, level, compressed);
  compressed.append(make_zlib_trailer(compute_adler32(bytes)));
}

std::optional<std::vector<uint8_t>> zlib_decompress(Bytes compressed, size_t max_bytes) {
  std::vector<uint8_t> bytes;
  for (size_t capacity = 4 * compressed.size() + 1024;; capacity *= 4) {
    bytes.resize(std::min(capacity, max_bytes));
    uLongf size = static_cast<uLongf>(bytes.size());
    const int status = uncompress(bytes.data(), &size, compressed.data(), static_cast<uLong>(compressed.size()));
    if (status == Z_BUF_ERROR && capacity < max_bytes) continue;
    if (status != Z_OK) return std::nullopt;
    bytes.resize(size);
    return bytes;
  }
}

}  // namespace octavo::tool
