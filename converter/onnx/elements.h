// Decodes ONNX raw tensor data: little-endian, with 4-bit elements packed low nibble first.
#pragma once

#include <string_view>

#include "converter/source/graph.h"

namespace octavo::converter {

int get_element_bit_width(source::DataType type);  // 0 for an unsupported type
std::vector<double> decode_elements(source::DataType type, std::string_view bytes);

}  // namespace octavo::converter
