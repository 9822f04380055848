// Every node lies in a scope: the whole graph, one side of a predicate, or a loop's frame. A Switch
// or an Enter leads into a scope, and a Merge or an Exit leads out. Once the scopes are known, each
// function is copied out by walking back from its results to the edge of its scope.
#include "passes/tensorflow/functionalize.h"

#include <algorithm>
#include <deque>
#include <numeric>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/strip.h"
#include "graph/base/limits.h"

namespace tracefuse {
namespace {

bool Is(const Node& node, absl::string_view op) {
  return absl::StripPrefix(node.op(), "Ref") == op;
}

bool IsDataflow(const Node& node) {
  return node.def() != nullptr &&
         (Is(node, "Switch") || Is(node, "Merge") || Is(node, "Enter") || Is(node, "Exit") ||
          Is(node, "NextIteration") || Is(node, "LoopCond"));
}

// The operand of a loop variable's Merge that is its NextIteration, or -1 for any other node.
int BackOperand(const Node& node) {
  if (!Is(node, "Merge") || node.inputs().size() != 2) return -1;
  for (int operand : {1, 0}) {
    if (Is(*node.input(operand).node(), "NextIteration") &&
        Is(*node.input(1 - operand).node(), "Enter")) {
      return operand;
    }
  }
  return -1;
}

bool IsLoopSwitch(const Node& node) {
  return Is(node, "Switch") && Is(*node.input(1).node(), "LoopCond") &&
         BackOperand(*node.input(0).node()) >= 0;
}

struct Scope {
  Scope* parent = nullptr;
  int depth = 0;
  // For one side of a conditional:
  Value predicate;
  int side = 0;
  // For a loop:
  std::vector<const Node*> members;  // Its dataflow nodes other than the Exits.
  int item = -1;                     // Stands for the whole loop when nodes are ordered.
};

// The Merges that become one If, or the Exits that become one While.
struct Group {
  Scope* scope = nullptr;  // The loop, or the false side.
  Scope* other = nullptr;  // The true side.
  std::vector<const Node*> ends;
};

// Where each node of a graph lies.
class Scopes {
 public:
  absl::Status Analyze(const Graph& graph) {
    of_node_.resize(graph.nodes().size());
    for (const Node* node : graph.nodes()) TRACEFUSE_RETURN_IF_ERROR(Place(*node));
    return FormGroups(graph);
  }

  Scope* root() { return &scopes_.front(); }
  Scope* Of(const Node& node) const { return of_node_[node.id()]; }
  Scope* Of(const Value& value) {
    const Node& node = *value.node();
    if (!Is(node, "Switch") || IsLoopSwitch(node)) return Of(node);
    return Side(Of(node), SkipIdentities(node.input(1)), value.index());
  }
  const Group* GroupOf(const Node& node) const {
    const auto found = group_of_.find(&node);
    return found == group_of_.end() ? nullptr : found->second;
  }

 private:
  Scope* Side(Scope* parent, const Value& predicate, int side) {
    Scope*& scope = sides_[std::tuple(parent, predicate, side)];
    if (scope == nullptr)
      scope = &scopes_.emplace_back(Scope{parent, parent->depth + 1, predicate, side});
    return scope;
  }

  absl::Status Place(const Node& node) {
    Scope* scope = root();
    const auto deepen = [&](Scope* other) { scope = other->depth > scope->depth ? other : scope; };
    for (const Value& input : node.inputs()) {
      if (input.node()->id() < node.id()) {
        deepen(Of(input));
      } else if (BackOperand(node) < 0) {
        return InvalidArgument(node, ": a loop's Merge must join an Enter and a NextIteration");
      }
    }
    for (const Node* input : node.control_inputs()) deepen(Of(*input));

    if (Is(node, "Enter")) {
      Scope*& loop = loops_[node.attrs().String("frame_name")];
      if (loop == nullptr) loop = &scopes_.emplace_back(Scope{scope, scope->depth + 1});
      // A constant may enter from further out than the loop's variables.
      if (scope->depth >= loop->depth)
        std::tie(loop->parent, loop->depth) = std::pair(scope, scope->depth + 1);
      scope = loop;
    } else if (Is(node, "Exit")) {
      if (!IsLoopSwitch(*node.input(0).node()))
        return InvalidArgument(node, ": it does not leave a loop");
      scope = Of(node.input(0))->parent;
    } else if (Is(node, "Merge") && BackOperand(node) < 0 && node.inputs().size() > 1) {
      if (node.inputs().size() != 2 || !scope->predicate ||
          Side(scope->parent, scope->predicate, 1 - scope->side) !=
              Of(node.input(Of(node.input(0)) == scope ? 1 : 0))) {
        return InvalidArgument(node, ": its inputs are not the two sides of one condition");
      }
      scope = scope->parent;
    }
    if (scope->depth > kMaxNesting) {
      return InvalidArgument(node, ": control flow nests deeper than the limit of ", kMaxNesting);
    }
    of_node_[node.id()] = scope;
    if (Is(node, "Enter") || Is(node, "LoopCond") || BackOperand(node) >= 0 ||
        Is(node, "NextIteration")) {
      scope->members.push_back(&node);
    }
    return absl::OkStatus();
  }

  // Conditionals in a row may share a predicate. Merges with equally many others before them cannot
  // depend on each other, so they can share an If.
  absl::Status FormGroups(const Graph& graph) {
    const int count = static_cast<int>(graph.nodes().size());
    std::vector<Scope*> loops;
    for (const auto& [name, loop] : loops_) {
      loop->item = count + static_cast<int>(loops.size());
      loops.push_back(loop);
    }
    const auto dependencies = [&](int item, std::vector<int>& out) {
      if (item >= count) {
        for (const Node* member : loops[item - count]->members) out.push_back(member->id());
        return;
      }
      const Node& node = *graph.nodes()[item];
      for (const Value& input : node.inputs()) {
        if (BackOperand(node) < 0 || Is(*input.node(), "Enter")) out.push_back(input.node()->id());
      }
      for (const Node* input : node.control_inputs()) out.push_back(input->id());
      if (Is(node, "Exit") && Of(node.input(0))->item >= 0) out.push_back(Of(node.input(0))->item);
    };
    std::vector<int> items(count);
    std::iota(items.begin(), items.end(), 0);
    const Ordering ordering = PostOrder(items, dependencies);
    if (!ordering.cycle.empty()) return InvalidArgument("a loop depends on its own result");

    std::vector<int> merges_before(count + loops.size());
    absl::flat_hash_map<std::pair<Scope*, int>, Group*> by_key;
    for (int item : ordering.order) {
      items.clear();
      dependencies(item, items);
      int& rank = merges_before[item];
      for (int before : items) rank = std::max(rank, merges_before[before]);
      if (item >= count) continue;
      const Node& node = *graph.nodes()[item];
      const bool is_merge = Is(node, "Merge") && BackOperand(node) < 0 && node.inputs().size() == 2;
      if (!is_merge && !Is(node, "Exit")) continue;
      Group group{Of(node.input(0)), is_merge ? Of(node.input(1)) : nullptr};
      if (is_merge && group.scope->side == 1) std::swap(group.scope, group.other);
      Group*& shared = by_key[std::pair(group.scope, is_merge ? ++rank : 0)];
      if (shared == nullptr) shared = &groups_.emplace_back(group);
      shared->ends.push_back(&node);
      group_of_[&node] = shared;
    }
    return absl::OkStatus();
  }

  std::deque<Scope> scopes_ = std::deque<Scope>(1);
  std::vector<Scope*> of_node_;
  absl::flat_hash_map<std::tuple<Scope*, Value, int>, Scope*> sides_;
  absl::flat_hash_map<std::string, Scope*> loops_;
  std::deque<Group> groups_;
  absl::flat_hash_map<const Node*, const Group*> group_of_;
};

// What the functions of one If or While read from outside.
struct Captures {
  Values values;
  std::vector<const Node*> controls;
  absl::flat_hash_map<Value, int> positions;

  int Add(const Value& value) {
    const auto [entry, is_new] = positions.emplace(value, values.size());
    if (is_new) values.push_back(value);
    return entry->second;
  }
};

// One function: the part of a scope that some values need.
class Region {
 public:
  Region(Scopes& scopes, const Graph& old, Scope* scope, Captures& captures)
      : scopes_(scopes), old_(old), scope_(scope), captures_(captures) {}

  // Declares the next parameter, which stands for these old values.
  void Declare(const Values& old) {
    const Value parameter = AddParameter(old[0]);
    graph_->parameters.push_back(parameter);
    for (const Value& value : old) values_[value] = parameter;
  }

  absl::Status Build(const Values& results, const std::vector<const Node*>& targets) {
    std::vector<int> roots;
    for (const Value& result : results) NeedValue(result, roots);
    for (const Node* target : targets) NeedNode(*target, roots);
    const Ordering ordering =
        PostOrder(roots, [&](int id, std::vector<int>& out) { Need(*old_.nodes()[id], out); });
    if (!ordering.cycle.empty()) error_.Update(InvalidArgument("the control flow has a cycle"));
    TRACEFUSE_RETURN_IF_ERROR(error_);
    for (int id : ordering.order) Add(*old_.nodes()[id]);
    for (const Value& result : results) graph_->results.push_back(Translate(result));
    return error_;
  }

  void AddResult(Tensor value) {
    NodeSpec spec = ConstantSpec(std::move(value));
    spec.name = "value_index";
    graph_->results.push_back(graph_->Add(std::move(spec))->output());
  }

  // Call once every function that shares the captures is built.
  GraphPtr Finish(bool returns_captures = false) {
    for (const Value& value : captures_.values) {
      graph_->parameters.push_back(Captured(value));
      if (returns_captures) graph_->results.push_back(Captured(value));
    }
    return graph_;
  }

 private:
  // An If or a While whose functions are built, in terms of the old graph's values.
  struct Pending {
    Values inputs;
    std::vector<const Node*> controls;
    std::vector<GraphPtr> functions;
    std::vector<std::pair<Value, int>> outputs;
  };

  bool IsOutside(Scope* scope) const { return scope->depth < scope_->depth; }

  // Looks through the nodes that only pass a value on.
  Value Source(Value value) {
    while (!values_.contains(value)) {
      const Node& node = *value.node();
      if (scopes_.Of(value) != scope_ || !IsDataflow(node) || scopes_.GroupOf(node) != nullptr)
        break;
      if (Is(node, "Merge") && node.inputs().size() > 1) break;
      value = node.input(0);
    }
    return value;
  }

  void NeedValue(const Value& value, std::vector<int>& out) {
    if (values_.contains(value)) return;
    if (IsOutside(scopes_.Of(value))) return;
    if (scopes_.Of(value) != scope_) {
      error_.Update(InvalidArgument(*value.node(),
                                    " is inside a branch or a loop, but is needed outside it; "
                                    "ask for the Merge or Exit after it"));
    } else if (Is(*value.node(), "Switch") && !IsLoopSwitch(*value.node())) {
      for (const Node* input : value.node()->control_inputs()) NeedNode(*input, out);
    } else {
      NeedNode(*value.node(), out);
    }
  }

  void NeedNode(const Node& node, std::vector<int>& out) {
    if (node.output_count() > 0 && values_.contains(node.output())) return;
    if (IsOutside(scopes_.Of(node))) {
      captures_.controls.push_back(&node);
    } else if (scopes_.Of(node) == scope_) {
      const Group* group = scopes_.GroupOf(node);
      out.push_back(group != nullptr ? group->ends[0]->id() : node.id());
    }
  }

  void Need(const Node& node, std::vector<int>& out) {
    if (const Group* group = scopes_.GroupOf(node)) {
      Pending& pending = pending_[group];
      error_.Update(group->other != nullptr ? PlanIf(*group, pending) : PlanWhile(*group, pending));
      for (const Value& input : pending.inputs) NeedValue(input, out);
      for (const Node* input : pending.controls) NeedNode(*input, out);
      return;
    }
    for (const Value& input : node.inputs()) NeedValue(input, out);
    for (const Node* input : node.control_inputs()) NeedNode(*input, out);
  }

  absl::Status PlanIf(const Group& group, Pending& pending) {
    Captures captures;
    Region sides[] = {{scopes_, old_, group.scope, captures},
                      {scopes_, old_, group.other, captures}};
    const int count = static_cast<int>(group.ends.size());
    for (Region& side : sides) {
      const auto operand = [&](const Node* merge) {
        return scopes_.Of(merge->input(0)) == side.scope_ ? 0 : 1;
      };
      Values results;
      for (const Node* merge : group.ends) results.push_back(merge->input(operand(merge)));
      TRACEFUSE_RETURN_IF_ERROR(side.Build(results, {}));
      for (const Node* merge : group.ends) side.AddResult(Tensor::Scalar<int32_t>(operand(merge)));
    }
    pending = {{group.scope->predicate}, captures.controls, {sides[0].Finish(), sides[1].Finish()}};
    pending.inputs.insert(pending.inputs.end(), captures.values.begin(), captures.values.end());
    for (int i = 0; i < count; ++i) {
      pending.outputs.emplace_back(group.ends[i]->output(0), i);
      pending.outputs.emplace_back(group.ends[i]->output(1), count + i);
      for (const Node* input : group.ends[i]->control_inputs()) pending.controls.push_back(input);
    }
    return absl::OkStatus();
  }

  absl::Status PlanWhile(const Group& group, Pending& pending) {
    Captures captures;
    Region cond(scopes_, old_, group.scope, captures);
    Region body(scopes_, old_, group.scope, captures);
    Values next;
    absl::flat_hash_map<const Node*, int> positions;
    for (const Node* merge : group.scope->members) {
      const int back = BackOperand(*merge);
      if (back < 0) continue;
      const Node& enter = *merge->input(1 - back).node();
      positions[merge] = static_cast<int>(next.size());
      pending.inputs.push_back(enter.input(0));
      captures.controls.insert(captures.controls.end(), enter.control_inputs().begin(),
                               enter.control_inputs().end());
      next.push_back(merge->input(back));
      Values aliases = {merge->output()};
      for (const Use& use : merge->uses()) {
        if (IsLoopSwitch(*use.user))
          aliases.insert(aliases.end(), {use.user->output(0), use.user->output(1)});
      }
      cond.Declare(aliases);
      body.Declare(aliases);
    }
    for (const Node* exit : group.ends) {
      const auto position = positions.find(exit->input(0).node()->input(0).node());
      if (position == positions.end()) return InvalidArgument(*exit, ": it mixes two loops");
      pending.outputs.emplace_back(exit->output(), position->second);
    }
    TRACEFUSE_RETURN_IF_ERROR(cond.Build({group.ends[0]->input(0).node()->input(1)}, {}));
    TRACEFUSE_RETURN_IF_ERROR(body.Build(next, {}));
    pending.functions = {cond.Finish(), body.Finish(true)};
    pending.inputs.insert(pending.inputs.end(), captures.values.begin(), captures.values.end());
    pending.controls = captures.controls;
    return absl::OkStatus();
  }

  Value AddParameter(const Value& old) {
    return graph_
        ->Add({.name = old.node()->name(),
               .op = "Placeholder",
               .def = FindOp("Placeholder"),
               .attrs = {{"dtype", old.dtype()}, {"shape", old.shape()}},
               .types = {old.type()}})
        ->output();
  }

  Value Captured(const Value& old) {
    captures_.Add(old);
    Value& parameter = captured_[old];
    if (!parameter) parameter = AddParameter(old);
    return parameter;
  }

  Value Translate(const Value& old) {
    const Value source = Source(old);
    const auto found = values_.find(source);
    return found != values_.end() ? found->second : Captured(source);
  }

  void Add(const Node& node) {
    const Group* group = scopes_.GroupOf(node);
    if (group == nullptr && IsDataflow(node)) {
      // Naming the value now keeps Source() from walking a long chain again and again.
      for (const Value& output : node.outputs()) {
        if (scopes_.Of(output) == scope_) values_.emplace(output, Translate(output));
      }
      return;
    }
    Values inputs = group != nullptr ? pending_[group].inputs : node.inputs();
    for (Value& input : inputs) input = Translate(input);
    Node* added = nullptr;
    if (group == nullptr) {
      NodeSpec spec = WithInputs(node, std::move(inputs));
      absl::StatusOr<AttrMap> attrs = MapBodies(spec.attrs, Functionalize);
      error_.Update(attrs.status());
      spec.attrs = std::move(attrs).value_or(AttrMap());
      added = graph_->Add(std::move(spec));
      for (const Value& output : node.outputs())
        values_.emplace(output, added->output(output.index()));
    } else {
      const Pending& pending = pending_[group];
      added = graph_->Add(
          group->other != nullptr
              ? BranchSpec(node, true, std::move(inputs), pending.functions)
              : WhileSpec(node, std::move(inputs), pending.functions[0], pending.functions[1]));
      for (const auto& [old, index] : pending.outputs) values_.emplace(old, added->output(index));
    }
    if (HasEffect(*added)) graph_->effects.push_back(added);
  }

  Scopes& scopes_;
  const Graph& old_;
  Scope* scope_;
  Captures& captures_;
  std::shared_ptr<Graph> graph_ = std::make_shared<Graph>();
  absl::flat_hash_map<Value, Value> values_;
  absl::flat_hash_map<Value, Value> captured_;
  absl::flat_hash_map<const Group*, Pending> pending_;
  absl::Status error_;
};

}  // namespace

GraphOr Functionalize(const GraphPtr& graph) {
  if (!Contains(*graph, IsDataflow)) return graph;
  Scopes scopes;
  TRACEFUSE_RETURN_IF_ERROR(scopes.Analyze(*graph));
  Captures captures;
  Region whole(scopes, *graph, scopes.root(), captures);
  for (const Value& parameter : graph->parameters) whole.Declare({parameter});
  TRACEFUSE_RETURN_IF_ERROR(
      whole.Build(graph->results, {graph->effects.begin(), graph->effects.end()}));
  if (!captures.values.empty()) {
    return InvalidArgument(*captures.values[0].node(), ": its control flow is malformed");
  }
  return whole.Finish();
}

}  // namespace tracefuse
