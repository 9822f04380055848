// What the compiler tells library.c about one model, and the format of an external weights file.
//
// As in program.h, every field is a pointer or a 64-bit word.
#pragma once

#include "runtime/core/gpu.h"

// One of the functions that the library computes.
typedef struct {
  // For each of the caller's inputs and then outputs: the bytes that one row of the batch takes, or
  // 0 if all rows share it. Then the offset of each piece of state that it uses.
  const int64_t* ports;
  // The outputs' dims in a row, with ~i for the program's size i, and where each output's begin.
  const int64_t* shapes;
  const int64_t* shape_starts;
  int64_t input_count;  // The caller's.
  int64_t output_count;
  int64_t dim_count;
  int64_t size_count;
  int64_t state_count;
} tracefuse_entry;

// An entry, compiled for one CPU level, and for one batch size or one set of bounds. Its inputs
// are the caller's, any dims and the state. Its outputs are the caller's, any sizes of those, and
// the state again, at the same addresses. The program updates the state through its inputs.
typedef struct {
  tracefuse_program program;
  int64_t cpu_features;  // Those that its level needs.
  int64_t batch;
  const int64_t* bounds;  // One for each dim.
  int64_t entry;
} tracefuse_variant;

// A weights file is this header, little-endian, followed by the constants.
typedef struct {
  char magic[8];
  uint64_t version;
  uint64_t bytes;  // Of the constants.
  uint64_t checksum;
  uint64_t unused[4];
} tracefuse_weights_header;

#define TRACEFUSE_WEIGHTS_MAGIC "TFUSEWT"
enum { TRACEFUSE_WEIGHTS_VERSION = 1 };

enum { TRACEFUSE_CONTEXT_FIELD_BYTES = TRACEFUSE_MESSAGE_BYTES + 256 };

// Only a library for a GPU refers to gpu.h's functions, so no other holds their code.
typedef struct {
  tracefuse_gpu* (*open)(const tracefuse_cuda_driver*, int, const tracefuse_gpu_model*, const void*,
                         char*);
  int (*run)(tracefuse_gpu*, int64_t, const tracefuse_call*, const int64_t*, void*);
  char* (*state)(const tracefuse_gpu*);
  int (*move_state)(tracefuse_gpu*, void*, const void*, char*);
  void (*close)(tracefuse_gpu*);
  tracefuse_gpu_model model;  // With a program for each variant.
} tracefuse_library_gpu;

typedef struct {
  const tracefuse_variant* variants;  // Newest level first, then by entry, largest first.
  const tracefuse_entry* entries;
  const char* initial_state;  // Zeros follow its `initial_bytes`.
  const char* constants;      // Null if they are in a file.
  const char* weights_file;   // That file's default path.
  const char* old_cpu_message;
  const tracefuse_library_gpu* gpu;  // Null for a CPU.
  int64_t variant_count;
  int64_t entry_count;
  int64_t initial_bytes;
  int64_t state_bytes;
  int64_t seed_offset;  // Of 8 bytes of the state that start at random, or -1.
  uint64_t constant_bytes;
  uint64_t checksum;
  int64_t table_words;  // Enough for any entry's ports, for its sizes, and for its shapes.
  int64_t has_heap;     // If not, the context and the state lie at the start of the caller's arena.
} tracefuse_library;

// What a context takes besides its state and its workspace, on any platform.
static inline size_t tracefuse_context_bytes(int64_t table_words) {
  const size_t bytes = TRACEFUSE_CONTEXT_FIELD_BYTES + 3 * table_words * sizeof(int64_t);
  return (bytes + TRACEFUSE_ALIGNMENT - 1) / TRACEFUSE_ALIGNMENT * TRACEFUSE_ALIGNMENT;
}

// What an arena must have besides the workspace. It has room to align that.
static inline size_t tracefuse_arena_head_bytes(bool has_heap, int64_t table_words,
                                                int64_t state_bytes) {
  return TRACEFUSE_ALIGNMENT +
         (has_heap ? 0 : TRACEFUSE_ALIGNMENT + tracefuse_context_bytes(table_words) + state_bytes);
}

// Finds damage, not tampering. `bytes` is a multiple of 8, and `data` is aligned.
static inline uint64_t tracefuse_checksum(const void* data, uint64_t bytes) {
  uint64_t sum = bytes;
  for (uint64_t i = 0; i < bytes / 8; ++i) {
    sum = ((sum << 29 | sum >> 35) ^ ((const uint64_t*)data)[i]) * 0x9E3779B97F4A7C15U;
  }
  return sum;
}
