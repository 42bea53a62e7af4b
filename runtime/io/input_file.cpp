#include "runtime/io/input_file.h"

#include <cerrno>
#include <system_error>

#include "format/error.h"
#include "runtime/io/path.h"

namespace octavo::io {

File open_file(const std::string& path, const char* mode) {
#ifdef _WIN32
  return File(_wfopen(to_path(path).c_str(), to_path(mode).c_str()));
#else
  return File(std::fopen(path.c_str(), mode));
#endif
}

void throw_file_error(const char* action, const std::string& path) {
  const std::string cause = std::generic_category().message(errno);
  throw Error(ErrorKind::kIo, std::string("cannot ") + action + " '" + path + "': " + cause);
}

File open_for_reading(const std::string& path) {
  File file = open_file(path, "rb");
  if (!file) throw_file_error("open", path);
  return file;
}

std::vector<uint8_t> read_file(const std::string& path, uint64_t max_bytes) {
  const File file = open_for_reading(path);
  const auto check_size = [&](uint64_t size) {
    if (size <= max_bytes) return;
    throw Error(ErrorKind::kInvalidModel,
                "'" + path + "' is larger than the limit of " + std::to_string(max_bytes) + " bytes");
  };
  std::error_code size_error;
  const uint64_t file_size = std::filesystem::file_size(to_path(path), size_error);
  if (!size_error) check_size(file_size);

  // Requesting one extra byte detects the end of a regular file in a single read. A pipe needs several reads.
  constexpr size_t kPipeBlockBytes = size_t{1} << 16;
  std::vector<uint8_t> bytes;
  for (size_t block_bytes = size_error ? kPipeBlockBytes : file_size + 1;; block_bytes = kPipeBlockBytes) {
    const size_t previous_size = bytes.size();
    bytes.resize(previous_size + block_bytes);
    const size_t read_bytes = std::fread(bytes.data() + previous_size, 1, block_bytes, file.get());
    if (std::ferror(file.get())) throw_file_error("read", path);
    bytes.resize(previous_size + read_bytes);
    check_size(bytes.size());
    if (read_bytes < block_bytes) return bytes;
  }
}

}  // namespace octavo::io
