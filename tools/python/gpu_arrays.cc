// Arrays that stay on a GPU, and DLPack's capsules for them.
#include <dlpack/dlpack.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "tools/python/binding.h"
#include "tracing/eager/handles.h"

namespace tracefuse::python {
namespace {

// A consumer renames the capsule when it takes the tensor over.
constexpr const char* kUnused = "dltensor";
constexpr const char* kUsed = "used_dltensor";

GpuTensor FromCapsule(nb::handle capsule) {
  auto* tensor = static_cast<DLManagedTensor*>(PyCapsule_GetPointer(capsule.ptr(), kUnused));
  if (tensor == nullptr || PyCapsule_SetName(capsule.ptr(), kUsed) != 0) throw nb::python_error();
  return Checked(GpuTensor::FromDlpack(tensor));
}

nb::object ToCapsule(const GpuTensor& tensor, uintptr_t stream) {
  const auto drop = [](PyObject* capsule) {
    if (PyCapsule_IsValid(capsule, kUnused) == 0) return;
    auto* unused = static_cast<DLManagedTensor*>(PyCapsule_GetPointer(capsule, kUnused));
    unused->deleter(unused);
  };
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the protocol gives a stream as an integer.
  DLManagedTensor* managed = Checked(tensor.ToDlpack(reinterpret_cast<void*>(stream)));
  return nb::steal(PyCapsule_New(managed, kUnused, drop));
}

}  // namespace

void BindGpuArrays(nb::module_& module) {
  nb::class_<GpuTensor>(module, "GpuTensor")
      .def_prop_ro("dtype", [](const GpuTensor& self) { return FromDType(self.dtype()); })
      .def_prop_ro("dims",
                   [](const GpuTensor& self) {
                     return std::vector<int64_t>(self.dims().begin(), self.dims().end());
                   })
      .def_prop_ro("device", &GpuTensor::device)
      .def("download",
           [](const GpuTensor& self) {
             return Wrap({ToValue(Checked(Unlocked([&] { return self.Download(); })))});
           })
      .def("to_capsule", ToCapsule)
      .def_static("from_capsule", FromCapsule)
      .def_static("upload", [](nb::handle array, const std::string& device) {
        const Tensor tensor = TakeElements(ToArray(array));
        return Checked(Unlocked([&] { return GpuTensor::Upload(tensor, device); }));
      });
  module.def("call_on_gpu",
             [](const TracedFunction& function, const std::vector<GpuTensor>& arguments) {
               return Checked(Unlocked([&] { return function.CallOnGpu(arguments); }));
             });
}

}  // namespace tracefuse::python
