// Activations, arithmetic and per-channel affine layers.
#include <limits>

#include "converter/ncnn/translation.h"

namespace octavo::ncnn {
namespace {

// For a layer with one input and one output of the same shape.
using TensorFunction = std::function<std::string(Translation&, const Parameters&, const std::string&)>;

Translator make_elementwise_translator(TensorFunction function) {
  return [function = std::move(function)](Translation& translation, const Parameters& parameters) {
    translation.check_input_count(1);
    return Blobs{
        translation.get_input().derive_blob(function(translation, parameters, translation.get_input().tensor))};
  };
}

struct FloatParameter {
  const char* attribute;
  double default_value;
};

// The layer is the ONNX operator `op`, with its parameters 0, 1, ... as these attributes.
Translator make_operator_translator(const std::string& op, const std::vector<FloatParameter>& float_parameters = {}) {
  return make_elementwise_translator([=](Translation& translation, const Parameters& parameters, const std::string& x) {
    Attributes attributes;
    for (int id = 0; const auto& [attribute, default_value] : float_parameters) {
      attributes[attribute] = parameters.get_float(id++, default_value);
    }
    return translation.emit(op, {x}, attributes);
  });
}

std::string emit_leaky_relu(Translation& translation, const std::string& x, double slope) {
  return slope == 0 ? translation.emit("Relu", {x}) : translation.emit("LeakyRelu", {x}, {{"alpha", slope}});
}

std::string emit_clip(Translation& translation, const std::string& x, double min, double max) {
  return translation.emit("Clip", {x, translation.add_scalar(min), translation.add_scalar(max)});
}

std::string emit_hard_swish(Translation& translation, const std::string& x, double alpha, double beta) {
  return translation.emit("Mul", {translation.emit("HardSigmoid", {x}, {{"alpha", alpha}, {"beta", beta}}), x});
}

std::string translate_clip(Translation& translation, const Parameters& parameters, const std::string& x) {
  constexpr float kMax = std::numeric_limits<float>::max();
  return emit_clip(translation, x, parameters.get_float(0, -kMax), parameters.get_float(1, kMax));
}

std::string translate_dropout(Translation& translation, const Parameters& parameters, const std::string& x) {
  return translation.emit_scaled(x, parameters.get_float(0, 1));
}

std::string translate_gelu(Translation& translation, const Parameters& parameters, const std::string& x) {
  return translation.emit("Gelu", {x}, {{"approximate", parameters.get_flag(0) ? "tanh" : "none"}});
}

std::string translate_hard_swish(Translation& translation, const Parameters& parameters, const std::string& x) {
  return emit_hard_swish(translation, x, parameters.get_float(0, 0.2), parameters.get_float(1, 0.5));
}

std::string translate_relu(Translation& translation, const Parameters& parameters, const std::string& x) {
  return emit_leaky_relu(translation, x, parameters.get_float(0, 0));
}

std::string translate_unary_op(Translation& translation, const Parameters& parameters, const std::string& x) {
  constexpr int64_t kSquare = 4;
  constexpr int64_t kReciprocalSqrt = 6;
  const int64_t type = parameters.get_integer(0, 0);
  if (type == kSquare) return translation.emit("Mul", {x, x});
  if (type == kReciprocalSqrt) return translation.emit("Reciprocal", {translation.emit("Sqrt", {x})});
  // clang-format off
  return translation.emit(select_option("op_type", type, {
      "Abs", "Neg", "Floor", "Ceil", nullptr, "Sqrt", nullptr, "Exp", "Log", "Sin", "Cos", "Tan", "Asin", "Acos",
      "Atan", "Reciprocal", "Tanh", nullptr, "Round", nullptr, "Sign"}), {x});
  // clang-format on
}

std::string translate_power(Translation& translation, const Parameters& parameters, const std::string& x) {
  const std::string scaled_tensor = translation.emit_scaled(x, parameters.get_float(1, 1));
  const std::string shifted_tensor =
      translation.emit("Add", {scaled_tensor, translation.add_scalar(parameters.get_float(2, 0))});
  return translation.emit("Pow", {shifted_tensor, translation.add_scalar(parameters.get_float(0, 1))});
}

// A blob of lower rank is aligned with the outer axes of `other_operand`. The exception is a vector whose length
// differs from the outermost dimension: it is aligned with the innermost axis.
std::string align_operand(Translation& translation, const Blob& operand, const Blob& other_operand) {
  if (operand.rank > 1 || other_operand.rank == 1) return translation.extend_rank(operand, other_operand.rank).tensor;
  const auto add_shape = [&](int64_t axis) {
    Integers shape(other_operand.rank + 1, 1);
    shape[0] = 0;
    shape[axis] = -1;
    return translation.add_integers(shape);
  };
  const std::string is_outermost =
      translation.emit("Equal", {translation.emit_size(operand, 1), translation.emit_size(other_operand, 1)});
  return translation.emit(
      "Reshape",
      {operand.tensor, translation.emit("Where", {is_outermost, add_shape(1), add_shape(other_operand.rank)})});
}

Blobs translate_binary_op(Translation& translation, const Parameters& parameters) {
  constexpr int64_t kFirstReversedType = 7;
  const int64_t type = parameters.get_integer(0, 0);
  const char* op =
      select_option("op_type", type, {"Add", "Sub", "Mul", "Div", "Max", "Min", "Pow", "Sub", "Div", "Pow"});
  const bool has_scalar = parameters.get_flag(1);
  const double scalar = parameters.get_float(2, 0);
  translation.check_input_count(has_scalar ? 1 : 2);
  const Blob& lhs = translation.get_input(0);
  const Blob& rhs = translation.get_input(has_scalar ? 0 : 1);
  Names operands{align_operand(translation, lhs, rhs),
                 has_scalar ? translation.add_scalar(scalar) : align_operand(translation, rhs, lhs)};
  if (type >= kFirstReversedType) std::swap(operands[0], operands[1]);
  return {{translation.emit(op, operands), std::max(lhs.rank, rhs.rank),
           lhs.input_channels ? lhs.input_channels : rhs.input_channels}};
}

Blobs translate_eltwise(Translation& translation, const Parameters& parameters) {
  const std::string op = select_option("op_type", parameters.get_integer(0, 0), {"Mul", "Add", "Max"});
  std::vector<double> coefficients = parameters.get_floats(1);
  if (op != "Add" || coefficients.empty()) coefficients.assign(translation.get_input_count(), 1);
  translation.check_input_count(coefficients.size());
  const Blob& first_input = translation.get_input();
  std::string result = translation.emit_scaled(first_input.tensor, coefficients[0]);
  for (size_t index = 1; index < coefficients.size(); ++index) {
    result = translation.emit(
        op, {result, translation.emit_scaled(translation.get_input_of_rank(first_input.rank, index).tensor,
                                             coefficients[index])});
  }
  return {first_input.derive_blob(result)};
}

// Reads a per-channel vector (parameter 0 is its length), shaped to broadcast along the input's outermost axis.
std::string read_channel_values(Translation& translation, const Parameters& parameters) {
  Integers shape(translation.get_input().rank, 1);
  shape[0] = parameters.get_integer(0, 0);
  return translation.add_constant(translation.weights.read_float32(shape));
}

Translator make_per_channel_translator(const std::string& op) {
  return make_elementwise_translator([=](Translation& translation, const Parameters& parameters, const std::string& x) {
    return translation.emit(op, {x, read_channel_values(translation, parameters)});
  });
}

Blobs translate_scale(Translation& translation, const Parameters& parameters) {
  const Blob& input = translation.get_input();
  if (parameters.get_integer(0, 0) == kAutoValue) {
    return {input.derive_blob(
        translation.emit("Mul", {input.tensor, translation.extend_rank(translation.get_input(1), input.rank).tensor}))};
  }
  const std::string scaled_tensor =
      translation.emit("Mul", {input.tensor, read_channel_values(translation, parameters)});
  return {input.derive_blob(parameters.get_flag(1)
                                ? translation.emit("Add", {scaled_tensor, read_channel_values(translation, parameters)})
                                : scaled_tensor)};
}

std::string translate_batch_norm(Translation& translation, const Parameters& parameters, const std::string& x) {
  const auto read_values = [&] {
    return translation.add_constant(translation.weights.read_float32({parameters.get_integer(0, 0)}));
  };
  const std::string scale = read_values();
  const std::string mean = read_values();
  const std::string variance = read_values();
  const std::string bias = read_values();
  return translation.emit("BatchNormalization", {x, scale, bias, mean, variance},
                          {{"epsilon", parameters.get_float(1, 0)}});
}

}  // namespace

std::string emit_fused_activation(Translation& translation, const Parameters& parameters, const std::string& tensor) {
  const int64_t type = parameters.get_integer(9, 0);
  const std::string op =
      select_option("activation_type", type, {"Identity", "Relu", "LeakyRelu", "Clip", "Sigmoid", "Mish", "HardSwish"});
  const std::vector<double> values = parameters.get_floats(10);
  const auto get_value = [&](size_t index) {
    if (index >= values.size()) {
      source::throw_malformed("its activation_params has " + std::to_string(values.size()) + " value(s), but " + op +
                              " requires at least " + std::to_string(index + 1));
    }
    return values[index];
  };
  if (op == "LeakyRelu") return emit_leaky_relu(translation, tensor, get_value(0));
  if (op == "Clip") return emit_clip(translation, tensor, get_value(0), get_value(1));
  if (op == "HardSwish") return emit_hard_swish(translation, tensor, get_value(0), get_value(1));
  return translation.emit(op, {tensor});
}

void add_elementwise_layers(Translators& translators) {
  translators.insert({{"AbsVal", make_operator_translator("Abs")},
                      {"BatchNorm", make_elementwise_translator(translate_batch_norm)},
                      {"Bias", make_per_channel_translator("Add")},
                      {"BinaryOp", translate_binary_op},
                      {"CELU", make_operator_translator("Celu", {{"alpha", 1}})},
                      {"Clip", make_elementwise_translator(translate_clip)},
                      {"Dropout", make_elementwise_translator(translate_dropout)},
                      {"ELU", make_operator_translator("Elu", {{"alpha", 0.1}})},
                      {"Eltwise", translate_eltwise},
                      {"Erf", make_operator_translator("Erf")},
                      {"GELU", make_elementwise_translator(translate_gelu)},
                      {"HardSigmoid", make_operator_translator("HardSigmoid", {{"alpha", 0.2}, {"beta", 0.5}})},
                      {"HardSwish", make_elementwise_translator(translate_hard_swish)},
                      {"Mish", make_operator_translator("Mish")},
                      {"PReLU", make_per_channel_translator("PRelu")},
                      {"Power", make_elementwise_translator(translate_power)},
                      {"ReLU", make_elementwise_translator(translate_relu)},
                      {"SELU", make_operator_translator("Selu", {{"alpha", 1.67326324}, {"gamma", 1.050700987}})},
                      {"Scale", translate_scale},
                      {"Sigmoid", make_operator_translator("Sigmoid")},
                      {"Softplus", make_operator_translator("Softplus")},
                      {"Swish", make_operator_translator("Swish")},
                      {"TanH", make_operator_translator("Tanh")},
                      {"UnaryOp", make_elementwise_translator(translate_unary_op)}});
}

}  // namespace octavo::ncnn
