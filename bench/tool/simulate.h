// Predicts the speed on more threads than the machine has, from job times that are measured on one thread.
#pragma once

#include "bench/tool/measure.h"

namespace octavo::bench {

struct SimulationResult {
  ImageSize size;
  int thread_count = 0;
  int planned_thread_count = 0;
  size_t working_bytes = 0;
  double single_thread_ms = 0;
  double parallel_ms = 0;
  double hybrid_ms = 0;  // with every other thread at half speed
  // The speedup over one thread, divided by the sum of the threads' speeds.
  double efficiency = 0;
  double hybrid_efficiency = 0;
  double materialized_gb_per_second = 0;  // the memory bandwidth that parallel_ms assumes for materialized tensors
};

SimulationResult simulate_threads(const Model& model, const BenchmarkOptions& options);

}  // namespace octavo::bench
