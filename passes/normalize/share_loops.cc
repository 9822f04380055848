#include "passes/normalize/share_loops.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "graph/autodiff/autodiff.h"

namespace tracefuse {
namespace {

bool IsRepetition(const Node& node) { return IsWhile(node) && node.attrs().Bool(kRepeatsLoopAttr); }

// The first loop that repeats this one, or null.
const Node* RepetitionOf(const Node& loop) {
  for (const Use& link : loop.uses()) {
    if (link.user->op() != "StopGradient") continue;
    for (const auto& [user, operand] : link.user->uses()) {
      const Values& all = user->inputs();
      if (IsRepetition(*user) && operand + 1 == all.size() && operand > loop.inputs().size() &&
          std::equal(loop.inputs().begin(), loop.inputs().end(), all.begin()))
        return user;
    }
  }
  return nullptr;
}

// The further state starts from constants alone, so it can be made anywhere.
Value MakeAgain(Rewriter& rewriter, const Value& start) {
  Values inputs = start.node()->inputs();
  for (Value& input : inputs) input = MakeAgain(rewriter, input);
  NodeSpec spec = WithInputs(*start.node(), inputs);
  spec.name += "/early";
  return rewriter.Append(std::move(spec))[start.index()];
}

}  // namespace

GraphOr ShareLoops(const GraphPtr& graph) {
  if (!Contains(*graph, IsRepetition)) return graph;
  absl::flat_hash_map<const Node*, Values> made_early;
  const auto rule = [&](Rewriter& rewriter, const Node& node,
                        Values inputs) -> std::optional<Values> {
    if (auto early = made_early.extract(&node)) return std::move(early.mapped());
    const Node* longer = IsWhile(node) ? RepetitionOf(node) : nullptr;
    if (longer == nullptr) return std::nullopt;
    for (size_t i = inputs.size(); i + 1 < longer->inputs().size(); ++i)
      inputs.push_back(MakeAgain(rewriter, longer->inputs()[i]));
    inputs.push_back(inputs[0]);
    NodeSpec spec = WithInputs(*longer, inputs);
    spec.attrs.Erase(kRepeatsLoopAttr);
    spec.attrs = rewriter.Checked(MapBodies(spec.attrs, ShareLoops));
    return made_early[longer] = rewriter.Append(std::move(spec));
  };
  return RewriteNodes(graph, rule);
}

}  // namespace tracefuse
