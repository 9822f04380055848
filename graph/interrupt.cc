#include "graph/interrupt.h"

#include <atomic>

namespace tracefuse {
namespace {

std::atomic<bool (*)()> interrupt_test = nullptr;
std::atomic<int> pending_writes = 0;

}  // namespace

void SetInterruptTest(bool (*test)()) { interrupt_test = test; }

bool IsInterrupted() {
  const auto test = interrupt_test.load(std::memory_order_relaxed);
  return test != nullptr && test();
}

absl::Status Interrupted() { return absl::CancelledError("interrupted"); }

PendingWrite::PendingWrite() { ++pending_writes; }
PendingWrite::~PendingWrite() { --pending_writes; }
bool PendingWrite::Exists() { return pending_writes > 0; }

}  // namespace tracefuse
