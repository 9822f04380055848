// Functions of values, and the transformations and control flow that take them.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>

#include "graph/ops/functions.h"
#include "tracing/context.h"

namespace tracefuse {

// Any callable that takes some Values, or one `const Values&`, and gives a Value or Values.
class Function {
 public:
  template <typename Body>
    requires(!std::is_same_v<Body, Function>)
  Function(Body body)
      : body_([body](const Values& arguments) { return Invoke(body, arguments); }) {}

  // Takes Values and Tensors, and gives the first result.
  template <typename... Arguments>
  Value operator()(const Arguments&... arguments) const {
    const Values results = Call({Input(arguments).As()...});
    return results.empty() ? Value() : results[0];
  }
  Values Call(const Values& arguments) const { return body_(arguments); }

  // The graph for arguments of these types, with parameters "arg0", "arg1", ... and results
  // "result0", "result1", .... SaveGraph() writes it for TensorFlow.
  absl::StatusOr<GraphPtr> Trace(const std::vector<Type>& types) const;

 private:
  static constexpr size_t kMaxArity = 16;

  static Values Listed(Value result) { return {std::move(result)}; }
  static Values Listed(Values results) { return results; }
  static Values WrongArity(size_t takes, size_t gets);

  // Finds the body's arity by trying each in turn.
  template <typename Body, size_t... kIndex>
  static Values Invoke(const Body& body, const Values& arguments) {
    if constexpr (std::is_invocable_v<Body, const Values&>) {
      return Listed(body(arguments));
    } else if constexpr (std::is_invocable_v<Body, decltype(arguments[kIndex])...>) {
      if (arguments.size() != sizeof...(kIndex))
        return WrongArity(sizeof...(kIndex), arguments.size());
      return Listed(body(arguments[kIndex]...));
    } else {
      static_assert(sizeof...(kIndex) < kMaxArity, "a Function takes Values");
      return Invoke<Body, kIndex..., sizeof...(kIndex)>(body, arguments);
    }
  }

  std::function<Values(const Values&)> body_;
};

struct JitOptions {
  bool constant_folding = true;
  int min_cluster_size = 1;
};

// Traces once per signature and runs compiled, keeping the most recent signatures. Inside a trace,
// or under a tape, it just calls `function`.
Function Jit(Function function, JitOptions options = {});

// The gradients of the first result's sum, with respect to the arguments at these positions.
Function Grad(Function function, std::vector<int> positions = {0});
// The same after that result.
Function ValueAndGrad(Function function, std::vector<int> positions = {0});

// Maps `function` over the first axis of every argument, whose size must be known.
Function Vmap(Function function);

// A graph, such as a loaded model, as a function. It can be differentiated like any other.
Function FromGraph(GraphPtr graph);

// Control flow runs as C++ in an eager context, and becomes If and While ops in a trace.
Values Cond(const Value& predicate, const Function& if_true, const Function& if_false,
            const Values& arguments = {});
// A traced loop has a gradient only with `max_iterations`, after which it also stops.
Values While(const Function& condition, const Function& body, const Values& state,
             std::optional<int64_t> max_iterations = {});
// `body` takes the carries and one row of each of `xs`, and gives the next carries and its own
// results. Scan gives the last carries, and then those results, stacked.
Values Scan(const Function& body, const Values& carries, const Values& xs);

}  // namespace tracefuse
