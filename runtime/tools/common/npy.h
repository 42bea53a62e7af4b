// NumPy's .npy files. Failures throw an Error that names the cause.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "octavo/octavo.h"
#include "runtime/tools/common/atomic_file.h"

namespace octavo::io {

// Owns a dense array in C order and native byte order. The elements of a new array are uninitialized.
class Array {
 public:
  Array(octavo_type type, const octavo_shape& shape);

  const octavo_tensor& tensor() const { return tensor_; }
  std::span<std::byte> bytes() const { return {data_.get(), size_}; }

 private:
  size_t size_;
  std::unique_ptr<std::byte[]> data_;
  octavo_tensor tensor_;
};

// Accepts uint8, int8, uint16, float32 and float64, which is converted to float32, in either byte order and in C or
// Fortran order. Allocates no second copy of the data.
Array read_npy(const std::string& path);
Array parse_npy(std::span<const uint8_t> bytes);

// Lets the caller reject a shape before the array is allocated.
struct LazyArray {
  octavo_shape shape;
  std::function<Array()> read_array;  // call at most once
};
LazyArray open_npy(File file, const std::string& path);

// The caller commits the file.
void write_npy(AtomicFile& file, const octavo_tensor& tensor);

}  // namespace octavo::io
