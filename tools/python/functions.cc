// Ops, transformations, variables and traced functions, on flat lists of arrays.
#include "graph/ops/functions.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "codegen/devices.h"
#include "graph/ir/op_def.h"
#include "passes/optimize/specialize.h"
#include "passes/pipeline.h"
#include "tools/python/binding.h"
#include "tracing/driver/binding.h"
#include "tracing/eager/handles.h"
#include "tracing/eager/variable_store.h"
#include "tracing/functions/traced_parts.h"
#include "tracing/functions/tracing_context.h"

namespace tracefuse::python {
namespace {

using Names = std::vector<std::string>;

template <typename List, typename Convert>
List ToList(nb::handle items, Convert convert) {
  List list;
  for (const nb::handle item : items) list.push_back(convert(item));
  return list;
}

int64_t ToInt(nb::handle number) {
  const int64_t integer = PyLong_AsLongLong(number.ptr());
  Check(absl::OkStatus());
  return integer;
}

float ToFloat(nb::handle number) { return nb::cast<float>(nb::float_(number)); }
std::string ToText(nb::handle text) { return nb::str(text).c_str(); }

Shape ToShape(nb::handle sizes) {
  if (sizes.is_none()) return {};
  return ToList<Dims>(sizes, [](nb::handle n) { return n.is_none() ? kUnknownDim : ToInt(n); });
}

// In Python a type is a pair of a shape and a dtype.
Type ToType(nb::handle pair) { return {ToDType(pair[1]), ToShape(pair[0])}; }

nb::tuple FromType(const Type& type) {
  nb::list dims;
  for (const int64_t dim : type.shape.dims())
    dims.append(dim == kUnknownDim ? nb::none() : nb::object(nb::int_(dim)));
  return nb::make_tuple(type.shape.has_rank() ? nb::object(nb::tuple(dims)) : nb::none(),
                        FromDType(type.dtype));
}

Attr ToAttr(const OpDef& def, const std::string& name, nb::handle value) {
  const auto attr = std::ranges::find(def.attrs, name, &AttrDef::name);
  if (attr == def.attrs.end()) Check(InvalidArgument(def.name, " has no attr '", name, "'"));
  const auto is = [&](const Attr& like) { return attr->kind == like.index(); };
  if (is(int64_t{})) return ToInt(value);
  if (is(float{})) return ToFloat(value);
  if (is(bool{})) return static_cast<bool>(nb::bool_(value));
  if (is(std::string())) return ToText(value);
  if (is(DType{})) return ToDType(value);
  if (is(Shape())) return ToShape(value);
  if (is(Tensor())) return TakeElements(ToOwned(value));
  if (is(Dims())) return ToList<Dims>(value, ToInt);
  if (is(std::vector<float>())) return ToList<std::vector<float>>(value, ToFloat);
  if (is(Names())) return ToList<Names>(value, ToText);
  if (is(std::vector<DType>())) return ToList<std::vector<DType>>(value, ToDType);
  if (is(std::vector<Shape>())) return ToList<std::vector<Shape>>(value, ToShape);
  nb::raise_type_error("the attr '%s' is a function: use cond, while_loop or scan", name.c_str());
}

const OpDef& OpNamed(const std::string& name) {
  const OpDef* def = FindOp(name);
  if (def == nullptr) Check(InvalidArgument("the op '", name, "' is not supported"));
  return *def;
}

nb::list ApplyOp(const std::string& name, nb::handle inputs, const nb::dict& attrs) {
  NodeSpec spec{.op = name, .location = UserLocation()};
  std::vector<Tensor> lent;
  for (const nb::handle input : inputs) {
    const Array operand = ToOperand(input);
    spec.inputs.push_back(operand.value);
    if (operand.is_lent) lent.push_back(*operand.value.constant());
  }
  for (const auto [key, value] : attrs)
    spec.attrs.Set(ToText(key), ToAttr(OpNamed(name), ToText(key), value));
  return WrapAll(Checked(Unlocked([&] {
    Values results = Context::Current()->Emit(std::move(spec));
    for (Value& result : results) {
      if (lent.empty() || result.constant() == nullptr) continue;
      std::vector<Tensor> own = {*result.constant()};
      internal::Unshare(own, lent);
      result = ToValue(std::move(own[0]));
    }
    return results;
  })));
}

// Fails the call unless all of `condition` holds, with the message and the integer `detail`.
void Assert(const Array& condition, const std::string& message, const Array& detail) {
  Tensor text(DType::kString, {});
  text.mutable_elements<std::string>()[0] = message;
  NodeSpec spec{.op = "Assert",
                .inputs = {condition.value, ToValue(text), detail.value},
                .location = UserLocation()};
  Checked(Unlocked([&] { return Context::Current()->Emit(std::move(spec)); }));
}

nb::list Describe(const std::vector<ArgDef>& arguments) {
  nb::list described;
  for (const ArgDef& arg : arguments) {
    const bool is_list = !arg.count_attr.empty() || !arg.type_list_attr.empty();
    described.append(nb::make_tuple(arg.name, arg.type_attr, FromDType(arg.dtype), is_list));
  }
  return described;
}

void BindOps(nb::module_& module) {
  module.def("apply", ApplyOp);
  module.def("check", Assert);
  module.def("op_names", [] {
    Names names;
    for (const OpDef* def : AllOps()) names.push_back(def->name);
    return names;
  });
  module.def("op_signature", [](const std::string& name) {
    return nb::make_tuple(Describe(OpNamed(name).inputs), Describe(OpNamed(name).outputs));
  });
}

template <typename Work>
nb::list Run(Work work) {
  return WrapAll(Checked(Unlocked(work)));
}

void BindTransformations(nb::module_& module) {
  module.def("value_and_grad", [](nb::handle function, nb::handle arrays) {
    const Values sources = ToAllOwned(arrays);
    const Differentiation differentiation;
    std::vector<int> all;
    while (all.size() < sources.size()) all.push_back(static_cast<int>(all.size()));
    return Run([&] { return ValueAndGrad(Callback(function), all).Call(sources); });
  });
  module.def("vmap", [](nb::handle function, nb::handle arrays,
                        const std::vector<std::optional<int>>& axes) {
    const Values arguments = ToAllOwned(arrays);
    return Run([&] { return Vmap(Callback(function), {.in = axes}).Call(arguments); });
  });
  module.def("cond", [](const Array& predicate, nb::handle if_true, nb::handle if_false) {
    return Run([&] { return Cond(predicate.value, Callback(if_true), Callback(if_false)); });
  });
  module.def(
      "while_loop",
      [](nb::handle condition, nb::handle body, nb::handle arrays, std::optional<int64_t> most) {
        const Values state = ToAllOwned(arrays);
        return Run([&] { return While(Callback(condition), Callback(body), state, most); });
      },
      nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
  module.def(
      "scan",
      [](nb::handle body, nb::handle state, nb::handle rows, std::optional<int64_t> length) {
        const Values carries = ToAllOwned(state);
        const Values xs = ToAllOwned(rows);
        return Run([&] { return Scan(Callback(body), carries, xs, length); });
      },
      nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
}

// `change` is traced first, so that no Python code runs while other threads wait for their turn:
// that could deadlock with fork(), or leave the child a variable that it can never write.
void UpdateVariable(const Variable& variable, nb::handle change) {
  Check(Unlocked([&] {
    const TracedFunctionPtr step = Callback(change).Trace(std::vector{variable.type()});
    TRACEFUSE_RETURN_IF_ERROR(step->status());
    return variable.Update([&](const Value& old) { return ApplyOps(step->parts(), {old})[0]; });
  }));
}

void BindVariables(nb::module_& module) {
  using Variables = const std::vector<Variable>&;
  nb::class_<Variable>(module, "Variable")
      .def("__init__",
           [](Variable* self, nb::handle initial, const std::string& name) {
             const Value value = ToOwned(initial).value;
             const Tensor elements = Checked(Read(value));
             new (self)
                 Variable(internal::CarriesGradient(value) ? value : ToValue(elements), name);
           })
      .def_prop_ro("name", &Variable::name)
      .def(
          "get", [](const Variable& self) { return Wrap({Checked(Values{self.Get()})[0]}); },
          "The present value.")
      .def("_assign",
           [](const Variable& self, nb::handle x) {
             const Value value = ToOwned(x).value;
             Check(Unlocked([&] { return self.Assign(value); }));
           })
      .def("_update", UpdateVariable);
  module.def("save_variables", [](Variables all, const Names& keys, const std::string& path) {
    Check(Unlocked([&] { return internal::SaveByKeys(all, keys, path); }));
  });
  module.def("restore_variables", [](Variables all, const Names& keys, const std::string& path) {
    Check(Unlocked([&] { return internal::RestoreByKeys(all, keys, path); }));
  });
}

TracedFunctionPtr Sound(TracedFunctionPtr function) {
  Check(function->status());
  return function;
}

// `body` gives the results and their names.
TracedFunctionPtr TraceBody(nb::handle body, nb::handle types, const Names& names,
                            const JitOptions& options) {
  Context::Current();  // A thread's own eager context must come before the trace.
  const std::unique_ptr<TracingContext> context = Checked(MakeTracingContext());
  Values arguments;
  for (const nb::handle type : types)
    arguments.push_back(context->AddParameter(ToType(type), names.at(arguments.size())));
  const SharedCopies sharing;
  const nb::object given = body(WrapAll(Checked(arguments)));
  return Sound(context->Finalize(ToOperands(given[0]), nb::cast<Names>(given[1]), options));
}

// A loaded graph has no types until it is specialised, and that can fail without the inputs'
// shapes.
nb::list OutputTypes(const TracedFunction& function) {
  std::vector<Argument> arguments;
  for (const Type& type : function.input_types()) arguments.push_back({type});
  for (const Variable& variable : function.variables()) arguments.push_back({variable.type()});
  const GraphOr typed = function.parts().is_checked ? function.parts().graph : Unlocked([&] {
    return Specialize(function.graph(), arguments, /*fold_constants=*/false);
  });
  const Values& results = (typed.ok() ? **typed : function.graph()).results;
  nb::list types;
  while (types.size() < function.output_names().size())
    types.append(FromType(results[types.size()].type()));
  return types;
}

// Converts an array as the command line does: floats may be rounded, and nothing else lost.
Value Converted(const TracedFunction& function, size_t position, const Value& argument) {
  const Type& type = function.input_types().at(position);
  if (argument.handle() == nullptr || argument.dtype() == type.dtype) return argument;
  const Endpoint input{.name = function.input_names()[position], .type = type};
  const Tensor converted = Checked(ConvertInput(input, Checked(Read(argument))));
  return internal::CarriesGradient(argument)
             ? Unlocked([&] { return Cast(argument, converted.dtype()); })
             : ToValue(converted);
}

nb::list CallConverting(const TracedFunction& function, nb::handle arrays) {
  Values arguments = ToOperands(arrays);
  for (size_t i = 0; i < arguments.size(); ++i) arguments[i] = Converted(function, i, arguments[i]);
  return Run([&] { return function.Call(arguments); });
}

TracedFunctionPtr WithInputShapes(const TracedFunction& function, nb::handle shapes) {
  internal::TracedParts parts = function.parts();
  for (size_t i = 0; i < parts.input_types.size(); ++i) {
    Shape& shape = parts.input_types[i].shape;
    const std::optional<Shape> both = Refine(shape, ToShape(shapes[i]));
    if (!both) {
      Check(InvalidArgument("input '", parts.input_names[i], "' has the shape ", shape, ", not ",
                            ToShape(shapes[i])));
    }
    shape = *both;
  }
  return std::make_shared<TracedFunction>(std::move(parts));
}

void BindTraces(nb::module_& module) {
  nb::class_<JitOptions>(module, "Options")
      .def(nb::init<>())
      .def_rw("device", &JitOptions::device)
      .def_rw("threads", &JitOptions::threads)
      .def_rw("cpu", &JitOptions::cpu)
      .def_rw("constant_folding", &JitOptions::constant_folding)
      .def_rw("min_cluster_size", &JitOptions::min_cluster_size)
      .def_rw("winograd", &JitOptions::winograd)
      .def_rw("disabled_passes", &JitOptions::disabled_passes)
      .def_rw("fma", &JitOptions::fma)
      .def_rw("precision", &JitOptions::precision)
      .def_rw("weights", &JitOptions::weights)
      .def_rw("tf32", &JitOptions::tf32)
      .def_rw("verify", &JitOptions::verify);

  nb::class_<CompileOptions>(module, "CompileOptions")
      .def(nb::init<>())
      .def_rw("name", &CompileOptions::name)
      .def_rw("folder", &CompileOptions::folder)
      .def_rw("target", &CompileOptions::target)
      .def_rw("cpu", &CompileOptions::cpu)
      .def_rw("external_weights", &CompileOptions::external_weights)
      .def_rw("shapes", &CompileOptions::shapes)
      .def_rw("dims", &CompileOptions::dims)
      .def_rw("state", &CompileOptions::state);

  using Self = const TracedFunction&;
  nb::class_<TracedFunction>(module, "Trace")
      .def_prop_ro("input_names", &TracedFunction::input_names)
      .def_prop_ro("output_names", &TracedFunction::output_names)
      .def_prop_ro("input_types",
                   [](Self self) {
                     nb::list types;
                     for (const Type& type : self.input_types()) types.append(FromType(type));
                     return types;
                   })
      .def_prop_ro("defaults",
                   [](Self self) {
                     nb::dict arrays;
                     for (const auto& [name, value] : self.parts().defaults)
                       arrays[name.c_str()] = WrapAll({ToValue(value)})[0];
                     return arrays;
                   })
      .def_prop_ro("output_types", OutputTypes)
      .def_prop_ro("writes_variables", [](Self self) { return !self.parts().written.empty(); })
      .def("call", CallConverting)
      .def("with_input_shapes", WithInputShapes)
      .def("save",
           [](Self self, const std::string& path) {
             Check(Unlocked([&] { return self.Save(path); }));
           })
      .def("save_model",
           [](Self self, const std::string& folder) {
             Check(Unlocked([&] { return self.SaveModel(folder); }));
           })
      .def("compile", [](Self self, const CompileOptions& options) {
        Check(Unlocked([&] { return self.Compile(options); }));
      });

  module.def("converted", [](Self self, size_t position, nb::handle array) {
    return Wrap({Converted(self, position, ToOwned(array).value)});
  });
  module.def("trace", TraceBody);
  module.def("load", [](const std::string& path, const std::string& signature, const Names& inputs,
                        const Names& outputs, const JitOptions& options) {
    return Sound(Unlocked([&] { return Load(path, {signature, inputs, outputs, options}); }));
  });
  module.def("device_names", DeviceNames);
  module.def("host_cpu_levels", HostCpuLevels);
  module.def("optional_passes", [] {
    Names names;
    for (const PassInfo& pass : AllPasses()) {
      if (pass.is_optional) names.emplace_back(pass.name);
    }
    return names;
  });
}

}  // namespace

void BindFunctions(nb::module_& module) {
  BindOps(module);
  BindTransformations(module);
  BindVariables(module);
  BindTraces(module);
}

}  // namespace tracefuse::python
