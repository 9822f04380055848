// Which instructions this machine runs.
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

// Of two sets of features, the one whose bits make the larger number is preferred.
enum {
  // The levels of x86-64's psABI are v2, v3 and v4.
  TRACEFUSE_CPU_V2 = 1 << 0,
  TRACEFUSE_CPU_V3 = 1 << 1,
  TRACEFUSE_CPU_AVX_VNNI = 1 << 2,
  TRACEFUSE_CPU_V4 = 1 << 3,
  TRACEFUSE_CPU_AVX512_VNNI = 1 << 4,
  TRACEFUSE_CPU_AVX512_BF16 = 1 << 5,
  TRACEFUSE_CPU_ARM_DOT = 1 << 6,
  TRACEFUSE_CPU_ARM_I8MM = 1 << 7,
};

int tracefuse_cpu_features(void);

#ifdef __cplusplus
}
#endif
