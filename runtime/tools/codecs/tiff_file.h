// Wraps a libtiff handle on an open stream, and converts its errors to exceptions.
#pragma once

#include <tiffio.h>

#include <cstdarg>
#include <cstdio>
#include <string>

#include "runtime/io/input_file.h"

namespace octavo::tool {

class TiffFile {
 public:
  // `mode` is as for TIFFOpen(). `file` must be seekable and outlive this object.
  TiffFile(std::FILE* file, std::string path, const char* mode);
  ~TiffFile();
  TiffFile(const TiffFile&) = delete;
  TiffFile& operator=(const TiffFile&) = delete;

  TIFF* get() const { return tiff_; }
  std::FILE* stream() const { return file_; }
  const std::string& path() const { return path_; }

  // Returns the tag's value, else TIFF's default, else `default_value`. `Value` must be libtiff's type for the tag.
  template <class Value>
  Value get_field(uint32_t tag, Value default_value = {}) const {
    TIFFGetFieldDefaulted(tiff_, tag, &default_value);
    return default_value;
  }

  template <class... Values>
  void set_field(uint32_t tag, Values... values) const {
    require_success(TIFFSetField(tiff_, tag, values...) != 0);
  }

  // If `succeeded` is false or I/O failed, throws the first error since clear_errors().
  void require_success(bool succeeded) const;
  // libtiff reports some corrupt pixel data through its handlers while the call still succeeds.
  bool has_error() const { return error_message_[0] != '\0'; }
  bool is_truncated() const { return is_truncated_; }
  void clear_errors();

  // libtiff synthesizes a missing ExtraSamples tag. In a file without the tag, the extra sample is alpha.
  bool lacks_extra_samples_tag() const { return lacks_extra_samples_tag_; }

 private:
  static tmsize_t handle_read(thandle_t client_data, void* bytes, tmsize_t size);
  static tmsize_t handle_write(thandle_t client_data, void* bytes, tmsize_t size);
  static toff_t handle_seek(thandle_t client_data, toff_t offset, int origin);
  static toff_t handle_size(thandle_t client_data);
  static int handle_error(TIFF*, void* client_data, const char* module, const char* format, va_list arguments);
  static int handle_warning(TIFF*, void* client_data, const char* module, const char* format, va_list arguments);

  std::FILE* file_;
  std::string path_;
  bool is_writing_;
  char error_message_[256]{};
  int system_error_ = 0;
  bool is_truncated_ = false;
  bool lacks_extra_samples_tag_ = false;
  TIFF* tiff_ = nullptr;
};

// TIFF needs random access, so a pipe is spooled through a temporary file. `path` names the pipe in messages.
io::File open_temporary_file(const std::string& path);
// Returns false and sets errno on failure.
bool copy_remaining_bytes(std::FILE* source, std::FILE* destination);

}  // namespace octavo::tool
