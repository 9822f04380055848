// The region of a reduction, a scatter, a sort or a map: a function of scalars.
#pragma once

#include <string>

#include "graph/io/stablehlo/translator.h"

namespace tracefuse::stablehlo {

class ScalarFunction {
 public:
  ScalarFunction(const Site& op, const Region& region);
  // The first function that a custom call names.
  static ScalarFunction CalledBy(const Site& op);

  const Values& parameters() const { return parameters_; }
  const Values& results() const { return graph_->results; }

  // Applies the function to each element of tensors that broadcast against each other. The results
  // have the first one's shape.
  Values operator()(const Values& arguments) const { return Apply(results(), arguments); }
  // The same for any of its inner values.
  Values Apply(const Values& wanted, const Values& arguments) const;

  // One of its values as a formula, such as "AddV2($0,$1)", in which parameter i is called
  // names[i]. Equal formulas compute equal values.
  std::string Formula(const Value& value, DimsView names = {}) const;
  // The public op that it applies to its two parameters, if it does nothing else and the op
  // commutes. Otherwise empty.
  std::string Combiner() const;

 private:
  GraphPtr graph_;
  Values parameters_;
  Values captures_;
};

// Inclusive running results along an axis, from its start, for any associative function of as many
// pairs as there are tensors. It takes a logarithmic number of passes.
Values RunningResults(const ScalarFunction& function, const Values& tensors, int axis);

// Whether combining with `x` changes nothing, for one of Combiner()'s ops.
bool IsIdentityOf(const std::string& combiner, const Value& x);

}  // namespace tracefuse::stablehlo
