#include "passes/optimize/simplify_algebra.h"

#include <algorithm>
#include <cmath>

#include "absl/container/flat_hash_map.h"
#include "graph/ops/precision.h"
#include "graph/primitives/sizes.h"

namespace tracefuse {
namespace {

// A rule gives what replaces the node's only output, or a default Value if it does not apply.
using Rule = Value (*)(Rewriter&, const Node&, const Values&);

// Whether every element is exactly `number`. For floats, the sign of a zero counts.
bool IsAll(const Value& value, double number) {
  const Tensor* tensor = value.constant();
  if (tensor == nullptr || !(IsFloat(tensor->dtype()) || IsInteger(tensor->dtype()))) return false;
  for (int64_t i = 0; i < tensor->size(); ++i) {
    const double element = tensor->DoubleAt(i);
    if (element != number ||
        (IsFloat(tensor->dtype()) && std::signbit(element) != std::signbit(number)))
      return false;
  }
  return true;
}

// `x`, unless the node would change its dtype or shape.
Value IfSameType(const Value& x, const Node& node) {
  const Value result = node.output();
  return x.dtype() == result.dtype() && x.shape().is_static() && x.shape() == result.shape()
             ? x
             : Value();
}

Value Unchanged(Rewriter&, const Node& node, const Values& in) { return IfSameType(in[0], node); }

Value Cast(Rewriter&, const Node& node, const Values& in) {
  const Node& inner = *in[0].node();
  const bool undoes = inner.op() == "Cast" && inner.attrs().Bool(kMayStayWideAttr) &&
                      inner.input(0).dtype() == node.output().dtype();
  return undoes ? inner.input(0) : IfSameType(in[0], node);
}

Value WithoutNeutral(const Node& node, const Values& in, double neutral, bool commutes) {
  if (IsAll(in[1], neutral)) return IfSameType(in[0], node);
  return commutes && IsAll(in[0], neutral) ? IfSameType(in[1], node) : Value();
}

// Adding +0 would turn -0 into +0.
Value Add(Rewriter&, const Node& node, const Values& in) {
  return WithoutNeutral(node, in, -0.0, true);
}
Value Sub(Rewriter&, const Node& node, const Values& in) {
  return WithoutNeutral(node, in, 0.0, false);
}
Value Mul(Rewriter&, const Node& node, const Values& in) {
  return WithoutNeutral(node, in, 1.0, true);
}
Value Div(Rewriter&, const Node& node, const Values& in) {
  return WithoutNeutral(node, in, 1.0, false);
}

Value Involution(Rewriter&, const Node& node, const Values& in) {
  return in[0].node()->op() == node.op() ? in[0].node()->input(0) : Value();
}

Value Select(Rewriter&, const Node& node, const Values& in) {
  const Tensor* condition = in[0].constant();
  if (condition == nullptr || condition->size() != 1) return {};
  return IfSameType(in[condition->IntAt(0) != 0 ? 1 : 2], node);
}

Value Transpose(Rewriter& rewriter, const Node&, const Values& in) {
  if (in[1].constant() == nullptr) return {};
  Dims permutation = in[1].constant()->ToInts();
  const auto is_plain = [](const Dims& axes) {
    return std::ranges::all_of(axes,
                               [&](int64_t axis) { return axis >= 0 && axis < std::ssize(axes); });
  };
  if (!is_plain(permutation)) return {};
  Value x = in[0];
  if (const Node& inner = *x.node();
      inner.op() == "Transpose" && inner.input(1).constant() != nullptr) {
    const Dims first = inner.input(1).constant()->ToInts();
    if (!is_plain(first) || first.size() != permutation.size()) return {};
    for (int64_t& axis : permutation) axis = first[axis];
    x = inner.input(0);
  }
  if (std::ranges::is_sorted(permutation)) return x;
  return x == in[0] ? Value() : rewriter.Replace("Transpose", {x, IndexVector(permutation)})[0];
}

Value Reshape(Rewriter& rewriter, const Node& node, const Values& in) {
  const Shape& shape = node.spec().types[0].shape;
  Value x = in[0];
  if (x.node()->op() == "Reshape" && x.shape().is_static()) x = x.node()->input(0);
  if (IfSameType(x, node)) return x;
  // One unknown dim needs no computed shape, which would end a cluster.
  const bool is_implied = shape.has_rank() && std::ranges::count(shape.dims(), kUnknownDim) <= 1 &&
                          std::ranges::count(shape.dims(), 0) == 0;
  if (!is_implied || (x == in[0] && prim::IsKnown(in[1]))) return {};
  return rewriter.Replace("Reshape", {x, IndexVector(shape.dims())})[0];
}

Value Single(Rewriter&, const Node& node, const Values& in) {
  return in.size() == node.def()->inputs.size() ? in[0] : Value();
}

}  // namespace

GraphOr SimplifyAlgebra(const GraphPtr& graph) {
  static const auto* const kRules =
      new absl::flat_hash_map<absl::string_view, Rule>{{"Add", Add},
                                                       {"AddV2", Add},
                                                       {"Sub", Sub},
                                                       {"Mul", Mul},
                                                       {"RealDiv", Div},
                                                       {"Neg", Involution},
                                                       {"Invert", Involution},
                                                       {"LogicalNot", Involution},
                                                       {"Select", Select},
                                                       {"SelectV2", Select},
                                                       {"Transpose", Transpose},
                                                       {"Reshape", Reshape},
                                                       {"Cast", Cast},
                                                       {"BroadcastTo", Unchanged},
                                                       {"Tile", Unchanged},
                                                       {"Pad", Unchanged},
                                                       {"PadV2", Unchanged},
                                                       {"Squeeze", Unchanged},
                                                       {"AddN", Single},
                                                       {"ConcatV2", Single}};
  return RewriteNodes(
      graph,
      [](Rewriter& rewriter, const Node& node, const Values& inputs) -> std::optional<Values> {
        const auto rule = kRules->find(node.op());
        if (rule == kRules->end()) return std::nullopt;
        const Value simpler = rule->second(rewriter, node, inputs);
        return simpler ? std::optional(Values{simpler}) : std::nullopt;
      });
}

}  // namespace tracefuse
