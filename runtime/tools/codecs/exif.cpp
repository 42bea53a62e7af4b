#include "runtime/tools/codecs/exif.h"

#include <algorithm>
#include <cassert>
#include <cmath>
#include <cstring>
#include <iterator>
#include <utility>

namespace octavo::tool {

size_t get_exif_type_size(uint16_t type) {
  constexpr size_t kTypeSizes[] = {0, 1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 4, 8};
  constexpr uint16_t kUtf8 = 129;
  if (type == kUtf8) return 1;
  return type < std::size(kTypeSizes) ? kTypeSizes[type] : 0;
}

const ExifField* find_field(const Exif& exif, ExifDirectory directory, uint16_t tag) {
  for (const ExifField& field : exif.fields) {
    if (field.directory == directory && field.tag == tag) return &field;
  }
  return nullptr;
}

void remove_field(Exif& exif, ExifDirectory directory, uint16_t tag) {
  std::erase_if(exif.fields, [&](const ExifField& field) { return field.directory == directory && field.tag == tag; });
}

std::optional<double> find_number(const Exif& exif, ExifDirectory directory, uint16_t tag, size_t index) {
  const ExifField* field = find_field(exif, directory, tag);
  if (field == nullptr || (index + 1) * get_exif_type_size(field->type) > field->data.size()) return std::nullopt;
  if (field->type != exif_type::kShort && field->type != exif_type::kLong && field->type != exif_type::kRational) {
    return std::nullopt;
  }
  std::array<uint32_t, 2> fraction{0, 1};  // an integer is its numerator
  std::memcpy(fraction.data(), &field->data[index * get_exif_type_size(field->type)], get_exif_type_size(field->type));
  if (fraction[1] == 0) return std::nullopt;
  return static_cast<double>(fraction[0]) / fraction[1];
}

std::string find_text(const Exif& exif, ExifDirectory directory, uint16_t tag) {
  const ExifField* field = find_field(exif, directory, tag);
  if (field == nullptr || get_exif_type_size(field->type) != 1) return "";
  return {field->data.begin(), std::find(field->data.begin(), field->data.end(), 0)};
}

void set_number(Exif& exif, ExifDirectory directory, uint16_t tag, uint16_t type, double value) {
  assert(type == exif_type::kShort || type == exif_type::kLong || type == exif_type::kRational);
  std::vector<uint8_t> data(get_exif_type_size(type));
  std::memcpy(data.data(), to_fraction(value).data(), data.size());  // an integer is its numerator
  remove_field(exif, directory, tag);
  exif.fields.push_back({directory, tag, type, std::move(data)});
}

void set_text(Exif& exif, ExifDirectory directory, uint16_t tag, std::string_view text) {
  std::vector<uint8_t> data(text.begin(), text.end());
  data.push_back(0);
  remove_field(exif, directory, tag);
  exif.fields.push_back({directory, tag, exif_type::kAscii, std::move(data)});
}

// Iterates over the convergents of the continued fraction until one is within float precision or the next overflows.
std::array<int32_t, 2> to_fraction(double value) {
  constexpr double kFloatPrecision = 0x1p-24;
  const double magnitude = std::isnan(value) ? 0 : std::min<double>(std::abs(value), INT32_MAX);
  std::array<double, 2> previous_convergent{1, 0};
  std::array<double, 2> convergent{std::floor(magnitude), 1};
  for (double remainder = magnitude - convergent[0];
       std::abs(convergent[0] / convergent[1] - magnitude) > magnitude * kFloatPrecision;) {
    const double term = std::floor(1 / remainder);
    remainder = 1 / remainder - term;
    const std::array<double, 2> next_convergent{term * convergent[0] + previous_convergent[0],
                                                term * convergent[1] + previous_convergent[1]};
    if (next_convergent[1] > INT32_MAX || next_convergent[0] > INT32_MAX) break;
    previous_convergent = std::exchange(convergent, next_convergent);
  }
  return {static_cast<int32_t>(value < 0 ? -convergent[0] : convergent[0]), static_cast<int32_t>(convergent[1])};
}

int get_orientation(const Exif& exif) {
  const double orientation = find_number(exif, ExifDirectory::kMain, exif_tag::kOrientation).value_or(1);
  return orientation >= 1 && orientation <= 8 ? static_cast<int>(orientation) : 1;
}

}  // namespace octavo::tool
