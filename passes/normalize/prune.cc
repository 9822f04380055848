#include "passes/normalize/prune.h"

#include <algorithm>
#include <map>

#include "absl/container/flat_hash_set.h"
#include "graph/base/status.h"
#include "graph/ir/op_def.h"
#include "graph/ir/signature.h"
#include "graph/ops/printing.h"
#include "passes/rewriting/edge_copier.h"
#include "passes/rewriting/rewriter.h"

namespace tracefuse {
namespace {

// The inputs that a graph's nodes need. A message is no reason to refuse a model, so this leaves
// out the text that an assertion would format, and printed data that depend on an unsupported op.
class NeededInputs {
 public:
  NeededInputs(const Graph& graph, absl::FunctionRef<bool(const Value&)> is_fed) : is_fed_(is_fed) {
    if (std::ranges::none_of(graph.nodes(), IsPrint, &Node::spec)) return;
    obstacles_.resize(graph.nodes().size());
    for (const Node* node : graph.nodes()) {
      if (node->op() == "StringFormat") continue;
      const Node*& obstacle = obstacles_[node->id()];
      if (node->def() == nullptr) obstacle = node;
      for (const Value& input : node->inputs()) obstacle = obstacle ? obstacle : ObstacleTo(input);
    }
  }

  // With a default Value for each that is not printed.
  Values Of(const Node& node) const {
    Values inputs = node.inputs();
    for (size_t i = node.op() == "Print" || node.op() == "Assert" ? 1 : 0; i < inputs.size(); ++i) {
      if (node.op() == "Assert") {
        const std::string& op = inputs[i].node()->op();
        if (op == "StringFormat" || op == "AsString") inputs[i] = inputs[0];
      } else if (ObstacleTo(inputs[i]) && (IsPrint(node.spec()) || node.op() == "StringFormat")) {
        inputs[i] = Value();
      }
    }
    return inputs;
  }

  // A node of an unsupported op that the value depends on, or null.
  const Node* ObstacleTo(const Value& value) const {
    const Node* obstacle = obstacles_.empty() ? nullptr : obstacles_[value.node()->id()];
    return obstacle != nullptr && !is_fed_(value) ? obstacle : nullptr;
  }

 private:
  absl::FunctionRef<bool(const Value&)> is_fed_;
  std::vector<const Node*> obstacles_;  // By node id. Empty if the graph prints nothing.
};

// Whether an op that we do not know is one of TensorFlow's that count as stateful, but leave no
// trace if nothing reads their results.
bool OnlyGivesResults(const Node& node) {
  constexpr std::string_view kPrefixes[] = {
      "HashTable", "LookupTableFind", "LookupTableSize", "MutableHashTable", "Random", "Timestamp"};
  return std::ranges::any_of(kPrefixes, [&](auto prefix) { return node.op().starts_with(prefix); });
}

// The passes before specialisation index into nodes that no builder has checked yet.
absl::Status CheckStructure(const Node& node) {
  if (node.def() == nullptr) return absl::OkStatus();
  size_t least = 0;
  bool has_list = false;
  for (const ArgDef& input : node.def()->inputs) {
    has_list = has_list || !input.count_attr.empty() || !input.type_list_attr.empty();
    least += input.type_list_attr.empty() ? 1 : 0;
  }
  const size_t given = node.inputs().size();
  if (given < least || (given > least && !has_list)) {
    return InvalidArgument(node, ": it takes ", least, " inputs, but has ", given);
  }
  TRACEFUSE_RETURN_IF_ERROR(WithContext(CheckAttrNames(*node.def(), node.attrs()), node));
  if (node.attrs().Find(kFaultAttr)) return absl::OkStatus();  // Its functions may be missing.
  const bool is_branch = IsIf(node) || IsCase(node);
  if (!is_branch && !IsWhile(node) && !IsCall(node)) return absl::OkStatus();

  const auto function = [&](const char* name) { return node.attrs().Get<FunctionAttr>(name).body; };
  std::vector<GraphPtr> bodies = Branches(node);
  if (!is_branch) bodies = {function(IsCall(node) ? "f" : "body")};
  const auto fits = [&](const GraphPtr& body, size_t results) {
    return body && body->parameters.size() == given - (is_branch ? 1 : 0) &&
           body->results.size() == results;
  };
  if (bodies.empty() ||
      (IsWhile(node) && (!fits(function("cond"), 1) || given != node.output_count())) ||
      !std::ranges::all_of(bodies,
                           [&](const GraphPtr& body) { return fits(body, node.output_count()); })) {
    return InvalidArgument(node, ": its functions do not match its ", given, " inputs and ",
                           node.output_count(), " outputs");
  }
  return absl::OkStatus();
}

std::vector<Feed> OwnFeeds(const Graph& graph) {
  std::vector<Feed> feeds;
  for (const Value& each : graph.parameters)
    feeds.push_back({each, each.type(), each.node()->name()});
  return feeds;
}

Value AddText(Graph& graph, std::string name, std::string text) {
  Tensor tensor(DType::kString, {});
  tensor.mutable_elements<std::string>()[0] = std::move(text);
  NodeSpec spec = ConstantSpec(std::move(tensor));
  spec.name = std::move(name);
  return graph.Add(std::move(spec))->output();
}

class Pruner {
 public:
  absl::StatusOr<GraphPtr> Run(const Graph& graph, const std::vector<Feed>& feeds,
                               const Values& fetches, const std::vector<Node*>& targets) {
    EdgeCopier copier(graph);
    Values fed;
    for (const Feed& feed : feeds) {
      Node* parameter =
          copier.graph().Add({.name = feed.name,
                              .op = "Placeholder",
                              .def = FindOp("Placeholder"),
                              .attrs = {{"dtype", feed.type.dtype}, {"shape", feed.type.shape}},
                              .types = {feed.type}});
      copier.Bind(fed.emplace_back(feed.value), parameter->output());
    }
    const auto is_fed = [&](const Value& value) { return copier.IsBound(value); };
    const std::vector<bool> needed = NeededNodes(graph, fetches, targets, is_fed);
    const NeededInputs needed_inputs(graph, is_fed);
    // A node that others wait for is there for what it does, and not only for what it gives.
    absl::flat_hash_set<const Node*> awaited(targets.begin(), targets.end());
    for (const Node* node : graph.nodes()) {
      if (!needed[node->id()]) continue;
      awaited.insert(node->control_inputs().begin(), node->control_inputs().end());
    }
    for (const Node* node : graph.nodes()) {
      if (!needed[node->id()]) continue;
      TRACEFUSE_RETURN_IF_ERROR(CheckStructure(*node));
      if (node->op() == "Placeholder")
        return InvalidArgument(*node, " needs a value, and none is fed");
      NodeSpec spec = node->spec();
      spec.inputs = needed_inputs.Of(*node);
      if (spec.inputs != node->inputs()) spec.attrs.Erase(spec.op == "Print" ? "U" : "T");
      for (int i = 0; i < spec.inputs.size(); ++i) {
        if (spec.inputs[i]) continue;
        const Node& obstacle = *needed_inputs.ObstacleTo(node->input(i));
        spec.inputs[i] = AddText(copier.graph(), Cat(node->name(), "/note.", i),
                                 Cat("<", obstacle.op(), " is not supported>"));
      }
      if (spec.def == nullptr && !OnlyGivesResults(*node) &&
          (awaited.contains(node) || TakesResource(*node))) {
        spec.attrs.Set(kMayActAttr, true);
      }
      if (spec.def != nullptr && !Bodies(spec.attrs).empty()) {
        TRACEFUSE_ASSIGN_OR_RETURN(spec.attrs, MapBodies(spec.attrs, [&](const GraphPtr& body) {
                                     return Function(*body);
                                   }));
      }
      copier.Add(*node, std::move(spec));
    }
    return std::move(copier).Finish(fed, fetches);
  }

  absl::StatusOr<GraphPtr> Function(const Graph& body) {
    if (const auto found = pruned_.find(&body); found != pruned_.end()) return found->second;
    TRACEFUSE_ASSIGN_OR_RETURN(GraphPtr pruned,
                               Run(body, OwnFeeds(body), body.results, body.effects));
    return pruned_[&body] = pruned;
  }

 private:
  absl::flat_hash_map<const Graph*, GraphPtr> pruned_;
};

}  // namespace

std::vector<bool> NeededNodes(const Graph& graph, const Values& fetches,
                              const std::vector<Node*>& targets,
                              absl::FunctionRef<bool(const Value&)> is_fed) {
  std::vector<bool> needed(graph.nodes().size());
  std::vector<const Node*> todo;
  const auto need = [&](const Node* node) {
    if (!needed[node->id()]) todo.push_back(node);
    needed[node->id()] = true;
  };
  const auto need_values = [&](const Values& values) {
    for (const Value& value : values) {
      if (value && !is_fed(value)) need(value.node());
    }
  };
  const auto need_nodes = [&](const std::vector<Node*>& nodes) {
    for (const Node* node : nodes) {
      if (node->output_count() != 1 || !is_fed(node->output())) need(node);
    }
  };
  const NeededInputs needed_inputs(graph, is_fed);
  need_values(fetches);
  need_nodes(targets);
  while (!todo.empty()) {
    const Node* node = todo.back();
    todo.pop_back();
    need_values(needed_inputs.Of(*node));
    need_nodes(node->control_inputs());
  }
  return needed;
}

absl::StatusOr<GraphPtr> Prune(const Graph& graph, const std::vector<Feed>& feeds,
                               const Values& fetches, const std::vector<Node*>& targets) {
  return Pruner().Run(graph, feeds, fetches, targets);
}

absl::StatusOr<GraphPtr> Prune(const Graph& graph) { return Pruner().Function(graph); }

std::vector<UnsupportedOp> UnsupportedOps(const Graph& graph) {
  std::map<std::string, std::string> nodes;
  ForEachNestedNode(graph, [&](const Node& node) {
    if (node.def() == nullptr && FindOp(node.op()) == nullptr)
      nodes.emplace(node.op(), node.origin());
  });
  std::vector<UnsupportedOp> ops;
  for (const auto& [op, node] : nodes) ops.push_back({op, node});
  return ops;
}

absl::Status CheckSupported(const Graph& graph) {
  if (const std::vector<UnsupportedOp> ops = UnsupportedOps(graph); !ops.empty()) {
    std::string message = Cat("the outputs need ", ops.size(),
                              ops.size() == 1 ? " op that is" : " ops that are", " not supported:");
    for (const auto& [op, node] : ops) message += Cat("\n  ", op, ", as in node '", node, "'");
    return absl::UnimplementedError(
        message + "\nFeed a tensor after them, or ask for an output before them.");
  }
  absl::Status status;
  ForEachNestedNode(graph, [&](const Node& node) {
    if (node.attrs().Find(kFaultAttr)) {
      status.Update(InvalidArgument(node, ": ", node.attrs().String(kFaultAttr)));
    } else if (node.def() == nullptr) {
      status.Update(InvalidArgument(node, ": a file cannot hold this op"));
    }
  });
  return status;
}

}  // namespace tracefuse
