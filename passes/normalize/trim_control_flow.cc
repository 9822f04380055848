#include "passes/normalize/trim_control_flow.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"

namespace tracefuse {
namespace {

using Mask = std::vector<bool>;

bool IsTrimmable(const Node& node) {
  return (IsWhile(node) || IsIf(node) || IsCase(node)) && !node.attrs().Find(kFaultAttr);
}

const Graph& Function(const Node& node, const char* name) {
  return *node.attrs().Get<FunctionAttr>(name).body;
}

Values Kept(const Values& values, const Mask& mask, size_t first = 0) {
  Values kept(values.begin(), values.begin() + static_cast<ptrdiff_t>(first));
  for (size_t i = 0; i < mask.size(); ++i) {
    if (mask[i]) kept.push_back(values[first + i]);
  }
  return kept;
}

// Liveness only grows, so each value is visited once, whatever the nesting.
class Liveness {
 public:
  explicit Liveness(const Graph& top) {
    ForEachNestedNode(top, [&](const Node& node) {
      if (HasEffect(node)) todo_.push_back(&node);
      if (IsTrimmable(node)) Link(node);
      for (const GraphPtr& body :
           IsTrimmable(node) ? std::vector<GraphPtr>() : Bodies(node.attrs())) {
        pending_.insert(pending_.end(), body->results.begin(), body->results.end());
      }
    });
    pending_.insert(pending_.end(), top.results.begin(), top.results.end());
    while (!todo_.empty() || !pending_.empty()) todo_.empty() ? VisitValue() : VisitNode();
  }

  bool Has(const Node& node) const { return nodes_.contains(&node); }
  Mask Of(const Values& values) const {
    Mask mask;
    for (const Value& value : values) mask.push_back(values_.contains(value));
    return mask;
  }

 private:
  void Link(const Node& node) {
    const int first = IsWhile(node) ? 0 : 1;
    for (const GraphPtr& body : Bodies(node.attrs())) {
      for (int i = 0; i < body->parameters.size(); ++i) {
        implied_[body->parameters[i]].push_back(IsWhile(node) ? node.output(i)
                                                              : node.input(first + i));
      }
      if (IsWhile(node) && body.get() != &Function(node, "body")) continue;
      for (int i = 0; i < node.output_count(); ++i)
        implied_[node.output(i)].push_back(body->results[i]);
    }
    for (int i = 0; IsWhile(node) && i < node.output_count(); ++i)
      implied_[node.output(i)].push_back(node.input(i));
  }

  void VisitValue() {
    const Value value = pending_.back();
    pending_.pop_back();
    if (!values_.insert(value).second) return;
    todo_.push_back(value.node());
    if (const auto found = implied_.find(value); found != implied_.end()) {
      pending_.insert(pending_.end(), found->second.begin(), found->second.end());
    }
  }

  void VisitNode() {
    const Node& node = *todo_.back();
    todo_.pop_back();
    if (!nodes_.insert(&node).second) return;
    if (!IsTrimmable(node)) {
      pending_.insert(pending_.end(), node.inputs().begin(), node.inputs().end());
    } else {
      pending_.push_back(IsWhile(node) ? Function(node, "cond").results[0] : node.input(0));
    }
  }

  absl::flat_hash_map<Value, Values> implied_;
  absl::flat_hash_set<Value> values_;
  absl::flat_hash_set<const Node*> nodes_;
  Values pending_;
  std::vector<const Node*> todo_;
};

GraphOr Trim(const Graph& graph, const Mask& parameters, const Mask& results, const Liveness& live);

Values TrimNode(Rewriter& rewriter, const Node& node, const Values& inputs, const Liveness& live) {
  const Mask outputs = live.Of(node.outputs());
  const bool is_loop = IsWhile(node);
  const std::vector<GraphPtr> old = is_loop
                                        ? std::vector{node.attrs().Get<FunctionAttr>("cond").body,
                                                      node.attrs().Get<FunctionAttr>("body").body}
                                        : Branches(node);
  Mask operands = is_loop ? outputs : Mask(inputs.size() - 1);
  for (const GraphPtr& branch : is_loop ? std::vector<GraphPtr>() : old) {
    const Mask read = live.Of(branch->parameters);
    for (size_t i = 0; i < read.size(); ++i) operands[i] = operands[i] || read[i];
  }
  std::vector<GraphPtr> bodies;
  for (const GraphPtr& body : old) {
    GraphOr trimmed = Trim(*body, operands, is_loop && bodies.empty() ? Mask{true} : outputs, live);
    rewriter.Propagate(trimmed.status());
    if (!trimmed.ok()) return {};
    bodies.push_back(*std::move(trimmed));
  }
  const Values made =
      rewriter.Append(is_loop ? WhileSpec(node, Kept(inputs, operands), bodies[0], bodies[1])
                              : BranchSpec(node, IsIf(node), Kept(inputs, operands, 1), bodies));
  Values all(outputs.size());
  for (size_t i = 0, next = 0; i < all.size(); ++i) {
    if (outputs[i]) all[i] = made[next++];
  }
  return all;
}

GraphOr Trim(const Graph& graph, const Mask& parameters, const Mask& results,
             const Liveness& live) {
  Rewriter rewriter;
  Values arguments(parameters.size());
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Value& old = graph.parameters[i];
    if (parameters[i]) arguments[i] = rewriter.Parameter(old.type(), old.node()->name());
  }
  const Values values =
      rewriter.Walk(graph, arguments, [&](const Node& node, const Values& inputs) {
        if (!live.Has(node)) return Values(node.output_count());
        return IsTrimmable(node) ? TrimNode(rewriter, node, inputs, live)
                                 : rewriter.Copy(node, inputs);
      });
  return rewriter.Finish(Kept(values, results));
}

}  // namespace

GraphOr TrimControlFlow(const GraphPtr& graph) {
  if (!Contains(*graph, IsTrimmable)) return graph;
  return Trim(*graph, Mask(graph->parameters.size(), true), Mask(graph->results.size(), true),
              Liveness(*graph));
}

}  // namespace tracefuse
