// The engine and the reference share format/sampling.h, so it is tested against recorded ONNX Runtime outputs.
#include <doctest/doctest.h>

#include <fstream>
#include <iterator>
#include <sstream>

#include "tests/format/graphs.h"
#include "tests/reference/interpreter.h"

namespace octavo::format {
namespace {

template <class T = int32_t>
T read_field(std::istream& fields) {
  double value = 0;
  fields >> value;
  if constexpr (std::is_enum_v<T>) {
    return static_cast<T>(static_cast<int>(value));
  } else {
    return static_cast<T>(value);
  }
}

// Braced initializers evaluate from left to right, which is the order of the fields.
Operator read_operator(const std::string& name, std::istream& fields) {
  if (name == "pad") {
    const auto border = read_field<PadSlice::Border>(fields);
    return PadSlice{{make_fixed_size(0), make_fixed_size(read_field(fields))},
                    {make_fixed_size(1), make_fixed_size(read_field(fields))},
                    {1, 1},
                    border};
  }
  if (name == "pool") {
    return Pool{read_field<Reduction>(fields),
                {{},
                 {read_field(fields), read_field(fields), 1, read_field(fields), read_field(fields),
                  read_field<Padding>(fields)}},
                read_field<bool>(fields),
                read_field<bool>(fields)};
  }
  Resize resize{{},
                {},
                read_field<Resize::Filter>(fields),
                read_field<Resize::Coordinates>(fields),
                read_field<Resize::Nearest>(fields),
                read_field<float>(fields),
                read_field<bool>(fields)};
  resize.scale.x = read_field<float>(fields);
  resize.size = {make_fixed_size(1), make_fixed_size(read_field(fields))};
  return resize;
}

TEST_CASE("Resize, Pool and PadSlice match the recorded ONNX Runtime outputs") {
  std::ifstream file(OCTAVO_FIXTURES "/sampling.txt");
  int case_count = 0;
  for (std::string line; std::getline(file, line); ++case_count) {
    INFO(line);
    std::istringstream fields(line);
    std::string name;
    fields >> name;
    const int32_t width = read_field(fields);
    Graph graph = make_input_graph(Storage::kFloat, 1);
    append_node(graph, name, read_operator(name, fields));
    const std::vector<float> expected{std::istream_iterator<float>(fields), {}};

    std::vector<float> row(width);
    for (int32_t x = 0; x < width; ++x) row[x] = static_cast<float>(x * 7 % 31);
    const auto actual =
        reference::run_graph(graph, std::array{reference::Array::from_values({1, width}, row)})[0].get_values<float>();
    // The file keeps six digits, and ONNX Runtime interpolates at float32 coordinates. Samples differ by 1 or more.
    CHECK(std::equal(actual.begin(), actual.end(), expected.begin(), expected.end(),
                     [](float a, float b) { return std::abs(a - b) < 3e-4F; }));
  }
  CHECK(case_count >= 600);
}

TEST_CASE("reflection padding wider than the input is periodic") {
  std::string indices;
  for (int position = -6; position < 9; ++position) {
    indices += std::to_string(resolve_border_index(PadSlice::Border::kReflect, position, 3));
    CHECK(resolve_border_index(PadSlice::Border::kReflect, position, 1) == 0);
  }
  CHECK(indices == "210121012101210");
}

TEST_CASE("resize taps are in bounds, non-decreasing and normalized at any scale and size") {
  bool are_taps_valid = true;
  for (int mode = 0; mode < 3 * 6 * 4 * 3; ++mode) {
    const Resize resize{{},
                        {},
                        Resize::Filter(mode % 3),
                        Resize::Coordinates(mode / 3 % 6),
                        Resize::Nearest(mode / 18 % 4),
                        -0.75F,
                        mode % 72 > 35,
                        Resize::Rule(mode / 72)};
    for (const float scale : {0.F, 0x1p-23F, 0.3F, 7.F, 0x1p23F}) {
      for (const int32_t input_size : {1, 2, 13, 1 << 23}) {
        ResizeTaps previous_taps;
        for (int32_t index = 0; index < 40; ++index) {
          const ResizeTaps taps = compute_resize_taps(resize, scale, input_size, 40, index);
          float weight_sum = 0;
          for (int32_t i = 0; i < taps.count; ++i) {
            are_taps_valid &= taps.index[i] >= std::max(previous_taps.index[i], taps.index[std::max(i - 1, 0)]) &&
                              taps.index[i] < input_size;
            weight_sum += taps.weight[i];
          }
          are_taps_valid &= std::abs(weight_sum - 1) < 1e-3F;
          previous_taps = taps;
        }
      }
    }
  }
  CHECK(are_taps_valid);
}

}  // namespace
}  // namespace octavo::format
