// An ncnn .bin file: the layers' arrays in order, with no names or lengths, each padded to a multiple of 4 bytes.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "converter/source/arrays.h"

namespace octavo::ncnn {

class WeightReader {
 public:
  explicit WeightReader(std::string_view bytes) : remaining_bytes_(bytes) {}

  source::Constant read_float32(const source::Shape& shape);
  // The array follows a 4-byte tag that gives its encoding.
  source::Constant read_tagged_array(const source::Shape& shape);

  // Unread bytes mean that the file belongs to a different model.
  void check_all_read() const;

 private:
  std::vector<double> read_elements(source::DataType type, int64_t element_count);

  std::string_view remaining_bytes_;
  int64_t element_count_ = 0;
};

}  // namespace octavo::ncnn
