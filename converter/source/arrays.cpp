#include "converter/source/arrays.h"

#include <algorithm>
#include <cassert>
#include <cmath>
#include <functional>
#include <numeric>

#include "converter/source/limits.h"

namespace octavo::source {
namespace {

constexpr double kMaxInteger = 0x1p60;

double round_to_precision(double value, int significand_bits, int min_exponent) {
  if (!std::isfinite(value) || value == 0) return value;
  const int exponent = std::max(std::ilogb(value), min_exponent) - (significand_bits - 1);
  return std::ldexp(std::nearbyint(std::ldexp(value, -exponent)), exponent);
}

int64_t count_elements_in_range(const Shape& shape, size_t begin, size_t end) {
  assert(begin <= end && end <= shape.size());
  return count_elements(Shape(shape.begin() + begin, shape.begin() + end));
}

}  // namespace

bool is_float(DataType type) {
  return type == DataType::kFloat32 || type == DataType::kFloat16 || type == DataType::kFloat64 ||
         type == DataType::kBfloat16;
}

IntegerRange get_integer_range(DataType integer_type) {
  using enum DataType;
  static const std::map<DataType, IntegerRange> ranges = {
      {kBool, {0, 1}},           {kUint4, {0, 15}},           {kInt4, {-8, 7}},
      {kUint8, {0, 255}},        {kInt8, {-128, 127}},        {kUint16, {0, 65535}},
      {kInt16, {-32768, 32767}}, {kUint32, {0, 0x1p32 - 1}},  {kInt32, {-0x1p31, 0x1p31 - 1}},
      {kUint64, {0, 0x1p64}},    {kInt64, {-0x1p63, 0x1p63}},
  };
  const auto it = ranges.find(integer_type);
  if (it == ranges.end()) {
    throw_unsupported("the data type is ", integer_type,
                      ", but a 4- to 64-bit integer type is required. Quantize to 8-bit integers");
  }
  return it->second;
}

double cast_value(double value, DataType type) {
  if (type == DataType::kFloat64) return value;
  if (type == DataType::kFloat32) return static_cast<float>(value);
  if (type == DataType::kFloat16) return round_to_precision(value, 11, -14);
  if (type == DataType::kBfloat16) return round_to_precision(value, 8, -126);
  if (type == DataType::kBool) return value != 0 ? 1 : 0;
  const IntegerRange range = get_integer_range(type);
  return std::isnan(value) ? 0 : std::clamp(std::trunc(value), range.min, range.max);
}

double wrap_integer(double value, DataType integer_type) {
  const IntegerRange range = get_integer_range(integer_type);
  const double modulus = range.max - range.min + 1;
  if (modulus > 0x1p32 || integer_type == DataType::kBool) return cast_value(value, integer_type);
  // Exporters write INT64_MAX for "to the end". As a double it rounds to 2^63, whose low bits would be 0.
  const double remainder = value >= 0x1p63 ? -1 : std::fmod(cast_value(value, DataType::kInt64), modulus);
  return remainder - modulus * std::floor((remainder - range.min) / modulus);
}

double decode_float16(uint16_t bits) {
  const int exponent = (bits >> 10) & 31;
  const int mantissa = bits & 1023;
  double magnitude = exponent == 0 ? std::ldexp(mantissa, -24) : std::ldexp(1024 + mantissa, exponent - 25);
  if (exponent == 31) magnitude = mantissa == 0 ? HUGE_VAL : std::nan("");
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

int64_t to_integer(double value) {
  return std::isnan(value) ? 0 : static_cast<int64_t>(std::clamp(value, -kMaxInteger, kMaxInteger));
}

std::vector<int64_t> to_integers(const Constant& constant) {
  std::vector<int64_t> result(constant.values.size());
  std::transform(constant.values.begin(), constant.values.end(), result.begin(), to_integer);
  return result;
}

bool is_uniform(std::span<const double> values) {
  return !values.empty() && std::adjacent_find(values.begin(), values.end(), std::not_equal_to<>()) == values.end();
}

int64_t count_elements(const Shape& shape) {
  if (std::ssize(shape) > kMaxRank) {
    throw_unsupported("a tensor has rank ", shape.size(), ", but more than ", kMaxRank,
                      " dimensions are not supported");
  }
  double max_element_count = 1;  // counts empty dimensions as 1, so that strides cannot overflow either
  int64_t element_count = 1;
  for (const int64_t dimension : shape) {
    max_element_count *= std::max(1.0, static_cast<double>(dimension));
    if (dimension < 0 || max_element_count > 0x1p52) {
      throw_malformed("the shape ", shape, " has a negative dimension or is past the limit of 2^52 elements");
    }
    element_count *= dimension;
  }
  return element_count;
}

Shape compute_row_major_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& shorter_shape = a.size() >= b.size() ? b : a;
  for (size_t axis = 0; axis < shorter_shape.size(); ++axis) {
    int64_t& dimension = result[result.size() - shorter_shape.size() + axis];
    if (dimension == 1) dimension = shorter_shape[axis];
    if (shorter_shape[axis] != 1 && shorter_shape[axis] != dimension) {
      throw_malformed("the shapes ", a, " and ", b, " do not broadcast: dimensions ", dimension, " and ",
                      shorter_shape[axis], " must be equal, or one must be 1");
    }
  }
  return result;
}

size_t resolve_axis(int64_t axis, size_t rank) {
  const auto signed_rank = static_cast<int64_t>(rank);
  if (axis < -signed_rank || axis >= signed_rank) {
    throw_malformed("axis ", axis, " does not exist in a tensor of rank ", rank, "; expected ", -signed_rank, " to ",
                    signed_rank - 1);
  }
  return axis < 0 ? axis + signed_rank : axis;
}

std::vector<size_t> resolve_permutation(const std::vector<int64_t>& permutation, size_t rank) {
  std::vector<size_t> axes(rank);
  std::iota(axes.rbegin(), axes.rend(), 0);
  if (permutation.empty()) return axes;
  std::vector<size_t> result(permutation.begin(), permutation.end());
  if (!std::is_permutation(result.begin(), result.end(), axes.begin(), axes.end())) {
    throw_malformed("perm = ", permutation, " is not a permutation of the ", rank, " axes of the input");
  }
  return result;
}

void ArrayAllocator::consume_budget(int64_t element_count) {
  assert(element_count >= 0);
  if (element_count > element_budget_) {
    throw_unsupported("constant folding needs ", element_count,
                      " elements, which is past the limit for a model of this size (", element_budget_,
                      " remain). Store the constant in the model");
  }
  element_budget_ -= element_count;
}

Constant ArrayAllocator::make_zeros(DataType type, const Shape& shape) {
  const int64_t element_count = count_elements(shape);
  consume_budget(element_count);
  return {type, shape, std::vector<double>(element_count)};
}

Constant ArrayAllocator::make_iota(const Shape& shape) {
  Constant result = make_zeros(DataType::kInt64, shape);
  std::iota(result.values.begin(), result.values.end(), 0.0);
  return result;
}

Constant ArrayAllocator::copy_strided(const Constant& array, const Shape& shape, const Shape& strides) {
  assert(strides.size() == shape.size());
  Constant result = make_zeros(array.type, shape);
  Shape coordinates(shape.size());
  int64_t offset = 0;
  for (double& value : result.values) {
    value = array.values[offset];
    for (size_t axis = shape.size(); axis-- > 0;) {
      offset += strides[axis];
      if (++coordinates[axis] < shape[axis]) break;
      offset -= strides[axis] * shape[axis];
      coordinates[axis] = 0;
    }
  }
  return result;
}

Constant ArrayAllocator::expand(const Constant& array, const Shape& shape) {
  if (broadcast_shapes(array.shape, shape) != shape) {
    throw_malformed("the shape ", array.shape, " does not broadcast to ", shape);
  }
  const Shape input_strides = compute_row_major_strides(array.shape);
  Shape strides(shape.size());
  for (size_t axis = 0; axis < input_strides.size(); ++axis) {
    if (array.shape[axis] != 1) strides[shape.size() - input_strides.size() + axis] = input_strides[axis];
  }
  return copy_strided(array, shape, strides);
}

Constant ArrayAllocator::transpose(const Constant& array, const std::vector<size_t>& permutation) {
  assert(permutation.size() == array.shape.size());
  const Shape input_strides = compute_row_major_strides(array.shape);
  Shape shape;
  Shape strides;
  for (const size_t axis : permutation) {
    shape.push_back(array.shape[axis]);
    strides.push_back(input_strides[axis]);
  }
  return copy_strided(array, shape, strides);
}

Constant ArrayAllocator::gather_along_axis(const Constant& array, size_t axis, const std::vector<int64_t>& indices) {
  assert(axis < array.shape.size());
  Shape shape = array.shape;
  const int64_t length = shape[axis];
  shape[axis] = std::ssize(indices);
  Constant result = make_zeros(array.type, shape);
  const int64_t inner_size = count_elements_in_range(shape, axis + 1, shape.size());
  auto output_it = result.values.begin();
  for (int64_t outer_index = 0; output_it != result.values.end(); ++outer_index) {
    for (const int64_t index : indices) {
      if (index < -length || index >= length) {
        throw_malformed("index ", index, " is out of range for axis ", axis, " of length ", length);
      }
      const int64_t offset = (outer_index * length + (index < 0 ? index + length : index)) * inner_size;
      output_it = std::copy_n(array.values.begin() + offset, inner_size, output_it);
    }
  }
  return result;
}

Constant ArrayAllocator::concatenate(std::span<const Constant* const> arrays, int64_t axis) {
  assert(!arrays.empty());
  Shape shape = arrays[0]->shape;
  const size_t axis_index = resolve_axis(axis, shape.size());
  int64_t length = 0;
  for (const Constant* array : arrays) {
    if (array->shape.size() == shape.size()) shape[axis_index] = array->shape[axis_index];
    if (array->shape != shape) {
      throw_malformed("the input shapes ", arrays[0]->shape, " and ", array->shape, " may differ only along axis ",
                      axis_index);
    }
    length = to_integer(static_cast<double>(length + shape[axis_index]));
  }
  shape[axis_index] = length;
  Constant result = make_zeros(arrays[0]->type, shape);
  auto output_it = result.values.begin();
  for (int64_t outer_index = 0; output_it != result.values.end(); ++outer_index) {
    for (const Constant* array : arrays) {
      const int64_t segment_size = count_elements_in_range(array->shape, axis_index, shape.size());
      output_it = std::copy_n(array->values.begin() + outer_index * segment_size, segment_size, output_it);
    }
  }
  return result;
}

}  // namespace octavo::source
