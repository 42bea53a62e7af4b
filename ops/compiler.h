// Compiler-specific macros for the kernels.
#pragma once

#if defined(__GNUC__) || defined(__clang__)
#define OCTAVO_INLINE inline __attribute__((always_inline))
#define OCTAVO_INLINE_LAMBDA __attribute__((always_inline))
#define OCTAVO_NOINLINE __attribute__((noinline))
#define OCTAVO_PRAGMA(text) _Pragma(#text)
#define OCTAVO_UNREACHABLE() __builtin_unreachable()
// Prefetches into the L2 cache. The address need not be valid.
#define OCTAVO_PREFETCH_L2(address) __builtin_prefetch(address, 0, 2)
// Prefetches into the L1 cache.
#define OCTAVO_PREFETCH_L1(address) __builtin_prefetch(address, 0, 3)
// Forces a vector into a register at this point. Without it, compilers reorder the products of a tile and
// then spill or copy accumulators.
#define OCTAVO_PIN_X86(vector) asm volatile("" : "+v"(vector))
// Prevents constant folding of a vector, but still allows hoisting it out of a loop.
#define OCTAVO_OPAQUE_VECTOR_X86(vector) asm("" : "+v"(vector))
// Optimization barrier for an address, so that the compiler creates no induction variable per offset from it.
#define OCTAVO_OPAQUE(scalar) asm volatile("" : "+r"(scalar))
#define OCTAVO_PIN_ARM(vector) asm volatile("" : "+w"(vector))
#else
#define OCTAVO_INLINE __forceinline
#define OCTAVO_INLINE_LAMBDA
#define OCTAVO_NOINLINE __declspec(noinline)
#define OCTAVO_UNREACHABLE() __assume(false)
#define OCTAVO_PREFETCH_L2(address)
#define OCTAVO_PREFETCH_L1(address)
#define OCTAVO_PIN_X86(vector)
#define OCTAVO_OPAQUE_VECTOR_X86(vector)
#define OCTAVO_OPAQUE(scalar)
#define OCTAVO_PIN_ARM(vector)
#endif

#if (defined(__GNUC__) || defined(__clang__)) && !defined(OCTAVO_NO_UNROLL)
#define OCTAVO_UNROLL(factor) OCTAVO_PRAGMA(GCC unroll factor)
#else
#define OCTAVO_UNROLL(factor)
#endif
// For loops over arrays of vectors, which stay in registers only if every index is a compile-time constant.
#define OCTAVO_UNROLL_ALL OCTAVO_UNROLL(32)

#if defined(__clang__)
#define OCTAVO_INDEPENDENT_ITERATIONS _Pragma("clang loop vectorize(assume_safety)")
#elif defined(__GNUC__)
#define OCTAVO_INDEPENDENT_ITERATIONS _Pragma("GCC ivdep")
#else
#define OCTAVO_INDEPENDENT_ITERATIONS __pragma(loop(ivdep))
#endif
