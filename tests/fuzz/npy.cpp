#include "runtime/tools/common/npy.h"

#include "format/error.h"
#include "octavo/octavo.hpp"
#include "tests/fuzz/target.h"

void octavo::testing::fuzz_one_input(std::span<const uint8_t> bytes) {
  try {
    const io::Array array = io::parse_npy(bytes);
    const octavo_tensor& tensor = array.tensor();
    if (array.bytes().size() != element_count(tensor.shape) * element_size(tensor.type) ||
        array.bytes().size() > bytes.size()) {
      throw std::logic_error("the array's shape does not match its bytes");
    }
  } catch (const Error&) {
    return;
  }
}
