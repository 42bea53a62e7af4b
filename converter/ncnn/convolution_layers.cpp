// Layers that multiply by a weight matrix or kernel.
#include <cassert>

#include "converter/ncnn/translation.h"

namespace octavo::ncnn {
namespace {

using source::throw_malformed;
using source::throw_unsupported;

// The padding value that means SAME_LOWER. kAutoValue means SAME_UPPER.
constexpr int64_t kSameLower = -234;

// Returns {top, left, bottom, right}, which is ONNX's order.
Integers get_pads(const Parameters& parameters) {
  const Integers begin_pads = parameters.get_height_and_width(4, 0);
  return {begin_pads[0], begin_pads[1], parameters.get_integer(16, begin_pads[0]),
          parameters.get_integer(15, begin_pads[1])};
}

// Returns the value of ONNX's auto_pad attribute.
std::string get_padding_mode(const Integers& pads) {
  assert(pads.size() == 4);
  if (pads == Integers(4, kAutoValue)) return "SAME_UPPER";
  return pads == Integers(4, kSameLower) ? "SAME_LOWER" : "NOTSET";
}

int64_t divide_weight_count(int64_t weight_count, const Integers& dimensions) {
  int64_t quotient = weight_count;
  for (const int64_t dimension : dimensions) {
    if (quotient < 1 || dimension < 1 || quotient % dimension != 0) {
      throw_malformed("its weight_data_size is " + std::to_string(weight_count) +
                      ", expected a positive multiple of the product of " + source::to_text(dimensions));
    }
    quotient /= dimension;
  }
  return quotient;
}

// The operands and attributes common to Convolution and Deconvolution.
struct Filter {
  source::Constant weights;  // [output channel][input channel of the group][y][x]
  std::string bias;          // empty if there is none
  int64_t group_count = 1;
  Attributes attributes;
};

Filter read_filter(Translation& translation, const Parameters& parameters) {
  if (translation.get_input_count() > 1) {
    throw_unsupported("its weights are computed at run time, but have to be constants");
  }
  const int64_t output_channel_count = parameters.get_integer(0, 0);
  const Integers kernel_shape = parameters.get_height_and_width(1, 0);
  const int64_t depth =
      divide_weight_count(parameters.get_integer(6, 0), {output_channel_count, kernel_shape[0], kernel_shape[1]});
  Filter filter{.group_count = parameters.get_integer(7, 1)};
  if (filter.group_count < 1 || output_channel_count % filter.group_count != 0) {
    throw_malformed("its group " + std::to_string(filter.group_count) + " does not divide its num_output " +
                    std::to_string(output_channel_count));
  }
  filter.weights =
      translation.weights.read_tagged_array({output_channel_count, depth, kernel_shape[0], kernel_shape[1]});
  if (parameters.get_flag(5)) {
    filter.bias = translation.add_constant(translation.weights.read_float32({output_channel_count}));
  }
  filter.attributes = {{"dilations", parameters.get_height_and_width(2, 1)},
                       {"strides", parameters.get_height_and_width(3, 1)},
                       {"group", filter.group_count}};
  translation.deduce_input_channels(translation.get_input(), depth * filter.group_count);
  return filter;
}

Blobs translate_convolution(Translation& translation, const Parameters& parameters) {
  Filter filter = read_filter(translation, parameters);
  // A 1x1 convolution of a vector, as after a global pool, is an InnerProduct.
  const bool is_vector = translation.get_input().rank == 1 && filter.weights.shape[2] * filter.weights.shape[3] == 1;
  std::string tensor =
      (is_vector ? translation.extend_rank(translation.get_input(), 3) : translation.get_input_of_rank(3)).tensor;
  const Integers pads = get_pads(parameters);
  const std::string padding_mode = get_padding_mode(pads);
  const double pad_value = parameters.get_float(18, 0);
  if (padding_mode != "NOTSET") {
    if (pad_value != 0) throw_unsupported("SAME padding is supported only with a pad_value of 0");
    filter.attributes["auto_pad"] = padding_mode;
  } else if (pad_value != 0) {
    tensor = translation.emit("Pad", {tensor, translation.add_integers(pads), translation.add_scalar(pad_value),
                                      translation.add_integers({2, 3})});
  } else {
    filter.attributes["pads"] = pads;
  }
  tensor = translation.emit("Conv", {tensor, translation.add_constant(std::move(filter.weights)), filter.bias},
                            filter.attributes);
  tensor = emit_fused_activation(translation, parameters, tensor);
  return {is_vector ? Blob{translation.emit("Flatten", {tensor}), 1} : Blob{tensor}};
}

// Converts the weights to ONNX's ConvTranspose layout, [input channel][output channel of the group][y][x].
source::Constant transpose_within_groups(source::Constant weights, int64_t group_count) {
  const Integers shape = weights.shape;
  assert(shape.size() == 4 && shape[0] % group_count == 0);
  weights.shape = {group_count, shape[0] / group_count, shape[1], shape[2] * shape[3]};
  weights = source::ArrayAllocator(std::ssize(weights.values)).transpose(weights, {0, 2, 1, 3});
  weights.shape = {group_count * shape[1], shape[0] / group_count, shape[2], shape[3]};
  return weights;
}

Blobs translate_deconvolution(Translation& translation, const Parameters& parameters) {
  Filter filter = read_filter(translation, parameters);
  const int64_t output_pad_right = parameters.get_integer(18, 0);
  filter.attributes["output_padding"] = Integers{parameters.get_integer(19, output_pad_right), output_pad_right};
  const int64_t output_width = parameters.get_integer(20, 0);
  const int64_t output_height = parameters.get_integer(21, output_width);
  const Integers pads = get_pads(parameters);
  const std::string padding_mode = get_padding_mode(pads);
  // Without an output size, ncnn crops nothing for SAME padding.
  if (padding_mode == "NOTSET") {
    filter.attributes["pads"] = pads;
  } else if (output_width > 0 && output_height > 0) {
    filter.attributes["auto_pad"] = padding_mode;
    filter.attributes["output_shape"] = Integers{output_height, output_width};
  }
  const std::string weights =
      translation.add_constant(transpose_within_groups(std::move(filter.weights), filter.group_count));
  const std::string tensor = translation.emit(
      "ConvTranspose", {translation.get_input_of_rank(3).tensor, weights, filter.bias}, filter.attributes);
  return {{emit_fused_activation(translation, parameters, tensor)}};
}

// A rank-2 input is multiplied row by row. An input of higher rank is flattened first.
Blobs translate_inner_product(Translation& translation, const Parameters& parameters) {
  const Blob& input = translation.get_input();
  const int64_t output_count = parameters.get_integer(0, 0);
  const int64_t depth = divide_weight_count(parameters.get_integer(2, 0), {output_count});
  Names operands{input.rank <= 2 ? input.tensor : translation.emit("Flatten", {input.tensor}),
                 translation.add_constant(translation.weights.read_tagged_array({output_count, depth}))};
  if (parameters.get_flag(1)) {
    operands.push_back(translation.add_constant(translation.weights.read_float32({output_count})));
  }
  if (input.rank == 1) translation.deduce_input_channels(input, depth);
  const std::string product = translation.emit("Gemm", operands, {{"transB", int64_t{1}}});
  return {{emit_fused_activation(translation, parameters, product), input.rank == 2 ? 2 : 1}};
}

// alpha * (A B + beta * C), in the form that pnnx writes for a linear layer.
Blobs translate_gemm(Translation& translation, const Parameters& parameters) {
  constexpr int64_t kNoBias = -1;
  constexpr int64_t kBiasPerColumn = 4;
  const int64_t bias_type = parameters.get_flag(6) ? parameters.get_integer(10, 0) : kNoBias;
  if (translation.get_input_count() != 1 || !parameters.get_flag(5) ||
      (bias_type != kNoBias && bias_type != kBiasPerColumn)) {
    throw_unsupported(
        "only a product with a constant matrix B, and a constant C with one value per column, is supported");
  }
  parameters.ignore_parameter(7);  // the row count, which the input determines
  parameters.ignore_parameter(10);
  const int64_t column_count = parameters.get_integer(8, 0);
  const int64_t depth = parameters.get_integer(9, 0);
  const bool is_transposed = parameters.get_flag(3);
  const Integers shape = is_transposed ? Integers{column_count, depth} : Integers{depth, column_count};
  Names operands{translation.get_input_of_rank(2).tensor,
                 translation.add_constant(translation.weights.read_tagged_array(shape))};
  if (bias_type != kNoBias) {
    operands.push_back(translation.add_constant(translation.weights.read_tagged_array({column_count})));
  }
  const double alpha = parameters.get_float(0, 1);
  const Attributes attributes{
      {"alpha", alpha}, {"beta", alpha * parameters.get_float(1, 1)}, {"transB", int64_t{is_transposed}}};
  return {{translation.emit("Gemm", operands, attributes), 2}};
}

}  // namespace

void add_convolution_layers(Translators& translators) {
  translators.insert({{"Convolution", translate_convolution},
                      {"ConvolutionDepthWise", translate_convolution},
                      {"Deconvolution", translate_deconvolution},
                      {"DeconvolutionDepthWise", translate_deconvolution},
                      {"Gemm", translate_gemm},
                      {"InnerProduct", translate_inner_product}});
}

}  // namespace octavo::ncnn
