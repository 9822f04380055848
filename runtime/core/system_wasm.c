// system.h for WebAssembly, on one thread. It calls only functions whose types and constants are
// the same in wasi-libc and in Emscripten, so one object serves both.
#include "runtime/core/program.h"
#include "runtime/core/system.h"

void* aligned_alloc(size_t alignment, size_t bytes);
void free(void* memory);
void* fopen(const char* path, const char* mode);
int fseek(void* file, long offset, int whence);
long ftell(void* file);
size_t fread(void* to, size_t size, size_t count, void* file);
int fclose(void* file);
int getentropy(void* to, size_t bytes);
long write(int file, const void* from, size_t bytes);

enum { SEEK_SET = 0, SEEK_END = 2 };

void* tracefuse_allocate(size_t bytes) {
  return aligned_alloc(TRACEFUSE_ALIGNMENT, (bytes | (TRACEFUSE_ALIGNMENT - 1)) + 1);
}

void system_release(void* memory) { free(memory); }

// Nothing can be mapped, so the file is read.
int64_t system_map_file(const char* path, const void** start) {
  void* file = fopen(path, "rb");
  if (file == NULL) return -1;
  long bytes = fseek(file, 0, SEEK_END) == 0 ? ftell(file) : -1;
  void* copy = bytes > 0 && fseek(file, 0, SEEK_SET) == 0 ? tracefuse_allocate(bytes) : NULL;
  if (copy != NULL) bytes = (long)fread(copy, 1, bytes, file);
  fclose(file);
  *start = copy;
  return bytes;
}

void system_unmap_file(const void* start, size_t bytes) {
  (void)bytes;
  free((void*)start);
}

bool system_draw_seed(uint64_t* seed) { return getentropy(seed, sizeof *seed) == 0; }

void system_write(int stream, const char* text, size_t bytes) {
  for (long count = 0; bytes > 0 && (count = write(stream, text, bytes)) > 0; bytes -= count)
    text += count;
}

int64_t system_now(void) { return 0; }  // Only a profile and a pool ask.
