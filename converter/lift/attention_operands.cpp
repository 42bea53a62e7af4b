#include "converter/lift/attention_operands.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "format/limits.h"

namespace octavo::lift {
namespace {

using Axis = Factor::Axis;
using source::throw_unsupported;

// What the indices before the last two dimensions select, outermost first, with the number of heads for channels.
std::vector<Factor> list_leading_factors(const TensorView& tensor) {
  constexpr Factor kBatch{.size = 0};
  std::vector<Factor> factors;
  for (size_t i = 0; i + 2 < tensor.rank(); ++i) {
    if (tensor.batch_dimension == i) factors.push_back(kBatch);
    for (const Factor& factor : tensor.dimensions[i]) {
      if (factor.is_channel() && !factors.empty() && factors.back().is_channel() && factors.back() != kBatch) {
        factors.back().size *= factor.size;
      } else {
        factors.push_back({factor.axis, factor.size, factor.is_channel() || factor.is_dynamic ? 1 : factor.stride,
                           factor.is_dynamic});
      }
    }
  }
  return factors;
}

int64_t evaluate_extent(Builder& builder, const Symbol& extent, PerAxis<int32_t> input_size) {
  return check_range(source::to_integer(builder.evaluate_symbol(extent, input_size)), 1, format::kMaxImageDimension,
                     "an extent of the attention layer at a test size");
}

}  // namespace

void throw_unsupported_layout(const TensorView& a, const TensorView& b) {
  throw_unsupported("the matrix product of ", describe_layout(a), " and ", describe_layout(b),
                    " is not a supported form of attention: between the pixels of a window, a grid or the image, or "
                    "between channels");
}

const Dimension& get_pixel_dimension(const TensorView& operand) { return operand.dimensions[operand.rank() - 2]; }

TensorView swap_last_dimensions(const TensorView& tensor) {
  if (tensor.rank() < 2) throw_unsupported_layout(tensor, tensor);
  std::vector<size_t> permutation(tensor.rank());
  std::iota(permutation.begin(), permutation.end(), 0);
  std::swap(permutation[tensor.rank() - 2], permutation[tensor.rank() - 1]);
  return transpose_view(tensor, permutation);
}

AxisSplit get_axis_split(const TensorView& operand, Axis axis) {
  int64_t inner_phase_count = 1;
  int64_t outer_phase_count = 1;
  bool has_inner_dynamic_factor = false;
  for (const Dimension& dimension : operand.dimensions) {
    const bool is_inner = &dimension == &get_pixel_dimension(operand);
    for (const Factor& factor : dimension) {
      if (factor.axis != axis) continue;
      has_inner_dynamic_factor |= factor.is_dynamic && is_inner;
      (is_inner ? inner_phase_count : outer_phase_count) *= factor.is_dynamic ? 1 : factor.size;
    }
  }
  const int32_t period =
      check_range(inner_phase_count * outer_phase_count, 1, format::kMaxBlockSize, "the window size");
  if (outer_phase_count == 1)
    return has_inner_dynamic_factor ? AxisSplit{AxisSplit::Kind::kWholeAxis} : AxisSplit{.period = period};
  if (!has_inner_dynamic_factor || inner_phase_count != 1) throw_unsupported_layout(operand, operand);
  return {AxisSplit::Kind::kPhases, period};
}

void check_operands(const TensorView& a, const TensorView& b, bool has_same_pixels) {
  const auto has_valid_matrix = [](const TensorView& operand) {
    return operand.batch_dimension.value_or(0) + (operand.batch_dimension ? 2 : 0) < operand.rank() &&
           !is_spatial(operand.dimensions.back()) && !has_axis(get_pixel_dimension(operand), Axis::kChannel);
  };
  const auto flatten_pixels = [](const TensorView& operand) {
    return flatten_factors({.dimensions = {get_pixel_dimension(operand)}});
  };
  if (a.is_integer() || b.is_integer()) throw_integer_input(a.is_integer() ? a.type : b.type);
  if (!has_valid_matrix(a) || !has_valid_matrix(b) || list_leading_factors(a) != list_leading_factors(b) ||
      (has_same_pixels && flatten_pixels(a) != flatten_pixels(b)))
    throw_unsupported_layout(a, b);
}

ScoreLayout make_score_layout(Builder& builder, const TensorView& queries, const TensorView& keys,
                              PerAxis<int32_t> input_size) {
  ScoreLayout layout{input_size};
  const auto get_size = [&](const TensorView& tensor, const Factor& factor) {
    if (!factor.is_dynamic) return factor.size;
    return evaluate_extent(builder,
                           select_axis(factor.axis, builder.get_size(tensor.id)) / static_cast<double>(factor.stride),
                           input_size);
  };
  const auto add_dimension = [&](const TensorView& tensor, size_t index, std::optional<ScoreRole> matrix_role) {
    const bool is_batch = tensor.batch_dimension == index;
    layout.shape.push_back(is_batch ? builder.example_batch_size : 1);
    if (is_batch) layout.factors.push_back({ScoreRole::kBatch, builder.example_batch_size});
    int64_t column_count = 1;
    for (const Factor& factor : tensor.dimensions[index])
      column_count *= factor.axis == Axis::kX ? get_size(tensor, factor) : 1;
    for (const Factor& factor : tensor.dimensions[index]) {
      const ScoreRole role = matrix_role.value_or(factor.is_channel()       ? ScoreRole::kHead
                                                  : factor.axis == Axis::kY ? ScoreRole::kWindowRow
                                                                            : ScoreRole::kWindowColumn);
      const int64_t size = get_size(tensor, factor);
      layout.shape.back() *= size;
      if (matrix_role && !factor.is_channel()) {
        layout.factors.push_back({role, size, factor.stride * (factor.axis == Axis::kY ? column_count : 1)});
        continue;
      }
      for (ScoreFactor& outer_factor : layout.factors) outer_factor.stride *= outer_factor.role == role ? size : 1;
      layout.factors.push_back({role, size});
    }
  };
  for (size_t i = 0; i + 2 < queries.rank(); ++i) add_dimension(queries, i, std::nullopt);
  add_dimension(queries, queries.rank() - 2, ScoreRole::kQuery);
  add_dimension(keys, keys.rank() - 2, ScoreRole::kKey);
  return layout;
}

void check_weight_shape(Builder& builder, const ScoreLayout& layout, Shape shape, const TensorView& values) {
  Shape expected_shape = make_score_layout(builder, values, values, layout.input_size).shape;
  expected_shape[values.rank() - 2] = layout.shape[layout.shape.size() - 2];
  const size_t rank = std::max(shape.size(), expected_shape.size());
  for (Shape* extents : {&shape, &expected_shape}) extents->insert(extents->begin(), rank - extents->size(), 1);
  if (shape == expected_shape && rank == values.rank()) return;
  throw_unsupported("the attention weights have the shape ", shape, ", but the values ", describe_layout(values),
                    " require ", expected_shape);
}

Id gather_heads(Builder& builder, const TensorView& operand) {
  return gather_channels(builder, operand, {operand.id}, make_channel_map(operand)).id;
}

TensorView make_output_view(Builder& builder, const TensorView& reference, Id id) {
  return gather_channels(builder, reference.as_float(), {id},
                         make_map_allocator().make_iota(make_channel_map(reference).shape));
}

double extract_scale(const Builder& builder, TensorView& operand) {
  double scale = 1;
  for (const ir::Network& network = builder.network;; operand.id = network[operand.id].inputs[0]) {
    const bool is_product = network[operand.id].is(ir::Function::kMultiply);
    if (!is_product && !network[operand.id].is(ir::Function::kDivide)) return scale;
    const std::optional<double> factor = network.get_scalar_operand(operand.id);
    if (!factor || !(*factor > 0) || !std::isfinite(*factor)) return scale;
    scale *= is_product ? *factor : 1 / *factor;
  }
}

std::vector<float> multiply_scales(const std::vector<double>& scales, double factor) {
  std::vector<float> results(scales.size());
  std::ranges::transform(scales, results.begin(), [&](double scale) { return static_cast<float>(scale * factor); });
  return results;
}

}  // namespace octavo::lift
