// The epilogue operations that the interpreter and the compiled patterns share. They act on vectors in registers.
// The Addressing type maps those vectors to memory:
//
//   kVectorCount                     the number of vectors, a multiple of four
//   get_tensor_accessor<T>(slot)     a function from vector index to its address in a tensor
//   get_constant_accessor(array)     the same for an array of per-channel values
//   store_quantized(dst, i, Uint8s)  stores vectors i to i + 3 as uint8, where dst is such a function
//
// Each operation is applied to all vectors before the next starts, because the out-of-order window is too small to
// overlap the dependency chains of consecutive vectors.
#pragma once

#include "ops/epilogue_patterns.h"
#include "ops/simd/math.h"

namespace octavo::ops::simd {

template <class V, class Addressing>
struct EpilogueOps {
  using Floats = typename V::Floats;
  using Int32s = typename V::Int32s;
  using Registers = Floats[Addressing::kVectorCount];
  using M = Math<V>;

  template <class Function>
  static OCTAVO_INLINE void for_each_vector(Function function) {
    OCTAVO_UNROLL_ALL
    for (int i = 0; i < Addressing::kVectorCount; ++i) function(i);
  }

  template <class Function>
  static OCTAVO_INLINE void map_vectors(Registers& x, Function function) {
    for_each_vector([&](int i) OCTAVO_INLINE_LAMBDA { x[i] = function(x[i]); });
  }

  static OCTAVO_INLINE Floats load_centered(const uint8_t* quantized, Int32s zero_point) {
    return xsimd::to_float(V::load_as_int32(quantized) - zero_point);
  }

  static OCTAVO_INLINE void store_floats(const Registers& x, auto dst) {
    for_each_vector([&](int i) OCTAVO_INLINE_LAMBDA { V::store(dst(i), x[i]); });
  }

  // Calls function(vector index, operand vector). `kind` must not be kTemporary.
  template <class Function>
  static OCTAVO_INLINE void for_each_operand(const Argument& argument, Argument::Kind kind,
                                             const Addressing& addressing, Function function) {
    if (kind == Argument::Kind::kConstant) {
      const auto constants = addressing.get_constant_accessor(argument.constant);
      for_each_vector([&](int i) OCTAVO_INLINE_LAMBDA { function(i, V::load(constants(i))); });
    } else if (kind == Argument::Kind::kQuantized) {
      const auto quantized = addressing.template get_tensor_accessor<uint8_t>(argument.tensor_slot);
      const Int32s zero_point(argument.zero_point);
      const Floats scale(argument.scale);
      for_each_vector([&](int i)
                          OCTAVO_INLINE_LAMBDA { function(i, load_centered(quantized(i), zero_point) * scale); });
    } else if (kind == Argument::Kind::kScaledFloats) {
      const auto float_values = addressing.template get_tensor_accessor<float>(argument.tensor_slot);
      const Floats scale(argument.scale);
      for_each_vector([&](int i) OCTAVO_INLINE_LAMBDA { function(i, V::load(float_values(i)) * scale); });
    } else {
      const auto float_values = addressing.template get_tensor_accessor<float>(argument.tensor_slot);
      for_each_vector([&](int i) OCTAVO_INLINE_LAMBDA { function(i, V::load(float_values(i))); });
    }
  }

  static OCTAVO_INLINE void scale_accumulators(const Instruction& begin_instruction, const Addressing& addressing,
                                               Registers& x) {
    const auto scale = addressing.get_constant_accessor(begin_instruction.a.constant);
    const auto bias = addressing.get_constant_accessor(begin_instruction.b.constant);
    for_each_vector([&](int i) OCTAVO_INLINE_LAMBDA { x[i] = x[i] * V::load(scale(i)); });
    for_each_vector([&](int i) OCTAVO_INLINE_LAMBDA { x[i] = V::add(x[i], V::load(bias(i))); });
  }

  static OCTAVO_INLINE Floats prelu(Floats v, Floats slope) { return xsimd::select(v < Floats(0.0F), v * slope, v); }

  static OCTAVO_INLINE void clamp(const Instruction& instruction, Registers& x) {
    map_vectors(x, [&](Floats v) { return V::max(v, Floats(instruction.low)); });
    map_vectors(x, [&](Floats v) { return V::min(v, Floats(instruction.high)); });
  }

  template <Floats (*Round)(Floats)>
  static OCTAVO_INLINE void round(const Instruction& instruction, Registers& x) {
    clamp(instruction, x);
    map_vectors(x, [](Floats v) { return Round(v); });
  }

  static OCTAVO_INLINE void store_quantized(const Addressing& addressing, const Registers& x, int zero_point,
                                            bool may_overflow_int32, auto dst) {
    const auto store = [&](auto limit) OCTAVO_INLINE_LAMBDA {
      OCTAVO_UNROLL_ALL
      for (int i = 0; i < Addressing::kVectorCount; i += 4) {
        addressing.store_quantized(
            dst, i, V::quantize_to_uint8(limit(x[i]), limit(x[i + 1]), limit(x[i + 2]), limit(x[i + 3]), zero_point));
      }
    };
    may_overflow_int32 ? store([](Floats value) { return V::clamp_for_quantization(value); })
                       : store([](Floats value) { return value; });
  }

  template <Floats (*Round)(Floats)>
  static OCTAVO_INLINE void round_prelu_multiply(const Instruction& instruction, const Addressing& addressing,
                                                 Registers& x) {
    const auto slopes = addressing.get_constant_accessor(instruction.a.constant);
    const auto factors = addressing.get_constant_accessor(instruction.b.constant);
    round<Round>(instruction, x);
    for_each_vector([&](int i) OCTAVO_INLINE_LAMBDA { x[i] = V::select_if_negative(x[i], x[i] * V::load(slopes(i))); });
    for_each_vector([&](int i) OCTAVO_INLINE_LAMBDA { x[i] = x[i] * V::load(factors(i)); });
  }

  // Passes x through memory to an operation that needs many registers. Inlining it would spill x in every operation.
  template <void (*Function)(Registers&)>
  static OCTAVO_INLINE void call_out_of_line(Registers& x) {
    alignas(kAlignment) float values[Addressing::kVectorCount * V::kLaneCount];
    for_each_vector([&](int i) OCTAVO_INLINE_LAMBDA { V::store(values + i * V::kLaneCount, x[i]); });
    apply_in_memory<Function>(values);
    for_each_vector([&](int i) OCTAVO_INLINE_LAMBDA { x[i] = V::load(values + i * V::kLaneCount); });
  }

  // On entry, x contains the operator's results as floats.
  template <size_t PatternIndex>
  static OCTAVO_INLINE void run_pattern(const Instruction* program, const Addressing& addressing, Registers& x) {
    Registers temporary;
    if constexpr (kEpiloguePatterns[PatternIndex][0].opcode == Opcode::kBeginIntAccumulators)
      scale_accumulators(*program, addressing, x);
    run_pattern_ops<PatternIndex, 1>(program, addressing, x, temporary);
  }

 private:
  template <void (*Function)(Registers&)>
  static OCTAVO_NOINLINE void apply_in_memory(float* values) {
    Registers x;
    for_each_vector([&](int i) OCTAVO_INLINE_LAMBDA { x[i] = V::load(values + i * V::kLaneCount); });
    Function(x);
    for_each_vector([&](int i) OCTAVO_INLINE_LAMBDA { V::store(values + i * V::kLaneCount, x[i]); });
  }

  // If all remaining stores are quantized, the sign of zero is unobservable, which shortens kRound and kPRelu.
  template <size_t PatternIndex, size_t OpIndex>
  static OCTAVO_INLINE void run_pattern_ops(const Instruction* program, const Addressing& addressing, Registers& x,
                                            Registers& temporary) {
    constexpr PatternOp kOp = kEpiloguePatterns[PatternIndex][OpIndex];
    constexpr bool kStoresOnlyQuantized = stores_only_quantized(PatternIndex, OpIndex);
    constexpr auto kRound = kStoresOnlyQuantized ? V::round : M::rint;
    const Instruction& instruction = program[OpIndex];
    const auto combine = [&](auto operation) OCTAVO_INLINE_LAMBDA {
      if constexpr (kOp.operand_kind == Argument::Kind::kTemporary) {
        for_each_vector([&](int i) OCTAVO_INLINE_LAMBDA { x[i] = operation(x[i], temporary[i]); });
      } else {
        for_each_operand(instruction.a, kOp.operand_kind, addressing,
                         [&](int i, Floats a) OCTAVO_INLINE_LAMBDA { x[i] = operation(x[i], a); });
      }
    };
    if constexpr (kOp.opcode == Opcode::kLoad) {
      combine([](Floats, Floats a) { return a; });
    } else if constexpr (kOp.opcode == Opcode::kAdd) {
      combine([](Floats v, Floats a) { return V::add(v, a); });
    } else if constexpr (kOp.opcode == Opcode::kMultiply) {
      combine([](Floats v, Floats a) { return v * a; });
    } else if constexpr (kOp.opcode == Opcode::kDivide) {
      combine([](Floats v, Floats a) { return V::divide(v, a); });
    } else if constexpr (kOp.opcode == Opcode::kMax) {
      combine([](Floats v, Floats a) { return V::max(v, a); });
    } else if constexpr (kOp.opcode == Opcode::kMin) {
      combine([](Floats v, Floats a) { return V::min(v, a); });
    } else if constexpr (kOp.opcode == Opcode::kPRelu) {
      combine([](Floats v, Floats a) { return kStoresOnlyQuantized ? V::select_if_negative(v, v * a) : prelu(v, a); });
    } else if constexpr (kOp.opcode == Opcode::kRound) {
      round<kRound>(instruction, x);
    } else if constexpr (kOp.opcode == Opcode::kClamp) {
      clamp(instruction, x);
    } else if constexpr (kOp.opcode == Opcode::kRoundPReluMultiply) {
      round_prelu_multiply<kRound>(instruction, addressing, x);
    } else if constexpr (kOp.opcode == Opcode::kSaveTemporary) {
      for_each_vector([&](int i) OCTAVO_INLINE_LAMBDA { temporary[i] = x[i]; });
    } else if constexpr (kOp.opcode == Opcode::kSigmoid) {
      call_out_of_line<M::sigmoid>(x);
    } else if constexpr (kOp.opcode == Opcode::kApproximateGelu) {
      M::approximate_gelu(x);
    } else if constexpr (kOp.opcode == Opcode::kStoreFloats) {
      store_floats(x, addressing.template get_tensor_accessor<float>(instruction.tensor_slot));
    } else if constexpr (kOp.opcode == Opcode::kStoreQuantized) {
      constexpr bool kReadsFloats = reads_floats(PatternIndex);
      store_quantized(addressing, x, instruction.zero_point, kReadsFloats,
                      addressing.template get_tensor_accessor<uint8_t>(instruction.tensor_slot));
    } else {
      static_assert(kOp.opcode == Opcode::kEnd, "an epilogue pattern uses an opcode that is not implemented here");
    }
    if constexpr (kOp.opcode != Opcode::kEnd)
      run_pattern_ops<PatternIndex, OpIndex + 1>(program, addressing, x, temporary);
  }
};

}  // namespace octavo::ops::simd
