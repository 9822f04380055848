#include "passes/primitives/hoist_products.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "graph/base/size.h"
#include "graph/primitives/primitive_ops.h"

namespace tracefuse {
namespace {

// A product with more rows than this already uses each weight often enough.
constexpr int64_t kMostRowsPerTrip = 32;
constexpr int64_t kMostHoistedBytes = 32 << 20;

Value WithoutReshapes(Value x) {
  while (x.node()->primitive() == Primitive::kReshape) x = x.node()->input(0);
  return x;
}

class Loop {
 public:
  Loop(const Node& node, const Values& operands)
      : node_(node), operands_(operands), body_(*node.attrs().Get<FunctionAttr>("body").body) {}

  std::optional<Values> Rewrite() {
    for (const Node* node : body_.nodes()) {
      if (node->primitive() == Primitive::kDot) Hoist(*node);
    }
    if (hoisted_.empty()) return std::nullopt;
    const Graph& cond = *node_.attrs().Get<FunctionAttr>("cond").body;
    return prim::While(
        {operands_.begin(), operands_.begin() + node_.output_count()},
        [&](const Values& state) { return Builder::Current().Inline(cond, Arguments(state))[0]; },
        [&](const Values& state) { return Body(Arguments(state)); });
  }

 private:
  struct Hoisted {
    Value products;      // Outside the loop.
    const Node* gather;  // In the old body.
  };

  size_t PositionOf(Value x) const {
    return std::ranges::find(body_.parameters, x) - body_.parameters.begin();
  }

  bool IsInvariant(Value x) const {
    return x.constant() != nullptr ||
           (PositionOf(x) >= node_.output_count() && PositionOf(x) < operands_.size());
  }

  Value Outside(Value invariant) const {
    return invariant.constant() ? Constant(*invariant.constant())
                                : operands_[PositionOf(invariant)];
  }

  // Whether `x` is a counter, give or take a constant. Any other index, such as a token's, may
  // touch so few slices that multiplying them all would be a loss.
  bool Counts(Value x) const {
    const auto without_offset = [](Value value) {
      const Node& node = *value.node();
      if (node.primitive() != Primitive::kAdd && node.primitive() != Primitive::kSub) return value;
      return node.input(1).constant()   ? node.input(0)
             : node.input(0).constant() ? node.input(1)
                                        : value;
    };
    const Value counter = without_offset(WithoutReshapes(x));
    const size_t position = PositionOf(counter);
    return position < body_.results.size() && body_.results[position] != counter &&
           without_offset(body_.results[position]) == counter;
  }

  void Hoist(const Node& dot) {
    const Value left = dot.input(0);
    const Node& gather = *WithoutReshapes(left).node();
    if (left.rank() != 2 || Most(left.dim(0)) > kMostRowsPerTrip || !IsInvariant(dot.input(1)) ||
        gather.primitive() != Primitive::kGather || gather.attrs().Int("axis") != 0 ||
        ElementCount(gather.input(1).dims()) != 1 || !IsInvariant(gather.input(0)) ||
        !Counts(gather.input(1))) {
      return;
    }
    const Dims dims = {gather.input(0).dim(0), left.dim(0), dot.output().dim(1)};
    if (ElementCount(Bounds(dims)) > kMostHoistedBytes / SizeOf(left.dtype())) return;
    const Value slices =
        prim::Reshape(Outside(gather.input(0)), {Dim(dims[0]) * dims[1], left.dim(1)});
    const Value all = Builder::Current().Emit(
        {.op = dot.op(), .inputs = {slices, Outside(dot.input(1))}, .origin = dot.origin()})[0];
    hoisted_[&dot] = {prim::Reshape(all, dims), &gather};
  }

  Values Arguments(Values state) const {
    state.insert(state.end(), operands_.begin() + node_.output_count(), operands_.end());
    return state;
  }

  Values Body(const Values& arguments) const {
    // The new value of each gather's position, which precedes the product that reads the gather.
    absl::flat_hash_map<const Node*, Value> positions;
    return Transform(body_, arguments, [&](const Node& node, const Values& inputs) {
      NodeSpec spec = WithInputs(node, inputs);
      if (node.primitive() == Primitive::kGather) positions[&node] = inputs[1];
      if (const auto found = hoisted_.find(&node); found != hoisted_.end()) {
        spec.op = Cat("prim.", prim::Name(Primitive::kGather));
        spec.inputs = {found->second.products,
                       prim::Reshape(positions.at(found->second.gather), {})};
        spec.attrs = {{"axis", int64_t{0}}};
      }
      return IfSound(Builder::Current().Emit(std::move(spec)));
    });
  }

  const Node& node_;
  const Values& operands_;
  const Graph& body_;
  absl::flat_hash_map<const Node*, Hoisted> hoisted_;
};

}  // namespace

GraphOr HoistProducts(const GraphPtr& graph) {
  const auto is_loop = [](const Node& node) { return node.primitive() == Primitive::kWhile; };
  if (!Contains(*graph, is_loop)) return graph;
  return RewriteNodes(graph, [&](Rewriter&, const Node& node, const Values& inputs) {
    return is_loop(node) ? Loop(node, inputs).Rewrite() : std::nullopt;
  });
}

}  // namespace tracefuse
