/* A whole ARMv7 program, without a C library or a heap. Its model sums 64 copies of each input.
 * Only the exit status goes through Linux. */
#include "model.h"

void* memcpy(void* to, const void* from, size_t bytes) {
  while (bytes-- > 0) ((char*)to)[bytes] = ((const char*)from)[bytes];
  return to;
}

void* memset(void* to, int value, size_t bytes) {
  while (bytes-- > 0) ((char*)to)[bytes] = (char)value;
  return to;
}

static int works(void) {
  static char arena[MODEL_ARENA_BYTES];
  const model_options options = {.arena = arena, .arena_bytes = sizeof arena};
  const float x[MODEL_INPUT_X_SIZE] = {1, 2, 0.5F};
  float y = 0;
  const void* inputs[] = {x};
  void* outputs[] = {&y};
  model_context* context = NULL;
  return model_create(1, &context) != 0 && model_create_with(&options, &context) == 0 &&
         model_run(context, inputs, outputs) == 0 && y == 3.5F * 64;
}

void _start(void) {
  __asm__ volatile("mov r0, %0\n\tmov r7, #1\n\tsvc 0" : : "r"(!works()) : "r0");
}
