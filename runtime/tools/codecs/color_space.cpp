#include "runtime/tools/codecs/color_space.h"

#define CMS_NO_REGISTER_KEYWORD
#include <lcms2.h>

#include <algorithm>
#include <array>
#include <cassert>
#include <cmath>
#include <memory>
#include <optional>

#include "runtime/tools/codecs/exif.h"
#include "runtime/tools/codecs/formats.h"
#include "runtime/tools/codecs/png_chunks.h"

namespace octavo::tool {
namespace {

using Profile = std::unique_ptr<void, cmsBool (*)(cmsHPROFILE)>;
using Curve = std::unique_ptr<cmsToneCurve, void (*)(cmsToneCurve*)>;

// x and y of white, red, green and blue, in the order of cHRM.
using Chromaticities = std::array<double, 8>;
constexpr Chromaticities kSrgb{0.3127, 0.329, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06};
constexpr Chromaticities kAdobeRgb{0.3127, 0.329, 0.64, 0.33, 0.21, 0.71, 0.15, 0.06};
constexpr double kAdobeRgbGamma = 563.0 / 256;

constexpr size_t kProfileHeaderBytes = 128;
constexpr size_t kColorModelOffset = 16;
constexpr size_t kDateOffset = 24;
constexpr double kPngFixedPointScale = 1e-5;

Curve wrap_curve(cmsToneCurve* curve) { return {curve, cmsFreeToneCurve}; }

Curve make_power_curve(double exponent) { return wrap_curve(cmsBuildGamma(nullptr, exponent)); }

// ((x + offset) / (1 + offset))^exponent, or x / slope for x below `linear_threshold`.
Curve make_piecewise_curve(double exponent, double offset, double slope, double linear_threshold) {
  const double parameters[] = {exponent, 1 / (1 + offset), offset / (1 + offset), 1 / slope, linear_threshold};
  return wrap_curve(cmsBuildParametricToneCurve(nullptr, 4, parameters));
}

Curve make_srgb_curve() { return make_piecewise_curve(2.4, 0.055, 12.92, 0.04045); }

// `transfer` is a code point of ITU-T H.273, as is `primaries` below. Returns null for an unsupported one.
Curve make_transfer_curve(int transfer) {
  if (transfer == 1 || transfer == 6 || transfer == 14 || transfer == 15) {
    return make_piecewise_curve(1 / 0.45, 0.099, 4.5, 0.081);
  }
  if (transfer == 4) return make_power_curve(2.2);
  if (transfer == 5) return make_power_curve(2.8);
  if (transfer == 8) return make_power_curve(1);
  return transfer == 13 ? make_srgb_curve() : wrap_curve(nullptr);
}

std::optional<Chromaticities> find_chromaticities(int primaries) {
  if (primaries == 1) return kSrgb;
  if (primaries == 4) return {{0.31, 0.316, 0.67, 0.33, 0.21, 0.71, 0.14, 0.08}};
  if (primaries == 5) return {{0.3127, 0.329, 0.64, 0.33, 0.29, 0.6, 0.15, 0.06}};
  if (primaries == 6 || primaries == 7) return {{0.3127, 0.329, 0.63, 0.34, 0.31, 0.595, 0.155, 0.07}};
  if (primaries == 9) return {{0.3127, 0.329, 0.708, 0.292, 0.17, 0.797, 0.131, 0.046}};
  if (primaries == 11) return {{0.314, 0.351, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06}};
  if (primaries == 12) return {{0.3127, 0.329, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06}};
  return std::nullopt;
}

// The tolerance is one 8-bit level.
bool is_srgb(const Curve& curve) {
  const Curve srgb = make_srgb_curve();
  const auto evaluate_curve = [](const Curve& tone_curve, int level) {
    return cmsEvalToneCurveFloat(tone_curve.get(), level / 255.0F);
  };
  for (int level = 1; level < 255; ++level) {
    if (evaluate_curve(curve, level) < evaluate_curve(srgb, level - 1) ||
        evaluate_curve(curve, level) > evaluate_curve(srgb, level + 1))
      return false;
  }
  return true;
}

// Returns no bytes for sRGB, which is the default without a profile, and for parameters that define no color space.
std::vector<uint8_t> make_profile(const Curve& curve, const Chromaticities& xy, bool is_color) {
  const auto is_close = [](double lhs, double rhs) { return std::abs(lhs - rhs) < 0.001; };
  const bool has_srgb_primaries = !is_color || std::equal(xy.begin(), xy.end(), kSrgb.begin(), is_close);
  if (!curve || (has_srgb_primaries && is_srgb(curve))) return {};
  const cmsCIExyY white_point{xy[0], xy[1], 1};
  const cmsCIExyYTRIPLE primaries{{xy[2], xy[3], 1}, {xy[4], xy[5], 1}, {xy[6], xy[7], 1}};
  cmsToneCurve* const curves[] = {curve.get(), curve.get(), curve.get()};
  const Profile profile(is_color ? cmsCreateRGBProfile(&white_point, &primaries, curves)
                                 : cmsCreateGrayProfile(cmsD50_xyY(), curve.get()),
                        cmsCloseProfile);
  cmsUInt32Number size = 0;
  if (!profile || !cmsSaveProfileToMem(profile.get(), nullptr, &size)) return {};
  std::vector<uint8_t> bytes(size);
  cmsSaveProfileToMem(profile.get(), bytes.data(), &size);
  // Replaces the current time, so that the output is reproducible.
  constexpr std::array<uint8_t, 12> kFixedCreationDate{0x07, 0xD0, 0, 1, 0, 1};
  std::copy(kFixedCreationDate.begin(), kFixedCreationDate.end(), bytes.begin() + kDateOffset);
  return bytes;
}

// Samples the luminance that the profile assigns to each gray level. Returns null if the profile is damaged.
Curve extract_tone_curve(Bytes bytes, bool is_color) {
  constexpr size_t kGrayLevelCount = 1024;
  const Profile profile(cmsOpenProfileFromMem(bytes.data(), static_cast<cmsUInt32Number>(bytes.size())),
                        cmsCloseProfile);
  const Profile xyz_profile(cmsCreateXYZProfile(), cmsCloseProfile);
  if (!profile || !xyz_profile) return wrap_curve(nullptr);
  const std::unique_ptr<void, void (*)(cmsHTRANSFORM)> transform(
      cmsCreateTransform(profile.get(), is_color ? TYPE_RGB_DBL : TYPE_GRAY_DBL, xyz_profile.get(), TYPE_XYZ_DBL,
                         INTENT_RELATIVE_COLORIMETRIC, cmsFLAGS_NOOPTIMIZE),
      cmsDeleteTransform);
  if (!transform) return wrap_curve(nullptr);
  std::array<uint16_t, kGrayLevelCount> table{};
  for (size_t i = 0; i < kGrayLevelCount; ++i) {
    const double gray_level = static_cast<double>(i) / (kGrayLevelCount - 1);
    const double pixel[] = {gray_level, gray_level, gray_level};
    cmsCIEXYZ tristimulus{};
    cmsDoTransform(transform.get(), pixel, &tristimulus, 1);
    table[i] = tristimulus.Y > 0 ? static_cast<uint16_t>(std::lround(std::min(tristimulus.Y, 1.0) * UINT16_MAX)) : 0;
  }
  return wrap_curve(cmsBuildTabulatedToneCurve16(nullptr, kGrayLevelCount, table.data()));
}

void adapt_profile(std::vector<uint8_t>& profile, bool is_color) {
  if (profile.size() < kProfileHeaderBytes) return;
  // Some writers pad a profile beyond its declared size, and PNG readers then ignore it.
  const size_t declared_size = read_big_endian(profile.data());
  if (declared_size >= kProfileHeaderBytes && declared_size < profile.size()) profile.resize(declared_size);
  if (as_string_view(profile).substr(kColorModelOffset, 4) != (is_color ? "GRAY" : "RGB ")) return;
  profile = make_profile(extract_tone_curve(profile, !is_color), kSrgb, is_color);
}

std::vector<uint8_t> make_cicp_profile(Bytes code_points, bool is_color, const std::string& path) {
  assert(code_points.size() == 4);
  const std::optional<Chromaticities> chromaticities = find_chromaticities(code_points[0]);
  const Curve curve = make_transfer_curve(code_points[1]);
  const bool is_full_range = code_points[3] == 1;
  if (!chromaticities || !curve || !is_full_range) {
    throw_write_error(path,
                      "the input's color space (cICP) is HDR or otherwise has no ICC equivalent; write a .png file");
  }
  return make_profile(curve, *chromaticities, is_color);
}

std::vector<uint8_t> make_png_chunk_profile(std::span<const PngChunk> chunks, bool is_color, const std::string& path) {
  if (const PngChunk* cicp_chunk = find_chunk(chunks, "cICP"))
    return make_cicp_profile(cicp_chunk->data, is_color, path);
  if (chunks.empty() || find_chunk(chunks, "sRGB") != nullptr) return {};
  Chromaticities chromaticities = kSrgb;
  if (const PngChunk* chunk = find_chunk(chunks, "cHRM")) {
    for (size_t i = 0; i < chromaticities.size(); ++i) {
      chromaticities[i] = read_big_endian(&chunk->data[4 * i]) * kPngFixedPointScale;
    }
  }
  const PngChunk* chunk = find_chunk(chunks, "gAMA");
  const double gamma = chunk != nullptr ? read_big_endian(chunk->data.data()) * kPngFixedPointScale : 0;
  // The PNG specification recommends a gAMA of 1/2.2 for sRGB images.
  const bool is_srgb_gamma = gamma == 0 || std::abs(gamma * 2.2 - 1) < 0.002;
  return make_profile(is_srgb_gamma ? make_srgb_curve() : make_power_curve(1 / gamma), chromaticities, is_color);
}

// DCF marks Adobe RGB as an uncalibrated color space with the index R03, and may store its parameters too.
std::vector<uint8_t> make_exif_profile(const Exif& exif) {
  using enum ExifDirectory;
  constexpr double kSrgbCode = 1;
  constexpr double kAdobeRgbCode = 2;  // not in the standard, but some cameras write it
  const double color_space_code = find_number(exif, kPhoto, exif_tag::kColorSpace).value_or(0);
  if (color_space_code == kSrgbCode) return {};
  if (color_space_code == kAdobeRgbCode ||
      find_text(exif, kInteroperability, exif_tag::kInteroperabilityIndex) == "R03") {
    return make_profile(make_power_curve(kAdobeRgbGamma), kAdobeRgb, true);
  }
  Chromaticities chromaticities{};
  for (size_t i = 0; i < chromaticities.size(); ++i) {
    const std::optional<double> value = i < 2 ? find_number(exif, kMain, exif_tag::kWhitePoint, i)
                                              : find_number(exif, kMain, exif_tag::kPrimaryChromaticities, i - 2);
    if (!value) return {};
    chromaticities[i] = *value;
  }
  const double gamma = find_number(exif, kPhoto, exif_tag::kGamma).value_or(0);
  return gamma > 0 ? make_profile(make_power_curve(gamma), chromaticities, true) : std::vector<uint8_t>();
}

}  // namespace

void apply_exif_color_space(const Exif& exif, ColorSpace& color_space) {
  if (color_space.icc_profile.empty() && color_space.png_chunks.empty())
    color_space.icc_profile = make_exif_profile(exif);
}

void adapt_color_space(ColorSpace& color_space, bool is_color, FileFormat format, const std::string& path) {
  if (!color_space.icc_profile.empty()) {
    adapt_profile(color_space.icc_profile, is_color);
  } else if (format != FileFormat::kPng) {
    color_space.icc_profile = make_png_chunk_profile(color_space.png_chunks, is_color, path);
  }
}

}  // namespace octavo::tool
