// What code that was compiled against Debian 12's headers calls, and glibc 2.28 lacks. Only the
// portable packages have this, and they do not export it.
#include <malloc.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/random.h>
#include <time.h>

// Zero is always safe: reference counts are then atomic.
char __libc_single_threaded = 0;

// Its callers ask for a few bytes, and getentropy gives up to 256.
void arc4random_buf(void* to, size_t bytes) {
  if (getentropy(to, bytes) != 0) abort();
}

uint32_t arc4random(void) {
  uint32_t number = 0;
  arc4random_buf(&number, sizeof number);
  return number;
}

// Only LLVM's timers ask, for a report that we never print.
struct mallinfo2 mallinfo2(void) { return (struct mallinfo2){0}; }

int pthread_cond_clockwait(pthread_cond_t* condition, pthread_mutex_t* mutex, clockid_t clock,
                           const struct timespec* until) {
  enum { BILLION = 1000000000 };
  struct timespec now;
  struct timespec wall;
  clock_gettime(clock, &now);
  clock_gettime(CLOCK_REALTIME, &wall);
  const long nanoseconds = wall.tv_nsec + until->tv_nsec - now.tv_nsec + BILLION;
  wall.tv_sec += until->tv_sec - now.tv_sec + nanoseconds / BILLION - 1;
  wall.tv_nsec = nanoseconds % BILLION;
  return pthread_cond_timedwait(condition, mutex, &wall);
}
