#include "passes/normalize/inline_calls.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "graph/autodiff/autodiff.h"
#include "graph/autodiff/carried_gradient.h"
#include "graph/base/limits.h"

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

// Whether the node wraps x * sigmoid(...), as tf.nn.silu does. That custom gradient only saves
// memory, and equals the gradient of the ops.
bool WrapsSwish(const Node& node) {
  if (node.op() != "IdentityN" || node.inputs().size() < 2) return false;
  const Node& product = *SkipIdentities(node.input(0)).node();
  return product.op() == "Mul" &&
         SkipIdentities(product.input(0)) == SkipIdentities(node.input(1)) &&
         product.input(1).node()->op() == "Sigmoid";
}

// The node's outputs, behind an IdentityN that refuses a gradient. That reads the node's inputs
// too, since the custom gradient may join them where the ops do not, as it does round a Round.
Values WithoutGradient(Rewriter& rewriter, const Node& node, const Values& inputs, Values outputs) {
  NodeSpec spec{.name = Cat(node.name(), "/custom_gradient"),
                .op = "IdentityN",
                .def = FindOp("IdentityN"),
                .origin = node.origin()};
  std::vector<DType> dtypes;
  for (const Values* values : {&std::as_const(outputs), &inputs}) {
    for (const Value& value : *values) {
      if (!IsDifferentiable(value.dtype())) continue;
      spec.inputs.push_back(value);
      spec.types.push_back({dtypes.emplace_back(value.dtype())});
    }
  }
  if (dtypes.empty()) return outputs;
  spec.attrs = {{"T", dtypes}, {kForeignGradientAttr, node.attrs().String(kForeignGradientAttr)}};
  const Values guarded = rewriter.Append(std::move(spec));
  auto next = guarded.begin();
  for (Value& output : outputs) {
    if (IsDifferentiable(output.dtype())) output = *next++;
  }
  return outputs;
}

Values Expand(Rewriter& rewriter, const Graph& graph, const Values& arguments,
              const std::string& prefix, bool keeps_gradients) {
  const auto copy = [&](const Node& node, const Values& inputs) {
    // Unlike the node, its inputs can die one by one.
    if (node.op() == "IdentityN" && !(keeps_gradients && HasCarriedGradient(node.attrs())))
      return inputs;
    NodeSpec spec = WithInputs(node, inputs);
    spec.attrs.Erase(kForeignGradientAttr);
    if (!IsVariable(node)) spec.name.insert(0, prefix);
    if (!Bodies(spec.attrs).empty()) {
      absl::StatusOr<AttrMap> attrs = MapBodies(
          spec.attrs, [&](const GraphPtr& body) { return InlineCalls(body, keeps_gradients); });
      rewriter.Propagate(attrs.status());
      spec.attrs = std::move(attrs).value_or(AttrMap());
    }
    return rewriter.Append(std::move(spec));
  };
  return rewriter.Walk(graph, arguments, [&](const Node& node, const Values& inputs) {
    if (IsInlinable(node)) {
      // Exports wrap a model in several calls with these names, which say nothing.
      const bool is_nameless = node.name().starts_with(node.op());
      return Expand(rewriter, *node.attrs().Get<FunctionAttr>("f").body, inputs,
                    is_nameless ? prefix : prefix + node.name() + "/", keeps_gradients);
    }
    if (keeps_gradients && node.attrs().Find(kForeignGradientAttr) && !WrapsSwish(node))
      return WithoutGradient(rewriter, node, inputs, copy(node, inputs));
    return copy(node, inputs);
  });
}

}  // namespace

absl::Status CheckInlinedSize(const Graph& graph) {
  absl::flat_hash_map<const Graph*, int64_t> sizes;
  if (InlinedSize(graph, sizes) <= kMaxNodes) return absl::OkStatus();
  return InvalidArgument("with its calls inlined, the graph exceeds the limit of ", kMaxNodes,
                         " nodes");
}

GraphOr InlineCalls(const GraphPtr& graph, bool keeps_gradients) {
  Rewriter rewriter;
  return rewriter.Finish(
      Expand(rewriter, *graph, rewriter.CopyParameters(*graph), "", keeps_gradients));
}

}  // namespace tracefuse
