// Tensor views, output blocks and scratch memory layout, as operators use them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <new>
#include <vector>

#include "ops/kernels.h"
#include "ops/range.h"

namespace octavo::ops {

// The buffered rows of a tensor: a ring buffer of slot_count rows that spans one tile column. Columns outside the image
// contain the zero point, as does one extra row that represents all rows outside the image.
struct RowBuffer {
  std::byte* first_slot = nullptr;
  ptrdiff_t pitch = 0;
  int slot_count = 0;
  int height = 0;
  int first_column = 0;
  int pixel_bytes = 0;
  int first_row = 0;

  std::byte* at(int y, int x) const {
    const int slot = y >= 0 && y < height ? (y - first_row) % slot_count : slot_count;
    return first_slot + slot * pitch + ptrdiff_t{x - first_column} * pixel_bytes;
  }
};

// A tensor's index in Block::tensors, and how its elements are stored.
struct TensorView {
  int index = 0;
  int channel_count = 0;
  int zero_point = 0;
  bool is_float = false;

  int get_element_bytes() const { return is_float ? 4 : 1; }
  int get_pixel_bytes() const { return channel_count * get_element_bytes(); }
};

// The default number of rows per block. The last block of a tile may have fewer.
inline constexpr int kBlockRows = 4;

// The output pixels to compute. Operators write from left to right and may overrun the region's right edge.
struct Block {
  Region region;
  const RowBuffer* tensors = nullptr;
  std::byte* scratch = nullptr;            // aligned to kAlignment
  std::byte** epilogue_tensors = nullptr;  // capacity for Epilogue::tensor_count() pointers
};

// Assigns aligned offsets in scratch memory before it is allocated.
class ScratchLayout {
 public:
  // A malicious model's buffer sizes can overflow 64 bits. The total saturates at a size that no system can allocate.
  static constexpr size_t kMaxBytes = size_t{1} << 62;

  size_t add_buffer(size_t byte_count) {
    const size_t offset = size_;
    size_ = std::min(size_ + round_up<size_t>(std::min(byte_count, kMaxBytes), kAlignment), kMaxBytes);
    return offset;
  }

  // Adds a buffer with tail padding for kernel overruns.
  size_t add_row(size_t element_count, size_t element_bytes) {
    return add_buffer((element_count + kTailPaddingElements) * element_bytes);
  }

  size_t size() const { return size_; }

 private:
  size_t size_ = 0;
};

// Rounds up to an odd number of cache lines, so that adjacent rows map to different cache sets.
inline size_t compute_conflict_free_pitch(size_t byte_count) {
  return (divide_round_up<size_t>(byte_count, kAlignment) | 1) * kAlignment;
}

template <class T>
T* get_scratch_pointer(std::byte* scratch, size_t offset) {
  return reinterpret_cast<T*>(scratch + offset);
}

template <class T>
struct AlignedAllocator {
  using value_type = T;
  AlignedAllocator() = default;
  template <class U>
  explicit AlignedAllocator(const AlignedAllocator<U>&) {}
  T* allocate(size_t element_count) {
    return static_cast<T*>(::operator new (element_count * sizeof(T), std::align_val_t{kAlignment}));
  }
  void deallocate(T* memory, size_t) { ::operator delete (memory, std::align_val_t{kAlignment}); }
  bool operator==(const AlignedAllocator&) const = default;
};

template <class T>
using AlignedVector = std::vector<T, AlignedAllocator<T>>;

}  // namespace octavo::ops
