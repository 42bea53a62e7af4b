// Prints benchmark results as text or JSON.
#pragma once

#include "bench/tool/measure.h"
#include "bench/tool/simulate.h"

namespace octavo::bench {

void print_report(const BenchmarkResult& result);
void print_report_as_json(const BenchmarkResult& result);

void print_report(const SimulationResult& result);
void print_report_as_json(const SimulationResult& result);

}  // namespace octavo::bench
