// Which instructions this machine runs.
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

// On x86-64, N for the psABI's level x86-64-vN, from 1 to 4. On AArch64, 1.
int tracefuse_cpu_level(void);

#ifdef __cplusplus
}
#endif
