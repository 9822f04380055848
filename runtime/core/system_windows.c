// system.h for 64-bit Windows. But for rand_s, which every C runtime has, it calls only kernel32.
// So one object serves MinGW and MSVC, with a static or a dynamic runtime.
#include <stdatomic.h>

#include "runtime/core/program.h"
#include "runtime/core/system.h"

#define KERNEL32 __attribute__((dllimport))
typedef void* handle;

KERNEL32 void* VirtualAlloc(void* start, size_t bytes, uint32_t kind, uint32_t protection);
KERNEL32 int VirtualFree(void* start, size_t bytes, uint32_t kind);
KERNEL32 int MultiByteToWideChar(uint32_t page, uint32_t flags, const char* text, int bytes,
                                 uint16_t* wide, int room);
KERNEL32 handle CreateFileW(const uint16_t* path, uint32_t access, uint32_t sharing, void* security,
                            uint32_t creation, uint32_t flags, handle model);
KERNEL32 int GetFileSizeEx(handle file, int64_t* bytes);
KERNEL32 handle CreateFileMappingW(handle file, void* security, uint32_t protection, uint32_t high,
                                   uint32_t low, const uint16_t* name);
KERNEL32 void* MapViewOfFile(handle mapping, uint32_t access, uint32_t high, uint32_t low,
                             size_t bytes);
KERNEL32 int UnmapViewOfFile(const void* start);
KERNEL32 int CloseHandle(handle object);
KERNEL32 handle GetStdHandle(uint32_t which);
KERNEL32 int WriteFile(handle file, const void* from, uint32_t bytes, uint32_t* written,
                       void* overlapped);
KERNEL32 int QueryPerformanceCounter(int64_t* ticks);
KERNEL32 int QueryPerformanceFrequency(int64_t* ticks_per_second);
KERNEL32 handle GetCurrentProcess(void);
KERNEL32 int GetProcessAffinityMask(handle process, uint64_t* own, uint64_t* all);
KERNEL32 handle CreateThread(void* security, size_t stack_bytes, void* (*start)(void*), void* data,
                             uint32_t flags, uint32_t* id);
KERNEL32 uint32_t WaitForSingleObject(handle object, uint32_t milliseconds);
KERNEL32 int SwitchToThread(void);
KERNEL32 void AcquireSRWLockExclusive(void** lock);
KERNEL32 void ReleaseSRWLockExclusive(void** lock);
KERNEL32 int SleepConditionVariableSRW(void** condition, void** lock, uint32_t milliseconds,
                                       uint32_t flags);
KERNEL32 void WakeAllConditionVariable(void** condition);
int rand_s(unsigned* number);

enum {
  CP_UTF8 = 65001,
  FILE_GENERIC_READ = 0x120089,
  FILE_MAP_READ = 4,
  FILE_SHARE_READ_AND_DELETE = 5,
  INFINITE = -1,
  MEM_COMMIT_AND_RESERVE = 0x3000,
  MEM_RELEASE = 0x8000,
  OPEN_EXISTING = 3,
  PAGE_READONLY = 2,
  PAGE_READWRITE = 4,
  STD_ERROR_HANDLE = -12,
  STD_OUTPUT_HANDLE = -11,
  LONGEST_PATH = 32768,
};

enum { LOCK, CONDITION };  // An alarm's private words.

void* tracefuse_allocate(size_t bytes) {
  return VirtualAlloc(NULL, bytes > 0 ? bytes : 1, MEM_COMMIT_AND_RESERVE, PAGE_READWRITE);
}

void system_release(void* memory) {
  if (memory != NULL) VirtualFree(memory, 0, MEM_RELEASE);
}

// The path is in UTF-8.
int64_t system_map_file(const char* path, const void** start) {
  uint16_t* wide = tracefuse_allocate(LONGEST_PATH * sizeof *wide);
  handle file = (handle)-1;
  if (wide != NULL && MultiByteToWideChar(CP_UTF8, 0, path, -1, wide, LONGEST_PATH) > 0) {
    file = CreateFileW(wide, FILE_GENERIC_READ, FILE_SHARE_READ_AND_DELETE, NULL, OPEN_EXISTING, 0,
                       NULL);
  }
  system_release(wide);
  if (file == (handle)-1) return -1;
  int64_t bytes = -1;
  GetFileSizeEx(file, &bytes);
  handle mapping = CreateFileMappingW(file, NULL, PAGE_READONLY, 0, 0, NULL);
  *start = mapping != NULL ? MapViewOfFile(mapping, FILE_MAP_READ, 0, 0, 0) : NULL;
  if (mapping != NULL) CloseHandle(mapping);
  CloseHandle(file);
  return bytes;
}

void system_unmap_file(const void* start, size_t bytes) {
  (void)bytes;
  UnmapViewOfFile(start);
}

bool system_draw_seed(uint64_t* seed) {
  unsigned low = 0;
  unsigned high = 0;
  if (rand_s(&low) != 0 || rand_s(&high) != 0) return false;
  *seed = (uint64_t)high << 32 | low;
  return true;
}

void system_write(int stream, const char* text, size_t bytes) {
  uint32_t written = 0;
  WriteFile(GetStdHandle(stream == 1 ? STD_OUTPUT_HANDLE : STD_ERROR_HANDLE), text, (uint32_t)bytes,
            &written, NULL);
}

int64_t system_now(void) {
  int64_t ticks = 0;
  int64_t rate = 1;
  QueryPerformanceCounter(&ticks);
  QueryPerformanceFrequency(&rate);
  return ticks / rate * 1000000000 + ticks % rate * 1000000000 / rate;
}

// Those of the process's group, which has at most 64.
int tracefuse_usable_cores(void) {
  uint64_t own = 0;
  uint64_t all = 0;
  GetProcessAffinityMask(GetCurrentProcess(), &own, &all);
  return own != 0 ? __builtin_popcountll(own) : 1;
}

bool system_start_thread(system_thread* thread, void* (*start)(void*), void* data) {
  *thread = (system_thread)CreateThread(NULL, 0, start, data, 0, NULL);
  return *thread != 0;
}

void system_join_thread(system_thread thread) {
  WaitForSingleObject((handle)thread, INFINITE);
  CloseHandle((handle)thread);
}

void system_yield(void) { SwitchToThread(); }

int system_process(void) { return 1; }  // Nothing forks.

void system_sleep(system_alarm* alarm, uint32_t rings) {
  void** words = alarm->private_words;
  AcquireSRWLockExclusive(words + LOCK);
  if (atomic_load(&alarm->rings) == rings)
    SleepConditionVariableSRW(words + CONDITION, words + LOCK, INFINITE, 0);
  ReleaseSRWLockExclusive(words + LOCK);
}

void system_ring(system_alarm* alarm) {
  void** words = alarm->private_words;
  AcquireSRWLockExclusive(words + LOCK);
  atomic_fetch_add(&alarm->rings, 1);
  ReleaseSRWLockExclusive(words + LOCK);
  WakeAllConditionVariable(words + CONDITION);
}
