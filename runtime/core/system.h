// All that runtime/core asks of an operating system. Each system_*.c gives it for one, and declares
// what it calls itself, so that the folder compiles for any platform without that platform's
// headers. C files only.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

void* memcpy(void* to, const void* from, size_t bytes);
void* memset(void* to, int value, size_t bytes);

// Frees what tracefuse_allocate gave. It takes null.
void system_release(void* memory);

// Returns the file's length, or -1 if it cannot be opened. `start` gets its bytes, aligned to
// TRACEFUSE_ALIGNMENT, or null if it is empty or there is no room for it.
int64_t system_map_file(const char* path, const void** start);
void system_unmap_file(const void* start, size_t bytes);

// Returns false if the system has no random numbers to give.
bool system_draw_seed(uint64_t* seed);

// Stream 1 is the standard output, and 2 the standard error.
void system_write(int stream, const char* text, size_t bytes);

// In nanoseconds, from any origin.
int64_t system_now(void);

// On AArch64, what tracefuse_cpu_features gives.
int system_arm_features(void);

// The rest is only for pool.c, which a system without threads replaces by no_pool.c.

typedef uintptr_t system_thread;
bool system_start_thread(system_thread* thread, void* (*start)(void*), void* data);
void system_join_thread(system_thread thread);
void system_yield(void);

// Not zero, and different in a forked child.
int system_process(void);

// It starts as zeros.
typedef struct {
  _Atomic uint32_t rings;
  void* private_words[2];
} system_alarm;

// Returns at once if the alarm has rung since it counted `rings`, and may return for no reason.
void system_sleep(system_alarm* alarm, uint32_t rings);
void system_ring(system_alarm* alarm);
