// Parallel PNG encoding, since libpng compresses on a single thread. Each row group is filtered and deflated
// independently and becomes one IDAT chunk; their concatenation is the single zlib stream that PNG requires.
#include <algorithm>
#include <cstring>
#include <utility>

#include "runtime/tools/codecs/deflate.h"
#include "runtime/tools/codecs/formats.h"
#include "runtime/tools/codecs/png_chunks.h"
#include "runtime/tools/codecs/row_group_pipeline.h"

namespace octavo::tool {
namespace {

constexpr std::array<uint8_t, 8> kSignature{0x89, 'P', 'N', 'G', '\r', '\n', 0x1A, '\n'};

enum Filter : uint8_t { kNone, kSub, kUp, kAverage, kPaeth };

// Returns the neighbor nearest to left + above - upper_left, in branchless 8-bit arithmetic so that the loop
// vectorizes. If both neighbors are on the same side of upper_left, the result is the farther one. Otherwise it is the
// neighbor whose distance from upper_left is at least twice the other's, or upper_left if there is none.
uint8_t predict_paeth(uint8_t left, uint8_t above, uint8_t upper_left) {
  const uint8_t negative_delta = upper_left - std::min(std::min(left, above), upper_left);
  const uint8_t positive_delta = std::max(std::max(left, above), upper_left) - upper_left;
  const uint8_t twice_min_delta = 2 * std::min(negative_delta, positive_delta);
  return upper_left - (negative_delta >= twice_min_delta ? negative_delta : 0) +
         (positive_delta >= twice_min_delta ? positive_delta : 0);
}

template <Filter kFilter>
uint8_t predict_byte(uint8_t left, uint8_t above, uint8_t upper_left) {
  if (kFilter == kNone) return 0;
  if (kFilter == kSub) return left;
  if (kFilter == kUp) return above;
  if (kFilter == kAverage) return (left + above) / 2;
  return predict_paeth(left, above, upper_left);
}

// Writes the filter type byte and then the filtered row.
template <Filter kFilter>
void filter_row(const RowGroup& group, int32_t y, size_t pixel_bytes, uint8_t* __restrict filtered_row) {
  const uint8_t* row = group.get_row(y);
  const uint8_t* above = group.get_row(y - 1);
  const size_t row_bytes = group.row_bytes;
  *filtered_row++ = kFilter;
  for (size_t i = 0; i < pixel_bytes; ++i) filtered_row[i] = row[i] - predict_byte<kFilter>(0, above[i], 0);
  for (size_t i = pixel_bytes; i < row_bytes; ++i)
    filtered_row[i] = row[i] - predict_byte<kFilter>(row[i - pixel_bytes], above[i], above[i - pixel_bytes]);
}

// The PNG specification's heuristic: selects the filter with the min sum of absolute differences.
void filter_row_adaptive(const RowGroup& group, int32_t y, size_t pixel_bytes, uint8_t* filtered_row,
                         std::vector<uint8_t>& candidate_row) {
  candidate_row.resize(group.row_bytes + 1);
  uint64_t min_cost = UINT64_MAX;
  for (const auto filter :
       {filter_row<kNone>, filter_row<kSub>, filter_row<kUp>, filter_row<kAverage>, filter_row<kPaeth>}) {
    filter(group, y, pixel_bytes, candidate_row.data());
    uint64_t cost = 0;
    for (const uint8_t byte : candidate_row) cost += std::min<uint8_t>(byte, -byte);
    if (cost >= min_cost) continue;
    min_cost = cost;
    std::copy(candidate_row.begin(), candidate_row.end(), filtered_row);
  }
}

void swap_byte_pairs(uint8_t* bytes, size_t size) {
  for (size_t i = 0; i < size; i += 2) std::swap(bytes[i], bytes[i + 1]);
}

class PngEncoder final : public Encoder {
 public:
  PngEncoder(io::AtomicFile& file, const ImageHeader& header, const EncoderOptions& options)
      : file_(file),
        pixel_bytes_(header.get_pixel_bytes()),
        is_16_bit_(header.type == OCTAVO_UINT16),
        compression_level_(options.compression_level),
        pipeline_(
            header, compute_rows_per_group(header), options.thread_count,
            [this](RowGroup& group) { compress_group(group); }, [this](RowGroup& group) { write_group(group); }) {
    const uint8_t bit_depth = is_16_bit_ ? 16 : 8;
    const uint8_t color_type = (header.is_color() ? 2 : 0) | (has_alpha(header.channels) ? 4 : 0);
    ByteBuffer fields;
    fields.append(to_big_endian(header.size.width));
    fields.append(to_big_endian(header.size.height));
    fields.append(std::array<uint8_t, 5>{bit_depth, color_type, 0, 0, 0});
    write_bytes(kSignature);
    write_chunk("IHDR", fields.bytes());
    for (const PngChunk& chunk : make_ancillary_chunks(header)) write_chunk(chunk.name, chunk.data);
  }

  void write_row(const uint8_t* pixels) override { pipeline_.add_row(pixels); }

  void finish() override {
    pipeline_.finish();
    write_chunk("IDAT", make_zlib_trailer(adler_));
    write_chunk("IEND", {});
  }

 private:
  void compress_group(RowGroup& group) const {
    const size_t filtered_row_bytes = group.row_bytes + 1;
    uint8_t* filtered_row = group.scratch.reserve_tail(group.row_count * filtered_row_bytes);
    group.scratch.commit_tail(group.row_count * filtered_row_bytes);
    std::vector<uint8_t> candidate_row;
    for (int32_t y = 0; y < group.row_count; ++y, filtered_row += filtered_row_bytes) {
      if (compression_level_ <= 1) {
        filter_row<kPaeth>(group, y, pixel_bytes_, filtered_row);
      } else {
        filter_row_adaptive(group, y, pixel_bytes_, filtered_row, candidate_row);
      }
      // Filters process each byte of a sample independently, so the conversion to big-endian can follow them.
      if (is_16_bit_) swap_byte_pairs(filtered_row + 1, group.row_bytes);
    }
    group.adler = compute_adler32(group.scratch.bytes());
    if (group.index == 0) group.compressed.append(kZlibHeader);
    deflate_segment(group.scratch.bytes(), compression_level_, group.compressed);
  }

  void write_group(const RowGroup& group) {
    adler_ = combine_adler32(adler_, group.adler, group.scratch.size());
    write_chunk("IDAT", group.compressed.bytes());
  }

  void write_chunk(std::string_view name, Bytes data) {
    write_bytes(to_big_endian(static_cast<uint32_t>(data.size())));
    write_bytes(as_byte_span(name));
    write_bytes(data);
    write_bytes(to_big_endian(compute_chunk_crc(name, data)));
  }

  void write_bytes(Bytes bytes) { file_.write(bytes.data(), bytes.size()); }

  io::AtomicFile& file_;
  size_t pixel_bytes_;
  bool is_16_bit_;
  int compression_level_;
  uint32_t adler_ = 1;
  RowGroupPipeline pipeline_;
};

}  // namespace

std::unique_ptr<Encoder> make_png_encoder(io::AtomicFile& file, const ImageHeader& header,
                                          const EncoderOptions& options) {
  return std::make_unique<PngEncoder>(file, header, options);
}

}  // namespace octavo::tool
