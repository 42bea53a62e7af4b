#include "converter/ncnn/weights.h"

#include <cassert>

#include "converter/onnx/elements.h"
#include "converter/source/attributes.h"
#include "converter/source/limits.h"

namespace octavo::ncnn {
namespace {

using source::DataType;

// Any other tag precedes a codebook of float32 values and one uint8 index per element.
enum Tag : uint32_t {
  kFloat32 = 0,
  kLegacyFloat32 = 0x0002C056,
  kFloat16 = 0x01306B47,
  kBfloat16 = 0x01348B83,
  kInt8 = 0x000D4B38,
};
constexpr int64_t kCodebookSize = 256;

}  // namespace

std::vector<double> WeightReader::read_elements(DataType type, int64_t element_count) {
  assert(element_count >= 0);
  if (element_count > source::kMaxConstantElements - element_count_) {
    source::throw_unsupported("the model has more than " + std::to_string(source::kMaxConstantElements) +
                              " weights, which is the limit. Convert a smaller model");
  }
  element_count_ += element_count;
  const size_t byte_count = element_count * converter::get_element_bit_width(type) / 8;
  const size_t padded_byte_count = (byte_count + 3) / 4 * 4;
  if (padded_byte_count > remaining_bytes_.size()) {
    source::throw_malformed("the .bin file is truncated or belongs to a different .param file; copy both files again");
  }
  std::vector<double> values = converter::decode_elements(type, remaining_bytes_.substr(0, byte_count));
  remaining_bytes_.remove_prefix(padded_byte_count);
  return values;
}

source::Constant WeightReader::read_float32(const source::Shape& shape) {
  return {DataType::kFloat32, shape, read_elements(DataType::kFloat32, source::count_elements(shape))};
}

source::Constant WeightReader::read_tagged_array(const source::Shape& shape) {
  const int64_t element_count = source::count_elements(shape);
  switch (static_cast<uint32_t>(read_elements(DataType::kUint32, 1)[0])) {
    case kFloat32:
    case kLegacyFloat32:
      return read_float32(shape);
    case kFloat16:
      return {DataType::kFloat32, shape, read_elements(DataType::kFloat16, element_count)};
    case kBfloat16:
      return {DataType::kFloat32, shape, read_elements(DataType::kBfloat16, element_count)};
    case kInt8:
      source::throw_unsupported(
          "its weights are int8, from ncnn2int8. Convert the float model with --calibrate instead");
    default:
      const std::vector<double> codebook = read_elements(DataType::kFloat32, kCodebookSize);
      std::vector<double> values = read_elements(DataType::kUint8, element_count);
      for (double& value : values) value = codebook[static_cast<size_t>(value)];
      return {DataType::kFloat32, shape, std::move(values)};
  }
}

void WeightReader::check_all_read() const {
  if (remaining_bytes_.empty()) return;
  source::throw_malformed(
      "the .bin file has " + std::to_string(remaining_bytes_.size()) +
      " bytes that no layer reads, so it belongs to a different .param file; copy both files again");
}

}  // namespace octavo::ncnn
