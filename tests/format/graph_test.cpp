// The validator, size inference and their messages.
#include <cmath>
#include <limits>

#include "format/file.h"
#include "format/limits.h"
#include "format/text.h"
#include "format/validate.h"
#include "tests/format/error_checks.h"
#include "tests/format/limit_violations.h"

namespace octavo::format {
namespace {

using Term = SizeTerm::Kind;

Graph make_single_conv_graph() {
  Graph graph = make_input_graph(Storage::kQuantized, 4);
  append_node(graph, "conv", make_uniform_conv(4, 6, {3}));
  return graph;
}

void check_invalid_graph(const Graph& graph, const std::string& expected_message) {
  check_throws_error(ErrorKind::kInvalidModel, expected_message, [&] { validate_graph(graph); });
}

// `mutate_graph` receives a valid graph and its only convolution.
template <class Mutation>
void check_invalid_mutation(const std::string& expected_message, Mutation mutate_graph) {
  Graph graph = make_single_conv_graph();
  mutate_graph(graph, std::get<Conv>(graph.nodes[0].op));
  check_invalid_graph(graph, expected_message);
}
#define CHECK_INVALID_MUTATION(expected_message, ...) \
  check_invalid_mutation(expected_message,            \
                         []([[maybe_unused]] Graph& graph, [[maybe_unused]] Conv& conv) { __VA_ARGS__; })

void check_invalid_operator(const std::string& expected_message, Operator op) {
  Graph graph = make_single_conv_graph();
  append_node(graph, "bad", Pointwise{}).op = std::move(op);
  check_invalid_graph(graph, "node 'bad': " + expected_message);
}

void check_invalid_instruction(const std::string& expected_message, const Instruction& instruction) {
  Graph graph = make_single_conv_graph();
  graph.nodes[0].epilogue.insert(graph.nodes[0].epilogue.begin(), instruction);
  check_invalid_graph(graph, expected_message);
}

void check_invalid_size(const Graph& graph, Size size, const std::string& expected_message) {
  check_throws_error(ErrorKind::kInvalidArgument, expected_message, [&] { infer_sizes(graph, std::array{size}); });
}

TEST_CASE("a graph that exceeds a limit is rejected with a message that states the limit") {
  for (const LimitViolation& violation : make_limit_violations()) {
    CAPTURE(violation.name);
    check_invalid_graph(violation.graph, violation.expected_message);
  }
}

TEST_CASE("invalid tensor references and ports are rejected") {
  CHECK_INVALID_MUTATION("tensor index is 2", graph.nodes[0].inputs = {2});
  CHECK_INVALID_MUTATION("tensor index is -1", graph.outputs[0].tensor = -1);
  CHECK_INVALID_MUTATION("before any node has stored it", graph.nodes[0].inputs = {1});
  CHECK_INVALID_MUTATION("written twice", graph.nodes.push_back(graph.nodes[0]));
  CHECK_INVALID_MUTATION("neither an input nor stored", graph.tensors.push_back(graph.tensors[0]));
  CHECK_INVALID_MUTATION("stored tensor is 5, but must be 6", graph.tensors[1].channel_count = 5);
  CHECK_INVALID_MUTATION("does not end with a store", graph.nodes[0].epilogue.push_back({Instruction::Kind::kAbs}));
  CHECK_INVALID_MUTATION("a float32 input requires a float tensor", graph.inputs[0].type = ElementType::kFloat32);
  CHECK_INVALID_MUTATION("an integer port requires a quantized tensor", graph.tensors[0].storage = Storage::kFloat);
  CHECK_INVALID_MUTATION("zero point is 256", graph.tensors[0].zero_point = 256);
  CHECK_INVALID_MUTATION("its image scale", (graph.image_geometry.x = {2, 0}));
  CHECK_INVALID_MUTATION("its image margin", (graph.image_geometry.y = {2, 1, -1}));
  CHECK_INVALID_MUTATION("its max sample", graph.inputs[0].image.max_sample = -1);
  CHECK_INVALID_MUTATION("a deviation is zero", graph.inputs[0].image.stddev = {1, 1, 0, 1});
  CHECK_INVALID_MUTATION("means or deviations is 3", graph.inputs[0].image.mean = {1, 1, 1});
}

TEST_CASE("invalid operator attributes are rejected") {
  CHECK_INVALID_MUTATION("int8 weights is 215, but must be 216", conv.weights.pop_back());
  CHECK_INVALID_MUTATION("int8 weights is 216, but must be 0", conv.float_weights.resize(216));
  CHECK_INVALID_MUTATION("weight zero points is 1", conv.weight_zero_points = {0});
  CHECK_INVALID_MUTATION("scales is 0", conv.scale.clear());
  CHECK_INVALID_MUTATION("NaN or infinite", conv.bias[5] = std::nanf(""));
  CHECK_INVALID_MUTATION("Conv node 'conv': its group count (3) must divide its input channel count (4)",
                         conv.group_count = 3);
  CHECK_INVALID_MUTATION("stride is 0", conv.window.x.stride = 0);
  CHECK_INVALID_MUTATION("padding mode is 3", conv.window.x.padding = static_cast<Padding>(3));
  const PerAxis<SizeExpression> unit_size{make_fixed_size(1), make_fixed_size(1)};
  check_invalid_operator("a source channel is 6", Rearrange{{1, 1}, {0, 1, 2, 3, 4, 6}});
  check_invalid_operator("its block area (4) must divide the number of source channels (3)",
                         Rearrange{{2, 2}, {0, 1, 2}});
  check_invalid_operator("its stride is -1", PadSlice{unit_size, unit_size, {1, -1}});
  check_invalid_operator("its padding value is -1, but must be",
                         PadSlice{.start = unit_size, .size = unit_size, .constant = -1});
  check_invalid_operator("its scale is -2, but must be", Resize{unit_size, {1, -2}});
  check_invalid_operator("a size expression lacks an operand",
                         Resize{{make_fixed_size(1), {{Term::kConstant}, {Term::kAdd}}}});
  check_invalid_operator("a size expression leaves several values", Resize{{make_fixed_size(1), SizeExpression(2)}});
  check_invalid_operator("it uses tensor 'bad_result' before", Resize{{make_fixed_size(1), {{Term::kWidth, 0, 2}}}});
  check_invalid_operator("its padding is 2", Pool{Reduction::kMax, {{2, 1, 1, 2}, {}}});
  check_invalid_operator("its class count (4) must divide its input channel count (6)", Softmax{4});
  check_invalid_operator("its channel count (0) must divide", Flatten{0});
}

TEST_CASE("invalid instructions are rejected") {
  using enum Operand::Kind;
  check_invalid_instruction("wrong number of operands", {Instruction::Kind::kAdd});
  check_invalid_instruction("wrong number of operands", {Instruction::Kind::kAbs, {kConstant, {1}}});
  check_invalid_instruction("temporary before it is saved", {Instruction::Kind::kAdd, {kTemporary}});
  check_invalid_instruction("constants is 2, but must be 6", {Instruction::Kind::kAdd, {kConstant, {1, 2}}});
  check_invalid_instruction("operand is 4, but must be 6", {Instruction::Kind::kAdd, {kTensor, {}, 0}});
  check_invalid_instruction("before any node has stored it", {Instruction::Kind::kAdd, {kTensor, {}, 1}});
  check_invalid_instruction("qmax of an instruction is 2", {.kind = Instruction::Kind::kRound, .qmin = 3, .qmax = 2});
  check_invalid_instruction("length of a table is 0", {Instruction::Kind::kTable});
  check_invalid_instruction("opcode of an instruction is 99", {static_cast<Instruction::Kind>(99)});
}

TEST_CASE("a convolution is accepted if and only if its accumulator fits int32") {
  // 255 * 255 * 33025 is the last such product below 2^31.
  const auto make_graph = [](int32_t channel_count, int8_t zero_point) {
    Graph graph = make_input_graph(Storage::kQuantized, channel_count);
    std::get<Conv>(append_node(graph, "wide", make_uniform_conv(channel_count, 1, {1}, -128)).op).weight_zero_points = {
        zero_point};
    return graph;
  };
  CHECK_NOTHROW(validate_graph(make_graph(33025, 127)));
  CHECK_NOTHROW(validate_graph(make_graph(kMaxChannels, 0)));
  check_invalid_graph(make_graph(33026, 127), "node 'wide': the accumulator of output channel 0 could overflow");
}

TEST_CASE("the error for an undersized image states the minimum valid size") {
  Graph graph = make_single_conv_graph();
  append_node(graph, "pool", Pool{Reduction::kMax, {{7, 3}, {5, 3}}});
  check_invalid_size(graph, {4, 4}, "too small for this network: Pool node 'pool' receives 2x2");
  check_invalid_size(graph, {1, 1}, "1x1 image to 7x9, the next size that works");
  check_invalid_size(graph, {2, 500}, "to 500x9,");
  CHECK(infer_sizes(graph, std::array{Size{9, 7}}).back() == Size{1, 1});
}

TEST_CASE("the error for mismatched skip connections names them and the next valid size") {
  Graph graph = make_input_graph(Storage::kQuantized, 1);
  append_node(graph, "down", Pool{Reduction::kMax, {{8, 8}, {8, 8}}});
  append_node(graph, "up", Rearrange{{8, 8}, std::vector<int32_t>(64)});
  append_node(graph, "join", make_uniform_conv(2, 1, {1})).inputs.push_back(0);
  check_invalid_size(graph, {33, 64}, "node 'join' differ in size: one is 64x32 and tensor 'x' is 64x33");
  check_invalid_size(graph, {33, 61}, "61x33 image to 64x40");
}

TEST_CASE("sizes that exceed a limit are rejected without overflow") {
  Graph graph = make_input_graph(Storage::kQuantized, 1);
  check_invalid_size(graph, {0, 5}, "at least one pixel");
  check_invalid_size(graph, {5, std::numeric_limits<int32_t>::max()},
                     "past the limit of 8388608 pixels in width or height");
  check_invalid_size(graph, {kMaxImageDimension, kMaxImageDimension}, "17592186044416 values in total");
  SUBCASE("a fixed size") {
    graph.inputs[0].fixed_size = {0, 8};
    check_invalid_size(graph, {3, 9}, "is 9x3, but the model was exported for 8x3");
  }
  SUBCASE("a node's output") {
    append_node(graph, "up", Rearrange{{1, 256}, std::vector<int32_t>(256)});
    check_invalid_size(graph, {1, kMaxImageDimension}, "the output of Rearrange node 'up' is 2147483648x1");
  }
  SUBCASE("a computed size") {
    append_node(graph, "resize",
                Resize{{make_fixed_size(1), {{Term::kConstant, 1}, {Term::kConstant, 0}, {Term::kDivide}}}});
    check_invalid_size(graph, {1, 1}, "past the limit");
  }
  SUBCASE("a PadSlice start far out of bounds") {
    append_node(graph, "far",
                PadSlice{{make_fixed_size(0), make_fixed_size(-1e30)}, {make_fixed_size(1), make_fixed_size(1)}});
    check_invalid_size(graph, {1, 1}, "node 'far' reads");
  }
  SUBCASE("a global pool") {
    append_node(graph, "mean", GlobalPool{});
    check_invalid_size(graph, {1 << 16, 1 << 15}, "node 'mean' pools");
  }
}

TEST_CASE("invalid attributes of format 2 are rejected") {
  check_invalid_operator("its group size (4) must divide", ReduceChannels{ReduceChannels::Kind::kSum, 4});
  check_invalid_operator("its group size (0) must divide", NormalizeChannels{});
  check_invalid_operator("its epsilon is -1", NormalizeChannels{6, -1});
  check_invalid_operator("its bin count is 33", CellPool{Reduction::kMax, {1, 33}});
  check_invalid_operator("the length of a size expression is 0", AdaptivePool{});
  check_invalid_operator("the number of inputs is 1, but must be 2", GridSample{});
  check_invalid_operator("the number of inputs is 1, but must be 0", FixedImage{{1, 1}, 6, std::vector<float>(6)});
  const auto check_invalid_inputs = [](const std::string& expected_message, Operator op, std::vector<TensorId> inputs) {
    Graph graph = make_single_conv_graph();
    Node& node = append_node(graph, "bad", Pointwise{});
    node.op = std::move(op);
    node.inputs = std::move(inputs);
    check_invalid_graph(graph, expected_message);
  };
  check_invalid_inputs("channel count of its grid is 4, but must be 2", GridSample{}, {1, 0});
  check_invalid_inputs("its grid is quantized", GridSample{2}, {1, 0});
  check_invalid_inputs("the number of values is 6, but must be 12", FixedImage{{2, 1}, 6, std::vector<float>(6)}, {});
  check_invalid_inputs("the length of a size expression is 0",
                       Ramp{{make_fixed_size(1), make_fixed_size(1)}, {{make_fixed_size(0)}}}, {});
  CHECK_INVALID_MUTATION("padding values is 3, but must be 4", graph.tensors[0].padding_values.resize(3));
  CHECK_INVALID_MUTATION("tensor index is 7", graph.conditions = {{{{Term::kWidth, 0, 7}}}});
  CHECK_INVALID_MUTATION("requires the fixed size 1x1", graph.inputs[0].form = PortForm::kBatched);
}

Graph make_attention_graph(Operator op) {
  Graph graph = make_input_graph(Storage::kQuantized, 6);
  Node& node = append_node(graph, "attention", Pointwise{});
  node.op = std::move(op);
  node.inputs = {0, 0, 0};
  return graph;
}

TEST_CASE("invalid attention attributes are rejected") {
  const auto check_invalid_window = [](const std::string& expected_message, AttentionWindow window) {
    check_invalid_graph(make_attention_graph(WindowAttention{.window = {window, window}, .scale = {1}}),
                        expected_message);
  };
  check_invalid_window("its query count is 129", {129});
  check_invalid_window("the number of keys in a window is 4225", {.key_count = 65});
  check_invalid_window("its query offset is -8", {8, -8, 8, 8, -4});
  check_invalid_window("its key offset is 0", {8, -4, 8, 8, 0});
  check_invalid_window("its key stride is 9", {8, 0, 8, 9, 0});
  const auto check_invalid_attention = [](const std::string& expected_message, Operator op) {
    check_invalid_graph(make_attention_graph(std::move(op)), expected_message);
  };
  check_invalid_attention("its query count is 0", WindowAttention{.window = {{0}, {}}, .scale = {1}});
  check_invalid_attention("its head count (0) must divide", WindowAttention{});
  check_invalid_attention("its head count (4) must divide", ChannelAttention{.scale = {1, 1, 1, 1}});
  check_invalid_attention("the number of biases is 3, but must be 2",
                          WindowAttention{.scale = {1, 1}, .bias = {0, 0, 0}});
  check_invalid_attention("a bias is", WindowAttention{.scale = {1}, .bias = {std::nanf("")}});
  check_invalid_attention("its period is 0", ChannelAttention{.period = {1, 0}, .scale = {1}});
  check_invalid_attention("its epsilon is 0", ChannelAttention{.scale = {1}, .is_normalized = true});
  check_invalid_operator("the number of inputs is 1, but must be 3", ChannelAttention{.scale = {1}});
  check_invalid_operator("its part count is 0", Interleave{{0, 1}});
}

TEST_CASE("attention rejects sizes that its windows do not fit") {
  const AttentionWindow window{8, -4, 8, 8, -4};
  check_invalid_size(make_attention_graph(WindowAttention{.window = {window, window}, .scale = {1}}), {16, 20},
                     "receives 20x16, which is not a multiple of its attention window of 8x8. Pad or enlarge the 20x16 "
                     "image to 24x16");
  check_invalid_size(make_attention_graph(WindowAttention{.window = {{2}, {2}}, .scale = {1}}), {4, 6},
                     "receives keys of 6x4 for queries of 6x4, but requires 3x2");
  check_invalid_size(make_attention_graph(WindowAttention{.window = {{0}, {0}}, .scale = {1}}), {64, 65},
                     "attends to 65x64 pixels, past the limit of 4096");
}

TEST_CASE("the error for a failed size condition states its reason and the next valid size") {
  Graph graph = make_input_graph(Storage::kQuantized, 1);
  const SizeTerm width{Term::kWidth, 0, 0};
  const SizeTerm divisor{Term::kConstant, 5};
  graph.conditions = {
      {{width, divisor, {Term::kDivide}, {Term::kFloor}, width, divisor, {Term::kDivide}, {Term::kSubtract}},
       "it cuts the width in five"}};
  graph.fixed_batch = 3;
  CHECK(deserialize(serialize(graph)) == graph);
  CHECK(try_infer_sizes(graph, std::array{Size{3, 10}}));
  check_invalid_size(graph, {3, 11}, "it cuts the width in five. Pad or enlarge the 11x3 image to 15x3");
}

TEST_CASE("port dimensions come from the layout or the shape, whose product must equal the element count") {
  Graph graph = make_single_conv_graph();
  const std::vector<Size> sizes = infer_sizes(graph, std::array{Size{5, 7}});
  Port& port = graph.outputs[0];
  CHECK(get_port_dimensions(graph, port, 2, sizes) == std::vector<int64_t>{2, 6, 3, 5});
  port.layout = Layout::kChannelsLast;
  CHECK(get_port_dimensions(graph, port, 2, sizes) == std::vector<int64_t>{2, 3, 5, 6});
  port.shape = {{{Term::kWidth, 0, 1}}, make_fixed_size(18)};
  CHECK(get_port_dimensions(graph, port, 2, infer_sizes(graph, std::array{Size{5, 7}})) ==
        std::vector<int64_t>{2, 5, 18});
  check_invalid_size(graph, {6, 7}, "the 120 values of output 'y' do not fill the shape");
  port.form = PortForm::kUnbatched;
  CHECK(get_port_dimensions(graph, port, 1, sizes) == std::vector<int64_t>{5, 18});
}

TEST_CASE("to_printable escapes control characters and invalid UTF-8, and truncates long names") {
  CHECK(to_printable("/up/Conv_1 größe 画像") == "/up/Conv_1 größe 画像");
  CHECK(to_printable(std::string("a\0\n\x1b[2J", 7)) == "a\\x00\\x0a\\x1b[2J");
  CHECK(to_printable("\xc2\x9b\xff\xc0\xaf\xe2\x82") == "\\xc2\\x9b\\xff\\xc0\\xaf\\xe2\\x82");
  CHECK(to_printable(std::string{'\xe2', '\x80', '\xae'}) == "\\xe2\\x80\\xae");
  CHECK(to_printable(std::string(5000, 'n')) == std::string(1024, 'n') + "...");
  CHECK(format_label("node", "", 3) == "node 3");
}

}  // namespace
}  // namespace octavo::format
