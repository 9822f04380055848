#include "passes/rewriting/rewriter.h"

#include <algorithm>

#include "graph/autodiff/autodiff.h"
#include "graph/ir/extract.h"
#include "graph/primitives/sizes.h"

namespace tracefuse {
namespace {

std::vector<DType> DTypesOf(absl::Span<const Value> values) {
  std::vector<DType> dtypes;
  for (const Value& value : values) dtypes.push_back(value.dtype());
  return dtypes;
}

NodeSpec ControlFlowSpec(const Node& like, std::string op, Values inputs, const Graph& body) {
  NodeSpec spec{.name = like.name(),
                .op = op,
                .def = FindOp(op),
                .inputs = std::move(inputs),
                .origin = like.origin(),
                .location = like.spec().location};
  for (const Value& result : body.results) spec.types.push_back({result.dtype()});
  return spec;
}

bool HasDeadNode(const Graph& graph) {
  std::vector<bool> is_root(graph.nodes().size());
  for (const Value& value : graph.results) is_root[value.node()->id()] = true;
  for (const Value& value : graph.parameters) is_root[value.node()->id()] = true;
  for (const Node* node : graph.effects) is_root[node->id()] = true;
  return std::ranges::any_of(graph.nodes(), [&](const Node* node) {
    return node->uses().empty() && !is_root[node->id()];
  });
}

}  // namespace

Values Rewriter::Walk(const Graph& old, const Values& arguments, Rule rule) {
  if (arguments.size() != old.parameters.size()) {
    Propagate(InvalidArgument(current_ ? Cat(*current_, ": ") : "", "the function takes ",
                              old.parameters.size(), " arguments, but gets ", arguments.size()));
  }
  if (!status().ok()) return Values(old.results.size());
  const Node* const enclosing = current_;
  Values results = Transform(old, arguments, [&](const Node& node, const Values& inputs) {
    current_ = &node;
    Values made = rule(node, inputs);
    if (status().ok() && made.size() < node.output_count()) {
      Propagate(InvalidArgument(node, ": it has ", made.size(), " outputs, but its attrs say ",
                                node.output_count()));
    }
    return status().ok() ? std::optional(std::move(made)) : std::nullopt;
  });
  current_ = enclosing;
  return results;
}

Values Rewriter::CopyParameters(const Graph& old) {
  Values parameters;
  for (const Value& each : old.parameters)
    parameters.push_back(Parameter(each.type(), each.node()->name()));
  return parameters;
}

void Rewriter::Adopt(NodeSpec& spec) {
  if (!spec.name.empty()) return;
  spec.name = spec.op + "." + std::to_string(graph().nodes().size());
  if (current_ == nullptr) return;
  spec.name.insert(0, current_->name() + "/");
  spec.origin = current_->origin();
  spec.location = current_->spec().location;
}

Values Rewriter::Emit(NodeSpec spec) {
  Adopt(spec);
  for (Value& input : spec.inputs) {
    if (input.handle() != nullptr) input = Capture(input);  // A custom pass may use eager values.
  }
  return status().ok() && Infer(spec) ? Append(std::move(spec)) : Failed(spec);
}

Values Rewriter::Replace(std::string op, Values inputs, AttrMap attrs) {
  return Emit({.name = current_->name(),
               .op = std::move(op),
               .inputs = std::move(inputs),
               .attrs = std::move(attrs),
               .origin = current_->spec().origin,
               .location = current_->spec().location});
}

GraphOr Rewriter::Finish(const Values& results) {
  TRACEFUSE_ASSIGN_OR_RETURN(GraphPtr finished, Builder::Finish(results));
  graph().effects.clear();
  for (Node* node : graph().nodes()) {
    if (HasEffect(*node)) graph().effects.push_back(node);
  }
  if (!HasDeadNode(*finished)) return finished;
  GraphPtr live = Extract(*finished, finished->results, finished->effects, finished->parameters);
  if (live == nullptr) return InvalidArgument("a Placeholder needs a value, and none is fed");
  return live;
}

GraphOr RewriteNodes(const GraphPtr& graph, LocalRule rule) {
  Rewriter rewriter;
  const auto visit = [&](const Node& node, const Values& inputs) -> Values {
    if (std::optional<Values> outputs = rule(rewriter, node, inputs)) return *std::move(outputs);
    NodeSpec spec = WithInputs(node, inputs);
    if (!Bodies(spec.attrs).empty()) {
      spec.attrs = rewriter.Checked(
          MapBodies(spec.attrs, [&](const GraphPtr& body) { return RewriteNodes(body, rule); }));
    }
    return rewriter.Append(std::move(spec));
  };
  return rewriter.Finish(rewriter.Walk(*graph, rewriter.CopyParameters(*graph), visit));
}

bool Contains(const Graph& graph, absl::FunctionRef<bool(const Node&)> test) {
  bool found = false;
  ForEachNestedNode(graph, [&](const Node& node) { found = found || test(node); });
  return found;
}

NodeSpec WhileSpec(const Node& like, Values operands, GraphPtr cond, GraphPtr body) {
  NodeSpec spec = ControlFlowSpec(like, "While", std::move(operands), *body);
  spec.attrs = {{"T", DTypesOf(spec.inputs)},
                {"cond", FunctionAttr{"cond", std::move(cond)}},
                {"body", FunctionAttr{"body", std::move(body)}}};
  if (const Attr* limit = like.attrs().Find(kMaxIterationsAttr))
    spec.attrs.Set(kMaxIterationsAttr, *limit);
  return spec;
}

NodeSpec BranchSpec(const Node& like, bool is_if, Values inputs,
                    const std::vector<GraphPtr>& branches) {
  NodeSpec spec = ControlFlowSpec(like, is_if ? "If" : "Case", std::move(inputs), *branches[0]);
  spec.attrs = {{"Tin", DTypesOf(absl::MakeSpan(spec.inputs).subspan(1))},
                {"Tout", DTypesOf(branches[0]->results)}};
  if (is_if) {
    spec.attrs.Set("else_branch", FunctionAttr{"else", branches[0]});
    spec.attrs.Set("then_branch", FunctionAttr{"then", branches[1]});
  } else {
    std::vector<FunctionAttr> functions;
    for (const GraphPtr& branch : branches) functions.push_back({"branch", branch});
    spec.attrs.Set("branches", std::move(functions));
  }
  return spec;
}

NodeSpec ConstantSpec(Tensor value) {
  NodeSpec spec{
      .op = "Const", .def = FindOp("Const"), .types = {Type{value.dtype(), value.dims()}}};
  spec.attrs = {{"dtype", value.dtype()}, {"value", std::move(value)}};
  return spec;
}

Value IndexVector(DimsView values) {
  const bool fits =
      std::ranges::all_of(values, [](int64_t value) { return Most(value) <= INT32_MAX; });
  return prim::Sizes(fits ? DType::kInt32 : DType::kInt64, {std::ssize(values)},
                     {values.begin(), values.end()});
}

}  // namespace tracefuse
