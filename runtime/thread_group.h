// Cores and memory that one thread keeps for the executables that it runs.
#pragma once

#include <cstdlib>

#include "absl/status/status.h"
#include "runtime/core/program.h"

namespace tracefuse {

// While it lives, the CPU executables that its thread runs use its workers and its workspace
// instead of their own. Replicas thus share code and weights, and nothing else.
class ThreadGroup {
 public:
  // The workers may run on the cores that this thread may.
  explicit ThreadGroup(int threads)
      : threads_(threads), pool_(threads > 1 ? tracefuse_pool_create(threads) : nullptr) {
    current_ = this;
  }
  ThreadGroup(const ThreadGroup&) = delete;
  ThreadGroup& operator=(const ThreadGroup&) = delete;
  ~ThreadGroup() {
    current_ = nullptr;
    tracefuse_pool_destroy(pool_);
    std::free(workspace_);
  }

  // Null on most threads.
  static ThreadGroup* Current() { return current_; }

  // Sets the call's workspace and pool.
  absl::Status Equip(const tracefuse_program& program, tracefuse_call& call) {
    if (const size_t bytes = tracefuse_workspace_bytes(&program, threads_);
        workspace_ == nullptr || bytes > bytes_) {
      std::free(workspace_);
      workspace_ = tracefuse_allocate(bytes_ = bytes);
    }
    call.workspace = workspace_;
    call.pool = program.is_parallel != 0 ? pool_ : nullptr;
    return workspace_ != nullptr
               ? absl::OkStatus()
               : absl::ResourceExhaustedError("not enough memory for a replica's workspace");
  }

 private:
  static inline thread_local ThreadGroup* current_ = nullptr;

  int threads_;
  tracefuse_pool* pool_;
  void* workspace_ = nullptr;
  size_t bytes_ = 0;
};

}  // namespace tracefuse
