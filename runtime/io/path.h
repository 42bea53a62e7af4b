// Converts between UTF-8 strings and file system paths.
#pragma once

#include <filesystem>
#include <string>

namespace octavo::io {

// On Windows, a path constructed from std::string would be decoded in the ANSI code page.
inline std::filesystem::path to_path(const std::string& utf8) { return std::u8string(utf8.begin(), utf8.end()); }

inline std::string to_utf8(const std::filesystem::path& path) {
  const std::u8string text = path.u8string();
  return {text.begin(), text.end()};
}

}  // namespace octavo::io
