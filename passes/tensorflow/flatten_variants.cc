#include "passes/tensorflow/flatten_variants.h"

#include <algorithm>
#include <map>

#include "absl/strings/strip.h"
#include "graph/base/limits.h"
#include "graph/ir/list_type.h"

namespace tracefuse {
namespace {

using enum DType;

constexpr char kStandInAttr[] = "_stand_in";
// A loop's body is visited until its state has all of its parts, so nesting multiplies.
constexpr int64_t kMaxVisits = 4 * kMaxNodes;

struct Part {
  Value value;
  // The value's dtype, then that of its elements if it is a list, then that of theirs.
  std::vector<DType> dtypes;
};

// What stands for one value. A tensor, or a list of them, has one part, whose key is empty. An
// optional has kTag, which says in which branch it was made, and a part for each component that a
// branch may give it. A list of optionals has a list for each of those.
using Parts = std::map<std::string, Part>;
using PartsList = std::vector<Parts>;

constexpr char kTag[] = "tag";
constexpr int32_t kNoBranch = -1;

std::string ComponentKey(int branch, size_t index) { return Cat(branch, ".", index, "/"); }

bool IsPlain(const Parts& parts) { return parts.size() == 1 && parts.contains(""); }
Parts Plain(const Value& value) { return {{"", {value, {value.dtype()}}}}; }

bool IsListArithmetic(const Node& node) {
  return (node.op() == "AddN" || node.op() == "ZerosLike") && !node.inputs().empty() &&
         node.input(0).dtype() == kVariant;
}

bool NeedsFlattening(const Node& node) {
  return node.op().starts_with("Optional") || node.op() == "FakeParam" || IsListArithmetic(node);
}

// Gives `layout` the parts that `other` has, and says whether it has changed.
bool Widen(Parts& layout, const Parts& other) {
  bool has_changed = false;
  for (const auto& [key, part] : other) {
    if (key.empty() && !layout.empty() && !IsPlain(layout)) continue;
    if (!key.empty()) layout.erase("");  // It was a list that had no optional in it yet.
    std::vector<DType>& dtypes = layout[key].dtypes;
    if (part.dtypes.size() > dtypes.size()) dtypes = part.dtypes, has_changed = true;
  }
  return has_changed;
}

// Rewrites one graph. Shapes are not known yet, so all nodes are added unchecked.
class Flattener : public Rewriter {
 public:
  // `branch` is the position of the innermost branch that the graph is in.
  Flattener(int branch, int64_t& visits) : branch_(branch), visits_(visits) {}

  // Adds a parameter for each part of `layouts`, and gives the graph's results.
  PartsList Enter(const Graph& old, PartsList layouts) {
    if ((visits_ += std::ssize(old.nodes())) > kMaxVisits) {
      Propagate(
          InvalidArgument("the nesting of loops exceeds the limit of ", kMaxVisits, " nodes"));
      return PartsList(old.results.size());
    }
    for (size_t i = 0; i < layouts.size(); ++i) {
      const Value& parameter = old.parameters[i];
      for (auto& [key, part] : layouts[i]) {
        part.value = Parameter(key.empty() ? parameter.type() : Type{part.dtypes[0]},
                               parameter.node()->name() + key);
      }
    }
    return Transform(old, layouts, [&](const Node& node, const PartsList& inputs) {
      node_ = &node;
      return IfSound(Visit(node, inputs));
    });
  }

  // The parts that `layouts` have, of `values`.
  Values Flat(const PartsList& values, const PartsList& layouts) {
    Values flat;
    for (size_t i = 0; i < layouts.size(); ++i) {
      for (const auto& [key, part] : layouts[i]) {
        const auto found = values[i].find(key);
        flat.push_back(found != values[i].end() ? found->second.value : StandIn(part.dtypes));
      }
    }
    return flat;
  }

 private:
  Values Add(const std::string& op, Values inputs, const std::vector<DType>& results,
             AttrMap attrs = {}) {
    NodeSpec spec{.name = Cat(node_ ? node_->name() + "/" : "", op, ".", graph().nodes().size()),
                  .op = op,
                  .def = FindOp(op),
                  .inputs = std::move(inputs),
                  .attrs = std::move(attrs),
                  .origin = node_ ? node_->origin() : ""};
    for (const DType dtype : results) spec.types.push_back({dtype});
    return Append(std::move(spec));
  }

  // A list op whose elements are of this dtype.
  Value OnList(const std::string& op, Values inputs, DType element, DType result = kVariant) {
    return Add(op, std::move(inputs), {result}, {{"element_dtype", element}})[0];
  }

  Value Int(int32_t value) { return Append(ConstantSpec(Tensor::Scalar(value)))[0]; }

  Value StandIn(const std::vector<DType>& dtypes) {
    if (dtypes[0] == kVariant) {
      return Add(
          "EmptyTensorList", {Int(-1), Int(-1)}, {kVariant},
          {{"element_dtype", dtypes.size() > 1 ? dtypes[1] : kFloat32}, {kStandInAttr, true}})[0];
    }
    NodeSpec spec = ConstantSpec(Tensor(IsNumeric(dtypes[0]) ? dtypes[0] : kInt32, {}));
    spec.attrs.Set(kStandInAttr, true);
    return Append(std::move(spec))[0];
  }

  static PartsList Unflattened(PartsList layouts, const Values& flat) {
    auto next = flat.begin();
    for (Parts& parts : layouts) {
      for (auto& [key, part] : parts) part.value = *next++;
    }
    return layouts;
  }

  // The node is refused only if an output needs it.
  PartsList Refused(const Node& node, const std::string& why) {
    NodeSpec spec = WithInputs(node, {});
    spec.attrs = {{kFaultAttr, why}};
    PartsList outputs;
    for (const Value& output : Append(std::move(spec))) outputs.push_back(Plain(output));
    return outputs;
  }

  PartsList Visit(const Node& node, const PartsList& in) {
    const std::string& op = node.op();
    const bool is_sound = !node.attrs().Find(kFaultAttr);
    if (is_sound && IsWhile(node)) return Loop(node, in);
    if (is_sound && (IsIf(node) || IsCase(node))) return Branch(node, in);
    if (op == "OptionalNone") return {{{kTag, {Int(kNoBranch), {kInt32}}}}};
    if (op == "OptionalFromValue") return {Wrapped(in)};
    if (op == "FakeParam") return {Plain(StandIn({node.output().dtype()}))};
    if (op == "OptionalGetValue" || op == "OptionalHasValue") {
      if (in.size() != 1 || !in[0].contains(kTag))
        return Refused(node, "its optional value cannot be traced to where it is made");
      if (op == "OptionalGetValue") return Unwrapped(node, in[0]);
      return {Plain(Add("NotEqual", {in[0].at(kTag).value, Int(kNoBranch)}, {kBool})[0])};
    }
    if (in.size() == 2 && op == "TensorListPushBack" && !IsPlain(in[1]))
      return {Pushed(in[0], in[1])};
    if (in.size() == 2 && op == "TensorListPopBack" && !IsPlain(in[0])) return Popped(in[0]);
    if (op == "Identity" && in.size() == 1 && node.output().dtype() == kVariant) return in;
    if (!std::ranges::all_of(in, IsPlain))
      return Refused(node, "it takes an optional value, as the gradient of a stored gradient does");
    std::vector<Part> inputs;
    for (const Parts& parts : in) inputs.push_back(parts.at(""));
    if (!IsListArithmetic(node)) return Copied(node, inputs);
    const auto typed =
        std::ranges::find_if(inputs, [](const Part& x) { return x.dtypes.size() > 1; });
    if (typed == inputs.end() || !IsNumeric(typed->dtypes[1]))
      return Refused(node, "it takes a variant that is not a list of tensors");
    const DType element = typed->dtypes[1];
    Value list = op == "ZerosLike" ? ZerosLike(inputs[0].value, element) : inputs[0].value;
    for (size_t i = 1; i < inputs.size(); ++i) list = Sum(list, inputs[i].value, element);
    return {{{"", {list, typed->dtypes}}}};
  }

  PartsList Copied(const Node& node, const std::vector<Part>& inputs) {
    Values values;
    for (const Part& input : inputs) values.push_back(input.value);
    PartsList outputs;
    for (const Value& output : Copy(node, values)) outputs.push_back(Plain(output));
    if (outputs.empty() || node.output().dtype() != kVariant) return outputs;
    std::vector<DType>& dtypes = outputs[0][""].dtypes;
    if (node.op() == "TensorListPushBack" && inputs.size() == 2) {
      dtypes.insert(dtypes.end(), inputs[1].dtypes.begin(), inputs[1].dtypes.end());
    } else if (!inputs.empty() && inputs[0].dtypes.size() > 1) {
      dtypes = inputs[0].dtypes;
      if (outputs.size() == 2) outputs[1][""].dtypes.assign(dtypes.begin() + 1, dtypes.end());
    } else if (node.attrs().Find("element_dtype")) {
      dtypes.push_back(node.attrs().Get<DType>("element_dtype"));
    }
    return outputs;
  }

  // Optionals.

  Parts Wrapped(const PartsList& components) {
    Parts optional = {{kTag, {Int(branch_), {kInt32}}}};
    for (size_t i = 0; i < components.size(); ++i) {
      for (const auto& [key, part] : components[i]) optional[ComponentKey(branch_, i) + key] = part;
    }
    return optional;
  }

  // A gradient's branch reads what the branch in the same position has made.
  PartsList Unwrapped(const Node& node, const Parts& optional) {
    PartsList components(node.output_count());
    for (size_t i = 0; i < components.size(); ++i) {
      for (const auto& [key, part] : optional) {
        absl::string_view rest = key;
        if (absl::ConsumePrefix(&rest, ComponentKey(branch_, i))) components[i].emplace(rest, part);
      }
      if (components[i].empty())
        return Refused(node, "only the gradient of the branch that makes an optional can read it");
    }
    Tensor message(kString, {});
    message.mutable_elements<std::string>()[0] = "the optional has no value from this branch";
    const Value holds = Add("Equal", {optional.at(kTag).value, Int(branch_)}, {kBool})[0];
    Add("Assert", {holds, Append(ConstantSpec(message))[0]}, {});
    return components;
  }

  Parts Pushed(const Parts& list, const Parts& item) {
    Parts pushed;
    for (const auto& [key, part] : item) {
      Part& each = pushed[key];
      each.dtypes = part.dtypes;
      each.dtypes.insert(each.dtypes.begin(), kVariant);
      const Value before = list.contains(key) ? list.at(key).value : StandIn(each.dtypes);
      each.value = OnList("TensorListPushBack", {before, part.value}, part.dtypes[0]);
    }
    return pushed;
  }

  PartsList Popped(const Parts& list) {
    PartsList popped(2);
    for (const auto& [key, part] : list) {
      if (part.dtypes.size() < 2) return Refused(*node_, "it takes an optional value for a list");
      const Values both = Add("TensorListPopBack", {part.value, Int(-1)},
                              {kVariant, part.dtypes[1]}, {{"element_dtype", part.dtypes[1]}});
      popped[0][key] = {both[0], part.dtypes};
      popped[1][key] = {both[1], {part.dtypes.begin() + 1, part.dtypes.end()}};
    }
    return popped;
  }

  // Lists, of which an element that is not set reads as zeros.

  Value ElementShape(const Value& list) {
    return Add("TensorListElementShape", {list}, {kInt32},
               {{"shape_type", kInt32}, {"_stored", true}})[0];
  }

  Value ZerosLike(const Value& list, DType element) {
    const Value length = Add("TensorListLength", {list}, {kInt32})[0];
    return OnList("TensorListReserve", {ElementShape(list), length}, element);
  }

  // The gradient of reading one element is a new list with only that element set.
  static bool HasOneElement(const Value& list) {
    const Node& node = *list.node();
    return node.op() == "TensorListSetItem" && node.inputs().size() == 3 &&
           node.input(0).node()->op() == "TensorListReserve";
  }

  Value Sum(Value a, Value b, DType element) {
    if (HasOneElement(a)) std::swap(a, b);
    if (HasOneElement(b)) {
      const Value& index = b.node()->input(1);
      const Value& item = b.node()->input(2);
      const Value shape = Add("Shape", {item}, {kInt32})[0];
      const Value before = OnList("TensorListGetItem", {a, index, shape}, element, element);
      return OnList("TensorListSetItem", {a, index, Add("AddN", {before, item}, {element})[0]},
                    element);
    }
    const Values rows = {OnList("TensorListStack", {a, ElementShape(b)}, element, element),
                         OnList("TensorListStack", {b, ElementShape(a)}, element, element)};
    return OnList("TensorListFromTensor", {Add("AddN", rows, {element})[0], Int(-1)}, element);
  }

  // Control flow.

  // `layouts` takes in the parts of the graph's results, and then says which it gives.
  GraphPtr Nested(const Graph& old, int branch, const PartsList& arguments, PartsList& layouts,
                  bool& has_grown) {
    GraphOr made;
    {
      Flattener inner(branch, visits_);
      const PartsList results = inner.Enter(old, arguments);
      for (size_t i = 0; i < results.size(); ++i) has_grown |= Widen(layouts[i], results[i]);
      made = inner.Finish(inner.Flat(results, layouts));
    }
    return Checked(std::move(made));
  }

  PartsList Loop(const Node& node, const PartsList& in) {
    PartsList state = in;
    GraphPtr body;
    for (bool has_grown = true; std::exchange(has_grown, false) && status().ok();)
      body = Nested(*node.attrs().Get<FunctionAttr>("body").body, branch_, PartsList(state), state,
                    has_grown);
    const Graph& old_cond = *node.attrs().Get<FunctionAttr>("cond").body;
    PartsList test(old_cond.results.size());
    bool ignored = false;
    const GraphPtr cond = Nested(old_cond, branch_, state, test, ignored);
    if (!status().ok()) return {};
    return Unflattened(state, Append(WhileSpec(node, Flat(in, state), cond, body)));
  }

  PartsList Branch(const Node& node, const PartsList& in) {
    if (!IsPlain(in[0])) return Refused(node, "an optional value cannot select a branch");
    const PartsList operands(in.begin() + 1, in.end());
    PartsList results(node.output_count());
    std::vector<GraphPtr> branches = Branches(node);
    const std::vector<GraphPtr> old = branches;
    for (bool has_grown = true; std::exchange(has_grown, false) && status().ok();) {
      for (int i = 0; i < old.size(); ++i)
        branches[i] = Nested(*old[i], i, operands, results, has_grown);
    }
    if (!status().ok()) return {};
    return Unflattened(results, Append(BranchSpec(node, IsIf(node), Flat(in, in), branches)));
  }

  int branch_;
  int64_t& visits_;
  const Node* node_ = nullptr;
};

bool IsStandIn(const Value& value) { return value.node()->attrs().Find(kStandInAttr) != nullptr; }

// Zeros of this type, or nothing if too little is known of it.
Value ZerosOf(const Type& type) {
  const auto zeros = [](DType dtype, const Dims& dims) {
    return Apply("Fill", {IndexVector(dims), Constant(Tensor(dtype, {}))});
  };
  if (!IsList(type)) return type.shape.is_static() ? zeros(type.dtype, type.shape.dims()) : Value();
  const ListType list = ListType::Of(type);
  const std::optional<Dims> dims = list.dense_dims();
  if (!dims) return {};
  return Apply("TensorListFromTensor",
               {zeros(list.dtype, *dims), IndexVector(DimsView(*dims).subspan(1))});
}

}  // namespace

GraphOr FlattenVariants(const GraphPtr& graph) {
  if (!Contains(*graph, NeedsFlattening)) return graph;
  int64_t visits = 0;
  Flattener flattener(0, visits);
  PartsList parameters;
  for (const Value& parameter : graph->parameters) parameters.push_back(Plain(parameter));
  const PartsList results = flattener.Enter(*graph, parameters);
  TRACEFUSE_RETURN_IF_ERROR(flattener.status());
  if (!std::ranges::all_of(results, IsPlain))
    return InvalidArgument("an optional value cannot be an output");
  return flattener.Finish(flattener.Flat(results, results));
}

void MatchStandIns(const std::vector<GraphPtr>& before, std::vector<GraphOr>& branches) {
  if (!std::ranges::all_of(branches, [](const GraphOr& each) { return each.ok(); })) return;
  const std::vector<GraphOr> typed = branches;
  for (size_t b = 0; b < branches.size(); ++b) {
    if (std::ranges::none_of(before[b]->results, IsStandIn)) continue;
    Rewriter rewriter;
    Values results = rewriter.Walk(
        **typed[b], rewriter.CopyParameters(**typed[b]),
        [&](const Node& node, const Values& inputs) { return rewriter.Copy(node, inputs); });
    for (size_t i = 0; i < results.size(); ++i) {
      const auto real = std::ranges::find_if(
          before, [&](const GraphPtr& each) { return !IsStandIn(each->results[i]); });
      if (!IsStandIn(before[b]->results[i]) || real == before.end()) continue;
      if (const Value zeros = ZerosOf((*typed[real - before.begin()])->results[i].type()))
        results[i] = zeros;
    }
    branches[b] = rewriter.Finish(results);
  }
}

}  // namespace tracefuse
