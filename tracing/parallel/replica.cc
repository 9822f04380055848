#include "tracing/parallel/replica.h"

#include <sched.h>

#include <atomic>

#include "runtime/thread_group.h"

namespace tracefuse::internal {
namespace {

std::atomic<uint64_t> replicas_made = 0;

}  // namespace

Replica::Replica(Device device, int threads)
    : device_(std::move(device)),
      threads_(threads),
      number_(replicas_made++),
      thread_(&Replica::Serve, this) {}

Replica::~Replica() {
  {
    const std::lock_guard lock(mutex_);
    is_closing_ = true;
  }
  started_.notify_one();
  thread_.join();
}

bool Replica::IsThisThread() { return ThreadGroup::Current() != nullptr; }

void Replica::Start(std::function<void()> task) {
  {
    const std::lock_guard lock(mutex_);
    task_ = std::move(task);
  }
  started_.notify_one();
}

void Replica::Serve() {
  cpu_set_t cores{};
  for (const int core : device_.cores) CPU_SET(core, &cores);
  if (!device_.cores.empty()) sched_setaffinity(0, sizeof cores, &cores);
  ThreadGroup group(threads_);
  while (true) {
    std::unique_lock lock(mutex_);
    started_.wait(lock, [&] { return task_ || is_closing_; });
    if (!task_) return;
    const std::function<void()> task = std::exchange(task_, nullptr);
    lock.unlock();
    task();
  }
}

std::vector<int> UsableCores() {
  cpu_set_t allowed{};
  sched_getaffinity(0, sizeof allowed, &allowed);
  std::vector<int> cores;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &allowed)) cores.push_back(core);
  }
  return cores;
}

}  // namespace tracefuse::internal
