// Data types and the array operations behind constant folding.
#pragma once

#include <span>
#include <vector>

#include "converter/source/errors.h"
#include "converter/source/graph.h"

namespace octavo::source {

using Shape = std::vector<int64_t>;

struct IntegerRange {
  double min = 0;
  double max = 0;
};

bool is_float(DataType type);
IntegerRange get_integer_range(DataType integer_type);
// The result of ONNX's Cast of `value` to `type`, except that integers saturate.
double cast_value(double value, DataType type);
// Wraps an integer into the range of `integer_type` by discarding its upper bits.
double wrap_integer(double value, DataType integer_type);
double decode_float16(uint16_t bits);

int64_t to_integer(double value);  // saturates at 2^60, so that a sum of a few cannot overflow
std::vector<int64_t> to_integers(const Constant& constant);
bool is_uniform(std::span<const double> values);

int64_t count_elements(const Shape& shape);  // throws on a negative dimension or on overflow
Shape compute_row_major_strides(const Shape& shape);
Shape broadcast_shapes(const Shape& a, const Shape& b);
size_t resolve_axis(int64_t axis, size_t rank);  // a negative axis counts from the end
std::vector<size_t> resolve_permutation(const std::vector<int64_t>& permutation,
                                        size_t rank);  // empty reverses the axes

// Creates constant arrays. Each is deducted from element_budget before allocation, so no model can exhaust memory.
class ArrayAllocator {
 public:
  explicit ArrayAllocator(int64_t element_count) : element_budget_(element_count) {}

  int64_t element_budget() const { return element_budget_; }
  void consume_budget(int64_t element_count);
  Constant make_zeros(DataType type, const Shape& shape);
  Constant make_iota(const Shape& shape);  // 0, 1, 2, ...
  Constant expand(const Constant& array, const Shape& shape);
  Constant transpose(const Constant& array, const std::vector<size_t>& permutation);
  Constant gather_along_axis(const Constant& array, size_t axis, const std::vector<int64_t>& indices);
  Constant concatenate(std::span<const Constant* const> arrays, int64_t axis);
  // The array of `shape` whose element (i, j, ...) is array.values[i * strides[0] + j * strides[1] + ...].
  Constant copy_strided(const Constant& array, const Shape& shape, const Shape& strides);

 private:
  int64_t element_budget_;
};

}  // namespace octavo::source
