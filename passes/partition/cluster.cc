// Each node gets a kind and a stage. An edge between kinds, or one whose value decides a shape,
// leads to a later stage, so the nodes of one kind and stage form a cluster and the clusters have
// no cycle. Three things keep clusters from being cut needlessly:
//
// - Arithmetic on shapes alone needs no later stage: it folds when its cluster is specialised.
// - Light work on a dynamic cluster's results, such as on a norm's statistics, stays in that.
// - What is left of constants alone, such as dequantising weights, is copied to its readers.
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
#include "graph/ops/shape_rules.h"
#include "graph/primitives/sizes.h"

namespace tracefuse {
namespace {

// Nothing for a node that runs on the host.
using Placement = std::optional<ClusterKind>;

// In elements. Compiling this much again for each shape costs next to nothing.
constexpr int64_t kMostLightElements = 4096;
// In ops on constants. It bounds what each reader copies.
constexpr int kMostCopiedDepth = 16;

bool IsFree(const Node& node) { return node.op() == "Const" || node.op() == "Placeholder"; }

bool IsStatic(const Value& value) { return value.shape().is_static(); }

bool HasRunTimeStaticInput(const Node& node) {
  return std::ranges::any_of(StaticInputs(node),
                             [&](int i) { return !prim::IsKnown(node.input(i)); });
}

bool ReadsOnlyShapes(const Node& node) {
  return node.op() == "Shape" || node.op() == "ShapeN" || node.op() == "Size" ||
         node.op() == "Rank";
}

// By node id: those whose values some shape in the graph follows from.
std::vector<bool> ShapeDeciders(const Graph& graph) {
  std::vector<bool> decides(graph.nodes().size());
  for (size_t id = decides.size(); id-- > 0;) {
    const Node& node = *graph.nodes()[id];
    if (IsFree(node)) continue;
    for (const int position : StaticInputs(node)) decides[node.input(position).node()->id()] = true;
    if (!decides[id] || ReadsOnlyShapes(node)) continue;
    for (const Value& input : node.inputs()) decides[input.node()->id()] = true;
  }
  return decides;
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
  if (kind != ClusterKind::kStatic) {
    const std::vector<bool> decides = ShapeDeciders(*body);
    for (int i = 0; i < body->parameters.size(); ++i) {
      if (decides[body->parameters[i].node()->id()]) by_value.push_back(i);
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
    results_.insert(old_.results.begin(), old_.results.end());
    std::map<std::tuple<int, Placement, int>, std::vector<const Node*>> units;
    for (const Node* node : old_.nodes()) {
      const Info& info = infos_[node->id()];
      if (IsFree(*node) || (info.copied_depth > 0 && !LeavesClusters(*node))) continue;
      const bool is_shared = info.placement && info.placement != ClusterKind::kRows;
      units[{info.stage, info.placement, is_shared ? 0 : Leader(node->id())}].push_back(node);
    }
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
    bool follows_from_shapes = false;
    int copied_depth = 0;  // If it is copied to its readers: the longest chain of ops that takes.
  };

  const Info& InfoOf(const Value& x) const { return infos_[x.node()->id()]; }

  int Leader(int id) {
    while (infos_[id].leader != id) id = infos_[id].leader = infos_[infos_[id].leader].leader;
    return id;
  }

  static bool IsPlain(const Node& node) {
    return Bodies(node.attrs()).empty() && !node.def()->has_effect;
  }

  static bool FitsIn(const Values& values, int64_t elements) {
    return std::ranges::all_of(
        values, [&](const Value& x) { return IsStatic(x) && ElementCount(x.dims()) <= elements; });
  }

  bool FollowsFromShapes(const Node& node) const {
    const auto follows = [&](const Value& x) { return InfoOf(x).follows_from_shapes; };
    const auto is_known = [&](const Value& x) { return follows(x) || x.constant() != nullptr; };
    return ReadsOnlyShapes(node) || (IsPlain(node) && std::ranges::any_of(node.inputs(), follows) &&
                                     std::ranges::all_of(node.inputs(), is_known) &&
                                     FitsIn(node.outputs(), kMaxFollowedElements));
  }

  bool IsLightAfterDynamic(const Node& node) const {
    const auto is_dynamic = [&](const Value& x) {
      return InfoOf(x).placement == ClusterKind::kDynamic;
    };
    return IsPlain(node) && std::ranges::any_of(node.inputs(), is_dynamic) &&
           FitsIn(node.inputs(), kMostLightElements) && FitsIn(node.outputs(), kMostLightElements);
  }

  int CopiedDepth(const Node& node) const {
    int depth = 1;
    for (const Value& input : node.inputs()) {
      if (input.constant() == nullptr && InfoOf(input).copied_depth == 0) return 0;
      depth = std::max(depth, InfoOf(input).copied_depth + 1);
    }
    // What has not folded though a shape depends on it must be run first.
    const bool decides_shape = std::ranges::any_of(node.uses(), [](const Use& use) {
      return std::ranges::count(StaticInputs(*use.user), use.operand) > 0;
    });
    return IsPlain(node) && !decides_shape && depth <= kMostCopiedDepth ? depth : 0;
  }

  // Whether the host or the caller reads it.
  bool LeavesClusters(const Node& node) const {
    return std::ranges::any_of(node.uses(),
                               [&](const Use& use) { return !infos_[use.user->id()].placement; }) ||
           std::ranges::any_of(node.outputs(),
                               [&](const Value& x) { return results_.contains(x); });
  }

  void Stage(const Node& node) {
    Info& info = infos_[node.id()];
    info.leader = node.id();
    if (IsFree(node)) return;
    info.placement = Place(node);
    info.follows_from_shapes = info.placement && FollowsFromShapes(node);
    if (info.placement == ClusterKind::kStatic) {
      info.copied_depth = CopiedDepth(node);
      if (IsLightAfterDynamic(node)) info.placement = ClusterKind::kDynamic;
    }
    const std::vector<int> static_inputs = StaticInputs(node);
    for (int i = 0; i < node.inputs().size(); ++i) {
      if (IsFree(*node.input(i).node())) continue;
      const Info& before = InfoOf(node.input(i));
      if (before.copied_depth > 0 && info.placement) continue;
      const bool cuts = !info.placement || before.placement != info.placement ||
                        (std::ranges::count(static_inputs, i) > 0 && !before.follows_from_shapes);
      info.stage = std::max(info.stage, before.stage + (cuts ? 1 : 0));
    }
    if (info.placement != ClusterKind::kRows) return;
    for (const Value& input : node.inputs()) {
      const Info& before = InfoOf(input);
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

  // `nodes`, and the ops on constants that they read, in the graph's order.
  std::vector<const Node*> WithCopies(std::vector<const Node*> nodes) const {
    absl::flat_hash_set<const Node*> known(nodes.begin(), nodes.end());
    for (size_t i = 0; i < nodes.size(); ++i) {
      for (const Value& input : nodes[i]->inputs()) {
        if (InfoOf(input).copied_depth > 0 && known.insert(input.node()).second)
          nodes.push_back(input.node());
      }
    }
    std::ranges::sort(nodes, {}, &Node::id);
    return nodes;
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
      for (const Node* node : WithCopies(nodes)) {
        Values operands;
        for (const Value& input : node->inputs()) {
          Value& operand = local[input];
          if (!operand && input.constant() != nullptr) operand = inner.Copy(*input.node(), {})[0];
          if (!operand)
            operand = inner.Parameter(inputs.emplace_back(input).type(), input.node()->name());
          operands.push_back(operand);
        }
        const bool is_own = members.contains(node);
        for (const Use& use : node->uses()) {
          if (is_own && !members.contains(use.user)) escaping.insert(use.user->input(use.operand));
        }
        for (const Value& copy : inner.Copy(*node, operands)) {
          const Value output = node->output(copy.index());
          local[output] = copy;
          if (!is_own || (!escaping.contains(output) && !results_.contains(output))) continue;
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
