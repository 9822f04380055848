// Values that change between calls, such as weights.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "tracing/eager/context.h"

namespace tracefuse {

// A resource whose dtype and shape are fixed. Copies share it. In a trace, reads and writes keep
// program order, and the writes of a compiled call take effect only if it succeeds.
//
// Threads may share it. Assign, Update and the compiled calls that write it take turns, so none of
// them loses another's result. A read never waits for them.
class Variable {
 public:
  // The name is for saved files. Without one it is "variable_N", by its place in the file.
  explicit Variable(const Tensor& initial, std::string name = "");
  explicit Variable(const Value& initial, std::string name = "");

  const std::string& name() const;
  const Type& type() const;

  // The same Value until the next Assign, so a tape can watch it.
  Value Get() const;
  // In a trace, an error also fails that trace.
  absl::Status Assign(const Value& value) const;
  // Assign(change(Get())), with no other thread's write in between. `change` must not write other
  // variables.
  absl::Status Update(absl::FunctionRef<Value(const Value&)> change) const;

  // A value of dtype resource, whose type's `content` is type(). TensorFlow's ops on variables take
  // it, such as ReadVariableOp and AssignAddVariableOp.
  Value handle() const;

  bool operator==(const Variable&) const = default;

 private:
  friend class TracingContext;
  friend struct VariableAccess;
  class State;

  explicit Variable(std::shared_ptr<State> state) : state_(std::move(state)) {}

  std::shared_ptr<State> state_;
};

// Writes the values to one .npz file, keyed by the variables' names.
absl::Status SaveVariables(const std::vector<Variable>& variables, const std::string& path);
// Changes them all, or none.
absl::Status RestoreVariables(const std::vector<Variable>& variables, const std::string& path);

}  // namespace tracefuse
