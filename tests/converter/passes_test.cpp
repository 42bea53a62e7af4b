// Each pass must produce the expected graph structure and preserve the result.
#include "converter/passes/passes.h"

#include <algorithm>
#include <cmath>
#include <sstream>

#include "converter/ir/network.h"
#include "tests/converter/model.h"

namespace octavo::testing {
namespace {

// A model whose four-channel input is quantized.
struct QuantizedModel : Model {
  const Name q = add_quantizer(x, 0.0171F);

  // check_optimization(), without the input quantizer's node in the description.
  std::string check_after_input(const std::vector<Name>& outputs) {
    const std::string prefix = "Pointwise Divide Store | ";
    const std::string description = check_optimization(outputs);
    return description.starts_with(prefix) ? description.substr(prefix.size()) : description;
  }
  Name add_channel_constant(double min = -1) { return add_constant(make_noise({4, 1, 1}, min, 1)); }
  Name add_upscale_2x(const Name& input, const char* mode) {
    return add_node("Resize", {input, "", add_floats({1, 1, 2, 2})}, {{"mode", mode}});
  }
};

const format::Conv& get_first_conv(const format::Graph& graph) { return std::get<format::Conv>(graph.nodes[1].op); }

TEST_CASE_FIXTURE(QuantizedModel, "arithmetic: a chain of constants becomes one multiplication and one addition") {
  Name y = add_node("Div", {add_node("Sub", {add_node("Mul", {x, add_channel_constant()}), add_channel_constant()}),
                            add_channel_constant(0.5)});
  y = add_node("Mul", {add_node("Add", {add_channel_constant(), y}), add_scalar(1)});
  CHECK(check_optimization({y}) == "Pointwise Multiply Add Store:f");
}

TEST_CASE_FIXTURE(QuantizedModel, "quantizers") {
  const Name y = add_conv(q, 4, 4);
  SUBCASE("a duplicate quantizer and a Relu at zero point 0 are eliminated") {
    CHECK(check_after_input({add_quantizer(add_quantizer(add_node("Relu", {y}), 0.013F, 0), 0.013F, 0)}) ==
          "Conv Store");
  }
  SUBCASE("a Relu that the quantized range does not imply is preserved") {
    CHECK(check_after_input({add_quantizer(add_node("Relu", {add_quantizer(y, 0.013F)}), 0.013F)}) == "Conv Max Store");
  }
  SUBCASE("a Relu of a quantized tensor stays quantized") {
    CHECK(check_after_input({add_conv(add_node("Relu", {add_quantizer(y, 0.013F)}), 4, 4)}) ==
          "Conv Max Store | Conv Store:f");
    CHECK(report.layers[1].is_int8);
  }
  SUBCASE("a second scale adds a requantization") {
    CHECK(check_after_input({add_quantizer(add_quantizer(y, 0.031F), 0.013F)}) == "Conv Round Multiply Store");
  }
  SUBCASE("clamps with disjoint ranges give the outer bound") {
    const Name clamped_output = add_node("Min", {add_quantizer(y, 0.013F, 255), add_scalar(-1)});
    CHECK(check_after_input({add_quantizer(clamped_output, 0.013F, 0)}) == "Conv Max Min Store");
  }
}

struct DecomposedNormModel : QuantizedModel {
  Name add_mean(const Name& input) { return add_node("ReduceMean", {input, add_ints({1})}); }
  Name add_square(const Name& input) { return add_node("Mul", {input, input}); }
  Name add_standard_deviation(const Name& variance) {
    return add_node("Sqrt", {add_node("Add", {variance, add_scalar(0.01)})});
  }
  Name add_centering(const Name& input) { return add_node("Sub", {input, add_mean(input)}); }
};

TEST_CASE_FIXTURE(DecomposedNormModel, "norms: each decomposition is fused into one layer") {
  Name y;
  SUBCASE("as ConvNeXt does, with the mean subtracted twice") {
    y = add_node("Div", {add_centering(q),
                         add_standard_deviation(add_mean(add_node("Pow", {add_centering(q), add_scalar(2)})))});
    y = add_node("Mul", {y, add_channel_constant()});
  }
  SUBCASE("as Keras does") {
    const Name factor =
        add_node("Mul", {add_node("Reciprocal", {add_standard_deviation(add_mean(add_square(add_centering(q))))}),
                         add_channel_constant()});
    y = add_node("Sub", {add_node("Mul", {q, factor}), add_node("Mul", {add_mean(q), factor})});
  }
  SUBCASE("from the mean of the squares") {
    y = add_node("Div", {add_node("Mul", {add_centering(q), add_channel_constant()}),
                         add_standard_deviation(add_node("Sub", {add_mean(add_square(q)), add_square(add_mean(q))}))});
  }
  SUBCASE("with an unbiased variance") {
    const Name variance =
        add_node("Mul", {add_node("ReduceSum", {add_square(add_centering(q)), add_ints({1})}), add_scalar(1.F / 3)});
    y = add_node("Mul",
                 {add_node("Div", {add_centering(q), add_standard_deviation(variance)}), add_channel_constant()});
  }
  SUBCASE("RMS norm") {
    y = add_node("Mul",
                 {add_node("Div", {q, add_standard_deviation(add_mean(add_square(q)))}), add_channel_constant()});
  }
  CHECK(check_after_input({add_node("Add", {y, add_channel_constant()})}) == "NormalizeChannels Multiply Add Store:f");
}

TEST_CASE_FIXTURE(DecomposedNormModel, "norms: similar but inequivalent subgraphs are not fused") {
  const Name variance = add_mean(add_square(add_centering(q)));
  Name y;
  SUBCASE("the variance is quantized") {
    y = add_node("Div", {add_centering(q), add_standard_deviation(add_quantizer(variance, 0.01F, 0))});
  }
  SUBCASE("the mean is not subtracted") { y = add_node("Div", {q, add_standard_deviation(variance)}); }
  SUBCASE("epsilon is added to the standard deviation") {
    y = add_node("Div", {add_centering(q), add_node("Add", {add_node("Sqrt", {variance}), add_scalar(0.1)})});
  }
  SUBCASE("the channels have weights") {
    y = add_node("Div",
                 {q, add_standard_deviation(add_mean(add_node("Mul", {add_square(q), add_channel_constant(0.5)})))});
  }
  const std::string layers = check_after_input({y});
  CHECK(layers.find("NormalizeChannels") == std::string::npos);
  CHECK(std::count(layers.begin(), layers.end(), '|') <= 5);
}

TEST_CASE("dump: shows the network as lifted, and after each pass that changes it") {
  ir::Network network;
  const ir::Id input = network.add_node(ir::Input{}, {}, 3, "in\nput");
  const ir::Id identity_product =
      network.add_node(ir::Elementwise{ir::Function::kMultiply}, {input, network.add_constant({1})}, 3, "one");
  network.inputs = {{"x", input}};
  network.outputs = {{"y", network.add_node(ir::Quantize{{0.5F, 128, -128, 127}}, {identity_product}, 3, "round")}};
  converter::Report report;
  std::ostringstream text;
  passes::optimize_network(network, false, report, &text);
  const std::string simplified_dump =
      "%0 = Input -> 3 channels  'in\\x0aput'\n"
      "%1 = Quantize(%0) -> 3 channels of -128..127 times 0.5  'round'\n"
      "output 'y' = %1\n\n";
  CHECK(text.str() ==
        "== as lifted\n"
        "%0 = Input -> 3 channels  'in\\x0aput'\n"
        "%1 = Constant [1]\n"
        "%2 = Multiply(%0, %1) -> 3 channels  'one'\n"
        "%3 = Quantize(%2) -> 3 channels of -128..127 times 0.5  'round'\n"
        "output 'y' = %3\n\n"
        "== arithmetic with constants simplified\n" +
            simplified_dump + "== scheduled\n" + simplified_dump);
}

TEST_CASE_FIXTURE(QuantizedModel, "duplicates: identical quantizers are merged") {
  const Name y = add_node("Add", {add_conv(q, 4, 4), add_conv(add_quantizer(x, 0.0171F), 4, 4)});
  CHECK(check_after_input({y}) == "Conv Store:f | Conv Add Store:f");
}

TEST_CASE_FIXTURE(QuantizedModel, "convolutions: batch norm is folded into the scales, and the weights are unchanged") {
  const Name y = add_conv(q, 4, 4);
  const Name batch_norm_output =
      add_node("BatchNormalization",
               {add_node("Div", {y, add_channel_constant(0.5)}), add_floats({1.5, 0, -0.7, 0.2}),
                add_floats({0.1, 0.2, 0.3, 0.4}), add_floats({0.3, -0.1, 0, 1}), add_floats({1, 2, 0.5, 3})});
  CHECK(check_after_input({add_quantizer(batch_norm_output, 0.023F)}) == "Conv Store");
  CHECK(get_first_conv(convert({batch_norm_output})).weights == get_first_conv(convert({y})).weights);
}

TEST_CASE_FIXTURE(QuantizedModel, "convolutions: PyTorch's division by a gamma of zero leaves beta") {
  const Name zeros =
      add_node("DequantizeLinear", {add_constant({DataType::kInt8, {1, 4, 1, 1}, {0, 0, 0, 0}}), add_scalar(0.1)});
  const Name quotient = add_node("Div", {add_node("Conv", {q, zeros}), add_scalar(0)});
  const Name y =
      add_node("BatchNormalization", {quotient, add_floats({0}), add_floats({0.25}), add_floats({1}), add_floats({1})});
  CHECK(run_reference(convert({y}), {make_noise({1, 4, 1, 2})})[0].values == std::vector{0.25, 0.25});
}

TEST_CASE_FIXTURE(QuantizedModel, "convolutions: zero padding is folded, and nonzero padding is not") {
  const auto add_padded_conv = [&](double value) {
    return add_conv(add_node("Pad", {q, add_ints({0, 0, 1, 2, 0, 0, 0, 1}), add_scalar(value)}), 4, 4);
  };
  CHECK(check_after_input({add_padded_conv(0)}) == "Conv Store:f");
  CHECK(check_optimization({add_padded_conv(0.5)}) ==
        "Pointwise Divide Round Multiply Store:f | PadSlice Store:f | Conv Store:f");
}

TEST_CASE_FIXTURE(QuantizedModel,
                  "hoist: Concat inputs are quantized by their producers, and the Concat is not materialized") {
  const Name concat_output = add_concat({add_node("Relu", {add_conv(q, 4, 3)}), add_conv(q, 4, 5)});
  CHECK(check_after_input({add_conv(add_quantizer(concat_output, 0.019F), 8, 4)}) ==
        "Conv Max Store | Conv Store | Conv Store:f");
}

TEST_CASE_FIXTURE(QuantizedModel, "hoist: MaxPool and Pad operate on quantized tensors") {
  const Name pool_output = add_node("MaxPool", {add_conv(q, 4, 4)}, {{"kernel_shape", Shape{2, 2}}});
  const Name pad_output = add_node("Pad", {pool_output, add_ints({0, 0, 1, 1, 0, 0, 1, 1}), add_scalar(0.37)});
  CHECK(check_after_input({add_quantizer(pad_output, 0.019F)}) == "Conv Store | Pool Store | PadSlice Store");
}

TEST_CASE_FIXTURE(QuantizedModel, "hoist: per-channel operations and a skip connection move before a pixel shuffle") {
  const Name upscaled_output = add_node("PRelu", {add_pixel_shuffle(add_conv(q, 4, 16)), add_channel_constant()});
  CHECK(check_after_input({add_quantizer(upscaled_output, 0.019F)}) == "Conv PRelu Store | Rearrange Store");
  const Name y =
      add_quantizer(add_node("Sub", {add_upscale_2x(q, "nearest"), add_pixel_shuffle(add_conv(q, 4, 16))}), 0.019F);
  CHECK(check_after_input({y}) == "Rearrange Store | Conv Multiply Add Store | Rearrange Store");
  const format::Graph result = convert({y});
  CHECK(ir::is_identity(std::get<format::Rearrange>(result.nodes.back().op).source_channels, 16));
}

TEST_CASE_FIXTURE(QuantizedModel, "rearranges: slices, concatenations and shuffles compose") {
  const auto add_slice = [&](int64_t start, int64_t end) {
    return add_node("Slice", {q, add_ints({start}), add_ints({end}), add_ints({1})});
  };
  CHECK(check_after_input({add_upscale_2x(add_pixel_shuffle(add_concat({add_slice(2, 4), q, add_slice(0, 2)})),
                                          "nearest")}) == "Rearrange Store");
  CHECK(check_optimization({add_concat({add_slice(0, 1), add_slice(1, 4)})}) == "Pointwise Divide Store");
}

TEST_CASE_FIXTURE(QuantizedModel,
                  "hoist: per-channel factors move above a ReLU6, whose lower bound the quantizer absorbs") {
  const Name relu6_output = add_node("Clip", {add_conv(q, 4, 4), add_scalar(0), add_scalar(0.6)});
  CHECK(check_after_input({add_quantizer(add_node("Mul", {relu6_output, add_channel_constant(0.5)}), 0.0031F, 0)}) ==
        "Conv Min Store");
}

TEST_CASE_FIXTURE(QuantizedModel, "slices: the halves of a gate become two convolutions") {
  const auto add_gate = [&](const Name& input) {
    const auto add_slice = [&](int64_t start) {
      return add_node("Slice", {input, add_ints({start}), add_ints({start + 16}), add_ints({1})});
    };
    return add_node("Mul", {add_slice(0), add_slice(16)});
  };
  const Name expanded = add_node("PRelu", {add_conv(q, 4, 32, 1), add_constant(make_noise({32, 1, 1}))});
  SUBCASE("after a 1x1 convolution") {
    CHECK(check_after_input({add_gate(expanded)}) == "Conv PRelu Store:f | Conv PRelu Multiply Store:f");
    CHECK(report.layers.size() == 1);
  }
  SUBCASE("after a depthwise convolution") {
    const Name depthwise_output =
        add_node("Conv", {add_quantizer(expanded, 0.019F), add_weights({32, 1, 3, 3})}, {{"group", int64_t{32}}});
    CHECK(check_after_input({add_gate(depthwise_output)}) ==
          "Conv PRelu Store | Conv Store:f | Conv PRelu Store | Conv Multiply Store:f");
  }
  SUBCASE("not if the entire tensor is needed too") {
    CHECK(check_after_input({add_gate(expanded), expanded}) ==
          "Conv PRelu Store:f Store:f | Rearrange Store:f | Rearrange Multiply Store:f");
  }
}

TEST_CASE_FIXTURE(QuantizedModel, "gelu: each decomposition is approximated, and similar functions are not") {
  const auto is_approximated = [&](const Name& output) {
    options.calibrator = [](ir::Network& network, const format::Graph&) {
      network.apply_rule(passes::approximate_gelu);
    };
    const format::Graph approximated_graph = convert({output});
    options.calibrator = nullptr;
    const Constant input = make_noise({1, 4, 5, 5}, -3, 3);
    CHECK(
        is_close(run_reference(approximated_graph, {input})[0], run_reference(convert({output}), {input})[0], 1.1e-3));
    return describe_graph(approximated_graph).find("ApproximateGelu") != std::string::npos;
  };
  const Name y = add_node("Conv", {x, add_constant(make_noise({4, 4, 1, 1}))});
  const auto add_product = [&](double divisor) {
    const Name erf_output = add_node("Erf", {add_node("Div", {y, add_scalar(divisor)})});
    return add_node("Mul", {add_node("Mul", {y, add_node("Add", {erf_output, add_scalar(1)})}), add_scalar(0.5)});
  };
  CHECK(is_approximated(add_node("Gelu", {y})));
  CHECK(is_approximated(add_node("Gelu", {y}, {{"approximate", "tanh"}})));
  CHECK(is_approximated(add_product(std::sqrt(2))));
  CHECK_FALSE(is_approximated(add_product(1.4)));
  CHECK_FALSE(is_approximated(add_node("Mul", {y, add_node("Sigmoid", {y})})));
  CHECK_FALSE(is_approximated(add_node("Gelu", {add_conv(q, 4, 4)})));
}

TEST_CASE_FIXTURE(QuantizedModel, "tables") {
  const Name y = add_quantizer(add_conv(q, 4, 4), 0.031F);
  SUBCASE("SiLU with an inner quantizer is one lookup") {
    const Name gate = add_quantizer(add_node("Sigmoid", {y}), 0.0039F, 0);
    CHECK(check_after_input({add_quantizer(add_node("Mul", {y, gate}), 0.017F, 20)}) == "Conv Table Store");
  }
  SUBCASE("an intermediate value with another consumer is stored") {
    CHECK(check_after_input({y, add_quantizer(add_node("Tanh", {y}), 0.0079F)}) == "Conv Store Table Store");
  }
  SUBCASE("a table hoisted above a Concat preserves an input's narrower clamp") {
    const Name relu_output = add_node("Relu", {add_quantizer(add_conv(q, 4, 4), 0.031F)});
    const std::string description =
        check_after_input({add_quantizer(add_node("Tanh", {add_concat({y, relu_output})}), 0.0079F)});
    CHECK(description.starts_with("Conv Table Store | Conv Table Store"));
  }
  SUBCASE("LeakyRelu uses arithmetic instead of a table") {
    CHECK(check_after_input({add_quantizer(add_node("LeakyRelu", {y}), 0.017F)}) == "Conv Round PRelu Multiply Store");
  }
  SUBCASE("a table that only clamps is a clamp") {
    const Name relu_output = add_node("Where", {add_node("Greater", {y, add_scalar(0)}), y, add_scalar(0)});
    CHECK(check_after_input({add_quantizer(relu_output, 0.031F)}) == "Conv Max Store");
  }
  SUBCASE("Log is a table between two quantizers, and an instruction otherwise") {
    const std::vector<Constant> actual =
        run_reference(convert({y, add_quantizer(add_node("Softplus", {y}), 0.01F, 0)}), {make_noise({1, 4, 3, 3})});
    for (size_t i = 0; i < actual[0].values.size(); ++i) {
      CHECK(std::abs(actual[1].values[i] - std::log1p(std::exp(actual[0].values[i]))) <= 0.00501);
    }
    CHECK(check_after_input({add_quantizer(add_node("Log", {y}), 0.01F)}) == "Conv Table Store");
    CHECK(check_after_input({add_node("Log", {y})}) == "Conv Round Multiply Log Store:f");
  }
}

TEST_CASE_FIXTURE(QuantizedModel, "schedule: an Add is fused into the convolution, regardless of source order") {
  const Name skip = add_conv(q, 4, 4, 1);
  const Name pool_output = add_node("AveragePool", {q}, {{"kernel_shape", Shape{3, 3}}, {"pads", Shape(4, 1)}});
  CHECK(check_after_input({add_quantizer(add_node("Add", {skip, pool_output}), 0.023F)}) ==
        "Pool Store:f | Conv Add Store");
}

TEST_CASE_FIXTURE(QuantizedModel,
                  "epilogues: float SiLU uses the temporary register, and a second temporary requires a second node") {
  const Name y = add_conv(q, 4, 4);
  CHECK(check_after_input({add_node("Mul", {y, add_node("Sigmoid", {y})})}) ==
        "Conv SaveTemporary Sigmoid Multiply Store:f");
  const Name where_output =
      add_node("Where", {add_node("Less", {y, add_scalar(0)}), add_node("Exp", {y}), add_node("Abs", {y})});
  const std::vector<Constant> actual = run_reference(convert({y, where_output}), {make_noise({1, 4, 3, 3})});
  Constant expected = actual[0];
  for (double& value : expected.values) value = value < 0 ? std::exp(value) : value;
  CHECK(is_close(actual[1], expected));
}

TEST_CASE("epilogues: a chain longer than the maximum epilogue length is split") {
  Model model;
  Name y = model.x;
  for (int i = 0; i < 400; ++i) y = model.add_node("Abs", {model.add_node("Sub", {y, model.add_scalar(1)})});
  const Constant input{DataType::kFloat32, {1, 4, 1, 1}, {0, 1, 400, 1000}};
  CHECK(run_reference(model.convert({y}), {input})[0].values == std::vector<double>{0, 1, 0, 600});
}

TEST_CASE_FIXTURE(QuantizedModel, "transposed: 4x4 at stride 2 is one 2x2 convolution and a shuffle") {
  const Attributes attributes{{"strides", Shape{2, 2}}, {"pads", Shape(4, 1)}};
  const auto add_transposed_conv = [&](const Name& filter) {
    return add_quantizer(add_node("ConvTranspose", {q, filter}, attributes), 0.019F);
  };
  const Name y = add_transposed_conv(add_weights({4, 3, 4, 4}, 1));
  CHECK(check_after_input({y}) == "Conv Store | Rearrange Store");
  CHECK(get_first_conv(convert({y})).weights.size() == 4 * 3 * 4 * 4);

  convert({add_transposed_conv(add_weights({4, 3, 4, 4}, 0))});
  CHECK(doctest::String(report.layers[0].reason.c_str()) ==
        doctest::Contains("scales differ within an output channel"));

  const Name float_weight_output = add_transposed_conv(add_constant(make_noise({4, 3, 4, 4})));
  convert({float_weight_output});
  CHECK(report.layers[0].is_int8);
  CHECK(doctest::String(report.layers[0].weight_scale.c_str()) == doctest::Contains("rounded"));
  options.keep_float = true;
  convert({float_weight_output});
  CHECK_FALSE(report.layers[0].is_int8);
}

// Compares with ONNX's definition on one row, for two groups of one input and two output channels.
void check_transposed_conv(int64_t kernel_size, int64_t stride, int64_t dilation, int64_t begin_pad, int64_t end_pad) {
  constexpr int64_t kWidth = 8;
  const int64_t output_padding = begin_pad % stride;
  const int64_t width = (kWidth - 1) * stride + (kernel_size - 1) * dilation + 1 + output_padding - begin_pad - end_pad;
  Model model({1, 2, kDynamic, kDynamic});
  const Constant input = model.make_noise({1, 2, 1, kWidth});
  const Constant filter = model.make_noise({2, 2, 1, kernel_size});
  Constant expected{DataType::kFloat32, {1, 4, 1, width}, std::vector<double>(4 * width)};
  for (int64_t c = 0; c < 4; ++c) {
    for (int64_t i = 0; i < kWidth * kernel_size; ++i) {
      const int64_t output_index = i / kernel_size * stride + i % kernel_size * dilation - begin_pad;
      if (output_index < 0 || output_index >= width) continue;
      expected.values[c * width + output_index] +=
          input.values[c / 2 * kWidth + i / kernel_size] * filter.values[c * kernel_size + i % kernel_size];
    }
  }
  const Name y = model.add_node("ConvTranspose", {model.x, model.add_constant(filter)},
                                {{"group", int64_t{2}},
                                 {"strides", Shape{1, stride}},
                                 {"dilations", Shape{1, dilation}},
                                 {"pads", Shape{0, begin_pad, 0, end_pad}},
                                 {"output_padding", Shape{0, output_padding}}});
  INFO(kernel_size, " ", stride, " ", dilation, " ", begin_pad, " ", end_pad);
  CHECK(is_close(run_reference(model.convert({y}), {input})[0], expected));
}

TEST_CASE("transposed: every small geometry matches the ONNX definition") {
  for (int i = 0; i < 5 * 4 * 2 * 5 * 4; ++i) {
    check_transposed_conv(1 + i % 5, 1 + i / 5 % 4, 1 + i / 20 % 2, i / 40 % 5, i / 200);
  }
}

}  // namespace
}  // namespace octavo::testing
