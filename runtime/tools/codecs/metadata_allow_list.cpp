#include "runtime/tools/codecs/metadata_allow_list.h"

#include <algorithm>

namespace octavo::tool {
namespace {

// Inclusive.
struct TagRange {
  constexpr TagRange(uint16_t tag) : first(tag), last(tag) {}
  constexpr TagRange(uint16_t first_tag, uint16_t last_tag) : first(first_tag), last(last_tag) {}

  uint16_t first;
  uint16_t last;
};

constexpr TagRange kMainTags[] = {
    {0x010E, 0x0110},  // ImageDescription, Make, Model
    0x0112,            // Orientation
    {0x011A, 0x011B},  // XResolution, YResolution
    0x0128,            // ResolutionUnit
    0x0132,            // DateTime
    0x013B,            // Artist
    {0x013E, 0x013F},  // WhitePoint, PrimaryChromaticities
    0x0213,            // YCbCrPositioning, which EXIF requires
    0x8298,            // Copyright
    {0x9C9B, 0x9C9F},  // the title, comment, author, keywords and subject of Windows
};

constexpr TagRange kPhotoTags[] = {
    {0x829A, 0x829D},  // ExposureTime, FNumber
    0x8822,            // ExposureProgram
    0x8827,            // PhotographicSensitivity
    {0x8830, 0x8835},  // other measures of sensitivity
    {0x9000, 0x9012},  // ExifVersion, dates and time zones
    0x9101,            // ComponentsConfiguration, which EXIF requires
    {0x9201, 0x920A},  // ShutterSpeedValue to FocalLength
    0x9286,            // UserComment
    {0x9290, 0x9292},  // fractions of a second
    {0xA000, 0xA003},  // FlashpixVersion, ColorSpace, PixelXDimension, PixelYDimension
    {0xA20E, 0xA210},  // the focal plane's resolution
    {0xA401, 0xA40A},  // CustomRendered to Sharpness
    {0xA432, 0xA434},  // LensSpecification, LensMake, LensModel
    {0xA436, 0xA438},  // ImageTitle, Photographer, ImageEditor
    0xA500,            // Gamma
};

constexpr TagRange kGpsTags[] = {{0x0000, 0x001F}};
constexpr TagRange kInteroperabilityTags[] = {{0x0001, 0x0002}};  // the index, which names the color space, and version

// The datasets of the application record.
constexpr TagRange kIptcDatasets[] = {
    0,           // version
    5,           // title
    25,          // keywords
    40,          // instructions
    {55, 63},    // dates and times
    {80, 85},    // author
    {105, 122},  // headline, credit, source, copyright, contact, caption and its writer
};
constexpr TagRange kIptcLocationDatasets[] = {{26, 27}, {90, 101}};

constexpr std::string_view kPngKeywords[] = {"Title",      "Author",  "Description", "Copyright", "Creation Time",
                                             "Disclaimer", "Warning", "Source",      "Comment",   "comment"};

constexpr XmpNamespace kXmpNamespaces[] = {
    {"rdf", "http://www.w3.org/1999/02/22-rdf-syntax-ns#", "RDF Description Alt Bag Seq li value parseType resource"},
    {"xml", "http://www.w3.org/XML/1998/namespace", "lang"},
    {"dc", "http://purl.org/dc/elements/1.1/", "contributor creator date description publisher rights subject title",
     "coverage"},
    {"xmp", "http://ns.adobe.com/xap/1.0/", "CreateDate MetadataDate ModifyDate"},
    {"xmpRights", "http://ns.adobe.com/xap/1.0/rights/", "Certificate Marked Owner UsageTerms WebStatement"},
    {"cc", "http://creativecommons.org/ns#", "attribution* license morePermissions"},
    {"plus", "http://ns.useplus.org/ldf/xmp/1.0/", "Copyright* DataMining ImageCreator* Licensor* OtherConstraints"},
    {"photoshop", "http://ns.adobe.com/photoshop/1.0/",
     "AuthorsPosition CaptionWriter Credit DateCreated Headline Instructions Source", "City Country State"},
    {"Iptc4xmpCore", "http://iptc.org/std/Iptc4xmpCore/1.0/xmlns/",
     "AltTextAccessibility ExtDescrAccessibility CreatorContactInfo Ci*", "CountryCode Location"},
    {"Iptc4xmpExt", "http://iptc.org/std/Iptc4xmpExt/2008-02-29/", "DigitalSourceType",
     "Location* City Country* ProvinceState Sublocation WorldRegion"},
    {"tiff", "http://ns.adobe.com/tiff/1.0/", "Artist Copyright DateTime ImageDescription Make Model Orientation"},
    {"exif", "http://ns.adobe.com/exif/1.0/",
     "ApertureValue ColorSpace DateTime* Exposure* FNumber FocalLength* ISOSpeedRatings MeteringMode ShutterSpeedValue "
     "UserComment WhiteBalance",
     "GPS*"},
    {"exifEX", "http://cipa.jp/exif/1.0/", "LensMake LensModel LensSpecification PhotographicSensitivity"},
    {"aux", "http://ns.adobe.com/exif/1.0/aux/", "Lens LensInfo"},
};

bool contains_tag(std::span<const TagRange> ranges, uint16_t tag) {
  return std::any_of(ranges.begin(), ranges.end(),
                     [&](TagRange range) { return range.first <= tag && tag <= range.last; });
}

bool matches_any_pattern(std::string_view patterns, std::string_view name) {
  while (!patterns.empty()) {
    const std::string_view pattern = patterns.substr(0, patterns.find(' '));
    if (pattern.ends_with('*') ? name.starts_with(pattern.substr(0, pattern.size() - 1)) : name == pattern) return true;
    patterns.remove_prefix(std::min(pattern.size() + 1, patterns.size()));
  }
  return false;
}

}  // namespace

bool is_allowed_exif_tag(ExifDirectory directory, uint16_t tag) {
  if (directory == ExifDirectory::kMain) return contains_tag(kMainTags, tag);
  if (directory == ExifDirectory::kPhoto) return contains_tag(kPhotoTags, tag);
  if (directory == ExifDirectory::kGps) return contains_tag(kGpsTags, tag);
  return contains_tag(kInteroperabilityTags, tag);
}

bool is_allowed_iptc_dataset(uint8_t record, uint8_t dataset, bool keep_location) {
  if (record == 1) return dataset == 0 || dataset == 90;  // the envelope's version and character set
  return record == 2 &&
         (contains_tag(kIptcDatasets, dataset) || (keep_location && contains_tag(kIptcLocationDatasets, dataset)));
}

bool is_allowed_png_keyword(std::string_view keyword) {
  return std::find(std::begin(kPngKeywords), std::end(kPngKeywords), keyword) != std::end(kPngKeywords);
}

bool XmpNamespace::is_allowed_name(std::string_view name, bool keep_location) const {
  return matches_any_pattern(names, name) || (keep_location && matches_any_pattern(location_names, name));
}

std::span<const XmpNamespace> get_allowed_xmp_namespaces() { return kXmpNamespaces; }

}  // namespace octavo::tool
