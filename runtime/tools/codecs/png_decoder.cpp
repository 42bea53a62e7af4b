// PNG decoding with libpng.
#include <png.h>

#include <cassert>
#include <cstring>
#include <new>
#include <utility>

#include "runtime/tools/codecs/error_handler.h"
#include "runtime/tools/codecs/exif.h"
#include "runtime/tools/codecs/formats.h"
#include "runtime/tools/codecs/png_chunks.h"
#include "runtime/tools/common/system.h"

namespace octavo::tool {
namespace {

constexpr int kChunkHeaderBytes = 8;

[[noreturn]] void handle_decoder_error(png_structp png, png_const_charp message) {
  SetjmpErrorHandler& error_handler = *static_cast<SetjmpErrorHandler*>(png_get_error_ptr(png));
  if (std::feof(error_handler.file())) error_handler.raise_error(kTruncatedFileMessage);
  error_handler.raise_error(message, "; the file is damaged, so copy or save it again");
}

// Warnings concern ancillary chunks, and do not affect the pixels.
void handle_warning(png_structp, png_const_charp) {}

struct PngReadSession {
  explicit PngReadSession(SetjmpErrorHandler& error_handler)
      : png(png_create_read_struct(PNG_LIBPNG_VER_STRING, &error_handler, handle_decoder_error, handle_warning)),
        info(png_create_info_struct(png)) {
    if (info != nullptr) return;
    png_destroy_read_struct(&png, nullptr, nullptr);
    throw std::bad_alloc();
  }
  ~PngReadSession() { png_destroy_read_struct(&png, &info, nullptr); }
  PngReadSession(const PngReadSession&) = delete;
  PngReadSession& operator=(const PngReadSession&) = delete;

  // Returns the chunks that libpng has read so far.
  std::vector<PngChunk> get_ancillary_chunks() const {
    png_unknown_chunkp unknown_chunks = nullptr;
    const size_t chunk_count = png_get_unknown_chunks(png, info, &unknown_chunks);
    std::vector<PngChunk> chunks;
    for (const png_unknown_chunk& chunk : std::span(unknown_chunks, chunk_count)) {
      chunks.push_back({{chunk.name, chunk.name + 4}, {chunk.data, chunk.data + chunk.size}});
    }
    return chunks;
  }

  png_structp png;
  png_infop info;
};

class PngDecoder final : public Decoder {
 public:
  PngDecoder(io::File file, const std::string& path)
      : file_(std::move(file)), error_handler_("read", path, file_.get()), session_(error_handler_) {
    png_structp png = session_.png;
    png_infop info = session_.info;
    error_handler_.run_guarded([&] {
      png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);  // libpng's error would not state the limit
      png_set_chunk_malloc_max(png, kMaxAncillaryChunkBytes);
      png_set_chunk_cache_max(png, kMaxAncillaryChunkCount);
      png_set_benign_errors(png, 1);
      png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
      png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_ALWAYS, reinterpret_cast<png_const_bytep>(kAncillaryChunkNames),
                                  sizeof kAncillaryChunkNames / sizeof "name");
      png_init_io(png, file_.get());
      png_read_info(png, info);
    });
    header_.size = validate_image_size(png_get_image_width(png, info), png_get_image_height(png, info), path);
    read_ancillary_chunks();
    error_handler_.run_guarded([&] {
      png_set_expand(png);  // palettes, depths under 8 bits and tRNS
      png_set_swap(png);
      pass_count_ = png_set_interlace_handling(png);
      png_read_update_info(png, info);
    });
    const int png_channel_count = png_get_channels(png, info);
    header_.channels = select_channels(png_channel_count >= 3, png_channel_count % 2 == 0);
    header_.type = png_get_bit_depth(png, info) == 16 ? OCTAVO_UINT16 : OCTAVO_UINT8;
  }

  // libpng verifies the checksums of the pixel data with the last row, so the chunks after it may be missing.
  void read_row(uint8_t* pixels) override {
    assert(row_index_ < header_.size.height);
    if (pass_count_ == 1) {
      error_handler_.run_guarded([&] { png_read_row(session_.png, pixels, nullptr); });
    } else {
      if (!deinterlaced_image_) read_all_passes(deinterlaced_image_.emplace(header_));
      std::memcpy(pixels, deinterlaced_image_->get_row(row_index_), header_.get_row_bytes());
    }
    if (++row_index_ == header_.size.height && is_pipe_) require_no_trailing_orientation();
  }

 private:
  // ImageMagick and others put the metadata after the pixels.
  void read_ancillary_chunks() {
    std::vector<PngChunk> chunks = session_.get_ancillary_chunks();
    if (is_animated(chunks)) throw_animation_unsupported(error_handler_.path());
    const int64_t pixel_data_offset = io::get_file_offset(file_.get());
    is_pipe_ = pixel_data_offset < 0;
    if (!is_pipe_) {
      seek_to_offset(pixel_data_offset - kChunkHeaderBytes);
      for (PngChunk& chunk : read_trailing_chunks(file_.get())) chunks.push_back(std::move(chunk));
      seek_to_offset(pixel_data_offset);
    }
    parse_ancillary_chunks(chunks, header_);
  }

  void seek_to_offset(int64_t offset) {
    if (!io::seek_file(file_.get(), offset)) io::throw_file_error("read", error_handler_.path());
  }

  void require_no_trailing_orientation() {
    try {
      error_handler_.run_guarded([&] { png_read_end(session_.png, session_.info); });
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the pixels are complete
    }
    ImageHeader complete_header;
    parse_ancillary_chunks(session_.get_ancillary_chunks(), complete_header);
    if (get_orientation(complete_header.metadata.exif) == get_orientation(header_.metadata.exif)) return;
    throw_read_error(error_handler_.path(),
                     "its EXIF orientation follows the pixel data, and a pipe is not seekable; pass it as a file");
  }

  void read_all_passes(const ImageBuffer& image) {
    error_handler_.run_guarded([&] {
      for (int pass_index = 0; pass_index < pass_count_; ++pass_index) {
        for (int32_t y = 0; y < header_.size.height; ++y) png_read_row(session_.png, image.get_row(y), nullptr);
      }
    });
  }

  io::File file_;
  SetjmpErrorHandler error_handler_;
  PngReadSession session_;
  bool is_pipe_ = false;
  int pass_count_ = 1;
  int32_t row_index_ = 0;
  std::optional<ImageBuffer> deinterlaced_image_;
};

}  // namespace

std::unique_ptr<Decoder> make_png_decoder(io::File file, const std::string& path) {
  return std::make_unique<PngDecoder>(std::move(file), path);
}

}  // namespace octavo::tool
