// Derivatives beyond Grad: in either mode, as whole Jacobians, and by rules of one's own. All of
// these compose with each other, and with Jit, Vmap and control flow.
//
// A tangent or a cotangent has the type of its value. A default Value stands for zero. Those of
// integers are ignored where they are taken, and are zeros where they are given.
#pragma once

#include <memory>
#include <vector>

#include "tracing/functions/function.h"

namespace tracefuse {

struct RecordedOp;  // Internal.

// A function's results at some arguments, and its derivative there. The function runs once, and
// the derivative can then be applied any number of times, also inside a Vmap or a loop.
class Linearization {
 public:
  Linearization(const Function& function, Values arguments);

  const Values& results() const { return results_; }
  // From a tangent for each argument to one for each result.
  Values Jvp(const Values& tangents) const;
  // From a cotangent for each result to one for each argument. For complex numbers this is the
  // conjugate transpose of Jvp.
  Values Vjp(const Values& cotangents) const;

 private:
  Values arguments_;
  Values results_;
  std::shared_ptr<const std::vector<RecordedOp>> steps_;
};

// The results, and then their tangents.
Values Jvp(const Function& function, const Values& arguments, const Values& tangents);
// The results, and then the arguments' cotangents.
Values Vjp(const Function& function, const Values& arguments, const Values& cotangents);

// For each result, its Jacobian with respect to each argument at these positions: a tensor with the
// result's axes and then the argument's. The first costs a pass for each element of the arguments,
// and the second for each of the results. A complex function is taken to be holomorphic.
Function JacFwd(const Function& function, std::vector<int> positions = {0});
Function JacRev(const Function& function, std::vector<int> positions = {0});
Function Hessian(const Function& function, std::vector<int> positions = {0});

// `function`, whose derivative with respect to its arguments is what `rule` says, in both modes.
// The rule takes the arguments and then the results' cotangents, and gives the arguments'.
Function CustomVjp(const Function& function, const Function& rule);
// The same with a rule that takes the arguments and then their tangents, and gives the results'.
// It must be linear in the tangents.
Function CustomJvp(const Function& function, const Function& rule);

// `function`, whose inner values a traced gradient computes again instead of keeping them.
Function Rematerialize(const Function& function);

}  // namespace tracefuse
