// The text of an ncnn .param file: a magic number, the layer and blob counts, and then one layer per line, as
//   TYPE NAME INPUT_COUNT OUTPUT_COUNT INPUT... OUTPUT... ID=VALUE...
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace octavo::ncnn {

using Integers = std::vector<int64_t>;
using Names = std::vector<std::string>;

// ncnn's sentinel for a value that is omitted or derived from the input.
inline constexpr int64_t kAutoValue = -233;

// Both throw unless all of `text` is one number: an int32, or a finite float32.
int64_t parse_integer(std::string_view text);
double parse_float(std::string_view text);

// A layer's ID=VALUE pairs. Each value is parsed as the type that the layer's translation requests.
class Parameters {
 public:
  void parse_pair(std::string_view key_value_pair);

  int64_t get_integer(int id, int64_t default_value) const;
  bool get_flag(int id, bool default_value = false) const { return get_integer(id, default_value ? 1 : 0) != 0; }
  double get_float(int id, double default_value) const;
  // {height, width}. The height's ID is the width's plus 10, and its default is the width.
  Integers get_height_and_width(int width_id, int64_t default_value) const;
  // These three are empty if the parameter is omitted.
  Integers get_integers(int id) const;
  std::vector<double> get_floats(int id) const;
  std::string get_text(int id) const;

  void ignore_parameter(int id) const { get_text(id); }
  // Rejects a nonzero parameter that was never requested, since it may change the result.
  void check_all_read() const;

 private:
  struct Value {
    std::string text;
    mutable bool was_read = false;
  };

  template <class Parser>
  auto parse_elements(int id, const Parser& parse) const;

  std::map<int, Value> values_;
};

struct Layer {
  std::string type;
  std::string name;
  Names inputs;
  Names outputs;
  Parameters parameters;

  std::string describe() const;  // "layer 'conv1' (Convolution)"
};

std::vector<Layer> parse_layers(std::string_view text);

}  // namespace octavo::ncnn
