// A compiled program as read-only tables, and the loop that runs them.
//
// Steps and operands hold offsets, so they are the same bytes on every platform. Each field of
// another table is a pointer or a 64-bit word, which the compiler lays out as C does.
#pragma once

#include <stdbool.h>

#include "runtime/core/pool.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { TRACEFUSE_ALIGNMENT = 64, TRACEFUSE_MESSAGE_BYTES = 1024 };

enum { TRACEFUSE_ARENA, TRACEFUSE_CONSTANTS, TRACEFUSE_INPUT, TRACEFUSE_OUTPUT };

// Where a buffer is.
typedef struct {
  int64_t space;
  int64_t position;  // A byte offset into the arena or the constants; else which input or output.
} tracefuse_operand;

enum {
  TRACEFUSE_LAUNCH,             // Runs `count` tasks of kernel `target`, on all threads.
  TRACEFUSE_LAUNCH_HERE,        // The same, on the calling thread.
  TRACEFUSE_COPY,               // Copies `count` bytes from operand 0 to operand 1.
  TRACEFUSE_CHECK,              // Unless bool operand 0, fails with the message at offset `target`.
  TRACEFUSE_JUMP,               // Goes to step `target`.
  TRACEFUSE_JUMP_UNLESS,        // Does so unless bool operand 0.
  TRACEFUSE_JUMP_UNLESS_EQUAL,  // Does so unless int32 operand 0 is `count`.
  // If bool operand 0, prints the message at offset `target` with the `count` bytes of operand 1.
  TRACEFUSE_PRINT,
};

typedef struct {
  int64_t kind;
  int64_t target;
  int64_t count;
  int64_t first_operand;
  int64_t operand_count;
} tracefuse_step;

typedef struct {
  const tracefuse_step* steps;
  const tracefuse_operand* operands;
  const tracefuse_kernel* kernels;
  const char* messages;  // Each ends in a zero. Int64 operand 1 stands for the first "{}".
  // tracefuse_print, or null if no step prints, so that other libraries do without its code.
  void (*print)(const char* message, const int64_t* numbers);
  int64_t step_count;
  int64_t most_operands;  // Of any step.
  int64_t arena_bytes;    // These two are multiples of TRACEFUSE_ALIGNMENT.
  int64_t scratch_bytes;  // Per thread.
  int64_t is_parallel;    // Whether any step is a TRACEFUSE_LAUNCH.
} tracefuse_program;

typedef struct {
  const void* constants;
  const void* const* inputs;
  void* const* outputs;
  void* workspace;       // Aligned, and of tracefuse_workspace_bytes for the pool's threads.
  tracefuse_pool* pool;  // May be null. If another call has it, this one works alone.
  char* message;         // TRACEFUSE_MESSAGE_BYTES, written only on failure.
  // If set, it is told of each launch when that ends. Times are in nanoseconds.
  void (*observe)(void* observer, int64_t step, int64_t start, int64_t end);
  void* observer;
  bool (*is_interrupted)(void);  // If set, it is asked after each trip of a loop.
} tracefuse_call;

size_t tracefuse_workspace_bytes(const tracefuse_program* program, int threads);

// Aligned memory, in huge pages where that pays. Null if there is none. On Linux, free() releases
// it.
void* tracefuse_allocate(size_t bytes);

// Writes a call's message, with `detail` for the first "{}" of `text`. Returns where it ends.
char* tracefuse_write_message(char* to, const char* text, int64_t detail);

// The message is the digit of a file descriptor, and then a format as Primitive::kPrint has it.
void tracefuse_print(const char* message, const int64_t* numbers);

// Kernels round to nearest and flush denormals. The first returns the mode that it replaces.
uint64_t tracefuse_enter_kernel_float_mode(void);
void tracefuse_restore_float_mode(uint64_t mode);

// Returns 0, 1 after a failed check, or 2 if it was interrupted. Allocates nothing, and restores
// the floating-point mode.
int tracefuse_program_run(const tracefuse_program* program, const tracefuse_call* call);

#ifdef __cplusplus
}
#endif
