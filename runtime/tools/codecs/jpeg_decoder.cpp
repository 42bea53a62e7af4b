// JPEG decoding with libjpeg. Warnings that imply corrupt pixels are treated as errors.
#include "runtime/tools/codecs/jpeg_session.h"
// This needs libjpeg's main header first.
#include <jerror.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "runtime/tools/codecs/error_handler.h"
#include "runtime/tools/codecs/exif_block.h"
#include "runtime/tools/codecs/formats.h"
#include "runtime/tools/codecs/metadata.h"
#include "runtime/tools/common/system.h"

namespace octavo::tool {
namespace {

constexpr int kProfileMarker = JPEG_APP0 + 2;
constexpr unsigned kMaxMarkerBytes = 0xFFFF;

// A Photoshop resource is an identifier, a length-prefixed name and length-prefixed data, both padded to even lengths.
std::vector<uint8_t> find_iptc(Bytes resources) {
  constexpr size_t kNameOffset = kIptcResource.size();
  while (resources.size() > kNameOffset) {
    const size_t data_offset = kNameOffset + (resources[kNameOffset] / 2 + 1) * 2 + sizeof(uint32_t);
    if (data_offset > resources.size()) break;
    const size_t size = read_big_endian(&resources[data_offset - sizeof(uint32_t)]);
    if (size > resources.size() - data_offset) break;
    const Bytes data = resources.subspan(data_offset, size);
    if (as_string_view(resources).starts_with(kIptcResource)) return {data.begin(), data.end()};
    resources = resources.subspan(std::min(data_offset + size + size % 2, resources.size()));
  }
  return {};
}

class JpegDecoder final : public Decoder {
 public:
  JpegDecoder(io::File file, const std::string& path)
      : file_(std::move(file)),
        error_handler_("read", path, file_.get()),
        session_(this, handle_error, handle_message) {
    JOCTET* profile = nullptr;
    unsigned profile_bytes = 0;
    error_handler_.run_guarded([&] {
      jpeg_create_decompress(&session_);
      jpeg_stdio_src(&session_, file_.get());
      for (const int marker : {kMetadataMarker, kProfileMarker, kPhotoshopMarker}) {
        jpeg_save_markers(&session_, marker, kMaxMarkerBytes);
      }
      jpeg_read_header(&session_, TRUE);
      detects_missing_data_ = !jpeg_has_multiple_scans(&session_) && !session_.arith_code;
      jpeg_read_icc_profile(&session_, &profile, &profile_bytes);
    });
    const std::unique_ptr<JOCTET, void (*)(void*)> owned_profile(profile, std::free);
    if (session_.out_color_space != JCS_RGB && session_.out_color_space != JCS_GRAYSCALE) {
      throw Error(ErrorKind::kUnsupported, "'" + path + "' is a CMYK JPEG; convert it to RGB in an image editor");
    }
    header_.size = validate_image_size(session_.image_width, session_.image_height, path);
    header_.channels = select_channels(session_.out_color_space == JCS_RGB, false);
    header_.color_space.icc_profile.assign(profile, profile + profile_bytes);
    read_metadata(header_.metadata);
  }

  // Corruption often makes the rows end before the entropy-coded data, which only jpeg_finish_decompress() detects.
  void read_row(uint8_t* pixels) override {
    error_handler_.run_guarded([&] {
      if (session_.output_scanline == 0) jpeg_start_decompress(&session_);
      jpeg_read_scanlines(&session_, &pixels, 1);
      if (session_.output_scanline == session_.output_height) jpeg_finish_decompress(&session_);
    });
  }

 private:
  void read_metadata(Metadata& metadata) const {
    for (jpeg_saved_marker_ptr marker = session_.marker_list; marker != nullptr; marker = marker->next) {
      const std::string_view content = as_string_view({marker->data, marker->data_length});
      if (content.starts_with("Exif") && content.size() > kExifSignature.size() && metadata.exif.fields.empty()) {
        metadata.exif = parse_exif(as_byte_span(content.substr(kExifSignature.size())));
      } else if (content.starts_with(kXmpSignature) && metadata.xmp.empty()) {
        metadata.xmp = content.substr(kXmpSignature.size());
      } else if (content.starts_with(kPhotoshopSignature) && metadata.iptc.empty()) {
        metadata.iptc = find_iptc(as_byte_span(content.substr(kPhotoshopSignature.size())));
      }
    }
    // A JFIF unit code is the EXIF unit code minus 1.
    metadata.resolution =
        make_resolution(session_.X_density, session_.Y_density, get_inches_per_unit(session_.density_unit + 1));
  }

  [[noreturn]] static void handle_error(j_common_ptr session) {
    auto& decoder = *static_cast<JpegDecoder*>(session->client_data);
    if (decoder.reached_end_of_file_) decoder.error_handler_.raise_error(kTruncatedFileMessage);
    char message[JMSG_LENGTH_MAX];
    session->err->format_message(session, message);
    decoder.error_handler_.raise_error(
        message, "; copy the file again or, if it displays correctly, save it again from an image editor");
  }

  static void handle_message(j_common_ptr session, int /*level*/) {
    if (static_cast<JpegDecoder*>(session->client_data)->indicates_corruption(*session->err)) handle_error(session);
  }

  // After these warnings libjpeg would continue with substitute pixels. The others are common in valid camera files.
  bool indicates_corruption(const jpeg_error_mgr& warning) {
    switch (warning.msg_code) {
      case JWRN_JPEG_EOF:
        reached_end_of_file_ = true;
        return !detects_missing_data_;
      case JWRN_EXTRANEOUS_DATA:
        return session_.input_scan_number > 0 && !is_skipped_data_padding(warning.msg_parm.i[0]);
      case JWRN_HIT_MARKER:
      case JWRN_HUFF_BAD_CODE:
      case JWRN_MUST_RESYNC:
      case JWRN_BOGUS_PROGRESSION:
#if JPEG_LIB_VERSION >= 70 || defined(D_ARITH_CODING_SUPPORTED)
      case JWRN_ARITH_BAD_CODE:
#endif
        return true;
      default:
        return false;
    }
  }

  // Some cameras pad the data with zeros. libjpeg's read position is at the marker after the skipped bytes.
  bool is_skipped_data_padding(int byte_count) {
    std::FILE* file = file_.get();
    const int64_t position = io::get_file_offset(file);
    if (position < 0 ||
        !io::seek_file(file, position - static_cast<int64_t>(session_.src->bytes_in_buffer) - byte_count)) {
      return false;
    }
    bool is_padding = true;
    for (int i = 0; i < byte_count && is_padding; ++i) {
      const int byte = std::fgetc(file);
      is_padding = byte == 0 || byte == 0xFF;
    }
    return io::seek_file(file, position) && is_padding;
  }

  io::File file_;
  SetjmpErrorHandler error_handler_;
  JpegSession<jpeg_decompress_struct> session_;
  bool detects_missing_data_ = false;  // if true, a missing end marker alone is harmless
  bool reached_end_of_file_ = false;
};

}  // namespace

std::unique_ptr<Decoder> make_jpeg_decoder(io::File file, const std::string& path) {
  return std::make_unique<JpegDecoder>(std::move(file), path);
}

}  // namespace octavo::tool
