#include "converter/ncnn/param.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdlib>

#include "converter/source/attributes.h"
#include "converter/source/normalize.h"
#include "format/error.h"
#include "format/text.h"

namespace octavo::ncnn {
namespace {

using source::quote_name;
using source::throw_malformed;

constexpr std::string_view kMagicNumber = "7767517";
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
constexpr std::string_view kSpaces = " \t";
// A length-prefixed array is stored under the ID kCountedArrayBase - parameter ID.
constexpr int kCountedArrayBase = -23300;
// IDs from this one up are shape hints and precision flags, which do not affect the layer's definition.
constexpr int kFirstHintId = 30;

// Removes the next token from `text` and returns it. Returns an empty token at the end of the text.
std::string_view take_token(std::string_view& text, std::string_view separators) {
  text.remove_prefix(std::min(text.find_first_not_of(separators), text.size()));
  const std::string_view token = text.substr(0, text.find_first_of(separators));
  text.remove_prefix(token.size());
  return token;
}

Names take_blob_names(std::string_view& line, int64_t blob_count) {
  Names names;
  while (std::ssize(names) != blob_count) {
    names.emplace_back(take_token(line, kSpaces));
    if (names.back().empty()) throw_malformed("it has fewer blob names than its input and output counts state");
  }
  return names;
}

Layer parse_layer(std::string_view line) {
  Layer layer;
  layer.type = take_token(line, kSpaces);
  layer.name = take_token(line, kSpaces);
  try {
    const int64_t input_count = parse_integer(take_token(line, kSpaces));
    const int64_t output_count = parse_integer(take_token(line, kSpaces));
    layer.inputs = take_blob_names(line, input_count);
    layer.outputs = take_blob_names(line, output_count);
    for (std::string_view key_value_pair; !(key_value_pair = take_token(line, kSpaces)).empty();) {
      layer.parameters.parse_pair(key_value_pair);
    }
  } catch (const Error& error) {
    throw_malformed(layer.describe() + ": " + error.what() + "; correct that line or copy the .param file again");
  }
  return layer;
}

// Removes and returns the next non-blank line. Accepts LF, CRLF and CR line endings.
std::string_view take_line(std::string_view& text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
  return take_token(text, "\r\n");
}

}  // namespace

int64_t parse_integer(std::string_view text) {
  int32_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) {
    throw_malformed(quote_name(text) + " is not a 32-bit integer");
  }
  return value;
}

double parse_float(std::string_view text) {
  const std::string terminated_text(text);
  char* end = nullptr;
  const float value = std::strtof(terminated_text.c_str(), &end);
  if (text.empty() || end != terminated_text.c_str() + text.size() || !std::isfinite(value)) {
    throw_malformed(quote_name(text) + " is not a finite number");
  }
  return value;
}

void Parameters::parse_pair(std::string_view key_value_pair) {
  const size_t separator = key_value_pair.find('=');
  if (separator == std::string_view::npos) {
    throw_malformed("its parameter " + quote_name(key_value_pair) + " is not of the form ID=VALUE");
  }
  int64_t id = parse_integer(key_value_pair.substr(0, separator));
  std::string_view text = key_value_pair.substr(separator + 1);
  if (id <= kCountedArrayBase) {
    id = kCountedArrayBase - id;
    const int64_t length = parse_integer(take_token(text, ","));
    if (length != std::count(text.begin(), text.end(), ',')) {
      throw_malformed("its array " + quote_name(key_value_pair) + " does not have the length that it states");
    }
    if (!text.empty()) text.remove_prefix(1);
  } else if (text.empty()) {
    throw_malformed("its parameter " + quote_name(key_value_pair) + " has no value");
  }
  if (text.size() >= 2 && text.front() == '"' && text.back() == '"') text = text.substr(1, text.size() - 2);
  values_[static_cast<int>(id)] = {std::string(text)};
}

std::string Parameters::get_text(int id) const {
  const auto it = values_.find(id);
  if (it == values_.end()) return "";
  it->second.was_read = true;
  return it->second.text;
}

int64_t Parameters::get_integer(int id, int64_t default_value) const {
  return values_.contains(id) ? parse_integer(get_text(id)) : default_value;
}

double Parameters::get_float(int id, double default_value) const {
  return values_.contains(id) ? parse_float(get_text(id)) : default_value;
}

Integers Parameters::get_height_and_width(int width_id, int64_t default_value) const {
  const int64_t width = get_integer(width_id, default_value);
  return {get_integer(width_id + 10, width), width};
}

template <class Parser>
auto Parameters::parse_elements(int id, const Parser& parse) const {
  const std::string text = get_text(id);
  std::vector<decltype(parse(text))> elements;
  for (std::string_view remaining_text = text, element; !(element = take_token(remaining_text, ",")).empty();) {
    elements.push_back(parse(element));
  }
  return elements;
}

Integers Parameters::get_integers(int id) const { return parse_elements(id, parse_integer); }
std::vector<double> Parameters::get_floats(int id) const { return parse_elements(id, parse_float); }

void Parameters::check_all_read() const {
  for (const auto& [id, value] : values_) {
    if (value.was_read || id >= kFirstHintId || value.text.empty() || value.text == "0") continue;
    source::throw_unsupported("its parameter " + quote_name(std::to_string(id) + "=" + value.text) +
                              " is not supported");
  }
}

std::string Layer::describe() const { return "layer " + quote_name(name) + " (" + format::to_printable(type) + ")"; }

std::vector<Layer> parse_layers(std::string_view text) {
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  if (take_token(text, " \t\r\n") != kMagicNumber) {
    throw_malformed("this is not an ncnn .param file, which is text that starts with 7767517; export or copy it again");
  }
  std::string_view count_line = take_line(text);
  if (text.empty()) throw_malformed("the .param file ends before its first layer; copy it again");
  const int64_t layer_count = parse_integer(take_token(count_line, kSpaces));
  source::check_node_count(layer_count);
  std::vector<Layer> layers;
  for (std::string_view line; std::ssize(layers) <= layer_count && !(line = take_line(text)).empty();) {
    layers.push_back(parse_layer(line));
  }
  if (std::ssize(layers) != layer_count) {
    throw_malformed("the .param file has " + std::string(std::ssize(layers) < layer_count ? "fewer" : "more") +
                    " layers than the " + std::to_string(layer_count) +
                    " that its second line states; correct that count or copy the file again");
  }
  return layers;
}

}  // namespace octavo::ncnn
