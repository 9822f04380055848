#include "tracing/parallel/device.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <set>

#include "codegen/devices.h"
#include "tracing/eager/handles.h"
#include "tracing/eager/jit_graph.h"
#include "tracing/parallel/reduce.h"
#include "tracing/parallel/replica.h"
#include "tracing/parallel/session.h"

namespace tracefuse {
namespace {

using internal::Reach;
using internal::Replica;
using internal::ReplicatedHandle;
using Tensors = std::vector<Tensor>;

constexpr int kMaxReplicas = 1024;  // In one process.
constexpr std::chrono::hours kLongestTimeout(24 * 365);

absl::Status CheckDevice(const Device& device) {
  const std::vector<int> usable = internal::UsableCores();
  for (const int core : device.cores) {
    if (!std::ranges::binary_search(usable, core))
      return InvalidArgument("this process may not use the core ", core);
  }
  return device.kind == "cpu" ? absl::OkStatus() : MakeCompiler({.device = device.kind}).status();
}

// Moving values to and from replicas is no op, so a tape would take the results for constants.
absl::Status CheckNoGradient(const char* action, absl::Span<const Value> values) {
  if (std::ranges::none_of(values, internal::CarriesGradient)) return absl::OkStatus();
  return InvalidArgument(action, " has no gradient: do it outside the differentiated function");
}

// One for each of its cores, unless the devices together have more cores than the CPU quota allows.
int ThreadsOf(const Device& device, const std::vector<Device>& all) {
  std::set<int> cores;
  for (const Device& each : all) cores.insert(each.cores.begin(), each.cores.end());
  const size_t own = std::set(device.cores.begin(), device.cores.end()).size();
  const size_t allowed = std::min<size_t>(cores.size(), internal::DefaultThreads());
  return own == 0 ? 1 : std::max(static_cast<int>(own * allowed / cores.size()), 1);
}

}  // namespace

struct ParallelDevice::State {
  int count() const { return static_cast<int>(replicas.size()); }
  int first() const { return world != nullptr ? world->rank() * count() : 0; }
  int total() const { return world != nullptr ? world->size() * count() : count(); }

  Value Join(Tensors components) const {
    return Value(std::make_shared<ReplicatedHandle>(id, std::move(components)));
  }

  bool Owns(const Value& value) const {
    const ReplicatedHandle* handle = ReplicatedHandle::Of(value);
    return handle != nullptr && handle->device() == id;
  }

  // One tensor for each of this process's replicas.
  absl::StatusOr<Tensors> Split(const Value& value) const {
    if (Owns(value)) return ReplicatedHandle::Of(value)->components();
    TRACEFUSE_ASSIGN_OR_RETURN(const Tensor tensor, Read(value));
    return Tensors(count(), tensor);
  }

  // Runs `work` on every replica's thread. Those are held for as long.
  absl::Status RunOnAll(internal::Session& session,
                        absl::FunctionRef<absl::Status(int)> work) const {
    for (int i = 0; i < count(); ++i)
      replicas[i]->Start([&session, work, i] { session.Run(i, [&] { return work(i); }); });
    return session.Join();
  }

  uint64_t id = 0;
  std::vector<ParallelDevicePtr> members;  // Null for one that is a single replica.
  std::vector<std::shared_ptr<Replica>> replicas;
  std::vector<Replica*> in_turn_order;
  std::chrono::duration<double> timeout{};
  std::unique_ptr<internal::World> world;
  Value ids;
};

std::vector<Device> SplitCores(int count) {
  const std::vector<int> cores = internal::UsableCores();
  std::vector<Device> devices(std::clamp(count, 0, kMaxReplicas + 1));
  // Equal groups, since all wait for the slowest. Replicas that share cores are left to the system.
  const size_t each = devices.empty() ? 0 : cores.size() / devices.size();
  for (size_t i = 0; i < each * devices.size(); ++i) devices[i / each].cores.push_back(cores[i]);
  return devices;
}

bool IsMpiJob() {
  return std::getenv("PMIX_RANK") != nullptr || std::getenv("PMI_RANK") != nullptr;
}

ParallelDevice::ParallelDevice(std::unique_ptr<State> state) : state_(std::move(state)) {}
ParallelDevice::~ParallelDevice() = default;

absl::StatusOr<ParallelDevicePtr> ParallelDevice::Create(const ParallelOptions& options) {
  if (options.devices.empty() || options.devices.size() > kMaxReplicas)
    return InvalidArgument("a parallel device needs from 1 to ", kMaxReplicas, " devices");
  if (!(options.timeout.count() > 0)) return InvalidArgument("the time limit must be positive");
  internal::DefaultThreads();  // Before a replica's thread, with its few cores, could be the first.
  static std::atomic<uint64_t> devices_made = 0;
  auto state = std::make_unique<State>();
  state->id = ++devices_made;
  state->timeout = std::min<std::chrono::duration<double>>(options.timeout, kLongestTimeout);
  for (const Device& device : options.devices) {
    if (state->members.emplace_back(device.nested) == nullptr) {
      TRACEFUSE_RETURN_IF_ERROR(CheckDevice(device));
      state->replicas.push_back(
          std::make_shared<Replica>(device, ThreadsOf(device, options.devices)));
      continue;
    }
    const State& inner = *device.nested->state_;
    if (inner.world != nullptr) return InvalidArgument("only the outermost device can use MPI");
    state->replicas.insert(state->replicas.end(), inner.replicas.begin(), inner.replicas.end());
  }
  Tensors ids;
  for (const std::shared_ptr<Replica>& replica : state->replicas)
    state->in_turn_order.push_back(replica.get());
  std::ranges::sort(state->in_turn_order, {}, &Replica::number);
  if (std::ranges::adjacent_find(state->in_turn_order) != state->in_turn_order.end())
    return InvalidArgument("a device is nested twice in another");
  if (options.mpi) {
    TRACEFUSE_ASSIGN_OR_RETURN(state->world, internal::World::Join(state->count(), state->timeout));
  }
  for (int i = 0; i < state->count(); ++i)
    ids.push_back(Tensor::Scalar<int32_t>(state->first() + i));
  state->ids = state->Join(std::move(ids));
  return ParallelDevicePtr(new ParallelDevice(std::move(state)));
}

int ParallelDevice::replica_count() const { return state_->total(); }
int ParallelDevice::local_count() const { return state_->count(); }
int ParallelDevice::first_replica() const { return state_->first(); }
Value ParallelDevice::ReplicaIds() const { return state_->ids; }

Value ParallelDevice::Pack(const Values& components) const {
  if (absl::Status status = CheckNoGradient("packing", components); !status.ok())
    return ToValue(status);
  if (components.size() != state_->members.size()) {
    return ToValue(InvalidArgument("the device has ", state_->members.size(),
                                   " members, but there are ", components.size(), " components"));
  }
  Tensors all;
  for (size_t i = 0; i < components.size(); ++i) {
    if (const ParallelDevicePtr& nested = state_->members[i]) {
      const absl::StatusOr<Tensors> parts = nested->state_->Split(components[i]);
      if (!parts.ok()) return ToValue(parts.status());
      all.insert(all.end(), parts->begin(), parts->end());
    } else {
      const absl::StatusOr<Tensor> part = Read(components[i]);
      if (!part.ok()) return ToValue(part);
      all.push_back(*part);
    }
    if (all.back().dtype() == all[0].dtype()) continue;
    return ToValue(InvalidArgument("component 0 is ", all[0].dtype(), ", but component ", i, " is ",
                                   all.back().dtype()));
  }
  return state_->Join(std::move(all));
}

Values ParallelDevice::Unpack(const Value& value) const {
  const absl::Status status = CheckNoGradient("unpacking", {value});
  const absl::StatusOr<Tensors> all = status.ok() ? state_->Split(value) : status;
  if (!all.ok()) return Values(state_->members.size(), ToValue(all.status()));
  Values components;
  auto next = all->begin();
  for (const ParallelDevicePtr& nested : state_->members) {
    const int count = nested != nullptr ? nested->local_count() : 1;
    components.push_back(nested != nullptr ? nested->state_->Join({next, next + count})
                                           : ToValue(*next));
    next += count;
  }
  return components;
}

Value ParallelDevice::Broadcast(const Value& value) const {
  const absl::Status status = CheckNoGradient("broadcasting", {value});
  const absl::StatusOr<Tensor> tensor = status.ok() ? Read(value) : status;
  return tensor.ok() ? state_->Join(Tensors(local_count(), *tensor)) : ToValue(tensor);
}

Value ParallelDevice::Shard(const Value& batch) const {
  const absl::Status status = CheckNoGradient("sharding", {batch});
  const absl::StatusOr<Tensor> whole = status.ok() ? Read(batch) : status;
  if (!whole.ok()) return ToValue(whole);
  if (!IsNumeric(whole->dtype()) || whole->rank() == 0 || whole->dims()[0] % replica_count() != 0) {
    return ToValue(InvalidArgument("cannot divide the first axis of ", batch.type(),
                                   " equally among ", replica_count(), " replicas"));
  }
  Tensors parts;
  for (int i = 0; i < local_count(); ++i)
    parts.push_back(internal::PartOf(*whole, first_replica() + i, replica_count()));
  return state_->Join(std::move(parts));
}

absl::StatusOr<Dims> ParallelDevice::CommonShape(const Value& value) const {
  TRACEFUSE_ASSIGN_OR_RETURN(const Tensors all, state_->Split(value));
  for (size_t i = 0; i < all.size(); ++i) {
    if (all[i].dims() == all[0].dims()) continue;
    return InvalidArgument("there is no common shape: replica ", first_replica(), " has ",
                           Shape(all[0].dims()), ", but replica ", first_replica() + i, " has ",
                           Shape(all[i].dims()));
  }
  return all[0].dims();
}

ParallelContext::ParallelContext(ParallelDevicePtr device) : device_(std::move(device)) {
  replicas_ = {device_->state_->id, device_->replica_count(), device_->ReplicaIds()};
}

absl::StatusOr<Values> ParallelContext::Compute(absl::Span<const Value> inputs, Reach reach,
                                                internal::Work work) {
  const ParallelDevice::State& device = *device_->state_;
  // What would be the same on every replica is computed once.
  if (reach == Reach::kInputs &&
      std::ranges::none_of(inputs, [&](const Value& input) { return device.Owns(input); })) {
    return EagerContext::Compute(inputs, reach, work);
  }
  if (Replica::IsThisThread()) return InvalidArgument("a kernel cannot use a parallel device");

  absl::Status status;
  std::vector<Tensors> operands(device.count());
  for (const Value& input : inputs) {
    absl::StatusOr<Tensors> parts = device.Split(input);
    status.Update(WithContext(parts.status(), "replica ", device.first()));
    if (!parts.ok() && device.world == nullptr) return parts.status();
    for (int i = 0; parts.ok() && i < device.count(); ++i)
      operands[i].push_back(std::move((*parts)[i]));
  }

  std::vector<std::unique_lock<std::mutex>> turns;
  for (Replica* replica : device.in_turn_order) turns.emplace_back(replica->turn());
  std::vector<Tensors> results(device.count());
  internal::Session session(device.count(), device.world.get(), device.timeout);
  if (status.ok()) {
    status = device.RunOnAll(session, [&](int i) -> absl::Status {
      const std::string& kind = device.replicas[i]->device().kind;
      const internal::Site site{kind == "cpu" ? absl::string_view() : kind, device.first() + i};
      TRACEFUSE_ASSIGN_OR_RETURN(results[i], work(site, operands[i]));
      return absl::OkStatus();
    });
  }
  if (device.world != nullptr && reach == Reach::kOtherReplicas && !session.has_failed_everywhere())
    status = device.world->AgreeOnEnd(status, device.count());
  TRACEFUSE_RETURN_IF_ERROR(status);

  Values values;
  for (size_t j = 0; j < results[0].size(); ++j) {
    Tensors components;
    for (Tensors& of_replica : results) components.push_back(std::move(of_replica[j]));
    values.push_back(device.Join(std::move(components)));
  }
  return values;
}

}  // namespace tracefuse
