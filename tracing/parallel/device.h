// The parallel device: one program, run by several replicas.
#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <vector>

#include "tracing/eager/context.h"

namespace tracefuse {

class ParallelDevice;
using ParallelDevicePtr = std::shared_ptr<const ParallelDevice>;

// One member of a parallel device.
struct Device {
  std::string kind = "cpu";  // As JitOptions::device.
  std::vector<int> cores;    // A replica has a thread on each. With none, it has one, on any core.
  ParallelDevicePtr nested;  // If set, the member is all of that device's replicas.
};

// `count` CPU devices that divide this process's cores, or share them if there are too few.
std::vector<Device> SplitCores(int count);

// Whether mpirun, or another MPI launcher, started this process.
bool IsMpiJob();

struct ParallelOptions {
  std::vector<Device> devices;
  // Whether to join the device that each other process of the MPI job makes at the same point.
  bool mpi = false;
  // How long a replica waits for the others at a collective.
  std::chrono::duration<double> timeout = std::chrono::minutes(5);
};

// Any number of threads may use it at once. Their calls take turns.
class ParallelDevice {
 public:
  static absl::StatusOr<ParallelDevicePtr> Create(const ParallelOptions& options);
  ~ParallelDevice();

  // Over all processes and nested devices.
  int replica_count() const;
  // This process has `local_count` of them, with ids from `first_replica` on.
  int local_count() const;
  int first_replica() const;

  // A parallel tensor, from one eager value of one dtype for each member. Their shapes may differ.
  // A nested device takes one of its own parallel tensors.
  Value Pack(const Values& components) const;
  // One value for each member.
  Values Unpack(const Value& value) const;
  // The same for every replica. Ops do this to an ordinary tensor themselves.
  Value Broadcast(const Value& value) const;
  // Each replica's equal part of the first axis of a batch that every process has whole.
  Value Shard(const Value& batch) const;
  // int32 scalars.
  Value ReplicaIds() const;
  // An error if the components' shapes differ.
  absl::StatusOr<Dims> CommonShape(const Value& value) const;

 private:
  friend class ParallelContext;
  struct State;
  explicit ParallelDevice(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

// While it lives, each op and compiled function on this thread runs once for each replica, and
// gives parallel tensors. If a replica fails, the others are cancelled and the results carry its
// error. Read() takes a parallel tensor only if this process's components are all equal.
class ParallelContext : public EagerContext {
 public:
  explicit ParallelContext(ParallelDevicePtr device);

  // Internal.
  absl::StatusOr<Values> Compute(absl::Span<const Value> inputs, internal::Reach reach,
                                 internal::Work work) override;

 private:
  ParallelDevicePtr device_;
};

}  // namespace tracefuse
