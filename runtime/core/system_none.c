// system.h where there is no operating system: nothing is to be had. The caller gives the memory,
// any seed and any external weights, and the compiler refuses a model that prints.
#include "runtime/core/cpu_features.h"
#include "runtime/core/program.h"
#include "runtime/core/system.h"

#pragma clang diagnostic ignored "-Wunused-parameter"

void* tracefuse_allocate(size_t bytes) { return NULL; }

void system_release(void* memory) {}

int64_t system_map_file(const char* path, const void** start) { return -1; }

void system_unmap_file(const void* start, size_t bytes) {}

bool system_draw_seed(uint64_t* seed) { return false; }

void system_write(int stream, const char* text, size_t bytes) {}

int64_t system_now(void) { return 0; }

#if defined(__aarch64__)
// Firmware may read these registers, and Linux answers for a program that does.
int system_arm_features(void) {
  enum { DOT_FIELD = 44, I8MM_FIELD = 52 };
  uint64_t first = 0;
  uint64_t second = 0;
  __asm__ volatile("mrs %0, id_aa64isar0_el1\n\tmrs %1, id_aa64isar1_el1"
                   : "=r"(first), "=r"(second));
  return ((first >> DOT_FIELD & 15) != 0 ? TRACEFUSE_CPU_ARM_DOT : 0) |
         ((second >> I8MM_FIELD & 15) != 0 ? TRACEFUSE_CPU_ARM_I8MM : 0);
}
#endif
