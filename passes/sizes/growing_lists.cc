#include "passes/sizes/growing_lists.h"

#include "absl/container/flat_hash_map.h"
#include "graph/ops/rules.h"

namespace tracefuse {
namespace {

constexpr char kResizes[] = "resize_if_index_out_of_bounds";

bool Grows(const Node& node) {
  return node.op() == "TensorListPushBack" ||
         (node.op() == "TensorListSetItem" && node.attrs().Bool(kResizes));
}

class Bounder : public Rewriter {
 public:
  explicit Bounder(int64_t capacity) : capacity_(capacity) {}

  // The lengths of the parameters and results that are lists follow the others. `lists` says
  // which parameters those are, and then which results.
  GraphOr Run(const Graph& old, std::vector<bool>& lists) {
    const Values parameters = CopyParameters(old);
    for (size_t i = 0; i < lists.size(); ++i) {
      if (lists[i]) lengths_[parameters[i]] = Parameter({DType::kInt32, Shape::Scalar()}, "length");
    }
    const Values results = Walk(old, parameters, [&](const Node& node, const Values& inputs) {
      if (!Bodies(node.attrs()).empty()) return ControlFlow(node, inputs);
      Values outputs;
      Guard([&] { outputs = Visit(node, inputs); }, &node.spec());
      return outputs;
    });
    return Finish(WithLengths(results, lists));
  }

 private:
  Values WithLengths(Values values, std::vector<bool>& lists) const {
    lists.assign(values.size(), false);
    for (size_t i = 0; i < lists.size(); ++i) {
      lists[i] = lengths_.contains(values[i]);
      if (lists[i]) values.push_back(lengths_.at(values[i]));
    }
    return values;
  }

  Values ControlFlow(const Node& node, const Values& given) {
    std::vector<bool> operands;
    const Values inputs = WithLengths(given, operands);
    if (!IsWhile(node)) operands.erase(operands.begin());
    std::vector<bool> lists;
    const auto bound = [&](const GraphPtr& body) {
      lists = operands;
      return Checked(Bounder(capacity_).Run(*body, lists));
    };
    std::vector<GraphPtr> bodies = Branches(node);
    if (IsWhile(node))
      bodies = {node.attrs().Get<FunctionAttr>("cond").body,
                node.attrs().Get<FunctionAttr>("body").body};
    for (GraphPtr& body : bodies) body = bound(body);
    if (!status().ok()) return {};
    Values outputs = Append(IsWhile(node) ? WhileSpec(node, inputs, bodies[0], bodies[1])
                                          : BranchSpec(node, IsIf(node), inputs, bodies));
    for (size_t i = 0, next = lists.size(); i < lists.size(); ++i) {
      if (lists[i]) lengths_[outputs[i]] = Typed(outputs[next++], DType::kInt32);
    }
    outputs.resize(lists.size());
    return outputs;
  }

  // No node has been checked, so a formula is told only the dtype of what it reads.
  Value Typed(const Value& x, DType dtype) {
    return Append({.name = x.node()->name(),
                   .op = "Identity",
                   .def = FindOp("Identity"),
                   .inputs = {x},
                   .types = {Type{dtype}}})[0];
  }

  Value Listed(const Value& list, const Value& length) {
    lengths_[list] = length;
    return list;
  }

  Values Visit(const Node& node, Values in) {
    const std::string& op = node.op();
    if (in.empty() || !lengths_.contains(in[0])) {
      Require(std::ranges::none_of(in, [&](const Value& x) { return lengths_.contains(x); }),
              "it takes a list that may grow, which only the host can do");
      if (!op.starts_with("TensorList") && op != "EmptyTensorList") return Copy(node, in);
      const Value list = Typed(Copy(node, in)[0], DType::kVariant);
      const Value length = Call("TensorListLength", {list});
      return {Listed(Call("TensorListResize", {list, Maximum(length, capacity_)}), length)};
    }
    const Value length = lengths_.at(in[0]);
    const Value list = in[0] = Typed(in[0], DType::kVariant);
    const auto item = [&](int i) { return Typed(in[i], node.attrs().Get<DType>("element_dtype")); };
    const auto set = [&](const Value& index, const Value& value) {
      return Call("TensorListSetItem", {list, index, value});
    };
    if (op == "Identity") return {Listed(list, length)};
    if (op == "TensorListLength") return {length};
    if (op == "TensorListElementShape") return Copy(node, in);
    if (op == "TensorListPushBack") return {Listed(set(length, item(1)), length + 1)};
    if (op == "TensorListPopBack") {
      const Value last =
          Call("TensorListGetItem", {list, length - 1, Typed(in[1], DType::kInt32)}, node.attrs());
      return {Listed(set(length - 1, ZerosLike(last)), length - 1), last};
    }
    if (op == "TensorListStack") {
      const Value all = Call(op, {list, Typed(in[1], DType::kInt32)},
                             {{"element_dtype", node.attrs().Get<DType>("element_dtype")}});
      if (node.attrs().Find("num_elements") && node.attrs().Int("num_elements") >= 0)
        AssertThat(Equal(length, node.attrs().Int("num_elements")), "the list has another length");
      return {Leading(all, length)};
    }
    if (op == "TensorListConcatV2") {
      const Values all = Copy(node, in);
      const Value lengths = Leading(Typed(all[1], DType::kInt64), length);
      return {Leading(Typed(all[0], node.attrs().Get<DType>("element_dtype")),
                      Cast(Sum(lengths), DType::kInt32)),
              lengths};
    }
    Require(op == "TensorListSetItem" || op == "TensorListGetItem" || op == "TensorListGather",
            "it takes a list that may grow, which only the host can do");
    const Value index = Typed(in[1], DType::kInt32);
    if (Grows(node)) return {Listed(set(index, item(2)), Maximum(length, index + 1))};
    AssertThat(All(index < length), "an index is past the end of the list");
    return op == "TensorListSetItem" ? Values{Listed(set(index, item(2)), length)} : Copy(node, in);
  }

  static Value Leading(const Value& x, const Value& count) {
    return Call("StridedSlice", {x, Dims{0}, Reshape(count, {1}), Dims{1}});
  }

  int64_t capacity_;
  absl::flat_hash_map<Value, Value> lengths_;
};

}  // namespace

const Node* FindLoopThatGrowsList(const Graph& graph) {
  for (const Node* node : graph.nodes()) {
    for (const auto& body : Bodies(node->attrs())) {
      const Node* loop = !IsWhile(*node)          ? FindLoopThatGrowsList(*body)
                         : Contains(*body, Grows) ? node
                                                  : nullptr;
      if (loop != nullptr) return loop;
    }
  }
  return nullptr;
}

GraphOr BoundLists(const Graph& graph, int64_t capacity) {
  std::vector<bool> lists;
  return Bounder(capacity).Run(graph, lists);
}

}  // namespace tracefuse
