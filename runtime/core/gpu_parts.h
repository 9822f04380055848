// What gpu.c, which sets a model up on a device, shares with gpu_run.c, which calls it.
#pragma once

#include <stdbool.h>

#include "runtime/core/gpu.h"

// What a check or a jump brings to the host.
typedef struct {
  int64_t flag;
  int64_t detail;
} report;

// The stretch that begins at a step.
typedef struct {
  void* replay;
  bool has_run;
  bool cannot_replay;
} stretch;

typedef struct {
  char* given;
  char* address;  // Where the kernels find it: there, or in our own memory on the device.
  char* pinned;   // Null unless it is given in the host's memory.
  int64_t bytes;
} port;

typedef struct {
  stretch* stretches;
  char** addresses;  // Those of the ports, as its stretches know them.
  int64_t last_check;
} history;

struct tracefuse_gpu {
  tracefuse_cuda_driver cuda;
  const tracefuse_gpu_model* model;
  char* message;
  bool failed;

  int ordinal;
  int device;
  void* context;
  void* stream;
  void* handover;  // The event by which our stream and the caller's wait for each other.
  void* uploaded;  // The event after which the pinned inputs may be overwritten.
  void** modules;  // By kernel: set for the first of each module.
  void** functions;
  char* constants;
  char* memory;  // The ports, then the state, and then the arena.
  char* pinned;  // The ports, and then a report for each step.
  int64_t port_bytes;

  port* ports;
  int64_t input_count;  // Among them, in this call.
  history* histories;
  void** operands;
  void** parameters;  // Each points at its operand, and a null follows.
  int64_t* trips;     // By step: those that a counted loop has made.
  int64_t* checks;    // The steps whose reports have not been read.
  int64_t check_count;
};

// The room that a buffer takes among others.
static inline int64_t gpu_room(int64_t bytes) {
  enum { ALIGNMENT = 256 };
  return (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
}

static inline int64_t gpu_port_count(const tracefuse_gpu_program* program) {
  return program->input_count + program->output_count;
}

static inline bool gpu_is_state(const tracefuse_gpu_program* program, int64_t port) {
  return port < program->input_count && port >= program->input_count - program->state_count;
}

// These keep the first failure, and return false for any. `number` stands for a "{}" in `text`.
bool tracefuse_gpu_fail(tracefuse_gpu* gpu, const char* text, int64_t number);
bool tracefuse_gpu_succeeded(tracefuse_gpu* gpu, int result, const char* failure);

#define CUDA(member, ...)                                     \
  tracefuse_gpu_succeeded(gpu, gpu->cuda.member(__VA_ARGS__), \
                          "the CUDA call " #member " failed with ")

// Null after a failure.
void* tracefuse_gpu_zeroed(tracefuse_gpu* gpu, size_t bytes);
void tracefuse_gpu_forget_stretches(tracefuse_gpu* gpu, int64_t program);
