#include "passes/normalize/rotate_loops.h"

#include "graph/ops/seeding.h"
#include "passes/normalize/resolve_state.h"

namespace tracefuse {
namespace {

// `copied` names the graph if this is one of several copies of it.
Values Inlined(Rewriter& rewriter, const Graph& graph, const Values& arguments,
               const std::string& copied = "") {
  return rewriter.Walk(graph, arguments, [&](const Node& node, const Values& inputs) {
    NodeSpec spec = WithInputs(node, inputs);
    if (!copied.empty() && node.def()->is_stateful && !spec.attrs.Find(kCopyOfAttr)) {
      spec.attrs.Set(kCopyOfAttr, Cat(copied, "/", node.id()));
    }
    return rewriter.Append(std::move(spec));
  });
}

// A graph that takes the loop's state and then the verdict.
GraphOr OfStateAndVerdict(const Graph& cond,
                          absl::FunctionRef<Values(Rewriter&, const Values&, const Value&)> make) {
  Rewriter rewriter;
  const Values state = rewriter.CopyParameters(cond);
  const Value verdict = rewriter.Parameter(cond.results[0].type(), "goes_on");
  return rewriter.Finish(make(rewriter, state, verdict));
}

absl::StatusOr<Values> Rotate(Rewriter& rewriter, const Node& loop, const Values& inputs,
                              bool keep_random_ops) {
  const auto function = [&](const char* name) {
    return RotateLoops(loop.attrs().Get<FunctionAttr>(name).body, keep_random_ops);
  };
  TRACEFUSE_ASSIGN_OR_RETURN(const GraphPtr cond, function("cond"));
  TRACEFUSE_ASSIGN_OR_RETURN(const GraphPtr body, function("body"));
  const auto with_verdict = [&](Rewriter& into, Values state) {
    state.push_back(Inlined(into, *cond, state, loop.name())[0]);
    return state;
  };
  const auto read = [](Rewriter&, const Values&, const Value& verdict) { return Values{verdict}; };
  const auto advance = [&](Rewriter& into, const Values& state, const Value&) {
    return with_verdict(into, Inlined(into, *body, state));
  };
  TRACEFUSE_ASSIGN_OR_RETURN(const GraphPtr test, OfStateAndVerdict(*cond, read));
  TRACEFUSE_ASSIGN_OR_RETURN(const GraphPtr step, OfStateAndVerdict(*cond, advance));
  Values last = rewriter.Append(WhileSpec(loop, with_verdict(rewriter, inputs), test, step));
  last.pop_back();
  return last;
}

}  // namespace

GraphOr RotateLoops(const GraphPtr& graph, bool keep_random_ops) {
  const auto changes_state = [&](const Node& node) {
    return IsRandom(node.spec()) ? !keep_random_ops
                                 : node.def()->is_stateful && node.def()->has_effect;
  };
  const auto needs_it = [&](const Node& node) {
    return IsWhile(node) && Contains(*node.attrs().Get<FunctionAttr>("cond").body, changes_state);
  };
  if (!Contains(*graph, needs_it)) return graph;
  return RewriteNodes(
      graph,
      [&](Rewriter& rewriter, const Node& node, const Values& inputs) -> std::optional<Values> {
        if (!needs_it(node)) return std::nullopt;
        const absl::StatusOr<Values> outputs = Rotate(rewriter, node, inputs, keep_random_ops);
        rewriter.Propagate(outputs.status());
        return outputs.value_or(Values());
      });
}

}  // namespace tracefuse
