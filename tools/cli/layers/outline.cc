#include "tools/cli/layers/outline.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "graph/base/limits.h"
#include "graph/base/size.h"
#include "graph/ir/op_def.h"
#include "graph/ir/walk.h"
#include "tools/cli/graph_dot.h"
#include "tools/cli/graph_text.h"

namespace tracefuse::cli {
namespace {

using Op = Outline::Op;
using Role = Outline::Role;

enum class Detail : uint8_t { kStored, kPass, kLayers };

// It bounds the work on a long chain of arithmetic on weights.
constexpr size_t kMostWeightsOfValue = 16;

bool IsAmong(const std::string& op, std::initializer_list<absl::string_view> ops) {
  return std::ranges::count(ops, op) > 0;
}

bool IsCopy(const Node& node) {
  return node.inputs().size() == 1 && IsAmong(node.op(), {"Identity", "EnsureShape", "Snapshot"});
}

// What the value is a copy of.
Value Source(Value value) {
  while (IsCopy(*value.node())) value = value.node()->input(0);
  return value;
}

template <typename T>
void AddOnce(std::vector<T>& list, const T& element) {
  if (std::ranges::count(list, element) == 0) list.push_back(element);
}

// An importer notes the op of its format at the start of a location: "(Conv)", "(add at f.py:3)".
std::string OpInFile(const Node& node) {
  const std::string& location = node.spec().location;
  return location.starts_with('(') ? location.substr(1, location.find_first_of(" )") - 1)
                                   : node.op();
}

class Outliner {
 public:
  Outliner(const GraphPtr& graph, Detail detail, const OpenModel* model = nullptr)
      : detail_(detail), model_(model), outline_{graph} {
    if (model == nullptr) return;
    for (const FileNode& node : model->model().file_nodes) file_nodes_.emplace(node.name, &node);
  }

  Outline Stored(const std::vector<bool>& shown) && {
    AddNodes(*outline_.graph, shown, -1, "");
    Connect();
    return std::move(outline_);
  }

  Outline Between() && {
    const Graph& graph = *outline_.graph;
    const Binding& binding = model_->binding();
    for (size_t i = 0; i < graph.parameters.size(); ++i) {
      const Value& x = graph.parameters[i];
      op_of_[x.node()] = std::ssize(outline_.ops);
      AddPort(Role::kInput, x, i < binding.inputs.size() ? &binding.inputs[i] : nullptr).outputs = {
          x};
    }
    AddNodes(graph, DataNodes(graph), -1, "");
    Connect();
    for (size_t i = 0; i < graph.results.size(); ++i) {
      const Value& y = graph.results[i];
      Read(AddPort(Role::kOutput, y, i < binding.outputs.size() ? &binding.outputs[i] : nullptr),
           y);
    }
    for (const Op& op : outline_.ops) {
      for (const Outline::Input& input : op.inputs) {
        if (input.op >= 0 && input.value) AddOnce(outline_.ops[input.op].outputs, input.value);
      }
    }
    AdoptStrays();
    return std::move(outline_);
  }

 private:
  // Without an endpoint, it is state.
  Op& AddPort(Role role, const Value& value, const Endpoint* endpoint) {
    const bool is_input = role == Role::kInput;
    const std::string name = endpoint != nullptr ? endpoint->name : Source(value).name();
    Type type = value.type();
    if (endpoint != nullptr)
      type.shape = Refine(type.shape, endpoint->type.shape).value_or(type.shape);
    if (is_input && endpoint != nullptr && !endpoint->dim_names.empty()) type = endpoint->type;
    const char* state = is_input ? "state" : "next state";
    return outline_.ops.emplace_back(
        Op{.role = role,
           .name = name,
           .type = endpoint == nullptr ? state
                   : is_input          ? "input"
                                       : "output",
           .label = name,
           .declared = endpoint != nullptr ? WithDimNames(type, endpoint->dim_names) : Cat(type)});
  }

  // By node id: those that the results need, and that work on what the parameters hold.
  std::vector<bool> DataNodes(const Graph& graph) {
    std::vector<bool> has_data(graph.nodes().size());
    for (const Value& parameter : graph.parameters) has_data[parameter.node()->id()] = true;
    for (const Node* node : graph.nodes()) {
      if (IsAmong(node->op(), {"Shape", "ShapeN", "Size", "Rank"})) continue;
      const bool draws = node->def() != nullptr && node->def()->is_stateful && !IsVariable(*node) &&
                         !TakesResource(*node);
      if (draws || std::ranges::any_of(node->inputs(),
                                       [&](const Value& x) { return has_data[x.node()->id()]; }))
        has_data[node->id()] = true;
      if (has_data[node->id()]) continue;
      std::vector<const Node*> weights;
      if (IsWeight(*node)) weights = {node};
      for (const Value& input : node->inputs()) {
        for (const Node* weight : weights_of_[input.node()]) {
          if (weights.size() < kMostWeightsOfValue) AddOnce(weights, weight);
        }
      }
      weights_of_[node] = std::move(weights);
    }
    std::vector<bool> is_needed(has_data.size());
    for (const Value& result : graph.results) is_needed[result.node()->id()] = true;
    for (size_t id = has_data.size(); id-- > 0;) {
      const Node& node = *graph.nodes()[id];
      has_data[id] = has_data[id] && is_needed[id];
      for (const Value& input : has_data[id] ? node.inputs() : Values())
        is_needed[input.node()->id()] = true;
      if (IsCopy(node)) has_data[id] = false;
    }
    return has_data;
  }

  void AddNodes(const Graph& graph, const std::vector<bool>& shown, int owner,
                const std::string& body_name) {
    absl::flat_hash_map<std::string, int> by_origin;
    for (const Node* node : graph.nodes()) {
      if (!shown[node->id()] || !IsDrawn(*node) || op_of_.contains(node)) continue;
      int index = static_cast<int>(outline_.ops.size());
      if (detail_ == Detail::kLayers)
        index = by_origin.emplace(node->origin(), index).first->second;
      if (index == outline_.ops.size()) AddOp(*node, owner, body_name);
      op_of_[node] = index;
      members_.push_back(node);
      for (const auto& [name, attr] : node->attrs()) {
        for (const GraphPtr& body : Bodies({{name, attr}})) {
          if (!bodies_.insert(body.get()).second || IsPartOf(*body, *node)) continue;
          AddNodes(*body,
                   detail_ == Detail::kStored ? std::vector(body->nodes().size(), true)
                                              : DataNodes(*body),
                   index, IsCall(*node) ? "" : name);
        }
      }
    }
  }

  // Whether the body is only how an importer has spelt the node, as the loop of an LSTM is.
  bool IsPartOf(const Graph& body, const Node& node) const {
    return detail_ == Detail::kLayers && std::ranges::all_of(body.nodes(), [&](const Node* inner) {
             return inner->inputs().empty() || inner->origin() == node.origin();
           });
  }

  void AddOp(const Node& node, int owner, const std::string& body_name) {
    const auto found = file_nodes_.find(node.origin());
    const FileNode* in_file = found != file_nodes_.end() ? found->second : nullptr;
    Op op{.name = node.name(), .origin = node.origin(), .type = node.op(), .owner = owner};
    std::string path = in_file != nullptr && !in_file->path.empty() ? in_file->path : op.origin;
    if (detail_ == Detail::kLayers) {
      op.name = op.origin;
      op.type = in_file != nullptr ? in_file->op : OpInFile(node);
      for (const auto& [name, attr] : in_file != nullptr ? in_file->attrs : AttrMap())
        op.attrs.emplace_back(name, ToString(attr));
    } else if (detail_ == Detail::kStored && !node.op().starts_with("prim.")) {
      path = node.name();
    } else if (op.name != op.origin) {
      // It has a made-up name, so it goes in the scope of the node that it stands for.
      path += "/" + op.name.substr(op.name.rfind('/') + 1);
    }
    if (detail_ != Detail::kLayers || in_file == nullptr) op.attrs = TellingAttrs(node);
    if (detail_ != Detail::kLayers) op.outputs = node.outputs();
    op.scope = absl::StrSplit(body_name + "/" + path, absl::MaxSplits('/', kMaxNesting),
                              absl::SkipEmpty());
    if (op.scope.empty()) op.scope = {path};
    op.label = std::move(op.scope.back());
    op.scope.pop_back();
    outline_.ops.push_back(std::move(op));
  }

  void Read(Op& reader, Value value) {
    if (detail_ != Detail::kStored) value = Source(value);
    const auto found = op_of_.find(value.node());
    if (found != op_of_.end()) {
      const Op& writer = outline_.ops[found->second];
      if (&writer == &reader) return;
      const bool is_whole = detail_ == Detail::kLayers || writer.role == Role::kInput;
      return reader.inputs.push_back(
          {is_whole ? writer.Title() : value.name(), value, found->second});
    }
    const std::vector<const Node*>& weights = weights_of_[value.node()];
    for (const Node* weight : weights) AddOnce(reader.weights, weight);
    const bool is_spelling = detail_ == Detail::kLayers && value.node()->origin() == reader.origin;
    if (weights.empty() && !is_spelling) reader.inputs.push_back({value.name(), value});
  }

  void Connect() {
    for (const Node* node : members_) {
      Op& op = outline_.ops[op_of_[node]];
      for (const Value& input : node->inputs()) Read(op, input);
      if (detail_ != Detail::kStored) continue;
      for (const Node* input : node->control_inputs()) {
        const auto found = op_of_.find(input);
        op.inputs.push_back({input->name(), {}, found != op_of_.end() ? found->second : -1});
      }
    }
  }

  // Exporters leave some ops without a scope. Where a group of them lies between ops of one scope,
  // it joins that, so that no edge leaves and returns.
  void AdoptStrays() {
    std::vector<Op>& ops = outline_.ops;
    const auto is_stray = [&](int i) {
      return ops[i].role == Role::kInner && ops[i].scope.empty();
    };
    const auto for_each_edge = [&](const auto& visit) {
      for (int to = 0; to < ops.size(); ++to) {
        for (const Outline::Input& input : ops[to].inputs) {
          if (input.op >= 0) visit(input.op, to);
        }
      }
    };
    std::vector<int> leaders(ops.size());
    std::iota(leaders.begin(), leaders.end(), 0);
    const auto leader = [&](int i) {
      while (leaders[i] != i) i = leaders[i] = leaders[leaders[i]];
      return i;
    };
    for_each_edge([&](int from, int to) {
      if (is_stray(from) && is_stray(to)) leaders[leader(to)] = leader(from);
    });
    struct Neighbours {
      std::vector<std::string> scope;  // The innermost that holds them all.
      std::set<bool> sides;
    };
    absl::flat_hash_map<int, Neighbours> groups;
    for_each_edge([&](int from, int to) {
      const std::vector<std::string>& other = ops[is_stray(from) ? to : from].scope;
      if (is_stray(from) == is_stray(to) || other.empty()) return;
      auto& [scope, sides] = groups[leader(is_stray(from) ? from : to)];
      if (sides.empty()) scope = other;
      scope.erase(std::ranges::mismatch(scope, other).in1, scope.end());
      sides.insert(is_stray(from));
    });
    for (int i = 0; i < ops.size(); ++i) {
      if (is_stray(i) && groups[leader(i)].sides.size() == 2)
        ops[i].scope = groups[leader(i)].scope;
    }
  }

  Detail detail_;
  const OpenModel* model_;
  Outline outline_;
  absl::flat_hash_map<std::string, const FileNode*> file_nodes_;
  absl::flat_hash_map<const Node*, int> op_of_;
  // For a node that is not drawn: those that it is computed from.
  std::map<const Node*, std::vector<const Node*>> weights_of_;
  std::vector<const Node*> members_;
  std::set<const Graph*> bodies_;
};

}  // namespace

std::string Op::Title() const {
  const std::string path = Cat(absl::StrJoin(scope, "/"), "/", label);
  return path.size() < name.size() && name.starts_with(path) ? path : name;
}

bool Op::HasMatrix() const {
  return std::ranges::any_of(weights, [](const Node* weight) {
    const Type type = WeightType(*weight);
    return std::ranges::count_if(type.shape.dims(), [](int64_t dim) { return dim > 1; }) > 1;
  });
}

Outline OutlineAsStored(const GraphPtr& graph, const std::vector<bool>& shown) {
  return Outliner(graph, Detail::kStored).Stored(shown);
}

Outline OutlineOfPass(const GraphPtr& graph, const OpenModel& model) {
  return Outliner(graph, Detail::kPass, &model).Between();
}

Outline OutlineOfLayers(const GraphPtr& graph, const OpenModel& model) {
  return Outliner(graph, Detail::kLayers, &model).Between();
}

Type WeightType(const Node& weight) {
  if (!IsVariable(weight)) return weight.output().type();
  return {weight.attrs().Get<DType>("dtype"), weight.attrs().Get<Shape>("shape")};
}

bool IsWeight(const Node& node) {
  if (IsVariable(node)) return true;
  const Tensor* value = node.output_count() == 1 ? node.output().constant() : nullptr;
  return value != nullptr && value->rank() > 0 &&
         (IsFloat(value->dtype()) || (IsInteger(value->dtype()) && SizeOf(value->dtype()) == 1));
}

std::string WithDimNames(const Type& type, const std::vector<std::string>& names) {
  if (names.empty() || names.size() != type.shape.rank()) return Cat(type);
  std::vector<std::string> dims;
  for (const int64_t dim : type.shape.dims()) {
    const std::string& name = names[dims.size()];
    dims.push_back(dim != kUnknownDim ? Cat(Dim(dim)) : name.empty() ? "?" : name);
  }
  return Cat(type.dtype, "[", absl::StrJoin(dims, ","), "]");
}

}  // namespace tracefuse::cli
