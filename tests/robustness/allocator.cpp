#include "tests/robustness/allocator.h"

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <new>

namespace octavo::testing {

constinit AllocationStats allocations;

namespace {

// Stored immediately before the returned pointer.
struct Header {
  void* block;
  int64_t size;
};

void* allocate(size_t size, std::align_val_t requested_alignment = {}) {
  const int64_t allocation_index = allocations.count++;
  if (const auto before_allocation = allocations.before_allocation.load()) before_allocation(allocation_index);
  const size_t alignment = std::max(static_cast<size_t>(requested_alignment), alignof(std::max_align_t));
  auto* block = static_cast<std::byte*>(std::malloc(sizeof(Header) + alignment + size));
  if (block == nullptr) throw std::bad_alloc();
  std::byte* pointer = block + sizeof(Header);
  pointer += (alignment - reinterpret_cast<uintptr_t>(pointer) % alignment) % alignment;
  new (pointer - sizeof(Header)) Header{block, static_cast<int64_t>(size)};
  const int64_t live_bytes = allocations.live_bytes += static_cast<int64_t>(size);
  for (int64_t peak_bytes = allocations.peak_bytes; peak_bytes < live_bytes;)
    allocations.peak_bytes.compare_exchange_weak(peak_bytes, live_bytes);
  return pointer;
}

void* try_allocate(size_t size, std::align_val_t alignment = {}) noexcept {
  try {
    return allocate(size, alignment);
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
}

void release(void* pointer) noexcept {
  if (pointer == nullptr) return;
  const Header header = static_cast<Header*>(pointer)[-1];
  allocations.live_bytes -= header.size;
  std::free(header.block);
}

}  // namespace
}  // namespace octavo::testing

using octavo::testing::allocate;
using octavo::testing::release;
using octavo::testing::try_allocate;

// Replaces every overload, since a sanitizer's versions do not forward to the basic ones.
#define OCTAVO_REPLACE(NEW, DELETE)                                                                 \
  void* operator NEW(size_t size) { return allocate(size); }                                        \
  void* operator NEW(size_t size, std::align_val_t alignment) { return allocate(size, alignment); } \
  void* operator NEW(size_t size, const std::nothrow_t&) noexcept { return try_allocate(size); }    \
  void* operator NEW(size_t size, std::align_val_t alignment, const std::nothrow_t&) noexcept {     \
    return try_allocate(size, alignment);                                                           \
  }                                                                                                 \
  void operator DELETE(void* pointer) noexcept { release(pointer); }                                \
  void operator DELETE(void* pointer, size_t) noexcept { release(pointer); }                        \
  void operator DELETE(void* pointer, std::align_val_t) noexcept { release(pointer); }              \
  void operator DELETE(void* pointer, size_t, std::align_val_t) noexcept { release(pointer); }

OCTAVO_REPLACE(new, delete)
OCTAVO_REPLACE(new[], delete[])
