#include "passes/optimize/densify_lists.h"

#include <algorithm>

#include "graph/ir/list_type.h"
#include "graph/primitives/sizes.h"

namespace tracefuse {
namespace {

using Types = std::vector<Type>;

bool TouchesList(const Node& node) {
  return std::ranges::any_of(node.spec().types, IsList) ||
         std::ranges::any_of(node.inputs(),
                             [](const Value& input) { return IsList(input.type()); });
}

// The type that a value has after this pass.
Type Densified(const Type& type) {
  if (!IsList(type)) return type;
  const ListType list = ListType::Of(type);
  const std::optional<Dims> dims = list.dense_dims();
  return dims ? Type{list.dtype, *dims} : type;
}

Value Index(int64_t value) { return Constant(Tensor::Scalar(static_cast<int32_t>(value))); }
Value Zeros(DType dtype, const Dims& dims) {
  return Apply("Fill", {IndexVector(dims), Constant(Tensor(dtype, {}))});
}
Value Reshape(const Value& x, const Dims& dims) { return Apply("Reshape", {x, IndexVector(dims)}); }

Dims WithRows(Dims dims, int64_t rows) {
  dims[0] = rows;
  return dims;
}

Value FirstRows(const Value& x, int64_t rows) {
  return Apply("Slice", {x, IndexVector(Dims(x.rank(), 0)), IndexVector(WithRows(x.dims(), rows))});
}

// `value`, which stands for a value of type `from`, in the form that the type `to` takes.
Value Convert(const Value& value, const Type& from, const Type& to) {
  if (!IsList(to)) return value;
  const Type wanted = Densified(to);
  if (IsList(wanted)) {
    if (IsList(value.type())) return value;
    const ListType list = ListType::Of(from);
    const Value declared = list.declared.has_rank() ? IndexVector(list.declared.dims()) : Index(-1);
    if (list.stored) return Apply("TensorListFromTensor", {value, declared});
    return Apply("TensorListReserve", {declared, Index(value.dim(0))},
                 {{"element_dtype", list.dtype}});
  }
  const Dims& dims = wanted.shape.dims();
  if (!ListType::Of(from).stored) return Zeros(wanted.dtype, dims);
  if (!IsList(value.type())) return value;
  const Value element = IndexVector(DimsView(dims).subspan(1));
  return Apply("TensorListStack", {value, element}, {{"element_dtype", wanted.dtype}});
}

// The rows that a write starts from, cut or padded with zeros to the length that it gives.
Value RowsBeforeWrite(const Value& list, const Type& before, const Type& after) {
  const Dims& dims = after.shape.dims();
  if (!ListType::Of(before).stored) return Zeros(after.dtype, dims);
  const int64_t kept = Smaller(list.dim(0), dims[0]);
  const Value first = kept == list.dim(0) ? list : FirstRows(list, kept);
  if (kept == dims[0]) return first;
  return Apply("ConcatV2",
               {first, Zeros(after.dtype, WithRows(dims, Dim(dims[0]) - kept)), Index(0)});
}

// The op on dense lists, or nothing if it has to stay on the host.
std::optional<Values> OnRows(Rewriter& rewriter, const Node& node, const Values& in) {
  const std::string& op = node.op();
  const Type result = Densified(node.output().type());
  if (IsList(result) || !result.shape.is_static()) {
    if (op != "TensorListGather" || IsList(in[0].type())) return std::nullopt;
  }
  const Dims& dims = result.shape.dims();
  const auto scatter = [&](const Value& rows, const Value& indices, const Value& updates) {
    return rewriter.Replace("TensorScatterUpdate", {rows, Reshape(indices, {-1, 1}), updates});
  };
  if (op == "EmptyTensorList" || op == "TensorListReserve")
    return Values{Zeros(result.dtype, dims)};
  if (op == "TensorListFromTensor") {
    return in[0].shape().is_static() ? std::optional(Values{in[0]}) : std::nullopt;
  }
  if (op == "TensorListScatterV2") return scatter(Zeros(result.dtype, dims), in[1], in[0]);
  if (op == "TensorListSplit") return std::nullopt;

  const Type& before = node.input(0).type();
  if (IsList(in[0].type()) && (ListType::Of(before).stored || !IsList(node.output().type())))
    return std::nullopt;
  const auto rows = [&] { return RowsBeforeWrite(in[0], before, result); };
  if (op == "TensorListSetItem") return scatter(rows(), in[1], Reshape(in[2], WithRows(dims, 1)));
  if (op == "TensorListScatterIntoExistingList") return scatter(rows(), in[2], in[1]);
  if (op == "TensorListResize") return Values{rows()};
  if (op == "TensorListPushBack") {
    const Value old =
        RowsBeforeWrite(in[0], before, {result.dtype, WithRows(dims, Dim(dims[0]) - 1)});
    return rewriter.Replace("ConcatV2", {old, Reshape(in[1], WithRows(dims, 1)), Index(0)});
  }
  if (op == "TensorListPopBack")
    return Values{rows(), Apply("GatherV2", {in[0], prim::Size(dims[0]), Index(0)})};
  if (op == "TensorListStack") return Values{in[0]};
  if (op == "TensorListGetItem" || op == "TensorListGather")
    return rewriter.Replace("GatherV2", {in[0], in[1], Index(0)});
  if (op == "TensorListConcatV2") {
    return Values{Reshape(in[0], dims),
                  Apply("Fill", {IndexVector({in[0].dim(0)}), prim::Size(in[0].dim(1))})};
  }
  return std::nullopt;
}

GraphOr Densify(const Graph& graph, const Types& results);

Values ControlFlow(Rewriter& rewriter, const Node& node, Values inputs) {
  const bool is_loop = IsWhile(node);
  std::vector<GraphPtr> bodies = Branches(node);
  Types results = node.spec().types;
  GraphPtr cond;
  if (is_loop) {
    bodies = {node.attrs().Get<FunctionAttr>("body").body};
    for (size_t i = 0; i < inputs.size(); ++i) {
      results[i] = bodies[0]->parameters[i].type();
      inputs[i] = Convert(inputs[i], node.input(i).type(), results[i]);
    }
    cond = rewriter.Checked(Densify(*node.attrs().Get<FunctionAttr>("cond").body, {}));
  }
  for (GraphPtr& body : bodies) body = rewriter.Checked(Densify(*body, results));
  if (!rewriter.status().ok()) return {};
  return rewriter.Emit(is_loop ? WhileSpec(node, inputs, cond, bodies[0])
                               : BranchSpec(node, IsIf(node), inputs, bodies));
}

Values Visit(Rewriter& rewriter, const Node& node, Values inputs) {
  if (IsWhile(node) || IsIf(node) || IsCase(node))
    return ControlFlow(rewriter, node, std::move(inputs));
  if (!TouchesList(node)) return rewriter.Copy(node, inputs);
  if (node.output_count() > 0 && !inputs.empty()) {
    if (std::optional<Values> outputs = OnRows(rewriter, node, inputs)) return *std::move(outputs);
  }
  const Type on_host{DType::kVariant};
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (IsList(node.input(i).type())) inputs[i] = Convert(inputs[i], node.input(i).type(), on_host);
  }
  Values outputs = rewriter.Copy(node, inputs);
  for (Value& output : outputs) output = Convert(output, output.type(), output.type());
  return outputs;
}

// `results` gives the types that the caller expects, where they are wider than the graph's own.
GraphOr Densify(const Graph& graph, const Types& results) {
  Rewriter rewriter;
  Values parameters;
  for (const Value& old : graph.parameters) {
    parameters.push_back(rewriter.Parameter(Densified(old.type()), old.node()->name()));
  }
  Values values = rewriter.Walk(graph, parameters, [&](const Node& node, const Values& inputs) {
    return Visit(rewriter, node, inputs);
  });
  for (size_t i = 0; i < results.size() && rewriter.status().ok(); ++i) {
    values[i] = Convert(values[i], graph.results[i].type(), results[i]);
  }
  return rewriter.Finish(values);
}

}  // namespace

GraphOr DensifyLists(const GraphPtr& graph) {
  if (std::ranges::any_of(graph->results,
                          [](const Value& result) { return IsList(result.type()); })) {
    return InvalidArgument("a tensor list cannot be an output; ask for the node that stacks it");
  }
  // A dense list forgets which of its elements are set.
  const auto needs_to_know = [](const Node& node) {
    return node.op() == "TensorListConcatV2" &&
           SetsOtherLengths(node.input(2), ListType::Of(node.input(0).type()).element_shape());
  };
  if (!Contains(*graph, TouchesList) || Contains(*graph, needs_to_know)) return graph;
  return Densify(*graph, {});
}

}  // namespace tracefuse
