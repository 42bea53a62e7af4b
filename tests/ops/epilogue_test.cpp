// Tests the instructions whose implementation differs per instruction set. tests/random covers complete epilogues.
#include "ops/epilogue.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <functional>
#include <limits>
#include <numeric>
#include <random>

#include "tests/ops/images.h"
#include "tests/reference/scalar.h"

namespace octavo::testing {
namespace {

template <class T>
std::vector<T> run_epilogue(ops::Isa isa, std::vector<float> values, int zero_point,
                            const std::function<void(ops::Epilogue&)>& add_instructions) {
  const int element_count = static_cast<int>(values.size());
  const ops::TensorView output{0, 1, zero_point, std::is_same_v<T, float>};
  const TestImage actual(output, 1, element_count);
  ops::Epilogue epilogue(ops::get_kernels(isa), 1);
  epilogue.begin_with_values({.is_float = true});
  add_instructions(epilogue);
  epilogue.add_store(output);
  epilogue.finalize();
  values.resize(values.size() + ops::kTailPaddingElements);
  std::byte* epilogue_tensor = nullptr;
  epilogue.run(values.data(), {{}, &actual.rows(), nullptr, &epilogue_tensor}, 0, {0, element_count});
  return {actual.get_pixel<T>(0, 0), actual.get_pixel<T>(0, element_count)};
}

TEST_CASE("log equals the reference and has a relative error of at most 3 float32 epsilons") {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  std::vector<float> values{1, 0.707106769F, std::nextafter(0.707106769F, 0.F), 0x1p-126F, 0x1p-149F, 0x1.fffffep127F};
  for (uint32_t bits = 1; bits < 0x7F800000; bits += 100'003) values.push_back(std::bit_cast<float>(bits));
  std::vector<float> expected(values.size());
  std::transform(values.begin(), values.end(), expected.begin(), reference::compute_log);
  CHECK(std::equal(values.begin(), values.end(), expected.begin(), [](double value, double actual) {
    return std::abs(actual - std::log(value)) <= 3 * 0x1p-23 * std::abs(std::log(value));
  }));
  const auto add_log = [](ops::Epilogue& epilogue) { epilogue.add_instruction(ops::Opcode::kLog); };
  for (const ops::Isa isa : get_available_isas()) {
    INFO(std::string(ops::get_isa_name(isa)));
    CHECK(run_epilogue<float>(isa, values, 0, add_log) == expected);
    CHECK(run_epilogue<float>(isa, {0, -0.F, kInfinity}, 0, add_log) == std::vector{-kInfinity, -kInfinity, kInfinity});
    for (const float actual : run_epilogue<float>(isa, {-1, -1e-40F, -kInfinity, std::nanf("")}, 0, add_log))
      CHECK(std::isnan(actual));
  }
}

TEST_CASE("a quantized store rounds half to even and saturates at any magnitude") {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  std::vector<float> values{std::nanf(""), -std::nanf(""), kInfinity, -kInfinity, 3e9F,
                            -3e9F,         4e4F,           -4e4F,     1e-40F,     -0.0F};
  for (int quarter_count = -1100; quarter_count <= 1100; ++quarter_count)
    values.push_back(static_cast<float>(quarter_count) / 4);
  for (const int zero_point : {0, 1, 128, 255}) {
    std::vector<uint8_t> expected(values.size());
    std::transform(values.begin(), values.end(), expected.begin(), [&](double value) {
      return static_cast<uint8_t>(std::isnan(value) ? 0 : std::clamp(std::nearbyint(value) + zero_point, 0.0, 255.0));
    });
    for (const ops::Isa isa : get_available_isas()) {
      INFO(std::string(ops::get_isa_name(isa)), ", zero point ", zero_point);
      CHECK(run_epilogue<uint8_t>(isa, values, zero_point, [](ops::Epilogue&) {}) == expected);
    }
  }
}

TEST_CASE("a quantized store saturates when a constant factor overflows int32") {
  for (const float factor : {4e6F, 9e6F, 2e7F, 3e38F}) {
    const auto add_instructions = [&](ops::Epilogue& epilogue) {
      epilogue.add_round(-255, 255);
      epilogue.add_instruction(ops::Opcode::kMultiply, epilogue.make_constant_argument(std::vector{factor}));
    };
    for (const ops::Isa isa : get_available_isas()) {
      CHECK(run_epilogue<uint8_t>(isa, {255, -255, 0}, 9, add_instructions) == std::vector<uint8_t>{255, 0, 9});
    }
  }
}

TEST_CASE("table lookup returns every entry in every vector lane") {
  std::mt19937 generator(1);
  std::vector<uint8_t> table(256);
  std::iota(table.begin(), table.end(), 0);
  std::shuffle(table.begin(), table.end(), generator);
  std::vector<float> values;
  std::vector<uint8_t> expected;
  for (int i = 0; i < 257 * 64; ++i) {
    const int index = i % 257 % 256;
    values.push_back(static_cast<float>(index - 100));
    expected.push_back(table[index]);
  }
  for (const ops::Isa isa : get_available_isas()) {
    INFO(std::string(ops::get_isa_name(isa)));
    for (const bool is_last : {true, false}) {
      const auto add_instructions = [&](ops::Epilogue& epilogue) {
        epilogue.add_lookup(table, -100, 7);
        if (!is_last) epilogue.add_instruction(ops::Opcode::kSaveTemporary);
      };
      CHECK(run_epilogue<uint8_t>(isa, values, 7, add_instructions) == expected);
    }
  }
}

TEST_CASE("fused round, PReLU and multiply are bit-identical to the separate instructions") {
  std::vector<float> values{std::nanf(""), -0.0F, 1e30F};
  for (int quarter_count = -600; quarter_count <= 600; ++quarter_count)
    values.push_back(static_cast<float>(quarter_count) / 4);
  for (const float slope : {0.05F, -1.7F}) {
    const auto compute_output = [&](ops::Isa isa, bool prevent_fusion) {
      const std::vector<float> actual = run_epilogue<float>(isa, values, 0, [&](ops::Epilogue& epilogue) {
        epilogue.add_round(-131, 124);
        if (prevent_fusion) epilogue.add_instruction(ops::Opcode::kSaveTemporary);
        epilogue.add_instruction(ops::Opcode::kPRelu, epilogue.make_constant_argument(std::vector{slope}));
        epilogue.add_instruction(ops::Opcode::kMultiply, epilogue.make_constant_argument(std::vector{1.37F}));
      });
      const auto bytes = std::as_bytes(std::span(actual));
      return std::vector(bytes.begin(), bytes.end());
    };
    for (const ops::Isa isa : get_available_isas())
      CHECK(compute_output(isa, false) == compute_output(ops::Isa::kPortable, true));
  }
}

TEST_CASE("tabulating instructions after a rounding and merging consecutive roundings preserve the output") {
  std::vector<float> values{std::nanf(""), -0.0F, 1e30F, -1e30F};
  for (int quarter_count = -1100; quarter_count <= 1100; ++quarter_count)
    values.push_back(static_cast<float>(quarter_count) / 4);
  for (const ops::Range range : {ops::Range{-131, 124}, {0, 255}, {-255, 0}, {-7, 20}, {-255, 255}, {150, 200}}) {
    const auto compute_output = [&](ops::Isa isa, bool prevent_fusion) {
      return run_epilogue<uint8_t>(isa, values, 77, [&](ops::Epilogue& epilogue) {
        epilogue.add_round(range.begin, range.end);
        if (prevent_fusion) epilogue.add_instruction(ops::Opcode::kSaveTemporary);
        epilogue.add_round(-200, 140);
        for (const float factor : {1.37F, 0.6F}) {
          epilogue.add_instruction(ops::Opcode::kPRelu, epilogue.make_constant_argument(std::vector{-0.3F}));
          epilogue.add_instruction(ops::Opcode::kMultiply, epilogue.make_constant_argument(std::vector{factor}));
          epilogue.add_instruction(ops::Opcode::kAdd, epilogue.make_constant_argument(std::vector{-20.5F}));
          epilogue.add_round(-100, 155);
        }
        if (prevent_fusion) epilogue.add_instruction(ops::Opcode::kSaveTemporary);
      });
    };
    for (const ops::Isa isa : get_available_isas())
      CHECK(compute_output(isa, false) == compute_output(ops::Isa::kPortable, true));
  }
}

TEST_CASE("sigmoid, erf and GELU are within their error bounds and identical on every instruction set") {
  struct Approximation {
    ops::Opcode opcode;
    double (*evaluate_exactly)(double);
    double tolerance;
  };
  const Approximation approximations[] = {
      {ops::Opcode::kSigmoid, [](double x) { return 1 / (1 + std::exp(-x)); }, 1e-6},
      {ops::Opcode::kErf, [](double x) { return std::erf(x); }, 1e-6},
      {ops::Opcode::kApproximateGelu, [](double x) { return x * std::erfc(-x / std::sqrt(2)) / 2; }, 6e-4}};
  std::vector<float> values{1e30F, -1e30F};
  for (int i = -2000; i <= 2000; ++i) values.push_back(static_cast<float>(i) / 97);
  for (const Approximation& approximation : approximations) {
    const auto add_instruction = [&](ops::Epilogue& epilogue) { epilogue.add_instruction(approximation.opcode); };
    const std::vector<float> portable_output = run_epilogue<float>(ops::Isa::kPortable, values, 0, add_instruction);
    double max_error = 0;
    for (size_t i = 0; i < values.size(); ++i)
      max_error = std::max(max_error, std::abs(portable_output[i] - approximation.evaluate_exactly(values[i])));
    CHECK(max_error < approximation.tolerance);
    for (const ops::Isa isa : get_available_isas())
      CHECK(run_epilogue<float>(isa, values, 0, add_instruction) == portable_output);
  }
}

}  // namespace
}  // namespace octavo::testing
