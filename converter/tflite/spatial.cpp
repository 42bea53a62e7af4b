// Translates the operators with weights or spatial windows, transposing between TFLite's NHWC and ONNX's NCHW.
#include <algorithm>
#include <cassert>
#include <cmath>
#include <utility>

#include "converter/tflite/translation.h"

namespace octavo::tflite {
namespace {

using file::Code;
using source::DataType;

std::string emit_channels_first(Translation& translation, TensorIndex index) {
  return translation.emit_transpose(translation.get_dequantized_tensor(index), {0, 3, 1, 2});
}

void define_from_channels_first(Translation& translation, const Operation& operation, const std::string& value,
                                file::Activation activation = file::Activation::None) {
  translation.define_tensor(operation.outputs[0], translation.emit_transpose(value, {0, 2, 3, 1}), activation);
}

template <class Options>
Attributes make_window_attributes(const Options& options) {
  return {{"strides", Integers{options.stride_y(), options.stride_x()}},
          {"auto_pad", std::string(options.padding() == file::Padding::Same ? "SAME_UPPER" : "VALID")}};
}

// TFLite adds an integer bias directly to the accumulator, so its effective scale is input scale * weight scale,
// regardless of the scale that the bias tensor declares.
std::string emit_bias(Translation& translation, TensorIndex data, TensorIndex weights, TensorIndex index) {
  std::optional<source::Constant> stored_constant = translation.read_constant(index);
  if (!stored_constant || stored_constant->type == DataType::kFloat32 || !translation.is_quantized(data) ||
      !translation.is_quantized(weights)) {
    return translation.get_dequantized_tensor(index);
  }
  const double data_scale = translation.get_scales(data)[0];
  const std::vector<double> scales = translation.get_scales(weights);
  if (scales.size() != 1 && scales.size() != stored_constant->values.size()) {
    throw_corrupt_file("a bias has " + std::to_string(stored_constant->values.size()) +
                       " elements, but its weights have " + std::to_string(scales.size()) + " scales");
  }
  for (size_t i = 0; i < stored_constant->values.size(); ++i) {
    stored_constant->values[i] *= data_scale * scales[i % scales.size()];
  }
  stored_constant->type = DataType::kFloat32;
  return translation.add_constant(std::move(*stored_constant));
}

// Returns the weights (input 1) and, if present, the bias.
Names emit_weights_and_bias(Translation& translation, const Operation& operation, TensorIndex data,
                            size_t bias_input_index) {
  const TensorIndex weights = operation.get_input(1);
  Names result{emit_weights(translation, data, weights)};
  if (operation.has_input(bias_input_index)) {
    result.push_back(emit_bias(translation, data, weights, operation.get_input(bias_input_index)));
  }
  return result;
}

std::string emit_convolution(Translation& translation, const std::string& op, TensorIndex data, Names inputs,
                             Integers weight_permutation, Attributes attributes) {
  assert(!inputs.empty() && weight_permutation.size() == 4);
  inputs[0] = translation.emit_transpose(inputs[0], std::move(weight_permutation));
  inputs.insert(inputs.begin(), emit_channels_first(translation, data));
  return translation.emit(op, std::move(inputs), std::move(attributes));
}

template <class Options>
void translate_conv(Translation& translation, const Operation& operation, int64_t group_count,
                    const Integers& weight_permutation) {
  const auto& options = translation.get_options<Options>(operation);
  Attributes attributes = make_window_attributes(options);
  attributes["dilations"] = Integers{options.dilation_y(), options.dilation_x()};
  if (const std::optional<Dilation> dilation = find_enclosing_dilation(translation, operation)) {
    const bool has_default_window = options.padding() == file::Padding::Valid && options.stride_x() == 1 &&
                                    options.stride_y() == 1 && options.dilation_x() == 1 && options.dilation_y() == 1;
    if (!has_default_window) throw UnsupportedVariant{"that pads, strides or dilates after a SPACE_TO_BATCH_ND"};
    attributes = {{"dilations", dilation->factors}};
    if (!dilation->pads.empty()) attributes["pads"] = dilation->pads;
  }
  attributes["group"] = std::max<int64_t>(group_count, 1);
  const TensorIndex data = operation.get_input(0);
  define_from_channels_first(
      translation, operation,
      emit_convolution(translation, "Conv", data, emit_weights_and_bias(translation, operation, data, 2),
                       weight_permutation, attributes),
      options.activation());
}

int64_t get_depthwise_group_count(const Translation& translation, const Operation& operation) {
  const int64_t channel_count = translation.get_dimension(operation.get_input(0), 3);
  if (channel_count != source::kDynamic) return channel_count;
  return translation.get_dimension(operation.get_input(1), 3) /
         std::max(translation.get_options<file::DepthwiseOptions>(operation).multiplier(), 1);
}

void translate_dense(Translation& translation, const Operation& operation) {
  const auto& options = translation.get_options<file::DenseOptions>(operation);
  if (options.weights_format() != 0) throw UnsupportedVariant{"with shuffled weights"};
  const TensorIndex data = operation.get_input(0);
  Names inputs = emit_weights_and_bias(translation, operation, data, 2);
  const size_t rank = translation.get_shape(data).size();
  const int64_t input_depth = translation.get_dimension(operation.get_input(1), 1);
  if (options.keep_rank() && rank == 4) {
    inputs[0] = translation.emit("Unsqueeze", {inputs[0], translation.add_integers({1, 2})});
    return define_from_channels_first(translation, operation,
                                      emit_convolution(translation, "Conv", data, inputs, {0, 3, 1, 2}, {}),
                                      options.activation());
  }
  std::string value = translation.get_dequantized_tensor(data);
  if (!options.keep_rank() && (rank != 2 || translation.get_dimension(data, 1) != input_depth)) {
    value = translation.emit("Reshape", {value, translation.add_integers({-1, input_depth})});
  }
  value = translation.emit("MatMul", {value, translation.emit_transpose(inputs[0], {1, 0})});
  if (inputs.size() > 1) value = translation.emit("Add", {value, inputs[1]});
  translation.define_tensor(operation.outputs[0], value, options.activation());
}

// factor * (the size of one tensor along one axis) + offset
struct AffineSize {
  double factor = 0;
  double offset = 0;
};

// Symbolically evaluates the SHAPE, STRIDED_SLICE, MUL, ADD and PACK operators with which Keras computes an output
// size, as an affine function of one dimension of `feature_map`.
class SizeEvaluator {
 public:
  SizeEvaluator(const Translation& translation, TensorIndex feature_map, size_t axis)
      : translation_(translation), feature_map_(skip_rescalings(feature_map)), axis_(axis) {}

  std::optional<AffineSize> evaluate_element(TensorIndex index, size_t element_index, int depth = 0) const {
    if (const std::optional<Integers> stored_constant = translation_.read_integers(index);
        stored_constant && !stored_constant->empty()) {
      return AffineSize{0, static_cast<double>((*stored_constant)[element_index % stored_constant->size()])};
    }
    const Operation* producer = translation_.find_producer(index);
    if (producer == nullptr || depth > kMaxDepth) return std::nullopt;
    if (producer->opcode == Code::SHAPE && element_index == axis_ &&
        skip_rescalings(producer->get_input(0)) == feature_map_)
      return AffineSize{1, 0};
    if (producer->opcode == Code::PACK) return evaluate_element(producer->get_input(element_index), 0, depth + 1);
    if (producer->opcode == Code::STRIDED_SLICE) {
      const Integers begin = translation_.read_integers(producer->get_input(1)).value_or(Integers{});
      if (begin.size() != 1 || begin[0] < 0 || translation_.read_integers(producer->get_input(3)) != Integers{1}) {
        return std::nullopt;
      }
      const bool starts_at_zero = translation_.get_options<file::StridedSliceOptions>(*producer).begin_mask() != 0;
      return evaluate_element(producer->get_input(0), element_index + (starts_at_zero ? 0 : begin[0]), depth + 1);
    }
    if (producer->opcode != Code::ADD && producer->opcode != Code::SUB && producer->opcode != Code::MUL) {
      return std::nullopt;
    }
    const std::optional<AffineSize> lhs = evaluate_element(producer->get_input(0), element_index, depth + 1);
    const std::optional<AffineSize> rhs =
        lhs ? evaluate_element(producer->get_input(1), element_index, depth + 1) : std::nullopt;
    if (!rhs) return std::nullopt;
    if (producer->opcode == Code::ADD) return AffineSize{lhs->factor + rhs->factor, lhs->offset + rhs->offset};
    if (producer->opcode == Code::SUB) return AffineSize{lhs->factor - rhs->factor, lhs->offset - rhs->offset};
    if (lhs->factor * rhs->factor != 0) return std::nullopt;
    return AffineSize{lhs->factor * rhs->offset + rhs->factor * lhs->offset, lhs->offset * rhs->offset};
  }

 private:
  static constexpr int kMaxDepth = 6;

  TensorIndex skip_rescalings(TensorIndex index) const {
    for (int depth = 0; depth < kMaxDepth; ++depth) {
      const Operation* producer = translation_.find_producer(index);
      if (producer == nullptr || !producer->is_rescaling()) break;
      index = producer->get_input(0);
    }
    return index;
  }

  const Translation& translation_;
  TensorIndex feature_map_;
  size_t axis_;
};

// Returns output_size - (input_size - 1) * stride, or nullopt unless it is independent of the input size.
std::optional<int64_t> compute_transposed_tail(const Translation& translation, const Operation& operation, size_t axis,
                                               int64_t stride) {
  assert(axis == 1 || axis == 2);
  const TensorIndex data = operation.get_input(2);
  const std::optional<AffineSize> size =
      SizeEvaluator(translation, data, axis).evaluate_element(operation.get_input(0), axis);
  const int64_t static_size = translation.get_dimension(data, axis);
  if (!size || (static_size == source::kDynamic && size->factor != static_cast<double>(stride))) return std::nullopt;
  const int64_t input_size = std::max<int64_t>(static_size, 1);
  const double tail_size =
      size->factor * static_cast<double>(input_size) + size->offset - static_cast<double>((input_size - 1) * stride);
  return std::abs(tail_size) < INT32_MAX ? std::optional(static_cast<int64_t>(tail_size)) : std::nullopt;
}

// If another tensor determines the output size, as at a U-Net's skip connection, the padding is dynamic too. This
// crops the output from `value`, the unpadded transposed convolution.
std::string emit_transposed_crop(Translation& translation, const Operation& operation, const std::string& value,
                                 int64_t axis, int64_t kernel_size, int64_t stride) {
  const auto emit_axis_size = [&](const std::string& sizes) {
    return translation.emit("Gather", {sizes, translation.add_integers({axis})});
  };
  const std::string size = emit_axis_size(translation.get_raw_tensor(operation.get_input(0)));
  const std::string input_size =
      emit_axis_size(translation.emit("Shape", {translation.get_dequantized_tensor(operation.get_input(2))}));
  const std::string full_size =
      translation.emit("Add", {translation.emit("Mul", {input_size, translation.add_integers({stride})}),
                               translation.add_integers({kernel_size - stride})});
  const std::string excess_size =
      translation.emit("Max", {translation.emit("Sub", {full_size, size}), translation.add_integers({0})});
  const std::string begin = translation.emit("Div", {excess_size, translation.add_integers({2})});
  return translation.emit("Slice",
                          {value, begin, translation.emit("Add", {begin, size}), translation.add_integers({axis + 1})});
}

void translate_transposed_conv(Translation& translation, const Operation& operation) {
  const auto& options = translation.get_options<file::TransposedOptions>(operation);
  const Integers strides{options.stride_y(), options.stride_x()};
  const Integers kernel_size{translation.get_dimension(operation.get_input(1), 1),
                             translation.get_dimension(operation.get_input(1), 2)};
  Integers pads(4);
  Integers output_padding(2);
  std::vector<int> dynamic_crop_axes;
  for (int i = 0; i < 2; ++i) {
    const std::optional<int64_t> tail_size = compute_transposed_tail(translation, operation, i + 1, strides[i]);
    if (!tail_size) {
      output_padding[i] = strides[i] - 1;
      dynamic_crop_axes.push_back(i);
      continue;
    }
    const int64_t excess_size = kernel_size[i] - *tail_size;
    if (excess_size > 0 && options.padding() == file::Padding::Same) pads[i] = excess_size / 2;
    pads[i + 2] = std::max<int64_t>(excess_size - pads[i], 0);
    output_padding[i] = std::max<int64_t>(-excess_size, 0);
  }
  const TensorIndex data = operation.get_input(2);
  std::string value =
      emit_convolution(translation, "ConvTranspose", data, emit_weights_and_bias(translation, operation, data, 3),
                       {3, 0, 1, 2}, {{"strides", strides}, {"pads", pads}, {"output_padding", output_padding}});
  for (const int i : dynamic_crop_axes) {
    value = emit_transposed_crop(translation, operation, value, i + 1, kernel_size[i], strides[i]);
  }
  define_from_channels_first(translation, operation, value, options.activation());
}

void translate_pool(Translation& translation, const Operation& operation, const std::string& op) {
  const auto& options = translation.get_options<file::PoolOptions>(operation);
  Attributes attributes = make_window_attributes(options);
  attributes["kernel_shape"] = Integers{options.height(), options.width()};
  define_from_channels_first(
      translation, operation,
      translation.emit(op, {emit_channels_first(translation, operation.get_input(0))}, attributes),
      options.activation());
}

// For a static input size, TensorFlow folds UpSampling2D's factors into a constant output size. Recovering the factors
// makes the model valid at any input size.
std::optional<source::Constant> find_integer_factors(const Translation& translation, const Operation& operation) {
  const Integers size = translation.read_integers(operation.get_input(1)).value_or(Integers{});
  if (size.size() != 2) return std::nullopt;
  source::Constant factors{DataType::kFloat32, {4}, {1, 1}};
  for (size_t i = 0; i < 2; ++i) {
    const int64_t input_size = translation.get_dimension(operation.get_input(0), i + 1);
    if (input_size <= 1 || size[i] % input_size != 0) return std::nullopt;
    factors.values.push_back(static_cast<double>(size[i]) / static_cast<double>(input_size));
  }
  return factors;
}

template <class Options>
void translate_resize(Translation& translation, const Operation& operation, const std::string& mode) {
  const auto& options = translation.get_options<Options>(operation);
  if (options.align_corners() && options.half_pixel()) {
    throw UnsupportedVariant{"with both align_corners and half_pixel_centers"};
  }
  const std::string coordinate_mode = options.align_corners() ? "align_corners"
                                      : options.half_pixel()  ? "half_pixel"
                                                              : "asymmetric";
  Names inputs{emit_channels_first(translation, operation.get_input(0)), ""};
  if (std::optional<source::Constant> factors = find_integer_factors(translation, operation)) {
    inputs.push_back(translation.add_constant(std::move(*factors)));
  } else {
    const std::string batch_and_channel_sizes =
        translation.emit("Gather", {translation.emit("Shape", {inputs[0]}), translation.add_integers({0, 1})});
    inputs.emplace_back();
    inputs.push_back(translation.emit("Concat",
                                      {batch_and_channel_sizes, translation.get_raw_tensor(operation.get_input(1))},
                                      {{"axis", int64_t{0}}}));
  }
  const Attributes attributes{{"mode", mode}, {"coordinate_transformation_mode", coordinate_mode}, {"rule", "tflite"}};
  define_from_channels_first(translation, operation, translation.emit("Resize", inputs, attributes));
}

// ONNX's default channel order, DCR, is TensorFlow's.
void translate_shuffle(Translation& translation, const Operation& operation, const std::string& op) {
  const int64_t block_size = translation.get_options<file::IntegerOption>(operation).value();
  define_from_channels_first(
      translation, operation,
      translation.emit(op, {emit_channels_first(translation, operation.get_input(0))}, {{"blocksize", block_size}}));
}

}  // namespace

std::string emit_weights(Translation& translation, TensorIndex data, TensorIndex weights) {
  const bool is_dynamic = translation.is_quantized(weights) && !translation.is_quantized(data);
  return is_dynamic ? translation.emit("DynamicWeights", {translation.get_dequantized_tensor(weights)})
                    : translation.get_dequantized_tensor(weights);
}

bool translate_spatial(Translation& translation, const Operation& operation) {
  assert(operation.outputs.size() == 1);
  switch (operation.opcode) {
    case Code::CONV_2D: {
      const int64_t channels_per_group = std::max<int64_t>(translation.get_dimension(operation.get_input(1), 3), 1);
      translate_conv<file::ConvOptions>(translation, operation,
                                        translation.get_dimension(operation.get_input(0), 3) / channels_per_group,
                                        {0, 3, 1, 2});
      return true;
    }
    case Code::DEPTHWISE_CONV_2D:
      translate_conv<file::DepthwiseOptions>(translation, operation, get_depthwise_group_count(translation, operation),
                                             {3, 0, 1, 2});
      return true;
    case Code::TRANSPOSE_CONV:
      translate_transposed_conv(translation, operation);
      return true;
    case Code::SPACE_TO_BATCH_ND:
    case Code::BATCH_TO_SPACE_ND:
      translate_batch_shuffle(translation, operation);
      return true;
    case Code::FULLY_CONNECTED:
      translate_dense(translation, operation);
      return true;
    case Code::MAX_POOL_2D:
    case Code::AVERAGE_POOL_2D:
      translate_pool(translation, operation, operation.opcode == Code::MAX_POOL_2D ? "MaxPool" : "AveragePool");
      return true;
    case Code::RESIZE_BILINEAR:
      translate_resize<file::BilinearOptions>(translation, operation, "linear");
      return true;
    case Code::RESIZE_NEAREST_NEIGHBOR:
      translate_resize<file::NearestOptions>(translation, operation, "nearest");
      return true;
    case Code::DEPTH_TO_SPACE:
    case Code::SPACE_TO_DEPTH:
      translate_shuffle(translation, operation,
                        operation.opcode == Code::DEPTH_TO_SPACE ? "DepthToSpace" : "SpaceToDepth");
      return true;
    default:
      return false;
  }
}

}  // namespace octavo::tflite
