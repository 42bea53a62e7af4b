// Tests the image mapping inferred for files of formats 1 and 2 that store none. These results must never change.
#include "format/migration.h"

#include <cmath>

#include "format/envelope.h"
#include "format/file.h"
#include "tests/api/support.h"

namespace octavo::testing {
namespace {

using format::ElementType;
using format::Graph;
using Kind = format::InstructionKind;

struct Quantizer {
  float scale = 0;  // 0 for none
  int32_t zero_point = 0;
};

Quantizer make_quantizer(float min_value, float max_value) {
  const float scale = (max_value - min_value) / 255;
  return {scale, static_cast<int32_t>(std::lround(-min_value / scale))};
}

format::Instruction make_instruction(Kind kind, std::vector<float> constant) {
  return {kind, {format::Operand::Kind::kConstant, std::move(constant)}};
}

// x -> prologue -> input_quantizer -> body -> output_quantizer -> y.
struct TwoQuantizerModel {
  Quantizer input_quantizer;
  Quantizer output_quantizer;
  int32_t channel_count = 3;
  ElementType input_type = ElementType::kFloat32;
  ElementType output_type = ElementType::kFloat32;
  std::vector<format::Instruction> prologue;
  std::vector<format::Instruction> body;

  Graph make_graph() const {
    Graph result;
    const auto add_tensor = [&](Quantizer quantizer) {
      const bool is_quantized = quantizer.scale != 0;
      result.tensors.push_back({"", is_quantized ? format::Storage::kQuantized : format::Storage::kFloat, channel_count,
                                quantizer.zero_point, is_quantized ? quantizer.scale : 1});
      return static_cast<format::TensorId>(result.tensors.size() - 1);
    };
    const auto add_node = [&](std::vector<format::Instruction> instructions, Quantizer quantizer) {
      const float input_scale = result.tensors.back().scale;
      const format::TensorId tensor = add_tensor(quantizer);
      instructions.insert(instructions.begin(), make_instruction(Kind::kMultiply, {input_scale}));
      instructions.push_back(make_instruction(Kind::kDivide, {result.tensors.back().scale}));
      instructions.push_back({.tensor = tensor});
      result.nodes.push_back({"", format::Pointwise{}, {tensor - 1}, std::move(instructions)});
      return tensor;
    };
    const bool has_float_input = input_type == ElementType::kFloat32;
    result.inputs = {{"x", add_tensor(has_float_input ? Quantizer{} : input_quantizer), input_type}};
    if (has_float_input) add_node(prologue, input_quantizer);
    result.outputs = {{"y", add_node(body, output_quantizer), output_type}};
    return result;
  }
};

// Returns `graph` as it is loaded from a file of format 2.
Graph migrate_graph(const Graph& graph) {
  return format::deserialize(format::append_trailer(format::extract_payload(format::serialize(graph)).flatbuffer, 2));
}

void check_mapping(const TwoQuantizerModel& model, const std::string& expected_input,
                   const std::string& expected_output) {
  const std::string text = format::describe_image_mapping(migrate_graph(model.make_graph()));
  const size_t separator_position = text.find("; ");
  CHECK_MESSAGE(text.substr(0, separator_position).find(expected_input) != std::string::npos, text);
  CHECK_MESSAGE(text.find(expected_output, separator_position) != std::string::npos, text);
}

// Returns the maximum difference between output and input, in 8-bit levels, on a gradient from black to white.
double compute_max_change(const Graph& graph) {
  Bitmap gradient({256, 1}, {OCTAVO_GREY});
  gradient.for_each_pixel([&](int x, int y) { gradient.set_sample(x, y, 0, x); });
  const Bitmap output = run_image(load_model(migrate_graph(graph)), gradient, {OCTAVO_GREY});
  return compute_max_error(output, [&](int x, int y, int c) { return gradient.get_sample(x, y, c); });
}

TEST_CASE("the value range is inferred from the input quantizer") {
  const Quantizer asymmetric = make_quantizer(-0.9F, 1.2F);
  const Quantizer symmetric{1 / 127.F, 128};
  const Quantizer ambiguous{2 / 255.F, 128};
  const auto check_range = [](const TwoQuantizerModel& model, const std::string& expected_range) {
    check_mapping(model, expected_range, expected_range);
  };
  for (const Quantizer quantizer :
       {make_quantizer(0, 1), make_quantizer(0, 0.8F), make_quantizer(0, 2), make_quantizer(0, 6), symmetric, ambiguous,
        make_quantizer(-0.8F, 1.8F), Quantizer{1 / 64.F, 128}}) {
    check_range({quantizer}, "as 0..1 ");
  }
  for (const Quantizer quantizer :
       {make_quantizer(0, 255), make_quantizer(0, 230), make_quantizer(0, 512), Quantizer{255 / 127.F, 128}}) {
    check_range({quantizer}, "as 0..255 ");
  }
  check_range({symmetric, make_quantizer(-0.1F, 1.1F)}, "as 0..1 ");
  check_range({{0.01F, 128}, asymmetric}, "as 0..1 ");
  const std::vector<format::Instruction> tanh{
      {Kind::kSigmoid}, make_instruction(Kind::kMultiply, {2}), make_instruction(Kind::kSubtract, {1})};
  check_range({.input_quantizer = symmetric, .body = tanh}, "as -1..1 ");
  check_range({ambiguous, ambiguous}, "as 0..1 ");
  check_range({ambiguous, asymmetric}, "as -1..1 ");
  check_range({.input_quantizer = ambiguous, .body = {{.kind = Kind::kRound, .qmin = -100, .qmax = 155}}}, "as -1..1 ");
  check_mapping({ambiguous, make_quantizer(0, 6)}, "as -1..1 ", "");
  check_range({{1 / 128.F, 128}, make_quantizer(0, 6)}, "as 0..1 ");
  check_range({ambiguous, make_quantizer(0, 1)}, "as 0..1 ");
  check_range({{2 / 255.F, 127}}, "as -1..1 ");
  check_range({{2 / 127.F, 64}}, "as -1..1 ");
  check_range({.input_quantizer = ambiguous,
               .body = {make_instruction(Kind::kMultiply, {2}), make_instruction(Kind::kMax, {-1}),
                        make_instruction(Kind::kMin, {1})}},
              "as -1..1 ");
  check_range({make_quantizer(0, 235 / 255.F), {}, 1}, "as 0.0627..0.922 (limited range");
  check_range({make_quantizer(0, 235), {}, 1}, "as 16..235 (limited range");
  check_range({make_quantizer(0, 235 / 255.F), {}, 3}, "as 0..1 ");
  check_range({}, "as 0..1 (assumed)");
  CHECK(format::infer_mapping_from_quantizers(TwoQuantizerModel{ambiguous, ambiguous}.make_graph(), true)
            .inputs[0]
            .value_range.map_sample(0, 0) == -1);
}

TEST_CASE("range inference accounts for arithmetic inside the model") {
  const std::vector<format::Instruction> imagenet{make_instruction(Kind::kSubtract, {0.485F, 0.456F, 0.406F}),
                                                  make_instruction(Kind::kDivide, {0.229F, 0.224F, 0.225F})};
  check_mapping({.input_quantizer = make_quantizer(-2.12F, 2.64F), .prologue = imagenet}, "as 0..1 ", "as 0..1 ");
  const std::vector<format::Instruction> to_unit{make_instruction(Kind::kDivide, {255})};
  const std::vector<format::Instruction> to_bytes{make_instruction(Kind::kMultiply, {255})};
  check_mapping({.input_quantizer = make_quantizer(0, 1), .prologue = to_unit}, "as 0..255 ", "as 0..1 ");
  check_mapping({.input_quantizer = make_quantizer(0, 1), .prologue = to_unit, .body = to_bytes}, "as 0..255 ",
                "as 0..255 ");
  check_mapping({.input_quantizer = make_quantizer(0, 1), .output_quantizer = {1}, .body = to_bytes}, "as 0..1 ",
                "as 0..255 ");
  check_mapping({.input_quantizer = {2 / 255.F, 127}, .body = {{Kind::kSigmoid}}}, "as -1..1 ", "as 0..1 ");
}

TEST_CASE("the range of an unquantized output is inferred from the last convolution's weights") {
  for (const float input_range : {1.F, 255.F}) {
    for (const float output_range : {1.F, 255.F}) {
      Graph graph = TwoQuantizerModel{make_quantizer(0, input_range), {}, 1}.make_graph();
      graph.nodes.back().op =
          format::Conv{.out_channels = 1, .weights = {100}, .scale = {output_range / input_range / 100}, .bias = {0}};
      CHECK(compute_max_change(graph) == 0);
    }
  }
}

TEST_CASE("an identity model preserves black and white for every value range") {
  constexpr ElementType kFloat = ElementType::kFloat32;
  for (const ElementType type : {kFloat, ElementType::kUint8, ElementType::kInt8}) {
    for (const ElementType output_type : {kFloat, type}) {
      CHECK(compute_max_change(
                TwoQuantizerModel{make_quantizer(0, 1), {0.005F, 25}, 3, type, output_type}.make_graph()) <= 1);
      CHECK(compute_max_change(
                TwoQuantizerModel{make_quantizer(0, 255), {1.3F, 46}, 3, type, output_type}.make_graph()) <= 1);
      CHECK(compute_max_change(
                TwoQuantizerModel{{2 / 255.F, 127}, make_quantizer(-1.2F, 1.1F), 3, type, output_type}.make_graph()) <=
            1);
      CHECK(compute_max_change(
                TwoQuantizerModel{make_quantizer(0, 235 / 255.F), make_quantizer(0, 1), 1, type, output_type}
                    .make_graph()) <= 1);
      CHECK(
          compute_max_change(TwoQuantizerModel{make_quantizer(-0.1F, 1.2F), make_quantizer(0, 1), 3, type, output_type}
                                 .make_graph()) <= 1);
    }
  }
}

TEST_CASE("a model with no inferable range rejects images until a mapping is specified, and still runs arrays") {
  const Bitmap image = Bitmap::make_noise({4, 4}, {});
  const Bitmap result({4, 4}, {});
  for (const Quantizer quantizer :
       {make_quantizer(-2.12F, 2.64F), make_quantizer(-0.5F, 0.5F), make_quantizer(-124, 151), make_quantizer(0, 0.3F),
        make_quantizer(0, 40), make_quantizer(0, 65535)}) {
    Graph graph = TwoQuantizerModel{quantizer}.make_graph();
    const Model model = load_model(migrate_graph(graph));
    Context context(model);
    check_invalid(octavo_run_image(context.get(), &image.image(), &result.image()), "--range");
    CHECK(std::string(model.pictures()).find("--range") != std::string::npos);
    std::vector<float> values(6, 0.25F);
    const octavo_tensor input_tensor{values.data(), OCTAVO_FLOAT32, shape_of(model.input(), 1, 1)};
    const octavo_tensor output_tensor{values.data() + 3, OCTAVO_FLOAT32, input_tensor.shape};
    CHECK(octavo_run(context.get(), &input_tensor, 1, &output_tensor, 1) == OCTAVO_OK);

    const float black_value = -quantizer.scale * static_cast<float>(quantizer.zero_point);
    graph.inputs[0].image =
        graph.outputs[0].image = {255 * quantizer.scale, {-black_value, -black_value, -black_value}};
    CHECK(compute_max_change(graph) == 0);
  }
  check_mapping(
      {.input_quantizer = make_quantizer(0, 1), .output_quantizer = make_quantizer(-30, 30), .body = {{Kind::kExp}}},
      "as 0..1 ", "--output-range");
  check_mapping({.output_quantizer = make_quantizer(0, 255), .body = {{Kind::kSqrt}}}, "--range 255", "as 0..255 ");
}

TEST_CASE("an explicit mapping is preserved, and an inferred one can be copied to another graph") {
  Graph graph = TwoQuantizerModel{make_quantizer(0, 255), {}, 1}.make_graph();
  Graph unquantized_graph = TwoQuantizerModel{{}, {}, 1}.make_graph();
  format::record_image_mapping(format::get_image_mapping(migrate_graph(graph)), unquantized_graph);
  CHECK(format::describe_image_mapping(unquantized_graph).find("'y' is gray as 0..255 (inferred)") !=
        std::string::npos);
  graph.inputs[0].image.limited_range = true;
  CHECK(format::describe_image_mapping(migrate_graph(graph)).find("'x' is gray as 16..235") != std::string::npos);
  graph.inputs[0].image = {.mean = {127.5F}, .stddev = {127.5F}};
  CHECK(format::describe_image_mapping(migrate_graph(graph)).find("'x' is gray as -1..1 (stated)") !=
        std::string::npos);
}

TEST_CASE("no range is inferred from the quantizers of a format 3 file") {
  const Model model = load_model(TwoQuantizerModel{make_quantizer(0, 255)}.make_graph());
  CHECK(std::string(model.pictures()).starts_with("input 'x' is RGB as 0..1 (assumed)"));
}

TEST_CASE("the output size equals the input size for every network stride") {
  for (const int32_t stride : {2, 5, 7, 10, 27, 160}) {
    for (const bool has_skip_connection : {false, true}) {
      const Model model = load_model(make_pooling_model(stride, has_skip_connection));
      for (const int32_t extent : {1, 23, 56, 75, 161, 1080, 1919}) {
        INFO(stride, " ", has_skip_connection, " ", extent);
        const ImageSize size = model.output_size(extent, 2 * extent + 1);
        CHECK(size.width == extent);
        CHECK(size.height == 2 * extent + 1);
      }
    }
  }
}

}  // namespace
}  // namespace octavo::testing
