#include "passes/rewriting/verify.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "passes/rewriting/rewriter.h"

namespace tracefuse {
namespace {

bool IsIn(const Graph& graph, const Value& value) {
  return value.node() != nullptr && &value.node()->graph() == &graph &&
         value.index() < value.node()->output_count();
}

// Calls `check` with each node, and whether its graph lists it as a parameter and as an effect.
absl::Status CheckNodes(const Graph& top,
                        absl::FunctionRef<absl::Status(const Node&, bool, bool)> check) {
  absl::Status status;
  absl::flat_hash_set<const Node*> parameters;
  absl::flat_hash_set<const Node*> effects;
  ForEachNestedNode(top, [&](const Node& node) {
    if (const Graph& graph = node.graph(); node.id() == 0) {
      for (const Value& parameter : graph.parameters) parameters.insert(parameter.node());
      effects.insert(graph.effects.begin(), graph.effects.end());
      if (!std::ranges::all_of(graph.results,
                               [&](const Value& result) { return IsIn(graph, result); })) {
        status.Update(absl::InternalError("a result is not a value of its graph"));
      }
    }
    if (status.ok())
      status = WithContext(check(node, parameters.contains(&node), effects.contains(&node)), node);
  });
  return status;
}

}  // namespace

absl::Status VerifyStructure(const Graph& graph) {
  return CheckNodes(graph, [](const Node& node, bool is_parameter, bool) {
    for (const Value& input : node.inputs()) {
      if (!IsIn(node.graph(), input))
        return absl::InternalError("an input is not a value of its graph");
      if (input.node()->id() >= node.id() && !input.node()->op().ends_with("NextIteration")) {
        return absl::InternalError("an input comes after it");
      }
    }
    if (is_parameter == (node.op() == "Placeholder")) return absl::OkStatus();
    return absl::InternalError("the parameters are not just the placeholders");
  });
}

absl::Status VerifyTypes(const Graph& graph) {
  Rewriter checker;
  return CheckNodes(graph, [&](const Node& node, bool is_parameter, bool is_effect) {
    if (HasEffect(node) && !is_effect) return absl::InternalError("its effect is not listed");
    if (is_parameter) return absl::OkStatus();
    NodeSpec spec = WithInputs(node, node.inputs());
    if (!checker.Infer(spec)) return checker.TakeStatus();
    const auto agree = [](const Type& a, const Type& b) {
      return a.dtype == b.dtype && Refine(a.shape, b.shape);
    };
    if (std::ranges::equal(spec.types, node.spec().types, agree)) return absl::OkStatus();
    return absl::InternalError("its types contradict its shape rule");
  });
}

}  // namespace tracefuse
