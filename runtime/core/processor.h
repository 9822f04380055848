// The few instructions that C has no word for. C files only.
//
// The floating-point mode of kernels rounds to nearest, traps nothing and flushes denormals.
#pragma once

#include <stdint.h>

#if defined(__x86_64__)
enum { PROCESSOR_KERNEL_FLOAT_MODE = 0x9FC0 };

static inline void processor_pause(void) { __asm__ volatile("pause"); }

static inline uint64_t processor_swap_float_mode(uint64_t mode) {
  uint32_t before = 0;
  const uint32_t after = (uint32_t)mode;
  __asm__ volatile("stmxcsr %0\n\tldmxcsr %1" : "=m"(before) : "m"(after) : "memory");
  return before;
}
#elif defined(__aarch64__)
enum { PROCESSOR_KERNEL_FLOAT_MODE = 1 << 24 };

static inline void processor_pause(void) { __asm__ volatile("isb"); }

static inline uint64_t processor_swap_float_mode(uint64_t mode) {
  uint64_t before = 0;
  __asm__ volatile("mrs %0, fpcr\n\tmsr fpcr, %1" : "=&r"(before) : "r"(mode) : "memory");
  return before;
}
#elif defined(__arm__)
enum { PROCESSOR_KERNEL_FLOAT_MODE = 1 << 24 };

static inline void processor_pause(void) { __asm__ volatile("isb"); }

static inline uint64_t processor_swap_float_mode(uint64_t mode) {
  uint32_t before = 0;
  const uint32_t after = (uint32_t)mode;
  __asm__ volatile("vmrs %0, fpscr\n\tvmsr fpscr, %1" : "=&r"(before) : "r"(after) : "memory");
  return before;
}
#elif defined(__wasm__)
// WebAssembly has one mode, which keeps denormals.
enum { PROCESSOR_KERNEL_FLOAT_MODE = 0 };

static inline uint64_t processor_swap_float_mode(uint64_t mode) { return mode; }
#else
#error "tracefuse does not run on this processor"
#endif
