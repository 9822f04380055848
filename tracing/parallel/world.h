// The processes of an MPI job, as one parallel device sees them. Internal.
#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "graph/ir/collective.h"

struct tracefuse_mpi;

namespace tracefuse::internal {

// Before each collective, and at the end of a call that has any, all processes swap notes on where
// they are. A failure or a mismatch thus ends the call in all of them at the same point, and the
// next call starts in step. For one thread at a time.
class World {
 public:
  // Every process of the job must call it, with as many replicas.
  static absl::StatusOr<std::unique_ptr<World>> Join(int replicas,
                                                     std::chrono::duration<double> timeout);
  ~World();

  int rank() const { return rank_; }
  int size() const { return size_; }

  struct Senders {
    int count = 0;
    int rank = 0;
  };
  // Each of these gives the same in every process.
  absl::StatusOr<Senders> AgreeOn(const Collective& collective, int senders, int replicas);
  absl::Status AgreeOnEnd(const absl::Status& own, int replicas);

  // From what this process's replicas give together to what all do. For a reduce-scatter that is
  // the whole tensor still.
  absl::StatusOr<Tensor> Combine(const Collective& collective, const Tensor& local, int sender);

 private:
  struct Note;
  World() = default;

  absl::StatusOr<std::vector<Note>> SwapNotes(const Note& own);
  absl::StatusOr<Senders> Agree(const Note& own, int replicas);
  absl::StatusOr<Tensor> ReduceInOrder(const Collective& collective, const Tensor& local);
  // Moves blocks of `bytes`, and waits for that.
  absl::Status Transfer(int kind, const Tensor& from, Tensor to, int64_t bytes, int root = 0);

  const tracefuse_mpi* mpi_ = nullptr;
  void* group_ = nullptr;
  int rank_ = 0;
  int size_ = 1;
  std::chrono::duration<double> timeout_{};
  absl::Status broken_;
};

}  // namespace tracefuse::internal
