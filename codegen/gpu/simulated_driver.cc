#include "codegen/gpu/simulated_driver.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <set>
#include <utility>
#include <vector>

#include "codegen/plan/index.h"
#include "runtime/core/gpu.h"

namespace tracefuse::gpu {
namespace {

using Work = std::vector<std::function<absl::Status()>>;

struct Queue {
  std::deque<Work::value_type> waiting;
  int64_t done = 0;

  // Runs it until it has done that much work in all.
  absl::Status Reach(int64_t count) {
    absl::Status status;
    while (done < count && !waiting.empty()) {
      const auto work = std::move(waiting.front());
      waiting.pop_front();
      ++done;
      if (status.ok()) status = work();
    }
    return status;
  }
};

// A point in a stream's work. It may outlive the stream.
struct Event {
  std::shared_ptr<Queue> queue = std::make_shared<Queue>();
  int64_t count = 0;

  absl::Status Reach() const { return queue->Reach(count); }
};

struct Stream {
  std::shared_ptr<Queue> queue = std::make_shared<Queue>();
  std::optional<Work> captured;

  Event End() const { return {queue, queue->done + std::ssize(queue->waiting)}; }
};

// One thread at a time is in any of the driver's functions for streams.
struct Streams {
  static Streams& Get() {
    static auto* streams = new Streams;
    return *streams;
  }

  // Any handle that it has not made is the default stream.
  Stream& Of(void* handle) {
    return made.contains(static_cast<Stream*>(handle)) ? *static_cast<Stream*>(handle) : legacy;
  }

  std::mutex mutex;
  Stream legacy;
  std::set<Stream*> made;
};

template <typename Function>
int WithStreams(Function function) {
  const std::scoped_lock lock(Streams::Get().mutex);
  return function(Streams::Get());
}

thread_local ThreadOrder current_order = ThreadOrder::kAscending;
thread_local std::vector<GpuCounts>* current_counts = nullptr;
thread_local std::string last_failure;

class DeviceMemory {
 public:
  static DeviceMemory& Get() {
    static auto* memory = new DeviceMemory;
    return *memory;
  }

  char* Allocate(size_t bytes) {
    // A real block starts on a sector, and the counts of sectors rely on that.
    constexpr int64_t kSectorBytes = 32;
    const int64_t used = plan::RoundUp(static_cast<int64_t>(bytes), kSectorBytes);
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
  return WithStreams([&](Streams& streams) {
    Stream& stream = streams.Of(handle);
    stream.captured ? stream.captured->push_back(std::move(work))
                    : stream.queue->waiting.push_back(std::move(work));
    return 0;
  });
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
                          shared_bytes, current_order,
                          current_counts != nullptr ? &current_counts->emplace_back() : nullptr);
  });
}

int ResultOf(const absl::Status& status) {
  if (status.ok()) return 0;
  last_failure = std::string(status.message());
  return TRACEFUSE_CUDA_ERROR_LAUNCH_FAILED;
}

int SynchronizeAll() {
  return WithStreams([](Streams& streams) {
    absl::Status status = streams.legacy.End().Reach();
    for (const Stream* stream : streams.made) status.Update(stream->End().Reach());
    return ResultOf(status);
  });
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

int Allocate(char** memory, size_t bytes) {
  return GiveMemory(memory, DeviceMemory::Get().Allocate(bytes));
}

constexpr tracefuse_cuda_driver kDriver = {
    .init = [](unsigned) { return 0; },
    .error_name = [](int, const char** name) { return Give(name, last_failure.c_str()); },
    .get_device =
        [](int* device, int ordinal) {
          return ordinal == 0 ? Give(device, 0) : int{TRACEFUSE_CUDA_ERROR_INVALID_DEVICE};
        },
    .device_attribute = [](int* value, int, int) { return Give(value, kComputeCapability); },
    .retain_context = [](void** context, int) { return Give(context, &DeviceMemory::Get()); },
    .release_context = kSucceed,
    .push_context = kSucceed,
    .pop_context = kSucceed,
    .synchronize_context = SynchronizeAll,
    .load_module = [](void** module, const void* image, unsigned, int*,
                      void**) { return Give(module, const_cast<void*>(image)); },
    .unload_module = kSucceed,
    .get_function = [](void** function, void* module,
                       const char*) { return Give(function, module); },
    .set_function_attribute = kSucceed,
    .allocate = Allocate,
    .deallocate =
        [](char* memory) {
          DeviceMemory::Get().Free(memory);
          return 0;
        },
    .allocate_on_stream = [](char** memory, size_t bytes,
                             void*) { return Allocate(memory, bytes); },
    .deallocate_on_stream =
        [](char* memory, void* stream) {
          return Enqueue(stream, [memory] {
            DeviceMemory::Get().Free(memory);
            return absl::OkStatus();
          });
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
    .create_stream =
        [](void** stream, unsigned) {
          return WithStreams(
              [&](Streams& all) { return Give(stream, *all.made.insert(new Stream).first); });
        },
    .destroy_stream =
        [](void* stream) {
          return WithStreams([&](Streams& all) {
            all.made.erase(static_cast<Stream*>(stream));
            return Delete<Stream>(stream);
          });
        },
    .synchronize =
        [](void* stream) {
          return WithStreams([&](Streams& all) { return ResultOf(all.Of(stream).End().Reach()); });
        },
    .create_event = [](void** event, unsigned) { return Give(event, new Event); },
    .destroy_event = Delete<Event>,
    .record_event =
        [](void* event, void* stream) {
          return WithStreams(
              [&](Streams& all) { return Give(static_cast<Event*>(event), all.Of(stream).End()); });
        },
    .wait_for_event =
        [](void* stream, void* event, unsigned) {
          return Enqueue(stream, [point = *static_cast<Event*>(event)] { return point.Reach(); });
        },
    .synchronize_event =
        [](void* event) {
          return WithStreams(
              [&](Streams&) { return ResultOf(static_cast<Event*>(event)->Reach()); });
        },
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

void SetSimulatedCounts(std::vector<GpuCounts>* counts) { current_counts = counts; }

}  // namespace tracefuse::gpu
