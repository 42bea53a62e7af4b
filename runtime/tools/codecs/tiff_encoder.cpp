// Parallel TIFF encoding: strips or tiles are deflated by the row group pipeline, and libtiff writes them as raw data.
#include <algorithm>
#include <cassert>
#include <cstring>

#include "runtime/tools/codecs/deflate.h"
#include "runtime/tools/codecs/formats.h"
#include "runtime/tools/codecs/row_group_pipeline.h"
#include "runtime/tools/codecs/tiff_metadata.h"
#include "runtime/tools/common/system.h"

namespace octavo::tool {
namespace {

constexpr int32_t kTileExtent = 256;
constexpr int32_t kWritebackIntervalGroups = 32;
// Classic TIFF is limited to 4 GiB, and the variant must be selected before the compressed size is known.
constexpr double kMaxClassicTiffBytes = 4e9;

bool needs_big_tiff(const ImageHeader& header) {
  const double tile_padding = header.is_tiled ? kTileExtent : 0;
  const double pixel_count = (header.size.width + tile_padding) * (header.size.height + tile_padding);
  return header.is_big_tiff || pixel_count * static_cast<double>(header.get_pixel_bytes()) > kMaxClassicTiffBytes;
}

// TIFF's horizontal predictor.
template <class Sample>
void apply_horizontal_predictor(const uint8_t* row, size_t size, size_t pixel_bytes, uint8_t* __restrict filtered_row) {
  assert(size >= pixel_bytes && pixel_bytes % sizeof(Sample) == 0);
  std::memcpy(filtered_row, row, pixel_bytes);
  for (size_t i = pixel_bytes; i < size; i += sizeof(Sample)) {
    const Sample sample = load_unaligned<Sample>(row + i) - load_unaligned<Sample>(row + i - pixel_bytes);
    std::memcpy(filtered_row + i, &sample, sizeof sample);
  }
}

class TiffEncoder final : public Encoder {
 public:
  TiffEncoder(io::AtomicFile& output, const ImageHeader& header, const EncoderOptions& options)
      : output_(output),
        spool_(output.is_new_file() ? nullptr : open_temporary_file(output.path())),
        file_(spool_ ? spool_.get() : output.stream(), output.path(), needs_big_tiff(header) ? "w8" : "w"),
        type_(header.type),
        pixel_bytes_(header.get_pixel_bytes()),
        is_tiled_(header.is_tiled),
        compression_level_(options.compression_level),
        rows_per_group_(is_tiled_ ? kTileExtent : std::min(compute_rows_per_group(header), header.size.height)),
        pipeline_(
            header, rows_per_group_, options.thread_count, [this](RowGroup& group) { compress_group(group); },
            [this](RowGroup& group) { write_group(group); }) {
    write_tiff_metadata(file_, header);
    write_layout_tags(header);
  }

  void write_row(const uint8_t* pixels) override { pipeline_.add_row(pixels); }

  void finish() override {
    pipeline_.finish();
    file_.require_success(TIFFWriteDirectory(file_.get()));
    if (!spool_) return;
    if (!io::seek_file(spool_.get(), 0) || !copy_remaining_bytes(spool_.get(), output_.stream())) {
      io::throw_file_error("write", output_.path());
    }
  }

 private:
  // The floating-point predictor is not used, because many readers do not support it.
  bool uses_predictor() const { return compression_level_ != 0 && type_ != OCTAVO_FLOAT32; }

  void write_layout_tags(const ImageHeader& header) {
    file_.set_field(TIFFTAG_IMAGEWIDTH, header.size.width);
    file_.set_field(TIFFTAG_IMAGELENGTH, header.size.height);
    file_.set_field(TIFFTAG_SAMPLESPERPIXEL, channel_count(header.channels));
    file_.set_field(TIFFTAG_BITSPERSAMPLE, static_cast<int>(8 * element_size(type_)));
    if (type_ == OCTAVO_FLOAT32) file_.set_field(TIFFTAG_SAMPLEFORMAT, SAMPLEFORMAT_IEEEFP);
    file_.set_field(TIFFTAG_PHOTOMETRIC, header.is_color() ? PHOTOMETRIC_RGB : PHOTOMETRIC_MINISBLACK);
    file_.set_field(TIFFTAG_PLANARCONFIG, PLANARCONFIG_CONTIG);
    const uint16_t straight_alpha = EXTRASAMPLE_UNASSALPHA;
    if (has_alpha(header.channels)) file_.set_field(TIFFTAG_EXTRASAMPLES, 1, &straight_alpha);
    file_.set_field(TIFFTAG_COMPRESSION, compression_level_ == 0 ? COMPRESSION_NONE : COMPRESSION_ADOBE_DEFLATE);
    if (uses_predictor()) file_.set_field(TIFFTAG_PREDICTOR, PREDICTOR_HORIZONTAL);
    if (is_tiled_) file_.set_field(TIFFTAG_TILEWIDTH, kTileExtent);
    file_.set_field(is_tiled_ ? TIFFTAG_TILELENGTH : TIFFTAG_ROWSPERSTRIP, rows_per_group_);
  }

  void compress_group(RowGroup& group) const {
    const size_t block_row_bytes = is_tiled_ ? kTileExtent * pixel_bytes_ : group.row_bytes;
    const size_t block_bytes = block_row_bytes * (is_tiled_ ? kTileExtent : group.row_count);
    uint8_t* block = group.scratch.reserve_tail(block_bytes);
    for (size_t start_offset = 0; start_offset < group.row_bytes; start_offset += block_row_bytes) {
      const size_t size = std::min(block_row_bytes, group.row_bytes - start_offset);
      if (size * group.row_count < block_bytes) std::memset(block, 0, block_bytes);  // pads a partial tile
      for (int32_t y = 0; y < group.row_count; ++y)
        filter_row(group.get_row(y) + start_offset, size, block + y * block_row_bytes);
      if (compression_level_ == 0) {
        group.compressed.append({block, block_bytes});
      } else {
        zlib_compress({block, block_bytes}, compression_level_, group.compressed);
      }
      group.tile_ends.push_back(group.compressed.size());
    }
  }

  void filter_row(const uint8_t* row, size_t size, uint8_t* filtered_row) const {
    if (!uses_predictor()) {
      std::memcpy(filtered_row, row, size);
    } else if (type_ == OCTAVO_UINT16) {
      apply_horizontal_predictor<uint16_t>(row, size, pixel_bytes_, filtered_row);
    } else {
      apply_horizontal_predictor<uint8_t>(row, size, pixel_bytes_, filtered_row);
    }
  }

  void write_group(const RowGroup& group) {
    const auto write_block = is_tiled_ ? TIFFWriteRawTile : TIFFWriteRawStrip;
    size_t start_offset = 0;
    for (const size_t end_offset : group.tile_ends) {
      const auto size = static_cast<tmsize_t>(end_offset - start_offset);
      file_.require_success(
          write_block(file_.get(), written_block_count_++, group.compressed.data() + start_offset, size) == size);
      start_offset = end_offset;
    }
    if (!spool_ && (group.index + 1) % kWritebackIntervalGroups == 0) io::start_writeback(output_.stream());
  }

  io::AtomicFile& output_;
  io::File spool_;
  TiffFile file_;
  octavo_type type_;
  size_t pixel_bytes_;
  bool is_tiled_;
  int compression_level_;
  int32_t rows_per_group_;
  uint32_t written_block_count_ = 0;
  RowGroupPipeline pipeline_;
};

}  // namespace

std::unique_ptr<Encoder> make_tiff_encoder(io::AtomicFile& file, const ImageHeader& header,
                                           const EncoderOptions& options) {
  return std::make_unique<TiffEncoder>(file, header, options);
}

}  // namespace octavo::tool
