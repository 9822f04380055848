// A replica's own thread. Internal.
#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

#include "tracing/parallel/device.h"

namespace tracefuse::internal {

class Replica {
 public:
  // `threads` counts the replica's own.
  Replica(Device device, int threads);
  ~Replica();

  // Whether the calling thread is some replica's.
  static bool IsThisThread();

  const Device& device() const { return device_; }
  // Callers take the turns of all the replicas that they need in the order of these numbers. No two
  // can then each hold a replica that the other's collective waits for.
  uint64_t number() const { return number_; }
  std::mutex& turn() { return turn_; }

  // Returns at once. The caller has the turn, and keeps it until the task has done its work.
  void Start(std::function<void()> task);

 private:
  void Serve();

  Device device_;
  int threads_;
  uint64_t number_;
  std::mutex turn_;
  std::mutex mutex_;
  std::condition_variable started_;
  std::function<void()> task_;
  bool is_closing_ = false;
  std::thread thread_;
};

// The cores that this process may use.
std::vector<int> UsableCores();

}  // namespace tracefuse::internal
