// For each limit of docs/limits.md, a graph that just exceeds it.
#pragma once

#include "format/limits.h"
#include "tests/format/graphs.h"

namespace octavo::format {

struct LimitViolation {
  std::string name;
  std::string expected_message;  // a substring of the validator's message
  Graph graph;
};

inline std::vector<LimitViolation> make_limit_violations() {
  std::vector<LimitViolation> violations;
  const auto add_violation = [&](const char* name, const char* expected_message,
                                 Operator op = make_uniform_conv(4, 6, {3})) -> Graph& {
    Graph graph = make_input_graph(Storage::kQuantized, 4);
    append_node(graph, "bad", Pointwise{}).op = std::move(op);
    graph.tensors[1].channel_count = 6;
    return violations.emplace_back(LimitViolation{name, expected_message, std::move(graph)}).graph;
  };
  add_violation("nodes", "nodes is 16385, outside the limits of 0 to 16384").nodes.resize(kMaxNodes + 1);
  add_violation("tensors", "tensors is 65537").tensors.resize(kMaxTensors + 1);
  add_violation("inputs", "inputs is 257").inputs.resize(kMaxPorts + 1);
  add_violation("outputs", "outputs is 257").outputs.resize(kMaxPorts + 1);
  add_violation("dimensions", "dimensions is 9").outputs[0].shape.assign(kMaxPortRank + 1, make_fixed_size(1));
  add_violation("name", "name is 65537").nodes[0].name.assign(kMaxNameBytes + 1, 'n');
  add_violation("channels", "tensor 'x': its channel count is 65537").tensors[0].channel_count = kMaxChannels + 1;
  Graph& concat_graph = add_violation("joined-channels", "is 131072");
  concat_graph.tensors[0].channel_count = kMaxChannels;
  concat_graph.nodes[0].inputs = {0, 0};
  add_violation("node-inputs", "inputs is 1025").nodes[0].inputs.resize(kMaxNodeInputs + 1);
  add_violation("instructions", "instructions is 257").nodes[0].epilogue.resize(kMaxInstructions + 1);

  // A small file that would expand to gigabytes of constants.
  Graph& many_channel_graph =
      add_violation("instruction-channels", "node 256: the running total of channels times instructions");
  many_channel_graph = make_input_graph(Storage::kFloat, kMaxChannels);
  for (int64_t i = 0; i <= kMaxInstructionChannels / kMaxChannels; ++i)
    append_node(many_channel_graph, "", Pointwise{});

  const auto make_windowed_conv = [](WindowParams window) { return Conv{.out_channels = 6, .window = {window, {}}}; };
  add_violation("kernel", "node 'bad': its kernel size is 1025",
                Conv{.out_channels = 6, .window = {{}, {kMaxKernelSize + 1}}});
  add_violation("stride", "stride is 1025", make_windowed_conv({3, kMaxStride + 1}));
  add_violation("dilation", "dilation is 1025", make_windowed_conv({3, 1, kMaxStride + 1}));
  add_violation("dilated-kernel", "dilated kernel size", make_windowed_conv({17, 1, kMaxStride}));
  add_violation("padding", "padding is 16385", make_windowed_conv({3, 1, 1, 0, kMaxWindowExtent + 1}));
  add_violation(
      "slice-stride", "stride is 1025",
      PadSlice{
          {make_fixed_size(0), make_fixed_size(0)}, {make_fixed_size(1), make_fixed_size(1)}, {1, kMaxStride + 1}});
  add_violation("crop", "crop is 16385", Rearrange{{1, 1}, {0}, {0, kMaxWindowExtent + 1}});
  add_violation("shuffle", "node 'bad': its block size is 257", Rearrange{{1, kMaxBlockSize + 1}, {0}});
  add_violation("size-terms", "node 'bad': the length of a size expression is 1025",
                Resize{{SizeExpression(kMaxSizeTerms + 1), make_fixed_size(1)}});
  add_violation("size-nesting", "node 'bad': the nesting of a size expression is 65",
                Resize{{SizeExpression(kMaxSizeStackDepth + 1), make_fixed_size(1)}});

  Conv overflowing_conv = make_uniform_conv(33026, 6, {1}, -128);
  overflowing_conv.weight_zero_points.assign(6, 127);
  add_violation("accumulator", "the accumulator of output channel 0 could overflow", overflowing_conv)
      .tensors[0]
      .channel_count = 33026;
  return violations;
}

}  // namespace octavo::format
