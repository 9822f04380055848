#include "runtime/core/cpu_features.h"

#if defined(__x86_64__)
#include <cpuid.h>
#include <stdbool.h>

typedef struct {
  unsigned a, b, c, d;
} registers;

static registers query(unsigned leaf, unsigned part) {
  registers r = {0, 0, 0, 0};
  __get_cpuid_count(leaf, part, &r.a, &r.b, &r.c, &r.d);
  return r;
}

static bool has(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

int tracefuse_cpu_features(void) {
  enum { YMM_STATE = 0x06, ZMM_STATE = 0xE6 };
  const unsigned basic = query(1, 0).c;
  const registers structured = query(7, 0);
  const unsigned newer = structured.a >= 1 ? query(7, 1).a : 0;
  const unsigned extended = query(0x80000001, 0).c;
  if (!has(basic, bit_SSE3 | bit_SSSE3 | bit_SSE4_1 | bit_SSE4_2 | bit_POPCNT | bit_CMPXCHG16B) ||
      !has(extended, bit_LAHF_LM)) {
    return 0;
  }
  int features = TRACEFUSE_CPU_V2;
  if (!has(basic, bit_AVX | bit_FMA | bit_F16C | bit_MOVBE | bit_OSXSAVE) ||
      !has(structured.b, bit_AVX2 | bit_BMI | bit_BMI2) || !has(extended, bit_LZCNT)) {
    return features;
  }
  // The wide registers are of use only if the kernel saves them.
  unsigned saved = 0;
  __asm__("xgetbv" : "=a"(saved) : "c"(0) : "edx");
  if (!has(saved, YMM_STATE)) return features;
  features |= TRACEFUSE_CPU_V3;
  if (has(newer, bit_AVXVNNI)) features |= TRACEFUSE_CPU_AVX_VNNI;
  const unsigned avx512 = bit_AVX512F | bit_AVX512BW | bit_AVX512CD | bit_AVX512DQ | bit_AVX512VL;
  if (!has(structured.b, avx512) || !has(saved, ZMM_STATE)) return features;
  features |= TRACEFUSE_CPU_V4;
  if (has(structured.c, bit_AVX512VNNI)) features |= TRACEFUSE_CPU_AVX512_VNNI;
  if (has(newer, bit_AVX512BF16)) features |= TRACEFUSE_CPU_AVX512_BF16;
  return features;
}
#elif defined(__aarch64__)
#include "runtime/core/system.h"

int tracefuse_cpu_features(void) { return system_arm_features(); }
#else
int tracefuse_cpu_features(void) { return 0; }
#endif
