// The in-memory form of a converted model. docs/arithmetic.md defines what each operator and instruction computes.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "format/image_port.h"
#include "format/instructions.h"
#include "format/operators.h"

namespace octavo::format {

enum class Storage : uint8_t { kQuantized, kFloat };

// One batch item of height x width x channels. Height and width are inferred from the input sizes (shapes.h).
struct Tensor {
  std::string name;
  Storage storage = Storage::kFloat;
  int32_t channel_count = 0;
  // A quantized element q is 0..255 and is read as the float `q - zero_point`. Float tensors have zero point 0.
  int32_t zero_point = 0;
  // The quantization scale. Only a float32 output port applies it; nodes have it folded into their own factors.
  float scale = 1;
  // The quantized value that a convolution reads out of bounds, per channel. Empty means the zero point.
  std::vector<uint8_t> padding_values;
  bool operator==(const Tensor&) const = default;
};

// An operand of an epilogue instruction. kTemporary is the value of the last kSaveTemporary.
struct Operand {
  enum class Kind : uint8_t { kNone, kConstant, kTensor, kTemporary };
  Kind kind = Kind::kNone;
  std::vector<float> constant;  // one value, or one per channel
  TensorId tensor = kNoTensor;  // from an earlier node, with the node's own size and channel count
  float tensor_scale = 1;       // multiplies the value read from `tensor`
  bool operator==(const Operand&) const = default;
};

// One float32 operation on the running value x of each element.
struct Instruction {
  using Kind = InstructionKind;
  Kind kind = Kind::kStore;
  Operand a;
  Operand b;
  int32_t qmin = 0;
  int32_t qmax = 0;
  std::vector<uint8_t> table;  // 256 entries
  int32_t table_zero_point = 0;
  TensorId tensor = kNoTensor;
  bool operator==(const Instruction&) const = default;
};

// The operator computes x for every output element. The epilogue's store instructions write the node's outputs.
struct Node {
  std::string name;
  Operator op;
  std::vector<TensorId> inputs;
  std::vector<Instruction> epilogue;  // ends with a store
  bool operator==(const Node&) const = default;
};

// An int8 element is the quantized value (0..255) minus 128.
enum class ElementType : uint8_t { kFloat32, kUint8, kInt8 };
enum class Layout : uint8_t { kChannelsFirst, kChannelsLast };

// The shape of a port's array in the API. A non-image input has a 1x1 tensor with all its elements as channels.
enum class PortForm : uint8_t {
  kImage,      // the batch and three dimensions in the port's layout, or an output's `shape` if it has one
  kBatched,    // the batch, then `shape`
  kUnbatched,  // `shape` alone; an input is broadcast over the batch
};

// How images map to a port, as the converter decided:
// value = (sample in 0..1 * range - mean[c]) / stddev[c].
struct ImageConvention {
  enum class Color : uint8_t { kDefault, kLuma, kEachChannel };
  float range = 0;            // 0 for the default, which is 1
  std::vector<float> mean;    // empty, or one per channel
  std::vector<float> stddev;  // empty, or one per channel
  bool bgr = false;
  bool limited_range = false;     // black is 16/255 and white 235/255 of the range, as in studio luma
  Color color = Color::kDefault;  // for a one-channel input: how a color image is processed
  MappingBasis basis = MappingBasis::kAssumed;
  std::string error_message;  // if not empty, the port takes only arrays, and this is the error message for an image
  bool is_quantized = false;  // of an input: a quantizer clamps it before any convolution
  float max_sample = 0;       // of an input: the model clips samples above this, with white as 1; 0 for no limit
  bool operator==(const ImageConvention&) const = default;
};

// An array that the caller passes or receives, in the source model's type and layout. Integer ports have quantized
// tensors and float32 inputs have float tensors. A float32 output may have either.
struct Port {
  std::string name;
  TensorId tensor = kNoTensor;
  ElementType type = ElementType::kFloat32;
  Layout layout = Layout::kChannelsFirst;
  PerAxis<int32_t> fixed_size;  // of an input: the only valid size, or 0 for a dynamic axis
  // The dimensions after the batch, if the source model reshapes the tensor. For an input they are constants.
  std::vector<SizeExpression> shape;
  ImageConvention image;
  PortForm form = PortForm::kImage;
  bool is_squeezed_image = false;  // an output whose `shape` differs from its layout only in dimensions of 1

  bool is_reshaped() const { return form != PortForm::kImage || !shape.empty(); }
  bool operator==(const Port&) const = default;
};

// The model accepts only the input sizes at which `difference` evaluates to zero.
struct SizeCondition {
  SizeExpression difference;
  std::string reason;
  bool operator==(const SizeCondition&) const = default;
};

// How an image is padded and tiled along one axis. Arrays ignore this.
struct ImageAxis {
  // The output length is scale_numerator / scale_denominator times the image length. If scale_numerator is 0, it is
  // the network's output length, and the other fields are unused.
  int32_t scale_numerator = 0;
  int32_t scale_denominator = 0;
  int32_t margin = 0;        // input pixels added at both ends, for convolutions without padding
  int32_t tile_overlap = 0;  // for a fixed size: input pixels that adjacent tiles share, margins excluded
  bool operator==(const ImageAxis&) const = default;
};

// Nodes are in execution order. Every tensor is an input or is stored by exactly one instruction.
struct Graph {
  std::string name;
  std::vector<Tensor> tensors;
  std::vector<Node> nodes;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<SizeCondition> conditions;
  int32_t fixed_batch = 0;  // the only valid batch size, or 0 if it is dynamic
  PerAxis<ImageAxis> image_geometry;
  bool operator==(const Graph&) const = default;
};

}  // namespace octavo::format
