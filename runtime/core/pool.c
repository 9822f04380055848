// Each thread is dealt a contiguous range of tasks, so the same rows and weights meet the same core
// in every launch. One that runs out steals from the end of another's range. The caller therefore
// waits only for tasks that have started, never for a worker that is asleep or has no core.
//
// Workers must earn the time that they spin. A pool keeps a balance, which calls add their time to
// and the gaps between them drain. While it is low the caller works alone, and after a call the
// workers wait for the next only for a share of it. So calls in quick succession find every worker
// awake, and a short call for each block of audio wakes none.
#include "runtime/core/pool.h"

#include <stdatomic.h>
#include <stdbool.h>

#include "runtime/core/processor.h"
#include "runtime/core/program.h"
#include "runtime/core/system.h"

enum {
  CACHE_LINE_PAIR = 128,       // Cores fetch lines in pairs, so this is the unit of false sharing.
  SPINS_PER_YIELD = 512,       // Some 20 us: gives way when threads outnumber cores.
  SPINS_BEFORE_SLEEP = 16384,  // Under 1 ms: bridges the serial steps of a call.
  LAYOUT = 0x74660001,         // Libraries share pools, so this changes with the structs below.
};

// The balance, in nanoseconds.
enum {
  WORTH_WAKING = 250000,   // Five times what waking a worker takes.
  MOST_BALANCE = 4000000,  // It outlasts a time slice that another process gets.
  GAP_PER_DRAIN = 2,       // It grows while calls fill more than a third of the time.
  BALANCE_PER_WAIT = 8,    // Workers spin for this part of it after a call.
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
  int layout;
  int threads;
  _Atomic int owners;
  void* memory;
  // The process whose call has the pool, or 0. A call of the parent's never ends in a forked child.
  _Alignas(CACHE_LINE_PAIR) _Atomic int busy_in;

  // A forked child clears all from here on.
  _Alignas(CACHE_LINE_PAIR) int process;
  _Atomic int sleepers;
  system_alarm alarm;
  _Atomic bool closing;
  _Alignas(CACHE_LINE_PAIR) uint64_t launch_number;
  int64_t dealt;  // Tasks, over all launches.
  int64_t balance;
  int64_t entered_at;
  int64_t left_at;
  int64_t alone_until;  // Or 0.
  _Atomic int64_t spin_until;
  _Alignas(CACHE_LINE_PAIR) _Atomic int64_t finished;  // Tasks, as `dealt` counts them.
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
  processor_pause();
  if (spins % SPINS_PER_YIELD == 0) system_yield();
}

static bool keeps_spinning(tracefuse_pool* pool, int spins) {
  if (spins % SPINS_PER_YIELD != 0) return true;
  return spins < SPINS_BEFORE_SLEEP &&
         system_now() < atomic_load_explicit(&pool->spin_until, memory_order_relaxed);
}

static void sleep_until_woken(share* own) {
  tracefuse_pool* pool = own->pool;
  const uint32_t rings = atomic_load(&pool->alarm.rings);
  atomic_fetch_add(&pool->sleepers, 1);
  if (is_empty(atomic_load(&own->range)) && !atomic_load(&pool->closing)) {
    system_sleep(&pool->alarm, rings);
  }
  atomic_fetch_sub(&pool->sleepers, 1);
}

static void* run_worker(void* data) {
  share* own = data;
  tracefuse_pool* pool = own->pool;
  processor_swap_float_mode(PROCESSOR_KERNEL_FLOAT_MODE);
  int spins = 0;
  while (!atomic_load_explicit(&pool->closing, memory_order_relaxed)) {
    if (!is_empty(atomic_load_explicit(&own->range, memory_order_relaxed))) {
      work(pool, (int)(own - pool->shares));
      spins = 0;
    } else if (keeps_spinning(pool, ++spins)) {
      spin(spins);
    } else {
      sleep_until_woken(own);
      spins = 0;
    }
  }
  return NULL;
}

static size_t pool_bytes(int threads) { return sizeof(tracefuse_pool) + threads * sizeof(share); }

// Also serves a forked child, whose copy of the pool may be in the middle of a launch.
static void start_workers(tracefuse_pool* pool) {
  const size_t kept = offsetof(tracefuse_pool, process);
  memset((char*)pool + kept, 0, pool_bytes(pool->threads) - kept);
  pool->process = system_process();
  for (int index = 1; index < pool->threads; ++index) {
    share* own = &pool->shares[index];
    own->pool = pool;
    own->started = system_start_thread(&own->thread, run_worker, own);
  }
}

tracefuse_pool* tracefuse_pool_create(int threads) {
  char* memory = tracefuse_allocate(pool_bytes(threads) + CACHE_LINE_PAIR);
  if (memory == NULL) return NULL;
  tracefuse_pool* pool = (tracefuse_pool*)(memory + -(uintptr_t)memory % CACHE_LINE_PAIR);
  *pool = (tracefuse_pool){.layout = LAYOUT, .threads = threads, .owners = 1, .memory = memory};
  start_workers(pool);
  return pool;
}

int tracefuse_pool_share(tracefuse_pool* pool) {
  if (pool->layout != LAYOUT) return 0;
  atomic_fetch_add(&pool->owners, 1);
  return pool->threads;
}

void tracefuse_pool_destroy(tracefuse_pool* pool) {
  if (pool == NULL || atomic_fetch_sub(&pool->owners, 1) > 1) return;
  atomic_store(&pool->closing, true);
  system_ring(&pool->alarm);
  for (int index = 1; index < pool->threads && pool->process == system_process(); ++index) {
    if (pool->shares[index].started) system_join_thread(pool->shares[index].thread);
  }
  system_release(pool->memory);
}

tracefuse_pool* tracefuse_pool_enter(tracefuse_pool* pool) {
  if (pool == NULL) return NULL;
  const int process = system_process();
  if (atomic_exchange_explicit(&pool->busy_in, process, memory_order_acquire) == process)
    return NULL;
  if (pool->process != process) start_workers(pool);
  const int64_t now = system_now();
  const int64_t drain = (now - pool->left_at) / GAP_PER_DRAIN;
  pool->balance = pool->balance > drain ? pool->balance - drain : 0;
  // A call is likely to last as long as the one before it.
  const bool pays = pool->balance + (pool->left_at - pool->entered_at) >= WORTH_WAKING;
  pool->alone_until = pays ? 0 : now + WORTH_WAKING - pool->balance;
  pool->entered_at = now;
  return pool;
}

void tracefuse_pool_leave(tracefuse_pool* pool) {
  if (pool == NULL) return;
  pool->left_at = system_now();
  pool->alone_until = 0;
  pool->balance += pool->left_at - pool->entered_at;
  if (pool->balance > MOST_BALANCE) pool->balance = MOST_BALANCE;
  atomic_store_explicit(&pool->spin_until, pool->left_at + pool->balance / BALANCE_PER_WAIT,
                        memory_order_relaxed);
  atomic_store_explicit(&pool->busy_in, 0, memory_order_release);
}

static bool works_alone(tracefuse_pool* pool) {
  if (pool == NULL) return true;
  if (pool->alone_until != 0 && system_now() >= pool->alone_until) pool->alone_until = 0;
  return pool->alone_until != 0;
}

// Shares out the tasks from `done` on.
static void deal(tracefuse_pool* pool, const tracefuse_launch* launch, int64_t done,
                 int64_t tasks) {
  const int threads = pool->threads;
  const int64_t count = tasks - done;
  pool->dealt += count;
  ++pool->launch_number;
  for (int index = threads - 1; index >= 0; --index) {
    share* to = &pool->shares[index];
    const uint64_t first = done + (count * index + threads - 1) / threads;
    const uint64_t end = done + (count * (index + 1) + threads - 1) / threads;
    to->launch = *launch;
    to->launch_number = pool->launch_number;
    atomic_store_explicit(&to->range, end << 32 | first, memory_order_release);
  }
  atomic_store_explicit(&pool->spin_until, INT64_MAX, memory_order_relaxed);
  // A worker that falls asleep this very moment may be missed. The next launch wakes it.
  if (atomic_load_explicit(&pool->sleepers, memory_order_relaxed) > 0) system_ring(&pool->alarm);
}

void tracefuse_pool_run(tracefuse_pool* pool, const tracefuse_launch* launch, int64_t tasks) {
  int64_t done = 0;
  for (; done < tasks && (done + 1 == tasks || works_alone(pool)); ++done)
    launch->kernel(launch->operands, done, done > 0, launch->scratch);
  if (done >= tasks) return;
  deal(pool, launch, done, tasks);
  work(pool, 0);
  for (int64_t spins = 1; atomic_load(&pool->finished) != pool->dealt; ++spins) spin(spins);
}
