// Row readers and writers for a dense array in its port's element type and layout.
#pragma once

#include "format/size.h"
#include "ops/row_io.h"
#include "runtime/lower/program.h"

namespace octavo::ops {
struct Kernels;
}

namespace octavo::engine {

class ArrayReader final : public ops::RowReader {
 public:
  ArrayReader(const Program& program, size_t input_index, format::Size size, const void* data);
  void read(int item_index, int y, ops::Range x, std::byte* pixels) const override;

 private:
  const ops::Kernels* kernels_;
  const format::Port* port_;
  const format::Tensor* tensor_;
  format::Size size_;
  const std::byte* data_;
};

class ArrayWriter final : public ops::RowWriter {
 public:
  // `data` contains only `region` of each batch item.
  ArrayWriter(const Program& program, size_t output_index, ops::Region region, void* data);
  void write(int item_index, int y, ops::Range x, const std::byte* pixels) const override;

 private:
  const ops::Kernels* kernels_;
  const format::Port* port_;
  const format::Tensor* tensor_;
  ops::Region region_;
  std::byte* data_;
};

}  // namespace octavo::engine
