#include "tracing/functions/function.h"

#include "graph/autodiff/autodiff.h"
#include "runtime/cache.h"
#include "tracing/eager/handles.h"
#include "tracing/functions/traced_parts.h"
#include "tracing/functions/tracing_context.h"
#include "tracing/transforms/tape.h"

namespace tracefuse {
namespace {

using TraceCache = SpecializationCache<const TracedFunction>;

Values CallCompiled(const Function& function, TraceCache& cache, const EagerContext& context,
                    const Values& arguments) {
  absl::InlinedVector<Argument, 8> signature;
  for (const Value& argument : arguments)
    signature.push_back({{argument.dtype(), argument.shape()}});
  // A trace with collectives is for one parallel device.
  const Shape device = Dims{static_cast<int64_t>(context.replicas().device)};
  signature.push_back({{.shape = device}});

  TracedFunctionPtr failed;  // It is not kept, but knows how many results there would have been.
  const TraceCache::Result traced = cache.GetOrMake(signature, [&]() -> TraceCache::Result {
    TracedFunctionPtr made = function.Trace(internal::TypesOf(arguments));
    if (made->status().ok()) return made;
    failed = std::move(made);
    return failed->status();
  });
  if (traced.ok()) return (*traced)->Call(arguments);
  // An earlier trace also knows whether other processes wait for this call.
  const TracedFunctionPtr earlier = cache.Find([&](absl::Span<const Argument> known) {
    return context.replicas().device != 0 && known.size() == signature.size() &&
           known.back().type.shape == device;
  });
  absl::Status error = internal::FirstFailure(arguments);
  error.Update(traced.status());
  return (earlier != nullptr ? earlier : failed)->Call({ToValue(error)});
}

// These traces are kept apart from the others: only one that is made under the tape can tell that
// the function captures a value which the tape follows. Such a one serves no later call.
Values CallUnderTape(const Function& function, TraceCache& cache, const Values& arguments) {
  absl::InlinedVector<Argument, 8> signature;
  for (const Type& type : internal::TypesOf(arguments)) signature.push_back({type});
  const TraceCache::Result traced = cache.GetOrMake(signature, [&]() -> TraceCache::Result {
    TracedFunctionPtr made = function.Trace(internal::TypesOf(arguments));
    if (made->status().ok() && made->parts().captures.empty()) return made;
    return absl::FailedPreconditionError("it runs op by op");
  });
  return traced.ok() && (*traced)->StaysCompiledUnderTape(arguments) ? (*traced)->Call(arguments)
                                                                     : function.Call(arguments);
}

}  // namespace

struct Function::Settings {
  std::vector<std::string> input_names;
  std::vector<std::string> output_names;
  std::optional<JitOptions> options;
};

Function::Function(TracedFunctionPtr traced)
    : body_([traced](const Values& arguments) { return traced->Call(arguments); }),
      settings_(std::make_shared<Settings>(traced->input_names(), traced->output_names(),
                                           traced->parts().options)) {}

const Function::Settings& Function::settings() const {
  static const auto* const kNone = new Settings;
  return settings_ != nullptr ? *settings_ : *kNone;
}

const std::vector<std::string>& Function::input_names() const { return settings().input_names; }
const std::vector<std::string>& Function::output_names() const { return settings().output_names; }
JitOptions Function::options() const {
  const std::optional<JitOptions>& own = settings().options;
  return own ? *own : DefaultJitOptions();
}

Function Function::Named(std::vector<std::string> inputs, std::vector<std::string> outputs) const {
  Function named = *this;
  named.settings_ =
      std::make_shared<Settings>(std::move(inputs), std::move(outputs), settings().options);
  return named;
}

Function Function::WithOptions(JitOptions options) const {
  Function changed = *this;
  changed.settings_ = std::make_shared<Settings>(input_names(), output_names(), std::move(options));
  return changed;
}

Values Function::WrongArity(size_t takes, size_t gets) {
  return internal::Failures(
      1, InvalidArgument("the function takes ", takes, " arguments, but gets ", gets));
}

TracedFunctionPtr Function::Trace(const std::vector<Type>& types) const {
  Context::Current();  // A thread's own eager context must come before the trace.
  const absl::StatusOr<std::unique_ptr<TracingContext>> context = MakeTracingContext();
  if (!context.ok()) return internal::FailedFunction(context.status());
  const std::vector<std::string>& names = input_names();
  Values arguments;
  for (size_t i = 0; i < types.size(); ++i)
    arguments.push_back((*context)->AddParameter(types[i], i < names.size() ? names[i] : ""));
  return (*context)->Finalize(Call(arguments), output_names(), options());
}

Function Jit(const Function& function) { return Jit(function, function.options()); }

Function Jit(const Function& given, JitOptions options) {
  const Function function = given.WithOptions(std::move(options));
  const auto call = [function, cache = std::make_shared<TraceCache>(),
                     taped = std::make_shared<TraceCache>()](const Values& arguments) {
    const EagerContext* context = internal::CurrentEagerContext();
    if (context == nullptr) return function.Call(arguments);
    if (context->is_taping()) return CallUnderTape(function, *taped, arguments);
    return CallCompiled(function, *cache, *context, arguments);
  };
  return Function(call)
      .Named(function.input_names(), function.output_names())
      .WithOptions(function.options());
}

Function ValueAndGrad(const Function& function, std::vector<int> positions) {
  const auto call = [function, positions = std::move(positions)](const Values& given) {
    const auto fail = [&](const auto&... why) {
      return internal::Failures(positions.size() + 1, InvalidArgument("Grad: ", why...));
    };
    Values arguments = given;
    Values sources;
    for (const int position : positions) {
      if (position < 0 || position >= std::ssize(given))
        return fail("there is no argument ", position);
      const DType dtype = given[position].dtype();
      if (dtype != DType::kInvalid && !IsDifferentiable(dtype))
        return fail("argument ", position, " is ", dtype, ", which has no gradient");
      // A value of its own, in case the same one is passed twice or captured.
      if (arguments[position] == given[position]) arguments[position] = Identity(given[position]);
      sources.push_back(arguments[position]);
    }
    GradientTape tape;
    for (const Value& source : sources) tape.Watch(source);
    const Values results = function.Call(arguments);
    if (results.empty()) return fail("the function has no result");
    return internal::Both({results[0]}, tape.Gradient({results[0]}, sources));
  };
  return Function(call).Named(function.input_names());
}

Function Grad(const Function& function, std::vector<int> positions) {
  const auto call = [both = ValueAndGrad(function, std::move(positions))](const Values& arguments) {
    const Values results = both.Call(arguments);
    return internal::Some(results, 1, results.size());
  };
  return Function(call).Named(function.input_names());
}

}  // namespace tracefuse
