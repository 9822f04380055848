// Linearisation, Jacobians and custom derivatives, on flat lists of arrays.
#include "tracing/transforms/derivatives.h"

#include <numeric>

#include "tools/python/binding.h"

namespace tracefuse::python {
namespace {

// A Callback that a tape may keep after the call that got it has returned.
Function Kept(nb::handle function) {
  const std::shared_ptr<PyObject> owner(function.inc_ref().ptr(), [](PyObject* object) {
    if (Py_IsInitialized() == 0) return;
    const nb::gil_scoped_acquire locked;
    Py_DECREF(object);
  });
  return [owner](const Values& arguments) { return Callback(owner.get()).Call(arguments); };
}

nb::list Apply(const Function& function, nb::handle arrays) {
  const Values arguments = ToAllOwned(arrays);
  return WrapAll(Checked(Unlocked([&] { return function.Call(arguments); })));
}

}  // namespace

void BindDerivatives(nb::module_& module) {
  nb::class_<Linearization>(module, "Linearization")
      .def("__init__",
           [](Linearization* self, nb::handle function, nb::handle arrays) {
             const Values arguments = ToAllOwned(arrays);
             const Differentiation differentiation;
             new (self) Linearization(
                 Unlocked([&] { return Linearization(Callback(function), arguments); }));
           })
      .def("results", [](const Linearization& self) { return WrapAll(Checked(self.results())); })
      .def("jvp",
           [](const Linearization& self, nb::handle arrays) {
             return Apply([&](const Values& tangents) { return self.Jvp(tangents); }, arrays);
           })
      .def("vjp", [](const Linearization& self, nb::handle arrays) {
        return Apply([&](const Values& cotangents) { return self.Vjp(cotangents); }, arrays);
      });
  module.def("jacobian", [](nb::handle function, nb::handle arrays, bool is_forward) {
    std::vector<int> all(nb::len(arrays));
    std::iota(all.begin(), all.end(), 0);
    const Differentiation differentiation;
    return Apply((is_forward ? JacFwd : JacRev)(Callback(function), all), arrays);
  });
  module.def("custom_derivative", [](nb::handle function, nb::handle rule, nb::handle arrays,
                                     bool is_forward) {
    return Apply((is_forward ? CustomJvp : CustomVjp)(Callback(function), Kept(rule)), arrays);
  });
  module.def("rematerialize", [](nb::handle function, nb::handle arrays) {
    return Apply(Rematerialize(Callback(function)), arrays);
  });
}

}  // namespace tracefuse::python
