// The two kinds of error with which the converter rejects a model, and the formatting of their messages.
#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "converter/source/graph.h"

namespace octavo::source {

// A name from the model, quoted and with unprintable characters escaped.
std::string quote_name(std::string_view name);

std::string to_text(DataType type);
std::string to_text(const std::vector<int64_t>& shape);  // "[1, 3, 8, 8]"
std::string to_text(double value);                       // with float32's precision
inline std::string to_text(std::string_view text) { return std::string(text); }
std::string to_text(std::integral auto value) { return std::to_string(value); }

// Concatenates strings, numbers, shapes and data types.
template <class... Parts>
std::string make_message(const Parts&... parts) {
  std::string message;
  ((message += to_text(parts)), ...);
  return message;
}

// For a model that violates its format's specification.
[[noreturn]] void throw_malformed(const std::string& message);
// For a valid model that Octavo cannot convert.
[[noreturn]] void throw_unsupported(const std::string& message);

// These pass their arguments to make_message().
template <class First, class Second, class... Parts>
[[noreturn]] void throw_malformed(const First& first, const Second& second, const Parts&... parts) {
  throw_malformed(make_message(first, second, parts...));
}
template <class First, class Second, class... Parts>
[[noreturn]] void throw_unsupported(const First& first, const Second& second, const Parts&... parts) {
  throw_unsupported(make_message(first, second, parts...));
}

}  // namespace octavo::source
