#include "tracing/driver/set_up.h"

#include <map>
#include <mutex>
#include <set>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/strip.h"
#include "graph/ir/op_def.h"
#include "graph/ops/tables.h"
#include "passes/normalize/prune.h"
#include "passes/rewriting/edge_copier.h"
#include "runtime/reference_compiler.h"
#include "tracing/driver/callable.h"

namespace tracefuse {
namespace {

// Nodes that stand for variables: a variable's own, or a function's parameter.
using Variables = std::set<const Node*>;

bool PassesOn(const Node& node) {
  const absl::string_view op = absl::StripPrefix(node.op(), "Ref");
  return op == "Identity" || op == "IdentityN" || op == "Switch" || op == "Merge" ||
         op == "Enter" || op == "Exit" || op == "NextIteration";
}

bool IsReference(const Node* node) { return IsVariable(*node) && node->op() != "VarHandleOp"; }

// Finds the variables that each node may write. It errs towards more: an op that we don't know may
// write any variable that it is given.
class WriteFinder {
 public:
  // By node id.
  std::vector<Variables> Writes(const Graph& graph) {
    std::vector<Variables> writes(graph.nodes().size());
    std::vector<Variables> carried(graph.nodes().size());  // What its outputs may refer to.
    for (const Value& parameter : graph.parameters)
      carried[parameter.node()->id()] = {parameter.node()};
    for (const Node* node : graph.nodes()) {
      Variables given;
      for (const Value& input : node->inputs()) Add(carried[input.node()->id()], given);
      Variables& written = writes[node->id()];
      const std::vector<GraphPtr> bodies = Bodies(node->attrs());
      if (IsVariable(*node)) {
        carried[node->id()] = {node};
      } else if (!bodies.empty()) {
        for (const GraphPtr& body : bodies) AddWritesOfCall(*node, *body, carried, written);
        if (GivesHandle(*node)) carried[node->id()] = given;
      } else if (PassesOn(*node)) {
        // The plain forms of these ops pass a handle on, but read a reference.
        if (!node->op().starts_with("Ref")) std::erase_if(given, IsReference);
        carried[node->id()] = given;
      } else if (node->def() != nullptr ? node->def()->is_stateful && node->def()->has_effect
                                        : node->op() != "IsVariableInitialized") {
        carried[node->id()] = written = given;
      }
    }
    return writes;
  }

 private:
  static void Add(const Variables& from, Variables& to) { to.insert(from.begin(), from.end()); }

  static bool GivesHandle(const Node& node) {
    return node.def() == nullptr ||
           std::ranges::count(node.spec().types, DType::kResource, &Type::dtype) > 0;
  }

  void AddWritesOfCall(const Node& call, const Graph& body, const std::vector<Variables>& carried,
                       Variables& written) {
    if (!of_bodies_.contains(&body)) {
      Variables all;
      for (const Variables& each : Writes(body)) Add(each, all);
      of_bodies_[&body] = std::move(all);
    }
    const Variables& inner = of_bodies_[&body];
    for (const Node* node : inner) {
      if (IsVariable(*node)) written.insert(node);
    }
    // The parameters are the last operands, since a branch's first one only selects it.
    for (size_t back = 1; back <= std::min(body.parameters.size(), call.inputs().size()); ++back) {
      if (inner.contains(body.parameters.end()[-back].node()))
        Add(carried[call.inputs().end()[-back].node()->id()], written);
    }
  }

  absl::flat_hash_map<const Graph*, Variables> of_bodies_;
};

bool FillsUnsupportedTable(const Node& node) {
  return node.def() == nullptr && (FillsTable(node) || node.op().starts_with("LookupTableInsert"));
}

class SetUp {
 public:
  explicit SetUp(const Model& model)
      : graph_(model.graph),
        ops_(model.set_up),
        nodes_(Ancestry(ops_)),
        restored_(model.read_variable) {
    const std::vector<Variables> writes = WriteFinder().Writes(*graph_);
    for (const Node* node : nodes_) {
      for (const Node* variable : writes[node->id()]) {
        if (!IsVariable(*variable) || !IsNumeric(variable->attrs().Get<DType>("dtype"))) continue;
        Written& written = written_[VariableKey(*variable)];
        written.variable = variable;
        written.writers.push_back(node);
      }
    }
  }

  absl::StatusOr<Tensor> Read(const Node& variable) {
    const auto found = written_.find(VariableKey(variable));
    if (found == written_.end()) return restored_(variable);
    Written& wanted = found->second;
    const std::lock_guard lock(mutex_);
    // One run for all, so that variables which share a random number agree.
    if (!std::exchange(has_tried_all_, true)) {
      std::vector<Written*> all;
      for (auto& [key, written] : written_) all.push_back(&written);
      Run(all).IgnoreError();  // The fault may lie with a variable that nothing needs.
    }
    if (!wanted.value)
      TRACEFUSE_RETURN_IF_ERROR(WithContext(Run({&wanted}), "the model's set-up op writes it"));
    return *wanted.value;
  }

 private:
  struct Written {
    const Node* variable = nullptr;
    std::vector<const Node*> writers;
    std::optional<Tensor> value;
  };

  // The nodes to wait for until these variables are written. A writer inside TensorFlow 1's control
  // flow can be waited for only through the Merge or Exit after it.
  std::vector<const Node*> Targets(const std::vector<Written*>& variables) const {
    std::vector<bool> is_writer(graph_->nodes().size());
    for (const Written* written : variables) {
      for (const Node* writer : written->writers) is_writer[writer->id()] = true;
    }
    std::vector<bool> follows = is_writer;
    const auto is_follower = [&](const Node* node) -> bool { return follows[node->id()]; };
    for (bool has_grown = true; std::exchange(has_grown, false);) {  // Loops have back edges.
      for (const Node* node : nodes_) {
        if (!is_follower(node) && std::ranges::any_of(Predecessors(*node), is_follower))
          follows[node->id()] = has_grown = true;
      }
    }
    std::vector<const Node*> targets;
    for (std::vector<const Node*> todo = ops_; !todo.empty();) {
      const Node* node = todo.back();
      todo.pop_back();
      if (!is_follower(node)) continue;
      follows[node->id()] = false;
      if (is_writer[node->id()] || node->op().ends_with("Merge") || node->op().ends_with("Exit")) {
        targets.push_back(node);
      } else {
        std::ranges::copy(Predecessors(*node), std::back_inserter(todo));
      }
    }
    return targets;
  }

  // A graph without parameters that writes the variables and then gives their values.
  GraphOr Evaluation(const std::vector<Written*>& variables) const {
    EdgeCopier copier(*graph_);
    std::vector<Node*> copies(graph_->nodes().size());
    for (const Node* node : nodes_) {
      const NodeSpec nothing{.name = node->name(),
                             .op = "NoOp",
                             .def = FindOp("NoOp"),
                             .control_inputs = node->control_inputs()};
      const bool is_skipped = FillsUnsupportedTable(*node) && node->uses().empty();
      copies[node->id()] = copier.Add(*node, is_skipped ? nothing : node->spec());
    }
    std::vector<Node*> after;
    for (const Node* target : Targets(variables)) after.push_back(copies[target->id()]);
    Graph& graph = copier.graph();
    Node* done =
        graph.Add({.name = "set_up", .op = "NoOp", .def = FindOp("NoOp"), .control_inputs = after});
    Values values;
    for (const Written* written : variables) {
      NodeSpec handle = written->variable->spec();
      handle.control_inputs.clear();
      Node* variable = &written->variable->graph() == graph_.get() ? copies[written->variable->id()]
                                                                   : graph.Add(std::move(handle));
      const char* op = variable->op() == "VarHandleOp" ? "ReadVariableOp" : "Identity";
      values.push_back(graph
                           .Add({.name = variable->name() + "/after_set_up",
                                 .op = op,
                                 .def = FindOp(op),
                                 .inputs = {variable->output()},
                                 .control_inputs = {done},
                                 .types = {Type{variable->attrs().Get<DType>("dtype")}}})
                           ->output());
    }
    return Prune(*std::move(copier).Finish({}, {}), {}, values);
  }

  absl::Status Run(const std::vector<Written*>& variables) const {
    for (const Written* written : variables) {
      for (const Node* writer : written->writers) {
        if (writer->def() == nullptr)
          return absl::UnimplementedError(Cat(*writer, " is not supported"));
      }
    }
    TRACEFUSE_ASSIGN_OR_RETURN(const GraphPtr program, Evaluation(variables));
    TRACEFUSE_ASSIGN_OR_RETURN(const auto callable,
                               Callable::Create({.graph = program, .read_variable = restored_},
                                                MakeReferenceCompiler(), {.custom_passes = false}));
    TRACEFUSE_ASSIGN_OR_RETURN(const std::vector<Tensor> values, callable->Call({}));
    for (size_t i = 0; i < variables.size(); ++i) variables[i]->value = values[i];
    return absl::OkStatus();
  }

  GraphPtr graph_;
  std::vector<const Node*> ops_;
  std::vector<const Node*> nodes_;  // Those ops, and all that they need.
  VariableReader restored_;
  std::map<std::string, Written> written_;  // By VariableKey.
  std::mutex mutex_;
  bool has_tried_all_ = false;
};

}  // namespace

absl::StatusOr<Model> LoadAndSetUpModel(const std::string& path) {
  TRACEFUSE_ASSIGN_OR_RETURN(Model model, LoadModel(path));
  if (model.set_up.empty()) return model;
  model.read_variable = [set_up = std::make_shared<SetUp>(model)](const Node& variable) {
    return set_up->Read(variable);
  };
  return model;
}

}  // namespace tracefuse
