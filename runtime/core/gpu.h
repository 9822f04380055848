// Runs the step tables of program.h on a CUDA device. A launch's `count` is then its blocks.
//
// As there, every field of a table is 8 bytes wide.
#pragma once

#include "runtime/core/cuda_driver.h"
#include "runtime/core/program.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { TRACEFUSE_GPU_BLOCK_THREADS = 256, TRACEFUSE_GPU_BUFFER_ALIGNMENT = 16 };

// It takes one pointer per operand.
typedef struct {
  const char* ptx;  // Neighbours with the same pointer are in one module.
  const char* name;
  int64_t shared_bytes;
} tracefuse_gpu_kernel;

typedef struct {
  const tracefuse_program* program;
  const int64_t* port_bytes;  // Of each input, and then of each output.
} tracefuse_gpu_program;

// Programs that share their kernels and constants, such as one model at several batch sizes.
typedef struct {
  const tracefuse_gpu_kernel* kernels;
  const tracefuse_gpu_program* programs;
  int64_t kernel_count;
  int64_t program_count;
  int64_t input_count;
  int64_t output_count;
  int64_t constant_bytes;
} tracefuse_gpu_model;

// A model on the first device: its modules, weights, arena and stream. One call at a time, from any
// thread. Every function leaves the calling thread's current CUDA context as it was.
typedef struct tracefuse_gpu tracefuse_gpu;

// Copies the constants to the device. The model must outlive the result. A null driver stands for
// the machine's. On failure, it returns null and writes TRACEFUSE_MESSAGE_BYTES at `message`.
tracefuse_gpu* tracefuse_gpu_open(const tracefuse_cuda_driver* driver,
                                  const tracefuse_gpu_model* model, const void* constants,
                                  char* message);
void tracefuse_gpu_close(tracefuse_gpu* gpu);

// Returns 0 once the outputs are complete, or 1 with the call's message. Any input or output may be
// device memory, aligned to TRACEFUSE_GPU_BUFFER_ALIGNMENT, and is then used where it is. The
// call's constants, workspace and pool are ignored.
int tracefuse_gpu_run(tracefuse_gpu* gpu, int64_t program, const tracefuse_call* call);

#ifdef __cplusplus
}
#endif
