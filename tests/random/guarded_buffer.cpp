#include "tests/random/guarded_buffer.h"

#include <algorithm>
#include <new>

#ifdef _WIN32
#include <windows.h>
#else
#include <sys/mman.h>
#endif

namespace octavo::testing {
namespace {

constexpr size_t kPageSize = size_t{1} << 16;  // a multiple of every system's page size

// Maps `usable_bytes` of accessible memory between two guard pages.
std::shared_ptr<uint8_t> map_pages(size_t usable_bytes) {
  const size_t total_bytes = usable_bytes + 2 * kPageSize;
#ifdef _WIN32
  auto* pages = static_cast<uint8_t*>(VirtualAlloc(nullptr, total_bytes, MEM_RESERVE, PAGE_NOACCESS));
  if (pages == nullptr || VirtualAlloc(pages + kPageSize, usable_bytes, MEM_COMMIT, PAGE_READWRITE) == nullptr) {
    throw std::bad_alloc();
  }
  return {pages, [](uint8_t* address) { VirtualFree(address, 0, MEM_RELEASE); }};
#else
  auto* pages = static_cast<uint8_t*>(mmap(nullptr, total_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  if (pages == MAP_FAILED || mprotect(pages + kPageSize, usable_bytes, PROT_READ | PROT_WRITE) != 0)
    throw std::bad_alloc();
  return {pages, [total_bytes](uint8_t* address) { munmap(address, total_bytes); }};
#endif
}

}  // namespace

GuardedBuffer::GuardedBuffer(size_t size, Guard guard, uint8_t fill_byte) {
  const size_t usable_bytes = (size / kPageSize + 1) * kPageSize;
  pages_ = map_pages(usable_bytes);
  bytes_ = {pages_.get() + kPageSize + (guard == Guard::kAfter ? usable_bytes - size : 0), size};
  std::fill(bytes_.begin(), bytes_.end(), fill_byte);
}

GuardedBuffer::GuardedBuffer(std::span<const uint8_t> content, Guard guard) : GuardedBuffer(content.size(), guard, 0) {
  std::copy(content.begin(), content.end(), bytes_.begin());
}

}  // namespace octavo::testing
