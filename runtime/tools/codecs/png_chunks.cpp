#include "runtime/tools/codecs/png_chunks.h"

#include <zlib.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <initializer_list>
#include <iterator>
#include <optional>
#include <utility>

#include "runtime/tools/codecs/deflate.h"
#include "runtime/tools/codecs/exif_block.h"
#include "runtime/tools/codecs/metadata.h"
#include "runtime/tools/codecs/metadata_allow_list.h"
#include "runtime/tools/common/system.h"

namespace octavo::tool {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kXmpKeyword = "XML:com.adobe.xmp";
constexpr double kInchesPerMeter = 1 / 0.0254;
constexpr std::pair<std::string_view, size_t> kColorChunkSizes[] = {{"cICP", 4},  {"sRGB", 1},  {"gAMA", 4},
                                                                    {"cHRM", 32}, {"mDCV", 24}, {"cLLI", 8}};

bool is_text_chunk(std::string_view name) { return name == "tEXt" || name == "zTXt" || name == "iTXt"; }

// Removes and returns the first `byte_count` bytes, or all if there are fewer.
std::string_view consume_bytes(std::string_view& remaining_text, size_t byte_count) {
  const std::string_view prefix = remaining_text.substr(0, byte_count);
  remaining_text.remove_prefix(prefix.size());
  return prefix;
}

std::string_view consume_until(std::string_view& remaining_text, char delimiter) {
  const std::string_view prefix = consume_bytes(remaining_text, remaining_text.find(delimiter));
  consume_bytes(remaining_text, 1);
  return prefix;
}

std::string_view get_keyword(const PngChunk& chunk) {
  std::string_view remaining_text = as_string_view(chunk.data);
  return consume_until(remaining_text, '\0');
}

// Accepts a text chunk or iCCP, which has the layout of zTXt.
std::vector<uint8_t> decode_chunk_content(const PngChunk& chunk) {
  std::string_view remaining_text = as_string_view(chunk.data);
  consume_until(remaining_text, '\0');
  bool is_compressed = chunk.name != "tEXt";
  if (chunk.name == "iTXt") {
    is_compressed = consume_bytes(remaining_text, 2).starts_with('\1');
    consume_until(remaining_text, '\0');  // the language tag and the translated keyword
    consume_until(remaining_text, '\0');
  } else if (is_compressed) {
    consume_bytes(remaining_text, 1);
  }
  if (!is_compressed) return {remaining_text.begin(), remaining_text.end()};
  return zlib_decompress(as_byte_span(remaining_text), kMaxAncillaryChunkBytes).value_or(std::vector<uint8_t>());
}

// ImageMagick stores EXIF and XMP as text: an empty line, a name, a length, and lines of hexadecimal digits.
std::vector<uint8_t> find_raw_profile(std::span<const PngChunk> chunks, const std::string& name) {
  std::string digits = find_text(chunks, "Raw profile type " + name);
  std::string_view remaining_text = digits;
  for (int line_index = 0; line_index < 3; ++line_index) consume_until(remaining_text, '\n');
  digits.erase(0, digits.size() - remaining_text.size());
  std::erase(digits, '\n');
  std::vector<uint8_t> bytes(digits.size() / 2);
  for (size_t i = 0; i < bytes.size(); ++i) std::from_chars(&digits[2 * i], &digits[2 * i] + 2, bytes[i], 16);
  return bytes;
}

bool is_allowed_text(const PngChunk& chunk) {
  return is_text_chunk(chunk.name) && is_allowed_png_keyword(get_keyword(chunk));
}

Exif find_exif(std::span<const PngChunk> chunks) {
  if (const PngChunk* chunk = find_chunk(chunks, "eXIf")) return parse_exif(chunk->data);
  const std::vector<uint8_t> block = find_raw_profile(chunks, "exif");
  return parse_exif(block.empty() ? find_raw_profile(chunks, "APP1") : block);
}

PngChunk make_chunk(std::string name, std::initializer_list<Bytes> parts) {
  PngChunk chunk{std::move(name)};
  for (const Bytes part : parts) std::copy(part.begin(), part.end(), std::back_inserter(chunk.data));
  return chunk;
}

PngChunk make_resolution_chunk(const Resolution& resolution) {
  const auto encode_density = [&](double value) {
    const double density = std::round(resolution.is_per_inch ? value * kInchesPerMeter : value);
    return to_big_endian(static_cast<uint32_t>(std::clamp<double>(density, 1, INT32_MAX)));
  };
  const std::array<uint8_t, 1> unit{resolution.is_per_inch};
  return make_chunk("pHYs", {encode_density(resolution.x), encode_density(resolution.y), unit});
}

}  // namespace

const PngChunk* find_chunk(std::span<const PngChunk> chunks, std::string_view name) {
  const auto it = std::find_if(chunks.begin(), chunks.end(), [&](const PngChunk& chunk) { return chunk.name == name; });
  return it == chunks.end() ? nullptr : &*it;
}

uint32_t compute_chunk_crc(std::string_view name, Bytes data) {
  const uLong name_crc = crc32_z(0, as_byte_span(name).data(), name.size());
  return static_cast<uint32_t>(data.empty() ? name_crc : crc32_z(name_crc, data.data(), data.size()));
}

std::vector<PngChunk> read_trailing_chunks(std::FILE* file) {
  std::vector<PngChunk> chunks;
  std::array<uint8_t, 8> chunk_header{};
  std::array<uint8_t, 4> crc{};
  while (chunks.size() < kMaxAncillaryChunkCount &&
         std::fread(chunk_header.data(), chunk_header.size(), 1, file) == 1) {
    const uint32_t size = read_big_endian(chunk_header.data());
    const std::string name(chunk_header.begin() + 4, chunk_header.end());
    if (name == "IEND") break;
    if ((name != "eXIf" && !is_text_chunk(name)) || size == 0 || size > kMaxAncillaryChunkBytes) {
      if (!io::seek_file(file, int64_t{size} + 4, SEEK_CUR)) break;
      continue;
    }
    std::vector<uint8_t> data(size);
    if (std::fread(data.data(), size, 1, file) != 1 || std::fread(crc.data(), crc.size(), 1, file) != 1) break;
    if (read_big_endian(crc.data()) == compute_chunk_crc(name, data)) chunks.push_back({name, std::move(data)});
  }
  return chunks;
}

// If no fcTL precedes IDAT, the default image is not part of the animation, so even one frame would be lost.
bool is_animated(std::span<const PngChunk> chunks) {
  const PngChunk* animation_control = find_chunk(chunks, "acTL");
  if (animation_control == nullptr || animation_control->data.size() != 8) return false;
  return read_big_endian(animation_control->data.data()) > 1 || find_chunk(chunks, "fcTL") == nullptr;
}

std::string find_text(std::span<const PngChunk> chunks, std::string_view keyword) {
  for (const PngChunk& chunk : chunks) {
    if (!is_text_chunk(chunk.name) || get_keyword(chunk) != keyword) continue;
    const bool is_latin1 = chunk.name != "iTXt" && keyword != kXmpKeyword;
    std::string text;
    for (const uint8_t byte : decode_chunk_content(chunk)) {
      if (is_latin1 && byte >= 0x80) {
        text += {static_cast<char>(0xC0 | byte >> 6), static_cast<char>(byte & 0xBF)};
      } else {
        text += static_cast<char>(byte);
      }
    }
    return text;
  }
  return "";
}

void parse_ancillary_chunks(std::span<const PngChunk> chunks, ImageHeader& header) {
  ColorSpace& color_space = header.color_space = {};
  if (const PngChunk* profile = find_chunk(chunks, "iCCP")) color_space.icc_profile = decode_chunk_content(*profile);
  for (const auto& [name, size] : kColorChunkSizes) {
    const PngChunk* chunk = find_chunk(chunks, name);
    if (chunk != nullptr && chunk->data.size() == size) color_space.png_chunks.push_back(*chunk);
  }

  Metadata& metadata = header.metadata = {find_exif(chunks), find_text(chunks, kXmpKeyword)};
  if (metadata.xmp.empty()) metadata.xmp = as_string_view(find_raw_profile(chunks, "xmp"));
  std::copy_if(chunks.begin(), chunks.end(), std::back_inserter(metadata.png_text), is_allowed_text);
  if (const PngChunk* chunk = find_chunk(chunks, "pHYs"); chunk != nullptr && chunk->data.size() == 9) {
    metadata.resolution = make_resolution(read_big_endian(&chunk->data[0]), read_big_endian(&chunk->data[4]),
                                          chunk->data[8] == 1 ? kInchesPerMeter : 0);
  }
}

std::vector<PngChunk> make_ancillary_chunks(const ImageHeader& header) {
  std::vector<PngChunk> chunks = header.color_space.png_chunks;
  if (!header.color_space.icc_profile.empty()) {
    std::erase_if(chunks,
                  [](const PngChunk& chunk) { return chunk.name == "sRGB"; });  // sRGB and iCCP are mutually exclusive
    ByteBuffer compressed;
    zlib_compress(header.color_space.icc_profile, 6, compressed);
    chunks.push_back(make_chunk("iCCP", {as_byte_span("ICC profile\0\0"sv), compressed.bytes()}));
  }
  const Metadata& metadata = header.metadata;
  if (metadata.resolution) chunks.push_back(make_resolution_chunk(*metadata.resolution));
  if (!metadata.exif.fields.empty()) chunks.push_back({"eXIf", serialize_exif(metadata.exif)});
  if (!metadata.xmp.empty()) {
    chunks.push_back(
        make_chunk("iTXt", {as_byte_span(kXmpKeyword), as_byte_span("\0\0\0\0\0"sv), as_byte_span(metadata.xmp)}));
  }
  std::copy(metadata.png_text.begin(), metadata.png_text.end(), std::back_inserter(chunks));
  return chunks;
}

}  // namespace octavo::tool
