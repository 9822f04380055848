// The host decides only jumps. The steps between two jumps are a stretch, which becomes a CUDA
// graph when it runs again with the same buffers. A check does not stop the device, since kernels
// clamp their indices: its flag is copied out, and read when the host next has to wait.
#include "runtime/core/gpu.h"

#include <stdbool.h>

#include "runtime/core/system_linux.h"

enum { LEAST_COMPUTE_CAPABILITY = 8, DEVICE_ALIGNMENT = 256 };

// What a check or a jump brings to the host.
typedef struct {
  int64_t flag;
  int64_t detail;
} report;

// The stretch that begins at a step.
typedef struct {
  void* replay;
  bool has_run;
} stretch;

typedef struct {
  int64_t offset;  // In the pinned memory, and likewise in the device's.
  char* address;   // On the device, for this call.
  bool is_staged;
} port;

typedef struct {
  stretch* stretches;
  char** addresses;  // Those of the ports, as its stretches know them.
} history;

struct tracefuse_gpu {
  tracefuse_cuda_driver cuda;
  const tracefuse_gpu_model* model;
  char* message;
  bool failed;

  int device;
  void* context;
  void* stream;
  void** modules;  // By kernel: set for the first of each module.
  void** functions;
  char* constants;
  char* memory;  // The ports, and then the arena.
  char* pinned;  // The ports, and then a report for each step.
  int64_t port_bytes;

  port* ports;
  history* histories;
  void** operands;
  void** parameters;  // Each points at its operand, and a null follows.
  int64_t* checks;    // The steps whose reports have not been read.
  int64_t check_count;
};

static int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }

static int64_t port_count(const tracefuse_gpu* gpu) {
  return gpu->model->input_count + gpu->model->output_count;
}

// Keeps the first failure. Returns false.
static bool fail(tracefuse_gpu* gpu, const char* text, const char* more) {
  if (gpu->failed) return false;
  gpu->failed = true;
  char* end = tracefuse_write_message(gpu->message, text, 0);
  for (; *more != '\0' && end + 1 < gpu->message + TRACEFUSE_MESSAGE_BYTES; ++more) *end++ = *more;
  *end = '\0';
  return false;
}

static bool succeeded(tracefuse_gpu* gpu, int result, const char* failure) {
  const char* name = NULL;
  switch (result) {
    case 0:
      return true;
    case TRACEFUSE_CUDA_ERROR_OUT_OF_MEMORY:
      return fail(gpu, "the GPU has too little free memory for this model", "");
    case TRACEFUSE_CUDA_ERROR_STUB_LIBRARY:
      return fail(gpu, "there is no NVIDIA driver: libcuda.so.1 is the Toolkit's stub", "");
    case TRACEFUSE_CUDA_ERROR_NO_DEVICE:
      return fail(gpu, "the NVIDIA driver finds no GPU", "");
    case TRACEFUSE_CUDA_ERROR_UNSUPPORTED_PTX_VERSION:
      return fail(gpu, "the NVIDIA driver is too old for this PTX: update it", "");
    default:
      gpu->cuda.error_name(result, &name);
      return fail(gpu, failure, name != NULL ? name : "an unknown error");
  }
}

#define CUDA(member, ...) \
  succeeded(gpu, gpu->cuda.member(__VA_ARGS__), "the CUDA call " #member " failed with ")

static void* zeroed(tracefuse_gpu* gpu, size_t bytes) {
  void* memory = tracefuse_allocate(bytes);
  if (memory == NULL) fail(gpu, "not enough memory", "");
  return memory != NULL ? memset(memory, 0, bytes) : NULL;
}

static bool load_kernels(tracefuse_gpu* gpu) {
  const tracefuse_gpu_kernel* kernels = gpu->model->kernels;
  gpu->modules = zeroed(gpu, gpu->model->kernel_count * sizeof(void*));
  gpu->functions = zeroed(gpu, gpu->model->kernel_count * sizeof(void*));
  void* module = NULL;
  for (int64_t i = 0; i < gpu->model->kernel_count && !gpu->failed; ++i) {
    if (i == 0 || kernels[i].ptx != kernels[i - 1].ptx) {
      if (!CUDA(load_module, &module, kernels[i].ptx)) return false;
      gpu->modules[i] = module;
    }
    if (!CUDA(get_function, &gpu->functions[i], module, kernels[i].name)) return false;
    CUDA(set_function_attribute, gpu->functions[i], TRACEFUSE_CUDA_MAX_DYNAMIC_SHARED_SIZE_BYTES,
         (int)kernels[i].shared_bytes);
  }
  return !gpu->failed;
}

// Makes room for the largest of the programs.
static bool allocate(tracefuse_gpu* gpu) {
  const tracefuse_gpu_model* model = gpu->model;
  gpu->ports = zeroed(gpu, port_count(gpu) * sizeof(port));
  gpu->histories = zeroed(gpu, model->program_count * sizeof(history));
  if (gpu->failed) return false;
  for (int64_t i = 0; i < port_count(gpu); ++i) {
    int64_t bytes = 0;
    for (int64_t p = 0; p < model->program_count; ++p) {
      bytes = larger(bytes, model->programs[p].port_bytes[i]);
    }
    gpu->ports[i].offset = gpu->port_bytes;
    gpu->port_bytes += (bytes + DEVICE_ALIGNMENT - 1) / DEVICE_ALIGNMENT * DEVICE_ALIGNMENT;
  }
  tracefuse_program most = {.step_count = 1, .arena_bytes = 1};
  for (int64_t p = 0; p < model->program_count; ++p) {
    const tracefuse_program* program = model->programs[p].program;
    most.step_count = larger(most.step_count, program->step_count);
    most.most_operands = larger(most.most_operands, program->most_operands);
    most.arena_bytes = larger(most.arena_bytes, program->arena_bytes);
    gpu->histories[p].stretches = zeroed(gpu, program->step_count * sizeof(stretch));
    gpu->histories[p].addresses = zeroed(gpu, port_count(gpu) * sizeof(char*));
  }
  gpu->checks = zeroed(gpu, most.step_count * sizeof(int64_t));
  gpu->operands = zeroed(gpu, most.most_operands * sizeof(void*));
  gpu->parameters = zeroed(gpu, (most.most_operands + 1) * sizeof(void*));
  return !gpu->failed && CUDA(allocate, &gpu->memory, gpu->port_bytes + most.arena_bytes) &&
         CUDA(allocate_pinned, &gpu->pinned, gpu->port_bytes + most.step_count * sizeof(report));
}

static bool upload_constants(tracefuse_gpu* gpu, const void* constants) {
  const int64_t bytes = gpu->model->constant_bytes;
  return bytes == 0 || (CUDA(allocate, &gpu->constants, bytes) &&
                        CUDA(upload, gpu->constants, constants, bytes, gpu->stream) &&
                        CUDA(synchronize, gpu->stream));
}

static void set_up(tracefuse_gpu* gpu, const void* constants) {
  int capability = 0;
  if (!CUDA(init, 0) || !CUDA(get_device, &gpu->device, 0) ||
      !CUDA(device_attribute, &capability, TRACEFUSE_CUDA_COMPUTE_CAPABILITY_MAJOR, gpu->device)) {
    return;
  }
  if (capability < LEAST_COMPUTE_CAPABILITY) {
    fail(gpu, "the GPU is too old: compute capability 8.0 or later is needed", "");
    return;
  }
  if (!CUDA(retain_context, &gpu->context, gpu->device) || !CUDA(push_context, gpu->context))
    return;
  if (CUDA(create_stream, &gpu->stream, TRACEFUSE_CUDA_STREAM_NON_BLOCKING) && load_kernels(gpu) &&
      allocate(gpu)) {
    upload_constants(gpu, constants);
  }
  void* popped = NULL;
  CUDA(pop_context, &popped);
}

tracefuse_gpu* tracefuse_gpu_open(const tracefuse_cuda_driver* driver,
                                  const tracefuse_gpu_model* model, const void* constants,
                                  char* message) {
  tracefuse_gpu start = {.model = model, .message = message};
  if (driver != NULL) start.cuda = *driver;
  const char* problem = driver != NULL ? NULL : tracefuse_cuda_load(&start.cuda);
  if (problem != NULL) fail(&start, problem, "");
  tracefuse_gpu* gpu = start.failed ? NULL : zeroed(&start, sizeof start);
  if (gpu == NULL) return NULL;
  *gpu = start;
  set_up(gpu, constants);
  if (!gpu->failed) return gpu;
  tracefuse_gpu_close(gpu);
  return NULL;
}

static void forget_stretches(tracefuse_gpu* gpu, int64_t program) {
  stretch* stretches = gpu->histories[program].stretches;
  for (int64_t i = 0; stretches && i < gpu->model->programs[program].program->step_count; ++i) {
    if (stretches[i].replay != NULL) gpu->cuda.destroy_replay(stretches[i].replay);
    stretches[i] = (stretch){0};
  }
}

void tracefuse_gpu_close(tracefuse_gpu* gpu) {
  if (gpu == NULL) return;
  const tracefuse_cuda_driver* cuda = &gpu->cuda;
  if (gpu->context != NULL && cuda->push_context(gpu->context) == 0) {
    for (int64_t i = 0; gpu->histories && i < gpu->model->program_count; ++i) {
      forget_stretches(gpu, i);
    }
    for (int64_t i = 0; gpu->modules && i < gpu->model->kernel_count; ++i) {
      if (gpu->modules[i] != NULL) cuda->unload_module(gpu->modules[i]);
    }
    if (gpu->stream != NULL) cuda->destroy_stream(gpu->stream);
    if (gpu->constants != NULL) cuda->deallocate(gpu->constants);
    if (gpu->memory != NULL) cuda->deallocate(gpu->memory);
    if (gpu->pinned != NULL) cuda->deallocate_pinned(gpu->pinned);
    void* popped = NULL;
    cuda->pop_context(&popped);
  }
  if (gpu->context != NULL) cuda->release_context(gpu->device);
  for (int64_t i = 0; gpu->histories && i < gpu->model->program_count; ++i) {
    free(gpu->histories[i].stretches);
    free(gpu->histories[i].addresses);
  }
  void* blocks[] = {gpu->modules,  gpu->functions,  gpu->ports,  gpu->histories,
                    gpu->operands, gpu->parameters, gpu->checks, gpu};
  for (size_t i = 0; i < sizeof blocks / sizeof *blocks; ++i) free(blocks[i]);
}

// Gives each port its address on the device, and starts to upload the inputs that are not there.
static bool connect(tracefuse_gpu* gpu, int64_t program, const tracefuse_call* call) {
  const int64_t inputs = gpu->model->input_count;
  char** known = gpu->histories[program].addresses;
  for (int64_t i = 0; i < port_count(gpu); ++i) {
    const int64_t bytes = gpu->model->programs[program].port_bytes[i];
    char* given = i < inputs ? (char*)call->inputs[i] : call->outputs[i - inputs];
    int attribute = TRACEFUSE_CUDA_POINTER_MEMORY_TYPE;
    unsigned type = 0;
    void* value = &type;
    if (bytes > 0 && !CUDA(pointer_attributes, 1, &attribute, &value, given)) return false;
    port* own = &gpu->ports[i];
    const bool is_on_device = type == TRACEFUSE_CUDA_MEMORY_TYPE_DEVICE;
    if (is_on_device && (uintptr_t)given % TRACEFUSE_GPU_BUFFER_ALIGNMENT != 0) {
      return fail(gpu, "a buffer in device memory must be aligned to 16 bytes", "");
    }
    own->is_staged = !is_on_device && bytes > 0;
    own->address = is_on_device ? given : gpu->memory + own->offset;
    if (known[i] != own->address) forget_stretches(gpu, program);
    known[i] = own->address;
    if (i >= inputs || !own->is_staged) continue;
    const void* staged = memcpy(gpu->pinned + own->offset, given, bytes);
    if (!CUDA(upload, own->address, staged, bytes, gpu->stream)) return false;
  }
  return true;
}

static void locate_operands(tracefuse_gpu* gpu, const tracefuse_program* program,
                            const tracefuse_step* step) {
  for (int64_t i = 0; i < step->operand_count; ++i) {
    const tracefuse_operand at = program->operands[step->first_operand + i];
    if (at.space == TRACEFUSE_ARENA) {
      gpu->operands[i] = gpu->memory + gpu->port_bytes + at.position;
    } else if (at.space == TRACEFUSE_CONSTANTS) {
      gpu->operands[i] = gpu->constants + at.position;
    } else {
      const int64_t first = at.space == TRACEFUSE_OUTPUT ? gpu->model->input_count : 0;
      gpu->operands[i] = gpu->ports[first + at.position].address;
    }
    gpu->parameters[i] = &gpu->operands[i];
  }
  gpu->parameters[step->operand_count] = NULL;
}

static report* report_of(const tracefuse_gpu* gpu, int64_t step) {
  return (report*)(gpu->pinned + gpu->port_bytes) + step;
}

static bool enqueue(tracefuse_gpu* gpu, const tracefuse_program* program, int64_t index) {
  const tracefuse_step* step = &program->steps[index];
  void** operands = gpu->operands;
  report* out = report_of(gpu, index);
  locate_operands(gpu, program, step);
  switch (step->kind) {
    case TRACEFUSE_COPY:
      return CUDA(copy, operands[1], operands[0], step->count, gpu->stream);
    case TRACEFUSE_CHECK:
      return CUDA(download, &out->flag, operands[0], sizeof(bool), gpu->stream) &&
             CUDA(download, &out->detail, operands[1], sizeof out->detail, gpu->stream);
    case TRACEFUSE_JUMP:
      return true;
    case TRACEFUSE_PRINT:
    case TRACEFUSE_JUMP_UNLESS:
      return CUDA(download, &out->flag, operands[0], sizeof(bool), gpu->stream);
    case TRACEFUSE_JUMP_UNLESS_EQUAL:
      return CUDA(download, &out->flag, operands[0], sizeof(int32_t), gpu->stream);
    default:
      return CUDA(launch, gpu->functions[step->target], (unsigned)step->count, 1, 1,
                  TRACEFUSE_GPU_BLOCK_THREADS, 1, 1,
                  (unsigned)gpu->model->kernels[step->target].shared_bytes, gpu->stream,
                  gpu->parameters, NULL);
  }
}

static void capture(tracefuse_gpu* gpu, const tracefuse_program* program, int64_t begin,
                    int64_t end, void** replay) {
  if (!CUDA(begin_capture, gpu->stream, TRACEFUSE_CUDA_CAPTURE_THREAD_LOCAL)) return;
  for (int64_t i = begin; i < end && !gpu->failed; ++i) enqueue(gpu, program, i);
  void* graph = NULL;
  if (!CUDA(end_capture, gpu->stream, &graph)) return;
  if (!gpu->failed) CUDA(instantiate_graph, replay, graph, 0);
  CUDA(destroy_graph, graph);
}

// Each launch runs alone, so that its time can be told.
static void observe(tracefuse_gpu* gpu, const tracefuse_program* program, int64_t index,
                    const tracefuse_call* call, int64_t origin) {
  if (!CUDA(synchronize, gpu->stream)) return;
  const int64_t start = system_now() - origin;
  if (enqueue(gpu, program, index) && CUDA(synchronize, gpu->stream) &&
      program->steps[index].kind <= TRACEFUSE_LAUNCH_HERE) {
    call->observe(call->observer, index, start, system_now() - origin);
  }
}

// Waits for the device, and reads the reports of the checks that it has passed.
static bool settle(tracefuse_gpu* gpu, const tracefuse_program* program) {
  if (!CUDA(synchronize, gpu->stream)) return false;
  for (int64_t i = 0; i < gpu->check_count && !gpu->failed; ++i) {
    const report* seen = report_of(gpu, gpu->checks[i]);
    if (*(const char*)&seen->flag) continue;
    tracefuse_write_message(gpu->message, program->messages + program->steps[gpu->checks[i]].target,
                            seen->detail);
    gpu->failed = true;
  }
  gpu->check_count = 0;
  return !gpu->failed;
}

static void print(tracefuse_gpu* gpu, const tracefuse_program* program,
                  const tracefuse_step* step) {
  locate_operands(gpu, program, step);
  int64_t* numbers = zeroed(gpu, step->count);
  if (numbers != NULL && CUDA(download, numbers, gpu->operands[1], step->count, gpu->stream) &&
      CUDA(synchronize, gpu->stream)) {
    program->print(program->messages + step->target, numbers);
  }
  free(numbers);
}

// The step after a stretch whose last step is `last`.
static int64_t follow(tracefuse_gpu* gpu, const tracefuse_program* program, int64_t last) {
  const tracefuse_step* step = &program->steps[last];
  if (step->kind == TRACEFUSE_JUMP) return step->target;
  if (step->kind < TRACEFUSE_JUMP || !settle(gpu, program)) return last + 1;
  if (step->kind == TRACEFUSE_PRINT) {
    if (*(const char*)&report_of(gpu, last)->flag) print(gpu, program, step);
    return last + 1;
  }
  int32_t flag = 0;
  const bool is_bool = step->kind == TRACEFUSE_JUMP_UNLESS;
  memcpy(&flag, &report_of(gpu, last)->flag, is_bool ? sizeof(bool) : sizeof flag);
  return (is_bool ? flag != 0 : flag == step->count) ? last + 1 : step->target;
}

static void run_steps(tracefuse_gpu* gpu, int64_t which, const tracefuse_call* call) {
  const tracefuse_program* program = gpu->model->programs[which].program;
  const int64_t origin = system_now();
  for (int64_t begin = 0; begin < program->step_count && !gpu->failed;) {
    int64_t end = begin;
    for (int64_t kind = 0; end < program->step_count && kind < TRACEFUSE_JUMP; ++end) {
      kind = program->steps[end].kind;
      if (kind == TRACEFUSE_CHECK) gpu->checks[gpu->check_count++] = end;
    }
    stretch* own = &gpu->histories[which].stretches[begin];
    if (call->observe) {
      for (int64_t i = begin; i < end && !gpu->failed; ++i) observe(gpu, program, i, call, origin);
    } else if (!own->has_run || end - begin == 1) {
      for (int64_t i = begin; i < end && !gpu->failed; ++i) enqueue(gpu, program, i);
      own->has_run = true;
    } else {
      if (own->replay == NULL) capture(gpu, program, begin, end, &own->replay);
      if (!gpu->failed) CUDA(launch_replay, own->replay, gpu->stream);
    }
    begin = follow(gpu, program, end - 1);
    if (begin < end && call->is_interrupted && call->is_interrupted()) fail(gpu, "interrupted", "");
  }
}

int tracefuse_gpu_run(tracefuse_gpu* gpu, int64_t program, const tracefuse_call* call) {
  gpu->message = call->message;
  gpu->failed = false;
  gpu->check_count = 0;
  if (!CUDA(push_context, gpu->context)) return 1;
  if (connect(gpu, program, call)) run_steps(gpu, program, call);

  const int64_t* bytes = gpu->model->programs[program].port_bytes + gpu->model->input_count;
  const port* outputs = gpu->ports + gpu->model->input_count;
  for (int64_t i = 0; i < gpu->model->output_count && !gpu->failed; ++i) {
    if (!outputs[i].is_staged) continue;
    CUDA(download, gpu->pinned + outputs[i].offset, outputs[i].address, bytes[i], gpu->stream);
  }
  // Even after a failure, nothing may still be using the caller's buffers.
  settle(gpu, gpu->model->programs[program].program);
  for (int64_t i = 0; i < gpu->model->output_count && !gpu->failed; ++i) {
    if (outputs[i].is_staged) memcpy(call->outputs[i], gpu->pinned + outputs[i].offset, bytes[i]);
  }
  void* popped = NULL;
  CUDA(pop_context, &popped);
  return gpu->failed;
}
