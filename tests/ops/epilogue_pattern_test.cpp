// Compares compiled epilogue patterns with the interpreter, standalone and fused into each convolution algorithm.
#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <functional>
#include <random>

#include "ops/conv/algorithms.h"
#include "ops/epilogue_patterns.h"
#include "tests/ops/images.h"

namespace octavo::testing {
namespace {

constexpr int kHeight = 7;
constexpr int kWidth = 131;

struct PatternCase {
  std::span<const ops::PatternOp> pattern_ops;
  unsigned seed = 0;
  bool has_huge_constants = false;
  bool ends_with_table = false;
};

bool begins_with_accumulators(std::span<const ops::PatternOp> pattern_ops) {
  return pattern_ops[0].opcode == ops::Opcode::kBeginIntAccumulators;
}

class PatternRunner {
 public:
  // If force_interpreter is set, an extra no-op instruction prevents the epilogue from matching a pattern.
  PatternRunner(ops::Isa isa, const PatternCase& pattern, int channel_count, bool force_interpreter)
      : pattern_(pattern),
        views_{
            {0, channel_count, 77}, {1, channel_count, 0, true}, {2, channel_count, 131}, {3, channel_count, 0, true}},
        generator_(pattern.seed),
        epilogue_(ops::get_kernels(isa), channel_count) {
    images_.reserve(views_.size());
    for (const ops::TensorView& view : views_) rows_.push_back(images_.emplace_back(view, kHeight, kWidth).rows());
    fill_image<uint8_t>(images_[0], [&] { return static_cast<uint8_t>(generator_()); });
    fill_image<float>(images_[1], [&] { return choose_random({0, -0.0F, 0.5F, -7.25F, 3e38F, -3e38F}); });
    if (begins_with_accumulators(pattern.pattern_ops)) {
      std::vector<float> scale = make_constant();
      for (float& value : scale) value /= 256;
      epilogue_.begin_with_accumulators(false, scale, make_constant());
    } else {
      epilogue_.begin_with_values(views_[get_input_tensor()]);
    }
    if (force_interpreter) epilogue_.add_instruction(ops::Opcode::kSaveTemporary);
    for (const ops::PatternOp& pattern_op : pattern.pattern_ops.subspan(1)) add_op(pattern_op);
    epilogue_.finalize();
    if (force_interpreter || !pattern.has_huge_constants) CHECK(epilogue_.has_pattern() == !force_interpreter);
  }

  std::vector<uint8_t> run_standalone() {
    std::vector<int32_t> accumulators(views_[0].channel_count * kWidth + ops::kTailPaddingElements);
    for (int y = 0; y < kHeight; ++y) {
      for (int32_t& accumulator : accumulators) {
        const unsigned shift = generator_() % 2 == 0 ? 15 : generator_() % 32;
        accumulator = static_cast<int32_t>(generator_()) >> shift;
      }
      const void* values = rows_[get_input_tensor()].at((y + 1) % kHeight, 0);
      if (begins_with_accumulators(pattern_.pattern_ops)) values = accumulators.data();
      epilogue_.run(values, {{}, rows_.data(), nullptr, epilogue_tensors_.data()}, y, {0, kWidth});
    }
    return get_stored_bytes();
  }

  // The convolution reads `input` as tensor 4, after the four tensors of views_.
  std::vector<uint8_t> run_with_convolution(const ops::Convolution& convolution, const TestImage& input) {
    rows_.push_back(input.rows());
    ops::AlignedVector<std::byte> scratch(convolution.get_scratch_bytes(kWidth));
    for (int y = 0; y < kHeight; y += convolution.get_block_row_count()) {
      const ops::Range rows{y, std::min(y + convolution.get_block_row_count(), kHeight)};
      convolution.run({{{rows, {0, kWidth}}, rows_.data(), scratch.data(), epilogue_tensors_.data()}}, epilogue_);
    }
    return get_stored_bytes();
  }

 private:
  int get_input_tensor() const { return pattern_.pattern_ops[0].opcode == ops::Opcode::kBeginQuantized ? 0 : 1; }

  float choose_random(std::initializer_list<float> values) { return values.begin()[generator_() % values.size()]; }

  // The rows are shifted copies of one random sequence, since the generator is slow in an emulator.
  template <class T, class Generator>
  void fill_image(const TestImage& image, Generator generate_value) const {
    const int row_length = views_[0].channel_count * kWidth;
    std::vector<T> values(row_length + kHeight);
    std::ranges::generate(values, generate_value);
    for (int y = 0; y < kHeight; ++y) std::copy_n(&values[y], row_length, image.get_pixel<T>(y, 0));
  }

  std::vector<float> make_constant() {
    std::vector<float> values(views_[0].channel_count);
    const float max_value = pattern_.has_huge_constants ? 1e30F : 2;
    for (float& value : values) value = choose_random({0, -0.0F, 0.25F, -0.5F, 0.1F, 1, 1e-40F, max_value});
    return values;
  }

  void add_op(const ops::PatternOp& pattern_op) {
    using enum ops::Opcode;
    if (pattern_op.opcode == kEnd) return;
    if (pattern_op.opcode == kStoreQuantized && pattern_.ends_with_table) {
      std::vector<uint8_t> table(256);
      for (uint8_t& entry : table) entry = static_cast<uint8_t>(generator_());
      epilogue_.add_lookup(table, -100, views_[2].zero_point);
    }
    if (pattern_op.opcode == kStoreQuantized || pattern_op.opcode == kStoreFloats) {
      epilogue_.add_store(views_[pattern_op.opcode == kStoreQuantized ? 2 : 3]);
    } else if (pattern_op.opcode == kRound || pattern_op.opcode == kClamp || pattern_op.opcode == kRoundPReluMultiply) {
      epilogue_.add_round(-100, 120);
      if (pattern_op.opcode != kRoundPReluMultiply) return;
      for (const ops::Opcode opcode : {kPRelu, kMultiply})
        epilogue_.add_instruction(opcode, epilogue_.make_constant_argument(make_constant()));
    } else if (pattern_op.operand_kind == ops::Argument::Kind::kTemporary) {
      epilogue_.add_instruction(pattern_op.opcode, ops::Epilogue::make_temporary_argument());
    } else if (pattern_op.operand_kind == ops::Argument::Kind::kConstant) {
      epilogue_.add_instruction(pattern_op.opcode, epilogue_.make_constant_argument(make_constant()));
    } else {
      const bool is_quantized = pattern_op.operand_kind == ops::Argument::Kind::kQuantized;
      epilogue_.add_instruction(pattern_op.opcode,
                                epilogue_.make_tensor_argument(views_[is_quantized ? 0 : 1], is_quantized ? 0.5F : 1));
    }
  }

  std::vector<uint8_t> get_stored_bytes() const {
    std::vector<uint8_t> bytes;
    for (int y = 0; y < kHeight; ++y) {
      for (const TestImage& image : std::span(images_).subspan(2))
        bytes.insert(bytes.end(), image.get_pixel<uint8_t>(y, 0), image.get_pixel<uint8_t>(y, kWidth));
    }
    return bytes;
  }

  PatternCase pattern_;
  std::vector<ops::TensorView> views_;
  std::mt19937 generator_;
  std::vector<TestImage> images_;
  std::vector<ops::RowBuffer> rows_;
  ops::Epilogue epilogue_;
  std::array<std::byte*, 4> epilogue_tensors_{};
};

TEST_CASE("compiled epilogue patterns are bit-identical to the interpreter") {
  for (const auto& pattern_ops : ops::kEpiloguePatterns) {
    for (unsigned seed = 0; seed < 6; ++seed) {
      const PatternCase pattern{pattern_ops, seed, seed % 2 == 1};
      for (const ops::Isa isa : get_available_isas()) {
        INFO(std::string(ops::get_isa_name(isa)), ", pattern ", &pattern_ops - ops::kEpiloguePatterns, ", seed ", seed);
        CHECK(PatternRunner(isa, pattern, 5, false).run_standalone() ==
              PatternRunner(isa, pattern, 5, true).run_standalone());
      }
    }
  }
}

void check_fused_convolution(ops::Isa isa, int input_count, int output_count, ops::ConvAxis axis, int group_count,
                             int weight_divisor = 1) {
  std::mt19937 generator(output_count);
  std::vector<int8_t> weights(size_t{1} * output_count * axis.kernel_size * axis.kernel_size * input_count /
                              group_count);
  for (int8_t& weight : weights) weight = static_cast<int8_t>(static_cast<int8_t>(generator()) / weight_divisor);
  const ops::ConvProblem problem{{{4, input_count, 120}}, output_count, group_count, axis, axis, weights};
  const TestImage input(problem.inputs[0], axis.get_input_extent(kHeight), axis.get_input_extent(kWidth));
  for (int y = 0; y < axis.get_input_extent(kHeight); ++y) {
    std::generate_n(input.get_pixel<uint8_t>(y, 0), axis.get_input_extent(kWidth) * input_count, std::ref(generator));
  }
  std::vector<PatternCase> patterns{{.pattern_ops = ops::kEpiloguePatterns[0], .ends_with_table = true}};
  for (const auto& pattern_ops : ops::kEpiloguePatterns) {
    if (begins_with_accumulators(pattern_ops)) patterns.push_back({pattern_ops, static_cast<unsigned>(generator())});
  }
  for (const ops::Candidate& candidate : ops::enumerate_candidates(problem, ops::get_kernels(isa))) {
    const auto convolution = candidate.make_convolution();
    for (const PatternCase& pattern : patterns) {
      INFO(std::string(ops::get_isa_name(isa)), " ", convolution->get_name(), " to ", output_count, ", case ",
           &pattern - patterns.data());
      CHECK(PatternRunner(isa, pattern, output_count, false).run_with_convolution(*convolution, input) ==
            PatternRunner(isa, pattern, output_count, true).run_with_convolution(*convolution, input));
    }
  }
}

TEST_CASE("epilogue patterns fused into a convolution are bit-identical to the interpreter") {
  for (const ops::Isa isa : get_available_isas()) {
    if (ops::get_kernels(isa).winograd.fused_output_kernels == nullptr) continue;
    for (const int output_count : {7, 27, 48, 77}) check_fused_convolution(isa, 5, output_count, {3}, 1);
    check_fused_convolution(isa, 9, 64, {3, 2}, 1);
    check_fused_convolution(isa, 4, 32, {3, 1, 2}, 1);
    check_fused_convolution(isa, 21, 21, {3}, 21);
    check_fused_convolution(isa, 6, 6, {5, 2}, 6);
  }
}

TEST_CASE("epilogue patterns fused into the kernels with int16 sums are bit-identical to the interpreter") {
  constexpr int kWeightDivisor = 6;  // any six weights then total at most 128
  for (const ops::Isa isa : get_available_isas()) {
    if (ops::get_kernels(isa).bounded_int8[0].fused_kernels == nullptr) continue;
    for (const int output_count : {3, 7, 27, 48})
      check_fused_convolution(isa, 20, output_count, {1}, 1, kWeightDivisor);
    check_fused_convolution(isa, 5, 16, {2, 2}, 1, kWeightDivisor);
    check_fused_convolution(isa, 21, 21, {3}, 21, kWeightDivisor);
    check_fused_convolution(isa, 6, 6, {5, 2}, 6, kWeightDivisor);
  }
}

TEST_CASE("a pattern without a clamp is used only if the accumulator bound rules out an int32 overflow") {
  for (const double accumulator_bound : {0x1p29, 0x1p30}) {
    ops::Epilogue epilogue(ops::get_kernels(ops::Isa::kPortable), 1);
    epilogue.begin_with_accumulators(false, std::vector{1.0F}, std::vector{0.0F}, accumulator_bound);
    epilogue.add_store({0, 1});
    epilogue.finalize();
    CHECK(epilogue.has_pattern() == (accumulator_bound < 0x1p30));
  }
}

}  // namespace
}  // namespace octavo::testing
