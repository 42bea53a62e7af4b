#include "runtime/tools/codecs/tiff_metadata.h"

#include <string>

#include "runtime/tools/codecs/exif.h"
#include "runtime/tools/codecs/exif_block.h"

namespace octavo::tool {
namespace {

constexpr uint16_t kTextTags[] = {TIFFTAG_IMAGEDESCRIPTION, TIFFTAG_MAKE,   TIFFTAG_MODEL,
                                  TIFFTAG_DATETIME,         TIFFTAG_ARTIST, TIFFTAG_COPYRIGHT};

// tifffile, ImageJ and OME store the array dimensions in ImageDescription, which would be wrong for the output.
void remove_layout_description(Exif& exif) {
  const std::string description = find_text(exif, ExifDirectory::kMain, exif_tag::kDescription);
  for (const char* prefix : {"{\"shape\"", "ImageJ=", "<?xml", "<OME"}) {
    if (description.starts_with(prefix)) remove_field(exif, ExifDirectory::kMain, exif_tag::kDescription);
  }
}

Bytes read_bytes(const TiffFile& file, uint32_t tag) {
  uint32_t size = 0;
  const uint8_t* bytes = nullptr;
  return TIFFGetField(file.get(), tag, &size, &bytes) ? Bytes(bytes, size) : Bytes();
}

void write_bytes(const TiffFile& file, uint32_t tag, Bytes bytes) {
  if (!bytes.empty()) file.set_field(tag, static_cast<uint32_t>(bytes.size()), bytes.data());
}

// libtiff appends everything at the end of the file, so these directories can directly follow the header.
void write_exif(const TiffFile& file, const Exif& exif) {
  const TiffExif directories = serialize_exif_for_tiff(exif, TIFFIsBigTIFF(file.get()) != 0);
  const std::vector<uint8_t>& bytes = directories.bytes;
  if (!bytes.empty() && std::fwrite(bytes.data(), bytes.size(), 1, file.stream()) != 1) {
    io::throw_file_error("write", file.path());
  }
  if (directories.photo_offset != 0) file.set_field(TIFFTAG_EXIFIFD, directories.photo_offset);
  if (directories.gps_offset != 0) file.set_field(TIFFTAG_GPSIFD, directories.gps_offset);
  if (find_field(exif, ExifDirectory::kMain, exif_tag::kOrientation) != nullptr) {
    file.set_field(TIFFTAG_ORIENTATION, get_orientation(exif));
  }
  for (const uint16_t tag : kTextTags) {
    const std::string text = find_text(exif, ExifDirectory::kMain, tag);
    if (!text.empty()) file.set_field(tag, text.c_str());
  }
}

}  // namespace

void read_tiff_metadata(const TiffFile& file, ImageHeader& header) {
  const Bytes profile = read_bytes(file, TIFFTAG_ICCPROFILE);
  header.color_space.icc_profile.assign(profile.begin(), profile.end());
  Metadata& metadata = header.metadata;
  metadata.xmp = as_string_view(read_bytes(file, TIFFTAG_XMLPACKET));
  const Bytes iptc = read_bytes(file, TIFFTAG_RICHTIFFIPTC);
  metadata.iptc.assign(iptc.begin(), iptc.end());
  metadata.exif = read_tiff_exif(file.stream());
  remove_layout_description(metadata.exif);
}

void write_tiff_metadata(const TiffFile& file, const ImageHeader& header) {
  const Metadata& metadata = header.metadata;
  write_exif(file, metadata.exif);
  write_bytes(file, TIFFTAG_ICCPROFILE, header.color_space.icc_profile);
  write_bytes(file, TIFFTAG_XMLPACKET, as_byte_span(metadata.xmp));
  write_bytes(file, TIFFTAG_RICHTIFFIPTC, metadata.iptc);
  const Resolution resolution = metadata.resolution.value_or(Resolution{1, 1, false});  // TIFF requires one
  file.set_field(TIFFTAG_XRESOLUTION, resolution.x);
  file.set_field(TIFFTAG_YRESOLUTION, resolution.y);
  file.set_field(TIFFTAG_RESOLUTIONUNIT, resolution.is_per_inch ? RESUNIT_INCH : RESUNIT_NONE);
}

}  // namespace octavo::tool
