// The context that records ops, and the registry of its implementations.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "tracing/functions/traced_function.h"

namespace tracefuse {

// Records each op as a node. Its values keep the graph alive, and no other trace takes them.
//
//   TracingContext trace;
//   Value x = trace.AddParameter({DType::kFloat32, Dims{kUnknownDim, 3}}, "x");
//   TracedFunctionPtr f = trace.Finalize({Tanh(x)}, {"y"});
class TracingContext : public Context {
 public:
  TracingContext();
  ~TracingContext() override;

  bool is_eager() const final { return false; }

  // A parameter of the function. Its shape may be partly unknown, and its name is "argN" by
  // default.
  Value AddParameter(Type type, std::string name = "");

  // Ends the trace. An output without a name is "resultN".
  TracedFunctionPtr Finalize(const Values& outputs, std::vector<std::string> names = {},
                             JitOptions options = DefaultJitOptions());

 protected:
  // Another implementation overrides this to see or change each op, and calls it to add a node.
  Values Execute(NodeSpec spec) override;

 private:
  friend class Variable;
  struct State;

  // Where the variable's value at this point of the trace is kept.
  Value& Latest(const Variable& variable);
  Value Lift(const Value& value);
  Value OwnParameter(const Type& type, std::string name);

  std::unique_ptr<State> state_;
};

// Every trace that the library starts uses the default implementation, at first "graphdef".
using TracingFactory = std::function<std::unique_ptr<TracingContext>()>;
absl::Status RegisterTracingImplementation(const std::string& name, TracingFactory factory);
absl::Status SetDefaultTracingImplementation(const std::string& name);
std::string DefaultTracingImplementation();
// An empty name stands for the default.
absl::StatusOr<std::unique_ptr<TracingContext>> MakeTracingContext(const std::string& name = "");

}  // namespace tracefuse
