// Parallel JPEG encoding. A restart marker resets the decoder's state, so libjpeg compresses each row group as a
// separate image, all with the same tables. The output is the first group's header, followed by the entropy-coded data
// of all groups, separated by restart markers.
#include <algorithm>
#include <cassert>
#include <cmath>
#include <cstdlib>

#include "runtime/tools/codecs/error_handler.h"
#include "runtime/tools/codecs/exif_block.h"
#include "runtime/tools/codecs/formats.h"
#include "runtime/tools/codecs/jpeg_session.h"
#include "runtime/tools/codecs/row_group_pipeline.h"

namespace octavo::tool {
namespace {

constexpr size_t kMarkerBytes = 2;
constexpr size_t kMaxSegmentBytes = 65533;
constexpr uint8_t kStartOfFrame = 0xC0;
constexpr uint8_t kStartOfScan = 0xDA;

[[noreturn]] void handle_error(j_common_ptr session) {
  char message[JMSG_LENGTH_MAX];
  session->err->format_message(session, message);
  static_cast<SetjmpErrorHandler*>(session->client_data)->raise_error(message);
}

void handle_message(j_common_ptr, int /*level*/) {}

// A segment starts with 0xFF, its marker code, and a 16-bit length that includes the length field.
uint8_t* skip_segment(uint8_t* segment) { return segment + kMarkerBytes + (segment[2] << 8 | segment[3]); }

uint8_t* find_segment(uint8_t* jpeg, uint8_t marker_code) {
  uint8_t* segment = jpeg + kMarkerBytes;
  while (segment[1] != marker_code) segment = skip_segment(segment);
  return segment;
}

struct Segment {
  int marker;
  std::string content;
};

// Wraps `iptc` in a Photoshop resource with an empty name.
std::string make_iptc_resource(Bytes iptc) {
  std::string content = std::string(kPhotoshopSignature).append(kIptcResource).append(2, '\0');
  content.append(as_string_view(to_big_endian(static_cast<uint32_t>(iptc.size()))));
  return content.append(as_string_view(iptc)).append(iptc.size() % 2, '\0');
}

std::vector<Segment> make_metadata_segments(const Metadata& metadata, const std::string& path) {
  std::vector<Segment> segments;
  if (!metadata.exif.fields.empty())
    segments.push_back(
        {kMetadataMarker, std::string(kExifSignature).append(as_string_view(serialize_exif(metadata.exif)))});
  if (!metadata.xmp.empty()) segments.push_back({kMetadataMarker, std::string(kXmpSignature).append(metadata.xmp)});
  if (!metadata.iptc.empty()) segments.push_back({kPhotoshopMarker, make_iptc_resource(metadata.iptc)});
  for (const Segment& segment : segments) {
    if (segment.content.size() <= kMaxSegmentBytes) continue;
    throw_write_error(
        path, "a metadata segment has " + std::to_string(segment.content.size()) +
                  " bytes, which exceeds JPEG's limit of 64 KiB; write another format, or pass --strip-metadata");
  }
  return segments;
}

class JpegEncoder final : public Encoder {
 public:
  JpegEncoder(io::AtomicFile& file, const ImageHeader& header, const EncoderOptions& options)
      : file_(file),
        header_(header),
        segments_(make_metadata_segments(header.metadata, file.path())),
        quality_(options.jpeg_quality),
        component_count_(header.is_color() ? 3 : 1),
        rows_per_group_(compute_rows_per_group(header, DCTSIZE)),
        pipeline_(
            header, rows_per_group_, options.thread_count, [this](RowGroup& group) { compress_group(group); },
            [this](RowGroup& group) { write_group(group); }) {}

  void write_row(const uint8_t* pixels) override { pipeline_.add_row(pixels); }

  void finish() override {
    pipeline_.finish();
    write_marker(JPEG_EOI);
  }

 private:
  void compress_group(RowGroup& group) const {
    if (has_alpha(header_.channels)) drop_opaque_alpha(group);
    const uint8_t* pixels = has_alpha(header_.channels) ? group.scratch.data() : group.get_row(0);
    SetjmpErrorHandler error_handler("write", file_.path(), nullptr);
    JpegSession<jpeg_compress_struct> session(&error_handler, handle_error, handle_message);
    uint8_t* jpeg = nullptr;
    unsigned long size = 0;
    error_handler.run_guarded([&] {
      jpeg_create_compress(&session);
      jpeg_mem_dest(&session, &jpeg, &size);
      start_compression(session, group);
      for (int32_t y = 0; y < group.row_count; ++y) {
        auto* row = const_cast<uint8_t*>(pixels) + static_cast<size_t>(y) * header_.size.width * component_count_;
        jpeg_write_scanlines(&session, &row, 1);
      }
      jpeg_finish_compress(&session);
    });
    const std::unique_ptr<uint8_t, void (*)(void*)> jpeg_owner(jpeg, std::free);
    uint8_t* payload = jpeg;
    if (group.index == 0) {
      uint8_t* height_field = find_segment(jpeg, kStartOfFrame) + 5;
      height_field[0] = static_cast<uint8_t>(header_.size.height >> 8);
      height_field[1] = static_cast<uint8_t>(header_.size.height);
    } else {
      payload = skip_segment(find_segment(jpeg, kStartOfScan));
    }
    group.compressed.append({payload, jpeg + size - kMarkerBytes});
  }

  void start_compression(jpeg_compress_struct& session, const RowGroup& group) const {
    session.image_width = header_.size.width;
    session.image_height = group.row_count;
    session.input_components = component_count_;
    session.in_color_space = component_count_ == 3 ? JCS_RGB : JCS_GRAYSCALE;
    jpeg_set_defaults(&session);
    jpeg_set_quality(&session, quality_, TRUE);
    // Chroma subsampling would discard part of the upscaled resolution.
    session.comp_info[0].h_samp_factor = session.comp_info[0].v_samp_factor = 1;
    assert(rows_per_group_ % DCTSIZE == 0);
    if (header_.size.height > rows_per_group_) session.restart_in_rows = rows_per_group_ / DCTSIZE;
    if (const std::optional<Resolution>& resolution = header_.metadata.resolution) {
      session.density_unit = resolution->is_per_inch ? 1 : 0;
      session.X_density = static_cast<UINT16>(std::clamp<double>(std::round(resolution->x), 1, UINT16_MAX));
      session.Y_density = static_cast<UINT16>(std::clamp<double>(std::round(resolution->y), 1, UINT16_MAX));
    }
    jpeg_start_compress(&session, TRUE);
    if (group.index != 0) return;
    for (const auto& [marker, content] : segments_) {
      jpeg_write_marker(&session, marker, as_byte_span(content).data(), static_cast<unsigned>(content.size()));
    }
    const std::vector<uint8_t>& profile = header_.color_space.icc_profile;
    if (!profile.empty()) jpeg_write_icc_profile(&session, profile.data(), static_cast<unsigned>(profile.size()));
  }

  void drop_opaque_alpha(RowGroup& group) const {
    uint8_t* destination = group.scratch.reserve_tail(group.row_count * group.row_bytes);
    const uint8_t* const end = group.get_row(group.row_count);
    for (const uint8_t* pixel = group.get_row(0); pixel != end; pixel += component_count_ + 1) {
      if (pixel[component_count_] != 255) {
        throw_write_error(file_.path(), "JPEG would lose the image's transparency; write a .png, .tif or .webp file");
      }
      for (int c = 0; c < component_count_; ++c) *destination++ = pixel[c];
    }
  }

  void write_group(const RowGroup& group) {
    if (group.index != 0) write_marker(JPEG_RST0 + (group.index - 1) % 8);
    file_.write(group.compressed.data(), group.compressed.size());
  }

  void write_marker(int marker_code) {
    const std::array<uint8_t, kMarkerBytes> marker{0xFF, static_cast<uint8_t>(marker_code)};
    file_.write(marker.data(), marker.size());
  }

  io::AtomicFile& file_;
  ImageHeader header_;
  std::vector<Segment> segments_;
  int quality_;
  int component_count_;
  int32_t rows_per_group_;
  RowGroupPipeline pipeline_;
};

}  // namespace

std::unique_ptr<Encoder> make_jpeg_encoder(io::AtomicFile& file, const ImageHeader& header,
                                           const EncoderOptions& options) {
  require_max_extent(JPEG_MAX_DIMENSION, header.size, "JPEG", file.path());
  return std::make_unique<JpegEncoder>(file, header, options);
}

}  // namespace octavo::tool
