// The pass pipeline.
#include <ostream>

#include "converter/ir/dump.h"
#include "converter/passes/passes.h"

namespace octavo::passes {
namespace {

// One iteration hoists a quantizer past one operator. The limit bounds conversion time and affects only speed.
constexpr int kMaxIterations = 24;

}  // namespace

void optimize_network(Network& network, bool keep_float_weights, converter::Report& report, std::ostream* dump_stream) {
  const auto dump_state = [&](const char* title) {
    if (dump_stream != nullptr) *dump_stream << "== " << title << '\n' << ir::dump_network(network) << '\n';
  };
  const auto run_pass = [&](const Network::Rule& rule, const char* summary) {
    const int change_count = network.apply_rule(rule);
    if (change_count > 0) dump_state(summary);
    return change_count;
  };
  const auto run_counted_pass = [&](const Network::Rule& rule, const char* summary) {
    const int change_count = run_pass(rule, summary);
    if (change_count > 0) report.rewrite_counts[summary] += change_count;
    return change_count;
  };
  const auto simplify_to_fixed_point = [&] {
    int change_count = 1;
    for (int iteration = 0; iteration < kMaxIterations && change_count > 0; ++iteration) {
      change_count = run_pass(make_merge_duplicates_rule(), "duplicates merged");
      change_count += run_pass(simplify_arithmetic, "arithmetic with constants simplified");
      change_count += run_pass(hoist_scale_above_rectifier, "factors moved before rectifiers");
      change_count +=
          run_counted_pass(fold_into_convolution, "batch norm and other constant terms folded into convolutions");
      change_count += run_counted_pass(fold_into_attention, "scales and zero points folded into attention");
      change_count += run_counted_pass(simplify_quantizers, "clamps and repeated quantizations merged");
      change_count += run_counted_pass(compose_rearranges, "slices, concatenations and shuffles composed");
      change_count += run_counted_pass(hoist_above_shuffles, "operations moved before pixel shuffles");
      change_count += run_counted_pass(hoist_quantizer, "quantizations moved before data movement");
    }
  };
  network.prune_and_sort();
  dump_state("as lifted");
  run_pass(bypass_storage_quantizers, "exact nodes read unquantized values");
  run_counted_pass(make_recognize_norms_rule(), "decomposed layer norms fused");
  simplify_to_fixed_point();
  if (!keep_float_weights) {
    run_counted_pass(quantize_transposed_weights, "float ConvTranspose weights rounded to int8 per output channel");
  }
  run_counted_pass(lower_transposed_convolution, "transposed convolutions lowered to ordinary ones");
  simplify_to_fixed_point();
  run_counted_pass(build_lookup_table, "activations turned into lookup tables");
  simplify_to_fixed_point();
  run_pass(make_extend_round_range_rule(network), "roundings extended to large values");
  run_counted_pass(fold_padding, "paddings folded into convolutions");
  run_counted_pass(fold_concatenation, "concatenations folded into convolutions");
  if (run_counted_pass(make_fold_zero_points_rule(network), "zero points of channels folded into convolutions") > 0) {
    run_counted_pass(fold_concatenation, "concatenations folded into convolutions");
  }
  run_counted_pass(permute_convolution, "channel orders folded into convolutions");
  run_pass(compose_rearranges, "slices, concatenations and shuffles composed");
  if (run_counted_pass(make_slice_convolutions_rule(network), "channel slices folded into convolutions") > 0) {
    run_counted_pass(fold_into_convolution, "batch norm and other constant terms folded into convolutions");
  }
  insert_float_conversions(network);
  schedule_convolutions_last(network);
  dump_state("scheduled");
}

}  // namespace octavo::passes
