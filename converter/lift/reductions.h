// Reductions along any combination of channel and spatial dimensions.
#pragma once

#include <functional>
#include <vector>

#include "converter/lift/call.h"

namespace octavo::lift {

using AxisMask = std::vector<bool>;  // true for each dimension to reduce

// These select the dimensions listed in `axes`, or those from first_axis on.
AxisMask make_axis_mask(size_t rank, const Shape& axes);
AxisMask make_trailing_axis_mask(size_t rank, size_t first_axis);

// Whether the masked dimensions contain only channel factors. Throws if they include the batch.
bool selects_only_channels(Builder& builder, const TensorView& tensor, const AxisMask& mask);

// Moves the phases to the channels if the masked dimensions contain pixels.
TensorView prepare_reduction(Builder& builder, const TensorView& tensor, const AxisMask& mask);

// Applies make_operator(group_size) to each group of channels that the masked dimensions span.
TensorView apply_to_channel_groups(Builder& builder, const TensorView& tensor, const AxisMask& mask,
                                   const std::function<ir::Operator(int32_t group_size)>& make_operator);

// Pools over the entire height, the entire width or both.
TensorView pool_spatial_axes(Builder& builder, TensorView tensor, PerAxis<bool> pooled_axes,
                             format::Reduction reduction);

// The masked dimensions remain, with extent 1.
enum class Statistic : uint8_t { kSum, kMean, kMax, kMin };
TensorView reduce_tensor(const Call& call, const TensorView& tensor, const AxisMask& mask, Statistic statistic);
Constant reduce_constant(const Call& call, const Constant& array, const AxisMask& mask, Statistic statistic);

void register_reduction_operators(OperatorTable& table);
void register_normalization_operators(OperatorTable& table);

}  // namespace octavo::lift
