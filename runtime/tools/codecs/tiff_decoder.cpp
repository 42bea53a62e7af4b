// A TIFF image consists of independently compressed blocks: tiles, or strips of the full image width. The decoder
// buffers one row of blocks at a time.
#include <algorithm>
#include <cassert>
#include <cstdlib>
#include <new>
#include <utility>

#include "runtime/tools/codecs/bytes.h"
#include "runtime/tools/codecs/formats.h"
#include "runtime/tools/codecs/tiff_metadata.h"
#include "runtime/tools/codecs/tiff_pages.h"
#include "runtime/tools/codecs/tiff_samples.h"
#include "runtime/tools/common/system.h"

namespace octavo::tool {
namespace {

constexpr const char* kReadWithoutMapping = "rm";
constexpr uint64_t kMaxBufferedBytes = uint64_t{4} << 30;

// Resampling overshoots 0..1 slightly. Values beyond these bounds imply another range, which would saturate the model.
constexpr float kMinFloatSample = -1;
constexpr float kMaxFloatSample = 2;

io::File make_seekable(io::File file, const std::string& path) {
  if (io::get_file_offset(file.get()) == 0) return file;
  io::File temporary_copy = open_temporary_file(path);
  if (!copy_remaining_bytes(file.get(), temporary_copy.get())) io::throw_file_error("make a temporary copy of", path);
  return temporary_copy;
}

// Selects the directory at `offset`, or the first if `offset` is empty, and returns its sample layout.
TiffSamples select_directory(const TiffFile& file, std::optional<uint64_t> offset) {
  if (offset) file.require_success(TIFFSetSubDirectory(file.get(), *offset) != 0);
  return TiffSamples(file);
}

class TiffDecoder final : public Decoder {
 public:
  TiffDecoder(std::shared_ptr<std::FILE> stream, const std::string& path, std::optional<uint64_t> directory_offset = {})
      : stream_(std::move(stream)),
        file_(stream_.get(), path, kReadWithoutMapping),
        samples_(select_directory(file_, directory_offset)) {
    TIFF* tiff = file_.get();
    read_tiff_metadata(file_, header_);
    header_.size = validate_image_size(file_.get_field<uint32_t>(TIFFTAG_IMAGEWIDTH),
                                       file_.get_field<uint32_t>(TIFFTAG_IMAGELENGTH), path);
    header_.channels = samples_.get_channels();
    header_.type = samples_.get_sample_type();
    header_.is_tiled = TIFFIsTiled(tiff) != 0;
    header_.is_big_tiff = TIFFIsBigTIFF(tiff) != 0;

    const size_t width = header_.size.width;
    const uint32_t stored_block_height =
        file_.get_field<uint32_t>(header_.is_tiled ? TIFFTAG_TILELENGTH : TIFFTAG_ROWSPERSTRIP);
    block_height_ = static_cast<int32_t>(std::min<uint32_t>(stored_block_height, header_.size.height));
    if (samples_.is_read_as_rgba()) {
      block_width_ = width;
      block_row_bytes_ = width * sizeof(uint32_t);
    } else {
      block_width_ = header_.is_tiled ? file_.get_field<uint32_t>(TIFFTAG_TILEWIDTH) : width;
      block_row_bytes_ = header_.is_tiled ? TIFFTileRowSize64(tiff) : TIFFScanlineSize64(tiff);
    }
    file_.require_success(block_height_ > 0 && block_width_ > 0 && block_row_bytes_ > 0);
    block_column_count_ = (width + block_width_ - 1) / block_width_;
    const uint64_t stored_block_bytes = header_.is_tiled ? TIFFTileSize64(tiff) : TIFFStripSize64(tiff);
    const double buffered_bytes =
        static_cast<double>(block_row_bytes_) * block_height_ * static_cast<double>(get_block_count());
    if (std::max(buffered_bytes, static_cast<double>(stored_block_bytes)) > kMaxBufferedBytes) {
      throw_read_error(path,
                       "a strip or a row of tiles exceeds the limit of 4 GiB; save it with smaller strips or tiles");
    }
    require_stored_blocks();
  }

  void read_row(uint8_t* pixels) override {
    assert(row_index_ < header_.size.height);
    const int32_t block_row_index = row_index_ % block_height_;
    if (block_row_index == 0) read_blocks();
    std::array<const uint8_t*, 4> plane_rows{};
    for (size_t column_index = 0; column_index < block_column_count_; ++column_index) {
      for (int plane_index = 0; plane_index < samples_.get_plane_count(); ++plane_index)
        plane_rows[plane_index] = get_block(column_index, plane_index) + block_row_index * block_row_bytes_;
      const size_t x = column_index * block_width_;
      samples_.convert_row(plane_rows, std::min(block_width_, header_.size.width - x),
                           pixels + x * header_.get_pixel_bytes());
    }
    if (header_.type == OCTAVO_FLOAT32) require_normalized_range(pixels);
    ++row_index_;
  }

 private:
  size_t get_block_count() const { return block_column_count_ * samples_.get_plane_count(); }
  size_t get_block_bytes() const { return block_height_ * block_row_bytes_; }
  uint8_t* get_block(size_t column_index, int plane_index) const {
    return blocks_.get() + (plane_index * block_column_count_ + column_index) * get_block_bytes();
  }

  // The color of an omitted block is not standardized, and libtiff would decode the file's header in its place.
  void require_stored_blocks() const {
    TIFF* tiff = file_.get();
    if (file_.get_field<uint16_t>(TIFFTAG_COMPRESSION) == COMPRESSION_OJPEG) return;  // stores its offsets elsewhere
    const uint32_t block_count = header_.is_tiled ? TIFFNumberOfTiles(tiff) : TIFFNumberOfStrips(tiff);
    for (uint32_t block_index = 0; block_index < block_count; ++block_index) {
      if (TIFFGetStrileOffset(tiff, block_index) != 0 && TIFFGetStrileByteCount(tiff, block_index) != 0) continue;
      throw_read_error(file_.path(), std::string("it is sparse or damaged: ") +
                                         (header_.is_tiled ? "tile " : "strip ") + std::to_string(block_index) +
                                         " has no data; save it again, for example with gdal_translate");
    }
  }

  void read_blocks() {
    // Unlike std::vector, calloc() touches no page, so a damaged file with a huge size commits no memory.
    if (!blocks_) blocks_.reset(static_cast<uint8_t*>(std::calloc(get_block_count(), get_block_bytes())));
    if (!blocks_) throw std::bad_alloc();
    file_.clear_errors();
    const int32_t row_count = std::min(block_height_, header_.size.height - row_index_);
    if (samples_.is_read_as_rgba()) return read_as_rgba(row_count);
    for (int plane_index = 0; plane_index < samples_.get_plane_count(); ++plane_index) {
      for (size_t column_index = 0; column_index < block_column_count_; ++column_index)
        read_block(column_index, plane_index, row_count);
    }
  }

  void read_block(size_t column_index, int plane_index, int32_t row_count) {
    const auto sample_index = static_cast<uint16_t>(samples_.get_stored_index(plane_index));
    TIFF* tiff = file_.get();
    const auto size = static_cast<tmsize_t>(row_count * block_row_bytes_);
    const auto x = static_cast<uint32_t>(column_index * block_width_);
    const tmsize_t decoded_bytes =
        header_.is_tiled ? TIFFReadEncodedTile(tiff, TIFFComputeTile(tiff, x, row_index_, 0, sample_index),
                                               get_block(column_index, plane_index), size)
                         : TIFFReadEncodedStrip(tiff, TIFFComputeStrip(tiff, row_index_, sample_index),
                                                get_block(column_index, plane_index), size);
    file_.require_success(decoded_bytes == size && !file_.has_error());
  }

  void read_as_rgba(int32_t row_count) {
    TIFFRGBAImage image;
    char message[1024] = "";
    if (!TIFFRGBAImageBegin(&image, file_.get(), 1, message)) throw_read_error(file_.path(), message);
    image.req_orientation = image.orientation;  // as stored
    image.row_offset = row_index_;
    const bool succeeded = TIFFRGBAImageGet(&image, reinterpret_cast<uint32_t*>(blocks_.get()), image.width, row_count);
    TIFFRGBAImageEnd(&image);
    file_.require_success(succeeded && !file_.has_error());
  }

  void require_normalized_range(const uint8_t* pixels) const {
    for (size_t i = 0; i < header_.get_row_bytes(); i += sizeof(float)) {
      const auto value = load_unaligned<float>(pixels + i);
      if (value >= kMinFloatSample && value <= kMaxFloatSample) continue;
      throw_read_error(file_.path(),
                       "it contains the value " + std::to_string(value) +
                           ", but float samples must be in 0..1; normalize them, or pass them as a .npy array");
    }
  }

  std::shared_ptr<std::FILE> stream_;  // libtiff seeks before each block, so an image and its mask can share it
  TiffFile file_;
  TiffSamples samples_;
  size_t block_width_ = 0;
  int32_t block_height_ = 0;
  size_t block_row_bytes_ = 0;
  size_t block_column_count_ = 0;
  std::unique_ptr<uint8_t, void (*)(void*)> blocks_{nullptr, std::free};
  int32_t row_index_ = 0;
};

// Interleaves a transparency mask as the alpha channel.
class MaskedDecoder final : public Decoder {
 public:
  MaskedDecoder(std::unique_ptr<Decoder> image, std::unique_ptr<Decoder> mask, const std::string& path)
      : image_(std::move(image)), mask_(std::move(mask)) {
    header_ = image_->header();
    const ImageHeader& mask_header = mask_->header();
    const bool has_same_size =
        mask_header.size.width == header_.size.width && mask_header.size.height == header_.size.height;
    if (!has_same_size || mask_header.get_pixel_bytes() != 1 || has_alpha(header_.channels)) {
      throw_read_error(
          path,
          "its transparency mask differs in size from the image, has over 8 bits per pixel or accompanies an "
          "alpha channel; save it with alpha alone");
    }
    header_.channels = select_channels(header_.is_color(), true);
  }

  void read_row(uint8_t* pixels) override {
    image_row_.resize(image_->header().get_row_bytes());
    mask_row_.resize(header_.size.width);
    image_->read_row(image_row_.data());
    mask_->read_row(mask_row_.data());
    const size_t color_bytes = image_->header().get_pixel_bytes();
    for (size_t x = 0; x < mask_row_.size(); ++x) {
      pixels = std::copy_n(&image_row_[x * color_bytes], color_bytes, pixels);
      pixels = store_sample(static_cast<float>(mask_row_[x]) / UINT8_MAX, header_.type, pixels);
    }
  }

 private:
  std::unique_ptr<Decoder> image_;
  std::unique_ptr<Decoder> mask_;
  std::vector<uint8_t> image_row_;
  std::vector<uint8_t> mask_row_;
};

}  // namespace

std::unique_ptr<Decoder> make_tiff_decoder(io::File file, const std::string& path) {
  const std::shared_ptr<std::FILE> stream = make_seekable(std::move(file), path);
  TiffFile pages(stream.get(), path, kReadWithoutMapping);
  const std::optional<uint64_t> mask_offset = inspect_tiff_pages(pages);
  auto image = std::make_unique<TiffDecoder>(stream, path);
  if (!mask_offset) return image;
  return std::make_unique<MaskedDecoder>(std::move(image), std::make_unique<TiffDecoder>(stream, path, mask_offset),
                                         path);
}

}  // namespace octavo::tool
