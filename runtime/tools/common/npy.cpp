#include "runtime/tools/common/npy.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cassert>
#include <charconv>
#include <cstring>
#include <functional>
#include <limits>
#include <optional>
#include <string_view>

#include "format/error.h"
#include "octavo/octavo.hpp"
#include "runtime/io/path.h"

namespace octavo::io {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kMaxHeaderBytes = 1 << 16;

struct StoredType {
  std::string_view type_code;
  size_t element_bytes;
  octavo_type type;
};
constexpr std::array<StoredType, 5> kStoredTypes{{{"u1", 1, OCTAVO_UINT8},
                                                  {"i1", 1, OCTAVO_INT8},
                                                  {"u2", 2, OCTAVO_UINT16},
                                                  {"f4", 4, OCTAVO_FLOAT32},
                                                  {"f8", 8, OCTAVO_FLOAT32}}};

[[noreturn]] void throw_npy_error(const std::string& cause) { throw Error(ErrorKind::kInvalidArgument, cause); }
[[noreturn]] void throw_truncated_file() { throw_npy_error("the .npy file is truncated; save it again"); }

size_t compute_checked_byte_size(const octavo_shape& shape, size_t element_bytes) {
  constexpr auto kMaxBytes = static_cast<uint64_t>(std::numeric_limits<ptrdiff_t>::max());
  uint64_t byte_count = element_bytes;
  for (int32_t i = 0; i < shape.rank; ++i) {
    const auto dimension = static_cast<uint64_t>(shape.dimensions[i]);
    if (dimension != 0 && byte_count > kMaxBytes / dimension)
      throw_npy_error("the array is too large for this machine's memory");
    byte_count *= dimension;
  }
  return byte_count;
}

struct NpyHeader {
  StoredType stored_type{};
  bool big_endian = false;
  bool fortran_order = false;
  octavo_shape shape{};
};

// The header is a Python dict such as {'descr': '<f4', 'fortran_order': False, 'shape': (1, 3), }.
class HeaderParser {
 public:
  explicit HeaderParser(std::string_view text) : text_(text) {}

  NpyHeader parse_header() {
    std::optional<std::string_view> description;
    std::optional<bool> fortran_order;
    std::optional<octavo_shape> shape;
    require_syntax(consume_token("{"));
    parse_list("}", [&] {
      const std::string_view key = parse_string();
      require_syntax(consume_token(":"));
      if (key == "descr") {
        if (consume_token("["))
          throw_npy_error("the array has named fields; save an unstructured float32, uint8 or int8 array");
        description = parse_string();
      } else if (key == "fortran_order") {
        fortran_order = consume_token("True");
        require_syntax(*fortran_order || consume_token("False"));
      } else {
        require_syntax(key == "shape");
        shape = parse_shape();
      }
    });
    if (!description || description->empty() || !fortran_order || !shape) throw_invalid_header();
    for (const StoredType& stored_type : kStoredTypes) {
      if (description->substr(1) == stored_type.type_code)
        return {stored_type, description->front() == '>', *fortran_order, *shape};
    }
    throw_npy_error("the array has the unsupported dtype '" + std::string(*description) +
                    "'; save it as float32, uint8 or int8 with NumPy's astype");
  }

 private:
  [[noreturn]] static void throw_invalid_header() {
    throw_npy_error("the .npy header is damaged; save the array again");
  }
  static void require_syntax(bool condition) {
    if (!condition) throw_invalid_header();
  }

  bool consume_token(std::string_view token) {
    text_.remove_prefix(std::min(text_.find_first_not_of(" \t\r\n"), text_.size()));
    if (!text_.starts_with(token)) return false;
    text_.remove_prefix(token.size());
    return true;
  }

  void parse_list(std::string_view closing_token, const std::function<void()>& parse_item) {
    while (!consume_token(closing_token)) {
      parse_item();
      if (!consume_token(",")) return require_syntax(consume_token(closing_token));
    }
  }

  std::string_view parse_string() {
    const char quote = consume_token("'") ? '\'' : '"';
    require_syntax(quote == '\'' || consume_token("\""));
    const size_t length = text_.find(quote);
    require_syntax(length != std::string_view::npos);
    const std::string_view content = text_.substr(0, length);
    text_.remove_prefix(length + 1);
    return content;
  }

  octavo_shape parse_shape() {
    octavo_shape shape{};
    require_syntax(consume_token("("));
    parse_list(")", [&] {
      if (shape.rank == OCTAVO_MAX_RANK)
        throw_npy_error("the array's rank exceeds the limit of " + std::to_string(OCTAVO_MAX_RANK) +
                        "; save it in the model's input shape");
      int64_t& dimension = shape.dimensions[shape.rank++];
      const auto [end, error] = std::from_chars(text_.data(), text_.data() + text_.size(), dimension);
      require_syntax(error == std::errc() && dimension >= 0);
      text_.remove_prefix(end - text_.data());
      consume_token("L");  // written by Python 2
    });
    return shape;
  }

  std::string_view text_;
};

// Reads the next `size` bytes of the file into `buffer`, or throws.
using ReadFunction = std::function<void(void* buffer, size_t size)>;

NpyHeader read_header(const ReadFunction& read_bytes) {
  std::array<char, 8> prefix{};
  read_bytes(prefix.data(), prefix.size());
  if (std::string_view(prefix.data(), 2) == "PK")
    throw_npy_error("this is an .npz archive; save one array with numpy.save");
  if (std::string_view(prefix.data(), kMagic.size()) != kMagic) throw_npy_error("this is not a .npy file");
  const int version = prefix[kMagic.size()];
  if (version < 1 || version > 3)
    throw_npy_error("the .npy file has version " + std::to_string(version) +
                    ", but only 1 to 3 are supported; save it with numpy.save");
  uint32_t length = 0;
  read_bytes(&length, version == 1 ? 2 : 4);
  if (length > kMaxHeaderBytes) throw_npy_error("the .npy header is longer than 64 KiB");
  std::string text(length, ' ');
  read_bytes(text.data(), length);
  return HeaderParser(text).parse_header();
}

// Yields the C-order index of each element, in the order in which the file stores them.
class StorageOrderIterator {
 public:
  explicit StorageOrderIterator(const NpyHeader& header) : rank_(header.shape.rank) {
    assert(rank_ >= 0 && rank_ <= OCTAVO_MAX_RANK);
    size_t stride = 1;
    for (int32_t axis = rank_ - 1; axis >= 0; --axis) {
      const auto extent = static_cast<size_t>(header.shape.dimensions[axis]);
      axes_[header.fortran_order ? axis : rank_ - 1 - axis] = {extent, stride, 0};
      stride *= extent;
    }
  }

  size_t get_next_index() {
    const size_t current_index = element_index_;
    for (Axis& axis : std::span(axes_).first(rank_)) {
      element_index_ += axis.stride;
      if (++axis.index < axis.extent) break;
      element_index_ -= axis.stride * axis.extent;
      axis.index = 0;
    }
    return current_index;
  }

 private:
  struct Axis {
    size_t extent, stride, index;
  };
  int32_t rank_;
  std::array<Axis, OCTAVO_MAX_RANK> axes_{};  // innermost first
  size_t element_index_ = 0;
};

void read_and_convert_elements(const ReadFunction& read_bytes, const NpyHeader& header, const Array& array) {
  const size_t stored_element_bytes = header.stored_type.element_bytes;
  const size_t element_bytes = element_size(header.stored_type.type);
  assert(stored_element_bytes == element_bytes || stored_element_bytes == sizeof(double));
  StorageOrderIterator iterator(header);
  std::array<std::byte, 1 << 15> block;
  for (size_t remaining_bytes = element_count(header.shape) * stored_element_bytes; remaining_bytes != 0;) {
    const size_t block_bytes = std::min(remaining_bytes, block.size());
    read_bytes(block.data(), block_bytes);
    remaining_bytes -= block_bytes;
    for (std::byte* element = block.data(); element != block.data() + block_bytes; element += stored_element_bytes) {
      if (header.big_endian) std::reverse(element, element + stored_element_bytes);
      if (stored_element_bytes != element_bytes) {
        double float64_value = 0;
        std::memcpy(&float64_value, element, sizeof float64_value);
        const auto float32_value = static_cast<float>(float64_value);
        std::memcpy(element, &float32_value, sizeof float32_value);
      }
      std::memcpy(array.bytes().data() + iterator.get_next_index() * element_bytes, element, element_bytes);
    }
  }
}

// The check against `file_size` prevents a damaged header from causing a huge allocation.
Array read_elements(const ReadFunction& read_bytes, const NpyHeader& header, uint64_t file_size) {
  const size_t stored_bytes = compute_checked_byte_size(header.shape, header.stored_type.element_bytes);
  if (stored_bytes > file_size) throw_truncated_file();
  Array array(header.stored_type.type, header.shape);
  if (header.big_endian || header.fortran_order || stored_bytes != array.bytes().size()) {
    read_and_convert_elements(read_bytes, header, array);
  } else {
    read_bytes(array.bytes().data(), stored_bytes);
  }
  return array;
}

template <class Action>
auto call_with_path_in_errors(const std::string& path, Action action) {
  try {
    return action();
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kIo) throw;
    throw Error(error.kind(), "'" + path + "': " + error.what());
  }
}

}  // namespace

Array::Array(octavo_type type, const octavo_shape& shape)
    : size_(compute_checked_byte_size(shape, element_size(type))),
      data_(new std::byte[size_]),
      tensor_{data_.get(), type, shape} {}

LazyArray open_npy(File file, const std::string& path) {
  const ReadFunction read_bytes = [shared_file = std::shared_ptr<std::FILE>(std::move(file)), path](void* buffer,
                                                                                                    size_t size) {
    if (std::fread(buffer, 1, size, shared_file.get()) == size) return;
    if (std::ferror(shared_file.get())) throw_file_error("read", path);
    throw_truncated_file();
  };
  const NpyHeader header = call_with_path_in_errors(path, [&] { return read_header(read_bytes); });
  std::error_code size_error;  // on error, file_size is the max integer
  const uint64_t file_size = std::filesystem::file_size(to_path(path), size_error);
  return {header.shape,
          [=] { return call_with_path_in_errors(path, [&] { return read_elements(read_bytes, header, file_size); }); }};
}

Array read_npy(const std::string& path) { return open_npy(open_for_reading(path), path).read_array(); }

Array parse_npy(std::span<const uint8_t> bytes) {
  const auto read_bytes = [&](void* buffer, size_t size) {
    if (size > bytes.size()) throw_truncated_file();
    std::copy_n(bytes.begin(), size, static_cast<uint8_t*>(buffer));
    bytes = bytes.subspan(size);
  };
  const NpyHeader header = read_header(read_bytes);
  return read_elements(read_bytes, header, bytes.size());
}

void write_npy(AtomicFile& file, const octavo_tensor& tensor) {
  const StoredType& stored_type =
      *std::find_if(kStoredTypes.begin(), kStoredTypes.end(),
                    [&](const StoredType& candidate) { return candidate.type == tensor.type; });
  std::string text = stored_type.element_bytes == 1 ? "{'descr': '|" : "{'descr': '<";
  text.append(stored_type.type_code).append("', 'fortran_order': False, 'shape': (");
  for (int32_t i = 0; i < tensor.shape.rank; ++i) text.append(std::to_string(tensor.shape.dimensions[i])).append(", ");
  text += "), }";
  // The format pads so that the data starts at a multiple of 64 bytes.
  constexpr size_t kPrefixBytes = kMagic.size() + 4;
  text.append(63 - (kPrefixBytes + text.size()) % 64, ' ').push_back('\n');
  const std::array<uint8_t, 4> version_and_length{1, 0, static_cast<uint8_t>(text.size()),
                                                  static_cast<uint8_t>(text.size() >> 8)};
  file.write(kMagic.data(), kMagic.size());
  file.write(version_and_length.data(), version_and_length.size());
  file.write(text.data(), text.size());
  file.write(tensor.data, compute_checked_byte_size(tensor.shape, stored_type.element_bytes));
}

}  // namespace octavo::io
