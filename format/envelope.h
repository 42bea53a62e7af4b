// The trailer that follows the FlatBuffer in every format version: the version, then a checksum of all preceding bytes.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace octavo::format {

inline constexpr uint32_t kFormatVersion = 3;
inline constexpr size_t kTrailerBytes = sizeof(uint32_t) + sizeof(uint64_t);

std::vector<uint8_t> append_trailer(std::span<const uint8_t> flatbuffer, uint32_t version = kFormatVersion);

struct Payload {
  std::span<const uint8_t> flatbuffer;
  uint32_t version = 0;
};

// Verifies the identifier and trailer of an entire file. Throws an Error if the file has another type, is corrupt,
// exceeds kMaxFileBytes or is newer than kFormatVersion.
Payload extract_payload(std::span<const uint8_t> file);

}  // namespace octavo::format
