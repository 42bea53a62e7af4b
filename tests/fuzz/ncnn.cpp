// The input is a .param file, a zero byte, and a .bin file.
#include <algorithm>

#include "converter/ncnn/import.h"
#include "tests/fuzz/conversion.h"
#include "tests/fuzz/target.h"

void octavo::testing::fuzz_one_input(std::span<const uint8_t> bytes) {
  const auto separator = std::find(bytes.begin(), bytes.end(), 0);
  if (separator == bytes.end()) return;
  fuzz_conversion(bytes.size(), [&] {
    return converter::import_ncnn({bytes.begin(), separator}, {separator + 1, bytes.end()});
  });
}
