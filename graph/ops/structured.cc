#include "graph/ops/structured.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "graph/ir/extract.h"
#include "graph/ir/op_def.h"

namespace tracefuse {
namespace {

// Records functions that one op calls with the same operands, whichever of those each reads.
class Closures {
 public:
  explicit Closures(const Values& arguments) : operands_(arguments), declared_(arguments.size()) {}

  void Record(Transition function) {
    absl::StatusOr<GraphPtr> graph;
    Recorded recorded;
    {
      Builder builder;
      Values parameters;
      for (size_t i = 0; i < declared_; ++i)
        parameters.push_back(builder.Parameter({operands_[i].dtype(), operands_[i].shape()}));
      Values results;
      builder.Guard([&] { results = function(parameters); });
      graph = builder.Finish(results);
      recorded.graph = &builder.graph();
      for (size_t i = 0; i < builder.captures().size(); ++i) {
        const Value& outer = builder.captures()[i];
        recorded.captured[outer] = builder.graph().parameters[declared_ + i];
        if (std::ranges::count(operands_.begin() + std::ssize(parameters), operands_.end(),
                               outer) == 0)
          operands_.push_back(outer);
      }
    }
    Builder::Current().Propagate(graph.status());
    Require(graph.ok());
    recorded.owner = *graph;
    functions_.push_back(std::move(recorded));
  }

  // The arguments, and then what any of the functions captures.
  const Values& operands() const { return operands_; }

  // The function as one that takes every operand. A loop's body also gives the captured ones back.
  FunctionAttr Finish(size_t index, const char* name, bool gives_captures = false) {
    auto& [graph, owner, captured] = functions_[index];
    Values parameters = graph->parameters;
    Values results = graph->results;
    parameters.resize(declared_);
    for (size_t i = declared_; i < operands_.size(); ++i) {
      Value& parameter = captured[operands_[i]];
      if (!parameter) parameter = Unread(*graph, operands_[i].type());
      parameters.push_back(parameter);
      if (gives_captures) results.push_back(parameter);
    }
    return {name, Extract(*graph, results, graph->effects, parameters)};
  }

 private:
  struct Recorded {
    Graph* graph = nullptr;
    GraphPtr owner;
    absl::flat_hash_map<Value, Value> captured;
  };

  static Value Unread(Graph& graph, const Type& type) {
    return graph
        .Add({.name = Cat("unread.", graph.nodes().size()),
              .op = "Placeholder",
              .def = FindOp("Placeholder"),
              .attrs = {{"dtype", type.dtype}, {"shape", type.shape}},
              .types = {type}})
        ->output();
  }

  Values operands_;
  size_t declared_;
  std::vector<Recorded> functions_;
};

}  // namespace

Values WhileLoop(const Values& state, absl::FunctionRef<Value(const Values&)> cond,
                 Transition body) {
  Closures closures(state);
  closures.Record([&](const Values& now) { return Values{cond(now)}; });
  closures.Record(body);
  Values last = ApplyMulti(
      "While", closures.operands(),
      {{"cond", closures.Finish(0, "cond")}, {"body", closures.Finish(1, "body", true)}});
  last.resize(state.size());
  return last;
}

Values CountedLoop(const Input& count, const Values& state,
                   absl::FunctionRef<Values(const Value& i, const Values&)> body) {
  const Value end = count.As(DType::kInt32);
  // Even a body that never runs is compiled, and it may index an empty axis.
  if (end.constant() != nullptr && end.constant()->IntAt(0) <= 0) return state;
  Values start = state;
  start.push_back(Scalar(0, DType::kInt32));
  Values last = WhileLoop(
      start, [&](const Values& now) { return now.back() < end; },
      [&](const Values& now) {
        Values next = body(now.back(), {now.begin(), now.end() - 1});
        next.push_back(now.back() + 1);
        return next;
      });
  last.pop_back();
  return last;
}

Values Switch(const Value& index, const std::vector<std::function<Values()>>& branches) {
  Closures closures({});
  for (const auto& branch : branches) closures.Record([&](const Values&) { return branch(); });
  std::vector<FunctionAttr> functions;
  for (size_t i = 0; i < branches.size(); ++i) functions.push_back(closures.Finish(i, "branch"));
  Require(!functions.empty(), "it has no branches");
  std::vector<DType> results;
  for (const Value& result : functions[0].body->results) results.push_back(result.dtype());
  Values operands = closures.operands();
  operands.insert(operands.begin(), index);
  return ApplyMulti("Case", operands, {{"branches", functions}, {"Tout", results}});
}

Value Extent(const Value& x, int axis) {
  if (x.dim(axis) != kUnknownDim) return Input(x.dim(axis)).As(DType::kInt32);
  return Index(Call("Shape", {x}), {axis});
}

}  // namespace tracefuse
