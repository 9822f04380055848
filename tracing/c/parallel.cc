// The C API: the parallel device and its collectives.
#include "tracing/c/bridge.h"

// NOLINTBEGIN(google-build-using-namespace): C has no namespaces.
using namespace tracefuse;
using namespace tracefuse::c;
// NOLINTEND(google-build-using-namespace)

struct tracefuse_device {
  ParallelDevicePtr device;
};

namespace {

const ParallelDevicePtr& DeviceOf(const tracefuse_device* device) {
  return Need(device, "the device").device;
}

std::vector<Device> MembersOf(const tracefuse_member* members, size_t count) {
  if (members == nullptr) return SplitCores(static_cast<int>(std::min<size_t>(count, INT32_MAX)));
  std::vector<Device> devices;
  for (const tracefuse_member& member : Array(members, count)) {
    const absl::Span<const int> cores = Array(member.cores, member.core_count);
    devices.push_back({member.kind != nullptr ? member.kind : "cpu",
                       {cores.begin(), cores.end()},
                       member.nested != nullptr ? member.nested->device : nullptr});
  }
  return devices;
}

Reduction ReductionOf(const char* name) { return Must(ReductionFromName(Text(name))); }

}  // namespace

tracefuse_device* tracefuse_device_new(const tracefuse_member* members, size_t count,
                                       const tracefuse_attrs* options, tracefuse_status* status) {
  return Guarded(status, [&] {
    ParallelOptions parallel{MembersOf(members, count)};
    double seconds = parallel.timeout.count();
    Options(options).Take("mpi", parallel.mpi).Take("timeout", seconds).Finish();
    parallel.timeout = std::chrono::duration<double>(seconds);
    return new tracefuse_device{Must(ParallelDevice::Create(parallel))};
  });
}

void tracefuse_device_delete(tracefuse_device* device) { delete device; }
int tracefuse_is_mpi_job() { return IsMpiJob() ? 1 : 0; }
int tracefuse_device_replica_count(const tracefuse_device* device) {
  return device != nullptr ? device->device->replica_count() : 0;
}
int tracefuse_device_local_count(const tracefuse_device* device) {
  return device != nullptr ? device->device->local_count() : 0;
}
int tracefuse_device_first_replica(const tracefuse_device* device) {
  return device != nullptr ? device->device->first_replica() : 0;
}

tracefuse_context* tracefuse_parallel_context_new(const tracefuse_device* device,
                                                  tracefuse_status* status) {
  return Guarded(status, [&] {
    return new tracefuse_context{std::make_unique<ParallelContext>(DeviceOf(device))};
  });
}

tracefuse_value* tracefuse_pack(const tracefuse_device* device, tracefuse_values components,
                                size_t count, tracefuse_status* status) {
  return Guarded(status, [&] { return New(DeviceOf(device)->Pack(From(components, count))); });
}

tracefuse_list* tracefuse_unpack(const tracefuse_device* device, const tracefuse_value* value,
                                 tracefuse_status* status) {
  return Guarded(status, [&] { return New(DeviceOf(device)->Unpack(From(value))); });
}

tracefuse_value* tracefuse_broadcast(const tracefuse_device* device, const tracefuse_value* value,
                                     tracefuse_status* status) {
  return Guarded(status, [&] { return New(DeviceOf(device)->Broadcast(From(value))); });
}

tracefuse_value* tracefuse_shard(const tracefuse_device* device, const tracefuse_value* batch,
                                 tracefuse_status* status) {
  return Guarded(status, [&] { return New(DeviceOf(device)->Shard(From(batch))); });
}

tracefuse_type tracefuse_common_type(const tracefuse_device* device, const tracefuse_value* value,
                                     tracefuse_status* status) {
  return Guarded(status, [&] {
    Must(DeviceOf(device)->CommonShape(From(value)));
    return Borrow(From(value).type());
  });
}

tracefuse_value* tracefuse_replica_id(tracefuse_status* status) {
  return Guarded(status, [] { return New(ReplicaId()); });
}

tracefuse_list* tracefuse_all_reduce(tracefuse_values values, size_t count, const char* reduction,
                                     tracefuse_status* status) {
  return Guarded(status,
                 [&] { return New(AllReduce(From(values, count), ReductionOf(reduction))); });
}

tracefuse_value* tracefuse_all_gather(const tracefuse_value* value, tracefuse_status* status) {
  return Guarded(status, [&] { return New(AllGather(From(value))); });
}

tracefuse_value* tracefuse_reduce_scatter(const tracefuse_value* value, const char* reduction,
                                          tracefuse_status* status) {
  return Guarded(status, [&] { return New(ReduceScatter(From(value), ReductionOf(reduction))); });
}

tracefuse_value* tracefuse_broadcast_from(const tracefuse_value* value, int root,
                                          tracefuse_status* status) {
  return Guarded(status, [&] { return New(BroadcastFrom(From(value), root)); });
}
