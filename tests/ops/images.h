// Test images that implement the kernels' RowBuffer interface. The kernel benchmarks use them too.
#pragma once

#include <cstring>
#include <vector>

#include "ops/rows.h"

namespace octavo::testing {

inline std::vector<ops::Isa> get_available_isas() {
  std::vector<ops::Isa> isas;
  for (const ops::Isa isa : ops::get_all_isas()) {
    if (ops::is_available(isa)) isas.push_back(isa);
  }
  return isas;
}

// Initialized to the zero point, with margins that cover any kernel's overrun.
class TestImage {
 public:
  TestImage(const ops::TensorView& view, int height, int width) {
    const size_t margin_bytes = size_t{1} * kMarginPixels * view.get_pixel_bytes() + 4 * ops::kTailPaddingElements;
    const size_t left_margin_bytes = ops::round_up<size_t>(margin_bytes, ops::kAlignment);
    const size_t pitch =
        ops::compute_conflict_free_pitch(left_margin_bytes + size_t{1} * width * view.get_pixel_bytes() + margin_bytes);
    memory_.assign(pitch * (height + 1), static_cast<std::byte>(view.zero_point));
    rows_ = {
        memory_.data() + left_margin_bytes, static_cast<ptrdiff_t>(pitch), height, height, 0, view.get_pixel_bytes()};
  }

  const ops::RowBuffer& rows() const { return rows_; }

  template <class T>
  T* get_pixel(int y, int x) const {
    return reinterpret_cast<T*>(rows_.at(y, x));
  }

 private:
  static constexpr int kMarginPixels = 64;

  ops::AlignedVector<std::byte> memory_;
  ops::RowBuffer rows_;
};

}  // namespace octavo::testing
