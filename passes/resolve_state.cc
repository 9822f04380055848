#include "passes/resolve_state.h"

#include <algorithm>
#include <map>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "graph/seeding.h"

namespace tracefuse {
namespace {

// Keeps the streams of different nodes apart, and is the same in every process.
int64_t RandomKey(const Node& node) {
  const int64_t seed = node.attrs().Int("seed");
  const int64_t seed2 = node.attrs().Int("seed2");
  uint64_t hash = 0xcbf29ce484222325;  // FNV-1a.
  for (unsigned char byte : seed != 0 || seed2 != 0 ? Cat(seed, ",", seed2) : node.name()) {
    hash = (hash ^ byte) * 0x100000001b3;
  }
  return static_cast<int64_t>(hash);
}

struct Variable {
  std::string name;
  const Node* node = nullptr;  // Null for the random counter.
  std::optional<Tensor> initial;

  bool is_reference() const { return node != nullptr && node->op() != "VarHandleOp"; }
};

// Variables are numbered in the order in which they are met.
struct Variables {
  static constexpr int kRandomCounter = 0;

  const VariableReader& read;
  bool keep_random_ops;
  std::vector<Variable> all = {{"random_counter", nullptr, Tensor::Scalar<int64_t>(0)}};
  absl::flat_hash_map<std::string, int> by_name;

  int Find(const Node& node) {
    const std::string& shared = node.attrs().String("shared_name");
    const auto [entry, is_new] = by_name.emplace(shared.empty() ? node.name() : shared, all.size());
    if (is_new) all.push_back({node.name(), &node});
    return entry->second;
  }
};

// Rewrites one graph, following each variable's value from node to node.
class Resolver : public Rewriter {
 public:
  explicit Resolver(Variables& variables) : variables_(variables) {}

  // `handles` gives the variable that each parameter refers to, or -1. The variables in `passed`
  // become trailing parameters and results.
  GraphOr Run(const Graph& old, const std::vector<int>& handles, const std::vector<int>& passed,
              bool returns_passed) {
    Values arguments = CopyParameters(old);
    for (size_t i = 0; i < handles.size(); ++i) {
      if (handles[i] >= 0) handles_[arguments[i]] = handles[i];
    }
    for (int id : passed) {
      const Variable& variable = variables_.all[id];
      const Type type =
          variable.initial ? Type{variable.initial->dtype(), variable.initial->dims()} : Type();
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

  // The variables whose first values were read, and that were then written.
  std::vector<int> Changed() const {
    std::vector<int> changed;
    for (const auto& [id, first] : first_values_) {
      if (values_.at(id) != first) changed.push_back(id);
    }
    return changed;
  }

 private:
  // Shapes are not known yet, so nodes are added unchecked.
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
    Variable& variable = variables_.all[id];
    if (!variable.initial) {
      absl::StatusOr<Tensor> initial = InvalidArgument("it has no value");
      if (variables_.read) initial = variables_.read(*variable.node);
      Propagate(WithContext(initial.status(), "variable '", variable.name, "'"));
      if (!initial.ok()) return {};
      variable.initial = *std::move(initial);
    }
    NodeSpec spec = ConstantSpec(*variable.initial);
    spec.name = variable.name;
    return values_[id] = first_values_[id] = Append(std::move(spec))[0];
  }

  // TensorFlow 1's references are read by whatever op takes them.
  Value Dereference(const Value& value) {
    const int id = HandleOf(value);
    return id >= 0 && variables_.all[id].is_reference() ? Read(id) : value;
  }

  Values Visit(const Node& node, Values inputs) {
    if (IsVariable(node)) {
      const Value handle = Constant(Tensor::Scalar<int32_t>(0));
      handles_[handle] = variables_.Find(node);
      return {handle};
    }
    if (!Bodies(node.attrs()).empty()) return VisitControlFlow(node, std::move(inputs));
    const int id = inputs.empty() ? -1 : HandleOf(inputs[0]);
    for (size_t i = 1; i < inputs.size(); ++i) inputs[i] = Dereference(inputs[i]);
    if (IsRandom(node.spec()) && !variables_.keep_random_ops) return Draw(node, std::move(inputs));
    if (id < 0) {
      const auto& args = node.def()->inputs;
      if (node.def()->is_stateful && !args.empty() &&
          (args[0].dtype == DType::kResource || args[0].name == "ref")) {
        Propagate(InvalidArgument(node, ": its variable cannot be told before the graph runs"));
      }
      return Copy(node, inputs);
    }
    const bool is_reference = variables_.all[id].is_reference();
    if (node.op() == "RefIdentity" || (node.op() == "Identity" && !is_reference))
      return {inputs[0]};
    if (node.def()->is_stateful && node.def()->has_effect) {
      Value updated = Update(node, id, inputs);
      values_[id] = std::move(updated);
      return {inputs[0]};
    }
    if (!is_reference) return Access(node, id, inputs);
    inputs[0] = Read(id);
    return Copy(node, inputs);
  }

  Values Access(const Node& node, int id, const Values& inputs) {
    const std::string& op = node.op();
    if (op == "DisableCopyOnRead") return {};
    if (op == "VarIsInitializedOp") return {Constant(Tensor::Scalar(true))};
    const Value value = Read(id);
    if (op == "ReadVariableOp") return {value};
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

  Value Update(const Node& node, int id, const Values& in) {
    absl::string_view op =
        absl::StripSuffix(absl::StripPrefix(node.op(), "Resource"), "VariableOp");
    if (op == "Assign") return in[1];
    const Value old = Read(id);
    const DType dtype = old.dtype();
    if (op == "AssignAdd") return Make("AddV2", {old, in[1]}, dtype);
    if (op == "AssignSub") return Make("Sub", {old, in[1]}, dtype);
    if (op == "ApplyGradientDescent")
      return Make("Sub", {old, Make("Mul", {in[1], in[2]}, dtype)}, dtype);
    if (absl::ConsumePrefix(&op, "ScatterNd"))
      return Make(Cat("TensorScatter", op), {old, in[1], in[2]}, dtype);
    if (absl::ConsumePrefix(&op, "Scatter")) {
      const auto shape_of_rows = [&](const Value& indices) {
        return Make("Shape", {Make("Gather", {old, indices}, dtype)}, DType::kInt32);
      };
      const Value flat = Make("Reshape", {in[1], IndexVector({-1})}, in[1].dtype());
      const Value rows = Make("Reshape", {in[1], IndexVector({-1, 1})}, in[1].dtype());
      // The update may be a scalar.
      const Value whole = Make("BroadcastTo", {in[2], shape_of_rows(in[1])}, dtype);
      const Value updates = Make("Reshape", {whole, shape_of_rows(flat)}, dtype);
      return Make(Cat("TensorScatter", op), {old, rows, updates}, dtype);
    }
    Propagate(InvalidArgument(node, ": it cannot take a variable"));
    return {};
  }

  Values Draw(const Node& node, Values inputs) {
    const Value counter = Read(Variables::kRandomCounter);
    values_[Variables::kRandomCounter] =
        Make("AddV2", {counter, Constant(Tensor::Scalar<int64_t>(1))}, DType::kInt64);
    const Value seed =
        Make("Pack", {Constant(Tensor::Scalar(RandomKey(node))), counter}, DType::kInt64);
    inputs[0] = Dereference(inputs[0]);
    return Append(Seeded(SpecOf(node, std::move(inputs)), seed));
  }

  // The variables that a loop or branch can reach go in as further operands, and come out again.
  Values VisitControlFlow(const Node& node, Values inputs) {
    const bool is_loop = IsWhile(node);
    if (!is_loop && !IsIf(node) && !IsCase(node)) return Copy(node, inputs);
    if (!is_loop) inputs[0] = Dereference(inputs[0]);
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
    if (std::ranges::any_of(old, [](const GraphPtr& body) { return DrawsRandomNumbers(*body); })) {
      passed.push_back(Variables::kRandomCounter);
    }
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
    Resolver inner(variables_);
    inner.passes_handles_on_ = is_loop && !is_condition;
    GraphOr resolved = inner.Run(body, handles, passed, !is_condition);
    if (resolved.ok() && !inner.Changed().empty()) {
      return InvalidArgument("a loop or branch writes the variable '",
                             variables_.all[inner.Changed()[0]].name,
                             "', which it makes itself; this is not supported");
    }
    return resolved;
  }

  Variables& variables_;
  bool passes_handles_on_ = false;
  absl::flat_hash_map<Value, int> handles_;
  absl::flat_hash_map<int, Value> values_;
  std::map<int, Value> first_values_;
};

}  // namespace

absl::StatusOr<PureGraph> ResolveState(const GraphPtr& graph, const VariableReader& read_variable,
                                       bool keep_random_ops) {
  if (!Contains(*graph, [](const Node& node) { return node.def()->is_stateful; }))
    return PureGraph{graph};
  Variables variables{read_variable, keep_random_ops};
  // Which variables are state only shows after one walk that takes them all as constants.
  PureGraph pure;
  std::vector<int> changed;
  {
    Resolver resolver(variables);
    TRACEFUSE_ASSIGN_OR_RETURN(pure.graph, resolver.Run(*graph, {}, {}, true));
    changed = resolver.Changed();
  }
  if (changed.empty()) return pure;
  TRACEFUSE_ASSIGN_OR_RETURN(pure.graph, Resolver(variables).Run(*graph, {}, changed, true));
  for (int id : changed)
    pure.state.push_back({variables.all[id].name, variables.all[id].initial.value_or(Tensor())});
  return pure;
}

}  // namespace tracefuse
