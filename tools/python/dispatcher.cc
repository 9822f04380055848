// The quick path of a call to a tracefuse.function: finding the trace that fits the arguments.
#include <nanobind/stl/shared_ptr.h>

#include <algorithm>
#include <bit>

#include "graph/base/recent_cache.h"
#include "tools/python/binding.h"
#include "tracing/eager/handles.h"
#include "tracing/functions/traced_parts.h"

namespace tracefuse::python {
namespace {

// Enough for a set of batch sizes or sequence lengths, and few enough to search in order.
constexpr size_t kMostTraces = 32;

// Nested tuples, lists, dicts and registered classes, whose leaves are arrays of one type each, or
// fixed objects.
class Pattern {
 public:
  using Reader = Array (*)(nb::handle);

  // `classes` maps each registered class to its pair of functions, which take an instance apart and
  // put it together. The objects in `wholes` are fixed, whatever their class.
  Pattern(nb::handle example, const nb::dict& classes, const nb::list& wholes)
      : object_(nb::borrow(example.type())) {
    bool is_whole = false;
    for (const nb::handle whole : wholes) is_whole = is_whole || example.is(whole);
    if (classes.contains(object_) && !is_whole) {
      kind_ = Kind::kRegistered;
      functions_ = classes[object_];
      const nb::object parts = functions_[0](example);
      keys_.push_back(parts[1]);
      for (const nb::handle item : parts[0]) children_.emplace_back(item, classes, wholes);
    } else if (const Array* array = AsArray(example)) {
      kind_ = Kind::kArray;
      type_ = {array->value.dtype(), array->value.shape()};
      is_weak_ = array->is_weak;
    } else if (PyDict_CheckExact(example.ptr())) {
      kind_ = Kind::kDict;
      for (const auto [key, value] : nb::borrow<nb::dict>(example)) {
        keys_.push_back(nb::borrow(key));
        children_.emplace_back(value, classes, wholes);
      }
    } else if (IsSequence(example)) {
      kind_ = Kind::kSequence;
      for (const nb::handle item : example) children_.emplace_back(item, classes, wholes);
    } else {
      object_ = nb::borrow(example);
    }
  }

  // Adds the arrays of `given` to `arrays`, if it fits.
  bool Match(nb::handle given, Values& arrays, Reader read = ToArray) const {
    switch (kind_) {
      case Kind::kArray:
        return MatchArray(given, arrays, read);
      case Kind::kDict:
        return MatchDict(given, arrays, read);
      case Kind::kSequence:
        if (!given.type().is(object_) || Py_SIZE(given.ptr()) != children_.size()) return false;
        for (size_t i = 0; i < children_.size(); ++i) {
          const auto item = PyTuple_Check(given.ptr()) ? PyTuple_GetItem : PyList_GetItem;
          if (!children_[i].Match(item(given.ptr(), i), arrays, read)) return false;
        }
        return true;
      case Kind::kRegistered:
        return MatchRegistered(given, arrays, read);
      default:
        return IsSame(given, object_);
    }
  }

  // The example again, with the next values as its arrays.
  nb::object Fill(Values::iterator& next) const {
    if (kind_ == Kind::kFixed) return object_;
    if (kind_ == Kind::kArray) return Wrap({std::move(*next++), is_weak_});
    if (kind_ == Kind::kDict) {
      nb::dict dict;
      for (size_t i = 0; i < keys_.size(); ++i) dict[keys_[i]] = children_[i].Fill(next);
      return dict;
    }
    nb::list list;
    for (const Pattern& child : children_) list.append(child.Fill(next));
    if (kind_ == Kind::kRegistered) return functions_[1](keys_[0], list);
    if (object_.is(&PyList_Type)) return list;
    return object_.is(&PyTuple_Type) ? nb::object(nb::tuple(list)) : object_(*list);
  }

 private:
  enum class Kind : uint8_t { kFixed, kArray, kSequence, kDict, kRegistered };

  static bool IsSequence(nb::handle object) {
    return PyList_CheckExact(object.ptr()) || PyTuple_CheckExact(object.ptr()) ||
           (PyTuple_Check(object.ptr()) && nb::hasattr(object, "_fields"));
  }

  // 1, 1.0 and True trace differently, as do 0.0 and -0.0. What can change must be the very same
  // object.
  static bool IsSame(nb::handle a, nb::handle b) {
    if (PyFloat_Check(a.ptr()) && a.type().is(b.type())) {
      return std::bit_cast<uint64_t>(PyFloat_AsDouble(a.ptr())) ==
             std::bit_cast<uint64_t>(PyFloat_AsDouble(b.ptr()));
    }
    return a.is(b) || (a.type().is(b.type()) && !nb::isinstance<Variable>(a) &&
                       PyType_GetSlot(Py_TYPE(a.ptr()), Py_tp_hash) !=
                           reinterpret_cast<void*>(PyObject_HashNotImplemented) &&
                       a.equal(b));
  }

  bool MatchArray(nb::handle given, Values& arrays, Reader read) const {
    if (IsSequence(given) || PyDict_CheckExact(given.ptr())) return false;
    try {
      Array array = read(given);
      const Type& type = array.value.type();
      if (type.dtype != type_.dtype || type.shape != type_.shape || array.is_weak != is_weak_)
        return false;
      arrays.push_back(std::move(array.value));
      return true;
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_TypeError)) throw;
      return false;
    }
  }

  bool MatchRegistered(nb::handle given, Values& arrays, Reader read) const {
    if (!given.type().is(object_)) return false;
    const nb::object parts = functions_[0](given);
    const nb::object children = parts[0];  // Straight to a list would be an unchecked cast.
    const nb::list items(children);
    if (items.size() != children_.size() || !keys_[0].equal(parts[1])) return false;
    for (size_t i = 0; i < children_.size(); ++i) {
      if (!children_[i].Match(items[i], arrays, read)) return false;
    }
    return true;
  }

  // Null stands for a call without keywords.
  bool MatchDict(nb::handle given, Values& arrays, Reader read) const {
    if (!given) return keys_.empty();
    if (!PyDict_CheckExact(given.ptr()) || PyDict_Size(given.ptr()) != keys_.size()) return false;
    size_t i = 0;
    for (const auto [key, value] : nb::borrow<nb::dict>(given)) {
      if (i == keys_.size() || !IsSame(key, keys_[i]) || !children_[i++].Match(value, arrays, read))
        return false;
    }
    return true;
  }

  Kind kind_ = Kind::kFixed;
  nb::object object_;  // A fixed object, or a container's class.
  nb::object functions_;
  Type type_;
  bool is_weak_ = false;
  std::vector<nb::object>
      keys_;  // A dict's, or what a registered class holds besides its children.
  std::vector<Pattern> children_;
};

struct Trace {
  Pattern arguments;
  Pattern keywords;
  Pattern results;
  TracedFunctionPtr function;
  uint64_t device = Context::Current()->replicas().device;  // Its collectives are for that one.
  // Only a trace that is made under a tape can tell that the function captures what a tape follows.
  bool is_taped = Context::Current()->is_taping();
};

// The interpreter's lock guards it.
class Dispatcher {
 public:
  void Remember(nb::handle arguments, nb::handle keywords, nb::handle results,
                const TracedFunctionPtr& function, const nb::dict& classes,
                const nb::list& wholes) {
    // What it captures of a tape is gone when that ends.
    if (Context::Current()->is_taping() && !function->parts().captures.empty()) return;
    traces_.Add({Pattern(arguments, classes, wholes), Pattern(keywords, classes, wholes),
                 Pattern(results, classes, nb::list()), function});
  }

  // Nothing if no trace fits, or if an enclosing trace is to record the ops.
  nb::object TryCall(nb::handle self, nb::handle arguments, nb::handle keywords) {
    const EagerContext* context = internal::CurrentEagerContext();
    if (context == nullptr) return {};
    const bool is_taping = context->is_taping();
    Values arrays;
    arrays.reserve(Py_SIZE(arguments.ptr()));
    const auto trace = traces_.Find([&](const Trace& each) {
      arrays.clear();
      return each.is_taped == is_taping && each.device == context->replicas().device &&
             each.arguments.Match(arguments, arrays) && each.keywords.Match(keywords, arrays);
    });
    if (trace == nullptr) return {};
    if (is_taping) {
      // A tape reads its operands later, so it needs copies of those that are lent.
      arrays.clear();
      trace->arguments.Match(arguments, arrays, ToOwned);
      trace->keywords.Match(keywords, arrays, ToOwned);
      if (!Unlocked([&] { return trace->function->StaysCompiledUnderTape(arrays); })) {
        PyObject* result =
            PyObject_Call(nb::getattr(self, "_body").ptr(), arguments.ptr(), keywords.ptr());
        if (result == nullptr) throw nb::python_error();
        return nb::steal(result);
      }
    }
    Values results = Checked(Unlocked([&] { return trace->function->Call(arrays); }));
    auto next = results.begin();
    return trace->results.Fill(next);
  }

 private:
  RecentCache<Trace, kMostTraces> traces_;
};

// As a slot, a call that finds its trace runs no Python code at all.
PyObject* CallSlot(PyObject* self, PyObject* arguments, PyObject* keywords) {
  try {
    nb::object result = nb::inst_ptr<Dispatcher>(self)->TryCall(self, arguments, keywords);
    if (result) return result.release().ptr();
    return PyObject_Call(nb::getattr(self, "_call_slowly").ptr(), arguments, keywords);
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

}  // namespace

void BindDispatcher(nb::module_& module) {
  static PyType_Slot slots[] = {{Py_tp_call, reinterpret_cast<void*>(CallSlot)}, {0, nullptr}};
  nb::class_<Dispatcher>(module, "Dispatcher", nb::type_slots(slots))
      .def(nb::init<>())
      .def("_remember", &Dispatcher::Remember, nb::arg(), nb::arg(), nb::arg().none(), nb::arg(),
           nb::arg(), nb::arg());
  module.def("is_eager", [] { return internal::CurrentEagerContext() != nullptr; });
  module.def("is_taping", [] { return Context::Current()->is_taping(); });
  module.def("stays_compiled", [](const TracedFunction& function, nb::handle arrays) {
    const Values arguments = ToOperands(arrays);
    return Unlocked([&] { return function.StaysCompiledUnderTape(arguments); });
  });
}

}  // namespace tracefuse::python
