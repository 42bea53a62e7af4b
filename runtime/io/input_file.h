// Reading files by UTF-8 path on every system. Failures throw an Error that names the file.
#pragma once

#include <cstdint>
#include <cstdio>
#include <memory>
#include <string>
#include <vector>

namespace octavo::io {

struct FileCloser {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, FileCloser>;

// Like std::fopen: null on failure, with the cause in errno.
File open_file(const std::string& path, const char* mode);

// "cannot <action> '<path>': <errno's text>"
[[noreturn]] void throw_file_error(const char* action, const std::string& path);

File open_for_reading(const std::string& path);

// Rejects a file larger than `max_bytes`. A regular file is rejected before it is read.
std::vector<uint8_t> read_file(const std::string& path, uint64_t max_bytes);

}  // namespace octavo::io
