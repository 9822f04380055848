// The kernel ABI, and the threads that share a kernel's tasks.
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// Runs one task. Tasks are independent, and a task's result does not depend on who runs it.
//
// `scratch` belongs to the calling thread and is aligned to 64 bytes. `continues` is nonzero if it
// is as task - 1 of this launch left it, which spares recomputing a halo.
typedef void (*tracefuse_kernel)(void* const* operands, int64_t task, int64_t continues,
                                 void* scratch);

// In the place of a step's count: that the kernel knows how many tasks this call has. Given this
// as its task, it stores their number at `scratch`, as an int64_t.
enum { TRACEFUSE_COUNT_TASKS = -1 };

typedef struct {
  tracefuse_kernel kernel;
  void* const* operands;
  char* scratch;  // Thread i has `scratch_bytes` bytes at scratch + i * scratch_bytes.
  int64_t scratch_bytes;
} tracefuse_launch;

typedef struct tracefuse_pool tracefuse_pool;

enum { TRACEFUSE_MOST_THREADS = 1024 };

// How many threads can run at once: the cores that this process may use, within its CPU quota and
// up to TRACEFUSE_MOST_THREADS.
int tracefuse_usable_cores(void);

// The cores' worth of time that this process's control groups allow it, rounded up, or 0 if they
// set no limit. /proc and /sys are looked for below `root`, which is "" outside tests.
int64_t tracefuse_cpu_quota(const char* root);

// Starts threads - 1 workers, since the caller works too. Returns null without the memory. A worker
// that cannot be started costs only speed.
tracefuse_pool* tracefuse_pool_create(int threads);
// Adds an owner, which may be another library's copy of this code. Returns the pool's threads, or 0
// if that copy lays pools out differently.
int tracefuse_pool_share(tracefuse_pool* pool);
// Each owner calls this, and the last one stops the workers. It takes null.
void tracefuse_pool_destroy(tracefuse_pool* pool);

// These enclose a call of a program, and both take null. The first returns the pool, or null if
// another call has it. In a forked child, which inherits no workers, it starts them again.
tracefuse_pool* tracefuse_pool_enter(tracefuse_pool* pool);
void tracefuse_pool_leave(tracefuse_pool* pool);

// Returns when tasks [0, tasks) have run; tasks < 2^32. One caller at a time. A null pool runs them
// on the calling thread.
void tracefuse_pool_run(tracefuse_pool* pool, const tracefuse_launch* launch, int64_t tasks);

#ifdef __cplusplus
}
#endif
