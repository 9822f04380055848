// Each node gets a kind and a stage. An edge between kinds, or one whose value decides a shape,
// leads to a later stage, so the nodes of one kind and stage form a cluster and the clusters have
// no cycle.
#include "passes/partition/cluster.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_join.h"
#include "graph/ir/clustered_graph.h"
#include "graph/ops/batching.h"
#include "graph/primitives/sizes.h"

namespace tracefuse {
namespace {

// Nothing for a node that runs on the host.
using Placement = std::optional<ClusterKind>;

bool IsFree(const Node& node) { return node.op() == "Const" || node.op() == "Placeholder"; }

bool IsStatic(const Value& value) { return value.shape().is_static(); }

bool HasRunTimeStaticInput(const Node& node) {
  return std::ranges::any_of(StaticInputs(node),
                             [&](int i) { return !prim::IsKnown(node.input(i)); });
}

bool CompilesWhole(const Graph& graph);

Placement Place(const Node& node) {
  const OpDef& def = *node.def();
  const Values outputs = node.outputs();
  const auto is_numeric = [](const Value& value) { return IsNumeric(value.dtype()); };
  const auto is_readable = [&](const Value& value) {
    return is_numeric(value) || value.constant() != nullptr;
  };
  if ((!def.decomposition && def.primitive == Primitive::kNone) ||
      !std::ranges::all_of(outputs, is_numeric) ||
      !std::ranges::all_of(node.inputs(), is_readable)) {
    return std::nullopt;
  }
  const bool varies = HasRunTimeStaticInput(node);
  const bool is_static = !varies && std::ranges::all_of(outputs, IsStatic) &&
                         std::ranges::all_of(node.inputs(), IsStatic);
  if (const std::vector<GraphPtr> bodies = Bodies(node.attrs()); !bodies.empty()) {
    const bool compiles = is_static && std::ranges::all_of(bodies, [](const GraphPtr& body) {
                            return CompilesWhole(*body);
                          });
    return compiles ? Placement(ClusterKind::kStatic) : std::nullopt;
  }
  if (is_static) return ClusterKind::kStatic;
  if (def.host_kernel) return std::nullopt;
  return !varies && IsRowwise(node) ? ClusterKind::kRows : ClusterKind::kDynamic;
}

bool CompilesWhole(const Graph& graph) {
  const auto is_plain = [](const Value& value) {
    return IsNumeric(value.dtype()) && IsStatic(value);
  };
  return std::ranges::all_of(graph.parameters, is_plain) &&
         std::ranges::all_of(graph.results, is_plain) &&
         std::ranges::all_of(graph.nodes(), [](const Node* node) {
           return IsFree(*node) || Place(*node) == ClusterKind::kStatic;
         });
}

NodeSpec CallSpec(std::string name, GraphPtr body, Values inputs, ClusterKind kind, int min_size) {
  const auto size =
      std::ranges::count_if(body->nodes(), [](const Node* node) { return !IsFree(*node); });
  Dims by_value;
  for (int i = 0; i < body->parameters.size(); ++i) {
    const auto decides_shape = [](const Use& use) {
      return std::ranges::count(StaticInputs(*use.user), use.operand) > 0;
    };
    if (kind != ClusterKind::kStatic &&
        std::ranges::any_of(body->parameters[i].node()->uses(), decides_shape)) {
      by_value.push_back(i);
    }
  }
  std::vector<DType> dtypes;
  for (const Value& result : body->results) dtypes.push_back(result.dtype());
  return {.name = name,
          .op = "PartitionedCall",
          .inputs = std::move(inputs),
          .attrs = {{"f", FunctionAttr{name, std::move(body)}},
                    {"Tout", std::move(dtypes)},
                    {kClusterKindAttr,
                     static_cast<int64_t>(size < min_size ? ClusterKind::kSmall : kind)},
                    {kClusterValuesAttr, std::move(by_value)}}};
}

class Clusterer {
 public:
  Clusterer(const Graph& old, int min_size)
      : old_(old), min_size_(min_size), infos_(old.nodes().size()) {}

  GraphOr Run() {
    for (const Node* node : old_.nodes()) Stage(*node);
    std::map<std::tuple<int, Placement, int>, std::vector<const Node*>> units;
    for (const Node* node : old_.nodes()) {
      if (IsFree(*node)) continue;
      const Info& info = infos_[node->id()];
      const bool is_shared = info.placement && info.placement != ClusterKind::kRows;
      units[{info.stage, info.placement, is_shared ? 0 : Leader(node->id())}].push_back(node);
    }
    results_.insert(old_.results.begin(), old_.results.end());
    const Values parameters = rewriter_.CopyParameters(old_);
    for (size_t i = 0; i < parameters.size(); ++i) values_[old_.parameters[i]] = parameters[i];
    for (const auto& [key, nodes] : units) {
      const Placement placement = std::get<Placement>(key);
      TRACEFUSE_RETURN_IF_ERROR(placement ? AddCluster(nodes, *placement) : AddHostNode(*nodes[0]));
    }
    return rewriter_.Finish(Translate(old_.results));
  }

 private:
  struct Info {
    Placement placement;
    int stage = 0;
    int leader = 0;  // Joins row-wise nodes that must have equally many rows.
  };

  int Leader(int id) {
    while (infos_[id].leader != id) id = infos_[id].leader = infos_[infos_[id].leader].leader;
    return id;
  }

  void Stage(const Node& node) {
    Info& info = infos_[node.id()];
    info.leader = node.id();
    if (IsFree(node)) return;
    info.placement = Place(node);
    const std::vector<int> static_inputs = StaticInputs(node);
    for (int i = 0; i < node.inputs().size(); ++i) {
      if (IsFree(*node.input(i).node())) continue;
      const Info& before = infos_[node.input(i).node()->id()];
      const bool cuts = !info.placement || before.placement != info.placement ||
                        std::ranges::count(static_inputs, i) > 0;
      info.stage = std::max(info.stage, before.stage + (cuts ? 1 : 0));
    }
    if (info.placement != ClusterKind::kRows) return;
    for (const Value& input : node.inputs()) {
      const Info& before = infos_[input.node()->id()];
      if (before.placement == info.placement && before.stage == info.stage) {
        infos_[Leader(input.node()->id())].leader = Leader(node.id());
      }
    }
  }

  Values Translate(Values values) {
    for (Value& value : values) {
      Value& known = values_[value];
      if (!known) known = rewriter_.Copy(*value.node(), {})[0];  // A constant.
      value = known;
    }
    return values;
  }

  absl::Status AddHostNode(const Node& node) {
    NodeSpec spec = WithInputs(node, Translate(node.inputs()));
    TRACEFUSE_ASSIGN_OR_RETURN(spec.attrs, MapBodies(spec.attrs, [&](const GraphPtr& body) {
                                 return Cluster(body, min_size_);
                               }));
    for (const Value& output : rewriter_.Append(std::move(spec)))
      values_[node.output(output.index())] = output;
    return absl::OkStatus();
  }

  absl::Status AddCluster(const std::vector<const Node*>& nodes, ClusterKind kind) {
    const absl::flat_hash_set<const Node*> members(nodes.begin(), nodes.end());
    Values inputs;
    Values outputs;
    GraphPtr body;
    {
      Rewriter inner;
      absl::flat_hash_map<Value, Value> local;
      absl::flat_hash_set<Value> escaping;
      Values results;
      for (const Node* node : nodes) {
        Values operands;
        for (const Value& input : node->inputs()) {
          Value& operand = local[input];
          if (!operand && input.constant() != nullptr) operand = inner.Copy(*input.node(), {})[0];
          if (!operand)
            operand = inner.Parameter(inputs.emplace_back(input).type(), input.node()->name());
          operands.push_back(operand);
        }
        for (const Use& use : node->uses()) {
          if (!members.contains(use.user)) escaping.insert(use.user->input(use.operand));
        }
        for (const Value& copy : inner.Copy(*node, operands)) {
          const Value output = node->output(copy.index());
          local[output] = copy;
          if (!escaping.contains(output) && !results_.contains(output)) continue;
          outputs.push_back(output);
          results.push_back(copy);
        }
      }
      TRACEFUSE_ASSIGN_OR_RETURN(body, inner.Finish(results));
    }
    const Values made = rewriter_.Emit(
        CallSpec(Cat("cluster_", count_++), body, Translate(inputs), kind, min_size_));
    for (size_t i = 0; i < outputs.size() && rewriter_.status().ok(); ++i)
      values_[outputs[i]] = made[i];
    return rewriter_.status();
  }

  const Graph& old_;
  int min_size_;
  int count_ = 0;
  std::vector<Info> infos_;
  Rewriter rewriter_;
  absl::flat_hash_set<Value> results_;
  absl::flat_hash_map<Value, Value> values_;
};

}  // namespace

GraphOr Cluster(const GraphPtr& graph, int min_size) {
  if (!CompilesWhole(*graph)) return Clusterer(*graph, min_size).Run();
  Rewriter rewriter;
  Values parameters = rewriter.CopyParameters(*graph);
  return rewriter.Finish(rewriter.Emit(
      CallSpec("cluster_0", graph, std::move(parameters), ClusterKind::kStatic, min_size)));
}

absl::Status CheckNeedsNoHost(const Graph& graph) {
  if (CompilesWhole(graph)) return absl::OkStatus();
  constexpr size_t kShown = 8;
  std::string nodes;
  size_t count = 0;
  std::vector<std::string> cuts;
  std::vector<bool> is_downstream(graph.nodes().size());
  for (const Node* node : graph.nodes()) {
    const bool follows = std::ranges::any_of(
        node->inputs(), [&](const Value& x) { return is_downstream[x.node()->id()]; });
    is_downstream[node->id()] = follows || (!IsFree(*node) && Place(*node) != ClusterKind::kStatic);
    if (follows || !is_downstream[node->id()] || ++count > kShown) continue;
    nodes += Cat("\n  ", *node);
    for (const Value& input : node->inputs()) {
      const std::string cut = Cat("--output ", input.node()->origin(),
                                  input.index() > 0 ? Cat(":", input.index()) : "");
      if (!IsFree(*input.node()) && std::ranges::count(cuts, cut) == 0) cuts.push_back(cut);
    }
  }
  if (count == 0)
    return InvalidArgument("an input or output is not numeric, so the graph needs the host");
  if (count > kShown) nodes += Cat("\n  and ", count - kShown, " more");
  return InvalidArgument("shapes depend on data from these nodes on, so they need the host:", nodes,
                         cuts.empty() ? "" : "\nTo stop before them, give ",
                         absl::StrJoin(cuts, " "));
}

}  // namespace tracefuse
