/* Contexts of two models share one pool of threads, which outlives the context that started it. */
#include <pthread.h>

#include "first.h"
#include "test/codegen/aot/programs/check.h"
#include "twin.h"

static int started = 0;

int __real_pthread_create(pthread_t* thread, void* options, void* (*start)(void*), void* data);

int __wrap_pthread_create(pthread_t* thread, void* options, void* (*start)(void*), void* data) {
  ++started;
  return __real_pthread_create(thread, options, start, data);
}

static void* Serve(void* context) {
  float x[TWIN_INPUT_X_SIZE];
  float y[TWIN_OUTPUT_Y_SIZE];
  const void* inputs[] = {x};
  void* outputs[] = {y};
  Fill(x, 0, TWIN_INPUT_X_SIZE);
  for (int call = 0; call < 100; ++call) {
    CHECK(twin_run(context, inputs, outputs) == 0);
    CHECK(Matches(y, "y.expected", 0, TWIN_OUTPUT_Y_SIZE));
  }
  twin_destroy(context);
  return NULL;
}

int main(void) {
  first_context* owner = NULL;
  CHECK(first_create(3, &owner) == 0 && started == 2);
  const twin_options options = {.pool = first_pool(owner)};
  twin_context* guests[4];
  for (int i = 0; i < 4; ++i) {
    CHECK(twin_create_with(&options, &guests[i]) == 0);
    CHECK(started == 2 && twin_pool(guests[i]) == options.pool);
  }
  first_destroy(owner);
  pthread_t callers[4];
  for (int i = 0; i < 4; ++i) CHECK(pthread_create(&callers[i], NULL, Serve, guests[i]) == 0);
  for (int i = 0; i < 4; ++i) pthread_join(callers[i], NULL);
  puts("ok");
  return 0;
}
