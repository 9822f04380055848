#include "runtime/core/cpu_level.h"

#if defined(__x86_64__)
#include <cpuid.h>
#include <stdbool.h>

typedef struct {
  unsigned a, b, c, d;
} registers;

static registers query(unsigned leaf) {
  registers r = {0, 0, 0, 0};
  __get_cpuid_count(leaf, 0, &r.a, &r.b, &r.c, &r.d);
  return r;
}

static bool has(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

int tracefuse_cpu_level(void) {
  enum { YMM_STATE = 0x06, ZMM_STATE = 0xE6 };
  const unsigned basic = query(1).c;
  const unsigned structured = query(7).b;
  const unsigned extended = query(0x80000001).c;
  if (!has(basic, bit_SSE3 | bit_SSSE3 | bit_SSE4_1 | bit_SSE4_2 | bit_POPCNT | bit_CMPXCHG16B) ||
      !has(extended, bit_LAHF_LM)) {
    return 1;
  }
  if (!has(basic, bit_AVX | bit_FMA | bit_F16C | bit_MOVBE | bit_OSXSAVE) ||
      !has(structured, bit_AVX2 | bit_BMI | bit_BMI2) || !has(extended, bit_LZCNT)) {
    return 2;
  }
  // The wide registers are of use only if the kernel saves them.
  unsigned saved = 0;
  __asm__("xgetbv" : "=a"(saved) : "c"(0) : "edx");
  if (!has(saved, YMM_STATE)) return 2;
  const unsigned avx512 = bit_AVX512F | bit_AVX512BW | bit_AVX512CD | bit_AVX512DQ | bit_AVX512VL;
  return has(structured, avx512) && has(saved, ZMM_STATE) ? 4 : 3;
}
#else
int tracefuse_cpu_level(void) { return 1; }
#endif
