// Arrays, and passing their memory to and from Python.
#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "graph/ir/walk.h"
#include "tools/python/binding.h"
#include "tracing/eager/handles.h"

namespace tracefuse::python {
namespace {

using enum DType;

// What the package's Python side provides.
struct Hooks {
  nb::handle array_class;
  nb::handle convert;
  nb::handle numpy_dtype;
  nb::handle traced_value_error;
  std::string folder;
  nb::handle numpy_array;
  nb::handle numpy_scalar;
};
Hooks hooks;

// Stands for this thread's outermost Differentiation, if it has one.
thread_local std::shared_ptr<const void> current_differentiation;

// How many SharedCopies this thread has, and their copies by the address of the original.
thread_local int sharing_depth = 0;
thread_local absl::flat_hash_map<const void*, Value> shared_copies;

bool IsForAnotherThread(const Array& array) {
  const std::shared_ptr<const void> owner = array.differentiation.lock();
  return owner != nullptr && owner != current_differentiation;
}

bool CarriesGradient(const Array& array) {
  return IsForAnotherThread(array) || internal::CarriesGradient(array.value);
}

[[noreturn]] void RefuseToLoseGradient(const Array& array, const char* how) {
  PyErr_Format(hooks.traced_value_error.ptr(),
               "a gradient is being taken through this %s, and would be lost %s. To use it as a "
               "constant, pass it through tracefuse.stop_gradient.",
               Cat(array.value.type()).c_str(), how);
  throw nb::python_error();
}

// The struct module's codes, as NumPy uses them on this platform.
constexpr std::pair<absl::string_view, DType> kFormats[] = {
    {"f", kFloat32}, {"d", kFloat64}, {"i", kInt32},      {"l", kInt64},
    {"q", kInt64},   {"?", kBool},    {"b", kInt8},       {"B", kUInt8},
    {"h", kInt16},   {"H", kUInt16},  {"I", kUInt32},     {"L", kUInt64},
    {"Q", kUInt64},  {"e", kFloat16}, {"Zf", kComplex64}, {"Zd", kComplex128}};

// Another object's memory, which any thread may give back.
struct Loan {
  Loan() = default;
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;
  ~Loan() {
    if (view.obj == nullptr || Py_IsInitialized() == 0) return;
    const PyGILState_STATE state = PyGILState_Ensure();
    PyBuffer_Release(&view);
    PyGILState_Release(state);
  }
  Py_buffer view{};
};

// NumPy takes any byte but zero as true, where compiled code needs a 1.
Array WithPlainBools(const Tensor& tensor) {
  const absl::Span<const uint8_t> bytes = tensor.elements<uint8_t>();
  if (std::reduce(bytes.begin(), bytes.end(), uint8_t{0}, std::bit_or<uint8_t>()) <= 1)
    return {.value = ToValue(tensor), .is_lent = true};
  Tensor plain(kBool, tensor.dims());
  std::ranges::transform(bytes, plain.mutable_elements<bool>().begin(),
                         [](uint8_t byte) { return byte != 0; });
  return {ToValue(std::move(plain))};
}

// Only NumPy's own arrays and numbers. The buffer of anything else, such as a masked array or a
// date, may not be all that it means.
std::optional<Array> Borrow(nb::handle object) {
  const bool is_array = object.type().is(hooks.numpy_array);
  if (!is_array && !nb::isinstance(object, hooks.numpy_scalar)) return std::nullopt;
  auto loan = std::make_shared<Loan>();
  const Py_buffer& view = loan->view;
  if (PyObject_GetBuffer(object.ptr(), &loan->view, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) != 0) {
    PyErr_Clear();
    return std::nullopt;
  }
  const absl::string_view code = absl::StripPrefix(view.format, "=");
  const auto* format =
      std::ranges::find(kFormats, code, &std::pair<absl::string_view, DType>::first);
  if (format == std::end(kFormats) || SizeOf(format->second) != view.itemsize ||
      (!is_array && view.ndim != 0) ||
      reinterpret_cast<uintptr_t>(view.buf) % SizeOf(RealDType(format->second)) != 0) {
    return std::nullopt;
  }
  Tensor tensor = Tensor::Wrap(format->second, Dims(view.shape, view.shape + view.ndim),
                               {std::move(loan), view.buf});
  if (tensor.dtype() == kBool) return WithPlainBools(tensor);
  return Array{.value = ToValue(std::move(tensor)), .is_lent = true};
}

std::optional<Tensor> NumberOf(nb::handle object) {
  PyObject* number = object.ptr();
  if (PyFloat_CheckExact(number)) return Tensor::Scalar(PyFloat_AsDouble(number));
  if (PyBool_Check(number)) return Tensor::Scalar(number == Py_True);
  if (PyComplex_CheckExact(number))
    return Tensor::Scalar(
        std::complex(PyComplex_RealAsDouble(number), PyComplex_ImagAsDouble(number)));
  if (!PyLong_CheckExact(number)) return std::nullopt;
  const int64_t integer = PyLong_AsLongLong(number);
  Check(absl::OkStatus());
  return Tensor::Scalar(integer);
}

const Tensor* ElementsOf(const Array& array) {
  return array.value.handle() != nullptr ? array.value.constant() : nullptr;
}

// An array that a tape follows stays the one that the tape knows. It is never lent.
Array Copied(const Array& array) {
  const Tensor* tensor = ElementsOf(array);
  if (tensor == nullptr || !IsNumeric(tensor->dtype()) || CarriesGradient(array)) return array;
  return {ToValue(CopyOf(*tensor)), array.is_weak};
}

int GetBuffer(PyObject* self, Py_buffer* view, int flags) {
  const Array& array = *nb::inst_ptr<Array>(self);
  const Tensor* tensor = CarriesGradient(array) ? nullptr : ElementsOf(array);
  const auto* format = std::ranges::find(kFormats, tensor != nullptr ? tensor->dtype() : kInvalid,
                                         &std::pair<absl::string_view, DType>::second);
  view->obj = nullptr;
  if (format == std::end(kFormats)) {
    PyErr_SetString(PyExc_BufferError,
                    "an array that is traced or differentiated, or of this dtype, is no buffer");
    return -1;
  }
  static std::max_align_t nothing;  // Where an empty tensor is.
  void* data =
      tensor->size() > 0 ? const_cast<std::byte*>(tensor->data()) : static_cast<void*>(&nothing);
  if (PyBuffer_FillInfo(view, self, data, tensor->bytes(), /*readonly=*/1, flags) != 0) return -1;
  if ((flags & PyBUF_ND) == 0) return 0;
  auto* strides = new Dims(RowMajorStrides(tensor->dims()));
  view->itemsize = SizeOf(tensor->dtype());
  for (int64_t& stride : *strides) stride *= view->itemsize;
  view->format = view->format != nullptr ? const_cast<char*>(format->first.data()) : nullptr;
  view->ndim = tensor->rank();
  view->shape = const_cast<int64_t*>(tensor->dims().data());
  view->strides = strides->data();
  view->internal = strides;
  if ((flags & PyBUF_F_CONTIGUOUS) == PyBUF_F_CONTIGUOUS && PyBuffer_IsContiguous(view, 'F') == 0) {
    PyBuffer_Release(view);
    PyErr_SetString(PyExc_BufferError, "the array is in C's order, not Fortran's");
    return -1;
  }
  if ((flags & PyBUF_STRIDES) != PyBUF_STRIDES) view->strides = nullptr;
  return 0;
}

void ReleaseBuffer(PyObject*, Py_buffer* view) { delete static_cast<Dims*>(view->internal); }

// `Access` is nb::ro, or nothing for memory that the consumer may write.
template <typename... Access>
nb::ndarray<nb::array_api, Access...> Export(nb::handle self) {
  using Code = nb::dlpack::dtype_code;
  const Tensor tensor = TakeElements(nb::cast<const Array&>(self));
  const DType dtype = tensor.dtype();
  if (!IsNumeric(dtype)) Check(InvalidArgument("DLPack has no ", dtype));
  Code code = IsFloat(dtype) ? Code::Float : IsSigned(dtype) ? Code::Int : Code::UInt;
  if (IsComplex(dtype)) code = Code::Complex;
  if (dtype == kBool) code = Code::Bool;
  if (dtype == kBFloat16) code = Code::Bfloat;
  const std::vector<size_t> shape(tensor.dims().begin(), tensor.dims().end());
  return {const_cast<std::byte*>(tensor.data()),
          shape.size(),
          shape.data(),
          self,
          nullptr,
          {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * SizeOf(dtype)), 1},
          nb::device::cpu::value};
}

// The same memory as elements of another dtype of the same size.
nb::object ViewAs(const Array& array, nb::handle name) {
  const auto tensor = std::make_shared<Tensor>(TakeElements(array));
  const DType dtype = ToDType(name);
  if (SizeOf(dtype) != SizeOf(tensor->dtype())) throw nb::type_error("the sizes differ");
  return Wrap(
      {.value = ToValue(Tensor::Wrap(dtype, tensor->dims(), {tensor, tensor->mutable_data()})),
       .is_lent = array.is_lent});
}

const Dims& DimsOf(const Array& array) {
  if (!array.value.shape().has_rank())
    Check(InvalidArgument("the rank of '", array.value.name(), "' is not known until it runs"));
  return array.value.dims();
}

// "file:line" of the first op that made this traced array's dtype out of `narrow`, or nothing.
std::string PromotedAt(const Array& array, nb::handle narrow) {
  if (array.value.node() == nullptr) return "";
  const DType from = ToDType(narrow);
  std::string location;
  for (const Node* node : Ancestry({array.value.node()})) {
    if (node->op() == "Cast" && node->input(0).dtype() == from &&
        node->output().dtype() == array.value.dtype() && location.empty())
      location = node->spec().location;
  }
  return location;
}

}  // namespace

const Array* AsArray(nb::handle object) {
  return object.type().is(hooks.array_class) ? nb::inst_ptr<Array>(object) : nullptr;
}

Differentiation::Differentiation() : enclosing_(current_differentiation) {
  if (enclosing_ == nullptr) current_differentiation = std::make_shared<char>();
}

Differentiation::~Differentiation() { current_differentiation = std::move(enclosing_); }

SharedCopies::SharedCopies() { ++sharing_depth; }

SharedCopies::~SharedCopies() {
  if (--sharing_depth == 0) shared_copies.clear();
}

Array ToArray(nb::handle object) {
  if (const Array* array = AsArray(object)) {
    if (IsForAnotherThread(*array)) RefuseToLoseGradient(*array, "on another thread");
    return *array;
  }
  if (std::optional<Tensor> number = NumberOf(object))
    return {ToValue(*std::move(number)), !PyBool_Check(object.ptr())};
  if (std::optional<Array> array = Borrow(object)) return *std::move(array);
  const nb::object converted = hooks.convert(object);
  if (const Array* array = AsArray(converted)) return *array;
  return Borrow(converted).value();
}

Array ToOwned(nb::handle object) {
  const Array array = ToArray(object);
  if (!array.is_lent) return array;
  if (sharing_depth == 0) return Copied(array);
  const Tensor& lent = *array.value.constant();
  Value& copy = shared_copies[lent.data()];
  if (!copy || *copy.constant() != lent) copy = Copied(array).value;
  return {copy, array.is_weak};
}

Array ToOperand(nb::handle object) {
  const Context& context = *Context::Current();
  // Ops on a parallel device may pass an operand through to each replica.
  const bool reads_at_once =
      context.is_eager() && !context.is_taping() && context.replicas().device == 0;
  return reads_at_once ? ToArray(object) : ToOwned(object);
}

Values ToOperands(nb::handle objects) {
  Values values;
  for (const nb::handle object : objects) values.push_back(ToOperand(object).value);
  return values;
}

Values ToAllOwned(nb::handle objects) {
  Values values;
  for (const nb::handle object : objects) values.push_back(ToOwned(object).value);
  return values;
}

Tensor TakeElements(const Array& array) {
  if (CarriesGradient(array))
    RefuseToLoseGradient(array, "in NumPy or a Python number: use tracefuse.numpy's functions");
  return Checked(Read(array.value));
}

nb::object Wrap(Array array) {
  if (current_differentiation != nullptr && internal::CarriesGradient(array.value))
    array.differentiation = current_differentiation;
  nb::object object = nb::inst_alloc(hooks.array_class);
  new (nb::inst_ptr<Array>(object)) Array(std::move(array));
  nb::inst_mark_ready(object);
  return object;
}

nb::list WrapAll(const Values& values) {
  nb::list arrays;
  for (const Value& value : values) arrays.append(Wrap({value}));
  return arrays;
}

DType ToDType(nb::handle dtype) {
  const nb::object name = nb::isinstance<nb::str>(dtype) && DTypeFromName(nb::str(dtype).c_str())
                              ? nb::borrow(dtype)
                              : nb::object(hooks.numpy_dtype(dtype).attr("name"));
  const std::optional<DType> found = DTypeFromName(nb::str(name).c_str());
  if (!found) nb::raise_type_error("the dtype %s is not supported", nb::str(name).c_str());
  return *found;
}

nb::object FromDType(DType dtype) {
  static std::array<nb::handle, 256> known;
  if (!IsNumeric(dtype) && dtype != kString) return nb::none();
  nb::handle& found = known[static_cast<uint8_t>(dtype)];
  if (!found)
    found = hooks.numpy_dtype(dtype == kString ? "S" : std::string(Name(dtype))).release();
  return nb::borrow(found);
}

std::string UserLocation() {
  nb::object frame = nb::borrow(reinterpret_cast<PyObject*>(PyEval_GetFrame()));
  static const nb::handle co_filename = PyUnicode_InternFromString("co_filename");
  static const nb::handle f_back = PyUnicode_InternFromString("f_back");
  while (frame && !frame.is_none()) {
    auto* raw = reinterpret_cast<PyFrameObject*>(frame.ptr());
    const nb::object code = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetCode(raw)));
    const nb::object name = code.attr(co_filename);
    const char* file = PyUnicode_AsUTF8AndSize(name.ptr(), nullptr);
    if (file == nullptr) break;
    if (!absl::StartsWith(file, hooks.folder))
      return file + (":" + std::to_string(PyFrame_GetLineNumber(raw)));
    frame = frame.attr(f_back);
  }
  PyErr_Clear();
  return "";
}

void BindArrays(nb::module_& module) {
  static PyType_Slot slots[] = {{Py_bf_getbuffer, reinterpret_cast<void*>(GetBuffer)},
                                {Py_bf_releasebuffer, reinterpret_cast<void*>(ReleaseBuffer)},
                                {0, nullptr}};
  nb::class_<Array>(module, "Value", nb::type_slots(slots))
      .def("__init__",
           [](Array*, const nb::args&) {
             throw nb::type_error("make an array with tracefuse.numpy.asarray");
           })
      .def_prop_ro("dtype", [](const Array& x) { return FromDType(x.value.dtype()); })
      .def_prop_ro("ndim", [](const Array& x) { return DimsOf(x).size(); })
      .def_prop_ro("_dims",
                   [](const Array& x) {
                     nb::list dims;
                     for (const int64_t dim : DimsOf(x))
                       dims.append(dim == kUnknownDim ? nb::none() : nb::object(nb::int_(dim)));
                     return nb::tuple(dims);
                   })
      .def_prop_ro("_type", [](const Array& x) { return Cat(x.value.type()); })
      .def_prop_ro("_is_traced", [](const Array& x) { return x.value.handle() == nullptr; })
      .def_prop_ro(
          "_differs",
          [](const Array& x) { return x.value.handle() != nullptr && ElementsOf(x) == nullptr; })
      .def_ro("_weak", &Array::is_weak)
      .def("_with_weak",
           [](Array x, bool is_weak) {
             x.is_weak = is_weak;
             return Wrap(std::move(x));
           })
      .def_prop_ro("_carries_gradient", CarriesGradient)
      .def("_refuse_gradient", [](const Array& x) { TakeElements(x); })
      .def("_detached",
           [](const Array& x) { return Wrap({ToValue(Read(x.value)), x.is_weak, x.is_lent}); })
      .def("_copied", [](const Array& x) { return Wrap(Copied(x)); })
      .def("_strings",
           [](const Array& x) {
             const Tensor tensor = Checked(Read(x.value));
             if (tensor.dtype() != kString) throw nb::type_error("it holds no strings");
             nb::list strings;
             for (const std::string& text : tensor.elements<std::string>())
               strings.append(nb::bytes(text.data(), text.size()));
             return strings;
           })
      .def("_promoted_at", PromotedAt)
      .def("_viewed_as", ViewAs)
      .def("_exported", Export<nb::ro>)
      .def("_exported_to_write", Export<>);

  module.def(
      "to_array",
      [](nb::handle object) {
        return AsArray(object) != nullptr ? nb::borrow(object) : Wrap(ToOperand(object));
      },
      nb::arg().none());
  module.def(
      "owned",
      [](nb::handle object) {
        const Array* array = AsArray(object);
        return array != nullptr && !array->is_lent ? nb::borrow(object) : Wrap(ToOwned(object));
      },
      nb::arg().none());
  module.def("set_hooks", [](nb::object array_class, nb::object convert, nb::object numpy_dtype,
                             nb::object traced_value_error, const std::string& folder) {
    const nb::module_ numpy = nb::module_::import_("numpy");
    hooks = {array_class.release(),
             convert.release(),
             numpy_dtype.release(),
             traced_value_error.release(),
             folder,
             nb::getattr(numpy, "ndarray").release(),
             nb::getattr(numpy, "generic").release()};
  });
}

}  // namespace tracefuse::python
