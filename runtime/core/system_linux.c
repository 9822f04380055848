// system.h for Linux.
#include "runtime/core/system_linux.h"

#include <stdatomic.h>

#include "runtime/core/cpu_features.h"
#include "runtime/core/program.h"

typedef struct {
  long seconds;
  long nanoseconds;
} timespec;

void* aligned_alloc(size_t alignment, size_t bytes);
int madvise(void* start, size_t bytes, int advice);
void* mmap(void* start, size_t bytes, int protection, int flags, int file, long offset);
int munmap(void* start, size_t bytes);
long lseek(int file, long offset, int whence);
long write(int file, const void* from, size_t bytes);
int getpid(void);
unsigned long getauxval(unsigned long type);
int clock_gettime(int clock, timespec* time);
int sched_getaffinity(int process, size_t bytes, uint64_t* mask);
int sched_yield(void);
long syscall(long number, ...);
int pthread_create(system_thread* thread, const void* options, void* (*start)(void*), void* data);
int pthread_join(system_thread thread, void** result);

enum {
  CLOCK_MONOTONIC = 1,
  FUTEX_WAIT_PRIVATE = 128,
  FUTEX_WAKE_PRIVATE = 129,
  MADV_HUGEPAGE = 14,
  MAP_PRIVATE = 2,
  PROT_READ = 1,
  SEEK_END = 2,
  HUGE_PAGE_BYTES = 2 << 20,
};

#if defined(__x86_64__)
enum { CALL_FUTEX = 202, CALL_GETRANDOM = 318 };
#elif defined(__aarch64__)
enum { CALL_FUTEX = 98, CALL_GETRANDOM = 278 };
#else
enum { CALL_FUTEX = 240, CALL_GETRANDOM = 384 };
#endif

void* tracefuse_allocate(size_t bytes) {
  // Besides sparing the TLB, a huge page spreads evenly over the sets of a physically indexed L2.
  const size_t unit = bytes >= HUGE_PAGE_BYTES / 4 ? HUGE_PAGE_BYTES : TRACEFUSE_ALIGNMENT;
  const size_t rounded = ((bytes > 0 ? bytes : 1) + unit - 1) & -unit;
  void* memory = rounded >= bytes ? aligned_alloc(unit, rounded) : NULL;
  if (memory != NULL && unit == HUGE_PAGE_BYTES) madvise(memory, rounded, MADV_HUGEPAGE);
  return memory;
}

void system_release(void* memory) { free(memory); }

int64_t system_map_file(const char* path, const void** start) {
  const int file = open(path, SYSTEM_O_RDONLY_CLOEXEC);
  if (file < 0) return -1;
  const long bytes = lseek(file, 0, SEEK_END);
  const void* mapped = mmap(NULL, bytes, PROT_READ, MAP_PRIVATE, file, 0);
  close(file);
  *start = (intptr_t)mapped != -1 ? mapped : NULL;
  return bytes;
}

void system_unmap_file(const void* start, size_t bytes) { munmap((void*)start, bytes); }

bool system_draw_seed(uint64_t* seed) {
  return syscall(CALL_GETRANDOM, seed, sizeof *seed, 0) == sizeof *seed;
}

void system_write(int stream, const char* text, size_t bytes) {
  for (long count = 0; bytes > 0 && (count = write(stream, text, bytes)) > 0; bytes -= count)
    text += count;
}

int64_t system_now(void) {
  timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (int64_t)time.seconds * 1000000000 + time.nanoseconds;
}

#if defined(__aarch64__)
int system_arm_features(void) {
  enum { HWCAP = 16, HWCAP_ASIMDDP = 1 << 20, HWCAP2 = 26, HWCAP2_I8MM = 1 << 13 };
  return ((getauxval(HWCAP) & HWCAP_ASIMDDP) != 0 ? TRACEFUSE_CPU_ARM_DOT : 0) |
         ((getauxval(HWCAP2) & HWCAP2_I8MM) != 0 ? TRACEFUSE_CPU_ARM_I8MM : 0);
}
#endif

int tracefuse_usable_cores(void) {
  uint64_t mask[128] = {0};
  int cores = 0;
  sched_getaffinity(0, sizeof mask, mask);
  for (size_t word = 0; word < sizeof mask / sizeof *mask; ++word) {
    for (uint64_t bits = mask[word]; bits != 0 && cores < TRACEFUSE_MOST_THREADS; bits &= bits - 1)
      ++cores;
  }
  if (cores <= 1) return 1;
  const int64_t quota = tracefuse_cpu_quota("");
  return quota > 0 && quota < cores ? (int)quota : cores;
}

bool system_start_thread(system_thread* thread, void* (*start)(void*), void* data) {
  return pthread_create(thread, NULL, start, data) == 0;
}

void system_join_thread(system_thread thread) { pthread_join(thread, NULL); }

void system_yield(void) { sched_yield(); }

int system_process(void) { return getpid(); }

void system_sleep(system_alarm* alarm, uint32_t rings) {
  syscall(CALL_FUTEX, &alarm->rings, FUTEX_WAIT_PRIVATE, rings, NULL);
}

void system_ring(system_alarm* alarm) {
  atomic_fetch_add(&alarm->rings, 1);
  syscall(CALL_FUTEX, &alarm->rings, FUTEX_WAKE_PRIVATE, INT32_MAX);
}
