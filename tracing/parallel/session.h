// One call on a parallel device, as this process's replicas see it: where they meet for
// collectives, and what went wrong first. Internal.
#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <vector>

#include "graph/ir/collective.h"
#include "tracing/parallel/world.h"

namespace tracefuse::internal {

// Replicas go by their position in this process. Nothing outlives the call, so a failure leaves
// nothing behind for the next one.
class Session {
 public:
  // `world` is null without MPI.
  Session(int count, World* world, std::chrono::duration<double> timeout);

  // On the replica's thread: runs `work` there with a communicator, and records how it ended.
  void Run(int replica, absl::FunctionRef<absl::Status()> work);

  // On the caller's thread: waits until every replica's Run has, and gives the first real error.
  absl::Status Join();
  // Whether the other processes know already that the call has failed.
  bool has_failed_everywhere() const { return has_failed_everywhere_; }

 private:
  class Link;
  struct Seat {
    std::optional<Collective> collective;  // While the replica is in one.
    Tensor input;
    bool has_returned = false;
  };

  absl::StatusOr<Tensor> Exchange(int replica, const Collective& collective, const Tensor& input);
  // Waits for all replicas. The last to come runs `action` first, while the others stand still.
  absl::Status Meet(std::unique_lock<std::mutex>& lock, bool may_give_up,
                    absl::FunctionRef<absl::Status()> action);
  absl::Status Begin();
  void Combine(int share, int shares);
  absl::Status End();

  // These need the lock.
  void Fail(absl::Status error);
  void FailIfDeserted();
  int IdOf(size_t replica) const;

  const int count_;
  World* const world_;
  const std::chrono::duration<double> timeout_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::condition_variable all_returned_;
  std::vector<Seat> seats_;
  int arrived_ = 0;
  int returned_ = 0;
  uint64_t meetings_ = 0;
  absl::Status verdict_;  // Of the last meeting.
  absl::Status failure_;
  std::atomic<bool> is_cancelled_ = false;
  bool has_failed_everywhere_ = false;

  // Of the present collective. The replicas share one result, since nobody writes to a tensor.
  Tensor result_;
  bool is_divided_ = false;  // Whether each replica combines a share of it.
  int sender_ = 0;           // The process that broadcasts.
};

}  // namespace tracefuse::internal
