#include "runtime/core/cuda_driver.h"

#include "runtime/core/system_linux.h"

const char* tracefuse_cuda_load(tracefuse_cuda_driver* driver) {
  void* library = dlopen("libcuda.so.1", SYSTEM_RTLD_NOW);
  if (library == NULL) return "there is no NVIDIA driver: libcuda.so.1 cannot be loaded";
#define LOAD(member, symbol, ...)                                                      \
  driver->member = (int (*)(__VA_ARGS__))dlsym(library, #symbol);                      \
  if (driver->member == NULL) {                                                        \
    return "the NVIDIA driver is too old: CUDA 11.4 or later is needed, for " #symbol; \
  }
  TRACEFUSE_CUDA_FUNCTIONS(LOAD)
  return NULL;
}
