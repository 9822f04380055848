// All that runtime/core takes from Linux and its C library. It is declared here, not included, so
// that the folder compiles for any target without that target's headers. C files only.
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef unsigned long system_thread;
typedef struct {
  long seconds;
  long nanoseconds;
} system_time;

void* memcpy(void* to, const void* from, size_t bytes);
void* memset(void* to, int value, size_t bytes);
int memcmp(const void* a, const void* b, size_t bytes);
int snprintf(char* to, size_t bytes, const char* format, ...);
int dprintf(int file, const char* format, ...);
double strtod(const char* text, char** end);
void* aligned_alloc(size_t alignment, size_t bytes);
void free(void* memory);
int madvise(void* start, size_t bytes, int advice);
void* mmap(void* start, size_t bytes, int protection, int flags, int file, long offset);
int munmap(void* start, size_t bytes);
int open(const char* path, int flags, ...);
long lseek(int file, long offset, int whence);
long pread(int file, void* to, size_t bytes, long offset);
int close(int file);
void* dlopen(const char* path, int flags);
void* dlsym(void* library, const char* name);
int getpid(void);
unsigned long getauxval(unsigned long type);
int clock_gettime(int clock, system_time* time);
int sched_getaffinity(int process, size_t bytes, uint64_t* mask);
int sched_yield(void);
long syscall(long number, ...);
int pthread_create(system_thread* thread, const void* options, void* (*start)(void*), void* data);
int pthread_join(system_thread thread, void** result);

enum {
  SYSTEM_CLOCK_MONOTONIC = 1,
  SYSTEM_FUTEX_WAIT_PRIVATE = 128,
  SYSTEM_FUTEX_WAKE_PRIVATE = 129,
  SYSTEM_MADV_HUGEPAGE = 14,
  SYSTEM_MAP_PRIVATE = 2,
  SYSTEM_O_RDONLY_CLOEXEC = 02000000,
  SYSTEM_PROT_READ = 1,
  SYSTEM_RTLD_NOW = 2,
  SYSTEM_SEEK_END = 2,
};

// In nanoseconds.
static inline int64_t system_now(void) {
  system_time time;
  clock_gettime(SYSTEM_CLOCK_MONOTONIC, &time);
  return time.seconds * 1000000000 + time.nanoseconds;
}

// The floating-point mode of kernels rounds to nearest, traps nothing and flushes denormals.
#if defined(__x86_64__)
enum { SYSTEM_CALL_FUTEX = 202, SYSTEM_CALL_GETRANDOM = 318, SYSTEM_KERNEL_FLOAT_MODE = 0x9FC0 };

static inline void system_pause(void) { __asm__ volatile("pause"); }

static inline uint64_t system_swap_float_mode(uint64_t mode) {
  uint32_t before = 0;
  const uint32_t after = (uint32_t)mode;
  __asm__ volatile("stmxcsr %0\n\tldmxcsr %1" : "=m"(before) : "m"(after) : "memory");
  return before;
}
#elif defined(__aarch64__)
enum { SYSTEM_CALL_FUTEX = 98, SYSTEM_CALL_GETRANDOM = 278, SYSTEM_KERNEL_FLOAT_MODE = 1 << 24 };

static inline void system_pause(void) { __asm__ volatile("isb"); }

static inline uint64_t system_swap_float_mode(uint64_t mode) {
  uint64_t before = 0;
  __asm__ volatile("mrs %0, fpcr\n\tmsr fpcr, %1" : "=&r"(before) : "r"(mode) : "memory");
  return before;
}
#else
#error "tracefuse runs on x86-64 and AArch64"
#endif
