// WebP decoding and encoding with libwebp, which needs the entire image in memory.
#include <webp/decode.h>
#include <webp/demux.h>
#include <webp/encode.h>
#include <webp/mux.h>

#include <cassert>
#include <cstring>
#include <new>
#include <utility>

#include "runtime/tools/codecs/exif_block.h"
#include "runtime/tools/codecs/formats.h"

namespace octavo::tool {
namespace {

constexpr size_t kRiffHeaderBytes = 12;
constexpr uint64_t kMaxFileBytes = uint64_t{1} << 30;
constexpr const char* kDamagedFileMessage = "the file is damaged; copy or save it again";

ByteBuffer read_riff(std::FILE* file, const std::string& path) {
  ByteBuffer bytes;
  const auto read_bytes = [&](size_t requested_bytes) {
    const size_t read_byte_count = std::fread(bytes.reserve_tail(requested_bytes), 1, requested_bytes, file);
    if (std::ferror(file)) io::throw_file_error("read", path);
    bytes.commit_tail(read_byte_count);
    return read_byte_count == requested_bytes;
  };
  const bool has_header = read_bytes(kRiffHeaderBytes);
  const std::string_view header = as_string_view(bytes.bytes());
  if (!has_header && header.starts_with("RIFF")) throw_read_error(path, kTruncatedFileMessage);
  if (!header.starts_with("RIFF") || !header.ends_with("WEBP")) {
    throw_read_error(path, "it is not a PNG, JPEG, TIFF or WebP file; convert it to one");
  }
  const uint64_t size =
      uint64_t{load_unaligned<uint32_t>(bytes.data() + 4)} + 8;  // the RIFF size excludes the first 8 bytes
  if (size > kMaxFileBytes) throw_read_error(path, "it exceeds the limit of 1 GiB for WebP; save it as PNG or TIFF");
  if (size <= kRiffHeaderBytes) throw_read_error(path, kDamagedFileMessage);
  if (!read_bytes(size - kRiffHeaderBytes)) throw_read_error(path, kTruncatedFileMessage);
  return bytes;
}

class WebpDecoder final : public Decoder {
 public:
  WebpDecoder(std::FILE* file, const std::string& path) : path_(path), bytes_(read_riff(file, path)) {
    const WebPData data{bytes_.data(), bytes_.size()};
    const std::unique_ptr<WebPDemuxer, void (*)(WebPDemuxer*)> demuxer(WebPDemux(&data), WebPDemuxDelete);
    WebPBitstreamFeatures features;
    if (!demuxer || WebPGetFeatures(data.bytes, data.size, &features) != VP8_STATUS_OK)
      throw_read_error(path, kDamagedFileMessage);
    if (features.has_animation) throw_animation_unsupported(path);
    const auto find_webp_chunk = [&](const char* name) {
      WebPChunkIterator iterator;
      if (!WebPDemuxGetChunk(demuxer.get(), name, 1, &iterator)) return Bytes();
      const Bytes content(iterator.chunk.bytes, iterator.chunk.size);
      WebPDemuxReleaseChunkIterator(&iterator);
      return content;
    };
    header_.size = validate_image_size(features.width, features.height, path);
    header_.channels = select_channels(true, features.has_alpha != 0);
    const Bytes profile = find_webp_chunk("ICCP");
    header_.color_space.icc_profile.assign(profile.begin(), profile.end());
    header_.metadata.exif = parse_exif(find_webp_chunk("EXIF"));
    header_.metadata.xmp = as_string_view(find_webp_chunk("XMP "));
  }

  void read_row(uint8_t* pixels) override {
    const size_t row_bytes = header_.get_row_bytes();
    if (!image_) {
      const auto decode_into = has_alpha(header_.channels) ? WebPDecodeRGBAInto : WebPDecodeRGBInto;
      uint8_t* image_data = image_.emplace(header_).get_row(0);
      if (!decode_into(bytes_.data(), bytes_.size(), image_data, row_bytes * header_.size.height,
                       static_cast<int>(row_bytes))) {
        throw_read_error(path_, kDamagedFileMessage);
      }
      bytes_ = {};
    }
    std::memcpy(pixels, image_->get_row(row_index_++), row_bytes);
  }

 private:
  std::string path_;
  ByteBuffer bytes_;
  std::optional<ImageBuffer> image_;
  int32_t row_index_ = 0;
};

class WebpEncoder final : public Encoder {
 public:
  WebpEncoder(io::AtomicFile& file, const ImageHeader& header, const EncoderOptions& options)
      : file_(file), header_(header) {
    if (!WebPConfigInit(&config_) || !WebPPictureInit(&image_)) throw_write_error(file.path(), "libwebp is too old");
    if (options.webp_quality) {
      config_.quality = static_cast<float>(*options.webp_quality);
    } else {
      WebPConfigLosslessPreset(&config_, options.compression_level);
      config_.exact = 1;
    }
    WebPMemoryWriterInit(&memory_writer_);
    image_.use_argb = 1;
    image_.width = header.size.width;
    image_.height = header.size.height;
    image_.writer = WebPMemoryWrite;
    image_.custom_ptr = &memory_writer_;
    if (!WebPPictureAlloc(&image_)) throw std::bad_alloc();
  }
  ~WebpEncoder() override {
    WebPPictureFree(&image_);
    WebPMemoryWriterClear(&memory_writer_);
  }
  WebpEncoder(const WebpEncoder&) = delete;
  WebpEncoder& operator=(const WebpEncoder&) = delete;

  void write_row(const uint8_t* pixels) override {
    assert(row_index_ < image_.height);
    const size_t input_channel_count = channel_count(header_.channels);
    const size_t color_stride = header_.is_color() ? 1 : 0;
    const bool is_opaque = !has_alpha(header_.channels);
    for (uint32_t& argb : std::span(image_.argb + row_index_ * image_.argb_stride, image_.width)) {
      const uint32_t alpha = is_opaque ? 255 : pixels[input_channel_count - 1];
      argb = alpha << 24 | pixels[0] << 16 | pixels[color_stride] << 8 | pixels[2 * color_stride];
      pixels += input_channel_count;
    }
    ++row_index_;
  }

  void finish() override {
    if (!WebPEncode(&config_, &image_)) {
      if (image_.error_code == VP8_ENC_ERROR_OUT_OF_MEMORY) throw std::bad_alloc();
      throw_write_error(file_.path(), "libwebp cannot encode the image (error " + std::to_string(image_.error_code) +
                                          "); write a .png or .tif file");
    }
    WebPPictureFree(&image_);
    const WebPData image{memory_writer_.mem, memory_writer_.size};
    const std::unique_ptr<WebPMux, void (*)(WebPMux*)> muxer(WebPMuxCreate(&image, 0), WebPMuxDelete);
    const auto add_chunk = [&](const char* name, Bytes content) {
      const WebPData data{content.data(), content.size()};
      return content.empty() || WebPMuxSetChunk(muxer.get(), name, &data, 1) == WEBP_MUX_OK;
    };
    WebPData file_data{};
    const bool is_assembled = muxer && add_chunk("ICCP", header_.color_space.icc_profile) &&
                              add_chunk("EXIF", serialize_exif(header_.metadata.exif)) &&
                              add_chunk("XMP ", as_byte_span(header_.metadata.xmp)) &&
                              WebPMuxAssemble(muxer.get(), &file_data) == WEBP_MUX_OK;
    const std::unique_ptr<WebPData, void (*)(WebPData*)> file_data_owner(&file_data, WebPDataClear);
    if (!is_assembled) throw std::bad_alloc();
    file_.write(file_data.bytes, file_data.size);
  }

 private:
  io::AtomicFile& file_;
  ImageHeader header_;
  WebPConfig config_{};
  WebPPicture image_{};
  WebPMemoryWriter memory_writer_{};
  ptrdiff_t row_index_ = 0;
};

}  // namespace

// NOLINTNEXTLINE(performance-unnecessary-value-param): the other decoders take ownership of the file
std::unique_ptr<Decoder> make_webp_decoder(io::File file, const std::string& path) {
  return std::make_unique<WebpDecoder>(file.get(), path);
}

std::unique_ptr<Encoder> make_webp_encoder(io::AtomicFile& file, const ImageHeader& header,
                                           const EncoderOptions& options) {
  require_max_extent(WEBP_MAX_DIMENSION, header.size, "WebP", file.path());
  return std::make_unique<WebpEncoder>(file, header, options);
}

}  // namespace octavo::tool
