// Reductions and normalizations.
#include <numeric>

#include "converter/ncnn/translation.h"

namespace octavo::ncnn {
namespace {

// Early versions of ncnn numbered these layers' axes differently, and a flag marks the current numbering.
void check_axis_numbering(const Parameters& parameters, int flag_id, bool depends_on_numbering) {
  if (!parameters.get_flag(flag_id) && depends_on_numbering) {
    source::throw_unsupported("it uses an axis numbering that ncnn no longer accepts; export the model again");
  }
}

Blobs translate_reduction(Translation& translation, const Parameters& parameters) {
  const Blob& input = translation.get_input();
  const char* op = select_option("operation", parameters.get_integer(0, 0),
                                 {"ReduceSum", "ReduceL1", "ReduceSumSquare", "ReduceMean", "ReduceMax", "ReduceMin",
                                  "ReduceProd", "ReduceL1", "ReduceL2"});
  Integers axes = input.resolve_axes(parameters.get_integers(3));
  check_axis_numbering(parameters, 5, !axes.empty());
  if (parameters.get_flag(1, true)) {
    axes.resize(input.rank);
    std::iota(axes.begin(), axes.end(), 1);
  }
  if (axes.empty()) source::throw_malformed("it has neither axes nor reduce_all");
  const bool keeps_axes = parameters.get_flag(4);
  const std::string reduced_tensor =
      translation.emit(op, {input.tensor, translation.add_integers(axes)}, {{"keepdims", int64_t{keeps_axes}}});
  Blob result{translation.emit_scaled(reduced_tensor, parameters.get_float(2, 1)),
              input.rank - (keeps_axes ? 0 : std::ssize(axes))};
  return {translation.extend_rank(result, 1)};
}

Blobs translate_softmax(Translation& translation, const Parameters& parameters) {
  const Blob& input = translation.get_input();
  const int64_t axis = parameters.get_integer(0, 0);
  check_axis_numbering(parameters, 1, axis != 0);
  return {input.derive_blob(translation.emit("Softmax", {input.tensor}, {{"axis", input.resolve_axis(axis)}}))};
}

struct NormIds {
  int size;
  int epsilon;
  int affine;
};

// The operands are `tensor`, the gain and, with `has_bias`, the bias.
std::string emit_norm(Translation& translation, const Parameters& parameters, NormIds ids, const char* op,
                      const std::string& tensor, bool has_bias, Attributes attributes = {}) {
  const Integers shape{parameters.get_integer(ids.size, 0)};
  const auto read_values = [&](double default_value) {
    return parameters.get_flag(ids.affine, true)
               ? translation.add_constant(translation.weights.read_float32(shape))
               : translation.emit("Expand", {translation.add_scalar(default_value), translation.add_integers(shape)});
  };
  Names operands{tensor, read_values(1)};
  if (has_bias) operands.push_back(read_values(0));
  attributes["epsilon"] = parameters.get_float(ids.epsilon, 0.001);
  return translation.emit(op, operands, attributes);
}

Blobs translate_instance_norm(Translation& translation, const Parameters& parameters) {
  const Blob& input = translation.get_input_of_rank(3);
  return {
      input.derive_blob(emit_norm(translation, parameters, {0, 1, 2}, "InstanceNormalization", input.tensor, true))};
}

Blobs translate_group_norm(Translation& translation, const Parameters& parameters) {
  const Blob& input = translation.get_input();
  return {input.derive_blob(emit_norm(translation, parameters, {1, 2, 3}, "GroupNormalization", input.tensor, true,
                                      {{"num_groups", parameters.get_integer(0, 1)}}))};
}

// If affine_size differs from the innermost dimension, ncnn normalizes over several axes, which is unsupported.
template <bool kIsCentered>
Blobs translate_layer_norm(Translation& translation, const Parameters& parameters) {
  const Blob& input = translation.get_input();
  const Names operands{input.tensor, translation.emit_size(input, input.rank),
                       translation.add_integers({parameters.get_integer(0, 0)})};
  const std::string checked_tensor = translation.emit(
      "RequireSize", operands, {{"reason", "its affine_size has to equal the size of the innermost axis"}});
  const char* op = kIsCentered ? "LayerNormalization" : "RMSNormalization";
  return {input.derive_blob(emit_norm(translation, parameters, {0, 1, 2}, op, checked_tensor, kIsCentered))};
}

// x / |x| * scale. eps_mode selects how epsilon keeps the divisor positive.
Blobs translate_normalize(Translation& translation, const Parameters& parameters) {
  const Blob& input = translation.get_input_of_rank(3);
  Integers axes;
  if (parameters.get_flag(4, true)) axes.push_back(1);
  if (parameters.get_flag(0)) axes.insert(axes.end(), {2, 3});
  if (axes.empty()) source::throw_malformed("it has neither across_channel nor across_spatial");
  const int64_t mode = parameters.get_integer(9, 0);
  const double epsilon = parameters.get_float(2, 0.0001);
  // Mode 1 bounds the norm, and mode 2 its square.
  const std::string clamped_squared_norm =
      translation.emit(select_option("eps_mode", mode, {"Add", "Max", "Max"}),
                       {translation.emit("ReduceSumSquare", {input.tensor, translation.add_integers(axes)}),
                        translation.add_scalar(mode == 1 ? epsilon * epsilon : epsilon)});
  source::Constant scales = translation.weights.read_float32({parameters.get_integer(3, 0), 1, 1});
  if (parameters.get_flag(1) && !scales.values.empty()) scales = {scales.type, {}, {scales.values[0]}};
  const std::string normalized_tensor =
      translation.emit("Div", {input.tensor, translation.emit("Sqrt", {clamped_squared_norm})});
  return {input.derive_blob(translation.emit("Mul", {normalized_tensor, translation.add_constant(std::move(scales))}))};
}

}  // namespace

void add_reduction_layers(Translators& translators) {
  translators.insert({{"GroupNorm", translate_group_norm},
                      {"InstanceNorm", translate_instance_norm},
                      {"LayerNorm", translate_layer_norm<true>},
                      {"Normalize", translate_normalize},
                      {"RMSNorm", translate_layer_norm<false>},
                      {"Reduction", translate_reduction},
                      {"Softmax", translate_softmax}});
}

}  // namespace octavo::ncnn
