#include "converter/tool/html_report.h"

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <sstream>

#include "format/text.h"
#include "runtime/tools/codecs/codec.h"

namespace octavo::converter {
namespace {

using calibrate::Image;
using calibrate::Score;

constexpr size_t kMaxPreviewCount = 6;
constexpr size_t kMaxLayerCount = 10;
constexpr int kDifferenceGain = 8;

constexpr const char* kHtmlHead = R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<style>
body { font-family: sans-serif; max-width: 72em; margin: 2em auto; padding: 0 1em; overflow-wrap: anywhere }
th, td { text-align: left; padding: 0.15em 1.5em 0.15em 0 }
figure { display: inline-block; width: 32%; margin: 0 1% 0 0 }
img { width: 100%; image-rendering: pixelated }
</style>
)";

std::string escape_html(const std::string& text) {
  std::string escaped_text;
  for (const char character : format::to_printable(text)) {
    const bool is_markup = std::string_view("&<>\"'").find(character) != std::string_view::npos;
    escaped_text += is_markup ? "&#" + std::to_string(int{character}) + ";" : std::string(1, character);
  }
  return escaped_text;
}

std::string encode_base64(const std::vector<uint8_t>& bytes) {
  constexpr std::string_view kDigits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string text;
  for (size_t offset = 0; offset < bytes.size(); offset += 3) {
    const size_t byte_count = std::min<size_t>(bytes.size() - offset, 3);
    uint32_t bits = 0;
    for (size_t i = 0; i < byte_count; ++i) bits |= uint32_t{bytes[offset + i]} << (16 - 8 * i);
    for (size_t i = 0; i < 4; ++i) text += i <= byte_count ? kDigits[bits >> (18 - 6 * i) & 63] : '=';
  }
  return text;
}

// The encoders write to files only.
std::vector<uint8_t> encode_png(const Image& image) {
  const std::string name = "a temporary file for --report";
  io::File stream(std::tmpfile());
  if (!stream) io::throw_file_error("create", name);
  io::AtomicFile file(std::move(stream), name);
  const tool::ImageBuffer pixels({{image.size.x, image.size.y}, image.channel_count == 3 ? OCTAVO_RGB : OCTAVO_GREY});
  std::transform(image.values.begin(), image.values.end(), pixels.get_row(0),
                 [](float value) { return static_cast<uint8_t>(value > 0 ? std::min(value, 1.F) * 255 + 0.5F : 0); });
  pixels.write_rows(*tool::make_encoder(tool::FileFormat::kPng, file, pixels.header(), {}));
  std::vector<uint8_t> bytes(std::max(std::ftell(file.stream()), 0L));
  if (std::fseek(file.stream(), 0, SEEK_SET) != 0 ||
      std::fread(bytes.data(), 1, bytes.size(), file.stream()) != bytes.size()) {
    io::throw_file_error("read", name);
  }
  return bytes;
}

void write_figure(std::ostream& page, const Image& image, const std::string& caption) {
  page << "<figure><img alt=\"" << caption << "\" src=\"data:image/png;base64," << encode_base64(encode_png(image))
       << "\"><figcaption>" << caption << "</figcaption></figure>";
}

void write_score_table(std::ostream& page, const std::vector<const Score*>& scores) {
  page << "<h2>PSNR against the float model</h2>\n<table>\n"
          "<tr><th>Image<th>Source<th>Input size<th>PSNR, dB<th>Flat-color shift, levels\n";
  for (const Score* score : scores) {
    page << "<tr><td>" << escape_html(score->name) << "<td>" << (score->content ? "generated" : "validation") << "<td>"
         << format::format_size(score->input_size) << "<td>";
    if (score->psnr) {
      page << *score->psnr;
    } else {
      page << "the float model diverges";
    }
    page << "<td>";
    if (score->color_shift) page << *score->color_shift;
    page << "\n";
  }
  page << "</table>\n";
}

void write_previews(std::ostream& page, std::vector<const Score*> scores) {
  std::erase_if(scores, [](const Score* score) { return !score->preview; });
  if (scores.empty()) return;
  // The user's worst image is shown even where generated content is worse.
  const auto example = std::find_if(scores.begin(), scores.end(), [](const Score* score) { return !score->content; });
  const size_t preview_count = std::min(scores.size(), kMaxPreviewCount);
  if (example != scores.end() && example >= scores.begin() + preview_count) scores[preview_count - 1] = *example;
  scores.resize(preview_count);
  page
      << "<h2>The worst cases</h2>\n<p>Each shows the output around its largest error. In the difference, gray is 0.\n";
  for (const Score* score : scores) {
    const auto& [expected, actual] = *score->preview;
    Image difference = actual;
    for (size_t i = 0; i < difference.values.size(); ++i) {
      difference.values[i] = 0.5F + kDifferenceGain * (actual.values[i] - expected.values[i]);
    }
    page << "<h3>" << escape_html(score->name) << ": " << *score->psnr << " dB</h3>\n";
    write_figure(page, expected, "float");
    write_figure(page, actual, "int8");
    write_figure(page, difference, "difference &times; " + std::to_string(kDifferenceGain));
    page << "\n";
  }
}

void write_layer_table(std::ostream& page, const calibrate::Calibration& calibration) {
  std::vector<const calibrate::CalibratedLayer*> layers = calibration.sort_layers_by_error();
  layers.resize(std::min(layers.size(), kMaxLayerCount));
  page << "<h2>The most sensitive layers</h2>\n<table>\n<tr><th>Layer<th>Error at 8 bits, % of the total<th>More than "
          "8 bits\n";
  for (const calibrate::CalibratedLayer* layer : layers) {
    page << "<tr><td>" << escape_html(layer->name) << "<td>" << 100 * layer->error_fraction << "<td>"
         << (layer->layer.has_extended_precision() ? "yes" : "no") << "\n";
  }
  page << "</table>\n";
}

}  // namespace

std::string render_html_report(const std::string& model_name, const calibrate::Calibration& calibration) {
  std::vector<const Score*> scores;
  scores.reserve(calibration.scores.size());
  for (const Score& score : calibration.scores) scores.push_back(&score);
  std::stable_sort(scores.begin(), scores.end(), [](const Score* lhs, const Score* rhs) {
    return lhs->psnr.value_or(HUGE_VAL) < rhs->psnr.value_or(HUGE_VAL);
  });
  std::ostringstream page;
  const std::string title = "Calibration of " + escape_html(model_name);
  page << std::fixed << std::setprecision(1) << kHtmlHead << "<title>" << title << "</title>\n<h1>" << title
       << "</h1>\n";
  write_score_table(page, scores);
  write_previews(page, scores);
  write_layer_table(page, calibration);
  page << "</html>\n";
  return page.str();
}

}  // namespace octavo::converter
