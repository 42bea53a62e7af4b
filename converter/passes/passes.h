// The optimization passes. Each is a rule for Network::apply_rule(), and preserves every quantizer's rounding.
// A rule that reorders float32 operations must skip nodes with is_exact set. A rule returned by a make_..._rule()
// function has state, and is valid for one apply_rule() call on the network that it was made for.
#pragma once

#include <iosfwd>

#include "converter/ir/network.h"
#include "converter/report.h"

namespace octavo::passes {

using ir::Id;
using ir::Network;
using RuleResult = std::optional<Id>;

// Applies the rules below and counts their changes in `report`. Writes the network to dump_stream, unless that is null,
// before the first pass and after each pass that changes it.
void optimize_network(Network& network, bool keep_float_weights, converter::Report& report,
                      std::ostream* dump_stream = nullptr);

// arithmetic.cpp: merges constant operands into one Multiply and one Add, and removes x * 1 and x + 0.
RuleResult simplify_arithmetic(Network& network, Id id);
// Evaluates `function` on two constants, each of which has one value or one per channel.
std::vector<double> combine_constants(ir::Function function, const std::vector<double>& a,
                                      const std::vector<double>& b);

// exactness.cpp: makes an exact node read the input of a storage-only quantizer, which is the source's value.
RuleResult bypass_storage_quantizers(Network& network, Id id);
// Makes an exact Round valid for magnitudes of 2^22 and above.
Network::Rule make_extend_round_range_rule(const Network& initial_network);

// norms.cpp: fuses a decomposed layer norm or RMS norm into one node.
Network::Rule make_recognize_norms_rule();

// quantizers.cpp: removes redundant quantizers, and folds clamps into a quantizer's level range.
RuleResult simplify_quantizers(Network& network, Id id);

// duplicates.cpp: common subexpression elimination.
Network::Rule make_merge_duplicates_rule();

// convolutions.cpp: folds batch norm and other constant terms into a convolution's scale and bias.
RuleResult fold_into_convolution(Network& network, Id id);
// These fold zero padding and channel concatenation into the convolution that consumes them.
RuleResult fold_padding(Network& network, Id id);
RuleResult fold_concatenation(Network& network, Id id);

// per_channel_quantization.cpp: folds per-channel zero points on a convolution's input into its bias and padding.
Network::Rule make_fold_zero_points_rule(const Network& initial_network);
// Moves positive per-channel factors above a ReLU, ReLU6 or PReLU, from where they fold into the preceding convolution.
RuleResult hoist_scale_above_rectifier(Network& network, Id id);

// attention.cpp: folds constant factors and offsets on quantized queries, keys and values into the operator's scale, or
// moves them to its result.
RuleResult fold_into_attention(Network& network, Id id);
bool has_quantized_inputs(const Network& network, Id id);

// transposed.cpp: at a Quantize node, quantizes the float weights of the transposed convolutions that feed it.
RuleResult quantize_transposed_weights(Network& network, Id id);
// A transposed convolution becomes an ordinary one and a pixel shuffle.
RuleResult lower_transposed_convolution(Network& network, Id id);

// hoist.cpp: moves a quantizer above data movement, so that uint8 is moved and the producer's epilogue quantizes.
RuleResult hoist_quantizer(Network& network, Id id);
// Moves a binary operation on two pixel-shuffled tensors above the shuffle.
RuleResult hoist_above_shuffles(Network& network, Id id);

// rearranges.cpp: composes consecutive Rearranges, and removes identities.
RuleResult compose_rearranges(Network& network, Id id);
// Permutes a convolution's output channels, so that the Rearrange after it need not.
RuleResult permute_convolution(Network& network, Id id);

// slices.cpp: replaces channel slices of an int8 convolution's float result by one convolution for each slice.
Network::Rule make_slice_convolutions_rule(const Network& initial_network);

// gelu.cpp: replaces GELU after a float convolution by kApproximateGelu. This changes results by more than rounding, so
// only the calibrator applies it.
RuleResult approximate_gelu(Network& network, Id id);

// tables.cpp: replaces a function between two quantizers by a lookup table, unless the arithmetic is faster.
RuleResult build_lookup_table(Network& network, Id id);

// schedule.cpp: inserts ToFloat wherever a node or an output needs unscaled floats.
void insert_float_conversions(Network& network);
// Schedules a convolution after the other operand of its consumer, so that the consumer fuses into its epilogue.
void schedule_convolutions_last(Network& network);

}  // namespace octavo::passes
