#include "passes/primitives/simplify_primitives.h"

#include <algorithm>

#include "graph/primitives/evaluator.h"
#include "graph/primitives/sizes.h"
#include "passes/optimize/narrow_weights.h"

namespace tracefuse {
namespace {

using enum Primitive;

Primitive PrimitiveOf(const Value& value) { return value.node()->primitive(); }

// What costs nothing where it is fused, and would take memory if it were hoisted out of a loop.
bool IsView(const Node& node) {
  const Primitive primitive = node.primitive();
  return primitive == kParameter || primitive == kConstant || primitive == kIota ||
         primitive == kBroadcast || primitive == kReshape || primitive == kSlice;
}

class Simplifier : public Rewriter {
 public:
  explicit Simplifier(bool fold) : fold_(fold) {}

  Values Expand(const Graph& old, const Values& arguments) {
    return Walk(old, arguments,
                [&](const Node& node, const Values& inputs) { return Visit(node, inputs); });
  }

 private:
  Values Visit(const Node& node, const Values& inputs) {
    if (node.primitive() == kWhile) return Loop(node, inputs);
    if (node.primitive() == kCase) return Branch(node, inputs);
    if (node.primitive() == kCheck) {
      const Tensor* holds = inputs[0].constant();
      return holds != nullptr && holds->IntAt(0) != 0 ? Values() : Copy(node, inputs);
    }
    if (inputs.empty() || node.output_count() == 0) return Copy(node, inputs);
    if (Value folded = Fold(node, inputs)) return {folded};
    if (Value simpler = Shorten(node, inputs)) return {simpler};
    return Copy(node, inputs);
  }

  Value Move(const char* op, const Value& x, const Dims& dims) {
    return x.dims() == dims ? x : Apply(op, {x}, {{"dims", dims}});
  }

  Value Shorten(const Node& node, const Values& in) {
    const Value& x = in[0];
    const Type& type = node.spec().types[0];
    const Dims& dims = type.shape.dims();
    switch (node.primitive()) {
      case kConvert:
      case kBitcast:
        return x.dtype() == type.dtype ? x : Value();
      case kReal:
      case kImag:
        return PrimitiveOf(x) == kComplex ? x.node()->input(node.primitive() == kReal ? 0 : 1)
                                          : Value();
      case kReshape:
      case kBroadcast:
        if (x.dims() == dims) return x;
        return PrimitiveOf(x) == node.primitive()
                   ? Move(node.op().c_str(), x.node()->input(0), dims)
                   : Value();
      case kTranspose: {
        Dims permutation = node.attrs().Ints("permutation");
        if (PrimitiveOf(x) != kTranspose) return std::ranges::is_sorted(permutation) ? x : Value();
        for (int64_t& axis : permutation) axis = x.node()->attrs().Ints("permutation")[axis];
        if (std::ranges::is_sorted(permutation)) return x.node()->input(0);
        return Apply("prim.transpose", {x.node()->input(0)}, {{"permutation", permutation}});
      }
      case kSelect:
        return in[1] == in[2] ? in[1] : Value();
      default:
        return {};
    }
  }

  Value Fold(const Node& node, const Values& inputs) {
    const Dims& dims = node.spec().types[0].shape.dims();
    if (prim::Varies(node.attrs())) return {};
    if (node.primitive() == kReshape && inputs[0].constant() != nullptr) {
      return Constant(inputs[0].constant()->Reshaped(dims));
    }
    if (!fold_ || node.primitive() == kBroadcast) return {};
    if (node.primitive() == kConvert && WidensNarrowWeights(WithInputs(node, inputs))) return {};
    // An elementwise op on broadcast constants is folded before it is broadcast.
    const bool is_elementwise = IsElementwise(node.primitive());
    std::vector<Tensor> tensors;
    Dims narrow = is_elementwise ? Dims(dims.size(), 1) : dims;
    int64_t given = 0;
    for (const Value& input : inputs) {
      const Value& source =
          is_elementwise && PrimitiveOf(input) == kBroadcast ? input.node()->input(0) : input;
      if (source.constant() == nullptr) return {};
      given += tensors.emplace_back(*source.constant()).size();
      for (size_t axis = 0; is_elementwise && axis < dims.size(); ++axis) {
        if (source.dims()[axis] != 1) narrow[axis] = dims[axis];
      }
    }
    // Padding a filter makes it somewhat larger, and the back end needs it constant.
    constexpr int64_t kMaxGrowth = 4;
    if (ElementCount(narrow) > kMaxGrowth * given) return {};
    for (Tensor& tensor : tensors) {
      if (!is_elementwise || tensor.dims() == narrow) continue;
      auto wide = EvaluateOp({.op = "prim.broadcast", .attrs = {{"dims", narrow}}}, {tensor});
      if (!wide.ok()) return {};
      tensor = (*wide)[0];
    }
    const auto folded = EvaluateOp(node.spec(), tensors);
    return folded.ok() ? Move("prim.broadcast", Constant((*folded)[0]), dims) : Value();
  }

  // A nested graph whose parameters are `operands`, less the constants from `first_sunk` on.
  GraphOr Sink(const Graph& old, const Values& operands, size_t first_sunk) const {
    Simplifier inner(fold_);
    Values arguments;
    for (size_t i = 0; i < operands.size(); ++i) {
      const Tensor* constant = i >= first_sunk ? operands[i].constant() : nullptr;
      arguments.push_back(constant != nullptr ? Constant(*constant)
                                              : inner.Parameter(old.parameters[i].type(),
                                                                old.parameters[i].node()->name()));
    }
    return inner.Finish(inner.Expand(old, arguments));
  }

  NodeSpec SinkConstants(const Node& node, const Values& inputs, size_t skipped,
                         size_t first_sunk) {
    const Values operands(inputs.begin() + static_cast<ptrdiff_t>(skipped), inputs.end());
    NodeSpec spec = WithInputs(node, {});
    spec.attrs = Checked(MapBodies(
        node.attrs(), [&](const GraphPtr& body) { return Sink(*body, operands, first_sunk); }));
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (i < skipped + first_sunk || inputs[i].constant() == nullptr)
        spec.inputs.push_back(inputs[i]);
    }
    return spec;
  }

  // A list attr of dtypes describes the operands, and must follow them.
  Values AppendWithOperands(NodeSpec spec, size_t skipped) {
    const std::string& attr = spec.def->inputs.back().type_list_attr;
    std::vector<DType> dtypes;
    for (size_t i = skipped; i < spec.inputs.size(); ++i) dtypes.push_back(spec.inputs[i].dtype());
    if (!attr.empty()) spec.attrs.Set(attr, std::move(dtypes));
    return Append(std::move(spec));
  }

  Values Branch(const Node& node, const Values& inputs) {
    if (const Tensor* index = inputs[0].constant()) {
      return Expand(*Branches(node)[SelectedBranch(node, *index)],
                    {inputs.begin() + 1, inputs.end()});
    }
    return AppendWithOperands(SinkConstants(node, inputs, 1, 0), 1);
  }

  Values Loop(const Node& node, const Values& inputs) {
    NodeSpec spec = SinkConstants(node, inputs, 0, node.output_count());
    if (status().ok()) Hoist(spec);
    return AppendWithOperands(std::move(spec), 0);
  }

  // No primitive can trap, so computing one ahead of a loop that never runs is harmless.
  void Hoist(NodeSpec& loop) {
    const GraphPtr body = loop.attrs.Get<FunctionAttr>("body").body;
    if (Contains(*body, [](const Node& node) { return node.primitive() == kSetSize; })) return;
    std::vector<Value> outside(body->nodes().size());  // For each node that is invariant.
    std::vector<bool> reads_operand(body->nodes().size());
    for (size_t i = loop.types.size(); i < loop.inputs.size(); ++i) {
      outside[body->parameters[i].node()->id()] = loop.inputs[i];
      reads_operand[body->parameters[i].node()->id()] = true;
    }
    for (const Node* node : body->nodes()) {
      if (node->primitive() == kParameter || node->primitive() >= kCheck) continue;
      Values inputs;
      for (const Value& input : node->inputs()) {
        inputs.push_back(outside[input.node()->id()]);
        if (reads_operand[input.node()->id()]) reads_operand[node->id()] = true;
      }
      if (std::ranges::count(inputs, Value()) == 0) outside[node->id()] = Copy(*node, inputs)[0];
    }

    std::vector<bool> is_needed(body->nodes().size());
    std::vector<const Node*> hoisted;
    for (const Value& result : body->results) is_needed[result.node()->id()] = true;
    for (const Node* effect : body->effects) is_needed[effect->id()] = true;
    for (auto each = body->nodes().rbegin(); each != body->nodes().rend(); ++each) {
      const Node& node = **each;
      if (!is_needed[node.id()]) continue;
      if (outside[node.id()] && reads_operand[node.id()] && !IsView(node)) {
        hoisted.push_back(&node);
        loop.inputs.push_back(outside[node.id()]);
      } else {
        for (const Value& input : node.inputs()) is_needed[input.node()->id()] = true;
      }
    }
    if (hoisted.empty()) return;

    loop.attrs = Checked(MapBodies(loop.attrs, [&](const GraphPtr& old) {
      Rewriter inner;
      const Values parameters = inner.CopyParameters(*old);
      std::vector<Value> passed(body->nodes().size());
      for (const Node* node : hoisted)
        passed[node->id()] = inner.Parameter(node->output().type(), node->name());
      return inner.Finish(inner.Walk(*old, parameters, [&](const Node& node, const Values& inputs) {
        return old == body && passed[node.id()] ? Values{passed[node.id()]}
                                                : inner.Copy(node, inputs);
      }));
    }));
  }

  bool fold_;
};

}  // namespace

GraphOr SimplifyPrimitives(const GraphPtr& graph, bool fold_constants) {
  Simplifier simplifier(fold_constants);
  return simplifier.Finish(simplifier.Expand(*graph, simplifier.CopyParameters(*graph)));
}

}  // namespace tracefuse
