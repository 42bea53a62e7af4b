// Files written by earlier versions must always load and give the same output. Add fixtures; never change one.
//
// A fixture is NAME.octavo and NAME.arrays. The latter contains each input and then each output: its height and width
// as int32, and its elements in the port's type and layout.
#include <doctest/doctest.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <set>

#include "format/envelope.h"
#include "format/file.h"
#include "tests/random/compare.h"

namespace octavo::testing {
namespace {

using namespace format;

GraphTestCase read_fixture(std::filesystem::path path) {
  std::ifstream model(path, std::ios::binary);
  GraphTestCase fixture{deserialize(std::vector<uint8_t>(std::istreambuf_iterator<char>(model), {}))};
  std::ifstream file(path.replace_extension(".arrays"), std::ios::binary);
  file.exceptions(std::ios::failbit);
  const auto read_array = [&](const Port& port) {
    reference::Array array;
    file.read(reinterpret_cast<char*>(&array.size), sizeof array.size);
    array.bytes.resize(reference::get_element_size(port.type) * array.size.y * array.size.x *
                       fixture.graph.tensors[port.tensor].channel_count);
    file.read(reinterpret_cast<char*>(array.bytes.data()), std::ssize(array.bytes));
    return array;
  };
  for (const Port& port : fixture.graph.inputs) fixture.inputs.push_back(read_array(port));
  for (const Port& port : fixture.graph.outputs) fixture.outputs.push_back(read_array(port));
  return fixture;
}

void write_fixture(std::filesystem::path path, const GraphTestCase& fixture) {
  const std::vector<uint8_t> model = serialize(fixture.graph);
  std::ofstream(path, std::ios::binary).write(reinterpret_cast<const char*>(model.data()), std::ssize(model));
  std::ofstream file(path.replace_extension(".arrays"), std::ios::binary);
  file.exceptions(std::ios::failbit);
  for (const auto* arrays : {&fixture.inputs, &fixture.outputs}) {
    for (const reference::Array& array : *arrays) {
      file.write(reinterpret_cast<const char*>(&array.size), sizeof array.size);
      file.write(reinterpret_cast<const char*>(array.bytes.data()), std::ssize(array.bytes));
    }
  }
}

std::vector<std::filesystem::path> list_fixture_paths() {
  std::vector<std::filesystem::path> paths;
  for (const auto& entry : std::filesystem::directory_iterator(OCTAVO_FIXTURES)) {
    if (entry.path().extension() == ".octavo") paths.push_back(entry.path());
  }
  return paths;
}

bool has_integer_inputs(const Graph& graph, const Node& node) {
  return std::ranges::all_of(node.inputs,
                             [&](TensorId id) { return graph.tensors[id].storage == Storage::kQuantized; });
}

// A name for each operator, instruction and enumerator that the graph uses.
std::set<std::string> collect_features(const Graph& graph) {
  std::set<std::string> features;
  const auto add_feature = [&](std::string kind, auto value) {
    features.insert(kind.append(std::to_string(static_cast<int>(value))));
  };
  for (const Port& port : graph.inputs)
    add_feature("input ", static_cast<int>(port.type) * 2 + static_cast<int>(port.layout));
  for (const Port& port : graph.outputs) {
    add_feature("output ", static_cast<int>(port.type) * 2 + static_cast<int>(port.layout));
    add_feature("reshaped ", port.shape.empty());
  }
  for (const Node& node : graph.nodes) {
    add_feature("operator ", node.op.index());
    for (const Instruction& instruction : node.epilogue) {
      add_feature("instruction ", instruction.kind);
      add_feature("operand ", instruction.a.kind);
    }
    if (const auto* conv = std::get_if<Conv>(&node.op)) {
      add_feature("weights ", conv->weights.empty() + 2 * conv->weight_zero_points.empty());
      add_feature("concatenated or grouped ", (node.inputs.size() > 1) + 2 * (conv->group_count > 1));
      add_feature("padding ", conv->window.y.padding);
      if (conv->window.y.pad_begin > 0)
        add_feature("padding values ", graph.tensors[node.inputs[0]].padding_values.empty());
    } else if (const auto* resize = std::get_if<Resize>(&node.op)) {
      add_feature("filter ", resize->filter);
      if (resize->filter == Resize::Filter::kNearest) add_feature("rule ", resize->rule);
      add_feature("coordinates ", resize->coordinates);
      if (resize->filter == Resize::Filter::kNearest) add_feature("nearest ", resize->nearest);
      if (resize->filter == Resize::Filter::kCubic) add_feature("exclude ", resize->exclude_outside);
    } else if (const auto* pool = std::get_if<Pool>(&node.op)) {
      add_feature("pool ", pool->reduction == Reduction::kMax ? 2 : pool->count_padding);
      add_feature("ceil ", pool->ceil_mode);
    } else if (const auto* pad_slice = std::get_if<PadSlice>(&node.op)) {
      add_feature("border ", pad_slice->border);
    } else if (const auto* global_pool = std::get_if<GlobalPool>(&node.op)) {
      add_feature("global ", global_pool->reduction);
    } else if (const auto* reduction = std::get_if<ReduceChannels>(&node.op)) {
      if (reduction->group_size > 1) add_feature("over channels ", reduction->kind);
    } else if (const auto* normalization = std::get_if<NormalizeChannels>(&node.op)) {
      if (normalization->group_size > 2) add_feature("subtract mean ", normalization->subtract_mean);
    } else if (const auto* bin_pool = std::get_if<CellPool>(&node.op)) {
      add_feature("bin pool ",
                  static_cast<int>(bin_pool->reduction) * 2 + static_cast<int>(graph.tensors[node.inputs[0]].storage));
      add_feature("bins ", std::min(bin_pool->bin_counts.x, 2));
    } else if (const auto* adaptive_pool = std::get_if<AdaptivePool>(&node.op)) {
      add_feature("adaptive ", adaptive_pool->reduction);
    } else if (const auto* grid_sample = std::get_if<GridSample>(&node.op)) {
      add_feature("sample filter ", grid_sample->filter);
      add_feature("sample border ", grid_sample->border);
      add_feature("sample corners ", grid_sample->align_corners);
    } else if (const auto* attention = std::get_if<WindowAttention>(&node.op)) {
      const std::string kind = has_integer_inputs(graph, node) ? "integer attention " : "float attention ";
      add_feature(kind + "bias ", attention->bias.empty() ? 2 : attention->is_bias_relative);
      if (attention->is_global()) add_feature(kind + "global ", true);
      if (attention->window.x.key_offset < 0) add_feature(kind + "border ", attention->border);
    } else if (const auto* channel_attention = std::get_if<ChannelAttention>(&node.op)) {
      const std::string kind =
          has_integer_inputs(graph, node) ? "integer channel attention " : "float channel attention ";
      add_feature(kind + "grouping ", channel_attention->grouping);
      add_feature(kind + "normalized ", channel_attention->is_normalized);
    } else if (const auto* interleave = std::get_if<Interleave>(&node.op)) {
      if (interleave->part_count.x > 1) add_feature("inverse interleave ", interleave->is_inverse);
    }
  }
  return features;
}

std::set<std::string> collect_fixture_features() {
  std::set<std::string> features;
  for (const auto& path : list_fixture_paths()) features.merge(collect_features(read_fixture(path).graph));
  return features;
}

TEST_CASE("the fixtures give their recorded outputs") {
  for (const auto& path : list_fixture_paths()) {
    INFO(path.string());
    const GraphTestCase fixture = read_fixture(path);
    const std::vector<reference::Array> outputs = reference::run_graph(fixture.graph, fixture.inputs);
    for (size_t i = 0; i < outputs.size(); ++i) {
      CHECK(find_first_difference(fixture.graph, i, fixture.outputs[i], make_full_region(fixture.outputs[i].size),
                                  outputs[i].bytes) == "");
    }
    for (const ops::Isa isa : ops::get_all_isas()) {
      if (ops::is_available(isa)) CHECK(check_schedules(fixture, isa, 0) == "");
    }
  }
}

TEST_CASE("the fixtures cover every feature that the generator produces") {
  const std::set<std::string> covered_features = collect_fixture_features();
  for (uint64_t seed = 0; seed < 300; ++seed) {
    for (const std::string& feature : collect_features(make_random_case(seed, GraphScale::kSmall).graph)) {
      if (!covered_features.contains(feature))
        FAIL(feature, " has no fixture; run test-format -tc='add fixtures' --no-skip");
    }
  }
}

// Sets every field that describes images.
Graph make_image_fixture() {
  Graph graph{"image", {{"x", Storage::kFloat, 1}, {"y", Storage::kFloat, 1}}};
  graph.nodes = {{"copy", Pointwise{}, {0}, {{.tensor = 1}}}};
  graph.inputs = {{.name = "x", .tensor = 0, .fixed_size = {6, 8}}};
  graph.outputs = {{.name = "y", .tensor = 1, .is_squeezed_image = true}};
  graph.inputs[0].image = {255, {16}, {2}, true, true, ImageConvention::Color::kLuma, MappingBasis::kTestImages,
                           "",  true, 1.5F};
  graph.outputs[0].image = {.basis = MappingBasis::kQuantizers, .error_message = "no image"};
  graph.image_geometry = {{1, 1, 1, 2}, {2, 2, 0, 4}};
  return graph;
}

TEST_CASE("the image fields of format 3 deserialize to their recorded values") {
  CHECK(read_fixture(OCTAVO_FIXTURES "/v3-image.octavo").graph == make_image_fixture());
}

TEST_CASE("add the fixture of format 3" * doctest::skip()) {
  GraphTestCase fixture{make_image_fixture(), {{{6, 8}, std::vector<uint8_t>(sizeof(float) * 6 * 8, 0x3F)}}};
  fixture.outputs = reference::run_graph(fixture.graph, fixture.inputs);
  write_fixture(OCTAVO_FIXTURES "/v3-image.octavo", fixture);
}

TEST_CASE("add fixtures" * doctest::skip()) {
  // In a case with few pixels, most attributes make no difference.
  const auto has_enough_pixels = [](const GraphTestCase& test_case) {
    const std::vector<Size> sizes = infer_sizes(test_case.graph, get_array_sizes(test_case.inputs));
    return std::count_if(sizes.begin(), sizes.end(), [](Size size) { return size.y < 3 || size.x < 3; }) <= 1;
  };
  std::set<std::string> covered_features = collect_fixture_features();
  for (const size_t min_new_feature_count : {12, 6, 3, 2, 1}) {
    for (uint64_t seed = 0; seed < 2000; ++seed) {
      const GraphTestCase test_case = make_random_case(seed, GraphScale::kSmall);
      std::set<std::string> merged_features = collect_features(test_case.graph);
      merged_features.insert(covered_features.begin(), covered_features.end());
      if (merged_features.size() < covered_features.size() + min_new_feature_count || !has_enough_pixels(test_case))
        continue;
      covered_features = merged_features;
      const std::string name =
          "/v" + std::to_string(kFormatVersion) + "-" + std::to_string(list_fixture_paths().size());
      write_fixture(OCTAVO_FIXTURES + name + ".octavo", test_case);
    }
  }
}

}  // namespace
}  // namespace octavo::testing
