#include "passes/inline_calls.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "graph/limits.h"

namespace tracefuse {
namespace {

int64_t InlinedSize(const Graph& graph, absl::flat_hash_map<const Graph*, int64_t>& sizes) {
  if (const auto found = sizes.find(&graph); found != sizes.end()) return found->second;
  int64_t size = std::ssize(graph.nodes());
  for (const Node* node : graph.nodes()) {
    for (const GraphPtr& body : Bodies(node->attrs())) size += InlinedSize(*body, sizes);
  }
  return sizes[&graph] = std::min(size, kMaxNodes + 1);
}

bool IsInlinable(const Node& node) {
  return IsCall(node) && node.def() != nullptr && !node.attrs().Find(kFaultAttr);
}

Values Expand(Rewriter& rewriter, const Graph& graph, const Values& arguments,
              const std::string& prefix) {
  return rewriter.Walk(graph, arguments, [&](const Node& node, const Values& inputs) {
    if (IsInlinable(node)) {
      // Exports wrap a model in several calls with these names, which say nothing.
      const bool is_nameless = node.name().starts_with(node.op());
      return Expand(rewriter, *node.attrs().Get<FunctionAttr>("f").body, inputs,
                    is_nameless ? prefix : prefix + node.name() + "/");
    }
    // Unlike the node, its inputs can die one by one.
    if (node.op() == "IdentityN") return inputs;
    NodeSpec spec = Rewriter::SpecOf(node, inputs);
    if (!IsVariable(node)) spec.name.insert(0, prefix);
    if (!Bodies(spec.attrs).empty()) {
      absl::StatusOr<AttrMap> attrs = MapBodies(spec.attrs, InlineCalls);
      rewriter.Propagate(attrs.status());
      spec.attrs = std::move(attrs).value_or(AttrMap());
    }
    return rewriter.Append(std::move(spec));
  });
}

}  // namespace

absl::Status CheckInlinedSize(const Graph& graph) {
  absl::flat_hash_map<const Graph*, int64_t> sizes;
  if (InlinedSize(graph, sizes) <= kMaxNodes) return absl::OkStatus();
  return InvalidArgument("with its calls inlined, the graph exceeds the limit of ", kMaxNodes,
                         " nodes");
}

GraphOr InlineCalls(const GraphPtr& graph) {
  Rewriter rewriter;
  return rewriter.Finish(Expand(rewriter, *graph, rewriter.CopyParameters(*graph), ""));
}

}  // namespace tracefuse
