// Times every convolution algorithm on typical layer shapes, on one thread. `ps_per_cost` should be about equal in all
// rows of an instruction set; a deviation indicates an error in the cost model that selects algorithms. The report ends
// with the layers for which the cost model did not select the fastest algorithm.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <map>
#include <random>

#include "ops/conv/algorithms.h"
#include "tests/ops/images.h"

namespace octavo {
namespace {

constexpr int kWidth = 480;
constexpr int kHeight = 8;

struct LayerShape {
  int input_count;
  int output_count;
  int kernel_size;
  int stride = 1;
  int group_count = 1;
  int dilation = 1;
  bool has_bounded_weights = false;  // as the calibrator makes them

  std::string get_name() const {
    return std::to_string(input_count) + "to" + std::to_string(output_count) + "_k" + std::to_string(kernel_size) +
           "s" + std::to_string(stride) + "g" + std::to_string(group_count) + "d" + std::to_string(dilation) +
           (has_bounded_weights ? "_bounded" : "");
  }
};

constexpr LayerShape kLayers[] = {{64, 64, 3},
                                  {32, 32, 3},
                                  {128, 128, 3},
                                  {128, 64, 3},
                                  {28, 28, 3},
                                  {16, 16, 3},
                                  {12, 12, 3},
                                  {64, 12, 3},
                                  {32, 3, 3},
                                  {3, 32, 3},
                                  {3, 64, 3},
                                  {3, 64, 5},
                                  {1, 56, 5},
                                  {6, 16, 5},
                                  {25, 50, 5},
                                  {16, 6, 5},
                                  {6, 1, 5},
                                  {64, 32, 1},
                                  {128, 64, 1},
                                  {56, 12, 1},
                                  {12, 56, 1},
                                  {32, 64, 3, 2},
                                  {128, 256, 2},
                                  {64, 64, 3, 1, 64},
                                  {64, 64, 3, 1, 4},
                                  {64, 64, 3, 1, 1, 2},
                                  {96, 96, 3, 1, 96},
                                  {96, 96, 5, 1, 96},
                                  {96, 96, 7, 1, 96},
                                  {96, 96, 9, 1, 96},
                                  {144, 144, 3, 2, 144},
                                  {384, 384, 3, 1, 384},
                                  {24, 96, 1},
                                  {64, 64, 1},
                                  {144, 24, 1},
                                  {256, 256, 1},
                                  {256, 256, 3},
                                  {512, 512, 3},
                                  {16, 16, 17},
                                  {24, 24, 3},
                                  {50, 50, 3},
                                  {40, 40, 3},
                                  {20, 20, 3},
                                  {64, 3, 3},
                                  {32, 12, 3},
                                  {16, 32, 3},
                                  {64, 128, 3, 2},
                                  {64, 128, 2},
                                  {48, 48, 3},
                                  {60, 60, 1, 1, 1, 1, true},
                                  {180, 360, 1, 1, 1, 1, true},
                                  {24, 144, 1, 1, 1, 1, true}};

struct Problem {
  explicit Problem(const LayerShape& layer)
      : weights(size_t{1} * layer.output_count * layer.kernel_size * layer.kernel_size * layer.input_count /
                layer.group_count) {
    std::mt19937 generator(1);
    std::generate(weights.begin(), weights.end(), [&] {
      return static_cast<int8_t>(static_cast<int8_t>(generator()) / (layer.has_bounded_weights ? 4 : 1));
    });
    const ops::ConvAxis axis{layer.kernel_size, layer.stride, layer.dilation};
    conv = {{{0, layer.input_count, 3}}, layer.output_count, layer.group_count, axis, axis, weights};
  }

  std::vector<int8_t> weights;
  ops::ConvProblem conv;
};

void time_convolution(benchmark::State& state, const LayerShape& layer, ops::Isa isa, size_t candidate_index) {
  const ops::Kernels& kernels = ops::get_kernels(isa);
  const Problem problem(layer);
  const auto convolution = ops::enumerate_candidates(problem.conv, kernels)[candidate_index].make_convolution();
  const ops::TensorView output{1, layer.output_count, 128};
  const testing::TestImage input_image(problem.conv.inputs[0], problem.conv.y.get_input_extent(kHeight),
                                       problem.conv.x.get_input_extent(kWidth));
  const testing::TestImage output_image(output, kHeight, kWidth);
  const ops::RowBuffer tensors[] = {input_image.rows(), output_image.rows()};
  ops::Epilogue epilogue(kernels, layer.output_count);
  epilogue.begin_with_accumulators(false, std::vector{1e-3F}, std::vector{0.5F});
  epilogue.add_store(output);
  epilogue.finalize();
  ops::AlignedVector<std::byte> scratch(convolution->get_scratch_bytes(kWidth));
  std::byte* epilogue_tensor = nullptr;
  for ([[maybe_unused]] const auto iteration : state) {
    for (int y = 0; y < kHeight; y += convolution->get_block_row_count()) {
      convolution->run({{{{y, std::min(y + convolution->get_block_row_count(), kHeight)}, {0, kWidth}},
                         tensors,
                         scratch.data(),
                         &epilogue_tensor}},
                       epilogue);
    }
  }
  using benchmark::Counter;
  constexpr double kPixelCount = kWidth * kHeight;
  state.SetLabel(convolution->get_name());
  state.counters["GMAC"] = {kPixelCount * static_cast<double>(problem.weights.size()) / 1e9,
                            Counter::kIsIterationInvariantRate};
  state.counters["ps_per_cost"] = {kPixelCount * (convolution->get_cost() + epilogue.get_cost()) / 1e12,
                                   Counter::kIsIterationInvariantRate | Counter::kInvert};
}

// Skips candidates whose estimated cost exceeds twice min_cost, since they are never competitive.
void register_layer(const LayerShape& layer, ops::Isa isa) {
  const Problem problem(layer);
  const std::vector<ops::Candidate> candidates = ops::enumerate_candidates(problem.conv, ops::get_kernels(isa));
  const float min_cost = ops::select_min_cost_candidate(problem.conv, candidates).cost;
  for (size_t i = 0; i < candidates.size(); ++i) {
    if (candidates[i].cost > 2 * min_cost) continue;
    const std::string name = std::string(ops::get_isa_name(isa)) + "/" + layer.get_name() + "/" +
                             (candidates[i].cost == min_cost ? "chosen" : "other" + std::to_string(i));
    benchmark::RegisterBenchmark(name.c_str(), time_convolution, layer, isa, i)->Unit(benchmark::kMicrosecond);
  }
}

class ChoiceReporter final : public benchmark::ConsoleReporter {
 public:
  ChoiceReporter() : ConsoleReporter(OO_None) {}

  void ReportRuns(const std::vector<Run>& runs) override {
    ConsoleReporter::ReportRuns(runs);
    for (const Run& run : runs) {
      if (run.run_type != Run::RT_Iteration) continue;
      const std::string& name = run.run_name.function_name;
      LayerTimings& timings = layers_[name.substr(0, name.rfind('/'))];
      Timing& best_timing = name.ends_with("/chosen") ? timings.selected_timing : timings.alternative_timing;
      best_timing = std::min(best_timing, Timing{run.GetAdjustedCPUTime(), run.report_label});
    }
  }

  void Finalize() override {
    constexpr double kNoiseRatio = 1.03;
    int misprediction_count = 0;
    for (const auto& [layer, timings] : layers_) {
      const double ratio = timings.selected_timing.first / timings.alternative_timing.first;
      if (timings.selected_timing.second.empty() || ratio < kNoiseRatio) continue;
      std::printf("%s: chose %s, which takes %.2f times as long as %s\n", layer.c_str(),
                  timings.selected_timing.second.c_str(), ratio, timings.alternative_timing.second.c_str());
      ++misprediction_count;
    }
    std::printf("The choice was not the fastest for %d of %zu layers.\n", misprediction_count, layers_.size());
  }

 private:
  using Timing = std::pair<double, std::string>;  // CPU time, algorithm name
  struct LayerTimings {
    Timing selected_timing{HUGE_VAL, ""};
    Timing alternative_timing{HUGE_VAL, ""};
  };

  std::map<std::string, LayerTimings> layers_;
};

}  // namespace
}  // namespace octavo

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;
  for (const octavo::ops::Isa isa : octavo::testing::get_available_isas()) {
    for (const octavo::LayerShape& layer : octavo::kLayers) octavo::register_layer(layer, isa);
  }
  octavo::ChoiceReporter reporter;
  benchmark::RunSpecifiedBenchmarks(&reporter);
  benchmark::Shutdown();
}
