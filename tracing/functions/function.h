// Functions of values, and the transformations and control flow that take them.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>

#include "graph/ops/functions.h"
#include "tracing/functions/traced_function.h"

namespace tracefuse {

// Any callable that takes some Values, or one `const Values&`, and gives a Value, Values or
// nothing.
class Function {
 public:
  template <typename Body>
    requires(!std::is_same_v<Body, Function> && !std::is_convertible_v<Body, TracedFunctionPtr>)
  Function(Body body)
      : body_([body](const Values& arguments) { return Invoke(body, arguments); }) {}
  Function(TracedFunctionPtr traced);

  // Takes Values, Tensors and numbers, and gives the first result.
  template <typename... Arguments>
  Value operator()(const Arguments&... arguments) const {
    Values results = Call({ToArgument(arguments)...});
    return results.empty() ? Value() : std::move(results[0]);
  }
  Values Call(const Values& arguments) const { return body_(arguments); }

  // The same function, with these names in its traces instead of "arg0", ... and "result0", ....
  // Transformations keep the inputs' names.
  Function Named(std::vector<std::string> inputs, std::vector<std::string> outputs = {}) const;
  // The same function, whose traces are compiled with these options.
  Function WithOptions(JitOptions options) const;

  // Its graph for arguments of these types, whose dims may be unknown.
  TracedFunctionPtr Trace(const std::vector<Type>& types) const;
  // The same for arguments like these Values, Tensors or Types.
  template <typename... Arguments>
    requires((std::is_same_v<Arguments, Value> || std::is_same_v<Arguments, Tensor> ||
              std::is_same_v<Arguments, Type>) &&
             ...)
  TracedFunctionPtr Trace(const Arguments&... arguments) const {
    return Trace(std::vector<Type>{TypeOf(arguments)...});
  }

  const std::vector<std::string>& input_names() const;
  const std::vector<std::string>& output_names() const;
  JitOptions options() const;

 private:
  struct Settings;
  static constexpr size_t kMaxArity = 16;

  static Value ToArgument(const Value& value) { return value; }
  static Value ToArgument(const Tensor& tensor) { return ToValue(tensor); }
  static Value ToArgument(const Input& literal) { return literal.As(); }
  static Type TypeOf(const Value& value) { return value.type(); }
  static Type TypeOf(const Tensor& tensor) { return {tensor.dtype(), tensor.dims()}; }
  static Type TypeOf(const Type& type) { return type; }
  static Values WrongArity(size_t takes, size_t gets);
  const Settings& settings() const;

  template <typename Body, typename... Arguments>
  static Values Listed(const Body& body, const Arguments&... arguments) {
    if constexpr (std::is_void_v<decltype(body(arguments...))>) {
      body(arguments...);
      return {};
    } else if constexpr (std::is_convertible_v<decltype(body(arguments...)), Value>) {
      return {body(arguments...)};
    } else {
      return body(arguments...);
    }
  }

  // Finds the body's arity by trying each in turn.
  template <typename Body, size_t... kIndex>
  static Values Invoke(const Body& body, const Values& arguments) {
    if constexpr (std::is_invocable_v<Body, const Values&>) {
      return Listed(body, arguments);
    } else if constexpr (std::is_invocable_v<Body, decltype(arguments[kIndex])...>) {
      if (arguments.size() != sizeof...(kIndex))
        return WrongArity(sizeof...(kIndex), arguments.size());
      return Listed(body, arguments[kIndex]...);
    } else if constexpr (sizeof...(kIndex) < kMaxArity) {
      return Invoke<Body, kIndex..., sizeof...(kIndex)>(body, arguments);
    } else {
      static_assert(sizeof(Body) == 0, "a Function takes Values");
    }
  }

  std::function<Values(const Values&)> body_;
  std::shared_ptr<const Settings> settings_;
};

// Traces once per signature and runs compiled, keeping the most recent signatures. Inside a trace
// it just calls `function`. Under an eager tape its derivatives are compiled too.
Function Jit(const Function& function);
Function Jit(const Function& function, JitOptions options);

// The gradients of the first result's sum, with respect to the arguments at these positions.
Function Grad(const Function& function, std::vector<int> positions = {0});
// The same after that result.
Function ValueAndGrad(const Function& function, std::vector<int> positions = {0});

// One entry for each argument or result, or one for them all. A negative axis counts from the end.
struct VmapAxes {
  std::vector<std::optional<int>> in = {0};  // Every row gets the whole of an argument without one.
  std::vector<int> out = {0};
};

// Maps `function` over an axis of its arguments, as batched ops. Their other dims must be known.
Function Vmap(const Function& function, VmapAxes axes = {});

// Control flow runs as C++ in an eager context, and becomes If and While ops in a trace.
Values Cond(const Value& predicate, const Function& if_true, const Function& if_false,
            const Values& arguments = {});
// A traced loop has a gradient only with `max_iterations`, after which it also stops.
Values While(const Function& condition, const Function& body, const Values& state,
             std::optional<int64_t> max_iterations = {});
// `body` takes the carries and one row of each of `xs`, and gives the next carries and its own
// results. Scan gives the last carries, and then those results, stacked. Without `xs` it needs
// `length`. If that is unknown in a trace, it has a derivative only in forward mode.
Values Scan(const Function& body, const Values& carries, const Values& xs,
            std::optional<int64_t> length = {});

}  // namespace tracefuse
