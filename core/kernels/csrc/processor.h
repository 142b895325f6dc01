/* What differs from one processor to the next: its instruction sets, and its switch for subnormal numbers. */
#ifndef FQTOOL_PROCESSOR_H
#define FQTOOL_PROCESSOR_H

#include "job.h"

#ifdef _MSC_VER
#define WIN32_LEAN_AND_MEAN
#include <float.h>
#include <windows.h>
#define HAS_AVX2 IsProcessorFeaturePresent(40)   /* PF_AVX2_INSTRUCTIONS_AVAILABLE, which older SDKs lack. */
#define HAS_AVX512 IsProcessorFeaturePresent(41) /* PF_AVX512F_INSTRUCTIONS_AVAILABLE */
#else
#define HAS_AVX2 __builtin_cpu_supports("avx2")
#define HAS_AVX512                                                              \
    (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") && \
     __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
#endif

#define MOST_INSTRUCTION_SETS 3
extern const Loops baseline_loops, avx2_loops, avx512_loops;

/* Lists the loops that were built and that this processor can run, the fastest last. Returns how many. */
static int usable_loops(const Loops *found[MOST_INSTRUCTION_SETS]) {
    int count = 0;
    found[count++] = &baseline_loops;
#ifdef WITH_AVX2
    if (HAS_AVX2) found[count++] = &avx2_loops;
#endif
#ifdef WITH_AVX512
    if (HAS_AVX512) found[count++] = &avx512_loops;
#endif
    return count;
}

/* TensorFlow runs its kernels with subnormal numbers flushed to zero: these bits of a thread's float mode. */
#if defined(X86_64)
#define FLUSH_SUBNORMALS 0x8040u
static uint64_t float_mode(void) { return _mm_getcsr(); }
static void set_float_mode(uint64_t mode) { _mm_setcsr((unsigned)mode); }
#elif defined(_MSC_VER)
#define FLUSH_SUBNORMALS _DN_FLUSH
static uint64_t float_mode(void) { return _control87(0, 0); }
static void set_float_mode(uint64_t mode) { _control87((unsigned)mode, _MCW_DN); }
#elif defined(__aarch64__)
#define FLUSH_SUBNORMALS (1u << 24)
static uint64_t float_mode(void) {
    uint64_t mode;
    __asm__ __volatile__("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
static void set_float_mode(uint64_t mode) { __asm__ __volatile__("msr fpcr, %0" : : "r"(mode) : "memory"); }
#else
#error "The native kernels are for x86-64 and 64-bit Arm. fqtool will use NumPy here."
#endif

#endif
