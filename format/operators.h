// The operators and their attributes. docs/arithmetic.md defines what each computes.
// Each has get_traits(), and get_expressions() if it has size expressions.
#pragma once

#include <array>
#include <cstdint>
#include <variant>
#include <vector>

#include "format/size.h"
#include "format/size_expression.h"

namespace octavo::format {

// The properties of an operator that the validator, shape inference and the converter's passes use.
struct OperatorTraits {
  enum class InputKind : uint8_t {
    kNone,
    kOne,
    kConcatenated,   // any number of equal size, concatenated along the channels
    kAnySizes,       // any number
    kValuesAndGrid,  // values, and the grid of positions at which to sample them
    kQueriesKeysValues,
  };
  // How the output depends on the input values.
  enum class ValueBehavior : uint8_t {
    kSelection,       // each output is one of the inputs, so the operator commutes with quantization
    kHomogeneous,     // f(s * x) = s * f(x) for s > 0
    kScaleInvariant,  // f(s * x) = f(x) for s > 0
    kOther,
  };
  const char* name;
  InputKind input_kind;
  ValueBehavior value_behavior;
};
using InputKind = OperatorTraits::InputKind;
using ValueBehavior = OperatorTraits::ValueBehavior;

// The "same" modes ignore pad_begin and pad_end and pad for ceil(size / stride) outputs.
enum class Padding : uint8_t { kExplicit, kSameExtraAtEnd, kSameExtraAtBegin };

// The sliding window of a convolution or a pool along one axis.
struct WindowParams {
  int32_t kernel = 1;
  int32_t stride = 1;
  int32_t dilation = 1;
  int32_t pad_begin = 0;
  int32_t pad_end = 0;
  Padding padding = Padding::kExplicit;
  bool operator==(const WindowParams&) const = default;
};

// Convolves its inputs, concatenated along the channels; several inputs require group_count == 1.
// Weights are [out_channels][kernel y][kernel x][input channels / groups]; exactly one array is filled.
struct Conv {
  int32_t out_channels = 0;
  int32_t group_count = 1;
  PerAxis<WindowParams> window;
  std::vector<int8_t> weights;             // requires quantized inputs
  std::vector<int8_t> weight_zero_points;  // one per output channel, or empty for all zero
  std::vector<float> float_weights;        // the inputs are all quantized or all float
  std::vector<float> scale;                // one per output channel
  std::vector<float> bias;                 // one per output channel

  OperatorTraits get_traits() const { return {"Conv", InputKind::kConcatenated, ValueBehavior::kOther}; }
  bool operator==(const Conv&) const = default;
};

// The identity: passes its input to the epilogue.
struct Pointwise {
  OperatorTraits get_traits() const { return {"Pointwise", InputKind::kOne, ValueBehavior::kSelection}; }
  bool operator==(const Pointwise&) const = default;
};

// Concat, channel slice, channel shuffle, pixel shuffle and nearest upsampling by an integer factor. With the inputs
// (of equal size, storage and zero point) concatenated along the channels, and before the crop,
//   out[y * block.y + dy][x * block.x + dx][c] = in[y][x][source_channels[(dy * block.x + dx) * out channels + c]].
struct Rearrange {
  PerAxis<int32_t> block{1, 1};
  std::vector<int32_t> source_channels;
  PerAxis<int32_t> crop_begin;
  PerAxis<int32_t> crop_end;

  OperatorTraits get_traits() const { return {"Rearrange", InputKind::kConcatenated, ValueBehavior::kSelection}; }
  bool operator==(const Rearrange&) const = default;
};

// Pad, crop and strided slice: output index i reads input index start + i * stride.
struct PadSlice {
  enum class Border : uint8_t { kConstant, kReflect, kEdge };
  PerAxis<SizeExpression> start;
  PerAxis<SizeExpression> size;
  PerAxis<int32_t> stride{1, 1};
  Border border = Border::kConstant;
  float constant = 0;  // for a quantized input, an integer `q - zero_point`

  static auto get_expressions(auto& op) { return std::array{&op.start.y, &op.start.x, &op.size.y, &op.size.x}; }
  OperatorTraits get_traits() const { return {"PadSlice", InputKind::kOne, ValueBehavior::kSelection}; }
  bool operator==(const PadSlice&) const = default;
};

// The attributes mean what they mean in ONNX's Resize. Resizing a 1x1 tensor broadcasts it.
struct Resize {
  enum class Filter : uint8_t { kNearest, kLinear, kCubic };
  enum class Coordinates : uint8_t {
    kHalfPixel,
    kPytorchHalfPixel,
    kHalfPixelSymmetric,
    kAlignCorners,
    kAsymmetric,
    kTfHalfPixelForNearest,
  };
  enum class Nearest : uint8_t { kRoundPreferFloor, kRoundPreferCeil, kFloor, kCeil };
  enum class Rule : uint8_t { kOnnx, kPytorch, kTflite };  // the framework whose rounding selects the samples
  PerAxis<SizeExpression> size;
  PerAxis<float> scale;  // maps coordinates; 0 stands for output size / input size
  Filter filter = Filter::kNearest;
  Coordinates coordinates = Coordinates::kHalfPixel;
  Nearest nearest = Nearest::kRoundPreferFloor;
  float cubic_coefficient = -0.75F;
  bool exclude_outside = false;
  // The nearest filter of PyTorch and TFLite multiplies where ONNX's divides. With their rules `scale` is that factor,
  // in input pixels per output pixel, and `nearest` is unused.
  Rule rule = Rule::kOnnx;

  static auto get_expressions(auto& op) { return std::array{&op.size.y, &op.size.x}; }
  OperatorTraits get_traits() const {
    return {"Resize", InputKind::kOne,
            filter == Filter::kNearest ? ValueBehavior::kSelection : ValueBehavior::kHomogeneous};
  }
  bool operator==(const Resize&) const = default;
};

enum class Reduction : uint8_t { kMax, kAverage };

constexpr ValueBehavior get_value_behavior(Reduction reduction) {
  return reduction == Reduction::kMax ? ValueBehavior::kSelection : ValueBehavior::kHomogeneous;
}

// Dilation is 1, and every window contains at least one input pixel.
struct Pool {
  Reduction reduction = Reduction::kMax;
  PerAxis<WindowParams> window;
  bool ceil_mode = false;
  bool count_padding = false;

  OperatorTraits get_traits() const { return {"Pool", InputKind::kOne, get_value_behavior(reduction)}; }
  bool operator==(const Pool&) const = default;
};

// Reduces the entire image to 1x1, averaging in fixed point. Only files of format 1 contain it: the converter writes
// CellPool, whose sums are exact at any magnitude.
struct GlobalPool {
  Reduction reduction = Reduction::kAverage;

  OperatorTraits get_traits() const { return {"GlobalPool", InputKind::kOne, get_value_behavior(reduction)}; }
  bool operator==(const GlobalPool&) const = default;
};

// Softmax over each group of `class_count` consecutive channels.
struct Softmax {
  int32_t class_count = 0;

  OperatorTraits get_traits() const { return {"Softmax", InputKind::kOne, ValueBehavior::kOther}; }
  bool operator==(const Softmax&) const = default;
};

// For a detector's head: concatenates the elements of all inputs (equal storage and zero point, any sizes) into one row
// of pixels with `channel_count` channels. Each input's channel count is a multiple of `channel_count`.
struct Flatten {
  int32_t channel_count = 0;

  OperatorTraits get_traits() const { return {"Flatten", InputKind::kAnySizes, ValueBehavior::kSelection}; }
  bool operator==(const Flatten&) const = default;
};

// Reduces each group of `group_size` consecutive channels to one value. An index is relative to its group.
struct ReduceChannels {
  enum class Kind : uint8_t { kSum, kMax, kMin, kArgMax, kArgMin };
  Kind kind = Kind::kSum;
  int32_t group_size = 0;

  OperatorTraits get_traits() const {
    const bool returns_index = kind == Kind::kArgMax || kind == Kind::kArgMin;
    const ValueBehavior reduction_behavior =
        kind == Kind::kSum ? ValueBehavior::kHomogeneous : ValueBehavior::kSelection;
    return {"ReduceChannels", InputKind::kOne, returns_index ? ValueBehavior::kScaleInvariant : reduction_behavior};
  }
  bool operator==(const ReduceChannels&) const = default;
};

// Layer norm over each group of `group_size` consecutive channels, or RMS norm if `subtract_mean` is false. The
// epilogue applies gain and bias.
struct NormalizeChannels {
  int32_t group_size = 0;
  float epsilon = 0;  // added to the variance of the input, which is not multiplied by the tensor's scale
  bool subtract_mean = true;

  OperatorTraits get_traits() const { return {"NormalizeChannels", InputKind::kOne, ValueBehavior::kScaleInvariant}; }
  bool operator==(const NormalizeChannels&) const = default;
};

// Adaptive pooling to a fixed number of bins per axis; a count of 0 leaves that axis unchanged. It runs as a global
// reduction, so its input is never materialized.
struct CellPool {
  Reduction reduction = Reduction::kAverage;
  PerAxis<int32_t> bin_counts{1, 1};

  OperatorTraits get_traits() const { return {"CellPool", InputKind::kOne, get_value_behavior(reduction)}; }
  bool operator==(const CellPool&) const = default;
};

// Adaptive pooling to a size that depends on the image size, so that the bins stay small.
struct AdaptivePool {
  Reduction reduction = Reduction::kAverage;
  PerAxis<SizeExpression> size;

  static auto get_expressions(auto& op) { return std::array{&op.size.y, &op.size.x}; }
  OperatorTraits get_traits() const { return {"AdaptivePool", InputKind::kOne, get_value_behavior(reduction)}; }
  bool operator==(const AdaptivePool&) const = default;
};

// Samples the first input at the positions in the second, as ONNX's GridSample does. The second contains an x and a y
// in -1..1 for each channel group, and determines the output size.
struct GridSample {
  enum class Filter : uint8_t { kNearest, kLinear };
  enum class Border : uint8_t { kZeros, kEdge, kReflect };
  int32_t group_count = 1;
  Filter filter = Filter::kLinear;
  Border border = Border::kZeros;
  bool align_corners = false;

  OperatorTraits get_traits() const { return {"GridSample", InputKind::kValuesAndGrid, ValueBehavior::kHomogeneous}; }
  bool operator==(const GridSample&) const = default;
};

// A constant that differs from pixel to pixel. The values are [y][x][channel].
struct FixedImage {
  Size size;
  int32_t channel_count = 0;
  std::vector<float> values;

  OperatorTraits get_traits() const { return {"FixedImage", InputKind::kNone, ValueBehavior::kOther}; }
  bool operator==(const FixedImage&) const = default;
};

// A coordinate grid, or a size as a value: each channel is offset + y * slope.y + x * slope.x, without truncation.
struct Ramp {
  struct Plane {
    SizeExpression offset;
    PerAxis<SizeExpression> slope;
    bool operator==(const Plane&) const = default;
  };
  PerAxis<SizeExpression> size;
  std::vector<Plane> planes;

  static auto get_expressions(auto& op) {
    std::vector expressions{&op.size.y, &op.size.x};
    for (auto& plane : op.planes)
      expressions.insert(expressions.end(), {&plane.offset, &plane.slope.y, &plane.slope.x});
    return expressions;
  }
  OperatorTraits get_traits() const { return {"Ramp", InputKind::kNone, ValueBehavior::kOther}; }
  bool operator==(const Ramp&) const = default;
};

// The windows of WindowAttention along one axis. Window i contains the queries from i * query_count + query_offset on,
// and they attend to the keys from i * key_stride + key_offset on. The keys' size is the queries' size / query_count *
// key_stride, and query_count must divide the queries' size.
struct AttentionWindow {
  int32_t query_count = 1;   // 0 on both axes: all queries attend to all keys, whatever their sizes, without a bias
  int32_t query_offset = 0;  // in (-query_count, 0]
  int32_t key_count = 1;
  int32_t key_stride = 1;
  int32_t key_offset = 0;  // in (-key_count, 0], and negative if query_offset is
  bool operator==(const AttentionWindow&) const = default;
};

// Multi-head attention between the pixels of each window: softmax(scale * Q K^T + bias) V. The inputs are Q, K and V,
// and each head owns an equal, consecutive part of the channels of each. The output has Q's size and V's channels.
struct WindowAttention {
  // What a key outside the image is: absent, as after a masked cyclic shift, or a pixel whose K and V are zero.
  enum class Border : uint8_t { kExcluded, kZeros };
  PerAxis<AttentionWindow> window;
  Border border = Border::kExcluded;
  std::vector<float> scale;  // one per head
  // Empty, or [head][query y][query x][key y][key x] by position in the window. If is_bias_relative, it is
  // [head][key y - query y + query_count - 1][key x - query x + query_count - 1].
  std::vector<float> bias;
  bool is_bias_relative = false;

  bool is_global() const { return window.y.query_count == 0; }
  OperatorTraits get_traits() const {
    return {"WindowAttention", InputKind::kQueriesKeysValues, ValueBehavior::kOther};
  }
  bool operator==(const WindowAttention&) const = default;
};

// Multi-head attention between channels: in each group of pixels, output channel i of a head is the sum over j of
// softmax_j(scale * dot(Q_i, K_j)) * V_j, where the dot product runs over the group's pixels. The inputs are Q, K and
// V, of equal size and channel count.
struct ChannelAttention {
  // kPhases: a group contains the pixels with equal coordinates modulo `period`. {1, 1} is the entire image.
  // kWindows: a group is a rectangle of `period` pixels. In both cases `period` must divide the size.
  enum class Grouping : uint8_t { kPhases, kWindows };
  Grouping grouping = Grouping::kPhases;
  PerAxis<int32_t> period{1, 1};
  std::vector<float> scale;  // one per head
  // If set, each Q_i and K_j is first divided by max(its Euclidean norm over the group, epsilon).
  bool is_normalized = false;
  float query_epsilon = 0;
  float key_epsilon = 0;

  OperatorTraits get_traits() const {
    return {"ChannelAttention", InputKind::kQueriesKeysValues, ValueBehavior::kOther};
  }
  bool operator==(const ChannelAttention&) const = default;
};

// Permutes the rows and the columns, which turns grid attention into window attention. Along an axis of length
// part_count * n, output index j * part_count + i reads input index i * n + j. is_inverse swaps input and output.
// part_count must divide the size.
struct Interleave {
  PerAxis<int32_t> part_count{1, 1};
  bool is_inverse = false;

  OperatorTraits get_traits() const { return {"Interleave", InputKind::kOne, ValueBehavior::kSelection}; }
  bool operator==(const Interleave&) const = default;
};

using Operator = std::variant<Conv, Pointwise, Rearrange, PadSlice, Resize, Pool, GlobalPool, Softmax, Flatten,
                              ReduceChannels, NormalizeChannels, CellPool, AdaptivePool, GridSample, FixedImage, Ramp,
                              WindowAttention, ChannelAttention, Interleave>;

inline OperatorTraits get_traits(const Operator& op) {
  return std::visit([](const auto& alternative) { return alternative.get_traits(); }, op);
}

// Calls `visitor` on each size expression of the operator in the variant `op`.
template <class Variant, class Visitor>
void for_each_size_expression(Variant& op, Visitor&& visitor) {
  const auto visit_expressions = [&](auto& alternative) {
    if constexpr (requires { alternative.get_expressions(alternative); }) {
      for (auto* expression : alternative.get_expressions(alternative)) visitor(*expression);
    }
  };
  std::visit(visit_expressions, op);
}

}  // namespace octavo::format
