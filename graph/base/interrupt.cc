#include "graph/base/interrupt.h"

namespace tracefuse {
namespace {

std::atomic<bool (*)()> interrupt_test = nullptr;
std::atomic<int> pending_writes = 0;
thread_local const std::atomic<bool>* thread_flag = nullptr;

}  // namespace

void SetInterruptTest(bool (*test)()) { interrupt_test = test; }

void SetThreadInterruptFlag(const std::atomic<bool>* flag) { thread_flag = flag; }

bool IsInterrupted() {
  if (thread_flag != nullptr && thread_flag->load(std::memory_order_relaxed)) return true;
  const auto test = interrupt_test.load(std::memory_order_relaxed);
  return test != nullptr && test();
}

absl::Status Interrupted() { return absl::CancelledError("interrupted"); }

PendingWrite::PendingWrite() { ++pending_writes; }
PendingWrite::~PendingWrite() { --pending_writes; }
bool PendingWrite::Exists() { return pending_writes > 0; }

}  // namespace tracefuse
