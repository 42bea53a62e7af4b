// The TFLite importer on valid, truncated and corrupted fixtures.
#include <doctest/doctest.h>

#include <algorithm>
#include <fstream>
#include <iterator>
#include <random>
#include <set>

#include "converter/tflite/import.h"
#include "format/error.h"

namespace octavo {
namespace {

using Bytes = std::vector<uint8_t>;

Bytes read_fixture(const std::string& name) {
  std::ifstream file(OCTAVO_FIXTURES "/" + name + "/model.tflite", std::ios::binary);
  REQUIRE(file.good());
  return {std::istreambuf_iterator<char>(file), {}};
}

auto count_nodes(const source::Graph& graph, const std::string& op) {
  return std::ranges::count(graph.nodes, op, &source::Node::op);
}

bool is_well_formed(const source::Graph& graph) {
  std::set<std::string> defined_names{""};
  for (const source::Input& input : graph.inputs) defined_names.insert(input.name);
  const auto is_defined = [&](const std::string& name) {
    return defined_names.contains(name) || graph.constants.contains(name);
  };
  for (const source::Node& node : graph.nodes) {
    if (!std::ranges::all_of(node.inputs, is_defined) || std::ranges::any_of(node.outputs, is_defined)) return false;
    defined_names.insert(node.outputs.begin(), node.outputs.end());
  }
  return std::ranges::all_of(graph.outputs, is_defined);
}

TEST_CASE("dimensions are read from shape_signature, not from the placeholders in shape") {
  const source::Graph graph = converter::import_tflite(read_fixture("tfmot"));
  REQUIRE(graph.inputs.size() == 1);
  CHECK(graph.inputs[0].type == source::DataType::kUint8);
  CHECK(graph.inputs[0].shape == std::vector<int64_t>{source::kDynamic, source::kDynamic, source::kDynamic, 3});
}

TEST_CASE("a transposed convolution is cropped at run time only when another tensor gives its size") {
  CHECK(count_nodes(converter::import_tflite(read_fixture("tflite_transposed")), "Slice") == 0);
  CHECK(count_nodes(converter::import_tflite(read_fixture("tflite_free_transposed")), "Slice") == 0);
  CHECK(count_nodes(converter::import_tflite(read_fixture("tflite_free_skip_connection")), "Slice") == 2);
}

TEST_CASE("a truncated file is rejected") {
  const Bytes original_bytes = read_fixture("tflite_free_transposed");
  // The last few bytes may be padding, or a field that is not read.
  for (size_t size = 0; size + 16 < original_bytes.size(); size += 7) {
    CAPTURE(size);
    CHECK_THROWS_AS(converter::import_tflite(Bytes(original_bytes.begin(), original_bytes.begin() + size)), Error);
  }
}

TEST_CASE("a corrupted file gives an error or a well-formed graph") {
  std::mt19937 random_engine(1);
  for (const std::string name : {"tfmot", "tflite_windows", "tflite_free_resizes", "tflite_free_skip_connection",
                                 "tflite_attention", "tflite_4_bit_weights", "tflite_free_dilated"}) {
    const Bytes original_bytes = read_fixture(name);
    int rejection_count = 0;
    for (int iteration = 0; iteration < 400; ++iteration) {
      Bytes corrupt_bytes = original_bytes;
      const size_t byte_index = random_engine() % corrupt_bytes.size();
      corrupt_bytes[byte_index] = static_cast<uint8_t>(iteration % 2 == 0 ? random_engine() : random_engine() % 8);
      CAPTURE(name);
      CAPTURE(iteration);
      try {
        const source::Graph graph = converter::import_tflite(corrupt_bytes);
        CHECK(is_well_formed(graph));
      } catch (const Error&) {
        ++rejection_count;
      }
    }
    CHECK(rejection_count > 0);
  }
}

}  // namespace
}  // namespace octavo
