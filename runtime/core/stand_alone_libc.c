// What system_wasm.c needs of a C library, for a module that is linked with none. It leaves
// getentropy and write to the host, which only a model that draws a seed or prints imports.
#include "runtime/core/program.h"
#include "runtime/core/system.h"

#pragma clang diagnostic ignored "-Wunused-parameter"

enum { PAGE_BYTES = 1 << 16, MOST_PAGES = 1 << 15 };  // JavaScript takes addresses as signed.

// The heap is a row of blocks, each of which is this header and then its bytes. A module holds a
// few large ones, so a walk over all is quick.
typedef struct {
  _Alignas(TRACEFUSE_ALIGNMENT) size_t units;  // Its length, in headers.
  bool is_taken;
} block;

static block* first;
static block* end;

// Returns false if the host gives no more memory.
static bool grow(size_t units) {
  const size_t pages = (units * sizeof(block) + PAGE_BYTES - 1) / PAGE_BYTES;
  if (__builtin_wasm_memory_size(0) + pages > MOST_PAGES) return false;
  const size_t before = __builtin_wasm_memory_grow(0, pages);
  if (before == SIZE_MAX) return false;
  block* added = (block*)(before * PAGE_BYTES);
  if (first == NULL) first = end = added;
  // Pages that the host added for itself are passed over.
  if (end != added) *end = (block){added - end, true};
  *added = (block){pages * PAGE_BYTES / sizeof(block), false};
  end = added + added->units;
  return true;
}

static void* take(size_t units) {
  for (block* at = first; at != end; at += at->units) {
    if (at->is_taken) continue;
    while (at + at->units != end && !at[at->units].is_taken) at->units += at[at->units].units;
    if (at->units < units) continue;
    if (at->units > units) at[units] = (block){at->units - units, false};
    *at = (block){units, true};
    return at + 1;
  }
  return NULL;
}

void* aligned_alloc(size_t alignment, size_t bytes) {
  if (alignment > sizeof(block) || bytes / PAGE_BYTES >= MOST_PAGES) return NULL;
  const size_t units = 1 + (bytes + sizeof(block) - 1) / sizeof(block);
  void* memory = take(units);
  return memory == NULL && grow(units) ? take(units) : memory;
}

void free(void* memory) {
  if (memory != NULL) ((block*)memory - 1)->is_taken = false;
}

// Each is one instruction.
void* memcpy(void* to, const void* from, size_t bytes) { return __builtin_memcpy(to, from, bytes); }
void* memset(void* to, int value, size_t bytes) { return __builtin_memset(to, value, bytes); }

// There are no files. External weights come through the options' `weights`.
void* fopen(const char* path, const char* mode) { return NULL; }
int fseek(void* file, long offset, int whence) { return -1; }
long ftell(void* file) { return -1; }
size_t fread(void* to, size_t size, size_t count, void* file) { return 0; }
int fclose(void* file) { return -1; }
