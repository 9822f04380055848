#include "tracing/function.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "tracing/compiled.h"
#include "tracing/tape.h"
#include "tracing/variable.h"

namespace tracefuse {
namespace {

Values Settled(Values values) {
  Context* context = Context::Current();
  return context != nullptr ? context->Settle(std::move(values)) : values;
}

// One trace. The variables that it reads follow its arguments, and those it writes its results.
struct Compiled {
  std::unique_ptr<Callable> callable;
  std::vector<std::shared_ptr<Value>> read;
  std::vector<std::shared_ptr<Value>> written;
};
using Cache = SpecializationCache<Compiled>;

Cache::Result Compile(const Function& function, const JitOptions& options,
                      absl::Span<const Argument> signature) {
  const auto compiled = std::make_shared<Compiled>();
  const Function pure = [&](const Values& arguments) {
    internal::VariableLifter lifter(dynamic_cast<TracingContext&>(Builder::Current()));
    Values results = function.Call(arguments);
    for (const auto& [storage, parameter, latest] : lifter.variables) {
      compiled->read.push_back(storage);
      if (latest == parameter) continue;
      compiled->written.push_back(storage);
      results.push_back(latest);
    }
    return results;
  };
  std::vector<Type> types;
  for (const Argument& argument : signature) types.push_back(argument.type);
  TRACEFUSE_ASSIGN_OR_RETURN(const GraphPtr graph, pure.Trace(types));
  TRACEFUSE_ASSIGN_OR_RETURN(compiled->callable,
                             MakeCallable(*graph, {.constant_folding = options.constant_folding,
                                                   .min_cluster_size = options.min_cluster_size}));
  return compiled;
}

TensorsOr RunJit(const Function& function, const JitOptions& options, Cache& cache,
                 const Values& arguments) {
  std::vector<Tensor> inputs;
  std::vector<Argument> signature;
  for (const Value& argument : arguments) {
    TRACEFUSE_ASSIGN_OR_RETURN(inputs.emplace_back(), Read(argument));
    signature.push_back(Argument::ShapeOf(inputs.back()));
  }
  TRACEFUSE_ASSIGN_OR_RETURN(const auto compiled, cache.GetOrMake(signature, [&] {
    return Compile(function, options, signature);
  }));
  for (const std::shared_ptr<Value>& variable : compiled->read) {
    TRACEFUSE_ASSIGN_OR_RETURN(inputs.emplace_back(), Read(*variable));
  }
  TRACEFUSE_ASSIGN_OR_RETURN(std::vector<Tensor> results, compiled->callable->Call(inputs));
  for (size_t i = compiled->written.size(); i-- > 0; results.pop_back())
    *compiled->written[i] = ToValue(results.back());
  return results;
}

}  // namespace

Values Function::WrongArity(size_t takes, size_t gets) {
  return Settled({Fail("the function takes ", takes, " arguments, but gets ", gets)});
}

absl::StatusOr<GraphPtr> Function::Trace(const std::vector<Type>& types) const {
  TracingContext context;
  Values arguments;
  for (const Type& type : types)
    arguments.push_back(
        context.Argument({type.dtype, type.shape}, absl::StrCat("arg", arguments.size())));
  Values results = Call(arguments);
  const std::vector<Node*> effects = context.graph().effects;
  for (size_t i = 0; i < results.size(); ++i) {
    results[i] = context.Emit({.name = absl::StrCat("result", i),
                               .op = "Identity",
                               .inputs = {results[i]},
                               .control_inputs = effects})[0];
  }
  if (!context.captures().empty())
    Fail("the function reads '", context.captures()[0].name(), "' from another trace");
  return context.Finish(results);
}

Function Jit(Function function, JitOptions options) {
  return [function = std::move(function), options,
          cache = std::make_shared<Cache>()](const Values& arguments) {
    const Context* context = Context::Current();
    if (context == nullptr || !context->is_eager() || context->is_taping())
      return function.Call(arguments);
    const TensorsOr results = RunJit(function, options, *cache, arguments);
    if (!results.ok()) return Values{ToValue(results.status())};
    Values values;
    for (const Tensor& result : *results) values.push_back(ToValue(result));
    return values;
  };
}

Function ValueAndGrad(Function function, std::vector<int> positions) {
  return [function = std::move(function), positions = std::move(positions)](const Values& given) {
    const auto fail = [&](const auto&... why) {
      return Settled(Values(positions.size() + 1, Fail(why...)));
    };
    Values arguments = given;
    Values sources;
    for (const int position : positions) {
      if (position < 0 || position >= std::ssize(given))
        return fail("Grad: there is no argument ", position);
      const DType dtype = given[position].dtype();
      if (dtype != DType::kInvalid && !IsDifferentiable(dtype))
        return fail("Grad: argument ", position, " is ", dtype, ", which has no gradient");
      // A value of its own, in case the same one is passed twice or captured.
      if (arguments[position] == given[position]) arguments[position] = Identity(given[position]);
      sources.push_back(arguments[position]);
    }
    GradientTape tape;
    for (const Value& source : sources) tape.Watch(source);
    const Values results = function.Call(arguments);
    if (results.empty()) return fail("Grad: the function has no result");
    Values gradients = tape.Gradient({results[0]}, sources);
    gradients.insert(gradients.begin(), results[0]);
    return gradients;
  };
}

Function Grad(Function function, std::vector<int> positions) {
  return [both = ValueAndGrad(std::move(function), std::move(positions))](const Values& arguments) {
    const Values results = both.Call(arguments);
    return Values(results.begin() + 1, results.end());
  };
}

Function FromGraph(GraphPtr graph) {
  return [graph = std::move(graph)](const Values& arguments) {
    return Settled(Builder::Current().Inline(*graph, arguments));
  };
}

}  // namespace tracefuse
