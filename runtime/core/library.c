// The C API of an ahead-of-time library; the generated header documents it. The compiler links this
// file's bitcode into each library, defines tracefuse_model, and renames model_* after the model.
#include "runtime/core/library.h"

#include <stdatomic.h>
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
} options;

typedef struct {
  const tracefuse_variant* variants;  // Those of this machine's level.
  tracefuse_call call;
  tracefuse_gpu* gpu;
  void* own_workspace;
  void* mapped_weights;
  char* state;
  const tracefuse_entry* last;  // That of the last call that succeeded.
  int64_t* sizes;               // Those that the program gives,
  int64_t* shapes;              // and the outputs' dims in that call.
  char message[TRACEFUSE_MESSAGE_BYTES];
  void* ports[];  // The program's inputs, then its outputs.
} context;

static const char* _Atomic creation_error = "";

static const char kNoMemory[] = "not enough memory";

static int64_t shape_words(const tracefuse_entry* entry) {
  return entry->shape_starts[entry->output_count];
}

// Enough for any entry's ports, for its sizes, and for its shapes.
static int64_t table_words(void) {
  int64_t most = 0;
  for (int64_t i = 0; i < tracefuse_model.entry_count; ++i) {
    const tracefuse_entry* entry = &tracefuse_model.entries[i];
    const int64_t words =
        entry->input_count + entry->output_count + 2 * entry->state_count + 2 + shape_words(entry);
    if (words > most) most = words;
  }
  return most;
}

static void note_shapes(context* self, const tracefuse_entry* entry) {
  if (self->last == entry && entry->size_count == 0) return;
  self->last = entry;
  for (int64_t i = 0; i < shape_words(entry); ++i)
    self->shapes[i] = entry->shapes[i] >= 0 ? entry->shapes[i] : self->sizes[~entry->shapes[i]];
}

static size_t weights_file_bytes(void) {
  return sizeof(tracefuse_weights_header) + tracefuse_model.constant_bytes;
}

static bool is_parallel(void) {
  if (tracefuse_model.gpu != NULL) return false;
  for (int64_t i = 0; i < tracefuse_model.variant_count; ++i) {
    if (tracefuse_model.variants[i].program.is_parallel) return true;
  }
  return false;
}

static int threads_for(int wanted) {
  if (!is_parallel()) return 1;
  if (wanted > TRACEFUSE_MOST_THREADS) return TRACEFUSE_MOST_THREADS;
  return wanted > 0 ? wanted : tracefuse_usable_cores();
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

// Returns null, or what is wrong.
static const char* map_weights(context* self, const options* given) {
  const char* path = given->weights_path ? given->weights_path : tracefuse_model.weights_file;
  const int file = open(path, SYSTEM_O_RDONLY_CLOEXEC);
  if (file < 0) return "cannot open the weights file; give its path as weights_path";
  const long bytes = lseek(file, 0, SYSTEM_SEEK_END);
  tracefuse_weights_header header;
  const bool has_header = pread(file, &header, sizeof header, 0) == sizeof header;
  void* mapped = mmap(NULL, weights_file_bytes(), SYSTEM_PROT_READ, SYSTEM_MAP_PRIVATE, file, 0);
  close(file);
  if ((intptr_t)mapped != -1) self->mapped_weights = mapped;

  if (!has_header || memcmp(header.magic, TRACEFUSE_WEIGHTS_MAGIC, sizeof header.magic) != 0) {
    return "the weights file is not one that tracefuse wrote";
  }
  if (header.version != TRACEFUSE_WEIGHTS_VERSION) {
    return "the weights file has another format version than this library reads";
  }
  if (header.bytes != tracefuse_model.constant_bytes ||
      header.checksum != tracefuse_model.checksum) {
    return "the weights file was written for another library";
  }
  if ((size_t)bytes != weights_file_bytes()) return "the weights file is cut short, or too long";
  if (self->mapped_weights == NULL) return "cannot map the weights file";
  self->call.constants = (const char*)mapped + sizeof header;
  if (given->verify_weights >= 0 &&
      tracefuse_checksum(self->call.constants, header.bytes) != header.checksum) {
    return "the weights file is damaged";
  }
  return NULL;
}

// Returns false if the state needs a seed and the system gives none.
static bool start_state(context* self) {
  const size_t bytes = tracefuse_model.initial_bytes;
  memcpy(self->state, tracefuse_model.initial_state, bytes);
  memset(self->state + bytes, 0, tracefuse_model.state_bytes - bytes);
  return tracefuse_model.seed_offset < 0 ||
         syscall(SYSTEM_CALL_GETRANDOM, self->state + tracefuse_model.seed_offset, sizeof(int64_t),
                 0) == sizeof(int64_t);
}

// Returns null, or what is wrong.
static const char* set_up(context* self, const options* given) {
  const int features = tracefuse_cpu_features();
  for (int64_t i = tracefuse_model.variant_count - 1; i >= 0; --i) {
    if ((tracefuse_model.variants[i].cpu_features & ~features) == 0)
      self->variants = &tracefuse_model.variants[i];
  }
  if (self->variants == NULL) return tracefuse_model.old_cpu_message;
  if (given->threads < 0) return "the number of threads is negative";

  self->call.constants = tracefuse_model.constants;
  const char* problem = self->call.constants ? NULL : map_weights(self, given);
  if (problem != NULL) return problem;

  const tracefuse_library_gpu* gpu = tracefuse_model.gpu;
  if (gpu != NULL) {
    static char message[TRACEFUSE_MESSAGE_BYTES];
    self->gpu = gpu->open(NULL, &gpu->model, self->call.constants, message);
    if (self->gpu == NULL) return message;
  }

  const int threads = threads_for(given->threads);
  const size_t bytes = workspace_bytes(threads);
  if (given->arena != NULL) {
    if (given->arena_bytes < bytes + TRACEFUSE_ALIGNMENT) return "the arena is too small";
    self->call.workspace = (char*)given->arena + -(uintptr_t)given->arena % TRACEFUSE_ALIGNMENT;
  } else {
    self->call.workspace = self->own_workspace = tracefuse_allocate(bytes);
  }
  self->state = tracefuse_allocate(tracefuse_model.state_bytes);
  if (self->call.workspace == NULL || self->state == NULL) return kNoMemory;
  if (!start_state(self)) return "the system gives no seed for the random numbers";

  if (threads > 1) self->call.pool = tracefuse_pool_create(threads);
  if (threads > 1 && self->call.pool == NULL) return kNoMemory;
  self->call.inputs = (const void* const*)self->ports;
  self->call.message = self->message;
  self->sizes = (int64_t*)(self->ports + table_words());
  self->shapes = self->sizes + table_words();
  note_shapes(self, tracefuse_model.entries);
  return NULL;
}

size_t model_arena_bytes(int threads) {
  return workspace_bytes(threads_for(threads)) + TRACEFUSE_ALIGNMENT;
}

void model_destroy(context* self) {
  if (self == NULL) return;
  tracefuse_pool_destroy(self->call.pool);
  if (self->gpu != NULL) tracefuse_model.gpu->close(self->gpu);
  if (self->mapped_weights != NULL) munmap(self->mapped_weights, weights_file_bytes());
  free(self->state);
  free(self->own_workspace);
  free(self);
}

int model_create_with(const options* given, context** result) {
  const size_t bytes = sizeof(context) + 3 * table_words() * sizeof(int64_t);
  context* self = tracefuse_allocate(bytes);
  const char* problem = self != NULL ? set_up(memset(self, 0, bytes), given) : kNoMemory;
  *result = problem == NULL ? self : NULL;
  if (problem == NULL) return 0;
  model_destroy(self);
  atomic_store(&creation_error, problem);
  return 1;
}

int model_create(int threads, context** result) {
  const options given = {.threads = threads};
  return model_create_with(&given, result);
}

const char* model_error(const context* self) {
  return self != NULL ? self->message : atomic_load(&creation_error);
}

static void** add_state(const context* self, const tracefuse_entry* entry, void** port) {
  const int64_t* offsets = entry->ports + entry->input_count + entry->output_count;
  for (int64_t i = 0; i < entry->state_count; ++i) *port++ = self->state + offsets[i];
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
  const int status =
      self->gpu != NULL ? tracefuse_model.gpu->run(self->gpu, variant - self->variants, &self->call)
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

void model_get_state(const context* self, void* state) {
  memcpy(state, self->state, tracefuse_model.state_bytes);
}

void model_set_state(context* self, const void* state) {
  memcpy(self->state, state, tracefuse_model.state_bytes);
}

void model_reset(context* self) { start_state(self); }
