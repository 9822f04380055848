// Ways to define an op by one formula, from which its other rules follow.
#pragma once

#include "graph/ops/rules.h"

namespace tracefuse {

// The gradients of `formula` at `inputs`, weighted by `seeds`. It must use only public ops.
Values Pullback(const Values& inputs, const Values& seeds,
                absl::FunctionRef<Values(const Values&)> formula);

// Sets the decomposition, and the gradient to that of its public ops. Unlike ByDecomposition, this
// goes through loops and convolutions.
OpDefiner ByFormula(OpDefiner op, Values (*formula)(Op));

// A result whose first dim depends on data: the leading `count` slices of `padded`, whose shape is
// static. Without a count it is all of them.
struct Counted {
  Value padded;
  Value count;
};

// Makes the op run by a formula that gives such results. The formula does not read the op's types.
using CountingFormula = std::vector<Counted> (*)(Op);
OpDefiner WithCountedResults(OpDefiner op, CountingFormula formula);
// That formula, or null for any other op.
CountingFormula FindCountingFormula(absl::string_view op);

// The positions at which a bool vector holds, in order.
Counted TruePositions(const Value& mask);
// The slices of `x` at those.
Counted Taken(const Value& x, const Counted& positions);

// The positions of a vector's elements, by ascending value. Equal ones keep their order.
Value AscendingOrder(const Value& integers);
// For each of `values`, how many of the ascending vector `sorted` are less, or are not greater.
Value CountBelow(const Value& sorted, const Value& values, bool or_equal = false);

// The distinct elements of an integer vector in ascending order, and each element's place in them.
std::pair<Counted, Value> DistinctAscending(const Value& integers);

}  // namespace tracefuse
