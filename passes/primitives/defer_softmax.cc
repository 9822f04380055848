#include "passes/primitives/defer_softmax.h"

#include <algorithm>

#include "graph/base/size.h"
#include "graph/ops/shape_rules.h"
#include "graph/primitives/primitive_ops.h"

namespace tracefuse {
namespace {

using enum Primitive;

const Node& BeforeReshapes(Value x) {
  while (x.node()->primitive() == kReshape) x = x.node()->input(0);
  return *x.node();
}

// The product of exponentials and the reciprocal of each row's sum that `weights` is, or null.
const Node* Normalizing(const Value& weights) {
  const Node& product = BeforeReshapes(weights);
  if (product.primitive() != kMul || product.output().rank() == 0 ||
      product.output().dim(-1) != weights.dim(-1))
    return nullptr;
  const Node& powers = *product.input(0).node();
  const Node& spread = *product.input(1).node();
  if (powers.primitive() != kExp || spread.primitive() != kBroadcast ||
      spread.input(0).dims() != With(powers.output().dims(), -1, 1))
    return nullptr;
  const Node& reciprocal = BeforeReshapes(spread.input(0));
  if (reciprocal.primitive() != kDiv) return nullptr;
  const Node& sum = BeforeReshapes(reciprocal.input(1));
  return sum.primitive() == kReduce && sum.input(0) == powers.output() ? &product : nullptr;
}

}  // namespace

GraphOr DeferSoftmax(const GraphPtr& graph) {
  return RewriteNodes(
      graph, [](Rewriter&, const Node& node, const Values& in) -> std::optional<Values> {
        if (node.primitive() != kDot || in[0].dtype() != ComputeDType(in[0].dtype()) ||
            Least(in[0].dim(-1)) == 0 || Most(in[0].dim(-1)) <= Most(in[1].dim(-1)))
          return std::nullopt;
        const Node* old = Normalizing(node.input(0));
        const Node* product = old != nullptr && old->uses().size() == 1 &&
                                      std::ranges::count(node.graph().results, old->output()) == 0
                                  ? Normalizing(in[0])
                                  : nullptr;
        if (product == nullptr) return std::nullopt;
        const Value sums = prim::Dot(prim::Reshape(product->input(0), in[0].dims()), in[1]);
        const Value scales =
            prim::Reshape(product->input(1).node()->input(0), With(sums.dims(), -1, 1));
        return Values{prim::Elementwise(kMul, {sums, scales})};
      });
}

}  // namespace tracefuse
