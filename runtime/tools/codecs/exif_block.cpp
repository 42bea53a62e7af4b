// A directory (IFD) consists of an entry count, the entries, and the offset of the next directory, which describes the
// thumbnail. An entry consists of a tag, a type and two words: the value count, and the value field, which contains the
// values if they fit and their offset otherwise.
#include "runtime/tools/codecs/exif_block.h"

#include <algorithm>
#include <cassert>
#include <functional>
#include <iterator>
#include <map>
#include <utility>

#include "runtime/tools/codecs/exif.h"
#include "runtime/tools/codecs/metadata_allow_list.h"
#include "runtime/tools/common/system.h"

namespace octavo::tool {
namespace {

using enum ExifDirectory;

constexpr uint64_t kMaxTotalValueBytes = uint64_t{16} << 20;  // of all fields together
constexpr uint16_t kUserComment = 0x9286;

struct TiffLayout {
  uint16_t magic;
  size_t count_bytes;
  size_t word_bytes;

  size_t get_header_bytes() const { return 2 * word_bytes; }
  size_t get_entry_bytes() const { return 4 + 2 * word_bytes; }
};
constexpr TiffLayout kClassicTiff{42, 2, 4};
constexpr TiffLayout kBigTiff{43, 8, 8};

struct SubdirectoryLink {
  ExifDirectory parent;
  uint16_t tag;
  ExifDirectory child;
};
constexpr SubdirectoryLink kSubdirectoryLinks[] = {
    {kMain, 0x8769, kPhoto}, {kMain, 0x8825, kGps}, {kPhoto, 0xA005, kInteroperability}};

void swap_element_bytes(std::span<uint8_t> data, size_t element_bytes) {
  assert(element_bytes > 0);
  for (size_t i = 0; i + element_bytes <= data.size(); i += element_bytes)
    std::reverse(&data[i], &data[i] + element_bytes);
}

void change_byte_order(std::vector<uint8_t>& data, uint16_t type) {
  const bool is_fraction = type == exif_type::kRational || type == exif_type::kSignedRational;
  swap_element_bytes(data, is_fraction ? 4 : get_exif_type_size(type));
}

class ExifParser {
 public:
  using ReadFunction = std::function<bool(uint64_t offset, std::span<uint8_t> bytes)>;

  ExifParser(uint64_t size, ReadFunction read_bytes)
      : size_(size),
        read_bytes_(std::move(read_bytes)),
        remaining_value_bytes_(std::min(2 * size, kMaxTotalValueBytes)) {
    exif_.big_endian = read_integer(0, 1) == 'M';
    if (read_integer(2, 2) == kBigTiff.magic) layout_ = kBigTiff;
    if (read_integer(2, 2) == layout_.magic) read_directory(kMain, read_word(layout_.word_bytes));
  }
  Exif release_exif() { return std::move(exif_); }

 private:
  bool contains_range(uint64_t offset, uint64_t size) const { return offset <= size_ && size <= size_ - offset; }

  // Returns 0 if the range is out of bounds.
  uint64_t read_integer(uint64_t offset, size_t size) const {
    assert(size <= sizeof(uint64_t));
    std::array<uint8_t, 8> bytes{};
    if (!contains_range(offset, size) || !read_bytes_(offset, {bytes.data(), size})) return 0;
    uint64_t value = 0;
    for (size_t i = 0; i < size; ++i) value = value << 8 | bytes[exif_.big_endian ? i : size - 1 - i];
    return value;
  }
  uint64_t read_word(uint64_t offset) const { return read_integer(offset, layout_.word_bytes); }
  uint64_t get_value_field_offset(uint64_t entry_offset) const { return entry_offset + 4 + layout_.word_bytes; }

  void read_directory(ExifDirectory directory, uint64_t start_offset) {
    if (start_offset < layout_.get_header_bytes()) return;
    const uint64_t entry_count = std::min<uint64_t>(read_integer(start_offset, layout_.count_bytes), UINT16_MAX);
    std::map<uint16_t, uint64_t> entry_offsets;  // of the first entry with each tag
    for (uint64_t i = 0; i < entry_count; ++i) {
      const uint64_t entry_offset = start_offset + layout_.count_bytes + i * layout_.get_entry_bytes();
      entry_offsets.emplace(static_cast<uint16_t>(read_integer(entry_offset, 2)), entry_offset);
    }
    for (const auto& [tag, entry_offset] : entry_offsets) {
      if (is_allowed_exif_tag(directory, tag)) read_field(directory, tag, entry_offset);
    }
    for (const SubdirectoryLink& link : kSubdirectoryLinks) {
      const auto it = entry_offsets.find(link.tag);
      if (link.parent != directory || it == entry_offsets.end()) continue;
      const bool is_64_bit_offset = read_integer(it->second + 2, 2) >= 16;  // types 16 and above exist only in BigTIFF
      read_directory(link.child,
                     read_integer(get_value_field_offset(it->second), is_64_bit_offset ? layout_.word_bytes : 4));
    }
  }

  void read_field(ExifDirectory directory, uint16_t tag, uint64_t entry_offset) {
    const auto type = static_cast<uint16_t>(read_integer(entry_offset + 2, 2));
    const uint64_t size = get_exif_type_size(type) * std::min<uint64_t>(read_word(entry_offset + 4), UINT32_MAX);
    const uint64_t start_offset = size <= layout_.word_bytes ? get_value_field_offset(entry_offset)
                                                             : read_word(get_value_field_offset(entry_offset));
    if (size == 0 || size > remaining_value_bytes_ || !contains_range(start_offset, size)) return;
    remaining_value_bytes_ -= size;
    std::vector<uint8_t> data(size);
    if (!read_bytes_(start_offset, data)) return;
    if (exif_.big_endian) change_byte_order(data, type);
    exif_.fields.push_back({directory, tag, type, std::move(data)});
  }

  uint64_t size_;
  ReadFunction read_bytes_;
  uint64_t remaining_value_bytes_;  // bounds the allocation when many fields reference the same values
  TiffLayout layout_ = kClassicTiff;
  Exif exif_;
};

class ExifWriter {
 public:
  ExifWriter(const Exif& exif, const TiffLayout& layout)
      : exif_(exif), layout_(layout), block_(layout.get_header_bytes()) {}
  std::vector<uint8_t> release_block() { return std::move(block_); }

  void write_block() {
    block_[0] = block_[1] = exif_.big_endian ? 'M' : 'I';
    write_integer(2, 2, layout_.magic);
    write_word(layout_.word_bytes, write_directory(kMain));
  }

  // Returns the directory's offset, or 0 if it is empty.
  size_t write_directory(ExifDirectory directory) {
    if (!has_fields(directory)) return 0;
    std::map<uint16_t, const ExifField*> fields;  // null for a subdirectory link
    for (const ExifField& field : exif_.fields) {
      if (field.directory == directory) fields[field.tag] = &field;
    }
    for (const SubdirectoryLink& link : kSubdirectoryLinks) {
      if (link.parent == directory && has_fields(link.child)) fields[link.tag] = nullptr;
    }
    const size_t start_offset =
        allocate_bytes(layout_.count_bytes + fields.size() * layout_.get_entry_bytes() + layout_.word_bytes);
    write_integer(start_offset, layout_.count_bytes, fields.size());
    size_t entry_offset = start_offset + layout_.count_bytes;
    for (const auto& [tag, field] : fields) {
      write_integer(entry_offset, 2, tag);
      field != nullptr ? write_field(entry_offset, *field) : write_link(entry_offset, tag);
      entry_offset += layout_.get_entry_bytes();
    }
    return start_offset;
  }

 private:
  void write_integer(size_t offset, size_t size, uint64_t value) {
    assert(offset + size <= block_.size());
    for (size_t i = 0; i < size; ++i) {
      block_[offset + (exif_.big_endian ? size - 1 - i : i)] = static_cast<uint8_t>(value >> 8 * i);
    }
  }
  void write_word(size_t offset, uint64_t value) { write_integer(offset, layout_.word_bytes, value); }

  // Returns an even offset, as TIFF requires.
  size_t allocate_bytes(size_t size) {
    const size_t start_offset = block_.size();
    block_.resize(start_offset + size + size % 2);
    return start_offset;
  }

  // Includes the fields of subdirectories.
  bool has_fields(ExifDirectory directory) const {
    const auto is_in_directory = [&](const ExifField& field) { return field.directory == directory; };
    const auto links_to_fields = [&](const SubdirectoryLink& link) {
      return link.parent == directory && has_fields(link.child);
    };
    return std::any_of(exif_.fields.begin(), exif_.fields.end(), is_in_directory) ||
           std::any_of(std::begin(kSubdirectoryLinks), std::end(kSubdirectoryLinks), links_to_fields);
  }

  void write_link(size_t entry_offset, uint16_t tag) {
    write_integer(entry_offset + 2, 2, exif_type::kLong);
    write_word(entry_offset + 4, 1);
    for (const SubdirectoryLink& link : kSubdirectoryLinks) {
      if (link.tag == tag) write_integer(entry_offset + 4 + layout_.word_bytes, 4, write_directory(link.child));
    }
  }

  void write_field(size_t entry_offset, const ExifField& field) {
    std::vector<uint8_t> data = field.data;
    if (exif_.big_endian) change_byte_order(data, field.type);
    write_integer(entry_offset + 2, 2, field.type);
    write_word(entry_offset + 4, data.size() / get_exif_type_size(field.type));
    size_t start_offset = entry_offset + 4 + layout_.word_bytes;
    if (data.size() > layout_.word_bytes) {
      const size_t value_offset = allocate_bytes(data.size());
      write_word(std::exchange(start_offset, value_offset), value_offset);
    }
    std::copy(data.begin(), data.end(), &block_[start_offset]);
  }

  const Exif& exif_;
  TiffLayout layout_;
  std::vector<uint8_t> block_;
};

}  // namespace

Exif parse_exif(Bytes block) {
  if (as_string_view(block).starts_with(kExifSignature)) block = block.subspan(kExifSignature.size());
  const auto read_bytes = [&](uint64_t offset, std::span<uint8_t> bytes) {
    std::copy_n(block.data() + offset, bytes.size(), bytes.begin());
    return true;
  };
  return ExifParser(block.size(), read_bytes).release_exif();
}

Exif read_tiff_exif(std::FILE* file) {
  const auto read_bytes = [&](uint64_t offset, std::span<uint8_t> bytes) {
    return io::seek_file(file, static_cast<int64_t>(offset)) && std::fread(bytes.data(), bytes.size(), 1, file) == 1;
  };
  return ExifParser(io::seek_file(file, 0, SEEK_END) ? io::get_file_offset(file) : 0, read_bytes).release_exif();
}

std::vector<uint8_t> serialize_exif(const Exif& exif) {
  if (exif.fields.empty()) return {};
  ExifWriter writer(exif, kClassicTiff);
  writer.write_block();
  return writer.release_block();
}

TiffExif serialize_exif_for_tiff(Exif exif, bool big_tiff) {
  // A UTF-16 comment is stored in the byte order of the block.
  constexpr std::string_view kUnicodePrefix{"UNICODE\0", 8};
  for (ExifField& field : exif.fields) {
    const bool is_utf16 = field.tag == kUserComment && as_string_view(field.data).starts_with(kUnicodePrefix);
    if (is_utf16 && exif.big_endian) swap_element_bytes(std::span(field.data).subspan(kUnicodePrefix.size()), 2);
  }
  exif.big_endian = false;

  const TiffLayout& layout = big_tiff ? kBigTiff : kClassicTiff;
  ExifWriter writer(exif, layout);
  const size_t photo_offset = writer.write_directory(kPhoto);
  const size_t gps_offset = writer.write_directory(kGps);
  const std::vector<uint8_t> block = writer.release_block();
  return {{block.begin() + static_cast<ptrdiff_t>(layout.get_header_bytes()), block.end()}, photo_offset, gps_offset};
}

}  // namespace octavo::tool
