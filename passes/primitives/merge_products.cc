#include "passes/primitives/merge_products.h"

#include "absl/container/flat_hash_map.h"
#include "graph/primitives/evaluator.h"
#include "graph/primitives/primitive_ops.h"

namespace tracefuse {
namespace {

// Narrower slices would not start on a cache line.
constexpr int64_t kColumnMultiple = 16;

bool IsCandidate(const Node& node) {
  return node.primitive() == Primitive::kDot && node.output().rank() == 2 &&
         node.input(1).constant() != nullptr && node.output().dim(1) % kColumnMultiple == 0;
}

std::vector<const Node*> Siblings(const Node& product) {
  std::vector<const Node*> siblings;
  for (const auto& [user, operand] : product.input(0).node()->uses()) {
    if (operand == 0 && IsCandidate(*user) && user->input(0) == product.input(0))
      siblings.push_back(user);
  }
  return siblings;
}

}  // namespace

GraphOr MergeProducts(const GraphPtr& graph) {
  absl::flat_hash_map<const Node*, Value> slices;
  return RewriteNodes(
      graph,
      [&](Rewriter& rewriter, const Node& node, const Values& inputs) -> std::optional<Values> {
        if (!IsCandidate(node)) return std::nullopt;
        if (const auto slice = slices.extract(&node)) return Values{slice.mapped()};
        const std::vector<const Node*> siblings = Siblings(node);
        if (siblings.size() < 2) return std::nullopt;
        std::vector<Tensor> weights;
        for (const Node* sibling : siblings) weights.push_back(*sibling->input(1).constant());
        const auto joined =
            EvaluateOp({.op = "prim.concat", .attrs = {{"axis", int64_t{1}}}}, weights);
        rewriter.Propagate(joined.status());
        if (!joined.ok()) return std::nullopt;
        const Value all = prim::Dot(inputs[0], Constant((*joined)[0]));
        int64_t first = 0;
        for (const Node* sibling : siblings) {
          slices[sibling] = prim::Slice(all, {0, first}, {1, 1}, sibling->output().dims());
          first += sibling->output().dim(1);
        }
        return Values{slices.extract(&node).mapped()};
      });
}

}  // namespace tracefuse
