// Byte spans, endianness conversion and a growable byte buffer.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cassert>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <string_view>
#include <utility>

namespace octavo::tool {

static_assert(std::endian::native == std::endian::little, "the codecs assume a little-endian processor");

using Bytes = std::span<const uint8_t>;

inline Bytes as_byte_span(std::string_view text) {
  return {reinterpret_cast<const uint8_t*>(text.data()), text.size()};
}
inline std::string_view as_string_view(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

// Reads element `index` in native byte order.
template <class Value>
Value load_unaligned(const uint8_t* values, size_t index = 0) {
  Value value;
  std::memcpy(&value, values + index * sizeof value, sizeof value);
  return value;
}

inline uint32_t read_big_endian(const uint8_t* bytes) {
  return uint32_t{bytes[0]} << 24 | uint32_t{bytes[1]} << 16 | uint32_t{bytes[2]} << 8 | bytes[3];
}

inline std::array<uint8_t, 4> to_big_endian(uint32_t value) {
  return {static_cast<uint8_t>(value >> 24), static_cast<uint8_t>(value >> 16), static_cast<uint8_t>(value >> 8),
          static_cast<uint8_t>(value)};
}

// Unlike std::vector, it exposes uninitialized capacity, so reserving for the worst case touches no page.
class ByteBuffer {
 public:
  // Returns where up to `byte_count` more bytes may be written. commit_tail() then appends those that were written.
  uint8_t* reserve_tail(size_t byte_count) {
    if (size_ + byte_count > capacity_) {
      capacity_ = 2 * size_ + byte_count;
      std::unique_ptr<uint8_t[]> new_data(new uint8_t[capacity_]);
      std::copy_n(data_.get(), size_, new_data.get());
      data_ = std::move(new_data);
    }
    return data_.get() + size_;
  }
  void commit_tail(size_t byte_count) {
    assert(byte_count <= capacity_ - size_);
    size_ += byte_count;
  }

  void append(Bytes bytes) {
    std::copy(bytes.begin(), bytes.end(), reserve_tail(bytes.size()));
    commit_tail(bytes.size());
  }
  void clear() { size_ = 0; }

  uint8_t* data() const { return data_.get(); }
  size_t size() const { return size_; }
  Bytes bytes() const { return {data_.get(), size_}; }

 private:
  std::unique_ptr<uint8_t[]> data_;
  size_t size_ = 0;
  size_t capacity_ = 0;
};

}  // namespace octavo::tool
