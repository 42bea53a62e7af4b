// OCTAVO_RANDOM_COUNT graphs from OCTAVO_RANDOM_SEED on, each on every instruction set that this processor has.
// A count of 1 prints the graph before it runs.
#include <doctest/doctest.h>

#include <cstdio>
#include <cstdlib>

#include "tests/random/compare.h"

namespace octavo::testing {
namespace {

uint64_t get_env_integer(const char* name, uint64_t default_value) {
  const char* text = std::getenv(name);
  return text == nullptr ? default_value : std::stoull(text);
}

TEST_CASE("every schedule on every instruction set matches the reference bit for bit") {
  const uint64_t first_seed = get_env_integer("OCTAVO_RANDOM_SEED", 0);
  const uint64_t graph_count = get_env_integer("OCTAVO_RANDOM_COUNT", 1000);
  for (uint64_t seed = first_seed; seed < first_seed + graph_count; ++seed) {
    const GraphTestCase test_case = make_random_case(seed);
    const std::string graph_description = describe_graph(test_case.graph, get_array_sizes(test_case.inputs));
    if (graph_count == 1) std::fputs(graph_description.c_str(), stderr);
    INFO("replay with OCTAVO_RANDOM_SEED=", seed, " OCTAVO_RANDOM_COUNT=1\n", graph_description);
    for (const ops::Isa isa : ops::get_all_isas()) {
      if (!ops::is_available(isa)) continue;
      const std::string error = check_schedules(test_case, isa, seed);
      CHECK_MESSAGE(error.empty(), error);
    }
  }
}

TEST_CASE("a single-bit mismatch is detected") {
  GraphTestCase test_case = make_random_case(1, GraphScale::kSmall);
  test_case.outputs.back().bytes.back() ^= 1;
  CHECK(check_schedules(test_case, ops::Isa::kPortable, 0).find(", not ") != std::string::npos);
}

}  // namespace
}  // namespace octavo::testing
