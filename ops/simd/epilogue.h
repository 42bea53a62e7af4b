// The epilogue interpreter. It processes chunks of kEpilogueVectorCount vectors that stay in registers across all
// instructions, so every epilogue is fused. Epilogue patterns are compiled from the same operations.
#pragma once

#include <utility>

#include "ops/simd/epilogue_ops.h"

namespace octavo::ops::simd {

template <class V>
class EpilogueRunner {
 public:
  static void run(const Instruction* program, int period, const void* values, std::byte* const* tensors,
                  int element_count) {
    if (program->pattern_index >= 0) {
      return dispatch_pattern(std::make_index_sequence<kEpiloguePatternCount>(), program, period, values, tensors,
                              element_count);
    }
    Temporaries temporaries;
    for_each_chunk(
        tensors, period, element_count, [&](const Addressing& addressing, Registers& x) OCTAVO_INLINE_LAMBDA {
          const Opcode begin_opcode = program->opcode;
          load_values(begin_opcode, program->zero_point, values, addressing, x);
          if (begin_opcode == Opcode::kBeginIntAccumulators || begin_opcode == Opcode::kBeginFloatAccumulators)
            Ops::scale_accumulators(*program, addressing, x);
          for (const Instruction* instruction = program + 1; instruction->opcode != Opcode::kEnd; ++instruction) {
            execute_instruction(*instruction, addressing, temporaries, x);
          }
        });
  }

  static void lookup(const LookupTable& table, const uint8_t* quantized, int element_count, uint8_t* out) {
    for (ptrdiff_t i = 0; i < element_count; i += V::Uint8s::size)
      V::store(out + i, V::lookup(table, V::load(quantized + i)));
  }

 private:
  static constexpr int kLaneCount = V::kLaneCount;
  static constexpr int kElementCount = kEpilogueVectorCount * kLaneCount;
  static_assert(kElementCount <= kTailPaddingElements);

  // Addresses consecutive elements of a row; see epilogue_ops.h.
  struct Addressing {
    static constexpr int kVectorCount = kEpilogueVectorCount;
    std::byte* const* tensors;
    ptrdiff_t offset;
    int period_offset;

    template <class T>
    static OCTAVO_INLINE T* make_opaque(T* elements) {
      OCTAVO_OPAQUE(elements);
      return elements;
    }
    template <class T>
    static OCTAVO_INLINE auto make_accessor(T* first_element) {
      return [elements = make_opaque(first_element)](ptrdiff_t i)
                 OCTAVO_INLINE_LAMBDA { return elements + i * kLaneCount; };
    }
    template <class T>
    OCTAVO_INLINE auto get_tensor_accessor(int tensor_slot) const {
      return make_accessor(reinterpret_cast<T*>(tensors[tensor_slot]) + offset);
    }
    OCTAVO_INLINE auto get_constant_accessor(const float* array) const { return make_accessor(array + period_offset); }
    static OCTAVO_INLINE void store_quantized(auto dst, int i, typename V::Uint8s quantized) {
      V::store(dst(i), quantized);
    }
  };

  using Ops = EpilogueOps<V, Addressing>;
  using Floats = typename V::Floats;
  using Registers = typename Ops::Registers;
  using M = Math<V>;

  struct Temporaries {
    alignas(kAlignment) float temporary[kElementCount];
    float select_operand[kElementCount];
    uint8_t lookup_buffer[kElementCount];
  };

  template <class Function>
  static OCTAVO_INLINE void for_each_chunk(std::byte* const* tensors, int period, int element_count,
                                           Function function) {
    int period_offset = 0;
    for (ptrdiff_t offset = 0; offset < element_count; offset += kElementCount) {
      OCTAVO_OPAQUE(offset);
      Registers x;
      function(Addressing{tensors, offset, period_offset}, x);
      period_offset += kElementCount;
      if (period_offset >= period) period_offset -= period;
    }
  }

  static OCTAVO_INLINE void load_quantized(const uint8_t* quantized, int zero_point, Registers& x) {
    const typename V::Int32s zero(zero_point);
    Ops::for_each_vector([&](int i)
                             OCTAVO_INLINE_LAMBDA { x[i] = Ops::load_centered(quantized + i * kLaneCount, zero); });
  }

  // Loads the operator's results and converts them to float.
  static OCTAVO_INLINE void load_values(Opcode begin_opcode, int zero_point, const void* values,
                                        const Addressing& addressing, Registers& x) {
    if (begin_opcode == Opcode::kBeginQuantized) {
      load_quantized(static_cast<const uint8_t*>(values) + addressing.offset, zero_point, x);
    } else if (begin_opcode == Opcode::kBeginIntAccumulators) {
      const int32_t* accumulators = Addressing::make_opaque(static_cast<const int32_t*>(values) + addressing.offset);
      Ops::for_each_vector(
          [&](int i) OCTAVO_INLINE_LAMBDA { x[i] = xsimd::to_float(V::load(accumulators + i * kLaneCount)); });
    } else {
      const float* float_values = Addressing::make_opaque(static_cast<const float*>(values) + addressing.offset);
      Ops::for_each_vector([&](int i) OCTAVO_INLINE_LAMBDA { x[i] = V::load(float_values + i * kLaneCount); });
    }
  }

  template <class Function>
  static OCTAVO_INLINE void for_each_operand(const Argument& argument, const Addressing& addressing,
                                             Temporaries& temporaries, Function function) {
    if (argument.kind == Argument::Kind::kQuantized)
      return Ops::for_each_operand(argument, Argument::Kind::kQuantized, addressing, function);
    if (argument.kind == Argument::Kind::kScaledFloats) {
      return Ops::for_each_operand(argument, Argument::Kind::kScaledFloats, addressing, function);
    }
    // The remaining kinds differ only in their address, so they share one loop.
    const float* float_values = temporaries.temporary;
    if (argument.kind == Argument::Kind::kConstant) float_values = argument.constant + addressing.period_offset;
    if (argument.kind == Argument::Kind::kFloats)
      float_values = addressing.template get_tensor_accessor<float>(argument.tensor_slot)(0);
    OCTAVO_OPAQUE(float_values);
    Ops::for_each_vector([&](int i) OCTAVO_INLINE_LAMBDA { function(i, V::load(float_values + i * kLaneCount)); });
  }

  static OCTAVO_INLINE void execute_instruction(const Instruction& instruction, const Addressing& addressing,
                                                Temporaries& temporaries, Registers& x) {
    const auto combine = [&](auto operation) OCTAVO_INLINE_LAMBDA {
      for_each_operand(instruction.a, addressing, temporaries,
                       [&](int i, Floats a) OCTAVO_INLINE_LAMBDA { x[i] = operation(x[i], a); });
    };
    const auto mask_to_float = [](auto mask) { return xsimd::select(mask, Floats(1.0F), Floats(0.0F)); };
    switch (instruction.opcode) {
      case Opcode::kLoad:
        return combine([](Floats, Floats a) { return a; });
      case Opcode::kAdd:
        return combine([](Floats v, Floats a) { return V::add(v, a); });
      case Opcode::kSubtract:
        return combine([](Floats v, Floats a) { return v - a; });
      case Opcode::kMultiply:
        return combine([](Floats v, Floats a) { return v * a; });
      case Opcode::kDivide:
        return combine([](Floats v, Floats a) { return V::divide(v, a); });
      case Opcode::kMin:
        return combine([](Floats v, Floats a) { return V::min(v, a); });
      case Opcode::kMax:
        return combine([](Floats v, Floats a) { return V::max(v, a); });
      case Opcode::kPRelu:
        return combine([](Floats v, Floats a) { return Ops::prelu(v, a); });
      case Opcode::kGreater:
        return combine([&](Floats v, Floats a) { return mask_to_float(a < v); });
      case Opcode::kLess:
        return combine([&](Floats v, Floats a) { return mask_to_float(v < a); });
      case Opcode::kEqual:
        return combine([&](Floats v, Floats a) { return mask_to_float(v == a); });
      case Opcode::kSelect:
        for_each_operand(instruction.b, addressing, temporaries, [&](int i, Floats b) OCTAVO_INLINE_LAMBDA {
          V::store(temporaries.select_operand + i * kLaneCount, b);
        });
        return for_each_operand(instruction.a, addressing, temporaries, [&](int i, Floats a) OCTAVO_INLINE_LAMBDA {
          x[i] = xsimd::select(x[i] == Floats(0.0F), V::load(temporaries.select_operand + i * kLaneCount), a);
        });
      case Opcode::kAbs:
        return Ops::map_vectors(x, [](Floats v) { return xsimd::abs(v); });
      case Opcode::kSqrt:
        return Ops::map_vectors(x, [](Floats v) { return V::sqrt(v); });
      case Opcode::kExp:
        return Ops::template call_out_of_line<exp>(x);
      case Opcode::kSigmoid:
        return Ops::template call_out_of_line<M::sigmoid>(x);
      case Opcode::kErf:
        return Ops::template call_out_of_line<M::erf>(x);
      case Opcode::kLog:
        return Ops::template call_out_of_line<log>(x);
      case Opcode::kApproximateGelu:
        return Ops::template call_out_of_line<M::approximate_gelu>(x);
      case Opcode::kSaveTemporary:
        return Ops::store_floats(x, Addressing::make_accessor(temporaries.temporary));
      case Opcode::kRound:
        return Ops::template round<M::rint>(instruction, x);
      case Opcode::kClamp:
        return Ops::clamp(instruction, x);
      case Opcode::kRoundPReluMultiply:
        return Ops::template round_prelu_multiply<M::rint>(instruction, addressing, x);
      case Opcode::kTable:
        Ops::store_quantized(addressing, x, instruction.zero_point, instruction.may_overflow_int32,
                             Addressing::make_accessor(temporaries.lookup_buffer));
        instruction.table->lookup(*instruction.table, temporaries.lookup_buffer, kElementCount,
                                  temporaries.lookup_buffer);
        return load_quantized(temporaries.lookup_buffer, instruction.table_zero_point, x);
      case Opcode::kStoreFloats:
        return Ops::store_floats(x, addressing.template get_tensor_accessor<float>(instruction.tensor_slot));
      case Opcode::kStoreQuantized:
        return Ops::store_quantized(addressing, x, instruction.zero_point, instruction.may_overflow_int32,
                                    addressing.template get_tensor_accessor<uint8_t>(instruction.tensor_slot));
      case Opcode::kBeginIntAccumulators:
      case Opcode::kBeginFloatAccumulators:
      case Opcode::kBeginFloats:
      case Opcode::kBeginQuantized:
      case Opcode::kEnd:
        break;
    }
    OCTAVO_UNREACHABLE();
  }

  template <size_t... PatternIndices>
  static OCTAVO_INLINE void dispatch_pattern(std::index_sequence<PatternIndices...>, const Instruction* program,
                                             int period, const void* values, std::byte* const* tensors,
                                             int element_count) {
    static constexpr decltype(&run_pattern<0>) kRunners[] = {run_pattern<PatternIndices>...};
    kRunners[program->pattern_index](program, period, values, tensors, element_count);
  }

  template <size_t PatternIndex>
  static void run_pattern(const Instruction* __restrict program, int period, const void* values,
                          std::byte* const* tensors, int element_count) {
    for_each_chunk(tensors, period, element_count,
                   [&](const Addressing& addressing, Registers& x) OCTAVO_INLINE_LAMBDA {
                     constexpr Opcode kBeginOpcode = kEpiloguePatterns[PatternIndex][0].opcode;
                     load_values(kBeginOpcode, program->zero_point, values, addressing, x);
                     Ops::template run_pattern<PatternIndex>(program, addressing, x);
                   });
  }

  static OCTAVO_INLINE void exp(Registers& x) { M::exp(x); }

  static OCTAVO_INLINE void log(Registers& x) {
    for (Floats& value : x) value = M::log(value);
  }
};

}  // namespace octavo::ops::simd
