// What a TracedFunction is made of. Internal.
#pragma once

#include <map>

#include "tracing/functions/traced_function.h"

namespace tracefuse::internal {

struct TracedParts {
  absl::Status status;
  GraphPtr graph = std::make_shared<Graph>();  // See TracedFunction::graph().
  std::vector<std::string> input_names;
  std::vector<std::string> output_names;
  std::vector<Type> input_types;
  std::vector<std::vector<std::string>> dim_names;  // By input, as a model's file gives them.
  std::map<std::string, Tensor> defaults;           // By input's name.
  std::vector<Variable> variables;
  std::vector<int> written;  // Positions in `variables`.
  Values captures;
  JitOptions options;
  // A loaded graph's nodes have no types until it is specialised.
  bool is_checked = true;
};

TracedFunctionPtr FailedFunction(absl::Status error);

// Refuses arguments that the function's parameters do not allow.
absl::Status CheckArguments(const TracedParts& function, const Values& arguments);

// One value for each parameter of the function's graph, in the current context.
Values OperandsOf(const TracedParts& function, const Values& arguments);

// Assigns the variables that the function writes, from its graph's results, and gives the others.
Values TakeOutputs(const TracedParts& function, Values results);

// Gradients and batching need types inside loops and branches too, and tensors instead of lists.
absl::StatusOr<GraphPtr> CheckedGraph(const TracedParts& function, const Values& operands);

// Calls the function op by op, in the current context.
Values ApplyOps(const TracedParts& function, const Values& arguments);

}  // namespace tracefuse::internal
