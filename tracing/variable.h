// Values that change between calls, such as weights.
#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "tracing/context.h"

namespace tracefuse {

// Copies share one value, whose dtype and shape are fixed. Reads and writes keep program order, and
// a Jit function's writes take effect only if its call succeeds. For one thread at a time.
class Variable {
 public:
  explicit Variable(const Tensor& initial) : value_(std::make_shared<Value>(ToValue(initial))) {}

  // The same Value until the next Assign, so a tape can watch it.
  Value Get() const;
  // Works eagerly and directly inside Jit, but not in the body of traced control flow.
  absl::Status Assign(const Value& value) const;

 private:
  std::shared_ptr<Value> value_;
};

namespace internal {

// While it lives, each variable that a trace uses becomes a further parameter of that trace.
struct VariableLifter {
  explicit VariableLifter(TracingContext& context);
  VariableLifter(const VariableLifter&) = delete;
  VariableLifter& operator=(const VariableLifter&) = delete;
  ~VariableLifter();

  struct Lifted {
    std::shared_ptr<Value> storage;
    Value parameter;
    Value latest;
  };
  Lifted& Lift(const std::shared_ptr<Value>& storage);

  TracingContext& context;
  VariableLifter* outer;
  std::vector<Lifted> variables;
};

}  // namespace internal
}  // namespace tracefuse
