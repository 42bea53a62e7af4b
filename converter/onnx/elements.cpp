#include "converter/onnx/elements.h"

#include <bit>
#include <cassert>
#include <cmath>
#include <limits>

#include "converter/source/arrays.h"

namespace octavo::converter {
namespace {

using source::DataType;

double decode_float_bits(DataType type, uint64_t bits) {
  assert(source::is_float(type));
  if (type == DataType::kFloat64) return std::bit_cast<double>(bits);
  if (type == DataType::kFloat16) return source::decode_float16(static_cast<uint16_t>(bits));
  return std::bit_cast<float>(static_cast<uint32_t>(type == DataType::kBfloat16 ? bits << 16 : bits));
}

}  // namespace

int get_element_bit_width(DataType type) {
  using enum DataType;
  if (type == kUint4 || type == kInt4) return 4;
  if (type == kUint8 || type == kInt8 || type == kBool) return 8;
  if (type == kUint16 || type == kInt16 || type == kFloat16 || type == kBfloat16) return 16;
  if (type == kUint32 || type == kInt32 || type == kFloat32) return 32;
  return type == kUint64 || type == kInt64 || type == kFloat64 ? 64 : 0;
}

std::vector<double> decode_elements(DataType type, std::string_view bytes) {
  const int bit_width = get_element_bit_width(type);
  if (bit_width == 0) return {};
  assert(bit_width == 4 || bit_width % 8 == 0);
  const bool is_float = source::is_float(type);
  const bool is_signed = !is_float && source::get_integer_range(type).min < 0;
  std::vector<double> values(bytes.size() * 8 / bit_width);
  for (size_t i = 0; i < values.size(); ++i) {
    uint64_t bits = 0;
    for (int shift = 0; shift < bit_width; shift += 8) {
      bits |= uint64_t{static_cast<uint8_t>(bytes[(i * bit_width + shift) / 8])} << shift;
    }
    if (bit_width == 4) bits = bits >> (i % 2 * 4) & 15;
    const int64_t sign_extended_value = static_cast<int64_t>(bits << (64 - bit_width)) >> (64 - bit_width);
    values[i] = is_float    ? decode_float_bits(type, bits)
                : is_signed ? static_cast<double>(sign_extended_value)
                            : static_cast<double>(bits);
  }
  return values;
}

}  // namespace octavo::converter
