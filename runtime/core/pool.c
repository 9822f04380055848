// Each thread is dealt a contiguous range of tasks, so the same rows and weights meet the same core
// in every launch. One that runs out steals from the end of another's range. The caller therefore
// waits only for tasks that have started, never for a worker that is asleep or has no core.
#include "runtime/core/pool.h"

#include <stdatomic.h>
#include <stdbool.h>

#include "runtime/core/system.h"

enum {
  CACHE_LINE_PAIR = 128,       // Cores fetch lines in pairs, so this is the unit of false sharing.
  SPINS_PER_YIELD = 512,       // Some 20 us: gives way when threads outnumber cores.
  SPINS_BEFORE_SLEEP = 16384,  // Under 1 ms: bridges serial steps and back-to-back calls.
};

typedef struct {
  // The tasks [low half, high half) are unclaimed. The launch cannot end while a claimed task is
  // unfinished, so whoever claims one may then read the two fields below.
  _Alignas(CACHE_LINE_PAIR) _Atomic uint64_t range;
  tracefuse_launch launch;
  uint64_t launch_number;

  tracefuse_pool* pool;
  system_thread thread;
  bool started;
} share;

struct tracefuse_pool {
  int threads;
  int process;
  _Atomic int sleepers;
  _Atomic uint32_t alarm;
  _Atomic bool closing;
  _Alignas(CACHE_LINE_PAIR) uint64_t launch_number;
  int64_t dealt;                                       // Tasks, over all launches.
  _Alignas(CACHE_LINE_PAIR) _Atomic int64_t finished;  // Likewise.
  share shares[];
};

static bool is_empty(uint64_t range) { return (uint32_t)range == range >> 32; }

// Returns the first or the last unclaimed task, or -1.
static int64_t claim(share* from, bool first) {
  uint64_t range = atomic_load_explicit(&from->range, memory_order_relaxed);
  while (!is_empty(range)) {
    const uint64_t rest = first ? range + 1 : range - ((uint64_t)1 << 32);
    if (atomic_compare_exchange_weak(&from->range, &range, rest)) {
      return (int64_t)(first ? (uint32_t)range : rest >> 32);
    }
  }
  return -1;
}

static void work(tracefuse_pool* pool, int self) {
  int64_t previous = -1;
  uint64_t previous_launch = 0;
  for (int step = 0; step < pool->threads; ++step) {
    share* from = &pool->shares[(self + step) % pool->threads];
    int64_t count = 0;
    for (int64_t task = claim(from, step == 0); task >= 0; task = claim(from, step == 0), ++count) {
      const tracefuse_launch* launch = &from->launch;
      const bool continues = from->launch_number == previous_launch && task == previous + 1;
      launch->kernel(launch->operands, task, continues,
                     launch->scratch + self * launch->scratch_bytes);
      previous = task;
      previous_launch = from->launch_number;
    }
    if (count > 0) atomic_fetch_add(&pool->finished, count);
  }
}

static void spin(int64_t spins) {
  system_pause();
  if (spins % SPINS_PER_YIELD == 0) sched_yield();
}

static void sleep_until_woken(share* own) {
  tracefuse_pool* pool = own->pool;
  const uint32_t alarm = atomic_load(&pool->alarm);
  atomic_fetch_add(&pool->sleepers, 1);
  if (is_empty(atomic_load(&own->range)) && !atomic_load(&pool->closing)) {
    syscall(SYSTEM_CALL_FUTEX, &pool->alarm, SYSTEM_FUTEX_WAIT_PRIVATE, alarm, NULL);
  }
  atomic_fetch_sub(&pool->sleepers, 1);
}

static void wake_all(tracefuse_pool* pool) {
  atomic_fetch_add(&pool->alarm, 1);
  syscall(SYSTEM_CALL_FUTEX, &pool->alarm, SYSTEM_FUTEX_WAKE_PRIVATE, INT32_MAX);
}

static void* run_worker(void* data) {
  share* own = data;
  tracefuse_pool* pool = own->pool;
  system_swap_float_mode(SYSTEM_KERNEL_FLOAT_MODE);
  int spins = 0;
  while (!atomic_load_explicit(&pool->closing, memory_order_relaxed)) {
    if (!is_empty(atomic_load_explicit(&own->range, memory_order_relaxed))) {
      work(pool, (int)(own - pool->shares));
      spins = 0;
    } else if (++spins < SPINS_BEFORE_SLEEP) {
      spin(spins);
    } else {
      sleep_until_woken(own);
      spins = 0;
    }
  }
  return NULL;
}

// Also serves a forked child, whose copy of the pool may be in the middle of a launch.
static void start_workers(tracefuse_pool* pool, int threads) {
  memset(pool, 0, sizeof *pool + threads * sizeof(share));
  pool->threads = threads;
  pool->process = getpid();
  for (int index = 1; index < threads; ++index) {
    share* own = &pool->shares[index];
    own->pool = pool;
    own->started = pthread_create(&own->thread, NULL, run_worker, own) == 0;
  }
}

tracefuse_pool* tracefuse_pool_create(int threads) {
  const size_t bytes = sizeof(tracefuse_pool) + threads * sizeof(share);
  tracefuse_pool* pool = aligned_alloc(CACHE_LINE_PAIR, bytes);
  if (pool != NULL) start_workers(pool, threads);
  return pool;
}

void tracefuse_pool_follow_fork(tracefuse_pool* pool) {
  if (pool != NULL && pool->process != getpid()) start_workers(pool, pool->threads);
}

void tracefuse_pool_destroy(tracefuse_pool* pool) {
  if (pool == NULL) return;
  atomic_store(&pool->closing, true);
  wake_all(pool);
  for (int index = 1; index < pool->threads && pool->process == getpid(); ++index) {
    if (pool->shares[index].started) pthread_join(pool->shares[index].thread, NULL);
  }
  free(pool);
}

void tracefuse_pool_run(tracefuse_pool* pool, const tracefuse_launch* launch, int64_t tasks) {
  if (pool == NULL || tasks == 1) {
    for (int64_t task = 0; task < tasks; ++task) {
      launch->kernel(launch->operands, task, task > 0, launch->scratch);
    }
    return;
  }
  const int threads = pool->threads;
  pool->dealt += tasks;
  ++pool->launch_number;
  for (int index = threads - 1; index >= 0; --index) {
    share* to = &pool->shares[index];
    const uint64_t first = (tasks * index + threads - 1) / threads;
    const uint64_t end = (tasks * (index + 1) + threads - 1) / threads;
    to->launch = *launch;
    to->launch_number = pool->launch_number;
    atomic_store_explicit(&to->range, end << 32 | first, memory_order_release);
  }
  // A worker that falls asleep this very moment may be missed. The next launch wakes it.
  if (atomic_load_explicit(&pool->sleepers, memory_order_relaxed) > 0) wake_all(pool);
  work(pool, 0);
  for (int64_t spins = 1; atomic_load(&pool->finished) != pool->dealt; ++spins) spin(spins);
}
