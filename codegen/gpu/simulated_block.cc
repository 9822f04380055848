#include "codegen/gpu/simulated_block.h"

#include <ucontext.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <mutex>

#include "absl/cleanup/cleanup.h"
#include "codegen/emit/gpu.h"
#include "codegen/emit/lower.h"
#include "codegen/plan/gpu_model.h"
#include "graph/base/status.h"

namespace tracefuse::gpu {
namespace {

constexpr int kThreads = plan::kGpuBlockThreads;
constexpr int kWarp = plan::kGpuWarpThreads;
constexpr size_t kStackBytes = 64 << 10;
constexpr int64_t kWatchedBytes = 256;  // Past the end of the shared memory.
constexpr uint8_t kUnwritten = 0xFF;

// A thread's part in mma.sync.
struct Fragments {
  uint32_t a[4];
  uint32_t b[2];
  float sums[4];
};

struct Thread {
  enum class Waits : uint8_t { kForNothing, kAtBarrier, kToShuffle, kToMultiply, kDone };

  Waits waits = Waits::kForNothing;
  int32_t offered = 0;
  int32_t distance = 0;
  int32_t received = 0;
  DType dtype = DType::kInvalid;
  Fragments* fragments = nullptr;
  ucontext_t context;
  alignas(16) char stack[kStackBytes];
};
using Waits = Thread::Waits;

// Generated code has no argument to find this by.
struct Block {
  SimulatedKernel kernel;
  void** parameters;
  int32_t number;
  int32_t current;
  bool is_misaligned;
  ucontext_t scheduler;
  std::array<Thread, kThreads> threads;
  alignas(16) uint8_t shared[plan::kGpuMostSharedBytes + kWatchedBytes];
} block;

Thread& Wait(Waits waits) {
  Thread& thread = block.threads[block.current];
  thread.waits = waits;
  swapcontext(&thread.context, &block.scheduler);
  return thread;
}

int32_t ThreadId() { return block.current; }
int32_t BlockId() { return block.number; }
void Barrier() { Wait(Waits::kAtBarrier); }
void Alignment(uint32_t address, uint32_t bytes) { block.is_misaligned |= address % bytes != 0; }

int32_t Shuffle(int32_t value, int32_t distance) {
  block.threads[block.current].offered = value;
  block.threads[block.current].distance = distance;
  return Wait(Waits::kToShuffle).received;
}

void Multiply(int32_t dtype, Fragments* fragments) {
  block.threads[block.current].dtype = static_cast<DType>(dtype);
  block.threads[block.current].fragments = fragments;
  Wait(Waits::kToMultiply);
}

void Fiber() {
  while (true) {
    block.kernel(block.parameters);
    Wait(Waits::kDone);
  }
}

// The sum of the products of the one or two numbers in each word.
float WordProduct(DType dtype, uint32_t a, uint32_t b) {
  constexpr uint32_t kTf32Bits = 0xFFFFE000;
  if (dtype == DType::kFloat32)
    return std::bit_cast<float>(a & kTf32Bits) * std::bit_cast<float>(b & kTf32Bits);
  const auto half = [&](uint32_t word) -> float {
    const auto bits = static_cast<uint16_t>(word);
    return dtype == DType::kFloat16 ? static_cast<float>(std::bit_cast<Float16>(bits))
                                    : static_cast<float>(std::bit_cast<BFloat16>(bits));
  };
  return half(a) * half(b) + half(a >> 16) * half(b >> 16);
}

void MultiplyFragments(const Thread* warp) {
  for (int row = 0; row < 16; ++row) {
    for (int column = 0; column < 8; ++column) {
      float& sum = warp[row % 8 * 4 + column / 2].fragments->sums[row / 8 * 2 + column % 2];
      for (int word = 0; word < 8; ++word) {
        sum += WordProduct(warp->dtype,
                           warp[row % 8 * 4 + word % 4].fragments->a[word / 4 * 2 + row / 8],
                           warp[column * 4 + word % 4].fragments->b[word / 4]);
      }
    }
  }
}

int InOrder(int i, int count, ThreadOrder order) {
  return order == ThreadOrder::kAscending ? i : count - 1 - i;
}

bool AllWaitAlike(const Thread* threads, int count) {
  return std::all_of(threads, threads + count,
                     [&](const Thread& t) { return t.waits == threads->waits; });
}

// Runs a warp to the next barrier, or to the end. False if its threads part ways.
bool RunWarp(int first, ThreadOrder order) {
  Thread* warp = &block.threads[first];
  while (true) {
    for (int i = 0; i < kWarp; ++i) {
      block.current = first + InOrder(i, kWarp, order);
      swapcontext(&block.scheduler, &block.threads[block.current].context);
    }
    if (!AllWaitAlike(warp, kWarp)) return false;
    if (warp->waits == Waits::kToMultiply) {
      MultiplyFragments(warp);
    } else if (warp->waits == Waits::kToShuffle) {
      for (int i = 0; i < kWarp; ++i)
        warp[i].received = warp[(i ^ warp[i].distance) % kWarp].offered;
    } else {
      return true;
    }
  }
}

bool RunFibers(ThreadOrder order) {
  do {
    for (int i = 0; i < kThreads / kWarp; ++i) {
      if (!RunWarp(InOrder(i, kThreads / kWarp, order) * kWarp, order)) return false;
    }
    if (!AllWaitAlike(block.threads.data(), kThreads)) return false;
  } while (block.threads[0].waits != Waits::kDone);
  return true;
}

void StartFibers() {
  for (Thread& thread : block.threads) {
    getcontext(&thread.context);
    thread.context.uc_stack = {.ss_sp = thread.stack, .ss_size = kStackBytes};
    makecontext(&thread.context, Fiber, 0);
  }
}

}  // namespace

std::map<std::string, void*> SimulatorSymbols() {
  return {{ir::kSimulatedThreadId, reinterpret_cast<void*>(ThreadId)},
          {ir::kSimulatedBlockId, reinterpret_cast<void*>(BlockId)},
          {ir::kSimulatedBarrier, reinterpret_cast<void*>(Barrier)},
          {ir::kSimulatedShuffle, reinterpret_cast<void*>(Shuffle)},
          {ir::kSimulatedMultiply, reinterpret_cast<void*>(Multiply)},
          {ir::kSimulatedAlignment, reinterpret_cast<void*>(Alignment)},
          {ir::kSharedSymbol, block.shared}};
}

absl::Status SimulateLaunch(SimulatedKernel kernel, void** parameters, int64_t blocks,
                            int64_t shared_bytes, ThreadOrder order) {
  if (shared_bytes > plan::kGpuMostSharedBytes)
    return absl::InternalError("too much shared memory");
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  const uint64_t mode = tracefuse_enter_kernel_float_mode();
  const absl::Cleanup restore_mode = [&] { tracefuse_restore_float_mode(mode); };
  block.kernel = kernel;
  block.parameters = parameters;
  block.is_misaligned = false;
  // A kernel without shared memory has no barrier or shuffle either, and so needs no fibers.
  if (shared_bytes > 0) StartFibers();
  for (int64_t i = 0; i < blocks; ++i) {
    block.number = InOrder(static_cast<int>(i), static_cast<int>(blocks), order);
    std::memset(block.shared, kUnwritten, shared_bytes + kWatchedBytes);
    for (int thread = 0; thread < kThreads && shared_bytes == 0; ++thread) {
      block.current = InOrder(thread, kThreads, order);
      kernel(parameters);
    }
    if (shared_bytes > 0 && !RunFibers(order)) {
      return absl::InternalError(
          Cat("the threads of block ", block.number, " part ways at a barrier or shuffle"));
    }
    if (block.is_misaligned)
      return absl::InternalError(Cat("block ", block.number, " moves a misaligned vector"));
    if (std::count(block.shared + shared_bytes, block.shared + shared_bytes + kWatchedBytes,
                   kUnwritten) != kWatchedBytes) {
      return absl::InternalError(Cat("block ", block.number, " writes past its shared memory"));
    }
  }
  return absl::OkStatus();
}

}  // namespace tracefuse::gpu
