#include "tests/robustness/host.h"

#include <numeric>

#include "format/migration.h"
#include "tests/format/graphs.h"
#include "tests/random/random.h"

namespace octavo::testing {

GraphTestCase make_upscaler_case(format::Size size) {
  using namespace format;
  Random random(1);
  Graph graph = make_input_graph(Storage::kQuantized, 3);
  for (const int32_t channel_count : {16, 16, 12}) {
    Conv conv = make_uniform_conv(graph.tensors.back().channel_count, channel_count, {3, 1, 1, 1, 1});
    for (int8_t& weight : conv.weights) weight = static_cast<int8_t>(random.draw_int(-127, 127));
    conv.scale.assign(channel_count, 0.0005F);
    conv.bias.assign(channel_count, 100);
    append_node(graph, "conv", conv);
  }
  Rearrange shuffle{{2, 2}, std::vector<int32_t>(12)};
  std::iota(shuffle.source_channels.begin(), shuffle.source_channels.end(), 0);
  append_node(graph, "shuffle", shuffle);
  graph.inputs[0].layout = graph.outputs[0].layout = Layout::kChannelsLast;
  graph.outputs[0].type = ElementType::kUint8;
  migrate_image_mapping(graph);

  GraphTestCase test_case{graph, {{size, std::vector<uint8_t>(size_t{3} * size.y * size.x)}}};
  for (uint8_t& byte : test_case.inputs[0].bytes) byte = static_cast<uint8_t>(random.draw_index(256));
  test_case.outputs = reference::run_graph(graph, test_case.inputs);
  return test_case;
}

}  // namespace octavo::testing
