// Compares the engine with the reference interpreter. Each function returns a description of the first mismatch, or an
// empty string.
#pragma once

#include <string>

#include "runtime/lower/program.h"
#include "runtime/plan/plan.h"
#include "tests/random/generator.h"

namespace octavo::testing {

inline ops::Region make_full_region(format::Size size) { return {{0, size.y}, {0, size.x}}; }

// `actual` contains `region` of the output. All NaNs compare equal.
std::string find_first_difference(const format::Graph& graph, size_t output_index, const reference::Array& expected,
                                  ops::Region region, std::span<const uint8_t> actual);

// One run on guarded buffers. It must also stay within the budget, read only the regions that the plan names, and
// write each pixel once.
std::string check_run(const GraphTestCase& test_case, const engine::Program& program,
                      const engine::PlanRequest& request, uint64_t seed);

// Runs the default request, then random thread counts, memory budgets down to the minimum, and output regions.
std::string check_schedules(const GraphTestCase& test_case, ops::Isa isa, uint64_t seed);

}  // namespace octavo::testing
