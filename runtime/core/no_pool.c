// pool.h for a system without threads, where every pool is null.
#include "runtime/core/pool.h"

#pragma clang diagnostic ignored "-Wunused-parameter"

int tracefuse_usable_cores(void) { return 1; }

tracefuse_pool* tracefuse_pool_create(int threads) { return NULL; }

int tracefuse_pool_share(tracefuse_pool* pool) { return 0; }

void tracefuse_pool_destroy(tracefuse_pool* pool) {}

tracefuse_pool* tracefuse_pool_enter(tracefuse_pool* pool) { return NULL; }

void tracefuse_pool_leave(tracefuse_pool* pool) {}

void tracefuse_pool_run(tracefuse_pool* pool, const tracefuse_launch* launch, int64_t tasks) {
  for (int64_t task = 0; task < tasks; ++task)
    launch->kernel(launch->operands, task, task > 0, launch->scratch);
}
