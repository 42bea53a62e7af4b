// Zig's linker for macOS ignores the list of exports, and would export libc++'s allocation functions. The application
// could then end up calling them instead of its own. These hidden ones replace them in the shared library.
#include <algorithm>
#include <cstdlib>
#include <new>

void* operator new(std::size_t size_bytes, std::align_val_t alignment) {
  void* memory = nullptr;
  const std::size_t alignment_bytes = std::max(static_cast<std::size_t>(alignment), sizeof(void*));
  if (posix_memalign(&memory, alignment_bytes, std::max<std::size_t>(size_bytes, 1)) != 0) throw std::bad_alloc();
  return memory;
}

void* operator new(std::size_t size_bytes) {
  return operator new (size_bytes, std::align_val_t{__STDCPP_DEFAULT_NEW_ALIGNMENT__});
}

void* operator new[](std::size_t size_bytes) { return operator new(size_bytes); }
void* operator new[](std::size_t size_bytes, std::align_val_t alignment) { return operator new(size_bytes, alignment); }

void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }
void operator delete(void* memory, std::align_val_t) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t, std::align_val_t) noexcept { std::free(memory); }
void operator delete[](void* memory) noexcept { std::free(memory); }
void operator delete[](void* memory, std::size_t) noexcept { std::free(memory); }
void operator delete[](void* memory, std::align_val_t) noexcept { std::free(memory); }
void operator delete[](void* memory, std::size_t, std::align_val_t) noexcept { std::free(memory); }
