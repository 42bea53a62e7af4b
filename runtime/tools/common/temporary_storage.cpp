#include "runtime/tools/common/temporary_storage.h"

#include <cerrno>
#include <cstring>
#include <memory>
#include <mutex>
#include <utility>

#include "runtime/tools/common/system.h"

namespace octavo::tool {
namespace {

class TemporaryStorage {
 public:
  explicit TemporaryStorage(std::string directory) : directory_(std::move(directory)) {}

  // Calls transfer(file) at `offset`. Returns null if that returns true, and otherwise the error message.
  template <class Function>
  const char* access_file(const char* action, uint64_t offset, Function transfer) {
    const std::lock_guard lock(mutex_);
    errno = EIO;  // for a short read
    if (!file_) file_ = io::create_anonymous_file(directory_);
    if (file_ && io::seek_file(file_.get(), static_cast<int64_t>(offset)) && transfer(file_.get())) return nullptr;
    // The library may still read an earlier message, so that one is never replaced.
    if (error_message_.empty()) {
      const std::string cause = std::strerror(errno);
      error_message_ = std::string("cannot ") + action + " a temporary file in '" + directory_ + "': " + cause +
                       "; free some space, choose another directory with --temp-directory, or pass --no-temp-file to "
                       "recompute the tensors that do not fit in memory";
    }
    return error_message_.c_str();
  }

 private:
  std::string directory_;
  std::mutex mutex_;
  io::File file_;
  std::string error_message_;
};

const char* write_storage(void* user, uint64_t offset, const void* data, size_t size) {
  return static_cast<TemporaryStorage*>(user)->access_file(
      "write", offset, [&](std::FILE* file) { return std::fwrite(data, 1, size, file) == size; });
}

const char* read_storage(void* user, uint64_t offset, void* data, size_t size) {
  return static_cast<TemporaryStorage*>(user)->access_file(
      "read", offset, [&](std::FILE* file) { return std::fread(data, 1, size, file) == size; });
}

}  // namespace

void set_temporary_storage(Context& context, const std::string& directory) {
  const auto storage =
      std::make_shared<TemporaryStorage>(directory.empty() ? io::get_large_file_temporary_directory() : directory);
  context.set_storage({write_storage, read_storage, storage.get()}, storage);
}

}  // namespace octavo::tool
