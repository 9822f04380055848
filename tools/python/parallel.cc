// The parallel device and its collectives.
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "tools/python/binding.h"
#include "tracing/eager/handles.h"
#include "tracing/parallel/collectives.h"
#include "tracing/parallel/device.h"

namespace tracefuse::python {
namespace {

// The contexts that `with` statements have entered on this thread.
thread_local std::vector<std::unique_ptr<ParallelContext>> entered;

nb::object One(const Value& value) { return Wrap({Checked(Values{value})[0]}); }

template <typename Work>
nb::object Exchange(nb::handle x, Work work) {
  const Value operand = ToOwned(x).value;
  return One(Unlocked([&] { return work(operand); }));
}

void BindDevice(nb::module_& module) {
  nb::class_<Device>(module, "Member")
      .def(nb::init<std::string, std::vector<int>, ParallelDevicePtr>(), nb::arg(), nb::arg(),
           nb::arg().none());
  module.def("split_cores", SplitCores);
  module.def("is_mpi_job", IsMpiJob);
  module.def("make_parallel", [](const std::vector<Device>& members, bool mpi, double seconds) {
    return Checked(Unlocked([&] {
      return ParallelDevice::Create({members, mpi, std::chrono::duration<double>(seconds)});
    }));
  });

  using Self = const ParallelDevice&;
  nb::class_<ParallelDevice>(module, "Parallel")
      .def_prop_ro("replica_count", &ParallelDevice::replica_count)
      .def_prop_ro("local_count", &ParallelDevice::local_count)
      .def_prop_ro("first_replica", &ParallelDevice::first_replica)
      .def("pack", [](Self self, nb::handle arrays) { return One(self.Pack(ToAllOwned(arrays))); })
      .def("unpack",
           [](Self self, nb::handle x) { return WrapAll(Checked(self.Unpack(ToOwned(x).value))); })
      .def("broadcast",
           [](Self self, nb::handle x) { return One(self.Broadcast(ToOwned(x).value)); })
      .def("shard", [](Self self, nb::handle x) { return One(self.Shard(ToOwned(x).value)); })
      .def("replica_ids", [](Self self) { return One(self.ReplicaIds()); })
      .def("common_shape", [](Self self, nb::handle x) {
        const Dims dims = Checked(self.CommonShape(ToArray(x).value));
        return std::vector<int64_t>(dims.begin(), dims.end());
      });
  module.def("enter_parallel", [](const ParallelDevicePtr& device) {
    if (!Context::Current()->is_eager() || Context::Current()->is_taping())
      Check(InvalidArgument("enter a parallel device outside traced or differentiated functions"));
    entered.push_back(std::make_unique<ParallelContext>(device));
  });
  module.def("leave_parallel", [] {
    if (entered.empty()) Check(InvalidArgument("this thread has not entered a parallel device"));
    entered.pop_back();
  });
}

void BindCollectives(nb::module_& module) {
  module.def("replica_count", ReplicaCount);
  module.def("replica_id", [] { return One(ReplicaId()); });
  module.def("all_reduce", [](nb::handle arrays, const std::string& name) {
    const Values values = ToAllOwned(arrays);
    const Reduction reduction = Checked(ReductionFromName(name));
    return WrapAll(Checked(Unlocked([&] { return AllReduce(values, reduction); })));
  });
  module.def("all_gather",
             [](nb::handle x) { return Exchange(x, [](const Value& y) { return AllGather(y); }); });
  module.def("reduce_scatter", [](nb::handle x, const std::string& name) {
    const Reduction reduction = Checked(ReductionFromName(name));
    return Exchange(x, [&](const Value& y) { return ReduceScatter(y, reduction); });
  });
  module.def("broadcast_from", [](nb::handle x, int root) {
    return Exchange(x, [&](const Value& y) { return BroadcastFrom(y, root); });
  });
}

}  // namespace

void BindParallel(nb::module_& module) {
  BindDevice(module);
  BindCollectives(module);
}

}  // namespace tracefuse::python
