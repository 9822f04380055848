// The host decides only jumps. The steps between two jumps are a stretch, which becomes a CUDA
// graph when it runs again with the same buffers. A check does not stop the device, since kernels
// clamp their indices: its flag is copied out, and read when the host next has to wait.
//
// The host does wait after a program's last check. What follows cannot fail, so it may update the
// state where that lies, and the call may return before it has run.
#include "runtime/core/gpu_parts.h"
#include "runtime/core/system_linux.h"

enum { MOST_CAPTURE_NANOSECONDS = 1000000000 };

// False for the host's memory, and after a failure.
static bool is_on_device(tracefuse_gpu* gpu, const void* pointer) {
  int attributes[] = {TRACEFUSE_CUDA_POINTER_MEMORY_TYPE, TRACEFUSE_CUDA_POINTER_IS_MANAGED,
                      TRACEFUSE_CUDA_POINTER_DEVICE_ORDINAL};
  unsigned type = 0;
  unsigned is_managed = 0;
  int ordinal = 0;
  void* values[] = {&type, &is_managed, &ordinal};
  if (!CUDA(pointer_attributes, 3, attributes, values, pointer)) return false;
  if (is_managed || type != TRACEFUSE_CUDA_MEMORY_TYPE_DEVICE) return is_managed;
  return ordinal == gpu->ordinal ||
         tracefuse_gpu_fail(gpu, "a buffer is on GPU {}, and the model is on another", ordinal);
}

// The dims have not been checked yet: the program does that.
static void shrink_inputs(tracefuse_gpu* gpu, const tracefuse_gpu_program* program,
                          const int64_t* dims) {
  for (int64_t i = 0; i < program->varying_dim_count; ++i) {
    const tracefuse_gpu_varying_dim* axis = &program->varying_dims[i];
    const int64_t size = dims[axis->dim];
    int64_t* bytes = &gpu->ports[axis->input].bytes;
    *bytes = size > 0 && size <= axis->bound ? *bytes / axis->bound * size : 0;
  }
}

// Gives each port its address on the device. Returns whether the caller has put any there.
static bool place_ports(tracefuse_gpu* gpu, int64_t which, const tracefuse_call* call,
                        const int64_t* dims) {
  const tracefuse_gpu_program* program = &gpu->model->programs[which];
  const int64_t inputs = gpu->input_count = program->input_count;
  for (int64_t i = 0; i < gpu_port_count(program); ++i) {
    char* given = i < inputs ? (char*)call->inputs[i] : call->outputs[i - inputs];
    gpu->ports[i] = (port){.given = given, .address = given, .bytes = program->port_bytes[i]};
  }
  shrink_inputs(gpu, program, dims);
  char** known = gpu->histories[which].addresses;
  bool shares_device = false;
  int64_t offset = 0;
  for (int64_t i = 0; i < gpu_port_count(program) && !gpu->failed; ++i) {
    port* own = &gpu->ports[i];
    if (!gpu_is_state(program, i)) {
      const bool is_there = own->bytes > 0 && is_on_device(gpu, own->given);
      // Kernels move whole vectors, so any other buffer is copied. A row of a batch may be one.
      if (!is_there || (uintptr_t)own->given % TRACEFUSE_GPU_BUFFER_ALIGNMENT != 0)
        own->address = gpu->memory + offset;
      if (!is_there && own->bytes > 0) own->pinned = gpu->pinned + offset;
      shares_device |= is_there;
      offset += gpu_room(program->port_bytes[i]);
    }
    if (known[i] != own->address) tracefuse_gpu_forget_stretches(gpu, which);
    known[i] = own->address;
  }
  return shares_device;
}

// Work that is put on `later` from now on waits for what is on `earlier`.
static void order(tracefuse_gpu* gpu, void* earlier, void* later) {
  if (CUDA(record_event, gpu->handover, earlier)) CUDA(wait_for_event, later, gpu->handover, 0);
}

// Any stream may still be using the caller's buffers. The driver refuses to wait for them all while
// one is being captured, which another context of ours does only for a moment.
static void wait_for_all_streams(tracefuse_gpu* gpu) {
  const int64_t deadline = system_now() + MOST_CAPTURE_NANOSECONDS;
  int result = gpu->cuda.synchronize_context();
  while (result == TRACEFUSE_CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED && system_now() < deadline)
    result = gpu->cuda.synchronize_context();
  tracefuse_gpu_succeeded(gpu, result, "with no stream given, waiting for the GPU failed with ");
}

static void bring_inputs(tracefuse_gpu* gpu) {
  bool uploads = false;
  for (const port* own = gpu->ports; own < gpu->ports + gpu->input_count && !gpu->failed; ++own) {
    if (own->pinned != NULL) {
      if (!uploads && !CUDA(synchronize_event, gpu->uploaded)) return;
      uploads = true;
      CUDA(upload, own->address, memcpy(own->pinned, own->given, own->bytes), own->bytes,
           gpu->stream);
    } else if (own->address != own->given && own->bytes > 0) {
      CUDA(copy, own->address, own->given, own->bytes, gpu->stream);
    }
  }
  if (uploads && !gpu->failed) CUDA(record_event, gpu->uploaded, gpu->stream);
}

// Returns whether any of them is for the host.
static bool send_outputs(tracefuse_gpu* gpu, const port* end) {
  bool downloads = false;
  for (const port* own = gpu->ports + gpu->input_count; own < end && !gpu->failed; ++own) {
    if (own->pinned != NULL) {
      downloads = CUDA(download, own->pinned, own->address, own->bytes, gpu->stream);
    } else if (own->address != own->given && own->bytes > 0) {
      CUDA(copy, own->given, own->address, own->bytes, gpu->stream);
    }
  }
  return downloads;
}

static void locate_operands(tracefuse_gpu* gpu, const tracefuse_program* program,
                            const tracefuse_step* step) {
  for (int64_t i = 0; i < step->operand_count; ++i) {
    const tracefuse_operand at = program->operands[step->first_operand + i];
    if (at.space == TRACEFUSE_ARENA) {
      gpu->operands[i] = tracefuse_gpu_arena(gpu) + at.position;
    } else if (at.space == TRACEFUSE_CONSTANTS) {
      gpu->operands[i] = gpu->constants + at.position;
    } else {
      const int64_t first = at.space == TRACEFUSE_OUTPUT ? gpu->input_count : 0;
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

static void enqueue_all(tracefuse_gpu* gpu, const tracefuse_program* program, int64_t begin,
                        int64_t end) {
  for (int64_t i = begin; i < end && !gpu->failed; ++i) enqueue(gpu, program, i);
}

// Null if the driver will not, as when another thread's work has invalidated the capture. Nothing
// has run then, so the call goes on with single launches.
static void* capture(tracefuse_gpu* gpu, const tracefuse_program* program, int64_t begin,
                     int64_t end) {
  char unread[TRACEFUSE_MESSAGE_BYTES];
  char* message = gpu->message;
  gpu->message = unread;
  void* graph = NULL;
  void* replay = NULL;
  if (CUDA(begin_capture, gpu->stream, TRACEFUSE_CUDA_CAPTURE_THREAD_LOCAL)) {
    enqueue_all(gpu, program, begin, end);
    if (CUDA(end_capture, gpu->stream, &graph)) {
      if (!gpu->failed && !CUDA(instantiate_graph, &replay, graph, 0)) replay = NULL;
      gpu->cuda.destroy_graph(graph);
    }
  }
  gpu->message = message;
  gpu->failed = false;
  return replay;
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
  int64_t* numbers = tracefuse_gpu_zeroed(gpu, step->count);
  if (numbers != NULL && CUDA(download, numbers, gpu->operands[1], step->count, gpu->stream) &&
      CUDA(synchronize, gpu->stream)) {
    program->print(program->messages + step->target, numbers);
  }
  free(numbers);
}

// The step after a stretch whose last step is `last`.
static int64_t follow(tracefuse_gpu* gpu, const tracefuse_program* program, int64_t last) {
  const tracefuse_step* step = &program->steps[last];
  if (step->kind == TRACEFUSE_JUMP) {
    if (step->count == 0 || ++gpu->trips[last] < step->count) return step->target;
    gpu->trips[last] = 0;
    return last + 1;
  }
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

static void run_stretch(tracefuse_gpu* gpu, const tracefuse_program* program, stretch* own,
                        int64_t begin, int64_t end) {
  if (own->has_run && own->replay == NULL && !own->cannot_replay && end - begin > 1) {
    own->replay = capture(gpu, program, begin, end);
    own->cannot_replay = own->replay == NULL;
  }
  own->has_run = true;
  if (own->replay != NULL) {
    CUDA(launch_replay, own->replay, gpu->stream);
  } else {
    enqueue_all(gpu, program, begin, end);
  }
}

static void run_steps(tracefuse_gpu* gpu, int64_t which, const tracefuse_call* call) {
  const tracefuse_program* program = gpu->model->programs[which].program;
  const history* past = &gpu->histories[which];
  const int64_t origin = system_now();
  for (int64_t begin = 0; begin < program->step_count && !gpu->failed;) {
    int64_t end = begin;
    for (bool goes_on = true; end < program->step_count && goes_on; ++end) {
      const int64_t kind = program->steps[end].kind;
      if (kind == TRACEFUSE_CHECK) gpu->checks[gpu->check_count++] = end;
      goes_on = kind < TRACEFUSE_JUMP && end != past->last_check;
    }
    if (call->observe) {
      for (int64_t i = begin; i < end && !gpu->failed; ++i) observe(gpu, program, i, call, origin);
    } else {
      run_stretch(gpu, program, &past->stretches[begin], begin, end);
    }
    begin = follow(gpu, program, end - 1);
    if (gpu->check_count > 0 && begin > past->last_check) settle(gpu, program);
    if (begin < end && call->is_interrupted && call->is_interrupted())
      tracefuse_gpu_fail(gpu, "interrupted", 0);
  }
  if (gpu->failed) memset(gpu->trips, 0, program->step_count * sizeof *gpu->trips);
}

int tracefuse_gpu_run(tracefuse_gpu* gpu, int64_t program, const tracefuse_call* call,
                      const int64_t* dims, void* stream) {
  gpu->message = call->message;
  gpu->failed = false;
  gpu->check_count = 0;
  if (!CUDA(push_context, gpu->context)) return 1;
  const bool shares_device = place_ports(gpu, program, call, dims);
  if (shares_device && !gpu->failed)
    stream != NULL ? order(gpu, stream, gpu->stream) : wait_for_all_streams(gpu);
  bring_inputs(gpu);
  run_steps(gpu, program, call);

  const port* end = gpu->ports + gpu_port_count(&gpu->model->programs[program]);
  const bool waits = send_outputs(gpu, end) || stream == NULL;
  if (!waits && !gpu->failed) order(gpu, gpu->stream, stream);
  // After a failure, nothing may still be using the caller's buffers.
  if (waits || gpu->failed) CUDA(synchronize, gpu->stream);
  for (const port* own = gpu->ports + gpu->input_count; own < end && !gpu->failed; ++own) {
    if (own->pinned != NULL) memcpy(own->given, own->pinned, own->bytes);
  }
  void* popped = NULL;
  CUDA(pop_context, &popped);
  return gpu->failed;
}
