#include "codegen/gpu/simulated_driver.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <functional>
#include <mutex>
#include <utility>
#include <vector>

#include "codegen/plan/index.h"
#include "runtime/core/gpu.h"

namespace tracefuse::gpu {
namespace {

using Work = std::vector<std::function<absl::Status()>>;

struct Stream {
  Work waiting;
  std::optional<Work> captured;
};

thread_local ThreadOrder current_order = ThreadOrder::kAscending;
thread_local std::string last_failure;

class DeviceMemory {
 public:
  static DeviceMemory& Get() {
    static auto* memory = new DeviceMemory;
    return *memory;
  }

  char* Allocate(size_t bytes) {
    const int64_t used = plan::RoundUp(static_cast<int64_t>(bytes), TRACEFUSE_GPU_BUFFER_ALIGNMENT);
    const int64_t usable = plan::RoundUp(used, page_);
    void* mapped =
        mmap(nullptr, usable + page_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) return nullptr;
    char* end = static_cast<char*>(std::memset(mapped, 0xFF, usable)) + usable;
    mprotect(end, page_, PROT_NONE);
    const std::scoped_lock lock(mutex_);
    starts_[end] = end - usable;
    return end - used;
  }

  void Free(const char* memory) {
    const std::scoped_lock lock(mutex_);
    const auto block = starts_.extract(starts_.upper_bound(memory));
    munmap(block.mapped(), block.key() - block.mapped() + page_);
  }

  bool Holds(const char* pointer) {
    const std::scoped_lock lock(mutex_);
    const auto block = starts_.upper_bound(pointer);
    return block != starts_.end() && block->second <= pointer;
  }

 private:
  const int64_t page_ = sysconf(_SC_PAGESIZE);
  std::mutex mutex_;
  std::map<const char*, char*> starts_;  // By their ends.
};

int Enqueue(void* handle, Work::value_type work) {
  auto* stream = static_cast<Stream*>(handle);
  (stream->captured ? *stream->captured : stream->waiting).push_back(std::move(work));
  return 0;
}

int Copy(void* to, const void* from, size_t bytes, void* stream) {
  return Enqueue(stream, [=] {
    std::memcpy(to, from, bytes);
    return absl::OkStatus();
  });
}

int Launch(void* function, unsigned blocks, unsigned, unsigned, unsigned, unsigned, unsigned,
           unsigned shared_bytes, void* stream, void** parameters, void**) {
  // The runtime ends the list with a null, since only a real driver knows a kernel's arity.
  std::vector<void*> operands;
  while (*parameters != nullptr) operands.push_back(*static_cast<void**>(*parameters++));
  return Enqueue(stream, [=]() mutable {
    std::vector<void*> pointers;
    for (void*& operand : operands) pointers.push_back(&operand);
    return SimulateLaunch(reinterpret_cast<SimulatedKernel>(function), pointers.data(), blocks,
                          shared_bytes, current_order);
  });
}

int Synchronize(void* stream) {
  for (const auto& work : std::exchange(static_cast<Stream*>(stream)->waiting, {})) {
    const absl::Status status = work();
    if (status.ok()) continue;
    last_failure = std::string(status.message());
    return TRACEFUSE_CUDA_ERROR_LAUNCH_FAILED;
  }
  return 0;
}

template <typename Place, typename Result>
int Give(Place* place, Result result) {
  *place = result;
  return 0;
}

template <typename T>
int Delete(void* handle) {
  delete static_cast<T*>(handle);
  return 0;
}

int GiveMemory(char** place, char* memory) {
  *place = memory;
  return memory != nullptr ? 0 : TRACEFUSE_CUDA_ERROR_OUT_OF_MEMORY;
}

constexpr auto kSucceed = [](auto...) { return 0; };
constexpr int kComputeCapability = 8;

constexpr tracefuse_cuda_driver kDriver = {
    .init = [](unsigned) { return 0; },
    .error_name = [](int, const char** name) { return Give(name, last_failure.c_str()); },
    .get_device = [](int* device, int) { return Give(device, 0); },
    .device_attribute = [](int* value, int, int) { return Give(value, kComputeCapability); },
    .retain_context = [](void** context, int) { return Give(context, &DeviceMemory::Get()); },
    .release_context = kSucceed,
    .push_context = kSucceed,
    .pop_context = kSucceed,
    .load_module = [](void** module,
                      const void* image) { return Give(module, const_cast<void*>(image)); },
    .unload_module = kSucceed,
    .get_function = [](void** function, void* module,
                       const char*) { return Give(function, module); },
    .set_function_attribute = kSucceed,
    .allocate =
        [](char** memory, size_t bytes) {
          return GiveMemory(memory, DeviceMemory::Get().Allocate(bytes));
        },
    .deallocate =
        [](char* memory) {
          DeviceMemory::Get().Free(memory);
          return 0;
        },
    .allocate_pinned =
        [](char** memory, size_t bytes) {
          return GiveMemory(memory, static_cast<char*>(std::malloc(bytes)));
        },
    .deallocate_pinned =
        [](char* memory) {
          std::free(memory);
          return 0;
        },
    .pointer_attributes =
        [](unsigned, int*, void** values, const void* pointer) {
          const bool on_device = DeviceMemory::Get().Holds(static_cast<const char*>(pointer));
          return Give(static_cast<unsigned*>(values[0]),
                      on_device ? TRACEFUSE_CUDA_MEMORY_TYPE_DEVICE : 0);
        },
    .upload = Copy,
    .download = Copy,
    .copy = Copy,
    .create_stream = [](void** stream, unsigned) { return Give(stream, new Stream); },
    .destroy_stream = Delete<Stream>,
    .synchronize = Synchronize,
    .launch = Launch,
    .begin_capture = [](void* stream,
                        int) { return Give(&static_cast<Stream*>(stream)->captured, Work()); },
    .end_capture =
        [](void* stream, void** graph) {
          return Give(graph, new Work(*std::exchange(static_cast<Stream*>(stream)->captured, {})));
        },
    .instantiate_graph =
        [](void** replay, void* graph, unsigned long long) {
          return Give(replay, new Work(*static_cast<Work*>(graph)));
        },
    .destroy_graph = Delete<Work>,
    .launch_replay =
        [](void* replay, void* stream) {
          for (const auto& work : *static_cast<Work*>(replay)) Enqueue(stream, work);
          return 0;
        },
    .destroy_replay = Delete<Work>,
};

}  // namespace

const tracefuse_cuda_driver& SimulatedDriver() { return kDriver; }

void SetSimulatedOrder(ThreadOrder order) { current_order = order; }

}  // namespace tracefuse::gpu
