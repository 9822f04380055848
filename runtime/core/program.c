// A workspace holds the arena, then the current step's operand pointers, then each thread's
// scratch.
#include "runtime/core/program.h"

#include "runtime/core/processor.h"
#include "runtime/core/system.h"

static size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

// An operand gets 8 bytes everywhere, so that the compiler can tell any platform's workspace.
static size_t scratch_offset(const tracefuse_program* program) {
  return program->arena_bytes +
         round_up(program->most_operands * sizeof(int64_t), TRACEFUSE_ALIGNMENT);
}

size_t tracefuse_workspace_bytes(const tracefuse_program* program, int threads) {
  return scratch_offset(program) + (program->is_parallel ? threads : 1) * program->scratch_bytes;
}

static void* locate(tracefuse_operand operand, const tracefuse_call* call) {
  if (operand.space == TRACEFUSE_ARENA) return (char*)call->workspace + operand.position;
  if (operand.space == TRACEFUSE_CONSTANTS) return (char*)call->constants + operand.position;
  if (operand.space == TRACEFUSE_INPUT) return (void*)call->inputs[operand.position];
  return call->outputs[operand.position];
}

static char* write_integer(char* to, int64_t value) {
  const uint64_t magnitude = value < 0 ? -(uint64_t)value : (uint64_t)value;
  uint64_t unit = 1;
  while (magnitude / unit >= 10) unit *= 10;
  if (value < 0) *to++ = '-';
  for (; unit > 0; unit /= 10) *to++ = (char)('0' + magnitude / unit % 10);
  return to;
}

char* tracefuse_write_message(char* to, const char* text, int64_t detail) {
  const char* end = to + TRACEFUSE_MESSAGE_BYTES - sizeof "-9223372036854775808";
  bool placed = false;
  while (*text != '\0' && to < end) {
    if (!placed && text[0] == '{' && text[1] == '}') {
      to = write_integer(to, detail);
      text += 2;
      placed = true;
    } else {
      *to++ = *text++;
    }
  }
  *to = '\0';
  return to;
}

static int run_steps(const tracefuse_program* program, const tracefuse_call* call,
                     tracefuse_pool* pool) {
  void** operands = (void**)((char*)call->workspace + program->arena_bytes);
  tracefuse_launch launch = {.operands = operands,
                             .scratch = (char*)call->workspace + scratch_offset(program),
                             .scratch_bytes = program->scratch_bytes};
  const int64_t origin = call->observe ? system_now() : 0;
  for (int64_t next = 0; next < program->step_count;) {
    const tracefuse_step* step = &program->steps[next++];
    for (int64_t index = 0; index < step->operand_count; ++index) {
      operands[index] = locate(program->operands[step->first_operand + index], call);
    }
    switch (step->kind) {
      case TRACEFUSE_LAUNCH:
      case TRACEFUSE_LAUNCH_HERE: {
        const int64_t start = call->observe ? system_now() : 0;
        launch.kernel = program->kernels[step->target];
        int64_t tasks = step->count;
        if (tasks == TRACEFUSE_COUNT_TASKS) launch.kernel(operands, tasks, 0, &tasks);
        tracefuse_pool_run(step->kind == TRACEFUSE_LAUNCH ? pool : NULL, &launch, tasks);
        if (call->observe)
          call->observe(call->observer, next - 1, start - origin, system_now() - origin);
        break;
      }
      case TRACEFUSE_COPY:
        memcpy(operands[1], operands[0], step->count);
        break;
      case TRACEFUSE_CHECK:
        if (*(const char*)operands[0]) break;
        tracefuse_write_message(call->message, program->messages + step->target,
                                *(int64_t*)operands[1]);
        return 1;
      case TRACEFUSE_PRINT:
        if (*(const char*)operands[0])
          program->print(program->messages + step->target, operands[1]);
        break;
      case TRACEFUSE_JUMP_UNLESS:
        if (!*(const char*)operands[0]) next = step->target;
        break;
      case TRACEFUSE_JUMP_UNLESS_EQUAL:
        if (*(const int32_t*)operands[0] != step->count) next = step->target;
        break;
      default:
        if (step->target < next && call->is_interrupted && call->is_interrupted()) return 2;
        next = step->target;
    }
  }
  return 0;
}

uint64_t tracefuse_enter_kernel_float_mode(void) {
  return processor_swap_float_mode(PROCESSOR_KERNEL_FLOAT_MODE);
}

void tracefuse_restore_float_mode(uint64_t mode) { processor_swap_float_mode(mode); }

int tracefuse_program_run(const tracefuse_program* program, const tracefuse_call* call) {
  tracefuse_pool* pool = program->is_parallel ? tracefuse_pool_enter(call->pool) : NULL;
  const uint64_t mode = tracefuse_enter_kernel_float_mode();
  const int status = run_steps(program, call, pool);
  tracefuse_restore_float_mode(mode);
  tracefuse_pool_leave(pool);
  return status;
}
