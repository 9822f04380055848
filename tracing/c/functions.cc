// The C API: contexts, functions and their transformations, tapes and variables.
#include "graph/autodiff/carried_gradient.h"
#include "tracing/c/bridge.h"
#include "tracing/eager/handles.h"

// NOLINTBEGIN(google-build-using-namespace): C has no namespaces.
using namespace tracefuse;
using namespace tracefuse::c;
// NOLINTEND(google-build-using-namespace)

struct tracefuse_tape {
  GradientTape tape;
};
struct tracefuse_variable {
  Variable variable;
};

namespace {

tracefuse_function* NewFunction(Function function) {
  return new tracefuse_function{std::move(function)};
}

tracefuse_function* NewGraph(const TracedFunctionPtr& traced) {
  Must(traced->status());
  return new tracefuse_function{traced, traced};
}

const TracedFunctionPtr& Traced(const tracefuse_function* function) {
  if (Need(function, "a function").traced == nullptr)
    Must(InvalidArgument("the function is not a graph: trace it first"));
  return function->traced;
}

TracingContext& TraceOf(tracefuse_context* context) {
  auto* trace = dynamic_cast<TracingContext*>(Need(context, "the context").context.get());
  if (trace == nullptr) Must(InvalidArgument("the context is not a tracing one"));
  return *trace;
}

const Variable& VariableOf(const tracefuse_variable* variable) {
  return Need(variable, "a variable").variable;
}

std::vector<Variable> VariablesOf(const tracefuse_variable* const* variables, size_t count) {
  std::vector<Variable> all;
  for (const tracefuse_variable* variable : Array(variables, count))
    all.push_back(VariableOf(variable));
  return all;
}

// The defaults, changed by these. It must be the last to take from `options`.
JitOptions JitOptionsFrom(Options options) {
  JitOptions jit = DefaultJitOptions();
  options.Take("device", jit.device)
      .Take("threads", jit.threads)
      .Take("cpu", jit.cpu)
      .Take("verify", jit.verify)
      .Take("tf32", jit.tf32)
      .Take("fma", jit.fma)
      .Take("precision", jit.precision)
      .Take("weights", jit.weights)
      .Take("constant_folding", jit.constant_folding)
      .Take("min_cluster_size", jit.min_cluster_size)
      .Take("winograd", jit.winograd)
      .Take("disabled_passes", jit.disabled_passes)
      .Finish();
  return jit;
}

std::vector<int> Ints(const int* numbers, size_t count) {
  return {Array(numbers, count).begin(), Array(numbers, count).end()};
}

std::optional<int64_t> UnlessNegative(int64_t number) {
  return number >= 0 ? std::optional(number) : std::nullopt;
}

const char* NameAt(const std::vector<std::string>& names, size_t index) {
  return index < names.size() ? names[index].c_str() : nullptr;
}

class ObservedTrace : public TracingContext {
 public:
  using Observer = void (*)(void*, const tracefuse_node*, tracefuse_status*);
  ObservedTrace(Observer observe, void* user) : observe_(observe), user_(user) {}

 private:
  Values Execute(NodeSpec spec) override {
    Values outputs = TracingContext::Execute(std::move(spec));
    tracefuse_status verdict;
    if (status().ok()) observe_(user_, Borrow(*graph().nodes().back()), &verdict);
    Propagate(verdict.status);
    return outputs;
  }

  Observer observe_;
  void* user_;
};

}  // namespace

tracefuse_context* tracefuse_eager_context_new(int is_asynchronous, tracefuse_status* status) {
  using enum EagerContext::Timing;
  return Guarded(status, [&] {
    return new tracefuse_context{
        std::make_unique<EagerContext>(is_asynchronous != 0 ? kAsynchronous : kSynchronous)};
  });
}

tracefuse_context* tracefuse_tracing_context_new(const char* implementation,
                                                 tracefuse_status* status) {
  return Guarded(status, [&] {
    return new tracefuse_context{Must(MakeTracingContext(Texts(&implementation, 1)[0]))};
  });
}

void tracefuse_context_delete(tracefuse_context* context) { delete context; }

tracefuse_value* tracefuse_add_parameter(tracefuse_context* trace, tracefuse_type type,
                                         const char* name, tracefuse_status* status) {
  return Guarded(status, [&] {
    const Value parameter = TraceOf(trace).AddParameter(From(type), Texts(&name, 1)[0]);
    Must(TraceOf(trace).status());
    return new tracefuse_value{parameter};
  });
}

tracefuse_function* tracefuse_finalize(tracefuse_context* trace, tracefuse_values outputs,
                                       const char* const* names, size_t count,
                                       tracefuse_status* status) {
  return Guarded(status, [&] {
    return NewGraph(
        TraceOf(trace).Finalize(From(outputs, count), Texts(names, names != nullptr ? count : 0)));
  });
}

void tracefuse_register_tracing_implementation(const char* name, ObservedTrace::Observer observe,
                                               void* user, tracefuse_status* status) {
  Guarded(status, [&] {
    Need(observe, "the callback");
    Must(RegisterTracingImplementation(
        Text(name), [=] { return std::make_unique<ObservedTrace>(observe, user); }));
  });
}

void tracefuse_set_default_tracing_implementation(const char* name, tracefuse_status* status) {
  Guarded(status, [&] { Must(SetDefaultTracingImplementation(Text(name))); });
}

tracefuse_function* tracefuse_function_new(tracefuse_body body, void* user,
                                           tracefuse_status* status) {
  return Guarded(status, [&] {
    Need(body, "the callback");
    return NewFunction([=](const Values& arguments) {
      const absl::StatusOr<Values> results = CallBack(arguments, std::bind_front(body, user));
      return results.ok() ? *results : internal::Failures(1, results.status());
    });
  });
}

void tracefuse_function_delete(tracefuse_function* function) { delete function; }

tracefuse_list* tracefuse_call(const tracefuse_function* function, tracefuse_values arguments,
                               size_t count, tracefuse_status* status) {
  return Guarded(status, [&] { return New(From(function).Call(From(arguments, count))); });
}

tracefuse_function* tracefuse_named(const tracefuse_function* function, const char* const* inputs,
                                    size_t input_count, const char* const* outputs,
                                    size_t output_count, tracefuse_status* status) {
  return Guarded(status, [&] {
    return NewFunction(
        From(function).Named(Texts(inputs, input_count), Texts(outputs, output_count)));
  });
}

const char* tracefuse_input_name(const tracefuse_function* function, size_t index) {
  return function != nullptr ? NameAt(function->function.input_names(), index) : nullptr;
}

const char* tracefuse_output_name(const tracefuse_function* function, size_t index) {
  return function != nullptr ? NameAt(function->function.output_names(), index) : nullptr;
}

tracefuse_function* tracefuse_jit(const tracefuse_function* function,
                                  const tracefuse_attrs* options, tracefuse_status* status) {
  return Guarded(
      status, [&] { return NewFunction(Jit(From(function), JitOptionsFrom(Options(options)))); });
}

tracefuse_attrs* tracefuse_default_jit_options(tracefuse_status* status) {
  return Guarded(status, [] {
    const JitOptions jit = DefaultJitOptions();
    return reinterpret_cast<tracefuse_attrs*>(
        new AttrMap{{"device", jit.device},
                    {"threads", int64_t{jit.threads}},
                    {"cpu", jit.cpu},
                    {"verify", jit.verify},
                    {"tf32", jit.tf32},
                    {"fma", jit.fma},
                    {"precision", jit.precision},
                    {"weights", jit.weights},
                    {"constant_folding", jit.constant_folding},
                    {"min_cluster_size", int64_t{jit.min_cluster_size}},
                    {"winograd", jit.winograd},
                    {"disabled_passes", jit.disabled_passes}});
  });
}

void tracefuse_set_default_jit_options(const tracefuse_attrs* options, tracefuse_status* status) {
  Guarded(status,
          [&] { SetDefaultJitOptions(JitOptionsFrom(Options(&Need(options, "the attrs")))); });
}

tracefuse_function* tracefuse_grad(const tracefuse_function* function, const int* positions,
                                   size_t count, tracefuse_status* status) {
  return Guarded(status, [&] { return NewFunction(Grad(From(function), Ints(positions, count))); });
}

tracefuse_function* tracefuse_value_and_grad(const tracefuse_function* function,
                                             const int* positions, size_t count,
                                             tracefuse_status* status) {
  return Guarded(status,
                 [&] { return NewFunction(ValueAndGrad(From(function), Ints(positions, count))); });
}

tracefuse_function* tracefuse_vmap(const tracefuse_function* function, const int* in_axes,
                                   size_t in_count, const int* out_axes, size_t out_count,
                                   tracefuse_status* status) {
  return Guarded(status, [&] {
    VmapAxes axes;
    if (in_count > 0) axes.in.clear();
    for (const int axis : Array(in_axes, in_count))
      axes.in.push_back(axis != TRACEFUSE_NOT_MAPPED ? std::optional(axis) : std::nullopt);
    if (out_count > 0) axes.out = Ints(out_axes, out_count);
    return NewFunction(Vmap(From(function), axes));
  });
}

tracefuse_list* tracefuse_cond(const tracefuse_value* predicate, const tracefuse_function* if_true,
                               const tracefuse_function* if_false, tracefuse_values arguments,
                               size_t count, tracefuse_status* status) {
  return Guarded(status, [&] {
    return New(Cond(From(predicate), From(if_true), From(if_false), From(arguments, count)));
  });
}

tracefuse_list* tracefuse_while(const tracefuse_function* condition, const tracefuse_function* body,
                                tracefuse_values state, size_t count, int64_t max_iterations,
                                tracefuse_status* status) {
  return Guarded(status, [&] {
    return New(
        While(From(condition), From(body), From(state, count), UnlessNegative(max_iterations)));
  });
}

tracefuse_list* tracefuse_scan(const tracefuse_function* body, tracefuse_values carries,
                               size_t carry_count, tracefuse_values xs, size_t x_count,
                               int64_t length, tracefuse_status* status) {
  return Guarded(status, [&] {
    return New(
        Scan(From(body), From(carries, carry_count), From(xs, x_count), UnlessNegative(length)));
  });
}

tracefuse_function* tracefuse_trace(const tracefuse_function* function, const tracefuse_type* types,
                                    size_t count, tracefuse_status* status) {
  return Guarded(status, [&] {
    std::vector<Type> all;
    for (const tracefuse_type& type : Array(types, count)) all.push_back(From(type));
    return NewGraph(From(function).Trace(all));
  });
}

tracefuse_function* tracefuse_load(const char* path, const tracefuse_attrs* options,
                                   tracefuse_status* status) {
  return Guarded(status, [&] {
    LoadOptions load;
    load.jit = JitOptionsFrom(Options(options)
                                  .Take("signature", load.signature)
                                  .Take("inputs", load.inputs)
                                  .Take("outputs", load.outputs));
    return NewGraph(Load(Text(path), load));
  });
}

tracefuse_function* tracefuse_subgraph_to_function(const tracefuse_graph* graph,
                                                   tracefuse_values inputs, size_t input_count,
                                                   tracefuse_values outputs, size_t output_count,
                                                   tracefuse_status* status) {
  return Guarded(status, [&] {
    return NewGraph(
        SubgraphToFunction(From(graph), From(inputs, input_count), From(outputs, output_count)));
  });
}

tracefuse_type tracefuse_input_type(const tracefuse_function* function, size_t index,
                                    tracefuse_status* status) {
  return Guarded(status, [&] {
    const std::vector<Type>& types = Traced(function)->input_types();
    if (index >= types.size()) Must(absl::OutOfRangeError(Cat("there is no input ", index)));
    return Borrow(types[index]);
  });
}

void tracefuse_save(const tracefuse_function* function, const char* path,
                    tracefuse_status* status) {
  Guarded(status, [&] { Must(Traced(function)->Save(Text(path))); });
}

void tracefuse_save_model(const tracefuse_function* function, const char* folder,
                          tracefuse_status* status) {
  Guarded(status, [&] { Must(Traced(function)->SaveModel(Text(folder))); });
}

void tracefuse_compile(const tracefuse_function* function, const tracefuse_attrs* options,
                       tracefuse_status* status) {
  Guarded(status, [&] {
    CompileOptions library;
    Options(options)
        .Take("name", library.name)
        .Take("folder", library.folder)
        .Take("target", library.target)
        .Take("cpu", library.cpu)
        .Take("external_weights", library.external_weights)
        .Take("shapes", library.shapes)
        .Take("dims", library.dims)
        .Take("state", library.state)
        .Finish();
    Must(Traced(function)->Compile(library));
  });
}

const tracefuse_graph* tracefuse_function_graph(const tracefuse_function* function,
                                                tracefuse_status* status) {
  return Guarded(status, [&] { return Borrow(Traced(function)->graph()); });
}

void tracefuse_register_function(const char* name, const tracefuse_function* function,
                                 tracefuse_status* status) {
  Guarded(status, [&] { Must(RegisterFunction(Text(name), Traced(function))); });
}

void tracefuse_unregister_function(const char* name, tracefuse_status* status) {
  Guarded(status, [&] { Must(UnregisterFunction(Text(name))); });
}

tracefuse_list* tracefuse_call_registered(const char* name, tracefuse_values arguments,
                                          size_t count, tracefuse_status* status) {
  return Guarded(status, [&] { return New(CallRegistered(Text(name), From(arguments, count))); });
}

tracefuse_tape* tracefuse_tape_new(int is_persistent, tracefuse_status* status) {
  using enum GradientTape::Use;
  return Guarded(status, [&] {
    return new tracefuse_tape{GradientTape(is_persistent != 0 ? kPersistent : kOnce)};
  });
}

void tracefuse_tape_delete(tracefuse_tape* tape) { delete tape; }

void tracefuse_tape_watch(tracefuse_tape* tape, const tracefuse_value* value,
                          tracefuse_status* status) {
  Guarded(status, [&] { Need(tape, "the tape").tape.Watch(From(value)); });
}

void tracefuse_tape_unwatch(tracefuse_tape* tape, const tracefuse_value* value,
                            tracefuse_status* status) {
  Guarded(status, [&] { Need(tape, "the tape").tape.Unwatch(From(value)); });
}

tracefuse_list* tracefuse_tape_gradient(tracefuse_tape* tape, tracefuse_values targets,
                                        tracefuse_values seeds, size_t target_count,
                                        tracefuse_values sources, size_t source_count,
                                        tracefuse_status* status) {
  return Guarded(status, [&] {
    Values weights;
    for (const tracefuse_value* seed : Array(seeds, seeds != nullptr ? target_count : 0))
      weights.push_back(seed != nullptr ? seed->value : Value());
    const Values xs = From(sources, source_count);
    return New(WithZeros(
        Need(tape, "the tape").tape.Gradient(From(targets, target_count), xs, weights), xs));
  });
}

tracefuse_list* tracefuse_custom_gradient(tracefuse_values inputs, size_t input_count,
                                          tracefuse_values outputs, size_t output_count,
                                          const tracefuse_function* gradient,
                                          tracefuse_status* status) {
  return Guarded(status, [&] {
    const Values xs = From(inputs, input_count);
    const Values ys = From(outputs, output_count);
    return New(CustomGradient(xs, ys, [xs, ys, rule = From(gradient)](const Values& dys) {
      return rule.Call(internal::Both(internal::Both(xs, ys), WithZeros(dys, ys)));
    }));
  });
}

tracefuse_variable* tracefuse_variable_new(const tracefuse_value* initial, const char* name,
                                           tracefuse_status* status) {
  return Guarded(status, [&] {
    if (From(initial).handle() == nullptr) Must(Read(From(initial)));
    return new tracefuse_variable{Variable(From(initial), Texts(&name, 1)[0])};
  });
}

void tracefuse_variable_delete(tracefuse_variable* variable) { delete variable; }

tracefuse_type tracefuse_variable_type(const tracefuse_variable* variable) {
  return variable != nullptr ? Borrow(variable->variable.type()) : tracefuse_type();
}

tracefuse_value* tracefuse_variable_get(const tracefuse_variable* variable,
                                        tracefuse_status* status) {
  return Guarded(status, [&] { return New(VariableOf(variable).Get()); });
}

void tracefuse_variable_assign(const tracefuse_variable* variable, const tracefuse_value* value,
                               tracefuse_status* status) {
  Guarded(status, [&] { Must(VariableOf(variable).Assign(From(value))); });
}

tracefuse_value* tracefuse_variable_handle(const tracefuse_variable* variable,
                                           tracefuse_status* status) {
  return Guarded(status, [&] { return New(VariableOf(variable).handle()); });
}

void tracefuse_save_variables(const tracefuse_variable* const* variables, size_t count,
                              const char* path, tracefuse_status* status) {
  Guarded(status, [&] { Must(SaveVariables(VariablesOf(variables, count), Text(path))); });
}

void tracefuse_restore_variables(const tracefuse_variable* const* variables, size_t count,
                                 const char* path, tracefuse_status* status) {
  Guarded(status, [&] { Must(RestoreVariables(VariablesOf(variables, count), Text(path))); });
}
