// YUV4MPEG2: a line of tags, and then for each frame the line "FRAME" and its planes, without padding.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <string>
#include <string_view>
#include <vector>

#include "octavo/octavo.hpp"

namespace octavo::tool {

inline constexpr size_t kMaxY4mLineBytes = 4096;
inline constexpr int32_t kMaxY4mExtent = 65536;
inline constexpr size_t kMaxY4mFrameBytes = size_t{1} << 30;

inline constexpr std::string_view kY4mFrameLine = "FRAME\n";

// Preserves every tag verbatim, including unknown ones.
class Y4mHeader {
 public:
  // `line` excludes the newline. Throws an Error that names `source_name` if the header is malformed, is interlaced or
  // exceeds the limits, as do the setters.
  Y4mHeader(std::string_view line, std::string source_name);

  // Includes the newline.
  std::string serialize_line() const;
  size_t get_frame_bytes() const;
  // Describes the planes of a frame that starts at `bytes`. Y4M stores no color matrix, so that field is unset.
  octavo_frame make_frame(uint8_t* bytes) const;
  const octavo_frame& layout() const { return layout_; }

  void set_size(ImageSize size);
  void set_full_range(bool full_range);
  // `format` is OCTAVO_YUV400 or OCTAVO_YUV444. The bit depth and range are preserved.
  void set_format(octavo_frame_format format);
  // Sets 16 bits if FFmpeg has no tag for the format's depth, since it would read the frames as 8-bit ones.
  void widen_nonstandard_depth();
  // Multiplies the pixel aspect ratio by numerator / denominator. Both are in 1..2^32.
  void scale_pixel_aspect_ratio(int64_t numerator, int64_t denominator);

 private:
  // Returns the value of the last tag that starts with `key`, or `default_value`.
  std::string_view find_tag(std::string_view key, std::string_view default_value = "") const;
  void set_tag(const std::string& key, const std::string& value);
  void set_format_tag(const std::string& value);
  void parse_tags();
  [[noreturn]] void throw_header_error(const std::string& cause) const;

  std::string source_name_;
  std::vector<std::string> tags_;
  octavo_frame layout_{};  // parsed from tags_
};

class Y4mReader {
 public:
  // Reads the header. `name` is for messages.
  Y4mReader(std::FILE* file, const std::string& name);

  const Y4mHeader& header() const { return header_; }
  // Writes header().get_frame_bytes() bytes. Returns false at the end of the stream, and throws an Error if the stream
  // ends inside a frame or before the first.
  bool read_frame(uint8_t* bytes);

 private:
  std::FILE* file_;
  std::string name_;
  Y4mHeader header_;
  int64_t frame_count_ = 0;
};

}  // namespace octavo::tool
