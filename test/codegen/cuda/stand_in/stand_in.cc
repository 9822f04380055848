#include "test/codegen/cuda/stand_in/stand_in.h"

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string_view>

namespace {

enum class Kind { kDevice, kPinned, kModule, kStream, kEvent, kGraph, kReplay };

struct Handle {
  Kind kind;
  size_t bytes;
  int device = 0;
};

constexpr int kDefaultSharedBytes = 48 << 10;
constexpr int kMostParameters = 4096 / 8;

StandIn controls;
std::map<const char*, Handle> handles;
std::map<const void*, int> shared_limits;  // By function.
std::map<void*, void*> recorded_on;        // By event.
bool initialized = false;
bool capturing = false;
int retained = 0;
int pushed = 0;

void Require(bool holds, const char* rule) {
  if (!holds) controls.complaints.push_back(controls.calls.back() + ": " + rule);
}

// Records a call, and gives its result.
int Enter(const char* name, bool needs_context = true) {
  const bool fails = std::ssize(controls.calls) == controls.failing_call ||
                     (name == controls.failing_name && controls.failing_times-- != 0);
  if (name == controls.failing_name && !fails) controls.failing_name.clear();
  controls.calls.emplace_back(name);
  Require(initialized, "cuInit comes first");
  Require(!needs_context || pushed > 0, "a context must be current");
  return fails ? controls.failure : 0;
}

bool IsIn(Kind kind, const void* pointer, size_t bytes = 1) {
  const auto* start = static_cast<const char*>(pointer);
  auto found = handles.upper_bound(start);
  return found != handles.begin() && (--found)->second.kind == kind &&
         start + bytes <= found->first + found->second.bytes;
}

void* Make(Kind kind, size_t bytes, int device) {
  auto* made = static_cast<char*>(std::calloc(bytes, 1));
  handles[made] = {kind, bytes, device};
  return made;
}

int Create(const char* name, Kind kind, void** result, size_t bytes = 1) {
  if (const int error = Enter(name)) return error;
  Require(bytes > 0, "the size must not be zero");
  *result = Make(kind, bytes, controls.device);
  return 0;
}

int Destroy(const char* name, Kind kind, void* handle) {
  const int error = Enter(name);
  Require(IsIn(kind, handle) && handles.erase(static_cast<char*>(handle)) == 1,
          "the handle must be live");
  std::free(handle);
  return error;
}

int OnStream(const char* name, void* stream) {
  const int error = Enter(name);
  Require(IsIn(Kind::kStream, stream) || reinterpret_cast<uintptr_t>(stream) == 1,
          "the stream must be live, or the legacy one");
  return error;
}

}  // namespace

extern "C" {

StandIn* StandInControls() { return &controls; }
int StandInLeaks() {
  return static_cast<int>(handles.size()) + retained + pushed + (capturing ? 1 : 0);
}

char* StandInAllocate(size_t bytes, int device) {
  return static_cast<char*>(Make(Kind::kDevice, bytes, device));
}
void* StandInStream() { return Make(Kind::kStream, 1, 0); }
void StandInRelease(void* handle) {
  handles.erase(static_cast<char*>(handle));
  std::free(handle);
}

int cuInit(unsigned flags) {
  initialized = true;
  const int error = Enter(__func__, false);
  Require(flags == 0, "the flags must be zero");
  return error;
}

int cuGetErrorName(int /*error*/, const char** name) {
  *name = "CUDA_ERROR_UNKNOWN";
  return 0;
}

int cuDeviceGet(int* device, int ordinal) {
  *device = ordinal;
  const int error = Enter(__func__, false);
  return ordinal < controls.device_count ? error : 101;
}

int cuDeviceGetAttribute(int* value, int attribute, int /*device*/) {
  *value = attribute == 75 ? controls.compute_capability : 0;
  return Enter(__func__, false);
}

int cuDevicePrimaryCtxRetain(void** context, int device) {
  if (const int error = Enter(__func__, false)) return error;
  controls.device = device;
  *context = &++retained;
  return 0;
}

int cuDevicePrimaryCtxRelease_v2(int /*device*/) {
  const int error = Enter(__func__, false);
  Require(retained-- > 0, "the context must have been retained");
  return error;
}

int cuCtxPushCurrent_v2(void* context) {
  if (const int error = Enter(__func__, false)) return error;
  Require(context == &retained && retained > 0, "the context must be live");
  ++pushed;
  return 0;
}

int cuCtxPopCurrent_v2(void** /*context*/) {
  const int error = Enter(__func__);
  --pushed;
  return error;
}

int cuCtxSynchronize() { return Enter(__func__); }

int cuModuleLoadDataEx(void** module, const char* image, unsigned count, const int* options,
                       void** values) {
  const size_t bytes = std::strlen(image) + 1;
  const int error = Create(__func__, Kind::kModule, module, bytes);
  Require(count == 2 && options[0] == 5 && options[1] == 6, "only the error log is known here");
  if (error != 0) {
    std::snprintf(static_cast<char*>(values[0]), reinterpret_cast<uintptr_t>(values[1]), "%s",
                  controls.jit_log.c_str());
    return error;
  }
  controls.modules.emplace_back(static_cast<char*>(std::memcpy(*module, image, bytes)));
  return 0;
}

int cuModuleGetFunction(void** function, char* module, const char* name) {
  if (const int error = Enter(__func__)) return error;
  *function = std::strstr(module, (std::string(".entry ") + name + "(").c_str());
  Require(*function != nullptr, "the module must have that entry");
  shared_limits[*function] = kDefaultSharedBytes;
  return 0;
}

int cuFuncSetAttribute(void* function, int attribute, int value) {
  const int error = Enter(__func__);
  Require(attribute == 8 && value <= 99 << 10, "sm_86 gives a block at most 99 KiB");
  shared_limits[function] = value;
  return error;
}

int cuPointerGetAttributes(unsigned count, const int* attributes, void** values,
                           const void* pointer) {
  const int error = Enter(__func__);
  Require(count == 3 && attributes[0] == 2 && attributes[1] == 8 && attributes[2] == 9,
          "only the memory type, whether it is managed, and the device are known here");
  if (!IsIn(Kind::kDevice, pointer)) return error;
  *static_cast<unsigned*>(values[0]) = 2;
  *static_cast<int*>(values[2]) =
      std::prev(handles.upper_bound(static_cast<const char*>(pointer)))->second.device;
  return error;
}

int cuMemcpyHtoDAsync_v2(void* to, const void* from, size_t bytes, void* stream) {
  const int error = OnStream(__func__, stream);
  Require(IsIn(Kind::kDevice, to, bytes) && !IsIn(Kind::kDevice, from),
          "it goes from the host to the device");
  controls.uploads.push_back(bytes);
  std::memcpy(to, from, bytes);
  return error;
}

int cuMemcpyDtoHAsync_v2(void* to, const void* from, size_t bytes, void* stream) {
  const int error = OnStream(__func__, stream);
  Require(IsIn(Kind::kDevice, from, bytes), "it comes from the device");
  Require(IsIn(Kind::kPinned, to, bytes) || !capturing, "a graph copies only into pinned memory");
  // No kernel has run, so what the runtime reads says that every check has passed.
  IsIn(Kind::kPinned, to) ? std::memset(to, 1, bytes) : std::memcpy(to, from, bytes);
  return error;
}

int cuMemcpyDtoDAsync_v2(void* to, const void* from, size_t bytes, void* stream) {
  const int error = OnStream(__func__, stream);
  Require(IsIn(Kind::kDevice, to, bytes) && IsIn(Kind::kDevice, from, bytes),
          "both ends are on the device");
  return error;
}

int cuLaunchKernel(const char* function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                   unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                   void* stream, void** parameters, void** extra) {
  const int error = OnStream(__func__, stream);
  Require(IsIn(Kind::kModule, function) && extra == nullptr, "the function must be loaded");
  Require(grid_x > 0 && grid_x < 1U << 31 && grid_y * grid_z == 1, "the grid must be in range");
  const std::string_view head(function, std::strchr(function, '{'));
  Require(head.find(".maxntid " + std::to_string(block_x * block_y * block_z)) != head.npos,
          "the block must suit the kernel");
  Require(shared_bytes <= shared_limits[function], "more shared memory must be asked for first");
  const auto count = std::ranges::count(head.substr(0, head.find(')')), ',') + 1;
  Require(count <= kMostParameters, "a kernel's parameters take at most 4 KiB");
  for (int i = 0; i < count; ++i) {
    Require(parameters[i] != nullptr && IsIn(Kind::kDevice, *static_cast<void**>(parameters[i]), 0),
            "each parameter is device memory");
  }
  return error;
}

int cuStreamSynchronize(void* stream) {
  const int error = OnStream(__func__, stream);
  Require(!capturing, "a stream that is being captured cannot be waited for");
  return error;
}

int cuEventRecord(void* event, void* stream) {
  const int error = OnStream(__func__, stream);
  Require(IsIn(Kind::kEvent, event), "the event must be live");
  recorded_on[event] = stream;
  return error;
}

int cuStreamWaitEvent(void* stream, void* event, unsigned flags) {
  const int error = OnStream(__func__, stream);
  Require(IsIn(Kind::kEvent, event) && flags == 0, "the event must be live");
  controls.orders.emplace_back(recorded_on[event], stream);
  return error;
}

int cuEventSynchronize(void* event) {
  const int error = Enter(__func__);
  Require(IsIn(Kind::kEvent, event), "the event must be live");
  return error;
}

int cuStreamBeginCapture_v2(void* stream, int mode) {
  if (const int error = OnStream(__func__, stream)) return error;
  Require(!capturing && mode == 1, "a capture must leave other threads alone, and does not nest");
  capturing = true;
  return 0;
}

int cuStreamEndCapture(void* /*stream*/, void** graph) {
  const int error = Create(__func__, Kind::kGraph, graph);
  Require(capturing, "a capture must have begun");
  capturing = false;
  return error;
}

int cuGraphInstantiateWithFlags(void** replay, void* graph, unsigned long long /*flags*/) {
  const int error = Create(__func__, Kind::kReplay, replay);
  Require(IsIn(Kind::kGraph, graph), "the graph must be live");
  return error;
}

int cuGraphLaunch(void* replay, void* stream) {
  const int error = OnStream(__func__, stream);
  Require(IsIn(Kind::kReplay, replay), "the graph must be instantiated");
  return error;
}

int cuMemAlloc_v2(void** memory, size_t bytes) {
  return Create(__func__, Kind::kDevice, memory, bytes);
}
int cuMemAllocHost_v2(void** memory, size_t bytes) {
  return Create(__func__, Kind::kPinned, memory, bytes);
}
int cuStreamCreate(void** stream, unsigned /*flags*/) {
  return Create(__func__, Kind::kStream, stream);
}
int cuEventCreate(void** event, unsigned /*flags*/) {
  return Create(__func__, Kind::kEvent, event);
}
int cuMemAllocAsync(void** memory, size_t bytes, void* /*stream*/) {
  return Create(__func__, Kind::kDevice, memory, bytes);
}
int cuMemFreeAsync(void* memory, void* /*stream*/) {
  return Destroy(__func__, Kind::kDevice, memory);
}
int cuEventDestroy_v2(void* event) { return Destroy(__func__, Kind::kEvent, event); }
int cuMemFree_v2(void* memory) { return Destroy(__func__, Kind::kDevice, memory); }
int cuMemFreeHost(void* memory) { return Destroy(__func__, Kind::kPinned, memory); }
int cuModuleUnload(void* module) { return Destroy(__func__, Kind::kModule, module); }
int cuStreamDestroy_v2(void* stream) { return Destroy(__func__, Kind::kStream, stream); }
int cuGraphDestroy(void* graph) { return Destroy(__func__, Kind::kGraph, graph); }
int cuGraphExecDestroy(void* replay) { return Destroy(__func__, Kind::kReplay, replay); }

}  // extern "C"
