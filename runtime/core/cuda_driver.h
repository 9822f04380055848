// The part of the CUDA driver API that the runtime calls. It is declared here, not included, so
// that nothing of the CUDA Toolkit is needed to build or to run.
#pragma once

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

// With unified addressing, a CUdeviceptr passes as any pointer does. So do the opaque handles.
//
// X(member, symbol, parameters...). Each function returns a CUresult.
#define TRACEFUSE_CUDA_FUNCTIONS(X)                                                             \
  X(init, cuInit, unsigned flags)                                                               \
  X(error_name, cuGetErrorName, int error, const char** name)                                   \
  X(get_device, cuDeviceGet, int* device, int ordinal)                                          \
  X(device_attribute, cuDeviceGetAttribute, int* value, int attribute, int device)              \
  X(retain_context, cuDevicePrimaryCtxRetain, void** context, int device)                       \
  X(release_context, cuDevicePrimaryCtxRelease_v2, int device)                                  \
  X(push_context, cuCtxPushCurrent_v2, void* context)                                           \
  X(pop_context, cuCtxPopCurrent_v2, void** context)                                            \
  X(synchronize_context, cuCtxSynchronize, void)                                                \
  X(load_module, cuModuleLoadDataEx, void** module, const void* image, unsigned count,          \
    int* options, void** values)                                                                \
  X(unload_module, cuModuleUnload, void* module)                                                \
  X(get_function, cuModuleGetFunction, void** function, void* module, const char* name)         \
  X(set_function_attribute, cuFuncSetAttribute, void* function, int attribute, int value)       \
  X(allocate, cuMemAlloc_v2, char** memory, size_t bytes)                                       \
  X(deallocate, cuMemFree_v2, char* memory)                                                     \
  X(allocate_on_stream, cuMemAllocAsync, char** memory, size_t bytes, void* stream)             \
  X(deallocate_on_stream, cuMemFreeAsync, char* memory, void* stream)                           \
  X(allocate_pinned, cuMemAllocHost_v2, char** memory, size_t bytes)                            \
  X(deallocate_pinned, cuMemFreeHost, char* memory)                                             \
  X(pointer_attributes, cuPointerGetAttributes, unsigned count, int* attributes, void** values, \
    const void* pointer)                                                                        \
  X(upload, cuMemcpyHtoDAsync_v2, void* to, const void* from, size_t bytes, void* stream)       \
  X(download, cuMemcpyDtoHAsync_v2, void* to, const void* from, size_t bytes, void* stream)     \
  X(copy, cuMemcpyDtoDAsync_v2, void* to, const void* from, size_t bytes, void* stream)         \
  X(create_stream, cuStreamCreate, void** stream, unsigned flags)                               \
  X(destroy_stream, cuStreamDestroy_v2, void* stream)                                           \
  X(synchronize, cuStreamSynchronize, void* stream)                                             \
  X(create_event, cuEventCreate, void** event, unsigned flags)                                  \
  X(destroy_event, cuEventDestroy_v2, void* event)                                              \
  X(record_event, cuEventRecord, void* event, void* stream)                                     \
  X(wait_for_event, cuStreamWaitEvent, void* stream, void* event, unsigned flags)               \
  X(synchronize_event, cuEventSynchronize, void* event)                                         \
  X(launch, cuLaunchKernel, void* function, unsigned grid_x, unsigned grid_y, unsigned grid_z,  \
    unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes, void* stream,  \
    void** parameters, void** extra)                                                            \
  X(begin_capture, cuStreamBeginCapture_v2, void* stream, int mode)                             \
  X(end_capture, cuStreamEndCapture, void* stream, void** graph)                                \
  X(instantiate_graph, cuGraphInstantiateWithFlags, void** replay, void* graph,                 \
    unsigned long long flags)                                                                   \
  X(destroy_graph, cuGraphDestroy, void* graph)                                                 \
  X(launch_replay, cuGraphLaunch, void* replay, void* stream)                                   \
  X(destroy_replay, cuGraphExecDestroy, void* replay)

typedef struct {
#define TRACEFUSE_MEMBER(member, symbol, ...) int (*member)(__VA_ARGS__);
  TRACEFUSE_CUDA_FUNCTIONS(TRACEFUSE_MEMBER)
#undef TRACEFUSE_MEMBER
} tracefuse_cuda_driver;

// The values that cuda.h gives these.
enum {
  TRACEFUSE_CUDA_ERROR_OUT_OF_MEMORY = 2,
  TRACEFUSE_CUDA_ERROR_STUB_LIBRARY = 34,
  TRACEFUSE_CUDA_ERROR_NO_DEVICE = 100,
  TRACEFUSE_CUDA_ERROR_INVALID_DEVICE = 101,
  TRACEFUSE_CUDA_ERROR_UNSUPPORTED_PTX_VERSION = 222,
  TRACEFUSE_CUDA_ERROR_LAUNCH_FAILED = 719,
  TRACEFUSE_CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED = 900,
  TRACEFUSE_CUDA_JIT_ERROR_LOG_BUFFER = 5,
  TRACEFUSE_CUDA_JIT_ERROR_LOG_BUFFER_SIZE_BYTES = 6,
  TRACEFUSE_CUDA_COMPUTE_CAPABILITY_MAJOR = 75,
  TRACEFUSE_CUDA_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8,
  TRACEFUSE_CUDA_POINTER_MEMORY_TYPE = 2,
  TRACEFUSE_CUDA_POINTER_IS_MANAGED = 8,
  TRACEFUSE_CUDA_POINTER_DEVICE_ORDINAL = 9,
  TRACEFUSE_CUDA_EVENT_DISABLE_TIMING = 2,
  TRACEFUSE_CUDA_MEMORY_TYPE_DEVICE = 2,
  TRACEFUSE_CUDA_STREAM_NON_BLOCKING = 1,
  TRACEFUSE_CUDA_CAPTURE_THREAD_LOCAL = 1,
};

// The default stream, which every blocking stream of its context is ordered with.
#define TRACEFUSE_CUDA_LEGACY_STREAM ((void*)1)

// Fills the table from libcuda.so.1, which then stays loaded. Returns null, or what is wrong.
const char* tracefuse_cuda_load(tracefuse_cuda_driver* driver);

#ifdef __cplusplus
}
#endif
