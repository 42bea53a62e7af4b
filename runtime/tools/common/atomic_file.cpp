#include "runtime/tools/common/atomic_file.h"

#include <cassert>
#include <cerrno>
#include <random>
#include <utility>

#include "format/error.h"
#include "runtime/io/path.h"

namespace octavo::io {
namespace {

namespace fs = std::filesystem;

constexpr size_t kWritebackThresholdBytes = size_t{4} << 20;

fs::path resolve_path(const std::string& path) {
  std::error_code error;
  const fs::path resolved_path = fs::weakly_canonical(fs::absolute(to_path(path), error), error);
  return error ? to_path(path) : resolved_path;
}

// Checked explicitly, because rename() needs no write permission on the target. The mode bits are tested as well as
// access(), which always succeeds for the superuser.
bool is_read_only(const std::string& path, fs::perms permissions) {
  constexpr fs::perms kWritePermissions = fs::perms::owner_write | fs::perms::group_write | fs::perms::others_write;
  return (permissions & kWritePermissions) == fs::perms::none || !is_writable(path);
}

}  // namespace

AtomicFile::AtomicFile(std::string path) : path_(std::move(path)) {
  std::error_code ignored_error;
  const fs::file_status existing_status = fs::status(to_path(path_), ignored_error);
  if (fs::exists(existing_status) && !fs::is_regular_file(existing_status)) {
    file_ = open_file(path_, "wb");
    if (!file_) throw_file_error("write", path_);
    return;
  }
  if (fs::exists(existing_status) && is_read_only(path_, existing_status.permissions())) {
    throw Error(ErrorKind::kIo, "cannot write '" + path_ + "': it is read-only; remove it, or choose another name");
  }
  const fs::path target_path = resolve_path(path_);
  target_path_ = to_utf8(target_path);
  std::random_device random_device;
  const std::string name = ".octavo-" + std::to_string(random_device()) + std::to_string(random_device()) + ".tmp";
  file_ = temporary_path_.emplace(to_utf8(target_path.parent_path() / name)).create_file();
  if (!file_) throw_file_error("write", path_);
  if (fs::exists(existing_status))
    fs::permissions(temporary_path_->path(), existing_status.permissions(), ignored_error);
}

AtomicFile::AtomicFile(File stream, std::string name) : path_(std::move(name)), file_(std::move(stream)) {}

void AtomicFile::write(const void* bytes, size_t size) {
  assert(file_);
  if (size != 0 && std::fwrite(bytes, 1, size, file_.get()) != size) throw_file_error("write", path_);
  dirty_byte_count_ += size;
  if (temporary_path_ && dirty_byte_count_ > kWritebackThresholdBytes) {
    start_writeback(file_.get());
    dirty_byte_count_ = 0;
  }
}

void AtomicFile::flush_and_close() {
  if (!file_) return;
  const bool succeeded = std::fflush(file_.get()) == 0 && !std::ferror(file_.get()) &&
                         (!temporary_path_ || sync_to_disk(file_.get())) && std::fclose(file_.release()) == 0;
  if (!succeeded) throw_file_error("write", path_);
}

void AtomicFile::commit() {
  flush_and_close();
  flush_standard_output();
  if (!temporary_path_) return;
  std::error_code error;
  fs::rename(temporary_path_->path(), to_path(target_path_), error);
  if (error) throw Error(ErrorKind::kIo, "cannot replace '" + path_ + "': " + error.message());
  temporary_path_.reset();
}

void write_file(const std::string& path, const void* bytes, size_t size) {
  AtomicFile file(path);
  file.write(bytes, size);
  file.commit();
}

FileIdentity get_file_identity(const std::string& path) {
  if (const std::optional<FileId> id = get_file_id(path)) return {*id, ""};
  const fs::path resolved_path = resolve_path(path);
  for (fs::path ancestor = resolved_path; ancestor.has_relative_path(); ancestor = ancestor.parent_path()) {
    const std::optional<FileId> id = get_file_id(to_utf8(ancestor));
    if (id) return {*id, ancestor == resolved_path ? "" : to_utf8(resolved_path.lexically_relative(ancestor))};
  }
  return {{}, to_utf8(resolved_path)};
}

}  // namespace octavo::io
