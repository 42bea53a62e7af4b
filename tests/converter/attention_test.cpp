// Attention layers as ONNX exporters write them, against a direct evaluation of their definition.
#include <algorithm>
#include <cmath>
#include <functional>

#include "tests/converter/model.h"

namespace octavo::testing {
namespace {

constexpr int64_t kWindow = 4;
constexpr int64_t kTokenCount = kWindow * kWindow;
constexpr int64_t kChannelCount = 4;

// Whether the key (y, x) belongs to the group of the query (y, x).
using PairPredicate = std::function<bool(int64_t, int64_t, int64_t, int64_t)>;

// One head, whose queries, keys and values are all `image`.
Constant compute_self_attention(const Constant& image, const PairPredicate& is_in_group) {
  const int64_t width = image.shape[3];
  const int64_t pixel_count = image.shape[2] * width;
  Constant result{image.type, image.shape, Values(image.values.size())};
  for (int64_t query = 0; query < pixel_count; ++query) {
    double weight_sum = 0;
    for (int64_t key = 0; key < pixel_count; ++key) {
      if (!is_in_group(query / width, query % width, key / width, key % width)) continue;
      double score = 0;
      for (int64_t c = 0; c < kChannelCount; ++c)
        score += image.values[c * pixel_count + query] * image.values[c * pixel_count + key];
      weight_sum += std::exp(score);
      for (int64_t c = 0; c < kChannelCount; ++c)
        result.values[c * pixel_count + query] += std::exp(score) * image.values[c * pixel_count + key];
    }
    for (int64_t c = 0; c < kChannelCount; ++c) result.values[c * pixel_count + query] /= weight_sum;
  }
  return result;
}

class AttentionModel : public Model {
 public:
  AttentionModel(int64_t input_height, int64_t input_width, bool is_size_stored)
      : Model({1, kChannelCount, is_size_stored ? input_height : kDynamic, is_size_stored ? input_width : kDynamic}),
        height(input_height),
        width(input_width) {}

  int64_t height;
  int64_t width;

  Name add_roll(Name image, int64_t shift) {
    for (const int64_t axis : {2, 3}) {
      image = add_concat({add_node("Slice", {image, add_ints({shift}), add_ints({INT64_MAX}), add_ints({axis})}),
                          add_node("Slice", {image, add_ints({0}), add_ints({shift}), add_ints({axis})})},
                         axis);
    }
    return image;
  }

  // Applies `attend` to [groups, tokens, channels]. The tokens are windows or, if is_grid, evenly spaced pixels.
  Name add_partitioned(const Name& image, bool is_grid, const std::function<Name(const Name&)>& attend) {
    const Name shape = add_node("Shape", {x});
    const Name window = add_ints({kWindow});
    const Name rows = add_node("Div", {add_node("Gather", {shape, add_ints({2})}), window});
    const Name columns = add_node("Div", {add_node("Gather", {shape, add_ints({3})}), window});
    const Name channels = add_ints({kChannelCount});
    const Name split_shape = is_grid ? add_concat({channels, window, rows, window, columns}, 0)
                                     : add_concat({channels, rows, window, columns, window}, 0);
    const Name groups =
        add_transpose(add_node("Reshape", {image, split_shape}), is_grid ? Shape{2, 4, 1, 3, 0} : Shape{1, 3, 2, 4, 0});
    const Name result = attend(add_node("Reshape", {groups, add_ints({-1, kTokenCount, kChannelCount})}));
    const Name split_result = add_node("Reshape", {result, add_concat({rows, columns, window, window, channels}, 0)});
    return add_node("Reshape",
                    {add_transpose(split_result, is_grid ? Shape{4, 2, 0, 3, 1} : Shape{4, 0, 2, 1, 3}), shape});
  }

  Name add_attention(const Name& tokens, const Name& mask = "") {
    Name scores = add_node("MatMul", {tokens, add_transpose(tokens, {0, 2, 1})});
    if (!mask.empty()) scores = add_node("Add", {scores, mask});
    return add_node("MatMul", {add_node("Softmax", {scores}), tokens});
  }

  // The mask of this size as a constant, as tracing stores it.
  Name add_shift_mask(int64_t shift, double mask_value) {
    const int64_t column_count = width / kWindow;
    Constant mask{DataType::kFloat32, {height / kWindow * column_count, kTokenCount, kTokenCount}, {}};
    for (int64_t window = 0; window < mask.shape[0]; ++window) {
      const auto get_wrapping = [&](int64_t token) {
        return std::pair(window / column_count * kWindow + token / kWindow + shift >= height,
                         window % column_count * kWindow + token % kWindow + shift >= width);
      };
      for (int64_t pair = 0; pair < kTokenCount * kTokenCount; ++pair)
        mask.values.push_back(get_wrapping(pair / kTokenCount) == get_wrapping(pair % kTokenCount) ? 0 : mask_value);
    }
    return add_constant(mask);
  }

  Name add_shifted_attention(int64_t shift, const Name& mask) {
    return add_roll(
        add_partitioned(add_roll(x, shift), false, [&](const Name& tokens) { return add_attention(tokens, mask); }),
        -shift);
  }

  void check_output(const format::Graph& converted_graph, const PairPredicate& is_in_group) {
    const Constant image = make_noise({1, kChannelCount, height, width});
    CHECK(is_close(run_reference(converted_graph, {image})[0], compute_self_attention(image, is_in_group)));
  }
};

PairPredicate make_window_predicate(int64_t offset) {
  return [offset](int64_t query_y, int64_t query_x, int64_t key_y, int64_t key_x) {
    return (query_y + offset) / kWindow == (key_y + offset) / kWindow &&
           (query_x + offset) / kWindow == (key_x + offset) / kWindow;
  };
}

TEST_CASE("a masked cyclic shift becomes the offset of one layer, which serves other sizes") {
  for (const bool is_size_stored : {false, true}) {
    AttentionModel model(8, 20, is_size_stored);
    const format::Graph graph = model.convert({model.add_shifted_attention(1, model.add_shift_mask(1, -100))});
    CHECK(describe_graph(graph) == "WindowAttention Store:f");
    model.check_output(graph, make_window_predicate(kWindow - 1));
    model.height = 16;
    model.width = 4;
    model.check_output(graph, make_window_predicate(kWindow - 1));
  }
}

TEST_CASE("a cyclic shift without a mask joins opposite borders") {
  AttentionModel model(8, 12, false);
  const auto get_window = [](int64_t coordinate, int64_t length) {
    return (coordinate + length - 1) % length / kWindow;
  };
  model.check_output(model.convert({model.add_shifted_attention(1, "")}), [&](int64_t query_y, int64_t query_x,
                                                                              int64_t key_y, int64_t key_x) {
    return get_window(query_y, 8) == get_window(key_y, 8) && get_window(query_x, 12) == get_window(key_x, 12);
  });
}

TEST_CASE("a mask that is too weak, or is that of another shift, is rejected") {
  for (const auto& [shift, mask_value] : {std::pair(1, -10.0), std::pair(2, -100.0)}) {
    AttentionModel model(8, 12, true);
    CHECK(model.get_error_message({model.add_shifted_attention(1, model.add_shift_mask(shift, mask_value))}) ==
          doctest::Contains("differs between windows"));
  }
}

TEST_CASE("grid attention groups evenly spaced pixels") {
  for (const bool is_size_stored : {false, true}) {
    AttentionModel model(8, 12, is_size_stored);
    const Name output =
        model.add_partitioned(model.x, true, [&](const Name& tokens) { return model.add_attention(tokens); });
    model.check_output(model.convert({output}), [](int64_t query_y, int64_t query_x, int64_t key_y, int64_t key_x) {
      return query_y % 2 == key_y % 2 && query_x % 3 == key_x % 3;
    });
  }
}

TEST_CASE("Einsum and Attention give the same layer as MatMul") {
  AttentionModel model(8, 12, false);
  const auto add_einsums = [&](const Name& tokens) {
    const Name scores = model.add_node("Einsum", {tokens, tokens}, {{"equation", "wic,wjc->wij"}});
    return model.add_node("Einsum", {model.add_node("Softmax", {scores}), tokens}, {{"equation", "wij,wjc->wic"}});
  };
  const auto add_fused_node = [&](const Name& tokens) {
    return model.add_node("Attention", {tokens, tokens, tokens}, {{"scale", 1.0}});
  };
  model.check_output(model.convert({model.add_partitioned(model.x, false, add_einsums)}), make_window_predicate(0));
  model.check_output(model.convert({model.add_partitioned(model.x, false, add_fused_node)}), make_window_predicate(0));
}

TEST_CASE("an entire row can be flipped, as symmetric padding to a multiple of the window does") {
  Model model({1, 1, kDynamic, kDynamic});
  const Name flipped = model.add_node("Slice", {model.x, model.add_ints({-1}), model.add_ints({-INT64_MAX}),
                                                model.add_ints({3}), model.add_ints({-1})});
  CHECK(evaluate_row(model, model.add_concat({model.x, flipped}, 3), {1, 2, 3}) == Values{1, 2, 3, 3, 2, 1});
}

TEST_CASE("a scale or a bias that depends on the input size needs a fixed size") {
  for (const char* op : {"Div", "Add"}) {
    AttentionModel model(8, 12, false);
    const Name width = model.add_node("Gather", {model.add_node("Shape", {model.x}), model.add_ints({3})});
    const Name operand = model.add_node("Mul", {model.add_cast(width, DataType::kFloat32), model.add_scalar(0.5)});
    const Name output = model.add_partitioned(model.x, false, [&](const Name& tokens) {
      const Name scores = model.add_node("MatMul", {tokens, model.add_transpose(tokens, {0, 2, 1})});
      return model.add_node("MatMul", {model.add_node("Softmax", {model.add_node(op, {scores, operand})}), tokens});
    });
    CHECK(model.get_error_message({output}) == doctest::Contains("depends on the input size"));
  }
}

TEST_CASE("products of two tensors that are not attention are rejected") {
  AttentionModel model(8, 12, false);
  const auto get_message = [&](const char* op) {
    return model.get_error_message({model.add_partitioned(model.x, false, [&](const Name& tokens) {
      const Name scores = model.add_node("MatMul", {tokens, model.add_transpose(tokens, {0, 2, 1})});
      return model.add_node("MatMul", {model.add_node(op, {scores}), tokens});
    })});
  };
  CHECK(get_message("Identity") == doctest::Contains("no softmax"));
  CHECK(get_message("Relu") == doctest::Contains("Only attention is supported"));
}

}  // namespace
}  // namespace octavo::testing
