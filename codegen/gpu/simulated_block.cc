#include "codegen/gpu/simulated_block.h"

#include <setjmp.h>  // NOLINT(modernize-deprecated-headers): _setjmp is POSIX's.
#include <ucontext.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <mutex>

#include "absl/cleanup/cleanup.h"
#include "codegen/emit/gpu.h"
#include "codegen/emit/lower.h"
#include "codegen/gpu/access_counter.h"
#include "codegen/plan/gpu_model.h"
#include "graph/base/status.h"

namespace tracefuse::gpu {
namespace {

constexpr int kThreads = plan::kGpuBlockThreads;
constexpr int kWarp = plan::kGpuWarpThreads;
constexpr size_t kStackBytes = 64 << 10;
constexpr int64_t kWatchedBytes = 256;  // Past the end of the shared memory.
constexpr uint8_t kUnwritten = 0xFF;
constexpr int64_t kMostCountedBlocks = 8;
constexpr int kWidestAccess = 16;

// A thread's part in mma.sync.
struct Fragments {
  uint32_t a[4];
  uint32_t b[2];
  float sums[4];
};

// A cp.async, which lands as late as it may.
struct Copy {
  uint8_t* to;
  const uint8_t* from;
  int32_t bytes;
  int32_t source_bytes;
  int64_t group;
};

struct Thread {
  enum class Waits : uint8_t { kForNothing, kAtBarrier, kToShuffle, kToMultiply, kToLoad, kDone };

  Waits waits = Waits::kForNothing;
  int32_t offered = 0;
  int32_t distance = 0;
  int32_t received = 0;
  DType dtype = DType::kInvalid;
  Fragments* fragments = nullptr;
  const uint16_t* matrix_row = nullptr;
  std::vector<Copy> copies;
  int64_t copy_groups = 0;
  bool has_started = false;
  ucontext_t start;
  jmp_buf resumption;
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
  GpuCounts* counts;
  std::vector<Access> accesses;  // Of the warp that is running.
  jmp_buf scheduler;
  std::array<Thread, kThreads> threads;
  alignas(128) uint8_t shared[plan::kGpuMostSharedBytes + kWatchedBytes];
} block;

// swapcontext would make two system calls each time, so it only starts a fiber.
[[gnu::noinline]] Thread& Wait(Waits waits) {
  block.threads[block.current].waits = waits;
  if (_setjmp(block.threads[block.current].resumption) == 0) _longjmp(block.scheduler, 1);
  return block.threads[block.current];
}

[[gnu::noinline]] void Resume(Thread& thread) {
  if (_setjmp(block.scheduler) != 0) return;
  if (std::exchange(thread.has_started, true)) _longjmp(thread.resumption, 1);
  setcontext(&thread.start);
}

// A vector that is aligned to less than its size takes several instructions.
void Note(const void* instruction, const void* pointer, int bytes, int alignment, bool is_store) {
  const auto address = reinterpret_cast<uintptr_t>(pointer);
  block.is_misaligned |= (address & (alignment - 1)) != 0;
  if (block.counts == nullptr) return;
  const bool is_shared = address - reinterpret_cast<uintptr_t>(block.shared) < sizeof block.shared;
  const int piece = std::min({bytes, alignment, kWidestAccess});
  for (int at = 0; at < bytes; at += piece)
    block.accesses.push_back(
        {instruction, address + at, piece, block.current % kWarp, is_shared, is_store});
}

int32_t ThreadId() { return block.current; }
int32_t BlockId() { return block.number; }
void Barrier() { Wait(Waits::kAtBarrier); }
void OnAccess(const void* pointer, int32_t bytes, int32_t alignment, int32_t is_store) {
  Note(__builtin_return_address(0), pointer, bytes, alignment, is_store != 0);
}

void StartCopy(uint8_t* to, const uint8_t* from, int32_t bytes, int32_t source_bytes) {
  Note(__builtin_return_address(0), to, bytes, bytes, true);
  if (source_bytes > 0) Note(__builtin_return_address(0), from, bytes, bytes, false);
  // It may land at any time from now on, so nothing may still be read there.
  std::memset(to, kUnwritten, bytes);
  Thread& thread = block.threads[block.current];
  thread.copies.push_back({to, from, bytes, source_bytes, thread.copy_groups});
}

void EndCopyGroup() { ++block.threads[block.current].copy_groups; }

void WaitForCopies(int32_t groups) {
  Thread& thread = block.threads[block.current];
  std::erase_if(thread.copies, [&](const Copy& copy) {
    if (copy.group >= thread.copy_groups - groups) return false;
    std::fill(std::copy_n(copy.from, copy.source_bytes, copy.to), copy.to + copy.bytes, 0);
    return true;
  });
}

void LoadMatrices(const uint16_t* row, int32_t transposed, uint32_t* words) {
  Note(__builtin_return_address(0), row, kWidestAccess, kWidestAccess, false);
  block.threads[block.current].matrix_row = row;
  Wait(Waits::kToLoad);
  const int lane = block.current % kWarp;
  for (int matrix = 0; matrix < 4; ++matrix) {
    const auto element = [&](int line, int column) -> uint32_t {
      if (transposed != 0) std::swap(line, column);
      return block.threads[block.current - lane + matrix * 8 + line].matrix_row[column];
    };
    words[matrix] = element(lane / 4, lane % 4 * 2) | element(lane / 4, lane % 4 * 2 + 1) << 16;
  }
  // No thread may give its next row while others still need this one.
  Wait(Waits::kToLoad);
}

constexpr uint32_t kTf32Bits = 0xFFFFE000;

// Ties go away from zero.
uint32_t RoundToTf32(float x) {
  return std::isnan(x) ? 0x7FFFFFFF & kTf32Bits : (std::bit_cast<uint32_t>(x) + 0x1000) & kTf32Bits;
}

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
  // PTX says nothing of a word that is no TF32, so here that spoils the sum.
  if (dtype == DType::kFloat32)
    return ((a | b) & ~kTf32Bits) != 0 ? NAN : std::bit_cast<float>(a) * std::bit_cast<float>(b);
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
      Resume(block.threads[block.current]);
    }
    if (block.counts != nullptr) CountRequests(std::exchange(block.accesses, {}), *block.counts);
    if (!AllWaitAlike(warp, kWarp)) return false;
    if (warp->waits == Waits::kToMultiply) {
      MultiplyFragments(warp);
    } else if (warp->waits == Waits::kToShuffle) {
      for (int i = 0; i < kWarp; ++i)
        warp[i].received = warp[(i ^ warp[i].distance) % kWarp].offered;
    } else if (warp->waits != Waits::kToLoad) {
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

// A fiber that has finished its kernel waits for the next. Any other begins anew.
void PrepareFibers() {
  for (Thread& thread : block.threads) {
    thread.copies.clear();
    if (thread.waits == Waits::kDone) continue;
    thread.has_started = false;
    getcontext(&thread.start);
    thread.start.uc_stack = {.ss_sp = thread.stack, .ss_size = kStackBytes};
    makecontext(&thread.start, Fiber, 0);
  }
}

}  // namespace

std::map<std::string, void*> SimulatorSymbols() {
  return {{ir::kSimulatedThreadId, reinterpret_cast<void*>(ThreadId)},
          {ir::kSimulatedBlockId, reinterpret_cast<void*>(BlockId)},
          {ir::kSimulatedBarrier, reinterpret_cast<void*>(Barrier)},
          {ir::kSimulatedShuffle, reinterpret_cast<void*>(Shuffle)},
          {ir::kSimulatedMultiply, reinterpret_cast<void*>(Multiply)},
          {ir::kSimulatedLoadMatrices, reinterpret_cast<void*>(LoadMatrices)},
          {ir::kSimulatedRoundToTf32, reinterpret_cast<void*>(RoundToTf32)},
          {ir::kSimulatedStartCopy, reinterpret_cast<void*>(StartCopy)},
          {ir::kSimulatedEndCopyGroup, reinterpret_cast<void*>(EndCopyGroup)},
          {ir::kSimulatedWaitForCopies, reinterpret_cast<void*>(WaitForCopies)},
          {ir::kSimulatedAccess, reinterpret_cast<void*>(OnAccess)},
          {ir::kSharedSymbol, block.shared}};
}

absl::Status SimulateLaunch(SimulatedKernel kernel, void** parameters, int64_t blocks,
                            int64_t shared_bytes, ThreadOrder order, GpuCounts* counts) {
  if (shared_bytes > plan::kGpuMostSharedBytes)
    return absl::InternalError("too much shared memory");
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  const uint64_t mode = tracefuse_enter_kernel_float_mode();
  const absl::Cleanup restore_mode = [&] { tracefuse_restore_float_mode(mode); };
  block.kernel = kernel;
  block.parameters = parameters;
  block.is_misaligned = false;
  PrepareFibers();
  for (int64_t i = 0; i < blocks; ++i) {
    block.number = InOrder(static_cast<int>(i), static_cast<int>(blocks), order);
    std::memset(block.shared, kUnwritten, shared_bytes + kWatchedBytes);
    block.counts = block.number % plan::CeilDiv(blocks, kMostCountedBlocks) == 0 ? counts : nullptr;
    if (!RunFibers(order)) {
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
