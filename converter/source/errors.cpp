#include "converter/source/errors.h"

#include <locale>
#include <sstream>

#include "format/error.h"
#include "format/text.h"

namespace octavo::source {

std::string quote_name(std::string_view name) { return "'" + format::to_printable(name) + "'"; }

std::string to_text(DataType type) {
  // Indexed by ONNX's type number. Includes the types that occur only in error messages.
  static constexpr const char* kNames[] = {"an undefined type",
                                           "float32",
                                           "uint8",
                                           "int8",
                                           "uint16",
                                           "int16",
                                           "int32",
                                           "int64",
                                           "string",
                                           "bool",
                                           "float16",
                                           "float64",
                                           "uint32",
                                           "uint64",
                                           "complex64",
                                           "complex128",
                                           "bfloat16",
                                           "float8",
                                           "float8",
                                           "float8",
                                           "float8",
                                           "uint4",
                                           "int4",
                                           "float4"};
  const auto type_index = static_cast<size_t>(type);
  return type_index < std::size(kNames) ? kNames[type_index] : "type number " + std::to_string(static_cast<int>(type));
}

std::string to_text(const std::vector<int64_t>& shape) {
  std::string result;
  for (const int64_t dimension : shape) result += (result.empty() ? "" : ", ") + std::to_string(dimension);
  return "[" + result + "]";
}

std::string to_text(double value) {
  std::ostringstream out;
  out.imbue(std::locale::classic());
  out.precision(9);
  out << value;
  return out.str();
}

void throw_malformed(const std::string& message) { throw Error(ErrorKind::kInvalidModel, message); }
void throw_unsupported(const std::string& message) { throw Error(ErrorKind::kUnsupported, message); }

}  // namespace octavo::source
