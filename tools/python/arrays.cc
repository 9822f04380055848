// Arrays, and passing their memory to and from Python.
#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>

#include <algorithm>
#include <array>

#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "tools/python/binding.h"

namespace tracefuse::python {
namespace {

using enum DType;

// What the package's Python side provides.
struct Hooks {
  nb::handle array_class;
  nb::handle convert;
  nb::handle numpy_dtype;
  std::string folder;
};
Hooks hooks;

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

std::optional<Tensor> Borrow(nb::handle object) {
  if (PyObject_CheckBuffer(object.ptr()) == 0 || PyBytes_Check(object.ptr())) return std::nullopt;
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
      reinterpret_cast<uintptr_t>(view.buf) % SizeOf(RealDType(format->second)) != 0) {
    return std::nullopt;
  }
  return Tensor::Wrap(format->second, Dims(view.shape, view.shape + view.ndim),
                      {std::move(loan), view.buf});
}

std::optional<Tensor> NumberOf(nb::handle object) {
  PyObject* number = object.ptr();
  if (PyFloat_CheckExact(number)) return Tensor::Scalar(PyFloat_AS_DOUBLE(number));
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

int GetBuffer(PyObject* self, Py_buffer* view, int flags) {
  const Tensor* tensor = ElementsOf(*nb::inst_ptr<Array>(self));
  const auto* format = std::ranges::find(kFormats, tensor != nullptr ? tensor->dtype() : kInvalid,
                                         &std::pair<absl::string_view, DType>::second);
  view->obj = nullptr;
  if (format == std::end(kFormats)) {
    PyErr_SetString(PyExc_BufferError, "a traced array, or one of this dtype, is no buffer");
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
  return 0;
}

void ReleaseBuffer(PyObject*, Py_buffer* view) { delete static_cast<Dims*>(view->internal); }

// Not marked read-only, which consumers of DLPack's first version would refuse.
nb::ndarray<nb::array_api> Export(nb::handle self) {
  using Code = nb::dlpack::dtype_code;
  const Tensor tensor = Checked(Read(nb::cast<const Array&>(self).value));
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
  const auto tensor = std::make_shared<Tensor>(Checked(Read(array.value)));
  const DType dtype = ToDType(name);
  if (SizeOf(dtype) != SizeOf(tensor->dtype())) throw nb::type_error("the sizes differ");
  return Wrap({ToValue(Tensor::Wrap(dtype, tensor->dims(), {tensor, tensor->mutable_data()}))});
}

const Dims& DimsOf(const Array& array) {
  if (!array.value.shape().has_rank())
    Check(InvalidArgument("the rank of '", array.value.name(), "' is not known until it runs"));
  return array.value.dims();
}

}  // namespace

const Array* AsArray(nb::handle object) {
  return object.type().is(hooks.array_class) ? nb::inst_ptr<Array>(object) : nullptr;
}

Array ToArray(nb::handle object) {
  if (const Array* array = AsArray(object)) return *array;
  if (std::optional<Tensor> number = NumberOf(object))
    return {ToValue(*std::move(number)), !PyBool_Check(object.ptr())};
  if (std::optional<Tensor> tensor = Borrow(object)) return {ToValue(*std::move(tensor))};
  const nb::object converted = hooks.convert(object);
  if (const Array* array = AsArray(converted)) return *array;
  return {ToValue(Borrow(converted).value())};
}

Array ToOperand(nb::handle object) {
  Array array = ToArray(object);
  // An Array is left as it is, because a gradient tape may be watching it.
  if (AsArray(object) == nullptr && ElementsOf(array) != nullptr && !Context::Current()->is_eager())
    array.value = ToValue(CopyOf(*ElementsOf(array)));
  return array;
}

Values ToOperands(nb::handle objects) {
  Values values;
  for (const nb::handle object : objects) values.push_back(ToOperand(object).value);
  return values;
}

nb::object Wrap(Array array) {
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
  while (frame) {
    auto* raw = reinterpret_cast<PyFrameObject*>(frame.ptr());
    const nb::object code = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetCode(raw)));
    const char* file = PyUnicode_AsUTF8(reinterpret_cast<PyCodeObject*>(code.ptr())->co_filename);
    if (file == nullptr) break;
    if (!absl::StartsWith(file, hooks.folder))
      return file + (":" + std::to_string(PyFrame_GetLineNumber(raw)));
    frame = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetBack(raw)));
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
      .def("_with_weak", [](const Array& x, bool is_weak) { return Wrap({x.value, is_weak}); })
      .def("_copied",
           [](const Array& x) {
             const bool copies = ElementsOf(x) != nullptr && !Context::Current()->is_taping();
             return Wrap({copies ? ToValue(CopyOf(*ElementsOf(x))) : x.value});
           })
      .def("_strings",
           [](const Array& x) {
             const Tensor tensor = Checked(Read(x.value));
             if (tensor.dtype() != kString) throw nb::type_error("it holds no strings");
             nb::list strings;
             for (const std::string& text : tensor.elements<std::string>())
               strings.append(nb::bytes(text.data(), text.size()));
             return strings;
           })
      .def("_viewed_as", ViewAs)
      .def("_exported", Export);

  module.def(
      "to_array",
      [](nb::handle object) {
        return AsArray(object) != nullptr ? nb::borrow(object) : Wrap(ToOperand(object));
      },
      nb::arg().none());
  module.def("set_hooks", [](nb::object array_class, nb::object convert, nb::object numpy_dtype,
                             const std::string& folder) {
    hooks = {array_class.release(), convert.release(), numpy_dtype.release(), folder};
  });
}

}  // namespace tracefuse::python
