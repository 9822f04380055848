// The C API of an ahead-of-time library; the generated header documents it. The compiler links this
// file's bitcode into each library, defines tracefuse_model, and renames model_* after the model.
#include "runtime/core/library.h"

#include <stdbool.h>

#include "runtime/core/cpu_features.h"
#include "runtime/core/system.h"

extern const tracefuse_library tracefuse_model;

typedef struct {
  int threads;
  int verify_weights;
  void* arena;
  size_t arena_bytes;
  const char* weights_path;
  const void* weights;
  size_t weights_bytes;
  tracefuse_pool* pool;
  uint64_t seed;
} options;

typedef struct {
  const tracefuse_variant* variants;  // Those of this machine's level.
  tracefuse_call call;
  tracefuse_gpu* gpu;
  void* stream;  // The caller's, on that GPU.
  void* own_workspace;
  const void* mapped_weights;
  size_t mapped_bytes;
  uint64_t seed;                // The options'.
  char* state;                  // On a GPU, this is only where the first state is put together.
  const tracefuse_entry* last;  // That of the last call that succeeded.
  int64_t* sizes;               // Those that the program gives,
  int64_t* shapes;              // and the outputs' dims in that call.
  void** ports;                 // The program's inputs, then its outputs.
  char message[TRACEFUSE_MESSAGE_BYTES];
  int64_t tables[];  // Where those three lie.
} context;
_Static_assert(sizeof(context) <= TRACEFUSE_CONTEXT_FIELD_BYTES, "a context has outgrown its room");

// A WebAssembly program with threads refuses an object whose atomics were compiled for none, and
// there a plain word is never torn.
#if defined(__wasm__)
static const char* volatile creation_error = "";
#else
static const char* _Atomic creation_error = "";
#endif

static const char kNoMemory[] = "not enough memory";
static const char kSmallArena[] = "the arena is too small";

static int64_t shape_words(const tracefuse_entry* entry) {
  return entry->shape_starts[entry->output_count];
}

static void note_shapes(context* self, const tracefuse_entry* entry) {
  if (self->last == entry && entry->size_count == 0) return;
  self->last = entry;
  for (int64_t i = 0; i < shape_words(entry); ++i)
    self->shapes[i] = entry->shapes[i] >= 0 ? entry->shapes[i] : self->sizes[~entry->shapes[i]];
}

// The most tasks that any launch shares out.
static int64_t most_tasks(void) {
  int64_t most = 1;
  for (int64_t i = 0; i < tracefuse_model.variant_count && tracefuse_model.gpu == NULL; ++i) {
    const tracefuse_program* program = &tracefuse_model.variants[i].program;
    for (int64_t k = 0; k < program->step_count; ++k) {
      const tracefuse_step* step = &program->steps[k];
      if (step->kind != TRACEFUSE_LAUNCH) continue;
      if (step->count == TRACEFUSE_COUNT_TASKS) return TRACEFUSE_MOST_THREADS;
      if (step->count > most) most = step->count;
    }
  }
  return most < TRACEFUSE_MOST_THREADS ? most : TRACEFUSE_MOST_THREADS;
}

static int threads_for(int wanted) {
  const int most = (int)most_tasks();
  if (most == 1) return 1;
  if (wanted > 0) return wanted < TRACEFUSE_MOST_THREADS ? wanted : TRACEFUSE_MOST_THREADS;
  const int cores = tracefuse_usable_cores();
  return cores < most ? cores : most;
}

static size_t workspace_bytes(int threads) {
  if (tracefuse_model.gpu != NULL) return 0;
  size_t most = 0;
  for (int64_t i = 0; i < tracefuse_model.variant_count; ++i) {
    const size_t bytes = tracefuse_workspace_bytes(&tracefuse_model.variants[i].program, threads);
    if (bytes > most) most = bytes;
  }
  return most;
}

static char* aligned(void* start) { return (char*)start + -(uintptr_t)start % TRACEFUSE_ALIGNMENT; }

static size_t arena_bytes(int threads) {
  return workspace_bytes(threads) + tracefuse_arena_head_bytes(tracefuse_model.has_heap,
                                                               tracefuse_model.table_words,
                                                               tracefuse_model.state_bytes);
}

static bool has_magic(const tracefuse_weights_header* header) {
  for (size_t i = 0; i < sizeof header->magic; ++i) {
    if (header->magic[i] != TRACEFUSE_WEIGHTS_MAGIC[i]) return false;
  }
  return true;
}

// These functions return null, or what is wrong.

static const char* check_weights(const tracefuse_weights_header* header, size_t bytes,
                                 bool verifies) {
  if ((uintptr_t)header % TRACEFUSE_ALIGNMENT != 0)
    return "the weights are not aligned to 64 bytes";
  if (bytes < sizeof *header || !has_magic(header))
    return "the weights file is not one that tracefuse wrote";
  if (header->version != TRACEFUSE_WEIGHTS_VERSION)
    return "the weights file has another format version than this library reads";
  if (header->bytes != tracefuse_model.constant_bytes ||
      header->checksum != tracefuse_model.checksum) {
    return "the weights file was written for another library";
  }
  if (bytes != sizeof *header + header->bytes) return "the weights file is cut short, or too long";
  if (verifies && tracefuse_checksum(header + 1, header->bytes) != header->checksum)
    return "the weights file is damaged";
  return NULL;
}

static const char* find_weights(context* self, const options* given) {
  const tracefuse_weights_header* header = given->weights;
  int64_t bytes = given->weights_bytes;
  if (header == NULL) {
    const char* path = given->weights_path ? given->weights_path : tracefuse_model.weights_file;
    bytes = system_map_file(path, &self->mapped_weights);
    self->mapped_bytes = bytes;
    header = self->mapped_weights;
    if (bytes < 0)
      return "cannot open the weights file; give its path as weights_path, or its bytes as weights";
    if (bytes > 0 && header == NULL) return "cannot map the weights file";
  }
  const char* problem = check_weights(header, bytes, given->verify_weights >= 0);
  if (problem == NULL) self->call.constants = header + 1;
  return problem;
}

static const char* start_state(context* self) {
  const size_t bytes = tracefuse_model.initial_bytes;
  memcpy(self->state, tracefuse_model.initial_state, bytes);
  memset(self->state + bytes, 0, tracefuse_model.state_bytes - bytes);
  if (tracefuse_model.seed_offset < 0) return NULL;
  uint64_t* seed = (uint64_t*)(self->state + tracefuse_model.seed_offset);
  *seed = self->seed;
  return self->seed != 0 || system_draw_seed(seed)
             ? NULL
             : "the system gives no seed for the random ops, so the options must";
}

static const char* find_memory(context* self, const options* given, int threads) {
  if (given->arena != NULL && given->arena_bytes < arena_bytes(threads)) return kSmallArena;
  if (!tracefuse_model.has_heap) {
    self->state = (char*)self + tracefuse_context_bytes(tracefuse_model.table_words);
    self->call.workspace = aligned(self->state + tracefuse_model.state_bytes);
    return NULL;
  }
  if (given->arena == NULL) self->own_workspace = tracefuse_allocate(workspace_bytes(threads));
  self->call.workspace = given->arena != NULL ? aligned(given->arena) : self->own_workspace;
  self->state = tracefuse_allocate(tracefuse_model.state_bytes);
  return self->call.workspace == NULL || self->state == NULL ? kNoMemory : NULL;
}

static const char* set_up(context* self, int device, const options* given) {
  const int features = tracefuse_cpu_features();
  for (int64_t i = tracefuse_model.variant_count - 1; i >= 0; --i) {
    if ((tracefuse_model.variants[i].cpu_features & ~features) == 0)
      self->variants = &tracefuse_model.variants[i];
  }
  if (self->variants == NULL) return tracefuse_model.old_cpu_message;
  if (given->threads < 0) return "the number of threads is negative";

  self->call.constants = tracefuse_model.constants;
  const char* problem = tracefuse_model.constants ? NULL : find_weights(self, given);
  if (problem != NULL) return problem;

  const tracefuse_library_gpu* gpu = tracefuse_model.gpu;
  static char message[TRACEFUSE_MESSAGE_BYTES];
  if (gpu != NULL) {
    self->gpu = gpu->open(NULL, device, &gpu->model, self->call.constants, message);
    if (self->gpu == NULL) return message;
  }

  const int threads =
      given->pool != NULL ? tracefuse_pool_share(given->pool) : threads_for(given->threads);
  if (threads == 0) return "the pool is of a library that another version of tracefuse wrote";
  self->call.pool = given->pool;
  self->seed = given->seed;
  problem = find_memory(self, given, threads);
  if (problem == NULL) problem = start_state(self);
  if (problem != NULL) return problem;
  if (gpu != NULL && gpu->move_state(self->gpu, NULL, self->state, message) != 0) return message;
  if (threads > 1 && given->pool == NULL) self->call.pool = tracefuse_pool_create(threads);
  if (threads > 1 && self->call.pool == NULL) return kNoMemory;

  self->sizes = self->tables;
  self->shapes = self->sizes + tracefuse_model.table_words;
  self->ports = (void**)(self->shapes + tracefuse_model.table_words);
  self->call.inputs = (const void* const*)self->ports;
  self->call.message = self->message;
  note_shapes(self, tracefuse_model.entries);
  return NULL;
}

// Leaves `result` null, or makes it a context that model_destroy takes.
static const char* create(int device, const options* given, context** result) {
  const size_t bytes = tracefuse_context_bytes(tracefuse_model.table_words);
  if (!tracefuse_model.has_heap) {
    if (given->arena == NULL) return "there is no heap, so the options must give an arena";
    if (given->arena_bytes < arena_bytes(1)) return kSmallArena;
  }
  *result = tracefuse_model.has_heap ? tracefuse_allocate(bytes) : (void*)aligned(given->arena);
  return *result != NULL ? set_up(memset(*result, 0, bytes), device, given) : kNoMemory;
}

size_t model_arena_bytes(int threads) { return arena_bytes(threads_for(threads)); }

tracefuse_pool* model_pool(const context* self) { return self->call.pool; }

void model_destroy(context* self) {
  if (self == NULL) return;
  tracefuse_pool_destroy(self->call.pool);
  if (self->gpu != NULL) tracefuse_model.gpu->close(self->gpu);
  if (self->mapped_weights != NULL) system_unmap_file(self->mapped_weights, self->mapped_bytes);
  system_release(self->state);
  system_release(self->own_workspace);
  system_release(self);
}

int model_create_on(int device, const options* given, context** result) {
  context* self = NULL;
  const char* problem = create(device, given, &self);
  *result = problem == NULL ? self : NULL;
  if (problem == NULL) return 0;
  model_destroy(self);
  creation_error = problem;
  return 1;
}

int model_create_with(const options* given, context** result) {
  return model_create_on(0, given, result);
}

void model_set_stream(context* self, void* stream) {
  self->stream = stream != NULL ? stream : TRACEFUSE_CUDA_LEGACY_STREAM;
}

int model_create(int threads, context** result) {
  const options given = {.threads = threads};
  return model_create_with(&given, result);
}

const char* model_error(const context* self) {
  return self != NULL ? self->message : creation_error;
}

static void** add_state(const context* self, const tracefuse_entry* entry, void** port) {
  const int64_t* offsets = entry->ports + entry->input_count + entry->output_count;
  char* state = self->gpu != NULL ? tracefuse_model.gpu->state(self->gpu) : self->state;
  for (int64_t i = 0; i < entry->state_count; ++i) *port++ = state + offsets[i];
  return port;
}

// Runs on the caller's buffers from row `row` on.
static int run(context* self, const tracefuse_variant* variant, size_t row, const int64_t* dims,
               const void* const* inputs, void* const* outputs) {
  const tracefuse_entry* entry = &tracefuse_model.entries[variant->entry];
  const int64_t* row_bytes = entry->ports;
  void** port = self->ports;
  for (int64_t i = 0; i < entry->input_count; ++i) *port++ = (char*)inputs[i] + row * *row_bytes++;
  if (entry->dim_count > 0) *port++ = (void*)dims;
  self->call.outputs = port = add_state(self, entry, port);
  for (int64_t i = 0; i < entry->output_count; ++i)
    *port++ = (char*)outputs[i] + row * *row_bytes++;
  if (entry->size_count > 0) *port++ = self->sizes;
  add_state(self, entry, port);
  const int status = self->gpu != NULL
                         ? tracefuse_model.gpu->run(self->gpu, variant - self->variants,
                                                    &self->call, dims, self->stream)
                         : tracefuse_program_run(&variant->program, &self->call);
  if (status == 0) note_shapes(self, entry);
  return status;
}

int model_run_batch(context* self, size_t batch, const void* const* inputs, void* const* outputs) {
  const tracefuse_variant* variant = self->variants;
  int status = 0;
  for (size_t row = 0; row < batch && status == 0; row += variant->batch) {
    while ((size_t)variant->batch > batch - row) ++variant;
    status = run(self, variant, row, NULL, inputs, outputs);
  }
  return status;
}

static bool holds(const tracefuse_variant* variant, const int64_t* dims) {
  for (int64_t i = 0; i < tracefuse_model.entries[variant->entry].dim_count; ++i) {
    if (dims[i] > variant->bounds[i]) return false;
  }
  return true;
}

static int fail(context* self, const char* message, int64_t number) {
  tracefuse_write_message(self->message, message, number);
  return 1;
}

// Takes the entry's smallest variant that holds the sizes. Each checks every dim's whole range.
int model_run_entry(context* self, int entry, const int64_t* dims, const void* const* inputs,
                    void* const* outputs) {
  if (entry < 0 || entry >= tracefuse_model.entry_count)
    return fail(self, "there is no entry {}", entry);
  if (dims == NULL && tracefuse_model.entries[entry].dim_count > 0)
    return fail(self, "the model has variable dims, so the call needs their sizes", 0);
  const tracefuse_variant* variant = self->variants;
  const tracefuse_variant* last = tracefuse_model.variants + tracefuse_model.variant_count - 1;
  while (variant->entry != entry) ++variant;
  while (variant < last && variant[1].cpu_features == variant->cpu_features &&
         variant[1].entry == entry && holds(variant + 1, dims))
    ++variant;
  return run(self, variant, 0, dims, inputs, outputs);
}

int model_run_sized(context* self, const int64_t* dims, const void* const* inputs,
                    void* const* outputs) {
  return model_run_entry(self, 0, dims, inputs, outputs);
}

int model_run(context* self, const void* const* inputs, void* const* outputs) {
  return model_run_entry(self, 0, NULL, inputs, outputs);
}

const int64_t* model_output_shape(const context* self, int output) {
  return output >= 0 && output < self->last->output_count
             ? self->shapes + self->last->shape_starts[output]
             : NULL;
}

// On a GPU, a failure here is the device's, and fails the next call too.
void model_get_state(const context* self, void* state) {
  if (self->gpu != NULL) {
    tracefuse_model.gpu->move_state(self->gpu, state, NULL, self->call.message);
  } else {
    memcpy(state, self->state, tracefuse_model.state_bytes);
  }
}

void model_set_state(context* self, const void* state) {
  if (self->gpu != NULL) {
    tracefuse_model.gpu->move_state(self->gpu, NULL, state, self->message);
  } else {
    memcpy(self->state, state, tracefuse_model.state_bytes);
  }
}

void model_reset(context* self) {
  start_state(self);
  if (self->gpu != NULL) model_set_state(self, self->state);
}
