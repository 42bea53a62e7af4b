// Random attention operators, and the nodes that give them inputs of matching sizes and channel counts.
#include <algorithm>

#include "tests/random/graph_builder.h"

namespace octavo::testing {
namespace {

using namespace format;

class AttentionGenerator {
 public:
  AttentionGenerator(RandomGraphBuilder& builder, TensorId source)
      : builder_(builder),
        random_(builder.random),
        source_(source),
        is_small_(builder.max_element_count < 1000),
        head_count_(random_.draw_int(1, is_small_ ? 2 : 3)),
        is_integer_(random_.draw_bool(55)) {}

  Node generate_node() {
    const int selector = random_.draw_index(10);
    if (selector < 5) return make_window_attention();
    if (selector < 9) return make_channel_attention();
    const Interleave op{draw_period(), random_.draw_bool(50)};
    return {"", op, {add_input(add_resized_source(op.part_count, op.part_count), draw_depth())}};
  }

 private:
  int32_t draw_extent() { return is_small_ ? random_.draw_int(1, 3) : random_.draw_choice({1, 2, 3, 4, 5, 8}); }
  Size draw_period() { return {draw_extent(), draw_extent()}; }
  int32_t draw_depth() { return random_.draw_int(1, is_small_ ? 3 : random_.draw_choice({4, 12, 35})); }

  TensorId add_node(Operator op, TensorId input, Size size, Storage storage) {
    Node node{"attention input", std::move(op), {input}};
    reference::FeatureMap x = reference::apply_operator(builder_.graph, node, builder_.values, size);
    add_scaling_epilogue(builder_, node, std::move(x), 40, storage);
    builder_.graph.nodes.push_back(node);
    return node.epilogue.back().tensor;
  }

  // Pads or crops the source to `stride` pixels for each started `period`, with at most max_count periods per axis.
  TensorId add_resized_source(Size period, Size stride, Size max_count = {5, 30}) {
    using Term = SizeTerm::Kind;
    const auto make_length = [&](Term kind, double axis_period, double axis_stride, double axis_max_count) {
      return SizeExpression{{kind, 0, source_},
                            {Term::kConstant, axis_period},
                            {Term::kDivide},
                            {Term::kCeil},
                            {Term::kConstant, axis_max_count},
                            {Term::kMin},
                            {Term::kConstant, axis_stride},
                            {Term::kMultiply}};
    };
    const PadSlice op{.start = {make_size_constant(0), make_size_constant(0)},
                      .size = {make_length(Term::kHeight, period.y, stride.y, max_count.y),
                               make_length(Term::kWidth, period.x, stride.x, max_count.x)},
                      .border = PadSlice::Border::kReflect};
    const Size source_size = builder_.values[source_].size;
    const Size size{std::min((source_size.y + period.y - 1) / period.y, max_count.y) * stride.y,
                    std::min((source_size.x + period.x - 1) / period.x, max_count.x) * stride.x};
    return add_node(op, source_, size, random_.draw_bool(70) ? Storage::kQuantized : Storage::kFloat);
  }

  TensorId add_input(TensorId tensor, int32_t depth) {
    Rearrange selection{.source_channels = std::vector<int32_t>(depth * head_count_)};
    for (int32_t& channel : selection.source_channels)
      channel = random_.draw_index(builder_.graph.tensors[tensor].channel_count);
    return add_node(selection, tensor, builder_.values[tensor].size,
                    is_integer_ || random_.draw_bool(30) ? Storage::kQuantized : Storage::kFloat);
  }

  std::vector<float> draw_values(size_t count, float magnitude) {
    std::vector<float> values(count);
    for (float& value : values) value = random_.draw_float(-magnitude, magnitude);
    return values;
  }

  AttentionWindow draw_window() {
    AttentionWindow window{.query_count = draw_extent()};
    window.key_stride = random_.draw_bool(70) ? window.query_count : draw_extent();
    window.key_count = window.key_stride + (random_.draw_bool(70) ? 0 : random_.draw_int(1, 3));
    window.key_offset = -random_.draw_index(window.key_count);
    if (window.key_offset < 0) window.query_offset = -random_.draw_index(window.query_count);
    return window;
  }

  Node make_window_attention() {
    WindowAttention op{.window = {draw_window(), draw_window()},
                       .border = random_.draw_enum(WindowAttention::Border::kZeros),
                       .scale = draw_values(head_count_, random_.draw_choice({1e-3F, 1e-3F, 0.1F})),
                       .is_bias_relative = random_.draw_bool(50)};
    const Size period{op.window.y.query_count, op.window.x.query_count};
    const Size max_count{5, 8};
    const bool is_global = random_.draw_bool(15);
    const TensorId queries = add_resized_source(period, period, max_count);
    const TensorId keys = add_resized_source(period, {op.window.y.key_stride, op.window.x.key_stride},
                                             is_global ? Size{2, 2} : max_count);
    if (is_global) {
      op.window = {{0}, {0}};
    } else if (random_.draw_bool(75)) {
      const auto count_biases = [&](const AttentionWindow& window) {
        return op.is_bias_relative ? window.query_count + window.key_count - 1 : window.query_count * window.key_count;
      };
      op.bias = draw_values(head_count_ * count_biases(op.window.y) * count_biases(op.window.x), 3);
    }
    const int32_t depth = draw_depth();
    return {"", op, {add_input(queries, depth), add_input(keys, depth), add_input(keys, draw_depth())}};
  }

  Node make_channel_attention() {
    ChannelAttention op{.grouping = random_.draw_enum(ChannelAttention::Grouping::kWindows),
                        .period = random_.draw_bool(25) ? Size{1, 1} : draw_period(),
                        .is_normalized = random_.draw_bool(60)};
    op.scale = draw_values(head_count_, op.is_normalized ? 8 : 1e-4F);
    if (op.is_normalized) {
      op.query_epsilon = random_.draw_choice({1e-12F, 200.F});
      op.key_epsilon = random_.draw_choice({1e-12F, 200.F});
    }
    const TensorId pixels = add_resized_source(op.period, op.period);
    const int32_t depth = draw_depth();
    return {"", op, {add_input(pixels, depth), add_input(pixels, depth), add_input(pixels, depth)}};
  }

  RandomGraphBuilder& builder_;
  Random& random_;
  TensorId source_;
  bool is_small_;
  int32_t head_count_;
  bool is_integer_;
};

}  // namespace

Node make_random_attention(RandomGraphBuilder& builder, TensorId source) {
  return AttentionGenerator(builder, source).generate_node();
}

}  // namespace octavo::testing
