#include "runtime/tools/codecs/metadata.h"

#include <algorithm>
#include <cassert>
#include <cmath>
#include <string>
#include <tuple>
#include <utility>

#include "runtime/tools/codecs/exif.h"
#include "runtime/tools/codecs/metadata_allow_list.h"
#include "runtime/tools/codecs/png_chunks.h"
#include "runtime/tools/codecs/xmp.h"

namespace octavo::tool {
namespace {

using enum ExifDirectory;

constexpr int kInch = 2;
constexpr int kCentimeter = 3;

struct GeometryChange {
  ImageSize source_size;  // after the EXIF orientation is applied
  ImageSize output_size;
  bool swaps_axes = false;

  // Converts pixels per unit of length from the stored source image to the output.
  std::pair<double, double> compute_output_densities(double x, double y) const {
    assert(source_size.width > 0 && source_size.height > 0);
    if (swaps_axes) std::swap(x, y);
    return {x * output_size.width / source_size.width, y * output_size.height / source_size.height};
  }
};

void replace_number(Exif& exif, ExifDirectory directory, uint16_t tag, uint16_t type, double value) {
  if (find_field(exif, directory, tag) != nullptr) set_number(exif, directory, tag, type, value);
}

void scale_densities(Exif& exif, ExifDirectory directory, uint16_t x_tag, uint16_t y_tag,
                     const GeometryChange& change) {
  const std::optional<double> x = find_number(exif, directory, x_tag);
  const std::optional<double> y = find_number(exif, directory, y_tag);
  if (!x || !y) return;
  const auto [new_x, new_y] = change.compute_output_densities(*x, *y);
  set_number(exif, directory, x_tag, exif_type::kRational, new_x);
  set_number(exif, directory, y_tag, exif_type::kRational, new_y);
}

void update_exif_geometry(Exif& exif, const GeometryChange& change) {
  replace_number(exif, kMain, exif_tag::kOrientation, exif_type::kShort, 1);
  replace_number(exif, kPhoto, exif_tag::kPixelXDimension, exif_type::kLong, change.output_size.width);
  replace_number(exif, kPhoto, exif_tag::kPixelYDimension, exif_type::kLong, change.output_size.height);
  scale_densities(exif, kMain, exif_tag::kXResolution, exif_tag::kYResolution, change);
  scale_densities(exif, kPhoto, exif_tag::kFocalPlaneXResolution, exif_tag::kFocalPlaneYResolution, change);
}

std::optional<Resolution> find_exif_resolution(const Exif& exif) {
  const double unit = find_number(exif, kMain, exif_tag::kResolutionUnit).value_or(kInch);
  return make_resolution(find_number(exif, kMain, exif_tag::kXResolution).value_or(0),
                         find_number(exif, kMain, exif_tag::kYResolution).value_or(0),
                         unit <= kCentimeter ? get_inches_per_unit(static_cast<int>(unit)) : 0);
}

void copy_resolution_to_exif(Metadata& metadata) {
  if (!metadata.resolution || find_exif_resolution(metadata.exif)) return;
  set_number(metadata.exif, kMain, exif_tag::kXResolution, exif_type::kRational, metadata.resolution->x);
  set_number(metadata.exif, kMain, exif_tag::kYResolution, exif_type::kRational, metadata.resolution->y);
  set_number(metadata.exif, kMain, exif_tag::kResolutionUnit, exif_type::kShort,
             metadata.resolution->is_per_inch ? kInch : 1);
}

void move_text_to_exif(Metadata& metadata) {
  constexpr std::pair<const char*, uint16_t> kTags[] = {
      {"Author", exif_tag::kArtist}, {"Copyright", exif_tag::kCopyright}, {"Description", exif_tag::kDescription}};
  constexpr size_t kMaxTextBytes = 4096;  // JPEG limits the entire EXIF block to 64 KiB
  for (const auto& [keyword, tag] : kTags) {
    const std::string text = find_text(metadata.png_text, keyword);
    if (text.empty() || text.size() > kMaxTextBytes || find_field(metadata.exif, kMain, tag) != nullptr) continue;
    set_text(metadata.exif, kMain, tag, text);
  }
}

// A dataset is a marker byte, its record and number, a 16-bit length and the data. A longer one, such as a preview,
// sets the length's high bit and ends the scan.
std::vector<uint8_t> filter_iptc(Bytes datasets, bool keep_location) {
  constexpr size_t kHeaderBytes = 5;
  constexpr uint8_t kMarker = 0x1C;
  std::vector<uint8_t> allowed_datasets;
  while (datasets.size() >= kHeaderBytes && datasets[0] == kMarker && datasets[3] < 0x80) {
    const size_t size = kHeaderBytes + (datasets[3] << 8 | datasets[4]);
    if (size > datasets.size()) break;
    if (is_allowed_iptc_dataset(datasets[1], datasets[2], keep_location)) {
      allowed_datasets.insert(allowed_datasets.end(), datasets.data(), datasets.data() + size);
    }
    datasets = datasets.subspan(size);
  }
  return allowed_datasets;
}

}  // namespace

double get_inches_per_unit(int unit) {
  if (unit == kInch) return 1;
  return unit == kCentimeter ? 1 / 2.54 : 0;
}

std::optional<Resolution> make_resolution(double x, double y, double inches_per_unit) {
  if (!std::isnormal(x) || !std::isnormal(y) || x < 0 || y < 0) return std::nullopt;
  if (inches_per_unit > 0) return Resolution{x / inches_per_unit, y / inches_per_unit, true};
  if (x == y) return std::nullopt;
  // Scaled so that the ratio survives in formats that store integers.
  const double factor = 1000 / std::max(x, y);
  return Resolution{x * factor, y * factor, false};
}

void filter_metadata(Metadata& metadata, bool keep_location) {
  if (!keep_location)
    std::erase_if(metadata.exif.fields, [](const ExifField& field) { return field.directory == kGps; });
  metadata.xmp = filter_xmp(metadata.xmp, keep_location, get_orientation(metadata.exif) != 1);
  metadata.iptc = filter_iptc(metadata.iptc, keep_location);
}

void adapt_metadata(Metadata& metadata, ImageSize size, FileFormat format) {
  if (metadata.oriented_size.width == 0) return;
  const GeometryChange change{metadata.oriented_size, size, is_transposed(get_orientation(metadata.exif))};
  // TIFF stores a single resolution, and EXIF readers give the EXIF value precedence.
  const std::optional<Resolution> exif_resolution = find_exif_resolution(metadata.exif);
  if (exif_resolution && (!metadata.resolution || format == FileFormat::kTiff)) metadata.resolution = exif_resolution;
  if (std::optional<Resolution>& resolution = metadata.resolution) {
    std::tie(resolution->x, resolution->y) = change.compute_output_densities(resolution->x, resolution->y);
  }
  update_exif_geometry(metadata.exif, change);
  if (format != FileFormat::kPng) move_text_to_exif(metadata);
  if (format == FileFormat::kWebp || !metadata.exif.fields.empty()) copy_resolution_to_exif(metadata);
}

}  // namespace octavo::tool
