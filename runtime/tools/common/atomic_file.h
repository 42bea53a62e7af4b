// Atomic replacement of output files, and the comparison of paths by file identity.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <tuple>

#include "runtime/io/input_file.h"
#include "runtime/tools/common/signals.h"
#include "runtime/tools/common/system.h"

namespace octavo::io {

// Writes a temporary file in the directory of `path` and renames it on commit(), so an error, a full disk or a signal
// leaves the existing file intact. Symbolic links are followed, a device or pipe is written directly, and a read-only
// file is rejected. Failures throw an Error that names the file.
class AtomicFile {
 public:
  explicit AtomicFile(std::string path);
  // Writes directly to a stream that is open already. `name` is for messages.
  AtomicFile(File stream, std::string name);

  void write(const void* bytes, size_t size);
  std::FILE* stream() const { return file_.get(); }
  const std::string& path() const { return path_; }

  // Syncs the data to disk. Calling this on several files before committing any keeps them consistent.
  void flush_and_close();
  // Fails if stdout cannot be flushed. A tool calls flush_and_close(), prints its report and then commits, so that no
  // error can occur after a file was replaced.
  void commit();

  // Whether the stream is a temporary file, and therefore seekable.
  bool is_new_file() const { return temporary_path_.has_value(); }

 private:
  std::string path_;
  std::string target_path_;  // `path_` with symbolic links resolved
  std::optional<TemporaryPath> temporary_path_;
  File file_;
  size_t dirty_byte_count_ = 0;
};

void write_file(const std::string& path, const void* bytes, size_t size);

// Equal for all paths of one file, whether through links, mounts or the case of a name. A file that does not exist yet
// is identified by its nearest existing ancestor and the rest of its path.
struct FileIdentity {
  FileId ancestor;
  std::string relative_path;

  bool operator==(const FileIdentity&) const = default;
  bool operator<(const FileIdentity& rhs) const {
    return std::tie(ancestor, relative_path) < std::tie(rhs.ancestor, rhs.relative_path);
  }
};
FileIdentity get_file_identity(const std::string& path);

inline bool is_same_file(const std::string& first_path, const std::string& second_path) {
  return get_file_identity(first_path) == get_file_identity(second_path);
}

}  // namespace octavo::io
