// The one walk by which a graph is copied. Inlining, passes, gradients and batching are its rules.
#pragma once

#include <optional>
#include <vector>

#include "graph/ir/builder.h"

namespace tracefuse {

// Asks `rule` what each node's outputs become, given what its inputs have become, and returns what
// the results have become. `arguments` stand for the parameters.
//
// The rule takes (const Node&, const std::vector<T>&). If it gives std::nullopt, the walk ends and
// the results are default values, as is any output that the rule leaves out.
template <typename T, typename Rule>
std::vector<T> Transform(const Graph& graph, const std::vector<T>& arguments, const Rule& rule) {
  std::vector<std::vector<T>> outputs(graph.nodes().size());
  for (size_t i = 0; i < arguments.size(); ++i)
    outputs[graph.parameters[i].node()->id()] = {arguments[i]};
  const auto translate = [&](const Values& values) {
    std::vector<T> made;
    made.reserve(values.size());
    for (const Value& value : values) {
      const bool is_made = value && value.index() < outputs[value.node()->id()].size();
      made.push_back(is_made ? outputs[value.node()->id()][value.index()] : T());
    }
    return made;
  };
  for (const Node* node : graph.nodes()) {
    if (!outputs[node->id()].empty()) continue;
    std::optional<std::vector<T>> made = rule(*node, translate(node->inputs()));
    if (!made) return std::vector<T>(graph.results.size());
    outputs[node->id()] = *std::move(made);
  }
  return translate(graph.results);
}

// `values` for such a rule to give, unless the current builder has failed.
template <typename T>
std::optional<T> IfSound(T values) {
  return Builder::Current().status().ok() ? std::optional(std::move(values)) : std::nullopt;
}

// The same op on other inputs, without control edges.
NodeSpec WithInputs(const Node& node, Values inputs);

// A graph that a function has added its ops to. Its last parameters stand for `captures`.
struct NestedGraph {
  GraphPtr graph;  // Null after a failure, which the enclosing builder then holds.
  Values captures;
};

// Runs `function` in a builder of its own, on parameters like `arguments`.
NestedGraph BuildNested(Builder::Mode mode, const Values& arguments,
                        absl::FunctionRef<Values(const Values&)> function);

}  // namespace tracefuse
