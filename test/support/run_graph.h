// Optimising and running the graphs of test/support/text_graph.h. Their output is the node `y`.
#pragma once

#include <algorithm>

#include "runtime/reference_compiler.h"
#include "test/support/text_graph.h"
#include "tracing/driver/binding.h"
#include "tracing/driver/callable.h"

namespace tracefuse::testing {

inline Tensor Int(int32_t value) { return Tensor::Scalar(value); }

// A start for graphs of integers.
inline constexpr char kNumbers[] = R"(
  n = Placeholder() dtype=int32 shape=shape[]
  zero = Const() value=int32[]{0}
  one = Const() value=int32[]{1}
  three = Const() value=int32[]{3}
  any = Const() value=int32[]{-1}
)";

// The inputs are the placeholders that `y` needs, in the text's order.
inline absl::StatusOr<GraphPtr> CutAtY(const Model& model) {
  TRACEFUSE_ASSIGN_OR_RETURN(const Binding binding, Bind(model, {.outputs = {"y"}}));
  return Cut(model, binding);
}

inline absl::StatusOr<Tensor> RunText(absl::string_view source, const std::vector<Tensor>& inputs,
                                      PipelineOptions options = {}) {
  options.jit.verify = true;
  TRACEFUSE_ASSIGN_OR_RETURN(const GraphPtr graph, CutAtY(Parse(source)));
  TRACEFUSE_ASSIGN_OR_RETURN(const auto callable,
                             Callable::Create({.graph = graph}, MakeReferenceCompiler(), options));
  TRACEFUSE_ASSIGN_OR_RETURN(const auto results, callable->Call(inputs));
  return results[0];
}

// For the shapes that the placeholders declare.
inline GraphPtr OptimizeText(absl::string_view source, const PipelineOptions& options = {}) {
  const PureGraph pure = Must(Normalize(*Must(CutAtY(Parse(source))), nullptr, options));
  std::vector<Argument> arguments;
  for (const Value& parameter : pure.graph->parameters) arguments.push_back({parameter.type()});
  return Must(Optimize(pure.graph, arguments, options));
}

// The ops other than constants and placeholders, in order, such as "Conv2D BiasAdd".
inline std::string OpsOf(const Graph& graph) {
  std::string ops;
  for (const Node* node : graph.nodes()) {
    if (node->op() != "Const" && node->op() != "Placeholder")
      ops += (ops.empty() ? "" : " ") + node->op();
  }
  return ops;
}

}  // namespace tracefuse::testing
