#include "format/envelope.h"

#define XXH_INLINE_ALL
#define XXH_NO_XXH3
#include <xxhash.h>

#include <bit>
#include <cassert>
#include <cstring>

#include "format/error.h"
#include "format/limits.h"
#include "octavo_generated.h"

namespace octavo::format {
namespace {

static_assert(std::endian::native == std::endian::little, "files are read and written without swapping bytes");

constexpr size_t kIdentifierEnd = 8;

// Covers all of `file` except the checksum field at its end.
uint64_t compute_checksum(std::span<const uint8_t> file) {
  assert(file.size() >= sizeof(uint64_t));
  return XXH64(file.data(), file.size() - sizeof(uint64_t), 0);
}

void check_file_size(size_t byte_count) {
  if (byte_count <= kMaxFileBytes) return;
  throw Error(ErrorKind::kInvalidModel, "the model takes " + std::to_string(byte_count) + " bytes, past the limit of " +
                                            std::to_string(kMaxFileBytes));
}

}  // namespace

std::vector<uint8_t> append_trailer(std::span<const uint8_t> flatbuffer, uint32_t version) {
  check_file_size(flatbuffer.size() + kTrailerBytes);
  std::vector<uint8_t> file(flatbuffer.size() + kTrailerBytes);
  uint8_t* const trailer = std::copy(flatbuffer.begin(), flatbuffer.end(), file.data());
  std::memcpy(trailer, &version, sizeof version);
  const uint64_t checksum = compute_checksum(file);
  std::memcpy(trailer + sizeof version, &checksum, sizeof checksum);
  return file;
}

Payload extract_payload(std::span<const uint8_t> file) {
  check_file_size(file.size());
  if (file.empty()) throw Error(ErrorKind::kInvalidModel, "the model is empty; copy or convert it again");
  if (file.size() < kIdentifierEnd || !schema::GraphBufferHasIdentifier(file.data())) {
    throw Error(ErrorKind::kInvalidModel,
                "this is not an .octavo model; convert ONNX and TFLite models with octavo-convert first");
  }
  uint32_t version = 0;
  uint64_t checksum = 0;
  if (file.size() > kIdentifierEnd + kTrailerBytes) {
    const uint8_t* const trailer = file.last(kTrailerBytes).data();
    std::memcpy(&version, trailer, sizeof version);
    std::memcpy(&checksum, trailer + sizeof version, sizeof checksum);
  }
  if (version == 0 || checksum != compute_checksum(file)) {
    throw Error(ErrorKind::kInvalidModel,
                "the model is damaged or truncated (its checksum does not match); copy or convert it again");
  }
  if (version > kFormatVersion) {
    throw Error(ErrorKind::kUnsupported, "the model was written by a newer Octavo (format version " +
                                             std::to_string(version) + ", this one reads up to " +
                                             std::to_string(kFormatVersion) +
                                             "); update Octavo, or convert the model again with this version");
  }
  return {file.first(file.size() - kTrailerBytes), version};
}

}  // namespace octavo::format
