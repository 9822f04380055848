// Nodes whose attrs say more about their gradient than their op does. TensorFlow ignores the attrs.
#pragma once

#include <optional>

#include "graph/ir/op_def.h"

namespace tracefuse {

// Whether an attr with a leading underscore bears on a gradient, so that loading must keep it.
bool IsGradientAttr(absl::string_view name);

// TensorFlow names with this attr a gradient that its Python process registered, by
// tf.custom_gradient or gradient_override_map. The graph does not hold the rule.
inline constexpr char kForeignGradientAttr[] = "_gradient_op_type";

// A custom gradient, held by an IdentityN node. That node's inputs are a function's outputs, the
// function's inputs, and the other values that the rule reads.
struct CarriedGradient {
  // From the outputs' gradients, and then those other values, to the inputs' gradients.
  GraphPtr rule;
  size_t outputs = 0;

  static std::optional<CarriedGradient> Of(const AttrMap& attrs);

  // Those other values, among the node's inputs.
  Values Others(const Values& inputs) const;
};

// Adds such a node, and gives `outputs` as they leave it.
Values CarryGradient(const Values& outputs, const Values& inputs, const Values& others,
                     GraphPtr rule);

// Whether these are the attrs of such a node, even if a file's rule is missing or unfit.
bool HasCarriedGradient(const AttrMap& attrs);

// IdentityN's gradient rule.
Values IdentityNGradient(const OpCall& op, const Values& ys, const Values& dys);

// One gradient for each of `values`, with zeros where there was none.
Values WithZeros(Values gradients, const Values& values);

// Sets a row of a stack that starts as zeros, and whose rows are each set once. Its gradient need
// not clear that row, which spares a loop a copy of the stack in every iteration.
Value FillRow(const Value& stack, const Value& index, const Value& row);
inline constexpr char kFillsZerosAttr[] = "_fills_zeros";

}  // namespace tracefuse
