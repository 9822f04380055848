/* Makes the calls that a file lists with the library `model`, and writes their results to another.
 * toolchains.py has the files' layout. Each buffer is as badly aligned as the header allows, and
 * lies between two guards. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "model.h"

enum { GUARD_BYTES = 64, GUARD = 0xA5, MOST_PORTS = 1024 };

typedef struct {
  unsigned char* start;
  size_t bytes;
} buffer;

static FILE* requests;

static void require(int holds, const char* otherwise) {
  if (holds) return;
  fprintf(stderr, "%s\n", otherwise);
  exit(1);
}

static int64_t next(void) {
  int64_t number = 0;
  require(fread(&number, sizeof number, 1, requests) == 1, "the list of calls is cut short");
  return number;
}

static buffer next_buffer(void) {
  const size_t alignment = (size_t)next();
  buffer made = {NULL, (size_t)next()};
  unsigned char* memory = malloc(made.bytes + 4 * GUARD_BYTES);
  require(memory != NULL, "not enough memory");
  memset(memory, GUARD, made.bytes + 4 * GUARD_BYTES);
  made.start = memory + GUARD_BYTES + (0 - (uintptr_t)memory) % GUARD_BYTES + alignment;
  return made;
}

static void check_guards(buffer guarded) {
  for (int i = 0; i < GUARD_BYTES; ++i) {
    require(guarded.start[-1 - i] == GUARD && guarded.start[guarded.bytes + i] == GUARD,
            "the call wrote outside a buffer");
  }
}

static void call(model_context* context, FILE* results) {
  static int64_t dims[MOST_PORTS];
  static buffer in[MOST_PORTS], out[MOST_PORTS];
  static const void* inputs[MOST_PORTS];
  static void* outputs[MOST_PORTS];
  const int64_t dim_count = next(), input_count = next(), output_count = next();
  require(dim_count + input_count + output_count <= MOST_PORTS, "the model has too many ports");
  for (int i = 0; i < dim_count; ++i) dims[i] = next();
  for (int i = 0; i < input_count; ++i) {
    for (int64_t rank = next(); rank > 0; --rank) next();
    in[i] = next_buffer();
    inputs[i] = in[i].start;
    require(fread(in[i].start, 1, in[i].bytes, requests) == in[i].bytes, "an input is cut short");
  }
  for (int i = 0; i < output_count; ++i) {
    out[i] = next_buffer();
    outputs[i] = memset(out[i].start, 0xFF, out[i].bytes);
  }
#ifdef MODEL_DIM_COUNT
  const int status = model_run_sized(context, dims, inputs, outputs);
#else
  const int status = model_run(context, inputs, outputs);
  (void)dims;
#endif
  require(status == 0, model_error(context));
  for (int i = 0; i < input_count; ++i) check_guards(in[i]);
  for (int i = 0; i < output_count; ++i) {
    const size_t varying_rank = (size_t)next();
    check_guards(out[i]);
#ifdef REPORTS_SHAPES
    fwrite(model_output_shape(context, i), sizeof(int64_t), varying_rank, results);
#endif
    (void)varying_rank;
    fwrite(out[i].start, 1, out[i].bytes, results);
  }
}

int main(int argc, char** argv) {
  require(argc == 3, "usage: call REQUESTS RESULTS");
  FILE* results = fopen(argv[2], "wb");
  requests = fopen(argv[1], "rb");
  require(requests != NULL && results != NULL, "cannot open the files");
  model_options options = {.threads = 2};
#ifdef MODEL_ARENA_BYTES
  options.seed = 1;
  options.arena = malloc(options.arena_bytes = model_arena_bytes(1));
#endif
  model_context* context = NULL;
  const int status = model_create_with(&options, &context);
  require(status == 0, model_error(NULL));
  for (int64_t count = next(); count > 0; --count) call(context, results);
  model_destroy(context);
  return fclose(results) != 0;
}
