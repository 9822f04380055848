#include "passes/normalize/resolve_state.h"

#include <algorithm>
#include <map>

#include "absl/container/flat_hash_map.h"
#include "graph/ir/signature.h"
#include "graph/ops/functions.h"
#include "graph/ops/printing.h"
#include "graph/ops/seeding.h"
#include "graph/ops/tables.h"
#include "passes/normalize/variables.h"

namespace tracefuse {
namespace {

// Whether TensorFlow gives the op's result the memory of its first input.
bool SharesMemory(const Node& node) {
  constexpr std::string_view kOps[] = {"EnsureShape", "ExpandDims",      "Identity",    "Reshape",
                                       "Squeeze",     "PreventGradient", "StopGradient"};
  return std::ranges::count(kOps, node.op()) > 0;
}

// Rewrites one graph, following each variable's value from node to node.
class Resolver : public Rewriter {
 public:
  Resolver(VariableTable& variables, bool keep_random_ops)
      : variables_(variables), keep_random_ops_(keep_random_ops) {}

  // `handles` gives the variable that each parameter refers to, or -1. The variables in `passed`
  // become trailing parameters and results.
  GraphOr Run(const Graph& old, const std::vector<int>& handles, const std::vector<int>& passed,
              bool returns_passed) {
    Values arguments = CopyParameters(old);
    for (size_t i = 0; i < handles.size(); ++i) {
      if (handles[i] >= 0) handles_[arguments[i]] = handles[i];
    }
    for (int id : passed) {
      const VariableTable::Variable& variable = variables_[id];
      const Type type = variable.initial ? Type{variable.initial->dtype(), variable.initial->dims()}
                                         : Type{variable.node->attrs().Get<DType>("dtype")};
      values_[id] = Parameter(type, variable.name);
    }
    Values results =
        Walk(old, arguments, [&](const Node& node, const Values& in) { return Visit(node, in); });
    for (size_t i = 0; i < results.size() && status().ok(); ++i) {
      if (!passes_handles_on_ || results[i] != arguments[i]) results[i] = Dereference(results[i]);
    }
    for (int id : passed) {
      if (returns_passed) results.push_back(values_[id]);
    }
    return Finish(results);
  }

  // The variables whose first values were read, and that were then written; and those that it
  // touches at all, if any graph writes them.
  std::vector<int> State(WrittenVariables* shared) {
    std::vector<int> state;
    for (const auto& [id, value] : values_) {
      const auto first = first_values_.find(id);
      const bool is_written = first == first_values_.end() || first->second != value;
      const std::string& key = variables_[id].key;
      if (shared != nullptr && !key.empty() && is_written) shared->insert(key);
      if (shared != nullptr && shared->contains(key) ? variables_.Load(id).ok()
                                                     : is_written && first != first_values_.end())
        state.push_back(id);
    }
    std::ranges::sort(state);
    return state;
  }

 private:
  // Shapes are not known yet, so this node is added unchecked.
  Value Make(const std::string& op, Values inputs, DType dtype, AttrMap attrs = {}) {
    NodeSpec spec{.op = op,
                  .def = FindOp(op),
                  .inputs = std::move(inputs),
                  .attrs = std::move(attrs),
                  .types = {Type{dtype}}};
    Adopt(spec);
    return Append(std::move(spec))[0];
  }

  int HandleOf(const Value& value) const {
    const auto found = handles_.find(value);
    return found == handles_.end() ? -1 : found->second;
  }

  Value Read(int id) {
    if (const auto found = values_.find(id); found != values_.end()) return found->second;
    Propagate(variables_.Load(id));
    if (!status().ok()) return {};
    NodeSpec spec = ConstantSpec(*variables_[id].initial);
    spec.name = variables_[id].name;
    return values_[id] = first_values_[id] = Append(std::move(spec))[0];
  }

  // TensorFlow 1's references are read by whatever op takes them, when that op runs. So is a
  // reshaped one, since updates write into the memory that it shares.
  Value Dereference(const Value& value) {
    if (const auto view = views_.find(value); view != views_.end()) {
      const Value viewed = Dereference(view->second);
      if (viewed == value.node()->input(0)) return value;
      NodeSpec spec = WithInputs(*value.node(), value.node()->inputs());
      spec.inputs[0] = viewed;
      return Append(std::move(spec))[0];
    }
    return IsReference(value) ? Read(HandleOf(value)) : value;
  }

  bool IsReference(const Value& value) const {
    return HandleOf(value) >= 0 && variables_[HandleOf(value)].is_reference();
  }

  Values Visit(const Node& node, const Values& given) {
    if (IsVariable(node)) {
      const Value handle = Constant(Tensor::Scalar<int32_t>(0));
      handles_[handle] = variables_.Find(node);
      return {handle};
    }
    if (!Bodies(node.attrs()).empty()) return VisitControlFlow(node, given);
    if (node.def()->update) return Update(node, given);
    const int id = given.empty() ? -1 : HandleOf(given[0]);
    if (id >= 0 && (node.op() == "Identity" || node.op() == "RefIdentity")) return {given[0]};
    Values inputs = given;
    for (Value& input : inputs) input = Dereference(input);
    if (!status().ok()) return {};
    if (IsRandom(node.spec()) && !keep_random_ops_) return Draw(node, inputs);
    if (IsPrint(node.spec()) && !keep_random_ops_) return Print(node, inputs);
    if (id >= 0 && (!IsReference(given[0]) || node.op() == "IsVariableInitialized")) {
      return Access(node, id, inputs);
    }
    const auto& args = node.def()->inputs;
    if (node.def()->is_stateful && !args.empty() &&
        (args[0].dtype == DType::kResource || args[0].name == "ref")) {
      return FailUnknownVariable(node);
    }
    const Values outputs = Copy(node, inputs);
    if (SharesMemory(node) && (id >= 0 || views_.contains(given[0]))) views_[outputs[0]] = given[0];
    return outputs;
  }

  Values FailUnknownVariable(const Node& node) {
    Propagate(InvalidArgument(node, ": its variable cannot be told before the graph runs"));
    return {};
  }

  Values Access(const Node& node, int id, const Values& inputs) {
    const std::string& op = node.op();
    if (op == "DisableCopyOnRead") return {};
    // Reading it refuses a variable that has no value.
    const Value value = Read(id);
    if (op == "VarIsInitializedOp" || op == "IsVariableInitialized") {
      return {Constant(Tensor::Scalar(true))};
    }
    if (op == "ReadVariableOp") return {value};
    if (ReadsTable(node)) {
      Values operands = inputs;
      operands[0] = Make("Identity", {value}, value.dtype());
      Values found;
      Guard([&] { found = ReadTable(node, operands); }, &node.spec());
      return found;
    }
    if (op == "ResourceGatherNd") return {Make("GatherNd", {value, inputs[1]}, value.dtype())};
    if (op == "VariableShape") return {Make("Shape", {value}, node.output().dtype(), node.attrs())};
    if (op == "ResourceGather") {
      const int64_t batch_dims = node.attrs().Int("batch_dims");
      return {Make("GatherV2", {value, inputs[1], Constant(Tensor::Scalar(batch_dims))},
                   value.dtype(), {{"batch_dims", batch_dims}})};
    }
    Propagate(InvalidArgument(node, ": it cannot take a variable's handle"));
    return {};
  }

  // The node's attrs, checked and with their defaults.
  AttrMap CompleteAttrs(const Node& node) {
    AttrMap attrs = node.attrs();
    Propagate(WithContext(BindSignature(*node.def(), Values(node.inputs().size()), attrs), node));
    return attrs;
  }

  Values Update(const Node& node, const Values& given) {
    const AttrMap attrs = CompleteAttrs(node);
    if (!status().ok()) return {};
    const bool assigns = node.op() == "Assign" || node.op() == "AssignVariableOp";
    const bool overwrites = assigns || FillsTable(node);
    // Keras on JAX assigns each variable what it has read from it, which does not make it state.
    if (const auto now = values_.find(HandleOf(given[0]));
        assigns && now != values_.end() && SkipIdentities(given[1]) == now->second) {
      return {given[0]};
    }
    Values operands;
    for (const Value& input : given) {
      const int id = HandleOf(input);
      if (id < 0 && node.def()->inputs[operands.size()].dtype == DType::kResource) {
        return FailUnknownVariable(node);
      }
      const bool is_unread = overwrites && operands.empty();
      const Value value = is_unread ? input : id >= 0 ? Read(id) : Dereference(input);
      if (!status().ok()) return {};
      // A variable's shape may change, so the rule is not told the one that it starts with.
      operands.push_back(overwrites ? value : Make("Identity", {value}, value.dtype()));
    }
    Values next;
    Guard([&] { next = node.def()->update({*node.def(), operands, attrs, {}}); }, &node.spec());
    // An op that takes a handle has the rule's last value for its output, if it has one.
    Value output = given[0];
    if (node.def()->inputs[0].dtype == DType::kResource && node.output_count() > 0 &&
        !next.empty()) {
      output = next.back();
      next.pop_back();
    }
    for (size_t i = 0; i < next.size(); ++i) {
      const int id = HandleOf(given[i]);
      if (id < 0) return FailUnknownVariable(node);
      const Attr* shape = variables_[id].node->attrs().Find("shape");
      // An old Variable op says "scalar" where it means "unknown".
      if (attrs.Bool("validate_shape") && shape && variables_[id].node->op() != "Variable") {
        next[i] = Make("EnsureShape", {next[i]}, next[i].dtype(), {{"shape", *shape}});
      }
      values_[id] = next[i];
    }
    return {output};
  }

  // The value of the node's counter, which then moves on by the int64 that `step` makes of it.
  void Count(const Node& node, absl::FunctionRef<Value(const Value&)> step) {
    const int id = variables_.Find(node);
    const Value count = Make("Identity", {Read(id)}, DType::kInt64);
    values_[id] = count + step(count);
  }

  Values Draw(const Node& node, const Values& inputs) {
    NodeSpec random = WithInputs(node, inputs);
    Values numbers;
    Count(node, [&](const Value& count) {
      if (!HasSeed(random)) {
        numbers = Append(Seeded(random, Stack({count, count})));
        return Scalar(1, DType::kInt64);
      }
      numbers = Append(Resumed(random, count));
      return NumbersDrawn(random, numbers[0]);
    });
    return numbers;
  }

  Values Print(const Node& node, const Values& inputs) {
    Value is_wanted = Constant(Tensor::Scalar(true));
    if (variables_.Find(node) >= 0) {
      Count(node, [&](const Value& count) {
        is_wanted = count < node.attrs().Int("first_n");
        return Cast(is_wanted, DType::kInt64);
      });
    }
    absl::StatusOr<NodeSpec> print = AsFormattedPrint(WithInputs(node, inputs), is_wanted);
    Propagate(WithContext(print.status(), node));
    if (!status().ok()) return {};
    Append(*std::move(print));
    return {inputs[0]};
  }

  // The variables that a loop's or branch's own nodes name, and that have a value outside it.
  void AddNamedVariables(const Graph& body, std::vector<int>& ids) {
    ForEachNestedNode(body, [&](const Node& node) {
      const int id = keep_random_ops_ && !IsVariable(node) ? -1 : variables_.Find(node);
      if (id >= 0 && (values_.contains(id) || variables_.Load(id).ok())) ids.push_back(id);
    });
  }

  // The variables that a loop or branch can reach go in as further operands, and come out again.
  Values VisitControlFlow(const Node& node, Values inputs) {
    const bool is_loop = IsWhile(node);
    if (!is_loop && !IsIf(node) && !IsCase(node)) return Copy(node, inputs);
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (views_.contains(inputs[i]) || (i == 0 && !is_loop)) inputs[i] = Dereference(inputs[i]);
    }
    const std::vector<GraphPtr> old = is_loop
                                          ? std::vector{node.attrs().Get<FunctionAttr>("cond").body,
                                                        node.attrs().Get<FunctionAttr>("body").body}
                                          : Branches(node);
    std::vector<int> handles;
    std::vector<int> passed;
    for (size_t i = is_loop ? 0 : 1; i < inputs.size(); ++i) {
      // A reference that a loop changes as its own state is just that state's first value.
      if (is_loop && old[1]->results[i] != old[1]->parameters[i])
        inputs[i] = Dereference(inputs[i]);
      if (handles.emplace_back(HandleOf(inputs[i])) >= 0) passed.push_back(handles.back());
    }
    for (const GraphPtr& body : old) AddNamedVariables(*body, passed);
    std::ranges::sort(passed);
    passed.erase(std::unique(passed.begin(), passed.end()), passed.end());
    for (int id : passed) inputs.push_back(Read(id));

    std::vector<GraphPtr> bodies;
    for (const GraphPtr& body : old) {
      if (!status().ok()) return {};
      GraphOr resolved = ResolveBody(*body, handles, passed, is_loop, is_loop && bodies.empty());
      Propagate(resolved.status());
      bodies.push_back(std::move(resolved).value_or(nullptr));
    }
    if (!status().ok()) return {};
    Values outputs = Append(is_loop ? WhileSpec(node, inputs, bodies[0], bodies[1])
                                    : BranchSpec(node, IsIf(node), inputs, bodies));
    for (size_t i = 0; i < handles.size() && is_loop; ++i) {
      if (handles[i] >= 0) outputs[i] = inputs[i];
    }
    for (size_t back = 1; back <= passed.size(); ++back) {
      const auto changes = [&](const GraphPtr& body) {
        return body->results.end()[-back] != body->parameters.end()[-back];
      };
      if (std::any_of(bodies.begin() + (is_loop ? 1 : 0), bodies.end(), changes)) {
        values_[passed.end()[-back]] = outputs.end()[-back];
      }
    }
    return outputs;
  }

  GraphOr ResolveBody(const Graph& body, const std::vector<int>& handles,
                      const std::vector<int>& passed, bool is_loop, bool is_condition) {
    Resolver inner(variables_, keep_random_ops_);
    inner.passes_handles_on_ = is_loop && !is_condition;
    return inner.Run(body, handles, passed, !is_condition);
  }

  VariableTable& variables_;
  bool keep_random_ops_;
  bool passes_handles_on_ = false;
  absl::flat_hash_map<Value, int> handles_;
  absl::flat_hash_map<Value, Value> views_;  // Of references, and of other views.
  absl::flat_hash_map<int, Value> values_;
  std::map<int, Value> first_values_;
};

}  // namespace

absl::StatusOr<PureGraph> ResolveState(const GraphPtr& graph, const VariableReader& read_variable,
                                       bool keep_random_ops, WrittenVariables* shared) {
  if (!Contains(*graph, [](const Node& node) { return node.def()->is_stateful; }))
    return PureGraph{graph};
  VariableTable variables(read_variable);
  // Which variables are state only shows after one walk that takes them all as constants.
  PureGraph pure;
  std::vector<int> changed;
  {
    Resolver resolver(variables, keep_random_ops);
    TRACEFUSE_ASSIGN_OR_RETURN(pure.graph, resolver.Run(*graph, {}, {}, true));
    changed = resolver.State(shared);
  }
  if (changed.empty()) return pure;
  TRACEFUSE_ASSIGN_OR_RETURN(pure.graph,
                             Resolver(variables, keep_random_ops).Run(*graph, {}, changed, true));
  for (int id : changed) {
    pure.state.push_back({.name = variables[id].name,
                          .initial = variables[id].initial.value_or(Tensor()),
                          .is_system_seed = id == VariableTable::kRandomCounter,
                          .key = variables[id].key});
  }
  return pure;
}

}  // namespace tracefuse
