/* Counts allocations and threads, through the linker's --wrap, and supplies the arena. */
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "first.h"
#include "test/codegen/aot/programs/check.h"

static size_t allocated = 0;
static int threads = 0;

void* __real_aligned_alloc(size_t alignment, size_t bytes);
int __real_pthread_create(void* thread, void* options, void* (*start)(void*), void* data);

void* __wrap_aligned_alloc(size_t alignment, size_t bytes) {
  allocated += bytes;
  return __real_aligned_alloc(alignment, bytes);
}

int __wrap_pthread_create(void* thread, void* options, void* (*start)(void*), void* data) {
  ++threads;
  return __real_pthread_create(thread, options, start, data);
}

int main(void) {
  static float x[FIRST_INPUT_X_SIZE];
  static float y[FIRST_OUTPUT_Y_SIZE];
  const void* inputs[] = {x};
  void* outputs[] = {y};
  Fill(x, 0, FIRST_INPUT_X_SIZE);
  for (int wanted = 1; wanted <= 3; wanted += 2) {
    first_context* context = NULL;
    char* memory = malloc(first_arena_bytes(wanted) + 1);
    first_options options = {
        .threads = wanted, .arena = memory + 1, .arena_bytes = first_arena_bytes(wanted) - 1};
    CHECK(first_create_with(&options, &context) != 0 && context == NULL);
    CHECK(strstr(first_error(NULL), "too small") != NULL);

    ++options.arena_bytes;
    allocated = 0;
    CHECK(first_create_with(&options, &context) == 0);
    CHECK(threads == wanted - 1 && allocated > 0 && allocated < options.arena_bytes);
    allocated = 0;
    for (int call = 0; call < 100; ++call) CHECK(first_run(context, inputs, outputs) == 0);
    CHECK(allocated == 0 && threads == wanted - 1);
    CHECK(Matches(y, "y.expected", 0, FIRST_OUTPUT_Y_SIZE));
    if (fork() == 0) {
      threads = 0;
      memset(y, 0, sizeof y);
      for (int call = 0; call < 2; ++call) CHECK(first_run(context, inputs, outputs) == 0);
      CHECK(threads == wanted - 1 && Matches(y, "y.expected", 0, FIRST_OUTPUT_Y_SIZE));
      first_destroy(context);
      _exit(0);
    }
    int status = 1;
    CHECK(wait(&status) > 0 && status == 0);
    first_destroy(context);
    free(memory);
  }
  puts("ok");
  return 0;
}
