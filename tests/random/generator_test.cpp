#include "tests/random/generator.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <set>

namespace octavo::testing {
namespace {

// Whether the most frequent value accounts for less than 90% of the output.
bool has_varied_values(const reference::Array& output, format::ElementType type) {
  std::vector<uint32_t> values(output.bytes.begin(), output.bytes.end());
  if (type == format::ElementType::kFloat32) values = output.get_values<uint32_t>();
  const auto median = values.begin() + std::ssize(values) / 2;
  std::nth_element(values.begin(), median, values.end());
  return std::count(values.begin(), values.end(), *median) * 10 < std::ssize(values) * 9;
}

TEST_CASE("the generator covers every operator and instruction, and its outputs are not constant") {
  std::set<size_t> operator_indices;
  std::set<format::Instruction::Kind> instruction_kinds;
  int output_count = 0;
  int varied_output_count = 0;
  for (uint64_t seed = 0; seed < 200; ++seed) {
    const GraphTestCase test_case = make_random_case(seed);
    for (const format::Node& node : test_case.graph.nodes) {
      operator_indices.insert(node.op.index());
      for (const format::Instruction& instruction : node.epilogue) instruction_kinds.insert(instruction.kind);
    }
    for (size_t i = 0; i < test_case.outputs.size(); ++i) {
      if (test_case.outputs[i].bytes.size() < 64) continue;
      ++output_count;
      varied_output_count += has_varied_values(test_case.outputs[i], test_case.graph.outputs[i].type) ? 1 : 0;
    }
  }
  CHECK(operator_indices.size() == std::variant_size_v<format::Operator>);
  CHECK(instruction_kinds.size() == static_cast<size_t>(*instruction_kinds.rbegin()) + 1);
  CHECK(get_traits(static_cast<format::InstructionKind>(instruction_kinds.size())).name == nullptr);
  CHECK(varied_output_count * 100 / output_count >= 85);
}

}  // namespace
}  // namespace octavo::testing
