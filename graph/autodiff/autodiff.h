// Reverse-mode differentiation of recorded ops, for the gradient tape and for whole graphs.
#pragma once

#include <vector>

#include "graph/ir/builder.h"
#include "graph/ir/op_def.h"

namespace tracefuse {

// One op that has been applied.
struct RecordedOp {
  NodeSpec spec;
  Values outputs;
  GradientRule gradient;  // Takes the place of the op's own, if it is set.
  // With that: from the inputs' tangents, of which a default Value is zero, to the outputs'.
  GradientRule tangent;
};

inline bool IsDifferentiable(DType dtype) { return IsFloat(RealDType(dtype)); }

// Adds to the current builder the gradients of the sum of `targets`, each weighted by its seed,
// with respect to `sources`. A default seed stands for ones, and an unconnected source gets zeros.
Values Backpropagate(absl::Span<const RecordedOp> steps, const Values& targets, const Values& seeds,
                     const Values& sources);

// Applies the nodes of `graph` to `arguments`, as Builder::Inline does, and adds them to `steps`.
Values Replay(const Graph& graph, const Values& arguments, std::vector<RecordedOp>& steps);

// The gradients of the graph's results, weighted by `seeds`, with respect to each argument.
Values GraphGradient(const Graph& graph, const Values& arguments, const Values& seeds);

// The op's decomposition, in public ops, as a graph with one parameter per input. For use in a
// rule.
GraphPtr DecomposeToPublicOps(const OpCall& op);

// The attr that bounds a While's iterations, without which it has no gradient.
inline constexpr char kMaxIterationsAttr[] = "_maximum_iterations";

// The attr of a While that repeats another, with more state. Its last input is the first result of
// that one, through StopGradient.
inline constexpr char kRepeatsLoopAttr[] = "_repeats_loop";

// For use in a rule: records `body`, which must read nothing else, on parameters like `arguments`.
FunctionAttr RecordFunction(const Values& arguments, absl::FunctionRef<Values(const Values&)> body);

// The gradient rules of calls, of If and Case, and of While.
Values CallGradient(const OpCall& op, const Values& ys, const Values& dys);
Values BranchGradient(const OpCall& op, const Values& ys, const Values& dys);
Values LoopGradient(const OpCall& op, const Values& ys, const Values& dys);

}  // namespace tracefuse
