// Layers that change the height and width without weights.
#include <cassert>
#include <cmath>

#include "converter/ncnn/expression.h"

namespace octavo::ncnn {
namespace {

using source::throw_unsupported;

// ncnn's output size for a scale: the float32 product, truncated.
std::string emit_scaled_size(Translation& translation, const Blob& input, int64_t axis, double scale) {
  const std::string size = translation.emit_cast(translation.emit_size(input, axis), source::DataType::kFloat32);
  return translation.emit_cast(translation.emit("Mul", {size, translation.add_scalar(scale)}),
                               source::DataType::kInt64);
}

// Returns {height, width} if the layer specifies an output size, or an empty list if it specifies scales.
Names emit_target_size(Translation& translation, const Parameters& parameters, const Blob& input) {
  const int64_t height = parameters.get_integer(3, 0);
  const int64_t width = parameters.get_integer(4, 0);
  const bool has_reference = parameters.get_flag(5);
  const Expressions sizes = get_expressions(parameters, 9);
  if (sizes.size() > 2) {
    source::throw_malformed("its size_expr has " + std::to_string(sizes.size()) + " entries, expected at most 2");
  }
  if (!sizes.empty()) {
    return {sizes.size() == 2 ? emit_expression(translation, sizes[1]) : translation.emit_size(input, 2),
            emit_expression(translation, sizes[0])};
  }
  if (has_reference) return {emit_expression(translation, "1h"), emit_expression(translation, "1w")};
  if (height == 0 && width == 0) return {};
  return {translation.add_integers({height}), translation.add_integers({width})};
}

// ncnn samples as PyTorch does, but computes the output size from a scale in float32 instead of float64.
Blobs translate_interp(Translation& translation, const Parameters& parameters) {
  const Blob input = translation.get_input().rank == 1 ? translation.extend_rank(translation.get_input(), 3)
                                                       : translation.get_input_of_rank(3);
  const std::string mode =
      select_option("resize_type", parameters.get_integer(0, 0), {nullptr, "nearest", "linear", "cubic"});
  const bool aligns_corners = parameters.get_flag(6) && mode != "nearest";
  const char* coordinate_mode = mode == "nearest" ? "asymmetric" : aligns_corners ? "align_corners" : "half_pixel";
  const Attributes attributes{{"mode", mode},
                              {"coordinate_transformation_mode", coordinate_mode},
                              {"rule", "pytorch"},
                              {"axes", Integers{2, 3}}};
  const auto resize_to = [&](const Names& size) {
    return Blobs{
        input.derive_blob(translation.emit("Resize", {input.tensor, "", "", translation.emit_list(size)}, attributes))};
  };
  const std::vector<double> scales{parameters.get_float(1, 1), parameters.get_float(2, 1)};
  if (const Names size = emit_target_size(translation, parameters, input); !size.empty()) return resize_to(size);

  const std::string scales_tensor = translation.add_constant({source::DataType::kFloat32, {2}, scales});
  const auto has_exact_products = [](double scale) { return std::fmod(scale, 1.0 / 16) == 0; };
  if (has_exact_products(scales[0]) && has_exact_products(scales[1])) {
    return {input.derive_blob(translation.emit("Resize", {input.tensor, "", scales_tensor}, attributes))};
  }
  const Names size{emit_scaled_size(translation, input, 2, scales[0]),
                   emit_scaled_size(translation, input, 3, scales[1])};
  if (aligns_corners) return resize_to(size);
  // 10 * 0.7f is 7 in float32 and less in float64. Repeating the last row and column changes no sample, and makes the
  // result large enough to crop to ncnn's size.
  const std::string padded_tensor =
      translation.emit("Pad", {input.tensor, translation.add_integers({0, 0, 0, 0, 0, 0, 1, 1})}, {{"mode", "edge"}});
  const std::string resized_tensor = translation.emit("Resize", {padded_tensor, "", scales_tensor}, attributes);
  return {
      input.derive_blob(translation.emit("Slice", {resized_tensor, translation.add_integers({0, 0}),
                                                   translation.emit_list(size), translation.add_integers({2, 3})}))};
}

int64_t get_block_size(const Parameters& parameters) {
  const int64_t block_size = parameters.get_integer(0, 1);
  if (block_size < 1) source::throw_malformed("its factor is " + std::to_string(block_size) + ", expected at least 1");
  return block_size;
}

std::string emit_block_shuffle(Translation& translation, const Parameters& parameters, const char* op,
                               const std::string& input) {
  const char* mode = select_option("mode", parameters.get_integer(1, 0), {"CRD", "DCR"});
  return translation.emit(op, {input}, {{"blocksize", get_block_size(parameters)}, {"mode", mode}});
}

Blobs translate_pixel_shuffle(Translation& translation, const Parameters& parameters) {
  const Blob& input = translation.get_input_of_rank(3);
  return {input.derive_blob(emit_block_shuffle(translation, parameters, "DepthToSpace", input.tensor),
                            std::pow(get_block_size(parameters), -2))};
}

// ncnn drops an incomplete last block. SpaceToDepth instead requires a multiple of the block size, which lets an
// application pad an image to it.
Blobs translate_reorg(Translation& translation, const Parameters& parameters) {
  const Blob& input = translation.get_input_of_rank(3);
  return {input.derive_blob(emit_block_shuffle(translation, parameters, "SpaceToDepth", input.tensor),
                            std::pow(get_block_size(parameters), 2))};
}

Blobs translate_padding(Translation& translation, const Parameters& parameters) {
  const Blob& input = translation.get_input_of_rank(3);
  Integers pads;
  for (const int id : {7, 0, 2, 8, 1, 3}) pads.push_back(parameters.get_integer(id, 0));
  const char* mode = select_option("type", parameters.get_integer(4, 0), {"constant", "edge", "reflect"});
  const Names inputs{input.tensor, translation.add_integers(pads), translation.add_scalar(parameters.get_float(5, 0)),
                     translation.add_integers({1, 2, 3})};
  const std::string tensor = translation.emit("Pad", inputs, {{"mode", mode}});
  return {pads[0] == 0 && pads[3] == 0 ? input.derive_blob(tensor) : Blob{tensor}};
}

// Nearest sampling and reflection are unsupported: unlike ONNX, ncnn rounds ties up and reflects only once.
Blobs translate_grid_sample(Translation& translation, const Parameters& parameters) {
  const Blob& input = translation.get_input_of_rank(3);
  std::string grid = translation.get_input_of_rank(3, 1).tensor;
  if (parameters.get_flag(3)) grid = translation.emit("Transpose", {grid}, {{"perm", Integers{0, 2, 3, 1}}});
  const Attributes attributes{
      {"mode", select_option("sample_type", parameters.get_integer(0, 1), {nullptr, "linear"})},
      {"padding_mode", select_option("padding_mode", parameters.get_integer(1, 1), {nullptr, "zeros", "border"})},
      {"align_corners", parameters.get_integer(2, 0)}};
  return {input.derive_blob(translation.emit("GridSample", {input.tensor, grid}, attributes))};
}

std::string emit_sliding_pool(Translation& translation, const Parameters& parameters, const std::string& op,
                              std::string tensor) {
  assert(op == "MaxPool" || op == "AveragePool");
  const Integers kernel_shape = parameters.get_height_and_width(1, 0);
  const Integers strides = parameters.get_height_and_width(2, 1);
  Integers pads = parameters.get_height_and_width(3, 0);
  pads.insert(pads.end(), {parameters.get_integer(15, pads[0]), parameters.get_integer(14, pads[1])});
  const std::string mode =
      select_option("pad_mode", parameters.get_integer(5, 0), {"FULL", "VALID", "SAME_UPPER", "SAME_LOWER"});
  const bool has_same_padding = mode.starts_with("SAME");
  // ncnn's average always counts SAME padding.
  const bool counts_padding = (parameters.get_flag(6) || has_same_padding) && op == "AveragePool";
  Attributes attributes{
      {"kernel_shape", kernel_shape}, {"strides", strides}, {"count_include_pad", int64_t{counts_padding}}};
  if (has_same_padding) {
    if (pads != Integers(4, 0)) throw_unsupported("it has both SAME padding and explicit padding");
    attributes["auto_pad"] = mode;
  } else if (mode == "FULL" && counts_padding) {
    // FULL pads the end until the last window is complete. Unlike with ONNX's ceil_mode, the average counts it.
    for (const size_t axis : {0, 1}) pads[axis + 2] += strides[axis] - 1;
    tensor = translation.emit("Pad", {tensor, translation.add_integers(pads), "", translation.add_integers({2, 3})});
  } else {
    for (const size_t axis : {0, 1}) {
      if (mode == "FULL" && pads[axis + 2] + strides[axis] > kernel_shape[axis]) {
        throw_unsupported("its last window can lie entirely in the padding");
      }
    }
    attributes["pads"] = pads;
    attributes["ceil_mode"] = int64_t{mode == "FULL"};
  }
  return translation.emit(op, {tensor}, attributes);
}

Blobs translate_pooling(Translation& translation, const Parameters& parameters) {
  const Blob& input = translation.get_input_of_rank(3);
  const std::string op = select_option("pooling_type", parameters.get_integer(0, 0), {"MaxPool", "AveragePool"});
  const bool is_global = parameters.get_flag(4);
  const bool is_adaptive = parameters.get_flag(7);
  const Integers output_size = parameters.get_height_and_width(8, 0);
  if (!is_global && !is_adaptive) {
    return {input.derive_blob(emit_sliding_pool(translation, parameters, op, input.tensor))};
  }
  // Exporters write the window parameters even for global and adaptive pools, which ignore them.
  for (const int id : {1, 2, 3, 5, 6, 11, 12, 13, 14, 15}) parameters.ignore_parameter(id);
  if (is_global) {
    return {{translation.emit("Flatten", {translation.emit("Global" + op, {input.tensor})}), 1, input.input_channels}};
  }
  Names sizes;
  for (const int64_t axis : {0, 1}) {
    const int64_t size = output_size[axis];
    sizes.push_back(size == kAutoValue ? translation.emit_size(input, axis + 2) : translation.add_integers({size}));
  }
  return {input.derive_blob(translation.emit("Adaptive" + op, {input.tensor, translation.emit_list(sizes)}))};
}

}  // namespace

void add_resampling_layers(Translators& translators) {
  translators.insert({{"GridSample", translate_grid_sample},
                      {"Interp", translate_interp},
                      {"Padding", translate_padding},
                      {"PixelShuffle", translate_pixel_shuffle},
                      {"Pooling", translate_pooling},
                      {"Reorg", translate_reorg}});
}

}  // namespace octavo::ncnn
