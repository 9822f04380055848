// Sets a model up on a device, and takes it down again.
#include "runtime/core/gpu_parts.h"
#include "runtime/core/system_linux.h"

enum { LEAST_COMPUTE_CAPABILITY = 8 };

static int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }

static void append(char* message, const char* more) {
  char* end = message;
  while (*end != '\0') ++end;
  for (; *more != '\0' && end + 1 < message + TRACEFUSE_MESSAGE_BYTES; ++more) *end++ = *more;
  *end = '\0';
}

bool tracefuse_gpu_fail(tracefuse_gpu* gpu, const char* text, int64_t number) {
  if (!gpu->failed) tracefuse_write_message(gpu->message, text, number);
  gpu->failed = true;
  return false;
}

static const char* common_cause(int result) {
  switch (result) {
    case TRACEFUSE_CUDA_ERROR_OUT_OF_MEMORY:
      return "the GPU has too little free memory for this model";
    case TRACEFUSE_CUDA_ERROR_STUB_LIBRARY:
      return "there is no NVIDIA driver: libcuda.so.1 is the Toolkit's stub";
    case TRACEFUSE_CUDA_ERROR_NO_DEVICE:
      return "the NVIDIA driver finds no GPU";
    case TRACEFUSE_CUDA_ERROR_INVALID_DEVICE:
      return "the NVIDIA driver finds no GPU with the index {}";
    case TRACEFUSE_CUDA_ERROR_UNSUPPORTED_PTX_VERSION:
      return "the NVIDIA driver is too old for this PTX: update it";
    default:
      return NULL;
  }
}

bool tracefuse_gpu_succeeded(tracefuse_gpu* gpu, int result, const char* failure) {
  if (result == 0 || gpu->failed) return result == 0;
  if (common_cause(result)) return tracefuse_gpu_fail(gpu, common_cause(result), gpu->ordinal);
  const char* name = NULL;
  gpu->cuda.error_name(result, &name);
  tracefuse_gpu_fail(gpu, failure, 0);
  append(gpu->message, name != NULL ? name : "an unknown error");
  return false;
}

void* tracefuse_gpu_zeroed(tracefuse_gpu* gpu, size_t bytes) {
  void* memory = tracefuse_allocate(bytes);
  if (memory == NULL) tracefuse_gpu_fail(gpu, "not enough memory", 0);
  return memory != NULL ? memset(memory, 0, bytes) : NULL;
}

// The driver compiles the PTX, and only its log says what it did not like.
static bool load_module(tracefuse_gpu* gpu, void** module, const char* ptx) {
  char log[TRACEFUSE_MESSAGE_BYTES] = "";
  int options[] = {TRACEFUSE_CUDA_JIT_ERROR_LOG_BUFFER,
                   TRACEFUSE_CUDA_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  void* values[] = {log, (void*)sizeof log};  // NOLINT(performance-no-int-to-ptr)
  if (CUDA(load_module, module, ptx, 2, options, values)) return true;
  if (log[0] != '\0') append(gpu->message, ": ");
  append(gpu->message, log);
  return false;
}

static bool load_kernels(tracefuse_gpu* gpu) {
  const tracefuse_gpu_kernel* kernels = gpu->model->kernels;
  gpu->modules = tracefuse_gpu_zeroed(gpu, gpu->model->kernel_count * sizeof(void*));
  gpu->functions = tracefuse_gpu_zeroed(gpu, gpu->model->kernel_count * sizeof(void*));
  void* module = NULL;
  for (int64_t i = 0; i < gpu->model->kernel_count && !gpu->failed; ++i) {
    if (i == 0 || kernels[i].ptx != kernels[i - 1].ptx) {
      if (!load_module(gpu, &module, kernels[i].ptx)) return false;
      gpu->modules[i] = module;
    }
    if (!CUDA(get_function, &gpu->functions[i], module, kernels[i].name)) return false;
    CUDA(set_function_attribute, gpu->functions[i], TRACEFUSE_CUDA_MAX_DYNAMIC_SHARED_SIZE_BYTES,
         (int)kernels[i].shared_bytes);
  }
  return !gpu->failed;
}

static history new_history(tracefuse_gpu* gpu, const tracefuse_gpu_program* of) {
  history made = {tracefuse_gpu_zeroed(gpu, of->program->step_count * sizeof(stretch)),
                  tracefuse_gpu_zeroed(gpu, gpu_port_count(of) * sizeof(char*)), -1};
  for (int64_t i = 0; i < of->program->step_count; ++i) {
    if (of->program->steps[i].kind == TRACEFUSE_CHECK) made.last_check = i;
  }
  return made;
}

// Makes room for the largest of the programs.
static bool allocate(tracefuse_gpu* gpu) {
  const tracefuse_gpu_model* model = gpu->model;
  gpu->histories = tracefuse_gpu_zeroed(gpu, model->program_count * sizeof(history));
  if (gpu->failed) return false;
  int64_t ports = 0;
  int64_t steps = 1;
  int64_t operands = 0;
  int64_t arena_bytes = 1;
  for (int64_t p = 0; p < model->program_count; ++p) {
    const tracefuse_gpu_program* own = &model->programs[p];
    int64_t bytes = 0;
    for (int64_t i = 0; i < gpu_port_count(own); ++i)
      bytes += gpu_is_state(own, i) ? 0 : gpu_room(own->port_bytes[i]);
    gpu->port_bytes = larger(gpu->port_bytes, bytes);
    ports = larger(ports, gpu_port_count(own));
    steps = larger(steps, own->program->step_count);
    operands = larger(operands, own->program->most_operands);
    arena_bytes = larger(arena_bytes, own->program->arena_bytes);
    gpu->histories[p] = new_history(gpu, own);
  }
  gpu->ports = tracefuse_gpu_zeroed(gpu, ports * sizeof(port));
  gpu->trips = tracefuse_gpu_zeroed(gpu, steps * sizeof(int64_t));
  gpu->checks = tracefuse_gpu_zeroed(gpu, steps * sizeof(int64_t));
  gpu->operands = tracefuse_gpu_zeroed(gpu, operands * sizeof(void*));
  gpu->parameters = tracefuse_gpu_zeroed(gpu, (operands + 1) * sizeof(void*));
  return !gpu->failed &&
         CUDA(allocate, &gpu->memory,
              gpu->port_bytes + gpu_room(model->state_bytes) + arena_bytes) &&
         CUDA(allocate_pinned, &gpu->pinned, gpu->port_bytes + steps * sizeof(report));
}

static bool upload_constants(tracefuse_gpu* gpu, const void* constants) {
  const int64_t bytes = gpu->model->constant_bytes;
  return bytes == 0 || (CUDA(allocate, &gpu->constants, bytes) &&
                        CUDA(upload, gpu->constants, constants, bytes, gpu->stream) &&
                        CUDA(synchronize, gpu->stream));
}

static void set_up(tracefuse_gpu* gpu, const void* constants) {
  int capability = 0;
  if (!CUDA(init, 0) || !CUDA(get_device, &gpu->device, gpu->ordinal) ||
      !CUDA(device_attribute, &capability, TRACEFUSE_CUDA_COMPUTE_CAPABILITY_MAJOR, gpu->device)) {
    return;
  }
  if (capability < LEAST_COMPUTE_CAPABILITY) {
    tracefuse_gpu_fail(gpu, "the GPU is too old: compute capability 8.0 or later is needed", 0);
    return;
  }
  if (!CUDA(retain_context, &gpu->context, gpu->device) || !CUDA(push_context, gpu->context))
    return;
  if (CUDA(create_stream, &gpu->stream, TRACEFUSE_CUDA_STREAM_NON_BLOCKING) &&
      CUDA(create_event, &gpu->handover, TRACEFUSE_CUDA_EVENT_DISABLE_TIMING) &&
      CUDA(create_event, &gpu->uploaded, TRACEFUSE_CUDA_EVENT_DISABLE_TIMING) &&
      load_kernels(gpu) && allocate(gpu)) {
    upload_constants(gpu, constants);
  }
  void* popped = NULL;
  CUDA(pop_context, &popped);
}

tracefuse_gpu* tracefuse_gpu_open(const tracefuse_cuda_driver* driver, int device,
                                  const tracefuse_gpu_model* model, const void* constants,
                                  char* message) {
  tracefuse_gpu start = {.model = model, .message = message, .ordinal = device};
  if (driver != NULL) start.cuda = *driver;
  const char* problem = driver != NULL ? NULL : tracefuse_cuda_load(&start.cuda);
  if (problem != NULL) tracefuse_gpu_fail(&start, problem, 0);
  tracefuse_gpu* gpu = start.failed ? NULL : tracefuse_gpu_zeroed(&start, sizeof start);
  if (gpu == NULL) return NULL;
  *gpu = start;
  set_up(gpu, constants);
  if (!gpu->failed) return gpu;
  tracefuse_gpu_close(gpu);
  return NULL;
}

char* tracefuse_gpu_state(const tracefuse_gpu* gpu) { return gpu->memory + gpu->port_bytes; }

char* tracefuse_gpu_arena(const tracefuse_gpu* gpu) {
  return tracefuse_gpu_state(gpu) + gpu_room(gpu->model->state_bytes);
}

int tracefuse_gpu_move_state(tracefuse_gpu* gpu, void* to, const void* from, char* message) {
  const int64_t bytes = gpu->model->state_bytes;
  gpu->message = message;
  gpu->failed = false;
  if (bytes == 0 || !CUDA(push_context, gpu->context)) return gpu->failed;
  to != NULL ? CUDA(download, to, tracefuse_gpu_state(gpu), bytes, gpu->stream)
             : CUDA(upload, tracefuse_gpu_state(gpu), from, bytes, gpu->stream);
  CUDA(synchronize, gpu->stream);
  void* popped = NULL;
  CUDA(pop_context, &popped);
  return gpu->failed;
}

void tracefuse_gpu_forget_stretches(tracefuse_gpu* gpu, int64_t program) {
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
    if (gpu->stream != NULL) cuda->synchronize(gpu->stream);  // A call may still be under way.
    for (int64_t i = 0; gpu->histories && i < gpu->model->program_count; ++i) {
      tracefuse_gpu_forget_stretches(gpu, i);
    }
    for (int64_t i = 0; gpu->modules && i < gpu->model->kernel_count; ++i) {
      if (gpu->modules[i] != NULL) cuda->unload_module(gpu->modules[i]);
    }
    if (gpu->handover != NULL) cuda->destroy_event(gpu->handover);
    if (gpu->uploaded != NULL) cuda->destroy_event(gpu->uploaded);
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
  void* blocks[] = {gpu->modules,   gpu->functions, gpu->ports,
                    gpu->histories, gpu->operands,  gpu->parameters,
                    gpu->trips,     gpu->checks,    gpu};
  for (size_t i = 0; i < sizeof blocks / sizeof *blocks; ++i) free(blocks[i]);
}
