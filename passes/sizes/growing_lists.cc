#include "passes/sizes/growing_lists.h"

#include "absl/container/flat_hash_map.h"
#include "graph/base/limits.h"
#include "graph/base/size.h"
#include "graph/ir/list_type.h"
#include "graph/ir/walk.h"
#include "graph/ops/rules.h"

namespace tracefuse {
namespace {

constexpr char kResizes[] = "resize_if_index_out_of_bounds";

bool Grows(const Node& node) {
  return node.op() == "TensorListPushBack" ||
         (node.op() == "TensorListSetItem" && node.attrs().Bool(kResizes));
}

// A loop that counts its trips.
class Counters {
 public:
  explicit Counters(const Node& loop)
      : loop_(loop),
        cond_(*loop.attrs().Get<FunctionAttr>("cond").body),
        body_(*loop.attrs().Get<FunctionAttr>("body").body) {}

  std::optional<int64_t> LongestList() const {
    const std::optional<int64_t> trips = MostTrips(cond_.results[0]);
    if (!trips || *trips > kMaxListLength) return std::nullopt;
    int64_t before = 0;
    int64_t added = 0;
    for (const Node* node : body_.nodes()) {
      if (std::ranges::any_of(Bodies(node->attrs()),
                              [](const auto& inner) { return Contains(*inner, Grows); }))
        return std::nullopt;
      if (!Grows(*node)) continue;
      // Each list must get one element a trip: at its end, or at a counter.
      const size_t list = PlaceOf(node->input(0), body_);
      if (list == loop_.inputs().size()) return std::nullopt;
      const std::optional<int64_t> length = ListType::Of(loop_.input(list).type()).length;
      const std::optional<int64_t> first =
          node->op() == "TensorListPushBack" ? length : Start(PlaceOf(node->input(1), body_));
      if (!length || !first) return std::nullopt;
      before = std::max(before, Most(*length));
      added = std::max(added, Most(*first) + *trips);
    }
    return std::max(before, added);
  }

 private:
  static size_t PlaceOf(const Value& x, const Graph& graph) {
    return std::ranges::find(graph.parameters, x) - graph.parameters.begin();
  }

  // The first value of the state at `place`, if each trip adds one to it.
  std::optional<int64_t> Start(size_t place) const {
    if (place == loop_.inputs().size()) return std::nullopt;
    const Node& next = *body_.results[place].node();
    const bool counts = (next.op() == "AddV2" || next.op() == "Add") &&
                        next.input(0) == body_.parameters[place] && KnownInt(next.input(1)) == 1;
    return counts ? KnownInt(loop_.input(place)) : std::nullopt;
  }

  std::optional<int64_t> MostTrips(const Value& test) const {
    const Node& node = *test.node();
    if (node.op() == "LogicalAnd") {
      const std::optional<int64_t> first = MostTrips(node.input(0));
      const std::optional<int64_t> second = MostTrips(node.input(1));
      return first && second ? std::min(first, second) : std::max(first, second);
    }
    if (node.op() != "Less" || !IsInteger(node.input(0).dtype())) return std::nullopt;
    const std::optional<int64_t> start = Start(PlaceOf(node.input(0), cond_));
    const std::optional<int64_t> end = KnownInt(node.input(1));
    return start && end ? std::optional(std::max<int64_t>(Most(Dim(*end) - *start), 0))
                        : std::nullopt;
  }

  const Node& loop_;
  const Graph& cond_;
  const Graph& body_;
};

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

std::optional<int64_t> LongestList(const Graph& graph) {
  std::optional<int64_t> longest = 0;
  ForEachNestedNode(graph, [&](const Node& node) {
    if (!longest || !IsWhile(node) ||
        !Contains(*node.attrs().Get<FunctionAttr>("body").body, Grows))
      return;
    const std::optional<int64_t> own = Counters(node).LongestList();
    longest = own ? std::max(longest, own) : std::nullopt;
  });
  // Outside those loops, each node may add one more.
  for (const Node* node : graph.nodes()) {
    if (longest && Grows(*node)) ++*longest;
  }
  return longest;
}

GraphOr BoundLists(const Graph& graph, int64_t capacity) {
  std::vector<bool> lists;
  return Bounder(capacity).Run(graph, lists);
}

}  // namespace tracefuse
