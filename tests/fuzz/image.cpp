// Fuzzes the tools' own image parsers: EXIF, XMP, PNG ancillary chunks, color spaces and TIFF samples.
#include <algorithm>
#include <cstdio>
#include <stdexcept>
#include <string>
#include <utility>

#include "format/error.h"
#include "runtime/tools/codecs/color_space.h"
#include "runtime/tools/codecs/exif_block.h"
#include "runtime/tools/codecs/formats.h"
#include "runtime/tools/codecs/metadata.h"
#include "runtime/tools/codecs/png_chunks.h"
#include "runtime/tools/codecs/tiff_file.h"
#include "tests/fuzz/target.h"

namespace octavo::testing {
namespace {

using namespace tool;

constexpr int64_t kMaxPixels = 1 << 16;
constexpr uint64_t kMaxBlockBytes = 1 << 20;

io::File make_temporary_file(Bytes bytes) {
  io::File file = open_temporary_file("input");
  std::fwrite(bytes.data(), 1, bytes.size(), file.get());
  if (std::fseek(file.get(), 0, SEEK_SET) != 0) throw std::runtime_error("cannot write a temporary file");
  return file;
}

void rewrite_metadata(const ImageHeader& source) {
  for (const FileFormat format : {FileFormat::kPng, FileFormat::kWebp}) {
    ImageHeader header = source;
    apply_exif_color_space(header.metadata.exif, header.color_space);
    filter_metadata(header.metadata, format == FileFormat::kPng);
    adapt_metadata(header.metadata, {7, 5}, format);
    const std::vector<uint8_t> block = serialize_exif(header.metadata.exif);
    if (serialize_exif(parse_exif(block)).size() > block.size()) throw std::logic_error("EXIF grows when it is copied");
    serialize_exif_for_tiff(header.metadata.exif, format == FileFormat::kPng);
    adapt_color_space(header.color_space, format == FileFormat::kWebp, format, "output");
    make_ancillary_chunks(header);
  }
}

// Parses `bytes` as EXIF, as XMP, and as PNG chunks without verifying their checksums.
void parse_blocks(Bytes bytes) {
  std::vector<PngChunk> chunks;
  for (size_t start = 8; start + 8 <= bytes.size();) {
    const size_t size = std::min<size_t>(read_big_endian(&bytes[start]), bytes.size() - start - 8);
    const Bytes data = bytes.subspan(start + 8, size);
    chunks.push_back({std::string(as_string_view(bytes.subspan(start + 4, 4))), {data.begin(), data.end()}});
    start += size + 12;
  }
  is_animated(chunks);
  ImageHeader header;
  parse_ancillary_chunks(chunks, header);
  if (header.metadata.exif.fields.empty()) header.metadata.exif = parse_exif(bytes);
  if (header.metadata.xmp.empty()) header.metadata.xmp = as_string_view(bytes);
  header.metadata.oriented_size = {3, 2};
  rewrite_metadata(header);
}

bool has_small_blocks(Bytes bytes) {
  const io::File stream = make_temporary_file(bytes);
  const TiffFile file(stream.get(), "input", "rm");
  return (TIFFIsTiled(file.get()) ? TIFFTileSize64(file.get()) : TIFFStripSize64(file.get())) <= kMaxBlockBytes;
}

void decode_file(Bytes bytes) {
  const std::optional<FileFormat> format = detect_format_by_first_byte(bytes[0]);
  if (!format || !is_image_format(*format)) return;
  const std::unique_ptr<Decoder> decoder = make_decoder(*format, make_temporary_file(bytes), "input");
  const ImageSize size = decoder->header().size;
  const bool is_small = int64_t{size.width} * size.height <= kMaxPixels;
  if (is_small && (format != FileFormat::kTiff || has_small_blocks(bytes))) const ImageBuffer image(*decoder);
  rewrite_metadata(decoder->header());
}

}  // namespace

void fuzz_one_input(std::span<const uint8_t> bytes) {
  if (bytes.empty()) return;
  for (const auto parse_input : {parse_blocks, decode_file}) {
    try {
      parse_input(bytes);
    } catch (const Error&) {
      continue;
    }
  }
}

}  // namespace octavo::testing
