#include <algorithm>

#include "tests/random/graph_builder.h"

namespace octavo::testing {
namespace {

using namespace format;
using Term = SizeTerm::Kind;

SizeExpression append_term(SizeExpression expression, Term kind, double operand) {
  expression.insert(expression.end(), {{Term::kConstant, operand}, {kind}});
  return expression;
}

SizeExpression append_term(SizeExpression expression, Term kind) {
  expression.push_back({kind});
  return expression;
}

class OperatorGenerator {
 public:
  OperatorGenerator(RandomGraphBuilder& builder, TensorId input)
      : builder_(builder),
        random_(builder.random),
        input_(builder.graph.tensors[input]),
        size_(builder.values[input].size),
        inputs_{input} {}

  Node generate_node() {
    Operator op = builder_.uses_typical_layers && random_.draw_bool(65) ? make_conv() : draw_any_operator();
    return {"", std::move(op), inputs_, {}};
  }

 private:
  Operator draw_any_operator() {
    const int selector = random_.draw_index(126);
    if (selector < 40) return make_conv();
    if (selector < 48) return Pointwise{};
    if (selector < 61) return make_rearrange();
    if (selector < 70) return make_pad_slice();
    if (selector < 82) return make_resize();
    if (selector < 90) return make_pool();
    if (selector < 94) return GlobalPool{random_.draw_enum(Reduction::kAverage)};
    if (selector < 97)
      return Softmax{random_.draw_bool(50) ? input_.channel_count : draw_divisor(input_.channel_count)};
    if (selector < 100) return make_flatten();
    if (selector < 105) return ReduceChannels{random_.draw_enum(ReduceChannels::Kind::kArgMin), draw_group_size()};
    if (selector < 109)
      return NormalizeChannels{draw_group_size(), random_.draw_choice({0.F, 1e-5F, 3.F}), random_.draw_bool(70)};
    if (selector < 114) return CellPool{random_.draw_enum(Reduction::kAverage), {draw_bin_count(), draw_bin_count()}};
    if (selector < 117) return make_adaptive_pool();
    if (selector < 121) return make_grid_sample();
    return selector < 123 ? make_fixed_image() : make_ramp();
  }

  int32_t draw_group_size() {
    return random_.draw_bool(60) ? input_.channel_count : draw_divisor(input_.channel_count);
  }
  int32_t draw_bin_count() { return random_.draw_choice({0, 1, 1, random_.draw_int(2, 7)}); }

  Operator make_adaptive_pool() {
    AdaptivePool pool{random_.draw_enum(Reduction::kAverage), draw_tensor_size()};
    if (random_.draw_bool(30)) return pool;
    const auto divide_length = [&](const SizeExpression& length) {
      return append_term(append_term(length, Term::kDivide, random_.draw_choice({2, 3, 8})), Term::kMax, 1);
    };
    pool.size = {divide_length(get_size_expressions(inputs_[0]).y), divide_length(get_size_expressions(inputs_[0]).x)};
    return pool;
  }

  // Adds a node that computes a sampling grid from a random tensor, scaled to lie in and around the image.
  TensorId add_positions(int32_t groups) {
    const TensorId source_tensor =
        random_.draw_element(builder_.find_tensors([](const Tensor&, Size) { return true; }));
    Rearrange channel_selection{.source_channels = std::vector<int32_t>(2 * groups)};
    for (int32_t& source : channel_selection.source_channels)
      source = random_.draw_index(builder_.graph.tensors[source_tensor].channel_count);
    Node node{"positions", channel_selection, {source_tensor}};
    reference::FeatureMap x =
        reference::apply_operator(builder_.graph, node, builder_.values, builder_.values[source_tensor].size);
    add_scaling_epilogue(builder_, node, std::move(x), random_.draw_choice({0.5F, 0.5F, 3.F}));
    builder_.graph.nodes.push_back(node);
    return node.epilogue.back().tensor;
  }

  Operator make_grid_sample() {
    inputs_.push_back(add_positions(draw_divisor(input_.channel_count)));
    return GridSample{builder_.graph.tensors[inputs_[1]].channel_count / 2,
                      random_.draw_bool(75) ? GridSample::Filter::kLinear : GridSample::Filter::kNearest,
                      random_.draw_enum(GridSample::Border::kReflect), random_.draw_bool(50)};
  }

  Operator make_fixed_image() {
    if (int64_t{size_.y} * size_.x * input_.channel_count > builder_.max_weight_count) return Pointwise{};
    inputs_.clear();
    FixedImage image{size_, input_.channel_count,
                     std::vector<float>(size_t{1} * size_.y * size_.x * input_.channel_count)};
    for (float& value : image.values) value = random_.draw_float(-50, 50);
    return image;
  }

  Operator make_ramp() {
    Ramp ramp{draw_tensor_size(), std::vector<Ramp::Plane>(random_.draw_choice({1, 2, 5}))};
    const auto draw_coefficient = [&] {
      const double factor = random_.draw_float(-2, 2);
      return random_.draw_bool(50) ? make_size_constant(factor)
                                   : append_term(draw_tensor_size().x, Term::kMultiply, factor / 10);
    };
    for (Ramp::Plane& plane : ramp.planes) plane = {draw_coefficient(), {draw_coefficient(), draw_coefficient()}};
    inputs_.clear();
    return ramp;
  }

  int32_t draw_divisor(int32_t number) {
    int32_t divisor = random_.draw_int(1, number);
    while (number % divisor != 0) ++divisor;
    return divisor;
  }

  template <class Predicate>
  void add_random_inputs(int percent, Predicate predicate) {
    const std::vector<TensorId> candidates = builder_.find_tensors(predicate);
    while (inputs_.size() < 5 && random_.draw_bool(percent)) inputs_.push_back(random_.draw_element(candidates));
    random_.shuffle(inputs_);
  }

  bool has_same_encoding(const Tensor& tensor) const {
    return tensor.storage == input_.storage && tensor.zero_point == input_.zero_point;
  }

  int32_t count_input_channels() const {
    int32_t channel_count = 0;
    for (const TensorId id : inputs_) channel_count += builder_.graph.tensors[id].channel_count;
    return channel_count;
  }

  // The padding is large enough for at least one output.
  WindowParams draw_irregular_window(int32_t length, bool is_pool) {
    WindowParams window;
    window.kernel = random_.draw_int(1, random_.draw_choice({3, 5, 9}));
    window.stride = random_.draw_choice({1, 1, 2, 2, 3, 4});
    window.dilation = is_pool ? 1 : random_.draw_choice({1, 1, 1, 2, 3});
    window.padding = random_.draw_bool(70) ? Padding::kExplicit : random_.draw_enum(Padding::kSameExtraAtBegin);
    const int32_t extent = (window.kernel - 1) * window.dilation + 1;
    const int32_t max_padding = is_pool ? extent - 1 : random_.draw_choice({0, extent / 2, extent + 1});
    window.pad_begin = random_.draw_int(0, max_padding);
    window.pad_end = std::max(random_.draw_int(0, max_padding), extent - length - window.pad_begin);
    return window;
  }

  PerAxis<WindowParams> draw_conv_windows() {
    if (random_.draw_bool(builder_.uses_typical_layers ? 5 : 45))
      return {draw_irregular_window(size_.y, false), draw_irregular_window(size_.x, false)};
    WindowParams window;
    window.kernel =
        random_.draw_bool(builder_.uses_typical_layers ? 65 : 30) ? 3 : random_.draw_choice({1, 1, 1, 3, 5, 5, 7, 9});
    window.stride = random_.draw_bool(12) ? 2 : 1;
    window.dilation = random_.draw_bool(6) ? 2 : 1;
    const bool is_unpadded = random_.draw_bool(8) && std::min(size_.y, size_.x) >= window.kernel * window.dilation;
    window.pad_begin = window.pad_end = is_unpadded ? 0 : window.kernel / 2 * window.dilation;
    return {window, window};
  }

  // Extreme weights saturate 16-bit pair sums and Winograd transforms; small ones select the fast paths.
  std::vector<int8_t> draw_int8_weights(size_t weight_count) {
    std::vector<int8_t> weights(weight_count);
    const int distribution_index = random_.draw_index(8);
    const int bound = random_.draw_choice({1, 7, 31, 63, 64, 65});
    const int extreme_weight = random_.draw_choice({-128, 127});
    const auto draw_weight = [&] {
      if (distribution_index == 0) return random_.draw_choice({-128, 127});
      if (distribution_index == 1) return random_.draw_bool(97) ? extreme_weight : 0;
      if (distribution_index == 2) return random_.draw_bool(99) ? random_.draw_int(-9, 9) : extreme_weight;
      if (distribution_index == 3) return random_.draw_bool(80) ? 0 : random_.draw_int(-127, 127);
      return distribution_index < 6 ? random_.draw_int(-bound, bound) : random_.draw_int(-128, 127);
    };
    for (int8_t& weight : weights) weight = static_cast<int8_t>(draw_weight());
    return weights;
  }

  Operator make_conv() {
    Conv conv;
    conv.window = draw_conv_windows();
    const auto same_size_tensors = builder_.find_tensors([&](const Tensor&, Size size) { return size == size_; });
    conv.out_channels = random_.draw_bool(builder_.uses_typical_layers ? 60 : 35)
                            ? builder_.graph.tensors[random_.draw_element(same_size_tensors)].channel_count
                            : builder_.draw_channel_count();
    if (random_.draw_bool(builder_.uses_typical_layers ? 6 : 12)) {
      conv.group_count = input_.channel_count;
      conv.out_channels = conv.group_count * random_.draw_choice({1, 1, 1, 2, 3});
    } else if (random_.draw_bool(builder_.uses_typical_layers ? 3 : 12)) {
      conv.group_count = draw_divisor(input_.channel_count);
      conv.out_channels = std::max(1, conv.out_channels / conv.group_count) * conv.group_count;
    } else {
      add_random_inputs(
          22, [&](const Tensor& tensor, Size size) { return size == size_ && tensor.storage == input_.storage; });
    }
    const bool is_quantized =
        input_.storage == Storage::kQuantized && random_.draw_bool(builder_.uses_typical_layers ? 97 : 88);
    const int64_t weight_count = int64_t{conv.out_channels} * conv.window.y.kernel * conv.window.x.kernel *
                                 (count_input_channels() / conv.group_count);
    if (weight_count > builder_.max_weight_count ||
        weight_count * size_.y * size_.x * (is_quantized ? 1 : 8) > builder_.max_multiply_adds) {
      inputs_.resize(1);
      return Pointwise{};
    }
    if (is_quantized) {
      conv.weights = draw_int8_weights(weight_count);
      if (random_.draw_bool(builder_.uses_typical_layers ? 5 : 20))
        conv.weight_zero_points = draw_int8_weights(conv.out_channels);
    } else {
      conv.float_weights.resize(weight_count);
      for (float& weight : conv.float_weights) weight = random_.draw_float(-1, 1);
    }
    conv.scale.assign(conv.out_channels, 1);
    conv.bias.assign(conv.out_channels, 0);
    return conv;
  }

  Operator make_rearrange() {
    add_random_inputs(35, [&](const Tensor& tensor, Size size) { return size == size_ && has_same_encoding(tensor); });
    const int32_t input_channel_count = count_input_channels();
    Rearrange op;
    if (random_.draw_bool(60)) op.block.y = op.block.x = random_.draw_int(2, 4);
    if (random_.draw_bool(20)) op.block = {random_.draw_int(1, 4), random_.draw_int(1, 4)};
    const int32_t phase_count = op.block.y * op.block.x;

    enum class Pattern : uint8_t { kPixelShuffle, kDepthToSpace, kRepeat, kSlice, kArbitrary };
    const Pattern pattern = input_channel_count < phase_count
                                ? random_.draw_choice({Pattern::kRepeat, Pattern::kArbitrary})
                                : random_.draw_enum(Pattern::kArbitrary);
    const int32_t channel_count = pattern <= Pattern::kDepthToSpace ? input_channel_count / phase_count
                                  : pattern == Pattern::kRepeat     ? input_channel_count
                                                                    : random_.draw_int(1, input_channel_count);
    const int32_t first_channel = random_.draw_int(0, input_channel_count - channel_count);
    for (int32_t phase = 0; phase < phase_count; ++phase) {
      for (int32_t c = 0; c < channel_count; ++c) {
        op.source_channels.push_back(pattern == Pattern::kPixelShuffle   ? c * phase_count + phase
                                     : pattern == Pattern::kDepthToSpace ? phase * channel_count + c
                                     : pattern == Pattern::kArbitrary    ? random_.draw_index(input_channel_count)
                                                                         : first_channel + c);
      }
    }
    if (random_.draw_bool(35)) {
      const auto draw_crop = [&](int32_t length) { return random_.draw_int(0, std::min(5, (length - 1) / 2)); };
      op.crop_begin = {draw_crop(size_.y * op.block.y), draw_crop(size_.x * op.block.x)};
      op.crop_end = {draw_crop(size_.y * op.block.y), draw_crop(size_.x * op.block.x)};
    }
    return op;
  }

  PerAxis<SizeExpression> get_size_expressions(TensorId tensor) const {
    return {{{Term::kHeight, 0, tensor}}, {{Term::kWidth, 0, tensor}}};
  }

  // Reusing an earlier tensor's size lets branches merge again.
  PerAxis<SizeExpression> draw_tensor_size() {
    return get_size_expressions(random_.draw_element(builder_.find_tensors([](const Tensor&, Size) { return true; })));
  }

  Operator make_pad_slice() {
    PadSlice pad_slice;
    pad_slice.border = random_.draw_enum(PadSlice::Border::kEdge);
    if (random_.draw_bool(50)) {
      pad_slice.constant = input_.storage == Storage::kQuantized
                               ? static_cast<float>(random_.draw_index(256) - input_.zero_point)
                               : random_.draw_float(-3, 3);
    }
    const auto draw_axis = [&](const SizeExpression& length, SizeExpression& start, SizeExpression& size,
                               int32_t& stride) {
      const int max_offset = random_.draw_choice({0, 2, 6, 40});
      const int first_index = random_.draw_int(-max_offset, max_offset / 2);
      stride = random_.draw_choice({1, 1, 1, 2, 3});
      start =
          random_.draw_bool(10) ? append_term(length, Term::kSubtract, max_offset) : make_size_constant(first_index);
      size = append_term(length, Term::kAdd, random_.draw_int(-max_offset / 2, max_offset) - first_index);
      size = append_term(append_term(append_term(size, Term::kDivide, stride), Term::kCeil), Term::kMax, 1);
    };
    draw_axis(get_size_expressions(inputs_[0]).y, pad_slice.start.y, pad_slice.size.y, pad_slice.stride.y);
    draw_axis(get_size_expressions(inputs_[0]).x, pad_slice.start.x, pad_slice.size.x, pad_slice.stride.x);
    if (random_.draw_bool(30)) pad_slice.size = draw_tensor_size();
    return pad_slice;
  }

  Operator make_resize() {
    Resize resize;
    resize.filter = random_.draw_enum(Resize::Filter::kCubic);
    resize.coordinates = random_.draw_enum(Resize::Coordinates::kTfHalfPixelForNearest);
    resize.nearest = random_.draw_enum(Resize::Nearest::kCeil);
    resize.cubic_coefficient = random_.draw_choice({-0.75F, -0.5F});
    resize.exclude_outside = random_.draw_bool(30);
    if (random_.draw_bool(40)) resize.rule = random_.draw_enum(Resize::Rule::kTflite);
    if (size_ == Size{1, 1} || random_.draw_bool(45)) {
      resize.size = draw_tensor_size();
      return resize;
    }
    const auto draw_factor = [&] {
      return random_.draw_choice({2.F, 2.F, 3.F, 4.F, 0.5F, 0.25F, 1.F, random_.draw_float(0.1F, 3)});
    };
    resize.scale.y = draw_factor();
    resize.scale.x = random_.draw_bool(70) ? resize.scale.y : draw_factor();
    const auto scale_length = [&](const SizeExpression& length, float scale) {
      const SizeExpression product = append_term(append_term(length, Term::kMultiply, scale), Term::kToFloat32);
      const SizeExpression integer_length = append_term(product, random_.draw_choice({Term::kFloor, Term::kTruncate}));
      return append_term(append_term(integer_length, Term::kMax, 1), Term::kMin, 100000);
    };
    resize.size = {scale_length(get_size_expressions(inputs_[0]).y, resize.scale.y),
                   scale_length(get_size_expressions(inputs_[0]).x, resize.scale.x)};
    if (resize.filter == Resize::Filter::kNearest && resize.rule != Resize::Rule::kOnnx) {
      resize.scale = {1 / resize.scale.y, 1 / resize.scale.x};
    }
    return resize;
  }

  Operator make_pool() {
    Pool pool{random_.draw_enum(Reduction::kAverage),
              {draw_irregular_window(size_.y, true), draw_irregular_window(size_.x, true)},
              random_.draw_bool(40),
              random_.draw_bool(50)};
    if (random_.draw_bool(30) && std::min(size_.y, size_.x) >= 2) pool.window.y = pool.window.x = WindowParams{2, 2};
    return pool;
  }

  Operator make_flatten() {
    const int32_t channel_count = draw_divisor(input_.channel_count);
    add_random_inputs(55, [&](const Tensor& tensor, Size) {
      return has_same_encoding(tensor) && tensor.channel_count % channel_count == 0;
    });
    return Flatten{channel_count};
  }

  RandomGraphBuilder& builder_;
  Random& random_;
  Tensor input_;
  Size size_;
  std::vector<TensorId> inputs_;
};

}  // namespace

SizeExpression make_size_constant(double value) { return {{Term::kConstant, value}}; }

Node make_random_operator(RandomGraphBuilder& builder, TensorId input) {
  if (builder.random.draw_bool(4)) return make_random_attention(builder, input);
  return OperatorGenerator(builder, input).generate_node();
}

}  // namespace octavo::testing
