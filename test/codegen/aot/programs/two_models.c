/* Two models in one program, with eight contexts of each on eight threads. */
#include <pthread.h>

#include "first.h"
#include "second.h"
#include "test/codegen/aot/programs/check.h"

static void* Serve(void* unused) {
  first_context* first = NULL;
  second_context* second = NULL;
  CHECK(first_create(2, &first) == 0 && second_create(1, &second) == 0);
  float x[FIRST_INPUT_X_SIZE];
  float y[FIRST_OUTPUT_Y_SIZE];
  float z[SECOND_OUTPUT_Z_SIZE];
  const void* first_inputs[FIRST_INPUT_COUNT] = {x};
  void* first_outputs[FIRST_OUTPUT_COUNT] = {y};
  const void* second_inputs[] = {y};
  void* second_outputs[] = {z};
  Fill(x, 0, FIRST_INPUT_X_SIZE);
  for (int call = 0; call < 10; ++call) {
    CHECK(first_run(first, first_inputs, first_outputs) == 0);
    CHECK(second_run(second, second_inputs, second_outputs) == 0);
    CHECK(Matches(z, "z.expected", 0, SECOND_OUTPUT_Z_SIZE));
  }
  first_destroy(first);
  second_destroy(second);
  return unused;
}

int main(void) {
  pthread_t threads[8];
  for (int i = 0; i < 8; ++i) CHECK(pthread_create(&threads[i], NULL, Serve, NULL) == 0);
  for (int i = 0; i < 8; ++i) pthread_join(threads[i], NULL);
  puts("ok");
  return 0;
}
