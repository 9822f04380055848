// Runs the step tables of program.h on a CUDA device. A launch's `count` is then its blocks. A
// jump with a `count` ends a loop of that many trips: the last time, it is not taken.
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

// An axis of an input that is dense at the size which a call gives for a dim.
typedef struct {
  int64_t input;
  int64_t dim;
  int64_t bound;
} tracefuse_gpu_varying_dim;

typedef struct {
  const tracefuse_program* program;
  const int64_t* port_bytes;  // Of each input, and then of each output, at the bounds of any dims.
  const tracefuse_gpu_varying_dim* varying_dims;
  int64_t varying_dim_count;
  int64_t input_count;
  int64_t state_count;  // The last inputs. They lie in the model's state, and are updated there.
  int64_t output_count;
} tracefuse_gpu_program;

// Programs that share their kernels and constants, such as one model at several batch sizes.
typedef struct {
  const tracefuse_gpu_kernel* kernels;
  const tracefuse_gpu_program* programs;
  int64_t kernel_count;
  int64_t program_count;
  int64_t constant_bytes;
  int64_t state_bytes;
} tracefuse_gpu_model;

// A model on one device: its modules, weights, state, arena and stream. One call at a time, from
// any thread. Every function leaves the calling thread's current CUDA context as it was.
typedef struct tracefuse_gpu tracefuse_gpu;

// Copies the constants to the device with this index. The model must outlive the result. A null
// driver stands for the machine's. On failure, it returns null and writes TRACEFUSE_MESSAGE_BYTES
// at `message`.
tracefuse_gpu* tracefuse_gpu_open(const tracefuse_cuda_driver* driver, int device,
                                  const tracefuse_gpu_model* model, const void* constants,
                                  char* message);
void tracefuse_gpu_close(tracefuse_gpu* gpu);

// These two are addresses on the device.
char* tracefuse_gpu_state(const tracefuse_gpu* gpu);
char* tracefuse_gpu_arena(const tracefuse_gpu* gpu);
// Copies the state to the host's `to` or, if that is null, from its `from`, after all earlier
// calls. Returns 0, or 1 with a message.
int tracefuse_gpu_move_state(tracefuse_gpu* gpu, void* to, const void* from, char* message);

// Returns 0, or 1 with the call's message. Any input or output may be in the device's memory. The
// call's constants, workspace and pool are ignored, and `dims` are only for varying ones.
//
// With the caller's `stream`, the work comes after what is on that so far, and before what follows.
// It may then still be under way on return, unless an output is on the host. Every check has passed
// by then. With null, it comes after all work of the device's context, and is complete on return.
int tracefuse_gpu_run(tracefuse_gpu* gpu, int64_t program, const tracefuse_call* call,
                      const int64_t* dims, void* stream);

#ifdef __cplusplus
}
#endif
