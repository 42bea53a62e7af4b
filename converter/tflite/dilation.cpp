// TensorFlow decomposes a dilated convolution into SPACE_TO_BATCH_ND, an undilated convolution and BATCH_TO_SPACE_ND,
// and fuses them only for a static batch size. ONNX has neither operator, so they become a pad, a dilation and a crop.
#include <algorithm>
#include <cassert>

#include "converter/tflite/translation.h"

namespace octavo::tflite {
namespace {

using file::Code;

bool is_conv(const Operation* operation) {
  return operation != nullptr && (operation->opcode == Code::CONV_2D || operation->opcode == Code::DEPTHWISE_CONV_2D);
}

// Returns the consumer (`is_forward`) or producer of `operation`, skipping QUANTIZE and DEQUANTIZE. Returns null if
// a tensor in between has another consumer.
const Operation* find_adjacent_operation(const Translation& translation, const Operation* operation, bool is_forward) {
  constexpr int kMaxRescalings = 4;
  for (int i = 0; i <= kMaxRescalings; ++i) {
    if (operation->outputs.empty()) break;
    const TensorIndex edge_tensor = is_forward ? operation->outputs[0] : operation->get_input(0);
    const Operation* consumer = translation.find_sole_consumer(edge_tensor);
    if (consumer == nullptr || consumer->get_input(0) != edge_tensor) break;
    operation = is_forward ? consumer : translation.find_producer(edge_tensor);
    if (operation == nullptr || !operation->is_rescaling()) return operation;
  }
  return nullptr;
}

// `pad_pairs` is [[top, bottom], [left, right]]. Column 0 is the begin pads and column 1 the end pads.
std::string emit_pad_column(Translation& translation, TensorIndex pad_pairs, double column_index) {
  return translation.emit(
      "Gather",
      {translation.get_raw_tensor(pad_pairs), translation.add_constant({source::DataType::kInt64, {}, {column_index}})},
      {{"axis", int64_t{1}}});
}

}  // namespace

std::optional<Dilation> find_enclosing_dilation(const Translation& translation, const Operation& conv) {
  const Operation* space_to_batch = find_adjacent_operation(translation, &conv, false);
  const Operation* batch_to_space = find_adjacent_operation(translation, &conv, true);
  if (space_to_batch == nullptr || batch_to_space == nullptr || space_to_batch->opcode != Code::SPACE_TO_BATCH_ND ||
      batch_to_space->opcode != Code::BATCH_TO_SPACE_ND) {
    return std::nullopt;
  }
  Dilation dilation{translation.read_integers(space_to_batch->get_input(1)).value_or(Integers{})};
  if (dilation.factors.size() != 2 || translation.read_integers(batch_to_space->get_input(1)) != dilation.factors) {
    return std::nullopt;
  }
  const Integers pads = translation.read_integers(space_to_batch->get_input(2)).value_or(Integers{});
  const Integers crops = translation.read_integers(batch_to_space->get_input(2)).value_or(Integers{});
  if (pads.size() == 4 && crops.size() == 4) {
    for (const size_t i : {0, 2, 1, 3}) dilation.pads.push_back(pads[i] - crops[i]);
    if (std::ranges::min(dilation.pads) < 0) dilation.pads.clear();
  }
  return dilation;
}

void translate_batch_shuffle(Translation& translation, const Operation& operation) {
  assert(operation.opcode == Code::SPACE_TO_BATCH_ND || operation.opcode == Code::BATCH_TO_SPACE_ND);
  const bool is_space_to_batch = operation.opcode == Code::SPACE_TO_BATCH_ND;
  const Operation* conv = find_adjacent_operation(translation, &operation, is_space_to_batch);
  const std::optional<Dilation> dilation = is_conv(conv) ? find_enclosing_dilation(translation, *conv) : std::nullopt;
  if (!dilation) throw UnsupportedVariant{"outside a dilated convolution"};
  std::string value = translation.get_dequantized_tensor(operation.get_input(0));
  if (dilation->pads.empty()) {
    const std::string begin_pads = emit_pad_column(translation, operation.get_input(2), 0);
    const std::string end_pads = emit_pad_column(translation, operation.get_input(2), 1);
    if (is_space_to_batch) {
      const Names pads{translation.add_integers({0}), begin_pads, translation.add_integers({0, 0}), end_pads,
                       translation.add_integers({0})};
      value = translation.emit("Pad", {value, translation.emit("Concat", pads, {{"axis", int64_t{0}}})});
    } else {
      const std::string axes = translation.add_integers({1, 2});
      const std::string size = translation.emit("Gather", {translation.emit("Shape", {value}), axes});
      value = translation.emit("Slice", {value, begin_pads, translation.emit("Sub", {size, end_pads}), axes});
    }
  }
  translation.define_tensor(operation.outputs[0], value);
}

}  // namespace octavo::tflite
