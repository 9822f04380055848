// Stopping a loop or a write when the user asks, as with Ctrl-C.
#pragma once

#include <atomic>

#include "absl/status/status.h"

namespace tracefuse {

// Names the process's test of whether the calling thread should stop. Every loop of a model asks
// it once per trip, so it must be quick.
void SetInterruptTest(bool (*test)());

// The calling thread also stops once `flag` is set. Null takes that back.
void SetThreadInterruptFlag(const std::atomic<bool>* flag);

bool IsInterrupted();
// The error for that.
absl::Status Interrupted();

// While one of these lives, there are temporary files, and a signal handler should make the test
// true rather than end the process.
class PendingWrite {
 public:
  PendingWrite();
  PendingWrite(const PendingWrite&) = delete;
  PendingWrite& operator=(const PendingWrite&) = delete;
  ~PendingWrite();

  // Safe in a signal handler.
  static bool Exists();
};

}  // namespace tracefuse
