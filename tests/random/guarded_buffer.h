#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace octavo::testing {

// A buffer with a guard page at one end, so that an out-of-bounds access crashes even in kernels that sanitizers do not
// instrument.
class GuardedBuffer {
 public:
  enum class Guard : uint8_t { kAfter, kBefore };

  GuardedBuffer(size_t size, Guard guard, uint8_t fill_byte);
  GuardedBuffer(std::span<const uint8_t> content, Guard guard);

  std::span<uint8_t> bytes() const { return bytes_; }

 private:
  std::shared_ptr<uint8_t> pages_;
  std::span<uint8_t> bytes_;
};

}  // namespace octavo::testing
