// The reference implementation of docs/arithmetic.md: scalar loops over entire tensors. It shares no code with ops/ or
// runtime/.
#pragma once

#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

#include "format/graph.h"
#include "format/shapes.h"

namespace octavo::reference {

// One batch item in its port's own type and layout.
struct Array {
  format::Size size;
  std::vector<uint8_t> bytes;

  template <class T>
  static Array from_values(format::Size size, const std::vector<T>& values) {
    const auto* data = reinterpret_cast<const uint8_t*>(values.data());
    return {size, {data, data + values.size() * sizeof(T)}};
  }

  template <class T>
  std::vector<T> get_values() const {
    std::vector<T> result(bytes.size() / sizeof(T));
    std::memcpy(result.data(), bytes.data(), result.size() * sizeof(T));
    return result;
  }
};

// Validates the graph and returns one array per output port. Throws an Error for invalid input sizes.
std::vector<Array> run_graph(const format::Graph& graph, std::span<const Array> inputs);

// The stages of run_graph(), for tests that inspect intermediate tensors.

// A tensor's elements as floats (`q - zero_point` if quantized), with interleaved channels.
struct FeatureMap {
  format::Size size;
  int32_t channel_count = 0;
  std::vector<float> values;

  FeatureMap() = default;
  FeatureMap(format::Size map_size, int32_t map_channel_count)
      : size(map_size), channel_count(map_channel_count), values(size_t{1} * size.y * size.x * channel_count) {}
  size_t get_index(int32_t y, int32_t x, int32_t c) const { return (size_t{1} * y * size.x + x) * channel_count + c; }
  float& at(int32_t y, int32_t x, int32_t c) { return values[get_index(y, x, c)]; }
  const float& at(int32_t y, int32_t x, int32_t c) const { return values[get_index(y, x, c)]; }
};

FeatureMap read_port(const format::Graph& graph, const format::Port& port, const Array& array);
Array write_port(const format::Graph& graph, const format::Port& port, const FeatureMap& feature_map);

// The operator's output x, before the epilogue. `tensors` has one entry per tensor of the graph.
FeatureMap apply_operator(const format::Graph& graph, const format::Node& node, std::span<const FeatureMap> tensors,
                          format::Size output_size);

// Applies one instruction to every element of `x`. A store writes its entry of `tensors`.
void apply_instruction(const format::Graph& graph, const format::Instruction& instruction, FeatureMap& x,
                       FeatureMap& temporary, std::span<FeatureMap> tensors);

inline size_t get_element_size(format::ElementType type) { return type == format::ElementType::kFloat32 ? 4 : 1; }

// The index of element (y, x, c) in an array with `layout`.
inline size_t get_element_index(format::Layout layout, format::Size size, size_t channel_count, size_t y, size_t x,
                                size_t c) {
  return layout == format::Layout::kChannelsLast ? (y * size.x + x) * channel_count + c : (c * size.y + y) * size.x + x;
}

}  // namespace octavo::reference
