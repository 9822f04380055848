// What the files of the extension module share.
#pragma once

#include <nanobind/nanobind.h>

#include <string>

#include "runtime/buffers.h"
#include "tracing/functions/function.h"

namespace tracefuse::python {

namespace nb = nanobind;

// The contents of a tracefuse.Array.
struct Array {
  Value value;
  // Whether it stands for a Python number, whose dtype yields to that of any array that it meets.
  bool is_weak = false;
  // Whether its memory is another object's, which may change it after this call.
  bool is_lent = false;
  // The Differentiation that followed the value when Python got it.
  std::weak_ptr<const void> differentiation;
};

// While one lives, this thread is inside `grad`. Only this thread's ops reach its tape, so other
// threads may not use the arrays that the tape follows.
class Differentiation {
 public:
  Differentiation();
  Differentiation(const Differentiation&) = delete;
  Differentiation& operator=(const Differentiation&) = delete;
  ~Differentiation();

 private:
  std::shared_ptr<const void> enclosing_;
};

// While one lives, the uses of an unchanged array on this thread share one copy of it. Otherwise
// an unrolled loop would put its weights into a trace once for each trip.
class SharedCopies {
 public:
  SharedCopies();
  SharedCopies(const SharedCopies&) = delete;
  SharedCopies& operator=(const SharedCopies&) = delete;
  ~SharedCopies();
};

// arrays.cc

// Shares a dense array's memory.
Array ToArray(nb::handle object);
// The same where the array is read at once. A trace or a tape reads it later, and so gets a copy.
Array ToOperand(nb::handle object);
Values ToOperands(nb::handle objects);
// Shares no other object's memory, for what may be kept or given back as a result.
Array ToOwned(nb::handle object);
Values ToAllOwned(nb::handle objects);
// The elements. Raises TracedValueError if a gradient would be lost by taking them.
Tensor TakeElements(const Array& array);
// Null for anything but a tracefuse.Array.
const Array* AsArray(nb::handle object);
nb::object Wrap(Array array);
nb::list WrapAll(const Values& values);
DType ToDType(nb::handle dtype);
nb::object FromDType(DType dtype);
// "file:line" of the innermost Python frame outside the package.
std::string UserLocation();
void BindArrays(nb::module_& module);

// interpreter.cc

// Raises tracefuse.Error, or what a signal's handler raised meanwhile.
void Check(const absl::Status& status);
template <typename T>
T Checked(absl::StatusOr<T> result) {
  Check(result.status());
  return *std::move(result);
}
// The same if the current trace, or one of the values, has failed.
Values Checked(Values values);

// While it lives, other Python threads run, Ctrl-C stops loops, and fork() waits.
class WithoutInterpreter {
 public:
  WithoutInterpreter();
  WithoutInterpreter(const WithoutInterpreter&) = delete;
  WithoutInterpreter& operator=(const WithoutInterpreter&) = delete;
  ~WithoutInterpreter();
};

template <typename Work>
auto Unlocked(Work work) {
  const WithoutInterpreter unlocked;
  return work();
}

// A Python function from a list of arrays to another, for use inside Unlocked(). It is borrowed.
Function Callback(nb::handle function);
void BindInterpreter(nb::module_& module);

// functions.cc

void BindFunctions(nb::module_& module);

// derivatives.cc
void BindDerivatives(nb::module_& module);

// gpu_arrays.cc
void BindGpuArrays(nb::module_& module);

// parallel.cc
void BindParallel(nb::module_& module);

// dispatcher.cc
void BindDispatcher(nb::module_& module);

}  // namespace tracefuse::python
