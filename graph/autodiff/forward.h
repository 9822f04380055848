// Forward-mode differentiation. No op has a rule for it: a gradient rule is a linear function of
// the outputs' gradients, and the gradient of that function is the tangent.
//
//   y = sin(x):   dx = dy * cos(x)    =>    ty = tx * cos(x)
//
// Branches and loops carry their tangents beside their values, so a loop needs no bound and keeps
// no history.
#pragma once

#include <vector>

#include "graph/autodiff/autodiff.h"

namespace tracefuse {

// Adds to the current builder the tangents of `targets`, given those of `sources`. A default Value
// stands for zero, both among the tangents and among the results.
Values PushForward(absl::Span<const RecordedOp> steps, const Values& sources,
                   const Values& tangents, const Values& targets);

// The same for the results of a graph, at these arguments.
Values GraphTangent(const Graph& graph, const Values& arguments, const Values& tangents);

// Which results may have a derivative with respect to these parameters.
std::vector<bool> VaryingResults(const Graph& graph, const std::vector<bool>& parameters);

}  // namespace tracefuse
