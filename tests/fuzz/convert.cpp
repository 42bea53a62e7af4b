// The fuzz target for both ONNX and TFLite: the converter detects the format from the content.
#include "tests/fuzz/conversion.h"
#include "tests/fuzz/target.h"

void octavo::testing::fuzz_one_input(std::span<const uint8_t> bytes) {
  fuzz_conversion(bytes.size(), [&] { return converter::import_model(bytes); });
}
