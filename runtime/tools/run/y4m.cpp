#include "runtime/tools/run/y4m.h"

#include <algorithm>
#include <cassert>
#include <charconv>
#include <numeric>
#include <utility>

#include "format/error.h"
#include "format/text.h"
#include "runtime/io/input_file.h"

namespace octavo::tool {
namespace {

constexpr std::string_view kSignature = "YUV4MPEG2";
constexpr const char* kRangeKey = "XCOLORRANGE=";

// The values of the C tag, as FFmpeg interprets them. Those with a bit depth suffix imply left chroma siting.
struct ColorTag {
  std::string_view name;
  octavo_frame_format format;
  bool has_bit_depth_suffix = false;
  octavo_siting siting = OCTAVO_CHROMA_LEFT;
};
constexpr ColorTag kColorTags[] = {{"420jpeg", OCTAVO_YUV420, false, OCTAVO_CHROMA_CENTRE},
                                   {"420", OCTAVO_YUV420, false, OCTAVO_CHROMA_CENTRE},
                                   {"420mpeg2", OCTAVO_YUV420},
                                   {"420paldv", OCTAVO_YUV420, false, OCTAVO_CHROMA_TOP_LEFT},
                                   {"422", OCTAVO_YUV422},
                                   {"444", OCTAVO_YUV444},
                                   {"mono", OCTAVO_YUV400},
                                   {"420p", OCTAVO_YUV420, true},
                                   {"422p", OCTAVO_YUV422, true},
                                   {"444p", OCTAVO_YUV444, true},
                                   {"mono", OCTAVO_YUV400, true}};

// Returns 0 unless the entire text is a positive integer.
int32_t parse_positive_integer(std::string_view text) {
  int32_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size() ? std::max(number, 0) : 0;
}

bool parse_color_tag(std::string_view text, octavo_frame& layout) {
  for (const ColorTag& color_tag : kColorTags) {
    if (color_tag.has_bit_depth_suffix ? !text.starts_with(color_tag.name) : text != color_tag.name) continue;
    layout.format = color_tag.format;
    layout.siting = color_tag.siting;
    layout.bits = color_tag.has_bit_depth_suffix ? parse_positive_integer(text.substr(color_tag.name.size())) : 8;
    return layout.bits >= 8 && layout.bits <= 16;
  }
  return false;
}

size_t compute_plane_bytes(const octavo_frame& layout, int plane_index) {
  assert(plane_index >= 0 && plane_index < 3);
  if (plane_index != 0 && layout.format == OCTAVO_YUV400) return 0;
  const bool is_subsampled_horizontally = plane_index != 0 && layout.format != OCTAVO_YUV444;
  const bool is_subsampled_vertically = plane_index != 0 && layout.format == OCTAVO_YUV420;
  const size_t width = is_subsampled_horizontally ? (layout.width + 1) / 2 : layout.width;
  const size_t height = is_subsampled_vertically ? (layout.height + 1) / 2 : layout.height;
  return width * height * (layout.bits > 8 ? 2 : 1);
}

struct Line {
  std::string text;
  bool is_terminated = false;  // a newline precedes EOF and kMaxY4mLineBytes
};

Line read_line(std::FILE* file, const std::string& name) {
  Line line;
  while (line.text.size() < kMaxY4mLineBytes) {
    const int byte = std::fgetc(file);
    if (byte == EOF && std::ferror(file) != 0) io::throw_file_error("read", name);
    line.is_terminated = byte == '\n';
    if (byte == EOF || line.is_terminated) break;
    line.text.push_back(static_cast<char>(byte));
  }
  return line;
}

[[noreturn]] void throw_stream_error(const std::string& name, const std::string& cause) {
  throw Error(ErrorKind::kInvalidArgument, "'" + name + "' " + cause);
}

bool starts_with_word(std::string_view line, std::string_view word) { return line.substr(0, line.find(' ')) == word; }

Y4mHeader read_header(std::FILE* file, const std::string& name) {
  const Line line = read_line(file, name);
  if (starts_with_word(line.text, kSignature) && !line.is_terminated) {
    throw_stream_error(name, "has a header that is truncated, or longer than the limit of " +
                                 std::to_string(kMaxY4mLineBytes) + " bytes");
  }
  return {line.text, name};
}

}  // namespace

Y4mHeader::Y4mHeader(std::string_view line, std::string source_name) : source_name_(std::move(source_name)) {
  if (!starts_with_word(line, kSignature))
    throw_header_error("is not YUV4MPEG2 video; ffmpeg writes that with -f yuv4mpegpipe");
  for (size_t begin = kSignature.size(); begin < line.size();) {
    const size_t end = std::min(line.find(' ', begin), line.size());
    if (end > begin) tags_.emplace_back(line.substr(begin, end - begin));
    begin = end + 1;
  }
  parse_tags();
}

void Y4mHeader::parse_tags() {
  layout_.width = parse_positive_integer(find_tag("W"));
  layout_.height = parse_positive_integer(find_tag("H"));
  if (layout_.width == 0 || layout_.height == 0) throw_header_error("has no valid width and height in its header");
  if (!parse_color_tag(find_tag("C", "420jpeg"), layout_)) {
    throw_header_error("has the pixel format '" + format::to_printable(find_tag("C"), 32) +
                       "', not 4:2:0, 4:2:2, 4:4:4 or gray; pass -pix_fmt yuv444p to ffmpeg");
  }
  if (find_tag("I", "p") != "p" && find_tag("I") != "?") {
    throw_header_error(
        "is interlaced, and the model would mix its fields; pass -vf bwdif to ffmpeg to deinterlace it, or "
        "-vf setfield=prog if it is progressive and only tagged as interlaced");
  }
  const std::string_view range = find_tag(kRangeKey, layout_.format == OCTAVO_YUV400 ? "FULL" : "LIMITED");
  if (range != "FULL" && range != "LIMITED")
    throw_header_error("has the XCOLORRANGE '" + format::to_printable(range, 32) + "'; expected FULL or LIMITED");
  layout_.full_range = range == "FULL" ? 1 : 0;
  if (std::max(layout_.width, layout_.height) > kMaxY4mExtent || get_frame_bytes() > kMaxY4mFrameBytes) {
    throw_header_error("needs frames of " + format::format_size({layout_.height, layout_.width}) +
                       ", which exceeds the limit of " + std::to_string(kMaxY4mExtent) + " pixels per dimension or " +
                       std::to_string(kMaxY4mFrameBytes >> 30) + " GiB");
  }
}

void Y4mHeader::throw_header_error(const std::string& cause) const { throw_stream_error(source_name_, cause); }

std::string_view Y4mHeader::find_tag(std::string_view key, std::string_view default_value) const {
  const auto it = std::find_if(tags_.rbegin(), tags_.rend(), [&](const auto& tag) { return tag.starts_with(key); });
  return it == tags_.rend() ? default_value : std::string_view(*it).substr(key.size());
}

void Y4mHeader::set_tag(const std::string& key, const std::string& value) {
  bool is_set = false;
  for (std::string& tag : tags_) {
    if (!tag.starts_with(key)) continue;
    tag = key + value;
    is_set = true;
  }
  if (!is_set) tags_.push_back(key + value);
}

void Y4mHeader::set_format_tag(const std::string& value) {
  set_tag("C", value);
  // The legacy XYSCSS tag duplicates the C tag.
  std::erase_if(tags_, [](const std::string& tag) { return tag.starts_with("XYSCSS="); });
  parse_tags();
}

std::string Y4mHeader::serialize_line() const {
  std::string text(kSignature);
  for (const std::string& tag : tags_) text.append(" ").append(tag);
  return text + '\n';
}

size_t Y4mHeader::get_frame_bytes() const {
  return compute_plane_bytes(layout_, 0) + 2 * compute_plane_bytes(layout_, 1);
}

octavo_frame Y4mHeader::make_frame(uint8_t* bytes) const {
  octavo_frame frame = layout_;
  for (int plane_index = 0; plane_index < 3; ++plane_index) {
    frame.planes[plane_index] = bytes;
    bytes += compute_plane_bytes(layout_, plane_index);
  }
  return frame;
}

void Y4mHeader::set_size(ImageSize size) {
  set_tag("W", std::to_string(size.width));
  set_tag("H", std::to_string(size.height));
  parse_tags();
}

void Y4mHeader::set_full_range(bool full_range) {
  set_tag(kRangeKey, full_range ? "FULL" : "LIMITED");
  parse_tags();
}

void Y4mHeader::set_format(octavo_frame_format format) {
  assert(format == OCTAVO_YUV400 || format == OCTAVO_YUV444);
  const bool is_gray = format == OCTAVO_YUV400;
  const std::string depth_suffix =
      layout_.bits == 8 ? "" : std::string(is_gray ? "" : "p") + std::to_string(layout_.bits);
  const bool full_range = layout_.full_range != 0;  // its default depends on the format
  set_format_tag(std::string(is_gray ? "mono" : "444") + depth_suffix);
  set_full_range(full_range);
}

void Y4mHeader::widen_nonstandard_depth() {
  const int32_t bit_depth = layout_.bits;
  if (bit_depth <= 10 || bit_depth == 12 || bit_depth == 16 || (bit_depth == 14 && layout_.format != OCTAVO_YUV400))
    return;
  const std::string_view name = find_tag("C");
  set_format_tag(std::string(name.substr(0, name.size() - 2)) + "16");
}

void Y4mHeader::scale_pixel_aspect_ratio(int64_t numerator, int64_t denominator) {
  if (numerator == denominator) return;
  assert(numerator > 0 && denominator > 0);
  const std::string_view aspect = find_tag("A");
  const size_t colon = aspect.find(':');
  const int32_t width = parse_positive_integer(aspect.substr(0, colon));
  const int32_t height = colon == std::string_view::npos ? 0 : parse_positive_integer(aspect.substr(colon + 1));
  // Players treat an unknown aspect ratio as 1:1.
  if (width != 0 && height != 0) {
    numerator *= width;
    denominator *= height;
  }
  const int64_t divisor = std::gcd(numerator, denominator);
  set_tag("A", std::to_string(numerator / divisor) + ":" + std::to_string(denominator / divisor));
}

Y4mReader::Y4mReader(std::FILE* file, const std::string& name)
    : file_(file), name_(name), header_(read_header(file, name)) {}

bool Y4mReader::read_frame(uint8_t* bytes) {
  const Line line = read_line(file_, name_);
  if (line.text.empty() && !line.is_terminated) {
    if (frame_count_ == 0) throw_stream_error(name_, "ends before its first frame; check the program that wrote it");
    return false;
  }
  const auto format_frame_number = [&] { return std::to_string(frame_count_ + 1); };
  const bool is_truncated = !line.is_terminated && std::feof(file_) != 0;
  if (!is_truncated && !(line.is_terminated && starts_with_word(line.text, "FRAME"))) {
    throw_stream_error(name_, "is damaged: frame " + format_frame_number() + " does not start with FRAME");
  }
  if (is_truncated || std::fread(bytes, 1, header_.get_frame_bytes(), file_) != header_.get_frame_bytes()) {
    if (std::ferror(file_) != 0) io::throw_file_error("read", name_);
    throw_stream_error(name_, "is truncated in frame " + format_frame_number());
  }
  ++frame_count_;
  return true;
}

}  // namespace octavo::tool
